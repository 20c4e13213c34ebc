"""Running a Python simulator over a design, wherever `joblib.parallel_config` says."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import Table, as_frame, column_names, name_runs
from lightemu.numerics.parallel import as_finished
from lightemu.simulators.checkpoint import Checkpoint
from lightemu.simulators.outcomes import Outcome, read_outcome
from lightemu.simulators.results import settle, tabulate_outcomes

type Function = Callable[[dict[str, Any]], Any]


class WrongShapeError(InputError):
    """A result could not be read, so no more runs were started."""

    finished: pd.DataFrame  # the runs so far


class _Unreadable(NamedTuple):
    row: int
    cause: str


def run_simulator(
    function: Function,
    X: Table,
    *,
    outputs: Sequence[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
) -> pd.DataFrame:
    """Call a simulator on each run of a design.

    Parameters
    ----------
    function : callable
        Takes one row of X as a dict. Returns a number, a sequence, a dict or a Series. A run that raises
        an exception or returns NaN or infinity has failed.
    X : table
        The design, runs by inputs.
    outputs : sequence of str, optional
        Names for the numbers of a sequence.
    checkpoint : path, optional
        Each run is written to this file as it ends, and a later call does only what is left.
    retry_failed : bool
        Whether to repeat the failed runs of the checkpoint.

    Returns
    -------
    pandas.DataFrame
        Runs by outputs. `attrs["failures"]` maps the label of each failed run to the reason.
        `attrs["notes"]` has any text that was returned, by name and then by label.

    Raises
    ------
    InputError
        At the first result of the wrong shape. The error's `finished` is the table of the runs so far.
    """
    import joblib

    if not callable(function):
        raise InputError("The first argument must be the simulator: a function of a dict of inputs.")
    design = as_frame(X, "x")
    if design.empty:
        raise InputError("The design has no runs or no inputs. Give at least one of each.")
    names = None if outputs is None else [outputs] if isinstance(outputs, str) else list(map(str, outputs))
    column_names(list(names or ()), "y", None)
    store = None if checkpoint is None else Checkpoint(checkpoint, design)
    done = {outcome.row: outcome for outcome in store.resume()} if store else {}
    again = {outcome.row for outcome in settle(done.values())[1] if retry_failed and outcome.failure}
    # The multiprocessing backend sends a function by its name, which a lambda or an inner one lacks.
    if "<" in getattr(function, "__qualname__", ""):
        function = joblib.wrap_non_picklable_objects(function, keep_wrapper=False)
    tasks = [
        (function, row, inputs, names)
        for row, inputs in enumerate(design.to_dict("records"))
        if row not in done or row in again
    ]
    unreadable = []
    for outcome in as_finished(_run_once, tasks, "Running the simulator"):
        if isinstance(outcome, _Unreadable):
            unreadable.append(outcome)
            tasks.clear()  # No more are handed out, and those under way still come back.
            continue
        done[outcome.row] = outcome
        if store:
            store.add(outcome)
    table = tabulate_outcomes([done[row] for row in sorted(done)], design.index)
    if unreadable:
        raise _stopped(min(unreadable), table, design.index, store)
    _remark_on(table, store)
    return table


def _run_once(
    function: Function, row: int, inputs: dict[str, Any], names: Sequence[str] | None
) -> Outcome | _Unreadable:
    try:
        result = function(inputs)
    except (Exception, SystemExit) as error:  # Wrapped scripts often fail by calling sys.exit.
        return Outcome(row, {}, f"{type(error).__name__}: {error}")
    try:
        return read_outcome(row, result, names)
    except Exception as error:  # Raised here, it would make joblib drop the runs that are under way.
        return _Unreadable(row, str(error))


def _stopped(
    fault: _Unreadable, finished: pd.DataFrame, labels: pd.Index, store: Checkpoint | None
) -> WrongShapeError:
    message = f"Stopped at {name_runs([labels[fault.row]])}, whose result cannot be used. {fault.cause}"
    if len(finished):
        where = f"{store.path} and in " if store else ""
        message += f" The {len(finished)} run(s) so far are in {where}this error's .finished."
    error = WrongShapeError(message)
    error.finished = finished
    return error


def _remark_on(table: pd.DataFrame, store: Checkpoint | None) -> None:
    failures = table.attrs["failures"]
    first = next(iter(failures.values()), None)
    if table.columns.empty:
        hint = " (To run those in the checkpoint again, pass retry_failed=True.)" if store else ""
        raise InputError(f"Every run failed, the first with: {first}{hint}")
    if failures:
        warn(
            f"{len(failures)} of {len(table)} runs failed: {name_runs(list(failures), 30)}. "
            f"Y.attrs['failures'] has the reasons. The first: {first}"
        )
    if notes := table.attrs.get("notes"):
        warn(f"{listing(notes)} is not a number, so it is kept in Y.attrs['notes'] and not as an output.")
