"""How many posterior draws an analysis takes, whether there is room for them, and how good they are."""

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_count
from lightemu.inference.mcmc.convergence import diagnose
from lightemu.models.fit import Fit

EXACT_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 1000, 256, 1024


def draw_count(fit: Fit, draws: int | None, exact: bool) -> int:
    """Draws beyond a trace's effective sample size would add little."""
    if draws is not None:
        require_count("draws", draws, least=2)
        return int(draws)
    if not exact or len(fit.outputs) > 50:
        return FEWEST_DRAWS
    if fit.trace is None:
        return EXACT_DRAWS
    worth = np.clip(np.nan_to_num(fit.convergence.ess_bulk), FEWEST_DRAWS, MOST_DRAWS)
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
