"""From a file to a DataFrame: cells, then named columns, then numbers."""

from os import PathLike

import pandas as pd

from lightemu.errors import naming
from lightemu.inputs.destinations import as_path
from lightemu.inputs.tables.cells import split_text
from lightemu.inputs.tables.files import (
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    read_parquet,
    read_sheet,
    read_text,
)
from lightemu.inputs.tables.layout import named_columns
from lightemu.inputs.tables.numbers import read_values


def read_table(
    path: str | PathLike[str], encoding: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read text, a workbook or a Parquet file with one row for each run. Runs are numbered from 1.

    The separator and the decimal mark are read off the file. Title rows, blank rows, empty unnamed
    columns and an unnamed index column are left out. What could be read in two ways is an `InputError`.
    """
    file = as_path(path, "runs.csv")
    with naming(str(path)):
        if file.suffix.lower() in PARQUET_SUFFIXES:
            return read_parquet(file)
        if file.suffix.lower() in WORKBOOK_SUFFIXES:
            rows, separator = read_sheet(file, sheet), None
        else:
            rows, separator = split_text(read_text(file, encoding))
        columns, lines = named_columns(rows)
        values = read_values(columns, lines, expect_commas=separator == ";")
    return pd.DataFrame(values, index=pd.RangeIndex(1, len(lines) + 1))
