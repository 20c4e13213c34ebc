"""The PyMC declaration of a Gaussian process. Importing this imports PyMC."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.process.evidence import KernelEvidence
from lightemu.kernels.user_prior import r_distribution, r_transform
from lightemu.kernels.warping import WARP_SD


class EvidenceOp(Op):
    """θ ↦ (log evidence, its gradient), by the same code that the plug-in fit optimises."""

    def __init__(self, evidence: KernelEvidence) -> None:
        self.evidence = evidence

    def make_node(self, theta: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(theta)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        value, outputs[1][0] = self.evidence.value_and_gradient(inputs[0])
        outputs[0][0] = np.asarray(value)

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


def declare_process(evidence: KernelEvidence, r_prior: Any) -> pm.Model:
    """The prior on r and the nugget, times the evidence with B and Σ integrated out."""
    with pm.Model(coords={"parameter": evidence.form.names}, model=None) as model:
        pm.Potential("evidence", EvidenceOp(evidence)(_declare_theta(model, evidence, r_prior))[0])
    return model


def declare_processes(
    evidences: Mapping[int, KernelEvidence], kernels: Sequence[str], r_prior: Any
) -> pm.Model:
    """Independent processes, with `evidences` by position in `kernels`. One with none keeps its prior."""
    first = next(iter(evidences.values()))
    with pm.Model(coords={"kernel": kernels, "parameter": first.form.names}, model=None) as model:
        theta = _declare_theta(model, first, r_prior, ("kernel",))
        terms = [EvidenceOp(evidence)(theta[row])[0] for row, evidence in evidences.items()]
        pm.Potential("evidence", pt.stack(terms).sum())
    return model


def _declare_theta(
    model: pm.Model, evidence: KernelEvidence, r_prior: Any, dims: tuple[str, ...] = ()
) -> Any:
    """θ, from the priors on r and the nugget. `dims` are those before the parameters'."""
    r_dims = (*dims, "parameter")
    r = r_distribution(r_prior, tuple(len(model.coords[dim]) for dim in r_dims))
    parameters = [pt.log(model.register_rv(r, "r", dims=r_dims, default_transform=r_transform(r)))]
    if warped := getattr(evidence.form, "warped", ()):
        model.add_coord("input", warped)
        parameters.append(pm.Normal("warp", 0, WARP_SD, dims=(*dims, "input")))
    if evidence.nugget is None:
        parameters.append(pt.log(pm.HalfCauchy("nugget", 1, dims=dims or None))[..., None])
    return pt.concatenate(parameters, axis=-1)
