"""A few draws that stand for many."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Thinning:
    kept: int = 256  # for joint draws
    stride: int = (
        4  # one in this many also serves each value's own distribution, whose mean is off by 0.01 sd
    )
    sweeps: int = 3
    squares_weight: float = 0.3  # a wrong spread moves an average less than a wrong centre does

    def representatives(self, draws: np.ndarray, balance: bool) -> tuple[np.ndarray, np.ndarray]:
        """Draws in the order of the chains, and weights that pick the few which stand for all."""
        chosen = draws[np.linspace(0, len(draws) - 1, min(len(draws), self.kept)).astype(int)]
        if len(draws) <= self.kept or not balance:
            return chosen, np.full(len(chosen), 1 / len(chosen))
        count, weights = self.kept // self.stride, np.zeros(self.kept)
        # Separate kernels are independent, so each has its own choice.
        by_kernel = draws.reshape(len(draws), -1, draws.shape[-1]).swapaxes(0, 1)
        balanced = np.stack([self._balanced(own, count) for own in by_kernel], axis=1)
        chosen[:: self.stride], weights[:: self.stride] = balanced.reshape(count, *draws.shape[1:]), 1 / count
        return chosen, weights

    def _balanced(self, draws: np.ndarray, count: int) -> np.ndarray:
        """One row from each of `count` stretches of the draws, chosen to keep their means and variances.

        An average of a smooth function over them is about as good as over four times as many spaced draws.
        """
        whitened = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)[0] * np.sqrt(len(draws))
        stretches = np.array_split(np.hstack([whitened, self.squares_weight * (whitened**2 - 1)]), count)
        picks = [len(stretch) // 2 for stretch in stretches]
        imbalance = np.sum([stretch[pick] for stretch, pick in zip(stretches, picks, strict=True)], axis=0)
        for _ in range(self.sweeps):
            for number, stretch in enumerate(stretches):
                offers = imbalance - stretch[picks[number]] + stretch
                picks[number] = int(np.vecdot(offers, offers).argmin())
                imbalance = offers[picks[number]]
        return np.array([part[pick] for part, pick in zip(np.array_split(draws, count), picks, strict=True)])
