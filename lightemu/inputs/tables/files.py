"""Opening each kind of file that a table comes in."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from lightemu.errors import InputError, listing
from lightemu.inputs.tables.cells import Rows

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_NOT_TEXT = (
    "it is not a text table in a usual encoding. Name its encoding (--encoding or encoding=), "
    "or give a workbook or a Parquet file its usual ending."
)

# It would log bytes that it cannot decode, which are reported here as an error.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(file: Path, encoding: str | None) -> bytes:
    """The text in UTF-8, with \\n ending each line.

    The default `encoding` is the one that a byte-order mark names, or UTF-8, or Windows's Western one.
    """
    content = file.read_bytes()
    if encoding or not content.isascii():
        content = _decoded(content, encoding).removeprefix("\ufeff").encode(errors="replace")
    if b"\0" in content:
        raise InputError(_NOT_TEXT)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _decoded(content: bytes, encoding: str | None) -> str:
    if not encoding:
        from bs4.dammit import UnicodeDammit

        guess = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
        if guess.unicode_markup is None or guess.contains_replacement_characters:
            raise InputError(_NOT_TEXT)
        return guess.unicode_markup
    try:
        return content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it cannot be read as {encoding!r} ({error}). Try utf-8, cp1252 or utf-16."
        ) from None


def read_sheet(file: Path, sheet: str | None) -> Rows:
    """The cells as text, so that they go the same way as a text table's."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    filled = [name for name, found in sheets.items() if found.height]
    if len(filled) > 1 and sheet not in filled:
        raise InputError(f"it has the sheets {listing(filled)}. Name one with --sheet or sheet=.")
    rows = sheets[sheet if sheet in filled else filled[0]].to_python(skip_empty_area=False) if filled else []
    cells = pa.array([_cell_text(cell) for row in rows for cell in row], pa.large_string())
    return Rows.of(cells, np.array([len(row) for row in rows], dtype=int), np.arange(len(rows)) + 1)


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    # A workbook has one kind of number, so whole ones are codes or ids as they would be in text.
    # The exponent keeps 1.234 from being mistaken for a thousand and more.
    return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.16e}"


def read_parquet(file: Path) -> pd.DataFrame:
    try:
        with file.open("rb") as stream:
            frame = pd.read_parquet(stream)
    except pa.ArrowException as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Write it again, or as CSV.") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))
