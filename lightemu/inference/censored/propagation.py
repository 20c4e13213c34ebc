"""Expectation propagation (EP) for a normal vector that is known to be positive, and for its scale σ.

u ~ N(μ/σ, C) holds the censored values' distances beyond their limits, in units of σ, given the exact runs.
Each constraint uᵢ > 0 is replaced by a site: a pseudo-value observed with some precision.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from lightemu.numerics.compiled import compiled
from lightemu.numerics.linalg import cholesky_in_place, log_determinant, solve_lower, squared_norms

type Array = np.ndarray

SLACK = 5.0  # a constraint that already holds by this many sds needs no site
TOLERANCE = 1e-2  # of a sweep's largest move, in sds; the evidence's error is of second order in it
MOST_SWEEPS = 60
LEAST_SHARE = 1e-8  # of its variance that a site leaves; less could not be taken out again


@dataclass(frozen=True, eq=False)
class Sites:
    """In units of σ."""

    values: Array
    precisions: Array  # zero where there is no site
    sigma: float

    def in_units_of(self, sigma: float) -> "Sites":
        ratio = self.sigma / sigma
        return Sites(self.values * ratio, self.precisions / ratio**2, sigma)


@dataclass(frozen=True, eq=False)
class Approximation:
    """The normal that stands for u, at the most probable σ."""

    sites: Sites
    mean: Array
    variance: Array
    log_evidence: float


@dataclass(frozen=True, eq=False)
class Orthant:
    """The evidence is σ^−df · exp(−squares / 2σ²) · P(u > 0). The first two factors are the exact runs'."""

    mean: Array  # μ
    covariance: Array  # C
    squares: float
    df: float

    def approximate(self, start: Sites | None = None) -> Approximation:
        """Sites from a similar problem save about half of the sweeps."""
        # The worst broken constraint says something of σ, even if the exact runs lie on the trend.
        broken = np.max(np.minimum(self.mean, 0) ** 2 / self.covariance.diagonal(), initial=0)
        sigma, nothing = math.sqrt((self.squares + broken) / self.df), np.zeros(len(self.mean))
        sites, move = start.in_units_of(sigma) if start else Sites(nothing, nothing, sigma), np.inf
        for sweeps in range(MOST_SWEEPS + 1):
            found, explained = self._given(sites, keep_sigma=sweeps == 0)
            step = abs(math.log(found.sites.sigma / sites.sigma)) * math.sqrt(2 * self.df)
            if max(move, step) < TOLERANCE or sweeps == MOST_SWEEPS:
                break
            sites, move = self._swept(found, explained)
        return found

    def whitened(self, sites: Sites) -> tuple[Array, Array, Array, float]:
        """μ, the sites' values and C's rows, whitened by the covariance A of those values. Last, log|TA|.

        T holds the sites' precisions. The third is a root of the covariance that the sites explain.
        """
        active = np.flatnonzero(sites.precisions)
        roots = np.sqrt(sites.precisions[active])
        scaled = roots[:, None] * np.c_[self.mean[active], sites.values[active], self.covariance[active]]
        volume = 0.0
        if len(active):
            factor = cholesky_in_place(np.asfortranarray(scaled[:, 2 + active] * roots + np.eye(len(active))))
            scaled, volume = solve_lower(factor, scaled), log_determinant(factor)
        return scaled[:, 0], scaled[:, 1], scaled[:, 2:], volume

    def _given(self, sites: Sites, keep_sigma: bool) -> tuple[Approximation, Array]:
        """Also a root of the covariance that the sites explain. It is made afresh, to shed rounding."""
        prior, values, explained, volume = self.whitened(sites)
        # With the sites fixed in units of σ, the most probable σ solves a quadratic.
        half, squares = prior @ values / 2, self.squares + prior @ prior
        sigma = sites.sigma if keep_sigma else (math.sqrt(half**2 + self.df * squares) - half) / self.df
        errors = values - prior / sigma
        mean, variance = self.mean / sigma + errors @ explained, self.covariance.diagonal()
        variance = np.maximum(variance - squared_norms(explained), 1e-15 * variance)

        kept = np.maximum(1 - sites.precisions * variance, LEAST_SHARE)
        gaps = (sites.values - mean) * (sites.precisions > 0) / kept  # from each cavity's mean to its site
        scores = (mean - (1 - kept) * gaps) / np.sqrt(variance / kept)
        each = special.log_ndtr(scores) + (sites.precisions * kept * gaps**2 - np.log(kept)) / 2
        exact = -self.df * math.log(sigma) - self.squares / sigma**2 / 2
        value = float(exact + each.sum() - (volume + errors @ errors) / 2)
        return Approximation(replace(sites, sigma=sigma), mean, variance, value), explained

    def _swept(self, found: Approximation, explained: Array) -> tuple[Sites, float]:
        """The sites after one update each, and the largest move."""
        sites, scores = found.sites, found.mean / np.sqrt(found.variance)
        rows = np.flatnonzero((scores < SLACK) | (sites.precisions > 0))
        # Once the worst broken constraints hold, so do most of their neighbours.
        rows = rows[np.argsort(scores[rows], kind="stable")]
        explained, values, precisions = explained[:, rows], sites.values[rows], sites.precisions[rows]
        covariance = np.ascontiguousarray(self.covariance[np.ix_(rows, rows)] - explained.T @ explained)
        move = _sweep(found.mean[rows], covariance, values, precisions)
        sites = Sites(sites.values.copy(), sites.precisions.copy(), sites.sigma)
        sites.values[rows], sites.precisions[rows] = values, precisions
        return sites, move


@compiled
def _site(mean: float, variance: float) -> tuple[float, float]:
    """The value and precision that give a normal cavity the moments of its positive part."""
    sd = math.sqrt(variance)
    t = mean / sd
    if t > SLACK:
        return mean, 0.0
    if t > -25:
        gap = t + math.sqrt(2 / math.pi) * math.exp(-t * t / 2) / math.erfc(-t / math.sqrt(2))
    else:  # Laplace's continued fraction, since the tail underflows.
        gap = -1 / (t + 2 / (t + 3 / (t + 4 / t)))
    left = max(1 - (gap - t) * gap, LEAST_SHARE)
    return mean + sd * (gap - t) / (1 - left), (1 - left) / (left * variance)


@compiled
def _sweep(mean: Array, covariance: Array, values: Array, precisions: Array) -> float:
    """Updates the sites in place and in turn: all at once, close neighbours would overshoot together.

    As in a Cholesky factorisation, a row of the covariance is brought up to date only when its turn comes.
    """
    count, move = len(mean), 0.0
    shrinkage = np.zeros(count)
    for i in range(count):
        row = covariance[i, i:]
        for j in range(i):
            if shrinkage[j] != 0:
                earlier, weight = covariance[j, i:], shrinkage[j] * covariance[j, i]
                for k in range(count - i):
                    row[k] -= weight * earlier[k]
        variance = row[0]
        kept = 1 - precisions[i] * variance
        if not (variance > 0 and kept > 0):  # Rounding has swamped it.
            continue
        cavity = mean[i] - (1 - kept) * (values[i] - mean[i]) / kept
        value, precision = _site(cavity, variance / kept)
        change, scale = precision - precisions[i], kept + precision * variance
        pull = (precision * (value - mean[i]) - precisions[i] * (values[i] - mean[i])) / scale
        for k in range(count - i):
            mean[i + k] += pull * row[k]
        values[i], precisions[i], shrinkage[i] = value, precision, change / scale
        move = max(move, abs(pull) * math.sqrt(variance), abs(shrinkage[i]) * variance / 2)
    return move
