"""The Bayes factor of a polynomial against the intercept alone, under Zellner's g-prior.

For q columns, k whitened outputs with residual cross product E, and ν = n − 1,

    log BF(g) = (k(ν − q)/2)·log(1 + g) − (ν/2)·log|I + gE|.

E arrives as the squared entries of a bidiagonal root, so the determinant is a sum of positive terms
and costs k steps for each g.
"""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np

from lightemu.errors import InputError, require_choice
from lightemu.numerics.compiled import compiled_inline

NAMED_G = ("hyper-g/n", "n", "hyper-g", "empirical-bayes", "paper")
FIXED, INTEGRATED, MAXIMISED = range(3)
RESIDUAL_FLOOR = 1e-14  # added to E, so that exact fits have finite Bayes factors
LOG_G_RANGE = (-24.0, 48.0)
NODES_PER_UNIT = 64
NEGLIGIBLE = 16.0  # nats below the maximum of the integrand
LARGEST_G = 1e20
GOLDEN = (math.sqrt(5) - 1) / 2


class GPrior(NamedTuple):
    kind: int
    df: float  # ν
    nodes: np.ndarray  # rows of g, log(1 + g) and the log weight of a quadrature node
    last_mode: np.ndarray  # the node at which the last integrand was highest, since the next is alike


def check_g(g: str | float) -> None:
    if isinstance(g, bool) or not isinstance(g, Real):
        require_choice("g (unless it is a number)", g, NAMED_G)
    elif not 0 < float(g) <= LARGEST_G:
        raise InputError(f"g is {g!r}; give a number above 0 and at most {LARGEST_G:g}, or 'hyper-g/n'.")


def g_prior(g: str | float, runs: int, outputs: int) -> GPrior:
    if g in ("hyper-g/n", "hyper-g"):
        kind, values = INTEGRATED, np.exp(np.arange(*LOG_G_RANGE, 1 / NODES_PER_UNIT))
    else:
        kind = MAXIMISED if g == "empirical-bayes" else FIXED
        values = np.array([runs if isinstance(g, str) else g], dtype=float)
    scaled = values / (runs if g == "hyper-g/n" else 1)
    log_weights = np.log(scaled / (2 * NODES_PER_UNIT)) - 1.5 * np.log1p(scaled)
    df = runs - 1 - (outputs if g == "paper" else 0)
    nodes = np.column_stack([values, np.log1p(values), log_weights])
    return GPrior(kind, float(df), nodes, np.array([len(values) // 3]))


@compiled_inline
def _given_g(g: float, log1p_g: float, df: float, columns: int, squares: np.ndarray) -> float:
    floor = 1 + g * RESIDUAL_FLOOR
    determinant = partial = 1.0
    for i in range(len(squares)):
        previous = determinant
        determinant = floor * partial + g * squares[i, 0] * previous
        partial = determinant + g * squares[i, 1] * partial
    return (len(squares) * (df - columns) * log1p_g - df * math.log(determinant)) / 2


@compiled_inline
def log_bayes_factor(prior: GPrior, columns: int, squares: np.ndarray) -> float:
    """`squares` holds, for each output, the squares of the diagonal entry and of the one beside it."""
    nodes, df = prior.nodes, prior.df
    if prior.kind == FIXED:
        return _given_g(nodes[0, 0], nodes[0, 1], df, columns, squares)
    if columns == 0 or len(squares) == 0:
        return 0.0
    best = -np.inf
    if prior.kind == MAXIMISED:
        # The Bayes factor has one maximum, which golden sections find in log(1 + g).
        near, far, inner = 0.0, LOG_G_RANGE[1], LOG_G_RANGE[1] * GOLDEN
        trial = inner
        for _ in range(36):
            value = _given_g(math.expm1(trial), trial, df, columns, squares)
            if value > best:
                far = inner if best > -np.inf else far
                best, inner = value, trial
            else:
                near, far = far, trial
            trial = near + GOLDEN * (inner - near)
        return best if best > 0 else 0.0
    # The trapezoid rule is good to about 1e-7 with nodes one standard deviation of log g apart.
    stride = 1 + int((NODES_PER_UNIT - 1) / math.sqrt(4 + len(squares) * columns / 2))
    start, total = prior.last_mode[0] // stride * stride, 0.0
    for side in range(2):
        node = start - side * stride
        while 0 <= node < len(nodes):
            value = _given_g(nodes[node, 0], nodes[node, 1], df, columns, squares) + nodes[node, 2]
            if value > best:
                total, best = total * math.exp(best - value) + 1, value
                prior.last_mode[0] = node
            elif value > best - NEGLIGIBLE:
                total += math.exp(value - best)
            else:
                break
            node += stride * (1 - 2 * side)
    return best + math.log(total * stride)
