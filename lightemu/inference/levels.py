"""Correlation between the levels of a categorical input, as a table of −log c."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class LevelCorrelation:
    """−log c(a, b) = ∑ⱼ rⱼ·patterns[j, a, b]."""

    labels: tuple[str, ...]  # what follows the input's name in the name of each parameter
    patterns: np.ndarray  # parameters by levels by levels

    def exponents(self, r: np.ndarray) -> np.ndarray:
        return np.einsum("j,jab->ab", r, self.patterns)

    def slopes(self, r: np.ndarray) -> np.ndarray:
        """The derivative of `exponents` in each log r."""
        return r[:, None, None] * self.patterns


def exchangeable(count: int) -> LevelCorrelation:
    """Any two levels are equally alike."""
    return LevelCorrelation(("",), 1 - np.eye(count)[None])
