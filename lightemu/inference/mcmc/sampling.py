"""Chains from `pm.sample`. Importing this imports PyMC."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from lightemu.errors import InputError
from lightemu.inference.mcmc.convergence import Convergence, assess
from lightemu.inference.mcmc.driver import LONGEST, run_until_converged
from lightemu.inference.mcmc.traces import in_order_of_axes
from lightemu.numerics.linalg import threads_for
from lightemu.progress import progress_bar

type Point = dict[str, np.ndarray]

MOST_TRACE_VALUES = 500_000_000

# PyTensor's settings are global, so chains in threads of one process take turns.
_TURN = threading.Lock()


def require_room(draws: int, values_per_draw: int) -> None:
    if draws * values_per_draw > MOST_TRACE_VALUES:
        raise InputError(
            f"{draws:,} draws of {values_per_draw:,} values each are over the limit of {MOST_TRACE_VALUES:,} "
            f"values in a trace. Take at most {MOST_TRACE_VALUES // values_per_draw:,} draws over all chains."
        )


@dataclass(frozen=True, eq=False)
class _Chain:
    model: pm.Model  # travels with the step, whose variables must stay the model's own
    step: Any  # as the warm-up left it
    start: Point | None  # by variable name, untransformed
    tune: int
    seed: int
    label: str

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib's own pickler fails on the methods that PyMC binds to a model's variables.
        return _unpickle_chain, (cloudpickle.dumps(vars(self)),)


def _unpickle_chain(content: bytes) -> _Chain:
    return _Chain(**cloudpickle.loads(content))


def run_chains(
    model: pm.Model,
    step: Any,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    tune: int = 0,
    starts: Sequence[Point] | None = None,
    matrix_size: int = 0,
    pool: Callable[[Sequence[Any], np.random.Generator], None] | None = None,
    diagnose: Callable[[Any], Convergence] = assess,
    discard: bool = False,
) -> Any:
    """A trace of exactly `draws` for each chain, whose attribute `thinning` says how much longer they ran.

    `matrix_size` is the order of the step's largest matrix, which decides on BLAS threads.
    `pool` is shown every chain's step before the chains are run longer. `step` may be a list, with one for
    each chain. With `discard`, a longer run replaces the draws before it, and may be twice as long.
    """
    steps = step if isinstance(step, list) else [step] * chains

    def pool_steps(states: Sequence[_Chain]) -> Sequence[_Chain]:
        if pool:
            with threads_for(0):
                pool([state.step for state in states], rng)
        return states

    states = [
        _Chain(model, steps[at], starts[at] if starts else None, tune, seed, f"Chain {at + 1} of {chains}")
        for at, seed in enumerate(rng.integers(2**63, size=chains).tolist())
    ]
    traces, _, thinning = run_until_converged(
        states,
        advance=partial(_advance, draws, matrix_size),
        merge=None if discard else lambda *both: _join([_thinned(_join(both, "draw"), 2)], "draw"),
        diagnose=lambda traces: diagnose(_join(traces, "chain")),
        pool=pool_steps,
        longest=2 * LONGEST if discard else LONGEST,
    )
    trace = _join(traces, "chain")
    trace["posterior"].attrs["thinning"] = thinning
    return trace


def draw_exactly(model: pm.Model, step: Any, draws: int, chains: int, rng: np.random.Generator) -> Any:
    """For a step whose draws are independent. One run is cut into chains, since starting is half its cost."""
    chain = _Chain(model, step, None, 0, int(rng.integers(2**63)), "Drawing")
    whole, _ = _advance(draws * chains, 0, chain, 1)
    trace = xr.DataTree.from_dict(
        {name: _cut_into(chains, group.to_dataset()) for name, group in whole.children.items()}
    )
    trace["posterior"].attrs["thinning"] = 1
    return trace


def _cut_into(chains: int, group: xr.Dataset) -> xr.Dataset:
    if "draw" not in group.dims:
        return group
    numbers = {"chain": np.arange(chains), "draw": np.arange(group.sizes["draw"] // chains)}
    variables = {
        name: (each.dims, each.values.reshape(chains, -1, *each.shape[2:]), each.attrs)
        for name, each in group.data_vars.items()
    }
    return xr.Dataset(variables, dict(group.coords) | numbers, group.attrs)


def _advance(draws: int, matrix_size: int, chain: _Chain, thinning: int) -> tuple[xr.DataTree, _Chain]:
    model, step = chain.model, copy.copy(chain.step)
    # Our steps do their work outside the graph, so compiling it would only cost seconds.
    with (
        _TURN,
        pytensor.config.change_flags(mode="FAST_COMPILE"),
        threads_for(matrix_size),
        _counting(chain.tune + draws * thinning, chain.label) as count,
    ):
        trace = pm.sample(
            draws * thinning,
            tune=chain.tune,
            chains=1,
            cores=1,
            blas_cores=None,
            step=step,
            initvals=chain.start,
            model=model,
            random_seed=chain.seed,
            callback=count,
            quiet=True,
            progressbar=False,
            compute_convergence_checks=False,
        )
    trace["posterior"] = in_order_of_axes(trace["posterior"].to_dataset())
    end = {variable.name: trace["posterior"][variable.name].values[0, -1] for variable in model.free_RVs}
    return _thinned(trace, thinning), replace(chain, step=step, start=end, tune=0, seed=chain.seed + 1)


@contextmanager
def _counting(total: int, label: str) -> Iterator[Callable[..., None]]:
    """A callback for each draw. `pm.sample` swallows Ctrl-C, which then shows only as missing draws."""
    done = 0

    def count(**_: Any) -> None:
        nonlocal done
        bar.update()
        done += 1

    with progress_bar(label, total=total) as bar:
        try:
            yield count
        except ValueError as error:
            if "Not enough samples" not in str(error):  # as it says when stopped during the warm-up
                raise
    if done < total:
        raise KeyboardInterrupt


def _thinned(trace: xr.DataTree, thinning: int) -> xr.DataTree:
    return trace.isel(draw=slice(thinning - 1, None, thinning), missing_dims="ignore")


def _join(traces: Sequence[xr.DataTree], dim: str) -> xr.DataTree:
    """Traces end to end along `chain` or `draw`, numbered afresh."""
    groups = {}
    for name, first in traces[0].children.items():
        group = first.to_dataset()
        if dim in group.dims:
            group = xr.concat([trace.children[name].to_dataset() for trace in traces], dim)
            group = group.assign_coords({dim: np.arange(group.sizes[dim])})
        groups[name] = group
    return xr.DataTree.from_dict(groups)
