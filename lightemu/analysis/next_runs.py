"""Where to run the simulator next, so that the emulator learns most."""

import numpy as np
import pandas as pd
from scipy.stats import qmc

from lightemu.errors import InputError, require_count, warn
from lightemu.inputs.designs.gaps import farthest_first, nearest
from lightemu.inputs.designs.hypercubes import numbered_on
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit, require_fit
from lightemu.models.grouped_fit import GroupedFit

REFERENCE_POINTS = 512  # over which the variance is averaged
CANDIDATES = 1024
MOST_RUNS = 500
MOST_SCREENED = 16_384  # points tried in search of those away from failed runs
USED_UP = 1e-10  # a variance this far below the largest at the start is rounding error


def next_runs(fit: Fit, n: int, seed: Seed = None) -> pd.DataFrame:
    """Choose the runs that most reduce the emulator's variance, averaged over its space.

    Each output counts relative to its spread. Points nearer to a failed run than to any successful one are
    left out, and an output does not count where the nearest run lacks it.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    n : int
        The number of new runs.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    DataFrame
        Runs by inputs, in real units. Each is chosen given the earlier ones, so the first are the most
        useful.
    """
    require_fit(fit)
    require_count("The number of runs", n)
    if n > MOST_RUNS:
        raise InputError(
            f"{n:,} runs are over the limit of {MOST_RUNS} in a batch. Refit between batches, "
            "or use extend_design."
        )
    rng, runs = as_generator(seed), fit.runs
    reference, candidates = (_safe_points(runs, count, rng) for count in (REFERENCE_POINTS, CANDIDATES))
    candidates = np.unique(candidates, axis=0)  # Factors alone have few distinct points.
    if len(candidates) < n or not len(reference):
        raise InputError(
            f"Only {len(candidates)} distinct point(s) were found in the space and away from failed runs. "
            "Ask for fewer runs, or narrow the space to where the simulator works."
        )
    covariance = _covariance(fit, np.vstack([candidates, reference]), rng)
    chosen = _most_informative(covariance[: len(candidates)], n)
    if len(chosen) < n:
        warn(
            f"After {len(chosen)} new run(s) the emulator has no variance left to reduce. "
            "The other runs fill the largest gaps."
        )
        chosen = _fill_gaps(runs, candidates, chosen, n)
    table = runs.with_constants(runs.space.decode(candidates[chosen]))
    return numbered_on(table, runs.labels + runs.failed_labels)


def _covariance(fit: Fit, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An output is least certain where it is undefined, but runs there would say nothing about it."""
    runs, weights = fit.runs, fit.runs.varying / fit.runs.spread**2
    if not isinstance(fit, GroupedFit):
        return fit.predictive.covariance(x, weights, rng)
    total, is_factor = np.zeros((len(x), len(x))), runs.space.level_counts > 0
    for part, columns in zip(fit.predictive.parts, fit.columns, strict=True):
        has = runs.present[:, columns].any(axis=1)
        near = nearest(x, runs.x[has], is_factor) <= nearest(x, runs.x, is_factor)
        if near.any() and weights[columns].any():
            total[np.ix_(near, near)] += part.covariance(x[near], weights[columns], rng)
    return total


def _safe_points(runs: Runs, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` evenly spread points whose nearest run succeeded."""
    is_factor = runs.space.level_counts > 0
    # A missing level differs from every level, but a run with a missing number cannot be placed.
    failed = runs.failed_x[np.isfinite(runs.failed_x[:, ~is_factor]).all(axis=1)]
    sequence, kept = qmc.Sobol(len(is_factor), rng=rng), np.empty((0, len(is_factor)))
    while len(kept) < count and sequence.num_generated < MOST_SCREENED:
        points = runs.space.from_cube(sequence.random(count))
        if len(failed):
            points = points[nearest(points, runs.x, is_factor) <= nearest(points, failed, is_factor)]
        kept = np.vstack([kept, points])
    return kept[:count]


def _most_informative(covariance: np.ndarray, n: int) -> list[int]:
    """`covariance` is candidates by (candidates, then reference points), and is used up.

    A run at c lowers the variance at r by Cov(c, r)²/Var(c), whatever its outcome.
    """
    count, floor = len(covariance), USED_UP * covariance.diagonal().max()
    chosen: list[int] = []
    while len(chosen) < n and (useful := covariance.diagonal() > max(floor, USED_UP**2)).any():
        explained = np.einsum("ij,ij->i", covariance[:, count:], covariance[:, count:])
        best = int(np.where(useful, explained / np.where(useful, covariance.diagonal(), 1), -1).argmax())
        row = covariance[best] / np.sqrt(covariance[best, best])
        covariance -= np.outer(row[:count], row)
        chosen.append(best)
    return chosen


def _fill_gaps(runs: Runs, candidates: np.ndarray, chosen: list[int], n: int) -> list[int]:
    is_factor = runs.space.level_counts > 0
    # With factors alone, a new run may have to repeat an old one.
    gaps = nearest(candidates, np.vstack([runs.x, candidates[chosen]]), is_factor) + np.finfo(float).tiny
    gaps[chosen] = 0
    return chosen + farthest_first(candidates, is_factor, gaps, n - len(chosen))
