"""The log likelihood of each run under each draw, for ArviZ's comparisons."""

from typing import TYPE_CHECKING

import numpy as np

from lightemu.likelihoods.gaussian import Gaussian
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import invert_triangles

if TYPE_CHECKING:
    import xarray as xr


def log_likelihood_by_run(trace: "xr.DataTree", design: np.ndarray, likelihood: Gaussian) -> "xr.Dataset":
    """Under each draw, in batches; PyMC would take the draws one by one.

    Under a full Σ each output is taken given the earlier ones.
    """
    import xarray as xr

    posterior, observed = trace.children["posterior"].dataset, trace.children["observed_data"].dataset["Y"]
    names = "B", "Sigma" if "Sigma" in posterior else "sigma"
    coefficients, spreads = (posterior[name].values.reshape(-1, *posterior[name].shape[2:]) for name in names)
    values = np.empty((len(coefficients), len(design)))
    for batch in blocks(len(coefficients), observed.size, values=100_000):
        eta, sds = design @ coefficients[batch], spreads[batch]
        if sds.ndim == 3:
            upper = np.linalg.cholesky(sds, upper=True)
            sds = upper.diagonal(axis1=1, axis2=2)
            eta = observed.values - (observed.values - eta) @ (invert_triangles(upper) * sds[:, None])
        values[batch] = likelihood.log_density(observed.values, eta, sds[:, None]).sum(axis=2)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "run": observed["run"]}
    return xr.Dataset({"Y": (tuple(coords), values.reshape(*posterior["B"].shape[:2], -1))}, coords=coords)
