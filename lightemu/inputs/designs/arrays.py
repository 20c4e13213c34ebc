"""Sliced orthogonal arrays, which stratify a design in every pair of inputs (after Qian and Wu, 2009).

With s = pᵏ for a prime p, the s² runs are the pairs (a, b) from the field of s elements, and the
columns are b and a + c·b for each c. Slices and coarser strata are linear functions of the digits.
They are found by search, because each slice must also hold every stratum equally often to be a
Latin hypercube of its own.
"""

import math
from functools import cache
from itertools import product

import numpy as np

MOST_RUNS = 1024
SLICINGS = 25  # tried before settling for a coarser grid within slices
RELABELLINGS = 24  # tried for each column


def sliced_array(n: int, slice_count: int, inputs: int, rng: np.random.Generator) -> np.ndarray | None:
    """Runs by inputs, each in one of √n strata, or None if the size does not allow it.

    Run i belongs to slice i % slice_count. Every two columns fill a √n by √n grid, and within
    each slice a coarser one.
    """
    found = _search(int(n), int(slice_count), inputs)
    if found is None:
        return None
    array, coarse = found
    groups = np.arange(math.isqrt(n)).reshape(coarse, -1)
    columns = [rng.permutation(rng.permuted(groups, axis=1)).ravel()[column] for column in array]
    return rng.permutation(columns).T


@cache
def _search(n: int, slice_count: int, inputs: int) -> tuple[np.ndarray, int] | None:
    """Inputs by runs, and the side of the grid within a slice."""
    side = math.isqrt(n)
    if n > MOST_RUNS or side**2 != n or slice_count == 1 or side % slice_count or not 2 <= inputs <= side:
        return None
    prime = next(factor for factor in range(2, side + 1) if side % factor == 0)
    power = round(math.log(side, prime))
    if prime**power != side:
        return None
    rng = np.random.default_rng(0)  # Whether an array is found must depend on the size alone.
    digits = np.array(list(product(range(prime), repeat=2 * power)))
    columns = _field_columns(digits, prime, rng)
    for coarse in (prime**exponent for exponent in reversed(range(power))):
        if coarse**2 * slice_count > n or (coarse > 1 and inputs > (n // slice_count - 1) // (coarse - 1)):
            continue
        for _ in range(SLICINGS):
            slices = _random_labels(digits, prime, rng) % slice_count
            chosen = _compatible(columns, slices, slice_count, coarse, prime, inputs, rng)
            if len(chosen) == inputs:
                order = np.argsort(slices, kind="stable").reshape(slice_count, -1).T.ravel()
                return np.array(chosen)[:, order], coarse
    return None


def _field_columns(digits: np.ndarray, prime: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The digits of b and of each a + c·b. The polynomials in a suitable matrix serve as the field."""
    a, b = np.hsplit(digits, 2)
    power = a.shape[1]
    while True:
        matrix = rng.integers(prime, size=(power, power))
        powers = [np.linalg.matrix_power(matrix, exponent) for exponent in range(power)]
        field = np.tensordot(b[: prime**power], np.array(powers), 1) % prime
        if (np.round(np.linalg.det(field[1:])) % prime).all():
            return [b, *((a + b @ c) % prime for c in field)]


def _random_labels(digits: np.ndarray, prime: int, rng: np.random.Generator) -> np.ndarray:
    """A random linear function of each row of digits, read as a number."""
    count = digits.shape[1]
    return (digits @ rng.integers(prime, size=(count, count))) % prime @ prime ** np.arange(count)


def _compatible(
    columns: list[np.ndarray],
    slices: np.ndarray,
    slice_count: int,
    coarse: int,
    prime: int,
    inputs: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Up to `inputs` columns, labelled so that each slice is balanced in each and, coarsely, in each pair."""
    side = math.isqrt(len(slices))
    width = side // coarse
    chosen: list[np.ndarray] = []
    for number in rng.permutation(len(columns)):
        for _ in range(RELABELLINGS):
            labels = _random_labels(columns[number], prime, rng)
            rough = (slices * coarse + labels // width) * coarse
            if _is_balanced(slices * side + labels, slice_count * side) and all(
                _is_balanced(rough + other // width, slice_count * coarse**2) for other in chosen
            ):
                chosen.append(labels)
                break
        if len(chosen) == inputs:
            break
    return chosen


def _is_balanced(labels: np.ndarray, count: int) -> bool:
    return bool(np.bincount(labels).max() * count == len(labels))
