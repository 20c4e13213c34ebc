"""Input spaces, and the one place where input values are checked and scaled."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import (
    Table,
    as_frame,
    as_numbers,
    fold,
    name_runs,
    require_single_values,
    select_columns,
)

type Level = str | int | float | bool

RUN_ID_NAME = re.compile(
    r"|id|index|unnamed: \d+|#|no\.?|"
    r"(run|row|case|sample|sim|simulation|member|job)[ _.-]?(id|no\.?|nr|num|number|index|#)?"
)
MOST_NUMERIC_TEXT_LEVELS = 10
TYPO_LIKENESS = 0.8


@dataclass(frozen=True)
class Continuous:
    """A real input between two bounds. With `log=True` the emulator works with its logarithm.

    A `two_valued` input is a switch coded as numbers. It is fitted like any other, but designs and analyses
    give it only its two bounds, with equal probability.
    """

    lower: float
    upper: float
    log: bool = False
    two_valued: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        bounds = (self.lower, self.upper)
        if not all(isinstance(bound, Real) and np.isfinite(bound) for bound in bounds) or (
            self.lower >= self.upper
        ):
            raise InputError(f"A continuous input needs finite bounds with lower < upper, not {bounds}.")
        for option in ("log", "two_valued"):
            if not isinstance(value := getattr(self, option), bool | np.bool_):
                raise InputError(f"{option} is {value!r}; give True or False.")
        if self.log and self.lower <= 0:
            raise InputError(f"A log-scaled input needs a positive lower bound, not {self.lower}.")
        object.__setattr__(self, "lower", float(self.lower))
        object.__setattr__(self, "upper", float(self.upper))

    @property
    def span(self) -> tuple[float, float]:
        """The start and the width of the range, after any logarithm."""
        start, end = np.log([self.lower, self.upper]) if self.log else (self.lower, self.upper)
        return start, end - start

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        start, width = self.span
        return ((np.log(values) if self.log else values) - start) / width

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        start, width = self.span
        values = start + width * np.asarray(unit)
        return np.exp(values) if self.log else values

    def encode(self, column: pd.Series) -> np.ndarray:
        return self.to_unit(_finite_numbers(column, positive=self.log))

    def decode(self, unit: np.ndarray) -> np.ndarray:
        values = self.from_unit(unit)
        if self.two_valued:  # A simulator may compare a switch for equality.
            return np.where(unit == 0, self.lower, np.where(unit == 1, self.upper, values))
        return values


@dataclass(frozen=True)
class Categorical:
    """An input that takes one of some levels. The first is the baseline of polynomial terms."""

    levels: tuple[Level, ...]

    def __init__(self, levels: Iterable[Any]) -> None:
        if isinstance(levels, set | frozenset):
            levels = sorted(levels, key=str)  # A set's order, and so the baseline, differs between processes.
        plain = tuple(map(_plain_level, levels)) if np.iterable(levels) else ()
        usable = all(isinstance(level, str | int | float) and level == level for level in plain)
        if isinstance(levels, str) or not plain or not usable or len(set(plain)) < len(plain):
            raise InputError(f"Levels must be a list of distinct words or numbers, not {levels!r}.")
        object.__setattr__(self, "levels", plain)

    def code(self, value: Any) -> int:
        """The position of a level, or -1. Letter case counts only where it tells levels apart."""
        if value in self.levels:
            return self.levels.index(value)
        alike = [code for code, level in enumerate(self.levels) if _spelling(level) == _spelling(value)]
        return alike[0] if len(alike) == 1 else -1

    def encode(self, column: pd.Series) -> np.ndarray:
        require_single_values(column)
        positions, values = pd.factorize(column)
        # Missing cells have position -1, which picks the code appended last.
        codes = np.array([*map(self.code, values), -1])[positions]
        unknown = column[codes < 0]
        if len(unknown):
            shown = ["(missing)" if pd.isna(value) else value for value in unknown.unique()]
            raise InputError(
                f"Input {column.name!r} has {listing(shown)} in {name_runs(unknown.index)}, "
                f"but its known levels are {listing(self.levels, 20)}. Use one of those."
            )
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return pd.Series(self.levels).to_numpy()[np.asarray(codes).astype(int)]


type Input = Continuous | Categorical


class Space(Mapping[str, Input]):
    """The inputs of a simulator, by name and in order."""

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        if not isinstance(inputs, Mapping) or not inputs:
            raise InputError("A space needs at least one input, as in Space({'speed': Continuous(0, 1)}).")
        wrong = [name for name, kind in inputs.items() if not isinstance(kind, Continuous | Categorical)]
        if wrong:
            raise InputError(f"Declare input {listing(wrong)} with Continuous(...) or Categorical([...]).")
        self._inputs = {str(name): kind for name, kind in inputs.items()}
        if len(self._inputs) < len(inputs):
            raise InputError(
                f"The inputs {listing(inputs, 20)} do not have distinct names as text. Rename them."
            )

    def __getitem__(self, name: str) -> Input:
        return self._inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)

    def __repr__(self) -> str:
        return f"Space({self._inputs!r})"

    @property
    def continuous(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.items() if isinstance(kind, Continuous))

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.items() if isinstance(kind, Categorical))

    @property
    def level_counts(self) -> np.ndarray:
        """The number of levels of each input; 0 for a continuous one."""
        return np.array([len(kind.levels) if isinstance(kind, Categorical) else 0 for kind in self.values()])

    @property
    def combinations(self) -> int:
        """How many combinations of levels there are; 1 without categorical inputs."""
        return math.prod(filter(None, self.level_counts.tolist()))

    @property
    def two_valued(self) -> np.ndarray:
        """Which inputs are numbers that take only their two bounds."""
        return np.array([isinstance(kind, Continuous) and kind.two_valued for kind in self.values()])

    def from_cube(self, cube: np.ndarray) -> np.ndarray:
        """Encoded points from points of the unit cube, where each level or value owns an equal slice."""
        counts = self.level_counts + 2 * self.two_valued
        return np.where(counts > 0, np.minimum(np.floor(cube * counts), counts - 1), cube)

    def encode(self, table: Table) -> np.ndarray:
        """Points by inputs: continuous inputs on [0, 1], categorical ones as level codes."""
        frame = select_columns(as_frame(table, "x", list(self)), list(self))
        encoded = np.empty(frame.shape)
        for position, (name, kind) in enumerate(self.items()):
            encoded[:, position] = kind.encode(frame[name])
        return encoded

    def decode(self, encoded: np.ndarray) -> pd.DataFrame:
        columns = zip(self.items(), encoded.T, strict=True)
        return pd.DataFrame({name: kind.decode(column) for (name, kind), column in columns})

    @classmethod
    def from_data(cls, table: Table, categorical: Collection[str] = (), log: Collection[str] = ()) -> "Space":
        """Read a space off the runs: text, boolean and categorical columns are categorical inputs.

        Run ids are left out with a warning. A column with one value becomes a single level, and
        a numeric one that repeats two values is `two_valued`.
        """
        frame = as_frame(table, "x")
        if frame.empty:
            raise InputError(
                "There are no runs or no inputs to read a space from. Give at least one of each."
            )
        categorical, log = _named_columns(frame, categorical), _named_columns(frame, log)
        if both := [name for name in log if name in categorical]:
            raise InputError(f"Input {listing(both)} cannot be both categorical and log-scaled. Choose one.")
        inputs: dict[str, Input] = {}
        for name, column in frame.infer_objects().items():
            require_single_values(column)
            if name not in (*categorical, *log) and frame.shape[1] > 1 and _is_run_id(column):
                warn(f"Column {name!r} looks like a run id and is not used. Declare a space to use it.")
            elif name in categorical or (name not in log and _holds_levels(column)):
                inputs[name] = _read_levels(column)
            else:
                inputs[name] = _read_range(column, log=name in log)
                if frame.shape[1] > 1 and _counts_rows(column):
                    warn(f"Column {name!r} is used as an input, but looks like a row number. If so, drop it.")
        return cls(inputs)


def _plain_level(level: Any) -> Any:
    if isinstance(level, pd.Interval):  # as made by pd.cut
        return str(level)
    return level.item() if isinstance(level, np.generic) else level


def _named_columns(frame: pd.DataFrame, names: Collection[str]) -> list[str]:
    """The columns that one name or several refer to, as the table spells them."""
    wanted = [str(name) for name in ([names] if isinstance(names, str) or not np.iterable(names) else names)]
    select_columns(frame, wanted)
    spellings = {fold(column): column for column in frame.columns}
    return [name if name in frame.columns else spellings[fold(name)] for name in wanted]


def _finite_numbers(column: pd.Series, positive: bool) -> np.ndarray:
    values = as_numbers(column, "Correct the cell, or declare the input categorical.")
    unusable = ~np.isfinite(values)
    if unusable.any():
        raise InputError(
            f"Input {column.name!r} is missing or infinite in {name_runs(column.index[unusable])}. "
            "Fill in the value or drop the run."
        )
    if positive and (values <= 0).any():
        raise InputError(
            f"Input {column.name!r} is log-scaled, but not positive in "
            f"{name_runs(column.index[values <= 0])}. Correct the value or drop the log scale."
        )
    return values


def _spelling(value: Any) -> str | float:
    """What stays of a level when a file changes its letter case or writes 1 as 1.0."""
    text = fold(str(value))
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return text


def _holds_levels(column: pd.Series) -> bool:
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


def _read_levels(column: pd.Series) -> Categorical:
    counts = column.value_counts()
    if counts.sum() == 0:
        raise InputError(f"Input {column.name!r} is empty. Fill it in or drop the column.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Categorical(column.cat.categories)
    commonest: dict[str | float, Any] = {}
    for value in counts.index:
        kept = commonest.setdefault(_spelling(value), value)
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


def _read_range(column: pd.Series, log: bool) -> Input:
    values = _finite_numbers(column, positive=log)
    if is_constant(values):
        return Categorical([values[0]])
    two_valued = len(values) > 2 and bool(((values == values.min()) | (values == values.max())).all())
    return Continuous(values.min(), values.max(), log=log, two_valued=two_valued)


def is_constant(values: np.ndarray) -> np.ndarray:
    """Which columns vary by no more than rounding error."""
    return np.ptp(values, axis=0) <= 4 * np.finfo(float).eps * np.abs(values).max(axis=0)


def _is_run_id(column: pd.Series) -> bool:
    if len(column) < 3 or not column.is_unique:
        return False
    if column.dtype.kind in "iuf":
        return bool(RUN_ID_NAME.fullmatch(fold(str(column.name))) and (column % 1 == 0).all())
    return _holds_levels(column)


def _counts_rows(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or len(column) < 8 or not column.is_unique:
        return False
    # Gaps are allowed, since failed runs have been taken out.
    return bool((column % 1 == 0).all() and column.max() - column.min() < 1.5 * len(column))
