"""The one call to `pm.sample` that all our steps go through."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from lightemu.errors import InputError

MOST_TRACE_VALUES = 500_000_000


def require_room(draws: int, values_per_draw: int) -> None:
    if draws * values_per_draw > MOST_TRACE_VALUES:
        raise InputError(
            f"{draws:,} draws of {values_per_draw:,} values each are over the limit of {MOST_TRACE_VALUES:,} "
            f"values in a trace. Take at most {MOST_TRACE_VALUES // values_per_draw:,} draws over all chains."
        )


def run_chains(
    model: pm.Model, step: Any, draws: int, chains: int, rng: np.random.Generator, tune: int = 0
) -> xr.DataTree:
    # Our steps do their work outside the graph, so compiling it would only cost seconds.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=1,
            step=step,
            model=model,
            random_seed=int(rng.integers(2**63)),
            quiet=True,
            progressbar=False,
            compute_convergence_checks=False,
        )
