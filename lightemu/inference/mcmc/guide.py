"""Hamiltonian moves that follow a cheap stand-in for a costly gradient (after Rasmussen 2003).

Leaps keep volume and can be reversed under any force that depends on the position alone. So the draws stay
exact, provided that the end of each path is judged by the true density. A poor guide only lowers acceptance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightemu.inference.mcmc.hmc import State, Transition, transition

POINTS_PER_FEATURE = 3
DEPTH = 10.0  # nats below the median; a state that is lower came from a path that went astray
RIDGE = 1e-4


@dataclass(frozen=True, eq=False)
class Guide:
    """Slopes as a regression on the position z, on u = eᶻ, and on z times each slope's own u.

    The exponentials follow parameters on a log scale, whose density levels off on one side.
    """

    centre: np.ndarray
    lowest: np.ndarray  # beyond the positions that were seen the slopes stay level, so no path is flung away
    highest: np.ndarray
    intercepts: np.ndarray
    by_position: np.ndarray
    by_exponential: np.ndarray
    by_product: np.ndarray

    @classmethod
    def fitted_to(cls, states: Sequence[State]) -> "Guide | None":
        """None if the states are too few."""
        floor = np.median([state.log_density for state in states]) - DEPTH
        kept = [state for state in states if state.log_density > floor]
        if len(kept) < POINTS_PER_FEATURE * (3 * len(states[0].position) + 1):
            return None
        positions, gradients = np.transpose([(state.position, state.gradient) for state in kept], (1, 0, 2))
        centre, lowest, highest = positions.mean(axis=0), positions.min(axis=0), positions.max(axis=0)
        z, u = positions - centre, np.exp(positions - highest)
        rows = []
        for own, slopes in zip(u.T, gradients.T, strict=True):
            features = np.column_stack([np.ones(len(z)), z, u, own[:, None] * z])
            rows.append(
                np.linalg.solve(features.T @ features + RIDGE * np.eye(features.shape[1]), slopes @ features)
            )
        weights = np.array(rows)
        matrices = map(np.ascontiguousarray, np.hsplit(weights[:, 1:], 3))
        return cls(centre, lowest, highest, weights[:, 0], *matrices)

    def gradient(self, position: np.ndarray) -> np.ndarray:
        inside = np.minimum(np.maximum(position, self.lowest), self.highest)
        z, u = inside - self.centre, np.exp(inside - self.highest)
        return self.intercepts + self.by_position @ z + self.by_exponential @ u + u * (self.by_product @ z)

    def transition(
        self,
        state: State,
        log_value: Callable[[np.ndarray], float],
        root: np.ndarray,
        step_size: float,
        rng: np.random.Generator,
    ) -> Transition:
        """One move, for one value of the density. The state that it ends in holds the guide's gradient."""
        move = transition(
            State(state.position, state.log_density, self.gradient(state.position)),
            lambda position: (log_value(position), self.gradient(position)),
            root,
            step_size,
            rng,
            on_the_way=lambda position: (state.log_density, self.gradient(position)),
        )
        return replace(move, diverged=False)  # A stray path shows a fault of the guide, not of the posterior.
