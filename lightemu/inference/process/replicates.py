"""Runs that share their inputs, as the means at the distinct points and contrasts about those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Replicates:
    firsts: np.ndarray  # the first run at each distinct point, in order
    points: np.ndarray  # for each run, the position of its point among those
    counts: np.ndarray  # of the runs at each point

    @classmethod
    def of(cls, groups: np.ndarray) -> "Replicates | None":
        """From the first run at each run's point. None if all the points differ."""
        found = cls(*np.unique(groups, return_inverse=True, return_counts=True))
        return found if len(found.firsts) < len(groups) else None

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.points, kind="stable"), np.cumsum(self.counts) - self.counts

    @cached_property
    def roots(self) -> np.ndarray:
        """The square roots of the counts, as a column."""
        return np.sqrt(self.counts)[:, None]

    def sums(self, matrix: np.ndarray) -> np.ndarray:
        """Of the rows at each point."""
        order, starts = self._sorted
        return np.add.reduceat(matrix.take(order, axis=0), starts)

    def reflect(self, matrix: np.ndarray) -> np.ndarray:
        """Each point's first row becomes √count times its mean, and its other rows orthonormal contrasts.

        It is a Householder reflection for each point, and so its own inverse.
        """
        totals = self.sums(matrix) / self.roots
        reflected = ((matrix[self.firsts] + totals) / (self.roots + 1)).take(self.points, axis=0) - matrix
        reflected[self.firsts] = totals
        return reflected
