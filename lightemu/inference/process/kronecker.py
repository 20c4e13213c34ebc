"""The evidence of one Gaussian process over inputs and time, whose correlation is Aₓ⊗Aₜ.

For n runs at k times, data are held as n by k and only the two factors are ever formed.
Aₓ has the nugget on its diagonal. Aₜ is the kernel in time, times exp(−r) between distinct times:
that last r is the jump, the roughness from one time to the next that no smooth kernel follows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from lightemu.inference.conjugate.update import Posterior, PriorRows, evidence_df, log_evidence, update
from lightemu.inference.process.evidence import JITTER_PER_RUN
from lightemu.inputs.basis import Basis
from lightemu.kernels.stationary import Kernel, KernelForm, Points
from lightemu.numerics.linalg import (
    cholesky_in_place,
    independent_columns,
    log_determinant,
    solve_lower,
    squared_norms,
    triangular_factor,
)


@dataclass(frozen=True, eq=False)
class KroneckerForm:
    inputs: KernelForm
    time: KernelForm

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.inputs.names, *self.time.names, f"{self.time.names[0]}[jump]")


@dataclass(frozen=True, eq=False)
class SplitBasis:
    """A polynomial in the inputs and time. Each regressor is a function of the inputs times a power of t."""

    whole: Basis  # over the inputs and then, if there are several times, time
    input_count: int

    @cached_property
    def powers(self) -> np.ndarray:
        return np.array([column.count((self.input_count, 0)) for column in self.whole.columns])

    def input_design(self, x: np.ndarray) -> np.ndarray:
        """Hₓ, points by regressors: the regressors at the time whose own factor is 1."""
        return self.whole.design(np.column_stack([x, np.full(len(x), self.whole.origins[-1] + 0.5)]))

    def time_powers(self, times: np.ndarray) -> np.ndarray:
        """Times by powers. Its columns at `powers` are Hₜ."""
        return self.whole.factor_values(-1, 0, times)[:, None] ** np.arange(self.powers.max() + 1)


@dataclass(frozen=True, eq=False)
class Factor:
    """One side of the Kronecker product, whitened."""

    kernel: Kernel
    root: np.ndarray  # L, with LL′ = Aₓ or Aₜ
    design: np.ndarray  # L⁻¹Hₓ or L⁻¹Hₜ

    def slope_weights(self, residuals: np.ndarray, other: "Factor", omega: np.ndarray) -> np.ndarray:
        """The lower triangle of W, where the evidence changes by ½∑ W∘∂A with this side's A.

        `residuals` are whitened, scaled by √(ν/Ŝ), and have this side along their rows.
        """
        weights = lapack.dpotri(self.root, lower=True)[0]
        solved = solve_lower(self.root, residuals, transposed=True)
        weights = blas.dsyrk(1.0, solved, beta=-len(other.root), c=weights, lower=True, overwrite_c=True)
        trend = solve_lower(self.root, self.design, transposed=True)
        mixed = trend @ (omega * (other.design.T @ other.design))
        return blas.dgemm(1.0, mixed, trend, beta=1.0, c=weights, trans_b=True, overwrite_c=True)


@dataclass(frozen=True, eq=False)
class Solution:
    """The runs under one kernel."""

    inputs: Factor
    time: Factor
    nugget: float
    jump: float
    residuals: np.ndarray  # Lₓ⁻¹(Y − trend)Lₜ⁻′
    posterior: Posterior  # of one output

    def time_correlations(self, times: Points, others: Points) -> np.ndarray:
        """Between distinct times."""
        return np.exp(-self.jump) * self.time.kernel.between(times, others)


def stacked_design(input_design: np.ndarray, time_design: np.ndarray) -> np.ndarray:
    """H, with the rows of each run together."""
    return (input_design[:, None] * time_design).reshape(-1, input_design.shape[1])


@dataclass(frozen=True, eq=False)
class KroneckerEvidence:
    """log p(Y | θ), where θ holds each log r of `form` and then, if it is estimated, the log nugget."""

    form: KroneckerForm
    basis: SplitBasis
    x: np.ndarray
    times: np.ndarray  # encoded
    outputs: np.ndarray  # runs by times
    prior: PriorRows
    nugget: float | None  # None if it is estimated

    @property
    def size(self) -> int:
        return len(self.form.names) + (self.nugget is None)

    @cached_property
    def points(self) -> Points:
        return self.form.inputs.points(self.x)

    @cached_property
    def time_points(self) -> Points:
        return self.form.time.points(self.times[:, None])

    @cached_property
    def design(self) -> np.ndarray:
        return self.basis.input_design(self.x)

    @cached_property
    def time_design(self) -> np.ndarray:
        return self.basis.time_powers(self.times)[:, self.basis.powers]

    def take(self, rows: np.ndarray) -> "KroneckerEvidence":
        return replace(self, x=self.x[rows], outputs=self.outputs[rows])

    def is_informative(self) -> bool:
        """Whether the runs pin down the trend and leave something to explain."""
        data = np.column_stack([stacked_design(self.design, self.time_design), self.outputs.ravel()])
        data = triangular_factor(data)
        return len(independent_columns(data, 1e-9 * np.sqrt(squared_norms(data)))) == data.shape[1]

    def solve(self, theta: np.ndarray) -> Solution:
        values, count = np.exp(theta), len(self.form.inputs.names)
        nugget, jump = values[-1] if self.nugget is None else self.nugget, values[count + 1]
        kernel = Kernel(self.form.inputs, values[:count])
        root = cholesky_in_place(kernel.among(self.points, nugget + JITTER_PER_RUN * len(self.x)))
        inputs = Factor(kernel, root, solve_lower(root, self.design))

        kernel = Kernel(self.form.time, values[count : count + 1])
        among_times = np.exp(-jump) * kernel.between(self.time_points, self.time_points)
        np.fill_diagonal(among_times, 1 + JITTER_PER_RUN * len(self.times))
        root = cholesky_in_place(among_times.T)
        time = Factor(kernel, root, solve_lower(root, self.time_design))

        outputs = solve_lower(time.root, solve_lower(inputs.root, self.outputs).T).T
        posterior = update(stacked_design(inputs.design, time.design), outputs.reshape(-1, 1), self.prior)
        residuals = outputs - (inputs.design * posterior.mean.T) @ time.design.T
        return Solution(inputs, time, nugget, jump, residuals, posterior)

    def value(self, theta: np.ndarray) -> float:
        try:
            return self._value(self.solve(theta))
        except np.linalg.LinAlgError:
            return -np.inf

    def _value(self, solved: Solution) -> float:
        runs, times = self.outputs.shape
        volume = times * log_determinant(solved.inputs.root) + runs * log_determinant(solved.time.root)
        return log_evidence(self.prior, solved.posterior, False, volume)

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            solved = self.solve(theta)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(self.size)
        inputs, time, posterior = solved.inputs, solved.time, solved.posterior
        residuals = solved.residuals * np.sqrt(evidence_df(self.prior, posterior) / posterior.scale_diagonal)
        omega = posterior.row_root @ posterior.row_root.T
        by_run = inputs.slope_weights(residuals, time, omega)
        by_time = time.slope_weights(residuals.T, inputs, omega)
        between_times = np.tril(solved.time_correlations(self.time_points, self.time_points), -1)
        gradient = np.r_[
            inputs.kernel.gradient(self.points, by_run),
            np.exp(-solved.jump) * time.kernel.gradient(self.time_points, by_time),
            -solved.jump * np.einsum("ij,ij->", by_time, between_times),
            solved.nugget * by_run.trace() / 2,
        ]
        return self._value(solved), gradient[: self.size]
