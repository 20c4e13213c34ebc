"""Input warping, for outputs that change faster at one end of an input's range than at the other."""

import numpy as np
from scipy.special import exprel

# The prior sd of a. At one sd, distances at one end count 4.5 times as much as at the other.
WARP_SD = 1.5
LARGEST_WARP = 8.0


def warp(x: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The curve with slope exp(a·(x − ½)) on [0, 1]. It goes on straight, so it never levels off."""
    inside = np.clip(x - 0.5, -0.5, 0.5)
    growth = inside * exprel(a * inside)
    return growth + (1 + a * growth) * (x - 0.5 - inside)


def warp_motion(x: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The derivative of `warp` in a. A difference is good to ten digits and has no special case at zero."""
    step = 1e-4
    return (warp(x, a + step) - warp(x, a - step)) / (2 * step)
