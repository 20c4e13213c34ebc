"""Equally weighted mixtures of normals, value by value, in loops that vectorise over the components.

The loops take one row of locations for each value, and cycle through the rows of scales and the limits.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals
from lightemu.distributions.quantiles import Tail
from lightemu.numerics.compiled import compiled_inline, compiled_sum
from lightemu.numerics.elementary import bounded_exp, tail_factor

type Array = np.ndarray

HEIGHT = 1 / math.sqrt(2 * math.pi)
NARROWEST = 1e-300  # a scale that stands for zero
FARTHEST = 1e100  # a score that stands for infinity
LAST_STEP = 0.02  # in the narrowest component's sds; the error left is about its cube
SMALLEST_TAIL = 1e-280  # the loops lose smaller ones


@compiled_inline
def _score(gap: float, scale: float) -> float:
    """A point mass counts as below its own location."""
    score = FARTHEST if (scale == 0) & (gap == 0) else gap * (1 / (scale + NARROWEST))
    return FARTHEST if score > FARTHEST else -FARTHEST if score < -FARTHEST else score


@compiled_inline
def _cdf(score: float, log_height: float) -> tuple[float, float]:
    """Φ, less 1 above zero so that neither tail rounds away, and φ. `log_height` stands for −score²/2."""
    height = bounded_exp(log_height)
    tail = height * tail_factor(abs(score))
    return -tail if score > 0 else tail, HEIGHT * height


@compiled_sum
def _spreads(location: Array, scale: Array, out: Array) -> None:
    for i in range(len(location)):
        means, sds, first, second = location[i], scale[i % len(scale)], 0.0, 0.0
        for j in range(len(means)):
            gap = means[j] - means[0]  # so that a constant comes back exactly
            first, second = first + gap, second + gap**2 + sds[j] ** 2
        out[0, i], out[1, i] = first / len(means), second / len(means)


@compiled_sum
def _tails(location: Array, scale: Array, y: Array, side: int, rows: Array, out: Array) -> None:
    for n in range(len(y)):
        means, sds, value = location[rows[n]], scale[rows[n] % len(scale)], y[n]
        total = density = derivative = 0.0
        for j in range(len(means)):
            score, inverse = -side * _score(value - means[j], sds[j]), 1 / (sds[j] + NARROWEST)
            rest, height = _cdf(score, score * score / -2)
            total += 1 + rest if score > 0 else rest
            density, derivative = density + height * inverse, derivative + height * score * inverse**2
        out[0, n], out[1, n], out[2, n] = (
            total / len(means),
            density / len(means),
            side * derivative / len(means),
        )


@compiled_sum
def _powers(location: Array, scale: Array, lower: Array, upper: Array, origin: Array, out: Array) -> None:
    for i in range(len(location)):
        means, sds, low, high = (
            location[i],
            scale[i % len(scale)],
            lower[i % len(lower)],
            upper[i % len(upper)],
        )
        # An absent limit has no density, so any gap can stand for its own.
        left, right = low - origin[i] if low > -np.inf else 0.0, high - origin[i] if high < np.inf else 0.0
        first = second = third = fourth = 0.0
        for j in range(len(means)):
            sd, gap = sds[j], means[j] - origin[i]
            a, b = _score(low - means[j], sd), _score(high - means[j], sd)
            a_rest, a_height = _cdf(a, a * a / -2)
            b_rest, b_height = _cdf(b, b * b / -2)
            m0 = 1 + b_rest - a_rest if (a <= 0) & (b > 0) else b_rest - a_rest
            m1 = gap * m0 + sd * (a_height - b_height)
            m2 = gap * m1 + sd * (sd * m0 + left * a_height - right * b_height)
            m3 = gap * m2 + sd * (2 * sd * m1 + left**2 * a_height - right**2 * b_height)
            m4 = gap * m3 + sd * (3 * sd * m2 + left**3 * a_height - right**3 * b_height)
            first, second, third, fourth = first + m1, second + m2, third + m3, fourth + m4
        for k, total in enumerate((first, second, third, fourth)):
            out[k, i] = total / len(means)


@compiled_sum
def _exponentials(location: Array, scale: Array, lower: Array, upper: Array, out: Array) -> None:
    """exp(kz) tilts a normal by k sds. Each end is scaled on its own, as the whole may overflow."""
    for i in range(len(location)):
        means, sds, low, high = (
            location[i],
            scale[i % len(scale)],
            lower[i % len(lower)],
            upper[i % len(upper)],
        )
        for k in (1, 2):
            total = 0.0
            for j in range(len(means)):
                a, b = _score(low - means[j], sds[j]), _score(high - means[j], sds[j])
                tilt = k * sds[j]
                whole = bounded_exp(k * means[j] + tilt**2 / 2) if (a <= tilt) & (b > tilt) else 0.0
                total += whole - _cdf(a - tilt, k * low - a * a / 2)[0]
                if high < np.inf:
                    total += _cdf(b - tilt, k * high - b * b / 2)[0]
            out[k - 1, i] = total / len(means)


@dataclass(frozen=True, eq=False)
class NormalMixture(Marginals):
    """Arrays are points by outputs by components. Every point may share one row of scales.

    A scale of zero is a point mass.
    """

    location: Array
    scale: Array

    @cached_property
    def _rows(self) -> list[Array]:
        count = self.location.shape[-1]
        return [np.ascontiguousarray(each).reshape(-1, count) for each in (self.location, self.scale)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.location.shape[:-1]

    @property
    def smooth(self) -> bool:
        return True

    def _shaped(self, flat: Array) -> Array:
        return flat.reshape(flat.shape[:-1] + self.shape)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        _spreads(*self._rows, sums := np.empty((2, len(self._rows[0]))))
        shift, square = self._shaped(sums)
        return self.location[..., 0] + shift, np.sqrt(square - shift**2)

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    def tail(self, y: Array, side: int, rows: Array, with_density: bool = False) -> Tail:
        _tails(*self._rows, y, side, rows, found := np.empty((3, len(y))))
        return Tail(*found)

    def cdf(self, y: Array) -> Array:
        return self.tail_probability(y, -1)

    @np.errstate(divide="ignore", invalid="ignore")
    def logpdf(self, y: Array) -> Array:
        errors = np.asarray(y)[..., None] - self.location
        each = -((errors / self.scale) ** 2) / 2 + np.log(HEIGHT / self.scale)
        each = np.where(self.scale == 0, np.where(errors == 0, np.inf, -np.inf), each)
        return special.logsumexp(each, axis=-1) - np.log(each.shape[-1])

    @np.errstate(divide="ignore", invalid="ignore")
    def log_tail_probability(self, y: Array, side: int) -> Array:
        found = super().log_tail_probability(y, side)
        if (far := found < np.log(SMALLEST_TAIL)).any():
            errors = np.broadcast_to(y, self.shape)[far, None] - self.location[far]
            each = special.log_ndtr(-side * errors / np.broadcast_to(self.scale, self.location.shape)[far])
            found[far] = special.logsumexp(each, axis=-1) - np.log(each.shape[-1])
        return found

    def quantile(self, probability: float) -> Array:
        if self.location.shape[-1] == 1:
            return self.mean + self.sd * special.ndtri(probability)
        return super().quantile(probability)

    @property
    def _last_step(self) -> Array:
        return LAST_STEP * self.scale.min(axis=-1)

    def powers(self, lower: Array, upper: Array, origin: Array) -> Array:
        """E[(z − origin)ᵏ; lower < z ≤ upper] for k from 1 to 4, with limits for each output."""
        sums = np.empty((4, len(self._rows[0])))
        _powers(*self._rows, lower, upper, origin.ravel(), sums)
        return self._shaped(sums)

    def exponentials(self, lower: Array, upper: Array) -> Array:
        """E[exp(kz); lower < z ≤ upper] for k of 1 and 2."""
        sums = np.empty((2, len(self._rows[0])))
        _exponentials(*self._rows, lower, upper, sums)
        return self._shaped(sums)
