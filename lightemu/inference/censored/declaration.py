"""The PyMC declaration of a censored regression. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.censored.problem import TobitProblem
from lightemu.inference.censored.regression import ROW_BLOCK_VALUES, Design
from lightemu.inference.conjugate.declaration import (
    declare_coefficients,
    declare_sds,
    draw_coefficients,
    log_kernel,
    open_regression,
    rows_of,
)
from lightemu.inference.conjugate.whitening import Whitening
from lightemu.numerics.blocks import blocks


class DesignProduct(Op):
    """B ↦ H·B, or its transpose, building H block by block so that it is never held whole."""

    def __init__(self, x: np.ndarray, design: Design, transposed: bool = False) -> None:
        self.x, self.design, self.transposed = x, design, transposed
        self.regressors = design(x[:1]).shape[1]

    def make_node(self, matrix: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(matrix)], [pt.dmatrix()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        matrix, parts = inputs[0], blocks(len(self.x), self.regressors, ROW_BLOCK_VALUES)
        if self.transposed:
            outputs[0][0] = sum(self.design(self.x[rows]).T @ matrix[rows] for rows in parts)
        else:
            outputs[0][0] = np.concatenate([self.design(self.x[rows]) @ matrix for rows in parts])

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, Any]]:
        return [(self.regressors if self.transposed else len(self.x), arguments[-1][0][1])]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [DesignProduct(self.x, self.design, not self.transposed)(cotangents[0])]


def declare_censored_prior(problem: TobitProblem, modes: np.ndarray, roots: np.ndarray) -> pm.Model:
    """`B` and `sigma`, with each output's own conjugate prior, which is for β less the output's centre.

    Chains start at `modes`, each output's (β, log σ), where `roots` are those of the covariance.
    """
    to_user, shift = problem.units
    priors, inverse = [regression.prior for regression in problem.regressions], np.linalg.inv(to_user)
    dfs = np.array([prior.df for prior in priors])
    scales = np.array([(prior.scale_root**2).sum() for prior in priors])

    def logp(value: Any, sigma: Any) -> Any:
        scaled, total = inverse @ (value - shift), pt.zeros(())
        for k, prior in enumerate(priors):
            if count := len(prior.precision_root):
                rows = prior.precision_root @ scaled[:, k : k + 1] - prior.target
                total += log_kernel(sigma[k : k + 1], rows, count)
        return total

    def draw(rng: np.random.Generator, sigma: np.ndarray) -> np.ndarray:
        scaled = [draw_coefficients(prior, sigma[k : k + 1], rng) for k, prior in enumerate(priors)]
        return to_user @ np.hstack(scaled) + shift

    whitening = Whitening.at_mode(modes, roots, to_user)
    with open_regression(problem.basis.names, problem.runs.outputs) as model:
        sigma = declare_sds(whitening.sds, dfs, scales)
        declare_coefficients(whitening.centre, sigma, logp, draw, whitening=whitening)
    return model


def observe_censored(model: pm.Model, problem: TobitProblem, x: np.ndarray | None = None) -> pm.Model:
    """Adds Y = clip(HB + sigma·ε, lower, upper) to the model, at the runs or else at the points `x`."""
    runs, basis = problem.runs, problem.basis
    points, inverse = runs.x if x is None else x, np.linalg.inv(basis.to_user_units)
    small = len(points) * len(basis) <= problem.most_kept
    with model:
        if small:
            mean = (basis.design(points) @ inverse) @ model["B"]
        else:
            mean = DesignProduct(points, basis.design)(inverse @ model["B"])
        # Millions of labels would take more memory than the values that they label.
        observed = rows_of(runs.y, runs.labels, x) if small or x is not None else {"observed": runs.y}
        problem.likelihood.declare("Y", mean, model["sigma"], **observed)
    return model
