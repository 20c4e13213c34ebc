"""Outputs that are modelled on another scale and predicted on their own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals

type Curve = Callable[[np.ndarray], np.ndarray]

# Normal scores of the quantiles that the score sums over. Stopping there keeps it finite for a log-t.
SCORES = np.linspace(-3.6, 3.6, 49)


@dataclass(frozen=True)
class Transform:
    forward: Curve
    inverse: Curve
    log_slope: Curve  # of `forward`
    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # of the inverse of a normal
    lowest: float
    domain: str

    def latent(self, y: np.ndarray) -> np.ndarray:
        """`forward`, which is −∞ below the domain."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(y < self.lowest, -np.inf, self.forward(y))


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


TRANSFORMS = {
    "log": Transform(np.log, np.exp, lambda y: -np.log(y), _lognormal, 0, "above 0"),
    "log1p": Transform(np.log1p, np.expm1, lambda y: -np.log1p(y), _shifted_lognormal, -1, "above -1"),
    "sqrt": Transform(
        np.sqrt,
        lambda z: np.maximum(z, 0) ** 2,
        lambda y: -np.log(4 * y) / 2,
        _squared_normal,
        0,
        "0 or more",
    ),
}


@dataclass(frozen=True, eq=False)
class TransformedMarginals(Marginals):
    """Quantiles, cdf and density are exact. A log-t has no mean, so `mean` and `sd` are those that
    a normal with the latent mean and sd has on the original scale."""

    latent: Marginals
    transform: Transform

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.transform.moments(self.latent.mean, self.latent.sd)

    @property
    def mean(self) -> np.ndarray:
        return self._moments[0]

    @property
    def sd(self) -> np.ndarray:
        return self._moments[1]

    def quantile(self, probability: float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.transform.inverse(self.latent.quantile(probability))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.latent.cdf(self.transform.latent(y))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """At the lowest value, which the square root gives a mass of its own, the log of that mass."""
        with np.errstate(divide="ignore", invalid="ignore"):
            density = self.latent.logpdf(self.transform.latent(y)) + self.transform.log_slope(y)
            edge = y <= self.transform.lowest
            return np.where(edge, np.log(self.cdf(y)), density) if edge.any() else density

    def crps(self, y: np.ndarray) -> np.ndarray:
        weights = np.exp(-(SCORES**2) / 2)
        total = np.zeros(np.shape(y))
        for probability, weight in zip(special.ndtr(SCORES), weights / weights.sum(), strict=True):
            error = y - self.quantile(probability)
            total += 2 * weight * error * (probability - (error < 0))
        return total

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        return self.latent.qq_residuals(self.transform.latent(y))
