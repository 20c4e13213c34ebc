"""The commands' options and help."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from lightemu.cli.demo import run_demo
from lightemu.cli.design import run_design
from lightemu.cli.fit import run_fit
from lightemu.cli.models import MODELS
from lightemu.cli.predict import run_predict
from lightemu.cli.sensitivity import run_sensitivity

EXAMPLES = """examples:
  lightemu demo
  lightemu design space.toml -n 64 > design.csv
  lightemu fit train.csv --outputs 'day*' --test test.csv --save emulator.nc --report report.html
  lightemu predict emulator.nc new.csv > predictions.csv
  lightemu sensitivity emulator.nc --output indices.csv

'lightemu fit --help' and 'lightemu predict --help' say more."""

DESIGN_EXAMPLES = """SPACE is a TOML file with a line for each input:
  speed = { lower = 220, upper = 270 }
  mass = { lower = 10, upper = 5000, log = true }
  base = { levels = ["europe", "fleet"] }

examples:
  lightemu design space.toml -n 64 > design.csv
  lightemu design space.toml -n 32 --extend design.csv > more.csv
  lightemu fit design.csv results.csv --space space.toml"""

FIT_EXAMPLES = """COLUMNS are names or patterns, separated by spaces or commas. Put patterns in quotes.

examples:
  fit, and check the emulator by cross-validation:
    lightemu fit train.csv --outputs 'day*'
  check it on other runs, and keep it:
    lightemu fit train.csv --outputs 'day*' --test test.csv --save emulator.nc
  write a page to hand over:
    lightemu fit train.csv --outputs 'day*' --report report.html
  say how to treat the columns:
    lightemu fit runs.csv --outputs cost,delay --ignore notes --categorical site --log mass
  pass exactly through the runs:
    lightemu fit runs.csv --outputs cost --model gp --nugget 0
  allow for uncertainty in the kernel, with time as an input:
    lightemu fit train.csv --outputs 'day*' --model time-input --full-bayes
  an output that is often exactly zero:
    lightemu fit runs.csv --outputs damage --model tobit
  a map for each run, here a plume that turns with the wind:
    lightemu fit runs.csv --field dose.nc --release east north --wind direction --save emulator.nc"""

PREDICT_EXAMPLES = """There is one row for each row of TABLE. An output y has the columns y_mean, y_sd,
y_lower and y_upper. The last column, extrapolated, marks rows outside the
range of the training runs, or far from them all. A field emulator writes maps
to --output, as netCDF.

examples:
  lightemu predict emulator.nc new.csv
  lightemu predict emulator.nc new.csv --level 0.9 --output predictions.csv
  lightemu predict plume.nc new.csv --exceed 1 10 --output maps.nc"""


def tell(kind: str, message: object) -> None:
    print(f"lightemu: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell("error", f"{message}. See '{self.prog} --help'.")
        raise SystemExit(2)


class _Joined(argparse.Action):
    """Makes one list of items separated by both spaces and commas."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [item for items in values for item in items])


def _number(kind: type, is_valid: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return convert


def _count(least: int) -> Callable[[str], int]:
    return _number(int, lambda value: value >= least, f"a whole number, {least} or more")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the emulator")
    group.add_argument(
        "--model",
        choices=MODELS,
        metavar="NAME",
        help=f"{', '.join(MODELS)} (default: chosen by cross-validation)",
    )
    group.add_argument(
        "--transform",
        choices=("log", "log1p", "sqrt", "none"),
        help="model the outputs on this scale; predictions stay on their own",
    )
    group.add_argument("--kernel", help="matern52 (default), matern32, gaussian or power-exponential")
    nugget = _number(float, lambda value: 0 <= value < float("inf"), "'estimate' or a number, 0 or more")
    group.add_argument(
        "--nugget",
        type=lambda text: text if text == "estimate" else nugget(text),
        help="noise variance relative to the signal: estimate (default) or a number; 0 interpolates",
    )
    trends = ("constant", "linear", "quadratic")
    group.add_argument("--trend", choices=trends, help="the polynomial under a Gaussian process")
    time = _number(float, math.isfinite, "numbers separated by commas, such as 2,3,4")
    group.add_argument(
        "--times",
        nargs="+",
        action=_Joined,
        type=lambda text: [time(part) for part in text.rstrip(",").split(",")],
        help="for time-input: each output's time, in the table's order (default: read off the names)",
    )
    group.add_argument(
        "--components",
        type=_count(1),
        metavar="N",
        help="for principal-components: how many to emulate (default: chosen from the runs)",
    )
    group.add_argument(
        "--terms", choices=(*trends, "cubic"), help="for tobit, averaged, counts and fields: the polynomial"
    )
    limit = _number(float, math.isfinite, "a number")
    group.add_argument(
        "--lower",
        type=limit,
        help="for gp, tobit and fields: where values are cut off below (default: 0, but none for gp); "
        "with --transform log, the detection limit",
    )
    group.add_argument("--upper", type=limit, help="for gp and tobit: where values are cut off above")
    group.add_argument(
        "--full-bayes",
        action="store_true",
        help="sample the posterior, not just its mode: slower, with better intervals when runs are few",
    )


def _add_field_options(fit: argparse.ArgumentParser, predict: argparse.ArgumentParser) -> None:
    group = fit.add_argument_group("fields")
    group.add_argument("--field", metavar="FILE", help="in place of --outputs: netCDF, runs by a grid")
    group.add_argument("--test-field", metavar="FILE", help="the fields of the runs of --test")
    group.add_argument("--variable", metavar="NAME", help="which to read, if those files hold several")
    group.add_argument("--release", nargs=2, metavar=("X", "Y"), help="of a plume: two columns or numbers")
    group.add_argument("--wind", metavar="FROM", help="a column or a number: radians anticlockwise from east")
    group.add_argument("--compass", action="store_true", help="--wind is in degrees clockwise from north")
    group.add_argument("--upwind", choices=("zero", "model"), help="what upwind cells are (default: zero)")
    group.add_argument("--cells", type=_count(1), metavar="N", help="to use from each run (default: all)")
    predict.add_argument(
        "--exceed",
        nargs="+",
        action="extend",
        default=[],
        type=_number(float, math.isfinite, "a number"),
        metavar="VALUE",
        help="for a field: also map the chance of exceeding each value",
    )


def build_parser() -> argparse.ArgumentParser:
    layout: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    purpose = "Learn a fast Bayesian emulator from a table of simulator runs, and predict with it."
    parser = _Parser(prog="lightemu", description=purpose, epilog=EXAMPLES, **layout)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, run: Callable[..., None], text: str, examples: str = "") -> _Parser:
        child = commands.add_parser(name, help=text, description=text, epilog=examples, **layout)
        child.set_defaults(run=run)
        return child

    demo = command("demo", run_demo, "emulate a built-in stand-in simulator, and write a report")
    demo.add_argument("--report", metavar="FILE", help="where to write it (default: a new file here)")

    design = command("design", run_design, "write a space-filling design as CSV", DESIGN_EXAMPLES)
    design.add_argument("space", metavar="SPACE", help="the inputs and their ranges or levels")
    design.add_argument("-n", "--runs", type=_count(1), required=True, metavar="N", help="how many runs")
    design.add_argument(
        "--criterion",
        choices=("maximin", "maxpro"),
        default="maximin",
        help="keep runs apart in the whole space (default), or in every subset of the inputs",
    )
    design.add_argument("--extend", metavar="TABLE", help="earlier runs, whose gaps the new ones fill")

    fit = command("fit", run_fit, "fit an emulator to a table of runs and validate it", FIT_EXAMPLES)
    fit.add_argument("table", metavar="TABLE", help="text, xlsx or Parquet; - for standard input")
    fit.add_argument("results", nargs="?", metavar="RESULTS", help="the outputs, by run id or row for row")
    fit.add_argument("--id", metavar="COLUMN", help="the run id, which names runs and joins two tables")
    fit.add_argument("--space", metavar="FILE", help="the inputs in TOML (default: read off the runs)")
    for option, text in {
        "--outputs": "the simulator's outputs",
        "--inputs": "its inputs (default: every other column)",
        "--ignore": "columns to leave out",
        "--categorical": "inputs whose numbers are labels (text is always categorical)",
        "--log": "inputs that are log-uniform, and are fitted on a log scale",
        "--log-scale": "inputs to fit on a log scale, keeping their distribution",
        "--linear-scale": "inputs to fit on a linear scale, keeping their distribution",
    }.items():
        fit.add_argument(option, nargs="+", action="extend", default=[], metavar="COLUMNS", help=text)
    _add_model_options(fit)
    validation = fit.add_mutually_exclusive_group()
    validation.add_argument("--test", metavar="TABLE", help="runs to validate on (default: cross-validate)")
    validation.add_argument("--folds", type=_count(2), metavar="N", help="validate by refitting N times")
    fit.add_argument("--save", metavar="FILE", help="where to keep the emulator, such as emulator.nc")
    fit.add_argument(
        "--report", metavar="FILE", help="an HTML page: whether it can be trusted, and which inputs matter"
    )

    predict = command("predict", run_predict, "predict at new inputs, as CSV or maps", PREDICT_EXAMPLES)
    predict.add_argument("emulator", metavar="EMULATOR", help="a file written by 'lightemu fit --save'")
    predict.add_argument("table", metavar="TABLE", help="the inputs, matched by name; - for standard input")
    level = _number(float, lambda value: 0 < value < 1, "a probability between 0 and 1, such as 0.95")
    predict.add_argument("--level", type=level, default=0.95, help="of the intervals (default: 0.95)")
    predict.add_argument("--no-noise", action="store_true", help="the mean response, not one more run")
    predict.add_argument("--output", metavar="FILE", default="-", help="default: standard output")
    _add_field_options(fit, predict)

    sensitivity = command("sensitivity", run_sensitivity, "say which inputs matter, by their Sobol indices")
    sensitivity.add_argument("emulator", metavar="EMULATOR", help="a file written by 'lightemu fit --save'")
    sensitivity.add_argument("--level", type=level, default=0.95, help="of the intervals (default: 0.95)")
    sensitivity.add_argument("--output", metavar="FILE", help="every index as CSV; - for standard output")
    sensitivity.add_argument("--at", metavar="TABLE", help="for a field: the locations to analyse")
    sensitivity.add_argument(
        "--group", nargs="+", action="append", default=[], metavar=("NAME", "INPUT"), help="count as one"
    )
    sensitivity.add_argument(
        "--independent", action="store_true", help="part inputs that move together in the runs"
    )

    for child in (demo, design, fit, sensitivity):
        child.add_argument("--seed", type=_count(0), default=0, help="of the random numbers (default: 0)")
    for child in (design, fit, predict, sensitivity):
        tables = child.add_argument_group("reading tables")
        tables.add_argument("--sheet", metavar="NAME", help="which to read, of a workbook that has several")
        tables.add_argument(
            "--encoding", metavar="NAME", help="of text, such as cp1251 (default: Unicode, or else cp1252)"
        )
    return parser
