"""The PyMC declaration of a conjugate regression. Importing this imports PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform

from lightemu.inference.conjugate.update import Posterior, PriorRows
from lightemu.numerics.linalg import squared_norms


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
