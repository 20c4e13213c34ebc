"""The runs of a text table as a DataFrame, parsed by pandas."""

import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.tables.layout import PROBED_RUNS, Layout
from lightemu.inputs.tables.numbers import MISSING, Column, proven_marks, read_values, sole_mark
from lightemu.inputs.tables.units import require_same_units

_MISSING_SPELLINGS = [*MISSING, *map(str.upper, MISSING), "NaN"]  # Others are found later, and slowly.
# From 3.1 pandas always rounds correctly, and warns of this option.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}


def parse_runs(layout: Layout) -> tuple[pd.DataFrame, list[str]]:
    """Every column, labelled by its position, and the unit of each."""
    runs, width = layout.runs, len(layout.names)
    if not runs:
        return pd.DataFrame(np.empty((0, width))), layout.units
    text = "\n".join(runs.texts).encode(errors="replace")
    mark = "," if runs.separator != "," and b"," in text and b"." not in text else "."
    worded = [at for at, numeric in enumerate(layout.numeric) if not numeric]
    frame = _parse_checked(text, layout, decimal=mark, dtype=dict.fromkeys(worded, object) or None)
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]

    # pandas has settled the columns of plain numbers. The rest are looked at cell by cell.
    cells = {at: frame[at] for at in worded if not frame[at].hasnans}  # A missing cell may be the level NA.
    cells |= _as_text(text, layout, [at for at in range(width) if kinds[at] not in "if" and at not in cells])
    columns = {at: Column.of(layout.names[at], column) for at, column in cells.items()}
    expect_commas, shown = runs.separator == ";", set()
    if expect_commas or mark == "," or any(column.has(",") for column in columns.values()):
        first_runs = list(runs[:PROBED_RUNS])
        floats = [at for at in range(width) if kinds[at] == "f" and at not in cells]
        unproven = [at for at in floats if not any(sole_mark(run[at]) for run in first_runs)]
        shown = {mark} if unproven != floats else set()
        # pandas has taken a cell such as 1.234 for a fraction, which other cells have to bear out.
        is_settled = shown.union(*map(proven_marks, columns.values())) == {mark}
        for at, column in _as_text(text, layout, [] if is_settled else unproven).items():
            columns[at] = Column.of(layout.names[at], column)
    units = layout.units.copy()
    values = read_values(list(columns.values()), runs.lines, shown, expect_commas)
    for (at, column), converted in zip(columns.items(), values, strict=True):
        frame[at] = converted
        if column.unit and units[at]:
            require_same_units({column.name: column.unit}, {column.name: units[at]}, "the row of units")
        units[at] = column.unit or units[at]
    return frame, units


def _parse(text: bytes, layout: Layout, **options: Any) -> pd.DataFrame:
    separator = layout.runs.separator
    frame = pd.read_csv(
        io.BytesIO(text),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=_MISSING_SPELLINGS,
        low_memory=False,
        **_EXACT,
        **options,
    )
    if len(frame) != len(layout.runs):
        raise InputError("its quotes do not pair up. Quote whole cells, and double any quote inside one.")
    return frame


def _parse_checked(text: bytes, layout: Layout, **options: Any) -> pd.DataFrame:
    """pandas refuses a long row and pads a short one, so cells are counted only after a sign of either."""
    width = len(layout.names)
    with suppress(pd.errors.ParserError):
        if len(layout.runs.cells(0)) == width:
            frame = _parse(text, layout, **options)
            if frame.shape[1] == width:
                last = frame[width - 1].to_numpy()
                _require_width(layout, np.flatnonzero(pd.isna(last) | (last == "")).tolist())
                return frame
    _require_width(layout, range(len(layout.runs)))
    return _parse(text, layout, usecols=range(width), **options)


def _require_width(layout: Layout, rows: Iterable[int]) -> None:
    width = len(layout.names)
    for row in rows:
        if len(cells := layout.runs.cells(row)) < width or any(cells[width:]):
            raise InputError(
                f"line {layout.runs.lines[row]} has {len(cells)} cells, but line {layout.line} names {width} "
                "columns. Give every column a name and every row a cell for it, and quote cells that hold a "
                "separator."
            )


def _as_text(text: bytes, layout: Layout, positions: list[int]) -> dict[int, pd.Series]:
    if not positions:
        return {}
    frame = _parse(text, layout, usecols=positions, dtype=object, na_filter=False)
    return {at: frame[at] for at in positions}
