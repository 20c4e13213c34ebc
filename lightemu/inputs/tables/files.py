"""Opening each kind of file that a table comes in."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from os import PathLike
from pathlib import PurePath
from typing import Any

import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.storage.destinations import as_path

STANDARD_INPUT = "-"
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MOST_UNPACKED_BYTES = 250_000_000
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGED = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # first, since one of them starts like UTF-16's
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
_NOT_TEXT = (
    "it is not a text table in a usual encoding. Name its encoding (--encoding or encoding=), "
    "or give a workbook, a Parquet file or a compressed file its usual ending."
)


def read_bytes(path: str | PathLike[str]) -> tuple[bytes, str]:
    """The content, unpacked, and the ending that says what it is."""
    if path == STANDARD_INPUT:
        return sys.stdin.buffer.read(), ""
    file = as_path(path, "runs.csv")
    content, suffix = file.read_bytes(), file.suffix.lower()
    if suffix not in (*_OPENERS, ".zip"):
        return content, suffix
    packed = io.BytesIO(content)
    try:
        stream, name = _only_member(packed) if suffix == ".zip" else (_OPENERS[suffix](packed), file.stem)
        with stream:
            content = stream.read(MOST_UNPACKED_BYTES + 1)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"it cannot be unpacked as a {suffix} file ({error}). Check its ending.") from None
    if len(content) > MOST_UNPACKED_BYTES:
        raise InputError(
            f"it unpacks to more than the limit of {MOST_UNPACKED_BYTES / 1e6:g} MB. Unpack it first."
        )
    return content, PurePath(name).suffix.lower()


def _only_member(packed: io.BytesIO) -> tuple[Any, str]:
    archive = zipfile.ZipFile(packed)
    # macOS adds hidden files of its own.
    names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
    if len(names) != 1:
        raise InputError(f"it holds {listing(names) or 'no file'}. Give an archive of one table.")
    return archive.open(names[0]), names[0]


def decode(content: bytes, encoding: str | None) -> str:
    """The text, with \\n ending each line."""
    marked = [name for name, marks in _MARKED_ENCODINGS.items() if content.startswith(marks)]
    for name in [encoding] if encoding else marked[:1] or ["utf-8", "cp1252"]:
        try:
            text = content.decode(name).lstrip("\ufeff")
            break
        except (UnicodeError, LookupError) as error:
            fault = f"it cannot be read as {encoding!r} ({error}). Try utf-8, cp1252 or utf-16."
    else:
        raise InputError(fault if encoding else _NOT_TEXT)
    if "\0" in text:
        raise InputError(_NOT_TEXT)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def sheet_as_text(content: bytes, sheet: str | None) -> str:
    """The cells as CSV, so that they go the same way as a text table's."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    filled = [name for name, found in sheets.items() if found.height]
    if len(filled) > 1 and sheet not in filled:
        raise InputError(f"it has the sheets {listing(filled)}. Name one with --sheet or sheet=.")
    rows = sheets[sheet if sheet in filled else filled[0]].to_python(skip_empty_area=False) if filled else []
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return text.getvalue()


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip().replace("\r", "")
    # A workbook has one kind of number, so whole ones are codes or ids as they would be in text.
    # The exponent keeps 1.234 from being mistaken for a thousand and more.
    return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.16e}"


def read_parquet(content: bytes) -> pd.DataFrame:
    try:
        import pyarrow as pa
    except ImportError:
        raise InputError(
            "Parquet needs pyarrow. Run pip install 'lightemu[parquet]', or give the table as CSV."
        ) from None
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    # The last three come from damage to pandas's own description of the columns.
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Write it again, or as CSV.") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))
