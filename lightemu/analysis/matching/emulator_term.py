"""An emulator as a differentiable term of a PyMC model. Importing this imports PyTensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable

from lightemu.analysis.matching.differenced import DifferencedOp, encoded
from lightemu.analysis.matching.experiments import Experiments, read_experiments
from lightemu.errors import InputError, listing
from lightemu.inputs.kinds import Categorical, Input
from lightemu.models.fit import Fit, output_positions, require_fit
from lightemu.predictive.predictive import Predictive

_ONE_FOR_EACH = "There are {} rows of observations. Give the term one point for each, as vectors of inputs."


@dataclass(frozen=True, eq=False)
class EmulatorTerm:
    """Its tensors have a leading axis of points if any input is a vector."""

    fit: Fit
    outputs: tuple[str, ...]
    x: Any  # the encoded inputs, along the last axis
    constant: tuple[bool, ...]  # for each input
    shared: tuple[bool, ...]  # whether it is one value for all the points

    @property
    def mean(self) -> Any:
        return self._moments[..., 0, :]

    @property
    def covariance(self) -> Any:
        """The covariance between the outputs at each point."""
        return self._moments[..., 1:, :]

    @property
    def sd(self) -> Any:
        return pt.sqrt(pt.diagonal(self.covariance, axis1=-2, axis2=-1))

    @cached_property
    def joint_covariance(self) -> Any:
        """The covariance between all the points and outputs, in the order of `mean.ravel()`."""
        positions = output_positions(self.fit.outputs, self.outputs)
        size = pt.atleast_2d(self.x).shape[0] * len(positions)
        flat = self._apply_jointly(partial(_joint_covariance, self.fit, positions))
        return flat.reshape((size, size))

    def log_likelihood(
        self, observed: Any, sd: Any, *, discrepancy: Any = 0.0, emulator_variance: bool = True
    ) -> Any:
        """The log density that `calibrate` uses, for a `pm.Potential`. Its arguments are numbers.

        A table with a row for each point has one joint density. One row has a density at each point.
        """
        experiments = read_experiments(self.fit, observed, sd, discrepancy, emulator_variance, {})
        if experiments.errors.learnt:
            raise InputError("log_likelihood takes known errors. To learn them, use joint_covariance.")
        function = partial(_log_likelihood, experiments)
        if len(experiments.table) == 1:
            return self._apply(function)[..., 0]
        if experiments.errors.known.discrepancy.any():
            raise InputError(
                "A discrepancy over several experiments needs a correlation between them. "
                "Use calibrate, or add your own to joint_covariance."
            )
        if self.x.ndim == 1 or self.x.type.shape[0] not in (None, len(experiments.table)):
            raise InputError(_ONE_FOR_EACH.format(len(experiments.table)))
        return self._apply_jointly(function)[0]

    @cached_property
    def _moments(self) -> Any:
        k = len(self.outputs)
        flat = self._apply(
            partial(_stacked_moments, self.fit.predictive, output_positions(self.fit.outputs, self.outputs))
        )
        return flat.reshape((k + 1, k) if flat.ndim == 1 else (-1, k + 1, k))

    def _apply(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        values = self._op(function)(pt.atleast_2d(self.x))[0]
        return values[0] if self.x.ndim == 1 else values

    def _apply_jointly(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        """To all the points, end to end."""
        return self._op(function)(self.x.reshape((1, -1)))[0][0]

    def _op(self, function: Callable[[np.ndarray], np.ndarray]) -> DifferencedOp:
        return DifferencedOp(function, self.fit.space.level_counts, self.constant, self.shared)


def _joint_covariance(fit: Fit, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return fit.predictive.joint_covariance(rows.reshape(len(rows), -1, len(fit.space)), outputs)


def _log_likelihood(experiments: Experiments, rows: np.ndarray) -> np.ndarray:
    x = rows.reshape(len(rows), -1, len(experiments.fit.space))
    if x.shape[1] != len(experiments.table):
        raise InputError(_ONE_FOR_EACH.format(len(experiments.table)))
    return np.concatenate([part.log_density for part in experiments.misfits(x, np.empty((len(x), 0)))])


def _stacked_moments(predictive: Predictive, outputs: np.ndarray, x: np.ndarray) -> np.ndarray:
    moments = predictive.moments(x, outputs)
    return np.concatenate([moments.mean[:, None], moments.covariance()], axis=1)


def emulator_term(fit: Fit, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> EmulatorTerm:
    """A fit's mean and covariance at some inputs, as differentiable PyMC expressions.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    inputs : mapping
        Every input by name, in the user's units: a number, a vector or a PyMC variable. A categorical input
        is a level, or an integer variable that holds the position of one.
    outputs : str or list of str, optional
        The outputs to include. By default, all.

    Returns
    -------
    EmulatorTerm
        The expressions, for use in a PyMC model.
    """
    require_fit(fit)
    missing = [name for name in fit.space if not hasattr(inputs, "keys") or name not in inputs]
    if missing:
        raise InputError(f"Input {listing(missing)} has no value. Give every input by name, in a dict.")
    names = fit.outputs if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
    output_positions(fit.outputs, names)
    columns = [_encoded(name, kind, inputs[name]) for name, kind in fit.space.items()]
    constant = tuple(not isinstance(inputs[name], Variable) for name in fit.space)
    x = pt.stack(pt.broadcast_arrays(*columns), axis=-1)
    return EmulatorTerm(fit, names, x, constant, tuple(column.ndim == 0 for column in columns))


def _encoded(name: str, kind: Input, value: Any) -> Any:
    symbolic = isinstance(value, Variable)
    if (value.ndim if symbolic else np.ndim(value)) > 1:
        raise InputError(f"Input {name!r} has more than one axis. Give a single value or a vector.")
    if not symbolic:
        numbers = kind.encode(pd.Series(value, name=name)).astype(float)
        return pt.as_tensor_variable(numbers.reshape(np.shape(value)))
    if isinstance(kind, Categorical) and value.dtype.startswith("float"):
        raise InputError(f"Input {name!r} is categorical. Give a level, or an integer variable.")
    return encoded(kind, value)
