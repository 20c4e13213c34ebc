"""Main effects, joint effects and pure interactions: E[f | some inputs] − E[f], with posterior bands."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from lightemu.display import Figures, Heading, Part, Shown
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, require_count
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit
from lightemu.models.prediction import central
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.functionals import Axis, Functionals
from lightemu.predictive.simulated import Empirical
from lightemu.sensitivity import simulation
from lightemu.sensitivity.distributions import Inputs, positions_of, read_distribution
from lightemu.sensitivity.draws import converged, draw_count, require_room
from lightemu.sensitivity.result import MOST_SHOWN_OUTPUTS

TAIL = 0.001  # a grid leaves out this much at either end of a distribution that is not the default
MOST_POINTS, MOST_VALUES = 200, 20_000_000  # along one input; in all the grids, times the outputs


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Shown):
    """Tables are values of the inputs by outputs, all in the user's units."""

    kind: str
    inputs: tuple[str, ...]
    grid: pd.Index
    outputs: tuple[str, ...]
    distribution: str
    marginals: Marginals  # over the rows of all the effects that were computed together
    rows: slice
    errors: np.ndarray
    space: Space
    units: Mapping[str, str]

    def _table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values[self.rows], self.grid, pd.Index(self.outputs, name="output"), copy=True)

    @property
    def mean(self) -> pd.DataFrame:
        return self._table(self.marginals.mean)

    @property
    def sd(self) -> pd.DataFrame:
        return self._table(self.marginals.sd)

    @property
    def error(self) -> pd.DataFrame:
        """The Monte Carlo standard error of `mean`; zero where there is a closed form."""
        return self._table(self.errors)

    def interval(self, level: float = 0.95) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ends of the pointwise posterior band."""
        lower, upper = (self._table(self.marginals.quantile(end)) for end in central(level))
        return lower, upper

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        lower, upper = self.interval(level)
        parts = {"mean": self.mean, "sd": self.sd, "lower": lower, "upper": upper, "error": self.error}
        return pd.DataFrame({name: part.stack() for name, part in parts.items()})

    def notes(self) -> list[str]:
        notes = []
        if len(self.outputs) > MOST_SHOWN_OUTPUTS:
            notes.append(f"The first {MOST_SHOWN_OUTPUTS} of {len(self.outputs)} outputs are shown.")
        if self.errors.any():
            notes.append(f"Monte Carlo, with a standard error of at most {self.errors.max():.2g}.")
        return [*notes, self.distribution]

    def _parts(self) -> list[Part]:
        both = pd.concat({"mean": self.mean, "sd": self.sd}, axis=1).swaplevel(axis=1)
        title = f"{self.kind.capitalize()} of {in_words([repr(name) for name in self.inputs])}"
        table = both[list(self.outputs[:MOST_SHOWN_OUTPUTS])]
        return [Heading(title), Figures(table, "{:.4g}".format), *self.notes()]


def in_words(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


class MainEffects(Shown, Mapping[str, Effect]):
    """The main effect of each input, by name."""

    def __init__(self, effects: list[Effect]) -> None:
        self._effects = {effect.inputs[0]: effect for effect in effects}

    def __getitem__(self, name: str) -> Effect:
        return self._effects[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._effects)

    def __len__(self) -> int:
        return len(self._effects)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """All the main effects in one table, with a row for each (input, value, output)."""
        tables = {name: effect.to_frame(level) for name, effect in self.items()}
        return pd.concat(tables).rename_axis(["input", "value", "output"])

    def _parts(self) -> list[Part]:
        spans = pd.DataFrame({name: effect.mean.max() - effect.mean.min() for name, effect in self.items()})
        title = "Main effects: how far each input moves the average output, from lowest to highest"
        table = spans.T.iloc[:, :MOST_SHOWN_OUTPUTS]
        return [Heading(title), Figures(table, "{:.4g}".format), *next(iter(self.values())).notes()]


def main_effects(fit: Fit, distribution: Any = None, *, points: int = 21, seed: Seed = 0) -> MainEffects:
    """The main effect of each input, E[f | that input] − E[f].

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    distribution : mapping or DataFrame, optional
        As for `sobol`, or a sample of dependent inputs. The other inputs then keep their joint distribution
        whatever the value of this one, which gives partial dependence.
    points : int
        The number of values along a continuous input. A categorical one takes every level.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    MainEffects
        An `Effect` for each input, by name.
    """
    inputs = read_distribution(fit, distribution)
    subsets: list[tuple[int, ...]] = [(position,) for position in range(len(fit.space))]
    return MainEffects(_effects("main effect", fit, inputs, subsets, points, seed))


def joint_effect(
    fit: Fit,
    first: str,
    second: str,
    distribution: Any = None,
    *,
    by: str | None = None,
    points: int = 15,
    seed: Seed = 0,
) -> Effect:
    """The joint effect of two or three inputs, E[f | those] − E[f], on a grid.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    first, second : str
        The names of two inputs.
    distribution : mapping or DataFrame, optional
        As for `main_effects`.
    by : str, optional
        A third input, usually a factor. A plot has a panel for each of its levels.
    points : int
        The number of values along a continuous input. A categorical one takes every level.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    Effect
        Its `mean` and `interval()` over the grid, for each output.
    """
    inputs = read_distribution(fit, distribution)
    subset = _subset(fit, [first, second] if by is None else [first, second, by])
    return _effects("joint effect", fit, inputs, [subset], points, seed)[0]


def interaction(
    fit: Fit, first: str, second: str, distribution: Any = None, *, points: int = 15, seed: Seed = 0
) -> Effect:
    """The interaction of two inputs: their joint effect less both main effects.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    first, second : str
        The names of the two inputs.
    distribution : mapping or DataFrame, optional
        As for `main_effects`.
    points : int
        The number of values along a continuous input. A categorical one takes every level.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    Effect
        Its `mean` and `interval()` over the grid, for each output.
    """
    inputs = read_distribution(fit, distribution)
    return _effects("interaction", fit, inputs, [_subset(fit, [first, second])], points, seed)[0]


def _subset(fit: Fit, names: Sequence[str]) -> tuple[int, ...]:
    if names[0] == names[1]:
        raise InputError(f"Both inputs are {names[0]!r}. Name two, or use main_effects.")
    if names[-1] in names[:-1]:
        raise InputError(f"by is {names[-1]!r}, which the effect is already over. Name a third input.")
    return tuple(positions_of(fit.runs, list(names), "The effect"))


def _effects(
    kind: str, fit: Fit, inputs: Inputs, subsets: list[tuple[int, ...]], points: int, seed: Seed
) -> list[Effect]:
    require_count("points", points, least=2)
    if points > MOST_POINTS:
        raise InputError(f"points is {points:,}; give at most {MOST_POINTS}, and interpolate between them.")
    rng, names = as_generator(seed), list(fit.space)
    grids = [_grid(inputs, position, points) for position in range(len(names))]
    size = len(fit.outputs) * sum(math.prod(len(grids[at]) for at in subset) for subset in subsets)
    require_room("These effects", size, MOST_VALUES, "Ask for fewer points")
    by_subset = [_cells(subset, grids) for subset in subsets]
    cells = np.vstack(by_subset)
    parts = [part for order in range(1, len(subsets[0])) for part in combinations(subsets[0], order)]
    lower = [cells * np.isin(range(len(names)), part) for part in parts]  # the cells of lower-order effects
    fit = converged(fit)
    linear = fit.predictive.as_linear() if inputs.sample is None else None
    with threads_for(0):
        if linear is None:
            marginals, errors = _simulated(
                fit, inputs, grids, cells, lower if kind == "interaction" else [], rng
            )
        else:
            # Axes give values less their mean, whose product is the interaction.
            index = np.array([cells, *lower] if kind == "joint effect" else [cells])
            marginals = linear.marginals(Functionals(_axes(inputs, grids), index))
            errors = np.zeros_like(marginals.mean)
    effects, start = [], 0
    for subset, own in zip(subsets, by_subset, strict=True):
        labels = tuple(names[at] for at in subset)
        values = [fit.space[names[at]].decode(grids[at]) for at in subset]
        grid = (
            pd.MultiIndex.from_product(values, names=labels) if lower else pd.Index(values[0], name=labels[0])
        )
        rows = slice(start, start := start + len(own))
        effects.append(
            Effect(
                kind,
                labels,
                grid,
                fit.outputs,
                inputs.description,
                marginals,
                rows,
                errors,
                fit.space,
                fit.runs.units,
            )
        )
    return effects


def _cells(subset: tuple[int, ...], grids: list[np.ndarray]) -> np.ndarray:
    """Cells by inputs: 0 to average over an input, or else a place on its grid, counted from 1."""
    places = np.array(list(product(*(range(1, len(grids[at]) + 1) for at in subset))))
    cells = np.zeros((len(places), len(grids)), dtype=int)
    cells[:, subset] = places
    return cells


def _grid(inputs: Inputs, position: int, points: int) -> np.ndarray:
    if levels := inputs.space.level_counts[position]:
        return np.arange(levels, dtype=float)
    if inputs.space.two_valued[position] and np.isin(inputs.margins[position].nodes, (0, 1)).all():
        return np.arange(2.0)
    lowest, highest = inputs.margins[position].quantile(np.array([TAIL, 1 - TAIL]))
    return np.linspace(min(lowest, 0), max(highest, 1), points)


def _axes(inputs: Inputs, grids: list[np.ndarray]) -> tuple[Axis, ...]:
    axes = []
    for margin, grid in zip(inputs.margins, grids, strict=True):
        mean = np.r_[margin.weights, np.zeros(len(grid))]
        rows = np.vstack([mean, np.eye(len(mean))[len(margin.nodes) :] - mean])
        axes.append(Axis(np.r_[margin.nodes, grid], rows))
    return tuple(axes)


def _simulated(
    fit: Fit,
    inputs: Inputs,
    grids: list[np.ndarray],
    cells: np.ndarray,
    mains: list[np.ndarray],
    rng: np.random.Generator,
) -> tuple[Marginals, np.ndarray]:
    """Averages over the same points with inputs overwritten, less the effects of the cells in `mains`."""
    predictive, outputs, draws = fit.predictive, len(fit.outputs), draw_count(fit, None, exact=False)
    distinct, where = np.unique(np.vstack([0 * cells[:1], cells, *mains]), axis=0, return_inverse=True)
    fixed = np.column_stack([grid[places - 1] for grid, places in zip(grids, distinct.T, strict=True)])

    def design(count: int) -> np.ndarray:
        x = np.where(distinct[:, None] > 0, fixed[:, None], inputs.points(count, rng)[0])
        return x.reshape(-1, len(grids))

    def effects(values: np.ndarray) -> np.ndarray:
        averages = values.reshape(len(distinct), -1, outputs).mean(axis=1)
        whole, *parts = (averages[where[1:]] - averages[0]).reshape(-1, len(cells), outputs)
        return whole - sum(parts)

    width = len(distinct) * max(outputs, predictive.width // 3)
    count = simulation.affordable(simulation.MEAN_VALUES, width, 16, 256)
    replicates = simulation.replicated(predictive, lambda part: effects(part.mean(design(count))))
    size = 2 * len(distinct) * outputs * draws
    x = design(simulation.drawn_points(predictive, simulation.DRAWN_VALUES, size, 16, 128))
    # Draws include the nugget or residual. Two at the same points share all else, which sets the width.
    twins = simulation.simulate(predictive, np.vstack([x, x]), draws, rng)
    drawn = np.array([[effects(half) for half in np.split(values, 2)] for values in twins])
    one, other = np.swapaxes(drawn - drawn.mean(axis=0), 0, 1)
    deviations, mean = (one + other) / 2, replicates.mean(axis=0)
    spread = deviations.std(axis=0)
    deviations *= np.sqrt(np.maximum((one * other).mean(axis=0), 0)) / np.where(spread > 0, spread, 1)
    drawn = np.sort([one + simulation.plausible(replicates, rng) for one in deviations], axis=0)
    return Empirical(drawn, mean), simulation.standard_error(replicates)
