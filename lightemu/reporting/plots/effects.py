"""Main effects, joint effects and interactions."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightemu.inputs.kinds import Categorical
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import BLUE, GUIDE, literal, with_unit
from lightemu.reporting.plots.choice import Names, leading_inputs, some_outputs
from lightemu.sensitivity.effects import Effect, in_words

MOST_ROWS = 6
MOST_COLUMNS = 6
MOST_INPUTS_OF_ONE_OUTPUT = 36
MOST_PAIR_PANELS = 6
CURVES = 3  # values of a continuous second or third input


def _positions(effect: Effect, name: str) -> np.ndarray:
    values = effect.grid.unique(name)
    return np.arange(len(values)) if isinstance(effect.space[name], Categorical) else values.to_numpy()


def _curve(
    panel: Axes, effect: Effect, name: str, values: list[np.ndarray], colour: str = BLUE, shift: float = 0
) -> object:
    """`values` holds the mean and the band's ends along the input `name`."""
    x, (mean, lower, upper) = _positions(effect, name), values
    if isinstance(effect.space[name], Categorical):
        return canvas.intervals(panel, x + shift, mean, lower, upper, colour)
    return canvas.band(panel, x, mean, lower, upper, colour)


def _frame(panel: Axes, effect: Effect, name: str, units: Mapping[str, str]) -> None:
    panel.axhline(0, **GUIDE)
    canvas.input_axis(panel, "x", name, effect.space[name], units)


def main(
    effects: Mapping[str, Effect],
    outputs: Names = None,
    inputs: Names = None,
) -> Figure:
    """A row for each output, on one scale, so that the inputs can be compared by eye."""
    spans = pd.DataFrame({name: effect.mean.max() - effect.mean.min() for name, effect in effects.items()})
    names, note = some_outputs(list(spans.index), outputs, MOST_ROWS, spans.any(axis=1))
    importance = spans.div(spans.max(axis=1), axis=0).loc[names].mean()
    alone = len(names) == 1
    most = MOST_INPUTS_OF_ONE_OUTPUT if alone else MOST_COLUMNS
    shown, cut = leading_inputs(importance, inputs, most, "with the largest effects")
    rows = -(-len(shown) // MOST_COLUMNS) if alone else 1
    columns = -(-len(shown) // rows)
    title = "Main effects: the change from the average output, with 95% bands"
    count = len(names) * len(shown)
    size = canvas.PANEL if count == 1 else (1.9, 1.8)
    figure, axes = canvas.panels(count, title, note, cut, columns=columns, size=size, sharey=alone or "row")
    for column, name in enumerate(shown):
        effect = effects[name]
        units = effect.units
        tables = effect.mean, *effect.interval()
        for output, panel in zip(names, axes[column :: len(shown)], strict=True):
            _curve(panel, effect, name, [table[output].to_numpy() for table in tables])
            _frame(panel, effect, name, units)
            if column % columns == 0:
                panel.set_ylabel(literal(with_unit(output, units), 22), fontsize=9)
            if not alone:
                panel.label_outer()
    return figure


def _picked(effect: Effect, name: str, most: int) -> tuple[dict[int, str], str]:
    """Labels for the places on an input's grid that are shown, and a note of any levels that are not."""
    values = effect.grid.unique(name)
    if not isinstance(effect.space[name], Categorical):
        return {at: canvas.number(values[at]) for at in canvas.spread(len(values), CURVES)}, ""
    cut = f"at {most} of {len(values)} levels of {name}" if most < len(values) else ""
    return {at: str(values[at]) for at in canvas.spread(len(values), most)}, cut


def _pair_panels(
    effect: Effect, outputs: Names, *remarks: str
) -> tuple[Figure, list[tuple[str, Axes, np.ndarray]]]:
    """Each panel with its output, and with the mean and the band's ends over the first two inputs.

    A third input has a column for each level, and each output then has a row on one scale.
    """
    names, note = some_outputs(effect.outputs, outputs, MOST_PAIR_PANELS, effect.mean.any())
    title, by = f"{effect.kind.capitalize()} of {in_words(effect.inputs)}", effect.inputs[2:]
    levels, cut = _picked(effect, by[0], MOST_COLUMNS) if by else ({0: ""}, "")
    layout: dict[str, Any] = {"columns": len(levels), "sharey": "row"} if by else {"size": (3.4, 2.9)}
    figure, axes = canvas.panels(len(names) * len(levels), title, *remarks, cut, note, **layout)
    tables, found = (effect.mean, *effect.interval()), []
    shape = len(tables), len(effect.grid.unique(0)), len(effect.grid.unique(1)), -1
    for (output, at), panel in zip(product(names, levels), axes, strict=True):
        if by:
            canvas.name_panel(panel, f"{with_unit(by[0], effect.units)}: {levels[at]}")
        found.append((output, panel, np.reshape([table[output] for table in tables], shape)[..., at]))
    return figure, found


def curves(effect: Effect, outputs: Names = None) -> Figure:
    """Along one input, at each level or at a few values of the other."""
    if len(effect.inputs) == 1:
        return main({effect.inputs[0]: effect}, outputs)
    along, across = sorted(effect.inputs[:2], key=lambda name: isinstance(effect.space[name], Categorical))
    picked, cut = _picked(effect, across, len(canvas.COLOURS))
    figure, panels = _pair_panels(effect, outputs, "with 95% bands", cut)
    shifts, handles, labelled = canvas.shifts(len(picked)), {}, set()
    for output, panel, grids in panels:
        for (at, label), colour, shift in zip(picked.items(), canvas.COLOURS, shifts, strict=False):
            parts = [grid.take(at, axis=effect.inputs.index(across)) for grid in grids]
            handles[label] = _curve(panel, effect, along, parts, colour, shift)
        _frame(panel, effect, along, effect.units)
        if output not in labelled:
            labelled.add(output)
            panel.set_ylabel(literal(f"change in {with_unit(output, effect.units)}"), fontsize=9)
    canvas.add_legend(figure, handles, with_unit(across, effect.units))
    return figure


def surface(effect: Effect, outputs: Names = None) -> Figure:
    if len(effect.inputs) == 1:
        return curves(effect, outputs)
    figure, panels = _pair_panels(effect, outputs, "dotted where the 95% band includes zero")
    x, y = np.meshgrid(*(_positions(effect, name) for name in effect.inputs[:2]), indexing="ij")
    limits = effect.mean.abs().max()
    for output, panel, (mean, lower, upper) in panels:
        limit, unsure = limits[output] or 1, (lower <= 0) & (upper >= 0)
        mesh = panel.pcolormesh(x, y, mean, cmap=canvas.DIVERGING, vmin=-limit, vmax=limit)
        panel.plot(x[unsure], y[unsure], ".", color="black", markersize=1.5)
        figure.colorbar(mesh, label=literal(f"change in {with_unit(output, effect.units)}"))
        for side, name in zip("xy", effect.inputs[:2], strict=True):
            canvas.input_axis(panel, side, name, effect.space[name], effect.units)
    return figure
