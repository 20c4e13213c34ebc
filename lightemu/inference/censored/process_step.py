"""Exact draws of a censored process's kernel and latent values, as a PyMC step. Importing this imports PyMC.

A move is made on the posterior that expectation propagation gives, and then kept or undone by the ratio of
an unbiased estimate of the true evidence to the approximate one. The latent values come with that estimate,
so θ never has to move with them held fixed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from lightemu.inference.censored.orthant_draws import Weighed, weigh
from lightemu.inference.censored.process import CensoredEvidence
from lightemu.inference.mcmc.hmc import State, Transition
from lightemu.inference.mcmc.sampling import Point, run_chains
from lightemu.inference.process.chains import WARM_UP, LogPosterior, starting_points
from lightemu.inference.process.step import KernelStep
from lightemu.numerics.linalg import threads_for

PARTICLES = 32  # they cost less than one gradient, and leave the log evidence an sd of under 0.1


class CensoredKernelStep(KernelStep):
    """`vars` are the kernel's, then the latent values' distances beyond their limits, untransformed."""

    name = "censored_kernel_hmc"

    def __init__(
        self, vars: Sequence[Any], evidence: CensoredEvidence, covariance: np.ndarray, **options: Any
    ) -> None:
        super().__init__(vars, LogPosterior(evidence), covariance, **options)
        self.evidence = evidence
        self._held: tuple[State, Weighed] | None = None

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if tune:
            self._held = None

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        # The latent values are no part of the position that the kernel's moves see.
        beyond = self.vars[-1].name
        moved, stats = super().step(point | {beyond: np.empty(0)})
        assert self._held is not None
        return moved | {beyond: self._held[1].beyond}, stats

    def _move(self, position: np.ndarray) -> Transition:
        """Its acceptance stays that of the approximation, which is all that the step size can improve."""
        if self._held is None:
            self._state = State(position, *self.log_density(position))
            self._held = self._state, self._weighed(self._state)
        move = super()._move(position)
        self._state = self._corrected(move.state)
        return replace(move, state=self._state)

    def _jump(self, state: State) -> State:
        """Corrected by itself, since a jump and then a Hamiltonian move would not be reversible."""
        offer = super()._jump(state)
        return state if offer is state else self._corrected(offer)

    def _corrected(self, offer: State) -> State:
        """An offer to stay where it is renews the latent values alone."""
        assert self._held is not None
        weighed = self._weighed(offer)
        if -self.rng.exponential() < weighed.log_ratio - self._held[1].log_ratio:
            self._held = offer, weighed
        return self._held[0]

    def _weighed(self, state: State) -> Weighed:
        try:
            near = self.evidence.propagated(self.evidence.parameters.constrain(state.position)[0])
            return weigh(near.orthant, near.found, PARTICLES, self.rng)
        except np.linalg.LinAlgError:
            return Weighed(-np.inf, np.zeros(np.count_nonzero(self.evidence.sides)))


def sample_censored_kernel(
    evidence: CensoredEvidence, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator
) -> Any:
    """A trace of the kernel's parameters, any nugget, and `beyond`. Some runs must be censored."""
    with threads_for(len(evidence.x)):
        evidence = evidence.anchored(mode)
    covariance, starts = starting_points(LogPosterior(evidence), mode, chains, rng)
    with pm.Model(model=None) as model:  # The step holds the density.
        evidence.parameters.declare(model)
        pm.Flat("beyond", shape=int(np.count_nonzero(evidence.sides)))
    step = CensoredKernelStep(model.free_RVs, evidence, covariance, model=model)
    return run_chains(model, step, draws, chains, rng, WARM_UP, starts, len(evidence.x), KernelStep.pool)
