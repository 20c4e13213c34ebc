"""One self-contained HTML page about a fit, for those who will use it."""

import base64
import hashlib
import io
import os
import platform
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text

from lightemu.analysis.validation.cross_validation import cross_validate
from lightemu.analysis.validation.grades import inaccurate_outputs
from lightemu.analysis.validation.new_runs import validate
from lightemu.analysis.validation.result import CENSORING_KEY, MOST_SHOWN_OUTPUTS, Validation
from lightemu.display import format_number
from lightemu.errors import InputError, listing
from lightemu.inputs.columns import Table, name_runs
from lightemu.inputs.kinds import Categorical, Input
from lightemu.inputs.preparation import describe_gaps
from lightemu.models.fit import Fit, require_fit
from lightemu.reporting.plots import effects
from lightemu.reporting.plots.canvas import png, with_unit
from lightemu.reporting.plotting import plot
from lightemu.reporting.report_failures import failure_clusters
from lightemu.sensitivity.draws import converged
from lightemu.sensitivity.effects import main_effects
from lightemu.sensitivity.indices import sobol
from lightemu.sensitivity.result import SobolIndices
from lightemu.storage.destinations import writable_path, write_atomically

PACKAGES = ("lightemu", "numpy", "scipy", "pandas", "numba", "pymc", "pytensor", "arviz", "matplotlib")
NOTABLE_TOTAL = 0.05
NEGLIGIBLE_TOTAL = 0.01
MOST_LEADERS = 6
MOST_SHOWN_PARAMETERS = 10
PIXELS_PER_INCH = 96  # as CSS defines them
SHARPNESS = 1.5
MISSING_GLYPH = "Glyph .* missing from font|Matplotlib currently does not support"


class Answer(NamedTuple):
    """To the question of whether the emulator can be trusted."""

    grade: str  # good, fair or bad
    text: str


class Picture(NamedTuple):
    source: str
    width: int


def write_report(
    fit: Fit,
    path: str | os.PathLike[str],
    X_test: Table | None = None,
    Y_test: Table | None = None,
    *,
    seed: int = 0,
) -> None:
    """Write one HTML page: whether the fit can be trusted, which inputs matter, and the evidence.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    path : str or path
        Where to write. If writing fails, a file already there stays as it was.
    X_test, Y_test : table, optional
        Test runs by inputs, and by outputs. Without them the fit is cross-validated.
    seed : int
        Makes the result repeatable.
    """
    require_fit(fit)
    if (X_test is None) != (Y_test is None):
        raise InputError("Give both X_test and Y_test, or neither to cross-validate.")
    writable_path(path, "report.html")
    validation = cross_validate(fit, seed=seed) if X_test is None else validate(fit, X_test, Y_test)
    write_validated(fit, validation, path, seed)


def write_validated(
    fit: Fit, validation: Validation, path: str | os.PathLike[str], seed: int, command: str | None = None
) -> None:
    """The report of a fit that is already validated, with the command that made it if there was one."""
    pages = Environment(
        loader=PackageLoader("lightemu.reporting", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": format_number, "listing": listing, "name_runs": name_runs, "share": _share}
    page = pages.get_template("report.html").render(
        fit=fit,
        answer=trust(fit, validation),
        validation=_validation_section(validation),
        sensitivity=_sensitivity_section(fit, seed),
        convergence=_convergence_section(fit),
        failures=_failures_section(fit),
        gaps=None if fit.runs.is_complete else describe_gaps(fit.outputs, ~fit.runs.present),
        settings=_settings_section(fit, seed, command),
    )
    # A name from the command line may hold bytes that are not Unicode.
    write_atomically(path, [page.encode(errors="backslashreplace")])


def trust(fit: Fit, validation: Validation) -> Answer:
    """The verdict in a few words, led by the worst fault."""
    accuracy, calibration = validation.accuracy, validation.calibration
    if accuracy == "untested":
        return Answer("fair", "Not known: these runs do not test it.")
    if accuracy == "poor":
        return Answer("bad", "No: its errors are too large.")
    if fit.trace is not None and not fit.convergence.ok:
        return Answer("bad", "Not yet: its chains have not converged.")
    if calibration == "too narrow":
        return Answer("bad", "Not its intervals: they are too narrow.")
    if accuracy == "low":
        return Answer("fair", "Only as a rough guide.")
    if inaccurate_outputs(validation.scores):
        return Answer("fair", "For some outputs, but not for all.")
    if accuracy == "moderate" or calibration == "slightly narrow" or validation.advice:
        return Answer("fair", "Yes, with care.")
    return Answer("good", "Yes.")


def _share(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.0%}" if value >= 0.1 else f"{value:.1%}"


def _picture(result: Any, kind: str | None = None) -> Picture:
    return _drawn(lambda: plot(result, kind))


def _drawn(draw: Callable[[], Figure]) -> Picture:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GLYPH)
        figure = draw()
        # Matplotlib's font lacks many scripts. SVG is larger, but leaves the text to the browser's fonts.
        if all(map(_has_glyphs, figure.findobj(Text))):
            figure.set_dpi(SHARPNESS * PIXELS_PER_INCH)
            media, image = "png", png(figure)
        else:
            with rc_context({"svg.fonttype": "none"}):
                figure.savefig(drawing := io.BytesIO(), format="svg", dpi=SHARPNESS * PIXELS_PER_INCH)
            media, image = "svg+xml", drawing.getvalue()
    source = f"data:image/{media};base64,{base64.b64encode(image).decode()}"
    return Picture(source, round(figure.get_figwidth() * PIXELS_PER_INCH))


def _has_glyphs(text: Text) -> bool:
    if text.get_text().isascii():
        return True
    font = get_font(findfont(text.get_fontproperties()))
    return all(letter.isascii() or font.get_char_index(ord(letter)) for letter in text.get_text())


def _validation_section(validation: Validation) -> dict[str, Any]:
    table = validation.per_output.drop(columns=["relative_width", "relative_mse"])
    many = len(table) > MOST_SHOWN_OUTPUTS
    shown = table.loc[validation.least_accurate] if many else table
    grades = validation.judgement.of_outputs(shown.index)
    if len(table) > 1:
        # Measures in the outputs' units would mix those units.
        shown = pd.concat([shown, validation.overall.drop(["rmse", "width", "crps"]).to_frame().T])
        grades.loc["overall"] = [validation.accuracy, validation.calibration]
    labels = {name: with_unit(name, validation.scores.training.units) for name in table.index}
    has_errors, censored = validation.scores.uncertain.any(), validation.scores.chance is not None
    return {
        "result": validation,
        "table": shown[table.columns]
        .assign(**{name: grades[name].to_numpy() for name in grades})
        .rename(index=labels),
        "whole_table": table.rename(index=labels) if many else None,
        "most_shown": MOST_SHOWN_OUTPUTS,
        "notes": [note for note in validation.notes if "relative measures" not in note],
        "censoring_key": CENSORING_KEY if censored else None,
        "censoring": _picture(validation, "zero") if censored else None,
        "predicted": _picture(validation),
        "coverage": _picture(validation, "coverage") if has_errors and len(table) > 1 else None,
        "qq": _picture(validation, "qq") if has_errors else None,
    }


def _sensitivity_section(fit: Fit, seed: int) -> dict[str, Any] | None:
    try:
        fit = converged(fit)
    except InputError:  # The page says that the chains have not converged.
        return None
    indices = sobol(fit, seed=seed)
    totals = indices.summary()["total"].dropna()
    if totals.empty:
        return None
    title, table, notes = indices.overview()
    return {
        "leaders": totals.head(int(np.clip((totals >= NOTABLE_TOTAL).sum(), 1, MOST_LEADERS))),
        "others": totals.iloc[MOST_LEADERS:].loc[lambda rest: rest >= NOTABLE_TOTAL].index.tolist(),
        "idle": _idle_inputs(indices),
        "negligible": NEGLIGIBLE_TOTAL,
        "unexplained": indices.aggregate("equal").unexplained.iloc[0],
        "title": title,
        "table": table,
        "notes": notes,
        "indices": _picture(indices),
        "effects": _drawn(lambda: effects.main(main_effects(fit, seed=seed))),
    }


def _idle_inputs(indices: SobolIndices) -> list[str]:
    """An input that is small on average may still rule one output, so each output is asked."""
    largest = indices.total.max(axis=1)
    return largest.index[largest < NEGLIGIBLE_TOTAL].tolist()


def _convergence_section(fit: Fit) -> dict[str, Any] | None:
    if fit.trace is None:
        return None
    table = fit.convergence.table
    worst = table.nsmallest(MOST_SHOWN_PARAMETERS, "ess_bulk")
    formats = {"r_hat": "{:.3f}".format, "ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format}
    return {"result": fit.convergence, "count": len(table), "table": worst.transform(formats)}


def _failures_section(fit: Fit) -> dict[str, Any] | None:
    if not fit.failed_runs:
        return None
    return {"clusters": failure_clusters(fit.runs), "picture": _picture(fit, "runs")}


def _settings_section(fit: Fit, seed: int, command: str | None) -> dict[str, Any]:
    inputs = {name: _describe_input(kind) for name, kind in fit.space.items()}
    inputs |= {name: f"always {value}, so ignored" for name, value in fit.runs.constants.items()}
    return {
        "command": command,
        "seed": seed,
        "inputs": {with_unit(name, fit.runs.units): values for name, values in inputs.items()},
        "fingerprint": hashlib.sha256(fit.runs.x.tobytes() + fit.runs.y.tobytes()).hexdigest()[:16],
        "versions": {"Python": platform.python_version(), **{name: version(name) for name in PACKAGES}},
    }


def _describe_input(kind: Input) -> str:
    if isinstance(kind, Categorical):
        return f"one of {listing(kind.levels, 30)}"
    text = f"{kind.lower:.10g} to {kind.upper:.10g}"
    if kind.log != kind.log_uniform:
        return f"{text}, {kind.distribution}, and fitted on a {'log' if kind.log else 'linear'} scale"
    return text + (", on a log scale" if kind.log else "")
