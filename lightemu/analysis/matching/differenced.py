"""A function of encoded inputs as a differentiable operation. Importing this imports PyTensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lightemu.inference.object_mode import expect_object_mode
from lightemu.inputs.kinds import Categorical, Input

# Of an input's range. A shorter step would magnify the rounding error of a nearly singular kernel.
STEP = 1e-3

expect_object_mode()


class DifferencedOp(Op):
    """Rows of encoded inputs ↦ (a function's values, their gradients by central differences).

    The shifted rows go to the emulator in one batch, which costs little more than one row does.
    A row is one point, or several end to end. For each input, `counts` has its number of levels or 0,
    `constant` says that it needs no gradient, and `shared` that it is the same at all the points of a row.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        counts: np.ndarray,
        constant: Any = False,
        shared: Any = False,
    ) -> None:
        self.function, self.counts = function, counts
        self.moving, self.shared = (counts == 0) & ~np.array(constant), np.array(shared)

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(x)], [pt.dmatrix(), pt.dtensor3()])

    def _directions(self, points: int) -> np.ndarray:
        """A shared input is shifted at all the points together, and any other at each in turn."""
        axes = np.eye(len(self.counts))
        together, in_turn = axes[self.moving & self.shared], axes[self.moving & ~self.shared]
        return np.vstack([np.tile(together, points), np.kron(np.eye(points), in_turn)])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        x = inputs[0]
        counts, directions = (
            np.resize(self.counts, x.shape[1]),
            self._directions(x.shape[1] // len(self.counts)),
        )
        # Samplers try levels that do not exist, and expect NaN rather than an error.
        valid = np.where(counts > 0, (x >= 0) & (x < counts), np.isfinite(x)).all(axis=1)
        shifts = STEP * np.vstack([np.zeros(x.shape[1]), directions, -directions])
        shifted = np.where(valid[:, None], x, 0)[:, None] + shifts
        values = self.function(shifted.reshape(-1, x.shape[1])).reshape(*shifted.shape[:2], -1)
        values[~valid] = np.nan
        with np.errstate(invalid="ignore"):
            slopes = np.subtract(*np.split(values[:, 1:], 2, axis=1)) / (2 * STEP)
            # The copies of a shared input divide its slope between them, and PyTensor adds them up again.
            outputs[1][0] = (directions.T / directions.sum(axis=1)) @ slopes
        outputs[0][0] = values[:, 0].copy()

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [(outputs[1] * cotangents[0][:, None]).sum(axis=2)]


def encoded(kind: Input, variable: Any) -> Any:
    """From the user's units, or the position of a level."""
    if isinstance(kind, Categorical):
        return variable.astype("float64")
    start, width = kind.span
    return ((pt.log(variable) if kind.log else variable) - np.float64(start)) / np.float64(width)
