"""Opening each kind of file that a table comes in."""

import logging
import re
from pathlib import Path

import pandas as pd

from lightemu.errors import InputError, listing

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

# It would log bytes that it cannot decode, which are reported here as an error.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_lines(file: Path, encoding: str | None) -> list[str]:
    """Without an `encoding`: the one that a byte-order mark names, or UTF-8, or Windows's Western one."""
    from bs4.dammit import UnicodeDammit

    content = file.read_bytes()
    try:
        if encoding or not content:
            text: str | None = content.decode(encoding or "utf-8")
        else:
            guess = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
            text = None if guess.contains_replacement_characters else guess.unicode_markup
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it cannot be read as {encoding!r} ({error}). Try utf-8, cp1252 or utf-16."
        ) from None
    if text is None or "\0" in text:
        raise InputError(
            "it is not a text table in a usual encoding. Name its encoding (--encoding or encoding=), "
            "or give a workbook or a Parquet file its usual ending."
        )
    return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))


def read_sheet(file: Path, sheet: str | None) -> list[list[str]]:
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
    if not filled:
        return []
    rows = sheets[sheet if sheet in filled else filled[0]].to_python(skip_empty_area=False)
    return [[_cell_text(cell) for cell in row] for row in rows]


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    # A workbook has one kind of number, so whole ones are codes or ids as they would be in text.
    # The exponent keeps 1.234 from being mistaken for a thousand and more.
    return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.16e}"


def read_parquet(file: Path) -> pd.DataFrame:
    from pyarrow import ArrowException

    try:
        with file.open("rb") as stream:
            frame = pd.read_parquet(stream)
    except ArrowException as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Write it again, or as CSV.") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))
