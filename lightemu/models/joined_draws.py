"""The traces and the diagnostics of fits to separate outputs, as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import listing
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.models.fit import Fit


def joined_trace(fits: Sequence[Fit], outputs: Sequence[str]) -> Any:
    """The first trace, with the other fits' outputs added to each variable that is labelled by output.

    A term that a fit lacks is zero there, as is a covariance between fits. A variable that it lacks is NaN.
    """
    import xarray as xr

    first, *_ = posteriors = [fit.trace["posterior"].to_dataset() for fit in fits]
    by_output = [dim for dim in first.dims if set(first[dim].values.tolist()) <= set(outputs)]
    variables = []
    for name, variable in first.items():
        if dims := [dim for dim in variable.dims if dim in by_output]:
            pieces = [each[name] for each in posteriors if name in each and each[name].dims == variable.dims]
            variable = xr.concat(pieces, dims[0], join="outer", fill_value=0)
        variables.append(variable)
    posterior = xr.merge(variables, join="outer", compat="no_conflicts")
    for dim in list(posterior.dims):  # An outer join sorts the labels.
        labels = (label for each in posteriors if dim in each.dims for label in each[dim].values.tolist())
        known = set(posterior[dim].values.tolist())
        order = dict.fromkeys(outputs if dim in by_output else labels)
        posterior = posterior.sel({dim: [label for label in order if label in known]})
    posterior.attrs = first.attrs | {"thinning": max(each.attrs.get("thinning", 1) for each in posteriors)}
    trace = fits[0].trace.copy()
    trace["posterior"] = posterior
    return trace


def joined_convergence(fits: Sequence[Fit]) -> Convergence:
    """The first fit's parameters keep their names, and the others' say which outputs they belong to."""
    found = [fit.convergence for fit in fits]
    suffixes = ["", *(f" of {listing(fit.outputs, 1)}" for fit in fits[1:])]
    tables = [each.table.add_suffix(suffix, axis=0) for each, suffix in zip(found, suffixes, strict=True)]
    judged = np.concatenate([each.table.index.isin(each.table[each.judged].index) for each in found])
    divergences = max(each.divergences for each in found)
    return Convergence(pd.concat(tables), divergences, found[0].chains, found[0].draws, judged)
