"""Compiled loops over pairs of points, for product, radial and ANOVA kernels.

Coordinates come as inputs by points and already scaled, so a pair's distance u is one subtraction.
Each factor of the product is polynomial(u)·exp(−exponent(u)), so a pair needs one exponential.
Categorical inputs add an entry of their table to the exponent.
"""

import numpy as np

from lightemu.numerics.compiled import compiled, compiled_inline, compiled_inline_sum, compiled_sum
from lightemu.numerics.elementary import decay

MATERN52, MATERN32, GAUSSIAN, POWER = range(4)
# Beyond this the correlation is taken as zero, well before subnormal numbers slow BLAS down.
LARGEST_EXPONENT = 200.0


@compiled
def _matern52(u: float) -> float:
    return 1.0 + u * (1.0 + u * (1 / 3))


@compiled_inline
def _correlate_row(
    family: int,
    power: float,
    point: np.ndarray,
    point_codes: np.ndarray,
    others: np.ndarray,
    other_codes: np.ndarray,
    tables: np.ndarray,
    start: int,
    row: np.ndarray,
    exponent: np.ndarray,
) -> None:
    """Fill `row` with the correlations of one point to the others from `start` on."""
    count = len(row)
    for j in range(count):
        row[j] = 1.0
        exponent[j] = 0.0
    # The default kernel takes four inputs a pass, since storing costs more than the arithmetic.
    fused = len(point) - len(point) % 4 if family == MATERN52 else 0
    for axis in range(0, fused, 4):
        a, b, c, d = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
        xa, xb = others[axis, start:], others[axis + 1, start:]
        xc, xd = others[axis + 2, start:], others[axis + 3, start:]
        for j in range(count):
            ua, ub, uc, ud = abs(xa[j] - a), abs(xb[j] - b), abs(xc[j] - c), abs(xd[j] - d)
            exponent[j] += (ua + ub) + (uc + ud)
            row[j] *= (_matern52(ua) * _matern52(ub)) * (_matern52(uc) * _matern52(ud))
    for axis in range(fused, len(point)):
        here, there = point[axis], others[axis, start:]
        if family == MATERN52:
            for j in range(count):
                u = abs(there[j] - here)
                exponent[j] += u
                row[j] *= _matern52(u)
        elif family == MATERN32:
            for j in range(count):
                u = abs(there[j] - here)
                exponent[j] += u
                row[j] *= 1.0 + u
        elif family == GAUSSIAN:
            for j in range(count):
                exponent[j] += (there[j] - here) ** 2
        else:
            for j in range(count):
                exponent[j] += abs(there[j] - here) ** power
    for factor in range(len(point_codes)):
        table, codes = tables[factor, point_codes[factor]], other_codes[factor, start:]
        for j in range(count):
            exponent[j] += table[codes[j]]
    for j in range(count):
        value = row[j] * decay(min(exponent[j], LARGEST_EXPONENT))
        row[j] = value if exponent[j] < LARGEST_EXPONENT else 0.0


@compiled
def correlate(
    family: int,
    power: float,
    points: np.ndarray,
    point_codes: np.ndarray,
    others: np.ndarray,
    other_codes: np.ndarray,
    tables: np.ndarray,
    upper_only: bool,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `out` with the correlations between `points` (rows) and `others` (columns)."""
    for i in range(len(out)):
        start = i if upper_only else 0
        _correlate_row(
            family,
            power,
            points[:, i],
            point_codes[:, i],
            others,
            other_codes,
            tables,
            start,
            out[i, start:],
            scratch,
        )


@compiled_inline
def _derivative(family: int, power: float, gap: float) -> float:
    """Of −log c, in the gap between two coordinates."""
    u = abs(gap)
    if family == MATERN52:
        return gap * (1.0 + u) / (3.0 + u * (3.0 + u))
    if family == MATERN32:
        return gap / (1.0 + u)
    if family == GAUSSIAN:
        return 2.0 * gap
    if power == 1.0:
        return np.sign(gap)
    return power * u**power / gap if gap else 0.0


@compiled_inline_sum
def _add_along_axis(
    family: int, power: float, place: np.ndarray, weights: np.ndarray, gradients: np.ndarray
) -> None:
    """Between the first point and each of the rest, along one input."""
    total, here, there, others = 0.0, place[0], place[1:], gradients[1:]
    for j in range(len(weights)):
        term = weights[j] * _derivative(family, power, there[j] - here)
        total, others[j] = total + term, others[j] - term
    gradients[0] += total


@compiled
def add_gradients(
    family: int,
    power: float,
    points: np.ndarray,
    codes: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    by_coordinate: np.ndarray,
    by_entry: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The gradient of ∑ weights[i, j]·c(i, j) over i < j, in each coordinate and in each table entry."""
    count = len(weights)
    for i in range(count - 1):
        row, row_weights = scratch[0, : count - i - 1], weights[i, i + 1 :]
        _correlate_row(
            family, power, points[:, i], codes[:, i], points, codes, tables, i + 1, row, scratch[1]
        )
        for j in range(len(row)):
            row[j] *= row_weights[j]
        for axis in range(len(points)):
            _add_along_axis(family, power, points[axis, i:], row, by_coordinate[axis, i:])
        for factor in range(len(codes)):
            entries, other_codes = by_entry[factor, codes[factor, i]], codes[factor, i + 1 :]
            for j in range(len(row)):
                entries[other_codes[j]] -= row[j]


@compiled_inline
def _distances(points: np.ndarray, i: int, others: np.ndarray, start: int, row: np.ndarray) -> None:
    """From point i to the others from `start` on."""
    for j in range(len(row)):
        row[j] = 0.0
    for axis in range(len(points)):
        here, there = points[axis, i], others[axis, start:]
        for j in range(len(row)):
            row[j] += (there[j] - here) ** 2
    for j in range(len(row)):
        row[j] = np.sqrt(row[j])


@compiled_inline
def _fall(family: int, power: float, row: np.ndarray, differentiated: bool) -> None:
    """Turns each distance u into its correlation c, or into −c′/u."""
    if family == MATERN52:
        for j in range(len(row)):
            u = min(row[j], LARGEST_EXPONENT)
            row[j] = decay(u) * ((1.0 + u) / 3 if differentiated else _matern52(u))
    elif family == MATERN32:
        for j in range(len(row)):
            u = min(row[j], LARGEST_EXPONENT)
            row[j] = decay(u) * (1.0 if differentiated else 1.0 + u)
    elif family == GAUSSIAN:
        for j in range(len(row)):
            row[j] = decay(min(row[j] ** 2, LARGEST_EXPONENT)) * (2.0 if differentiated else 1.0)
    elif power == 1.0 and not differentiated:  # A general power is many times slower.
        for j in range(len(row)):
            row[j] = decay(min(row[j], LARGEST_EXPONENT))
    else:
        for j in range(len(row)):
            exponent = min(row[j] ** power, LARGEST_EXPONENT)
            row[j] = decay(exponent) * (power * exponent / (row[j] ** 2 + 1e-300) if differentiated else 1.0)


@compiled
def correlate_radially(
    family: int, power: float, points: np.ndarray, others: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the correlations between `points` (rows) and `others` (columns)."""
    for i in range(len(out)):
        _distances(points, i, others, 0, out[i])
        _fall(family, power, out[i], False)


@compiled
def add_radial_gradients(
    family: int,
    power: float,
    points: np.ndarray,
    weights: np.ndarray,
    by_coordinate: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The gradient of ∑ weights[i, j]·c(i, j) over i < j, in each coordinate."""
    count = len(weights)
    for i in range(count - 1):
        row, row_weights = scratch[: count - i - 1], weights[i, i + 1 :]
        _distances(points, i, points, i + 1, row)
        _fall(family, power, row, True)
        for j in range(len(row)):
            row[j] *= row_weights[j] / 2  # The Gaussian's derivative supplies twice the gap.
        for axis in range(len(points)):
            _add_along_axis(GAUSSIAN, 2.0, points[axis, i:], row, by_coordinate[axis, i:])


@compiled_inline
def _fall_along(family: int, power: float, here: float, there: np.ndarray, row: np.ndarray) -> None:
    for j in range(len(row)):
        row[j] = abs(there[j] - here)
    _fall(family, power, row, False)


@compiled
def correlate_partly(
    family: int,
    power: float,
    points: np.ndarray,
    others: np.ndarray,
    shares: np.ndarray,
    upper_only: bool,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `out`, points by others, with the product of 1 − share + share·c over the inputs."""
    for i in range(len(out)):
        start = i if upper_only else 0
        row, own = out[i, start:], scratch[start:]
        for j in range(len(row)):
            row[j] = 1.0
        for axis in range(len(points)):
            share = shares[axis]
            _fall_along(family, power, points[axis, i], others[axis, start:], own)
            for j in range(len(row)):
                row[j] *= 1.0 - share + share * own[j]


@compiled_sum
def add_partial_gradients(
    family: int,
    power: float,
    points: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    by_coordinate: np.ndarray,
    by_share: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The gradient of that product, summed with weights[i, j] over i < j, in each coordinate and share."""
    count = len(weights)
    for i in range(count - 1):
        row, row_weights = scratch[-1, : count - i - 1], weights[i, i + 1 :]
        for j in range(len(row)):
            row[j] = row_weights[j]
        for axis in range(len(points)):
            own, share = scratch[axis, : len(row)], shares[axis]
            _fall_along(family, power, points[axis, i], points[axis, i + 1 :], own)
            for j in range(len(row)):
                row[j] *= 1.0 - share + share * own[j]
        for axis in range(len(points)):
            own, share, total = scratch[axis, : len(row)], shares[axis], 0.0
            for j in range(len(row)):
                rest = row[j] / (1.0 - share + share * own[j])
                total += rest * (own[j] - 1.0)
                own[j] *= rest * share
            by_share[axis] += total
            _add_along_axis(family, power, points[axis, i:], own, by_coordinate[axis, i:])
