"""How implausible a point may be, for each output and for all of them jointly."""

from dataclasses import dataclass

import numpy as np
from scipy import special

THREE_SIGMA = 3.0  # holds 95% of any unimodal distribution (Pukelsheim 1994), so no cut-off is set lower
COMFORT = 3  # times the risk of ruling out the true inputs, for a match with room to spare


@dataclass(frozen=True)
class Cutoffs:
    """Those that are not given let the true inputs through with a chance of at least `level`."""

    level: float
    each: float | None = None
    joint: float | None = None

    def among(self, outputs: int, df: float) -> tuple[float, float]:
        each, joint = np.maximum(THREE_SIGMA, _distances(outputs, df, 1 - self.level))
        return self.each or each, self.joint or (joint if outputs > 1 else self.each or each)

    def comfortable(self, outputs: int, df: float) -> tuple[float, float]:
        risk = 1 - self.level
        ratios = _distances(outputs, df, min(COMFORT * risk, risk**0.5)) / _distances(outputs, df, risk)
        each, joint = ratios * self.among(outputs, df)
        return each, joint


def _distances(outputs: int, df: float, risk: float) -> np.ndarray:
    """The outputs share half the risk, and the joint test has the other half. Alone, one output has all."""
    counts, risks = np.array([1, outputs]), risk / np.array([2 * outputs, 2]) if outputs > 1 else risk
    return np.sqrt(counts * special.fdtri(counts, df, 1 - risks) * (1 - 2 / df))
