"""Functions of one number in plain arithmetic, which vectorises where the library's functions do not."""

import math

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from lightemu.numerics.compiled import compiled_inline

TAYLOR = tuple(1 / math.factorial(order) for order in range(13, -1, -1))
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469057e-4  # log 2, split so that the first multiplies exactly
VANISHING = 690.0  # a little further, and numbers become subnormal and slow
MIDDLE = 4.0  # the score that u = (MIDDLE − x)/(MIDDLE + x) maps to zero


def _tail_factor_series() -> tuple[tuple[float, float], ...]:
    """(MIDDLE + x)·tail_factor(x) as a polynomial in u: pairs of odd and even coefficients, highest first."""
    fitted = chebyshev.chebinterpolate(
        lambda u: special.erfcx(MIDDLE * (1 - u) / (1 + u) / math.sqrt(2)) * MIDDLE / (1 + u), 17
    )
    return tuple(map(tuple, chebyshev.cheb2poly(fitted)[::-1].reshape(-1, 2).tolist()))


TAIL_SERIES = _tail_factor_series()


@compiled_inline
def decay(exponent: float) -> float:
    """exp(−exponent), for an exponent within ±700."""
    halvings = np.floor(exponent * (1 / math.log(2)) + 0.5)
    rest = (halvings * LOG2_HIGH - exponent) + halvings * LOG2_LOW
    series = 0.0
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    return series * np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)


@compiled_inline
def bounded_exp(power: float) -> float:
    """exp(power), which is zero below −VANISHING and grows no further above VANISHING."""
    return 0.0 if power < -VANISHING else decay(-VANISHING if power > VANISHING else -power)


@compiled_inline
def tail_factor(x: float) -> float:
    """Φ(−x)·exp(x²/2) for x ≥ 0, to a relative error of 3e-13."""
    inverse = 1 / (MIDDLE + x)
    u = 2 * MIDDLE * inverse - 1
    odd = even = 0.0
    for pair in TAIL_SERIES:
        odd, even = odd * (u * u) + pair[0], even * (u * u) + pair[1]
    return (odd * u + even) * inverse
