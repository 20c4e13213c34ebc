"""Scattered missing values of many outputs, predicted from the other outputs and the inputs.

Each output is a Gaussian process over the runs, whose covariance is the other outputs' cross product plus a
kernel in the inputs. One inverse serves all outputs, since leaving an output out changes it by rank one.
"""

from itertools import product

import numpy as np

PASSES, PASSES_PER_CHOICE = 12, 4
LENGTHS = (0.5, 2.0)  # as multiples of the typical distance between runs
KERNEL_WEIGHTS = (1e2, 1.0, 1e-2, 1e-4)
NUGGETS = (1e-1, 1e-3, 1e-5, 1e-7)  # as shares of the kernel's weight
JITTER = 1e-10


def impute(x: np.ndarray, is_factor: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`y` with each NaN predicted, and for each output the size of error to expect of those predictions."""
    missing, centre, spread = np.isnan(y), np.nanmean(y, axis=0), np.nanstd(y, axis=0)
    z = np.where(missing, 0, y - centre) / np.where(spread > 0, spread, 1)
    gaps = (np.subtract.outer(column, column) for column in x.T)
    squares = sum(gap != 0 if factor else gap**2 for gap, factor in zip(gaps, is_factor, strict=True))
    kernels = [np.exp(-squares / (2 * length**2 * np.mean(squares))) for length in LENGTHS]
    errors = np.zeros(len(centre))
    for number in range(PASSES):
        cross = 1 + z @ z.T / z.shape[1] + JITTER * np.eye(len(z))
        if number % PASSES_PER_CHOICE == 0:
            priors = (
                weight * (kernel + nugget * np.eye(len(z)))
                for kernel, weight, nugget in product(kernels, KERNEL_WEIGHTS, NUGGETS)
            )
            prior = min(priors, key=lambda each: _Given(cross + each, z).loss(missing))
        given = _Given(cross + prior, z)
        for output in np.flatnonzero(missing.any(axis=0)).tolist():
            step, errors[output] = given.correction(output, missing[:, output])
            z[missing[:, output], output] -= step
    return np.where(missing, centre + z * spread, y), errors * spread


class _Given:
    """Each output given the others. Its precision is Q + u·u′/slack, for u = Q·z."""

    def __init__(self, covariance: np.ndarray, z: np.ndarray) -> None:
        self.precision, count = np.linalg.inv(covariance), z.shape[1]
        self.solved = self.precision @ z
        self.slack = np.maximum(count - (z * self.solved).sum(axis=0), JITTER)
        self.diagonal = np.abs(self.precision.diagonal())[:, None] + self.solved**2 / self.slack
        self.gradient = self.solved * count / self.slack

    def loss(self, missing: np.ndarray) -> float:
        """The mean log of the outputs' leave-one-out errors."""
        return float(np.log(np.mean((self.gradient / self.diagonal) ** 2, 0, where=~missing) + JITTER).mean())

    def correction(self, output: int, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """How far the values in those rows lie above their conditional mean, and their typical sd."""
        solved, gradient = self.solved[rows, output], self.gradient[:, output]
        covariance = np.linalg.pinv(
            self.precision[np.ix_(rows, rows)] + np.outer(solved, solved) / self.slack[output]
        )
        scale = np.mean(gradient**2 / self.diagonal[:, output], where=~rows)
        return covariance @ gradient[rows], float(np.sqrt(scale * np.abs(covariance.diagonal()).mean()))
