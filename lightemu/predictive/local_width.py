"""Widths that follow the local error: wider where nearby runs were predicted badly, narrower where well."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from lightemu.inputs.spacing import placed
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms
from lightemu.storage.stored import Stored

NEIGHBOURS = (8, 20, 50)
PULLS = (0.01, 0.1, 1.0)
LEAST_GAIN = 3.0  # in log likelihood, which allows for the choice among those


@dataclass(frozen=True, eq=False)
class LocalWidth(Stored, tag="local-width"):
    """A factor on the sd: the weighted mean of the nearest `sizes`, pulled towards 1.

    The weights fall to zero at the last neighbour, so the factor is continuous.
    """

    points: np.ndarray  # encoded
    sizes: np.ndarray  # of the held-out errors over their sds at each point, with mean 1
    scales: np.ndarray  # of each input's distances
    level_counts: np.ndarray  # 0 for a continuous input
    neighbours: int
    pull: float

    @classmethod
    def learnt(
        cls, points: np.ndarray, sizes: np.ndarray, scales: np.ndarray, level_counts: np.ndarray
    ) -> "tuple[LocalWidth | None, np.ndarray]":
        """The one that best predicts each size from the others, and those predictions. None is a constant."""
        if not sizes.any() or len(points) < NEIGHBOURS[0] + 2:
            return None, np.ones(len(points))
        widest = cls(
            points, sizes / sizes.mean(), scales, level_counts, min(NEIGHBOURS[-1], len(points) - 2), 0
        )
        # A point's nearest is left out with it: each was predicted from the other, so they err together.
        distances, near = (each[:, 2:] for each in widest._nearest(points, widest.neighbours + 2))
        best, highest, factors = None, LEAST_GAIN, np.ones(len(points))
        for count, pull in product(NEIGHBOURS, PULLS):
            candidate = replace(widest, neighbours=min(count, widest.neighbours), pull=pull)
            found = candidate._averaged(distances, near)
            # The sizes are taken as exponential, with a mean in proportion to the factor.
            gain = -len(points) * np.log((widest.sizes / found).mean()) - np.log(found).sum()
            if gain > highest:
                best, highest, factors = candidate, gain, found
        return best, factors

    def at(self, x: np.ndarray) -> np.ndarray:
        return self._averaged(*self._nearest(x, self.neighbours))

    @cached_property
    def typical(self) -> float:
        """The root mean square over the runs, which stands for it in an average over the inputs."""
        return float(np.sqrt((self.at(self.points) ** 2).mean()))

    def _placed(self, x: np.ndarray) -> np.ndarray:
        return placed(x, self.level_counts) * np.repeat(self.scales, np.maximum(self.level_counts, 1))

    def _nearest(self, x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances to the nearest points in order, and the sizes there."""
        points, (distances, near) = self._placed(self.points), np.empty((2, len(x), count))
        lengths = squared_norms(points.T)
        for rows in blocks(len(x), len(points)):
            new = self._placed(x[rows])
            among = lengths - 2 * new @ points.T
            chosen = np.argpartition(among, count - 1)[:, :count]
            chosen = np.take_along_axis(chosen, np.take_along_axis(among, chosen, 1).argsort(), 1)
            distances[rows] = np.take_along_axis(among, chosen, 1) + squared_norms(new.T)[:, None]
            near[rows] = self.sizes[chosen]
        return np.maximum(distances, 0), near

    def _averaged(self, distances: np.ndarray, near: np.ndarray) -> np.ndarray:
        distances, near = distances[:, : self.neighbours], near[:, : self.neighbours]
        # The trace of weight that is added serves where all the neighbours are equally far.
        weights = (1 - distances / (distances[:, -1:] + 1e-300)) ** 2 + 1e-9
        return (np.vecdot(weights, near) / weights.sum(axis=1) + self.pull) / (1 + self.pull)
