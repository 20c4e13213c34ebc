"""The times that outputs belong to: given, or read off the outputs' names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightemu.errors import InputError, listing

SAME_TIME = 1e-9  # as a share of the range of the times
# A hyphen straight after a word, as in day-2, is not a minus sign.
NUMBER = re.compile(r"((?:(?<![^\W_])-)?\d+(?:\.\d+)?)")


def check_times(times: Any) -> tuple[float, ...]:
    try:
        values = np.atleast_1d(times)
    except ValueError:
        values = np.empty(0)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise InputError(
            f"The times are {times!r}; give a list of finite numbers such as [2, 3, 4]. "
            "Turn dates into days or years first."
        )
    ordered = np.sort(values.astype(float))
    repeated = np.unique(ordered[1:][np.diff(ordered) <= SAME_TIME * np.ptp(ordered)])
    if len(repeated):
        raise InputError(f"Time {listing(map(_written, repeated))} is repeated. Give each time once.")
    return tuple(values.astype(float).tolist())


def output_times(outputs: Sequence[str], times: Sequence[float] | None) -> np.ndarray:
    """The time of each output."""
    if times is None:
        pattern = _read_names(outputs)
        if pattern is None:
            raise InputError(
                f"The times cannot be read off the outputs {listing(outputs, 6)}, whose names must differ "
                "in one number only, as day2 and day3 do. Give one time for each: TimeInputGP(times=[...])."
            )
        return np.array(check_times(pattern[1]))
    if len(times) != len(outputs):
        raise InputError(
            f"There are {len(times)} times for {len(outputs)} outputs ({listing(outputs, 6)}). "
            "Give one time for each output, in the same order."
        )
    return np.array(times)


def name_times(wanted: np.ndarray, outputs: Sequence[str], times: np.ndarray) -> list[str]:
    """Names in the style of the outputs' if those state their times, such as day2.5, and else time=2.5."""
    pattern = _read_names(outputs)
    before, _, after = pattern if pattern and np.array_equal(pattern[1], times) else ("time=", [], "")
    return [before + _written(time) + after for time in wanted]


def _written(time: float) -> str:
    return f"{time:.15g}"


def _read_names(outputs: Sequence[str]) -> tuple[str, list[float], str] | None:
    """The text before the one number in which the names differ, its values, and the text after it."""
    split = [NUMBER.split(str(name)) for name in outputs]
    first = split[0]
    if len(first) == 1 or any(len(parts) != len(first) for parts in split):
        return None
    differing = [place for place, text in enumerate(first) if any(parts[place] != text for parts in split)]
    place, *others = differing or [len(first) - 2]
    if others or place % 2 == 0:
        return None
    return "".join(first[:place]), [float(parts[place]) for parts in split], "".join(first[place + 1 :])
