"""The runs that the default emulator holds out to weigh its members."""

import math
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inputs.folds import assign_folds, can_hold_out, held_out_sets
from lightemu.inputs.runs import SAME_POINT, Runs

ENOUGH_HELD_OUT = 300  # further folds are skipped once this many points have been predicted
FULL_GRID = 0.95  # the share of a grid's points that must have been run; a few may have failed
MOST_SLICES = 10


def random_sets(runs: Runs, rng: np.random.Generator) -> list[np.ndarray]:
    points = runs.point_count
    # Few runs are held out few at a time, and so are many: a fold need be no larger than is scored.
    folds = min(points, 10) if points < 40 else max(5, points // ENOUGH_HELD_OUT)
    sets = list(held_out_sets(runs, assign_folds(runs.groups, folds, rng)))
    # Where each level is seen at one point only, all that can be predicted is another run there.
    sets = sets or list(held_out_sets(runs, assign_folds(np.arange(len(runs)), 5, rng)))
    if not sets:
        raise InputError(
            f"No run can be predicted from the others, since each has a level of "
            f"{listing(runs.space.categorical)} to itself. "
            "Drop a column that only names the runs, or add runs at the same levels."
        )
    return sets[
        : 1 + np.searchsorted(np.cumsum([len(set(runs.groups[held])) for held in sets]), ENOUGH_HELD_OUT)
    ]


def grid_slices(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For a full grid, the runs at an inner value of one input. For any other design, nothing.

    Every new point lies between a grid's values. A run held out alone does not: it shares each of its values
    with other runs, so an emulator can predict it exactly and still be wrong everywhere in between.
    """
    if len(runs.space) < 2 or runs.point_count / FULL_GRID < math.prod(runs.value_counts):
        return
    inner = []
    for column in np.flatnonzero(np.equal(runs.space.level_counts, 0)):
        values = np.sort(runs.x[:, column])
        values = values[np.r_[True, np.diff(values) > SAME_POINT]]
        if len(values) > 2:
            inner.append([(column, value) for value in rng.permutation(values[1:-1])])
    in_turn = [pair for turn in zip_longest(*inner) for pair in turn if pair]
    seen = np.zeros(len(runs), dtype=bool)
    for number, (column, value) in enumerate(in_turn[:MOST_SLICES]):
        held = can_hold_out(runs, np.abs(runs.x[:, column] - value) <= SAME_POINT)
        if (held & ~seen).any() and (number < len(inner) or seen.sum() < ENOUGH_HELD_OUT):
            seen |= held
            yield held
