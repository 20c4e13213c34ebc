"""The scales on which an output may be modelled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

type Map = Callable[[np.ndarray], np.ndarray]


class Transform(NamedTuple):
    forward: Map
    inverse: Map
    log_jacobian: Map  # the log of the derivative of `inverse`
    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # of the inverse of a normal
    lowest: float
    domain: str


def _lognormal(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore"):
        average = np.exp(mean + sd**2 / 2)
        return average, average * np.sqrt(np.expm1(sd**2))


def _shifted_lognormal(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore"):
        return np.expm1(mean + sd**2 / 2), _lognormal(mean, sd)[1]


def _squared_normal(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For max(z, 0)², from the moments of z above zero."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        score = np.nan_to_num(mean / sd, nan=0.0)
        powers = [special.ndtr(score)]
        powers.append(mean * powers[0] + sd * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi))
    for order in (2, 3, 4):
        powers.append(mean * powers[-1] + (order - 1) * sd**2 * powers[-2])
    # Far above zero the difference of moments cancels, but nothing is cut off either.
    variance = np.where(score > 8, 2 * sd**2 * (2 * mean**2 + sd**2), powers[4] - powers[2] ** 2)
    return np.maximum(powers[2], 0), np.sqrt(np.maximum(variance, 0))


IDENTITY = Transform(np.asarray, np.asarray, np.zeros_like, lambda mean, sd: (mean, sd), -np.inf, "finite")
TRANSFORMS = {
    "log": Transform(np.log, np.exp, np.asarray, _lognormal, 0, "above 0"),
    "log1p": Transform(np.log1p, np.expm1, np.asarray, _shifted_lognormal, -1, "above -1"),
    "sqrt": Transform(
        np.sqrt,
        lambda z: np.maximum(z, 0) ** 2,
        lambda z: np.log(2 * np.abs(z)),
        _squared_normal,
        0,
        "0 or more",
    ),
}
