"""Which outputs and inputs a picture has room for, and the note that says so."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.reporting.plots.canvas import MOST_PANELS, spread

type Names = str | Iterable[str] | None


def named(available: Iterable[str], wanted: Names, noun: str = "output") -> list[str]:
    available = list(available)
    if wanted is None:
        return available
    several: Any = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else wanted
    names = list(dict.fromkeys(map(str, several)))
    unknown = [name for name in names if name not in available]
    if unknown or not names:
        fault = f"There is no {noun} {listing(unknown)} to draw" if unknown else f"No {noun} is named"
        raise InputError(f"{fault}; choose from {listing(available, 20)}.")
    return names


def some_outputs(
    available: Sequence[str], wanted: Names, most: int = MOST_PANELS, varying: Any = None
) -> tuple[list[str], str]:
    """Those asked for, or else an even spread of those that are `varying`."""
    if wanted is not None:
        names, most = named(available, wanted), max(most, MOST_PANELS)
    elif varying is not None and np.any(varying):
        names = [name for name, varies in zip(available, varying, strict=True) if varies]
    else:
        names = list(available)
    if len(names) > most:
        total = len(available if wanted is None else names)
        return [names[at] for at in spread(len(names), most)], f"a spread of {most} of {total:,} outputs"
    left_out = len(available) - len(names) if wanted is None else 0
    return names, f"{left_out} constant or exact output(s) left out" if left_out else ""


def leading_inputs(importance: pd.Series, wanted: Names, most: int, quality: str) -> tuple[list[str], str]:
    """Those asked for, or else the most important first."""
    if wanted is not None:
        return named(importance.index, wanted, "input"), ""
    names = list(importance.sort_values(ascending=False, kind="stable").index[:most])
    return names, f"the {most} of {len(importance)} inputs {quality}" if len(importance) > most else ""
