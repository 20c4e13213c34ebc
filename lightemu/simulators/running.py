"""Running a Python simulator over a design, wherever `joblib.parallel_config` says."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, warn
from lightemu.inference.parallel import as_finished
from lightemu.inputs.columns import Table, as_frame, column_names, name_runs
from lightemu.simulators.checkpoint import Checkpoint, Outcome

type Function = Callable[[dict[str, Any]], Any]

ONE_NUMBER_EACH = "The simulator must return one number for each output."


def run_simulator(
    function: Function,
    X: Table,
    *,
    outputs: Sequence[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
) -> pd.DataFrame:
    """Call `function` with each row of X, as a dict, and return the runs by outputs.

    It returns a number, a sequence of numbers (named by `outputs`), a dict or a Series. A run that raises
    an exception or returns NaN or infinity has failed: `Y.attrs["failures"]` maps its label to the reason.
    Each run is written to `checkpoint` as it ends, and a later call does only what is left.
    """
    if not callable(function):
        raise InputError("The first argument must be the simulator: a function of a dict of inputs.")
    design = as_frame(X, "x")
    if design.empty:
        raise InputError("The design has no runs or no inputs. Give at least one of each.")
    names = [outputs] if isinstance(outputs, str) else outputs
    store = None if checkpoint is None else Checkpoint(checkpoint, design)
    done = {outcome.row: outcome for outcome in store.resume()} if store else {}
    tasks = [
        (function, row, inputs, names)
        for row, inputs in enumerate(design.to_dict("records"))
        if row not in done or (retry_failed and done[row].failure)
    ]
    for outcome in as_finished(_run_once, tasks, "Running the simulator"):
        done[outcome.row] = outcome
        if store:
            store.add(outcome)
    return _collect([done[row] for row in range(len(design))], design.index, store is not None)


def _run_once(function: Function, row: int, inputs: dict[str, Any], names: Sequence[str] | None) -> Outcome:
    try:
        values = _read_result(function(inputs), names)
    except (Exception, SystemExit) as error:  # Wrapped scripts often fail by calling sys.exit.
        return Outcome(row, {}, f"{type(error).__name__}: {error}")
    unusable = [name for name, value in values.items() if not math.isfinite(value)]
    return Outcome(row, values, f"Output {listing(unusable)} is missing or infinite." if unusable else None)


def _read_result(result: Any, names: Sequence[str] | None) -> dict[str, float]:
    if isinstance(result, Mapping | pd.Series | pd.DataFrame):
        pairs = list(result.items())
    else:
        pairs = [] if result is None else list(enumerate(np.ravel(result).tolist()))
    if not pairs:
        raise InputError(ONE_NUMBER_EACH)
    named = column_names([label for label, _ in pairs], "y", names)
    return {name: _read_number(name, value) for name, (_, value) in zip(named, pairs, strict=True)}


def _read_number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        if np.size(value) != 1:
            raise InputError(ONE_NUMBER_EACH)
        value = np.asanyarray(value).ravel().tolist()[0]
    try:
        return math.nan if pd.isna(value) else float(value)
    except (TypeError, ValueError):
        raise InputError(f"Output {name!r} should be a real number, but is {value!r}.") from None


def _collect(outcomes: list[Outcome], labels: pd.Index, checkpointed: bool) -> pd.DataFrame:
    shapes = Counter(tuple(outcome.values) for outcome in outcomes if not outcome.failure)
    if not shapes:
        hint = " (To run those in the checkpoint again, pass retry_failed=True.)" if checkpointed else ""
        raise InputError(f"Every run failed, the first with: {outcomes[0].failure}{hint}")
    names = shapes.most_common(1)[0][0]
    rows, failures = [], []
    for label, (_, values, failure) in zip(labels, outcomes, strict=True):
        if set(values) != set(names):
            failure = failure or f"It returned {listing(values)}, but most runs return {listing(names)}."
            values = {}
        rows.append([values.get(name, np.nan) for name in names])
        if failure:
            failures.append((label, failure))
    table = pd.DataFrame(rows, index=labels, columns=names)
    table.attrs["failures"] = dict(failures)
    if failures:
        warn(
            f"{len(failures)} of {len(table)} runs failed: {name_runs(list(dict(failures)), 30)}. "
            f"Y.attrs['failures'] has the reasons. The first: {failures[0][1]}"
        )
    return table
