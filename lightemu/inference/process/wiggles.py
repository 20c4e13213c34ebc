"""Telling wiggles from noise.

A search that starts from long ranges can settle on a large nugget, where short ranges would fit exactly.
The residuals give that away: those of true noise are unrelated, but a wiggle's neighbours agree.
"""

from itertools import pairwise

import numpy as np
from scipy import special

from lightemu.inference.process.evidence import Evidence
from lightemu.inputs.runs import first_at_same_point
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms

# Over the runs, the chance that noise sets off a search. That only costs time, and little with few runs.
FALSE_ALARM_RUNS = 30
RUNGS = 6
LONGEST_RANGE = 0.25  # of the ladder, as a share of an input's range; the shortest is the runs' spacing
NUGGET = 0.01


def short_range_start(evidence: Evidence, theta: np.ndarray) -> np.ndarray | None:
    """θ with short ranges where neighbouring residuals agree the most, or None if they agree nowhere."""
    space = evidence.kernel.domain.space
    entries = {entry: at for at, entry in enumerate(evidence.parameters.entries)}
    named = [
        (column, entries.get(("r", name))) for column, name in enumerate(space) if name in space.continuous
    ]
    if not (inputs := [(column, entry) for column, entry in named if entry is not None]):
        return None
    # Replicates share any error of the mean, so each point counts once.
    points, point_of_run = np.unique(first_at_same_point(evidence.x), return_inverse=True)
    solution, residuals = evidence.solve(theta), np.zeros((len(points), evidence.outputs.shape[1]))
    np.add.at(residuals, point_of_run, solution.solver.solve(solution.residuals))
    residuals /= np.sqrt(squared_norms(residuals)) + 1e-300
    choices = [[each] for each in inputs] + [inputs] * (len(inputs) > 1)
    scores = [
        _agreement(residuals, evidence.x[points][:, [column for column, _ in chosen]]) for chosen in choices
    ]
    if not max(scores) > -special.ndtri(min(FALSE_ALARM_RUNS / len(points), 0.9) / len(choices)):
        return None
    rates = [entry for _, entry in choices[int(np.argmax(scores))]]
    ranges = np.geomspace(len(points) ** (-1 / len(rates)), LONGEST_RANGE, RUNGS)
    ladder = np.tile(evidence.parameters.off_plateaus(theta), (RUNGS, 1))
    ladder[:, rates] = -2 * np.log(ranges)[:, None]
    if ("nugget", "nugget") in entries:
        ladder[:, entries["nugget", "nugget"]] = np.log(NUGGET)
    # The first rung that is higher than the next, since longer ranges lead back to the mode that was found.
    rungs = ((evidence.value(rung), rung) for rung in np.clip(ladder, *evidence.parameters.bounds))
    return next((rung for (value, rung), (later, _) in pairwise(rungs) if value > later), ladder[RUNGS // 2])


def _agreement(residuals: np.ndarray, x: np.ndarray) -> float:
    """The products of neighbours' residuals, the closest counting most: standard normal if unrelated."""
    if len(x) < 3:
        return 0.0
    if x.shape[1] == 1:
        order = np.argsort(x[:, 0], kind="stable")
        first, second = order[:-1], order[1:]
    else:
        lengths = squared_norms(x.T)
        nearest = [np.argpartition(lengths - 2 * x[rows] @ x.T, 1)[:, 1] for rows in blocks(len(x), len(x))]
        first, second = np.unique(np.sort([np.arange(len(x)), np.concatenate(nearest)], axis=0), axis=1)
    gaps = np.linalg.norm(x[first] - x[second], axis=1)
    products = np.vecdot(residuals[first], residuals[second]) * np.exp(-gaps / (gaps.mean() + 1e-300))
    return products.sum() / (np.linalg.norm(products) + 1e-300)
