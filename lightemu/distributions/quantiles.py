"""Quantiles of many distributions at once, from their tail probabilities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Array = np.ndarray

MOST_STEPS = 200
TOLERANCE = 1e-7  # of the log of a tail probability


class Tail(NamedTuple):
    probability: Array
    density: Array | float = np.nan  # without it, quantiles come from bisection
    density_derivative: Array | None = None  # with it, Newton's method becomes Halley's


@np.errstate(all="ignore")
def find_quantiles(
    tail: Callable[[Array, int, Array], Tail],
    probability: float,
    start: Array,
    low: Array,
    high: Array,
    last_step: Array,
    discrete: bool,
) -> Array:
    """For each row, the least value from `low` to `high` whose cdf reaches `probability`.

    Newton's or Halley's method on the log of the nearer tail, where small probabilities keep their digits.
    A step that leaves the bracket gives way to bisection. One below `last_step` is taken without a check.
    """
    side, goal = (-1, probability) if probability <= 0.5 else (1, 1 - probability)
    found, rows = high.copy(), np.flatnonzero(low < high)
    y, low, high = start[rows], low[rows] - 1 if discrete else np.nextafter(low[rows], -np.inf), high[rows]
    for _ in range(MOST_STEPS):
        if not len(rows):
            break
        if (outside := ~((low < y) & (y < high))).any():
            y[outside] = _middle(low[outside], high[outside])
        if discrete:
            y = np.clip(np.ceil(y), low + 1, high - 1)
        mass, density, derivative = tail(y, side, rows)
        excess = side * np.log(goal / mass)
        low, high = np.where(excess >= 0, low, y), np.where(excess >= 0, y, high)
        step = -excess * mass / density
        if derivative is not None:
            step /= np.clip(1 + step * (derivative / density + side * density / mass) / 2, 0.5, 2)
        if discrete:
            found[rows], active = high, high - low > 1
        else:
            close = (np.abs(excess) < TOLERANCE) | (np.abs(step) < last_step[rows])
            best = np.where((low <= y + step) & (y + step <= high), y + step, y)
            found[rows], active = np.where(close, best, high), ~close & (np.nextafter(low, np.inf) < high)
        rows, y, low, high = rows[active], (y + step)[active], low[active], high[active]
    return found


def _middle(low: Array, high: Array) -> Array:
    """Halfway in the order of floats, so that 64 bisections land exactly on a point mass of any size."""
    first, last = (np.where(end < 0, -1, 1) * np.abs(end).view(np.int64) for end in (low, high))
    middle = (first >> 1) + (last >> 1) + (first & last & 1)
    return np.copysign(np.abs(middle).view(float), middle)
