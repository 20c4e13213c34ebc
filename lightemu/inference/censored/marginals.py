"""The law of a censored value: a mixture of normals, transformed back and cut off at its limits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.inference.censored.limits import LARGEST_LOG, Limits
from lightemu.inference.laws.marginals import Marginals, normal_scores, shares_of_mass

NORMAL_DF = 1e9
SCORE_NODES, SCORE_WEIGHTS = np.polynomial.legendre.leggauss(20)


@dataclass(frozen=True, eq=False)
class CensoredNormals(Marginals):
    """Arrays are points by outputs by components, which have equal weights."""

    location: np.ndarray
    scale: np.ndarray
    limits: Limits

    def _scores(self, z: np.ndarray) -> np.ndarray:
        return (z[..., None] - self.location) / self.scale

    def _below(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(self._scores(z)).mean(axis=-1)

    def _above(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(-self._scores(z)).mean(axis=-1)

    @property
    def latent_mean(self) -> np.ndarray:
        return self.location.mean(axis=-1)

    @cached_property
    def censoring(self) -> tuple[np.ndarray, np.ndarray]:
        return self._below(self.limits.latent[0]), self._above(self.limits.latent[1])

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
        limits = self.limits
        # An absent limit has the same infinite score everywhere.
        ends = [self._scores(end) if np.isfinite(end).any() else end[:, None] for end in limits.latent]
        exponential = limits.transform in ("log", "log1p")
        origin, first, second = (
            self._exponential_moments(*ends) if exponential else self._power_moments(*ends)
        )
        for value, score in ((limits.floor, ends[0]), (limits.upper, -ends[1])):
            if np.isfinite(value).any():
                mass, gap = special.ndtr(score), _finite(value)[:, None] - origin
                first, second = first + mass * gap, second + mass * gap**2
        means = origin + first
        variance = np.maximum(second - first**2, 0).mean(axis=-1) + means.var(axis=-1)
        return np.clip(means.mean(axis=-1), limits.floor, limits.upper), np.sqrt(variance)

    def _exponential_moments(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """An origin, and the first two moments about it over the range between the limits."""
        moments = []
        for order in (1, 2):
            tilt = order * self.scale
            log_mass = special.log_ndtr(tilt - low)
            if np.isfinite(high).any():
                log_mass = _log_between(low - tilt, high - tilt)
            logarithm = order * self.location + tilt**2 / 2 + log_mass
            moments.append(np.exp(np.minimum(logarithm, order * LARGEST_LOG)))
        return np.array(0.0 if self.limits.transform == "log" else -1.0), *moments

    def _power_moments(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """The same about the median, which keeps a small variance from cancelling."""
        lower, upper = (limit[:, None] for limit in self.limits.latent)
        centre, scale = np.clip(self.location, lower, upper), self.scale
        ends = [
            (_finite(limit) - centre, np.exp(score**2 / -2) * scale * (sign / np.sqrt(2 * np.pi)))
            for limit, score, sign in ((lower, low, 1), (upper, high, -1))
            if np.isfinite(limit).any()
        ]
        if np.isfinite(upper).any():
            side = np.where(low > 0, -1, 1)
            powers = [side * (special.ndtr(side * high) - special.ndtr(side * low))]
        else:
            powers = [special.ndtr(-low)]
        beyond = self.location - centre
        for order in range(2 if self.limits.transform is None else 4):
            power = beyond * powers[-1]
            if order:
                power += order * scale**2 * powers[order - 1]
            for gap, height in ends:
                power += gap**order * height if order else height
            powers.append(power)
        if self.limits.transform is None:
            return centre, powers[1], powers[2]
        second = powers[4] + 4 * centre * powers[3] + 4 * centre**2 * powers[2]
        return centre**2, powers[2] + 2 * centre * powers[1], second

    def quantile(self, probability: float) -> np.ndarray:
        count = self.location.shape[-1]
        if count == 1:
            return self.limits.observe((self.location + self.scale * special.ndtri(probability))[..., 0])
        from lightemu.inference.laws.t_mixture import TMixture

        location, scale = np.ascontiguousarray(self.location), np.ascontiguousarray(self.scale)
        mixture = TMixture(location, scale, np.array([NORMAL_DF]), np.full(count, 1 / count))
        return self.limits.observe(mixture.quantile(probability))

    def _latent_values(self, y: np.ndarray) -> np.ndarray:
        return self.limits.forward(np.clip(y, self.limits.lower, self.limits.upper))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        inside = self._below(self._latent_values(y))
        return np.where(y < self.limits.floor, 0.0, np.where(y >= self.limits.upper, 1.0, inside))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """At or beyond a limit, the log of the chance of being censored there."""
        side, scores = self.limits.side(y)[..., None], self._scores(self._latent_values(y))
        with np.errstate(invalid="ignore"):
            density = (
                self.limits.log_slope(y)[..., None] - scores**2 / 2 - np.log(np.sqrt(2 * np.pi) * self.scale)
            )
            each = np.where(
                side, special.log_ndtr(-side * scores), np.where(np.isinf(scores), -np.inf, density)
            )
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


def _log_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """log(Φ(high) − Φ(low)), worked in the nearer tail."""
    outer, inner = np.where(low > 0, -high, low), special.log_ndtr(np.where(low > 0, -low, high))
    with np.errstate(divide="ignore"):
        return inner + np.log1p(-np.exp(special.log_ndtr(outer) - inner))
