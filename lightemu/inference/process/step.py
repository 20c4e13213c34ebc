"""Draws of a kernel's parameters, as a PyMC step."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.mcmc.hmc import LogDensity, State, Transition, Tuner, transition
from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.mcmc.sampling import Point

JUMPS = 8  # before each move, where the density alone is cheap and they do the work of Hamiltonian moves
MOST_HAMILTONIAN_SHARE = 0.15  # if more is needed, they do not
FEWEST_JUMPING_WARM_UP = 100  # a shorter one has too few draws to fit a proposal to
TRIAL_DRAWS = 30
UNKNOWN = np.empty(0)  # the gradient after a jump, until a Hamiltonian move needs it
LEAST_HAMILTONIAN_SHARE = 1 / 20  # of the draws; these moves reach places that the warm-up never saw


class KernelStep(BlockedStep):
    """Hamiltonian Monte Carlo on some variables, with their density computed outside PyMC's graph.

    Parameters
    ----------
    vars : sequence of PyMC variables
    log_density : callable
        Maps PyMC's transformed values of `vars`, joined end to end, to their log posterior density
        (Jacobian included) and its gradient. It must not depend on other free variables.
    covariance : array
        A first guess at the posterior covariance of those values.
    model : pm.Model, optional
    rng : int or Generator, optional
    log_value : callable, optional
        The density without its gradient, if that is much cheaper. Each draw then takes independence
        Metropolis jumps, from a proposal fitted in the warm-up. The better these are accepted, the
        fewer draws also take a Hamiltonian move. The draws stay exact.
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
        self.tuner = self._untuned = Tuner(np.linalg.cholesky(covariance), 0.4, 0)
        self._state: State | None = None
        self._visited: list[np.ndarray] = []
        self._proposal: MixtureProposal | None = None
        self._hamiltonian_share, self._jumps = 1.0, 1
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """A chain without a warm-up keeps the last tuning, which lets a chain be continued."""
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0  # PyMC sets this only in series, and only on a model's sole step.
        self._warm_up = tune
        if tune:
            self.tuner = Tuner(self._untuned.root, self._untuned.step_size, tune)
            self._proposal, self._hamiltonian_share, self._jumps = None, 1.0, 1
        # Always a new list, since the copies of a step that serve other chains would share the old one.
        self._visited = [] if tune else self._visited.copy()

    @staticmethod
    def pool(steps: Sequence["KernelStep"], rng: np.random.Generator) -> None:
        """From now on, let each chain jump to wherever any of them has been, before every move."""
        visited = np.array([position for step in steps for position in step._visited])
        proposal = MixtureProposal.fitted_to(visited, steps[0].tuner.root, rng)
        for step in steps:
            step._proposal, step._hamiltonian_share = proposal, 1.0
            step._jumps = JUMPS if step.log_value else 1

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        values = [point[variable.name] for variable in self.vars]
        position = np.concatenate([np.ravel(value) for value in values])
        move = self._move(position)
        stats = {
            "acceptance_rate": move.acceptance,
            "diverging": move.diverged,
            "n_steps": move.leapfrog_steps,
            "step_size": self.tuner.step_size,
            "lp": move.state.log_density,
        }
        self._visited.append(move.state.position)
        if self.tune:
            self.tuner.learn(move)
            if len(self._visited) == self._warm_up:
                self._end_warm_up(move.state)
        drawn, start = {}, 0
        for variable, value in zip(self.vars, values, strict=True):
            drawn[variable.name] = move.state.position[start : start + value.size].reshape(value.shape)
            start += value.size
        return point | drawn, [stats]

    def _move(self, position: np.ndarray) -> Transition:
        state = self._state
        if state is None or (state.position != position).any():
            state = State(position, *self.log_density(position))
        state = self._jump(state)
        if self.rng.random() < self._hamiltonian_share:
            if not state.gradient.size:
                state = State(state.position, *self.log_density(state.position))
            move = transition(state, self.log_density, self.tuner, self.rng)
        else:
            move = Transition(state, float(state is not self._state), False, 0)
        self._state = move.state
        return move

    def _jump(self, state: State) -> State:
        """Independence Metropolis moves, which also cross between modes."""
        if self._proposal is None:
            return state
        offers = self._proposal.draw(self._jumps, self.rng)
        here, *densities = self._proposal.log_density(np.vstack([state.position, offers]))
        for offer, there in zip(offers, densities, strict=True):
            value, gradient = (self.log_value(offer), UNKNOWN) if self.log_value else self.log_density(offer)
            if -self.rng.exponential() < value - state.log_density + here - there:
                state, here = State(offer, value, gradient), there
        return state

    def _end_warm_up(self, state: State) -> None:
        visited, self._visited = np.array(self._visited[self._warm_up // 4 :]), []
        if self.log_value and self._warm_up >= FEWEST_JUMPING_WARM_UP:
            self._proposal = MixtureProposal.fitted_to(visited, self.tuner.root, self.rng, components=1)
            self._jumps, repeats = JUMPS, 0
            for _ in range(TRIAL_DRAWS):
                last, state = state, self._jump(state)
                repeats += state is last
            # Hamiltonian moves make up for the draws that jumps alone would repeat.
            self._hamiltonian_share = max(LEAST_HAMILTONIAN_SHARE, 2 * repeats / TRIAL_DRAWS)
            if self._hamiltonian_share > MOST_HAMILTONIAN_SHARE:
                self._hamiltonian_share, self._jumps = 1.0, 1
