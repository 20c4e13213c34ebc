"""Which rows hold the names, the units and the runs."""

import re
from bisect import bisect
from collections import Counter
from dataclasses import dataclass
from itertools import compress

from lightemu.errors import InputError, warn
from lightemu.inputs.tables.comments import split_comments, without_comment
from lightemu.inputs.tables.numbers import MISSING, is_number, is_value
from lightemu.inputs.tables.rows import Rows, split_cells
from lightemu.inputs.tables.units import is_unit, split_quantity, unit_in
from lightemu.inputs.tables.writing import unescape

PROBED_RUNS = 5
_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?")
_DAKOTA_MARK = re.compile(r"^%(?=(eval_id|mcmc_id|interface)$)")
_PROSE = re.compile(r"(^| )(the|by|of|with|from|for|and|was|=|\w+:)( |$)|^[\W_]*$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Layout:
    names: list[str]  # empty for a column that has none
    line: int  # of the names
    units: list[str]
    numeric: list[bool]  # whether each column has a number in its first runs
    runs: Rows


def find_layout(rows: Rows, width: int) -> Layout:
    """`width` is the number of cells that most rows have."""
    rows, comments = split_comments(rows, width)
    if not rows:
        fault = "holds only comments" if comments else "is empty"
        raise InputError(f"the file {fault}. It needs a row of column names, then one row for each run.")
    names, line = _header(rows, comments, width)
    runs = rows[bisect(rows.lines, line) :]
    while len(names) > 1 and not names[-1]:
        names.pop()
    names[0] = _DAKOTA_MARK.sub("", names[0])
    units: list[str] = []
    if runs and _holds_units(runs.cells(0), runs[1 : 1 + PROBED_RUNS], len(names)):
        units, runs = runs.cells(0), runs[1:]
    elif line + 1 in comments.lines:
        cells = _uncommented(comments.texts[comments.lines.index(line + 1)], rows.separator, len(names))
        units = cells if _only_units(cells) else []
    if _has_row_names(runs, len(names), line):
        names, units = ["", *names], ["", *units]
    numeric = _numeric_columns(runs[:PROBED_RUNS], len(names))
    names = ["" if _INDEX_NAME.fullmatch(name) else unescape(name) for name in names]
    _require_names(names, numeric, runs.cells(0) if runs else [], line)
    return Layout(names, line, [*map(unit_in, units), *[""] * len(names)][: len(names)], numeric, runs)


def _header(rows: Rows, comments: Rows, width: int) -> tuple[list[str], int]:
    """The names and their line. They are in a comment if the table itself starts with a run or its units."""
    row = _first_full_row(rows.sample(), width)
    cells, line = rows.cells(row), rows.lines[row]
    above = comments[: bisect(comments.lines, line)]
    if above and (any(map(is_value, cells)) or _plainly_units(cells)):
        found = [
            (names, at)
            for text, at in zip(above.texts, above.lines, strict=True)
            if _may_be_names(names := _uncommented(text, rows.separator, width), rows.separator)
        ]
        if len(found) > 1 and _only_units(found[-1][0]):
            found.pop()
        if found:
            return found[-1]
    return cells, line


def _first_full_row(sample: Rows, width: int) -> int:
    """The first row with something above every well-filled column, except perhaps an index."""
    if len(first := sample.cells(0)) >= width and all(first):
        return 0
    filled = [{at for at, cell in enumerate(cells) if cell} for cells in sample]
    counts = Counter(at for row in filled for at in row)
    most = max(counts.values(), default=0)
    needed = set(sorted(at for at, count in counts.items() if 2 * count > most)[1:])
    row = next((row for row, found in enumerate(filled) if needed <= found), 0)
    # R leaves out the name of the first column, so that its header ends one cell early.
    below_r_header = row and len(sample.cells(row - 1)) == width - 1 and all(sample.cells(row - 1))
    has_row_name = re.match(r'\s*("|1\b)', sample.texts[row]) and any(map(is_number, sample.cells(row)))
    return row - 1 if below_r_header and has_row_name else row


def _uncommented(text: str, separator: str, width: int) -> list[str]:
    """The cells of a comment if it has `width` of them, with or without its #, which may be a name."""
    text = text.strip(" ")
    for reading in [text] if text.startswith("# of ") else [text.lstrip("# \t"), text]:
        cells = split_cells(without_comment(reading, separator, width), separator)
        if len(cells) == width and cells[0]:
            return cells
    return []


def _may_be_names(cells: list[str], separator: str) -> bool:
    is_prose = _PROSE.search(" ".join(cells)) and (
        separator == " " or not any(map(str.isalnum, "".join(cells)))
    )
    return bool(cells) and not is_prose and (not any(map(is_value, cells)) or _mostly_words(cells))


def _mostly_words(cells: list[str]) -> bool:
    """Or else years, as in `site 2001 2002`."""
    return not is_value(cells[0]) and all(re.fullmatch(r"\d{4}", cell) for cell in filter(is_value, cells))


def _only_units(cells: list[str]) -> bool:
    return any(map(is_unit, cells)) and all(is_unit(cell) or not unit_in(cell) for cell in cells)


def _plainly_units(cells: list[str]) -> bool:
    """Single letters such as m, g and h are as likely to be names."""
    return _only_units(cells) and not all(len(cell) == 1 and cell.isalpha() for cell in cells)


def _holds_units(cells: list[str], below: Rows, width: int) -> bool:
    """Whether a row has words above all the columns of numbers, and some of them are surely units."""
    if len(cells) < width or any(is_value(cell) and cell != "1" and not is_unit(cell) for cell in cells):
        return False
    numeric = _numeric_columns(below, width)
    shared = (
        cell
        for run in below
        for cell, under, number in zip(cells, run, numeric, strict=False)
        if cell == under and not number
    )
    if any(map(unit_in, shared)):  # It has a level of the runs below, so it is a run that failed.
        return False
    above_numbers = list(compress(cells, numeric))
    return any(map(is_unit, above_numbers)) or set(above_numbers) == {"-"}


def _numeric_columns(runs: Rows, width: int) -> list[bool]:
    numeric = [False] * width
    for cells in runs:
        for at, cell in enumerate(cells[:width]):
            numeric[at] = numeric[at] or is_value(cell)
    return numeric


def _has_row_names(runs: Rows, names: int, line: int) -> bool:
    """As R's write.table gives them: in front of each run, quoted or counted, with no name above them."""
    first = list(runs[:PROBED_RUNS])
    if not first or any(len(cells) != names + 1 for cells in first) or not any(cells[-1] for cells in first):
        return False
    labels = [cells[0] for cells in first]
    if all(text.lstrip().startswith('"') for text in runs.texts):
        return len(set(labels)) == len(labels) and not any(is_number(x) and not x.isdigit() for x in labels)
    counted = len(runs) > 2 and all(cells[0] == str(row) for row, cells in enumerate(runs, start=1))
    if counted:
        warn(
            f"Line {line} has one name too few, so the first column is left out as row numbers. "
            "If another name is missing, add it."
        )
    return counted


def _require_names(names: list[str], numeric: list[bool], first_run: list[str], line: int) -> None:
    """A header that has only numbers above the columns of numbers is a run."""
    values = [name for name, numbers in zip(names, numeric, strict=True) if name and numbers]
    as_pandas_numbers_them = values == [str(number) for number in range(len(values))]
    # 10m may name a column of plain numbers.
    quantities = {name for name, cell in zip(names, first_run, strict=False) if split_quantity(cell)}
    if not as_pandas_numbers_them and all(
        (is_value if name in quantities else is_number)(name) or name.lower() in MISSING for name in values
    ):
        raise InputError(
            f"line {line} holds values ({values[0]}, ...), and no line above it names every "
            "column. Put a name above each column (y2001 rather than 2001)."
        )
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"line {line} has two columns named {name!r}. Rename one of them.")
