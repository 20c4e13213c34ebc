"""What sets some test runs apart: they failed, repeat a training run, or lie beyond the training runs."""

import numpy as np
import pandas as pd

from lightemu.errors import warn
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import first_at_same_point


def seen_in_training(training: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Which encoded test points coincide with a training point."""
    return first_at_same_point(np.vstack([training, test]))[len(training) :] < len(training)


def remark_on_runs(failed: pd.Index, extrapolated: pd.Series, seen: np.ndarray) -> list[str]:
    """The notes of a validation. `extrapolated` and `seen` cover the runs that did not fail."""
    labels, outside, notes = extrapolated.index, extrapolated.to_numpy(), []
    if seen.any():
        notes.append(
            f"{seen.sum():,} of {len(labels):,} test runs are at the inputs of training runs, which flatters "
            f"the emulator: {name_runs(labels[seen], 5)}."
        )
        warn(notes[-1])
    if len(failed):
        notes.append(f"Left out as failed: {name_runs(failed, 5)}.")
    if outside.any():
        notes.append(
            f"{outside.sum():,} of {len(labels):,} test runs are extrapolated, being outside the range "
            f"of the training runs or far from them: {name_runs(labels[outside], 5)}."
        )
    return notes
