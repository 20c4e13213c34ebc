"""Rows of totals, means and the like at the foot of a table."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

MOST_ROWS = 16
TOLERANCE = 0.02  # for a figure that was rounded, as a share of its column's range
_STATISTIC = re.compile(
    r"(grand |overall |column |sample )?((total|sum|mean|average|median)s?|avg|min(imum)?|max(imum)?|count"
    r"|range|var(iance)?|s\.?d|se|sem|std|(st|std|standard)[._ ]*(dev(iation)?|err(or)?)|summe|gesamt"
    r"|mittelwert|moyenne)( values?| of .*| ?\(.*\))?[.:= ]*",
    re.IGNORECASE,
)
# These are also common labels of runs, so they count only below a statistic.
_FOLLOWER = re.compile(r"\d+(\.\d+)?%( ci)?|[pq]\d+|n|cv|rsd|iqr|mode|skew(ness)?|kurtosis", re.IGNORECASE)


class Foot(NamedTuple):
    labels: list[str]  # of the last rows
    is_summary: bool  # or else they may be runs, with names such as "min" and "max"


def labelled_foot(frame: pd.DataFrame) -> Foot | None:
    """The last rows, if a column or the index gives them the names of statistics."""
    worded = [at for at, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind == "O"]
    columns = [frame.iloc[:, at] for at in worded]
    if frame.index.dtype.kind == "O":
        columns.append(pd.Series(frame.index.to_flat_index()))
    for column in columns:
        if labels := _last_labels(column):
            above = column.iloc[: -len(labels)].dropna()
            among_numbers = pd.to_numeric(above.astype(str), errors="coerce").notna().all()
            return Foot(labels, bool(among_numbers) or _sums_up(frame, len(labels)))
    return None


def _last_labels(column: pd.Series) -> list[str]:
    labels: list[str] = []
    for cell in reversed(column.iloc[2:].iloc[-MOST_ROWS:].tolist()):
        if not isinstance(cell, str):
            break
        # A word that recurs is a level.
        is_statistic = _STATISTIC.fullmatch(cell.strip()) and column.isin([cell]).sum() == 1
        if not (is_statistic or _FOLLOWER.fullmatch(cell)):
            break
        labels.insert(0, cell)
    while labels and _FOLLOWER.fullmatch(labels[0]):
        del labels[0]
    return labels


def _sums_up(frame: pd.DataFrame, count: int) -> bool:
    """Whether most numbers in one of the last rows are the same statistic of the rows above."""
    numbers = frame.select_dtypes("number").astype(float).replace([np.inf, -np.inf], np.nan)
    above, foot = numbers.iloc[:-count], numbers.iloc[-count:].to_numpy()
    with np.errstate(all="ignore"):
        least, most, sd = above.min(), above.max(), above.std()
        figures = [above.sum(), above.mean(), above.median(), above.count(), least, most, most - least]
        figures += [sd, above.std(ddof=0), sd**2, above.sem()]
        close = np.abs(foot - np.array(figures)[:, None]) <= TOLERANCE * (most - least).to_numpy()
    given = np.isfinite(foot).sum(axis=1)
    return bool(numbers.size and ((2 * close.sum(axis=2) > given) | (given == 0)).any())
