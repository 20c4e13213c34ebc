"""The evidence of a Gaussian process as a function of its kernel, with B and Σ integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from lightemu.inference.conjugate.update import Posterior, PriorRows, evidence_df, log_evidence, update
from lightemu.inference.process.noise_basis import NoiseFactor
from lightemu.inference.process.replicates import Replicates
from lightemu.inference.process.solver import Conditioned, ReplicatedSolver, Solver
from lightemu.inference.process.varying_noise import NoisyParameters, VaryingNoise
from lightemu.inputs.runs import first_at_same_point
from lightemu.kernels.kernel import Kernel
from lightemu.kernels.parameters import Normal, Parameter, Parameters, Prior, Values
from lightemu.numerics.linalg import independent_columns, invert_triangle, squared_norms

# Even odds that the simulator is exact, yet noise as large as the signal is under two sds away.
NUGGET_PRIOR = Normal(-16.0, 10.0, positive=True, reach=23.0)
NUGGET_STARTS = (1e-3, 1e-6, 3e-2)  # to go with moderate, smooth and rough kernels


@dataclass(frozen=True, eq=False)
class Solution:
    """The regression on the runs, solved for one setting of the kernel's parameters."""

    solver: Solver
    nugget: float
    design: np.ndarray  # H, whitened
    residuals: np.ndarray  # Y − HM̂, whitened
    posterior: Posterior
    log_determinant: float  # of A
    noise_factor: NoiseFactor | None = field(default=None, kw_only=True)  # on the nugget, if the noise varies
    # By run: how far a value that stands for a whole tail lies above that tail's end.
    overshoot: np.ndarray | float = field(default=0.0, kw_only=True)

    def conditioned(self) -> Conditioned:
        return replace(self.solver.condition(self.nugget), noise_factor=self.noise_factor)


@dataclass(frozen=True, eq=False)
class Evidence:
    """log p(Y | θ), where θ holds the parameters of the kernel and noise, then any log nugget."""

    kernel: Kernel
    kernel_parameters: tuple[Parameter, ...]  # with any prior of the user's
    x: np.ndarray
    design: np.ndarray
    outputs: np.ndarray
    prior: PriorRows
    joint: bool  # whether Σ is full or diagonal
    nugget: float | None  # None if it is estimated
    jitter: float  # on the diagonal for each run, since rounding in the factor grows with their number
    replicates: Replicates | None = field(default=None, kw_only=True)  # They only save work.
    varying_noise: VaryingNoise | None = field(default=None, kw_only=True)
    nugget_prior: Prior = field(default=NUGGET_PRIOR, kw_only=True)

    @cached_property
    def points(self) -> np.ndarray:
        """The distinct rows of `x`, whose number sets the cost."""
        return self.x[self.replicates.firsts] if self.replicates else self.x

    @cached_property
    def _noise_design(self) -> np.ndarray:
        assert self.varying_noise is not None
        return self.varying_noise.basis.design(self.points)

    @cached_property
    def parameters(self) -> Parameters:
        estimated = Parameter("nugget", ["nugget"], self.nugget_prior, NUGGET_STARTS, "")
        nugget = [estimated] if self.nugget is None else []
        if noise := self.varying_noise:
            return NoisyParameters((*self.kernel_parameters, *noise.parameters, *nugget), noise)
        return Parameters((*self.kernel_parameters, *nugget))

    @cached_property
    def _data(self) -> np.ndarray:
        return np.asfortranarray(np.hstack([self.design, self.outputs]))

    def take(self, rows: np.ndarray) -> Self:
        x = self.x[rows]
        replicates = self.replicates and Replicates.of(first_at_same_point(x))
        return replace(self, x=x, design=self.design[rows], outputs=self.outputs[rows], replicates=replicates)

    def is_informative(self) -> bool:
        """Whether the runs pin down the trend and leave each output something to explain."""
        regressors = self.design.shape[1]
        tolerance = 1e-9 * np.sqrt(squared_norms(self._data))
        if self.joint:
            return len(independent_columns(self._data, tolerance)) == self._data.shape[1]
        design, outputs = np.hsplit(self._data, [regressors])
        if len(independent_columns(design, tolerance[:regressors])) < regressors:
            return False
        return bool(
            (np.sqrt(update(design, outputs, self.prior).scale_diagonal) > tolerance[regressors:]).all()
        )

    def factorised(self, values: dict[str, np.ndarray]) -> tuple[Solver, float, NoiseFactor | None]:
        nugget = values["nugget"].item() if self.nugget is None else self.nugget
        factor = self.varying_noise.factor(values, self._noise_design) if self.varying_noise else None
        noise = nugget * (factor.at_runs if factor else 1.0) + self.jitter * len(self.x)
        given = self.kernel, values, self.points, noise
        return (
            ReplicatedSolver(*given, self.replicates) if self.replicates else Solver(*given),
            nugget,
            factor,
        )

    def solve(self, theta: np.ndarray) -> Solution:
        solver, nugget, factor = self.factorised(self.parameters.values(theta))
        data = solver.whiten(self._data)
        design, outputs = data[:, : self.design.shape[1]], data[:, self.design.shape[1] :]
        posterior = update(design, outputs, self.prior)
        residuals = outputs - design @ posterior.mean
        return Solution(
            solver, nugget, design, residuals, posterior, solver.log_determinant, noise_factor=factor
        )

    def value(self, theta: np.ndarray) -> float:
        try:
            return self._value(self.solve(theta))
        except np.linalg.LinAlgError:
            return -np.inf

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            solution = self.solve(theta)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(theta))
        return self.differentiated(solution)

    def differentiated(self, solution: Solution) -> tuple[float, np.ndarray]:
        """The value and gradient at a solution, whose solver is then spent."""
        values, nugget, factor = solution.solver.values, solution.nugget, solution.noise_factor
        return self._value(solution), self.in_theta(*self._gradient(solution), values, nugget, factor)

    def in_theta(
        self,
        gradient: Values,
        by_noise: np.ndarray,
        values: Values,
        nugget: float,
        factor: NoiseFactor | None,
    ) -> np.ndarray:
        """A gradient in θ, from a solver's in the kernel's parameters and in each point's noise."""
        if self.varying_noise and factor:
            by_noise = by_noise * factor.at_runs
            by_coefficient = nugget * by_noise @ self._noise_design
            gradient = {**gradient, **self.varying_noise.gradient(values, by_coefficient)}
        return self.parameters.joined({**gradient, "nugget": nugget * by_noise.sum(keepdims=True)})

    def _value(self, solution: Solution) -> float:
        return log_evidence(self.prior, solution.posterior, self.joint, solution.log_determinant)

    def _gradient(self, solution: Solution) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """With α = A⁻¹(Y − HM̂), it changes by ½∑ W∘∂A, where W = ν·αŜ⁻¹α′ − k·(A⁻¹ − A⁻¹HΩ̂H′A⁻¹)."""
        posterior, outputs = solution.posterior, self.outputs.shape[1]
        if self.joint:
            standardised = solution.residuals @ invert_triangle(posterior.scale_root)
        else:
            standardised = solution.residuals / np.sqrt(posterior.scale_diagonal)
        errors = np.sqrt(evidence_df(self.prior, posterior)) * standardised
        trend = np.sqrt(outputs) * solution.design @ posterior.row_root
        return solution.solver.gradient(np.hstack([errors, trend]), outputs)
