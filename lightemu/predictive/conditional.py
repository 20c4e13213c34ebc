"""The predictive law of a conjugate regression, with or without a Gaussian process on its errors.

With regressors H₀ and correlations T to the runs: U = H₀ − T′A⁻¹H, Q = H₀M̂ + T′α and
C = A₀ − T′A⁻¹T + UΩ̂U′, where α = A⁻¹(Y − HM̂). Without a process, T = 0 and A₀ = I.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.process.evidence import Whitened
from lightemu.inference.process.quadratic import squared_lengths
from lightemu.inputs.basis import Basis
from lightemu.kernels.stationary import Kernel, Points
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import (
    invert_triangle,
    pivoted_cholesky,
    solve_lower,
    squared_norms,
    threads_for,
)
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import JointT, Predictive

BLOCK_POINTS = 512  # few enough for their correlations to stay in the processor's cache
MANY_RUNS = 300  # with more, the variance is over three quarters of the work
MOST_ANCHORS = 2_000
ROUNDING = 1e-13  # of a correlation


@dataclass(frozen=True, eq=False)
class Process:
    """What prediction needs of a Gaussian process conditioned on the runs."""

    kernel: Kernel
    nugget: float
    points: Points
    inverse_factor: np.ndarray  # L⁻¹, since multiplying is much faster than solving
    trend_weights: np.ndarray  # A⁻¹H
    weights: np.ndarray  # α

    @classmethod
    def given(cls, runs: Whitened, points: Points) -> "Process":
        weights = [solve_lower(runs.factor, part, transposed=True) for part in (runs.design, runs.residuals)]
        return cls(runs.kernel, runs.nugget, points, invert_triangle(runs.factor, lower=True), *weights)


@dataclass(frozen=True, eq=False)
class _Projection:
    """Q and the pieces of C, at some points."""

    x: np.ndarray
    mean: np.ndarray
    correlations: np.ndarray  # T: runs by points
    trend: np.ndarray  # (U·row_root)′: regressors by points
    own: np.ndarray  # the diagonal of A₀ − T′A⁻¹T


@dataclass(frozen=True, eq=False)
class Conditional(Predictive):
    basis: Basis
    posterior: Posterior  # for the outputs less `offset`
    offset: np.ndarray
    residual_df: float
    flat_sigma: bool
    process: Process | None = None
    independent: bool = False  # whether Σ is diagonal

    @property
    def width(self) -> int:
        return 2 * len(self.offset)

    @property
    def sd_is_dear(self) -> bool:
        return self._run_count > MANY_RUNS

    @property
    def _run_count(self) -> int:
        return len(self.process.points) if self.process else 0

    def _blocks(self, count: int) -> list[slice]:
        width = self._run_count + len(self.posterior.mean) + len(self.basis.space)
        return list(blocks(count, 1, values=BLOCK_POINTS * max(1, 200 // width)))

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Q, H₀ and T. Their cost is linear in the runs, where that of C is quadratic."""
        design, process = self.basis.design(x), self.process
        mean = design @ self.posterior.mean
        if process is None or len(x) == 0:
            correlations = np.empty((self._run_count, len(x)))
        else:
            correlations = process.kernel.between(process.points, process.kernel.form.points(x))
            mean += correlations.T @ process.weights
        mean += self.offset
        return mean, design, correlations

    def _project(self, x: np.ndarray) -> _Projection:
        (mean, design, correlations), process, own = self._locate(x), self.process, np.ones(len(x))
        if process and len(x):
            design = design - correlations.T @ process.trend_weights
            known = squared_lengths(process.inverse_factor, correlations[: len(process.inverse_factor)])
            own = np.maximum(1 - known, 0) + process.nugget
        return _Projection(x, mean, correlations, self.posterior.row_root.T @ design.T, own)

    def mean(self, x: np.ndarray) -> np.ndarray:
        with threads_for(0):
            return np.concatenate([self._locate(x[block])[0] for block in self._blocks(len(x))])

    def marginals(self, x: np.ndarray) -> StudentT:
        mean, variance = np.empty((len(x), len(self.offset))), np.empty(len(x))
        # Blocks alternate between the BLAS of numpy and that of scipy, whose threads would fight.
        with threads_for(0):
            for block in self._blocks(len(x)):
                part = self._project(x[block])
                mean[block], variance[block] = part.mean, part.own + squared_norms(part.trend)
        return _student(mean, variance, self.posterior)

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        law, root = self.marginals(x), self.posterior.scale_root[:, outputs]
        variance, patterns = law.sd[:, outputs] ** 2, []
        if not self.independent and root.any():
            patterns = [(variance.sum(axis=1) / np.vdot(root, root), root)]
        return Moments(law.mean[:, outputs], variance, self.posterior.df, patterns)

    def _own_covariance(self, one: _Projection, other: _Projection) -> np.ndarray:
        """A₀ − T′A⁻¹T between two sets of points, without the nugget."""
        if self.process is None:
            return np.zeros((len(one.x), len(other.x)))
        kernel, inverse = self.process.kernel, self.process.inverse_factor
        covariance = kernel.between(kernel.form.points(one.x), kernel.form.points(other.x))
        whitened = inverse @ one.correlations
        covariance -= whitened.T @ (whitened if other is one else inverse @ other.correlations)
        return covariance

    def _row_covariance(self, part: _Projection) -> np.ndarray:
        """C."""
        covariance = self._own_covariance(part, part)
        np.fill_diagonal(covariance, part.own)
        covariance += part.trend.T @ part.trend
        return covariance

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        variances = self.posterior.scale_diagonal / (self.posterior.df - 2)
        return self._row_covariance(self._project(x)) * (variances @ weights)

    def joint(self, x: np.ndarray) -> JointT | None:
        if self.independent:
            return None
        part = self._project(x)
        covariance = self._row_covariance(part)
        posterior = self.posterior
        return JointT(
            part.mean, covariance, posterior.scale_root, posterior.df, self.residual_df, self.flat_sigma
        )

    def _loadings(self, x: np.ndarray) -> tuple[int, Callable[[slice, _Projection], np.ndarray]]:
        """How many anchors fix the process at all these points, and a block's loadings: anchors by points."""
        chosen = np.random.default_rng(0).choice(len(x), min(len(x), MOST_ANCHORS), replace=False)
        candidates = self._project(x[chosen] if self.process else x[:0])
        # Pivoting stops where the variance left is rounding error, so repeated points are harmless.
        order, factor = pivoted_cholesky(self._own_covariance(candidates, candidates), ROUNDING)
        rank = factor.shape[1]
        if not rank:
            return 0, lambda _, part: np.empty((0, len(part.x)))
        if len(chosen) == len(x):
            row_of_point = np.argsort(chosen[order])
            return rank, lambda block, _: factor.T.take(row_of_point[block], axis=1)
        anchors, root = self._project(candidates.x[order[:rank]]), np.asfortranarray(factor[:rank])
        return rank, lambda _, part: solve_lower(root, self._own_covariance(anchors, part))

    def _row_draws(
        self, x: np.ndarray, columns: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each block's mean and its draws from MN(0, C, I), point by point so that blocks do not matter."""
        anchors, loadings_of = self._loadings(x)
        shared = rng.standard_normal((len(self.posterior.mean) + anchors, columns))
        for block in blocks(len(x), self._run_count + len(shared) + columns):
            part = self._project(x[block])
            loadings = loadings_of(block, part)
            noise = rng.standard_normal((len(part.own), columns))
            noise *= np.sqrt(np.maximum(part.own - squared_norms(loadings), 0))[:, None]
            noise += np.vstack([part.trend, loadings]).T @ shared
            yield block, part.mean, noise

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Exact up to MOST_ANCHORS points. Further points are independent given that many."""
        posterior, outputs = self.posterior, len(self.offset)
        rank = outputs if self.independent else len(posterior.scale_root)
        result, mean = np.empty((draws, len(x), outputs)), np.empty((len(x), outputs))
        for block, block_mean, noise in self._row_draws(x, draws * rank, rng):
            result[:, block, :rank] = noise.reshape(len(noise), draws, rank).swapaxes(0, 1)
            mean[block] = block_mean
        if self.independent:
            result *= posterior.draw_sds(draws, rng)[:, None, :]
        else:
            for batch in blocks(draws, rank * rank, values=1_000_000):
                mixers = posterior.draw_mixers(batch.stop - batch.start, rng)
                for block in blocks(len(x), len(mixers) * outputs):
                    result[batch, block] = result[batch, block, :rank] @ mixers @ posterior.scale_root
        result += mean
        return result

    def combine(self, weights: np.ndarray) -> "Conditional":
        posterior, process = self.posterior, self.process
        if self.independent:
            root = np.sqrt(posterior.scale_diagonal)[:, None] * weights
        else:
            root = posterior.scale_root @ weights
        return replace(
            self,
            posterior=replace(
                posterior, mean=posterior.mean @ weights, scale_root=np.linalg.qr(root, mode="r")
            ),
            offset=self.offset @ weights,
            process=process and replace(process, weights=process.weights @ weights),
            independent=False,
        )

    def user_posterior(self) -> Posterior:
        """The posterior with B in the user's units."""
        matrix = self.basis.to_user_units
        mean = matrix @ self.posterior.mean
        mean[0] += self.offset
        return replace(self.posterior, mean=mean, row_root=matrix @ self.posterior.row_root)

    def coefficients(self) -> tuple[tuple[str, ...], StudentT]:
        posterior = self.user_posterior()
        return self.basis.names, _student(posterior.mean, squared_norms(posterior.row_root.T), posterior)

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT:
        """Each run predicted without its group, given the runs that the law was fitted to.

        With P = A⁻¹ − A⁻¹HΩ̂H′A⁻¹, a group's errors are P⁻¹α and their covariance P⁻¹, on its block of P.
        A run that the others cannot predict, such as the only one at a level, gets NaN.
        """
        posterior, process = self.posterior, self.process
        if process is None:
            design = self.basis.design(x)
            weights, precision = y - self.offset - design @ posterior.mean, np.ones(len(x))
        else:
            design = process.trend_weights
            weights, precision = process.weights, squared_norms(process.inverse_factor)
        trend = design @ posterior.row_root
        remaining = precision - squared_norms(trend.T)
        variance = 1 / np.where(remaining > 1e-9 * precision, remaining, np.nan)
        errors = variance[:, None] * weights
        explained = errors * weights
        sizes = np.bincount(groups)[groups]
        for group in np.unique(groups[sizes > 1]):
            rows = np.flatnonzero(groups == group)
            columns = np.eye(len(rows)) if process is None else process.inverse_factor[:, rows]
            block = columns.T @ columns - trend[rows] @ trend[rows].T
            solvable = np.linalg.eigvalsh(block)[0] > 1e-13 * precision[rows].max()
            covariance = np.linalg.inv(block) if solvable else np.full_like(block, np.nan)
            errors[rows], variance[rows] = covariance @ weights[rows], covariance.diagonal()
            explained[rows] = (errors[rows] * weights[rows]).sum(axis=0)
        df = (posterior.df - sizes)[:, None]
        errors[df[:, 0] <= 2] = np.nan
        df = np.where(df > 2, df, posterior.df)
        scale = np.sqrt(variance[:, None] * np.maximum(posterior.scale_diagonal - explained, 0) / df)
        return StudentT(y - errors, scale, df)


def process_draws(
    process: Process, x: np.ndarray, columns: int, rng: np.random.Generator
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of draws from MN(0, A₀ − T′A⁻¹T, I): the process alone, as if its trend were known."""
    zero, zeros = np.zeros((1, 1)), np.zeros((len(process.points), 1))
    basis, known = Basis(process.kernel.form.space, ()), Posterior(zero, zero, zero, np.inf)
    law = Conditional(
        basis, known, zero[0], np.inf, False, replace(process, trend_weights=zeros, weights=zeros)
    )
    return ((block, noise) for block, _, noise in law._row_draws(x, columns, rng))


def _student(mean: np.ndarray, row_variance: np.ndarray, posterior: Posterior) -> StudentT:
    scale = np.outer(np.sqrt(row_variance), np.sqrt(posterior.scale_diagonal / posterior.df))
    return StudentT(mean, scale, posterior.df)
