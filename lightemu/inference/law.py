"""What every emulator provides once it is fitted: a predictive law over encoded points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.marginals import Marginals

BLOCK_VALUES = 1_000_000  # the size of the largest temporary array in work done block by block


def blocks(count: int, width: int, values: int | None = None) -> Iterator[slice]:
    """Slices of `count` rows, each of `width` values, that fit the budget. Always at least one."""
    size = max(1, (values or BLOCK_VALUES) // max(1, width))
    return (slice(start, min(start + size, count)) for start in range(0, max(1, count), size))


@dataclass(frozen=True, eq=False)
class JointT:
    """A matrix-t law: Σ ~ IW(Ŝ, δ̂), then Y ~ MN(mean, C, Σ)."""

    mean: np.ndarray  # points by outputs
    row_covariance: np.ndarray  # C
    scale_root: np.ndarray  # its cross product is Ŝ
    df: float  # δ̂
    residual_df: float  # the runs less the coefficients with a flat prior
    flat_sigma: bool  # whether S = 0, so that Ŝ is a Wishart matrix with `residual_df`


class Law(ABC):
    """Points `x` are encoded. Outputs are in the user's units."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many values `marginals` holds for each point, which decides whether they can be kept."""

    def point_blocks(self, count: int) -> Iterator[slice]:
        """The points to give `marginals` at a time."""
        # The floor on the width gives a progress bar something to count.
        return blocks(count, max(self.width, 50))

    @abstractmethod
    def marginals(self, x: np.ndarray) -> Marginals: ...

    @abstractmethod
    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws: draws by points by outputs."""

    @abstractmethod
    def combine(self, weights: np.ndarray) -> "Law":
        """The law of Y·weights, for weights of outputs by combinations."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Points by outputs, at any number of points."""
        return np.concatenate([self.marginals(x[rows]).mean for rows in self.point_blocks(len(x))])

    def joint(self, x: np.ndarray) -> JointT | None:
        """The law over points and outputs together, if it is one matrix-t."""
        return None

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """The names of the regressors, and their coefficients in the user's units: regressors by outputs."""
        raise InputError(
            "This emulator has no single set of coefficients. Fit a Lightweight emulator for them."
        )
