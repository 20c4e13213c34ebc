"""The default emulator: several emulators, weighted and given a width by how they predict held-out runs."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inference.blend import Blend
from lightemu.inference.convergence import Convergence
from lightemu.inference.marginals import Marginals, StudentT
from lightemu.inference.stacking import balanced_weights, calibrate_width
from lightemu.inputs.columns import Table
from lightemu.inputs.folds import assign_folds, can_hold_out
from lightemu.inputs.runs import SAME_POINT, Runs
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.models.base import Emulator, Fit
from lightemu.models.members import (
    ALL,
    COMPONENTS,
    MANY_RUNS,
    POLYNOMIAL,
    SEPARATE,
    Members,
    has_distinct_outputs,
)
from lightemu.models.shared_kernel import MOST_RUNS
from lightemu.models.trend import EXACT
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

FEWEST_RUNS = 5
ENOUGH_HELD_OUT = 200  # further folds are skipped once this many runs have been predicted
FEW_RUNS = 100
FULL_GRID = 0.95  # the share of a grid's points that must have been run; a few may have failed
MOST_SLICES = 10
PILOT_RUNS = 400
PILOT_WEIGHT = 0.1  # a member needs this much on the pilot's runs to be fitted to all of them
HUGE_RUNS = 4000  # from here on, only the best Gaussian process is
NEARLY_AS_GOOD = 1.1  # the polynomial is enough if its error is within this factor of the whole's


def fit(
    X: Table, Y: Table, *, space: Space | None = None, seed: Seed = 0, transform: str | None = None
) -> Fit:
    """Fit the default emulator to runs with inputs X and outputs Y. Printing it says what it chose."""
    return DefaultEmulator(transform=transform).fit(X, Y, space=space, seed=seed)


def fewest_runs(space: Space) -> int:
    return max(FEWEST_RUNS, len(space) + 4)


@dataclass(frozen=True)
class DefaultEmulator(Emulator):
    """The averaged polynomial and several Gaussian processes, stacked by cross-validation."""

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "DefaultFit":
        runs = runs.without_copies()
        points = len(np.unique(runs.groups))
        if points < fewest_runs(runs.space):
            raise InputError(
                f"An emulator of {len(runs.space)} input(s) needs at least "
                f"{fewest_runs(runs.space)} distinct runs, but there are {points}. "
                "Add runs (ten an input is usual) or drop inputs."
            )
        if len(runs) > MOST_RUNS:
            raise InputError(
                f"The default emulator takes at most {MOST_RUNS:,} runs, and there are {len(runs):,}. Fit it "
                "to a part of them, or fit AveragedPolynomial() (--model averaged) to all."
            )
        return self._stack(runs, self._promising(runs, rng) if len(runs) > MANY_RUNS else ALL, rng)

    def _promising(self, runs: Runs, rng: np.random.Generator) -> list[str]:
        """The members that do well on a part of the runs."""
        part = runs.take(~can_hold_out(runs, rng.permutation(len(runs)) >= PILOT_RUNS))
        weights = self._stack(part, ALL, rng).choice["weight"].drop(POLYNOMIAL, errors="ignore")
        ranked = weights[weights >= PILOT_WEIGHT].sort_values(ascending=False)
        return [*ranked.index[: 1 if len(runs) > HUGE_RUNS else None], POLYNOMIAL]

    def _stack(self, runs: Runs, names: Collection[str], rng: np.random.Generator) -> "DefaultFit":
        members = Members(runs, rng)
        fits = members.fit(names)
        # With few runs, starting from the peak that all of them favour would give the held-out ones away.
        earlier = members.fits if len(runs) >= max(FEW_RUNS, 8 * len(runs.space)) else {}
        rows, laws = [], []
        unscored = np.ones(len(runs), dtype=bool)
        slices = list(_slices(runs, rng))
        for held in progress_bar("Weighing the emulators", slices or _held_out_sets(runs, rng)):
            refits = Members(runs.take(~held), rng, earlier, is_fold=True).fit(fits)
            rows.append(np.flatnonzero(held & unscored))  # the slices of a grid cross
            unscored &= ~held
            x = runs.x[rows[-1]]
            laws.append({name: _moments(refit.law.marginals(x)) for name, refit in refits.items()})
        names = [name for name in fits if all(name in fold for fold in laws)]
        held_rows = np.concatenate(rows)
        means, sds = np.stack(
            [np.concatenate([fold[name] for fold in laws], axis=1) for name in names], axis=1
        )
        # Constant outputs have no error and no say. If all are constant, one stands in.
        scored = np.flatnonzero(runs.varying) if runs.varying.any() else [0]
        errors = ((means - runs.y[held_rows]) / runs.spread)[:, :, scored]
        weights = balanced_weights(errors)
        shares = _shares(names, weights)
        mean, sd = np.tensordot(weights, means, 1), np.sqrt(np.tensordot(shares, sds**2, 1))
        # A fold in which an output is constant claims no error at all, which no factor could put right.
        sd = np.where(sd > 0, sd, np.sqrt((sd**2).mean(axis=0)))
        scores = np.tensordot(weights, errors, 1) / np.maximum(sd / runs.spread, EXACT)[:, scored]
        factors = np.ones(len(runs.outputs))
        factors[scored], df = calibrate_width(scores, by_output=has_distinct_outputs(runs))
        kept = [
            number
            for number, name in enumerate(names)
            if weights[number] + shares[number] or name == POLYNOMIAL
        ]
        whole = DefaultFit(
            self,
            runs,
            tuple(names),
            np.sqrt((errors**2).mean(axis=(1, 2))),
            weights,
            shares,
            {names[number]: fits[names[number]] for number in kept},
            factors,
            df,
            held_rows,
            np.where(runs.varying, mean, runs.centre),
            sd * factors,
        )
        return _within_held_out_errors(whole, rng) if slices else whole


def _within_held_out_errors(whole: "DefaultFit", rng: np.random.Generator) -> "DefaultFit":
    """A missing slice doubles a gap in the grid, so the errors across it bound those of the whole fit.

    The factors alone can be huge, since a fold that is left with few values may be sure of a wrong curve.
    """
    runs = whole.runs
    shape = (ENOUGH_HELD_OUT, len(runs.space))
    between = rng.uniform(runs.x.min(axis=0), runs.x.max(axis=0), shape)
    x = np.where(runs.space.level_counts, runs.x[rng.integers(len(runs), size=len(between))], between)
    variance = (whole.law.marginals(x).sd ** 2).mean(axis=0)
    bound = ((whole.held_mean - runs.y[whole.held_rows]) ** 2).mean(axis=0)
    excess = np.divide(variance, bound, out=np.ones_like(bound), where=bound > 0)
    return replace(whole, factors=whole.factors / np.sqrt(np.maximum(excess, 1)))


def _moments(law: Marginals) -> np.ndarray:
    return np.stack([law.mean, law.sd])


def _held_out_sets(runs: Runs, rng: np.random.Generator) -> list[np.ndarray]:
    sets = list(_folds(runs, rng)) or list(_replicate_folds(runs, rng))
    if not sets:
        raise InputError(
            f"No run can be predicted from the others, since each has a level of "
            f"{listing(runs.space.categorical)} to itself. "
            "Drop a column that only names the runs, or add runs at the same levels."
        )
    return sets


def _slices(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For a full grid, the runs at an inner value of one input. For any other design, nothing.

    Every new point lies between a grid's values. A run held out alone does not: it shares each of its values
    with other runs, so an emulator can predict it exactly and still be wrong everywhere in between.
    """
    if len(runs.space) < 2 or len(np.unique(runs.groups)) / FULL_GRID < math.prod(runs.value_counts):
        return
    inner = []
    for column in np.flatnonzero(np.equal(runs.space.level_counts, 0)):
        values = np.sort(runs.x[:, column])
        values = values[np.r_[True, np.diff(values) > SAME_POINT]]
        if len(values) > 2:
            inner.append([(column, value) for value in rng.permutation(values[1:-1])])
    in_turn = [pair for turn in zip_longest(*inner) for pair in turn if pair]
    seen = np.zeros(len(runs), dtype=bool)
    for number, (column, value) in enumerate(in_turn[:MOST_SLICES]):
        held = can_hold_out(runs, np.abs(runs.x[:, column] - value) <= SAME_POINT)
        if (held & ~seen).any() and (number < len(inner) or seen.sum() < ENOUGH_HELD_OUT):
            seen |= held
            yield held


def _folds(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    points = len(np.unique(runs.groups))
    # Few runs are held out few at a time, and so are many: a fold need be no larger than is scored.
    folds = min(points, 10) if points < 40 else max(5, points // ENOUGH_HELD_OUT)
    return _enough_folds(runs, assign_folds(runs, folds, rng))


def _replicate_folds(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Where each level is seen at one point only, all that can be predicted is another run there."""
    return _enough_folds(runs, rng.permutation(len(runs)) % 5)


def _enough_folds(runs: Runs, fold_of_run: np.ndarray) -> Iterator[np.ndarray]:
    count = 0
    for fold in np.unique(fold_of_run):
        held = can_hold_out(runs, fold_of_run == fold)
        if held.any() and count < ENOUGH_HELD_OUT:
            count += held.sum()
            yield held


def _shares(names: list[str], weights: np.ndarray) -> np.ndarray:
    """Each member's share of the variance.

    Separate outputs have independent errors, which would make a total look too certain. Their share goes
    to a member that knows how the errors go together.
    """
    shares = weights.copy()
    if SEPARATE in names and len(names) > 1:
        others = [name for name in names if name != SEPARATE]
        heir = COMPONENTS if COMPONENTS in names else max(others, key=lambda name: weights[names.index(name)])
        shares[names.index(heir)] += shares[names.index(SEPARATE)]
        shares[names.index(SEPARATE)] = 0
    return shares


@dataclass(frozen=True, eq=False, repr=False)
class DefaultFit(Fit):
    """`model`, `trace` and `sample` belong to `lead`. Its errors on held-out runs set the width."""

    emulator: DefaultEmulator
    names: tuple[str, ...]  # of all that were weighed; the next three follow it
    errors: np.ndarray
    weights: np.ndarray
    shares: np.ndarray
    members: dict[str, Fit]  # those in use, and the polynomial
    factors: np.ndarray
    df: float
    held_rows: np.ndarray
    held_mean: np.ndarray
    held_sd: np.ndarray

    @property
    def choice(self) -> pd.DataFrame:
        """Each emulator's held-out error, as a share of the outputs' sds, and its weight."""
        table = pd.DataFrame(
            {"error": self.errors, "weight": self.weights}, pd.Index(self.names, name="emulator")
        )
        return table.sort_values(["weight", "error"], ascending=[False, True])

    @property
    def error(self) -> float:
        """The held-out error of the whole, as a share of the outputs' sds."""
        errors = (self.held_mean - self.runs.y[self.held_rows]) / self.runs.spread
        return float(np.sqrt((errors**2).sum() / len(errors) / max(1, self.runs.varying.sum())))

    @property
    def lightweight_is_enough(self) -> bool:
        """Whether the averaged polynomial alone predicts nearly as well."""
        return POLYNOMIAL in self.names and self._polynomial_error <= NEARLY_AS_GOOD * self.error + EXACT

    @property
    def _polynomial_error(self) -> float:
        return float(self.errors[self.names.index(POLYNOMIAL)])

    @property
    def lead(self) -> str:
        """The member with the most weight, where that of many kernels is divided among them."""

        def worth(name: str) -> float:
            theta = getattr(self.members[name], "theta", np.empty(0))
            return self.weights[self.names.index(name)] / (len(theta) if theta.ndim > 1 else 1)

        return max(self.members, key=worth)

    @property
    def convergence(self) -> Convergence:
        return self.members[self.lead].convergence

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Those of the averaged polynomial. They describe the whole only if `lightweight_is_enough`."""
        return (
            self.members[POLYNOMIAL].coefficients(level)
            if POLYNOMIAL in self.members
            else super().coefficients(level)
        )

    def held_out(self) -> tuple[np.ndarray, Marginals]:
        return self.held_rows, StudentT(self.held_mean, self.held_sd * np.sqrt(1 - 2 / self.df), self.df)

    def plug_in(self, estimate: str = "mode") -> Fit:
        return self._led_by(self.members[self.lead].plug_in(estimate))

    def _led_by(self, lead: Fit) -> "DefaultFit":
        return replace(self, members=self.members | {self.lead: lead}, trace=lead.trace)

    def _law(self) -> Blend:
        used = np.flatnonzero(self.weights + self.shares)
        laws = tuple(self.members[self.names[number]].law for number in used)
        box = np.array([self.runs.x.min(axis=0), self.runs.x.max(axis=0)])
        return Blend(laws, self.weights[used], laws, self.shares[used], self.factors, self.df, box)

    def _declare(self) -> "pm.Model":
        return self.members[self.lead].model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Fit:
        return self._led_by(self.members[self.lead]._sample(draws, chains, rng))

    def _describe(self) -> list[str]:
        table = self.choice.rename_axis(None).to_string(
            formatters={"error": "{:.3g}".format, "weight": "{:.2f}".format}
        )
        lines = [
            "Default emulator: a weighted average, chosen by cross-validation",
            *table.splitlines(),
            f"Together, on {len(self.held_rows)} held-out runs: {self.error:.3g} of the outputs' sds.",
        ]
        if POLYNOMIAL in self.names:
            verdict = "would" if self.lightweight_is_enough else "would not"
            lines.append(f"The lightweight emulator {verdict} have been enough.")
        return lines + ([f"Sampled member: {self.lead}"] if self.trace is not None else [])
