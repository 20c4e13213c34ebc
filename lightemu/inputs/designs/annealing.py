"""Simulated annealing that spreads a design out and keeps its strata.

Each pair of runs has a gap and a cost. For "maximin" the gap is the squared distance, and the cost a high
inverse power of it (Morris and Mitchell, 1995). For "maxpro" the gap is the product of the squared
differences, and the cost its inverse (Joseph, Gul and Ba, 2015). A move changes one input of one or two
runs, so only their pairs are scored again.

Left alone, maximin puts all the runs on one sphere about the centre. The sum of the squared inputs is then
constant, so an emulator cannot tell curvature from the intercept. Moves may not even out the radii so far.
"""

import numpy as np

from lightemu.numerics.compiled import compiled, compiled_sum

CRITERIA = ("maximin", "maxpro")
MOST_RUNS = 2000  # the search holds matrices of runs by runs
MOVES_PER_VALUE = 1500
MOST_PAIR_UPDATES = 100_000_000
TEMPERATURES = np.geomspace(0.3, 0.003, 50)  # as shares of one run's part of the whole cost
PRODUCT_HEAT = 4  # a move changes a product's cost by more, so its search runs hotter
SHIFTS = 0.2  # the share of moves that shift a value within its cell; the others swap two values
MARGIN = 0.05  # of a cell, so that rounding cannot carry a value into the next
LEAST_RADIAL_SPREAD = 0.8  # the variance of the squared radii, as a share of that of random points
TYPICAL_SQUARE = np.exp(-3)  # the geometric mean of a squared difference, which keeps products in range


def within_cells(cells: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A random value in each of these cells, where `count` cells make up [0, 1]."""
    return (cells + rng.uniform(MARGIN, 1 - MARGIN, cells.shape)) / count


def spread_out(
    points: np.ndarray,
    slices: np.ndarray,
    criterion: str,
    rng: np.random.Generator,
    strata: int = 1,
    fixed: int = 0,
) -> np.ndarray:
    """Runs by inputs on [0, 1]. Each value stays in its one of `strata`, and the first `fixed` runs stay put.

    Unless some are fixed, slices that are Latin hypercubes remain so.
    """
    n, inputs = points.shape
    if not 1 < n <= MOST_RUNS:
        return points
    is_product, x = criterion == "maxpro", points.T.copy()
    gaps = np.full((n, n), float(is_product))
    for column in x:
        squares = np.subtract.outer(column, column) ** 2
        gaps = gaps * (squares / TYPICAL_SQUARE) if is_product else gaps + squares
    # Runs of one slice can lie further apart than runs at large, so their closeness costs more.
    slice_count = int(slices.max()) + 1
    emphasis = float(slice_count) ** (1 if is_product else min(16 / inputs, 4))
    weights = np.where(np.equal.outer(slices, slices), emphasis, 1.0)
    idle = np.eye(n, dtype=bool)
    idle[:fixed, :fixed] = True
    weights[idle], gaps[idle] = 0, np.inf
    costs = _all_costs(gaps, weights, is_product)

    sizes = np.ones(n) if fixed else np.bincount(slices)[slices].astype(float)
    ranked = fixed + np.argsort(x[:, fixed:], axis=1)
    moves = min(MOVES_PER_VALUE * (n - fixed) * inputs, MOST_PAIR_UPDATES // n)
    radii = ((x - 0.5) ** 2 - 1 / 12).sum(axis=0)  # squared, less their mean
    # A uniform value's (x − ½)² has the variance 1/180. MaxPro leaves the radii varied by itself.
    floor = 0.0 if is_product else LEAST_RADIAL_SPREAD * n * inputs / 180
    for temperature in TEMPERATURES * (PRODUCT_HEAT if is_product else 1):
        chances = rng.random((moves // len(TEMPERATURES), 5))
        _anneal(
            x,
            ranked,
            gaps,
            weights,
            costs,
            slices,
            sizes,
            strata,
            radii,
            floor,
            is_product,
            temperature / n,
            chances,
        )
    return x.T


@compiled
def _cost(gap: float, is_product: bool) -> float:
    cost = 1 / gap
    if not is_product:
        for _ in range(4):
            cost *= cost
    return cost


@compiled
def _all_costs(gaps: np.ndarray, weights: np.ndarray, is_product: bool) -> np.ndarray:
    costs = np.empty(gaps.shape)
    for run in range(len(gaps)):
        for other in range(len(gaps)):
            costs[run, other] = weights[run, other] * _cost(gaps[run, other], is_product)
    return costs


@compiled
def _moved_gap(gap: float, old: float, new: float, other: float, is_product: bool) -> float:
    before, after = (old - other) ** 2, (new - other) ** 2
    return gap * after / before if is_product else gap + after - before


@compiled_sum
def _anneal(
    x: np.ndarray,
    ranked: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    costs: np.ndarray,
    slices: np.ndarray,
    sizes: np.ndarray,
    strata: int,
    radii: np.ndarray,
    floor: float,
    is_product: bool,
    temperature: float,
    chances: np.ndarray,
) -> None:
    """One move for each row of `chances`. `ranked` lists the free runs in the order of each input.

    No move takes the sum of the squares of `radii` below `floor`, or further below it.
    """
    n, free = x.shape[1], ranked.shape[1]
    total = summed = costs.sum() / 2
    spread = (radii * radii).sum()
    for move in range(len(chances)):
        column, rank = int(chances[move, 0] * len(x)), int(chances[move, 1] * free)
        partner_rank = rank
        if chances[move, 2] >= SHIFTS:
            reach = 2 * chances[move, 3] - 1  # Cubed below, since near swaps succeed more often.
            partner_rank += int(reach**3 * free) + (1 if reach > 0 else -1)
            if not 0 <= partner_rank < free:
                continue
        run, partner = ranked[column, rank], ranked[column, partner_rank]
        old, new = x[column, run], x[column, partner]
        if run == partner:
            new = (int(old * n) + MARGIN + (1 - 2 * MARGIN) * chances[move, 3]) / n
        if int(old * strata) != int(new * strata):
            continue
        # A swap within a slice leaves it the same values. Any other move must respect the slices' cells.
        if (run == partner or slices[run] != slices[partner]) and (
            int(old * sizes[run]) != int(new * sizes[run])
            or int(old * sizes[partner]) != int(new * sizes[partner])
        ):
            continue

        outward = (new - 0.5) ** 2 - (old - 0.5) ** 2
        inward = 0.0 if run == partner else outward
        widening = outward * (2 * radii[run] + outward) - inward * (2 * radii[partner] - inward)
        if widening < 0 and spread + widening < floor:
            continue

        change, moved = 0.0, 1 if run == partner else 2
        for side in range(moved):
            row, start, end = (run, old, new) if side == 0 else (partner, new, old)
            for other in range(n):
                gap = _moved_gap(gaps[row, other], start, end, x[column, other], is_product)
                step = weights[row, other] * _cost(gap, is_product) - costs[row, other]
                change += step if (other != run) & (other != partner) else 0.0
        if not (change <= 0 or change < -temperature * total * np.log(chances[move, 4])):
            continue

        for side in range(moved):
            row, start, end = (run, old, new) if side == 0 else (partner, new, old)
            for other in range(n):
                if other != run and other != partner:
                    gap = _moved_gap(gaps[row, other], start, end, x[column, other], is_product)
                    gaps[row, other] = gaps[other, row] = gap
                    costs[row, other] = costs[other, row] = weights[row, other] * _cost(gap, is_product)
        x[column, partner], x[column, run] = old, new
        ranked[column, rank], ranked[column, partner_rank] = partner, run
        radii[run] += outward
        radii[partner] -= inward
        spread += widening
        total += change
        if total < 1e-6 * summed:  # What is left would soon be rounding error.
            total = summed = costs.sum() / 2
