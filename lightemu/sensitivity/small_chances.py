"""Chances of exceeding a threshold that are too near 0 or 1 for evenly spread points to measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from lightemu.errors import InputError
from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.importance import adapted, search, weighted_points
from lightemu.inputs.kinds import Categorical
from lightemu.models.fit import Fit
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar
from lightemu.sensitivity import simulation
from lightemu.sensitivity.distributions import SCORES, Inputs, Margin
from lightemu.sensitivity.drawn_chances import drawn_ratios

SMALL = 0.02  # Below this, the ordinary points leave an error of over 5%.
MOST_SEARCHED = 12  # outputs. Any others share the proposals of these.
POINTS = 1024  # in each replicate
MOST_ROUNDS = 4
WANTED_ERROR = 0.03  # as a share of the chance
SKEW_ALLOWANCE = 1.5  # Weights are skewed, so their scatter is least just when the estimate is too low.
FARTHEST_SCORE = 8.0
FEWEST_HITS = 30  # effective points, for a shared proposal to be believed
MOST_ROWS = 2**18  # of a sample of inputs


class SmallChance(NamedTuple):
    """Of the rarer side of the threshold."""

    value: float
    error: float
    draws: np.ndarray
    unseen: float  # about the chance of a part that none of the points would have hit
    outside: float  # the share of the value that comes from beyond the inputs' ranges


@dataclass(frozen=True, eq=False)
class Tails:
    """An event for each output: above its threshold if its side is 1, and at or below it if that is −1."""

    fit: Fit
    inputs: Inputs
    thresholds: np.ndarray
    sides: np.ndarray

    def estimates(
        self, outputs: np.ndarray, plain_points: int, draws: int, rng: np.random.Generator
    ) -> dict[int, SmallChance]:
        """By each output's position. `plain_points` have already shown that the chances are small."""
        if self.inputs.sample is not None:
            x = rng.permutation(self.inputs.sample)[:MOST_ROWS]
            chances = self._chances(self.fit.predictive, x, outputs)
            # A sample that is used whole has no error of integration.
            errors = chances.std(axis=0) * np.sqrt(1 / len(x) - 1 / len(self.inputs.sample))
            return {
                output: self._summary(output, x, np.ones(len(x)), own, error, 1 / len(x), draws, rng)
                for output, own, error in zip(outputs, chances.T, errors, strict=True)
            }
        found, shared = {}, []
        searched = outputs[np.unique(np.linspace(0, len(outputs) - 1, MOST_SEARCHED).round().astype(int))]
        for output in progress_bar("Searching the tails", searched):
            proposals, unseen = self._proposals(output, rng)
            shared.append(proposals[-1])
            x, weights, chances, errors = self._integrated(proposals, np.array([output]), MOST_ROUNDS, rng)
            unseen = min(unseen, 1 / plain_points)
            found[output] = self._summary(output, x, weights, chances[:, 0], errors[0], unseen, draws, rng)
        if len(others := np.setdiff1d(outputs, searched)):
            x, weights, chances, errors = self._integrated(shared, others, 1, rng)
            for output, own, error in zip(others, chances.T, errors, strict=True):
                unseen = 0.0 if np.mean(weights * own) > np.sqrt(FEWEST_HITS) * error else 1 / plain_points
                found[output] = self._summary(output, x, weights, own, error, unseen, draws, rng)
        return found

    @cached_property
    def _margins(self) -> list[tuple[Margin, np.ndarray | None, float]]:
        """Each input's distribution, the levels that its values stand for, and how far its scores reach."""
        found: list[tuple[Margin, np.ndarray | None, float]] = []
        for kind, margin in zip(self.inputs.space.values(), self.inputs.margins, strict=True):
            if isinstance(kind, Categorical):
                # A rare level is then a tail, which a search finds, and not a thin slab between two others.
                order = np.argsort(-margin.weights, kind="stable")
                ranked = Margin.discrete(np.arange(len(order)), margin.weights[order])
                found.append((ranked, margin.nodes[order], FARTHEST_SCORE))
                continue
            try:
                margin.quantile(special.ndtr([-FARTHEST_SCORE, FARTHEST_SCORE]))
                found.append((margin, None, FARTHEST_SCORE))
            except InputError:  # as for a log-scaled input whose normal distribution reaches zero out there
                found.append((margin, None, SCORES[-1]))
        return found

    def _points(self, scores: np.ndarray) -> np.ndarray:
        columns = []
        for (margin, levels, farthest), column in zip(self._margins, scores.T, strict=True):
            values = margin.quantile(special.ndtr(np.clip(column, -farthest, farthest)))
            columns.append(values if levels is None else levels[values.astype(int)])
        return np.column_stack(columns)

    def _chances(self, predictive: Predictive, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Points by those outputs."""
        found = np.empty((len(x), len(outputs)))
        for rows in predictive.point_blocks(len(x)):
            one = predictive.marginals(x[rows])
            count, width = one.shape
            limits = np.floor(self.thresholds) if one.discrete else self.thresholds
            for side in np.unique(self.sides[outputs]):
                own = self.sides[outputs] == side
                places = (np.arange(count)[:, None] * width + outputs[own]).ravel()
                tail = one.tail(np.tile(limits[outputs[own]], count), int(side), places)
                found[rows, own] = tail.probability.reshape(count, -1)
        return np.clip(np.nan_to_num(found), 0, 1)

    def _proposals(self, output: int, rng: np.random.Generator) -> tuple[list[MixtureProposal], float]:
        predictive, own = self.fit.predictive.thinned(0, simulation.REPLICATES), np.array([output])
        side = self.sides[output]
        # A value at the threshold is not above it.
        threshold = self.thresholds[output] if side > 0 else np.nextafter(self.thresholds[output], np.inf)

        def margin(scores: np.ndarray) -> np.ndarray:
            """The last score stands for the emulator's own error, taken to be normal."""
            with np.errstate(all="ignore"):
                each = predictive.moments(self._points(scores[:, :-1]), own)
                gaps = side * (threshold - each.mean[:, 0]) - np.sqrt(each.variance[:, 0]) * scores[:, -1]
            return np.nan_to_num(gaps, nan=np.finfo(float).max)

        states, unseen = search(len(self._margins) + 1, margin, rng)
        proposals = adapted(
            [each[:, :-1] for each in states],
            lambda scores: self._chances(predictive, self._points(scores), own)[:, 0],
            rng,
        )
        return proposals, max(unseen, sum(special.ndtr(-farthest) for *_, farthest in self._margins))

    def _integrated(
        self, proposals: Sequence[MixtureProposal], outputs: np.ndarray, rounds: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Points, their weights, their chances by output, and the error of each output's weighted mean."""
        parts = []
        for _ in range(rounds):
            for start in range(simulation.REPLICATES):
                scores, weights = weighted_points(proposals, len(self._margins), POINTS, rng)
                x, predictive = (
                    self._points(scores),
                    self.fit.predictive.thinned(start, simulation.REPLICATES),
                )
                parts.append((x, weights, self._chances(predictive, x, outputs)))
            x, weights, chances = map(np.concatenate, zip(*parts, strict=True))
            masses = weights[:, None] * chances
            # The replicates use different parts of any trace, so only their scatter holds that error.
            by_replicate = masses.reshape(len(parts), -1, len(outputs)).mean(axis=1)
            errors = np.maximum(simulation.standard_error(masses), simulation.standard_error(by_replicate))
            if (errors <= WANTED_ERROR * masses.mean(axis=0)).all():
                break
        return x, weights, chances, errors

    def _summary(
        self,
        output: int,
        x: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        error: float,
        unseen: float,
        count: int,
        rng: np.random.Generator,
    ) -> SmallChance:
        masses, places = weights * chances, (np.arange(count) + 0.5) / count
        value, outside = float(masses.mean()), 0.0
        draws = np.full(count, value)
        if value > unseen / count:  # or else nothing of it would show
            draws *= drawn_ratios(self.fit, output, self.sides[output], x, masses, chances, count, rng)
            draws *= np.exp(SKEW_ALLOWANCE * error / value * special.ndtri(rng.permutation(places)))
            beyond = (abs(x - 0.5) > 0.5 + 1e-9) & (self.inputs.space.level_counts == 0)
            outside = masses[beyond.any(axis=1)].sum() / masses.sum()
        # What no point hit has an exponential posterior, as in the rule of three.
        missed = -unseen * np.log(rng.permutation(places))
        draws += missed if value < unseen else missed - missed.mean()
        return SmallChance(value, float(error), np.clip(draws, 0, 1), unseen, outside)
