"""Independent PyMC models as one, with a single observed `Y`. Importing this imports PyMC."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.backends.arviz import find_observations
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph.replace import graph_replace


def join_models(
    models: Mapping[str, pm.Model], places: Sequence[np.ndarray], coords: dict[str, Any]
) -> pm.Model:
    """Each model's variables and dimensions get its key as a suffix.

    The new `Y` lies on `coords`. `places` holds, for each value of each model's `Y`, its flat position there.
    """
    # Copies, whose shapes are constants. PyMC would draw afresh whatever hangs on a dimension it cannot see.
    copies = {suffix: freeze_dims_and_data(model) for suffix, model in models.items()}
    shape = tuple(map(len, coords.values()))
    order = np.argsort(np.concatenate([each.ravel() for each in places]))
    observed = np.concatenate([find_observations(model)["Y"].ravel() for model in models.values()])
    with pm.Model(coords=coords, model=None) as whole:
        for suffix, model in copies.items():
            _adopt(whole, model, suffix)
        free, parts = list(whole.free_RVs), [model["Y"] for model in copies.values()]

        def given(values: Sequence[Any]) -> list[Any]:
            return graph_replace(parts, dict(zip(free, values, strict=True)), strict=False)

        def dist(*values_and_size: Any) -> Any:
            return pt.concatenate([part.ravel() for part in given(values_and_size[:-1])])[order].reshape(
                shape
            )

        def logp(y: Any, *values: Any) -> Any:
            pairs = zip(given(values), places, strict=True)
            return pt.add(*(pm.logp(part, y.ravel()[own], warn_rvs=False).sum() for part, own in pairs))

        pm.CustomDist(
            "Y",
            *free,
            dist=dist,
            logp=logp,
            ndims_params=[variable.ndim for variable in free],
            ndim_supp=len(shape),
            observed=observed[order].reshape(shape),
            dims=tuple(coords),
        )
    return whole


def _adopt(whole: pm.Model, model: pm.Model, suffix: str) -> None:
    def dims_of(variable: Any) -> tuple[str, ...] | None:
        dims = model.named_vars_to_dims.get(variable.name, ())
        whole.add_coords({dim + suffix: model.coords[dim] for dim in dims})
        return tuple(dim + suffix for dim in dims) or None

    for each in model.free_RVs:
        transform = model.rvs_to_transforms[each]
        whole.register_rv(each, each.name + suffix, dims=dims_of(each), default_transform=transform)
    for each in model.deterministics:
        pm.Deterministic(each.name + suffix, each, dims=dims_of(each))
    for each in model.potentials:
        pm.Potential(each.name + suffix, each)
