"""An unseen label has the same effect in every prediction, and no other label shares it."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr


@functools.cache
def fitted(form):
    m = cr.Model(coords={"term": [0, 1]})
    g = m.index("g", [1, 1, 2, 2], new="draw")
    tau = m.param("tau", cr.Gamma(20, 20))
    if form == "centred":
        effect = m.param("u", cr.Normal(0, tau), dims="g")[g]
    elif form == "transposed":
        effect = (tau * m.param("u", cr.Normal(0, 1), dims=("term", "g"))).T[g].sum(axis=1)
    else:
        effect = m.param("u", cr.MvNormal(np.zeros(2), chol=tau * np.eye(2)), dims=("g", "term"))
        effect = effect[g].sum(axis=1)
    m.observe("y", cr.Normal(m.derive("mu", effect), 1), [1.0, 2, 0, -1])
    return cr.fit(m, seed=1, draws=500)


def effects(post, labels, **options):
    return post.predict({"g": labels}, **options)["mu"].draws.reshape(-1, len(labels))


@pytest.mark.parametrize("form", ["centred", "transposed", "vector"])
def test_a_label_has_its_own_draws_in_any_company(form, tmp_path):
    post = fitted(form)
    post.save(tmp_path / "fit", data=False)
    alone = effects(post, [9])[:, 0]
    for each in (post, cr.load(tmp_path / "fit")):
        assert_allclose(effects(each, [12, 1, 9, 5])[:, 2], alone)
        assert_allclose(effects(each, [9.0, 30.0])[:, 0], alone)
    assert abs(np.corrcoef(alone, effects(post, [8])[:, 0])[0, 1]) < 4 / np.sqrt(2000)
    assert_allclose(effects(post, [9], seed=5), effects(post, [7, 9], seed=5)[:, 1:])
    assert not np.allclose(effects(post, [9], seed=5)[:, 0], alone)


def test_separate_requests_for_different_labels_share_no_noise():
    first, second = (fitted("centred").predict({"g": [label]}) for label in (8, 9))
    noise = [(each["y"].draws - each["mu"].draws).ravel() for each in (first, second)]
    assert abs(np.corrcoef(*noise)[0, 1]) < 4 / np.sqrt(2000)


def test_effects_with_predictors_of_their_own():
    m = cr.Model()
    g, w = m.index("g", list("aabb"), new="draw"), m.data("w", [0.0, 1], dims="g")
    u = m.param("u", cr.Normal(m.param("b", cr.Normal(0, 1)) * w, 1), dims="g")
    m.observe("y", cr.Normal(m.derive("mu", u[g]), 1), [1.0, 2, 0, -1])
    post = cr.fit(m, seed=1, draws=50)
    alone = post.predict({"g": ["z"], "w": [3.0]})["mu"].draws
    assert_allclose(post.predict({"g": ["z", "c"], "w": [5.0, 3.0]})["mu"].draws[..., :1], alone)
