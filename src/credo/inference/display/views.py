"""`post.report`, and the view in a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from credo.errors import CredoError
from credo.inference.fitted import Fit
from credo.model.markup import model_html
from credo.plots.report import figure_html, page, verdict_html
from credo.results.files import PathLike, replacing
from credo.results.marginals.tables import MOST_ROWS, TextTable, text_html
from credo.version import VERSION

#: A report lists this many entries of each quantity in full.
_MOST_ENTRIES = 200
#: For each kind of plot in a report: its heading, and how to read it.
_PLOTS = {
    "auto": (
        "Posterior",
        "What was believed before (prior), what the data say (likelihood), and the two combined "
        "(posterior). For arrays, crosses mark what each entry's own rows would give alone.",
    ),
    "predictive": (
        "Predictive check",
        "The data beside data simulated from the fit. Where they part, the model misses something.",
    ),
    "trace": ("Chains", "Chains that have mixed overlap, and their ranks are level."),
    "pairs": ("Divergences", "The sampler could not follow the posterior near the marked draws."),
    "elbo": ("Convergence", "The ELBO levels off once the approximation stops improving."),
}


def posterior_html(posterior: Fit) -> str:
    route = f"<summary>Route: {escape(posterior.method)}</summary>{text_html(posterior.explain())}"
    table = _table(posterior, MOST_ROWS)
    return f"{verdict_html(posterior.diagnostics)}<details>{route}</details>{table}"


def report(posterior: Fit, path: PathLike, title: str | None) -> None:
    recipe = "" if posterior.recipe is None else text_html(str(posterior.recipe))
    sections = [
        ("Estimates", _table(posterior, _MOST_ENTRIES)),
        ("Model and priors", recipe + model_html(posterior.joint)),
        ("Route", text_html(posterior.explain())),
        *_plots(posterior),
    ]
    if effects := [each.preview(_MOST_ENTRIES) for each in posterior.arranged()[1]]:
        sections.append(("Group effects", TextTable.of(effects).html()))
    title = str(title or getattr(posterior.recipe, "formula", "Posterior report"))
    rows, seed = posterior.diagnostics.rows_used, posterior.settings.seed
    footer = f"Credo {VERSION}. Observations used: {rows:,}. Seed: {seed}."
    html = page(title, verdict_html(posterior.diagnostics), sections, footer)
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def _table(posterior: Fit, most_rows: int) -> str:
    fixed = posterior.hyperparameters
    return posterior.printed(most_rows).html() + ("" if fixed is None else fixed._repr_html_())


def _plots(posterior: Fit) -> Iterator[tuple[str, str]]:
    from credo.inference.display.plotting import figure_of  # A notebook needs no matplotlib.

    skipped = {
        "predictive": not posterior.joint.outcomes,
        "trace": posterior.result.independent,
        "pairs": not posterior.diagnostics.divergences,
        "elbo": posterior.method != "vi",
    }
    for kind, (heading, caption) in _PLOTS.items():
        if not skipped.get(kind):
            try:
                yield heading, figure_html(figure_of(posterior, None, kind, 0.95), caption)
            except CredoError as error:
                yield heading, text_html(f"Not shown. {error}")
