"""Mixtures of Student's t, value by value.

Quantiles and scores need the cdf of every component many times over, so it is read from a table:
cubic Hermite pieces in 1/(1 + |t|/SQUEEZE), which are good to about 1e-10 in probability.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, StudentT, t_logpdf
from lightemu.numerics.compiled import compiled, compiled_in_place

PIECES = 2048
SQUEEZE = 4.0
FAR_PIECES = 32  # beyond these the tail is a power of t, which a cubic follows poorly
FAR = SQUEEZE * (PIECES / FAR_PIECES - 1)
# Lobatto's four-point rule and its seven-point Kronrod extension. Both use the ends, so no jump goes unseen.
NODES = np.array([-1, -np.sqrt(2 / 3), -np.sqrt(0.2), 0, np.sqrt(0.2), np.sqrt(2 / 3), 1])
COARSE_WEIGHTS = np.array([1, 0, 5, 0, 5, 0, 1]) / 6
FINE_WEIGHTS = np.array([77, 432, 625, 672, 625, 432, 77]) / 1470
SCORE_TOLERANCE = 2e-6  # of the coarse rule, as a share of the mixture's width
MOST_PANELS = 128


@lru_cache(maxsize=512)
def _tail_table(df: float) -> np.ndarray:
    """The cubic coefficients of P(T > t) on each piece, from t = ∞ down to t = 0. Row 0 holds df."""
    squeezed = np.arange(1, PIECES + 1) / PIECES
    t = SQUEEZE * (1 / squeezed - 1)
    value = np.r_[0, special.stdtr(df, -t)]
    slope = np.r_[0, np.exp(t_logpdf(t, df)) * SQUEEZE / squeezed**2 / PIECES]
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    table = np.column_stack([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])
    table[0] = df
    return table


class _Rows(NamedTuple):
    """What the loops take. The first three have a row for each value, and a column for each component."""

    location: np.ndarray
    scale: np.ndarray
    kinds: np.ndarray  # which table each has
    weights: np.ndarray
    tables: np.ndarray


@compiled_in_place
def _cdf_and_density(rows: _Rows, i: int, y: float, origin: float) -> tuple[float, float]:
    """Of value i at origin + y, a sum that might round y away."""
    location, scale, kinds, weights, tables = (
        rows.location[i],
        rows.scale[i],
        rows.kinds[i],
        rows.weights,
        rows.tables,
    )
    cdf = density = 0.0
    for j in range(len(weights)):
        error = y - (location[j] - origin)
        if np.isnan(error):
            return np.nan, np.nan
        if scale[j] == 0:
            cdf += weights[j] * (error >= 0)
            continue
        inverse = 1 / (scale[j] + abs(error) * (1 / SQUEEZE))
        squeezed = scale[j] * inverse
        if not squeezed >= 0:
            return np.nan, np.nan
        piece = min(int(squeezed * PIECES), PIECES - 1)
        u, kind = squeezed * PIECES - piece, kinds[j]
        if piece < FAR_PIECES:
            df = tables[kind, 0, 0]
            tail = tables[kind, FAR_PIECES, 0] * (FAR * scale[j] / abs(error)) ** df
            cdf += weights[j] * (tail if error < 0 else 1 - tail)
            density += weights[j] * tail * df / abs(error)
            continue
        a, b, c, d = (
            tables[kind, piece, 0],
            tables[kind, piece, 1],
            tables[kind, piece, 2],
            tables[kind, piece, 3],
        )
        tail = max(a + u * (b + u * (c + u * d)), 0.0)
        cdf += weights[j] * (tail if error < 0 else 1 - tail)
        density += weights[j] * (b + u * (2 * c + 3 * u * d)) * (PIECES / SQUEEZE) * squeezed * inverse
    return cdf, density


@compiled
def _cdfs(rows: _Rows, y: np.ndarray) -> np.ndarray:
    out = np.empty(len(y))
    for i in range(len(y)):
        out[i] = _cdf_and_density(rows, i, y[i], 0.0)[0]
    return out


@compiled
def _scores(rows: _Rows, y: np.ndarray) -> np.ndarray:
    """∫(F − 𝟙[· ≥ y])² by adaptive quadrature in u, where the value is centre + width·sinh(u)."""
    location, scale, _, weights, _ = rows
    out, waiting = np.empty(len(y)), np.empty((MOST_PANELS, 2))
    for i in range(len(y)):
        # Centred on the heaviest component, since the mean may lie in a gap between them.
        centre, width, far = location[i, np.argmax(weights)], 0.0, 0.0
        for j in range(len(weights)):
            gap = abs(location[i, j] - centre)
            width += weights[j] * min(1.0, weights[j] * len(weights)) * (gap + scale[i, j])
            far = max(far, gap + 200 * scale[i, j])
        # Beyond `far`, F is 0 or 1 for all the score can tell.
        offset = y[i] - centre
        out[i] = abs(offset) - min(abs(offset), far)
        if not (width > 0 and np.isfinite(out[i])):
            continue
        split, reach = np.arcsinh(max(-far, min(offset, far)) / width), np.arcsinh(far / width)
        ends = (-reach, min(split, 0.0), max(split, 0.0), reach)
        for panel in range(3):
            waiting[panel, 0], waiting[panel, 1] = ends[panel], ends[panel + 1]
        count = 3
        while count:
            count -= 1
            start, stop = waiting[count, 0], waiting[count, 1]
            middle, half, coarse, fine = (start + stop) / 2, (stop - start) / 2, 0.0, 0.0
            for node in range(len(NODES)):
                u = middle + half * NODES[node]
                cdf = _cdf_and_density(rows, i, width * np.sinh(u), centre)[0]
                height = (cdf - (start >= split)) ** 2 * np.cosh(u) * half
                coarse, fine = coarse + COARSE_WEIGHTS[node] * height, fine + FINE_WEIGHTS[node] * height
            if (half > 1.5 or abs(fine - coarse) > SCORE_TOLERANCE) and half > 1e-12:
                waiting[count, 1], waiting[count + 1, 0], waiting[count + 1, 1] = middle, middle, stop
                count += 2
            else:
                out[i] += width * fine
    return out


@compiled
def _quantiles(rows: _Rows, probability: float, standard: np.ndarray) -> np.ndarray:
    """Newton's method, kept between the components' own quantiles by bisection."""
    location, scale, kinds, weights, _ = rows
    out = np.empty(len(location))
    for i in range(len(out)):
        low, high, y = np.inf, -np.inf, 0.0
        for j in range(len(weights)):
            own = location[i, j] + scale[i, j] * standard[kinds[i, j]]
            low, high, y = min(low, own), max(high, own), y + weights[j] * own
        if low == high:
            y = low
        rounding = 1e-15 * (abs(low) + abs(high))
        for _ in range(200 if low < high else 0):
            cdf, density = _cdf_and_density(rows, i, y, 0.0)
            low, high = (y, high) if cdf < probability else (low, y)
            previous, y = y, y - (cdf - probability) / density
            # Newton's error squares at each step, so the step just taken has made it negligible.
            if abs(cdf - probability) < 1e-6 * min(probability, 1 - probability) and low <= y <= high:
                break
            if not low < y < high:
                y = (low + high) / 2
            if y == previous:
                break
        # Bisection only comes close to a point mass, and a coefficient of zero should read as zero.
        for j in range(len(weights)):
            if scale[i, j] == 0 and abs(y - location[i, j]) <= rounding:
                y = location[i, j]
        out[i] = y
    return out


@dataclass(frozen=True, eq=False)
class TMixture(Marginals):
    """Arrays are points by outputs by components."""

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray  # broadcasts against the others
    weights: np.ndarray

    @classmethod
    def of(cls, components: Sequence[StudentT], weights: np.ndarray) -> "TMixture":
        dfs = np.broadcast_arrays(*(np.asarray(each.df, dtype=float) for each in components))
        parts = [each.location for each in components], [each.scale for each in components], dfs
        location, scale, df = (np.ascontiguousarray(np.moveaxis(np.array(part), 0, -1)) for part in parts)
        return cls(location, scale, df, weights)

    @cached_property
    def mean(self) -> np.ndarray:
        # Measured from one component, so that a constant comes back exactly.
        return self.location[..., 0] + (self.location - self.location[..., :1]) @ self.weights

    @cached_property
    def variance_between(self) -> np.ndarray:
        """The part of the variance that comes from the components' disagreement."""
        return (self.location - self.mean[..., None]) ** 2 @ self.weights

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt((self.scale**2 * (self.df / (self.df - 2))) @ self.weights + self.variance_between)

    @cached_property
    def _rows(self) -> _Rows:
        dfs, which = np.unique(self.df, return_inverse=True)
        kinds = np.broadcast_to(which.astype(np.uint16).reshape(self.df.shape), self.location.shape).copy()
        location, scale, kinds = (
            each.reshape(-1, each.shape[-1]) for each in (self.location, self.scale, kinds)
        )
        return _Rows(location, scale, kinds, self.weights, np.array([_tail_table(float(df)) for df in dfs]))

    def _at(self, loop: Callable[..., np.ndarray], y: np.ndarray) -> np.ndarray:
        values = np.array(np.broadcast_to(y, self.location.shape[:-1]), dtype=float, order="C")
        return loop(self._rows, values.ravel()).reshape(values.shape)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.minimum(self._at(_cdfs, y), 1)

    def quantile(self, probability: float) -> np.ndarray:
        # An upper quantile is a lower one of the mirror image, where small probabilities keep their digits.
        sign, tail = (1, probability) if probability <= 0.5 else (-1, 1 - probability)
        rows = _Rows(sign * self._rows.location, *self._rows[1:])
        found = _quantiles(rows, tail, special.stdtrit(np.unique(self.df), tail))
        return sign * found.reshape(self.location.shape[:-1])

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        densities = StudentT(self.location, self.scale, self.df).logpdf(y[..., None])
        return special.logsumexp(densities + np.log(self.weights), axis=-1)

    def crps(self, y: np.ndarray) -> np.ndarray:
        return self._at(_scores, y)
