"""The law of a censored value: a mixture of normals, transformed back and cut off at its limits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, normal_scores, shares_of_mass
from lightemu.distributions.normal_mixture import NormalMixture
from lightemu.inference.censored.limits import LARGEST_LOG, Limits

SCORE_NODES, SCORE_WEIGHTS = np.polynomial.legendre.leggauss(20)


@dataclass(frozen=True, eq=False)
class CensoredNormals(Marginals):
    """Arrays are as in `NormalMixture`. A scale of zero is a point mass."""

    location: np.ndarray
    scale: np.ndarray
    limits: Limits

    @cached_property
    def _latent(self) -> NormalMixture:
        return NormalMixture(self.location, self.scale)

    def _below(self, z: np.ndarray) -> np.ndarray:
        return self._latent.tail(z, 1)

    def _above(self, z: np.ndarray) -> np.ndarray:
        return self._latent.tail(z, -1)

    @property
    def latent_mean(self) -> np.ndarray:
        return self._latent.mean_and_sd()[0]

    @property
    def censoring(self) -> tuple[np.ndarray, np.ndarray]:
        (lower, upper), shape = self.limits.latent, self.location.shape[:-1]
        return (
            self._below(lower) if np.isfinite(lower).any() else np.broadcast_to(0.0, shape),
            self._above(upper) if np.isfinite(upper).any() else np.broadcast_to(0.0, shape),
        )

    def censored(self, y: np.ndarray) -> np.ndarray:
        return self.limits.side(y) != 0

    def recorded(self, y: np.ndarray) -> np.ndarray:
        return self.limits.recorded(y)

    @property
    def mean(self) -> np.ndarray:
        return self._moments[0]

    @property
    def sd(self) -> np.ndarray:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        limits, (origin, first, second) = self.limits, self._moments_between_limits()
        for value, mass in zip((limits.floor, limits.upper), self.censoring, strict=True):
            gap = _finite(value) - origin
            first += mass * gap
            second += mass * gap**2
        sd = np.where(self.scale[..., 0] > 0, np.sqrt(np.maximum(second - first**2, 0)), 0.0)
        return np.clip(origin + first, limits.floor, limits.upper), sd

    def _moments_between_limits(self) -> tuple[np.ndarray | float, np.ndarray, np.ndarray]:
        """An origin, and the first two moments about it."""
        transform, ends = self.limits.transform, self.limits.latent
        if transform in ("log", "log1p"):
            first, second = self._latent.exponentials(*ends)
            return 0.0 if transform == "log" else -1.0, np.minimum(first, np.exp(LARGEST_LOG)), second
        centre = np.clip(self.latent_mean, *ends)  # which keeps a small variance from cancelling
        m1, m2, m3, m4 = self._latent.powers(*ends, centre)
        if transform is None:
            return centre, m1, m2
        return centre**2, m2 + 2 * centre * m1, m4 + 4 * centre * m3 + 4 * centre**2 * m2

    def quantile(self, probability: float) -> np.ndarray:
        return self.limits.observe(self._latent.quantile(probability))

    def _latent_values(self, y: np.ndarray) -> np.ndarray:
        return self.limits.forward(np.clip(y, self.limits.lower, self.limits.upper))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        inside = self._below(self._latent_values(y))
        return np.where(y < self.limits.floor, 0.0, np.where(y >= self.limits.upper, 1.0, inside))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """At or beyond a limit, the log of the chance of being censored there."""
        side, z = self.limits.side(y)[..., None], self._latent_values(y)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = (z[..., None] - self.location) / self.scale
            each = (
                self.limits.log_slope(y)[..., None] - scores**2 / 2 - np.log(np.sqrt(2 * np.pi) * self.scale)
            )
            each = np.where(np.isinf(scores), -np.inf, each)
        each = np.where((self.scale == 0) & (z[..., None] == self.location), np.inf, each)
        censored = np.broadcast_to(side != 0, each.shape)
        each[censored] = special.log_ndtr(-np.broadcast_to(side, each.shape)[censored] * scores[censored])
        return special.logsumexp(each, axis=-1) - np.log(each.shape[-1])

    def crps(self, y: np.ndarray) -> np.ndarray:
        """∫(F − 𝟙[· ≥ y])², by quadrature on the latent scale to either side of y."""
        limits, y = self.limits, self.recorded(y)
        start = np.clip((self.location - 8 * self.scale).min(axis=-1), *limits.latent)
        stop = np.clip((self.location + 8 * self.scale).max(axis=-1), *limits.latent)
        split = np.clip(self._latent_values(y), start, stop)
        total = np.abs(np.maximum(y, limits.lower) - limits.inverse(split))
        # Nothing lies between zero and a detection limit, so F is flat there.
        gap = _finite(limits.lower) - _finite(limits.floor)
        total += gap * (self.censoring[0] - (y <= limits.lower)) ** 2
        # Nodes are even in arcsinh, which follows both a narrow centre and long tails.
        centre, width = self.latent_mean, self.scale.mean(axis=-1) + self.location.std(axis=-1)
        width[width == 0] = 1  # A point mass has nothing to integrate.
        for ends, tail in (((start, split), self._below), ((split, stop), self._above)):
            low, high = (np.arcsinh((end - centre) / width) for end in ends)
            for node, weight in zip(SCORE_NODES, SCORE_WEIGHTS, strict=True):
                u = (low + high + node * (high - low)) / 2
                z = centre + width * np.sinh(u)
                slope = width * np.cosh(u) * np.exp(-limits.log_slope(limits.inverse(z)))
                total += weight * (high - low) / 2 * slope * tail(z) ** 2
        return total

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """A censored value takes a random place within its point mass."""
        side, z = self.limits.side(y), self._latent_values(y)
        share = np.where(side, shares_of_mass(self.latent_mean), 1.0)
        below, above = self._below(z), self._above(z)
        sign = np.where(side, side, np.where(above < below, 1, -1))
        tail = share * np.where(sign > 0, above, below)
        return normal_scores(tail, sign), np.inf


def _finite(limit: np.ndarray) -> np.ndarray:
    """An absent limit has no mass, so any number can stand for it."""
    return np.where(np.isfinite(limit), limit, 0.0)
