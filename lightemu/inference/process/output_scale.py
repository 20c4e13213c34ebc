"""Learning the scale of one output along with the kernel (Snelson and others, 2003)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from lightemu.inference.conjugate.update import evidence_df
from lightemu.inference.process.bfgs import Mode, maximize
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.mode import SAFE_CURVATURE, rough
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.numerics.linalg import threads_for

# The likelihood grows without bound as the logarithm's origin nears the most extreme value.
NEAREST_ORIGIN, PRIOR_SD = 12.0, 3.0  # on the log scale
STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Scales:
    """The shifted logarithms that suit some values, along one number. At 0 they are as good as none."""

    y: np.ndarray

    def __call__(self, position: float) -> ShiftedLog:
        lowest, centre, highest = self.y.min(), self.y.mean(), self.y.max()
        below, above = 1 / (centre - lowest), 1 / (highest - centre)
        share = special.expit(position + np.log(above / below))
        rate = (share * below - (1 - share) * above) or 1e-12 * below
        # It stays curved most of the way to the origin, and for another range on the other side.
        origin, extent = centre - 1 / rate, highest - lowest
        if rate > 0:
            return ShiftedLog(
                centre, rate, (max(0.1 * lowest + 0.9 * origin, lowest - extent), highest + extent)
            )
        return ShiftedLog(
            centre, rate, (lowest - extent, min(0.1 * highest + 0.9 * origin, highest + extent))
        )


def scaled_mode(evidence: Evidence, y: np.ndarray, scales: Scales, near: Mode) -> Mode:
    """The mode of θ and then the scale's position. Its density is of y, so it compares with that of θ alone.

    `near` may lack the last entry.
    """
    parameters = evidence.parameters

    def scaled(position: float) -> tuple[np.ndarray, float]:
        z = (scale := scales(position)).forward(y)
        return z - z.mean(), -scale.log_jacobian(z).sum() - (position / PRIOR_SD) ** 2 / 2

    def log_density(point: np.ndarray) -> tuple[float, np.ndarray]:
        (z, extra), (moved, moved_extra) = scaled(point[-1]), scaled(point[-1] + STEP)
        own = replace(evidence, outputs=z)
        try:
            solution = own.solve(point[:-1])
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point))
        precision = evidence_df(own.prior, solution.posterior) / solution.posterior.scale_diagonal
        by_output = -precision * solution.solver.solve(solution.residuals)
        (value, gradient), (prior, by_prior) = own.differentiated(solution), parameters.log_prior(point[:-1])
        by_position = (np.vdot(by_output, moved - z) + moved_extra - extra) / STEP
        return value + prior + extra, np.r_[gradient + by_prior, by_position]

    start, curvature = np.r_[parameters.off_plateaus(near.position[: parameters.size]), 0.0], near.curvature
    if len(near.position) == len(start):
        start[-1] = near.position[-1]
    else:
        curvature = linalg.block_diag(curvature, len(y) / 10)
    bounds = np.c_[parameters.bounds, [-NEAREST_ORIGIN, NEAREST_ORIGIN]]
    with threads_for(len(y)):
        return maximize(
            log_density, start, curvature + SAFE_CURVATURE * np.eye(len(start)), bounds, rough(evidence)
        )
