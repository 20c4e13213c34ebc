"""Splitting runs for cross-validation."""

import numpy as np

from lightemu.errors import InputError, require_count
from lightemu.inputs.runs import Runs


def assign_folds(runs: Runs, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each run's fold. It depends on the distinct points alone, so fits to one table can share it."""
    require_count("folds", folds, least=2)
    points, point_of_run = np.unique(runs.groups, return_inverse=True)
    if folds > len(points):
        raise InputError(
            f"folds is {folds}, but there are only {len(points)} distinct runs. Use fewer folds."
        )
    return (rng.permutation(len(points)) % folds)[point_of_run]


def can_hold_out(runs: Runs, wanted: np.ndarray) -> np.ndarray:
    """No emulator predicts a level that it has not seen, so the last runs at a level stay in training."""
    held = wanted.copy()
    for column in np.flatnonzero(runs.space.level_counts):
        held &= np.isin(runs.x[:, column], runs.x[~held, column])
    return held
