"""Input warping, for outputs that change faster at one end of an input's range than at the other."""

import math

import numpy as np

from lightemu.numerics.compiled import compiled, compiled_inline

HALVINGS = 4
SERIES = tuple(1 / math.factorial(order) for order in range(13, 1, -1))


@compiled_inline
def _remainder(z: float) -> float:
    """(eᶻ − 1 − z)/z², from its series at a smaller z. This vectorises, and nothing cancels near zero."""
    z, remainder = z / 2**HALVINGS, 0.0
    for coefficient in SERIES:
        remainder = remainder * z + coefficient
    for _ in range(HALVINGS):
        z, remainder = 2 * z, (2 * remainder + (1 + z * remainder) ** 2) / 4
    return remainder


@compiled
def warp(x: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curve with slope exp(a·(x − ½)) on [0, 1], and its derivative in a, for x of inputs by points.

    Beyond [0, 1] it goes on straight, so it never levels off.
    """
    curve, derivative = np.empty(x.shape), np.empty(x.shape)
    for axis in range(len(x)):
        for i in range(x.shape[1]):
            inside = min(max(x[axis, i] - 0.5, -0.5), 0.5)
            beyond, z = x[axis, i] - 0.5 - inside, a[axis] * inside
            remainder = _remainder(z)
            growth = inside * (1 + z * remainder)
            slope = 1 + a[axis] * growth
            curve[axis, i] = growth + slope * beyond
            derivative[axis, i] = inside * (growth - inside * remainder + slope * beyond)
    return curve, derivative
