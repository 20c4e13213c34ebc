"""Space-filling designs: where to run the simulator."""

import math

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from lightemu.errors import require_count
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space


def latin_hypercube(space: Space, n: int, seed: Seed = None) -> pd.DataFrame:
    """A Latin hypercube of `n` runs in real units, sliced by the categorical inputs.

    Each combination of levels owns a slice of the runs, and slices differ in size by at most one run.
    The continuous inputs form a Latin hypercube overall and, when `n` is a multiple of the number of
    slices, within each slice too. Of several such designs, the one whose closest runs lie furthest
    apart is returned.
    """
    require_count("The number of runs", n)
    rng = as_generator(seed)
    is_factor = space.level_counts > 0
    level_counts = space.level_counts[is_factor].tolist()
    slice_count = min(math.prod(level_counts), n)

    points = np.empty((n, len(space)))
    points[:, is_factor] = _level_combinations(level_counts, slice_count, rng)[np.arange(n) % slice_count]
    if space.continuous:
        tries = max(1, min(50, 20_000 // n))  # Large designs differ little, and cost more to score.
        candidates = (
            np.column_stack([_sliced_column(n, slice_count, rng) for _ in space.continuous])
            for _ in range(tries)
        )
        points[:, ~is_factor] = max(candidates, key=_smallest_distance) if tries > 1 else next(candidates)
    return space.decode(points)


def _level_combinations(level_counts: list[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` distinct rows of level codes. However many are taken from the top, each factor is balanced."""
    codes = np.empty((count, len(level_counts)))
    combinations = 1
    for column, levels in enumerate(level_counts):
        rows = np.arange(count) % min(combinations * levels, count)
        # Cycling through the levels would repeat a combination after `period` rows, so shift there.
        period = min(math.lcm(combinations, levels), count)
        codes[:, column] = rng.permutation(levels)[(rows + rows // period) % levels]
        combinations *= levels
    return codes


def _sliced_column(n: int, slice_count: int, rng: np.random.Generator) -> np.ndarray:
    """One value in each of `n` equal cells of [0, 1]. Run i belongs to slice i % slice_count."""
    rounds, spare = divmod(n, slice_count)
    cells = rng.permutation(n)
    # Runs that do not fill a round take cells at random; the other cells are dealt out a block at a time.
    blocks = np.sort(cells[spare:]).reshape(rounds, slice_count)
    dealt = rng.permuted(rng.permuted(blocks, axis=1), axis=0)
    return (np.concatenate([dealt.ravel(), cells[:spare]]) + rng.random(n)) / n


def _smallest_distance(points: np.ndarray) -> float:
    return float(KDTree(points).query(points, k=2)[0][:, 1].min())
