"""Jumps between the peaks of a posterior, which a Hamiltonian path seldom crosses.

Each is an independence Metropolis move, from a mixture of t laws fitted to earlier draws.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lightemu.inference.mcmc.hmc import LogDensity, State

COMPONENTS = 6
DF = 8.0  # heavier tails than the draws', so that no place holds the chain for long
MOST_DRAWS = 4000
SWEEPS = 15


@dataclass(frozen=True, eq=False)
class Jumps:
    weights: np.ndarray
    centres: np.ndarray  # components by parameters
    roots: np.ndarray  # of each component's scale matrix
    inverse_roots: np.ndarray

    @classmethod
    def fitted_to(
        cls, draws: np.ndarray, root: np.ndarray, rng: np.random.Generator, components: int = COMPONENTS
    ) -> "Jumps":
        """By EM. Each scale matrix is shrunk towards root·root′, so that a few draws can support it."""
        draws = rng.permutation(draws)[:MOST_DRAWS]
        whitened = np.linalg.solve(root, draws.T).T
        # Seeding as k-means++ does gives a rarely visited peak a component of its own.
        distances, nearest = [], np.ones(len(draws))
        for _ in range(components):
            seed = rng.choice(whitened, p=nearest / nearest.sum())
            distances.append(((whitened - seed) ** 2).sum(axis=1))
            nearest = np.min(distances, axis=0) + 1e-9
        shares = special.softmax(-np.array(distances), axis=0)
        for _ in range(SWEEPS):
            counts = shares.sum(axis=1) + 1e-300
            centres = shares @ draws / counts[:, None]
            errors = draws - centres[:, None]
            scatter = (errors * shares[..., None]).mT @ errors + len(root) * root @ root.T
            roots = np.linalg.cholesky(scatter / (counts + len(root))[:, None, None])
            # A peak's share of a poor chain is unreliable, so the weights are evened out.
            jumps = cls(np.sqrt(counts) / np.sqrt(counts).sum(), centres, roots, np.linalg.inv(roots))
            shares = special.softmax(jumps.log_parts(draws), axis=0)
        return jumps

    def log_parts(self, positions: np.ndarray) -> np.ndarray:
        """The weighted log densities, components by positions, less a constant."""
        squares = (((positions - self.centres[:, None]) @ self.inverse_roots.mT) ** 2).sum(axis=2)
        heights = np.log(self.weights) - np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return heights[:, None] - (DF + positions.shape[1]) / 2 * np.log1p(squares / DF)

    def placed(self, chosen: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        """Positions, from each one's component and its standardised place in it."""
        return self.centres[chosen] + np.einsum("wij,wj->wi", self.roots[chosen], whitened)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        noise = rng.standard_normal((count, self.centres.shape[1]))
        return self.placed(chosen, noise * np.sqrt(DF / rng.chisquare(DF, (count, 1))))

    def move(self, state: State, log_density: LogDensity, rng: np.random.Generator) -> State:
        position = self.draw(1, rng)[0]
        proposed = State(position, *log_density(position))
        back, forth = np.logaddexp.reduce(self.log_parts(np.array([state.position, position])))
        log_ratio = proposed.log_density - state.log_density + back - forth
        return proposed if -rng.exponential() < log_ratio else state
