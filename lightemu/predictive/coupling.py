"""How the errors of separately fitted groups of outputs go together, as their held-out errors show.

Each group has a few scores: the leading principal components of its errors. Scores of different groups are
correlated, and each output follows its own group's. A group's own covariance is therefore left as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightemu.predictive.moments import Moments

MOST_SCORES, RUNS_PER_SCORE = 6, 8
FAINT = 1e-6  # of the variance of a group's first score


@dataclass(frozen=True, eq=False)
class Coupling:
    errors: Sequence[np.ndarray]  # that it was learnt from
    axes: tuple[np.ndarray, ...]  # for each group: outputs by scores, for errors in sds
    between: np.ndarray  # the correlations of all the scores, less the identity

    @classmethod
    def learnt(cls, errors: Sequence[np.ndarray]) -> "Coupling":
        """From each group's errors in sds, runs by outputs. The runs are the same, with NaN where unknown."""
        axes, scores = [], []
        for own in errors:
            known = ~np.isnan(own).any(axis=1)
            _, sizes, directions = np.linalg.svd(own[known], full_matrices=False)
            count = min(MOST_SCORES, known.sum() // RUNS_PER_SCORE, (sizes**2 > FAINT * sizes[:1] ** 2).sum())
            axes.append(directions[:count].T / sizes[:count])
            scores.append(own @ axes[-1])
        shared, values = ~np.isnan(np.hstack(scores)) * 1.0, np.nan_to_num(np.hstack(scores))
        squares = (values**2).T @ shared
        group = np.repeat(np.arange(len(axes)), [each.shape[1] for each in axes])
        usable = (shared.T @ shared >= RUNS_PER_SCORE) & (group[:, None] != group)
        between = usable * (values.T @ values) / (np.sqrt(squares * squares.T) + 1e-300)
        # Each pair has its own runs, so together they may fall short of a correlation matrix.
        return cls(errors, tuple(axes), between / -np.linalg.eigvalsh(between).min(initial=-1))

    def among(self, kept: dict[int, np.ndarray]) -> "Coupling":
        """Of only some outputs of some groups, so that the others need not be predicted."""
        return self.learnt([self.errors[group][:, outputs] for group, outputs in kept.items()])

    def scores(self, group: int, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Weights that make independent unit scores of a group's errors, and its covariances with those.

        Both are points by outputs by scores.
        """
        sd = np.sqrt(moments.variance)[:, :, None]
        weights = self.axes[group] / np.where(sd > 0, sd, np.inf)
        with np.errstate(invalid="ignore", over="ignore"):
            covariances = moments.times(weights)
        # Far outside the runs a log-scale emulator's moments overflow, and it then knows nothing.
        covariances[~np.isfinite(covariances).all(axis=(1, 2))] = 0
        sizes, turn = np.linalg.eigh(weights.mT @ covariances)
        sizes = np.where(sizes > 1e-12 * sizes[:, -1:], sizes, np.inf)
        whitening = turn / np.sqrt(sizes)[:, None] @ turn.mT
        return weights @ whitening, covariances @ whitening

    @property
    def mixing(self) -> np.ndarray:
        """Independent scores times this are what must be added to them, for their correlations."""
        sizes, turn = np.linalg.eigh(self.between)
        return turn * (np.sqrt(np.maximum(1 + sizes, 0)) - 1) @ turn.T
