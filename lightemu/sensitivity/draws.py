"""How many posterior draws an analysis takes, whether there is room for them, and how good they are."""

import math
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_count, warn
from lightemu.inference.mcmc.convergence import AMPLE_DRAWS, diagnose
from lightemu.models.fit import Fit

EXACT_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 1000, 256, 1024

_RESAMPLED = WeakKeyDictionary[Fit, Fit]()  # so that several analyses of one fit share the cost and the draws


def converged(fit: Fit) -> Fit:
    """This fit if it has no chains or they have converged, or else one with longer chains that have."""
    if fit.trace is None or fit.convergence.ok:
        return fit
    found, fault = fit.convergence, f"The chains have not converged: {'; '.join(fit.convergence.problems)}."
    if "thinning" not in fit.trace["posterior"].attrs:  # which each of our samplers records
        raise InputError(
            f"{fault} They come from another sampler, so they cannot be run longer here. "
            "Give with_trace a longer trace, or use fit.sample()."
        )
    chains = max(found.chains, 2)
    draws = max(2 * found.draws, math.ceil(2 * AMPLE_DRAWS / chains))
    if fit not in _RESAMPLED:
        warn(f"{fault} This analysis uses fit.sample({draws}, chains={chains}, seed=0) in their place.")
        _RESAMPLED[fit] = fit.sample(draws, chains, seed=0)
    if problems := _RESAMPLED[fit].convergence.problems:
        raise InputError(
            f"The chains have not converged, even with {draws:,} draws each: {'; '.join(problems)}. "
            "Sample more draws, use a tighter prior, or analyse fit.plug_in()."
        )
    return _RESAMPLED[fit]


def draw_count(fit: Fit, draws: int | None, exact: bool) -> int:
    """Draws beyond a trace's effective sample size would add little."""
    if draws is not None:
        require_count("draws", draws, least=2)
        return int(draws)
    if len(fit.outputs) > 50:
        return FEWEST_DRAWS
    if fit.trace is None:
        return EXACT_DRAWS if exact else FEWEST_DRAWS
    effective = np.nan_to_num(min(fit.convergence.ess_bulk, fit.convergence.ess_tail))
    # A simulated function costs far more than an expanded one.
    worth = np.clip(effective, FEWEST_DRAWS, MOST_DRAWS if exact else MOST_DRAWS // 2)
    return int(worth // FEWEST_DRAWS * FEWEST_DRAWS)


def require_room(subject: str, values: int, most: int, advice: str) -> None:
    if values > most:
        raise InputError(
            f"{subject} would hold {values:,} values, over the limit of {most:,}. "
            f"{advice}, or fit a part of the outputs."
        )


def draw_diagnostics(draws: np.ndarray, names: pd.Index, fit: Fit) -> pd.DataFrame:
    """R-hat, ESS and the Monte Carlo error of the posterior mean, for draws by quantities.

    The draws of a sampled fit are in the order of its chains.
    """
    table = pd.DataFrame(
        {"r_hat": np.nan, "ess_bulk": float(len(draws)), "ess_tail": float(len(draws))}, names
    )
    if fit.trace is not None:
        parts = np.array_split(np.nan_to_num(draws), fit.trace["posterior"].sizes["chain"])
        table = diagnose(np.array([part[: len(parts[-1])] for part in parts]), names, may_rest=True)
    table["mcse"] = draws.std(axis=0) / np.sqrt(table["ess_bulk"])
    table.loc[np.isnan(draws[0])] = np.nan
    return table
