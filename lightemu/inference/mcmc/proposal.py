"""The adaptive proposal of every independence sampler here: a mixture of multivariate t distributions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

COMPONENTS = 6
DF = 8.0  # heavier tails than the draws', so that no place holds a chain for long
MOST_DRAWS = 4000
SWEEPS = 15


@dataclass(frozen=True, eq=False)
class MixtureProposal:
    weights: np.ndarray
    centres: np.ndarray  # components by parameters
    roots: np.ndarray  # triangular; root·root′ is a component's scale matrix
    inverse_roots: np.ndarray
    df: float = DF

    @classmethod
    def fitted_to(
        cls, draws: np.ndarray, root: np.ndarray, rng: np.random.Generator, components: int = COMPONENTS
    ) -> "MixtureProposal":
        """By EM. Each scale matrix is shrunk towards root·root′, so that a few draws can support it."""
        draws = rng.permutation(draws)[:MOST_DRAWS]
        whitened = np.linalg.solve(root, draws.T).T
        # Seeding as k-means++ does gives a rarely visited mode a component of its own.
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
            # A mode's share of a poor chain is unreliable, so the weights are evened out.
            mixture = cls(np.sqrt(counts) / np.sqrt(counts).sum(), centres, roots, np.linalg.inv(roots))
            shares = special.softmax(mixture.log_components(draws), axis=0)
        return mixture

    @cached_property
    def _log_heights(self) -> np.ndarray:
        df, size = self.df, self.centres.shape[1]
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        log_volumes = np.log(np.abs(self.roots.diagonal(axis1=1, axis2=2))).sum(axis=1)
        return np.log(self.weights) + constant - log_volumes

    def log_components(self, positions: np.ndarray) -> np.ndarray:
        """The weighted log densities, components by positions."""
        whitened = (positions - self.centres[:, None]) @ self.inverse_roots.mT
        falls = (self.df + positions.shape[1]) / 2 * np.log1p(np.vecdot(whitened, whitened) / self.df)
        return self._log_heights[:, None] - falls

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_components(positions))

    def unwhitened(self, components: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        """Positions, from each one's component and its standardised place in it."""
        placed = self.centres[:, None] + whitened @ self.roots.mT
        return placed[components, np.arange(len(whitened))]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        stretch = np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        whitened = rng.standard_normal((count, self.centres.shape[1])) * stretch
        if len(self.weights) == 1:
            return self.centres + whitened @ self.roots[0].T
        return self.unwhitened(rng.choice(len(self.weights), count, p=self.weights), whitened)


def within_sampling_error(variances: np.ndarray, dimensions_per_draw: float) -> np.ndarray:
    """Which eigenvalues of a sample covariance could truly be 1, by Marchenko and Pastur's bounds.

    Among many dimensions some look narrow by chance. A proposal that believed it would keep the chains
    there, and the next proposal would be narrower still.
    """
    return np.abs(np.sqrt(np.abs(variances)) - 1) < np.sqrt(dimensions_per_draw)
