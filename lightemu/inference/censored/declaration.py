"""The PyMC declaration of a censored regression. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.censored.problem import TobitProblem
from lightemu.inference.censored.regression import ROW_BLOCK_VALUES, Design
from lightemu.inference.conjugate.declaration import (
    declare_sds,
    log_kernel,
    run_coordinate,
    starting_value,
)
from lightemu.inference.conjugate.update import PriorRows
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


def declare_censored(
    problem: TobitProblem, modes: np.ndarray, priors: list[PriorRows] | None = None
) -> pm.Model:
    """Y = clip(HB + sigma·ε, lower, upper), with a conjugate prior for each output: by default, its own.

    Chains start at `modes`, each output's (β, log σ). The priors are for β less the output's centre.
    """
    runs, basis, (to_user, shift) = problem.runs, problem.basis, problem.units
    priors = priors or [regression.prior for regression in problem.regressions]
    inverse, small = np.linalg.inv(to_user), len(runs) * len(basis) <= problem.most_kept
    coords: dict[str, Any] = {"term": basis.names, "output": runs.outputs}
    if small:  # Millions of labels would take more memory than the values that they label.
        coords["run"] = run_coordinate(runs.labels)
    dfs = np.array([prior.df for prior in priors])
    scales = np.array([(prior.scale_root**2).sum() for prior in priors])

    def coefficient_logp(value: Any, _: Any, sigma: Any) -> Any:
        scaled, total = inverse @ (value - shift), pt.zeros(())
        for k, prior in enumerate(priors):
            if count := len(prior.precision_root):
                rows = prior.precision_root @ scaled[:, k : k + 1] - prior.target
                total += log_kernel(sigma[k : k + 1], rows, count)
        return total

    with pm.Model(coords=coords, model=None) as model:
        sigma = declare_sds(np.exp(modes[:, -1]), dfs, scales)
        coefficients = pm.CustomDist(
            "B",
            to_user @ modes[:, :-1].T,
            sigma,
            logp=coefficient_logp,
            support_point=starting_value,
            signature="(m,k),(k)->(m,k)",
            dims=("term", "output"),
        )
        if small:
            mean = (basis.design(runs.x) @ inverse) @ coefficients
        else:
            mean = DesignProduct(runs.x, basis.design)(inverse @ coefficients)
        dims = ("run", "output") if small else None
        problem.likelihood.declare("Y", mean, sigma, observed=runs.y, dims=dims)
    return model
