"""Field experiments: outputs observed at known settings of some inputs, which share the unknown ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.error_model import (
    ErrorModel,
    learnt_length,
    learnt_sds,
    read_along,
    split_sds,
)
from lightemu.analysis.matching.observations import DenseMoments, Misfit, Observations, read_observations
from lightemu.errors import InputError
from lightemu.inputs.columns import as_array
from lightemu.inputs.containers import as_record, has_names, tabulate
from lightemu.inputs.kinds import Categorical
from lightemu.models.fit import Fit, require_fit
from lightemu.numerics.blocks import blocks
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points


@dataclass(frozen=True, eq=False)
class Experiments:
    """All that was observed is one vector, with one multivariate t."""

    fit: Fit
    table: pd.DataFrame  # experiments by outputs, with NaN where there is no observation
    errors: ErrorModel
    emulator_variance: bool

    @cached_property
    def _seen(self) -> np.ndarray:
        return np.flatnonzero(self.table.notna())

    @cached_property
    def observations(self) -> Observations:
        """As if each value were an output of its own. The errors are left for `misfits` to fill in."""
        known, (rows, columns) = self.errors.known, np.unravel_index(self._seen, self.table.shape)
        names = [known.outputs[column] for column in columns]
        if len(self.table) > 1:
            names = [f"{name} in row {row}" for name, row in zip(names, rows, strict=True)]
        values, zero = self.table.to_numpy()[rows, columns], np.zeros((len(rows),) * 2)
        return Observations(
            tuple(names), known.positions[columns], values, zero, zero, known.resolution[columns]
        )

    def misfits(self, x: np.ndarray, learnt: np.ndarray) -> Iterator[Misfit]:
        """In blocks. `x` is sets by experiments by encoded inputs, and `learnt` has a row for each set."""
        width = max(4 * self.table.size**2, len(self.table) * np.clip(self.fit.predictive.width, 250, 1000))
        for sets in blocks(len(x), width):
            noise, discrepancy = map(self._among_seen, self.errors.covariances(learnt[sets]))
            yield Misfit(
                replace(self.observations, error=noise, discrepancy=discrepancy), self._moments(x[sets])
            )

    def _among_seen(self, matrices: np.ndarray) -> np.ndarray:
        return matrices if len(self._seen) == self.table.size else matrices[:, self._seen][:, :, self._seen]

    def _moments(self, x: np.ndarray) -> Moments:
        predictive, outputs, size = self.fit.predictive, self.errors.known.positions, self.table.size
        each = predictive.moments(all_points(x), outputs)
        mean, variance = (part.reshape(len(x), size)[:, self._seen] for part in (each.mean, each.variance))
        if not self.emulator_variance:
            return Moments(mean, np.zeros_like(mean), np.inf)
        if len(self.table) == 1:
            return each
        with np.errstate(invalid="ignore", over="ignore"):  # `Misfit` sets aside moments that overflow.
            matrix = predictive.joint_covariance(x, outputs).reshape(len(x), size, size)
        return DenseMoments(mean, variance, each.df, matrix=self._among_seen(matrix))


def as_experiments(fit: Fit, observed: Any) -> pd.DataFrame | None:
    """The observations as a table, if they are of several experiments."""
    require_fit(fit)
    try:
        table = tabulate(observed, fit.outputs)[0]
    except (InputError, TypeError, ValueError):
        if isinstance(observed, Mapping) and len(set(map(np.size, observed.values()))) > 1:
            raise InputError(
                "The observed outputs differ in length. Give each a value for every experiment, or NaN."
            ) from None
        return None
    is_unnamed_vector = (
        has_names(observed) and table.shape[1] == 1 and str(table.columns[0]) not in fit.outputs
    )
    if len(table) < 2 or is_unnamed_vector:
        return None
    if not has_names(observed) and table.columns.tolist() == list(range(table.shape[1])):
        if table.shape[1] != len(fit.outputs):
            return None
        table = table.set_axis(fit.outputs, axis=1)
    return pd.DataFrame(as_array("The observations", table), table.index, map(str, table.columns))


def read_experiments(
    fit: Fit,
    observed: Any,
    sd: Any,
    discrepancy: Any,
    emulator_variance: bool,
    settings: Mapping[str, np.ndarray],
    along: Any = None,
) -> Experiments:
    """`settings` are the encoded values of the known inputs that differ between the experiments."""
    table = as_experiments(fit, observed)
    record = observed if table is None else table.abs().max()  # to be checked, and to set the resolution
    names = list(map(str, as_record(record, fit.outputs) or fit.outputs))
    (sd, noise), (discrepancy, bias) = split_sds(sd, names), split_sds(discrepancy, names)
    known = read_observations(fit, record, sd, discrepancy)
    table = pd.DataFrame([known.values], columns=known.outputs) if table is None else table[[*known.outputs]]
    count, k = table.shape

    # One value for each output cannot show an sd for each, and a curve has one size.
    noise_sds = learnt_sds("sd", noise, fit, known, pooled=count == 1)
    discrepancy_sds = learnt_sds("discrepancy", bias, fit, known, pooled=count == 1 or along is not None)
    lengths = []
    if discrepancy_sds or known.discrepancy.any():
        lengths = [
            learnt_length(name, np.repeat(values, k), isinstance(fit.space[name], Categorical))
            for name, values in settings.items()
        ]
    elif along is not None:
        raise InputError("along correlates the discrepancy, but there is none. Give discrepancy='estimate'.")
    if along is not None:
        if np.triu(known.discrepancy, 1).any():
            raise InputError(
                "The discrepancy's matrix already correlates the outputs. Give sds, or no along."
            )
        lengths.append(learnt_length("outputs", np.tile(read_along(along, fit, known.outputs), count)))
    errors = ErrorModel(known, count, noise_sds, discrepancy_sds, lengths, along is not None)
    noise, bias = (each[0, :k, :k] for each in errors.covariances(np.ones((1, len(errors.learnt)))))
    replace(known, error=noise, discrepancy=bias).require_some_variance(emulator_variance)
    return Experiments(fit, table, errors, emulator_variance)
