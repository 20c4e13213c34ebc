"""Where the runs lie, two inputs at a time."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.space import Space
from lightemu.inputs.units import read_units
from lightemu.models.fit import Fit
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.choice import Names, leading_inputs

MOST_INPUTS = 5
MOST_SLICES = 12
JITTER = 0.25
LOG_SCALE_RANGE = 20  # a positive input whose ends differ by less is drawn on a plain scale


def pair_panels(
    space: Space, units: Mapping[str, str], names: list[str], *titles: str
) -> tuple[Figure, dict[tuple[str, str], Axes]]:
    """A lower triangle of panels, by the inputs along x and y."""
    side = len(names) - 1
    size = (max(1.9, 4.5 / side), max(1.8, 4 / side))
    figure, grid = canvas.panels(side**2, *titles, columns=side, size=size)
    axes = {}
    for (column, x), (row, y) in combinations(enumerate(names), 2):
        panel = axes[x, y] = grid[(row - 1) * side + column]
        canvas.input_axis(panel, "x", x, space[x], units)
        canvas.input_axis(panel, "y", y, space[y], units)
        panel.label_outer()
    for spare in set(grid) - set(axes.values()):
        spare.remove()
    return figure, axes


def design(table: pd.DataFrame, inputs: Names = None) -> Figure:
    read = Space.from_data(table)
    space = Space({name: _likely_scale(kind, table[name]) for name, kind in read.items()})
    units = read_units(table, tuple(space))
    return _scatter(space, units, space.encode(table), np.empty((0, len(space))), inputs, "Design")


def _likely_scale(kind: Continuous | Categorical, column: pd.Series) -> Continuous | Categorical:
    """A table does not say which inputs were spread on a log scale, but their medians do."""
    if isinstance(kind, Categorical) or not 0 < LOG_SCALE_RANGE * kind.lower < kind.upper:
        return kind
    logged = Continuous(kind.lower, kind.upper, log=True)
    return min(kind, logged, key=lambda scale: abs(np.median(scale.encode(column)) - 0.5))


def fitted_runs(fit: Fit, inputs: Names = None) -> Figure:
    runs = fit.runs
    return _scatter(runs.space, runs.units, runs.x, runs.failed_x, inputs, "Training set")


def _scatter(
    space: Space, units: Mapping[str, str], x: np.ndarray, failed: np.ndarray, inputs: Names, subject: str
) -> Figure:
    points = pd.DataFrame(np.vstack([x, failed]), columns=list(space))
    good = np.arange(len(points)) < len(x)
    candidates = list(space.continuous if len(space.continuous) > 1 and inputs is None else space)
    if len(failed):
        gaps = ((points[~good].mean() - points[good].mean()).abs() / points.std())[candidates]
        names, cut = leading_inputs(gaps, inputs, MOST_INPUTS, "that best tell failed runs apart")
    else:
        names, cut = leading_inputs(pd.Series(0, candidates), inputs, MOST_INPUTS, "that come first")
    if len(candidates) < len(space):
        cut = cut.replace("inputs", "continuous inputs")
    title = f"{subject} of {len(points):,} runs"
    if len(failed):
        title += f", of which {len(failed):,} failed"
    rng, positions = np.random.default_rng(0), {}
    for name in names:
        positions[name] = canvas.input_positions(space[name], points[name].to_numpy())
        if isinstance(space[name], Categorical):
            positions[name] = positions[name] + rng.uniform(-JITTER, JITTER, len(points))
    if len(names) == 1:
        order = "row" if names != ["row"] else "row number"
        space = Space({**space, order: Continuous(0, len(points))})
        names, positions[order] = [*names, order], np.arange(len(points))
    figure, axes = pair_panels(space, units, names, title, cut)
    factors = _slicing_factors(space)
    slices = dict(_slices(space, points[good], factors))
    size, handles = float(np.clip(40 / np.sqrt(len(points)), 1.5, 5)), {}
    for (across, up), panel in axes.items():
        for (label, rows), style in zip(slices.items(), canvas.styles(len(slices)), strict=True):
            pair = positions[across][rows], positions[up][rows]
            (handles[label],) = panel.plot(*pair, linestyle="", markersize=size, alpha=0.85, **style)
        if len(failed):
            pair = positions[across][~good], positions[up][~good]
            (handles["failed run"],) = panel.plot(*pair, "x", color=canvas.RED, markeredgewidth=1.5)
    if len(handles) > 1:
        canvas.add_legend(figure, handles, ", ".join(factors) or None)
    return figure


def _slicing_factors(space: Space) -> list[str]:
    """As many categorical inputs as colours and markers can tell apart."""
    factors: list[str] = []
    count = 1
    for name, levels in zip(space, space.level_counts, strict=True):
        if levels > 1 and count * levels <= MOST_SLICES:
            factors, count = [*factors, name], count * levels
    return factors


def _slices(space: Space, points: pd.DataFrame, factors: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    if not factors:
        yield "run", points.index.to_numpy()
        return
    for codes, rows in points.groupby(factors):
        levels = [space[name].decode(np.array([code]))[0] for name, code in zip(factors, codes, strict=True)]
        yield ", ".join(map(str, levels)), rows.index.to_numpy()
