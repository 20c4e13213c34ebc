"""The joint distribution of inputs that are tied in the runs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.ties import Tie


@dataclass(frozen=True, eq=False)
class Tied:
    """They take the values that they share in a run, or follow those that are given a distribution."""

    space: Space  # of these inputs alone
    positions: np.ndarray
    rows: np.ndarray  # of the distinct runs, encoded, in order along the tie so that even draws stay even
    given: np.ndarray  # which of the inputs have a distribution of their own

    @classmethod
    def of(cls, runs: Runs, names: Tie, given: Collection[str]) -> "Tied":
        positions = np.array([list(runs.space).index(name) for name in names])
        rows = runs.x[np.unique(runs.groups)][:, positions]
        space = Space({name: runs.space[name] for name in names})
        return cls(space, positions, rows[np.lexsort(rows.T[::-1])], np.isin(names, list(given)))

    def values(self, unit: np.ndarray, independent: np.ndarray) -> np.ndarray:
        """From uniform numbers and the inputs' own draws, both points by these inputs."""
        if not self.given.any():
            return self.rows[(unit[:, 0] * len(self.rows)).astype(int)]
        space, given, numeric = self.space, self.given, self.space.level_counts == 0
        rows, wanted = space.evened(self.rows), space.evened(independent)
        # A run at the same levels is as near as any other there, so one of them is taken at random.
        order = np.arange(len(rows)) / len(rows)
        tree = KDTree(np.column_stack([rows[:, given], 1e-6 * order]))
        values = rows[tree.query(np.column_stack([wanted[:, given], 1e-6 * unit[:, ~given][:, 0]]))[1]]
        # The nearest run is moved along the tie, which keeps a copy or a sum exact.
        leading, following, centred = (
            given & numeric,
            ~given & numeric & ~space.two_valued,
            rows - rows.mean(0),
        )
        slopes = np.linalg.lstsq(centred[:, leading], centred[:, following])[0]
        values[:, following] += (wanted - values)[:, leading] @ slopes
        # Below its range, an input that is fitted on a log scale may have no logarithm.
        moved = space.even.recoded(values, space)
        moved = np.where(np.isfinite(moved), moved, 0)
        return np.where(given, independent, moved)
