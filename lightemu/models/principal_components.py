"""The principal-component Gaussian process, for outputs by the thousand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_choice, require_count
from lightemu.inputs.folds import assign_folds
from lightemu.inputs.runs import Runs
from lightemu.models.process.fit import ProcessFit, find_modes
from lightemu.models.process.model import ProcessModel
from lightemu.models.process.options import KernelEmulator
from lightemu.models.process.outputs import OutputBasis
from lightemu.models.trend import EXACT
from lightemu.numerics.linalg import squared_norms, threads_for, triangular_factor

MOST_CHOSEN = 48
BATCH = 4  # components fitted at a time; fixed, so that the number of workers cannot change the choice
NEGLIGIBLE_GAIN = 0.005  # as a share of the squared leave-one-out error
FOLDS = 20
SPARE_DIRECTIONS = 200  # a fold's leading components lie within this many more of the whole's


@dataclass(frozen=True)
class PrincipalComponentGP(KernelEmulator["PrincipalComponentFit"], tag="principal-component-gp"):
    """A separate Gaussian process for each leading principal component of the outputs.

    `GaussianProcess` describes the other options, which apply to each component's scores (of variance 1).

    Parameters
    ----------
    components : int, optional
        Their number. By default they are added while they lower the leave-one-out error.
    scale : {"each", "common"}
        Under "each" the outputs' units do not matter. "common" leaves outputs in their one unit, so that
        those that vary most count most.
    """

    components: int | None = None
    scale: str = "each"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("The scale", self.scale, ("each", "common"))
        if self.components is not None:
            require_count("components", self.components)

    def for_outputs(self, outputs: tuple[str, ...], kept: np.ndarray) -> Self:
        components = self.components and min(self.components, len(kept))
        return replace(super().for_outputs(outputs, kept), components=components)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "PrincipalComponentFit":
        runs = runs.without_copies()
        components = Components(self, runs)
        theta = components.find_modes()
        return PrincipalComponentFit(self, runs, theta, components.basis(len(theta)))


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponentFit(ProcessFit, tag="principal-component-fit"):
    @property
    def components(self) -> int:
        return len(self.theta)

    @property
    def loadings(self) -> pd.DataFrame:
        """Components by outputs: the change in each output for one standard deviation of the score."""
        return pd.DataFrame(self._beyond_scores[0], self._kernel_names, self.outputs, copy=True)


@dataclass(frozen=True, eq=False)
class Components:
    """The principal components of some runs."""

    emulator: PrincipalComponentGP
    runs: Runs
    folds: int = FOLDS
    spare_directions: int = SPARE_DIRECTIONS

    def _scaled(self) -> np.ndarray:
        if self.emulator.scale == "common":
            return self.runs.centred
        standard = self.runs.centred / self.runs.spread
        # Standardising alone would blow up the all but empty cells of a field. Two weights with no unit
        # shrink them again. Kurtosis marks a cell that stirs in only a few runs,
        standard /= np.maximum(squared_norms(standard**2) / len(standard), 1)
        # and one that holds only noise has little of its variance in the leading directions.
        leading = _directions(standard)[0][:, : 1 + len(standard) // 4]
        shared = squared_norms(leading.T @ standard) / np.where(self.runs.varying, squared_norms(standard), 1)
        standard *= shared**2
        return standard

    @cached_property
    def _decomposition(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores of runs by components, with variance 1, and each component's size."""
        count = len(self.runs)
        if not self.runs.varying.any():
            return np.zeros((count, 1)), np.zeros(1)
        left, sizes = _directions(self._scaled())
        rank = min(count - 1, int((sizes > EXACT * sizes[0]).sum()))
        left = left[:, :rank]
        signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(rank)])
        return np.sqrt(count) * left * signs, sizes[:rank] / sizes[0]

    def count_explaining(self, share: float) -> int:
        """How many components hold that share of the scaled outputs' variance."""
        variances = np.cumsum(self._decomposition[1] ** 2)
        return int(np.searchsorted(variances, share * variances[-1])) + 1

    def _parts(self, start: int, stop: int) -> list[ProcessModel]:
        scores = self._decomposition[0]
        if stop > scores.shape[1]:
            raise InputError(
                f"{stop} components are asked for, but the outputs of these {len(self.runs)} runs vary in "
                f"only {scores.shape[1]} direction(s). Ask for fewer, or leave components=None."
            )
        return OutputBasis(scores[:, start:stop], self.runs.centre, None).models(self.emulator, self.runs)

    def find_modes(self) -> np.ndarray:
        """θ, with a row for each component that is asked for or else worth keeping."""
        if self.emulator.components is not None:
            return find_modes(self._parts(0, self.emulator.components))
        variances = self._decomposition[1] ** 2
        most = min(len(variances), MOST_CHOSEN)
        # Components are orthogonal, so the squared error is a sum over them. One left out adds its variance.
        left_out = np.r_[np.cumsum(variances[::-1])[::-1], 0]
        modes: list[np.ndarray] = []
        unexplained: list[float] = []
        for start in range(0, most, BATCH):
            parts = self._parts(start, min(start + BATCH, most))
            modes.extend(find_modes(parts))
            unexplained.extend(map(_unexplained_share, parts, modes[start:]))
            count = len(modes)
            errors = np.r_[0, np.cumsum(variances[:count] * unexplained)] + left_out[: count + 1]
            if min(left_out[count], errors[start] - errors[count]) <= NEGLIGIBLE_GAIN * errors[count]:
                break
        return np.array(modes[: 1 + np.argmax(errors[1:] <= (1 + NEGLIGIBLE_GAIN) * errors[1:].min())])

    def basis(self, count: int) -> OutputBasis:
        """The remainder has the covariance of the truncation errors."""
        runs, scores, errors = (
            self.runs,
            self._decomposition[0][:, :count].copy(),
            self.truncation_errors(count),
        )
        # By regression, so that every linear constraint among the outputs holds for the loadings too.
        basis = OutputBasis(scores, runs.centre, scores.T @ runs.centred / len(runs))
        if (np.sqrt(squared_norms(errors) / len(errors)) <= EXACT * runs.spread).all():
            return basis
        return replace(
            basis, remainder=triangular_factor(errors) if errors.shape[1] < len(errors) else errors
        )

    def truncation_errors(self, count: int) -> np.ndarray:
        """Runs by outputs: what `count` components miss of each run when they are found without it.

        Components fit the runs that they came from far better than new ones, if outputs outnumber runs.
        """
        scores, sizes = self._decomposition
        coordinates = (scores * sizes)[:, : count + self.spare_directions]
        outputs = self.runs.centred
        folds = assign_folds(self.runs.groups, self.folds)
        errors = np.empty_like(outputs)
        with threads_for(coordinates.shape[1]):
            for fold in np.unique(folds):
                held = folds == fold
                moved = coordinates - coordinates[~held].mean(axis=0)
                left, values, right = np.linalg.svd(moved[~held], full_matrices=False)
                kept = min(count, int((values > EXACT * values[0]).sum()))
                # Each held run is rebuilt as a weighted sum of the others.
                weights = np.zeros((held.sum(), len(outputs)))
                weights[:, ~held] = moved[held] @ right[:kept].T / values[:kept] @ left[:, :kept].T
                weights[:, ~held] += (1 - weights.sum(axis=1, keepdims=True)) / (~held).sum()
                errors[held] = outputs[held] - weights @ outputs
        return errors


def _directions(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and the singular values, without the long right ones."""
    with threads_for(min(matrix.shape)):
        narrow = triangular_factor(matrix.T).T if matrix.shape[1] > len(matrix) else matrix
        return np.linalg.svd(narrow, full_matrices=False)[:2]


def _unexplained_share(part: ProcessModel, theta: np.ndarray) -> float:
    runs = part.runs
    errors = runs.y - replace(part).leaf(theta).leave_out(runs.x, runs.y, runs.groups).mean
    # A run that the others cannot predict keeps its whole score as its error.
    return float((np.where(np.isnan(errors), runs.y, errors) ** 2).mean())
