"""What every emulator provides once it is fitted: a predictive law over encoded points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.numerics.blocks import BLOCK_VALUES, blocks
from lightemu.predictive.moments import Moments

COVARIANCE_DRAWS = 4000  # over all outputs together
FEWEST_DRAWS = 100


class AlongChains(np.random.Generator):
    """A generator under which joint draws follow a trace in order, so that R-hat can judge them.

    `places` says how far through the chains, laid end to end, each draw lies. It reaches a law that
    holds a trace through any others that are wrapped around it.
    """

    def __init__(self, rng: np.random.Generator, places: np.ndarray) -> None:
        super().__init__(rng.bit_generator)
        self.places = places


def trace_positions(length: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Which of a trace's states each joint draw uses."""
    return (
        (rng.places * length).astype(int)
        if isinstance(rng, AlongChains)
        else rng.integers(length, size=draws)
    )


@dataclass(frozen=True, eq=False)
class JointT:
    """A matrix-t law: Σ ~ IW(Ŝ, δ̂), then Y ~ MN(mean, C, Σ)."""

    mean: np.ndarray  # points by outputs
    row_covariance: np.ndarray  # C
    scale_root: np.ndarray  # its cross product is Ŝ
    df: float  # δ̂
    residual_df: float  # the runs less the coefficients with a flat prior
    flat_sigma: bool  # whether S = 0, so that Ŝ is a Wishart matrix with `residual_df`


def weighted_mean(means: Iterator[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Measured from the first, so that a constant comes back exactly. It holds one at a time."""
    first = next(means)
    return first + sum(weight * (mean - first) for weight, mean in zip(weights[1:], means, strict=True))


class Predictive(ABC):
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
    def combine(self, weights: np.ndarray) -> "Predictive":
        """The law of Y·weights, for weights of outputs by combinations."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Points by outputs, at any number of points."""
        return np.concatenate([self.marginals(x[rows]).mean for rows in self.point_blocks(len(x))])

    @property
    def sd_is_dear(self) -> bool:
        """Whether `mean` costs only a small part of what `marginals` does."""
        return False

    def thinned(self, start: int, stride: int) -> "Predictive":
        """A cheaper law whose mean is right on average over each `start` below `stride`, or else this one."""
        return self

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        """For the outputs at those positions. A law whose outputs are correlated must override this."""
        law = self.marginals(x)
        return Moments(law.mean[:, outputs], law.sd[:, outputs] ** 2, np.inf)

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Points by points: ∑ⱼ weightsⱼ·Cov(Yⱼ(x), Yⱼ(x′)). From joint draws, where there is no formula."""
        draws = max(FEWEST_DRAWS, COVARIANCE_DRAWS // len(weights))
        mean, total = self.mean(x), np.zeros((len(x), len(x)))
        for batch in blocks(draws, mean.size, values=8 * BLOCK_VALUES):
            errors = (self.sample(x, batch.stop - batch.start, rng) - mean) * np.sqrt(weights / draws)
            columns = errors.swapaxes(0, 1).reshape(len(x), -1)
            total += columns @ columns.T
        return total

    def joint(self, x: np.ndarray) -> JointT | None:
        """The law over points and outputs together, if it is one matrix-t."""
        return None

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """The names of the regressors, and their coefficients in the user's units: regressors by outputs."""
        raise InputError(
            "This emulator has no single set of coefficients. Fit a Lightweight emulator for them."
        )
