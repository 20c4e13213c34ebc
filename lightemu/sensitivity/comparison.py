"""The indices of several fits side by side."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lightemu.errors import InputError, naming
from lightemu.models.fit import Fit
from lightemu.sensitivity.indices import sobol
from lightemu.sensitivity.result import SobolIndices


def compare_sobol(
    fits: Mapping[str, Fit | SobolIndices], output: str | None = None, level: float = 0.95, **options: Any
) -> pd.DataFrame:
    """Several fits' Sobol indices, side by side.

    Parameters
    ----------
    fits : mapping of str to Fit or SobolIndices
        The fits, or their indices, by name.
    output : str, optional
        The output to summarise. By default all count equally.
    level : float
        The probability that each interval holds.
    **options
        Passed to `sobol`.

    Returns
    -------
    DataFrame
        Each fit's `summary`, with columns (quantity, fit).
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("Name each fit, as in {'plug-in': fit, 'full Bayes': fit.sample()}.")
    tables = {}
    for name, fit in fits.items():
        with naming(str(name)):
            indices = fit if isinstance(fit, SobolIndices) else sobol(fit, **options)
            tables[name] = indices.summary(output, level)
    table = pd.concat(tables, axis=1, names=["fit", "quantity"]).swaplevel(axis=1)
    return table[list(table.columns.unique("quantity"))]
