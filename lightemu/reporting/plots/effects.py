"""Main effects, joint effects and interactions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightemu.inputs.kinds import Categorical
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import BLUE, GUIDE, literal, with_unit
from lightemu.reporting.plots.choice import Names, leading_inputs, some_outputs
from lightemu.sensitivity.effects import Effect

MOST_ROWS = 6
MOST_COLUMNS = 6
MOST_INPUTS_OF_ONE_OUTPUT = 36
MOST_PAIR_PANELS = 6
CURVES = 3  # values of a continuous second input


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


def _pair_panels(effect: Effect, outputs: Names, remark: str) -> tuple[Figure, dict[str, Axes]]:
    names, note = some_outputs(effect.outputs, outputs, MOST_PAIR_PANELS, effect.mean.any())
    title = f"{effect.kind.capitalize()} of {' and '.join(effect.inputs)}"
    figure, axes = canvas.panels(len(names), title, remark, note, size=(3.4, 2.9))
    return figure, dict(zip(names, axes, strict=True))


def _on_grid(effect: Effect, values: pd.Series) -> np.ndarray:
    return values.to_numpy().reshape(len(effect.grid.unique(0)), -1)


def curves(effect: Effect, outputs: Names = None) -> Figure:
    """Along one input, at each level or at a few values of the other."""
    if len(effect.inputs) == 1:
        return main({effect.inputs[0]: effect}, outputs)
    along, across = sorted(effect.inputs, key=lambda name: isinstance(effect.space[name], Categorical))
    values, discrete = effect.grid.unique(across), isinstance(effect.space[across], Categorical)
    picked = canvas.spread(len(values), len(canvas.COLOURS) if discrete else CURVES)
    cut = f", at {len(picked)} of {len(values)} levels" if discrete and len(picked) < len(values) else ""
    figure, axes = _pair_panels(effect, outputs, f"with 95% bands{cut}")
    tables, handles = (effect.mean, *effect.interval()), {}
    shifts = canvas.shifts(len(picked))
    for output, panel in axes.items():
        grids = [_on_grid(effect, table[output]) for table in tables]
        for at, colour, shift in zip(picked, canvas.COLOURS, shifts, strict=False):
            parts = [grid.take(at, axis=effect.inputs.index(across)) for grid in grids]
            label = str(values[at]) if discrete else canvas.number(values[at])
            handles[label] = _curve(panel, effect, along, parts, colour, shift)
        _frame(panel, effect, along, effect.units)
        panel.set_ylabel(literal(f"change in {with_unit(output, effect.units)}"), fontsize=9)
    canvas.add_legend(figure, handles, with_unit(across, effect.units))
    return figure


def surface(effect: Effect, outputs: Names = None) -> Figure:
    if len(effect.inputs) == 1:
        return curves(effect, outputs)
    figure, axes = _pair_panels(effect, outputs, "dotted where the 95% band includes zero")
    x, y = np.meshgrid(*(_positions(effect, name) for name in effect.inputs), indexing="ij")
    tables = effect.mean, *effect.interval()
    for output, panel in axes.items():
        mean, lower, upper = (_on_grid(effect, table[output]) for table in tables)
        limit, unsure = np.abs(mean).max() or 1, (lower <= 0) & (upper >= 0)
        mesh = panel.pcolormesh(x, y, mean, cmap=canvas.DIVERGING, vmin=-limit, vmax=limit)
        panel.plot(x[unsure], y[unsure], ".", color="black", markersize=1.5)
        figure.colorbar(mesh, label=literal(f"change in {with_unit(output, effect.units)}"))
        for side, name in zip("xy", effect.inputs, strict=True):
            canvas.input_axis(panel, side, name, effect.space[name], effect.units)
    return figure
