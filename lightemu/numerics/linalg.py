"""Thin calls to LAPACK. scipy's checked wrappers cost more than the maths at a few hundred runs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController

SMALLEST_THREADED = 700
LARGEST_STACKED = 16
MOST_MASKED = 64  # np.triu makes its mask afresh, which for fewer columns costs more than the QR
_UPPER = np.tri(MOST_MASKED, dtype=bool).T


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """R of the QR decomposition, with min(rows, columns) rows."""
    packed = lapack.dgeqrf(matrix, lwork=32 * matrix.shape[1] + 1)[0]
    rows, columns = min(matrix.shape), matrix.shape[1]
    if columns > MOST_MASKED:
        return np.triu(packed[:rows])
    return np.where(_UPPER[:rows, :columns], packed[:rows], 0.0)


def invert_triangle(triangle: np.ndarray, lower: bool = False) -> np.ndarray:
    inverse, singular = lapack.dtrtri(triangle, lower=lower)
    if singular:
        raise np.linalg.LinAlgError("singular triangular matrix")
    return inverse


def invert_triangles(stack: np.ndarray) -> np.ndarray:
    """Upper ones. numpy has no triangular inverse, but its loop is the quicker over small matrices."""
    if stack.shape[1] <= LARGEST_STACKED:
        return np.linalg.inv(stack)
    return np.array([invert_triangle(triangle) for triangle in stack])


def cholesky_in_place(matrix: np.ndarray) -> np.ndarray:
    """L, from the lower triangle of a column-major matrix."""
    factor, indefinite = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if indefinite:
        raise np.linalg.LinAlgError("matrix is not positive definite")
    return factor


def pivoted_cholesky(covariance: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and L with LL′ the covariance in that order, up to variances below `tolerance`.

    L has a column for each row that the earlier ones do not fix.
    """
    if covariance.diagonal().max(initial=0) <= tolerance:  # LAPACK takes the first pivot however small.
        return np.arange(len(covariance)), np.empty((len(covariance), 0))
    factor, order, rank, _ = lapack.dpstrf(covariance.T, tol=tolerance, lower=True)
    return order - 1, np.triu(factor[:, :rank].T).T


def solve_lower(factor: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    return blas.dtrsm(1.0, factor, right, lower=True, trans_a=transposed)


def log_determinant(triangle: np.ndarray) -> float:
    """log|T′T| for a triangular T."""
    return 2 * float(np.log(np.abs(triangle.diagonal())).sum())


def squared_norms(matrix: np.ndarray) -> np.ndarray:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def independent_columns(matrix: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    """The columns that lie farther than `tolerance` from the span of the earlier ones kept."""
    tolerances = np.broadcast_to(tolerance, matrix.shape[1])
    triangle = triangular_factor(matrix)
    if len(triangle) == matrix.shape[1] and (np.abs(triangle.diagonal()) > tolerances).all():
        return np.arange(matrix.shape[1])
    kept: list[int] = []
    span = np.empty((len(triangle), len(triangle)))
    for number, column in enumerate(triangle.T):
        known = span[: len(kept)]
        for _ in range(2):  # A second projection removes the rounding error of the first.
            column = column - (known @ column) @ known
        if (length := np.linalg.norm(column)) > tolerances[number]:
            span[len(kept)] = column / length
            kept.append(number)
            if len(kept) == len(triangle):
                break
    return np.array(kept, dtype=int)


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def threads_for(size: int) -> AbstractContextManager[Any]:
    """One BLAS thread for small matrices, where threads only get in each other's way."""
    pools = _blas_pools()
    if size >= SMALLEST_THREADED or all(pool.num_threads == 1 for pool in pools.lib_controllers):
        return nullcontext()
    return pools.limit(limits=1)
