"""The evidence of a Gaussian process as a function of its kernel, with B and Σ integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy.linalg import blas, lapack

from lightemu.inference.conjugate.update import Posterior, PriorRows, evidence_df, log_evidence, update
from lightemu.kernels.stationary import Kernel, KernelForm, Points
from lightemu.numerics.linalg import (
    cholesky_in_place,
    independent_columns,
    invert_triangle,
    log_determinant,
    solve_lower,
    squared_norms,
)

# Rounding in the Cholesky factor grows with the number of runs, so the jitter that hides it does too.
# Saved fits are rebuilt with it, so changing it changes the file format.
JITTER_PER_RUN = 5e-14


class NamedParameters(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...


class KernelEvidence(Protocol):
    """What finding the mode and sampling need of a model. `Evidence` describes the members."""

    @property
    def form(self) -> NamedParameters: ...
    @property
    def x(self) -> np.ndarray: ...
    @property
    def design(self) -> np.ndarray: ...
    @property
    def outputs(self) -> np.ndarray: ...
    @property
    def nugget(self) -> float | None: ...
    @property
    def size(self) -> int: ...
    def take(self, rows: np.ndarray) -> Self: ...
    def is_informative(self) -> bool: ...
    def value(self, theta: np.ndarray) -> float: ...

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]: ...


def warp_part(evidence: KernelEvidence) -> slice:
    """Where θ holds the warps."""
    return slice(len(evidence.form.names), evidence.size - (evidence.nugget is None))


def theta_draws(trace: Any) -> np.ndarray:
    """Chains by draws by the shape of θ."""
    posterior = trace["posterior"]
    parts = [np.log(posterior["r"].values)]
    parts += [posterior["warp"].values] if "warp" in posterior else []
    parts += [np.log(posterior["nugget"].values)[..., None]] if "nugget" in posterior else []
    return np.concatenate(parts, axis=-1)


@dataclass(frozen=True, eq=False)
class Whitened:
    """The runs under one kernel, multiplied by L⁻¹ where A = LL′."""

    kernel: Kernel
    nugget: float
    factor: np.ndarray  # L
    design: np.ndarray  # L⁻¹H
    residuals: np.ndarray  # L⁻¹(Y − HM̂)
    posterior: Posterior


@dataclass(frozen=True, eq=False)
class Evidence:
    """log p(Y | θ), where θ holds each log r, any warps, and the log nugget if it is estimated."""

    form: KernelForm
    x: np.ndarray
    design: np.ndarray
    outputs: np.ndarray
    prior: PriorRows
    joint: bool  # whether Σ is full or diagonal
    nugget: float | None  # None if it is estimated

    @property
    def size(self) -> int:
        return len(self.form.names) + len(self.form.warped) + (self.nugget is None)

    @cached_property
    def points(self) -> Points:
        return self.form.points(self.x)

    @cached_property
    def _data(self) -> np.ndarray:
        return np.asfortranarray(np.hstack([self.design, self.outputs]))

    def take(self, rows: np.ndarray) -> "Evidence":
        return replace(self, x=self.x[rows], design=self.design[rows], outputs=self.outputs[rows])

    def is_informative(self) -> bool:
        """Whether the runs pin down the trend and leave each output something to explain."""
        regressors = self.design.shape[1]
        tolerance = 1e-9 * np.sqrt(squared_norms(self._data))
        if self.joint:
            return len(independent_columns(self._data, tolerance)) == self._data.shape[1]
        if len(independent_columns(self.design, tolerance[:regressors])) < regressors:
            return False
        left = update(self.design, self.outputs, self.prior).scale_diagonal
        return bool((np.sqrt(left) > tolerance[regressors:]).all())

    def whiten(self, theta: np.ndarray) -> Whitened:
        values = np.exp(theta)
        kernel = Kernel(self.form, values[: len(self.form.names)], theta[warp_part(self)])
        nugget = values[-1] if self.nugget is None else self.nugget
        factor = cholesky_in_place(kernel.among(self.points, nugget + JITTER_PER_RUN * len(self.x)))
        data = solve_lower(factor, self._data)
        design, outputs = data[:, : self.design.shape[1]], data[:, self.design.shape[1] :]
        posterior = update(design, outputs, self.prior)
        return Whitened(kernel, nugget, factor, design, outputs - design @ posterior.mean, posterior)

    def value(self, theta: np.ndarray) -> float:
        try:
            return self._value(self.whiten(theta))
        except np.linalg.LinAlgError:
            return -np.inf

    def _value(self, runs: Whitened) -> float:
        return log_evidence(self.prior, runs.posterior, self.joint, log_determinant(runs.factor))

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The gradient is ½∑ W∘∂A for one matrix W, so no array of runs by runs by parameters is needed.

        W = ν·αŜ⁻¹α′ − k·(A⁻¹ − A⁻¹HΩ̂H′A⁻¹), with α = A⁻¹(Y − HM̂).
        """
        try:
            runs = self.whiten(theta)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(self.size)
        value, posterior, outputs = self._value(runs), runs.posterior, self.outputs.shape[1]
        if self.joint:
            standardised = runs.residuals @ invert_triangle(posterior.scale_root)
        else:
            standardised = runs.residuals / np.sqrt(posterior.scale_diagonal)
        nu = evidence_df(self.prior, posterior)
        low_rank = np.hstack(
            [np.sqrt(nu) * standardised, np.sqrt(outputs) * runs.design @ posterior.row_root]
        )
        low_rank = solve_lower(runs.factor, low_rank, transposed=True)
        inverse = lapack.dpotri(runs.factor, lower=True, overwrite_c=True)[0]
        weights = blas.dsyrk(1.0, low_rank, beta=-outputs, c=inverse, lower=True, overwrite_c=True)
        gradient = runs.kernel.gradient(self.points, weights)
        if self.nugget is None:
            gradient = np.append(gradient, runs.nugget * weights.trace() / 2)
        return value, gradient
