"""The logarithm of an output's distance from a point beyond all its values, as a scale to model it on."""

from dataclasses import dataclass

import numpy as np

from lightemu.likelihoods.curves import Curve
from lightemu.storage.stored import Stored


@dataclass(frozen=True)
class ShiftedLog(Curve, Stored, tag="shifted-log"):
    """z = centre + log(1 + rate·(y − centre))/rate. A negative rate suits a long lower tail.

    Beyond `ends` it goes on straight, so that no value is impossible and no mean overflows.
    """

    centre: float
    rate: float
    ends: tuple[float, float]  # of the curved part, as outputs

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
