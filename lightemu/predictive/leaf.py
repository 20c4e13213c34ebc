"""A trend plus a process, given the runs: its mean H₀M̂ + T′α and its errors, at points or functionals."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.process.solver import Conditioned
from lightemu.inputs.basis import Basis, Column
from lightemu.kernels.kernel import Summand
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import pivoted_cholesky, solve_lower, squared_norms, threads_for
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.point_sets import all_points
from lightemu.predictive.predictive import At, Deviation, Ingredients, LinearInRuns, of_constant

BLOCK_POINTS = 512  # few enough for their correlations to stay in the processor's cache
SET_POINTS = 64
MANY_RUNS = 300  # with more, the variance is over three quarters of the work
FEWEST_OVERSTATED_RUNS, KEPT_SHARE = 200, 1 / 6
MOST_ANCHORS = 2_000
ROUNDING = 1e-13  # of a correlation
JOINT_FUNCTIONALS = (
    256  # those with the most prior variance are drawn jointly; the rest only have their variance
)
MOST_DIRECTIONS = 8  # of the outputs' errors; the last holds what each output has beyond the others
BATCH = 50


@dataclass(frozen=True, eq=False)
class Projection:
    """What the runs say about some points or functionals."""

    mean: np.ndarray
    correlations: np.ndarray  # T
    design: np.ndarray  # U = H₀ − T′A⁻¹H
    prior: np.ndarray  # the diagonal of A₀; at points it includes the noise
    variance: np.ndarray  # the diagonal of A₀ − T′A⁻¹T


@dataclass(frozen=True, eq=False)
class Leaf(LinearInRuns):
    """Subclasses say how the errors go together between the outputs."""

    basis: Basis
    posterior: Posterior
    offset: np.ndarray  # for each output
    process: Conditioned | None
    trend_weights: np.ndarray  # A⁻¹H; like the next, it has no rows if there is no process
    weights: np.ndarray  # α
    noisy: bool = field(default=True, kw_only=True)  # whether points have the nugget or residual

    @property
    @abstractmethod
    def _coefficients(self) -> np.ndarray:
        """The posterior mean of the coefficients, regressors by outputs."""

    @property
    @abstractmethod
    def _output_root(self) -> np.ndarray:
        """Its cross product is the process's covariance between the outputs, times χ²(δ̂)."""

    @abstractmethod
    def _variance(self, part: Projection) -> np.ndarray:
        """The squared Student-t scale times its degrees of freedom δ̂, points by outputs."""

    @abstractmethod
    def _trend_errors(self, part: Projection) -> tuple[np.ndarray, np.ndarray]:
        """Roots of the coefficients' error: one that goes between the outputs as the process does, then a
        stack that shares one standard normal vector and goes by `_trend_loadings`."""

    @abstractmethod
    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT: ...

    @property
    def _trend_loadings(self) -> np.ndarray:
        return np.empty((0, len(self.offset)))

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.basis.columns

    def _design(self, x: np.ndarray) -> np.ndarray:
        return self.basis.design(x)

    @property
    def width(self) -> int:
        return 2 * len(self.offset)

    @property
    def mean_is_cheaper(self) -> bool:
        return len(self._point_weights) > MANY_RUNS

    def overstated(self) -> "Leaf":
        if not self.process or len(self.process) <= FEWEST_OVERSTATED_RUNS:
            return self
        return replace(self, process=self.process.given_first(int(KEPT_SHARE * len(self.process))))

    def without_noise(self) -> "Leaf":
        return replace(self, noisy=False)

    def with_average_noise(self, x: np.ndarray) -> "Leaf":
        if not (self.process and self.process.noise_factor):
            return self
        average = float(np.mean(self.process.noise_at(x)))
        return replace(self, process=replace(self.process, noise=average, noise_factor=None))

    def _noise_at(self, x: np.ndarray) -> np.ndarray | float:
        """The noise variance, as a share of the outputs' scale Σ."""
        return (self.process.noise_at(x) if self.process else 1.0) if self.noisy else 0.0

    @cached_property
    def _summands(self) -> list[Summand]:
        return (self.process and self.process.kernel.summands(self.process.values)) or []

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name != "_summands"
        }  # They hold closures.

    def as_linear(self) -> LinearInRuns | None:
        return self if self._summands or not self.process else None

    def ingredients(self) -> Iterator[Ingredients]:
        yield Ingredients(self._columns, self.process)

    def noise(self) -> np.ndarray:
        scale = squared_norms(self._output_root) / (self.posterior.df - 2)
        return scale * np.mean(self._noise_at(self.process.x if self.process else np.empty(0)))

    @cached_property
    def _point_weights(self) -> np.ndarray:
        """α, with a row for each row of T."""
        return self.process.pooled(self.weights) if self.process else self.weights

    @cached_property
    def _point_trend_weights(self) -> np.ndarray:
        return self.process.pooled(self.trend_weights) if self.process else self.trend_weights

    def _blocks(self, count: int) -> list[slice]:
        width = len(self._point_weights) + len(self._coefficients) + len(self.basis.space)
        return list(blocks(count, 1, values=BLOCK_POINTS * max(1, 200 // width)))

    def _locate(self, at: At) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, H₀ and T. Their cost is linear in the runs, where that of the variance is quadratic."""
        process, correlations = self.process, np.empty((len(self._point_weights), len(at)))
        if isinstance(at, Functionals):
            design = at.of_columns(self.basis, self._columns)
            if process:
                correlations = np.vstack(list(at.of_correlations(self._summands, process.x))).T.copy()
        else:
            design = self._design(at)
            if process and len(at):
                correlations = process.correlations(at)
        mean = design @ self._coefficients
        if process:
            mean += correlations.T @ self._point_weights
        mean += of_constant(at, self.offset)
        return mean, design, correlations

    def _project(self, at: At) -> Projection:
        (mean, design, correlations), process = self._locate(at), self.process
        every = np.arange(len(at))
        if isinstance(at, Functionals):
            prior, noise = at.prior(self._summands)(every, every), np.zeros(len(at))
        else:
            prior, noise = np.full(len(at), 1.0 if process else 0.0), np.full(len(at), self._noise_at(at))
        if not (process and len(at)):
            return Projection(mean, correlations, design, prior + noise, prior + noise)
        variance = np.maximum(prior - process.explained(correlations), 0)
        design = design - correlations.T @ self._point_trend_weights
        return Projection(mean, correlations, design, prior + noise, variance + noise)

    def _process_covariances(self, x: np.ndarray, part: Projection) -> tuple[np.ndarray, np.ndarray]:
        """A₀ and A₀ − T′A⁻¹T within each set of points, given the projection of them all."""
        sets, count = x.shape[:2]
        prior, left = np.zeros((2, sets, count, count))
        if process := self.process:
            # Kernels give every pair. A few sets at a time balances the pairs wasted against the calls.
            for some in blocks(sets, count, values=SET_POINTS):
                points, own = all_points(x[some]), np.arange(some.stop - some.start)
                among = part.correlations[:, some.start * count : some.stop * count]
                whole = process.prior(points, points)
                for result, each in ((prior, whole), (left, whole - process.explained_between(among, among))):
                    result[some] = each.reshape(len(own), count, len(own), count)[own, :, own]
        for result, diagonal in ((prior, part.prior), (left, part.variance)):
            result[:, range(count), range(count)] = diagonal.reshape(sets, count)
        return prior, left

    def mean(self, x: At) -> np.ndarray:
        if isinstance(x, Functionals):  # There may be too many for T to be held whole.
            mean = x.of_columns(self.basis, self._columns) @ self._coefficients + of_constant(x, self.offset)
            if self.process:
                parts = x.of_correlations(self._summands, self.process.x)
                mean += np.vstack([part @ self._point_weights for part in parts])
            return mean
        with threads_for(0):
            return np.concatenate([self._locate(x[block])[0] for block in self._blocks(len(x))])

    def marginals(self, x: At) -> StudentT:
        mean, scale = np.empty((len(x), len(self.offset))), np.empty((len(x), len(self.offset)))
        pieces = (
            [(slice(None), x)]
            if isinstance(x, Functionals)
            else [(rows, x[rows]) for rows in self._blocks(len(x))]
        )
        # Blocks alternate between the BLAS of numpy and that of scipy, whose threads would fight.
        with threads_for(0):
            for rows, at in pieces:
                part = self._project(at)
                mean[rows] = part.mean
                np.sqrt(self._variance(part) / self.posterior.df, out=scale[rows])
        return StudentT(mean, scale, self.posterior.df)

    @cached_property
    def _directions(self) -> np.ndarray:
        """Few rows that give each output its exact variance, and the leading correlations."""
        root = self._output_root
        if len(root) <= MOST_DIRECTIONS:
            return root
        axes = np.linalg.eigh(root @ root.T)[1]
        rest, leading = np.vsplit(axes.T @ root, [len(root) - MOST_DIRECTIONS + 1])
        signs = np.where(rest.sum(axis=0) < 0, -1, 1)
        return np.vstack([leading, signs * np.sqrt(squared_norms(rest))])

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        part, rank = self._project(functionals), len(self._directions)
        (trend, tied), sds = self._trend_errors(part), np.sqrt(part.variance)
        if self.process:
            lead = np.argsort(-part.prior)[:JOINT_FUNCTIONALS]
            explained = self.process.explained_between(*[part.correlations[:, lead]] * 2)
            root = _root(functionals.prior(self._summands)(lead[:, None], lead) - explained)
        del part  # Many leaves draw in turn, and T is large.
        for batch in blocks(count, 1, BATCH):
            draws = batch.stop - batch.start
            paths = rng.standard_normal((draws + rank - 1, trend.shape[1])) @ trend.T
            if self.process:
                own = rng.standard_normal(paths.shape, dtype=np.float32) * sds
                own[:, lead] = rng.standard_normal((len(paths), root.shape[1])) @ root.T
                paths += own
            yield from self._along(paths, rng, tied)

    def _along(
        self, paths: np.ndarray, rng: np.random.Generator, tied: np.ndarray | None = None
    ) -> Iterator[Deviation]:
        """Successive draws share paths, in different directions, so a draw costs only one new path."""
        rank, loadings = len(self._directions), np.vstack([self._directions, self._trend_loadings])
        draws = len(paths) - rank + 1
        # Random signs leave the draws that share a path uncorrelated.
        signs = rng.choice([-1, 1], (draws, len(loadings), 1))
        signs[:, rank:] = 1
        scales = np.sqrt(rng.chisquare(self.posterior.df, draws))
        for start, (sign, scale) in enumerate(zip(signs, scales, strict=True)):
            chosen = paths[start : start + rank]
            if tied is not None and len(tied):
                chosen = np.vstack([chosen, tied @ rng.standard_normal(tied.shape[2])])
            yield Deviation(chosen, sign * loadings / scale)


def _root(covariance: np.ndarray) -> np.ndarray:
    # Past this, pivots are the rounding error of the subtraction, which the most negative eigenvalue shows.
    rounding = -3 * np.linalg.eigvalsh(covariance)[0] if covariance.diagonal().max() < 1e-8 else 0
    order, factor = pivoted_cholesky(covariance, max(rounding, 1e-15))
    return factor[np.argsort(order)]


def process_draws(
    process: Conditioned | None,
    project: Callable[[np.ndarray], Projection],
    x: np.ndarray,
    columns: int,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, Projection, np.ndarray]]:
    """Blocks of draws from MN(0, A₀ − T′A⁻¹T, I), made point by point so that the blocks do not matter.

    They are exact at up to MOST_ANCHORS points. Further points are independent given that many.
    """
    chosen = np.random.default_rng(0).choice(
        len(x), min(len(x), MOST_ANCHORS) if process else 0, replace=False
    )
    factor = np.empty((len(chosen), 0))
    if process and len(x):
        among = process.correlations(x[chosen])
        covariance = process.prior(x[chosen], x[chosen]) - process.explained_between(among, among)
        # Pivoting stops where the variance left is rounding error, so repeated points are harmless.
        order, factor = pivoted_cholesky(covariance, ROUNDING)
        row_of_point, anchors = np.argsort(chosen[order]), order[: factor.shape[1]]
        root, among = np.asfortranarray(factor[: len(anchors)]), among[:, anchors]
    shared = rng.standard_normal((factor.shape[1], columns))
    for block in blocks(len(x), (len(process) if process else 0) + len(shared) + columns + x.shape[1] ** 2):
        part = project(x[block])
        if not (process and len(shared)):
            loadings = np.empty((0, len(part.mean)))
        elif len(chosen) == len(x):
            loadings = factor.T.take(row_of_point[block], axis=1)
        else:
            prior = process.prior(x[chosen[anchors]], x[block])
            loadings = solve_lower(root, prior - process.explained_between(among, part.correlations))
        noise = rng.standard_normal((len(part.mean), columns))
        noise *= np.sqrt(np.maximum(part.variance - squared_norms(loadings), 0))[:, None]
        noise += loadings.T @ shared
        yield block, part, noise
