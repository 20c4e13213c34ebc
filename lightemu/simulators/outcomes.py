"""What one call of a simulator returned, sorted into numbers and notes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.arrays import plain
from lightemu.inputs.columns import column_names
from lightemu.inputs.containers import as_record, tabulate

ONE_NUMBER_EACH = "The simulator must return one number for each output."

type Value = float | str | None


@dataclass(frozen=True)
class Outcome:
    """Its fields are the keys of a line in a checkpoint."""

    row: int  # the run's position in the design
    values: dict[str, float]
    failure: str | None
    notes: dict[str, str | None] = field(default_factory=dict)  # what was not a number


def read_outcome(row: int, result: Any, names: Sequence[str] | None) -> Outcome:
    """Raises `InputError` if the result has the wrong shape, which is a fault of the code and not the run."""
    parts = _parts(result, names)
    read = [_read_value(label, value) for label, value in parts.items()]
    numbers = [value for value in read if isinstance(value, float)]
    if list(parts) != list(range(len(parts))):
        labels = column_names(list(parts), "y", None)
    else:
        # A run that gives up often returns one NaN, whatever the number of outputs.
        labels = _name_sequence(read, names, has_failed=not all(map(math.isfinite, numbers)) or not numbers)
    named = dict(zip(labels, read, strict=True))
    values = {name: value for name, value in named.items() if isinstance(value, float)}
    notes = {name: value for name, value in named.items() if not isinstance(value, float)}
    if not values:
        shown = listing(notes.values()) or "nothing"
        return Outcome(row, {}, f"It returned {shown}. {ONE_NUMBER_EACH}", notes)
    unusable = [name for name, value in values.items() if not math.isfinite(value)]
    failure = f"Output {listing(unusable)} is missing or infinite." if unusable else None
    return Outcome(row, values, failure, notes)


def _parts(result: Any, names: Sequence[str] | None) -> dict[Any, Any]:
    """A simulator's result split into its outputs, keyed by name or by position from 0."""
    if hasattr(result, "columns"):
        return dict(tabulate(result)[0].items())
    if isinstance(result, Mapping):
        return dict(result)
    record = as_record(result, names or ())
    # `outputs` renames a sequence, even one with names of its own.
    is_renamed = names is not None and (isinstance(result, tuple) or hasattr(result, "dims"))
    if record is not None and not (is_renamed and not set(names or ()) <= set(record)):
        return record
    cells = plain(result)
    if isinstance(cells, list) and len({np.shape(np.asarray(cell, dtype=object)) for cell in cells}) > 1:
        numeric = [at for at, cell in enumerate(cells) if np.asarray(cell).dtype.kind in "iuf"]
        if len(numeric) == 1:  # as in `return curve, "converged"`
            cells[numeric[0] : numeric[0] + 1] = np.ravel(cells[numeric[0]]).tolist()
        return dict(enumerate(cells))
    return dict(enumerate(np.asarray(cells, dtype=object).ravel().tolist()))


def _read_value(label: Any, value: Any) -> Value:
    """A number, None for a blank, or the text of anything else."""
    cells = [value] if isinstance(value, float | int) else np.asarray(plain(value), dtype=object).ravel()
    if len(cells) == 1 and (cells[0] is None or cells[0] is pd.NaT):
        return None
    if any(isinstance(cell, complex | np.complexfloating) for cell in cells):
        raise InputError(f"{_subject(label)} is complex. Return its real and imaginary parts, or its size.")
    try:
        numbers = [math.nan if cell is pd.NA else float(cell) for cell in cells]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) > 1 and any(map(math.isfinite, numbers)):
        raise InputError(f"{_subject(label)} holds {len(numbers)} numbers. {ONE_NUMBER_EACH}")
    return numbers[0] if numbers else str(cells[0] if len(cells) == 1 else value)


def _subject(label: Any) -> str:
    return f"Item {label + 1}" if isinstance(label, int) else f"Output {label!r}"


def _name_sequence(read: list[Value], names: Sequence[str] | None, has_failed: bool) -> list[str]:
    """`names` may cover every item, or leave out the text, or the blanks as well."""
    if names is None:
        return column_names(list(range(len(read))), "y", None)
    labels = [f"item {position + 1}" for position in range(len(read))]
    for kinds in (object, float | None, float):
        positions = [position for position, value in enumerate(read) if isinstance(value, kinds)]
        if len(positions) == len(names):
            named = dict(zip(positions, names, strict=True))
            return [named.get(position, label) for position, label in enumerate(labels)]
    if has_failed:
        return labels
    raise InputError(
        f"It returned {len(positions)} number(s), but outputs= names {len(names)}: {listing(names)}. "
        f"{ONE_NUMBER_EACH}"
    )
