"""Default fits against posteriordb's reference draws, or a peer's long run where it has none."""

import pytest

import credo as cr
from benchmarks import accuracy
from benchmarks.catalogue import CATALOGUE, FROM_OTHER_FIELDS, WITH_PEERS, WITH_STANLI
from benchmarks.models import MODELS

TOO_SLOW = {"ovarian"}  # The speed benchmark checks it.


@pytest.mark.parametrize("name", sorted(set(WITH_PEERS) - TOO_SLOW))
def test_the_default_fit_matches_the_reference(name, posteriordb):
    posterior, build = MODELS[name]
    post = cr.fit(build(posteriordb.data(posterior)), seed=1)

    z = accuracy.z_scores(name, {v: post[v].draws for v in accuracy.variables(name)})

    assert post.diagnostics.ok and post.diagnostics.divergences == 0
    assert accuracy.largest(z) <= accuracy.z_limit(z)


@pytest.mark.parametrize("name", ["eight_schools_centered", "seeds", "GLMM_Poisson"])
def test_hierarchies_are_right_on_ten_seeds(name, posteriordb):
    posterior, build = MODELS[name]
    model = build(posteriordb.data(posterior))
    for seed in range(10):
        post = cr.fit(model, seed=seed)
        z = accuracy.z_scores(name, {v: post[v].draws for v in accuracy.variables(name)})
        assert post.diagnostics.divergences == 0
        assert accuracy.largest(z) <= accuracy.z_limit(z)


@pytest.mark.parametrize("name", WITH_STANLI | FROM_OTHER_FIELDS)
def test_the_catalogue_counts_every_continuous_unknown(name, posteriordb):
    posterior, build = MODELS[name]
    unknowns = build(posteriordb.data(posterior)).joint.unknowns
    assert CATALOGUE[name].posterior == posterior
    assert set(CATALOGUE[name].parameters) == {u.name for u in unknowns if not u.support.discrete}
