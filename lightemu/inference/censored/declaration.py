"""The PyMC declaration of a censored regression. Importing this imports PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.censored.regression import MOST_KEPT_VALUES, ROW_BLOCK_VALUES, Design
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
    x: np.ndarray,
    design: Design,
    units: tuple[np.ndarray, np.ndarray],
    observed: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    priors: Sequence[PriorRows],
    start: tuple[np.ndarray, np.ndarray],
    terms: Sequence[str],
    outputs: Sequence[str],
    runs: Sequence[Any],
) -> pm.Model:
    """Y = clip(HB + sigma·ε, lower, upper), with a conjugate prior for each output.

    `design` and `priors` are for β, where B = G·β + shift and `units` is (G, shift).
    """
    inverse, shift = np.linalg.inv(units[0]), units[1]
    small = len(x) * len(terms) <= MOST_KEPT_VALUES
    # Millions of labels would take more memory than the values that they label.
    coords = {"term": terms, "output": outputs} | ({"run": run_coordinate(runs)} if small else {})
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
        sigma = declare_sds(start[1], dfs, scales)
        coefficients = pm.CustomDist(
            "B",
            start[0],
            sigma,
            logp=coefficient_logp,
            support_point=starting_value,
            signature="(m,k),(k)->(m,k)",
            dims=("term", "output"),
        )
        if small:
            mean = (design(x) @ inverse) @ coefficients
        else:
            mean = DesignProduct(x, design)(inverse @ coefficients)
        lower, upper = (limit if np.isfinite(limit).any() else None for limit in limits)
        dims = ("run", "output") if small else None
        pm.Censored("Y", pm.Normal.dist(mean, sigma), lower, upper, observed=observed, dims=dims)
    return model
