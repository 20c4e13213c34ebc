"""Maps of a predicted field."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from lightemu.errors import InputError
from lightemu.inputs.coordinates import north_comes_first
from lightemu.inputs.labelled_arrays import RUN
from lightemu.models.field.prediction import FieldPrediction
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import literal

MOST_RUNS = 3
MOST_MAPS = 9
MAP = (3.3, 2.7)


def _require_flat(dimensions: int) -> None:
    if dimensions not in (1, 2):
        raise InputError(
            f"A map needs a grid of one or two dimensions, but this has {dimensions}. "
            "Draw a slice, as in plot(prediction.mean.isel(z=0))."
        )


def _label(array: Any) -> str:
    name = array.attrs.get("long_name", "value" if array.name is None else array.name)
    return f"{name} ({array.attrs['units']})" if array.attrs.get("units") else str(name)


def _scale(values: np.ndarray) -> Normalize:
    values = values[np.isfinite(values)]
    if not values.size or not values.any():
        return Normalize(0, 1)
    lowest, peak = values.min(), values.max()
    is_chance = lowest >= 0 and 0.5 < peak <= 1
    if canvas.is_peaked(values) and not is_chance:
        return LogNorm(peak / canvas.LOG_RANGE, peak, clip=True)
    return Normalize(min(lowest, 0), max(peak, 0))


def _draw(panel: Axes, field: Any, label: str, scale: Normalize) -> None:
    field = field.sortby([name for name in field.dims if name in field.coords])
    if field.ndim == 2 and north_comes_first(*field.dims):
        field = field.T
    first, *second = field.dims
    panel.set_xlabel(literal(_label(field[first])))
    if not second:
        panel.plot(field[first], field, color=canvas.BLUE)
        panel.set_ylabel(literal(label))
        return
    x, y = field[first].to_numpy(), field[second[0]].to_numpy()
    mesh = panel.pcolormesh(x, y, field.to_numpy().T, cmap=canvas.SEQUENTIAL, norm=scale, rasterized=True)
    panel.set(ylabel=literal(_label(field[second[0]])), facecolor="lightgrey")
    if np.ptp(y) / 3 < np.ptp(x) < 3 * np.ptp(y):
        panel.set_aspect("equal")
    extend = "min" if isinstance(scale, LogNorm) else "neither"
    panel.figure.colorbar(mesh, ax=panel, label=literal(label), extend=extend, shrink=0.85)


def _some_runs(count: int, most: int) -> tuple[list[int], str]:
    return canvas.spread(count, most), f"a spread of {most} of {count:,} runs" if count > most else ""


def prediction(result: FieldPrediction) -> Figure:
    _require_flat(len(result.grid.axes))
    rows, note = _some_runs(len(result), MOST_RUNS)
    result = replace(result, x=result.x[rows], extrapolated=result.extrapolated.iloc[rows])
    name, means, sds, zeros = result.grid.name, result.mean, result.sd, result.probability_zero
    figure, axes = canvas.panels(3 * len(rows), f"Predicted {name}", note, columns=3, size=MAP)
    for run, (label, outside) in enumerate(result.extrapolated.items()):
        left, middle, right = axes[3 * run : 3 * run + 3]
        _draw(left, means[run], f"mean of {name}", _scale(means[run].to_numpy()))
        _draw(middle, sds[run], f"sd of {name}", _scale(sds[run].to_numpy()))
        _draw(right, zeros[run], "chance of zero", Normalize(0, 1))
        canvas.name_panel(left, f"run {label} (extrapolated)" if outside else f"run {label}", 34)
    return figure


def maps(field: Any) -> Figure:
    """A DataArray, such as a simulator's field or a map of exceedance. Its runs share one scale."""
    _require_flat(field.ndim - (RUN in field.dims))
    if field.dtype.kind not in "biuf" or not field.size:
        raise InputError("This array holds no numbers to map. Give a field, such as prediction.mean.")
    name, labelled = _label(field), RUN in field.dims
    field = field.transpose(RUN, ...) if labelled else field.drop_vars(RUN, errors="ignore").expand_dims(RUN)
    rows, note = _some_runs(len(field), MOST_MAPS)
    runs, field = field.get_index(RUN)[rows], field[rows].astype(float)
    figure, axes = canvas.panels(len(rows), name, note, size=MAP if len(rows) > 1 else (5, 4))
    scale = _scale(field.to_numpy())
    for run, one, panel in zip(runs, field, axes, strict=True):
        _draw(panel, one, name, scale)
        canvas.name_panel(panel, f"run {run}" if labelled else "")
    return figure
