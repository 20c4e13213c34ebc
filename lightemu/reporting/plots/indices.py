"""Sobol indices, and the inclusion of terms."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightemu.errors import InputError
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import BLUE, GREY, GUIDE, ORANGE
from lightemu.reporting.plots.choice import Names, leading_inputs, named, some_outputs
from lightemu.sensitivity.result import SobolIndices

ORDERS = {"first": ("first order: alone", BLUE), "total": ("total: with interactions", ORANGE)}
MOST_BAR_PANELS = 6
MOST_BARS = 15
MOST_ROWS = 40
MOST_PAIRS = 10
SHARE = "share of variance"


def _row_panels(count: int, rows: list[str], width: float, *titles: str) -> tuple[Figure, list[Axes]]:
    """Panels that share named rows, the first at the top."""
    size, columns = (width, 0.9 + 0.23 * max(len(rows), 3)), 2 if count == 4 else min(count, 3)
    figure, axes = canvas.panels(count, *titles, columns=columns, size=size, sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 0.05 * min(max(map(len, rows)), 40))
    canvas.name_ticks(axes[0].yaxis, rows, len(rows))
    axes[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure, axes


def _inputs(result: SobolIndices, names: list[str], inputs: Names, most: int) -> tuple[list[str], str]:
    return leading_inputs(result.total[names].mean(axis=1), inputs, most, "that matter most")


def _bars(panel: Axes, at: np.ndarray, values: pd.Series, ends: list[pd.Series], colour: str) -> Any:
    panel.hlines(at, ends[0], ends[1], color="black", linewidth=0.8)
    return panel.barh(at, values, height=0.4, color=colour)


def _finish_shares(axes: list[Axes], names: list[str]) -> None:
    widest = min(max(panel.get_xlim()[1] for panel in axes), 1.02)
    for name, panel in zip(names, axes, strict=True):
        canvas.name_panel(panel, name)
        panel.set(xlim=(0, widest), xlabel=SHARE)


def indices(result: SobolIndices, outputs: Names = None, inputs: Names = None) -> Figure:
    draw = bars if len(named(result.outputs, outputs)) <= MOST_BAR_PANELS else heat_map
    return draw(result, outputs, inputs)


def _defined_outputs(result: SobolIndices, outputs: Names) -> tuple[list[str], str]:
    return some_outputs(result.outputs, outputs, MOST_BAR_PANELS, result.total.notna().any())


def bars(result: SobolIndices, outputs: Names = None, inputs: Names = None) -> Figure:
    names, note = _defined_outputs(result, outputs)
    rows, cut = _inputs(result, names, inputs, MOST_ROWS if len(names) <= 3 else MOST_BARS)
    figure, axes = _row_panels(len(names), rows, 2.8, "Sobol indices, with 95% intervals", note, cut)
    handles = {}
    for shift, (order, (label, colour)) in zip((-0.2, 0.2), ORDERS.items(), strict=True):
        tables = [table.loc[rows] for table in (getattr(result, order), *result.interval(0.95, order))]
        for name, panel in zip(names, axes, strict=True):
            values, *ends = (table[name] for table in tables)
            handles[label] = _bars(panel, np.arange(len(rows)) + shift, values, ends, colour)
    _finish_shares(axes, names)
    canvas.add_legend(figure, handles)
    return figure


def heat_map(result: SobolIndices, outputs: Names = None, inputs: Names = None) -> Figure:
    names = named(result.outputs, outputs)
    rows, cut = _inputs(result, names, inputs, MOST_ROWS)
    blank = "grey where an output is constant" if result.total[names].isna().any(axis=None) else ""
    figure, axes = _row_panels(2, rows, 5, f"Sobol indices of {len(names):,} output(s)", cut, blank)
    figure.set_figheight(figure.get_figheight() + 0.04 * min(max(map(len, names)), 40))
    largest = max(np.nan_to_num(result.total.loc[rows, names]).max(), 0.01)
    for (order, (label, _)), panel in zip(ORDERS.items(), axes, strict=True):
        values = getattr(result, order).loc[rows, names].to_numpy()
        image = panel.imshow(values, canvas.SEQUENTIAL, vmin=0, vmax=largest, aspect="auto")
        image.set_interpolation("nearest")
        panel.set(facecolor="lightgrey", xlabel="output")
        canvas.name_panel(panel, label)
        canvas.name_ticks(panel.xaxis, names, 16)
    figure.colorbar(image, ax=axes, label=SHARE)
    return figure


def pairs(result: SobolIndices, outputs: Names = None) -> Figure:
    if len(result.groups) < 2:
        raise InputError("There is one input, so there are no pairs to draw. Leave kind out.")
    names, note = _defined_outputs(result, outputs)
    second = result.second
    top = second[names].mean(axis=1).fillna(0).nlargest(MOST_PAIRS).index
    cut = f"the largest {len(top)} of {len(second):,} pairs" if len(top) < len(second) else ""
    title = "Sobol indices of pure interactions, with 95% intervals"
    figure, axes = _row_panels(len(names), [" × ".join(pair) for pair in top], 2.8, title, note, cut)
    tables = [table.loc[top] for table in (second, *result.interval(0.95, "second"))]
    for name, panel in zip(names, axes, strict=True):
        values, *ends = (table[name] for table in tables)
        _bars(panel, np.arange(len(top)), values, ends, BLUE)
    _finish_shares(axes, names)
    return figure


def side_by_side(table: pd.DataFrame, inputs: Names = None) -> Figure:
    """A figure of each fit's Sobol indices, from the table that `compare_sobol` returns."""
    rows, cut = leading_inputs(table["total"].mean(axis=1), inputs, MOST_BARS, "that matter most")
    figure, axes = _row_panels(2, rows, 3.4, "Sobol indices by fit, with intervals", cut)
    fits, handles = list(table.columns.unique("fit")), {}
    for order, panel in zip(ORDERS, axes, strict=True):
        for fit, style, shift in zip(fits, canvas.styles(len(fits)), canvas.shifts(len(fits)), strict=True):
            values, lower, upper = (table.loc[rows, (order + end, fit)] for end in ("", "_lower", "_upper"))
            at = np.arange(len(rows)) + 1.5 * shift
            panel.hlines(at, lower, upper, color=style["color"])
            (handles[str(fit)],) = panel.plot(values, at, linestyle="", markersize=4, clip_on=False, **style)
    _finish_shares(axes, [label for label, _ in ORDERS.values()])
    canvas.add_legend(figure, handles)
    return figure


def inclusion(result: Any) -> Figure:
    """Of a term search, or of a fit that averages over one."""
    if not hasattr(result, "inclusion"):
        raise InputError("This fit did not choose its terms. Draw what select_terms returns.")
    every = result.inclusion
    table = every.sort_values("posterior", ascending=False, kind="stable").head(MOST_ROWS)
    cut = f"the likeliest {len(table)} of {len(every):,} terms" if len(table) < len(every) else ""
    figure, (panel,) = _row_panels(1, list(table.index), 5, "Which terms belong in the polynomial", cut)
    at = np.arange(len(table))
    handles = {
        "posterior": panel.barh(at, table["posterior"], height=0.6, color=BLUE),
        "prior": panel.plot(table["prior"], at, "D", markersize=5, color=ORANGE, markeredgecolor=GREY)[0],
    }
    panel.axvline(0.5, **GUIDE)
    panel.set(xlim=(0, 1.02), xlabel="probability of inclusion")
    canvas.add_legend(figure, handles)
    return figure
