"""Tail probabilities of Student's t and its mixtures, in a compiled loop.

Quantiles and scores need the cdf of every component many times over, so it is read from a table:
cubic Hermite pieces in 1/(1 + |t|/SQUEEZE), which are good to about 1e-10 in probability.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from lightemu.distributions.quantiles import Tail
from lightemu.numerics.compiled import compiled

type Array = np.ndarray

PIECES = 2048
SQUEEZE = 4.0
FAR_PIECES = 32  # beyond these the tail is a power of t, which a cubic follows poorly
FAR = SQUEEZE * (PIECES / FAR_PIECES - 1)


def t_logpdf(z: Array, df: float | Array) -> Array:
    return -special.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(z**2 / df)


@lru_cache(maxsize=512)
def _table(df: float) -> Array:
    """The cubic coefficients of P(T > t) on each piece, from t = ∞ down to t = 0. Row 0 holds df."""
    squeezed = np.arange(1, PIECES + 1) / PIECES
    t = SQUEEZE * (1 / squeezed - 1)
    value = np.r_[0, special.stdtr(df, -t)]
    derivative = np.r_[0, np.exp(t_logpdf(t, df)) * SQUEEZE / squeezed**2 / PIECES]
    rise, left, right = np.diff(value), derivative[:-1], derivative[1:]
    table = np.column_stack([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])
    table[0] = df
    return table


@compiled
def _tails(
    location: Array,
    scale: Array,
    kinds: Array,
    weights: Array,
    tables: Array,
    y: Array,
    side: int,
    rows: Array,
) -> Array:
    out = np.empty((2, len(y)))
    for n, i in enumerate(rows):
        total = density = 0.0
        for j in range(len(weights)):
            error, kind = y[n] - location[i, j], kinds[i, j]
            inverse = 1 / (scale[i, j] + abs(error) * (1 / SQUEEZE))
            squeezed = scale[i, j] * inverse
            piece = min(int(squeezed * PIECES), PIECES - 1) if squeezed > 0 else -1
            if piece < 0:  # a point mass, an infinite value or a missing one
                tail, height = np.nan if np.isnan(error + scale[i, j]) else 0.0, 0.0
            elif piece < FAR_PIECES:
                df = tables[kind, 0, 0]
                tail = tables[kind, FAR_PIECES, 0] * (FAR * scale[i, j] / abs(error)) ** df
                height = tail * df / abs(error)
            else:
                u = squeezed * PIECES - piece
                b, c, d = tables[kind, piece, 1], tables[kind, piece, 2], tables[kind, piece, 3]
                tail = max(tables[kind, piece, 0] + u * (b + u * (c + u * d)), 0.0)
                height = (b + u * (2 * c + 3 * u * d)) * (PIECES / SQUEEZE) * squeezed * inverse
            total += weights[j] * (tail if (error < 0) == (side < 0) else 1 - tail)
            density += weights[j] * height
        out[0, n], out[1, n] = total, density
    return out


class TTails:
    """The components lie along the last axis of `location`. `scale` and `df` broadcast against it."""

    def __init__(self, location: Array, scale: Array, df: Array, weights: Array) -> None:
        dfs, which = np.unique(df, return_inverse=True)
        kinds = which.astype(np.uint16).reshape(df.shape)
        self._rows = [
            np.require(np.broadcast_to(each, location.shape), requirements="C").reshape(-1, len(weights))
            for each in (location, scale, kinds)
        ]
        for each in self._rows:
            each.flags.writeable = False  # numba would compile the loop again for each mix of flags
        self._shared = weights, np.array([_table(float(each)) for each in dfs])

    def __call__(self, y: Array, side: int, rows: Array) -> Tail:
        return Tail(*_tails(*self._rows, *self._shared, y, side, rows))
