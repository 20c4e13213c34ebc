"""The log likelihood of each run under each draw, for ArviZ's comparisons."""

from typing import TYPE_CHECKING

import numpy as np

from lightemu.likelihoods.likelihood import Likelihood
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import invert_triangles

if TYPE_CHECKING:
    import xarray as xr

NEGLIGIBLE = 1e-300  # as a log probability; PSIS tells values apart only if they differ by 2e-308


def break_ties(trace: "xr.DataTree") -> None:
    """Far beyond a limit, a run's log probability is zero under every draw, which ArviZ refuses."""
    if "log_likelihood" not in trace.children:
        return
    group = trace["log_likelihood"].to_dataset()
    values = group["Y"].values
    if (certain := (np.abs(values) < NEGLIGIBLE).all(axis=(0, 1))).any():
        steps = 1.0 + np.arange(values[..., 0].size).reshape(*values.shape[:2], 1)
        trace["log_likelihood"] = group.copy(data={"Y": np.where(certain, -NEGLIGIBLE * steps, values)})


def log_likelihood_by_run(
    trace: "xr.DataTree", design: np.ndarray, likelihood: Likelihood, owners: np.ndarray | None = None
) -> "xr.Dataset":
    """Under each draw, in batches; PyMC would take the draws one by one.

    Under a full Σ each output is taken given the earlier ones. Where a run has many rows, which lie
    together, `owners` holds the position of each row's run.
    """
    import xarray as xr

    posterior, observed = trace.children["posterior"].dataset, trace.children["observed_data"].dataset["Y"]
    y, coefficients = observed.values, np.concatenate(posterior["B"].values)
    if name := "Sigma" if "Sigma" in posterior else likelihood.parameter:
        parameters = np.concatenate(posterior[name].values)
    else:
        parameters = np.broadcast_to(likelihood.known, coefficients[:, 0].shape)
    runs, starts = (observed["run"], None) if owners is None else np.unique(owners, return_index=True)
    values = np.empty((len(coefficients), len(runs)))
    for batch in blocks(len(coefficients), y.size, values=100_000):
        eta, own = design @ coefficients[batch], parameters[batch]
        if own.ndim == 3:
            upper = np.linalg.cholesky(own, upper=True)
            own = upper.diagonal(axis1=1, axis2=2)
            eta = y - (y - eta) @ (invert_triangles(upper) * own[:, None])
        by_row = likelihood.log_density(y, eta, own[:, None]).sum(axis=2)
        values[batch] = by_row if starts is None else np.add.reduceat(by_row, starts, axis=1)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "run": runs}
    return xr.Dataset({"Y": (tuple(coords), values.reshape(*posterior["B"].shape[:2], -1))}, coords=coords)
