"""How each member of the default emulator predicts runs that it has not seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.inputs.runs import Runs
from lightemu.models.default.folds import random_sets
from lightemu.models.default.members import MANY_RUNS, Members
from lightemu.models.fit import Fit
from lightemu.progress import progress_bar

FEW_RUNS, RUNS_PER_INPUT = 100, 8
FEWEST_LEFT_OUT_ALONE = 300


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Arrays are members by `rows` by outputs, over each output's spread."""

    names: list[str]
    rows: np.ndarray
    errors: np.ndarray
    sds: np.ndarray
    mean_sds: np.ndarray | None = None  # without the noise, where replicates can tell the two apart

    def blended_sds(self, shares: np.ndarray, inflation: float = 0.0) -> np.ndarray:
        """With the variance of the mean counted 1 + `inflation` times."""
        variances = self.sds**2 if self.mean_sds is None else self.sds**2 + inflation * self.mean_sds**2
        return np.sqrt(np.tensordot(shares, variances, 1))

    def among(self, rows: np.ndarray) -> "HeldOut":
        kept = np.isin(self.rows, rows)
        return replace(self, rows=self.rows[kept], errors=self.errors[:, kept], sds=self.sds[:, kept])


def is_plenty(runs: Runs, fewest: int) -> bool:
    return len(np.unique(runs.near_copies)) >= max(fewest, RUNS_PER_INPUT * len(runs.space))


def left_out(fits: Mapping[str, Fit], runs: Runs, flattered: bool = True) -> HeldOut:
    """Each point predicted from all the others, in closed form.

    If the kernels were fitted to these runs, the errors are `flattered`. Akaike's correction undoes that.
    """
    errors, sds = np.empty((2, len(fits), *runs.y.shape))
    for fit, error, sd in zip(fits.values(), errors, sds, strict=True):
        alone = fit.latent.leave_out(runs.x, runs.y, runs.near_copies)
        assert alone is not None
        parameters = fit.tuned_count if flattered else 0
        error[:], sd[:] = (alone.mean - runs.y) * np.exp(parameters / runs.point_count), alone.sd
    rows = np.flatnonzero(np.isfinite(errors).all(axis=(0, 2)))  # The only run at a level has no prediction.
    return HeldOut(list(fits), rows, errors[:, rows] / runs.spread, sds[:, rows] / runs.spread)


def refitted(members: Members, names: list[str], held_sets: list[np.ndarray]) -> HeldOut:
    """By fitting again without each set. A member that some fold cannot support is dropped."""
    runs = members.runs
    # With few runs, starting from the mode that all of them favour would give the held-out ones away.
    earlier = members.modes if is_plenty(runs, FEW_RUNS) else {}
    rows, folds, noiseless, unscored = [], [], [], np.ones(len(runs), dtype=bool)
    for held in progress_bar("Weighing the emulators", held_sets):
        fold = members.on(~held, earlier, is_fold=True, fixed=runs.point_count > MANY_RUNS)
        rows.append(np.flatnonzero(held & unscored))  # the slices of a grid cross
        unscored &= ~held
        x = runs.x[rows[-1]]
        refits = fold.fit(names)
        folds.append({name: fit.latent.marginals(x) for name, fit in refits.items()})
        if runs.point_count < len(runs):
            noiseless.append({name: fit.latent.without_noise().marginals(x) for name, fit in refits.items()})
    kept, scored = [name for name in names if all(name in fold for fold in folds)], np.concatenate(rows)

    def gathered(predicted: list[dict[str, Marginals]], moment: str) -> np.ndarray:
        return np.array([np.vstack([getattr(fold[name], moment) for fold in predicted]) for name in kept])

    errors, sds = gathered(folds, "mean") - runs.y[scored], gathered(folds, "sd")
    mean_sds = gathered(noiseless, "sd") / runs.spread if noiseless else None
    return HeldOut(kept, scored, errors / runs.spread, sds / runs.spread, mean_sds)


def held_out(
    members: Members, fits: Mapping[str, Fit], slices: list[np.ndarray], rng: np.random.Generator
) -> HeldOut:
    """In closed form where the runs far outnumber a kernel's parameters, unless they form a grid."""
    if is_plenty(members.runs, FEWEST_LEFT_OUT_ALONE) and not slices:
        found = left_out(fits, members.runs)
        if len(found.rows):
            return found
    return refitted(members, list(fits), slices or random_sets(members.runs, rng))
