"""Outputs whose runs lack some levels or hold some inputs constant, predicted over the whole space."""

from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.distributions.patchwork import Patch, Patchwork
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.runs import ON_THE_EDGE, Runs
from lightemu.inputs.space import Space
from lightemu.predictive.point_sets import all_points, of_loadings, stretched
from lightemu.predictive.predictive import Change, Predictive
from lightemu.predictive.simulated import SimulatedSum

VAGUE_DF = 4.0


@dataclass(frozen=True, eq=False)
class Narrowed(Predictive):
    """Where the runs say nothing, an output is a t whose location and scale are its mean and sd in them."""

    inner: Predictive  # over the space of `runs`
    runs: Runs
    space: Space
    seen: np.ndarray  # the points of `runs`, encoded in `space`

    @property
    def children(self) -> tuple[Predictive]:
        return (self.inner,)

    def map(self, change: Change) -> "Narrowed":
        return replace(self, inner=change(self.inner))

    @property
    def width(self) -> int:
        return self.inner.width + 2 * len(self.runs.outputs)

    def locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points lie in the narrower space, and those points as it encodes them."""
        inside, columns = np.ones(len(x), dtype=bool), []
        for (name, kind), values, seen in zip(self.space.items(), x.T, self.seen.T, strict=True):
            if name not in self.runs.space:
                inside &= np.abs(values - seen[0]) <= ON_THE_EDGE
            elif isinstance(kind, Categorical):
                inside &= np.isin(values, seen)
                columns.append(np.searchsorted(np.unique(seen), values).astype(float))
            else:
                columns.append(values)
        return inside, np.column_stack(columns)[inside]

    def _vague(self, count: int) -> StudentT:
        runs = self.runs
        centre, scale = (np.tile(each, (count, 1)) for each in (runs.centre, runs.spread * runs.varying))
        return StudentT(centre, scale, VAGUE_DF)

    def marginals(self, x: np.ndarray) -> Marginals:
        (inside, own), columns = self.locate(x), np.arange(len(self.runs.outputs))
        if inside.all():
            return self.inner.marginals(own)
        patches = [Patch(np.flatnonzero(~inside), columns, self._vague(len(x) - len(own)))]
        if len(own):
            patches.append(Patch(np.flatnonzero(inside), columns, self.inner.marginals(own)))
        return Patchwork(patches, (len(x), len(columns)))

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        (inside, own), vague = self.locate(x), self._vague(len(x))
        result = vague.location + vague.scale * rng.standard_t(VAGUE_DF, (draws, 1, len(self.runs.outputs)))
        if len(own):
            result[:, inside] = self.inner.sample(own, draws, rng, places)
        return result

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Zero outside the narrower space, where runs give no value to learn from."""
        (inside, own), total = self.locate(x), np.zeros((len(x), len(x)))
        if len(own):
            total[np.ix_(inside, inside)] = self.inner.covariance(own, weights, rng)
        return total

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """As in `sample`, points outside the narrower space share one error. Outputs are independent."""
        points = all_points(x).copy()
        inside = self.locate(points)[0]
        points[~inside] = self.seen[0]
        inner = self.inner.joint_covariance(self.locate(points)[1].reshape(*x.shape[:2], -1), outputs)
        vague = of_loadings((self._vague(len(points)).sd[:, outputs] * ~inside[:, None])[..., None], len(x))
        total = stretched(inner, np.outer(inside, np.ones(len(outputs)))) + vague
        return total * np.eye(len(outputs))[:, None]

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)
