"""Numbers that a simulator writes in place of results, such as -999.

A code was written, not computed, and the outputs could not have reached it. So a value is suspected if it
fills a run and is customary, repeated or round, and is a code if the other runs leave it almost no chance.
Floors and caps are written too, but the other runs lead up to them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from lightemu.inputs.columns import as_array

DECLARED = "failure_codes"  # the key in a table's `attrs`
NETCDF_FILL = 9.969209968386869e36  # in values never written; xarray masks it only if the file declares it
LEAST_CHANCE = 0.01
# How many times larger than the other values a code is. Only a customary one is unlikely to be a real jump.
CUSTOMARY_RATIO, OTHER_RATIO = 3, 1000
FINEST_STEP = 1e-6
AMBIGUOUS = -1  # a customary code, but also a common floor and label
PILED_SHARE = 0.2

type Limit = float | Mapping[str, float | None] | None  # for all outputs, or by name


@cache
def customary_codes() -> frozenset[float]:
    """What programmers choose: -1, rows of one digit, huge powers of ten, and the limits of number types."""
    rows = [digit * count for digit in "789" for count in range(3, 11)]
    sizes = [
        *map(float, ["99", "998", "9998", "999.25", *rows]),
        *(float(f"{'9' * whole}.{'9' * decimals}") for whole in range(2, 8) for decimals in range(1, 5)),
        *(float(f"{lead}e{power}") for lead in (1, 9.9, 9.99, 9.999) for power in range(9, 38)),
        1e38,
        *(2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)),
        NETCDF_FILL,
        float(np.finfo(np.float32).max),
    ]
    codes = np.array([-1, -9, -1e3, -1e4, -1e5, -1e6, *sizes, *np.negative(sizes)])
    # Each may have been kept in single precision, and then printed with fewer digits.
    singles = codes.astype(np.float32).tolist()
    printed = [
        float(f"{code:.{digits}g}") for code in singles for digits in range(3 if abs(code) > 1e30 else 7, 11)
    ]
    return frozenset([*codes.tolist(), *singles, *printed])


def coded_values(
    y: np.ndarray, attrs: Mapping[Any, Any], known: np.ndarray | None = None, limits: Sequence[Limit] = ()
) -> np.ndarray:
    """Which values are the codes that a table's `attrs` declare or, if they do not, those that are found."""
    if DECLARED not in attrs:
        return find_coded(y, known, limits)
    codes = as_array(f"Y.attrs[{DECLARED!r}]", attrs[DECLARED]).ravel()
    with np.errstate(over="ignore"):
        return np.isin(y, [*codes, *codes.astype(np.float32)]) & np.isfinite(y)


def limit_values(limits: Sequence[Limit]) -> list[float]:
    given = (limit.values() if isinstance(limit, Mapping) else [limit] for limit in limits)
    values = np.array([value for each in given for value in each if value is not None], dtype=float)
    with np.errstate(over="ignore"):
        return [*values.tolist(), *values.astype(np.float32).tolist()]


def has_doubtful_floor(y: np.ndarray) -> bool:
    """Whether many runs of a lone output are at -1, and the others come near it but are never negative."""
    if y.shape[1] > 1 or (y == AMBIGUOUS).mean() <= PILED_SHARE or not len(others := y[y > AMBIGUOUS]):
        return False
    return bool(others.min() >= 0 and others.min() - AMBIGUOUS < np.quantile(others, 0.25) - others.min())


def find_coded(y: np.ndarray, known: np.ndarray | None = None, limits: Sequence[Limit] = ()) -> np.ndarray:
    """Which values of `y`, runs by outputs, are failure codes.

    `known` holds further, good runs, and `limits` the values at which outputs are declared to be cut off.
    """
    coded = _coded_runs(y, known, limits)
    # A run with NaN in some outputs may have a code in all the rest.
    if coded.any() and (gaps := ~np.isfinite(y)).any():
        holds = np.isin(y, y[coded])
        coded |= holds & (holds | gaps).all(axis=1, keepdims=True)
    return coded | _coded_outputs(np.where(coded, np.nan, y) if coded.any() else y, known, limits)


def _coded_outputs(y: np.ndarray, known: np.ndarray | None, limits: Sequence[Limit]) -> np.ndarray:
    """Codes in single outputs. No other output vouches for them, so only customary ones count."""
    coded = np.zeros(y.shape, dtype=bool)
    codes = np.setdiff1d(list(customary_codes()), [AMBIGUOUS, *limit_values(limits)])
    if y.shape[1] == 1:  # Its codes fill their runs.
        return coded
    ends = [end.reduce(y, axis=0, where=np.isfinite(y), initial=np.nan) for end in (np.fmin, np.fmax)]
    for output in np.flatnonzero(np.isin(ends, codes).any(axis=0)):
        own, good = y[:, output], np.empty(0) if known is None else known[:, output]
        suspects = np.setdiff1d(own[np.isin(own, codes)], good)
        others = np.r_[own[~np.isin(own, suspects)], good]
        for value in suspects.tolist():
            chance = _chance(value, (own == value).sum(), others[np.isfinite(others)], True)
            coded[:, output] |= (own == value) & (chance < LEAST_CHANCE)
    return coded


def _coded_runs(y: np.ndarray, known: np.ndarray | None, limits: Sequence[Limit]) -> np.ndarray:
    """Codes that fill some run, wherever they stand in the runs that have no NaN."""
    coded, complete = np.zeros(y.shape, dtype=bool), np.isfinite(y).all(axis=1)
    pooled = y if complete.all() else y[complete]
    pooled = pooled if known is None else np.vstack([pooled, known[~np.isnan(known).any(axis=1)]])
    # A constant output may be written whether or not the run failed.
    varying = (pooled != pooled[:1]).any(axis=0)
    if not (varying.any() and complete.any()):
        return coded
    pooled, count = pooled if varying.all() else pooled[:, varying], complete.sum()
    filled = _filled_runs(pooled[:count])
    results = [*limit_values(limits), *([AMBIGUOUS] if has_doubtful_floor(pooled) else [])]
    values = np.setdiff1d(pooled[filled], results)
    customary = [value for value in values.tolist() if value in customary_codes()]
    # Of the rest, only the two ends can be far from all others.
    rest = np.setdiff1d(values, [0, *customary]).tolist()
    for value in {*customary, *rest[:1], *rest[-1:]}:
        holds = pooled == value
        is_written = value in customary or holds.sum() > 1 or float(f"{value:.0e}") == value
        if is_written and not holds[count:].all(axis=1).any():
            cells = _coded_cells(value, pooled, filled, customary)[:count]
            coded[np.ix_(complete, varying)] |= cells
    return coded


def _filled_runs(y: np.ndarray) -> np.ndarray:
    """The positions of the runs with one value throughout, or with nothing but customary codes."""
    is_filled = (y == y[:, :1]).all(axis=1)
    begun = np.isin(y[:, 0], list(customary_codes()))
    is_filled[begun] |= np.isin(y[begun], list(customary_codes())).all(axis=1)
    return np.flatnonzero(is_filled & (y[:, 0] != 0))


def _coded_cells(value: float, y: np.ndarray, filled: np.ndarray, customary: list[float]) -> np.ndarray:
    """Where `value` stands as a code. One output that cannot reach it is enough to tell."""
    holds, cells = y == value, np.zeros(y.shape, dtype=bool)
    # Two codes would vouch for each other, so the others are set aside, unless they may well be results.
    others = ~holds & ~np.isin(y, [code for code in customary if code != AMBIGUOUS])

    def is_beyond(output: np.intp) -> bool:
        rest = y[others[:, output], output]
        return _chance(value, holds[:, output].sum(), rest, value in customary) < LEAST_CHANCE

    cells[filled] = holds[filled]
    if not any(map(is_beyond, np.flatnonzero(cells.any(axis=0)))):
        return np.zeros_like(cells)
    # In a run that has other values too, it is a partial failure, an ordinary value, or a real limit.
    for output in np.flatnonzero((holds & ~cells).any(axis=0)):
        if value != AMBIGUOUS and is_beyond(output):
            cells[:, output] = holds[:, output]
        elif value in (y[:, output].min(), y[:, output].max()):
            return np.zeros_like(cells)
    return cells


def _chance(value: float, count: int, others: np.ndarray, is_customary: bool) -> float:
    """That an output with these other values would give `value` in `count` runs."""
    if not len(others) or others.min() == others.max() or others.min() < value < others.max():
        return 1.0
    sizes, size = np.log(np.abs(others[others != 0])), math.log(abs(value))
    if not is_customary:
        return _tail_chance(size, sizes, OTHER_RATIO)
    chances = [_tail_chance(size, sizes, CUSTOMARY_RATIO)]
    nearest = (others * np.sign(value)).max()
    if nearest > abs(value):  # as with 9999 among pressures in pascals
        chances.append(_tail_chance(-size, -sizes, CUSTOMARY_RATIO))
    # No real limit lies just across zero from all other values, or at the likes of -999.
    elif nearest <= 0 or (value < AMBIGUOUS and CUSTOMARY_RATIO * nearest < abs(value)):
        chances.append(_landing_chance(abs(value), count, others * np.sign(value)))
    return min(chances)


def _tail_chance(size: float, sizes: np.ndarray, least_ratio: float) -> float:
    """Of so large a step up in log size, if the largest values follow a power law of unknown power."""
    gap = size - sizes.max()
    if gap <= math.log(least_ratio):
        return 1.0
    tail = np.sort(sizes)[-math.isqrt(len(sizes)) - 2 :]
    # The excesses are exponential. The prior is one excess of 1, so that ties do not make the tail vanish.
    return (1 + gap / (1 + (tail - tail[0]).sum())) ** -len(tail)


def _landing_chance(value: float, count: int, others: np.ndarray) -> float:
    """That rounding puts `count` runs on one `value` above the others, as it may with whole numbers."""
    from scipy.special import gammainc

    steps = np.round(np.clip(others, -1e12, 1e12) / FINEST_STEP).astype(np.int64)
    step = FINEST_STEP * np.gcd.reduce(steps - steps[0])
    if value - others.max() < 1.5 * step:
        return 1.0
    # The density of the nearest values falls off as the square of the distance.
    near = others[others >= np.sort(others)[-min(max(math.isqrt(len(others)), count), len(others))]]
    reach = value - near.min()
    return float(gammainc(count, len(near) * (step / reach) * (np.ptp(near) + step) / reach))
