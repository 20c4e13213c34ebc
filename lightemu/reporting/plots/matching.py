"""What history matching has ruled out."""

import numpy as np
import pandas as pd
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from lightemu.analysis.history_matching import HistoryMatch
from lightemu.inputs.space import Categorical
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.choice import Names, leading_inputs
from lightemu.reporting.plots.designs import pair_panels

POINTS = 10_000
MOST_INSIDE = 2000
BINS = 14
MOST_INPUTS = 4
BRIGHTEST = 3  # times the cut-off
LABEL = "least implausibility / cut-off"


def _points(match: HistoryMatch) -> tuple[pd.DataFrame, np.ndarray]:
    """Points of the unit cube, and the largest of each one's implausibilities over its cut-off."""
    # A small region would be missed by uniform points alone.
    uniform = np.random.default_rng(0).random((POINTS, len(match.space)))
    cube = np.vstack([uniform, match.found.inside[:MOST_INSIDE]])
    x = match.space.from_cube(cube)
    ratios = np.max([wave.excess(x) for wave in match.region.waves], axis=0)
    return pd.DataFrame(cube, columns=list(match.space)), ratios


def _bins(match: HistoryMatch, cube: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each point's bin, and the bins' edges on the input's axis."""
    kind, two_valued = match.space[name], match.space.two_valued[cube.columns.get_loc(name)]
    count = len(kind.levels) if isinstance(kind, Categorical) else 2 if two_valued else BINS
    places = np.minimum((cube[name].to_numpy() * count).astype(int), count - 1)
    edges = np.arange(count + 1)
    return places, edges - 0.5 if isinstance(kind, Categorical) else kind.decode(edges / count)


def _least(ratios: np.ndarray, *bins: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    least = np.full([len(edges) - 1 for _, edges in bins], np.nan)
    np.fmin.at(least, tuple(places for places, _ in bins), ratios)
    return least


def implausibility(match: HistoryMatch, inputs: Names = None) -> Figure:
    """In each cell, the least implausibility found over all the other inputs."""
    cube, ratios = _points(match)
    best = np.sort(cube[ratios <= max(1, np.quantile(ratios, 0.02))].to_numpy(), axis=0)
    departures = np.abs(best - np.linspace(0, 1, len(best))[:, None]).mean(axis=0)
    names, cut = leading_inputs(pd.Series(departures, cube.columns), inputs, MOST_INPUTS, "most constrained")
    title = f"History match, wave {len(match.region.waves)}: {100 * match.retained:.3g}% is retained"
    bins = {name: _bins(match, cube, name) for name in names}
    if len(names) == 1:
        (name,), (figure, (panel,)) = names, canvas.panels(1, title, "ruled out above the dashed line")
        panel.stairs(_least(ratios, bins[name]), bins[name][1], baseline=None, color=canvas.BLUE)
        panel.axhline(1, **canvas.GUIDE)
        panel.set_ylabel(LABEL)
        canvas.input_axis(panel, "x", name, match.space[name])
        return figure
    figure, axes = pair_panels(match.space, names, title, "blue cells hold retained points", cut)
    figure.set_figwidth(figure.get_figwidth() + 1)
    for (x, y), panel in axes.items():
        least = _least(ratios, bins[x], bins[y])
        scale = TwoSlopeNorm(1, 0, BRIGHTEST)
        mesh = panel.pcolormesh(bins[x][1], bins[y][1], least.T, cmap=canvas.SPLIT, norm=scale)
    figure.colorbar(mesh, ax=list(axes.values()), label=LABEL, extend="max", shrink=0.7)
    return figure
