"""A fitted Gaussian process whose outputs are censored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inference.censored.latent_values import CensoredValues
from lightemu.inference.censored.process import CensoredEvidence, PseudoRuns
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.mcmc.thinning import Thinning
from lightemu.inference.process.mode import find_mode
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.censored_part import CensoredPart
from lightemu.models.limits import predictive_of
from lightemu.models.process.fit import ProcessFit
from lightemu.models.process.model import ProcessModel
from lightemu.models.process.outputs import OutputBasis
from lightemu.numerics.linalg import threads_for
from lightemu.numerics.parallel import run_tasks
from lightemu.predictive.censored import CensoredConditional
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.linear import Linear
from lightemu.predictive.mixture import Component, Mixture
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

NEAREST_START = 1e-6  # to a limit, as a share of the output's spread


def censored_evidence(part: ProcessModel, sides: np.ndarray) -> CensoredEvidence:
    evidence = CensoredEvidence.of(part.evidence, sides)
    if not evidence.determines_trend():
        raise InputError(
            f"Output {part.runs.outputs[0]!r} lies between its limits in {(sides == 0).sum()} of "
            f"{len(sides)} runs, which cannot determine the trend. "
            "Check the limits, add such runs, or use fewer terms."
        )
    return evidence


def _fit_part(part: ProcessModel, sides: np.ndarray) -> tuple[np.ndarray, PseudoRuns]:
    """One output's kernel parameters, and the pseudo-runs under them."""
    part.check()
    runs = part.runs
    if not runs.varying.any():
        zeros = np.zeros(len(runs))
        return part.parameters.starts[0], PseudoRuns(zeros, zeros, zeros, 0.0, max(len(runs), FEWEST_DF))
    evidence = censored_evidence(part, sides)
    theta = find_mode(evidence).position if sides.any() else part.search().position
    with threads_for(len(runs)):
        return theta, evidence.pseudo_runs(theta)


@dataclass(frozen=True, eq=False, repr=False)
class CensoredProcessFit(ProcessFit, tag="censored-process-fit"):
    """Each output has its own kernel. Until it is sampled, pseudo-runs stand for the censored values."""

    pseudo_runs: tuple[PseudoRuns, ...] = field(default=(), kw_only=True)  # about each output's centre
    mixed_latent: np.ndarray | None = field(default=None, kw_only=True)  # a row for each row of `mixed`

    @classmethod
    def fitted(cls, emulator: Any, runs: Runs) -> Self:
        runs = runs.take(emulator.modelled(runs).originals)
        modelled, basis = emulator.modelled(runs), None
        if len(runs.outputs) > 1:
            # No output is taken for a total of others, since what holds within the limits need not beyond.
            sources, constants = modelled.fitted_outputs, np.where(modelled.varying, 0.0, modelled.centre)
            basis = OutputBasis(modelled.y[:, sources], constants, None, sources)
        return cls(emulator, runs, np.empty(0), basis)._at_modes()

    def _at_modes(self) -> Self:
        tasks = list(zip(self.parts, self._sides, strict=True))
        thetas, pseudo_runs = zip(*run_tasks(_fit_part, tasks, "Fitting kernels"), strict=True)
        theta = np.array(thetas) if self.output_basis else thetas[0]
        return replace(self, theta=theta, estimate="mode", pseudo_runs=pseudo_runs)

    @property
    def _sides(self) -> np.ndarray:
        """Parts by runs."""
        return self.emulator.sides(self.runs).T[self.modelled.fitted_outputs]

    @cached_property
    def _censored_parts(self) -> Sequence[CensoredPart]:
        return list(map(CensoredPart.of, self.parts, self._sides))

    @property
    def _evidences(self) -> Sequence[CensoredEvidence]:
        return [part.censored for part in self._censored_parts]

    @property
    def _own_likelihood(self) -> Gaussian:
        return self.emulator.likelihood_of(self.runs)

    @cached_property
    def _censored(self) -> CensoredValues:
        """Those that are sampled."""
        sides, outputs = np.zeros(self.runs.y.shape, int), self.modelled.fitted_outputs
        sampled = list(self._informative)
        sides[:, outputs[sampled]] = self._sides[sampled].T
        return CensoredValues(self.modelled, sides)

    @property
    def latent_outputs(self) -> np.ndarray:
        """Runs by outputs, on the modelled scale: the value if exact, its posterior mean if censored."""
        modelled = self.modelled
        means = modelled.y.copy()
        for output, pseudo in zip(modelled.fitted_outputs, self.pseudo_runs, strict=True):
            means[:, output] = modelled.centre[output] + pseudo.latent
        if self.mixed_latent is not None:
            means[self._censored.places] = self.mixed_weights @ self.mixed_latent
        return np.where(self.emulator.sides(self.runs), means, modelled.y)

    @property
    def log_evidence(self) -> float:
        """log p(Y | θ) by expectation propagation, less a constant."""
        rows = self._rows(self.theta)
        return sum(self._evidences[number].value(rows[number]) for number in self._informative)

    def _pseudo_runs_at(self, number: int, row: np.ndarray) -> PseudoRuns:
        if np.array_equal(row, self._rows(self.theta)[number]) or not self.parts[number].has_residuals:
            return self.pseudo_runs[number]
        # A copy, so that the sites do not depend on what was asked before.
        return replace(self._evidences[number]).pseudo_runs(row)

    def _completed(self, number: int, row: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """A part's θ, then its own values' distances beyond their limits. Leading axes pass through."""
        beyond = self._censored.beyond(latent, self.modelled.fitted_outputs[number])
        return np.concatenate([row, beyond], axis=-1)

    def _leaf(self, number: int, row: np.ndarray, latent: np.ndarray | None = None) -> Conditional:
        evidence, trend = self._censored_parts[number].censored, self.parts[number].trend
        with threads_for(len(self.runs)):
            if latent is not None and self.parts[number].has_residuals:
                solution = evidence.completed.solve(self._completed(number, row, latent))
                return trend.conditional(solution.posterior, solution)
            solution = evidence.solve_for(row, pseudo := self._pseudo_runs_at(number, row))
            return CensoredConditional.of(trend.conditional(solution.posterior, solution), pseudo)

    def given(self, theta: np.ndarray, latent: np.ndarray | None = None) -> Component:
        """Exactly, given the censored runs' `latent` values, or else by expectation propagation."""
        leaves = tuple(self._leaf(number, row, latent) for number, row in enumerate(self._rows(theta)))
        if (basis := self.output_basis) is None:
            return leaves[0]
        return Linear(basis.offset, leaves, basis.matrix(self.modelled), None, basis.scores)

    def _latent(self) -> Predictive:
        over_kernels, thetas, latent = super()._latent(), self.mixed, self.mixed_latent
        if not isinstance(over_kernels, Mixture) or thetas is None or latent is None:
            return over_kernels
        return replace(over_kernels, build=lambda number: self.given(thetas[number], latent[number]))

    def leave_one_out(self) -> Marginals | None:
        """By expectation propagation even once sampled: a draw of its neighbours would give a run away."""
        fit = self if self.mixed_latent is None else replace(self, mixed_latent=None)
        return predictive_of(fit, self.runs).leave_out(self.runs.x, self.runs.y, self.runs.near_copies)

    def plug_in(self, estimate: str = "mode") -> Self:
        if estimate == "mode" != self.estimate:
            return self._at_modes().plug_in()
        fit = super().plug_in(estimate)
        with threads_for(len(self.runs)):
            pseudo_runs = tuple(starmap(self._pseudo_runs_at, enumerate(self._rows(fit.theta))))
        return replace(fit, pseudo_runs=pseudo_runs, mixed_latent=None)

    def _declare_at(self, x: np.ndarray | None) -> "pm.Model":
        from lightemu.models.censored_declaration import CensoredDeclaration

        censored, parts = self._censored, self._censored_parts
        # A chain cannot start on a limit, where the propagated mean may be.
        least = NEAREST_START * self.modelled.spread[censored.places[1]]
        beyond = censored.signs * (self.latent_outputs[censored.places] - censored.limits)
        start = censored.limits + censored.signs * np.maximum(beyond, least)
        rows = [self._completed(at, row, start) for at, row in enumerate(self._rows(self.theta))]
        given = parts, {at: parts[at] for at in self._informative}, rows, self.output_basis
        ends = (self._own_likelihood if x is None else self.likelihood).latent_ends
        return CensoredDeclaration(
            self.modelled, *given, self._declared_outputs, censored, start, ends
        ).model(x)

    def _with_trace(self, trace: Any) -> Self:
        latent, parts = self._censored.drawn(trace), self._censored_parts
        thetas = self._layout.theta_draws(trace).reshape(*latent.shape[:2], len(parts), -1)
        left_out = sum(
            parts[at].left_out(self._completed(at, thetas[:, :, at], latent), parts[at].sides[:, None])
            for at in self._informative
        )
        return self._with_left_out(trace, left_out)

    def with_draws(
        self, trace: Any, thinning: Thinning | None = None, fewest_runs: float | None = None
    ) -> Self:
        """The latent values are too many for a few draws to balance, so evenly spaced ones stand for all."""
        thetas = self._layout.theta_draws(trace).reshape(-1, *self.theta.shape)
        kept, weights = (thinning or Thinning()).representatives(np.arange(len(thetas)), balance=False)
        latent = self._censored.drawn(trace).reshape(len(thetas), -1)[kept]
        return replace(self, trace=trace, mixed=thetas[kept], mixed_weights=weights, mixed_latent=latent)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        from lightemu.inference.mcmc.sampling import require_room

        censored, informative, rows = self._censored, self._informative, self._rows(self.theta)
        exact = len(self.parts) * (len(self.parts[0].trend.basis) + 1)
        require_room(
            draws * chains, exact + self.theta.size + len(censored) + len(self.parts) * len(self.runs)
        )
        generators = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=len(self.parts))]
        tasks = [(self._censored_parts[at], rows[at], draws, chains, generators[at]) for at in informative]
        if self.output_basis is None:
            trace, left_out, beyond = CensoredPart.sample_latent(*tasks[0])
        else:
            found = run_tasks(CensoredPart.sample_latent, tasks, "Sampling kernels")
            traces, densities, distances = zip(*found, strict=True)
            trace = self._side_by_side(dict(zip(informative, traces, strict=True)), generators)
            left_out, beyond = np.sum(densities, axis=0), np.concatenate(distances, axis=2)
        return self._with_left_out(censored.added_to(trace, beyond), left_out)

    def _describe(self) -> list[str]:
        return [
            *super()._describe(),
            *self.emulator.describe_censoring(self.runs),
            *["Censored values are approximated by expectation propagation"] * (self.mixed_latent is None),
        ]
