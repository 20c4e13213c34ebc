"""Space-filling designs: where to run the simulator."""

import math
from collections.abc import Collection
from numbers import Integral

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_choice, require_count, warn
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.designs.annealing import CRITERIA, spread_out, within_cells
from lightemu.inputs.designs.arrays import sliced_array
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space

MOST_VALUES = 20_000_000  # runs times inputs


def latin_hypercube(space: Space, n: int, seed: Seed = None, criterion: str = "maximin") -> pd.DataFrame:
    """An optimised Latin hypercube, sliced by the categorical inputs.

    Each combination of levels owns a slice of the runs, and slices differ in size by at most one run. The
    continuous inputs form a Latin hypercube overall and within each slice. With more combinations than runs,
    each run has a different one, each input's levels stay balanced, and it warns.

    Parameters
    ----------
    space : Space
        The simulator's inputs.
    n : int
        The number of runs. Designs of over 2,000 are not optimised.
    seed : int or Generator, optional
        Makes the result repeatable.
    criterion : {"maximin", "maxpro"}
        "maximin" keeps the closest runs apart, and "maxpro" does so in every subset of the inputs.

    Returns
    -------
    DataFrame
        Runs by inputs, in real units.

    Examples
    --------
    >>> import lightemu as le
    >>> le.latin_hypercube(le.simulators.branin.space, 20, seed=0).shape
    (20, 2)
    """
    space, rng = _checked(space, n, criterion), as_generator(seed)
    is_factor = space.level_counts > 0
    slice_count = _slice_count(space, n)
    slices = np.arange(n) % slice_count
    points = np.empty((n, len(space)))
    points[:, is_factor] = _level_combinations(space, slice_count, rng)[slices]
    if inputs := len(space.continuous):
        strata = sliced_array(n, slice_count, inputs, rng)
        if strata is None:
            cells = [_sliced_cells(n, slice_count, rng) for _ in range(inputs)]
        else:
            cells = [_stratified_cells(column, slices, rng) for column in strata.T]
        start = within_cells(np.column_stack(cells), n, rng)
        stratum_count = 1 if strata is None else math.isqrt(n)
        points[:, ~is_factor] = spread_out(start, slices, criterion, rng, stratum_count)
    return _table(space, points)


def extend_design(
    space: Space, X: Table, n: int, seed: Seed = None, criterion: str = "maximin"
) -> pd.DataFrame:
    """Choose new runs that fill the gaps between those of a design.

    They take the least used combinations of levels, and the parts of each continuous input's range that X
    leaves empty. Doubling a Latin hypercube gives a Latin hypercube.

    Parameters
    ----------
    space : Space
        The simulator's inputs.
    X : table
        The runs so far, by inputs.
    n : int
        The number of new runs.
    seed : int or Generator, optional
        Makes the result repeatable.
    criterion : {"maximin", "maxpro"}
        As for `latin_hypercube`.

    Returns
    -------
    DataFrame
        The new runs by inputs, in real units, numbered on from X.
    """
    space, rng = _checked(space, n, criterion), as_generator(seed)
    is_factor, old = space.level_counts > 0, space.encode(X)
    total = len(old) + n
    points = np.vstack([old, np.empty((n, len(space)))])
    choices = _level_combinations(space, _slice_count(space, total), rng)
    points[len(old) :, is_factor] = _least_used(choices, old[:, is_factor], n)
    if space.continuous:
        cells = np.column_stack([_empty_cells(column, n, rng) for column in old[:, ~is_factor].T])
        points[len(old) :, ~is_factor] = within_cells(cells, total, rng)
        slices = np.unique(points[:, is_factor], axis=0, return_inverse=True)[1]
        points[:, ~is_factor] = spread_out(points[:, ~is_factor], slices, criterion, rng, fixed=len(old))
    return numbered_on(_table(space, points[len(old) :]), as_frame(X, "x", list(space)).index)


def numbered_on(new: pd.DataFrame, labels: Collection[object]) -> pd.DataFrame:
    """New runs, numbered so that they share no label with the earlier ones, however those were counted."""
    first = max([len(labels), *(int(label) + 1 for label in labels if isinstance(label, Integral))])
    return new.set_axis(pd.RangeIndex(first, first + len(new)))


def _table(space: Space, points: np.ndarray) -> pd.DataFrame:
    return space.decode(np.where(space.two_valued, space.from_cube(points), points))


def _checked(space: Space, n: int, criterion: str) -> Space:
    """The space on the scales on which its inputs are uniform, whichever they are fitted on."""
    require_count("The number of runs", n)
    require_choice("The criterion", criterion, CRITERIA)
    space = Space(space).even
    if n > (most := MOST_VALUES // len(space)):
        raise InputError(
            f"A design of {len(space):,} input(s) takes at most {most:,} runs, not {n:,}. "
            "Make several with different seeds, and use them one at a time."
        )
    return space


def _slice_count(space: Space, n: int) -> int:
    combinations = space.combinations
    if combinations > n:
        unused = "Some levels get no run" if space.level_counts.max() > n else "Every level is used"
        warn(
            f"There are {combinations:,} combinations of levels but only {n:,} runs, so each run has a "
            f"different one and the rest are left out. {unused}. To try every combination, add runs."
        )
    return min(combinations, n)


def _level_combinations(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` distinct rows of level codes. However many are taken from the top, each factor is balanced."""
    level_counts = list(filter(None, space.level_counts.tolist()))
    codes = np.empty((count, len(level_counts)))
    combinations = 1
    for column, levels in enumerate(level_counts):
        rows = np.arange(count) % min(combinations * levels, count)
        # Cycling through the levels would repeat a combination after `period` rows, so shift there.
        period = min(math.lcm(combinations, levels), count)
        codes[:, column] = rng.permutation(levels)[(rows + rows // period) % levels]
        combinations *= levels
    return codes


def _sliced_cells(n: int, slice_count: int, rng: np.random.Generator) -> np.ndarray:
    """A different one of `n` equal cells for each run. Run i belongs to slice i % slice_count.

    Cells are dealt in order, a round at a time. If the longer slices come first in every round,
    each slice's k-th cell lies within the k-th part of its own coarser grid.
    """
    rounds, longer = divmod(n, slice_count)
    cells = np.arange((rounds + 1) * slice_count).reshape(rounds + 1, slice_count)
    for part in (cells[:, :longer], cells[:rounds, longer:]):
        part[:] = rng.permuted(rng.permuted(part, axis=1), axis=0)
    return cells.ravel()[:n]


def _stratified_cells(strata: np.ndarray, slices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As `_sliced_cells`, with each run in its stratum. Every slice has as many runs in each stratum."""
    n, slice_count = len(slices), slices.max() + 1
    cells = np.empty(n, dtype=int)
    by_slice = np.sort(_sliced_cells(n, slice_count, rng).reshape(-1, slice_count), axis=0).T
    cells[np.lexsort((rng.random(n), strata, slices))] = by_slice.ravel()
    return cells


def _empty_cells(values: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """`n` cells that hold none of the values, on the grid for old and new runs together."""
    total = len(values) + n
    empty = np.setdiff1d(np.arange(total), np.floor(values * total).clip(0, total - 1))
    return rng.permutation(empty[((np.arange(n) + 0.5) * len(empty) / n).astype(int)])


def _least_used(choices: np.ndarray, used: np.ndarray, n: int) -> np.ndarray:
    """`n` rows of level codes: each time the rarest combination, and of those, that of the rarest levels."""
    repeats, overlap = np.zeros((2, len(choices)))
    rows = list(used)
    for number in range(len(used) + n):
        if number >= len(used):
            rows.append(choices[np.where(repeats == repeats.min(), overlap, np.inf).argmin()])
        same = choices == rows[number]
        repeats += same.all(axis=1)
        overlap += same.sum(axis=1)
    return np.array(rows[len(used) :])
