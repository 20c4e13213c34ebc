"""Reading tables as people save them, and writing CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, read_lines, read_parquet, read_sheet

# Ties go to the first: commas and spaces also turn up inside cells.
_SEPARATORS = "\t;|, "
_MISSING = {"", "nan", "na", "n/a", "#n/a"}
_MARKDOWN = re.compile(r"```.*|[\s|:]*---[\s|:-]*")
_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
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


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(
    path: str | PathLike[str], encoding: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read text, a workbook or a Parquet file with one row for each run. Runs are numbered from 1.

    The separator and the decimal mark are read off the file. Title rows, blank rows, empty unnamed
    columns and an unnamed index column are left out. What could be read in two ways is an `InputError`.
    """
    file = Path(expanduser(path))  # Unlike Path's own method, this accepts a name such as ~$runs.xlsx.
    try:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            return read_parquet(file)
        if file.suffix.lower() in WORKBOOK_SUFFIXES:
            rows = [_Row(line, cells) for line, cells in enumerate(read_sheet(file, sheet), start=1)]
            return _tabulate([row for row in rows if any(row.cells)], expect_commas=False)
        lines = [("" if _MARKDOWN.fullmatch(line) else line) for line in read_lines(file, encoding)]
        separator = _find_separator(lines[:200])
        return _tabulate(_split(lines, separator), expect_commas=separator == ";")
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def write_table(frame: pd.DataFrame, stream: TextIO) -> None:
    """Write CSV without the index. Text that a spreadsheet would run as a formula gets a leading '."""
    safe = frame.rename(columns=_escape)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(_escape).fillna("")
    safe.to_csv(stream, index=False, lineterminator="\n", na_rep="NaN")


def _escape(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unescape(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _find_separator(lines: list[str]) -> str:
    separator = max(_SEPARATORS, key=lambda candidate: _rows_that_agree(lines, candidate))
    return separator if _rows_that_agree(lines, separator) else ","  # A single column has none.


def _tabulate(rows: list[_Row], expect_commas: bool) -> pd.DataFrame:
    if not rows:
        raise InputError("the file is empty. It needs a row of column names, then one row for each run.")
    start = _find_header(rows)
    header, runs = rows[start], rows[start + 1 :]
    columns = _named_columns(header, runs)

    # A cell such as 1,234 cannot tell which mark is the decimal one, but its neighbours may.
    only_points = not expect_commas and not any("," in "".join(cells) for cells in columns.values())
    marks = {name: {"."} if only_points else _decimal_marks(cells) for name, cells in columns.items()}
    file_marks = set().union(*marks.values())
    if not file_marks and not expect_commas:
        marks = {name: set() if "," in "".join(cells) else {"."} for name, cells in columns.items()}
    values = {
        name: _convert(cells, _settle_mark(name, cells, marks[name], file_marks, runs))
        for name, cells in columns.items()
    }
    return pd.DataFrame(values, index=pd.RangeIndex(1, len(runs) + 1))


def _split(lines: list[str], separator: str, complete: bool = True) -> list[_Row]:
    """The rows that are not blank."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip().removeprefix("# ") for line in lines]
    reader = csv.reader((f"{line}\n" for line in [*lines, ""]), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        rows.append(_Row(line, [cell.strip() for cell in cells]))
        line = reader.line_num + 1
    if complete and rows[-1].cells:  # An open quote has swallowed the blank line added above.
        raise InputError(f"line {rows[-1].line} opens a quote that is never closed.")
    return [row for row in rows if any(row.cells)]


def _rows_that_agree(lines: list[str], separator: str) -> int:
    """How many rows this separator cuts into the same number of cells, if it cuts most rows at all."""
    try:
        rows = _split(lines, separator, complete=False)
    except csv.Error:
        return 0
    widths = Counter(
        len(cells)
        for _, cells in rows
        if len(cells) > 1 and not (separator == " " and cells[0].endswith(tuple(_SEPARATORS)))
    )
    return max(widths.values()) if widths and len(rows[-1].cells) + widths.total() > 2 else 0


def _find_header(rows: list[_Row]) -> int:
    """The first row with something above every well-filled column, except perhaps an index."""
    sample = rows[:200]
    filled = Counter(i for _, cells in sample for i, cell in enumerate(cells) if cell)
    needed = sorted(i for i, count in filled.items() if 2 * count >= max(filled.values()) + 1)[1:]
    for position, (_, cells) in enumerate(sample):
        if all(i < len(cells) and cells[i] for i in needed):
            return position
    return 0


def _named_columns(header: _Row, runs: list[_Row]) -> dict[str, list[str]]:
    width = max(i for i, name in enumerate(header.cells) if name) + 1
    for line, cells in runs:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"line {line} has {len(cells)} cells, but line {header.line} names {width} columns. "
                "Give every column a name and every row a cell for it, and quote cells that hold a separator."
            )
    columns = [(name, [cells[i] for _, cells in runs]) for i, name in enumerate(header.cells[:width])]
    above_numbers = [name for name, cells in columns if name and any(map(_is_number, cells[:5]))]
    numbered = above_numbers == [str(i) for i in range(len(above_numbers))]  # As pandas names an array's.
    if not numbered and all(_is_number(name) or name.lower() in _MISSING for name in above_numbers):
        raise InputError(
            f"line {header.line} holds values ({above_numbers[0]}, ...), and no line above it names every "
            "column. Put a name above each column (y2001 rather than 2001)."
        )

    named: dict[str, list[str]] = {}
    for position, (name, cells) in enumerate(columns, start=1):
        if not _INDEX_NAME.fullmatch(name):
            if _unescape(name) in named:
                raise InputError(f"line {header.line} has two columns named {name!r}. Rename one of them.")
            named[_unescape(name)] = cells
        elif any(cells) and (named or any(_is_number(cell) and not cell.isdigit() for cell in cells)):
            raise InputError(f"column {position} has no name on line {header.line}. Name it or delete it.")
    return named


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def _sole_mark(cell: str) -> str | None:
    """The decimal mark of a cell that is a number with one mark and not with the other."""
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def _decimal_marks(cells: Sequence[str]) -> set[str]:
    return {mark for mark in map(_sole_mark, set(cells)) if mark}


def _settle_mark(name: str, cells: list[str], marks: set[str], file_marks: set[str], runs: list[_Row]) -> str:
    if len(marks) == 2:
        examples = {
            _sole_mark(cell): f"{cell!r} on line {run.line}" for run, cell in zip(runs, cells, strict=True)
        }
        raise InputError(
            f"column {name!r} mixes decimal marks: {examples['.']} and {examples[',']}. Use one throughout."
        )
    if len(evidence := marks or file_marks) == 1:
        return next(iter(evidence))
    for run, cell in zip(runs, cells, strict=True):
        if ("," in cell or "." in cell) and _is_number(cell):
            small, large = cell.replace(",", "."), re.sub("[.,]", "", cell)
            raise InputError(
                f"line {run.line}, column {name!r}: {cell!r} could mean {small} or {large}. "
                f"Write {large} for thousands, or {cell}0 for a decimal (one cell settles the column)."
            )
    return "."


def _convert(cells: list[str], mark: str) -> np.ndarray | list[str | None]:
    if mark == "." and "_" not in "".join(cells):  # Python would read the label 1_2 as twelve.
        for kind in (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                return np.array(cells, dtype=kind)
    words = [cell.lower() for cell in cells]
    if cells and set(words) <= {"true", "false"}:
        return np.array(words) == "true"
    numbers = {cell: cell.translate(_TO_PYTHON[mark]) for cell in cells if _NUMBER[mark].fullmatch(cell)}
    if all(cell in numbers or word in _MISSING for cell, word in zip(cells, words, strict=True)) and (
        numbers or set(words) <= {"", "nan"}
    ):
        return _convert([numbers.get(cell, "nan") for cell in cells], ".")
    # In Python's notation, the numbers around a stray word are still seen to be numbers later on.
    return [numbers.get(cell) or _unescape(cell) or None for cell in cells]
