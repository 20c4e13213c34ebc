"""Distances between encoded points, and points chosen to lie far apart."""

import numpy as np
from scipy.spatial.distance import cdist


def nearest(points: np.ndarray, others: np.ndarray, is_factor: np.ndarray) -> np.ndarray:
    """Each point's squared distance to the nearest other. Another level is as far as a whole range."""
    squares = cdist(points[:, ~is_factor], others[:, ~is_factor], "sqeuclidean")
    for column in np.flatnonzero(is_factor):
        squares += np.not_equal.outer(points[:, column], others[:, column])
    return squares.min(axis=1)


def farthest_first(points: np.ndarray, is_factor: np.ndarray, gaps: np.ndarray, count: int) -> list[int]:
    """Up to `count` rows of distinct points, each in the largest gap that those before it leave.

    `gaps` are the squared distances to whatever is there already. A point with none is never chosen.
    """
    chosen: list[int] = []
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, nearest(points, points[chosen[-1:]], is_factor))
    return chosen
