"""`fit`, and the `Posterior` that it gives by every route.

A verb's defaults and documentation stand here. Its work is a function of a `Fit` in a module that
loads on first use, and that never imports this one.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from credo.inference.fit import fit_joint, joint_of, settings_for, warn_if_unreliable
from credo.inference.fitted import Fit
from credo.inference.habits import instead_of
from credo.inference.running.executing import Workers, executor_of
from credo.inference.settings import Data, Method, Seed
from credo.model import Model
from credo.results.conflict import prior_conflicts
from credo.results.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from credo.graph import Array
    from credo.inference.comparison.elbo import Elbo
    from credo.inference.effects.effect import Effect
    from credo.inference.effects.groups import Groups
    from credo.inference.effects.questions import At, Scale
    from credo.inference.effects.tables import By
    from credo.plots.canvas import Target
    from credo.results.comparison.validation import CrossValidation
    from credo.results.files import PathLike
    from credo.results.marginals.marginal import Marginal
    from credo.results.predictive import Prediction
    from credo.results.quantities import Names
    from credo.results.result import Estimate


@instead_of(
    {
        "tune warmup num_warmup": "Leave it out: warm-up sets its own length.",
        "random_seed random_state rng": "Write seed=.",
        "iter samples num_samples": "Write draws=, which counts each chain's draws after warm-up.",
        "cores": "Write threads=.",
        "target_accept adapt_delta control": "Write method=cr.NUTS(target_accept=0.9).",
        "inference_method nuts_sampler algorithm backend": "Write method=, or leave it out.",
        "progressbar refresh": "Write progress=.",
        "initvals inits": "Write init=.",
        "idata_kwargs": "Call post.to_arviz(log_likelihood=True) on the result.",
    }
)
def fit(
    model: Model,
    method: Method = "auto",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    init: Mapping[str, ArrayLike] | None = None,
    threads: int | None = None,
    rewrite: bool = True,
    progress: bool | None = None,
    keep: str | Sequence[str] | None = None,
    thin: int = 1,
    executor: Workers | None = None,
    device: str = "cpu",
) -> Posterior:
    """The posterior of `model`, by the cheapest route that is right.

    `method` is "auto", "exact", "quadrature", "nuts", "tempering", "vi", "laplace", or options such
    as `NUTS(target_accept=0.9)`. "auto" never approximates. `init` gives starting values by name,
    and `rewrite=False` runs the model exactly as written. A seed gives the same draws for any
    number of `threads`, and on any `executor` that the chains are sent to.

    To save memory, `keep` names the only quantities to store, and `thin` stores one of each so
    many `draws`. `device="gpu"` evaluates the gradients with JAX.
    """
    joint = joint_of(model)
    settings = settings_for(
        joint, method, draws=draws, chains=chains, seed=seed, init=init, threads=threads,
        rewrite=rewrite, progress=progress, keep=keep, thin=thin, device=device,
    )  # fmt: skip
    fitted = fit_joint(joint, settings, model.recipe, executor_of(executor))
    return warn_if_unreliable(Posterior.of(fitted), decorators=1)


class Posterior(Fit):
    """A fitted model. `post[name]` is the marginal of an unknown or a derived quantity."""

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        """The route's checks, and those of the priors, which wait to be asked for."""
        return self.result.diagnostics.with_late_cautions(
            lambda: prior_conflicts(self.joint, self.marginals, self.few_values)
        )

    @instead_of(
        {
            "newdata": "The new rows are the first argument, data.",
            "re_formula re_form include_group_specific": "Write groups='zero'.",
            "allow_new_levels sample_new_groups": "Leave it out: a new group gets a fresh effect.",
            "kind type": "The result has both: ['mu'] is the mean, and the outcome has its name.",
        }
    )
    def predict(
        self,
        data: Data | None = None,
        *,
        steps: int | None = None,
        groups: Groups = "fitted",
        seed: Seed = None,
    ) -> Prediction:
        """The outcomes and derived quantities on the fitted rows, or on new ones.

        `data` is a dict of inputs or a frame, with no need for outcomes. `steps` forecasts a
        series. Without a `seed`, the draws follow from the fit's seed and the new data.

        With `groups="zero"` the group effects are at zero. With "average", `mu` is averaged over
        the population of groups, and each outcome is of a new group. Neither needs group labels.
        """
        from credo.inference.predict import predict

        return predict(self, data, steps, seed, groups)

    def survival(
        self,
        data: Data | None = None,
        times: ArrayLike | None = None,
        *,
        horizon: float | None = None,
        groups: Groups = "fitted",
        seed: Seed = None,
    ) -> Prediction:
        """For each row, from time 0: "survival" at `times`, "median", and "restricted_mean".

        The last is the mean time up to `horizon`. Both default to the span of the fitted times.
        `data` and `groups` are as in `predict`.
        """
        from credo.inference.predict import predict
        from credo.inference.survival import summaries

        instead = functools.partial(summaries, fitted=self.joint, times=times, horizon=horizon)
        return predict(self, data, None, seed, groups, instead)

    def means(
        self,
        variable: str | Sequence[str] | None = None,
        by: By = None,
        *,
        at: At = None,
        over: Data | None = None,
        weights: str | ArrayLike | None = None,
        of: str | None = None,
        groups: Groups = "fitted",
    ) -> Effect:
        """The mean with a predictor set to each level, along a grid, or to the values `at`.

        `mu`, or the quantity `of`, is averaged over the fitted rows, or `over` others, with
        `weights`, within each subgroup of `by`. `groups` is as in `predict`. A row keeps its
        groups when a predictor changes. Several predictors are crossed.
        """
        from credo.inference.effects.questions import Averaging, means

        return means(self, variable, at, Averaging(by, over, weights, of, groups))

    def comparisons(
        self,
        variable: str,
        by: By = None,
        *,
        pairwise: bool = False,
        scale: Scale = "difference",
        at: At = None,
        over: Data | None = None,
        weights: str | ArrayLike | None = None,
        of: str | None = None,
        groups: Groups = "fitted",
    ) -> Effect:
        """Each level's `means` against the reference's, or `pairwise`, labelled as "B - A".

        `scale` is "difference" or "ratio". A number rises by one unit in every row ("+1"), unless
        it is 0 or 1, or `at` gives values to compare with the first.
        """
        from credo.inference.effects.questions import Averaging, comparisons

        asked = Averaging(by, over, weights, of, groups)
        return comparisons(self, variable, at, pairwise, scale, asked)

    def slopes(
        self,
        variable: str,
        by: By = None,
        *,
        at: At = None,
        over: Data | None = None,
        weights: str | ArrayLike | None = None,
        of: str | None = None,
        groups: Groups = "fitted",
    ) -> Effect:
        """The average derivative with respect to a number: at each row's own value, or `at` others.

        The other options are those of `means`.
        """
        from credo.inference.effects.questions import Averaging, slopes

        return slopes(self, variable, at, Averaging(by, over, weights, of, groups))

    def update(self, data: Data, *, censored: Mapping[str, ArrayLike] | None = None) -> Posterior:
        """The posterior after further rows: a dict of inputs and outcomes, or a frame.

        A conjugate posterior serves as the prior, so the earlier rows are not read again. Any other
        model is fitted to all the rows. `censored` gives the new rows' flags, by outcome.
        """
        from credo.inference.update import update

        return warn_if_unreliable(Posterior.of(update(self, data, censored or {})))

    def log_evidence(self, *, seed: Seed = None) -> Estimate:
        """The log marginal likelihood of all the rows seen, with every constant kept.

        It is refused unless the prior is known to be normalised and the error can be told. `seed`
        is for bridge sampling, which otherwise follows the seed of the fit.
        """
        from credo.inference.comparison.evidence import log_evidence

        return log_evidence(self, seed)

    def elbo(self) -> Elbo:
        """The ELBO: a lower bound on the log evidence, short of it by KL(q ‖ posterior)."""
        from credo.inference.comparison.elbo import Elbo

        return Elbo(self)

    def loo(self, by: By | None = None, *, refits: int | None = None) -> CrossValidation:
        """How well each row is predicted from all the others, or from the other groups of `by`.

        `by` is a column's name or a label for each row. Where importance weights fail, the model
        is fitted again, at most `refits` times: by default, about a minute's worth.
        """
        from credo.inference.comparison.cross_validation import loo
        from credo.inference.comparison.scoring import warn_of_problems

        return warn_of_problems(loo(self, by, refits))

    def kfold(self, k: int = 10, by: By | None = None, *, seed: Seed = None) -> CrossValidation:
        """How well each row is predicted from the other folds. Groups of `by` are kept whole.

        Without a `seed`, all fits of the same rows get the same folds, as `cr.compare` needs.
        """
        from credo.inference.comparison.cross_validation import kfold
        from credo.inference.comparison.scoring import warn_of_problems

        return warn_of_problems(kfold(self, k, by, seed))

    def leave_future_out(
        self, start: int | None = None, *, time: By | None = None
    ) -> CrossValidation:
        """How well each time after the first `start` is predicted from those before it.

        By default that is the later half, or the last 100. The rows are taken to be in order of
        time, unless `time` is a column's name or a time for each row.
        """
        from credo.inference.comparison.leave_future_out import leave_future_out
        from credo.inference.comparison.scoring import warn_of_problems

        return warn_of_problems(leave_future_out(self, start, time))

    def log_predictive(
        self,
        data: Data,
        *,
        censored: Mapping[str, ArrayLike] | None = None,
        of: str | None = None,
        steps: int | None = None,
    ) -> Array:
        """The log predictive density of each new row, whose outcome `data` must hold.

        `censored` is as in `update`, `steps` as in `predict`, and `of` names one of several
        outcomes.
        """
        from credo.inference.comparison.new_rows import log_predictive

        return log_predictive(self, data, censored or {}, of, steps)

    def sensitivity(self, *names: Names) -> pd.DataFrame:
        """How far each quantity moves when the priors or the likelihood are raised to a power.

        Only top-level priors are scaled. Over 0.05, the `prior` column gets a `diagnosis`.
        """
        from credo.inference.criticism.sensitivity import sensitivity

        return sensitivity(self, self._chosen(names) if names else self.arranged()[0])

    def r2(self, of: str | None = None) -> Marginal:
        """Bayesian R²: the variance of the rows' means, over that plus their expected variance."""
        from credo.inference.criticism.residuals import r2

        return r2(self, of)

    def residuals(self, of: str | None = None, *, seed: Seed = None) -> Array:
        """Randomised quantile residuals: standard normal if the model is right, in any family."""
        from credo.inference.criticism.residuals import residuals

        return residuals(self, of, seed)

    def save(self, path: PathLike, data: bool = True, *, disclose: bool = False) -> None:
        """Write the model, its data and the result to one file, which `cr.load` reads.

        With `data=False` the rows are left out. Summaries and predictions for new rows still work.
        A fit that would hold a row even so is refused, and one whose draws say much about a single
        row gives a warning, unless `disclose` accepts that.
        """
        from credo.inference.saving.save import save

        save(self, path, data, disclose)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
        seed: Seed = None,
    ) -> xarray.DataTree:
        """The draws, sampler statistics and data as an `xarray.DataTree`, with their labels.

        The flags add the groups that `az.loo`, `az.psense_summary` and `az.plot_ppc_dist` need. An
        outcome with missing values is flattened to its observed events in each group that has it.
        A slash in a name becomes "÷".
        """
        from credo.inference.exports.arviz import to_arviz

        seed = self.settings.seed if seed is None else seed
        predicted = self.predict(seed=seed) if posterior_predictive else None
        return to_arviz(self, log_likelihood, log_prior, predicted)

    def plot(
        self,
        name: Names | None = None,
        kind: str = "auto",
        *,
        prob: float = 0.95,
        ax: Target = None,
        by: By = None,
        steps: int | None = None,
        data: Data | None = None,
    ) -> Figure:
        """A matplotlib figure of a name, an entry such as "theta[A]", a marginal, or several.

        "auto" shows a scalar as "density" (prior, likelihood and posterior) and an array as
        "forest". The other kinds are "coefficients", "effects" (of predictors) and "survival",
        both `by` a column, "forecast" (`steps` on, with the inputs `data`), "predictive" (of
        outcomes), "trace" (with ranks), "pairs" and "elbo". `ax` is where to draw.
        """
        from credo.inference.display.plotting import figure_of

        return figure_of(self, name, kind, prob, ax, by, steps, data)

    def calibration_curve(self, name: str | None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """For a binary or binomial outcome: the observed share in bins of predicted probability.

        `lower` and `upper` bound the share in data that are simulated from the fit.
        """
        import pandas as pd

        from credo.inference.display.checking import calibration_table

        return pd.DataFrame(calibration_table(self, name, prob))

    def report(self, path: PathLike, title: str | None = None) -> None:
        """Write one self-contained HTML page: the verdict, model, effects, checks and details."""
        from credo.inference.display.views import report

        report(self, path, title)

    def _repr_html_(self) -> str:
        from credo.inference.display.views import posterior_html

        return posterior_html(self)
