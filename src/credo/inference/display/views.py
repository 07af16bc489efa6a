"""`post.report`, and the view in a notebook."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape

from credo.errors import CredoError
from credo.inference.fitted import Fit
from credo.model.markup import model_html
from credo.plots.report import caption_html, figure_html, folded, page, verdict_html
from credo.results.files import PathLike, replacing
from credo.results.marginals.tables import MOST_ROWS, TextTable, text_html
from credo.version import VERSION

#: A report lists this many entries of each quantity in full, and the effects of so many predictors.
_MOST_ENTRIES, _MOST_PREDICTORS = 200, 8
#: How to read each kind of plot.
_CAPTIONS = {
    "auto": "What was believed before (prior), what the data say (likelihood), and the two "
    "combined (posterior). For arrays, crosses mark what each entry's own rows would give alone.",
    "coefficients": "Each coefficient, on the scale of the link and for one unit of its predictor.",
    "effects": "The mean with one predictor set to each value and the others as they were, with "
    "its 95% interval. Dots are the data, unadjusted; rings are shares among similar rows.",
    "survival": "The fitted share that survives, averaged over the rows, beside the data's own.",
    "predictive": "The data beside data simulated from the fit. Where they part, the model misses "
    "something.",
    "trace": "Chains that have mixed overlap, and their ranks are level.",
    "pairs": "The sampler could not follow the posterior near the marked draws.",
    "elbo": "The ELBO levels off once the approximation stops improving.",
}


def posterior_html(posterior: Fit) -> str:
    route = f"<summary>Route: {escape(posterior.method)}</summary>{text_html(posterior.explain())}"
    table = _table(posterior, MOST_ROWS)
    return f"{verdict_html(posterior.diagnostics)}<details>{route}</details>{table}"


def report(fit: Fit, path: PathLike, title: str | None) -> None:
    """A regression leads with its predictors' effects, and any other model with its unknowns."""
    declarations, beliefs = model_html(fit.joint), _plot(fit, "auto")
    estimates, details = _table(fit, _MOST_ENTRIES), dict[str, str]()
    if fit.recipe is None:
        sections = [("Model", declarations), ("Estimates", beliefs + estimates)]
    else:
        model, _, priors = str(fit.recipe).partition("\nPriors:\n")
        sections = [("Model", text_html(model)), ("Effects", _effects(fit))]
        sections.append(("Estimates", _plot(fit, "coefficients") + estimates))
        details["Priors"] = text_html(priors) + declarations
        details["Prior, likelihood and posterior"] = beliefs
    checks = {
        "predictive": bool(fit.joint.outcomes),
        "pairs": bool(fit.diagnostics.divergences),
        "elbo": fit.method == "vi",
    }
    sections.append(("Checks", "".join(_plot(fit, kind) for kind in checks if checks[kind])))
    if effects := [each.preview(_MOST_ENTRIES) for each in fit.arranged()[1]]:
        details["Group effects"] = TextTable.of(effects).html()
    details["Route"] = text_html(fit.explain())
    if not fit.result.independent:
        details["Chains"] = _plot(fit, "trace")
    sections.append(("Details", "\n".join(folded(*each) for each in details.items())))
    title = str(title or (fit.recipe.formula if fit.recipe else "Posterior report"))
    rows, seed = fit.diagnostics.rows_used, fit.settings.seed
    footer = f"Credo {VERSION}. Observations used: {rows:,}. Seed: {seed}."
    html = page(title, verdict_html(fit.diagnostics), [x for x in sections if x[1]], footer)
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def _table(posterior: Fit, most_rows: int) -> str:
    fixed = posterior.hyperparameters
    return posterior.printed(most_rows).html() + ("" if fixed is None else fixed._repr_html_())


def _shown(html: Callable[[], str]) -> str:
    try:
        return html()
    except CredoError as error:
        return text_html(f"Not shown. {error}")


def _plot(fit: Fit, kind: str, names: Sequence[str] | None = None) -> str:
    from credo.inference.display.plotting import figure_of  # A notebook needs no matplotlib.

    return _shown(lambda: figure_html(figure_of(fit, names, kind, 0.95), _CAPTIONS[kind]))


def _effects(fit: Fit) -> str:
    from credo.inference.display.effects import predictors_of

    survival = _plot(fit, "survival") if fit.joint.outcomes[-1].censored is not None else ""
    if not (every := predictors_of(fit)):
        return survival
    names = every[:_MOST_PREDICTORS]
    rest = f"These are the first {len(names)} of {len(every)} predictors." * (names != every)
    return survival + _plot(fit, "effects", names) + _shown(lambda: _averages(fit, names, rest))


def _averages(fit: Fit, names: Sequence[str], remark: str) -> str:
    from credo.inference.effects.population import Averaging
    from credo.inference.effects.questions import main_effect, probability_or_mean

    rows, notes, subject = [], [], "the mean"
    for name in names:
        try:
            effect = main_effect(fit, name, Averaging(of=probability_or_mean(fit)))
        except CredoError as error:
            notes.append(f"Not shown for {name}. {error}")
            continue
        figures, subject = effect.preview(), effect.about.subject
        rows.append(replace(figures, columns=dict([*figures.columns.items()][:4])))
    caption = (
        f"Average effects on the {subject}: of each level against the reference, and for a number "
        f"the slope per unit, or the change for +1 if it has jumps. {remark}"
    )
    table = TextTable.of(rows).html() + caption_html(caption) if rows else ""
    return table + (text_html("\n".join(notes)) if notes else "")
