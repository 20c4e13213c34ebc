"""Outputs that are made of others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inputs.runs import Runs
from lightemu.models.trend import Trend

COMBINATION = 1e-6  # an output this near the span of others, as a share of its spread, is made of them
LARGEST_WEIGHTS = 3.0


@dataclass(frozen=True, eq=False)
class Combinations:
    """Outputs such as totals. Treating each output on its own would break the constraints among them."""

    runs: Runs
    tolerance: float = COMBINATION
    largest_weights: float = LARGEST_WEIGHTS

    @cached_property
    def sources(self) -> np.ndarray:
        """The outputs that are not made of earlier ones."""
        return Trend.checked(self.runs, "constant", "weak").distinct_outputs(self.tolerance)

    @property
    def exist(self) -> bool:
        return len(self.sources) < self.runs.varying.sum()

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Sources by outputs, if some outputs are totals or the like of a few others."""
        runs, sources = self.runs, self.sources
        if not self.exist or not 0 < len(sources) <= len(runs) / 4:
            return None
        standard = runs.centred / runs.spread
        weights = np.linalg.lstsq(standard[:, sources], standard)[0]
        # The times of a smooth series follow from a few too, but by weights that would blow up any error.
        if np.linalg.norm(weights, axis=0).max() > self.largest_weights:
            return None
        return weights * runs.spread / runs.spread[sources, None]
