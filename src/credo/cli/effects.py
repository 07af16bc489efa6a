"""`credo effects`."""

from __future__ import annotations

import functools
import itertools
from argparse import Namespace
from collections.abc import Mapping, Sequence

import credo as cr
from credo.cli import output
from credo.cli.tables import read_table
from credo.formulas import Recipe
from credo.inference.effects.effect import Effect
from credo.inference.effects.population import Averaging
from credo.inference.effects.questions import comparisons, main_effect, means, slopes
from credo.inference.effects.tables import reader_of
from credo.inference.settings import Data
from credo.results.files import replacing


def answers(posterior: cr.Posterior, options: Namespace) -> dict[str, Effect]:
    """By question: the one that was asked, or else the means and the predictor's main effect."""
    name = options.variable
    asked = Averaging(
        options.by or None, _rows(posterior, options), options.weights, options.of, options.groups
    )
    at = options.at and _values(posterior, name, options.at)
    compare = functools.partial(comparisons, posterior, name, at, options.pairwise, options.scale)
    contrasts = options.pairwise or options.scale != "difference"
    if contrasts and options.type not in (None, "comparisons"):
        raise cr.ModelError("--pairwise and --scale are for comparisons.")
    if options.type == "slopes":
        return {"slopes": slopes(posterior, name, at, asked)}
    if options.type == "comparisons":
        return {"comparisons": compare(asked)}
    found = {"means": means(posterior, name, at, asked)}
    if options.type is None and (contrasts or len(at or ()) > 1):
        found["comparisons"] = compare(asked)
    elif options.type is None and not at:
        effect = main_effect(posterior, name, asked)
        found["slopes" if effect.about.title.startswith("slope") else "comparisons"] = effect
    return found


def _values(posterior: cr.Posterior, name: str, texts: Sequence[str]) -> Sequence[str | float]:
    """Those of a factor stay as they were typed."""
    try:
        return texts if reader_of(posterior).levels(name) else list(map(float, texts))
    except ValueError:
        return texts


def _rows(posterior: cr.Posterior, options: Namespace) -> Data | None:
    if options.data is None:
        return None
    if not isinstance(recipe := posterior.recipe, Recipe):
        raise cr.ModelError(f"{options.fit} has no formula, so give over= in Python.")
    # The predictor is about to be set, so the file may lack it.
    unneeded = [options.variable, *(recipe.roles.only_groups if options.groups != "fitted" else ())]
    names = [name for name in recipe.roles.inputs if name not in unneeded]
    wanted = list(dict.fromkeys([*names, *options.by, *filter(None, [options.weights])]))
    return read_table(options, wanted, recipe.label_columns, True)


def present(found: Mapping[str, Effect], options: Namespace) -> None:
    if options.plot:
        with replacing(options.plot) as file:
            figure = next(iter(found.values())).plot()
            figure.savefig(file, format=options.plot.suffix[1:].lower(), dpi=200)
        output.say(f"Wrote the figure {options.plot}.")
    if not (options.json or options.csv):
        print(*found.values(), sep="\n\n")
        return
    rows = [row for question, effect in found.items() for row in _records(question, effect)]
    columns = {title: [row[title] for row in rows] for title in rows[0]}
    (output.print_records if options.json else output.print_csv)(columns)
    for note in dict.fromkeys(note for effect in found.values() for note in effect.notes):
        output.say(note)


def _records(question: str, effect: Effect) -> list[dict[str, object]]:
    """A row for each entry, with a column for each of its labels."""
    population, figures = effect.about.population, output.figures_of(effect)
    titles = [
        "value",
        *["by"] * bool(population.by),
        *["level"] * (population.quantity.node.ndim > 1),
    ]
    blank = [""] * (len(titles) - len(effect.shape))  # A slope at the rows' own values has none.
    return [
        {"question": question}
        | dict(zip(titles, [*blank, *labels], strict=False))
        | {title: column[at] for title, column in figures.items()}
        for at, labels in enumerate(itertools.product(*effect.labels))
    ]
