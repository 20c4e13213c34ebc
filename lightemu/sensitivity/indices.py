"""Sobol indices with posterior draws."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from lightemu.errors import InputError, listing
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.ties import Tie
from lightemu.models.fit import Fit
from lightemu.numerics.linalg import threads_for
from lightemu.sensitivity.distributions import Inputs, positions_of, read_distribution
from lightemu.sensitivity.draws import converged, draw_count, require_room
from lightemu.sensitivity.expansion import Expansion, Terms
from lightemu.sensitivity.misfit import misfit_draws
from lightemu.sensitivity.result import SobolIndices
from lightemu.sensitivity.simulation import simulated_variances, standard_error

SPREAD_POINTS = 1024
MOST_VALUES = 250_000_000  # draws times indices times outputs
ROUNDING = 1e-22  # a variance below this share of the runs' own is rounding error


def sobol(
    fit: Fit,
    groups: Mapping[str, Any] | None = None,
    distribution: Any = None,
    *,
    independent: bool = False,
    draws: int | None = None,
    seed: Seed = 0,
) -> SobolIndices:
    """First-order, second-order and total Sobol indices of every output, with intervals.

    Parameters
    ----------
    fit : Fit
        A fitted emulator. If its chains have not converged, it is sampled again at greater length.
    groups : mapping, optional
        From names to lists of inputs that count as one.
    distribution : mapping, optional
        From inputs to scipy distributions, lists of values or level probabilities. Other inputs follow
        their distributions in the space.
    independent : bool
        Whether to part inputs that move together in the runs, where the emulator can only guess. By default
        they keep moving together and count as one, unless each is given a distribution.
    draws : int, optional
        The number of posterior draws. By default it depends on the fit.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    SobolIndices
        `first` and `total` are inputs by outputs, and `second` is pairs by outputs.
    """
    inputs, rng = read_distribution(fit, distribution, not independent), as_generator(seed)
    if inputs.sample is not None:
        raise InputError(
            "Sobol indices need independent inputs, and the rows of a sample may be dependent. To take its "
            "columns as independent, pass distribution={name: column} (level probabilities for a factor)."
        )
    named = _read_groups(fit.runs, groups, [tuple(tie.space) for tie in inputs.tied])
    fit = converged(fit)
    members = np.array([[name in group for name in fit.space] for group in named.values()])
    linear, outputs = None if inputs.tied else fit.predictive.as_linear(), len(fit.outputs)
    count = draw_count(fit, draws, exact=linear is not None)
    size = count * len(named) * (len(named) + 3) // 2 * outputs
    require_room(f"{count:,} draws of these indices", size, MOST_VALUES, "Take fewer draws, group the inputs")
    with threads_for(0):
        if linear is None:
            replicates, drawn = simulated_variances(fit.predictive, inputs, members, outputs, count, rng)
            variances = replicates.mean(axis=0)
            shares = np.nan_to_num(_shares(variances, fit.runs))
            error = standard_error(replicates[:, 1:] - shares * replicates[:, :1])
        else:
            variances, error, drawn = _expanded(Expansion(linear, inputs, outputs), members, count, rng)
        share_draws = np.empty((count, len(error), outputs), dtype=np.float32)
        variance_draws = np.empty((count, outputs))
        for number, one in enumerate(drawn):
            share_draws[number], variance_draws[number] = _shares(one, fit.runs), np.maximum(one[0], 0)
        spread = _predictive_variance(fit, inputs, rng)
        # Held-out errors speak for the whole space. The emulator's variance scales them to a distribution.
        usual = spread
        if distribution is not None or (independent and fit.runs.ties):
            usual = _predictive_variance(fit, read_distribution(fit, None, keep_ties=True), rng)
        misfit = misfit_draws(fit, usual, count, rng) * spread / np.where(usual > 0, usual, 1)
    return SobolIndices(
        fit,
        named,
        inputs.description,
        linear is not None,
        _shares(variances, fit.runs),
        error / _defined(variances[0], fit.runs),
        share_draws,
        variances[0],
        variance_draws,
        spread / _defined(spread + variances[0], fit.runs),
        misfit / _defined(misfit + variances[0], fit.runs),
    )


def _defined(variance: np.ndarray, runs: Runs) -> np.ndarray:
    return np.where(runs.varying & (variance > ROUNDING * runs.spread**2), variance, np.nan)


def _shares(variances: np.ndarray, runs: Runs) -> np.ndarray:
    # Only Monte Carlo estimates can stray, and their error is reported.
    return np.clip(variances[1:] / _defined(variances[0], runs), 0, 1)


def _predictive_variance(fit: Fit, inputs: Inputs, rng: np.random.Generator) -> np.ndarray:
    x = inputs.points(SPREAD_POINTS, rng)[0]
    sums = [
        (fit.predictive.marginals(x[rows]).sd ** 2).sum(axis=0)
        for rows in fit.predictive.point_blocks(len(x))
    ]
    return np.sum(sums, axis=0) / len(x)


def _expanded(
    expansion: Expansion, members: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Iterator[np.ndarray]]:
    """The mean's variances, the standard error that sampled terms leave in their shares, and draws."""
    fine, coarse = expansion.for_mean(rng), expansion.for_draws(rng)
    squares, sums = expansion.linear.mean(fine.functionals) ** 2, _sums(fine, members)
    squares[0] = 0
    variances = sums @ squares
    unit = np.where(variances[0] > 0, variances[0], 1)
    shares = variances[1:] / unit
    doubts = sums @ ((squares / unit) ** 2 * np.maximum(fine.weights - 1, 0)[:, None])
    error = unit * np.sqrt(doubts[1:] * (1 - shares) ** 2 + np.abs(doubts[0] - doubts[1:]) * shares**2)
    coarse_sums = _sums(coarse, members)
    return variances, error, (coarse_sums @ np.square(c, out=c) for c in expansion.draws(coarse, count, rng))


def _sums(terms: Terms, members: np.ndarray) -> Any:
    """Adds squared coefficients up to the whole variance, then first-order, total and second-order ones."""
    touched = (terms.involved.astype(np.float32) @ members.T.astype(np.float32) > 0).T
    order = touched.sum(axis=0)
    paired = np.flatnonzero(order == 2)
    pairs = [paired[one & other] for one, other in combinations(touched[:, paired], 2)]
    rows = [*map(np.flatnonzero, [order > 0, *(touched & (order == 1)), *touched]), *pairs]
    columns, starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((terms.weights[columns], columns, starts), shape=(len(rows), len(order)))


def _read_groups(runs: Runs, groups: Mapping[str, Any] | None, ties: list[Tie]) -> dict[str, tuple[str, ...]]:
    """A group takes in whatever is tied to its inputs. Any other tie or input is a group of its own."""
    if groups is not None and not isinstance(groups, Mapping):
        raise InputError("Name each group, as in groups={'weather': ['wind', 'rain']}.")
    named: dict[str, tuple[str, ...]] = {}
    owners: dict[str, str] = {}
    for label, given in (groups or {}).items():
        names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
        names = [name for name in names if str(name) not in runs.constants]
        if not positions_of(runs, names, f"Group {label!r}"):
            raise InputError(f"Group {label!r} has no input that varies. Fill it or drop it.")
        for tie in (tie for tie in ties if set(tie) & set(names)):
            if other := {owners[name] for name in tie if name in owners}:
                raise InputError(
                    f"Input {listing(tie)} move together in the runs, but are in both {other.pop()!r} and "
                    f"{label!r}. Put them in one group, or part them with independent=True (--independent)."
                )
            names += [name for name in tie if name not in names]
        for name in names:
            if owners.setdefault(name, label) != label:
                raise InputError(
                    f"Input {name!r} is in both {owners[name]!r} and {label!r}. Keep it in one, "
                    "or call sobol once for each grouping."
                )
        named[str(label)] = tuple(names)
    for name in runs.space:
        own = next((tie for tie in ties if name in tie), (name,))
        if name not in owners and named.setdefault(label := " + ".join(own), own) != own:
            raise InputError(f"Group {label!r} has the name of an input outside it. Rename the group.")
    return named
