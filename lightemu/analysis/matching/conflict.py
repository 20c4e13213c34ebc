"""Observations that no inputs match together: which they are, and what would reconcile them.

A small region is no sign of a conflict, since precise observations leave one too. But they leave inputs that
match with room to spare. A conflict leaves only inputs that scrape past the cut-offs, or that pass because
the emulator is far less sure there than elsewhere.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightemu.analysis.matching.cutoffs import Cutoffs
from lightemu.analysis.matching.observations import DenseMoments, Misfit, Observations
from lightemu.errors import listing
from lightemu.inference.smc.descent import descend
from lightemu.inference.smc.particles import Particles
from lightemu.numerics.linalg import threads_for

USUAL_SHARE = 0.95  # of the inputs, at which the emulator's variance counts in full
REFERENCE_POINTS = 500
MOST_SUSPECTS = 6  # observations that are tried for leaving out
MOST_ROUNDS = 3
KEPT_POINTS = 200  # from each search
STALLED = 1 / 50  # the spread of the walkers' excess, over the way still to go
SPARE = 1.1  # on the least discrepancy that would do


@dataclass(frozen=True, eq=False)
class Conflict:
    """Why the observations cannot all be matched.

    Attributes
    ----------
    outputs : tuple of str
        The observations at fault.
    unreachable : bool
        Whether each is beyond the simulator's reach even without the others.
    unsure : bool
        Whether some inputs do match, but only where the emulator is unusually unsure.
    leave_out : tuple of tuples of str
        Choices of observations, any one of which leaves a match when it is left out.
    discrepancy : Series
        An sd for each observation, to give as `discrepancy=`, that leaves a match. NaN if none was found.
    """

    outputs: tuple[str, ...]
    unreachable: bool
    unsure: bool
    leave_out: tuple[tuple[str, ...], ...]
    discrepancy: pd.Series
    raised: tuple[str, ...]  # the observations whose discrepancy that changes

    @property
    def cause(self) -> str:
        if self.unreachable:
            return f"the simulator cannot reach the observed {listing(self.outputs)}"
        return f"no inputs match all the outputs together, above all the observed {listing(self.outputs)}"

    @property
    def advice(self) -> str:
        ways = []
        if self.leave_out:
            ways.append("leave out " + " or ".join(" and ".join(map(repr, each)) for each in self.leave_out))
        if not self.raised:
            ways.append("allow for a discrepancy")
        else:
            sizes = [f"{self.discrepancy[name]:.3g} for {name!r}" for name in self.raised[:MOST_SUSPECTS]]
            more = ", and so on" if len(self.raised) > len(sizes) else ""
            ways.append(f"allow a discrepancy of {', '.join(sizes)}{more}")
        return f"Check the values, their units and the inputs' ranges. To resolve it, {', or '.join(ways)}."


class Terms(NamedTuple):
    """Of one comparison: the observations that count, the variance added to each, and the emulator's cap."""

    kept: np.ndarray
    extra: np.ndarray
    ceiling: np.ndarray

    def applied_to(self, misfit: Misfit) -> Misfit:
        seen, emulator, kept = misfit.observations, misfit.emulator, self.kept
        among = (..., kept[:, None], kept)
        with np.errstate(all="ignore"):
            ratio = np.where(emulator.variance > self.ceiling, self.ceiling / emulator.variance, 1)[:, kept]
            matrix = emulator.covariance()[among] * np.sqrt(ratio[:, :, None] * ratio[:, None])
            variance = emulator.variance[:, kept] * ratio
        observations = Observations(
            tuple(seen.outputs[at] for at in kept),
            seen.positions[kept],
            seen.values[kept],
            seen.error[among],
            seen.discrepancy[among] + np.diag(self.extra[kept]),
            seen.resolution[kept],
        )
        return Misfit(
            observations, DenseMoments(emulator.mean[:, kept], variance, emulator.df, matrix=matrix)
        )


class Trial(NamedTuple):
    """Of matching without some of the observations."""

    excess: float  # at the best point
    suspects: list[int]  # the other observations, with the most surprising there first


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Walkers move on positions. Points are what those stand for."""

    misfits: Callable[[np.ndarray], Iterator[Misfit]]  # at those of the points that can be judged
    placed: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # positions to the log prior and points
    anywhere: np.ndarray  # positions that are spread over all the inputs still in question
    cutoffs: Cutoffs
    judged: Callable[[np.ndarray], np.ndarray] | None = None  # which points those are, if not all
    earlier: Callable[[np.ndarray], np.ndarray] | None = None  # the excess at points, in earlier waves

    def conflict(self, best: np.ndarray, starts: Sequence[np.ndarray] = ()) -> Conflict | None:
        """`best` are the points that match best so far, and `starts` are more positions to search from."""
        if not self._reference:
            return None
        with threads_for(0):
            excess, rng = self._excess(self._terms), np.random.default_rng(0)
            if (excess(best[:KEPT_POINTS]) <= 1).any() or (excess(best) <= 1).any():
                return None
            for start in (*starts, self.anywhere):
                best = np.vstack([self._search(excess, start, rng), best])
                if excess(best[:1])[0] <= 1:
                    return None
            return self._explained(best[np.argsort(excess(best))], rng)

    @cached_property
    def _reference(self) -> list[Misfit]:
        return list(self.misfits(self.placed(self.anywhere[:REFERENCE_POINTS])[1]))

    @cached_property
    def _terms(self) -> Terms:
        variances = np.vstack([part.emulator.variance for part in self._reference])
        variances = np.where(np.isfinite(variances), variances, np.inf)
        ceiling = np.quantile(variances, USUAL_SHARE, axis=0, method="lower")
        return Terms(np.arange(len(ceiling)), np.zeros(len(ceiling)), ceiling)

    def _limits(self, terms: Terms) -> tuple[float, float]:
        heaviness = np.concatenate([terms.applied_to(part).heaviness for part in self._reference])
        return self.cutoffs.comfortable(len(terms.kept), 1 / heaviness.mean())

    def _excess(self, terms: Terms) -> Callable[[np.ndarray], np.ndarray]:
        """At or below 1, a point matches with room to spare."""
        limits = self._limits(terms)

        def excess(points: np.ndarray) -> np.ndarray:
            found = np.zeros(len(points))
            if parts := [_excess_of(terms.applied_to(part), *limits) for part in self.misfits(points)]:
                found[self.judged(points) if self.judged else slice(None)] = np.concatenate(parts)
            return np.maximum(found, self.earlier(points)) if self.earlier else found

        return excess

    def _search(
        self, excess: Callable[[np.ndarray], np.ndarray], start: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Points that match or come nearest to it, with the best first."""

        def target(positions: np.ndarray) -> np.ndarray:
            log_prior, points = self.placed(positions)
            values, possible = np.column_stack([log_prior, np.full(len(points), np.inf)]), log_prior > -np.inf
            values[possible, 1] = excess(points[possible])
            return values

        for stage in descend(Particles(start, target(start)), target, 1.0, rng):
            least = stage.particles.values[:, 1].min()
            if least <= 1 or stage.level - least < STALLED * (stage.level - 1):
                break
        order = np.argsort(stage.particles.values[:, 1])
        return self.placed(stage.particles.positions[order[:KEPT_POINTS]])[1]

    def _first(self, terms: Terms, points: np.ndarray) -> Misfit:
        """Its first row is the first of the points that can be judged."""
        return terms.applied_to(next(self.misfits(points[:KEPT_POINTS]), self._reference[0]))

    def _explained(self, points: np.ndarray, rng: np.random.Generator) -> Conflict:
        terms, nearest = self._terms, self._first(self._terms, points)
        names = np.array(nearest.observations.outputs, dtype=object)
        unsure = (self._excess(terms._replace(ceiling=np.full(len(names), np.inf)))(points) <= 1).any()
        best = {frozenset[int](): points[:KEPT_POINTS]}

        def without(dropped: Sequence[int]) -> Trial:
            own, key = terms._replace(kept=np.delete(terms.kept, dropped)), frozenset(dropped)
            excess = self._excess(own)
            if key not in best:
                found = np.vstack([self._search(excess, self.anywhere, rng), points[:KEPT_POINTS]])
                best[key] = found[np.argsort(excess(found))[:KEPT_POINTS]]
            order = np.argsort(-_surprise(self._first(own, best[key])))
            return Trial(excess(best[key][:1])[0], own.kept[order].tolist())

        beyond = self._unreachable(points[:KEPT_POINTS], without)
        choices = _left_out(beyond, len(names), without)
        involved = sorted({at for each in choices for at in each})
        involved = involved or beyond or sorted(without([]).suspects[:MOST_SUSPECTS])

        tried, variances = np.vstack(list(best.values())), nearest.sd[0] ** 2
        extra = self._least_extra(tried, np.isin(terms.kept, involved) * variances)
        if extra is None:
            extra = self._least_extra(tried, variances)
        stated = np.atleast_2d(nearest.observations.discrepancy.diagonal(axis1=-2, axis2=-1))[0]
        return Conflict(
            tuple(names[beyond or involved]),
            bool(beyond),
            bool(unsure),
            tuple(tuple(names[each]) for each in choices),
            pd.Series(np.nan if extra is None else np.sqrt(stated + extra), names, name="discrepancy"),
            () if extra is None else tuple(names[extra > 0]),
        )

    def _unreachable(self, points: np.ndarray, without: Callable[[Sequence[int]], Trial]) -> list[int]:
        """Only an observation that is to one side of all the predictions so far needs a search of its own."""
        terms, every = self._terms, self._terms.kept.tolist()
        if len(every) == 1:
            return every
        scores = np.vstack(
            [terms.applied_to(each).scores for each in (*self._reference, *self.misfits(points))]
        )
        gaps = np.maximum(scores.min(axis=0), -scores.max(axis=0))
        far = np.argsort(-gaps)[
            : (gaps > min(self._limits(terms._replace(kept=terms.kept[:1])))).sum()
        ].tolist()
        beyond = [at for at in far[:MOST_SUSPECTS] if without(every[:at] + every[at + 1 :]).excess > 1]
        return sorted(far if len(beyond) == MOST_SUSPECTS else beyond)

    def _least_extra(self, points: np.ndarray, pattern: np.ndarray) -> np.ndarray | None:
        """The least multiple of these variances that, added to the discrepancy, lets one point match."""
        if self.earlier:
            points = points[self.earlier(points) <= 1]
        misfits = list(self.misfits(points))

        def enough(power: float) -> bool:
            terms = self._terms._replace(extra=10**power * pattern)
            limits = self._limits(terms)
            return any((_excess_of(terms.applied_to(part), *limits) <= 1).any() for part in misfits)

        low = -2.0
        high = next((power for power in (2.0, 8.0, 32.0, 250.0) if enough(power)), None)
        if high is None:
            return None
        while high - low > 0.02:
            middle = (low + high) / 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return SPARE**2 * 10**high * pattern


def _left_out(beyond: list[int], count: int, without: Callable[[Sequence[int]], Trial]) -> list[list[int]]:
    """Choices of observations to leave out. Each round drops the one that helps most, until one is enough."""
    dropped = list(beyond)
    if 0 < len(dropped) < count and without(dropped).excess <= 1:
        return [dropped]
    for _ in range(min(MOST_ROUNDS, count - len(dropped) - 1)):
        left = {at: without([*dropped, at]).excess for at in without(dropped).suspects[:MOST_SUSPECTS]}
        if enough := [sorted([*dropped, at]) for at in sorted(left) if left[at] <= 1]:
            return enough
        dropped.append(min(left, key=left.__getitem__))
    return []


def _excess_of(misfit: Misfit, cutoff: float, joint_cutoff: float) -> np.ndarray:
    excess = np.maximum(abs(misfit.scores).max(axis=1) / cutoff, misfit.joint / joint_cutoff)
    return np.where(np.isfinite(misfit.emulator.variance).all(axis=1), excess, np.inf)


def _surprise(misfit: Misfit) -> np.ndarray:
    """At the first point, how many sds each observation is from what the others imply."""
    whitener = np.linalg.inv(misfit.root[0] / misfit.sd[0, :, None])
    precision = whitener.T @ whitener
    return np.abs(precision @ misfit.scores[0]) / np.sqrt(precision.diagonal())
