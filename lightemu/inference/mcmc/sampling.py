"""Chains from `pm.sample`: one joblib task each, and run longer until they converge."""

import copy
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.backends.ndarray import NDArray

from lightemu.errors import InputError
from lightemu.inference.mcmc.convergence import FEWEST_DRAWS, assess
from lightemu.numerics.linalg import threads_for
from lightemu.numerics.parallel import run_tasks
from lightemu.progress import progress_bar

MOST_TRACE_VALUES = 500_000_000
LONGEST = 8  # how many times longer than asked a poor chain may run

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
    start: dict[str, np.ndarray] | None  # by variable name, untransformed

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib's own pickler fails on the methods that PyMC binds to a model's variables.
        return _unpickle_chain, (cloudpickle.dumps((self.model, self.step, self.start)),)


def _unpickle_chain(content: bytes) -> _Chain:
    return _Chain(*cloudpickle.loads(content))


def run_chains(
    model: pm.Model,
    step: Any,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    tune: int = 0,
    starts: Sequence[dict[str, np.ndarray]] | None = None,
    matrix_size: int = 0,
) -> Any:
    """A trace of exactly `draws` for each chain.

    Chains that have not converged are doubled in length and thinned, up to LONGEST times.
    The posterior's attribute `thinning` says how far that went.
    A step with a `pool` method is shown every chain's step before each doubling.
    `matrix_size` is the order of the step's largest matrix, which decides on BLAS threads.
    """

    def advance(states: list[_Chain], count: int, tune: int) -> tuple[xr.DataTree, list[_Chain]]:
        seeds = rng.integers(2**63, size=chains).tolist()
        tasks = [
            (state, count, tune, seed, matrix_size, f"Chain {number + 1} of {chains}")
            for number, (state, seed) in enumerate(zip(states, seeds, strict=True))
        ]
        traces, moved = zip(*run_tasks(_advance, tasks), strict=True)
        return join(traces, "chain"), list(moved)

    whole, states = advance(
        [_Chain(model, step, starts[chain] if starts else None) for chain in range(chains)], draws, tune
    )
    trace, thinning = whole, 1
    while draws >= FEWEST_DRAWS and thinning < LONGEST and not assess(trace).ok:
        if hasattr(step, "pool"):
            with threads_for(0):
                step.pool([state.step for state in states], rng)
        more, states = advance(states, draws * thinning, 0)
        whole, thinning = join([whole, more], "draw"), 2 * thinning
        trace = join([whole.isel(draw=slice(thinning - 1, None, thinning), missing_dims="ignore")], "draw")
    trace["posterior"].attrs["thinning"] = thinning
    return trace


def draw_exactly(model: pm.Model, step: Any, draws: int, chains: int, rng: np.random.Generator) -> Any:
    """For a step whose draws are independent. One run is cut into chains, since starting is half its cost."""
    whole, _ = _advance(_Chain(model, step, None), draws * chains, 0, int(rng.integers(2**63)), 0, "Drawing")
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


def _advance(
    chain: _Chain, draws: int, tune: int, seed: int, matrix_size: int, label: str
) -> tuple[xr.DataTree, _Chain]:
    model, step = chain.model, copy.copy(chain.step)
    # Our steps do their work outside the graph, so compiling it would only cost seconds.
    with (
        _TURN,
        pytensor.config.change_flags(mode="FAST_COMPILE"),
        threads_for(matrix_size),
        _counting(tune + draws, label) as count,
    ):
        trace = pm.sample(
            draws,
            tune=tune,
            chains=1,
            cores=1,
            blas_cores=None,
            step=step,
            trace=_recorder(model),
            initvals=chain.start,
            model=model,
            random_seed=seed,
            callback=count,
            quiet=True,
            progressbar=False,
            compute_convergence_checks=False,
        )
    trace["posterior"] = _in_order_of_axes(trace["posterior"].to_dataset())
    end = {variable.name: trace["posterior"][variable.name].values[0, -1] for variable in model.free_RVs}
    return trace, replace(chain, step=step, start=end)


def _in_order_of_axes(posterior: xr.Dataset) -> xr.Dataset:
    """B, of terms by outputs, goes before Σ. Otherwise `arviz.summary` puts B's labels on the wrong rows."""
    inner = {dim for variable in posterior.values() for dim in variable.dims[3:]}
    return posterior[sorted(posterior, key=lambda name: bool(inner & {*posterior[name].dims[2:3]}))]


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


def _recorder(model: pm.Model) -> NDArray | None:
    """PyMC runs a graph to record each draw. Where that only undoes our own transforms, numpy is quicker."""
    inverses = [_inverse(model.rvs_to_transforms[variable]) for variable in model.free_RVs]
    if model.deterministics or None in inverses:
        return None
    shapes = {}
    for variable in model.free_RVs:
        axes = [model.coords.get(dim) for dim in model.named_vars_to_dims.get(variable.name, ())]
        shapes[variable.name] = tuple(len(axis) for axis in axes if axis is not None)
        if len(shapes[variable.name]) != variable.ndim:
            return None
    return NDArray(
        model=model,
        vars=model.free_RVs,
        fn=lambda *values: list(map(operator.call, inverses, values)),
        var_shapes=shapes,
        var_dtypes={variable.name: variable.dtype for variable in model.free_RVs},
    )


def _inverse(transform: Any) -> Any:
    if not isinstance(transform, pm.distributions.transforms.CholeskyCovTransform):
        return {None: np.asarray, pm.distributions.transforms.log: np.exp}.get(transform)
    triangle, lower = np.tri(transform.n, dtype=bool), np.zeros((transform.n, transform.n))
    diagonal = np.einsum("ii->i", lower)  # a view that can be written to

    def covariance(packed: np.ndarray) -> np.ndarray:
        lower[triangle] = packed
        np.exp(diagonal, out=diagonal)
        return lower.dot(lower.T)

    return covariance


def join(traces: Sequence[xr.DataTree], dim: str) -> xr.DataTree:
    """Traces end to end along `chain` or `draw`, numbered afresh."""
    groups = {}
    for name, first in traces[0].children.items():
        group = first.to_dataset()
        if dim in group.dims:
            group = xr.concat([trace.children[name].to_dataset() for trace in traces], dim)
            group = group.assign_coords({dim: np.arange(group.sizes[dim])})
        groups[name] = group
    return xr.DataTree.from_dict(groups)


type Point = dict[str, np.ndarray]
