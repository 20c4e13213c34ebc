"""How far new points of the space lie from the runs, and which runs to hold out together to match that.

A run that has a close neighbour is easier to predict than a new point. So runs are gathered into blocks, the
smallest whose distances to the other blocks are like those of new points (Linnenbrink and others, 2024).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms

PROBES = 256  # new points, and runs, whose distances are measured
ALIKE = 1.25  # the ratio of distances that a random design reaches by chance
FEWEST_BLOCKS = 5
NEAR_COPY = 0.25  # as a share of a new point's distance
REACH, REACHED_SHARE = 2.0, 0.9  # a point is far at this many times the distance that most runs are within
CENTRE_WORK, FEWEST_CENTRES = 50_000_000, 64
FIRST_TRIED = 16


def placed(x: np.ndarray, level_counts: np.ndarray) -> np.ndarray:
    """Encoded points as coordinates, in which two levels are as far apart as the ends of a range."""
    if not level_counts.any():
        return x
    columns = [
        (column[:, None] == np.arange(count)) / np.sqrt(2) if count else column[:, None]
        for column, count in zip(x.T, level_counts, strict=True)
    ]
    return np.hstack(columns)


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.maximum(squared_norms(points.T)[:, None] + squared_norms(others.T) - 2 * points @ others.T, 0)


@dataclass(frozen=True, eq=False)
class Spacing:
    """Of distinct encoded points. Distances are root mean squares unless they are said to be otherwise."""

    x: np.ndarray
    level_counts: np.ndarray

    @cached_property
    def _points(self) -> np.ndarray:
        return placed(self.x, self.level_counts)

    @cached_property
    def is_switch(self) -> np.ndarray:
        """The inputs that new points take only at the runs' values: factors, and numbers with two values."""
        lower, upper = self.x.min(axis=0), self.x.max(axis=0)
        return (self.level_counts > 0) | ((self.x == lower) | (self.x == upper)).all(axis=0)

    def new_points(self, count: int) -> np.ndarray:
        """Spread evenly over the space, and the same each time."""
        rng = np.random.default_rng(0)
        even = (rng.permuted(np.tile(np.arange(count)[:, None], self.x.shape[1]), axis=0) + 0.5) / count
        for at in np.flatnonzero(self.is_switch):
            values = np.unique(self.x[:, at])
            even[:, at] = values[(even[:, at] * len(values)).astype(int)]
        return even

    @cached_property
    def new_distance(self) -> float:
        """From a new point to the nearest run."""
        probes = placed(self.new_points(PROBES), self.level_counts)
        nearest = [
            squared_distances(probes, self._points[rows]).min(axis=1) for rows in blocks(len(self.x), PROBES)
        ]
        return float(np.sqrt(np.min(nearest, axis=0).mean()))

    def _gaps(self, block_of_point: np.ndarray) -> np.ndarray:
        """The distances from some runs to the nearest run of another block."""
        chosen = np.random.default_rng(0).permutation(len(self.x))[:PROBES]
        nearest = [
            squared_distances(self._points[chosen], self._points[rows]).min(
                axis=1, where=block_of_point[chosen, None] != block_of_point[rows], initial=np.inf
            )
            for rows in blocks(len(self.x), PROBES)
        ]
        return np.sqrt(np.min(nearest, axis=0))

    def ratio(self, block_of_point: np.ndarray) -> float:
        """A new point's distance over that of a run whose block is held out."""
        return self.new_distance / (float(np.sqrt((self._gaps(block_of_point) ** 2).mean())) + 1e-300)

    @cached_property
    def _centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Runs, each the farthest from those before it, and how far any run then is from the nearest."""
        points, lengths = self._points, squared_norms(self._points.T)
        count = min(len(points), max(FEWEST_CENTRES, CENTRE_WORK // points.size))
        order, radii, nearest = np.zeros(count + 1, dtype=int), np.empty(count), np.full(len(points), np.inf)
        for number in range(count):
            np.minimum(
                nearest, lengths + lengths[order[number]] - 2 * points @ points[order[number]], out=nearest
            )
            order[number + 1], radii[number] = nearest.argmax(), nearest.max()
        return order[:-1], np.sqrt(np.maximum(radii, 0))

    def _cells(self, count: int) -> np.ndarray:
        """For each run, the nearest of so many centres."""
        centres = self._centres[0][:count]
        nearest = (
            squared_distances(self._points[rows], self._points[centres]).argmin(axis=1)
            for rows in blocks(len(self.x), count)
        )
        return centres[np.concatenate(list(nearest))]

    @cached_property
    def near_copies(self) -> np.ndarray:
        """Each point's block of all but coinciding ones. An even design has a block for each point."""
        alone = np.arange(len(self.x))
        if len(alone) < 2 * FEWEST_BLOCKS or self.ratio(alone) <= ALIKE:
            return alone
        tight = np.flatnonzero(self._centres[1] <= NEAR_COPY * self.new_distance)
        return self._cells(max(tight[0] + 1, FEWEST_BLOCKS)) if len(tight) else alone

    @cached_property
    def matched_blocks(self) -> np.ndarray | None:
        """Each point's block, or None if however runs are held out, new points are farther."""
        cells = self.near_copies
        while len(cells) >= 2 * FEWEST_BLOCKS and self.ratio(cells) > ALIKE:
            count = len(np.unique(cells)) * 19 // 20
            cells = self._cells(count)
            if count < FEWEST_BLOCKS or np.bincount(cells).max() > len(cells) * 3 / 4:
                return None
        return cells

    @cached_property
    def _reach(self) -> float:
        return REACH * float(np.quantile(self._gaps(self.near_copies), REACHED_SHARE))

    def is_far(self, x: np.ndarray) -> np.ndarray:
        """Which encoded points lie much farther from the runs than the runs do from each other."""
        if len(self.x) < 2 * FEWEST_BLOCKS:
            return np.zeros(len(x), dtype=bool)
        (order, radii), far = self._centres, np.zeros(len(x), dtype=bool)
        # So many centres stand for all the runs, to within a small share of the reach if there is time.
        count = min(len(order), 1 + int((radii > NEAR_COPY * self._reach).sum()))
        centres, reach = self._points[order[:count]], self._reach + radii[count - 1]
        for rows in blocks(len(x), centres.shape[1] + FIRST_TRIED):
            points, left, start = placed(x[rows], self.level_counts), np.arange(rows.start, rows.stop), 0
            while len(left) and start < count:  # The first centres are spread out, and settle most points.
                step = next(blocks(count, len(left))).stop
                is_left = squared_distances(points, centres[start : start + min(step, FIRST_TRIED + start)])
                start, is_left = start + is_left.shape[1], is_left.min(axis=1) > reach**2
                points, left = points[is_left], left[is_left]
            far[left] = True
        return far
