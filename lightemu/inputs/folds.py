"""Splitting runs for cross-validation."""

from collections.abc import Iterator

import numpy as np

from lightemu.errors import InputError, require_count
from lightemu.inputs.runs import Runs


def assign_folds(
    groups: np.ndarray, folds: int, rng: np.random.Generator | None = None, last: np.ndarray | None = None
) -> np.ndarray:
    """Each run's fold. Its group is dealt out whole: in random order if there is `rng`, and after all others
    if its runs are marked `last`. With `runs.groups`, fits to one table can share the folds."""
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
