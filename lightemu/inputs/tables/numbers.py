"""From columns of text to numbers, whichever mark is the decimal one."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.tables.units import split_quantity
from lightemu.inputs.tables.writing import unescape

_NEVER_LEVELS = ("", "nan", "-nan", "+nan", "nan(ind)", "-nan(ind)")  # as C's printf writes them too
MISSING = (*_NEVER_LEVELS, "na", "n/a", "#n/a")
_GROUPING = " '\u00a0\u202f"
_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?(((\d++|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+|d[+-]\d+)?|(?a:inf|infinity))",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(f"{mark}−dD", ".-ee", other + _GROUPING) for mark, other in (".,", ",.")}


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, with or without a unit."""
    return is_number(cell) or bool((parts := split_quantity(cell)) and is_number(parts[0]))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[str]  # the distinct ones in order of appearance, without any unit
    codes: np.ndarray  # for each row, the position of its cell
    unit: str

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "Column":
        codes, distinct = pd.factorize(column.to_numpy(dtype=object), use_na_sentinel=False)
        cells = [cell.strip() if isinstance(cell, str) else "" for cell in distinct]
        # Mixed units stay text, since the column may be levels or go unused. A fit refuses them otherwise.
        filled, units = [cell for cell in cells if cell.lower() not in MISSING], set()
        if all(split_quantity(cell) and is_value(cell) for cell in filled):
            units = {parts[1] for parts in map(split_quantity, filled) if parts}
        if len(units) != 1:
            return cls(name, cells, codes, "")
        return cls(name, [(split_quantity(cell) or [cell])[0] for cell in cells], codes, units.pop())

    def has(self, marks: str) -> bool:
        return any(mark in "".join(self.cells) for mark in marks)

    def first_line(self, cell: str, lines: list[int]) -> int:
        return lines[(self.codes == self.cells.index(cell)).argmax()]


def read_values(
    columns: list[Column], lines: list[int], shown: set[str], expect_commas: bool
) -> list[np.ndarray]:
    """Each column as numbers, booleans or text. The table's other columns have `shown` some decimal marks."""
    if not expect_commas and not any(column.has(",") for column in columns):
        return [_convert(column, ".") for column in columns]
    # A cell such as 1,234 cannot tell which mark is the decimal one, but its neighbours may.
    proven = {column: proven_marks(column) for column in columns}
    in_file = shown.union(*proven.values())
    if not in_file and not expect_commas:
        proven = {column: set() if column.has(",") else {"."} for column in columns}
    return [_convert(column, _settle_mark(column, proven[column], in_file, lines)) for column in columns]


def sole_mark(cell: str) -> str | None:
    """The decimal mark of a cell that is a number with one mark and not with the other."""
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def proven_marks(column: Column) -> set[str]:
    proofs = filter(None, map(sole_mark, column.cells))
    if column.has(".") and column.has(","):
        return set(proofs)
    return {next(proofs, "")} - {""}  # With one mark in the column, the first proof is enough.


def _settle_mark(column: Column, own: set[str], in_file: set[str], lines: list[int]) -> str:
    if not column.has(".,"):
        return "."
    if len(own) == 2:
        examples = {sole_mark(cell): cell for cell in column.cells}
        point, comma = (f"{examples[m]!r} on line {column.first_line(examples[m], lines)}" for m in ".,")
        raise InputError(
            f"column {column.name!r} mixes decimal marks: {point} and {comma}. Use one throughout."
        )
    if len(evidence := own or in_file) == 1:
        return next(iter(evidence))
    for cell in column.cells:
        if ("," in cell or "." in cell) and is_number(cell):
            small, large = cell.replace(",", "."), re.sub("[.,]", "", cell)
            raise InputError(
                f"line {column.first_line(cell, lines)}, column {column.name!r}: {cell!r} could mean {small} "
                f"or {large}. Write {large} for thousands, or {cell}0 for a decimal (one cell settles the "
                "column)."
            )
    return "."


def _convert(column: Column, mark: str) -> np.ndarray:
    return _read_distinct(column.cells, mark)[column.codes]


def _read_distinct(cells: list[str], mark: str) -> np.ndarray:
    numbers = {cell: cell.translate(_TO_PYTHON[mark]) for cell in filter(_NUMBER[mark].fullmatch, cells)}
    others = {cell.lower() for cell in cells if cell not in numbers}
    if not numbers and others <= {"true", "false"}:
        return np.array([cell.lower() == "true" for cell in cells])
    if others <= set(MISSING if numbers else _NEVER_LEVELS):
        written = [numbers.get(cell, "nan") for cell in cells]
        with suppress(ValueError, OverflowError):
            return np.array(written, dtype=np.int64)
        return np.array(written, dtype=float)
    # In Python's notation, the numbers around a stray word are still seen to be numbers later on.
    return np.array([numbers.get(cell) or unescape(cell) or None for cell in cells], dtype=object)
