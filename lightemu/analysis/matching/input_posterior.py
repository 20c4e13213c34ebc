"""The posterior density of a simulator's inputs, and how one chain of walkers explores it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.input_priors import InputPrior
from lightemu.analysis.matching.observations import Observations
from lightemu.analysis.matching.walkers import (
    WALKERS,
    Cloud,
    anneal,
    stage_proposal,
    tempered,
    walk,
)
from lightemu.errors import InputError
from lightemu.inference.mcmc.jumps import Jumps
from lightemu.inputs.seeds import Seed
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

    def judge(self, positions: np.ndarray) -> np.ndarray:
        """The log prior and the log likelihood."""
        values = np.full((len(positions), 2), -np.inf)
        pairs = zip(self.priors.values(), positions.T, strict=True)
        values[:, 0] = sum(prior.log_density(column) for prior, column in pairs)
        if (possible := np.isfinite(values[:, 0])).any():
            x = self.encoded(positions[possible])
            values[possible, 1] = self.observations.log_likelihood(
                self.fit.predictive, x, self.emulator_variance
            )
        return values

    def approach(self, seed: int) -> Cloud:
        rng = np.random.default_rng(seed)
        positions = np.column_stack([prior.draw(PRIOR_DRAWS, rng) for prior in self.priors.values()])
        with threads_for(0):
            cloud = Cloud(positions, self.judge(positions))
            if not np.isfinite(cloud.values[:, 1]).any():
                raise InputError("The emulator cannot predict where the priors lie. Check their units.")
            cloud = anneal(cloud, self.judge, rng)
            # Resampling leaves the walkers related, and their spread too narrow, until they have moved on.
            proposal = stage_proposal(cloud.positions, rng)
            return self.explore(cloud, proposal, PRIOR_DRAWS, WARM_UP_THINNING, rng)

    def explore(self, cloud: Cloud, proposal: Jumps, draws: int, thinning: int, seed: Seed) -> Cloud:
        """Each walker's draws are consecutive, so that the diagnostics see their autocorrelation."""
        each = len(cloud.positions) // WALKERS
        start = cloud.take(np.arange(each - 1, each * WALKERS, each))
        rng, kept = np.random.default_rng(seed), -(-draws // WALKERS)
        with threads_for(0):
            return walk(start, self.judge, tempered(1), proposal, kept, rng, thinning)
