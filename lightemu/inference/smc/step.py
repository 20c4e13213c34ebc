"""A population of walkers as a PyMC step. Importing this imports PyMC."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.mcmc.sampling import Point
from lightemu.inference.smc.particles import Particles, Target, fit_proposal
from lightemu.inference.smc.tempering import explore

MOVES_PER_DRAW = 8


class WalkerStep(BlockedStep):
    """Metropolis moves of many walkers at once. They are the chain's state, so it must be the only step.

    `vars` are scalars with no transform, and `values` gives an array for each from the walkers' positions.
    The target's statistic is the log likelihood.
    """

    name = "walkers"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"log_likelihood": (np.float64, [])}
    proposal: MixtureProposal  # from `pool`

    def __init__(
        self,
        vars: Sequence[Any],
        values: Callable[[np.ndarray], Sequence[np.ndarray]],
        target: Target,
        particles: Particles,
        model: pm.Model,
        blocked: bool = True,
    ) -> None:
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self._values, self._target, self.particles = values, target, particles

    @staticmethod
    def pool(steps: Sequence["WalkerStep"], rng: np.random.Generator) -> None:
        """One proposal for all, so that a mode that one chain has lost is offered to it by the others."""
        proposal = fit_proposal(np.vstack([step.particles.positions for step in steps]), rng, len(steps))
        for step in steps:
            step.proposal = proposal

    @property
    def start(self) -> Point:
        """Where one walker stands."""
        return self._point(self._values(self.particles.positions[-1:]), 0)

    def _point(self, columns: Sequence[np.ndarray], row: int) -> Point:
        pairs = zip(self.vars, columns, strict=True)
        return {variable.name: np.asarray(column[row], variable.dtype) for variable, column in pairs}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._length, self._row = tune + draws, 0

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        row, self._row = self._row, self._row + 1
        if row == 0:
            self.particles = explore(
                self.particles, self._target, self.proposal, self._length, MOVES_PER_DRAW, self.rng
            )
            self._columns = self._values(self.particles.positions)
        return point | self._point(self._columns, row), [{"log_likelihood": self.particles.values[row, 1]}]
