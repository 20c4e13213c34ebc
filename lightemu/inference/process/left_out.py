"""The density of each run given the others and the kernel, with B and Σ integrated out.

Its reciprocal is the ratio p(θ | the other runs)/p(θ | all runs), up to a constant, which is what ArviZ's
`loo` weights the draws by. Conditioning on B and Σ too would be as valid, but gives heavier-tailed weights.
With P = A⁻¹ − A⁻¹HΩ̂H′A⁻¹, a run's error is αᵢ/Pᵢᵢ, and leaving it out takes αᵢ′αᵢ/Pᵢᵢ from Ŝ.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from lightemu.inference.conjugate.update import Posterior, PriorRows, update
from lightemu.inference.process.evidence import Solution
from lightemu.inference.process.kronecker import KroneckerSolution
from lightemu.numerics.linalg import invert_triangles

# The least that a share may be. A run that the others cannot predict, such as the only one at a level of a
# flat trend, would otherwise have no density at all.
ROUNDING = 1e-14


def left_out_densities(solutions: Sequence[Solution], joint: bool, sides: np.ndarray | None) -> np.ndarray:
    """Log densities, solutions by runs. `sides` marks values that stand for a whole tail, by its sign."""
    solved = np.array([each.solver.solve(np.hstack([each.design, each.residuals])) for each in solutions])
    precisions = np.array([each.solver.condition(each.nugget).precisions() for each in solutions])
    trend, weights = np.split(solved, [solutions[0].design.shape[1]], axis=2)
    if isinstance(solutions[0], KroneckerSolution):
        return np.array(list(map(_over_times, solutions, precisions, trend, weights)))
    overshoots = np.array([each.overshoot for each in solutions]).reshape(len(solutions), -1, 1)
    posteriors = [each.posterior for each in solutions]
    return _over_outputs(posteriors, precisions, trend, weights, joint, sides, overshoots)


def left_out_of_regression(design: np.ndarray, outputs: np.ndarray, joint: bool) -> np.ndarray:
    """The same for independent runs, under the weak prior."""
    posterior = update(design, outputs, PriorRows.flat(design.shape[1], outputs.shape[1]))
    residuals = outputs - design @ posterior.mean
    return _over_outputs([posterior], np.ones((1, len(design))), design[None], residuals[None], joint)[0]


def _over_outputs(
    posteriors: Sequence[Posterior],
    precisions: np.ndarray,
    trend: np.ndarray,
    weights: np.ndarray,
    joint: bool,
    sides: np.ndarray | None = None,
    overshoots: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Each output is Student's t; under a full Σ, given the earlier ones. `trend` is A⁻¹H and `weights` α."""
    trend = trend @ np.array([each.row_root for each in posteriors])
    remaining = np.maximum(precisions - np.vecdot(trend, trend), ROUNDING * precisions)[..., None]
    errors, df = weights / np.sqrt(remaining), np.full(weights.shape[2], posteriors[0].df - 1.0)
    if joint:
        roots = np.array([each.scale_root for each in posteriors])
        sizes = roots.diagonal(axis1=1, axis2=2)[:, None]
        errors, df = errors @ invert_triangles(roots) * np.sign(sizes), df + np.arange(len(df))
    else:
        sizes = np.sqrt([each.scale_diagonal for each in posteriors])[:, None]
        errors /= sizes
    kept = np.maximum(1 - (np.cumsum(errors**2, axis=2) if joint else errors**2), ROUNDING)  # of |Ŝ|
    logs = np.log(kept)
    densities = _log_t_constant(df, 1) + (df * logs + np.log(remaining)) / 2 - np.log(np.abs(sizes))
    if joint:
        densities[..., 1:] -= (df[1:] - 1) / 2 * logs[..., :-1]
    if sides is not None and sides.any():
        rows, columns = np.nonzero(sides)
        errors -= overshoots * np.sqrt(remaining) / np.abs(sizes)
        scores = errors[:, rows, columns] * np.sqrt(df[columns] / kept[:, rows, columns])
        densities[:, rows, columns] = np.log(special.stdtr(df[columns], -sides[rows, columns] * scores))
    return densities.sum(axis=2)


def _over_times(
    solution: Solution, precisions: np.ndarray, trend: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A run's block of P is a multiple of Aₜ⁻¹ less a low rank, so Woodbury inverts it."""
    assert isinstance(solution, KroneckerSolution)
    posterior, times, size = solution.posterior, len(solution.time_design), solution.posterior.scale_diagonal
    trend, weights = (each / np.sqrt(precisions)[:, None] for each in (trend, weights))
    loadings, root = trend[:, :, None] * posterior.row_root, solution.time_design
    kept = (1 + ROUNDING) * np.eye(trend.shape[1]) - loadings.mT @ (root.T @ root) @ loadings
    pull = loadings.mT @ (weights @ root)[:, :, None]
    lost = np.vecdot(weights, weights) + (pull * np.linalg.solve(kept, pull)).sum(axis=(1, 2))
    volume = times * np.log(precisions / size) + np.linalg.slogdet(kept)[1] - solution.time.log_determinant
    df = posterior.df - times
    return _log_t_constant(df, times) + (volume + df * np.log(np.maximum(1 - lost / size, ROUNDING))) / 2


def _log_t_constant(df: np.ndarray | float, count: int) -> np.ndarray:
    return special.gammaln((df + count) / 2) - special.gammaln(df / 2) - count / 2 * np.log(np.pi)
