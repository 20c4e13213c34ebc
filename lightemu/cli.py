"""The `lightemu` command. Numerical libraries are imported inside the commands, so `--help` is instant."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import lightemu as le
from lightemu.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

GP_OPTIONS = ("kernel", "nugget")

# Each entry builds a specification from the Gaussian-process options that the user gave.
MODELS: dict[str, Callable[..., Any]] = {
    "gp": lambda **options: le.GaussianProcess(**options),
    "linear": lambda: le.Lightweight("linear"),
    "quadratic": lambda: le.Lightweight("quadratic"),
}

EXAMPLES = """examples:
  lightemu demo
  lightemu fit train.csv --outputs 'day*' --test test.csv --save emulator.nc
  lightemu predict emulator.nc new.csv > predictions.csv

'lightemu fit --help' and 'lightemu predict --help' say more."""

FIT_EXAMPLES = """COLUMNS are names or patterns, separated by spaces or commas. Put patterns in quotes.

examples:
  fit, and check the emulator by leaving out one run at a time:
    lightemu fit train.csv --outputs 'day*'
  check it on other runs, and keep it:
    lightemu fit train.csv --outputs 'day*' --test test.csv --save emulator.nc
  say how to treat the columns:
    lightemu fit runs.csv --outputs cost,delay --ignore notes --categorical site --log mass
  pass exactly through the runs:
    lightemu fit runs.csv --outputs cost --model gp --nugget 0"""

PREDICT_EXAMPLES = """There is one row for each row of TABLE. An output y has the columns y_mean, y_sd,
y_lower and y_upper. The last column, extrapolated, marks rows outside the
range of the training runs.

examples:
  lightemu predict emulator.nc new.csv
  lightemu predict emulator.nc new.csv --level 0.9 --output predictions.csv"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 on success and 2 after a mistake that the user can mend."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows would otherwise be in a code page that lacks some users' names.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again on exit, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _tell("error", "the output was closed before everything had been written.")
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}." if error.filename else error)
    except InputError as error:
        _tell("error", error)
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 2


def _demo(args: argparse.Namespace) -> None:
    from lightemu.simulators import relief

    X = le.latin_hypercube(relief.space, 64, seed=args.seed)
    X_test = relief.random_inputs(200, seed=args.seed + 1)
    print(
        "The simulator is a stand-in with invented constants: deaths on days 2 to 6 of a relief mission.\n"
        f"The emulator learns from {len(X)} space-filling runs and is tested on {len(X_test)} others.\n"
    )
    fit = le.fit(X, relief(X), space=relief.space, seed=args.seed)
    print(fit, le.validate(fit, X_test, relief(X_test)), sep="\n\n")
    print("\nFor your own runs, see: lightemu fit --help")


def _fit(args: argparse.Namespace) -> None:
    fit_model = _chosen_model(args)
    _check_destination(args.save, "--save", sources=[args.table, args.test])
    runs = _read_runs(args.table, args.encoding)
    inputs, outputs = _inputs_and_outputs(list(runs.columns), args)
    categorical = _select(args.categorical, inputs, "--categorical", "input")
    log = _select(args.log, inputs, "--log", "input")
    with _naming(args.table):
        space = le.Space.from_data(_successful(runs, outputs)[inputs], categorical=categorical, log=log)
    test = _read_runs(args.test, args.encoding) if args.test else None
    if test is not None:
        with _naming(args.test):
            _check_test_runs(test, space, outputs)

    with _naming(args.table):
        fit = fit_model(runs[list(space)], runs[outputs], space=space, seed=args.seed)
    if args.save:  # First, so that a long fit is not lost to a failure further down.
        fit.save(args.save)
    print(fit, end="\n\n", flush=True)
    with _naming(args.test or args.table):
        print(le.cross_validate(fit) if test is None else le.validate(fit, test, test))
    if args.save:
        print(f"\nSaved to {args.save}")


def _predict(args: argparse.Namespace) -> None:
    from lightemu.inputs.tables import read_table, write_table

    _check_destination(args.output, "--output", sources=[args.emulator, args.table])
    fit = le.load(args.emulator)
    points = read_table(args.table, args.encoding)
    with _naming(args.table):
        prediction = fit.predict(points)
    table = prediction.to_frame(args.level)
    if args.output:
        with open(args.output, "w", encoding="utf-8", newline="") as stream:
            write_table(table, stream)
    else:
        write_table(table, sys.stdout)


def _chosen_model(args: argparse.Namespace) -> Callable[..., Any]:
    options = {name: getattr(args, name) for name in GP_OPTIONS if getattr(args, name) is not None}
    if options and args.model not in (None, "gp"):
        raise InputError(f"--{next(iter(options))} is for --model gp, and does nothing for {args.model}.")
    return MODELS[args.model or "gp"](**options).fit if args.model or options else le.fit


def _read_runs(path: str, encoding: str) -> pd.DataFrame:
    runs = le.read_table(path, encoding)
    if runs.empty:
        raise InputError(f"{path} has column names but no runs.")
    return runs


def _inputs_and_outputs(columns: list[str], args: argparse.Namespace) -> tuple[list[str], list[str]]:
    ignored = _select(args.ignore, columns, "--ignore")
    outputs = [name for name in _select(args.outputs, columns, "--outputs") if name not in ignored]
    chosen = [name for name in _select(args.inputs or ["*"], columns, "--inputs") if name not in ignored]
    if both := [name for name in _listed(args.inputs, columns) if name in outputs]:
        raise InputError(f"{both[0]!r} is in both --inputs and --outputs. Take it out of one.")
    inputs = [name for name in chosen if name not in outputs]
    if not outputs:
        raise InputError("--ignore leaves out every column of --outputs.")
    if not inputs:
        raise InputError("No column is left to be an input. Narrow --outputs or --ignore.")
    return inputs, outputs


def _listed(arguments: list[str], columns: list[str]) -> Iterator[str]:
    """The items of comma lists. A column's own name may hold a comma."""
    for argument in arguments:
        yield from [argument] if argument in columns else filter(None, map(str.strip, argument.split(",")))


def _select(arguments: list[str], columns: list[str], option: str, kind: str = "column") -> list[str]:
    """The columns that `arguments` name, in the table's order."""
    chosen: set[str] = set()
    for pattern in _listed(arguments, columns):
        same_name = [name for name in columns if name.casefold() == pattern.casefold()]
        if len(same_name) > 1 and pattern not in columns:
            raise InputError(f"{option}: {pattern!r} could mean {listing(same_name)}. Match the letter case.")
        matches = (
            [name for name in same_name if name == pattern]
            or same_name
            or [name for name in columns if fnmatchcase(name, pattern)]
            or [name for name in columns if fnmatchcase(name.casefold(), pattern.casefold())]
        )
        if not matches:
            raise InputError(
                f"{option}: no {kind} matches {pattern!r}. The {kind}s are {listing(columns, 30)}."
            )
        chosen.update(matches)
    return [name for name in columns if name in chosen]


def _successful(runs: pd.DataFrame, outputs: list[str]) -> pd.DataFrame:
    """Failed runs must not widen the space, and their inputs may be missing. The fit reports them."""
    import numpy as np

    from lightemu.inputs.columns import as_matrix

    succeeded = np.isfinite(as_matrix(runs[outputs])).all(axis=1)
    return runs[succeeded] if succeeded.any() else runs


def _check_test_runs(test: pd.DataFrame, space: le.Space, outputs: list[str]) -> None:
    from lightemu.inputs.columns import select_columns

    # The fit ignores constant inputs, so the test runs need not repeat them.
    needed = {name: space[name] for name, count in zip(space, space.level_counts, strict=True) if count != 1}
    le.Space(needed or space).encode(_successful(select_columns(test, [*needed, *outputs]), outputs))


def _check_destination(path: str | None, option: str, sources: list[str | None]) -> None:
    if path is None:
        return
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{option}: {target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"{option}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{option}: you do not have permission to write {path}.")
    if target.exists() and any(source and target.samefile(source) for source in sources):
        raise InputError(f"{option} would overwrite {path}, which this command reads. Choose another name.")


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Say which file an error about columns or runs comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _tell(kind: str, message: object) -> None:
    print(f"lightemu: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _tell("error", f"{message}. See '{self.prog} --help'.")
        raise SystemExit(2)


def _number(kind: type, is_valid: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return convert


def _parser() -> argparse.ArgumentParser:
    layout: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    purpose = "Learn a fast Bayesian emulator from a table of simulator runs, and predict with it."
    parser = _Parser(prog="lightemu", description=purpose, epilog=EXAMPLES, **layout)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, run: Callable[..., None], text: str, examples: str = "") -> _Parser:
        child = commands.add_parser(name, help=text, description=text, epilog=examples, **layout)
        child.set_defaults(run=run)
        return child

    demo = command("demo", _demo, "fit and validate an emulator of a built-in stand-in simulator")

    fit = command("fit", _fit, "fit an emulator to a table of runs and validate it", FIT_EXAMPLES)
    fit.add_argument("table", metavar="TABLE", help="a CSV or other text table, one run to a row")
    for option, text in {
        "--outputs": "the simulator's outputs",
        "--inputs": "its inputs (default: every other column)",
        "--ignore": "columns to leave out",
        "--categorical": "inputs whose numbers are labels (text is always categorical)",
        "--log": "inputs to put on a log scale",
    }.items():
        required = option == "--outputs"
        fit.add_argument(
            option, nargs="+", action="extend", default=[], required=required, metavar="COLUMNS", help=text
        )
    fit.add_argument("--model", choices=MODELS, help="the kind of emulator (default: a Gaussian process)")
    fit.add_argument("--kernel", help="matern52 (default), matern32, gaussian or power-exponential")
    nugget = _number(float, lambda value: 0 <= value < float("inf"), "'estimate' or a number, 0 or more")
    fit.add_argument(
        "--nugget",
        type=lambda text: text if text == "estimate" else nugget(text),
        help="noise variance relative to the signal: estimate (default) or a number; 0 interpolates",
    )
    fit.add_argument("--test", metavar="TABLE", help="runs to validate on (default: leave one out)")
    fit.add_argument("--save", metavar="FILE", help="where to keep the emulator, such as emulator.nc")

    predict = command("predict", _predict, "predict at new inputs, as CSV", PREDICT_EXAMPLES)
    predict.add_argument("emulator", metavar="EMULATOR", help="a file written by 'lightemu fit --save'")
    predict.add_argument("table", metavar="TABLE", help="the inputs, matched by column name")
    level = _number(float, lambda value: 0 < value < 1, "a probability between 0 and 1, such as 0.95")
    predict.add_argument("--level", type=level, default=0.95, help="of the intervals (default: 0.95)")
    predict.add_argument("--output", metavar="FILE", help="where to write (default: standard output)")

    seed = _number(int, lambda value: value >= 0, "a whole number, 0 or more")
    for child in (demo, fit):
        child.add_argument("--seed", type=seed, default=0, help="of the random numbers (default: 0)")
    for child in (fit, predict):
        child.add_argument("--encoding", default="utf-8-sig", help="of the tables (default: UTF-8)")
    return parser
