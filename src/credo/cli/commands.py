"""What each command does. Each returns whether its result is reliable."""

from __future__ import annotations

import os
import warnings
from argparse import Namespace
from pathlib import Path

import credo as cr
from credo.cli import cluster, output
from credo.cli.priors import parse_priors
from credo.results.labels import printable


def fit(options: Namespace) -> bool:
    """Fit a formula to a table."""
    from credo.cli.maps import read_maps
    from credo.cli.tables import read_table
    from credo.formulas.formula import parse

    _require_writable([options.save, options.report], options.data)
    priors = parse_priors(options.prior)
    unread = ("", " ")  # Stand-ins for the file's columns, which only a dot would use.
    parsed = parse(options.formula, unread, options.nonlinear)
    wanted = [name for name in parsed.columns if name not in unread]
    labels = parsed.label_columns()
    with cluster.partitions_of(options.data, options.scheduler) as lazy:
        frame = (
            read_table(options, wanted, labels, wanted != parsed.columns) if lazy is None else lazy
        )
        graphs = read_maps(options, parsed, frame if lazy is None else None)
        model = cr.regression(
            options.formula,
            frame,
            options.family,
            priors,
            options.missing,
            link=options.link,
            nonlinear=options.nonlinear,
            graphs=graphs,
        )
        posterior = cr.fit(
            model, options.method, draws=options.draws, chains=options.chains, seed=options.seed
        )
    if options.save:
        posterior.save(options.save, data=lazy is None)
        output.say(f"Saved the fit as {options.save}.")
    return _present(posterior, options)


def summary(options: Namespace) -> bool:
    """Print a saved fit."""
    _require_writable([options.report], options.fit)
    return _present(cr.load(options.fit), options)


def predict(options: Namespace) -> bool:
    """Predict each row of a table from a saved fit, as CSV."""
    from credo.cli.tables import read_table
    from credo.formulas import Recipe

    posterior = cr.load(options.fit)
    recipe = posterior.recipe
    if not isinstance(recipe, Recipe):
        raise cr.ModelError(f"{options.fit} has no formula. Predict from it in Python.")
    unneeded = () if options.groups == "fitted" else recipe.roles.only_groups
    names = [name for name in recipe.roles.inputs if name not in unneeded]
    frame = read_table(options, names, recipe.label_columns, every=not names)
    how = {"groups": options.groups, "seed": options.seed}
    if options.times or options.horizon is not None:
        prediction = posterior.survival(frame, options.times, horizon=options.horizon, **how)
        shown = [name for name in prediction if name != "survival" or options.times]
    else:
        prediction = posterior.predict(frame, **how)
        # Levels that have no mean are predicted by their probabilities alone.
        shown = ["mu"] if prediction["mu"].shape[1:] else ["mu", recipe.predicted[0]]
    columns = [(name, _echoed(name, frame[name], recipe.label_columns)) for name in names]
    for name in shown:
        whole = prediction[name]
        levels = whole.labels[1] if whole.shape[1:] else [None]
        for title, figures in output.figures_of(whole).items():
            for at, level in enumerate(levels):
                own = name if level is None else f"{name}[{level}]"
                columns.append((f"{own}_{title}", figures[at :: len(levels)]))
    if len(dict(columns)) < len(columns):
        columns = columns[len(names) :]  # The predictors' names clash with the results'.
    (output.print_records if options.json else output.print_csv)(dict(columns))
    for note in (*recipe.notes, *prediction.notes[not posterior.diagnostics.ok :]):
        output.say(note)
    if not posterior.diagnostics.ok:
        output.say(str(posterior.diagnostics))
    return bool(posterior.diagnostics.ok)


def effects(options: Namespace) -> bool:
    """Adjusted means, comparisons and slopes of one predictor, from a saved fit."""
    from credo.cli.effects import answers, present

    _require_writable([options.plot], options.fit)
    if options.plot and options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise cr.DataError(f"--plot takes a .png, .pdf or .svg file, not {options.plot}.")
    posterior = cr.load(options.fit)
    present(answers(posterior, options), options)
    if not posterior.diagnostics.ok:
        output.say(str(posterior.diagnostics))
    return bool(posterior.diagnostics.ok)


def _echoed(name: str, source: object, labels: list[str]) -> list[object]:
    from credo.columns import read_column

    column = read_column(name, source)
    return list(
        column.distinct.values if name in labels or column.numbers is None else column.numbers
    )


def compare(options: Namespace) -> bool:
    """Rank saved fits by leave-one-out cross-validation."""
    fits = {printable(str(path)): cr.load(path) for path in options.fits}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cr.InferenceWarning)
        table = cr.compare(fits)
    for warning in caught:
        output.say(str(warning.message))
    if options.json:
        output.print_records({"fit": list(table.index), **table.to_dict("list")})
    else:
        print(table.to_string(float_format="{:.2f}".format))
    return bool(table["reliable"].all())


def _present(posterior: cr.Posterior, options: Namespace) -> bool:
    if options.report:
        posterior.report(options.report)
        output.say(f"Wrote the report {options.report}.")
    if options.json:
        output.print_posterior_json(posterior)
    else:
        print(posterior)
    if not posterior.diagnostics.ok:
        output.say("The fit is UNRELIABLE: see its problems in the result.")
    return bool(posterior.diagnostics.ok)


def _require_writable(paths: list[Path | None], source: Path) -> None:
    """Fail before a long fit, and never write over the input."""
    taken = [source.resolve()]
    for path in filter(None, paths):
        if path.resolve() in taken:
            raise cr.DataError(f"{path} is given twice, and would be overwritten.")
        if path.is_dir() or not path.parent.is_dir():
            raise cr.DataError(f"{path} cannot be written: name a file in a folder that exists.")
        if not os.access(path.parent, os.W_OK):
            raise cr.DataError(f"{path} cannot be written: its folder is read-only.")
        taken.append(path.resolve())
