"""Helpers for covariances within sets of points, held as sets by points by outputs by points by outputs."""

import numpy as np


def all_points(x: np.ndarray) -> np.ndarray:
    """The sets, end to end."""
    return x.reshape(-1, x.shape[2])


def separable(between_points: np.ndarray, between_outputs: np.ndarray) -> np.ndarray:
    """The Kronecker product, for each set."""
    return between_points[:, :, None, :, None] * between_outputs[:, None]


def of_loadings(loadings: np.ndarray, sets: int) -> np.ndarray:
    """From loadings on independent unit errors: all the points by outputs by errors."""
    flat = loadings.reshape(sets, -1, loadings.shape[2])
    return (flat @ flat.mT).reshape(sets, *(len(loadings) // sets, loadings.shape[1]) * 2)


def stretched(covariance: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """With each value's error multiplied by a factor. Those are all the points by outputs."""
    factors = factors.reshape(covariance.shape[:3])
    return covariance * factors[..., None, None] * factors[:, None, None]


def variances(covariance: np.ndarray) -> np.ndarray:
    """A view of the diagonal, which can be written to: sets by points by outputs."""
    return np.einsum("sikik->sik", covariance)
