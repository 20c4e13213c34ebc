"""The evidence of a Gaussian process for one output, some of whose values are known only to pass a limit.

The exact runs are conditioned on exactly, and the inequalities by expectation propagation. Its sites act as
further runs, each with a noise of its own, so the gradient and the predictions are those of any process.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from lightemu.inference.censored.propagation import Approximation, Orthant, Sites
from lightemu.inference.conjugate.update import FEWEST_DF, PriorRows, update
from lightemu.inference.process.evidence import Evidence, Solution
from lightemu.inference.process.solver import Solver
from lightemu.numerics.linalg import independent_columns, squared_norms
from lightemu.storage.stored import Stored

type Array = np.ndarray

FAINTEST = 1e8  # a site's variance over its value's: enough to say nothing, yet to be subtracted again
ROUNDING = 1e-9  # as a share of the output's range


@dataclass(frozen=True, eq=False)
class PseudoRuns(Stored, tag="pseudo-runs"):
    """Values with normal noise that stand for the runs. An exact run stands for itself."""

    values: Array
    noise: Array  # beyond the nugget, as a share of σ²
    latent: Array  # each run's posterior mean
    sigma: float
    df: float  # of σ²


def _plain(evidence: Evidence) -> dict[str, Any]:
    return {each.name: getattr(evidence, each.name) for each in fields(Evidence)}


@dataclass(frozen=True, eq=False)
class CompletedEvidence(Evidence):
    """As if the censored values were known. Their distances beyond their limits follow θ, in one vector."""

    sides: Array = field(kw_only=True)

    def solve(self, theta: Array) -> Solution:
        theta, beyond = np.split(theta, [self.parameters.size])
        overshoot = self.sides.astype(float)
        overshoot[self.sides != 0] *= beyond
        known = Evidence(**_plain(self) | {"outputs": self.outputs + overshoot[:, None]})
        vars(known)["parameters"] = self.parameters  # They can cost more to build than the solution.
        return replace(known.solve(theta), overshoot=overshoot)


class Propagated(NamedTuple):
    theta: Array
    orthant: Orthant
    found: Approximation
    log_evidence: float


@dataclass(frozen=True, eq=False)
class CensoredEvidence(Evidence):
    """B is integrated out. σ is at its mode in log σ, which is Laplace's method but for a constant."""

    sides: Array = field(kw_only=True)  # −1 at a lower limit, 1 at an upper, 0 if exact
    # Where every propagation starts. Otherwise each starts from the last, and depends a little on it.
    start: Sites | None = field(default=None, kw_only=True)
    _latest: list[Propagated] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, plain: Evidence, sides: Array) -> Self:
        """`plain` holds each censored value as its limit."""
        return cls(**_plain(plain), sides=sides)

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), sides=self.sides[rows], start=None)

    def anchored(self, theta: Array) -> Self:
        """With an approximation that depends on θ alone, as a reversible move needs."""
        return replace(self, start=replace(self).propagated(theta).found.sites)

    def is_informative(self) -> bool:
        return self.determines_trend() and self._exact_df >= FEWEST_DF and super().is_informative()

    def determines_trend(self) -> bool:
        """Inequalities alone would let a coefficient with a flat prior run off."""
        design = np.vstack([self.design[self.sides == 0], self.prior.precision_root])
        if len(design) < design.shape[1] or self.sides.all():
            return False
        return len(independent_columns(design, ROUNDING * np.sqrt(squared_norms(design)))) == design.shape[1]

    @property
    def _exact_df(self) -> float:
        return self.prior.df + int((self.sides == 0).sum()) - self.prior.flat_count

    @property
    def _df(self) -> float:
        return max(self._exact_df, FEWEST_DF)

    @cached_property
    def full_prior(self) -> PriorRows:
        """With too few exact runs σ has no posterior, so residuals as large as the range make up the rest."""
        prior, made_up = self.prior, self._df - self._exact_df
        squares = (prior.scale_root**2).sum() + (made_up + self._df * ROUNDING**2) * np.ptp(self.outputs) ** 2
        df = prior.df + made_up
        return replace(prior, scale_root=np.full((1, 1), np.sqrt(squares)), df=df, evidence_df=df)

    @cached_property
    def completed(self) -> "CompletedEvidence":
        return replace(CompletedEvidence(**_plain(self), sides=self.sides), prior=self.full_prior)

    def _nugget(self, values: dict[str, Array]) -> float:
        return values["nugget"].item() if self.nugget is None else self.nugget

    def _solved(self, theta: Array, rows: Array, outputs: Array, noise: Array | float = 0.0) -> Solution:
        values = self.parameters.values(theta)
        nugget = self._nugget(values)
        solver = Solver(self.kernel, values, self.x[rows], nugget + self.jitter * len(self.x) + noise)
        design, whitened = np.hsplit(solver.whiten(np.c_[self.design[rows], outputs]), [-1])
        posterior = update(design, whitened, self.full_prior)
        residuals = whitened - design @ posterior.mean
        return Solution(solver, nugget, design, residuals, posterior, solver.log_determinant)

    def orthant(self, theta: Array) -> tuple[Orthant, float]:
        """The censored runs given the exact ones, and the log of the evidence's other factor."""
        exact, censored = np.flatnonzero(self.sides == 0), np.flatnonzero(self.sides)
        y, x, signs = self.outputs[:, 0], self.x[censored], self.sides[censored]
        given = self._solved(theta, exact, y[exact])
        posterior, values = given.posterior, given.solver.values
        mean, covariance = np.empty(0), np.empty((0, 0))
        if len(censored):
            cross = given.solver.whiten(self.kernel.between(values, self.x[exact], x))
            trend = (self.design[censored] - cross.T @ given.design) @ posterior.row_root
            covariance = self.kernel.between(values, x, x) - cross.T @ cross + trend @ trend.T
            covariance.flat[:: len(x) + 1] += given.nugget + self.jitter * len(self.x)
            mean = (self.design[censored] @ posterior.mean + cross.T @ given.residuals)[:, 0]
        squares = posterior.scale_diagonal.sum()
        volume = (
            np.linalg.slogdet(posterior.row_root)[1] + (self.prior.log_precision - given.log_determinant) / 2
        )
        orthant = Orthant(
            signs * (mean - y[censored]), covariance * np.outer(signs, signs), squares, self._df
        )
        return orthant, volume

    def propagated(self, theta: Array) -> Propagated:
        if not (self._latest and np.array_equal(theta, self._latest[0].theta)):
            orthant, volume = self.orthant(theta)
            found = orthant.approximate(self.start or (self._latest[0].found.sites if self._latest else None))
            if not np.isfinite(found.log_evidence):
                raise np.linalg.LinAlgError("The sites are not finite.")
            self._latest[:] = [Propagated(theta.copy(), orthant, found, found.log_evidence + volume)]
        return self._latest[0]

    def _pseudo_runs(self, found: Approximation) -> PseudoRuns:
        sites, censored = found.sites, self.sides != 0
        values, latent, noise = self.outputs[:, 0].copy(), self.outputs[:, 0].copy(), np.zeros(len(self.x))
        step = sites.sigma * self.sides[censored]
        values[censored] += step * np.where(sites.precisions > 0, sites.values, found.mean)
        latent[censored] += step * np.maximum(found.mean, 0)
        noise[censored] = 1 / np.maximum(sites.precisions, 1 / (FAINTEST * found.variance))
        return PseudoRuns(values, noise, latent, sites.sigma, self._df)

    def pseudo_runs(self, theta: Array) -> PseudoRuns:
        return self._pseudo_runs(self.propagated(theta).found)

    def solve_for(self, theta: Array, pseudo: PseudoRuns) -> Solution:
        """σ is not read off the residuals, since a site is worth less than a run, and often nothing."""
        solution = self._solved(theta, np.arange(len(self.x)), pseudo.values, pseudo.noise)
        root = np.full((1, 1), pseudo.sigma * np.sqrt(pseudo.df))
        return replace(solution, posterior=replace(solution.posterior, scale_root=root, df=pseudo.df))

    def solve(self, theta: Array) -> Solution:
        return self.solve_for(theta, self.pseudo_runs(theta))

    def value(self, theta: Array) -> float:
        try:
            return self.propagated(theta).log_evidence
        except np.linalg.LinAlgError:
            return -np.inf

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """The evidence is stationary in the sites and in σ, so both are held fixed."""
        try:
            *_, found, value = self.propagated(theta)
            pseudo, rows = self._pseudo_runs(found), self.sides == 0
            rows[self.sides != 0] = found.sites.precisions > 0
            solution = self._solved(theta, rows, pseudo.values[rows], pseudo.noise[rows])
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(theta))
        trend = solution.design @ solution.posterior.row_root
        gradient, by_noise = solution.solver.gradient(np.c_[solution.residuals / pseudo.sigma, trend], 1)
        gradient["nugget"] = solution.nugget * by_noise.sum(keepdims=True)
        return value, self.parameters.joined(gradient)
