"""The default emulator: several emulators, weighted and given a width by how they predict held-out runs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inference.blend import Blend
from lightemu.inference.convergence import Convergence
from lightemu.inference.marginals import Marginals, StudentT
from lightemu.inference.stacking import calibrate_width, stacking_weights
from lightemu.inputs.columns import Table
from lightemu.inputs.folds import assign_folds, can_hold_out
from lightemu.inputs.runs import Runs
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
from lightemu.models.trend import EXACT
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

FEWEST_RUNS = 5
ENOUGH_HELD_OUT = 200  # further folds are skipped once this many runs have been predicted
FEW_RUNS = 100
PILOT_RUNS = 400
PILOT_WEIGHT = 0.1  # a member needs this much on the pilot's runs to be fitted to all of them
HUGE_RUNS = 4000  # from here on, only the best Gaussian process is
NEARLY_AS_GOOD = 1.1  # the polynomial is enough if its error is within this factor of the whole's


def fit(
    X: Table, Y: Table, *, space: Space | None = None, seed: Seed = 0, transform: str | None = None
) -> Fit:
    """Fit the default emulator to runs with inputs X and outputs Y. Printing it says what it chose."""
    return DefaultEmulator(transform=transform).fit(X, Y, space=space, seed=seed)


@dataclass(frozen=True)
class DefaultEmulator(Emulator):
    """The averaged polynomial and several Gaussian processes, stacked by cross-validation."""

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "DefaultFit":
        runs = runs.without_copies()
        points = len(np.unique(runs.groups))
        if points < max(FEWEST_RUNS, len(runs.space) + 4):
            raise InputError(
                f"An emulator of {len(runs.space)} input(s) needs at least "
                f"{max(FEWEST_RUNS, len(runs.space) + 4)} distinct runs, but there are {points}. "
                "Add runs (ten an input is usual) or drop inputs."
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
        for held in progress_bar("Weighing the emulators", list(_held_out_sets(runs, rng))):
            refits = Members(runs.take(~held), rng, earlier, is_fold=True).fit(fits)
            rows.append(np.flatnonzero(held))
            laws.append({name: _moments(refit.law.marginals(runs.x[held])) for name, refit in refits.items()})
        names = [name for name in fits if all(name in fold for fold in laws)]
        held_rows = np.concatenate(rows)
        means, sds = np.stack(
            [np.concatenate([fold[name] for fold in laws], axis=1) for name in names], axis=1
        )
        # Constant outputs have no error and no say. If all are constant, one stands in.
        scored = np.flatnonzero(runs.varying) if runs.varying.any() else [0]
        errors = ((means - runs.y[held_rows]) / runs.spread)[:, :, scored]
        weights = stacking_weights(errors)
        shares = _shares(names, weights)
        mean, sd = np.tensordot(weights, means, 1), np.sqrt(np.tensordot(shares, sds**2, 1))
        scores = np.tensordot(weights, errors, 1) / np.maximum(sd / runs.spread, EXACT)[:, scored]
        factors = np.ones(len(runs.outputs))
        factors[scored], df = calibrate_width(scores, by_output=has_distinct_outputs(runs))
        kept = [
            number
            for number, name in enumerate(names)
            if weights[number] + shares[number] or name == POLYNOMIAL
        ]
        return DefaultFit(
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


def _moments(law: Marginals) -> np.ndarray:
    return np.stack([law.mean, law.sd])


def _held_out_sets(runs: Runs, rng: np.random.Generator) -> Iterator[np.ndarray]:
    points = len(np.unique(runs.groups))
    # Few runs are held out few at a time, and so are many: a fold need be no larger than is scored.
    folds = min(points, 10) if points < 40 else max(5, points // ENOUGH_HELD_OUT)
    fold_of_run, count = assign_folds(runs, folds, rng), 0
    for fold in range(folds):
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
