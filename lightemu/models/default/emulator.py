"""The default emulator: several emulators, weighted and given a width by how they predict held-out runs."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.columns import Table
from lightemu.inputs.folds import can_hold_out
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.default.fit import DefaultFit
from lightemu.models.default.held_out import left_out
from lightemu.models.default.members import ALL, FIRST, MANY_RUNS, POLYNOMIAL, Members
from lightemu.models.default.piles import censored_members, notice_limits, scale_from_limit
from lightemu.models.default.scale import learn_scale
from lightemu.models.default.stack import stack, weigh
from lightemu.models.emulator import Emulator, Plan
from lightemu.models.grouped_fit import GroupedFit
from lightemu.models.process.model import MOST_RUNS

FEWEST_RUNS = 5
PILOT_RUNS, PILOT_SCORED = 400, 1200  # the pilot's kernels are fitted to so many runs, and tried on so many
PILOT_WEIGHT = 0.1  # a member needs this much in the pilot to be fitted to all the runs
# A censored process knows the chance of the limit far better, so it is given up only for an error that is
# over POOR, as a share of the output's sd, and WILD times that of cutting the usual prediction off.
POOR, WILD = 0.3, 2.0
HUGE_RUNS = 4000  # from here on, only the best is


def fit(
    X: Table, Y: Table, *, space: Space | None = None, seed: Seed = 0, transform: str | None = None
) -> DefaultFit:
    """Fit the default emulator. Printing it says what it chose.

    Parameters
    ----------
    X, Y : table
        Runs by inputs, and runs by outputs.
    space : Space, optional
        The inputs' kinds and ranges. By default they are read off X.
    seed : int or Generator
        For the folds and the search over polynomials.
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.

    Returns
    -------
    DefaultFit

    Examples
    --------
    >>> import lightemu as le
    >>> X = le.latin_hypercube(le.simulators.branin.space, 30, seed=0)
    >>> le.fit(X, le.simulators.branin(X)).predict(X[:3]).mean.shape
    (3, 1)
    """
    return DefaultEmulator(transform=transform).fit(X, Y, space=space, seed=seed)


def fewest_runs(space: Space) -> int:
    return max(FEWEST_RUNS, len(space) + 4)


@dataclass(frozen=True)
class DefaultEmulator(Emulator[DefaultFit], tag="default-emulator"):
    """The averaged polynomial and several Gaussian processes, stacked by cross-validation.

    Parameters
    ----------
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    adapt_outputs : bool
        Whether it may learn a scale for a single output, and treat outputs that pile up as censored.
        It does neither if there is a `transform`.
    """

    adapt_outputs: bool = field(default=True, kw_only=True)

    def needs(self, plan: Plan) -> tuple[int, int]:
        return fewest_runs(plan.space), plan.coefficients("linear")

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> DefaultFit:
        runs = runs.without_copies()
        points = runs.point_count
        if points < fewest_runs(runs.space):
            raise InputError(
                f"An emulator of {len(runs.space)} input(s) needs at least "
                f"{fewest_runs(runs.space)} distinct runs, but there are {points}. "
                "Add runs (ten an input is usual) or drop inputs."
            )
        if points > MOST_RUNS:
            raise InputError(
                f"The default emulator takes at most {MOST_RUNS:,} distinct runs, and there are {points:,}. "
                "Fit it to a part of them, or fit AveragedPolynomial() (--model averaged) to all."
            )
        pilot = Pilot.of(runs, rng)
        if self.adapt_outputs and (limits := notice_limits(runs)) is not None:
            return self._piled(runs, limits, pilot, rng)
        members = Members(runs, rng).started()
        if self.adapt_outputs and FIRST in members.fits:
            found = learn_scale(members.fits[FIRST].parts[0], members.modes[FIRST][0], pilot.fitted)
            if found is not None:
                scaled = Members(Gaussian(found[0]).modelled(runs), rng, {FIRST: [found[1]]})
                return self._adapted(runs, scaled.started(), pilot, scale=found[0])
        return stack(self, *pilot.promising(members))

    def _fit_complete(self, runs: Runs, rng: np.random.Generator) -> DefaultFit:
        if self.transform and self.adapt_outputs:  # The user has said how to model the outputs.
            return replace(replace(self, adapt_outputs=False)._fit_complete(runs, rng), emulator=self)
        return super()._fit_complete(runs, rng)

    def reweighed(self, fit: DefaultFit, rng: np.random.Generator) -> DefaultFit:
        """With the weights and width that suit its members in use once they are sampled."""
        lead = fit.members[fit.lead]
        lower, upper = (getattr(lead.emulator, end, None) for end in ("lower", "upper"))
        members = Members(lead.runs, rng, lower=lower, upper=upper, fold_seed=fit.fold_seed, is_sampled=True)
        # A file may hold members that are no longer made. Their place goes to those that now are.
        names = [name for name in fit.in_use if name in ALL] or [FIRST]
        members.fits.update({name: fit.members[name] for name in names if name in fit.members})
        found = stack(self, members.with_modes(), names)
        tables = (
            pd.DataFrame({"errors": each.errors, "weights": each.weights, "shares": each.shares}, each.names)
            for each in (found, replace(fit, weights=0 * fit.weights, shares=0 * fit.shares))
        )
        table = next(tables).combine_first(next(tables))
        return replace(
            found,
            **{name: column.to_numpy() for name, column in table.items()},
            names=tuple(table.index),
            members=found.members | {name: fit.members[name] for name in {POLYNOMIAL} & {*fit.members}},
            **{name: getattr(fit, name) for name in ("runs", "scale", "limits", "seconds")},
        )

    def _piled(self, runs: Runs, limits: np.ndarray, pilot: "Pilot", rng: np.random.Generator) -> Any:
        """Each output that piles up is fitted on its own, beside all the others."""
        if len(runs.outputs) > 1:
            piled = np.isfinite(limits).any(axis=0)
            groups = [np.flatnonzero(~piled), *np.argwhere(piled)]
            return GroupedFit.apart(self, runs, [group for group in groups if len(group)], rng)
        censored = None
        with suppress(InputError):  # Too few runs may lie within the limits.
            scale = scale_from_limit(runs, limits, pilot.fitted, rng)
            members = censored_members(runs, limits, scale, rng).started()
            censored = self._adapted(runs, members, pilot, scale=scale, limits=limits)
        if censored is not None and censored.error < POOR:
            return censored
        # Where an output jumps from its limit, a censored process can swing wildly.
        cut_off = replace(stack(self, *pilot.promising(Members(runs, rng).started())), limits=limits)
        return censored if censored is not None and censored.error < WILD * cut_off.error else cut_off

    def _adapted(self, runs: Runs, members: Members, pilot: "Pilot", **adaptation: Any) -> DefaultFit:
        """The polynomial stays that of the outputs as given, for its coefficients, and so has no weight."""
        members, names = pilot.promising(members)
        whole = stack(self, members, [name for name in names if name != POLYNOMIAL])
        polynomial = Members(runs, members.rng).fit([POLYNOMIAL])
        return replace(whole, runs=runs, members=whole.members | polynomial, **adaptation)


class Pilot(NamedTuple):
    """The runs that choose the members, where there are too many to fit every member to all."""

    fitted: np.ndarray
    tried: np.ndarray

    @classmethod
    def of(cls, runs: Runs, rng: np.random.Generator) -> "Pilot":
        order: np.ndarray = np.zeros(len(runs))
        if runs.point_count > MANY_RUNS:
            order = rng.permutation(runs.point_count)[np.unique(runs.groups, return_inverse=True)[1]]
        return cls(
            *(np.flatnonzero(~can_hold_out(runs, order >= most)) for most in (PILOT_RUNS, PILOT_SCORED))
        )

    def promising(self, members: Members) -> tuple[Members, list[str]]:
        """The members whose kernels, fitted to the pilot, do well on other runs. They go on from there."""
        runs = members.runs
        if len(self.fitted) == len(runs):
            return members, list(ALL)
        piloted = members.on(self.fitted, members.modes)
        names = list(piloted.fit(ALL))
        wider = members.on(self.tried, piloted.modes, is_fold=True, fixed=True)
        held = left_out(wider.fit(names), wider.runs, flattered=False)
        held = held.among(np.flatnonzero(~np.isin(self.tried, self.fitted)))
        weights = dict(zip(held.names, weigh(wider, held), strict=True)) if len(held.rows) else {}
        ranked = [
            name for name in sorted(weights, key=lambda name: -weights[name]) if weights[name] >= PILOT_WEIGHT
        ]
        kept = ranked[: 1 if runs.point_count > HUGE_RUNS else None]
        return members.starting_from(piloted.modes), [*kept, FIRST, POLYNOMIAL]
