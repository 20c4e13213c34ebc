"""From columns of text to numbers, whichever mark is the decimal one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightemu.errors import InputError
from lightemu.inputs.tables.writing import unescape

_NEVER_LEVELS = ("", "nan", "-nan", "+nan", "nan(ind)", "-nan(ind)")  # as C's printf writes them too
MISSING = (*_NEVER_LEVELS, "na", "n/a", "#n/a")
_MISSING_CELLS = pa.array(MISSING, pa.large_string())
_GROUPING = " '\u00a0\u202f"
_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?((([1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+|d[+-]\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(f"{mark}−dD", ".-ee", other + _GROUPING) for mark, other in (".,", ",.")}


@dataclass(eq=False)
class Column:
    name: str
    cells: pa.Array
    joined: bytes  # the cells end to end, to search them all at once
    mark: str = field(init=False)  # the decimal mark that it seems to use
    plain: np.ndarray | None = field(init=False)  # its numbers by that mark, unless some cell needs more care

    def __post_init__(self) -> None:
        self.mark = "," if b"," in self.joined and b"." not in self.joined else "."
        cells = pc.replace_substring(self.cells, ",", ".") if self.mark == "," else self.cells
        self.plain = _parse(cells, whole=not self.joined.lstrip(b"+-0123456789"))

    def __iter__(self) -> Iterator[str]:
        return (cell.as_py() for cell in self.cells)


def _parse(cells: pa.Array, whole: bool) -> np.ndarray | None:
    """Arrow rounds each number correctly, so a float that was written in full comes back as it was."""
    # Arrow is slow to give up on a column of words.
    if len(cells) and not (is_number(first := cells[0].as_py()) or first.lower() in MISSING):
        return None
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64() if whole else pa.float64()).to_numpy()
    known = pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING_CELLS), None, cells)
    if 0 < known.null_count < len(known):
        with suppress(pa.ArrowInvalid):
            return known.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def read_values(columns: list[Column], lines: np.ndarray, expect_commas: bool) -> dict[str, np.ndarray]:
    """Each column as numbers, booleans or text."""
    if not expect_commas and not any(b"," in column.joined for column in columns):
        return {column.name: _convert(column, ".") for column in columns}
    # A cell such as 1,234 cannot tell which mark is the decimal one, but its neighbours may.
    proven = {column: _proven_marks(column) for column in columns}
    in_file = set().union(*proven.values())
    if not in_file and not expect_commas:
        proven = {column: set() if b"," in column.joined else {"."} for column in columns}
    return {
        column.name: _convert(column, _settle_mark(column, proven[column], in_file, lines))
        for column in columns
    }


def _sole_mark(cell: str) -> str | None:
    """The decimal mark of a cell that is a number with one mark and not with the other."""
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def _has_marks(column: Column) -> bool:
    return b"." in column.joined or b"," in column.joined


def _proven_marks(column: Column) -> set[str]:
    if not _has_marks(column):
        return set()
    if column.plain is not None:  # It holds one mark only, so the first proof is enough.
        return {column.mark} if any(map(_sole_mark, column)) else set()
    return set(filter(None, map(_sole_mark, column.cells.unique().to_pylist())))


def _settle_mark(column: Column, own: set[str], in_file: set[str], lines: np.ndarray) -> str:
    if not _has_marks(column):
        return "."
    if len(own) == 2:
        examples = {
            _sole_mark(cell): f"{cell!r} on line {line}" for line, cell in zip(lines, column, strict=True)
        }
        raise InputError(
            f"column {column.name!r} mixes decimal marks: {examples['.']} and {examples[',']}. "
            "Use one throughout."
        )
    if len(evidence := own or in_file) == 1:
        return next(iter(evidence))
    for line, cell in zip(lines, column, strict=True):
        if ("," in cell or "." in cell) and is_number(cell):
            small, large = cell.replace(",", "."), re.sub("[.,]", "", cell)
            raise InputError(
                f"line {line}, column {column.name!r}: {cell!r} could mean {small} or {large}. "
                f"Write {large} for thousands, or {cell}0 for a decimal (one cell settles the column)."
            )
    return "."


def _convert(column: Column, mark: str) -> np.ndarray:
    if column.plain is not None and mark == column.mark:
        return column.plain
    coded = column.cells.dictionary_encode()
    return _read_distinct(coded.dictionary.to_pylist(), mark)[coded.indices.to_numpy()]


def _read_distinct(cells: list[str], mark: str) -> np.ndarray:
    words = [cell.lower() for cell in cells]
    if set(words) <= {"true", "false"}:
        return np.array(words) == "true"
    numbers = {cell: cell.translate(_TO_PYTHON[mark]) for cell in cells if _NUMBER[mark].fullmatch(cell)}
    others = {word for cell, word in zip(cells, words, strict=True) if cell not in numbers}
    if others <= set(MISSING if numbers else _NEVER_LEVELS):
        written = [numbers.get(cell, "nan") for cell in cells]
        with suppress(ValueError, OverflowError):
            return np.array(written, dtype=np.int64)
        return np.array(written, dtype=float)
    # In Python's notation, the numbers around a stray word are still seen to be numbers later on.
    return np.array([numbers.get(cell) or unescape(cell) or None for cell in cells], dtype=object)
