"""The runs that the default emulator holds out to weigh its members."""

from collections.abc import Iterator

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inputs.folds import assign_folds, held_out_sets, inner_slices
from lightemu.inputs.runs import Runs

ENOUGH_HELD_OUT = 300  # further folds are skipped once this many points have been predicted
MOST_SLICES = 10


def random_sets(runs: Runs, rng: np.random.Generator) -> list[np.ndarray]:
    points = len(np.unique(runs.near_copies))
    # Few runs are held out few at a time, and so are many: a fold need be no larger than is scored.
    folds = min(points, 10) if points < 40 else max(5, points // ENOUGH_HELD_OUT)
    sets = list(held_out_sets(runs, assign_folds(runs.near_copies, folds, rng)))
    # Where each level is seen at one point only, all that can be predicted is another run there.
    sets = sets or list(held_out_sets(runs, assign_folds(np.arange(len(runs)), 5, rng)))
    if not sets:
        raise InputError(
            f"No run can be predicted from the others, since each has a level of "
            f"{listing(runs.space.categorical)} to itself. "
            "Drop a column that only names the runs, or add runs at the same levels."
        )
    return sets[
        : 1 + np.searchsorted(np.cumsum([len(set(runs.near_copies[held])) for held in sets]), ENOUGH_HELD_OUT)
    ]


def grid_slices(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One of `inner_slices` for each input, and more until enough runs are held out."""
    seen = np.zeros(len(runs), dtype=bool)
    for number, held in enumerate(inner_slices(runs, rng)[:MOST_SLICES]):
        if (held & ~seen).any() and (number < len(runs.space) or seen.sum() < ENOUGH_HELD_OUT):
            seen |= held
            yield held
