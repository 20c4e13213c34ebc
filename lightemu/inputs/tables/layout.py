"""Which row is the header, and which columns it names."""

import re
from itertools import pairwise

import numpy as np

from lightemu.errors import InputError
from lightemu.inputs.tables.cells import SAMPLE_ROWS, Rows
from lightemu.inputs.tables.numbers import MISSING, Column, is_number
from lightemu.inputs.tables.writing import unescape

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


def named_columns(rows: Rows) -> tuple[list[Column], np.ndarray]:
    """The columns without titles or an unnamed index, and the line of each run."""
    if not len(rows):
        raise InputError("the file is empty. It needs a row of column names, then one row for each run.")
    header = _find_header(rows[:SAMPLE_ROWS])
    runs, line, span = rows[header + 1 :], rows.lines[header], rows.span(header)
    names = rows.cells[span].to_pylist()[: np.flatnonzero(rows.filled[span])[-1] + 1]
    _require_width(runs, len(names), line)
    columns = _columns(runs, names)
    _require_names([column for column in columns if column.name], line)

    named: dict[str, Column] = {}
    for position, column in enumerate(columns, start=1):
        if not _INDEX_NAME.fullmatch(column.name):
            if named.setdefault(column.name, column) is not column:
                raise InputError(f"line {line} has two columns named {column.name!r}. Rename one of them.")
        elif column.joined and (named or _has_fractions(column)):
            raise InputError(f"column {position} has no name on line {line}. Name it or delete it.")
    return list(named.values()), runs.lines


def _find_header(sample: Rows) -> int:
    """The first row with something above every well-filled column, except perhaps an index."""
    columns = np.arange(sample.widths.max())
    filled = sample.filled.take(sample.starts[:, None] + columns, mode="clip")
    filled &= columns < sample.widths[:, None]
    counts = filled.sum(axis=0)
    needed = np.flatnonzero(2 * counts > counts.max())[1:]
    return int(filled[:, needed].all(axis=1).argmax())


def _require_width(runs: Rows, width: int, header_line: int) -> None:
    if (runs.widths == width).all():
        return
    for row in np.flatnonzero((runs.widths < width) | runs.filled_from(width)):
        raise InputError(
            f"line {runs.lines[row]} has {runs.widths[row]} cells, but line {header_line} names {width} "
            "columns. Give every column a name and every row a cell for it, and quote cells that hold a "
            "separator."
        )


def _columns(runs: Rows, names: list[str]) -> list[Column]:
    order = (np.arange(len(names))[:, None] + runs.starts).ravel()
    cells, count = runs.cells.take(order), len(runs)
    _, offsets, letters = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64)[count * np.arange(len(names) + 1)].tolist()
    joined = [letters[start:end].to_pybytes() for start, end in pairwise(bounds)]
    parts = [cells.slice(at * count, count) for at in range(len(names))]
    return list(map(Column, map(unescape, names), parts, joined))


def _require_names(columns: list[Column], line: int) -> None:
    """A header that has only numbers above the columns of numbers is a run."""
    values = []
    for column in columns:
        if any(map(is_number, column.cells[:5].to_pylist())):
            if not (is_number(column.name) or column.name.lower() in MISSING):
                return
            values.append(column.name)
    if values != [str(number) for number in range(len(values))]:  # As pandas names an array's columns.
        raise InputError(
            f"line {line} holds values ({values[0]}, ...), and no line above it names every "
            "column. Put a name above each column (y2001 rather than 2001)."
        )


def _has_fractions(column: Column) -> bool:
    return not column.joined.isdigit() and any(is_number(cell) and not cell.isdigit() for cell in column)
