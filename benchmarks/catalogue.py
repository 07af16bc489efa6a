"""What the harness knows of each posterior. It imports no system, so every system can read it."""

from typing import NamedTuple


class Entry(NamedTuple):
    posterior: str
    #: Declared parameters: effective draws are counted on these.
    parameters: tuple[str, ...]
    #: Derived quantities that the reference holds.
    derived: tuple[str, ...] = ()
    #: Compared as logarithms, because their tails are too heavy for an error of a moment.
    heavy_tailed: tuple[str, ...] = ()
    gaussian_regression: bool = False
    #: So many parameters that a dense or low-rank metric is only tried briefly.
    wide: bool = False


_SCALES = ("sigma_a", "sigma_b", "sigma_c", "sigma_d", "sigma_e")

#: Roughly from the quickest for the peers to the slowest, so that a run cut short has most rows.
CATALOGUE = {
    "eight_schools_noncentered": Entry(
        "eight_schools-eight_schools_noncentered", ("mu", "tau", "theta_trans"), ("theta",)
    ),
    "eight_schools_centered": Entry("eight_schools-eight_schools_centered", ("mu", "tau", "theta")),
    "kidiq": Entry("kidiq-kidscore_interaction", ("beta", "sigma"), gaussian_regression=True),
    "earnings": Entry("earnings-logearn_interaction", ("beta", "sigma"), gaussian_regression=True),
    "arK": Entry("arK-arK", ("alpha", "beta", "sigma"), gaussian_regression=True),
    "diamonds": Entry("diamonds-diamonds", ("b", "Intercept", "sigma"), gaussian_regression=True),
    "dugongs": Entry("dugongs_data-dugongs_model", ("alpha", "beta", "lambda", "tau")),
    "seeds": Entry(
        "seeds_data-seeds_model",
        ("alpha0", "alpha1", "alpha2", "alpha12", "tau", "b"),
        heavy_tailed=("tau",),
    ),
    "GLMM_Poisson": Entry(
        "GLMM_Poisson_data-GLMM_Poisson_model", ("alpha", "beta1", "beta2", "beta3", "eps", "sigma")
    ),
    "garch": Entry("garch-garch11", ("mu", "alpha0", "alpha1", "beta1")),
    "hmm_example": Entry("hmm_example-hmm_example", ("theta1", "theta2", "mu")),
    "low_dim_gauss_mix": Entry("low_dim_gauss_mix-low_dim_gauss_mix", ("mu", "sigma", "theta")),
    "wells": Entry("wells_data-wells_dae_inter_model", ("alpha", "beta")),
    "gp_pois_regr": Entry("gp_pois_regr-gp_pois_regr", ("rho", "alpha", "f_tilde"), ("f",)),
    "irt_2pl": Entry(
        "irt_2pl-irt_2pl", ("sigma_theta", "theta", "sigma_a", "a", "mu_b", "sigma_b", "b")
    ),
    "lotka_volterra": Entry("hudson_lynx_hare-lotka_volterra", ("theta", "z_init", "sigma")),
    "radon_all": Entry(
        "radon_all-radon_hierarchical_intercept_noncentered",
        ("alpha_raw", "beta", "mu_alpha", "sigma_alpha", "sigma_y"),
        wide=True,
    ),
    "election88": Entry(
        "election88-election88_full", ("beta", *"abcde", *_SCALES), heavy_tailed=_SCALES
    ),
    "ovarian": Entry(
        "ovarian-logistic_regression_rhs",
        ("beta0", "z", "tau", "lambda", "caux"),
        heavy_tailed=("tau", "lambda"),
        wide=True,
    ),
}


def model_name(text):
    """An argparse type for the short name of a posterior."""
    if text not in CATALOGUE:
        raise SystemExit(f"There is no model {text!r}. Choose from: {', '.join(CATALOGUE)}.")
    return text
