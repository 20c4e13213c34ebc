"""A member for outputs that a few polynomial terms describe, whatever their degree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inference.search.projection import output_directions
from lightemu.inference.search.stepwise import grow_expansion
from lightemu.inputs.legendre import LegendreBasis
from lightemu.inputs.runs import Runs
from lightemu.models.lightweight import Lightweight, LightweightFit
from lightemu.models.search.regression import DEFAULT_DIRECTIONS, LEADING_SHARE
from lightemu.models.trend import Trend


@dataclass(frozen=True)
class SparseChaos(Lightweight, tag="sparse-chaos"):
    """A regression on the products of Legendre polynomials that a stepwise search keeps."""

    learnt_once = "The terms were chosen"

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "SparseChaosFit":
        targets = output_directions(runs, DEFAULT_DIRECTIONS, LEADING_SHARE)
        return SparseChaosFit(self, runs, grow_expansion(runs, targets))


@dataclass(frozen=True, eq=False, repr=False)
class SparseChaosFit(LightweightFit, tag="sparse-chaos-fit"):
    orders: np.ndarray

    @cached_property
    def trend(self) -> Trend:
        return Trend(self.modelled, LegendreBasis.of(self.space, self.orders), self.emulator.prior)

    @property
    def terms(self) -> tuple[str, ...]:
        return self.trend.basis.names[1:]

    @property
    def tuned_count(self) -> int:
        return len(self.orders) - 1

    def _describe(self) -> list[str]:
        return [f"Sparse polynomial chaos with {len(self.orders)} coefficient(s) for each output"]
