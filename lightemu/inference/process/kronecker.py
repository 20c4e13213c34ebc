"""The evidence of one Gaussian process over inputs and time, whose correlation is Aₓ⊗Aₜ.

For n runs at k times, data are held as n by k and only the two factors are ever formed.
Aₓ has the nugget on its diagonal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inference.conjugate.update import evidence_df, update
from lightemu.inference.process.evidence import Evidence, Solution
from lightemu.inference.process.noise_basis import NoiseFactor
from lightemu.inference.process.solver import Solver
from lightemu.inputs.basis import Basis
from lightemu.kernels.kernel import Kernel
from lightemu.numerics.linalg import triangular_factor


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
class KroneckerSolution(Solution):
    """`solver` and `design` are those of the inputs. The residuals are whitened on both sides."""

    time: Solver
    time_design: np.ndarray  # Hₜ, whitened


def stacked_design(input_design: np.ndarray, time_design: np.ndarray) -> np.ndarray:
    """H, with the rows of each run together."""
    return (input_design[:, None] * time_design).reshape(-1, input_design.shape[1])


@dataclass(frozen=True, eq=False)
class KroneckerEvidence(Evidence):
    """`design` is Hₓ, and `outputs` runs by times. The r of `time_kernel` follow those of `kernel`."""

    time_kernel: Kernel
    basis: SplitBasis
    times: np.ndarray  # encoded

    @cached_property
    def _time_design(self) -> np.ndarray:
        return self.basis.time_powers(self.times)[:, self.basis.powers]

    @cached_property
    def _data(self) -> np.ndarray:
        stacked = np.column_stack([stacked_design(self.design, self._time_design), self.outputs.ravel()])
        return triangular_factor(stacked)

    def factors(self, values: dict[str, np.ndarray]) -> tuple[Solver, float, NoiseFactor | None, Solver]:
        """What `factorised` gives for the inputs, then the solver over the times."""
        (own,) = self.time_kernel.parameters
        rates, time_rates = np.split(values["r"], [-len(own.labels)])
        time = Solver(self.time_kernel, {"r": time_rates}, self.times[:, None], self.jitter * len(self.times))
        return *self.factorised(values | {"r": rates}), time

    def solve(self, theta: np.ndarray) -> KroneckerSolution:
        inputs, nugget, factor, time = self.factors(self.parameters.values(theta))
        design, time_design = inputs.whiten(self.design), time.whiten(self._time_design)
        outputs = time.whiten(inputs.whiten(self.outputs).T).T
        posterior = update(stacked_design(design, time_design), outputs.reshape(-1, 1), self.prior)
        residuals = outputs - (design * posterior.mean.T) @ time_design.T
        volume = len(self.times) * inputs.log_determinant + len(self.x) * time.log_determinant
        return KroneckerSolution(
            inputs, nugget, design, residuals, posterior, volume, time, time_design, noise_factor=factor
        )

    def _gradient(self, solution: Solution) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each side sees the other's rows as so many independent outputs."""
        assert isinstance(solution, KroneckerSolution)
        posterior = solution.posterior
        errors = solution.residuals * np.sqrt(evidence_df(self.prior, posterior) / posterior.scale_diagonal)
        omega = posterior.row_root @ posterior.row_root.T

        def whitened(errors: np.ndarray, design: np.ndarray, other: np.ndarray) -> np.ndarray:
            values, vectors = np.linalg.eigh(omega * (other.T @ other))
            return np.hstack([errors, design @ (vectors * np.sqrt(np.maximum(values, 0)))])

        design, time_design = solution.design, solution.time_design
        gradient, by_noise = solution.solver.gradient(whitened(errors, design, time_design), len(self.times))
        by_time, _ = solution.time.gradient(whitened(errors.T, time_design, design), len(self.x))
        return joined_rates(gradient, by_time), by_noise


def joined_rates(by_inputs: dict[str, np.ndarray], by_time: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The gradients in the two kernels' parameters, as one."""
    return by_inputs | {"r": np.r_[by_inputs.get("r", []), by_time["r"]]}
