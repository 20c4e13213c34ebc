"""The PyMC declaration of a Gaussian process. Importing this imports PyMC."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.process.evidence import Evidence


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


def declare_processes(evidences: Mapping[int, Evidence], kernels: Sequence[str] | None = None) -> pm.Model:
    """The parameters' priors, times the evidence with B and Σ integrated out.

    With `kernels`, there is an independent process for each, and one that has no evidence keeps its prior.
    """
    parameters = next(iter(evidences.values())).parameters
    with pm.Model(coords={} if kernels is None else {"kernel": kernels}, model=None) as model:
        rows = [parameters.declare(model)] if kernels is None else parameters.declare(model, ("kernel",))
        terms = [EvidenceOp(evidence)(rows[row])[0] for row, evidence in evidences.items()]
        pm.Potential("evidence", pt.add(*terms))
    return model
