import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr
from credo.engines.nuts import Sampler
from credo.engines.nuts.metric import fit_metric


def as_written(m, **options):
    post = cr.fit(m, options.pop("method", "nuts"), rewrite=False, **{"seed": 1} | options)
    assert post.method == "nuts"
    return post


def bounded_by_data():
    m = cr.Model()
    m.observe("y", cr.Uniform(0, m.param("t", cr.Exponential(0.01))), [310, 740, 95])
    return m


def test_the_metric_recovers_a_gaussian_from_a_few_arbitrary_points():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5)) * np.logspace(-3, 3, 5)[:, None]
    covariance, x = root @ root.T, rng.uniform(size=(4, 30, 5)) @ root.T

    metric = fit_metric(x, -x @ np.linalg.inv(covariance), np.ones(5), work=1e9)

    assert_allclose(metric.covariance_times(np.eye(5)), covariance, rtol=1e-4)


@pytest.mark.parametrize(
    ("size", "factors", "kind"), [(60, 0, "diagonal"), (400, 2, "low-rank"), (8, 8, "dense")]
)
def test_warm_up_chooses_the_metric_that_the_correlations_need(size, factors, kind):
    rng = np.random.default_rng(2)
    loadings, scales = rng.choice([-1.0, 1.0], (factors, size)), np.logspace(-2, 2, size)
    covariance = np.linalg.inv(np.eye(size) + loadings.T @ loadings) * np.outer(scales, scales)
    m = cr.Model()
    m.factor("ties", -0.5 * (loadings @ (m.param("x", cr.Normal(0, scales)) / scales)) ** 2)

    post = as_written(m)

    assert kind in post.explain()
    white = post["x"].draws @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_mean(white.mean(axis=-1), 0)
    assert_mean((white**2).mean(axis=-1), 1)


def test_skewed_and_heavy_tailed_targets_have_the_right_tails():
    m = cr.Model()
    m.param("g", cr.Gamma(0.7, 3))
    m.param("t", cr.StudentT(3))
    m.param("b", cr.Beta(0.5, 4))
    post = as_written(m, draws=20_000)
    for name, law in [
        ("g", stats.gamma(0.7, scale=1 / 3)),
        ("t", stats.t(3)),
        ("b", stats.beta(0.5, 4)),
    ]:
        shares = np.array([0.01, 0.3, 0.5, 0.9, 0.99])
        assert_mean(post[name].draws[..., None] < law.ppf(shares), shares)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_starts_work_at_any_scale(scale, offset):
    rng = np.random.default_rng(3)
    x = rng.normal(size=40) * 1e3 / scale
    y = scale * (offset + rng.normal(size=40))
    m = cr.Model()
    mean = m.param("a", cr.Flat()) + m.param("b", cr.Flat()) * m.data("x", x)
    m.observe("y", cr.Normal(mean, m.param("s", cr.HalfFlat())), y)

    post = as_written(m)

    exact = stats.linregress(x, y)
    inflation = np.sqrt(38 / 35)  # A flat sigma leaves a t with n - 3 degrees of freedom.
    assert_moments(post["a"].draws, exact.intercept, exact.intercept_stderr * inflation)
    assert_moments(post["b"].draws, exact.slope, exact.stderr * inflation)


def test_a_support_that_the_data_restrict_needs_no_start():
    assert_moments(as_written(bounded_by_data())["t"].draws, 814.582320629, 76.0810628287)


def test_a_narrow_distant_support_is_found():
    m = cr.Model()
    centre = m.param("centre", cr.Flat())
    m.observe("y", cr.Uniform(centre - 0.5, centre + 0.5), [1000.1, 1000.7])
    assert_moments(as_written(m)["centre"].draws, 1000.4, 0.4 / np.sqrt(12))


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_an_impossible_start_names_the_unknown_and_the_rows(method):
    with pytest.raises(
        cr.ModelError, match=r"t = 100 rules out 'y' in row 0 \(y\[0\] = 310, the first of 2"
    ):
        cr.fit(bounded_by_data(), method, init={"t": 100})


def test_a_bound_may_depend_on_another_unknown():
    m = cr.Model()
    m.param("b", cr.Uniform(0, m.param("a", cr.Uniform(0, 1))))
    assert_moments(as_written(m)["b"].draws, 1 / 4, np.sqrt(1 / 9 - 1 / 16))


def test_steps_that_are_far_too_long_are_refined_without_bias():
    m = cr.Model()
    m.param("g", cr.Gamma(0.05, 1), shape=3)  # On the log scale: a long slope, then a cliff.
    post = as_written(m, method=cr.NUTS(target_accept=0.4, repair=False), draws=20_000)
    statistics, shares = post.result.statistics, np.array([0.1, 0.5, 0.9, 0.99])
    assert (statistics["steps"] >= 2 ** (statistics["depth"] + 1)).mean() > 0.2
    assert_mean(post["g"].draws[..., None] < stats.gamma(0.05).ppf(shares), shares)


def test_a_seed_fixes_the_draws_for_any_number_of_threads():
    np.random.seed(5)  # noqa: NPY002
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    one, many, other = (
        as_written(bounded_by_data(), seed=s, threads=t)["t"].draws
        for s, t in [(1, 1), (1, 3), (2, 3)]
    )

    assert_array_equal(one, many)
    assert len({chain.tobytes() for chain in (*one, *other)}) == 8
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_fits_on_several_threads_at_once_give_the_draws_of_fits_alone():
    def draws(seed):
        m = cr.Model()
        effects = m.param("u", cr.Normal(1, m.param("tau", cr.HalfNormal(1))), shape=4)
        m.observe("y", cr.Poisson(np.exp(effects)), [1, 9, seed, 0])
        return cr.fit(m, seed=seed)["u"].draws

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(draws, range(8)))
    assert_array_equal(together, [draws(seed) for seed in range(8)])


def test_static_hmc_needs_fewer_gradients_than_nuts_alone(monkeypatch):
    monkeypatch.setattr("credo.inference.routes.nuts.run._MOST_THINNING", 1)
    m = cr.Model()
    m.param("x", cr.Gamma(8, 1), shape=10)

    def gradients_for_each_effective_draw():
        post = as_written(m, draws=10_000)
        assert_moments(post["x"].draws, 8, np.sqrt(8))
        return post.diagnostics.gradient_evaluations / post.diagnostics.min_ess

    mixed = gradients_for_each_effective_draw()
    monkeypatch.setattr("credo.engines.nuts.constants.SAMPLING_CYCLE", 1)
    assert 1.5 * mixed < gradients_for_each_effective_draw()


def test_a_gradient_that_is_constant_for_a_while_does_not_freeze_the_chains():
    m = cr.Model()
    m.param("x", cr.Laplace(0, 1), shape=3)
    for seed in range(25):
        assert as_written(m, method=cr.NUTS(repair=False), seed=seed).diagnostics.max_rhat < 1.05


def test_steps_too_short_to_move_a_chain_fail_the_checks_though_all_are_accepted(monkeypatch):
    def shrink_the_steps(sampler):
        sampler.chains.step_params = np.full((4, 3), 1e-100)

    monkeypatch.setattr(Sampler, "adapt_steps", shrink_the_steps)
    m = cr.Model()
    m.param("x", cr.StudentT(4))
    with pytest.warns(cr.InferenceWarning, match="hardly moves"):
        post = as_written(m, method=cr.NUTS(max_depth=2, repair=False))
    assert post.result.statistics["acceptance"].min() > 0.99


@pytest.mark.parametrize(
    ("prior", "shape"), [(cr.ZeroSumNormal(1), 1), (cr.Dirichlet([1.0]), None)]
)
def test_an_unknown_without_free_coordinates_is_a_constant(prior, shape):
    m = cr.Model()
    fixed = m.param("fixed", prior, shape=shape)[0]
    m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 1)) + fixed, 1), [1.0])
    post = cr.fit(m, seed=1)
    assert_moments(post["a"].draws, (1 - post["fixed"].mean()[0]) / 2, np.sqrt(0.5))


LONG_FIT = """
import signal, numpy as np, credo as cr
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
m = cr.Model()
x = np.linspace(-1, 1, 200_000)
m.observe("y", cr.Bernoulli(logit_p=m.param("b", cr.Normal(0, 1)) * x), np.sin(99 * x) > 0)
cr.fit(m, "nuts", draws=1_000_000, progress=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_a_fit_that_shows_progress():
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", LONG_FIT], stderr=subprocess.PIPE, env=terminal
    ) as child:
        try:
            shown = b""
            while b"Sampling" not in shown and child.poll() is None:
                shown += child.stderr.read1()
            child.send_signal(signal.SIGINT)
            # The fit would take minutes, so this shows that it was stopped, on any machine.
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


def test_the_progress_bar_counts_the_transitions_of_all_chains(monkeypatch):
    shown, draw = [], Sampler.draw

    def draw_and_tick(sampler, length, thin):
        sampler.chains.crew.on_tick()  # The waiting thread ticks at times that a test cannot fix.
        segment = draw(sampler, length, thin)
        sampler.chains.crew.on_tick()
        return segment

    def record(bar):
        shown.extend((task.description, task.completed, task.total) for task in bar.tasks)

    monkeypatch.setattr("credo.inference.routes.nuts.run._MOST_THINNING", 1)
    monkeypatch.setattr(Sampler, "draw", draw_and_tick)
    monkeypatch.setattr("rich.progress.Progress.refresh", record)
    (m := cr.Model()).param("x", cr.Gamma(8, 1))
    as_written(m, draws=2000, thin=2, progress=True)
    assert shown[-1] == ("Sampling", 8000, 8000)
    assert ("Sampling", 0, 8000) in shown

    shown.clear()
    as_written(m, progress=False)
    assert not shown


def test_progress_stays_out_of_pipes(capfd, monkeypatch):
    as_written(bounded_by_data())  # The sampler may have to be built, which it says.
    capfd.readouterr()
    monkeypatch.setattr("credo.inference.running.progress._QUIET_SECONDS", 0.0)
    monkeypatch.setattr("credo.engines.threads._POLL_SECONDS", 1e-4)
    as_written(bounded_by_data())
    assert capfd.readouterr() == ("", "")


def test_a_jump_in_the_density_is_crossed():
    m = cr.Model()
    m.factor("jump", np.where(m.param("x", cr.Normal(0, 1)) > 0, 3.0, 0.0))
    assert_mean(as_written(m, draws=4000)["x"].draws > 0, 1 / (1 + np.exp(-3)))


def test_the_far_tail_of_a_cauchy_is_visited():
    m = cr.Model()
    m.param("x", cr.Cauchy(0, 1))
    assert_mean(np.abs(as_written(m, draws=50_000)["x"].draws) > stats.cauchy.isf(0.002), 0.004)


@pytest.mark.parametrize(
    "boundary",
    [
        lambda t: cr.Uniform(0, t).log_density(np.array([0.5, 2.0])) + np.log(t),
        lambda t: np.log(t > 2),
    ],
)
def test_a_support_boundary_in_a_factor_is_no_divergence(boundary):
    m = cr.Model()
    m.factor("boundary", boundary(m.param("t", cr.Exponential(1))))
    assert_moments(as_written(m, draws=4000)["t"].draws, 3, 1)


def test_a_continuous_change_point_is_sampled():
    t, y = np.arange(12.0), np.array([0.3, -1, 0.4, 0, 1.1, 0.2, 1.5, 0.9, 2.2, 1.1, 1.9, 0.8])
    m = cr.Model()
    m.observe("y", cr.Normal(np.where(t > m.param("at", cr.Uniform(0, 11)), 1.5, 0.0), 1), y)
    weights = np.array([stats.norm.pdf(y, 1.5 * (t > k)).prod() for k in range(11)])
    assert_mean(as_written(m)["at"].draws, np.average(np.arange(11) + 0.5, weights=weights))
