"""The posterior density of a simulator's inputs and of any errors that are learnt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.analysis.matching.conflict import Conflict, Inquiry
from lightemu.analysis.matching.cutoffs import Cutoffs
from lightemu.analysis.matching.experiments import Experiments
from lightemu.analysis.matching.input_priors import InputPrior
from lightemu.analysis.matching.observations import Misfit
from lightemu.errors import InputError
from lightemu.inference.smc.particles import Particles, stage_proposal
from lightemu.inference.smc.tempering import explore, temper
from lightemu.inputs.space import Space
from lightemu.numerics.linalg import threads_for

PRIOR_DRAWS = 1000
WARM_UP_THINNING = 6
CUTOFFS = Cutoffs(level=0.999)  # by which a conflict is judged


@dataclass(frozen=True, eq=False)
class InputPosterior:
    """The unknowns are the free inputs, then what is learnt of the errors.

    Positions have a column for each, in its prior's coordinate. Parameters are those columns, encoded.
    """

    experiments: Experiments
    fixed: dict[str, np.ndarray]  # encoded, for each experiment
    priors: dict[str, InputPrior]  # of the free inputs

    @property
    def space(self) -> Space:
        return self.experiments.fit.space

    @cached_property
    def unknowns(self) -> list[tuple[str, InputPrior]]:
        return [*self.priors.items(), *((each.name, each.prior) for each in self.experiments.errors.learnt)]

    def _columns(self, positions: np.ndarray) -> Iterator[tuple[InputPrior, np.ndarray]]:
        return ((prior, column) for (_, prior), column in zip(self.unknowns, positions.T, strict=True))

    def values(self, positions: np.ndarray) -> list[np.ndarray]:
        """Of the PyMC model's free variables."""
        return [prior.value(column) for prior, column in self._columns(positions)]

    def points(self, parameters: np.ndarray) -> np.ndarray:
        """Rows by experiments by encoded inputs."""
        x = np.empty((len(parameters), len(self.experiments.table), len(self.space)))
        columns = iter(parameters.T[:, :, None])
        for position, name in enumerate(self.space):
            x[..., position] = self.fixed[name] if name in self.fixed else next(columns)
        return x

    def misfits(self, parameters: np.ndarray) -> Iterator[Misfit]:
        return self.experiments.misfits(self.points(parameters), np.exp(parameters[:, len(self.priors) :]))

    def _placed(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior and the parameters, which are NaN where that rules them out."""
        log_prior = np.sum([prior.log_density(column) for prior, column in self._columns(positions)], axis=0)
        parameters = np.full(positions.shape, np.nan)
        if (possible := np.isfinite(log_prior)).any():
            encoded = [prior.encoded(column) for prior, column in self._columns(positions[possible])]
            parameters[possible] = np.column_stack(encoded)
        return log_prior, parameters

    def log_densities(self, positions: np.ndarray) -> np.ndarray:
        """The log prior and the log likelihood of each position, as two columns."""
        values = np.full((len(positions), 2), -np.inf)
        values[:, 0], parameters = self._placed(positions)
        if (possible := np.isfinite(values[:, 0])).any():
            misfits = self.misfits(parameters[possible])
            values[possible, 1] = np.concatenate([part.log_density for part in misfits])
        return values

    def _from_prior(self, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([prior.draw(PRIOR_DRAWS, rng) for _, prior in self.unknowns])

    def conflict(self, draws: np.ndarray) -> Conflict | None:
        """Given parameters from the posterior. Errors that are learnt grow until there is none."""
        if (errors := self.experiments.errors).noise_sds or errors.discrepancy_sds:
            return None
        rng = np.random.default_rng(0)
        inquiry = Inquiry(self.misfits, self._placed, self._from_prior(rng), CUTOFFS)
        found = inquiry.conflict(rng.choice(draws, PRIOR_DRAWS))
        if found and (len(self.experiments.table) > 1 or errors.linked_outputs):
            # The discrepancy would be correlated between the values, so an sd for each is no remedy.
            return replace(found, discrepancy=found.discrepancy * np.nan, raised=())
        return found

    def approach(self, seed: int) -> Particles:
        """Particles from the posterior, tempered from the prior."""
        rng = np.random.default_rng(seed)
        positions = self._from_prior(rng)
        with threads_for(0):
            particles = Particles(positions, self.log_densities(positions))
            if not np.isfinite(particles.values[:, 1]).any():
                raise InputError("The emulator cannot predict where the priors lie. Check their units.")
            particles = temper(particles, self.log_densities, rng)
            # Resampling leaves the walkers related, and their spread too narrow, until they have moved on.
            proposal = stage_proposal(particles.positions, rng)
            return explore(particles, self.log_densities, proposal, PRIOR_DRAWS, WARM_UP_THINNING, rng)
