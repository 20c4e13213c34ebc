"""The predictive law of a Gaussian process over inputs and time.

With correlations T (runs by points), the mean is offset + Hₓ·trend_coefficients + T′·process.weights.
Stacking point by point, the covariance is σ² times

    (A₀ − T′Aₓ⁻¹T) ⊗ output_root·output_root′  +  A₀ ⊗ unseen_root·unseen_root′  +  VV′,

where A₀ includes the nugget, the row of V for point i and output j is time_trend[j] · trend_loadings[i],
and σ² = Ŝ/χ²(δ̂). The middle term is zero at the times of the runs.
"""

from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.process.kronecker import KroneckerEvidence, Solution, SplitBasis
from lightemu.inference.process.quadratic import squared_lengths
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import (
    invert_triangle,
    solve_lower,
    squared_norms,
    threads_for,
    triangular_factor,
)
from lightemu.predictive.conditional import MANY_RUNS, Process, process_draws
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Predictive


@dataclass(frozen=True, eq=False)
class Targets:
    """The times to predict at."""

    times: np.ndarray  # encoded
    positions: np.ndarray  # of each among the times that were fitted, or −1
    constants: np.ndarray  # the value of each that is the same in every run, or NaN


@dataclass(frozen=True, eq=False)
class KroneckerConditional(Predictive):
    basis: SplitBasis
    solution: Solution
    process: Process  # over the inputs alone: its `trend_weights` are Aₓ⁻¹Hₓ, its `weights` runs by outputs
    offset: np.ndarray  # for each output
    trend_coefficients: np.ndarray  # regressors by outputs
    output_root: np.ndarray  # outputs by any number
    unseen_root: np.ndarray  # outputs by any number
    time_trend: np.ndarray  # outputs by (each power of t, then the error in interpolating each)

    @classmethod
    def given(
        cls, evidence: KroneckerEvidence, solved: Solution, centre: float, targets: Targets
    ) -> "KroneckerConditional":
        basis, inputs, time = evidence.basis, solved.inputs, solved.time
        varying = np.isnan(targets.constants)
        seen, unseen = targets.positions >= 0, varying & (targets.positions < 0)
        powers = basis.time_powers(targets.times) * varying[:, None]
        root, gaps = np.zeros((len(varying), len(time.root))), np.zeros_like(powers)
        root[seen] = time.root[targets.positions[seen]]
        unseen_root = np.zeros((len(varying), unseen.sum()))
        if unseen.any():
            points = evidence.form.time.points(targets.times[unseen, None])
            root[unseen] = solve_lower(time.root, solved.time_correlations(evidence.time_points, points)).T
            known = solve_lower(time.root, basis.time_powers(evidence.times))
            gaps[unseen] = powers[unseen] - root[unseen] @ known
            prior = solved.time_correlations(points, points)
            np.fill_diagonal(prior, 1)
            values, vectors = np.linalg.eigh(prior - root[unseen] @ root[unseen].T)
            unseen_root[unseen] = vectors * np.sqrt(np.maximum(values, 0))
        process = Process(
            inputs.kernel,
            solved.nugget,
            evidence.points,
            invert_triangle(inputs.root, lower=True),
            solve_lower(inputs.root, inputs.design, transposed=True),
            solve_lower(inputs.root, solved.residuals @ root.T, transposed=True),
        )
        offset = np.where(varying, centre, targets.constants)
        coefficients = solved.posterior.mean * powers.T[basis.powers]
        time_trend = np.hstack([powers, gaps])
        return cls(basis, solved, process, offset, coefficients, root, unseen_root, time_trend)

    @property
    def posterior(self) -> Posterior:
        return self.solution.posterior

    @property
    def width(self) -> int:
        return 2 * len(self.offset)

    @property
    def sd_is_dear(self) -> bool:
        return len(self.process.points) > MANY_RUNS

    def _blocks(self, count: int) -> list[slice]:
        width = len(self.process.points) + self.time_trend.shape[1] * len(self.trend_coefficients)
        return list(blocks(count, width + len(self.offset), values=200_000)) if count else []

    def trend_loadings(self, design: np.ndarray, correlations: np.ndarray) -> np.ndarray:
        """Points by columns of `time_trend` by regressors, given Hₓ and T at the points."""
        interpolated = correlations.T @ self.process.trend_weights
        powers, root = self.basis.powers, self.posterior.row_root
        groups = [powers == power for power in range(powers.max() + 1)]
        parts = [
            part[:, group] @ root[group] for part in (design - interpolated, interpolated) for group in groups
        ]
        return np.stack(parts, axis=1)

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, Hₓ and T."""
        process, design = self.process, self.basis.input_design(x)
        correlations = process.kernel.between(process.points, process.kernel.form.points(x))
        mean = design @ self.trend_coefficients + correlations.T @ process.weights + self.offset
        return mean, design, correlations

    def _project(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, T and the trend's loadings."""
        mean, design, correlations = self._locate(x)
        return mean, correlations, self.trend_loadings(design, correlations)

    def mean(self, x: np.ndarray) -> np.ndarray:
        mean = np.empty((len(x), len(self.offset)))
        with threads_for(0):
            for block in self._blocks(len(x)):
                mean[block] = self._locate(x[block])[0]
        return mean

    def marginals(self, x: np.ndarray) -> StudentT:
        process, posterior = self.process, self.posterior
        mean, variance = np.empty((len(x), len(self.offset))), np.empty((len(x), len(self.offset)))
        seen, unseen = squared_norms(self.output_root.T), squared_norms(self.unseen_root.T)
        time_pairs = (self.time_trend[:, :, None] * self.time_trend[:, None]).reshape(len(seen), -1)
        with threads_for(0):
            for block in self._blocks(len(x)):
                mean[block], correlations, loadings = self._project(x[block])
                own = np.maximum(1 - squared_lengths(process.inverse_factor, correlations), 0)
                pairs = np.einsum("igm,ihm->igh", loadings, loadings).reshape(len(own), -1)
                variance[block] = np.maximum(pairs @ time_pairs.T, 0) + np.outer(own + process.nugget, seen)
        variance += (1 + process.nugget) * unseen
        variance *= posterior.scale_diagonal / posterior.df
        return StudentT(mean, np.sqrt(variance, out=variance), posterior.df)

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        process, posterior = self.process, self.posterior
        size = np.sqrt(posterior.scale_diagonal[0] / (posterior.df - 2))
        mean, correlations, loadings = self._project(x)
        own = np.maximum(1 - squared_lengths(process.inverse_factor, correlations), 0) + process.nugget
        patterns = [
            (own, size * self.output_root[outputs].T),
            (np.full(len(x), 1 + process.nugget), size * self.unseen_root[outputs].T),
        ]
        trend = size * self.time_trend[outputs] @ loadings
        variance = sum(np.outer(weight, squared_norms(root)) for weight, root in patterns)
        variance += np.einsum("ijm,ijm->ij", trend, trend)
        return Moments(mean[:, outputs], variance, posterior.df, patterns, [trend.mT])

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        result = np.zeros((draws, len(x), len(self.offset)))
        unconditioned = replace(self.process, inverse_factor=np.zeros_like(self.process.inverse_factor))
        for process, root in ((self.process, self.output_root), (unconditioned, self.unseen_root)):
            if root.size and len(x):
                mixer = triangular_factor(root.T) if root.shape[1] > len(root) else root.T
                for block, noise in process_draws(process, x, draws * len(mixer), rng):
                    mixed = noise.reshape(-1, len(mixer)) @ mixer
                    result[:, block] += mixed.reshape(len(noise), draws, -1).swapaxes(0, 1)
        coefficients = rng.standard_normal((draws, len(self.trend_coefficients)))
        sds = self.posterior.draw_sds(draws, rng)[:, :, None]
        for block in self._blocks(len(x)):
            mean, _, loadings = self._project(x[block])
            for batch in blocks(draws, mean.size):
                trend = np.einsum("dm,igm->dig", coefficients[batch], loadings) @ self.time_trend.T
                result[batch, block] = mean + sds[batch] * (result[batch, block] + trend)
        return result

    def combine(self, weights: np.ndarray) -> "KroneckerConditional":
        return replace(
            self,
            process=replace(self.process, weights=self.process.weights @ weights),
            offset=self.offset @ weights,
            trend_coefficients=self.trend_coefficients @ weights,
            output_root=weights.T @ self.output_root,
            unseen_root=weights.T @ self.unseen_root,
            time_trend=weights.T @ self.time_trend,
        )

    def coefficients(self) -> tuple[tuple[str, ...], StudentT]:
        """One polynomial serves all times, so every output that varies has the same column."""
        posterior, matrix = self.posterior, self.basis.whole.to_user_units
        share = self.time_trend[:, 0]
        mean = matrix @ posterior.mean * share
        mean[0] += self.offset
        variance = squared_norms((matrix @ posterior.row_root).T) * posterior.scale_diagonal / posterior.df
        return self.basis.whole.names, StudentT(mean, np.outer(np.sqrt(variance), abs(share)), posterior.df)

    def leave_out(self, y: np.ndarray, groups: np.ndarray) -> StudentT:
        """Each run, at all its times, predicted without its group. The outputs are those that were fitted.

        A group's block of A⁻¹ − A⁻¹HΩ̂H′A⁻¹ is a Kronecker product less a low rank, so Woodbury inverts it.
        A run that the others cannot predict, such as the only one at a level, gets NaN.
        """
        process, posterior, time = self.process, self.posterior, self.solution.time
        root, time_design = posterior.row_root, self.time_trend[:, self.basis.powers]
        weights = process.inverse_factor.T @ self.solution.residuals
        time_gram, time_variance = time.design.T @ time.design, squared_norms(self.output_root.T)
        df = posterior.df - len(time.root) * np.bincount(groups)[groups]
        errors, scale = np.full(y.shape, np.nan), np.full(y.shape, np.nan)
        for group in np.unique(groups[df > 2]):
            rows = np.flatnonzero(groups == group)
            columns = process.inverse_factor[:, rows]
            covariance = np.linalg.inv(columns.T @ columns)
            misfit, trend = covariance @ weights[rows], covariance @ process.trend_weights[rows]
            lost = root.T @ ((process.trend_weights[rows].T @ trend) * time_gram) @ root
            kept, axes = np.linalg.eigh(np.eye(len(root)) - lost)
            if kept[0] < 1e-9:
                continue
            wider = root @ axes / np.sqrt(kept)  # the root of Ω̂ without the group
            pull = (trend * (weights[rows] @ time.design)).sum(axis=0) @ wider
            loadings = (trend[:, None] * time_design) @ wider
            errors[rows] = misfit @ self.output_root.T + loadings @ pull
            variance = np.outer(covariance.diagonal(), time_variance) + (loadings**2).sum(axis=2)
            left = posterior.scale_diagonal[0] - (misfit * weights[rows]).sum() - pull @ pull
            scale[rows] = np.sqrt(variance * max(left, 0) / df[rows, None])
        return StudentT(y - errors, scale, np.where(df > 2, df, posterior.df)[:, None])
