"""A field's PyMC model at new inputs. Importing this imports PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lightemu.models.field.predictive import AtLocations
from lightemu.models.tobit import CensoredFit

UNREACHED = 40  # sds below the limit, from where no draw passes it


def declare_maps(
    cells: CensoredFit, located: AtLocations, x: np.ndarray, names: Sequence[str], widening: float
) -> pm.Model:
    """`Y` of points by cells, with the ceiling and the widening that predictions have."""
    rows, inside = located.rows(x)
    polynomial: Any = located.cell.children[0]
    lowered = polynomial._bounded(np.zeros((len(rows), 1)), rows, cells.basis.design(rows))
    with cells.declare_prior() as model:
        model.add_coords({"run": np.arange(len(x)), "cell": names})
        sd, limit = widening * model["sigma"][0], cells.likelihood.latent_ends[0].item()
        reached = (cells.basis.user_design(rows) @ model["B"] + lowered)[:, 0]
        mean = pt.full(inside.shape, limit - UNREACHED * sd)[np.nonzero(inside)].set(reached)
        placeholder = np.full(inside.shape, limit)
        pm.Censored("Y", pm.Normal.dist(mean, sd), limit, None, observed=placeholder, dims=("run", "cell"))
    return model
