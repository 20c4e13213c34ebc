"""CSV that keeps every digit, and is safe to open in a spreadsheet."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from os import PathLike
from typing import TextIO

import numpy as np
import orjson
import pandas as pd

from lightemu.storage.destinations import write_atomically

CELLS_AT_ONCE = 100_000
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile('[,"\r\n#]')  # Unquoted, a # may start a comment.


def write_table(frame: pd.DataFrame, destination: TextIO | str | PathLike[str]) -> None:
    """Write CSV without the index. Text that a spreadsheet would run as a formula gets a leading '."""
    if isinstance(destination, str | PathLike):
        write_atomically(destination, map(str.encode, _pieces(frame)))
    else:
        destination.writelines(_pieces(frame))


def unescape(text: str) -> str:
    """Undo the leading ' that writing adds."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _pieces(frame: pd.DataFrame) -> Iterator[str]:
    yield ",".join(map(_cell, frame.columns.tolist())) + "\n"
    # Neighbours of one type are formatted together, so that a wide table costs no more than a long one.
    widths = [len(list(alike)) for _, alike in groupby(frame.dtypes.tolist())]
    blocks = [frame.iloc[:, start:end].to_numpy() for start, end in pairwise(accumulate([0, *widths]))]
    step = 1 + CELLS_AT_ONCE // frame.shape[1]
    for start in range(0, len(frame), step):
        parts = [_rows(block[start : start + step]) for block in blocks]
        yield "\n".join(map(",".join, zip(*parts, strict=True))) + "\n"


def _rows(block: np.ndarray) -> list[str]:
    if block.dtype.kind not in "iuf":
        return [",".join(map(_cell, row)) for row in block.tolist()]
    # Both write the shortest text that reads back as the same number. orjson is faster, but lacks infinity.
    if np.isinf(block).any():
        return repr(block.tolist())[2:-2].replace(" ", "").replace("nan", "NaN").split("],[")
    text = orjson.dumps(np.ascontiguousarray(block), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", "NaN").split("],[")


@lru_cache(maxsize=1024, typed=True)  # typed, since True equals 1
def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    text = f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
