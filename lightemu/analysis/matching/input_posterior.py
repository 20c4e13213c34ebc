"""The posterior density of a simulator's inputs, and how one chain of walkers explores it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.input_priors import InputPrior
from lightemu.analysis.matching.observations import Observations
from lightemu.errors import InputError
from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import WALKERS, Particles, stage_proposal, walk
from lightemu.inference.smc.tempering import temper, tempered
from lightemu.models.fit import Fit
from lightemu.numerics.linalg import threads_for

PRIOR_DRAWS = 1000
WARM_UP_THINNING = 6


@dataclass(frozen=True, eq=False)
class InputPosterior:
    """Positions have one column for each prior."""

    fit: Fit
    observations: Observations
    fixed: dict[str, Any]
    priors: dict[str, InputPrior]
    emulator_variance: bool

    @cached_property
    def _held(self) -> dict[str, float]:
        space = self.fit.space
        return {
            name: space[name].encode(pd.Series([value], name=name))[0] for name, value in self.fixed.items()
        }

    def encoded(self, positions: np.ndarray) -> np.ndarray:
        x, columns = np.empty((len(positions), len(self.fit.space))), iter(positions.T)
        for position, name in enumerate(self.fit.space):
            x[:, position] = (
                self._held[name] if name in self.fixed else self.priors[name].encoded(next(columns))
            )
        return x

    def log_densities(self, positions: np.ndarray) -> np.ndarray:
        """The log prior and the log likelihood of each position, as two columns."""
        values = np.full((len(positions), 2), -np.inf)
        pairs = zip(self.priors.values(), positions.T, strict=True)
        values[:, 0] = sum(prior.log_density(column) for prior, column in pairs)
        if (possible := np.isfinite(values[:, 0])).any():
            x = self.encoded(positions[possible])
            values[possible, 1] = self.observations.log_likelihood(
                self.fit.predictive, x, self.emulator_variance
            )
        return values

    def approach(self, seed: int) -> Particles:
        """Particles from the posterior, tempered from the prior."""
        rng = np.random.default_rng(seed)
        positions = np.column_stack([prior.draw(PRIOR_DRAWS, rng) for prior in self.priors.values()])
        with threads_for(0):
            particles = Particles(positions, self.log_densities(positions))
            if not np.isfinite(particles.values[:, 1]).any():
                raise InputError("The emulator cannot predict where the priors lie. Check their units.")
            particles = temper(particles, self.log_densities, rng)
            # Resampling leaves the walkers related, and their spread too narrow, until they have moved on.
            proposal = stage_proposal(particles.positions, rng)
            return self.explore(particles, proposal, PRIOR_DRAWS, WARM_UP_THINNING, rng)

    def explore(
        self,
        particles: Particles,
        proposal: MixtureProposal,
        draws: int,
        thinning: int,
        rng: np.random.Generator,
    ) -> Particles:
        """Each walker's draws are consecutive, so that the diagnostics see their autocorrelation."""
        each = len(particles.positions) // WALKERS
        start = particles.take(np.arange(each - 1, each * WALKERS, each))
        kept = math.ceil(draws / WALKERS)
        with threads_for(0):
            return walk(start, self.log_densities, tempered(1), proposal, kept, rng, thinning)
