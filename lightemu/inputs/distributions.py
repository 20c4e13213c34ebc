"""Reading the distribution that a user gives for one input."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.kinds import Categorical

type Quantile = Callable[[np.ndarray], np.ndarray]


def level_weights(name: str, kind: Categorical, given: Any) -> np.ndarray:
    """From a mapping by level, or a list in the levels' order. With none given, they are equal."""
    count = len(kind.levels)
    if given is None:
        return np.full(count, 1 / count)
    try:
        if isinstance(given, Mapping | pd.Series):
            codes = np.array([kind.code(level) for level in dict(given)], dtype=int)
            given = np.bincount(codes, np.array(list(dict(given).values()), dtype=float), count)
        weights = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (count,) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(
            f"Input {name!r} needs chances for its levels {listing(kind.levels, 20)}. "
            "Give them in that order, or as a mapping from levels."
        )
    return weights


def quantile_function(name: str, given: Any) -> Quantile | None:
    """That of a scipy distribution, in its old style or its new one. For anything else, None."""
    quantile = getattr(given, "ppf", None) or getattr(given, "icdf", None)
    if quantile is None:
        return None
    try:
        median = np.asarray(quantile(np.array([0.5])), dtype=float)
    except (TypeError, ValueError):
        median = np.empty(0)
    if median.shape != (1,) or not np.isfinite(median[0]):
        raise InputError(
            f"The distribution of {name!r} needs one valid value for each of its parameters, "
            "as in scipy.stats.norm(5, 1)."
        )
    return quantile
