"""Input warping, for outputs that change faster at one end of an input's range than at the other."""

import math

import numpy as np

from lightemu.numerics.compiled import compiled, compiled_inline

# The prior sd of a. At one sd, distances at one end count 4.5 times as much as at the other.
WARP_SD = 1.5
LARGEST_WARP = 8.0
HALVINGS = 4
SERIES = tuple(1 / math.factorial(order) for order in range(13, 1, -1))


@compiled_inline
def _bend(z: float) -> float:
    """(eᶻ − 1 − z)/z², from its series at a smaller z. This vectorises, and nothing cancels near zero."""
    z, bend = z / 2**HALVINGS, 0.0
    for coefficient in SERIES:
        bend = bend * z + coefficient
    for _ in range(HALVINGS):
        z, bend = 2 * z, (2 * bend + (1 + z * bend) ** 2) / 4
    return bend


@compiled
def warp(x: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curve with slope exp(a·(x − ½)) on [0, 1], and its derivative in a, for x of inputs by points.

    Beyond [0, 1] it goes on straight, so it never levels off.
    """
    curve, motion = np.empty(x.shape), np.empty(x.shape)
    for axis in range(len(x)):
        for i in range(x.shape[1]):
            inside = min(max(x[axis, i] - 0.5, -0.5), 0.5)
            beyond, z = x[axis, i] - 0.5 - inside, a[axis] * inside
            bend = _bend(z)
            growth = inside * (1 + z * bend)
            slope = 1 + a[axis] * growth
            curve[axis, i] = growth + slope * beyond
            motion[axis, i] = inside * (growth - inside * bend + slope * beyond)
    return curve, motion
