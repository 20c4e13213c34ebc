"""How some outputs go together at each point."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightemu.numerics.blocks import blocks


@dataclass(frozen=True, eq=False)
class Moments:
    """The covariances between outputs are held in parts, and only multiplied out on request.

    At a point they are stretch·(∑ weight·root′root + ∑ loading′loading)·stretch, off the diagonal.
    A `link` (L, K) adds LKL′ to that, between groups of outputs that were fitted apart.
    """

    mean: np.ndarray  # points by outputs
    variance: np.ndarray
    df: float  # of the Student's t whose tails are as heavy; infinite for a normal
    patterns: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # a weight for each point, and one root for all
    loadings: Sequence[np.ndarray] = ()  # each is points by any number by outputs
    stretch: np.ndarray | None = None  # points by outputs
    link: tuple[np.ndarray, np.ndarray] | None = None  # points by outputs by scores, and scores by scores

    @classmethod
    def of_sum(cls, mean: np.ndarray, parts: Sequence["Moments"], shares: Iterable[float]) -> "Moments":
        """With the covariance ∑ sharesᵢ·Cov(partsᵢ), and the heaviest tails among the parts."""
        variance, patterns, loadings = np.zeros_like(mean), [], []
        for part, share in zip(parts, shares, strict=True):
            assert part.stretch is part.link is None, "parts are added up before they are stretched or linked"
            variance += share * part.variance
            patterns += [(share * weight, root) for weight, root in part.patterns]
            loadings += [np.sqrt(share) * loading for loading in part.loadings]
        return cls(mean, variance, min(part.df for part in parts), patterns, loadings)

    def with_variance(self, variance: np.ndarray) -> "Moments":
        """These moments with a new variance and the same correlations."""
        assert self.link is None, "groups are linked last"
        ratio = np.sqrt(variance / np.where(self.variance > 0, self.variance, np.inf))
        return replace(self, variance=variance, stretch=ratio * (1 if self.stretch is None else self.stretch))

    def take(self, rows: np.ndarray) -> "Moments":
        patterns = [(weight[rows], root) for weight, root in self.patterns]
        loadings = [loading[rows] for loading in self.loadings]
        stretch = None if self.stretch is None else self.stretch[rows]
        link = self.link and (self.link[0][rows], self.link[1])
        return Moments(self.mean[rows], self.variance[rows], self.df, patterns, loadings, stretch, link)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of one group times `weights`, which are points by outputs by any number."""
        stretch = np.ones_like(self.mean) if self.stretch is None else self.stretch
        stretched = stretch[:, :, None] * weights
        total, diagonal = np.zeros_like(weights), np.zeros_like(self.mean)
        for weight, root in self.patterns:
            total += root.T @ (weight[:, None, None] * (root @ stretched))
            diagonal += np.outer(weight, (root**2).sum(axis=0))
        for loading in self.loadings:
            total += loading.mT @ (loading @ stretched)
            diagonal += (loading**2).sum(axis=1)
        return stretch[:, :, None] * total + (self.variance - stretch**2 * diagonal)[:, :, None] * weights

    def covariance(self) -> np.ndarray:
        """A new array of points by outputs by outputs."""
        count, k = self.mean.shape
        loadings = np.concatenate([np.empty((count, 0, k)), *self.loadings], axis=1)
        total = loadings.mT.copy() @ loadings  # The copy avoids numpy's slower symmetric product.
        for some in blocks(len(self.patterns), k * k) if self.patterns else ():
            weights, roots = zip(*self.patterns[some], strict=True)
            matrices = np.array([(root.T @ root).ravel() for root in roots])
            total += (np.transpose(weights) @ matrices).reshape(total.shape)
        if self.stretch is not None:
            total *= self.stretch[:, :, None]
            total *= self.stretch[:, None]
        if self.link:
            total += self.link[0] @ self.link[1] @ self.link[0].mT
        total[:, range(k), range(k)] = self.variance
        return total
