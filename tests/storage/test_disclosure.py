"""`save(data=False)` refuses a fit that would show a row anyway."""

import numpy as np
import pytest

import credo as cr

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
X, Y = np.random.default_rng(0).normal(size=(2, 30))


def effects(codes, y=Y, tau=None, **options):
    m = cr.Model()
    g = m.index("g", codes, into="group")
    u = m.param("u", cr.Normal(0, tau or m.param("tau", cr.HalfNormal(1))), dims="group")
    m.observe("y", cr.Normal(u[g], 1), y)
    return cr.fit(m, seed=1, draws=20, **options)


def formula(text, **columns):
    return cr.fit(cr.regression(text, {"x": X, "y": Y, **columns}), seed=1, draws=20)


def centred_on(centre):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * (centre(m.data("x", X))), 1), Y)
    return cr.fit(m, seed=1, draws=20)


def labels():
    m = cr.Model()
    z = m.param("z", cr.Bernoulli(m.param("p", cr.Beta(1, 1))), shape=30)
    m.observe("y", cr.Normal(2.0 * z, 1), Y)
    return cr.fit(m, seed=1, draws=20)


def categories():
    m = cr.Model()
    m.observe("y", cr.Categorical(m.param("p", cr.Dirichlet([1, 1, 1]))), [0, 0, 1, 2, 1, 0])
    return cr.fit(m, seed=1, draws=20)


PAIRS, FIRST_ALONE = np.arange(30) // 2, ["a", *"bc" * 14, "b"]
HINTING = {
    r"'u\[a\]'": lambda: effects(FIRST_ALONE),
    r"'u\[3\]'": lambda: effects(PAIRS, np.where(np.arange(30) == 6, np.nan, Y)),
    "a single row informs": lambda: formula("y ~ x + g", g=FIRST_ALONE),
    "'z' has a value for each row": labels,
}
SHOWING = {
    r"'u\[a\]'": lambda: effects(FIRST_ALONE, tau=1.0),
    "knots of bs": lambda: formula("y ~ bs(x, df=4)"),
    "knots of cr": lambda: formula("y ~ 0 + cr(x, df=3)"),
    "largest or smallest": lambda: centred_on(lambda x: x - x.min()),
    "plain number": lambda: centred_on(lambda x: x - X[4]),
}
POOLING = {
    "pairs": lambda: effects(PAIRS),
    "effects not kept": lambda: effects(FIRST_ALONE, method="nuts", keep="tau"),
    "given knots": lambda: formula("y ~ bs(x, knots=[0], lower_bound=-3, upper_bound=3)"),
    "a mean": lambda: centred_on(lambda x: x - x.mean()),
    "a rare category": categories,
}


@pytest.mark.parametrize("reason", SHOWING)
def test_a_fit_that_shows_a_row_is_saved_only_on_request(reason, tmp_path):
    post = SHOWING[reason]()
    with pytest.raises(cr.ModelError, match=reason):
        post.save(tmp_path / "fit", data=False)
    assert not list(tmp_path.iterdir())
    post.save(tmp_path / "fit", data=False, disclose=True)
    assert cr.load(tmp_path / "fit").method == post.method


@pytest.mark.parametrize("reason", HINTING)
def test_draws_that_say_much_about_a_row_are_saved_with_a_warning(reason, tmp_path):
    post = HINTING[reason]()
    with pytest.warns(UserWarning, match=reason):
        post.save(tmp_path / "fit", data=False)
    assert not any(value.tobytes() in (tmp_path / "fit").read_bytes() for value in Y)


@pytest.mark.filterwarnings("error:The file")
@pytest.mark.parametrize("name", POOLING)
def test_a_fit_that_pools_its_rows_is_saved(name, tmp_path):
    POOLING[name]().save(tmp_path / "fit", data=False)
    assert (tmp_path / "fit").exists()


def test_short_settings_that_are_rows_values_are_refused(tmp_path):
    weight = np.round(70 + 10 * X[:25], 1)

    def save(knots):
        m = cr.Model()
        basis = np.maximum(m.data("weight", weight)[:, None] - knots, 0)
        m.observe("y", cr.Normal(basis @ m.param("b", cr.Normal(0, 1), shape=3), 1), Y[:25])
        cr.fit(m, seed=1, draws=20).save(tmp_path / "fit", data=False)

    save(np.array([62.5, 70, 77.5]))
    with pytest.raises(cr.ModelError, match="the value of a row"):
        save(np.quantile(weight, [0.25, 0.5, 0.75]))
