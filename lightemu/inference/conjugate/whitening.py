"""The coordinates in which PyMC's samplers see the coefficients. Importing this imports PyMC.

In the user's units the coefficients differ in size by many orders and are all but collinear, which NUTS's
diagonal metric cannot undo. A transform changes what a sampler sees, and leaves the model as it is.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import linalg

from lightemu.inference.conjugate.update import Posterior


def by_output(matrices: Any, values: Any, shared: bool) -> Any:
    """Each column of `values` times its own matrix, or times the only one. For arrays and tensors alike."""
    return matrices[0] @ values if shared else (matrices * values.T[:, None, :]).sum(axis=2).T


class Whitening(Transform):
    """B = centre + root·z·sd for each output, where z has nearly a standard normal posterior.

    `roots` holds a matrix for each output, or one for them all. It maps arrays as well as tensors.
    """

    name = "whitened"
    ndim_supp = 2

    def __init__(self, centre: np.ndarray, roots: np.ndarray, sds: np.ndarray) -> None:
        self.centre, self.roots, self.sds = centre, roots, sds
        self.inverses = np.linalg.inv(roots)
        self.log_volume = len(sds) * np.linalg.slogdet(roots)[1].mean() + len(centre) * np.log(sds).sum()

    @classmethod
    def of_posterior(cls, posterior: Posterior) -> "Whitening":
        return cls(posterior.mean, posterior.row_root[None], np.sqrt(posterior.scale_diagonal / posterior.df))

    @classmethod
    def at_mode(cls, modes: np.ndarray, roots: np.ndarray, to_user: np.ndarray) -> "Whitening":
        """From each output's mode of (β, log σ), and a root of the covariance there."""
        sds = np.exp(modes[:, -1])
        triangles = np.array([linalg.rq(root[:-1], mode="economic")[0] for root in roots])
        return cls(to_user @ modes[:, :-1].T, to_user @ triangles / sds[:, None, None], sds)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return by_output(self.inverses, value - self.centre, len(self.roots) == 1) / self.sds

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.centre + by_output(self.roots, value * self.sds, len(self.roots) == 1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.as_tensor(self.log_volume)


def whitening_of(variable: Any, model: pm.Model) -> Whitening | None:
    transform = model.rvs_to_transforms.get(variable)
    return transform if isinstance(transform, Whitening) else None


def transform_names(variables: Any, model: pm.Model) -> list[str | None]:
    """For a step to check. A whitening counts as none, since steps apply it themselves."""
    names = [getattr(model.rvs_to_transforms.get(variable), "name", None) for variable in variables]
    return [None if name == Whitening.name else name for name in names]
