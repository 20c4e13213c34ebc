"""Predictions against the values that they should have matched."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from lightemu.analysis.validation.cross_validation import cross_validate
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.scores import LEVEL, t_quantiles
from lightemu.errors import InputError
from lightemu.models.fit import Fit
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import BLUE, GREY, GUIDE, RED
from lightemu.reporting.plots.choice import Names, named, some_outputs

MOST_POINTS = 1000
TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)


def _validated(result: Validation | Fit) -> Validation:
    return cross_validate(result) if isinstance(result, Fit) else result


def _output_panels(
    result: Validation,
    outputs: Names,
    usable: np.ndarray,
    *notes: str,
    units: Mapping[str, str] | None = None,
) -> tuple[Figure, dict[int, Axes]]:
    """The panels, by the position of their output."""
    every = result.scores.training.outputs
    names, note = some_outputs(every, outputs, varying=usable)
    figure, axes = canvas.panels(len(names), result.title, *notes, note)
    for name, panel in zip(names, axes, strict=True):
        canvas.name_panel(panel, canvas.with_unit(name, units or {}))
    return figure, dict(zip(map(every.index, names), axes, strict=True))


def _label(axes: dict[int, Axes], x: str, y: str) -> None:
    for panel in axes.values():
        panel.set_xlabel(x, fontsize=9)
        panel.set_ylabel(y, fontsize=9)


def _log_with_zero(panel: Axes, linear_up_to: float) -> None:
    panel.set_xscale("symlog", linthresh=linear_up_to)
    panel.set_yscale("symlog", linthresh=linear_up_to)
    panel.set_xlim(-linear_up_to / 4, 2 * panel.dataLim.x1)
    panel.set_ylim(-linear_up_to / 4, 2 * panel.dataLim.y1)


def predicted(subject: Validation | Fit, outputs: Names = None) -> Figure:
    result = _validated(subject)
    scores = result.scores
    rows = np.array(canvas.spread(len(scores), MOST_POINTS))
    note = f"{len(rows):,} of {len(scores):,} values" if len(rows) < len(scores) else ""
    figure, axes = _output_panels(result, outputs, scores.training.varying, note, units=scores.training.units)
    handles, tables = {}, (scores.observed, scores.mean, scores.lower, scores.upper)
    for at, panel in axes.items():
        covered, present = scores.covered[rows, at], scores.present[rows, at]
        if not present.any():
            continue
        for label, chosen, colour, marker in (
            (f"mean and {LEVEL:.0%} interval", covered, BLUE, "o"),
            ("interval misses", present & ~covered, RED, "D"),
        ):
            x, mean, lower, upper = (table[rows[chosen], at] for table in tables)
            handles[label] = canvas.intervals(panel, x, mean, lower, upper, colour, marker)
        observed = scores.observed[rows[present], at]
        canvas.diagonal(panel, observed)
        if canvas.is_peaked(observed) and scores.lower[rows[present], at].min() >= 0:
            _log_with_zero(panel, 10 ** np.ceil(np.log10(observed.max() / canvas.LOG_RANGE)))
    _label(axes, "simulator", "emulator")
    canvas.add_legend(figure, handles)
    return figure


def qq(subject: Validation | Fit, outputs: Names = None) -> Figure:
    result = _validated(subject)
    scores = result.scores
    table, df = scores.qq()
    note = f"sorted residuals, with the {LEVEL:.0%} band of independent ones"
    figure, axes = _output_panels(result, outputs, scores.uncertain, note)
    for at, panel in axes.items():
        residuals = table.iloc[:, at].dropna() if scores.uncertain[at] else table.iloc[:, at]
        rows = np.array(canvas.spread(len(residuals), MOST_POINTS))
        expected = t_quantiles((rows + 0.5) / len(residuals), df)
        ends = [special.betaincinv(rows + 1, len(residuals) - rows, tail) for tail in TAILS]
        lower, upper = t_quantiles(np.array(ends), df)
        panel.plot(expected, residuals.to_numpy()[rows], "o", markersize=3, color=BLUE)
        panel.fill_between(expected, lower, upper, color=GREY, alpha=0.2, linewidth=0)
        canvas.diagonal(panel, expected)
    _label(axes, "normal quantile" if np.isinf(df) else f"t quantile ({df:.3g} df)", "standardised residual")
    return figure


def coverage(subject: Validation | Fit, outputs: Names = None) -> Figure:
    result = _validated(subject)
    scores = result.scores
    if result.of_field:
        raise InputError("A field has no coverage by output to draw. See per_run in its validation.")
    names = named(scores.training.outputs, outputs)
    figure, (panel,) = canvas.panels(1, result.title, f"coverage of {LEVEL:.0%} intervals", size=canvas.WIDE)
    table = scores.per_output.where(np.broadcast_to(scores.uncertain[:, None], scores.per_output.shape))
    columns = {"coverage": "all values", "coverage_expected": "values expected not to be censored"}
    handles: dict[str, Any] = {
        label: panel.plot(table.loc[names, column].to_numpy(), linestyle="", markersize=4, **style)[0]
        for (column, label), style in zip(columns.items(), canvas.styles(2), strict=True)
        if column in table
    }
    handles["target"] = panel.axhline(LEVEL, **GUIDE)
    count = scores.counts[scores.counts > 0].min()
    lower, upper = np.searchsorted(special.bdtr(np.arange(count + 1), count, LEVEL), TAILS) / count
    handles["range by chance alone"] = panel.axhspan(lower, upper, color=GREY, alpha=0.2, linewidth=0)
    canvas.output_axis(panel, names, "share of runs covered")
    canvas.add_legend(figure, handles)
    return figure


def censoring(subject: Validation | Fit, outputs: Names = None) -> Figure:
    result = _validated(subject)
    scores = result.scores
    note = "chance of zero (or a limit) against its frequency"
    figure, axes = _output_panels(result, outputs, scores.training.varying, note)
    for at, panel in axes.items():
        table = scores.reliability_of(at)
        hits = (table["observed"] * table["count"]).round()
        ends = [special.betaincinv(hits + 0.5, table["count"] - hits + 0.5, tail) for tail in TAILS]
        canvas.intervals(panel, table["predicted"], table["observed"], *ends)
        canvas.diagonal(panel, [0, 1])
    _label(axes, "predicted chance", "share censored")
    return figure
