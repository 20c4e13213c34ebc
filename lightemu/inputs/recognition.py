"""What kind of input a column holds, read off its values."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, warn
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
from lightemu.inputs.tables.numbers import is_value
from lightemu.inputs.tables.summaries import labelled_foot
from lightemu.inputs.tables.units import shared_unit, split_quantity

_NUMBERED = r"[ _.-]?(id|no\.?|nr|num|number|index|idx|#)?"
_REPEAT = r"trial|reali[sz]ation|rep|replicate|replication|repeat|repetition"
RUN_ID_NAME = re.compile(
    r"|id|index|unnamed: \d+|#|no\.?|%?(eval|mcmc)[ _.-]?id|"
    rf"(run|row|case|sample|sim|simulation|member|job|{_REPEAT}){_NUMBERED}"
)
REPEAT_NAME = re.compile(rf"({_REPEAT})[ _.-]?(id|no\.?|nr|index|idx|#)|trial|reali[sz]ation|rep|replicate")
# A simulator's input may go by these names too, so they mark a counter only if the values count the rows.
COUNTER_NAME = re.compile(
    r"(n|i)?[ _]?(iter|iteration|it|step|eval|evaluation|experiment|exp|draw|task|trial|run|counter|idx|obs"
    rf"|ensemble|ens|record|serial|seq|sequence){_NUMBERED}|.*[ _.-]id"
)
SEED_NAME = re.compile(
    r"((p?rng|random|rand|rnd|np|numpy|torch|mc|sim|run|noise|master|base|i)[ _.-]?)*seed"
    r"[ _.-]?(\d+|id|no\.?|number|value|used)?|(p?rng|random)[ _.-]?(state|key)|p?rng"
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


def read_ranges(
    frame: pd.DataFrame, log: Collection[str], may_be_row_numbers: Collection[str]
) -> dict[str, Input]:
    """An input for each column of numbers. A constant one has a single level."""
    names = frame.columns.tolist()
    values = finite_numbers(frame, [name in log for name in names])
    ends = extremes(values)
    (lower, upper), constant = ends, is_constant(ends)
    two_valued = ((values == lower) | (values == upper)).all(axis=0) & (len(values) > 2)
    for at in np.flatnonzero(_is_whole(values)):
        name, whole = names[at], values[:, at]
        if name in may_be_row_numbers and (_counts_rows(whole) or _ascends_as_a_counter(name, whole)):
            warn(f"Column {name!r} is used as an input, but looks like a row number. If so, drop it.")
    return {
        name: Categorical([values[0, at]])
        if constant[at]
        else Continuous(lower[at], upper[at], log=name in log, two_valued=bool(two_valued[at]))
        for at, name in enumerate(names)
    }


def refuse_quantities(column: pd.Series) -> None:
    """Text such as `45%` would otherwise be taken for levels or ids."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    cells = [str(cell).strip() for cell in column.dropna().unique()]
    values = list(filter(is_value, cells))
    if 2 * len(values) > len(cells) and (unit := shared_unit(values, column.name)):
        example = next(filter(split_quantity, values))
        words = [cell for cell in cells if not is_value(cell)]
        raise InputError(
            f"Column {column.name!r} holds text with the unit {unit!r}, such as {example!r}"
            f"{f', and also {listing(words)}' if words else ''}. Give numbers without the {unit!r}, "
            "or declare the input categorical."
        )


def refuse_summary_rows(frame: pd.DataFrame) -> None:
    if (foot := labelled_foot(frame)) and foot.is_summary:
        raise InputError(
            f"The table ends with {len(foot.labels)} row(s) labelled {listing(foot.labels)}: a summary, "
            "not runs. Drop them from the inputs and the outputs."
        )


def bookkeeping_role(column: pd.Series, frame: pd.DataFrame) -> str | None:
    """What a column of `frame` looks like, if it only keeps track of the runs."""
    if len(column) < 3:
        return None
    if column.dtype.kind not in "iuf":
        return "a run id" if column.is_unique and holds_levels(column) else None
    name = fold(str(column.name))
    if not any(names.fullmatch(name) for names in (RUN_ID_NAME, COUNTER_NAME, SEED_NAME)):
        return None
    values = as_numbers(column)
    if not _is_whole(values) or column.nunique() == 1:
        return None
    if RUN_ID_NAME.fullmatch(name) and column.is_unique:
        return "a run id"
    if frame.drop(columns=column.name).nunique().max() <= 1:  # It is all that varies.
        return None
    if SEED_NAME.fullmatch(name):
        return "a random seed"
    is_counter = _ascends_as_a_counter(name, values) and _is_dense(values)
    numbers_repeats = REPEAT_NAME.fullmatch(name) and _is_dense(np.unique(values))
    return "a run counter" if is_counter or numbers_repeats else None


def _ascends_as_a_counter(name: str, whole: np.ndarray) -> bool:
    named = COUNTER_NAME.fullmatch(fold(name))
    return bool(named and len(whole) > 2 and (whole[1:] > whole[:-1]).all())


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.floor(values)).all(axis=0)


def _is_dense(whole: np.ndarray) -> bool:
    # Gaps are allowed, since failed runs have been taken out.
    return bool(np.ptp(whole) < 1.5 * len(whole))


def _counts_rows(whole: np.ndarray) -> bool:
    return len(whole) >= 8 and _is_dense(whole) and len(np.unique(whole)) == len(whole)
