"""|Lt|² for many columns t, which is most of the cost of a Gaussian process's variance."""

import numpy as np
from scipy.linalg import blas

from lightemu.numerics.compiled import compiled
from lightemu.numerics.linalg import squared_norms

type Four = tuple[float, float, float, float]

# BLAS copies both matrices and stores the product. With few rows, a loop that does neither is faster.
MOST_LOOP_ROWS = 300
TILE = 128


def squared_lengths(lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For a column-major lower triangle, and a row-major matrix of columns."""
    if len(lower) > MOST_LOOP_ROWS:
        return squared_norms(blas.dtrmm(1.0, lower, columns.T, side=1, trans_a=True, lower=True).T)
    return _tiled(lower, columns)


@compiled
def _four(row: np.ndarray, start: int) -> Four:
    return row[start], row[start + 1], row[start + 2], row[start + 3]


@compiled
def _add_product(total: float, a: Four, b: Four) -> float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@compiled
def _tiled(lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Four rows by four columns of the triangle at a time, so that they stay in registers."""
    count, size = len(lower), (len(lower) + 3) // 4 * 4
    padded, tile, sums = np.zeros((size, size)), np.zeros((size, TILE)), np.empty((4, TILE))
    for i in range(count):
        for k in range(i + 1):
            padded[i, k] = lower[i, k]
    lengths = np.empty(columns.shape[1])
    s0, s1, s2, s3 = sums[0], sums[1], sums[2], sums[3]
    for start in range(0, len(lengths), TILE):
        out = lengths[start : start + TILE]
        out[:] = 0.0
        for k in range(count):
            source, target = columns[k, start:], tile[k]
            for p in range(len(out)):
                target[p] = source[p]
        for i in range(0, size, 4):
            sums[:] = 0.0
            for k in range(0, i + 4, 4):
                r0, r1 = _four(padded[i], k), _four(padded[i + 1], k)
                r2, r3 = _four(padded[i + 2], k), _four(padded[i + 3], k)
                t0, t1, t2, t3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
                for p in range(len(out)):
                    t = (t0[p], t1[p], t2[p], t3[p])
                    s0[p], s1[p] = _add_product(s0[p], r0, t), _add_product(s1[p], r1, t)
                    s2[p], s3[p] = _add_product(s2[p], r2, t), _add_product(s3[p], r3, t)
            for p in range(len(out)):
                row = (s0[p], s1[p], s2[p], s3[p])
                out[p] = _add_product(out[p], row, row)
    return lengths
