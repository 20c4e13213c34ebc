"""Splitting runs for cross-validation."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from lightemu.errors import InputError, require_count
from lightemu.inputs.runs import SAME_POINT, Runs

MOST_SLICES = 4  # of one input; with more values, a slice holds several


def assign_folds(
    groups: np.ndarray, folds: int, rng: np.random.Generator | None = None, last: np.ndarray | None = None
) -> np.ndarray:
    """Each run's fold. Its group is dealt out whole: in random order if there is `rng`, and after all others
    if its runs are marked `last`. With the same groups, fits to one table can share the folds."""
    _, firsts, group_of_run = np.unique(groups, return_index=True, return_inverse=True)
    turns = np.arange(len(firsts)) if rng is None else rng.permutation(len(firsts))
    if last is not None:
        turns = np.lexsort([turns, last[firsts]]).argsort()
    return (turns % folds)[group_of_run]


def require_folds(folds: int, runs: Runs) -> None:
    require_count("folds", folds, least=2)
    if folds > runs.point_count:
        raise InputError(
            f"folds is {folds}, but there are only {runs.point_count} distinct runs. Use fewer folds."
        )


def held_out_sets(runs: Runs, fold_of_run: np.ndarray) -> Iterator[np.ndarray]:
    """For each fold, the runs that can be held out, if there are any."""
    for fold in np.unique(fold_of_run):
        if (held := can_hold_out(runs, fold_of_run == fold)).any():
            yield held


def can_hold_out(runs: Runs, wanted: np.ndarray) -> np.ndarray:
    """No emulator predicts a level that it has not seen, so the last runs at a level stay in training."""
    held = wanted.copy()
    for column in np.flatnonzero(runs.space.level_counts):
        held &= np.isin(runs.x[:, column], runs.x[~held, column])
    return held


def inner_slices(runs: Runs, rng: np.random.Generator) -> list[np.ndarray]:
    """For a design on a few values of most inputs, the runs at each inner value, taking the inputs in turn.

    Every new point lies between such values. A run held out alone does not: it shares each of its values with
    other runs, so an emulator can predict it exactly and still be wrong everywhere in between.
    """
    graded = np.flatnonzero(~runs.spacing.is_switch)
    shared = [column for column in graded if runs.value_counts[column] <= runs.point_count / 2]
    if len(shared) <= len(graded) / 2:
        return []
    by_input = []
    for column in shared:
        order = np.argsort(runs.x[:, column])
        ranks = np.r_[0, np.diff(runs.x[order, column]) > SAME_POINT].cumsum()[order.argsort()]
        is_inner = (ranks > 0) & (ranks < ranks.max())
        by_input.append([is_inner & (ranks % MOST_SLICES == turn) for turn in rng.permutation(MOST_SLICES)])
    by_input = [[held for held in own if 0 < held.sum() <= len(runs) / 2] for own in by_input]
    in_turn = (
        can_hold_out(runs, held) for turn in zip_longest(*by_input) for held in turn if held is not None
    )
    return [held for held in in_turn if held.any()]
