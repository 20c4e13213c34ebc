"""Draws of a kernel's parameters, as a PyMC step."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.mcmc.guide import Guide
from lightemu.inference.mcmc.hmc import LogDensity, State, Transition, Tuner, transition
from lightemu.inference.mcmc.jumps import Jumps
from lightemu.inference.mcmc.sampling import Point

SHORTEST_GUIDED_WARM_UP = 150
TRIAL_MOVES = 30  # at the end of the warm-up, to see whether the guide is good enough
LOWEST_GUIDED_ACCEPTANCE = 0.7
GUIDED_SHARE = 15 / 16  # the other moves can enter and leave places that the warm-up never saw
GUIDED_STEP = 0.6  # leaps are cheap, so they are made shorter and more accurate


class KernelStep(BlockedStep):
    """Hamiltonian Monte Carlo on some variables, with their density computed outside PyMC's graph.

    `log_density` maps PyMC's transformed values of `vars`, joined end to end, to their log posterior
    density (Jacobian included) and its gradient. It must not depend on other free variables.
    `covariance` is a first guess at their posterior covariance.
    `log_value` is that density without its gradient, if that is much cheaper. Most moves then follow
    a stand-in for the gradient, learnt in the warm-up, and take one value each. The draws stay exact.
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
        log_value: Callable[[np.ndarray], float] | None = None,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self.log_density, self.log_value = log_density, log_value
        self.guide: Guide | None = None
        self._state: State | None = None
        self._has_true_gradient = False
        self.tuner = self._untuned = Tuner(np.linalg.cholesky(covariance), 0.4, 0)
        self._warm_up_left, self._trial_moves = 0, 0
        self.jumps: Jumps | None = None
        self._visited: list[np.ndarray] = []
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """A chain without a warm-up keeps the last tuning, which lets a chain be continued."""
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0  # PyMC sets this only in series, and only on a model's sole step.
        if tune:
            self._trial_moves = TRIAL_MOVES if self.log_value and tune >= SHORTEST_GUIDED_WARM_UP else 0
            self.tuner = Tuner(self._untuned.root, self._untuned.step_size, tune - self._trial_moves)
            self.guide, self._warm_up_left = None, tune
        self._evaluated: list[State] = []
        self._trial_acceptance = 0.0
        # Always a new list, since the copies of a step that serve other chains would share the old one.
        self._visited = [] if tune else self._visited.copy()

    @staticmethod
    def pool(steps: Sequence["KernelStep"], rng: np.random.Generator) -> None:
        """From now on, let each chain jump to wherever any of them has been, and follow true gradients."""
        visited = np.array([position for step in steps for position in step._visited])
        jumps = Jumps.fitted_to(visited, steps[0].tuner.root, rng)
        for step in steps:
            step.jumps, step.guide = jumps, None

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        values = [point[variable.name] for variable in self.vars]
        position = np.concatenate([np.ravel(value) for value in values])
        move = self._move(position)
        stats = {
            "acceptance_rate": move.acceptance,
            "diverging": move.diverged,
            "n_steps": move.leaps,
            "step_size": self.tuner.step_size,
            "lp": move.state.log_density,
        }
        if self.tune:
            self._learn(move)
        else:
            self._visited.append(move.state.position)
        drawn, start = {}, 0
        for variable, value in zip(self.vars, values, strict=True):
            drawn[variable.name] = move.state.position[start : start + value.size].reshape(value.shape)
            start += value.size
        return point | drawn, [stats]

    def _evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.log_density(position)
        if self.tune and self._trial_moves:
            self._evaluated.append(State(position, value, gradient))
        return value, gradient

    def _move(self, position: np.ndarray) -> Transition:
        state, rng, root, step_size = self._state, self.rng, self.tuner.root, self.tuner.step_size
        guided = self.guide is not None and (self.tune or rng.random() < GUIDED_SHARE)
        if state is None or not (guided or self._has_true_gradient) or (state.position != position).any():
            state = State(position, *self._evaluate(position))
        if guided and self.guide and self.log_value:
            move = self.guide.transition(state, self.log_value, root, GUIDED_STEP * step_size, rng)
        else:
            state = self.jumps.move(state, self.log_density, rng) if self.jumps else state
            move = transition(state, self._evaluate, root, step_size, rng)
        self._state, self._has_true_gradient = move.state, not guided
        return move

    def _learn(self, move: Transition) -> None:
        self._warm_up_left -= 1
        if self._warm_up_left >= self._trial_moves:
            self.tuner.learn(move)
        else:
            self._trial_acceptance += move.acceptance / TRIAL_MOVES
        if self._warm_up_left == self._trial_moves > 0:
            self.guide = Guide.fitted_to(self._evaluated)
        elif self._warm_up_left == 0 and self._trial_acceptance < LOWEST_GUIDED_ACCEPTANCE:
            self.guide = None
