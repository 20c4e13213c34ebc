"""Draws of a kernel's parameters, as a PyMC step."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.mcmc.hmc import LogDensity, State, Tuner, transition
from lightemu.inference.mcmc.jumps import Jumps
from lightemu.inference.mcmc.sampling import Point


class KernelStep(BlockedStep):
    """Hamiltonian Monte Carlo on some variables, with their density computed outside PyMC's graph.

    `log_density` maps PyMC's transformed values of `vars`, joined end to end, to their log posterior
    density (Jacobian included) and its gradient. It must not depend on other free variables.
    `covariance` is a first guess at their posterior covariance.
    """

    name = "kernel_hmc"
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "acceptance_rate": (np.float64, []),
        "diverging": (bool, []),
        "n_steps": (np.int64, []),
        "step_size": (np.float64, []),
        "lp": (np.float64, []),
    }

    def __init__(
        self,
        vars: Sequence[Any],
        log_density: LogDensity,
        covariance: np.ndarray,
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self.log_density = log_density
        self.tuner = self._untuned = Tuner(np.linalg.cholesky(covariance), 0.4, 0)
        self.tune = False
        self.jumps: Jumps | None = None
        self._visited: list[np.ndarray] = []
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """A chain without a warm-up keeps the last tuning, which lets a chain be continued."""
        super().setup_chain(rng, tune, draws)
        if tune:
            self.tuner = Tuner(self._untuned.root, self._untuned.step_size, tune)
        # Always a new list, since the copies of a step that serve other chains would share the old one.
        self._visited = [] if tune else self._visited.copy()

    @staticmethod
    def pool(steps: Sequence["KernelStep"], rng: np.random.Generator) -> None:
        """From now on, let each chain jump to wherever any of them has been."""
        visited = np.array([position for step in steps for position in step._visited])
        jumps = Jumps.fitted_to(visited, steps[0].tuner.root, rng)
        for step in steps:
            step.jumps = jumps

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        values = [point[variable.name] for variable in self.vars]
        position = np.concatenate([np.ravel(value) for value in values])
        state = getattr(self, "_state", None)
        if state is None or not np.array_equal(state.position, position):
            state = State(position, *self.log_density(position))
        if self.jumps is not None:
            state = self.jumps.move(state, self.log_density, self.rng)
        move = transition(state, self.log_density, self.tuner.root, self.tuner.step_size, self.rng)
        self._state = move.state
        stats = {
            "acceptance_rate": move.acceptance,
            "diverging": move.diverged,
            "n_steps": move.leaps,
            "step_size": self.tuner.step_size,
            "lp": move.state.log_density,
        }
        if self.tune:
            self.tuner.learn(move)
        else:
            self._visited.append(move.state.position)
        drawn, start = {}, 0
        for variable, value in zip(self.vars, values, strict=True):
            drawn[variable.name] = move.state.position[start : start + value.size].reshape(value.shape)
            start += value.size
        return point | drawn, [stats]
