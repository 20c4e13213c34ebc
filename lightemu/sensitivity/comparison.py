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
    """Each fit's `summary`, with columns (quantity, fit). The options are those of `sobol`."""
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("Name each fit, as in {'plug-in': fit, 'full Bayes': fit.sample()}.")
    tables = {}
    for name, fit in fits.items():
        with naming(str(name)):
            indices = fit if isinstance(fit, SobolIndices) else sobol(fit, **options)
            tables[name] = indices.summary(output, level)
    table = pd.concat(tables, axis=1, names=["fit", "quantity"]).swaplevel(axis=1)
    return table[list(table.columns.unique("quantity"))]
