"""The two kinds of input, and the one place where their values are checked and scaled."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, require_choice
from lightemu.inputs.columns import as_matrix, fold, name_runs, require_single_values
from lightemu.inputs.tables.units import split_quantity
from lightemu.storage.stored import Stored

type Level = str | int | float | bool

DISTRIBUTIONS = ("uniform", "log-uniform")
FEW_COLUMNS = 16
LARGEST_SINGLE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Continuous(Stored, tag="continuous"):
    """A real input between two bounds.

    Parameters
    ----------
    lower, upper : float
        Finite bounds, with lower < upper.
    log : bool
        Whether the emulator works with its logarithm. The bounds must then be positive.
    two_valued : bool
        Whether it is a switch coded as numbers. It is fitted like any other input, but designs and analyses
        give it only its two bounds, with equal probability.
    distribution : {"uniform", "log-uniform"}, optional
        How designs and analyses spread it over its range. By default it is log-uniform if `log` is set.
    """

    lower: float
    upper: float
    log: bool = False
    two_valued: bool = field(default=False, kw_only=True)
    distribution: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        bounds = (self.lower, self.upper)
        if not all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds) or (
            self.lower >= self.upper
        ):
            raise InputError(f"A continuous input needs finite bounds with lower < upper, not {bounds}.")
        for option in ("log", "two_valued"):
            if not isinstance(value := getattr(self, option), bool | np.bool_):
                raise InputError(f"{option} is {value!r}; give True or False.")
        if self.distribution is None:
            object.__setattr__(self, "distribution", "log-uniform" if self.log else "uniform")
        require_choice("The distribution", self.distribution, DISTRIBUTIONS)
        if (self.log or self.log_uniform) and self.lower <= 0:
            raise InputError(f"A log-scaled input needs a positive lower bound, not {self.lower}.")
        object.__setattr__(self, "lower", float(self.lower))
        object.__setattr__(self, "upper", float(self.upper))

    @property
    def log_uniform(self) -> bool:
        return self.distribution == "log-uniform"

    @property
    def even(self) -> "Continuous":
        """The same input on the scale on which it is uniform."""
        return self if self.log == self.log_uniform else replace(self, log=self.log_uniform)

    def recoded(self, unit: np.ndarray, other: "Continuous") -> np.ndarray:
        """Encoded values, as the same input on another scale encodes them."""
        if other.log == self.log:
            return unit
        with np.errstate(divide="ignore", invalid="ignore"):  # A failed run may hold anything.
            return np.where((unit == 0) | (unit == 1), unit, other.to_unit(self.from_unit(unit)))

    def quantile(self, chances: np.ndarray) -> np.ndarray:
        """Of its distribution, encoded."""
        return self.even.recoded(chances, self)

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
        return self.to_unit(finite_numbers(column.to_frame(), [self.log])[:, 0])

    def decode(self, unit: np.ndarray) -> np.ndarray:
        values = self.from_unit(unit)
        if self.two_valued:  # A simulator may compare a switch for equality.
            return np.where(unit == 0, self.lower, np.where(unit == 1, self.upper, values))
        return values


@dataclass(frozen=True)
class Categorical(Stored, tag="categorical"):
    """An input that takes one of some levels.

    Parameters
    ----------
    levels : iterable of str or numbers
        Distinct values. The first is the baseline of polynomial terms.
    """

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
        alike = [code for code, level in enumerate(self.levels) if spelling(level) == spelling(value)]
        alike = alike or [code for code, level in enumerate(self.levels) if _is_rounding(level, value)]
        alike = alike or [code for code, level in enumerate(self.levels) if _is_amount(level, value)]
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


def _is_rounding(one: Any, other: Any) -> bool:
    """Whether one is the other kept in single precision, where 0.1 is 0.10000000149."""
    return any(
        isinstance(rounded, float | np.floating)
        and isinstance(number := spelling(exact), float)
        and abs(number) <= LARGEST_SINGLE
        and float(np.float32(number)) == float(rounded)
        for rounded, exact in ((one, other), (other, one))
    )


def _is_amount(level: Level, value: Any) -> bool:
    """A table's "5%" is read as the number 5, and may be meant as that level."""
    quantity = split_quantity(str(level))
    return quantity is not None and spelling(quantity[0]) == spelling(value)


def _plain_level(level: Any) -> Any:
    if isinstance(level, pd.Interval):  # as made by pd.cut
        return str(level)
    return level.item() if isinstance(level, np.generic) else level


def finite_numbers(frame: pd.DataFrame, log: Sequence[bool]) -> np.ndarray:
    """Continuous inputs in the user's units: runs by inputs. `log` marks those that must be positive."""
    values = as_matrix(frame, "Correct the cell, or declare the input categorical.")
    _refuse(frame, ~np.isfinite(values), "missing or infinite", "Fill in the value or drop the run.")
    if any(log):
        _refuse(
            frame,
            (values <= 0) & log,
            "log-scaled, but not positive",
            "Correct the value or drop the log scale.",
        )
    return values


def _refuse(frame: pd.DataFrame, wrong: np.ndarray, fault: str, advice: str) -> None:
    if wrong.any():
        at = wrong.any(axis=0).argmax()
        raise InputError(
            f"Input {frame.columns[at]!r} is {fault} in {name_runs(frame.index[wrong[:, at]])}. {advice}"
        )


def spelling(value: Any) -> str | float:
    """What stays of a level when a file changes its letter case or writes 1 as 1.0."""
    text = fold(str(value))
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return text


def extremes(values: np.ndarray) -> np.ndarray:
    """The least and the greatest value of each column. numpy is slow down a few columns stored by rows."""
    values = np.asfortranarray(values) if values[0].size <= FEW_COLUMNS else values
    return np.array([values.min(axis=0), values.max(axis=0)])


def is_constant(values: np.ndarray) -> np.ndarray:
    """Which columns vary by no more than rounding error. Their `extremes` are enough to tell."""
    return np.ptp(values, axis=0) <= 4 * np.finfo(float).eps * np.abs(values).max(axis=0)
