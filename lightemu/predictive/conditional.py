"""The leaf of a predictive distribution: a conjugate regression given its runs, with or without a process.

With regressors H₀ and correlations T to the runs: U = H₀ − T′A⁻¹H, Q = H₀M̂ + T′α and
C = A₀ − T′A⁻¹T + UΩ̂U′, where α = A⁻¹(Y − HM̂). Without a process, T = 0 and A₀ = I.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.process.evidence import Solution
from lightemu.inputs.basis import Basis
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms
from lightemu.predictive.leaf import Leaf, Projection, process_draws
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points, separable
from lightemu.predictive.predictive import DRAWN_VALUES, Deviation, JointT


@dataclass(frozen=True, eq=False)
class Conditional(Leaf):
    """Matrix-t. `posterior` is for the outputs less `offset`."""

    residual_df: float
    flat_sigma: bool
    independent: bool  # whether Σ is diagonal

    @classmethod
    def given(
        cls,
        basis: Basis,
        posterior: Posterior,
        offset: np.ndarray,
        residual_df: float,
        solution: Solution | None = None,
        flat_sigma: bool = True,
        independent: bool = False,
    ) -> "Conditional":
        """With a process if there is a `solution`."""
        process, trend_weights, weights = None, np.empty((0, len(basis))), np.empty((0, len(offset)))
        if solution:
            process = solution.conditioned()
            trend_weights, weights = map(solution.solver.solve, (solution.design, solution.residuals))
        return cls(
            basis, posterior, offset, process, trend_weights, weights, residual_df, flat_sigma, independent
        )

    @property
    def _coefficients(self) -> np.ndarray:
        return self.posterior.mean

    @property
    def _output_root(self) -> np.ndarray:
        return (
            np.diag(np.sqrt(self.posterior.scale_diagonal)) if self.independent else self.posterior.scale_root
        )

    def _trend(self, part: Projection) -> np.ndarray:
        """A root of UΩ̂U′, the covariance between points that the uncertain coefficients add."""
        return part.design @ self.posterior.row_root

    def _variance(self, part: Projection) -> np.ndarray:
        return np.outer(part.variance + squared_norms(self._trend(part).T), self.posterior.scale_diagonal)

    def _trend_errors(self, part: Projection) -> tuple[np.ndarray, np.ndarray]:
        return self._trend(part), np.empty((0, *part.design.shape))

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        each, root = self.marginals(x), self.posterior.scale_root[:, outputs]
        variance, patterns = each.sd[:, outputs] ** 2, []
        if not self.independent and root.any():
            patterns = [(variance.sum(axis=1) / np.vdot(root, root), root)]
        return Moments(each.mean[:, outputs], variance, self.posterior.df, patterns)

    def _row_covariance(self, x: np.ndarray, part: Projection) -> np.ndarray:
        """C, the predictive covariance between the points, as a multiple of the output covariance."""
        covariance, trend = np.zeros((len(x), len(x))), self._trend(part)
        if self.process:
            covariance = self.process.prior(x, x)
            covariance -= self.process.explained_between(part.correlations, part.correlations)
        np.fill_diagonal(covariance, part.variance)
        covariance += trend @ trend.T
        return covariance

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        variances = self.posterior.scale_diagonal / (self.posterior.df - 2)
        return self._row_covariance(x, self._project(x)) * (variances @ weights)

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        part, root = self._project(all_points(x)), self.posterior.scale_root[:, outputs]
        trend = self._trend(part).reshape(*x.shape[:2], -1)
        scale = np.diag(self.posterior.scale_diagonal[outputs]) if self.independent else root.T @ root
        rows = self._process_covariances(x, part)[1] + trend @ trend.mT
        return separable(rows, scale / (self.posterior.df - 2))

    def joint(self, x: np.ndarray) -> JointT | None:
        if self.independent:
            return None
        part, posterior = self._project(x), self.posterior
        covariance = self._row_covariance(x, part)
        return JointT(
            part.mean, covariance, posterior.scale_root, posterior.df, self.residual_df, self.flat_sigma
        )

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        posterior, outputs = self.posterior, len(self.offset)
        rank = outputs if self.independent else len(posterior.scale_root)
        result, mean = np.empty((draws, len(x), outputs)), np.empty((len(x), outputs))
        shared = posterior.row_root @ rng.standard_normal((len(posterior.mean), draws * rank))
        for block, part, noise in process_draws(self.process, self._project, x, draws * rank, rng):
            noise += part.design @ shared
            result[:, block, :rank] = noise.reshape(len(noise), draws, rank).swapaxes(0, 1)
            mean[block] = part.mean
        if self.independent:
            result *= posterior.draw_sds(draws, rng)[:, None, :]
        else:
            for batch in blocks(draws, rank * rank, values=1_000_000):
                mixers = posterior.draw_mixers(batch.stop - batch.start, rng)
                for block in blocks(len(x), len(mixers) * outputs):
                    result[batch, block] = result[batch, block, :rank] @ mixers @ posterior.scale_root
        result += mean
        return result

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return self._from_errors(x, draws, rng)

    def errors(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[Deviation]:
        for batch in blocks(draws, len(x), DRAWN_VALUES // 4):
            paths = np.empty((batch.stop - batch.start + len(self._directions) - 1, len(x)))
            shared = self.posterior.row_root @ rng.standard_normal((len(self.posterior.mean), len(paths)))
            for block, part, noise in process_draws(self.process, self._project, x, len(paths), rng):
                paths[:, block] = (noise + part.design @ shared).T
            yield from self._along(paths, rng)

    def combine(self, weights: np.ndarray) -> "Conditional":
        posterior = self.posterior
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
            weights=self.weights @ weights,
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
        variance = np.outer(squared_norms(posterior.row_root.T), posterior.scale_diagonal)
        return self.basis.names, StudentT(posterior.mean, np.sqrt(variance / posterior.df), posterior.df)

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT:
        """With P = A⁻¹ − A⁻¹HΩ̂H′A⁻¹, a group's errors are P⁻¹α and their covariance P⁻¹, on its block of P.

        A run that the others cannot predict, such as the only one at a level, gets NaN.
        """
        posterior, process = self.posterior, self.process
        if process is None:
            design = self.basis.design(x)
            weights, precision = y - self.offset - design @ posterior.mean, np.ones(len(x))
        else:
            design, weights, precision = self.trend_weights, self.weights, process.precisions()
        trend = design @ posterior.row_root
        remaining = precision - squared_norms(trend.T)
        variance = 1 / np.where(remaining > 1e-9 * precision, remaining, np.nan)
        errors = variance[:, None] * weights
        explained = errors * weights
        sizes = np.bincount(groups)[groups]
        for group in np.unique(groups[sizes > 1]):
            rows = np.flatnonzero(groups == group)
            block = (process.precision(rows) if process else np.eye(len(rows))) - trend[rows] @ trend[rows].T
            solvable = np.linalg.eigvalsh(block)[0] > 1e-13 * precision[rows].max()
            covariance = np.linalg.inv(block) if solvable else np.full_like(block, np.nan)
            errors[rows], variance[rows] = covariance @ weights[rows], covariance.diagonal()
            explained[rows] = (errors[rows] * weights[rows]).sum(axis=0)
        df = (posterior.df - sizes)[:, None]
        errors[df[:, 0] <= 2] = np.nan
        df = np.where(df > 2, df, posterior.df)
        scale = np.sqrt(variance[:, None] * np.maximum(posterior.scale_diagonal - explained, 0) / df)
        return StudentT(y - errors, scale, df)
