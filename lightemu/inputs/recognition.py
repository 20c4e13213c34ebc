"""What kind of input a column holds, read off its values."""

import re
from difflib import SequenceMatcher
from itertools import product
from typing import Any

import pandas as pd

from lightemu.errors import InputError, warn
from lightemu.inputs.columns import (
    fold,
    name_runs,
)
from lightemu.inputs.kinds import Categorical, Continuous, Input, finite_numbers, is_constant, spelling

RUN_ID_NAME = re.compile(
    r"|id|index|unnamed: \d+|#|no\.?|"
    r"(run|row|case|sample|sim|simulation|member|job)[ _.-]?(id|no\.?|nr|num|number|index|#)?"
)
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
        numbered_apart = re.findall(r"\d+", lone) != re.findall(r"\d+", usual)
        if not numbered_apart and SequenceMatcher(None, fold(lone), fold(usual)).ratio() > TYPO_LIKENESS:
            warn(
                f"Input {column.name!r} has {lone!r} only in {name_runs(column.index[column.isin([lone])])}, "
                f"and it is taken as a level of its own. If {usual!r} was meant, correct the cell."
            )


def read_range(column: pd.Series, log: bool) -> Input:
    values = finite_numbers(column, positive=log)
    if is_constant(values):
        return Categorical([values[0]])
    two_valued = len(values) > 2 and bool(((values == values.min()) | (values == values.max())).all())
    return Continuous(values.min(), values.max(), log=log, two_valued=two_valued)


def is_run_id(column: pd.Series) -> bool:
    if len(column) < 3 or not column.is_unique:
        return False
    if column.dtype.kind in "iuf":
        return bool(RUN_ID_NAME.fullmatch(fold(str(column.name))) and (column % 1 == 0).all())
    return holds_levels(column)


def counts_rows(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or len(column) < 8 or not column.is_unique:
        return False
    # Gaps are allowed, since failed runs have been taken out.
    return bool((column % 1 == 0).all() and column.max() - column.min() < 1.5 * len(column))
