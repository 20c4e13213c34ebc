"""Observed outputs with their errors, and how far an emulator's predictions are from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import as_array
from lightemu.inputs.containers import as_record, has_names, tabulate
from lightemu.models.fit import Fit, output_positions, require_fit
from lightemu.numerics.blocks import blocks
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Predictive

ROUNDING = 1e-9  # of a correlation. It keeps outputs that are exact sums of others from being singular.
RESOLUTION = 1e-7  # of an output's sd over the runs: the least error that a comparison allows for
NORMAL_DF = 1e6


@dataclass(frozen=True, eq=False)
class DenseMoments(Moments):
    matrix: Any = None

    def covariance(self) -> np.ndarray:
        return self.matrix.copy()


@dataclass(frozen=True, eq=False)
class Observations:
    outputs: tuple[str, ...]
    positions: np.ndarray  # among the fit's outputs
    values: np.ndarray
    error: np.ndarray  # the covariance of the observations about reality
    discrepancy: np.ndarray  # the covariance of reality about the simulator at its best inputs
    resolution: np.ndarray

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the observations and of the discrepancy, without the emulator's."""
        return self.error + self.discrepancy + np.diag(self.resolution**2)

    def misfits(self, predictive: Predictive, x: np.ndarray, jointly: bool = True) -> Iterator["Misfit"]:
        """At encoded points, block by block. Blocks may be larger if not all are judged `jointly`."""
        k = len(self.values)
        width = max(4 * k * k if jointly else 20 * k, min(predictive.width, 1000), 250)
        for rows in blocks(len(x), width):
            yield Misfit(self, predictive.moments(x[rows], self.positions))

    def require_some_variance(self, emulator_variance: bool) -> None:
        exact = (self.error + self.discrepancy).diagonal() == 0
        if exact.any() and not emulator_variance:
            raise InputError(
                f"Output {listing(np.array(self.outputs)[exact])} would have no variance at all. "
                "Give it an sd or a discrepancy, or leave the emulator's variance on."
            )


class Misfit:
    """Observed less predicted at some points, against the sum of the three covariances.

    The observations' covariances may have a leading axis, with one for each point.
    """

    def __init__(self, observations: Observations, emulator: Moments) -> None:
        self.observations, self.emulator = observations, emulator
        # Far outside the runs a log-scale emulator's moments overflow, and it then knows nothing.
        self._known = np.isfinite(emulator.variance).all(axis=1)
        variance = emulator.variance + observations.covariance.diagonal(axis1=-2, axis2=-1)
        self.sd = np.sqrt(np.where(self._known[:, None], variance, 1))
        self._gaps = np.where(self._known[:, None], observations.values - emulator.mean, 0)
        self.scores = self._gaps / self.sd

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of the whole covariance at each point."""
        with np.errstate(invalid="ignore", over="ignore"):
            total, diagonal = self.emulator.covariance(), range(self.sd.shape[1])
        total += self.observations.covariance
        total[~self._known] = 0
        total[:, diagonal, diagonal] = self.sd**2 * (1 + ROUNDING)
        try:
            return np.linalg.cholesky(total)
        except np.linalg.LinAlgError:
            # Between close points, an emulator's rounding error can outweigh the little variance left.
            least = np.linalg.eigvalsh(total / self.sd[:, :, None] / self.sd[:, None])[:, :1]
            total[:, diagonal, diagonal] += self.sd**2 * 2 * np.maximum(ROUNDING - least, 0)
            return np.linalg.cholesky(total)

    @property
    def joint(self) -> np.ndarray:
        """The Mahalanobis distance."""
        # Substituting for all the points at once is several times faster than a solve for each.
        whitened = self._gaps.copy()
        for j in range(whitened.shape[1]):
            whitened[:, j] -= np.einsum("ij,ij->i", self.root[:, j, :j], whitened[:, :j])
            whitened[:, j] /= self.root[:, j, j]
        return np.linalg.norm(whitened, axis=1)

    def fails(self, cutoff: float, joint_cutoff: float) -> np.ndarray:
        """Points by each output's test, then the joint one, which is only made where the others pass."""
        failed = np.column_stack([abs(self.scores) > cutoff, np.zeros(len(self.scores), dtype=bool)])
        left = np.flatnonzero(~failed.any(axis=1))
        for some in blocks(len(left), 4 * self.sd.shape[1] ** 2):
            rows = left[some]
            failed[rows, -1] = Misfit(self.observations, self.emulator.take(rows)).joint > joint_cutoff
        return failed

    @property
    def heaviness(self) -> np.ndarray:
        """1/df of the whole error, by Welch and Satterthwaite: only the emulator's part has heavy tails."""
        shares = np.where(self._known[:, None], self.emulator.variance, 0) / self.sd**2
        return (shares**2).mean(axis=1) / self.emulator.df + 1 / NORMAL_DF

    @property
    def log_density(self) -> np.ndarray:
        """Of the multivariate t with this covariance and these tails."""
        df, k = 1 / self.heaviness, self.scores.shape[1]
        constant = special.gammaln(k / 2) - special.betaln(k / 2, df / 2) - k / 2 * np.log(np.pi * (df - 2))
        log_volume = np.log(self.root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        density = constant - log_volume - (df + k) / 2 * np.log1p(self.joint**2 / (df - 2))
        return np.where(self._known, density, -np.inf)


def read_observations(fit: Fit, observed: Any, sd: Any, discrepancy: Any) -> Observations:
    """`sd` and `discrepancy` are each one sd, an sd for each output, or a covariance matrix."""
    require_fit(fit)
    if (by_name := as_record(observed, fit.outputs)) is not None:
        names, observed = list(map(str, by_name)), list(by_name.values())
    else:
        names = list(fit.outputs)
    positions, values = (
        output_positions(fit.outputs, names),
        np.atleast_1d(as_array("The observations", observed)),
    )
    if values.shape != (len(names),) or np.isinf(values).any() or np.isnan(values).all():
        raise InputError(
            f"Give one finite value for each observed output, as in {{{fit.outputs[0]!r}: 1.5}}. "
            "For repeated observations, give their mean and its standard error."
        )
    seen = ~np.isnan(values)
    if not seen.all():
        warn(f"Output {listing(np.array(names)[~seen])} has no observed value and is left out.")
    positions, values = positions[seen], values[seen]
    return Observations(
        tuple(fit.outputs[position] for position in positions),
        positions,
        values,
        _covariance("sd", sd, fit, names, seen),
        _covariance("discrepancy", discrepancy, fit, names, seen),
        RESOLUTION * (fit.runs.spread * fit.runs.varying)[positions] + 1e-14 * np.abs(values) + 1e-100,
    )


def _labelled(given: Any, outputs: tuple[str, ...]) -> Any:
    """Named sds as a Series, and a named covariance as a DataFrame. Anything else stays as it is."""
    if isinstance(given, pd.DataFrame) and given.shape[0] == given.shape[1]:
        return given
    if (by_name := as_record(given, outputs)) is not None:
        return pd.Series(by_name)
    if not has_names(given):
        return given
    matrix, labelled = tabulate(given, outputs)
    if isinstance(matrix.columns, pd.RangeIndex):
        return given
    # Without row labels, the rows of a covariance follow its columns.
    return matrix if labelled or len(matrix) != matrix.shape[1] else matrix.set_axis(matrix.columns)


def _covariance(option: str, given: Any, fit: Fit, names: list[str], seen: np.ndarray) -> np.ndarray:
    given = _labelled(given, fit.outputs)
    if isinstance(given, pd.Series | pd.DataFrame):
        given = given.rename(index=str)
        output_positions(fit.outputs, list(given.index))
        if missing := [name for name in np.array(names)[seen] if name not in given.index]:
            raise InputError(f"{option} has no value for {listing(missing)}. Give one, even if it is 0.")
        given = given.reindex(names)
        if given.ndim == 2:
            given = given.rename(columns=str).reindex(columns=names)
    values, k = as_array(option, given), len(names)
    if values.shape not in ((), (k,), (k, k)):
        raise InputError(
            f"{option} has shape {values.shape} for {k} observed output(s). Give one sd, an sd for each, "
            "or their covariance matrix."
        )
    if values.ndim < 2:
        sds = np.broadcast_to(values, k)[seen]
        if not (np.isfinite(sds) & (sds >= 0)).all():
            raise InputError(f"{option} is {listing(sds)}; give finite standard deviations, 0 or more.")
        return np.diag(sds**2)
    matrix = values[np.ix_(seen, seen)]
    if np.isfinite(matrix).all() and (matrix.diagonal() >= 0).all():
        sds = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        correlation = matrix / sds[:, None] / sds
        if np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > -ROUNDING / 10:
            return (matrix + matrix.T) / 2
    raise InputError(
        f"{option} is a matrix, so it must be a covariance: finite, symmetric and positive semi-definite. "
        "If it was rounded, add a little to its diagonal."
    )
