"""Whether a censored regression has a proper posterior, and the least that makes it so."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg

from lightemu.errors import InputError, listing
from lightemu.inference.censored.regression import CensoredData, CensoredRegression, grow_triangle
from lightemu.inference.conjugate.priors import ALIASED
from lightemu.inference.conjugate.update import FEWEST_DF, PriorRows
from lightemu.numerics.linalg import squared_norms

LEAST_NOISE = 1e-5  # as a share of the output's range
PRIOR_RANGES = 2.5  # the prior sd along a direction that only censored values inform


def require_limits(lower: Any, upper: Any) -> tuple[float, float]:
    """The limits as numbers, infinite where there is none."""
    for name, limit in (("lower", lower), ("upper", upper)):
        if limit is not None and (
            isinstance(limit, bool) or not isinstance(limit, Real) or math.isnan(limit)
        ):
            raise InputError(f"The {name} limit is {limit!r}; give a number, or None for no limit.")
    limits = -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)
    if not limits[0] < limits[1]:
        raise InputError(f"The lower limit, {lower}, is not below the upper, {upper}. Change one of them.")
    return limits


def _free_directions(triangle: np.ndarray) -> np.ndarray:
    """Orthonormal columns along which β can move without changing any of these rows."""
    lengths = np.sqrt(squared_norms(triangle[:, :-1]))
    lengths[lengths == 0] = 1
    free = linalg.null_space(triangle[:, :-1] / lengths, ALIASED) / lengths[:, None]
    return np.linalg.qr(free)[0]


def _involved(directions: np.ndarray, names: Sequence[str]) -> list[str]:
    return np.array(names)[np.abs(directions).max(axis=1, initial=0) > 1e-6].tolist()


def only_censored_inform(data: CensoredData, names: Sequence[str]) -> list[str]:
    """The regressors that the uncensored values cannot tell apart."""
    return _involved(_free_directions(data.uncensored_triangle), names)


def _require_identified(regression: CensoredRegression, names: Sequence[str]) -> np.ndarray:
    """The directions that neither the prior nor an uncensored value holds."""
    if (runs := len(regression.data.y)) < (flat := regression.prior.flat_count):
        raise InputError(
            f"{flat} coefficients need at least {flat + FEWEST_DF} uncensored values, but there are only "
            f"{runs} runs. Add runs, use fewer terms, or give a proper prior."
        )
    if not regression.data.uncensored_count:
        raise InputError(
            "Every value is censored, so there is nothing to fit. Check the limits, or leave the output out."
        )
    free = _free_directions(regression.triangle)
    if free.size:
        whole = grow_triangle(regression.triangle, regression.data.censored_rows())
        if aliased := _involved(_free_directions(whole), names):
            raise InputError(
                f"Terms {listing(aliased)} are aliased: these runs cannot tell them apart. "
                "Drop such terms, or add runs that separate them."
            )
    return free


def require_proper(regression: CensoredRegression, names: Sequence[str]) -> None:
    if loose := _involved(_require_identified(regression, names), names):
        raise InputError(
            f"Only censored values inform {listing(loose)}, so a flat prior may leave no proper posterior. "
            "Give those coefficients a proper prior, or use Tobit's default."
        )
    data, needed = regression.data, regression.prior.fewest_runs()
    if data.uncensored_count < needed:
        raise InputError(
            f"{data.width - 1} coefficient(s) need at least {needed} uncensored values under this prior, but "
            f"there are {data.uncensored_count}. Add runs, use fewer terms, or give a proper prior."
        )
    if abs(regression.triangle[-1, -1]) <= ALIASED * np.linalg.norm(regression.triangle[:, -1]):
        raise InputError(
            "The uncensored values are fitted exactly, so sigma has no proper posterior. "
            "Give a prior with a scale, or use Tobit's default."
        )


def _span(data: CensoredData) -> float:
    return float(np.ptp(data.y)) or 1.0


def noise_floor(data: CensoredData) -> float:
    """The least root sum of squared residuals that is believed."""
    return LEAST_NOISE * _span(data) * math.sqrt(data.uncensored_count)


def weak_prior(data: CensoredData, names: Sequence[str]) -> PriorRows:
    """Flat on β and log σ, except where the posterior would then be improper."""
    prior = PriorRows.flat(data.width - 1, 1)
    free = _require_identified(CensoredRegression(data, prior), names)
    span, triangle = _span(data), data.uncensored_triangle
    held = np.vstack([triangle, np.c_[free.T, np.zeros(free.shape[1])]])
    residual = abs(grow_triangle(held[:0], [held])[-1, -1])
    floor = noise_floor(data)
    if residual < floor:
        prior = replace(prior, scale_root=np.array([[floor]]))
    # The conjugate prior is in units of σ, for which the uncensored values' residual sd stands in.
    noise = max(residual, floor) / math.sqrt(max(1, data.uncensored_count - len(free) + free.shape[1]))
    root = free.T / (PRIOR_RANGES * max(1.0, span / noise))
    return replace(prior, precision_root=root, target=np.zeros((len(root), 1)))
