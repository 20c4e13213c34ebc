"""What kind of input a column holds, read off its values."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, warn
from lightemu.inputs.columns import as_numbers, fold, name_runs
from lightemu.inputs.kinds import (
    Categorical,
    Continuous,
    Input,
    extremes,
    finite_numbers,
    is_constant,
    spelling,
)

RUN_ID_NAME = re.compile(
    r"|id|index|unnamed: \d+|#|no\.?|"
    r"(run|row|case|sample|sim|simulation|member|job)[ _.-]?(id|no\.?|nr|num|number|index|#)?"
)
DATE_OR_TIME = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?([/.-])\d\d?\2(\d{4}|\d\d))([ T].*)?|\d+:\d\d(:\d\d.*)?")
MARKUP = re.compile(r"[\x00-\x1f`]|\*\*|</")  # left by pasting from a terminal, Markdown or HTML
MOST_NUMERIC_TEXT_LEVELS = 10
TYPO_LIKENESS = 0.8


def holds_levels(column: pd.Series) -> bool:
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "iufmMc" or pd.api.types.infer_dtype(column) == "decimal":
        return False
    cells = column.dropna()
    numbers = pd.to_numeric(cells.astype(str), errors="coerce").dropna()
    if len(numbers) == len(cells):
        return numbers.nunique() <= MOST_NUMERIC_TEXT_LEVELS
    # Mostly numbers means a numeric column with a stray word, which encoding reports.
    return len(numbers) <= len(cells) / 2 and numbers.nunique() <= MOST_NUMERIC_TEXT_LEVELS


def read_levels(column: pd.Series) -> Categorical:
    counts = column.value_counts()
    if counts.sum() == 0:
        raise InputError(f"Input {column.name!r} is empty. Fill it in or drop the column.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Categorical(column.cat.categories)
    commonest: dict[str | float, Any] = {}
    for value in counts.index:
        kept = commonest.setdefault(spelling(value), value)
        if str(kept).strip() != str(value).strip():
            warn(
                f"Input {column.name!r} has both {kept!r} and {value!r}, taken as one level. "
                "Declare its levels to keep them apart."
            )
    commonest.pop("", None)
    _warn_of_typos(column, counts.loc[[value for value in commonest.values() if isinstance(value, str)]])
    return Categorical(
        [commonest[key] for key in sorted(commonest, key=lambda key: (isinstance(key, str), key))]
    )


def _warn_of_typos(column: pd.Series, counts: pd.Series) -> None:
    """A slip in one cell would otherwise become a level of its own, unnoticed."""
    for lone, usual in product(counts.index[counts == 1], counts.index[counts > 2]):
        if _resembles(fold(lone), fold(usual)):
            warn(
                f"Input {column.name!r} has {lone!r} only in {name_runs(column.index[column.isin([lone])])}, "
                f"and it is taken as a level of its own. If {usual!r} was meant, correct the cell."
            )


def _resembles(lone: str, usual: str) -> bool:
    if MARKUP.search(lone) and usual in lone:
        return True
    numbered_apart = re.findall(r"\d+", lone) != re.findall(r"\d+", usual)
    return not numbered_apart and SequenceMatcher(None, lone, usual).ratio() > TYPO_LIKENESS


def warn_of_dates(name: str, kind: Categorical) -> None:
    if len(kind.levels) > 1 and all(DATE_OR_TIME.fullmatch(str(level)) for level in kind.levels):
        warn(
            f"Input {name!r} holds dates or times, taken as {len(kind.levels)} levels with no order. "
            "Turn them into numbers, such as days from the first, or declare the input categorical."
        )


def read_ranges(frame: pd.DataFrame, log: Collection[str], may_be_row_numbers: bool) -> dict[str, Input]:
    """An input for each column of numbers. A constant one has a single level."""
    names = frame.columns.tolist()
    values = finite_numbers(frame, [name in log for name in names])
    ends = extremes(values)
    (lower, upper), constant = ends, is_constant(ends)
    two_valued = ((values == lower) | (values == upper)).all(axis=0) & (len(values) > 2)
    if may_be_row_numbers:
        for at in np.flatnonzero(_is_whole(values)):
            if _counts_rows(values[:, at]):
                warn(
                    f"Column {names[at]!r} is used as an input, but looks like a row number. If so, drop it."
                )
    return {
        name: Categorical([values[0, at]])
        if constant[at]
        else Continuous(lower[at], upper[at], log=name in log, two_valued=bool(two_valued[at]))
        for at, name in enumerate(names)
    }


def is_run_id(column: pd.Series) -> bool:
    if len(column) < 3:
        return False
    if column.dtype.kind in "iuf":
        named = RUN_ID_NAME.fullmatch(fold(str(column.name)))
        return bool(named and column.is_unique and _is_whole(as_numbers(column)))
    return column.is_unique and holds_levels(column)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.floor(values)).all(axis=0)


def _counts_rows(whole: np.ndarray) -> bool:
    # Gaps are allowed, since failed runs have been taken out.
    return len(whole) >= 8 and np.ptp(whole) < 1.5 * len(whole) and len(np.unique(whole)) == len(whole)
