"""Changes to a fit, refitted and scored beside it on the same held-out runs."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightemu.analysis.validation.cases import Cases, score_cases
from lightemu.analysis.validation.changes import Change, changes_to
from lightemu.analysis.validation.contest import LEAST_GAIN, Contest
from lightemu.analysis.validation.scores import LEVEL, Scores
from lightemu.display import format_percent
from lightemu.errors import InputError
from lightemu.inputs.blind_spots import matched_blocks
from lightemu.inputs.folds import assign_folds, can_hold_out, held_out_sets, inner_slices
from lightemu.inputs.runs import Runs, first_at_same_point
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.fit import Fit
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.progress import progress_bar

FOLDS, FEWEST_SCORED, ENOUGH_SCORED, MOST_SCORED = 5, 8, 100, 300  # the last three count points
MOST_FITTED, RUNS_PER_INPUT = 400, 10  # a refit has at most so many points, unless the inputs need more
FINALISTS, MOST_ADVISED = 3, 2
FALSE_ADVICE = 0.05  # the chance that any of the changes passes by luck


@dataclass(frozen=True)
class Gain:
    """A change that helped, with the scores of the present fit and of the changed one."""

    change: Change
    before: Scores
    after: Scores
    in_accuracy: bool  # or else in the intervals alone
    fitted: int | None  # the runs in each refit, if there were too many to use all

    def __str__(self) -> str:
        measure = "error" if self.in_accuracy else "coverage"
        before, after = (format_percent(scores.overall[measure]) for scores in (self.before, self.after))
        effect = (
            f"cut errors from {before} to {after} of the outputs' spread"
            if self.in_accuracy
            else f"raised the coverage of the {LEVEL:.0%} intervals from {before} to {after}"
        )
        part = f", with both fitted to {self.fitted:,} runs" if self.fitted else ""
        return f"{self.change}. On {len(self.after):,} held-out runs it {effect}{part}."


class Outcome(NamedTuple):
    tried: int
    gains: tuple[Gain, ...]  # the best first


class Split(NamedTuple):
    fitted: np.ndarray  # which of the fit's runs
    held: np.ndarray | None  # likewise, or None for the test runs


@dataclass(frozen=True, eq=False)
class Trial:
    """Nothing is refitted until `outcome` is read. Without `test`, folds of the fit's runs are held out."""

    fit: Fit
    test: tuple[np.ndarray, np.ndarray] | None = None  # encoded inputs, and outputs

    @cached_property
    def outcome(self) -> Outcome:
        try:
            self.fit.require_refittable()
        except InputError:
            return Outcome(0, ())
        # What a refit has to say is about a fit that the user never sees.
        with warnings.catch_warnings(action="ignore"):
            return self._try(changes_to(self.fit))

    def _try(self, changes: list[Change]) -> Outcome:
        fit, splits = self.fit, list(self._splits()) if changes else []
        if sum(len(np.unique(self._points(split))) for split in splits) < FEWEST_SCORED:
            return Outcome(0, ())
        present, entered = Change(fit.emulator, fit.space, "", None), changes
        if isinstance(fit.emulator, DefaultEmulator):  # It is dear, so a plain process picks its one change.
            proxies = [
                replace(each, emulator=GaussianProcess(transform=each.emulator.transform))
                for each in (present, *changes)
            ]
            heats = self._race(proxies[0], proxies[1:], splits)[:1]
            entered = [changes[each.number] for each in heats if each.ratios.min() < 1 - LEAST_GAIN]
        is_part = len(np.unique(fit.runs.groups[splits[0].fitted])) >= self._most_fitted
        fitted = int(splits[0].fitted.sum()) if is_part else None
        gains = []
        for each in self._race(present, entered, splits):
            if (in_accuracy := each.helps(FALSE_ADVICE / len(changes))) is not None:
                gains.append(Gain(entered[each.number], each.before, each.after, in_accuracy, fitted))
        return Outcome(len(changes), tuple(gains[:MOST_ADVISED]))

    def _race(self, present: Change, changes: list[Change], splits: list[Split]) -> list[Contest]:
        """The changes that last, the best first. After each split, only those that are ahead go on."""
        before, points, ahead = list[Scores](), np.empty(0, dtype=int), list[Contest]()
        running = {number: list[Scores]() for number in range(len(changes))}
        for split in progress_bar("Trying changes to the fit", splits):
            if not running or (scores := self._scores(present, split)) is None:
                return []
            before.append(scores)
            points, ahead = np.r_[points, self._points(split)], []
            for number, after in progress_bar("Refitting", running.items()):
                if (scores := self._scores(changes[number], split)) is not None:
                    after.append(scores)
                    ahead.append(Contest(number, Scores.joined(before), Scores.joined(after), points))
            ahead.sort(key=lambda each: each.ratios.prod())
            if len(np.unique(points)) >= 2 * FEWEST_SCORED:
                ahead = [each for each in ahead if each.ratios.min() < 1][:FINALISTS]
            running = {each.number: running[each.number] for each in ahead}
        return ahead

    @property
    def _most_fitted(self) -> int:
        return max(MOST_FITTED, RUNS_PER_INPUT * len(self.fit.space))

    def _splits(self) -> Iterator[Split]:
        """Held out as in cross-validation."""
        runs, rng = self.fit.runs, np.random.default_rng(0)
        turns = assign_folds(runs.groups, runs.point_count, rng)

        def beyond(among: np.ndarray, most: int) -> np.ndarray:
            return among & np.isin(turns, np.unique(turns[among])[most:])

        def without(held: np.ndarray) -> np.ndarray:
            return ~can_hold_out(runs, held | beyond(~held, self._most_fitted))

        seen = np.zeros(len(runs), dtype=bool)
        if self.test is not None:
            yield Split(without(seen), None)
            return
        folds = held_out_sets(runs, assign_folds(matched_blocks(runs), FOLDS, rng))
        for held in inner_slices(runs, rng)[:FOLDS] or folds:
            fitted = without(held)
            scored = held & ~fitted & ~seen & ~beyond(held & ~seen, MOST_SCORED)
            if scored.any() and len(np.unique(turns[seen])) < ENOUGH_SCORED:
                yield Split(fitted, scored)
            seen |= scored

    @cached_property
    def _test(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.test is not None
        rows = np.random.default_rng(0).permutation(len(self.test[0]))[:MOST_SCORED]
        return self.test[0][rows], self.test[1][rows]

    def _points(self, split: Split) -> np.ndarray:
        """A number for each scored run, which repeats share."""
        return (
            first_at_same_point(self._test[0])
            if split.held is None
            else self.fit.runs.near_copies[split.held]
        )

    def _scores(self, change: Change, split: Split) -> Scores | None:
        """None if the runs cannot support the change."""
        fit, runs = self.fit, _rescaled(self.fit.runs, change)
        test = None if split.held is not None else fit.space.recoded(self._test[0], change.space)
        if not (np.isfinite(runs.x).all() and (test is None or np.isfinite(test).all())):
            return None
        try:
            refit = fit
            if change.emulator is not fit.emulator or change.space is not fit.space or not split.fitted.all():
                refit = change.emulator.fit_prepared(runs.take(split.fitted), np.random.default_rng(0))
            if split.held is not None:
                cases = Cases.of_runs(refit, runs.take(split.held), len(runs))
            else:
                cases = Cases.of(refit, np.asarray(test), self._test[1], len(runs))
            rows = np.arange(len(cases.y))
            return score_cases(fit, pd.Index(rows), [(rows, cases)])[0]
        except (InputError, np.linalg.LinAlgError):
            return None


def _rescaled(runs: Runs, change: Change) -> Runs:
    x, failed_x = (runs.space.recoded(x, change.space) for x in (runs.x, runs.failed_x))
    return replace(runs, space=change.space, x=x, failed_x=failed_x)
