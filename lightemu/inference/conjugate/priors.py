"""Priors on the coefficients B and the output covariance Σ, as users state them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from lightemu.errors import InputError, listing, require_choice
from lightemu.inference.conjugate.update import Posterior, PriorRows, update
from lightemu.inputs.columns import as_array
from lightemu.numerics.linalg import invert_triangle, squared_norms
from lightemu.storage.stored import Stored

NAMED_PRIORS = ("weak", "jeffreys", "paper")
ALIASED = 1e-8  # as a share of a column's length


@dataclass(frozen=True, eq=False)
class ConjugatePrior(Stored, tag="conjugate-prior"):
    """B | Σ ~ MN(mean, covariance, Σ) and Σ ~ IW(scale, df), in the units of `fit.coefficients()`.

    Parameters
    ----------
    mean : float or array_like
        The prior mean of B. It broadcasts to regressors by outputs.
    covariance : float or array_like
        Ω: a matrix, a diagonal or one number. An infinite diagonal entry makes that coefficient flat.
    scale : float or array_like
        S: a matrix, a diagonal or one number.
    df : float
        Dawid's δ. The prior mean of Σ is S/(δ − 2), and scipy's df is δ + k − 1 for k outputs.
    """

    mean: Any = 0.0
    covariance: Any = np.inf
    scale: Any = 0.0
    df: float = 0.0

    def __post_init__(self) -> None:
        for name in ("mean", "covariance", "scale"):
            if hasattr(getattr(self, name), "iloc"):
                raise InputError(
                    f"The prior {name} is read by position, so its labels would be ignored. "
                    "Put it in the order of fit.coefficients() and pass .to_numpy()."
                )
            array = as_array(f"The prior {name}", getattr(self, name)).copy()
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        if not isinstance(self.df, Real):
            raise InputError(f"The prior df is {self.df!r}; give one number.")
        off_diagonal = (
            self.covariance[~np.eye(*self.covariance.shape, dtype=bool)] if self.covariance.ndim == 2 else 0
        )
        if np.isnan(self.covariance).any() or not np.isfinite(off_diagonal).all():
            raise InputError(
                "The prior covariance must have no NaN, and may be infinite only on its diagonal."
            )
        if not np.isfinite([*self.mean.flat, *self.scale.flat, self.df]).all():
            raise InputError("The prior's mean, scale and df must be finite.")

    def for_outputs(self, count: int, kept: np.ndarray) -> "ConjugatePrior":
        """The marginal prior of some of `count` outputs. Dawid's δ stays as it is."""
        mean = self.mean[:, kept] if self.mean.shape[1:] == (count,) else self.mean
        scale = _square("scale", self.scale, count)[np.ix_(kept, kept)] if self.scale.ndim else self.scale
        return replace(self, mean=mean, scale=scale)


type Prior = str | ConjugatePrior


def check_prior(prior: Prior) -> None:
    if not isinstance(prior, ConjugatePrior):
        require_choice("The prior (unless it is a ConjugatePrior)", prior, NAMED_PRIORS)


def prior_rows(prior: Prior, regressors: int, outputs: int, joint_outputs: int) -> PriorRows:
    """The prior for a model of this size. `joint_outputs` is the order of Σ, or 1 if it is diagonal."""
    check_prior(prior)
    k = joint_outputs
    if isinstance(prior, str):
        # The weak prior takes δ = 0, which makes each output's intervals exact, and Jeffreys's ν.
        df = {"weak": 0, "jeffreys": 1 - k, "paper": -2 * k}[prior]
        return PriorRows.flat(regressors, outputs, df, 0 if prior == "weak" else df + k - 1)
    mean = prior.mean[:, None] if prior.mean.shape == (regressors,) else prior.mean
    try:
        mean = np.broadcast_to(mean, (regressors, outputs))
    except ValueError:
        raise InputError(
            f"The prior mean has shape {prior.mean.shape}; give {regressors} regressors by {outputs} outputs."
        ) from None
    covariance = _square("covariance", prior.covariance, regressors)
    proper = covariance.diagonal() != np.inf
    precision_root = np.zeros((proper.sum(), regressors))
    if proper.any():
        lower = _cholesky("covariance", covariance[np.ix_(proper, proper)])
        precision_root[:, proper] = invert_triangle(lower, lower=True)
    scale_root = np.empty((0, outputs))
    if prior.scale.any():
        scale_root = _cholesky("scale", _square("scale", prior.scale, outputs)).T
    return PriorRows(precision_root, precision_root @ mean, scale_root, prior.df, prior.df + k - 1)


def conjugate_posterior(design: Any, outputs: Any, prior: Prior = "weak") -> Posterior:
    """The posterior of B and Σ in the multivariate regression Y ~ MN(HB, I, Σ).

    Parameters
    ----------
    design, outputs : array_like
        H, runs by regressors, and Y, runs by outputs.
    prior : {"weak", "jeffreys", "paper"} or ConjugatePrior
        The prior on the coefficients and the covariance.

    Returns
    -------
    Posterior
        A matrix-normal inverse-Wishart distribution, as `ConjugateStep` takes.
    """
    design, outputs = as_array("The design", design), as_array("The outputs", outputs)
    if (
        design.ndim != 2
        or outputs.ndim != 2
        or len(design) != len(outputs)
        or 0 in (design.shape[1], outputs.shape[1])
    ):
        raise InputError(
            f"Give two matrices with one row per run, not shapes {design.shape} and {outputs.shape}."
        )
    unusable = ~(np.isfinite(design).all(axis=1) & np.isfinite(outputs).all(axis=1))
    if unusable.any():
        raise InputError(f"Row {listing(np.flatnonzero(unusable))} has a missing or infinite value. Drop it.")
    rows = prior_rows(prior, design.shape[1], outputs.shape[1], outputs.shape[1])
    needed = rows.fewest_runs(df=1e-9)  # Any δ̂ above zero will do, since no variance is needed.
    if len(design) < needed:
        raise InputError(
            f"A proper posterior needs at least {needed} runs under this prior, but there are {len(design)}. "
            "Add runs, use fewer regressors, or give a proper prior."
        )
    lengths = np.sqrt(squared_norms(design) + squared_norms(rows.precision_root))
    with suppress(np.linalg.LinAlgError):
        posterior = update(design, outputs, rows)
        # The diagonal holds one over each column's distance from the span of the earlier ones.
        if (ALIASED * lengths * np.abs(posterior.row_root.diagonal()) < 1).all():
            return posterior
    raise InputError(
        "Some columns of the design are combinations of others. Drop them, or give a proper prior."
    )


def _square(name: str, value: np.ndarray, size: int) -> np.ndarray:
    if value.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"The prior {name} has shape {value.shape}; "
            f"give one number, {size} numbers or a {size} by {size} matrix."
        )
    return value if value.ndim == 2 else np.diag(np.broadcast_to(value, size))


def _cholesky(name: str, matrix: np.ndarray) -> np.ndarray:
    try:
        if np.allclose(matrix, matrix.T, atol=1e-12 * np.abs(matrix).max()):
            return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        pass
    raise InputError(f"The prior {name} must be symmetric and positive definite.")
