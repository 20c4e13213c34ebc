"""How results print, in a terminal and in a notebook."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from html import escape
from typing import NamedTuple

import pandas as pd

LINE_WIDTH = 100
MOST_SHOWN_ROWS = 40


def format_number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:#.3g}".rstrip(".")


def format_percent(share: float) -> str:
    if share < 1e-6:
        return "under 0.0001%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:,.0f}%"


class Heading(str):
    """A paragraph that a notebook shows in bold."""


class Figures(NamedTuple):
    table: pd.DataFrame
    number_format: Callable[[float], str] = format_number

    def written(self, write: Callable[..., str]) -> str:
        return write(self.table, float_format=self.number_format, na_rep="-", max_rows=MOST_SHOWN_ROWS)


type Part = str | Figures  # an empty paragraph is a blank line in a terminal


def as_text(parts: Iterable[Part]) -> str:
    return "\n".join(
        part.written(pd.DataFrame.to_string)
        if isinstance(part, Figures)
        else textwrap.fill(part, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for part in parts
    )


def _as_html(part: Part) -> str:
    if isinstance(part, Figures):
        return part.written(pd.DataFrame.to_html)
    return f"<p><b>{escape(part)}</b></p>" if isinstance(part, Heading) else f"<p>{escape(part)}</p>"


class Shown(ABC):
    """A result that prints as paragraphs and tables."""

    @abstractmethod
    def _parts(self) -> list[Part]: ...

    def __repr__(self) -> str:
        return as_text(self._parts())

    def _repr_html_(self) -> str:
        return "".join(_as_html(part) for part in self._parts() if part)
