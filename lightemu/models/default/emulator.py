"""The default emulator: several emulators, weighted and given a width by how they predict held-out runs."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.stacking import balanced_weights, calibrate_width
from lightemu.inputs.columns import Table
from lightemu.inputs.folds import can_hold_out
from lightemu.inputs.kinds import extremes
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.models.default.fit import DefaultFit
from lightemu.models.default.folds import ENOUGH_HELD_OUT, grid_slices, random_sets
from lightemu.models.default.members import (
    ALL,
    COMPONENTS,
    MANY_RUNS,
    POLYNOMIAL,
    SEPARATE,
    Members,
)
from lightemu.models.emulator import Emulator, Plan
from lightemu.models.process.model import MOST_RUNS
from lightemu.models.process.outputs import Combinations
from lightemu.models.trend import EXACT
from lightemu.progress import progress_bar

FEWEST_RUNS = 5
FEW_RUNS = 100
PILOT_RUNS = 400
PILOT_WEIGHT = 0.1  # a member needs this much on the pilot's runs to be fitted to all of them
HUGE_RUNS = 4000  # from here on, only the best Gaussian process is
# Held-out runs say little about points beyond them, where errors outgrow the members' own variances.
WIDENING = 6.0


def fit(
    X: Table, Y: Table, *, space: Space | None = None, seed: Seed = 0, transform: str | None = None
) -> DefaultFit:
    """Fit the default emulator to runs with inputs X and outputs Y. Printing it says what it chose."""
    return DefaultEmulator(transform=transform).fit(X, Y, space=space, seed=seed)


def fewest_runs(space: Space) -> int:
    return max(FEWEST_RUNS, len(space) + 4)


@dataclass(frozen=True)
class DefaultEmulator(Emulator[DefaultFit], tag="default-emulator"):
    """The averaged polynomial and several Gaussian processes, stacked by cross-validation."""

    def needs(self, plan: Plan) -> tuple[int, int]:
        return fewest_runs(plan.space), plan.coefficients("linear")

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "DefaultFit":
        runs = runs.without_copies()
        points = runs.point_count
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
        slices = list(grid_slices(runs, rng))
        names, held_rows, means, sds = _predict_held_out(members, fits, slices or random_sets(runs, rng))
        scored = runs.fitted_outputs  # Constant outputs have no error and no say.
        errors = ((means - runs.y[held_rows]) / runs.spread)[:, :, scored]
        weights = balanced_weights(errors)
        shares = _shares(names, weights)
        mean, sd = np.tensordot(weights, means, 1), np.sqrt(np.tensordot(shares, sds**2, 1))
        # A fold in which an output is constant claims no error at all, which no factor could put right.
        sd = np.where(sd > 0, sd, np.sqrt((sd**2).mean(axis=0)))
        scores = np.tensordot(weights, errors, 1) / np.maximum(sd / runs.spread, EXACT)[:, scored]
        factors = np.ones(len(runs.outputs))
        factors[scored], df = calibrate_width(scores, by_output=not Combinations(runs).exist)
        used = weights + shares > 0
        whole = DefaultFit(
            self,
            runs,
            names=tuple(names),
            errors=np.sqrt((errors**2).mean(axis=(1, 2))),
            weights=weights,
            shares=shares,
            members={
                name: fits[name] for name, use in zip(names, used, strict=True) if use or name == POLYNOMIAL
            },
            factors=factors,
            df=df,
            held_rows=held_rows,
            held_mean=np.where(runs.varying, mean, runs.centre),
            held_sd=sd * factors,
            widening=WIDENING,
        )
        return _within_held_out_errors(whole, rng) if slices else whole


def _predict_held_out(
    members: Members, names: Collection[str], held_sets: list[np.ndarray]
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The members that every fold supports, the rows held out, and each one's means and sds there."""
    runs = members.runs
    # With few runs, starting from the mode that all of them favour would give the held-out ones away.
    earlier = members.modes if len(runs) >= max(FEW_RUNS, 8 * len(runs.space)) else {}
    rows, predicted, unscored = [], [], np.ones(len(runs), dtype=bool)
    for held in progress_bar("Weighing the emulators", held_sets):
        refits = Members(runs.take(~held), members.rng, earlier, is_fold=True).fit(names)
        rows.append(np.flatnonzero(held & unscored))  # the slices of a grid cross
        unscored &= ~held
        predicted.append(
            {name: refit.predictive.marginals(runs.x[rows[-1]]) for name, refit in refits.items()}
        )
    kept = [name for name in names if all(name in fold for fold in predicted)]
    means = np.array([np.vstack([fold[name].mean for fold in predicted]) for name in kept])
    sds = np.array([np.vstack([fold[name].sd for fold in predicted]) for name in kept])
    return kept, np.concatenate(rows), means, sds


def _within_held_out_errors(whole: "DefaultFit", rng: np.random.Generator) -> "DefaultFit":
    """A missing slice doubles a gap in the grid, so the errors across it bound those of the whole fit.

    The factors alone can be huge, since a fold that is left with few values may be sure of a wrong curve.
    """
    runs = whole.runs
    shape = (ENOUGH_HELD_OUT, len(runs.space))
    lower, upper = extremes(runs.x)
    between = rng.uniform(lower, upper, shape)
    x = np.where(runs.space.level_counts, runs.x[rng.integers(len(runs), size=len(between))], between)
    variance = (whole.predictive.marginals(x).sd ** 2).mean(axis=0)
    bound = ((whole.held_mean - runs.y[whole.held_rows]) ** 2).mean(axis=0)
    excess = np.divide(variance, bound, out=np.ones_like(bound), where=bound > 0)
    return replace(whole, factors=whole.factors / np.sqrt(np.maximum(excess, 1)))


def _shares(names: list[str], weights: np.ndarray) -> np.ndarray:
    """Each member's share of the variance.

    Separate outputs have independent errors, which would make a total look too certain. Their share goes
    to a member that knows how the errors go together.
    """
    shares = weights.copy()
    if SEPARATE in names and len(names) > 1:
        others = [name for name in names if name != SEPARATE]
        receiver = (
            COMPONENTS if COMPONENTS in names else max(others, key=lambda name: weights[names.index(name)])
        )
        shares[names.index(receiver)] += shares[names.index(SEPARATE)]
        shares[names.index(SEPARATE)] = 0
    return shares
