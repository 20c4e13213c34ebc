"""What history matching has ruled out."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from lightemu.analysis.matching.history_matching import HistoryMatch, region_of
from lightemu.analysis.matching.region import Region
from lightemu.inputs.kinds import Categorical, Input
from lightemu.inputs.space import Space
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.choice import Names, leading_inputs
from lightemu.reporting.plots.designs import pair_panels

POINTS = 10_000
MOST_INSIDE = 2000
BINS = 14
ROUNDS = 10
MUTANTS = 2  # for each cell in each round
INSET = 1e-9  # keeps a point off the edge of its cell, where the next level starts
MOST_INPUTS = 4
BRIGHTEST = 3  # times the cut-off
LABEL = "least implausibility / cut-off"


def _bin_counts(space: Space) -> np.ndarray:
    return np.where(space.level_counts > 0, space.level_counts, np.where(space.two_valued, 2, BINS))


def _edges(kind: Input, count: int) -> np.ndarray:
    edges = np.arange(count + 1)
    return edges - 0.5 if isinstance(kind, Categorical) else kind.even.decode(edges / count)


def _cell_leaders(space: Space, cube: np.ndarray, ratios: np.ndarray, columns: list[int]) -> np.ndarray:
    """The row with the least ratio in each cell of a grid over `columns`, or overall if a cell has none."""
    shape, order = _bin_counts(space)[columns], np.argsort(ratios)
    places = np.ravel_multi_index(tuple((cube[order][:, columns] * shape).astype(int).T), shape, mode="clip")
    hit, first = np.unique(places, return_index=True)
    rows = np.full(shape, order[0])
    rows.flat[hit] = order[first]
    return rows


def _searched(
    region: Region, cube: np.ndarray, ratios: np.ndarray, columns: list[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The given points and their ratios, with a good one added in each cell of a grid over `columns`.

    Chance alone leaves the cells speckled, so each tries the best points of its neighbours, moved into it,
    and its own best, moved by the difference between two others (differential evolution).
    """
    shape = _bin_counts(region.space)[columns]
    cells = np.indices(shape.tolist()).reshape(len(shape), -1).T
    steps = np.vstack([np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)])
    neighbours = np.ravel_multi_index(tuple((cells + steps[:, None]).T), shape, mode="clip").T

    def judge(points: np.ndarray) -> np.ndarray:
        """Implausibility relative to its cut-off, after moving the points into their cells in place."""
        points[:] = np.clip(points, INSET, 1 - INSET)
        points[..., columns] = np.clip(
            points[..., columns], (cells + INSET) / shape, (cells + 1 - INSET) / shape
        )
        flat = points.reshape(-1, cube.shape[1])
        return region.excess(region.space.from_cube(flat)).reshape(points.shape[:-1])

    best = cube[_cell_leaders(region.space, cube, ratios, columns).ravel()]
    least = judge(best)
    for _ in range(ROUNDS):
        one, other = best[rng.integers(len(cells), size=(2, MUTANTS, len(cells)))]
        moves = (one - other) * rng.random(one.shape) * (rng.random(one.shape) < 0.5)
        tried = np.concatenate([best[neighbours], best + moves])
        found = judge(tried)
        winners = found.argmin(axis=0), np.arange(len(cells))
        best = np.where((found[winners] < least)[:, None], tried[winners], best)
        least = np.minimum(least, found[winners])
    return np.vstack([cube, best]), np.r_[ratios, least]


def implausibility(match: HistoryMatch, inputs: Names = None) -> Figure:
    """In each cell, the least implausibility found over all the other inputs."""
    (region, inside), space, rng = region_of(match), match.space, np.random.default_rng(0)
    # A small region would be missed by uniform points alone.
    cube = np.vstack([rng.random((POINTS, len(space))), inside[:MOST_INSIDE]])
    ratios = region.excess(space.from_cube(cube))
    best = np.sort(cube[ratios <= max(1, np.quantile(ratios, 0.02))], axis=0)
    departures = np.abs(best - np.linspace(0, 1, len(best))[:, None]).mean(axis=0)
    importance = pd.Series(departures, list(space))
    (names, cut), (leading, _) = (
        leading_inputs(importance, wanted, MOST_INPUTS, "most constrained") for wanted in (inputs, None)
    )
    column = {name: position for position, name in enumerate(space)}
    # The leading inputs are always searched, and all panels share what is found, so that they agree.
    grids = [
        [column[name] for name in over]
        for each in (leading, names)
        for over in combinations(each, min(2, len(each)))
        if each is leading or not set(over) <= set(leading)
    ]
    for grid in grids:
        cube, ratios = _searched(region, cube, ratios, grid, rng)
    title = f"History match, wave {len(region.waves)}: {100 * match.retained:.3g}% is retained"
    edges = {name: _edges(space[name], count) for name, count in zip(space, _bin_counts(space), strict=True)}

    units = {name: unit for wave in region.waves for name, unit in wave.fit.runs.units.items()}

    def least(*over: str) -> np.ndarray:
        return ratios[_cell_leaders(space, cube, ratios, [column[name] for name in over])]

    if len(names) == 1:
        (name,), (figure, (panel,)) = names, canvas.panels(1, title, "ruled out above the dashed line")
        panel.stairs(least(name), edges[name], baseline=None, color=canvas.BLUE)
        panel.axhline(1, **canvas.GUIDE)
        panel.set_ylabel(LABEL)
        canvas.input_axis(panel, "x", name, space[name], units)
        return figure
    figure, axes = pair_panels(space, units, names, title, "blue cells hold retained points", cut)
    figure.set_figwidth(figure.get_figwidth() + 1)
    for (x, y), panel in axes.items():
        scale = TwoSlopeNorm(1, 0, BRIGHTEST)
        mesh = panel.pcolormesh(edges[x], edges[y], least(x, y).T, cmap=canvas.SPLIT, norm=scale)
    figure.colorbar(mesh, ax=list(axes.values()), label=LABEL, extend="max", shrink=0.7)
    return figure
