"""Whether one fit predicts the same held-out runs better than another, beyond chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.analysis.validation.scores import LEVEL, Scores

LEAST_GAIN = 0.1  # as a share of the error or of the interval score
LEAST_COVERED = 0.03  # the least rise in coverage, towards its target


@dataclass(frozen=True, eq=False)
class Contest:
    number: int  # of the change
    before: Scores
    after: Scores
    points: np.ndarray  # a number for each run, which replicates share

    @cached_property
    def _losses(self) -> np.ndarray:
        """Before and after, by squared error and interval score, by points."""
        owners = np.unique(self.points, return_inverse=True)[1]
        return np.array(
            [[np.bincount(owners, loss) for loss in _by_run(each)] for each in (self.before, self.after)]
        )

    @cached_property
    def ratios(self) -> np.ndarray:
        """Of the errors and of the interval scores, after to before."""
        if (self.before.present & ~self.after.present).any():
            return np.full(2, np.inf)
        before, after = self._losses.sum(axis=2)
        return np.nan_to_num(after / before, nan=np.inf) ** [0.5, 1]

    def helps(self, level: float) -> bool | None:
        """True for clearly smaller errors, False for clearly better intervals alone, and otherwise None."""
        (error, interval), (before, after) = self.ratios, self._losses
        # Roots, since a few large errors would leave a test of the squares with no power.
        if error < 1 - LEAST_GAIN and interval < 1 and _p_value(before[0] ** 0.25 - after[0] ** 0.25) < level:
            return True
        covers_more = self.before.overall["coverage"] + LEAST_COVERED < min(
            self.after.overall["coverage"], LEVEL
        )
        is_better = covers_more and interval < 1 - LEAST_GAIN and error < 1 + LEAST_GAIN
        return False if is_better and _p_value(before[1] - after[1]) < level else None


def _by_run(scores: Scores) -> np.ndarray:
    """The squared error, and the interval score: the width plus a charge for a miss."""
    y, runs = scores.observed, scores.training
    misses = np.maximum(scores.lower - y, 0) + np.maximum(y - scores.upper, 0)
    interval = scores.upper - scores.lower + 2 / (1 - LEVEL) * misses
    spread = scores.spread.mean() if scores.of_map else scores.spread  # as `error` weighs the outputs
    losses = np.array([(scores.errors / spread) ** 2, interval / spread])
    return np.where(scores.present & runs.varying, losses, 0).sum(axis=2)


def _p_value(gains: np.ndarray) -> float:
    """Of a paired t test, against a mean gain of zero or less."""
    return special.stdtr(len(gains) - 1, -gains.mean() / gains.std(ddof=1) * np.sqrt(len(gains)))
