"""An emulator as a differentiable term of a PyMC model. Importing this imports PyTensor."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, Variable

from lightemu.analysis.matching.observations import Observations, read_observations
from lightemu.errors import InputError, listing
from lightemu.inputs.kinds import Categorical, Input
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit, output_positions, require_fit
from lightemu.predictive.predictive import Predictive

# Of an input's range. A shorter step would magnify the rounding error of a nearly singular kernel.
STEP = 1e-3

# The emulator is meant to run outside compiled code.
warnings.filterwarnings("ignore", "Numba will use object mode to run DifferencedOp", UserWarning)


class DifferencedOp(Op):
    """Encoded points ↦ (a function's values, their gradients by central differences).

    The shifted points go to the emulator in one batch, which costs little more than one point does.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], space: Space) -> None:
        self.function, self.counts = function, space.level_counts

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(x)], [pt.dmatrix(), pt.dtensor3()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        x, is_factor = inputs[0], self.counts > 0
        # Samplers try levels that do not exist, and expect NaN rather than an error.
        valid = np.where(is_factor, (x >= 0) & (x < self.counts), np.isfinite(x)).all(axis=1)
        shifts = STEP * np.eye(len(is_factor))[~is_factor]
        shifted = np.where(valid[:, None], x, 0)[:, None] + np.vstack([np.zeros(x.shape[1]), shifts, -shifts])
        values = self.function(shifted.reshape(-1, x.shape[1])).reshape(*shifted.shape[:2], -1)
        values[~valid] = np.nan
        gradients = np.zeros((*x.shape, values.shape[2]))
        gradients[:, ~is_factor] = np.subtract(*np.split(values[:, 1:], 2, axis=1)) / (2 * STEP)
        outputs[0][0], outputs[1][0] = values[:, 0].copy(), gradients

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [(outputs[1] * cotangents[0][:, None]).sum(axis=2)]


@dataclass(frozen=True, eq=False)
class EmulatorTerm:
    """Its tensors have a leading axis of points if any input is a vector."""

    fit: Fit
    outputs: tuple[str, ...]
    x: Any  # the encoded inputs, along the last axis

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

    def log_likelihood(
        self, observed: Any, sd: Any, *, discrepancy: Any = 0.0, emulator_variance: bool = True
    ) -> Any:
        """The log density that `calibrate` uses, for a `pm.Potential`. Its arguments are numbers."""
        return self.log_density(read_observations(self.fit, observed, sd, discrepancy), emulator_variance)

    def log_density(self, observations: Observations, emulator_variance: bool) -> Any:
        observations.require_some_variance(emulator_variance)
        function = partial(
            observations.log_likelihood, self.fit.predictive, emulator_variance=emulator_variance
        )
        return self._apply(function)[..., 0]

    @cached_property
    def _moments(self) -> Any:
        k = len(self.outputs)
        flat = self._apply(
            partial(_stacked_moments, self.fit.predictive, output_positions(self.fit.outputs, self.outputs))
        )
        return flat.reshape((k + 1, k) if flat.ndim == 1 else (-1, k + 1, k))

    def _apply(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        values = DifferencedOp(function, self.fit.space)(pt.atleast_2d(self.x))[0]
        return values[0] if self.x.ndim == 1 else values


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
    return EmulatorTerm(fit, names, pt.stack(pt.broadcast_arrays(*columns), axis=-1))


def _encoded(name: str, kind: Input, value: Any) -> Any:
    symbolic = isinstance(value, Variable)
    if (value.ndim if symbolic else np.ndim(value)) > 1:
        raise InputError(f"Input {name!r} has more than one axis. Give a single value or a vector.")
    if not symbolic:
        encoded = kind.encode(pd.Series(value, name=name)).astype(float)
        return pt.as_tensor_variable(encoded.reshape(np.shape(value)))
    if isinstance(kind, Categorical):
        if value.dtype.startswith("float"):
            raise InputError(f"Input {name!r} is categorical. Give a level, or an integer variable.")
        return value.astype("float64")
    start, width = kind.span
    return ((pt.log(value) if kind.log else value) - np.float64(start)) / np.float64(width)
