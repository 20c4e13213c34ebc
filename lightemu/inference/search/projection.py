"""Least squares that follows a search, one term at a time.

It keeps an orthonormal basis of the model's columns and the residuals themselves. Cross products
would be cheaper, but they lose half the digits, and a good polynomial leaves 1 − R² near 1e-12.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from lightemu.inference.search.g_priors import GPrior, g_prior, log_bayes_factor
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inputs.runs import Runs
from lightemu.numerics.compiled import compiled_inline, compiled_inline_sum
from lightemu.numerics.linalg import invert_triangle, squared_norms, triangular_factor

NEARLY_ALIASED = 1e-6  # as a share of a column's length; stricter than a fit, so every model can be fitted
COLLINEAR = 1e-6  # a direction of the outputs with less than this share of the first one's spread
MOST_DIRECTIONS = 12  # with more, |I + gE| could overflow
FEWEST_LEADING = 3
LANES = 16  # rows are padded to a multiple of this, since the end of a vectorised loop is its slow part


class Projection(NamedTuple):
    """Each row is a vector over the runs, or over as few coordinates as keep every inner product."""

    columns: np.ndarray  # centred
    starts: np.ndarray  # each term's first column
    targets: np.ndarray  # whitened outputs
    residuals: np.ndarray
    basis: np.ndarray  # its first j rows span the first j columns in `held`
    held: np.ndarray
    size: np.ndarray  # how many columns are held
    spare: np.ndarray
    squares: np.ndarray


def condensed(matrix: np.ndarray) -> np.ndarray:
    """A matrix with the same cross product, and no more rows than columns."""
    return triangular_factor(matrix) if len(matrix) > matrix.shape[1] else matrix


def output_directions(runs: Runs, most: int, least_share: float = 0.0, centred: bool = True) -> np.ndarray:
    """The leading directions of the standardised outputs, whitened: runs by directions.

    Beyond the first few, each must hold `least_share` of the variance.
    Unless `centred`, it is the cross product about zero that is whitened.
    """
    scaled = (runs.centred / runs.spread)[:, runs.varying]
    if not scaled.size:
        return scaled
    wide = scaled.shape[1] > len(scaled)
    gram = scaled @ scaled.T if wide else scaled.T @ scaled
    variances, vectors = eigh(gram, subset_by_index=(max(0, len(gram) - most), len(gram) - 1))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    large = (np.arange(len(variances)) < FEWEST_LEADING) | (variances >= least_share * scaled.size)
    vectors = vectors[:, large & (variances > COLLINEAR**2 * variances[0])]
    loadings = scaled.T @ vectors if wide else vectors
    scores = scaled @ loadings
    offset = 0 if centred else (runs.centre / runs.spread)[runs.varying] @ loadings
    return scores @ invert_triangle(triangular_factor(scores + offset))


@dataclass(frozen=True, eq=False)
class Regression:
    """All that is needed to score any model of a space. With no targets, every Bayes factor is 1."""

    columns: np.ndarray
    starts: np.ndarray
    targets: np.ndarray
    prior: GPrior

    @classmethod
    def of(cls, models: ModelSpace, x: np.ndarray, directions: np.ndarray, g: str | float) -> "Regression":
        design = models.basis.design(x)[:, 1:]
        lengths = np.sqrt(squared_norms(design))
        both = np.hstack([(design - design.mean(axis=0)) / np.where(lengths > 0, lengths, 1), directions])
        both = condensed(both)
        rows = np.zeros((both.shape[1], -(-len(both) // LANES) * LANES))
        rows[:, : len(both)] = both.T
        starts = np.r_[0, models.widths.cumsum()]
        return cls(rows[: starts[-1]], starts, rows[starts[-1] :], g_prior(g, *directions.shape))

    @classmethod
    def without_data(cls, models: ModelSpace) -> "Regression":
        """No term has columns, so no model is aliased."""
        nothing = np.empty((0, 1))
        return cls(nothing, np.zeros(len(models) + 1, dtype=int), nothing, g_prior("n", 1, 0))

    def at_intercept(self) -> tuple[Projection, GPrior]:
        """A new projection and g-prior for one chain, starting from the intercept alone."""
        room = min(self.columns.shape) + 1
        projection = Projection(
            self.columns,
            self.starts,
            self.targets,
            residuals=self.targets.copy(),
            basis=np.empty((room, self.columns.shape[1])),
            held=np.zeros(room, dtype=int),
            size=np.zeros(1, dtype=int),
            spare=np.empty_like(self.targets),
            squares=np.zeros((len(self.targets), 2)),
        )
        return projection, self.prior._replace(last_mode=self.prior.last_mode.copy())


@compiled_inline_sum
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    total = 0.0
    for at in range(left.shape[1]):
        total += left[i, at] * right[j, at]
    return total


@compiled_inline
def _add_multiple(left: np.ndarray, i: int, factor: float, right: np.ndarray, j: int) -> None:
    for at in range(left.shape[1]):
        left[i, at] += factor * right[j, at]


@compiled_inline
def _rotate(rows: np.ndarray, i: int, j: int, first: float, second: float) -> float:
    """Turn rows i and j so that a vector with these two coordinates lies along row i. Returns its length."""
    length = math.sqrt(first * first + second * second)
    if length > 0:
        cosine, sine = first / length, second / length
        for at in range(rows.shape[1]):
            upper, lower = rows[i, at], rows[j, at]
            rows[i, at], rows[j, at] = cosine * upper + sine * lower, cosine * lower - sine * upper
    return length


@compiled_inline
def resize(state: Projection, size: int) -> None:
    """Let go of the last rows of the basis, or take up rows that are ready."""
    before = state.size[0]
    low, high, sign = (before, size, -1.0) if size > before else (size, before, 1.0)
    for row in range(low, high):
        for output in range(len(state.targets)):
            share = sign * _dot(state.basis, row, state.targets, output)
            _add_multiple(state.residuals, output, share, state.basis, row)
    state.size[0] = size


@compiled_inline
def prepare_addition(state: Projection, term: int) -> int:
    """Put a term's rows after the basis. Returns the size that takes them up, or -1 if it is aliased."""
    basis, size = state.basis, state.size[0]
    for column in range(state.starts[term], state.starts[term + 1]):
        for at in range(basis.shape[1]):
            basis[size, at] = state.columns[column, at]
        square = _dot(basis, size, basis, size)
        for _ in range(2):
            for row in range(size):
                _add_multiple(basis, size, -_dot(basis, row, basis, size), basis, row)
            before, square = square, _dot(basis, size, basis, size)
            if square > before / 2:  # Little cancelled, so one pass has left it orthogonal.
                break
        if square < NEARLY_ALIASED**2:
            return -1
        scale = 1 / math.sqrt(square)
        for at in range(basis.shape[1]):
            basis[size, at] *= scale
        state.held[size] = column
        size += 1
    return size


@compiled_inline
def prepare_removal(state: Projection, term: int) -> int:
    """Turn a term's rows to the end of the basis. Returns the size that lets go of them."""
    basis, held, size = state.basis, state.held, state.size[0]
    for column in range(state.starts[term], state.starts[term + 1]):
        for row in range(size - 1):
            if held[row] == column:
                other = held[row + 1]
                first = _dot(basis, row, state.columns, other)
                _rotate(basis, row, row + 1, first, _dot(basis, row + 1, state.columns, other))
                held[row], held[row + 1] = other, column
        size -= 1
    return size


@compiled_inline
def score(state: Projection, prior: GPrior) -> float:
    """The log Bayes factor of the columns held, from a one-sided bidiagonalisation of the residuals."""
    rows, squares = state.spare, state.squares
    for i in range(len(rows)):
        for at in range(rows.shape[1]):
            rows[i, at] = state.residuals[i, at]
    for i in range(len(rows)):
        square, beside = _dot(rows, i, rows, i), 0.0
        for j in range(i + 1, len(rows) if square > 0 else 0):
            share = _dot(rows, i, rows, j) / square
            _add_multiple(rows, j, -share, rows, i)
            beside = share if j == i + 1 else _rotate(rows, i + 1, j, beside, share)
        squares[i, 0], squares[i, 1] = square, beside * beside * square
    return log_bayes_factor(prior, state.size[0], squares)
