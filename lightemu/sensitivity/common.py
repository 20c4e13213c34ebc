"""What the analyses share: their checks, their number of draws, and the printing of their results."""

import html
import textwrap
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, require_count
from lightemu.inference.convergence import diagnose
from lightemu.models.base import Fit
from lightemu.sensitivity.distributions import Inputs, read_distribution

EXACT_DRAWS, FEWEST_DRAWS, MOST_DRAWS = 1000, 256, 1024
MOST_SHOWN_OUTPUTS, MOST_SHOWN_ROWS = 6, 40


def checked_inputs(fit: Any, distribution: Any) -> Inputs:
    if hasattr(fit, "at"):
        raise InputError("A field is analysed at chosen locations. Pass fit.at(locations).")
    if not isinstance(fit, Fit):
        raise InputError(f"This needs a fitted emulator, not a {type(fit).__name__}. Pass le.fit(X, Y).")
    return read_distribution(fit.runs, distribution)


def draw_count(fit: Fit, draws: int | None, exact: bool) -> int:
    """Draws beyond a trace's effective sample size would add little."""
    if draws is not None:
        require_count("draws", draws, least=2)
        return int(draws)
    if not exact or len(fit.outputs) > 50:
        return FEWEST_DRAWS
    if fit.trace is None:
        return EXACT_DRAWS
    worth = np.clip(np.nan_to_num(fit.convergence.ess_bulk), FEWEST_DRAWS, MOST_DRAWS)
    return int(worth // FEWEST_DRAWS * FEWEST_DRAWS)


def require_room(subject: str, values: int, most: int, advice: str) -> None:
    if values > most:
        raise InputError(
            f"{subject} would hold {values:,} values, over the limit of {most:,}. "
            f"{advice}, or fit a part of the outputs."
        )


def output_position(outputs: tuple[str, ...], output: str) -> int:
    if output not in outputs:
        raise InputError(f"There is no output {output!r}. Choose from {listing(outputs)}.")
    return outputs.index(output)


def as_text(title: str, table: pd.DataFrame, notes: list[str]) -> str:
    text = table.to_string(float_format="{:.4g}".format, na_rep="-", max_rows=MOST_SHOWN_ROWS)
    return "\n".join([title, text, *(textwrap.fill(note, 100, subsequent_indent="  ") for note in notes)])


class Shown(ABC):
    """A result that prints as a title, a table and notes."""

    @abstractmethod
    def _preview(self) -> tuple[str, pd.DataFrame, list[str]]: ...

    def __repr__(self) -> str:
        return as_text(*self._preview())

    def _repr_html_(self) -> str:
        title, table, notes = self._preview()
        text = table.to_html(float_format="{:.4g}".format, na_rep="-", max_rows=MOST_SHOWN_ROWS)
        return f"<p><b>{html.escape(title)}</b></p>{text}<p>{'<br>'.join(map(html.escape, notes))}</p>"


def draw_diagnostics(draws: np.ndarray, names: pd.Index, fit: Fit) -> pd.DataFrame:
    """R-hat, ESS and the Monte Carlo error of the posterior mean, for draws by quantities.

    The draws of a sampled fit are in the order of its chains.
    """
    table = pd.DataFrame(
        {"r_hat": np.nan, "ess_bulk": float(len(draws)), "ess_tail": float(len(draws))}, names
    )
    if fit.trace is not None:
        parts = np.array_split(np.nan_to_num(draws), fit.trace["posterior"].sizes["chain"])
        table = diagnose(np.array([part[: len(parts[-1])] for part in parts]), names, may_rest=True)
    table["mcse"] = draws.std(axis=0) / np.sqrt(table["ess_bulk"])
    table.loc[np.isnan(draws[0])] = np.nan
    return table
