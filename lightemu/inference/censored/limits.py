"""The limits at which outputs are censored, on their own scale and on the latent one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.distributions.transforms import TRANSFORMS

LARGEST_LOG = 345.0  # a mean stops at about 1e150, so that its square is finite too


def censored_side(y: np.ndarray, lower: np.ndarray | float, upper: np.ndarray | float) -> np.ndarray:
    """−1 at or below the lower limit, 1 at or above the upper, and 0 between."""
    return (y >= upper).astype(np.int8) - (y <= lower)


@dataclass(frozen=True, eq=False)
class Limits:
    """One lower and one upper limit for each output, in the user's units, and infinite if absent."""

    lower: np.ndarray
    upper: np.ndarray
    transform: str | None = None

    @cached_property
    def floor(self) -> np.ndarray:
        """What is reported at the lower limit. On the log scale that is a detection limit, so it is zero."""
        return np.zeros_like(self.lower) if self.transform == "log" else self.lower

    @cached_property
    def latent(self) -> tuple[np.ndarray, np.ndarray]:
        return self.forward(self.lower), self.forward(self.upper)

    def forward(self, y: np.ndarray) -> np.ndarray:
        return y if self.transform is None else TRANSFORMS[self.transform].latent(y)

    def inverse(self, z: np.ndarray) -> np.ndarray:
        if self.transform is None:
            return z
        return TRANSFORMS[self.transform].inverse(
            z if self.transform == "sqrt" else np.minimum(z, LARGEST_LOG)
        )

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """Of `forward`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.zeros_like(y) if self.transform is None else TRANSFORMS[self.transform].log_slope(y)

    def side(self, y: np.ndarray) -> np.ndarray:
        return censored_side(y, self.lower, self.upper)

    def recorded(self, y: np.ndarray) -> np.ndarray:
        return np.where(y <= self.lower, self.floor, np.minimum(y, self.upper))

    def observe(self, z: np.ndarray) -> np.ndarray:
        """What is reported for latent values."""
        lower, upper = self.latent
        return np.where(z <= lower, self.floor, np.where(z >= upper, self.upper, self.inverse(z)))
