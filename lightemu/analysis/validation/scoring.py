"""From predictive distributions and the values that they should have matched to `Scores`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.validation.scores import LEVEL, TABLES, Scores
from lightemu.distributions.marginals import Marginals
from lightemu.inputs.runs import Runs
from lightemu.inputs.wild_values import robust_spread

type Block = tuple[slice | np.ndarray, Marginals]  # some rows, and the distribution of their values


def score(
    training: Runs,
    labels: pd.Index,
    observed: np.ndarray,
    blocks: Iterable[Block],
    spread: np.ndarray | None = None,
) -> Scores:
    """Score each block's distribution at its rows of `observed`. Rows in no block are NaN.

    So are the scores of a value that is missing. By default `spread` is that of the training runs.
    """
    given = training
    missing = np.isnan(observed)
    observed, df, discrete = (
        np.where(missing, training.stand_ins, observed),
        np.full(len(observed), np.nan),
        False,
    )
    tables: dict[str, Any] = {name: np.full(observed.shape, np.nan) for name in TABLES}
    for number, (rows, marginals) in enumerate(blocks):
        if number == 0:
            marginals.require_possible(observed, training.outputs, labels)
            discrete = marginals.discrete
        if marginals.censoring is not None:
            if "chance" not in tables:
                tables["chance"] = np.full(observed.shape, np.nan)
                tables["censored"] = np.zeros(observed.shape, dtype=bool)
                training = replace(training, y=marginals.recorded(training.y))
            observed[rows] = marginals.recorded(observed[rows])
            tables["chance"][rows] = np.add(*marginals.censoring)
            tables["censored"][rows] = marginals.censored(observed[rows])
        tables["mean"][rows], tables["sd"][rows] = marginals.mean, marginals.sd
        tables["lower"][rows] = marginals.quantile((1 - LEVEL) / 2)
        tables["upper"][rows] = marginals.quantile((1 + LEVEL) / 2)
        tables["crps"][rows] = marginals.crps(observed[rows])
        tables["share_between"][rows] = marginals.share_between
        tables["residuals"][rows], df[rows] = marginals.qq_residuals(observed[rows])
    if (missing := missing | np.isnan(tables["mean"])).any():
        for table in (observed, *tables.values()):
            table[missing] = False if table.dtype == bool else np.nan
    spread = trusted_spread(training, given.wild) if spread is None else spread
    return Scores(training, labels, spread=spread, observed=observed, df=df, discrete=discrete, **tables)


def trusted_spread(runs: Runs, wild: np.ndarray) -> np.ndarray:
    """A corrupt run would inflate the plain sd, and so make every error look small."""
    # Whole runs are left out, since of many outputs only some are checked.
    kept = runs.take(~wild.any(axis=1)) if wild.any() else runs
    spread = np.zeros(len(runs.outputs))
    there = kept.present.any(axis=0)
    spread[there] = robust_spread(kept.y[:, there]) if len(kept) else 0
    return np.where(runs.varying & (spread > 0), spread, runs.spread)
