"""From predictive laws and the values that they should have matched to `Scores`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.validation.scores import LEVEL, TABLES, Scores
from lightemu.distributions.discrete import Discrete, require_counts
from lightemu.distributions.marginals import Marginals
from lightemu.distributions.transforms import TransformedMarginals
from lightemu.inputs.runs import Runs

type Block = tuple[slice | np.ndarray, Marginals]  # some rows, and the law of their values


def score(training: Runs, labels: pd.Index, observed: np.ndarray, blocks: Iterable[Block]) -> Scores:
    """Score each block's law at its rows of `observed`. Rows in no block are NaN."""
    observed, df, discrete = observed.copy(), np.full(len(observed), np.nan), False
    tables: dict[str, Any] = {name: np.full(observed.shape, np.nan) for name in TABLES}
    for rows, law in blocks:
        if isinstance(law, Discrete) and not discrete:
            require_counts(observed, training.outputs, labels)
            discrete = True
        if law.censoring is not None:
            if "chance" not in tables:
                tables["chance"] = np.full(observed.shape, np.nan)
                tables["censored"] = np.zeros(observed.shape, dtype=bool)
                training = replace(training, y=law.recorded(training.y))
            observed[rows] = law.recorded(observed[rows])
            tables["chance"][rows] = np.add(*law.censoring)
            tables["censored"][rows] = law.censored(observed[rows])
        tables["mean"][rows], tables["sd"][rows] = law.mean, law.sd
        tables["lower"][rows] = law.quantile((1 - LEVEL) / 2)
        tables["upper"][rows] = law.quantile((1 + LEVEL) / 2)
        tables["crps"][rows] = law.crps(observed[rows])
        tables["share_between"][rows] = _share_between(law)
        tables["residuals"][rows], df[rows] = law.qq_residuals(observed[rows])
    return Scores(training, labels, observed=observed, df=df, discrete=discrete, **tables)


def _share_between(law: Marginals) -> np.ndarray:
    """On the scale that the outputs were modelled on."""
    law = law.latent if isinstance(law, TransformedMarginals) else law
    return law.variance_between / np.maximum(law.sd**2, np.finfo(float).tiny)
