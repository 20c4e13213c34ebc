"""The PyMC declaration of a conjugate regression. Importing this imports PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.transforms import CholeskyCovTransform
from scipy import special

from lightemu.inference.conjugate.update import Posterior, PriorRows
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import invert_triangles, squared_norms


def run_coordinate(labels: Sequence[Any]) -> np.ndarray:
    """Labels of one type, or positions where the user's labels repeat."""
    return np.array(labels) if len(set(labels)) == len(labels) else np.arange(len(labels))


def declare_regression(
    design: np.ndarray,
    observed: np.ndarray,
    prior: PriorRows,
    start: Posterior,
    joint: bool,
    terms: Sequence[str],
    outputs: Sequence[str],
    runs: Sequence[Any],
) -> pm.Model:
    """Y ~ MN(HB, I, Σ) with the conjugate prior: `Sigma` if `joint`, else one `sigma` for each output."""
    k = len(outputs)
    coords = {"term": terms, "output": outputs, "run": run_coordinate(runs)}
    with pm.Model(coords=coords | ({"other_output": outputs} if joint else {}), model=None) as model:
        if joint:
            spread = pm.CustomDist(
                "Sigma",
                start.scale_root.T @ start.scale_root / start.df,
                logp=lambda value, _: log_kernel(value, prior.scale_root, prior.df + 2 * k),
                support_point=starting_value,
                signature="(k,k)->(k,k)",
                default_transform=CholeskyCovTransform(k),
                dims=("output", "other_output"),
            )
        else:
            spread = declare_sds(
                np.sqrt(start.scale_diagonal / start.df), prior.df, squared_norms(prior.scale_root)
            )

        def coefficient_logp(value: Any, _: Any, spread: Any) -> Any:
            if not len(prior.precision_root):
                return pt.zeros(())
            return log_kernel(spread, prior.precision_root @ value - prior.target, len(prior.precision_root))

        coefficients = pm.CustomDist(
            "B",
            start.mean,
            spread,
            logp=coefficient_logp,
            support_point=starting_value,
            signature="(m,k),(k,k)->(m,k)" if joint else "(m,k),(k)->(m,k)",
            dims=("term", "output"),
        )
        if joint:
            pm.MvNormal("Y", design @ coefficients, cov=spread, observed=observed, dims=("run", "output"))
        else:
            pm.Normal("Y", design @ coefficients, spread, observed=observed, dims=("run", "output"))
    return model


def declare_sds(start: np.ndarray, df: float | np.ndarray, scales: np.ndarray) -> Any:
    """`sigma` for each output, where σ² ~ IW(scale, df), which may be improper."""
    return pm.CustomDist(
        "sigma",
        start,
        logp=lambda value, _: -(df + 1) * pt.log(value) - scales / (2 * value**2),
        support_point=starting_value,
        default_transform=pm.distributions.transforms.log,
        dims="output",
    )


def starting_value(variable: Any, size: Any, start: Any, *others: Any) -> Any:
    """Each prior's first parameter gives only its shape and where chains start."""
    return start


def log_kernel(spread: Any, rows: Any, power: float) -> Any:
    """log of |Σ|^(−power/2)·exp(−tr(rows·Σ⁻¹·rows′)/2), given Σ or the sds of a diagonal Σ."""
    if spread.ndim == 1:
        return -power * pt.log(spread).sum() - ((rows / spread) ** 2).sum() / 2
    lower = pt.linalg.cholesky(spread)
    value = -power * pt.log(pt.diagonal(lower)).sum()
    if isinstance(rows, np.ndarray) and not len(rows):
        return value
    return value - (pt.linalg.solve_triangular(lower, rows.T, lower=True) ** 2).sum() / 2


def log_likelihood_by_run(
    trace: xr.DataTree, design: np.ndarray, side: np.ndarray | None = None
) -> xr.Dataset:
    """Under each draw, in batches; PyMC would take the draws one by one.

    `side` is runs by outputs: −1 or 1 where a value is censored below or above, and counts by its chance.
    Under a full Σ each output is taken given the earlier ones.
    """
    posterior, observed = trace.children["posterior"].dataset, trace.children["observed_data"].dataset["Y"]
    names = "B", "Sigma" if "Sigma" in posterior else "sigma"
    coefficients, spreads = (posterior[name].values.reshape(-1, *posterior[name].shape[2:]) for name in names)
    values = np.empty((len(coefficients), len(design)))
    for batch in blocks(len(coefficients), observed.size, values=100_000):
        errors, sds = observed.values - design @ coefficients[batch], spreads[batch]
        if sds.ndim == 3:
            upper = np.linalg.cholesky(sds, upper=True)
            scores, sds = errors @ invert_triangles(upper), upper.diagonal(axis1=1, axis2=2)
        else:
            scores = errors / sds[:, None]
        each = -(scores**2) / 2 - np.log(np.sqrt(2 * np.pi) * sds[:, None])
        if side is not None:
            each[:, side != 0] = special.log_ndtr(scores[:, side != 0] * -side[side != 0])
        values[batch] = each.sum(axis=2)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "run": observed["run"]}
    return xr.Dataset({"Y": (tuple(coords), values.reshape(*posterior["B"].shape[:2], -1))}, coords=coords)
