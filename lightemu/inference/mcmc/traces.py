"""A trace read against a PyMC model. Importing this imports PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.graph.replace import vectorize_graph

from lightemu.errors import InputError, listing
from lightemu.numerics.blocks import blocks

SAMPLE_DIMS = ("chain", "draw")


def checked_trace(trace: Any, model: pm.Model) -> xr.DataTree:
    """A copy of someone's draws, with the model's labels, observed data and deterministic variables."""
    if not isinstance(trace, xr.DataTree) or "posterior" not in trace.children:
        raise InputError(
            "Give a trace with a posterior group, as pm.sample(model=fit.model) returns. "
            f"This {type(trace).__name__} has none."
        )
    given = trace.children["posterior"].to_dataset().copy(deep=True)
    if missing := [each.name for each in model.free_RVs if each.name not in given]:
        raise InputError(f"The trace has no draws of {listing(missing)}. Sample every variable of fit.model.")
    drawn = {each.name: _checked_draws(given[each.name], model) for each in model.free_RVs}
    posterior = xr.Dataset(drawn, {dim: given[dim].values for dim in SAMPLE_DIMS}, given.attrs)
    for name, values in log_prior(posterior, model).items():
        if outside := int((~np.isfinite(values)).sum()):
            raise InputError(
                f"{outside} draw(s) of {name} are impossible under its prior. Were they drawn on fit.model?"
            )
    derived = _evaluate(model.deterministics, model.free_RVs, posterior, model)
    for variable, own in zip(model.deterministics, derived, strict=True):
        posterior[variable.name] = _labelled(own, variable.name, model, SAMPLE_DIMS)
    # Variables that a user added to the model stay.
    posterior = posterior.merge(given[[name for name in given if name not in posterior]], join="left")
    observed = {name: _labelled(y, name, model) for name, y in find_observations(model).items()}
    groups = {"posterior": in_order_of_axes(posterior), "observed_data": xr.Dataset(observed)}
    if "sample_stats" in trace.children:
        groups["sample_stats"] = trace.children["sample_stats"].to_dataset().copy(deep=True)
    return xr.DataTree.from_dict(groups)


def in_order_of_axes(posterior: xr.Dataset) -> xr.Dataset:
    """B, of terms by outputs, goes before Σ. Otherwise `arviz.summary` puts B's labels on the wrong rows."""
    inner = {dim for variable in posterior.values() for dim in variable.dims[3:]}
    return posterior[sorted(posterior, key=lambda name: bool(inner & {*posterior[name].dims[2:3]}))]


def _checked_draws(draws: xr.DataArray, model: pm.Model) -> xr.DataArray:
    name, coords = draws.name, _coords(str(draws.name), model)
    if set(draws.dims) != {*SAMPLE_DIMS, *coords} or not draws.size:
        raise InputError(
            f"The draws of {name} need the dimensions {listing([*SAMPLE_DIMS, *coords])}, with one draw "
            f"or more, but have {dict(draws.sizes)}."
        )
    for dim, labels in coords.items():
        own = draws[dim].values.tolist()
        if len(own) != len(labels) or set(own) != set(labels):
            raise InputError(
                f"The {dim} labels of {name} are {listing(own)} in the trace, but {listing(labels)} in "
                "fit.model. Give draws from this fit's model."
            )
    if draws.dtype.kind not in "biuf" or not np.isfinite(draws).all():
        raise InputError(f"Some draws of {name} are missing, infinite or not numbers.")
    return draws.sel(coords).transpose(*SAMPLE_DIMS, *coords)


def _coords(name: str, model: pm.Model) -> dict[str, list[Any]]:
    return {dim: list(model.coords[dim]) for dim in model.named_vars_to_dims.get(name, ())}


def _labelled(values: np.ndarray, name: str, model: pm.Model, leading: Sequence[str] = ()) -> xr.DataArray:
    coords = _coords(name, model)
    return xr.DataArray(values, coords, (*leading, *coords) or None)


def log_prior(posterior: xr.Dataset, model: pm.Model) -> xr.Dataset:
    """Of each free variable under each draw, summed over its entries, as ArviZ's `psense` takes it."""
    variables = model.free_RVs
    values = {each: each.type() for each in variables}
    densities = pm.logprob.conditional_logp(values)
    found = _evaluate(
        [densities[each].sum() for each in values.values()], list(values.values()), posterior, model
    )
    return xr.Dataset(
        {each.name: (SAMPLE_DIMS, own) for each, own in zip(variables, found, strict=True)},
        {dim: posterior[dim] for dim in SAMPLE_DIMS},
    )


@np.errstate(all="ignore")
def _evaluate(
    outputs: Sequence[Any], inputs: Sequence[Any], posterior: xr.Dataset, model: pm.Model
) -> list[np.ndarray]:
    """`inputs` stand for the free variables. Draws go in batches; PyMC would take them one by one."""
    if not outputs:
        return []
    shape = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    drawn = [posterior[each.name].sel(_coords(each.name, model)).values for each in model.free_RVs]
    drawn = [each.reshape(-1, *each.shape[2:]) for each in drawn]
    batched = [pt.tensor(dtype=each.dtype, shape=(None, *each.type.shape)) for each in inputs]
    graphs = vectorize_graph(list(outputs), dict(zip(inputs, batched, strict=True)))
    # A flat prior does not depend on the draws, and so lacks their axis.
    graphs = [
        pt.broadcast_to(new, (batched[0].shape[0], *new.shape)) if new.ndim == old.ndim else new
        for new, old in zip(graphs, outputs, strict=True)
    ]
    with pytensor.config.change_flags(cxx=""):  # Folding a constant would otherwise start the C compiler.
        function = pytensor.function(
            batched, graphs, mode="FAST_COMPILE", on_unused_input="ignore", allow_input_downcast=True
        )
    size = sum(each[0].size for each in drawn)
    found = [function(*(each[batch] for each in drawn)) for batch in blocks(len(drawn[0]), size)]
    return [np.concatenate(own).reshape(*shape, *own[0].shape[1:]) for own in zip(*found, strict=True)]
