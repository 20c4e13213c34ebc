"""A sparse polynomial chaos expansion, grown stepwise (after Blatman and Sudret 2011).

A set of regressors is scored by its Bayes factor under the g-prior, with the likeliest g, and by a prior that
charges each regressor for its degrees and its inputs. No term needs its parents, so a high degree costs one
coefficient and not many.
"""

import math

import numpy as np

from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inputs.legendre import LegendreBasis
from lightemu.inputs.runs import Runs
from lightemu.numerics.linalg import independent_columns, invert_triangle, squared_norms, triangular_factor

HIGHEST_DEGREE, FIRST_DEGREES = 14, 4
MOST_TERMS, MOST_CANDIDATES = 60, 1000
ROUNDS, PATIENCE = 6, 6  # of widening the candidates, and of steps that gain nothing
RESIDUAL_FLOOR = 1e-14  # as a share of the variance, so that an exact fit ends the search
ALIASED = 1e-4  # the share of a candidate's square that must be left by those already chosen


def grow_expansion(runs: Runs, targets: np.ndarray) -> np.ndarray:
    """The `orders` of the best `LegendreBasis` that is found. `targets` are centred, and of unit length."""
    counts = runs.space.level_counts
    # One that could pass through every value of an input would claim no error between them.
    highest = np.where(counts, counts - 1, np.clip(np.subtract(runs.value_counts, 2), 1, HIGHEST_DEGREE))
    # With few runs, growing from nothing can miss a polynomial that pruning a complete one would find.
    starts = np.zeros((0, len(counts)), dtype=int), _complete(runs, highest)
    chosen = max((_searched(runs, targets, start, highest) for start in starts), key=lambda found: found[1])[
        0
    ]
    return np.vstack([np.zeros(len(counts), dtype=int), chosen])


def _complete(runs: Runs, highest: np.ndarray) -> np.ndarray:
    """Every product of the continuous inputs, up to the highest total degree that there is room for."""
    units = np.eye(len(highest), dtype=int)[runs.space.level_counts == 0]
    orders = np.zeros((1, len(highest)), dtype=int)
    for degree in range(1, HIGHEST_DEGREE + 1):
        if math.comb(len(units) + degree, degree) > min(MOST_TERMS, runs.point_count - FEWEST_DF):
            break
        orders = np.unique(np.vstack([orders, *(orders + unit for unit in units)]), axis=0)
    orders = orders[1:][(orders[1:] <= highest).all(axis=1)]
    design = LegendreBasis.of(runs.space, orders).design(runs.x)
    design -= design.mean(axis=0)
    return orders[independent_columns(design, np.sqrt(ALIASED * squared_norms(design)))]


def _searched(
    runs: Runs, targets: np.ndarray, start: np.ndarray, highest: np.ndarray
) -> tuple[np.ndarray, float]:
    """Grows and prunes in turn, for as long as the score rises."""
    counts = runs.space.level_counts
    most = min(MOST_TERMS, runs.point_count // 2, runs.point_count - 1 - FEWEST_DF)
    chosen, best = start[:0], 0.0
    for _ in range(ROUNDS):
        orders = _candidates(start, highest, counts)
        costs = _costs(orders, start, counts)
        design = LegendreBasis.of(runs.space, orders).design(runs.x)
        design -= design.mean(axis=0)
        grown = _grown(design, targets, costs, len(start), max(most, len(start)))
        kept, score = _pruned(design, targets, costs, grown)
        if not score > best or (best and sorted(kept) == list(range(len(start)))):
            break
        chosen, start, best = orders[kept], orders[kept], score
    return chosen, best


def _candidates(chosen: np.ndarray, highest: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those chosen, then the cheapest that differ in one input from one of them, or from a single input."""
    units = np.eye(len(counts), dtype=int)
    steps = np.vstack(
        [
            np.outer(np.arange(-count, count) if count else np.arange(-2, FIRST_DEGREES + 1), unit)
            for count, unit in zip(counts, units, strict=True)
        ]
    ).astype(np.int16)
    singles = np.vstack([degree * units for degree in range(1, FIRST_DEGREES + 1)])
    parents = np.vstack([0 * units[0], chosen, singles[: MOST_CANDIDATES // len(units)]]).astype(np.int16)
    near = (parents[:, None] + steps).reshape(-1, len(units))
    near = near[((near >= 0) & (near <= highest)).all(axis=1) & near.any(axis=1)]
    near = near[np.argsort(_costs(near, chosen, counts), kind="stable")[: 3 * MOST_CANDIDATES]]
    rows = np.vstack([chosen, near]).astype(np.int16)
    firsts = np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_index=True)[1]
    return rows[np.sort(firsts)[:MOST_CANDIDATES]].astype(int)


def _costs(orders: np.ndarray, chosen: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Minus each log prior odds: about half the log of the number of regressors that are no more complex."""
    present, used = orders > 0, chosen.any(axis=0)
    degrees = np.log(np.where(present & (counts == 0), orders, 1)).sum(axis=1)
    inputs = present @ np.where(used, 1.0, 1 + np.log(len(used)))
    return (degrees + inputs + (present.sum(axis=1) - 1) * np.log(max(int(used.sum()), 2))) / 2


def _log_bayes_factor(residuals: np.ndarray, terms: int, runs: int) -> np.ndarray:
    """From each target's residual share of its variance, along the last axis."""
    residuals, spare = np.maximum(residuals, 0) + RESIDUAL_FLOOR, runs - 1 - terms
    g = np.maximum((1 - residuals) * spare / (residuals * max(terms, 1)) - 1, 0)
    return (spare * np.log1p(g) - (runs - 1) * np.log1p(g * residuals)).sum(axis=-1) / 2


def _grown(design: np.ndarray, targets: np.ndarray, costs: np.ndarray, first: int, most: int) -> list[int]:
    """The `first` columns, then the best next one each time. It goes past the best set, to be pruned."""
    lengths, kept = squared_norms(design), list[int]()
    left, directions, residuals = lengths.copy(), np.empty((0, len(design))), targets.copy()
    overlaps, best, waited = design.T @ residuals, -np.inf, 0
    while len(kept) < most and waited < PATIENCE and (usable := left > ALIASED * lengths).any():
        after = squared_norms(residuals) - overlaps**2 / np.where(usable, left, np.inf)[:, None]
        # The likelihood orders the candidates even while no Bayes factor is yet above 1.
        gains = -len(design) / 2 * np.log(np.maximum(after, 0) + RESIDUAL_FLOOR).sum(axis=1) - costs
        kept.append(len(kept) if len(kept) < first else int(np.where(usable, gains, -np.inf).argmax()))
        direction = design[:, kept[-1]]
        for _ in range(2):  # Once more takes out the rounding error.
            direction = direction - directions.T @ (directions @ direction)
        direction /= np.linalg.norm(direction)
        along, explained = direction @ design, direction @ residuals
        directions, left = np.vstack([directions, direction]), left - along**2
        residuals -= np.outer(direction, explained)
        overlaps -= np.outer(along, explained)
        score = _log_bayes_factor(squared_norms(residuals), len(kept), len(design)) - costs[kept].sum()
        best, waited = (score, 0) if score > best or len(kept) <= first else (best, waited + 1)
    return kept


def _pruned(
    design: np.ndarray, targets: np.ndarray, costs: np.ndarray, kept: list[int]
) -> tuple[list[int], float]:
    """The best set on the way down, as the least useful column is dropped each time, and its score."""
    whole, best = triangular_factor(np.hstack([design[:, kept], targets])), (list[int](), 0.0)
    while count := len(kept):
        inverse, residuals = invert_triangle(whole[:count, :count]), squared_norms(whole[count:, count:])
        score = float(_log_bayes_factor(residuals, count, len(design)) - costs[kept].sum())
        best = (kept, score) if score > best[1] else best
        after = residuals + (inverse @ whole[:count, count:]) ** 2 / squared_norms(inverse.T)[:, None]
        weakest = int((_log_bayes_factor(after, count - 1, len(design)) + costs[kept]).argmax())
        kept = kept[:weakest] + kept[weakest + 1 :]
        whole = triangular_factor(np.delete(whole, weakest, axis=1))
    return best
