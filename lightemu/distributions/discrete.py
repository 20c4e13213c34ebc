"""Laws on the whole numbers from zero up: what follows from their moments and their two tails."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, normal_scores, shares_of_mass
from lightemu.errors import InputError, listing
from lightemu.inputs.columns import name_runs

LARGEST_COUNT = 1e12  # beyond this, rounding error swamps a log likelihood
LARGEST_WHOLE = 2.0**52  # floats skip whole numbers soon after
SCORE_CELLS = 32
SCORE_TAIL = 1e-4  # the CRPS holds its square


def require_counts(y: np.ndarray, outputs: Sequence[str], labels: Any, most: Any = LARGEST_COUNT) -> None:
    """`y` is runs by outputs. `most` is one number, or one for each output."""
    for wrong, fault, remedy in (
        (y < 0, "negative", "Counts start at zero; mark a failed run with an empty cell."),
        (y != np.round(y), "not a whole number", "Give counts, or a proportion times its trials, rounded."),
        (y > most, "too large", f"A count is at most its trials, and at most {LARGEST_COUNT:.0e}."),
    ):
        if wrong.any():
            runs = name_runs([labels[row] for row in np.flatnonzero(wrong.any(axis=1))])
            names = listing(np.array(outputs)[wrong.any(axis=0)])
            raise InputError(f"Output {names} is {fault} in {runs}. {remedy}")


class Discrete(Marginals):
    @abstractmethod
    def tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        """P(Y ≤ count), or P(Y > count), for counts from 0 up. It must be smooth between whole numbers."""

    @abstractmethod
    def subset(self, chosen: np.ndarray) -> "Discrete":
        """The laws at a mask of points by outputs, in one row."""

    def _tail_at(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return np.where(y < 0, float(upper), self.tail(np.clip(np.floor(y), 0, LARGEST_WHOLE), upper))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._tail_at(y, upper=False)

    def quantile(self, probability: float) -> np.ndarray:
        """The smallest count whose cdf reaches `probability`.

        Steps double away from a Cornish-Fisher guess until they become a bisection, within Cantelli's bounds.
        """
        odds, score = np.sqrt(probability / (1 - probability)), special.ndtri(probability)
        low = np.clip(np.floor(self.mean - self.sd / odds), 0, LARGEST_WHOLE)
        high = np.clip(np.ceil(self.mean + self.sd * odds), 0, LARGEST_WHOLE)
        skew = (score**2 - 1) / 6 * self.sd**2 / np.maximum(self.mean, 1)
        probe, step = np.nan_to_num(np.round(self.mean + score * self.sd + skew)), 1.0
        reached = np.zeros(low.shape, dtype=bool)
        while (searching := low < high).any():
            probe = np.clip(probe, low, high - 1)
            reached[searching] = self.subset(searching).tail(probe[searching], upper=False) >= probability
            low, high = (
                np.where(searching & ~reached, probe + 1, low),
                np.where(searching & reached, probe, high),
            )
            middle = (low + high) // 2
            probe = np.where(reached, np.maximum(probe - step, middle), np.minimum(probe + step, middle))
            step *= 2
        return high

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Σ (F(k) − 𝟙[k ≥ y])², count by count where those are few, and otherwise in cells."""
        start, stop = self.quantile(SCORE_TAIL), self.quantile(1 - SCORE_TAIL)
        centre, width = self.quantile(0.5), 1 + self.quantile(0.75) - self.quantile(0.25)
        split = np.clip(y, start, stop)
        total = np.abs(y - split)
        for low, high, upper in ((start, split, False), (split, stop, True)):
            # Cells are even in arcsinh, which follows both a narrow centre and long tails.
            first, last = (np.arcsinh((end - centre) / width) for end in (low, high))
            left = low
            for cell in range(1, SCORE_CELLS + 1):
                if (left == high).all():
                    break
                spaced = centre + width * np.sinh(first + (last - first) * cell / SCORE_CELLS)
                right = np.where(high - low > SCORE_CELLS, np.maximum(np.round(spaced), left + 1), left + 1)
                right = np.minimum(right, high)
                total += (right - left) * self.tail(np.maximum(left, (left + right - 1) / 2), upper) ** 2
                left = right
        return total

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Each value takes a random place within its own mass."""
        mass, share = np.exp(self.logpdf(y)), shares_of_mass(self.mean)
        below, above = self.cdf(y - 1) + share * mass, self._tail_at(y, upper=True) + (1 - share) * mass
        return normal_scores(np.minimum(below, above), np.where(above < below, 1, -1)), np.inf
