"""The PyMC declaration of a Gaussian process. Importing this imports PyMC."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.conjugate.declaration import starting_value
from lightemu.inference.object_mode import declare_custom
from lightemu.inference.process.correlation import Correlation
from lightemu.inference.process.evidence import Evidence
from lightemu.numerics.linalg import threads_for


class EvidenceOp(Op):
    """θ ↦ (log evidence, its gradient), by the same code that the plug-in fit optimises."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def make_node(self, theta: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(theta)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        value, outputs[1][0] = self.evidence.value_and_gradient(inputs[0])
        outputs[0][0] = np.asarray(value)

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


class ResidualsOp(Op):
    """(θ, Z) ↦ (log p(Z | θ), its gradients). Each evidence has a row of θ and as many columns of Z."""

    def __init__(self, evidences: Sequence[Evidence]) -> None:
        self.evidences = evidences

    def make_node(self, theta: Any, residuals: Any) -> Apply:
        inputs = [pt.as_tensor_variable(theta), pt.as_tensor_variable(residuals)]
        return Apply(self, inputs, [pt.dscalar(), pt.dmatrix(), pt.dmatrix()])

    @np.errstate(all="ignore")  # A trial step may overflow, and is then refused.
    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        theta, residuals = inputs
        parts = zip(self.evidences, theta, np.hsplit(residuals, len(theta)), strict=True)
        try:
            with threads_for(len(self.evidences[0].points)):
                found = [Correlation.at(evidence, row).log_density(own) for evidence, row, own in parts]
            values, by_theta, by_residual = zip(*found, strict=True)
            results = np.array(sum(values)), np.array(by_theta), np.hstack(by_residual)
        except np.linalg.LinAlgError:
            results = np.array(-np.inf), np.zeros_like(theta), np.zeros_like(residuals)
        for output, result in zip(outputs, results, strict=True):
            output[0] = result

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0] * gradient for gradient in outputs[1:]]


def declare_outputs(
    given: Sequence[Any],
    draw: Callable[..., np.ndarray],
    log_density: Callable[..., Any] | None,
    observed: np.ndarray,
    dims: tuple[str, ...],
) -> Any:
    """`Y`, from `draw(*given, rng)` and `log_density(value, *given)`. Its runs are not independent."""
    cores = [",".join(f"d{number}{axis}" for axis in range(each.ndim)) for number, each in enumerate(given)]
    return declare_custom(
        "Y",
        observed,  # for its shape
        *given,
        logp=log_density and (lambda value, _, *parameters: log_density(value, *parameters)),
        random=lambda _, *parameters, rng, size: draw(*parameters, rng),
        support_point=starting_value,
        signature=f"(n,k),({'),('.join(cores)})->(n,k)",
        observed=observed,
        dims=dims,
    )


def declare_collapsed(evidence: Evidence) -> pm.Model:
    """What our chains run on: the parameters' priors, times the evidence with B and Σ integrated out."""
    with pm.Model(model=None) as model:
        pm.Potential("evidence", EvidenceOp(evidence)(evidence.parameters.declare(model))[0])
    return model
