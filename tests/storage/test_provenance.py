"""`save(data=False)` keeps an array for where it came from and what needs it, not for its size."""

import io
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning", "ignore:The file")
RNG = np.random.default_rng(0)
#: Few digits, so that only their origin can tell that they are rows.
SECRET, Y = RNG.permutation(24) + 1000.25, RNG.normal(size=24)
SOME, GROUP = np.delete(np.arange(24), 7), np.arange(24) % 3


def numbers_in(path):
    with zipfile.ZipFile(path) as file:
        arrays = [np.load(io.BytesIO(file.read(n))) for n in file.namelist() if n.endswith(".npy")]
        plain = []
        json.loads(file.read("fit.json"), parse_float=lambda text: plain.append(float(text)))
    return np.concatenate([plain, *(1.0 * array.ravel() for array in arrays)])


def fitted(mean, y=Y, **options):
    m = cr.Model()
    m.observe("y", cr.Normal(mean(m, m.param("b", cr.Normal(0, 1))), 1), y)
    return cr.fit(m, seed=1, draws=10, **options)


def beside(declare):
    return lambda m, b: (declare(m, b), b)[1]


def measured(m, b):
    return b * m.param("true", cr.Normal(SECRET, 50))[np.repeat(SOME, 2)]


HIDDEN = {
    "selected": (lambda m, b: b * m.data("x", SECRET)[SOME], Y[SOME]),
    "resampled": (lambda m, b: b * cr.constant(SECRET)[np.r_[SOME, SOME]], np.r_[Y[1:], Y[1:]]),
    "masked": (lambda m, b: b * m.data("x", SECRET)[m.data("in", SECRET[7] != SECRET)], Y[SOME]),
    "reshaped": (lambda m, b: b * m.data("x", SECRET.reshape(4, 6)).ravel(), Y),
    "a column of a transpose": (lambda m, b: b * m.data("x", SECRET.reshape(2, 12))[0], Y[:12]),
    "a transposed outcome": (lambda m, b: b * SECRET, np.array([Y, Y + 1])),
    "a mean of other rows": (lambda m, b: b + m.data("x", SECRET).mean(), Y[:9]),
    "unused": (beside(lambda m, b: m.data("x", SECRET)), Y[:9]),
    "derived": (beside(lambda m, b: m.derive("all", (1 + 0 * b**2) * SECRET)), Y[:9]),
    "picked": (beside(lambda m, b: m.derive("one", (m.data("x", SECRET) + 0 * b**2)[3])), Y[:9]),
    "a prior factor": (beside(lambda m, b: m.factor("f", -1e-9 * (b - SECRET) ** 2, "prior")), Y),
    "a prior": (measured, np.repeat(Y[SOME], 2)),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_rows_stay_out_however_they_reach_the_model(name, tmp_path):
    post = fitted(*HIDDEN[name])
    post.save(tmp_path / "fit", data=False)
    assert not np.isin(SECRET, abs(numbers_in(tmp_path / "fit"))).any()
    assert_allclose(cr.load(tmp_path / "fit")["b"].mean(), post["b"].mean())
    post.save(tmp_path / "fit")
    assert np.isin(SECRET, numbers_in(tmp_path / "fit")).all()


def test_starting_values_and_unused_labels_stay_out(tmp_path):
    m = cr.Model(coords={"person": [f"person-{at}" for at in range(24)]})
    m.index("home", [f"street-{at}" for at in range(24)])
    m.observe("y", cr.StudentT(4, m.param("b", cr.Normal(0, 1e3)), 10), SECRET)
    cr.fit(m, "laplace", init={"b": SECRET[0]}, seed=1, draws=10).save(tmp_path / "f", data=False)
    assert SECRET[0] not in numbers_in(tmp_path / "f")
    assert not any(word in (tmp_path / "f").read_bytes() for word in (b"person-", b"street-"))
    assert list(cr.load(tmp_path / "f")) == ["b"]


class Kernel(cr.Distribution):
    mu: cr.Real

    def log_density(self, x):
        return -(((x - self.mu)[..., None] - SECRET[:5] / 1e3).sum(axis=-1) ** 2)


def test_what_a_family_captured_is_refused(tmp_path):
    m = cr.Model()
    m.observe("y", Kernel(m.param("b", cr.Normal(0, 1))), Y)
    with pytest.raises(cr.ModelError, match="formulas hold an array"):
        cr.fit(m, seed=1, draws=10).save(tmp_path / "fit", data=False)


def one_at_a_time(m, b):
    for at in range(3):
        m.observe(f"y{at}", cr.Normal(b * SECRET[at], 1), Y[at])
    return b


SHOWN = {
    "belongs to a single row": lambda m, b: b * m.data("x", SECRET)[m.index("who", range(24))],
    "a single row adds": lambda m, b: b + (m.data("x", SECRET) * np.eye(24)[3]).sum(),
    "plain numbers of its own": one_at_a_time,
    "stacks rows": lambda m, b: np.stack([b * x for x in SECRET]),
    "the value of a row": lambda m, b: b * abs(m.data("x", Y)[:, None] - Y[:3]).sum(axis=1),
}


@pytest.mark.parametrize("reason", SHOWN)
def test_a_row_that_prediction_needs_is_refused(reason, tmp_path):
    with pytest.raises(cr.ModelError, match=reason):
        fitted(SHOWN[reason]).save(tmp_path / "fit", data=False)


def test_what_prediction_needs_is_kept_even_at_the_length_of_the_rows(tmp_path):
    m, knots = cr.Model(), np.linspace(-2, 2, 24)
    x, g = m.data("x", RNG.normal(size=24)), m.index("g", GROUP, new="draw")
    b = m.param("b", cr.Normal(0, np.array([1.0, 2, 3])))
    w, v = m.data("w", [0.3, 1.7, 2.2], dims="g"), m.data("v", [5.5, 1.5, 0.5], dims="g")
    u = m.param("u", cr.Normal(b[2] * v, 1), dims="g") + b[1] * (w - w.mean())
    m.derive("rescaled", b * np.array([1, 10, 100]))
    m.observe("y", cr.Normal(b[0] * abs(x[:, None] - knots).mean(axis=1) + u[g], 1), Y)
    post = cr.fit(m, seed=1, draws=10)
    post.save(tmp_path / "fit", data=False)
    loaded, new = cr.load(tmp_path / "fit"), {"x": [0.5, 1], "g": [1, 7], "w": [4], "v": [2]}
    assert_allclose(*(each.predict(new)["y"].draws for each in (loaded, post)))
    assert_allclose(loaded["rescaled"].mean(), post["rescaled"].mean())
    assert 5.5 not in numbers_in(tmp_path / "fit")  # The draws of u stand in for it.


@pytest.mark.parametrize("fold", [np.sum, np.std])
def test_an_input_that_survives_only_as_a_sum_cannot_be_given(fold, tmp_path):
    m = cr.Model()
    x, z = m.data("x", np.linspace(0, 1, 24)), m.data("z", np.linspace(-1, 2, 24))
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * (x + fold(z)), 1), Y)
    post = cr.fit(m, seed=1, draws=10)
    post.save(tmp_path / "fit", data=False)
    cr.load(tmp_path / "fit").save(tmp_path / "again", data=False)
    loaded, new = cr.load(tmp_path / "again"), {"x": np.ones(24)}
    assert_allclose(*(each.predict(new)["y"].mean() for each in (loaded, post)))
    with pytest.raises(cr.DataError, match="only sums of 'z'"):
        loaded.predict(new | {"z": np.zeros(24)})
