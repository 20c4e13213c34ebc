"""The logarithm of an output's distance from a point beyond all its values, as a scale to model it on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from lightemu.likelihoods.transforms import Transform
from lightemu.storage.stored import Stored

NODES, WEIGHTS = leggauss(32)
REACH = 7.0  # in sds


@dataclass(frozen=True)
class ShiftedLog(Stored, tag="shifted-log"):
    """z = centre + log(1 + rate·(y − centre))/rate. A negative rate suits a long lower tail.

    Beyond `ends` it goes on straight, so that no value is impossible and no mean overflows.
    """

    centre: float
    rate: float
    ends: tuple[float, float]  # of the curved part, as outputs

    @property
    def transform(self) -> Transform:
        return Transform(self.forward, self.inverse, self.log_jacobian, self.moments, -np.inf, "finite")

    def __str__(self) -> str:
        origin = self.centre - 1 / self.rate
        return (
            f"log({origin:.4g} − y)"
            if self.rate < 0
            else f"log(y {'−' if origin > 0 else '+'} {abs(origin):.4g})"
        )

    def forward(self, y: np.ndarray) -> np.ndarray:
        inside = np.clip(y, *self.ends)
        growth = self.rate * (inside - self.centre)
        return self.centre + np.log1p(growth) / self.rate + (y - inside) / (1 + growth)

    def _inside(self, z: np.ndarray) -> np.ndarray:
        return np.clip(z, *self.forward(np.array(self.ends)))

    def log_jacobian(self, z: np.ndarray) -> np.ndarray:
        """Of the inverse."""
        return self.rate * (self._inside(z) - self.centre)

    def inverse(self, z: np.ndarray) -> np.ndarray:
        growth = np.expm1(self.log_jacobian(z))
        return self.centre + growth / self.rate + (z - self._inside(z)) * (1 + growth)

    def moments(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the inverse of a normal."""
        origin, first, second = self.moments_between(mean, sd, -np.inf, np.inf)
        return origin + first, np.sqrt(np.maximum(second - first**2, 0))

    @np.errstate(over="ignore")
    def moments_between(
        self, mean: np.ndarray, sd: np.ndarray, lower: Any, upper: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An origin, and by quadrature the first two moments about it of the part that lies between two z."""
        start, stop = (np.clip((end - mean) / (sd + 1e-300), -REACH, REACH) for end in (lower, upper))
        origin, (first, second) = self.inverse(np.clip(mean, lower, upper)), np.zeros((2, *np.shape(mean)))
        for node, weight in zip(NODES, WEIGHTS, strict=True):
            score = (start + stop + node * (stop - start)) / 2
            mass = weight * (stop - start) * np.exp(-(score**2) / 2) / np.sqrt(8 * np.pi)
            gap = self.inverse(mean + score * sd) - origin
            first, second = first + mass * gap, second + mass * gap**2
        return origin, first, second
