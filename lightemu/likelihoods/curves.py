"""Increasing maps from a latent value to one output, which are given by numbers and not by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from lightemu.likelihoods.transforms import Transform

NODES, WEIGHTS = leggauss(32)
REACH = 7.0  # in sds


class Curve(ABC):
    """Its methods mean what those of a `Transform` do."""

    @abstractmethod
    def forward(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def inverse(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_jacobian(self, z: np.ndarray) -> np.ndarray: ...

    @property
    def transform(self) -> Transform:
        return Transform(self.forward, self.inverse, self.log_jacobian, self.moments, -np.inf, "finite")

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


@dataclass(frozen=True, eq=False)
class Tabulated(Curve):
    """Straight between its points, the outermost of which lie far beyond any latent value."""

    z: np.ndarray
    y: np.ndarray

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.interp(y, self.y, self.z)

    def inverse(self, z: np.ndarray) -> np.ndarray:
        return np.interp(z, self.z, self.y)

    def log_jacobian(self, z: np.ndarray) -> np.ndarray:
        gradients = np.maximum(np.diff(self.y) / np.diff(self.z), 1e-300)
        return np.log(gradients[np.clip(np.searchsorted(self.z, z) - 1, 0, len(gradients) - 1)])
