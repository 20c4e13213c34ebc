"""Masks and byte orders, which numpy and pandas would otherwise drop or refuse."""

from typing import Any

import numpy as np
import pandas as pd


def plain(values: Any) -> Any:
    """Masked values become NaN and arrays take this machine's byte order, however deep in lists they lie."""
    if values is np.ma.masked:
        return np.nan
    if isinstance(values, list | tuple):
        return [value if isinstance(value, float | int | str) else plain(value) for value in values]
    if not isinstance(values, np.ndarray):
        return values
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)
    return np.asarray(values, dtype=values.dtype.newbyteorder("="))


def plain_index(index: pd.Index) -> pd.Index:
    return pd.Index(plain(index.to_numpy()), name=index.name) if _is_swapped(index.dtype) else index


def plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """`plain` for each column. The user's own frame is left as it is."""
    frame = frame.copy(deep=False)
    frame.index = plain_index(frame.index)
    dtypes = frame.dtypes.tolist()
    if not any(dtype == np.dtype(object) or _is_swapped(dtype) for dtype in set(dtypes)):
        return frame
    for position, dtype in enumerate(dtypes):
        if _is_swapped(dtype):
            frame.isetitem(position, plain(frame.iloc[:, position].to_numpy()))
        elif dtype == np.dtype(object):
            cells = frame.iloc[:, position].to_numpy()
            if any(masked := [cell is np.ma.masked for cell in cells]):
                frame.isetitem(position, pd.Series(np.where(masked, np.nan, cells)).infer_objects().array)
    return frame


def _is_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative
