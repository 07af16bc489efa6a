"""The command's options, and its exit statuses."""

from __future__ import annotations

import argparse
import atexit
import functools
import gc
import io
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import credo
from credo.cli import commands
from credo.cli.output import say

SUCCESS, BAD_INPUT, UNRELIABLE, INTERRUPTED, CLOSED_PIPE = 0, 2, 3, 130, 141
#: Names on the command line take the form that those in a file will have.
_composed = functools.partial(unicodedata.normalize, "NFC")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # The process is ours, and most of its objects last as long as it does.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    try:
        with warnings.catch_warnings():
            # Each command prints the verdict itself.
            warnings.simplefilter("ignore", credo.InferenceWarning)
            reliable = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        say(f"credo: {error.filename}: {error.strerror}" if error.filename else f"credo: {error}")
        return BAD_INPUT
    except MemoryError:
        say("credo: There is not enough memory. Ask for fewer draws, rows or terms.")
        return BAD_INPUT
    except credo.CredoError as error:
        message = str(error).replace("missing='drop'", "--missing drop")
        if options.run is commands.effects:
            message = re.sub(r"\b(at|by|of|over|weights)=(frame|(?=[ .,]))", r"--\1", message)
        names_row = re.search(r"\brow \d", message)
        counting = "\n  Rows count from 0, below the header." if names_row else ""
        say(f"credo: {message}{counting}")
        return BAD_INPUT
    return SUCCESS if reliable else UNRELIABLE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "credo",
        description="Bayesian regression from a table.",
        epilog=f"Exit status: {SUCCESS} success, {BAD_INPUT} bad input, {UNRELIABLE} unreliable.",
    )
    parser.add_argument("--version", action="version", version=f"credo {credo.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], bool]) -> argparse.ArgumentParser:
        each = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        each.set_defaults(run=run)
        each.add_argument("--json", action="store_true", help="print the result as JSON")
        return each

    fit, predict = command(commands.fit), command(commands.predict)
    summary, compare = command(commands.summary), command(commands.compare)
    effects = command(commands.effects)
    for each in (predict, summary, effects):
        each.add_argument("fit", type=Path, help="a file from credo fit --save")
    compare.add_argument("fits", type=Path, nargs="+", help="files from credo fit --save")
    for each in (fit, predict):
        each.add_argument(
            "data",
            type=Path,
            help="a CSV, TSV, xlsx or Parquet file; fit also takes a folder of Parquet files",
        )
        each.add_argument("--seed", type=int, help="makes the result repeatable")
    for each in (fit, predict, effects):
        files = each.add_argument_group("reading the data")
        files.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
        files.add_argument(
            "--delimiter", choices=[",", ";", "\t", "|"], metavar="SIGN", help="if several fit"
        )
        files.add_argument("--encoding", help="such as cp1252, if not UTF-8 or UTF-16")
        files.add_argument("--sheet", help="a workbook's sheet (default: the first visible)")
        files.add_argument(
            "--na", action="append", help="a missing value, in place of NA, N/A and the like"
        )
    for each in (predict, effects):
        each.add_argument(
            "--groups",
            choices=["fitted", "zero", "average"],
            default="fitted",
            help="group effects as fitted (default), at zero, or averaged over their population",
        )
    _add_effects_options(effects)
    fit.add_argument("formula", type=_composed, help="such as 'y ~ x + (1 | g)'")
    fit.add_argument(
        "--family",
        default="gaussian",
        help="gaussian (default), student_t, bernoulli, binomial, poisson, negative_binomial, "
        "gamma, beta, ordinal, categorical, cox, weibull, zero_inflated_poisson and others",
    )
    fit.add_argument("--link", help="identity, log, logit, probit or cloglog")
    fit.add_argument(
        "--nonlinear", action="store_true", help="for 'y ~ a * exp(-b * t); a + b ~ 1'"
    )
    predict.add_argument(
        "--times", type=float, nargs="+", metavar="TIME", help="predict survival to these times"
    )
    predict.add_argument("--horizon", type=float, help="the end of a restricted mean survival")
    fit.add_argument(
        "--prior", action="append", default=[], help="'x=Normal(0, 1)' or 'sigma=2'; repeatable"
    )
    fit.add_argument(
        "--graph",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="for car(area, 'NAME'): a file with a pair of neighbours in each row",
    )
    fit.add_argument(
        "--method",
        default="auto",
        help="auto (default), exact, quadrature, nuts, tempering, vi or laplace",
    )
    fit.add_argument(
        "--missing", choices=["error", "drop"], default="error", help="for a missing predictor"
    )
    fit.add_argument(
        "--scheduler", metavar="ADDRESS", help="of Dask, for a folder of Parquet files"
    )
    fit.add_argument("--draws", type=int, default=1000, help="for each chain (default: 1000)")
    fit.add_argument("--chains", type=int, default=4, help="default: 4")
    fit.add_argument("--save", type=Path, metavar="FILE", help="keep the fit for other commands")
    for each in (fit, summary):
        each.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report")
    return parser


def _add_effects_options(effects: argparse.ArgumentParser) -> None:
    add = effects.add_argument
    add("variable", type=_composed, help="a predictor")
    add(
        "--type",
        choices=["means", "comparisons", "slopes"],
        help="default: the means, then a factor's comparisons or a number's slope",
    )
    add("--by", type=_composed, action="append", default=[], help="a column; repeatable")
    add("--at", type=_composed, nargs="+", metavar="VALUE", help="values to set the predictor to")
    add("--over", type=Path, dest="data", metavar="FILE", help="rows in place of the fitted ones")
    add("--weights", type=_composed, metavar="COLUMN", help="of the rows")
    add("--of", type=_composed, metavar="NAME", help="the quantity to average (default: mu)")
    add("--pairwise", action="store_true", help="compare every pair of levels")
    add("--scale", choices=["difference", "ratio"], default="difference", help="of comparisons")
    add("--csv", action="store_true", help="print the result as CSV")
    add("--plot", type=Path, metavar="FILE", help="draw the first table, as PNG, PDF or SVG")
