"""A kernel and a noise diagonal over some runs, factorised: A = LL′.

Nothing outside this file sees L or its inverse.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, lapack

from lightemu.inference.process.noise_basis import NoiseFactor
from lightemu.inference.process.replicates import Replicates
from lightemu.kernels.kernel import Kernel
from lightemu.kernels.parameters import Values
from lightemu.numerics.linalg import (
    cholesky_in_place,
    invert_triangle,
    log_determinant,
    solve_lower,
    squared_norms,
)


class Solver:
    """`noise` is one variance or one for each run, as a share of the process's."""

    def __init__(self, kernel: Kernel, values: Values, x: np.ndarray, noise: float | np.ndarray) -> None:
        self.kernel, self.values, self.x = kernel, values, x
        matrix = kernel.among(values, x)
        matrix.flat[:: len(x) + 1] += noise
        self._factor = cholesky_in_place(matrix)

    @property
    def log_determinant(self) -> float:
        return log_determinant(self._factor)

    def whiten(self, matrix: np.ndarray) -> np.ndarray:
        """L⁻¹M: the matrix M whitened by the Cholesky factor of the runs' correlation matrix."""
        return solve_lower(self._factor, matrix)

    def colour(self, whitened: np.ndarray) -> np.ndarray:
        """LM, which undoes `whiten`."""
        return blas.dtrmm(1.0, self._factor, whitened, lower=True)

    def solve(self, whitened: np.ndarray) -> np.ndarray:
        """A⁻¹M, given L⁻¹M."""
        return solve_lower(self._factor, whitened, transposed=True)

    def root(self, rows: np.ndarray) -> np.ndarray:
        """Those runs' own columns of A, whitened, as rows."""
        return self._factor[rows]

    def gradient(self, whitened: np.ndarray, power: float) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Of −(tr(M′A⁻¹M) + power·log|A|)/2, given L⁻¹M: in the kernel's parameters, and in each run's noise.

        It is ½∑ W∘∂A for one matrix W, so no array of runs by runs by parameters is needed.
        W takes the place of L, so the solver is spent.
        """
        solved = solve_lower(self._factor, whitened, transposed=True)
        inverse = lapack.dpotri(vars(self).pop("_factor"), lower=True, overwrite_c=True)[0]
        weights = blas.dsyrk(1.0, solved, beta=-power, c=inverse, lower=True, overwrite_c=True)
        return self.kernel.gradient(self.values, self.x, weights), weights.diagonal() / 2

    def condition(self, noise: float) -> "Conditioned":
        """For predicting new runs that have this much noise."""
        return Conditioned(self.kernel, self.values, self.x, noise, invert_triangle(self._factor, lower=True))


class ReplicatedSolver(Solver):
    """The same algebra at the cost of the distinct points (Binois, Gramacy and Ludkovski 2018).

    The means at those points have the noise over their counts, and the contrasts about them are pure noise.
    `x`, `noise` and the gradient in the noise go by point. Matrices still have a row for each run.
    """

    def __init__(
        self, kernel: Kernel, values: Values, x: np.ndarray, noise: float | np.ndarray, replicates: Replicates
    ) -> None:
        super().__init__(kernel, values, x, noise / replicates.counts)
        self._replicates, self._noise = replicates, np.full(len(x), noise)
        self._sds = np.sqrt(self._noise)[replicates.points, None]

    @property
    def log_determinant(self) -> float:
        counts = self._replicates.counts
        return super().log_determinant + float(np.log(counts).sum() + (counts - 1) @ np.log(self._noise))

    def whiten(self, matrix: np.ndarray) -> np.ndarray:
        replicates = self._replicates
        reflected = replicates.reflect(matrix)
        whitened = reflected / self._sds
        whitened[replicates.firsts] = super().whiten(reflected[replicates.firsts] / replicates.roots)
        return whitened

    def colour(self, whitened: np.ndarray) -> np.ndarray:
        replicates, reflected = self._replicates, whitened * self._sds
        reflected[replicates.firsts] = super().colour(whitened[replicates.firsts]) * replicates.roots
        return replicates.reflect(reflected)

    def solve(self, whitened: np.ndarray) -> np.ndarray:
        replicates, solved = self._replicates, whitened / self._sds
        solved[replicates.firsts] = super().solve(whitened[replicates.firsts]) / replicates.roots
        return replicates.reflect(solved)

    def gradient(self, whitened: np.ndarray, power: float) -> tuple[dict[str, np.ndarray], np.ndarray]:
        replicates, excess = self._replicates, squared_norms(whitened.T) - power
        by_kernel, by_mean = super().gradient(whitened[replicates.firsts], power)
        excess[replicates.firsts] = 0
        return by_kernel, by_mean / replicates.counts + replicates.sums(excess) / (2 * self._noise)

    def condition(self, noise: float) -> "Conditioned":
        return ReplicatedConditioned(
            **vars(super().condition(noise)), replicates=self._replicates, run_noise=self._noise
        )


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A process of unit variance, given its runs. T is their correlations with new points: runs by points."""

    kernel: Kernel
    values: Values
    x: np.ndarray
    noise: float
    _inverse_factor: np.ndarray  # L⁻¹, since multiplying is much faster than solving
    noise_factor: NoiseFactor | None = None  # on `noise`, if that varies

    def __len__(self) -> int:
        return len(self.x)

    def noise_at(self, x: np.ndarray) -> np.ndarray | float:
        """Of a new run at each point."""
        return self.noise * self.noise_factor(x) if self.noise_factor else self.noise

    def pooled(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the runs, as weights on the rows of T."""
        return weights

    def correlations(self, x: np.ndarray) -> np.ndarray:
        """T, the correlations between the runs and the points `x`: runs by points."""
        return self.kernel.between(self.values, self.x, x)

    def prior(self, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A₀, the prior correlations between `x` and `others`, without the noise."""
        return self.kernel.between(self.values, x, others)

    def explained(self, correlations: np.ndarray) -> np.ndarray:
        """The prior variance that the runs explain at each point: the diagonal of T′A⁻¹T."""
        inverse = self._inverse_factor
        return squared_norms(
            blas.dtrmm(1.0, inverse, correlations[: len(inverse)].T, side=1, trans_a=True, lower=True).T
        )

    def explained_between(self, correlations: np.ndarray, others: np.ndarray) -> np.ndarray:
        """T′A⁻¹T, between two sets of points."""
        whitened = self._inverse_factor @ correlations[: len(self._inverse_factor)]
        return whitened.T @ (
            whitened if others is correlations else self._inverse_factor @ others[: len(whitened)]
        )

    def given_first(self, count: int) -> "Conditioned":
        """With the variances that only the first runs leave, which are no smaller and are cheaper."""
        return replace(self, _inverse_factor=np.asfortranarray(self._inverse_factor[:count, :count]))

    def precision(self, rows: np.ndarray) -> np.ndarray:
        """The block of A⁻¹ for some runs, which is all that leaving them out needs."""
        columns = self._inverse_factor[:, rows]
        return columns.T @ columns

    def precisions(self) -> np.ndarray:
        """Each run's precision given the others: the diagonal of A⁻¹."""
        return squared_norms(self._inverse_factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplicatedConditioned(Conditioned):
    """`x`, L and the rows of T are those of the distinct points."""

    replicates: Replicates
    run_noise: np.ndarray  # at each point

    def pooled(self, weights: np.ndarray) -> np.ndarray:
        return self.replicates.sums(weights)

    def precision(self, rows: np.ndarray) -> np.ndarray:
        points = self.replicates.points[rows]
        (distinct, at), counts = np.unique(points, return_inverse=True), self.replicates.counts[points]
        of_means = super().precision(distinct)[np.ix_(at, at)] / np.outer(counts, counts)
        return of_means + (np.eye(len(rows)) - (at[:, None] == at) / counts) / self.run_noise[points]

    def precisions(self) -> np.ndarray:
        counts = self.replicates.counts
        return (super().precisions() / counts**2 + (1 - 1 / counts) / self.run_noise)[self.replicates.points]
