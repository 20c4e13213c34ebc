"""Text cut into rows of cells. No step visits the cells one by one in Python."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightemu.errors import InputError

SEPARATORS = "\t;|, "  # Ties go to the first: commas and spaces also turn up inside cells.
SAMPLE_ROWS = 200
SAMPLE_BYTES, FEWEST_SAMPLE_ROWS = 65_536, 10  # for a wide table
CACHED_BYTES = 262_144  # what a processor's cache holds while it is searched
_MARKDOWN = re.compile(rb"^(```.*|[ \t|:]*---[ \t|:-]*)$", re.MULTILINE)
_NEWLINE, _SPACE = b"\n "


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
    """Separators and quotes are overwritten with spaces, so that trimming leaves the bare cells."""
    if separator == " ":
        text = text.replace(b"\t", b" ").removeprefix(b"# ").replace(b"\n# ", b"\n")
    # With a line end on each side, lines count from 1 and the first and last cells are like any other.
    padded = bytearray().join([b"\n", text, b"\n"])
    letters, quotes = np.frombuffer(padded, np.uint8), _quotes(padded, separator, complete)
    ends = _ends(letters, separator)
    ends_line = letters[ends] == _NEWLINE
    lines = np.arange(ends_line.sum())
    if len(quotes):
        bare = np.searchsorted(quotes, ends) % 2 == 0
        lines = np.r_[0, lines[bare[ends_line]][:-1] + 1]
        ends, ends_line = ends[bare], ends_line[bare]
        letters[quotes] = _SPACE
    letters[ends] = _SPACE
    bounds = np.concatenate([[0], ends + 1])
    cells = pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(bounds), pa.py_buffer(letters))
    cells = pc.utf8_trim_whitespace(cells)
    if len(quotes) and b'""' in padded:
        cells = pc.replace_substring(cells, '""', '"')
    row_ends = np.flatnonzero(ends_line) + 1
    if separator == " ":  # Many spaces are one separator.
        kept = np.diff(bounds) > 1
        cells, row_ends = cells.filter(kept), np.cumsum(kept)[row_ends - 1]
    return Rows.of(cells, np.diff(row_ends, prepend=0), lines)


def _ends(letters: np.ndarray, separator: str) -> np.ndarray:
    """Where the separators and line ends are."""
    found = []
    for start in range(0, len(letters), CACHED_BYTES):
        block = letters[start : start + CACHED_BYTES]
        found.append(start + np.flatnonzero((block == ord(separator)) | (block == _NEWLINE)))
    return np.concatenate(found)


def _quotes(text: bytearray, separator: str, complete: bool) -> np.ndarray:
    """Where quoted cells open and close, in turn. A quote in the middle of a cell is a letter."""
    # Starting at the quote, and looking back for the separator, lets the search skip the rest quickly.
    opening = rf'"(?:(?<=[{separator}\n]")|(?<=[{separator}\n ] "))'
    quoted = re.compile(f'{opening}(?:[^"]++|"")*+"?'.encode())
    stop = text.rfind(b'"') + 2  # Only a cell that is never closed reaches this far.
    spans = [found.span() for found in quoted.finditer(text, 0, stop)]
    if spans and spans[-1][1] == stop:
        line = text.count(b"\n", 0, spans.pop()[0])
        if complete:
            raise InputError(f"line {line} opens a quote that is never closed.")
    return (np.array(spans, dtype=int).reshape(-1, 2) - [0, 1]).ravel()
