"""A deterministic function together with its named inputs and outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lightemu.inputs.columns import Table, as_frame, select_columns
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space


@dataclass(frozen=True, eq=False)
class Simulator:
    """Call it on a table of inputs, in real units, to get a table of outputs.

    `function` takes one array for each input, in the order of `space`, and returns an array of
    runs by outputs (or of runs alone, if there is one output).
    """

    name: str
    space: Space = field(repr=False)
    outputs: tuple[str, ...]
    function: Callable[..., np.ndarray] = field(repr=False)

    def __call__(self, X: Table) -> pd.DataFrame:
        """Columns of a DataFrame are matched by name, those of an array by position."""
        X = as_frame(X, "x", list(self.space))
        values = self.evaluate(X).reshape(len(X), len(self.outputs))
        return pd.DataFrame(values, index=X.index, columns=list(self.outputs))

    def evaluate(self, X: pd.DataFrame) -> np.ndarray:
        X = select_columns(X, list(self.space))
        encoded = self.space.encode(X)
        # Continuous values skip the round trip through [0, 1], which would change their last digits.
        columns = [
            entry.decode(codes) if isinstance(entry, Categorical) else X[name].to_numpy(float)
            for (name, entry), codes in zip(self.space.items(), encoded.T, strict=True)
        ]
        return self.function(*columns)

    def random_inputs(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """`n` independent runs, uniform over the space."""
        return self.space.decode(self.space.from_cube(as_generator(seed).random((n, len(self.space)))))
