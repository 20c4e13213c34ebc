"""The leaf for a Gaussian process over inputs and time.

Stacking point by point, the covariance is σ² times

    (A₀ − T′Aₓ⁻¹T) ⊗ output_root·output_root′  +  A₀ ⊗ unseen_root·unseen_root′  +  VV′,

where A₀ includes the nugget, the row of V for point i and output j is time_trend[j] · trend loadings[i],
and σ² = Ŝ/χ²(δ̂). The middle term is zero at the times of the runs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.process.kronecker import KroneckerSolution, SplitBasis
from lightemu.inputs.basis import Column
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms, triangular_factor
from lightemu.predictive.leaf import Leaf, Projection, process_draws
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points, of_loadings, separable
from lightemu.predictive.predictive import LinearInRuns


@dataclass(frozen=True, eq=False)
class Targets:
    """The times to predict at."""

    times: np.ndarray  # encoded
    positions: np.ndarray  # of each among the times that were fitted, or −1
    constants: np.ndarray  # the value of each that is the same in every run, or NaN


@dataclass(frozen=True, eq=False, kw_only=True)
class KroneckerConditional(Leaf):
    """Its process is over the inputs alone, and its posterior is of one output."""

    split: SplitBasis
    solution: KroneckerSolution
    trend_coefficients: np.ndarray  # regressors by outputs
    output_root: np.ndarray  # outputs by any number
    unseen_root: np.ndarray  # outputs by any number
    time_trend: np.ndarray  # outputs by (each power of t, then the error in interpolating each)

    @classmethod
    def given(
        cls, split: SplitBasis, solution: KroneckerSolution, centre: float, targets: Targets
    ) -> "KroneckerConditional":
        inputs, time = solution.solver, solution.time
        varying = np.isnan(targets.constants)
        seen, unseen = targets.positions >= 0, varying & (targets.positions < 0)
        powers = split.time_powers(targets.times) * varying[:, None]
        root, gaps = np.zeros((len(varying), len(time.x))), np.zeros_like(powers)
        root[seen] = time.root(targets.positions[seen])
        unseen_root = np.zeros((len(varying), unseen.sum()))
        if unseen.any():
            points = targets.times[unseen, None]
            root[unseen] = time.whiten(time.kernel.between(time.values, time.x, points)).T
            gaps[unseen] = powers[unseen] - root[unseen] @ time.whiten(split.time_powers(time.x[:, 0]))
            prior = time.kernel.between(time.values, points, points)
            values, vectors = np.linalg.eigh(prior - root[unseen] @ root[unseen].T)
            unseen_root[unseen] = vectors * np.sqrt(np.maximum(values, 0))
        return cls(
            basis=split.whole,
            posterior=solution.posterior,
            offset=np.where(varying, centre, targets.constants),
            process=solution.conditioned(),
            trend_weights=inputs.solve(solution.design),
            weights=inputs.solve(solution.residuals @ root.T),
            split=split,
            solution=solution,
            trend_coefficients=solution.posterior.mean * powers.T[split.powers],
            output_root=root,
            unseen_root=unseen_root,
            time_trend=np.hstack([powers, gaps]),
        )

    @property
    def _coefficients(self) -> np.ndarray:
        return self.trend_coefficients

    @property
    def _size(self) -> float:
        return float(np.sqrt(self.posterior.scale_diagonal[0]))

    @property
    def _output_root(self) -> np.ndarray:
        return self._size * self.output_root.T

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        count = self.split.input_count
        return tuple(tuple(factor for factor in column if factor[0] < count) for column in self.basis.columns)

    def _design(self, x: np.ndarray) -> np.ndarray:
        return self.split.input_design(x)

    def as_linear(self) -> LinearInRuns | None:
        return None if self.unseen_root.any() else super().as_linear()

    def _by_power(self, part: Projection) -> np.ndarray:
        """Points by columns of `time_trend` by regressors."""
        powers, root = self.split.powers, self.posterior.row_root
        groups = [powers == power for power in range(powers.max() + 1)]
        designs = part.design, part.correlations.T @ self._point_trend_weights
        return np.stack([design[:, group] @ root[group] for design in designs for group in groups], axis=1)

    @property
    def _trend_loadings(self) -> np.ndarray:
        return self._size * self.time_trend.T[: self.split.powers.max() + 1]

    def _trend_errors(self, part: Projection) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((len(part.mean), 0)), self._by_power(part).swapaxes(0, 1)[: len(self._trend_loadings)]

    @cached_property
    def _patterns(self) -> np.ndarray:
        """What each output's variance has of the process, the prior, and each pair of trend loadings."""
        pairs = (self.time_trend[:, :, None] * self.time_trend[:, None]).reshape(len(self.offset), -1)
        roots = [squared_norms(root.T) for root in (self.output_root, self.unseen_root)]
        return self._size**2 * np.vstack([*roots, pairs.T])

    def _variance(self, part: Projection) -> np.ndarray:
        loadings = self._by_power(part)
        pairs = np.einsum("igm,ihm->igh", loadings, loadings).reshape(len(loadings), loadings.shape[1] ** 2)
        return np.maximum(np.column_stack([part.variance, part.prior, pairs]) @ self._patterns, 0)

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        part, df = self._project(x), self.posterior.df
        size = self._size / np.sqrt(df - 2)
        patterns = [
            (part.variance, size * self.output_root[outputs].T),
            (part.prior, size * self.unseen_root[outputs].T),
        ]
        trend = size * self.time_trend[outputs] @ self._by_power(part)
        return Moments(
            part.mean[:, outputs], self._variance(part)[:, outputs] / (df - 2), df, patterns, [trend.mT]
        )

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        part = self._project(all_points(x))
        total = of_loadings(self.time_trend[outputs] @ self._by_power(part), len(x))
        roots = self.unseen_root[outputs], self.output_root[outputs]
        for rows, root in zip(self._process_covariances(x, part), roots, strict=True):
            total += separable(rows, root @ root.T)
        return total * self._size**2 / (self.posterior.df - 2)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        assert self.process is not None
        result = np.zeros((draws, len(x), len(self.offset)))
        unconditioned = replace(self, process=self.process.given_first(0))
        for leaf, root in ((self, self.output_root), (unconditioned, self.unseen_root)):
            if root.size and len(x):
                mixer = triangular_factor(root.T) if root.shape[1] > len(root) else root.T
                for block, _, noise in process_draws(leaf.process, leaf._project, x, draws * len(mixer), rng):
                    mixed = noise.reshape(-1, len(mixer)) @ mixer
                    result[:, block] += mixed.reshape(len(noise), draws, -1).swapaxes(0, 1)
        coefficients = rng.standard_normal((draws, len(self.trend_coefficients)))
        sds = self.posterior.draw_sds(draws, rng)[:, :, None]
        for block in self._blocks(len(x)):
            part = unconditioned._project(x[block])  # Its mean and trend are this leaf's.
            loadings = self._by_power(part)
            for batch in blocks(draws, part.mean.size):
                trend = np.einsum("dm,igm->dig", coefficients[batch], loadings) @ self.time_trend.T
                result[batch, block] = part.mean + sds[batch] * (result[batch, block] + trend)
        return result

    def combine(self, weights: np.ndarray) -> "KroneckerConditional":
        return replace(
            self,
            weights=self.weights @ weights,
            offset=self.offset @ weights,
            trend_coefficients=self.trend_coefficients @ weights,
            output_root=weights.T @ self.output_root,
            unseen_root=weights.T @ self.unseen_root,
            time_trend=weights.T @ self.time_trend,
        )

    def coefficients(self) -> tuple[tuple[str, ...], StudentT]:
        """One polynomial serves all times, so every output that varies has the same column."""
        posterior, matrix = self.posterior, self.basis.to_user_units
        share = self.time_trend[:, 0]
        mean = matrix @ posterior.mean * share
        mean[0] += self.offset
        variance = squared_norms((matrix @ posterior.row_root).T) * posterior.scale_diagonal / posterior.df
        return self.basis.names, StudentT(mean, np.outer(np.sqrt(variance), abs(share)), posterior.df)

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT:
        """Each run, at all its times. The outputs are those that were fitted.

        A group's block of A⁻¹ − A⁻¹HΩ̂H′A⁻¹ is a Kronecker product less a low rank, so Woodbury inverts it.
        A run that the others cannot predict, such as the only one at a level, gets NaN.
        """
        assert self.process is not None
        posterior, whitened = self.posterior, self.solution.time_design
        root, time_design = posterior.row_root, self.time_trend[:, self.split.powers]
        weights = self.solution.solver.solve(self.solution.residuals)
        time_gram, time_variance = whitened.T @ whitened, squared_norms(self.output_root.T)
        df = posterior.df - len(whitened) * np.bincount(groups)[groups]
        errors, scale = np.full(y.shape, np.nan), np.full(y.shape, np.nan)
        for group in np.unique(groups[df > 2]):
            rows = np.flatnonzero(groups == group)
            covariance = np.linalg.inv(self.process.precision(rows))
            misfit, trend = covariance @ weights[rows], covariance @ self.trend_weights[rows]
            lost = root.T @ ((self.trend_weights[rows].T @ trend) * time_gram) @ root
            kept, axes = np.linalg.eigh(np.eye(len(root)) - lost)
            if kept[0] < 1e-9:
                continue
            wider = root @ axes / np.sqrt(kept)  # the root of Ω̂ without the group
            pull = (trend * (weights[rows] @ whitened)).sum(axis=0) @ wider
            loadings = (trend[:, None] * time_design) @ wider
            errors[rows] = misfit @ self.output_root.T + loadings @ pull
            variance = np.outer(covariance.diagonal(), time_variance) + (loadings**2).sum(axis=2)
            left = posterior.scale_diagonal[0] - (misfit * weights[rows]).sum() - pull @ pull
            scale[rows] = np.sqrt(variance * max(left, 0) / df[rows, None])
        return StudentT(y - errors, scale, np.where(df > 2, df, posterior.df)[:, None])
