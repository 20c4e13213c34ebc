"""One test of all the errors together, over runs and outputs.

With E the errors whitened by both covariances, U = 1/|I + E′E| is a product over s = 1..k of
independent Beta((k + δ̂ − s)/2, n₀/2) variables if the emulator is right.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from lightemu.inputs.runs import first_at_same_point
from lightemu.numerics.linalg import independent_columns, pivoted_cholesky, squared_norms, triangular_factor
from lightemu.predictive.predictive import JointT, Predictive

MOST_RUNS = 1_000
COLLINEAR = 1e-5  # as a share of an output's residuals
SMALLEST_VARIANCE = 1e-11  # C is a difference of numbers near 1, so less than this is rounding error


@dataclass(frozen=True)
class JointTest:
    """A small p-value says that the errors are larger, or smaller, than the emulator expects."""

    log_statistic: float  # log U, since U underflows with many runs and outputs
    p_too_large: float
    p_too_small: float
    run_count: int
    outputs: tuple[str, ...]
    df: float
    notes: tuple[str, ...] = ()

    @property
    def statistic(self) -> float:
        return float(np.exp(self.log_statistic))

    def __str__(self) -> str:
        large, small = (
            "p < 0.001" if p < 0.001 else f"p = {p:.3f}" for p in (self.p_too_large, self.p_too_small)
        )
        summary = (
            f"Joint test of {self.run_count:,} run(s) and {len(self.outputs)} output(s): "
            f"{large} for errors too large, {small} for errors too small."
        )
        return " ".join([summary, *self.notes])


def joint_test(
    predictive: Predictive, x: np.ndarray, y: np.ndarray, names: tuple[str, ...], usable: np.ndarray
) -> JointTest | str:
    """The test of runs (x, y) on the outputs marked `usable`, or the reason that there is none."""
    if not len(x):
        return "every test run is at the inputs of a training run"
    if not usable.any():
        return "every output is constant or fitted exactly"
    # A deterministic simulator repeats its error at a repeated point, which is no new evidence.
    rows = np.unique(first_at_same_point(x))
    if len(rows) > MOST_RUNS:
        rows = np.random.default_rng(0).choice(rows, MOST_RUNS, replace=False)
    joint = predictive.joint(x[rows])
    if joint is None:
        return "it needs one joint distribution, as GaussianProcess() (--model gp) or Lightweight has"
    outputs = _choose_outputs(joint, np.flatnonzero(usable))
    kept, row_root = _choose_runs(joint.row_covariance)
    if not len(outputs) or not len(kept):
        return "the emulator claims no uncertainty at these runs"

    errors = solve_triangular(row_root, (y[rows] - joint.mean)[np.ix_(kept, outputs)], lower=True)
    column_root = triangular_factor(joint.scale_root[:, outputs])
    whitened = solve_triangular(column_root, errors.T, trans="T")
    log_statistic = -float(np.log1p(np.linalg.svdvals(whitened) ** 2).sum())
    # With S = 0, Ŝ is a Wishart matrix and U is Wilks' lambda, whatever δ the intervals use.
    k = len(outputs)
    df = float(joint.residual_df - k + 1 if joint.flat_sigma else joint.df)
    tails = beta_product_tails(log_statistic, (k + df - np.arange(1, k + 1)) / 2, len(kept) / 2)

    notes = []
    if k < usable.sum():
        notes.append("The other outputs follow from these, or are too many for the training runs.")
    if len(kept) < len(x):
        notes.append(f"The other runs repeat or follow from these, or exceed the limit of {MOST_RUNS:,}.")
    chosen = tuple(names[output] for output in outputs)
    return JointTest(log_statistic, *tails, len(kept), chosen, df, tuple(notes))


def _choose_outputs(joint: JointT, candidates: np.ndarray) -> np.ndarray:
    """Linearly independent outputs, by position: choosing them by size would bias the test."""
    most = max(1, int(joint.residual_df) // 2) if joint.flat_sigma else len(candidates)
    # Evenly spaced ones come first, so that a long series is tested along its whole length.
    spaced = np.unique(np.linspace(0, len(candidates) - 1, min(most, len(candidates))).round().astype(int))
    ordered = np.r_[candidates[spaced], np.delete(candidates, spaced)]
    root = joint.scale_root[:, ordered]
    return np.sort(ordered[independent_columns(root, COLLINEAR * np.sqrt(squared_norms(root)))[:most]])


def _choose_runs(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs that the others do not determine, and the Cholesky factor of their covariance."""
    order, factor = pivoted_cholesky(covariance, SMALLEST_VARIANCE * max(1.0, covariance.diagonal().max()))
    rank = factor.shape[1]
    return order[:rank], factor[:rank]


def beta_product_tails(log_u: float, a: np.ndarray, b: float) -> tuple[float, float]:
    """P(U ≤ u) and P(U ≥ u), for U a product of independent Beta(aₛ, b) variables.

    One factor is exact. More take the Lugannani-Rice saddlepoint approximation for −log U.
    """
    if len(a) == 1:
        return float(special.betainc(a[0], b, np.exp(log_u))), float(
            special.betainc(b, a[0], -np.expm1(log_u))
        )
    from scipy.optimize import brentq

    def cumulant(order: int, t: float) -> float:
        gaps = special.polygamma(order - 1, a - t) - special.polygamma(order - 1, a + b - t)
        return (-1) ** order * float(gaps.sum())

    # The saddlepoint lies below min(a), and is sought by the logarithm of its distance from there.
    def excess(log_distance: float) -> float:
        return cumulant(1, a.min() - np.exp(log_distance)) + log_u

    nearest, farthest = np.log(a.min()) + np.array([-20, 15])
    if excess(nearest) <= 0:
        return 0.0, 1.0
    if excess(farthest) >= 0:
        return 1.0, 0.0
    z = (-log_u - cumulant(1, 0)) / np.sqrt(cumulant(2, 0))
    if abs(z) < 0.05:  # The formula is 0/0 at the mean, so an Edgeworth series stands in.
        w, correction = z, cumulant(3, 0) / cumulant(2, 0) ** 1.5 * (z**2 - 1) / 6
    else:
        t = a.min() - np.exp(brentq(excess, nearest, farthest))
        generating = (special.betaln(a - t, b) - special.betaln(a, b)).sum()
        w = np.sign(t) * np.sqrt(2 * (-t * log_u - generating))
        correction = 1 / (t * np.sqrt(cumulant(2, t))) - 1 / w
    correction *= np.exp(-(w**2) / 2) / np.sqrt(2 * np.pi)
    below, above = np.clip([special.ndtr(-w) + correction, special.ndtr(w) - correction], 0, 1)
    return float(below), float(above)
