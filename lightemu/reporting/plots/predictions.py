"""Predictions at points, and outputs under random inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightemu.models.prediction import Prediction
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import BLUE, MOST_PANELS, ORANGE, literal, with_unit
from lightemu.reporting.plots.choice import Names, named, some_outputs
from lightemu.sensitivity.uncertainty import Uncertainty

MOST_POINTS = 200
MOST_PROFILES = 5
MOST_ROWS = 6


def _some_points(prediction: Prediction, most: int) -> tuple[Prediction, str]:
    if len(prediction) <= most:
        return prediction, ""
    rows = canvas.spread(len(prediction), most)
    fewer = replace(prediction, x=prediction.x[rows], extrapolated=prediction.extrapolated.iloc[rows])
    return fewer, f"a spread of {most} of {len(prediction):,} points"


def prediction(result: Prediction, outputs: Names = None) -> Figure:
    along_outputs = len(result) == 1 or len(named(result.outputs, outputs)) > MOST_PANELS
    return (profiles if along_outputs else points)(result, outputs)


def points(result: Prediction, outputs: Names = None) -> Figure:
    """In the order given, against the table's index where that is numeric."""
    names, note = some_outputs(result.outputs, outputs)
    result, cut = _some_points(result, MOST_POINTS)
    figure, axes = canvas.panels(len(names), "Predictions, with 95% intervals", note, cut)
    index, outside = result.extrapolated.index, result.extrapolated.to_numpy()
    numeric = pd.api.types.is_numeric_dtype(index)
    x = index.to_numpy() if numeric else np.arange(len(index))
    tables, handles = (result.mean, *result.interval()), {}
    for name, panel in zip(names, axes, strict=True):
        for label, rows, colour, marker in (
            ("within the range of the runs", ~outside, BLUE, "o"),
            ("extrapolated", outside, ORANGE, "D"),
        ):
            mean, lower, upper = (table[name].to_numpy()[rows] for table in tables)
            handles[label] = canvas.intervals(panel, x[rows], mean, lower, upper, colour, marker)
        panel.set(xlabel=literal(index.name or "point"), ylabel=literal(with_unit(name, result.units)))
        if not numeric:
            canvas.name_ticks(panel.xaxis, index, 8)
        elif pd.api.types.is_integer_dtype(index):
            panel.locator_params(axis="x", integer=True)
    if outside.any():
        canvas.add_legend(figure, handles)
    return figure


def _profile(panel: Axes, parts: list[pd.Series], colour: str = BLUE, shift: float = 0) -> object:
    """A middle and two ends, along the outputs."""
    (middle, lower, upper), x = parts, np.arange(len(parts[0]))
    if len(x) > MOST_PANELS:
        return canvas.band(panel, x, middle, lower, upper, colour)
    return canvas.intervals(panel, x + shift, middle, lower, upper, colour)


def profiles(result: Prediction, outputs: Names = None) -> Figure:
    names = named(result.outputs, outputs)
    result, cut = _some_points(result, MOST_PROFILES)
    figure, (panel,) = canvas.panels(1, "Predictions, with 95% intervals", cut, size=canvas.WIDE)
    tables, handles = (result.mean, *result.interval()), {}
    for row, shift in enumerate(canvas.shifts(len(result))):
        label = str(result.extrapolated.index[row])
        if result.extrapolated.iloc[row]:
            label += " (extrapolated)"
        parts = [table[names].iloc[row] for table in tables]
        handles[label] = _profile(panel, parts, canvas.COLOURS[row], shift)
    canvas.output_axis(panel, names, canvas.shared_unit_label("prediction", names, result.units))
    canvas.add_legend(figure, handles, str(result.extrapolated.index.name or "point"))
    return figure


def _quantities(result: Uncertainty, names: list[str]) -> list[str]:
    thresholds = pd.Series(result.thresholds, result.fit.outputs)[names]
    return ["mean", "variance", "exceedance"][: 2 + bool(thresholds.notna().any())]


def uncertainty(result: Uncertainty, outputs: Names = None) -> Figure:
    many = len(named(result.fit.outputs, outputs)) > MOST_PANELS
    return (uncertainty_profile if many else uncertainty_draws)(result, outputs)


def uncertainty_draws(result: Uncertainty, outputs: Names = None) -> Figure:
    every = result.fit.outputs
    names, note = some_outputs(every, outputs, MOST_ROWS, result.fit.runs.varying)
    quantities, table = _quantities(result, names), result.to_frame()
    title = "Outputs under random inputs: what the emulator knows of each figure"
    count, columns = len(names) * len(quantities), len(quantities)
    figure, axes = canvas.panels(count, title, note, columns=columns, size=(3, 1.5))
    handles = {}
    for position, panel in enumerate(axes):
        name, column = names[position // columns], position % columns
        at, quantity = every.index(name), quantities[column]
        if (name, quantity) not in table.index:
            panel.remove()
            continue
        value, lower, upper = table.loc[(name, quantity), ["value", "lower", "upper"]]
        draws = result.draws[:, column, at]
        if np.ptp(draws) > 1e-9 * np.abs(draws).max():
            bars: Any = panel.hist(draws, 25, color=BLUE, alpha=0.6)[2]
            handles["posterior"] = bars[0]
        handles["95% interval"] = panel.axvspan(lower, upper, color=canvas.GREY, alpha=0.2, linewidth=0)
        handles["estimate"] = panel.axvline(value, color="black", linewidth=1.2)
        above = f"P({name} > {canvas.number(result.thresholds[at])})" if quantity == "exceedance" else ""
        panel.set_xlabel(
            literal(above or f"{quantity} of {with_unit(name, result.fit.runs.units)}", 38), fontsize=9
        )
        if above and not np.ptp(draws):
            panel.set_xlim(-0.02, 1.02)
        panel.locator_params(axis="x", nbins=3)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    canvas.add_legend(figure, handles)
    return figure


def uncertainty_profile(result: Uncertainty, outputs: Names = None) -> Figure:
    names = named(result.fit.outputs, outputs)
    quantities, table = _quantities(result, names), result.to_frame()
    title = "Outputs under random inputs, with 95% posterior intervals"
    figure, axes = canvas.panels(len(quantities), title, columns=1, size=(canvas.WIDE[0], 2))
    for quantity, panel in zip(quantities, axes, strict=True):
        rows = table.xs(quantity, level="quantity").reindex(names)
        _profile(panel, [rows[part] for part in ("value", "lower", "upper")])
        label = canvas.shared_unit_label(quantity, names, result.fit.runs.units if quantity == "mean" else {})
        canvas.output_axis(panel, names, "P(above threshold)" if quantity == "exceedance" else label)
        panel.label_outer()
    return figure
