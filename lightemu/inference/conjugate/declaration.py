"""The PyMC declaration of a conjugate regression. Importing this imports PyMC."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform

from lightemu.errors import InputError
from lightemu.inference.conjugate.update import Posterior, PriorRows
from lightemu.inference.conjugate.whitening import Whitening
from lightemu.inference.object_mode import declare_custom
from lightemu.numerics.linalg import squared_norms


def run_coordinate(labels: Sequence[Any]) -> np.ndarray:
    """Labels of one type, or positions where the user's labels repeat."""
    return np.array(labels) if len(set(labels)) == len(labels) else np.arange(len(labels))


def open_regression(terms: Sequence[str], outputs: Sequence[str]) -> pm.Model:
    return pm.Model(coords={"term": terms, "output": outputs}, model=None)


def rows_of(y: np.ndarray, labels: Sequence[Any], x: np.ndarray | None = None) -> dict[str, Any]:
    """The data and dims of `Y` in the open model: the runs, or else zeros that stand in at the points `x`."""
    pm.modelcontext(None).add_coord("run", run_coordinate(labels) if x is None else np.arange(len(x)))
    return {
        "observed": y if x is None else np.zeros((len(x), y.shape[1]), y.dtype),
        "dims": ("run", "output"),
    }


def declare_normal(mean: Any, spread: Any, **observed: Any) -> Any:
    """`Y` with independent rows, given Σ or the sds of a diagonal Σ."""
    if spread.ndim == 2:
        return pm.MvNormal("Y", mean, cov=spread, **observed)
    return pm.Normal("Y", mean, spread, **observed)


def declare_conjugate_prior(
    prior: PriorRows,
    start: Posterior,
    joint: bool,
    dims: tuple[str, ...] = ("output",),
    whitened: bool = False,
) -> tuple[Any, Any]:
    """`B` and its spread, in an open model with the coordinates `term` and `output`.

    The spread is `Sigma` if `joint`, or else `sigma`. Chains start at the centre of `start`.
    `dims` replaces `output` for a diagonal Σ. With none, `B` is a vector and `sigma` a number.
    If `whitened`, samplers see `B` in the coordinates that make `start` a standard normal.
    """
    columns = slice(None) if dims else 0
    if joint:
        spread = declare_covariance(start.scale_root.T @ start.scale_root / start.df, prior)
    else:
        sds = np.sqrt(start.scale_diagonal / start.df)
        spread = declare_sds(sds[columns], prior.df, squared_norms(prior.scale_root)[columns], dims)

    def logp(value: Any, spread: Any) -> Any:
        if not len(prior.precision_root):
            return pt.zeros(())
        return log_kernel(
            spread, prior.precision_root @ value - prior.target[:, columns], len(prior.precision_root)
        )

    def draw(rng: np.random.Generator, spread: np.ndarray) -> np.ndarray:
        return draw_coefficients(prior, np.atleast_1d(spread), rng)[:, columns]

    start = replace(start, mean=start.mean[:, columns])
    whitening = Whitening.of_posterior(start) if whitened else None
    return declare_coefficients(start.mean, spread, logp, draw, dims, whitening), spread


def declare_coefficients(
    start: np.ndarray,
    spread: Any,
    logp: Callable[..., Any],
    draw: Callable[..., np.ndarray],
    dims: tuple[str, ...] = ("output",),
    whitening: Whitening | None = None,
) -> Any:
    """`B` given the spread, from `logp(value, spread)` and `draw(rng, spread)`."""
    return declare_custom(
        "B",
        start,
        spread,
        logp=lambda value, _, spread: logp(value, spread),
        random=lambda _, spread, rng, size: draw(rng, spread),
        support_point=starting_value,
        default_transform=whitening,
        signature=("(m),()->(m)", "(m,k),(k)->(m,k)", "(m,k),(k,k)->(m,k)")[spread.ndim],
        dims=("term", *dims),
    )


def declare_covariance(start: np.ndarray, prior: PriorRows) -> Any:
    """`Sigma` ~ IW(S, δ), which may be improper."""
    model, k = pm.modelcontext(None), len(start)
    model.add_coord("other_output", model.coords["output"])

    def draw(_: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        if not prior.has_scale or prior.df <= 0:
            refuse_improper()
        alone = Posterior(np.empty((0, k)), np.empty((0, 0)), prior.scale_root, prior.df)
        (root,) = alone.for_outputs(np.arange(k)).draw(1, rng)[1]
        return root.T @ root

    return declare_custom(
        "Sigma",
        start,
        logp=lambda value, _: log_kernel(value, prior.scale_root, prior.df + 2 * k),
        random=draw,
        support_point=starting_value,
        signature="(k,k)->(k,k)",
        default_transform=CholeskyCovTransform(k),
        dims=("output", "other_output"),
    )


def declare_sds(
    start: np.ndarray, df: float | np.ndarray, scales: np.ndarray, dims: tuple[str, ...] = ("output",)
) -> Any:
    """`sigma` for each output, where σ² ~ IW(scale, df), which may be improper."""

    def draw(_: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        if np.min(df) <= 0 or np.min(scales) <= 0:
            refuse_improper()
        return np.sqrt(scales / rng.chisquare(df, size or np.shape(start)))

    return declare_custom(
        "sigma",
        start,
        logp=lambda value, _: -(df + 1) * pt.log(value) - scales / (2 * value**2),
        random=draw,
        support_point=starting_value,
        default_transform=pm.distributions.transforms.log,
        dims=dims or None,
    )


def draw_coefficients(prior: PriorRows, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw of B from its prior, given Σ or the sds of a diagonal Σ."""
    if prior.flat_count:
        refuse_improper()
    noise = rng.standard_normal(prior.target.shape)
    noise = noise * spread if spread.ndim == 1 else noise @ np.linalg.cholesky(spread).T
    return np.linalg.solve(prior.precision_root, prior.target + noise)


def refuse_improper() -> NoReturn:
    raise InputError(
        "The prior is improper, so nothing can be drawn from it. Fit with "
        "prior=ConjugatePrior(...), giving a finite covariance and a positive scale and df."
    )


def starting_value(variable: Any, size: Any, start: Any, *others: Any) -> Any:
    """Each prior's first parameter gives only its shape and where chains start."""
    return start


def log_kernel(spread: Any, rows: Any, power: float) -> Any:
    """log of |Σ|^(−power/2)·exp(−tr(rows·Σ⁻¹·rows′)/2), given Σ or the sds of a diagonal Σ."""
    if spread.ndim < 2:
        return -power * pt.log(spread).sum() - ((rows / spread) ** 2).sum() / 2
    lower = pt.linalg.cholesky(spread)
    value = -power * pt.log(pt.diagonal(lower)).sum()
    if isinstance(rows, np.ndarray) and not len(rows):
        return value
    return value - (pt.linalg.solve_triangular(lower, rows.T, lower=True) ** 2).sum() / 2
