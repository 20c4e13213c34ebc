"""Hamiltonian Monte Carlo for a few dozen parameters whose density is costly (Neal 2011).

It knows nothing of PyMC. The metric starts from the curvature at the mode, so a short warm-up is enough.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightemu.inference.mcmc.skew import Skew

type LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]

TARGET_ACCEPTANCE = 0.82
DIVERGENCE = 1000.0  # an error in the energy this large means that the path has left the posterior
MOST_LEAPFROG_STEPS = 40


@dataclass(frozen=True, eq=False)
class State:
    position: np.ndarray
    log_density: float
    gradient: np.ndarray


@dataclass(frozen=True, eq=False)
class Transition:
    state: State
    acceptance: float
    diverged: bool
    leapfrog_steps: int


def transition(state: State, log_density: LogDensity, tuner: "Tuner", rng: np.random.Generator) -> Transition:
    """One move. Its path runs in the coordinates of the tuner's skew, and the states keep their own."""
    root, skew = tuner.root, tuner.skew
    # A quarter turn makes a normal draw independent of the last. Varying it avoids resonance.
    leapfrog_steps = min(MOST_LEAPFROG_STEPS, int(np.ceil(rng.uniform(1.2, 2.4) / tuner.step_size)))
    step = tuner.step_size * rng.uniform(0.7, 1.1)
    momentum, u, end = rng.standard_normal(len(root)), skew.straightened(state.position), state
    value, gradient = skew.density(u, state.log_density, state.gradient)
    start_energy = momentum @ momentum / 2 - value
    for taken in range(1, leapfrog_steps + 1):
        momentum = momentum + step / 2 * (gradient @ root)
        u = u + step * (root @ momentum)
        position = skew.position(u)
        end = State(position, *log_density(position))
        if not np.isfinite(end.log_density):
            return Transition(state, 0.0, True, taken)
        value, gradient = skew.density(u, end.log_density, end.gradient)
        momentum = momentum + step / 2 * (gradient @ root)
        error = momentum @ momentum / 2 - value - start_energy
        if not error < DIVERGENCE:
            return Transition(state, 0.0, True, taken)
    acceptance = float(np.exp(min(0.0, -error)))
    return Transition(end if rng.random() < acceptance else state, acceptance, False, leapfrog_steps)


class Tuner:
    """Learns the step size throughout the warm-up, and the skew and metric once, part of the way through.

    root·root′ approximates the posterior covariance.
    """

    def __init__(self, root: np.ndarray, step_size: float, length: int) -> None:
        self.root, self.step_size = root, step_size
        self.skew = Skew(np.zeros(len(root)), np.ones(len(root)), np.zeros(len(root)))
        self._length = length
        self._seen: list[State] = []
        self._log_sizes: list[float] = []

    def learn(self, move: Transition) -> None:
        self._seen.append(move.state)
        gain = 1.5 / np.sqrt(4 + len(self._log_sizes))
        self.step_size = min(1.2, self.step_size * np.exp(gain * (move.acceptance - TARGET_ACCEPTANCE)))
        self._log_sizes.append(np.log(self.step_size))
        if len(self._seen) == self._length * 3 // 5 >= 20:
            self._learn_metric(self._seen[len(self._seen) // 6 :])
            self._log_sizes.clear()
        elif len(self._seen) == self._length:
            self.step_size = np.exp(np.mean(self._log_sizes[len(self._log_sizes) // 3 :]))

    def _learn_metric(self, states: list[State]) -> None:
        """The metric under which the draws and the gradients have the same covariance.

        For a normal posterior that is exact however few the draws, as the draws' covariance alone is not.
        """
        positions, gradients = np.array([(state.position, state.gradient) for state in states]).swapaxes(0, 1)
        self.skew = Skew.learnt(positions, gradients, self.root)
        u = self.skew.straightened(positions)
        draws, gradients = (
            np.linalg.solve(self.root, u.T),
            (self.skew.density(u, 0.0, gradients)[1] @ self.root).T,
        )
        ridge = 0.1 * np.eye(len(self.root))
        half = _power(np.cov(gradients) + ridge, 0.5)
        middle = _power(half @ (np.cov(draws) + ridge) @ half, 0.25)
        self.root = self.root @ np.linalg.solve(half, middle)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12 * values.max()) ** exponent @ vectors.T
