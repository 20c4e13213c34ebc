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

    A term that a fit lacks is zero there, as is a covariance between fits.
    """
    import xarray as xr

    first, *others = posteriors = [fit.trace["posterior"].to_dataset() for fit in fits]
    posterior = first.copy()
    if all("output" in each.dims for each in posteriors):
        names = [name for name, variable in first.items() if "output" in variable.dims]
        labels = first["output"].values.tolist()
        by_output = [dim for dim in first.dims if first[dim].values.tolist() == labels]
        pieces = [first[names], *(_like(first, names, other) for other in others)]
        if all(set(piece) == set(names) for piece in pieces):
            whole = xr.concat(pieces, "output", join="outer", fill_value=0)
            order = {dim: pd.unique(np.concatenate([each[dim] for each in pieces])) for dim in whole.dims}
            order |= {dim: [name for name in outputs if name in order["output"]] for dim in by_output}
            posterior = first.drop_dims(by_output).drop_dims(set(whole.dims) - {"chain", "draw", *by_output})
            posterior = posterior.assign(whole.sel(order))[list({**posterior, **whole})]
    trace = fits[0].trace.copy()
    thinning = max(each.attrs.get("thinning", 1) for each in posteriors)
    trace["posterior"] = posterior.assign_attrs(first.attrs, thinning=thinning)
    return trace


def _like(first: Any, names: list[Any], other: Any) -> Any:
    """Those of the variables that another posterior has in the same form."""
    return other[[name for name in names if name in other and other[name].dims == first[name].dims]]


def joined_convergence(fits: Sequence[Fit]) -> Convergence:
    """The first fit's parameters keep their names, and the others' say which outputs they belong to."""
    found = [fit.convergence for fit in fits]
    suffixes = ["", *(f" of {listing(fit.outputs, 1)}" for fit in fits[1:])]
    tables = [each.table.add_suffix(suffix, axis=0) for each, suffix in zip(found, suffixes, strict=True)]
    judged = np.concatenate([each.table.index.isin(each.table[each.judged].index) for each in found])
    divergences = max(each.divergences for each in found)
    return Convergence(pd.concat(tables), divergences, found[0].chains, found[0].draws, judged)
