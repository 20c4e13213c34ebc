"""From a file to a DataFrame: rows, then their layout, then numbers."""

import csv
from dataclasses import replace
from os import PathLike

import pandas as pd

from lightemu.errors import InputError, listing, naming, warn
from lightemu.inputs.tables.files import (
    PARQUET_SUFFIXES,
    STANDARD_INPUT,
    WORKBOOK_SUFFIXES,
    decode,
    read_bytes,
    read_parquet,
    sheet_as_text,
)
from lightemu.inputs.tables.layout import Layout, find_layout
from lightemu.inputs.tables.numbers import is_number
from lightemu.inputs.tables.parsing import parse_runs
from lightemu.inputs.tables.rows import split_text
from lightemu.inputs.tables.summaries import labelled_foot


def read_table(
    path: str | PathLike[str], encoding: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read text, a workbook or a Parquet file with one row for each run.

    The separator and the decimal mark are read off the file. Titles, `#` comments, blank rows, empty unnamed
    columns and an unnamed index column are left out. So are totals and means at the foot, with a warning.

    Parameters
    ----------
    path : str or path-like
        The file, perhaps compressed (`.gz`, `.bz2`, `.xz`, `.zip`), or `"-"` for text on standard input.
    encoding : str, optional
        Of text. By default the one that a byte-order mark names, or UTF-8, or else cp1252.
    sheet : str, optional
        Which to read, of a workbook that has several.

    Returns
    -------
    pandas.DataFrame
        The runs, numbered from 1. If the table gives units, `attrs["units"]` maps columns to them.

    Raises
    ------
    InputError
        If the file is not a table, or could be read in two ways.
    """
    source = "standard input" if path == STANDARD_INPUT else str(path)
    with naming(source):
        content, suffix = read_bytes(path)
        if suffix in PARQUET_SUFFIXES:
            frame = read_parquet(content)
            return frame.iloc[: len(frame) - _summary_rows(frame, source)]
        try:
            if suffix in WORKBOOK_SUFFIXES:
                rows, width = split_text(sheet_as_text(content, sheet), ",")
            else:
                rows, width = split_text(decode(content, encoding))
            return _read_runs(find_layout(rows, width), source)
        except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
            raise InputError(f"it cannot be cut into cells ({error}). Check its quotes.") from None


def _read_runs(layout: Layout, source: str) -> pd.DataFrame:
    frame, units = parse_runs(layout)
    if count := _summary_rows(frame, source):
        # Without their labels, a column may turn out to hold numbers.
        return _read_runs(replace(layout, runs=layout.runs[:-count]), source)
    names = layout.names
    if unnamed := [at for at, name in enumerate(names) if not name]:
        for at in unnamed:
            _require_index_or_empty(frame[at], any(names[:at]), layout.line)
        frame = frame.drop(columns=unnamed)
    frame = frame.copy()  # It joins the columns into blocks, without which a wide table is slow to use.
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), pd.Index(list(filter(None, names)))
    if stated := {name: unit for name, unit in zip(names, units, strict=True) if name and unit}:
        frame.attrs["units"] = stated
    return frame


def _require_index_or_empty(column: pd.Series, follows_a_name: bool, line: int) -> None:
    cells = [str(cell).removesuffix(".0") for cell in column.dropna().tolist()]
    if cells and (follows_a_name or any(is_number(cell) and not cell.isdigit() for cell in cells)):
        raise InputError(f"column {column.name + 1} has no name on line {line}. Name it or delete it.")


def _summary_rows(frame: pd.DataFrame, source: str) -> int:
    """How many rows at the foot sum up the runs."""
    foot = labelled_foot(frame)
    if foot is None:
        return 0
    subject = f"{source} ends with {len(foot.labels)} row(s) labelled {listing(foot.labels)}"
    if foot.is_summary:
        warn(f"{subject}, left out as a summary of the runs.")
        return len(foot.labels)
    warn(f"{subject}, kept as runs since they do not sum up the rows above. Delete any that is not a run.")
    return 0
