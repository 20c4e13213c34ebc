"""Text cut into rows of cells."""

import csv
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightemu.errors import InputError

SEPARATORS = "\t;|, "  # Ties go to the first: commas and spaces also turn up inside cells.
SAMPLE_ROWS = 200
SAMPLE_BYTES, FEWEST_SAMPLE_ROWS = 65_536, 10  # for a wide table
_MARKDOWN = re.compile(rb"^(```.*|[ \t|:]*---[ \t|:-]*)$", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of any widths, none of them blank."""

    cells: pa.Array  # row after row, without the spaces around them
    filled: np.ndarray  # for each cell
    starts: np.ndarray  # for each row, as are the next two
    widths: np.ndarray
    lines: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array, widths: np.ndarray, lines: np.ndarray) -> "Rows":
        filled = pc.binary_length(cells).to_numpy() > 0
        rows = cls(cells, filled, np.cumsum(widths) - widths, widths, lines)
        return rows[rows.filled_from(0)]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.cells, self.filled, self.starts[rows], self.widths[rows], self.lines[rows])

    def span(self, row: int) -> slice:
        """Where a row lies among the cells."""
        return slice(self.starts[row], self.starts[row] + self.widths[row])

    def filled_from(self, column: int) -> np.ndarray:
        """Which rows have something in this column or a later one."""
        empty, ends = np.flatnonzero(~self.filled), self.starts + self.widths
        return empty.searchsorted(ends) - empty.searchsorted(self.starts + column) < self.widths - column


def split_text(text: bytes) -> tuple[Rows, str]:
    """The rows of UTF-8 text whose lines end in \\n, and the separator that was found between the cells."""
    sample = _first_lines(text)
    if b"---" in sample or b"```" in sample:
        text = _MARKDOWN.sub(b"", text)
        sample = _first_lines(text)
    agreeing = {separator: _rows_that_agree(sample, separator) for separator in SEPARATORS}
    # A single column has no separator.
    separator = max(agreeing, key=agreeing.__getitem__) if any(agreeing.values()) else ","
    return _split(text, separator, complete=True), separator


def _first_lines(text: bytes) -> bytes:
    end = 0
    for count in range(1, SAMPLE_ROWS + 1):
        end = text.find(b"\n", end) + 1 or len(text)
        if end == len(text) or (end > SAMPLE_BYTES and count >= FEWEST_SAMPLE_ROWS):
            break
    return text[:end]


def _rows_that_agree(sample: bytes, separator: str) -> int:
    """How many rows this separator cuts into the same number of cells, if it cuts most rows at all."""
    if separator.encode() not in sample:
        return 0
    rows = _split(sample, separator, complete=False)
    cut = rows.widths > 1
    if separator == " ":  # In "1, 2" it only pads another separator.
        firsts = rows.cells.take(rows.starts).to_pylist()
        cut &= np.array([not first.endswith(tuple(SEPARATORS)) for first in firsts], dtype=bool)
    return int(np.bincount(rows.widths[cut]).max()) if cut.any() and rows.widths[-1] + cut.sum() > 2 else 0


def _split(text: bytes, separator: str, complete: bool) -> Rows:
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    if separator == " ":
        lines = pc.replace_substring_regex(pc.utf8_trim_whitespace(lines), "^# ", "")
    if b'"' in text:
        rows, numbers = _split_quoted(lines.to_pylist(), separator, complete)
    else:
        rows = pc.ascii_split_whitespace(lines) if separator == " " else pc.split_pattern(lines, separator)
        numbers = 1 + np.arange(len(lines))
    return Rows.of(pc.utf8_trim_whitespace(rows.values), np.diff(rows.offsets), numbers)


def _split_quoted(lines: list[str], separator: str, complete: bool) -> tuple[pa.Array, np.ndarray]:
    """The rows, and the line on which each starts. A quoted cell may hold separators and line ends."""
    if separator == " ":
        lines = [line.replace("\t", " ") for line in lines]
    reader = csv.reader((f"{line}\n" for line in [*lines, ""]), delimiter=separator, skipinitialspace=True)
    rows, starts = [], [1]
    try:
        for cells in reader:
            rows.append(cells)
            starts.append(reader.line_num + 1)
    except csv.Error:  # The cell has outgrown the module's limit.
        rows.append(["open"])
    # An open quote swallows the blank line that was added above.
    if rows.pop() and complete:
        raise InputError(f"line {starts[len(rows)]} opens a quote that is never closed.")
    return pa.array(rows, pa.list_(pa.large_string())), np.array(starts[: len(rows)])
