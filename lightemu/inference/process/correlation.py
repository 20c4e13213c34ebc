"""The residuals Z = Y − HB of a process of unit variance, given its parameters θ.

The evidence integrates B and Σ out. A declared model keeps them, and so needs Z's own density and draws.
"""

from dataclasses import dataclass, replace

import numpy as np

from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.kronecker import KroneckerEvidence, joined_rates
from lightemu.inference.process.noise_basis import NoiseFactor
from lightemu.inference.process.solver import Conditioned, Solver


@dataclass(frozen=True, eq=False)
class Correlation:
    """Z ~ MN(0, A, Aₜ), factorised. Without `time`, Z's columns are independent."""

    evidence: Evidence
    inputs: Solver
    nugget: float
    noise_factor: NoiseFactor | None
    time: Solver | None = None

    @classmethod
    def at(cls, evidence: Evidence, theta: np.ndarray) -> "Correlation":
        values = evidence.parameters.values(theta)
        if isinstance(evidence, KroneckerEvidence):
            return cls(evidence, *evidence.factors(values))
        return cls(evidence, *evidence.factorised(values))

    def log_density(self, residuals: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """With its gradients in θ and in Z. The solvers are then spent."""
        inputs, time, (runs, columns) = self.inputs, self.time, residuals.shape
        whitened, volume = inputs.whiten(residuals), columns * inputs.log_determinant
        if time:
            whitened, volume = time.whiten(whitened.T).T, volume + runs * time.log_determinant
        value = -(np.vdot(whitened, whitened) + volume + residuals.size * np.log(2 * np.pi)) / 2
        solved = inputs.solve(time.solve(whitened.T).T if time else whitened)
        gradient, by_noise = inputs.gradient(whitened, columns)
        if time:
            gradient = joined_rates(gradient, time.gradient(whitened.T, runs)[0])
        by_theta = self.evidence.in_theta(gradient, by_noise, inputs.values, self.nugget, self.noise_factor)
        return float(value), by_theta, -solved

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Z at the runs, afresh."""
        return self.across_times(self.inputs.colour(rng.standard_normal(self.evidence.outputs.shape)))

    def across_times(self, independent: np.ndarray) -> np.ndarray:
        """Gives independent columns their correlation."""
        return self.time.colour(independent.T).T if self.time else independent

    def given(self, residuals: np.ndarray) -> tuple[Conditioned, np.ndarray]:
        """The process given Z at the runs, and the weights on T that make its mean."""
        process = replace(self.inputs.condition(self.nugget), noise_factor=self.noise_factor)
        return process, process.pooled(self.inputs.solve(self.inputs.whiten(residuals)))
