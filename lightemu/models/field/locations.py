"""A field emulator at chosen locations, as ordinary outputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.coordinates import Named
from lightemu.inputs.fields import read_numbers
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.models.field.predictive import AtLocations

FEWEST_DIGITS, MOST_DIGITS = 4, 10  # of a coordinate in a location's name


def read_locations(field: AtLocations, locations: Table) -> tuple[Runs, dict[str, np.ndarray], bool]:
    """The runs as seen there, the coordinates, and whether those are the grid's."""
    data, grid = field.runs, field.runs.grid
    frame = _as_table(locations, tuple(grid.axes))
    own = tuple(next(data.reached())[1])
    on_grid = set(frame.columns) == set(grid.axes)
    if frame.empty or not (on_grid or set(frame.columns) == set(own)):
        systems = " or ".join(dict.fromkeys(map(listing, (grid.axes, own))))
        raise InputError(f"Give one or more locations, with the columns {systems}.")
    places = read_numbers(frame, tuple(grid.axes) if on_grid else own)
    there, runs = replace(field, locations=places, on_grid=on_grid), data.as_table()
    if on_grid:
        _require_within(
            places, {name: (axis.min(), axis.max()) for name, axis in grid.axes.items()}, grid.spacing
        )
        gaps = (
            sum((grid.position[name] - places[name][at]) ** 2 for name in places) for at in range(there.count)
        )
        runs = replace(runs, y=runs.y[:, [np.argmin(gap) for gap in gaps]])
    else:
        _require_within(places, field.layout.ranges(data.coordinates.distances), 0)
        if not data.shaping.any():
            raise InputError("Every input only moves the field. Give the locations on the grid.")
        x = runs.x[:, data.shaping]
        runs = replace(
            runs,
            space=Space(field.layout.shaping),
            x=x,
            y=there.mean(x),
            failed_x=runs.failed_x[:, data.shaping],
            columns=tuple(name for name in runs.columns if name not in data.placement),
        )
    return replace(runs, outputs=_names(frame, places)), places, on_grid


def _as_table(locations: Any, axes: tuple[str, ...]) -> pd.DataFrame:
    if isinstance(locations, Mapping) and any(isinstance(value, Mapping) for value in locations.values()):
        return pd.DataFrame.from_dict(dict(locations), orient="index")
    return as_frame(locations, "x", axes)


def _require_within(places: Named, ranges: Mapping[str, tuple[float, float]], margin: float) -> None:
    for name, (lowest, highest) in ranges.items():
        outside = places[name][(places[name] < lowest - margin) | (places[name] > highest + margin)]
        if len(outside):
            raise InputError(
                f"A location has {name} = {outside[0]:g}, but the runs reach only from {lowest:g} to "
                f"{highest:g}. Check the units."
            )


def _names(frame: pd.DataFrame, places: Named) -> tuple[str, ...]:
    """Row labels that are text, or else the coordinates."""
    for digits in range(FEWEST_DIGITS, MOST_DIGITS + 1):
        names = tuple(
            label
            if isinstance(label, str)
            else ", ".join(f"{name}={_shortened(places[name][at], digits)}" for name in places)
            for at, label in enumerate(frame.index)
        )
        if len(set(names)) == len(names):
            return names
    raise InputError("A location is given twice. Give each once, or under names of their own.")


def _shortened(value: float, digits: int) -> str:
    """A number that may have been typed is kept whole. A computed one, such as π/8, is rounded."""
    if f"{value:.{MOST_DIGITS - 1}g}" == f"{value:.{MOST_DIGITS + 2}g}":
        digits = MOST_DIGITS
    return f"{value:.{max(digits, len(f'{abs(value):.0f}'))}g}"
