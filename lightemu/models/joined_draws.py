"""The traces and the diagnostics of fits to separate outputs, as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import listing
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.models.fit import Fit

SAMPLE_DIMS = ("chain", "draw")


def with_suffix(group: Any, suffix: str) -> Any:
    """A group of one fit's trace, named as in the model of all the fits."""
    dataset = group.to_dataset()
    return dataset.rename(
        {name: name + suffix for name in {*dataset.variables, *dataset.dims} - {*SAMPLE_DIMS}}
    )


def own_draws(trace: Any, model: Any, suffix: str) -> Any:
    """From a trace on the model of all the fits, the trace of the one with this `model`."""
    own = trace.copy()
    posterior = trace["posterior"].to_dataset()[[variable.name + suffix for variable in model.free_RVs]]
    names = {*posterior.variables, *posterior.dims} - {*SAMPLE_DIMS}
    own["posterior"] = posterior.rename({name: name.removesuffix(suffix) for name in names})
    return own


def summed_by_run(fits: Sequence[Fit], rows: Sequence[np.ndarray], labels: np.ndarray) -> Any:
    """The log likelihood of each run over the fits that have it; None unless they all hold theirs."""
    import xarray as xr

    found = [fit.trace["log_likelihood"]["Y"] for fit in fits if "log_likelihood" in fit.trace.children]
    if [each.shape[2:] for each in found] != [own.shape for own in rows]:
        return None
    used = np.unique(np.concatenate(rows))
    total = np.zeros((*found[0].shape[:2], len(used)))
    for each, own in zip(found, rows, strict=True):
        total[..., np.searchsorted(used, own)] += each.values
    coords = {dim: found[0][dim] for dim in SAMPLE_DIMS} | {"run": labels[used]}
    return xr.Dataset({"Y": (tuple(coords), total)}, coords)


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


def joined_convergence(fits: Sequence[Fit], owners: Sequence[str] = ()) -> Convergence:
    """The first fit's parameters keep their names. The others' name their `owners`, or their outputs."""
    found = [fit.convergence for fit in fits]
    suffixes = ["", *(f" of {owner}" for owner in owners or [listing(fit.outputs, 1) for fit in fits[1:]])]
    tables = [each.table.add_suffix(suffix, axis=0) for each, suffix in zip(found, suffixes, strict=True)]
    judged = np.concatenate([each.table.index.isin(each.table[each.judged].index) for each in found])
    divergences = max(each.divergences for each in found)
    return Convergence(pd.concat(tables), divergences, found[0].chains, found[0].draws, judged)
