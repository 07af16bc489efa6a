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
WITH_PEERS = {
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
#: Of the peers, only stanli has a version of all these.
WITH_STANLI = {
    "sir": Entry("sir-sir", ("beta", "gamma", "xi", "delta")),
    "one_comp_mm_elim_abs": Entry(
        "one_comp_mm_elim_abs-one_comp_mm_elim_abs", ("k_a", "K_m", "V_m", "sigma")
    ),
    "soil_incubation": Entry(
        "soil_carbon-soil_incubation", ("k1", "k2", "alpha21", "alpha12", "gamma", "sigma")
    ),
    "state_space": Entry(
        "uk_drivers-state_space_stochastic_level_stochastic_seasonal",
        ("sigma", "mu", "seasonal", "beta", "lambda"),
        wide=True,
    ),
    "covid19imperial": Entry(
        "ecdc0401-covid19imperial_v3", ("tau", "kappa", "y", "mu", "alpha_hier", "ifr_noise", "phi")
    ),
    "hmm_gaussian": Entry("hmm_gaussian_simulated-hmm_gaussian", ("pi1", "A", "mu", "sigma")),
    "iohmm_reg": Entry("iohmm_reg_simulated-iohmm_reg", ("pi1", "w", "b", "sigma")),
    "normal_mixture_k": Entry("normal_5-normal_mixture_k", ("theta", "mu", "sigma")),
    "ldaK2": Entry("three_men1-ldaK2", ("theta", "phi"), wide=True),
    "hier_2pl": Entry("sat-hier_2pl", ("mu", "tau", "L_Omega", "xi", "theta"), wide=True),
    "dogs_log": Entry("dogs-dogs_log", ("beta",)),
    "dogs_nonhierarchical": Entry(
        "dogs-dogs_nonhierarchical", ("mu_logit_ab", "sigma_logit_ab", "L_logit_ab", "z")
    ),
    "accel_gp": Entry(
        "mcycle_gp-accel_gp",
        (
            "Intercept",
            "sdgp_1",
            "lscale_1",
            "zgp_1",
            "Intercept_sigma",
            "sdgp_sigma_1",
            "lscale_sigma_1",
            "zgp_sigma_1",
        ),
    ),
    "kronecker_gp": Entry(
        "synthetic_grid_RBF_kernels-kronecker_gp", ("var1", "bw1", "sigma1", "L"), wide=True
    ),
    "bym2": Entry(
        "traffic_accident_nyc-bym2_offset_only",
        ("sigma", "rho", "effect", "beta0"),
        wide=True,
    ),
    "losscurve_sislob": Entry(
        "loss_curves-losscurve_sislob", ("omega", "theta", "sd_LR", "mu_LR", "LR", "loss_sd")
    ),
    "prostate": Entry(
        "prostate-logistic_regression_rhs", ("z", "tau", "lambda", "caux", "beta0"), wide=True
    ),
}
#: Those of them that NumPyro has too.
_ODES = "sir", "one_comp_mm_elim_abs", "soil_incubation"
#: Not of posteriordb: their data are simulated. Only stanli has versions of them.
FROM_OTHER_FIELDS = {
    name: Entry(name, tuple(parameters.split()))
    for name, parameters in {
        "occupancy": "beta alpha",
        "football": "base edge sigma attack defence",
        "volatility": "mu phi sigma h",
        "floods": "level trend sigma xi",
        "marketing": "decay half beta base sigma",
        "q_learning": "mu sigma z",
        "galaxies": "mu tau a b scatter actual",
        "lee_carter": "a b drift sigma steps",
        "factors": "nu loading psi L scores",
        "travel_mode": "constants beta",
    }.items()
}
CATALOGUE = WITH_PEERS | WITH_STANLI | FROM_OTHER_FIELDS


def available(model, configurations):
    """Those of the peers' configurations whose system has a version of the model."""
    systems = ("stanli", "numpyro") if model in _ODES else "stanli"
    return tuple(each for each in configurations if model in WITH_PEERS or each.startswith(systems))


def model_name(text):
    """An argparse type for the short name of a posterior."""
    if text not in CATALOGUE:
        raise SystemExit(f"There is no model {text!r}. Choose from: {', '.join(CATALOGUE)}.")
    return text
