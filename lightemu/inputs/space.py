"""The inputs of a simulator, together."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, naming, warn
from lightemu.inputs.columns import (
    Table,
    as_frame,
    fold,
    require_single_values,
    select_columns,
)
from lightemu.inputs.kinds import Categorical, Continuous, Input, finite_numbers
from lightemu.inputs.recognition import (
    bookkeeping_role,
    holds_levels,
    read_levels,
    read_ranges,
    refuse_quantities,
    refuse_summary_rows,
    warn_of_dates,
)
from lightemu.storage.stored import Stored


class Space(Mapping[str, Input], Stored, tag="space"):
    """The inputs of a simulator, by name and in order.

    Parameters
    ----------
    inputs : mapping of str to Continuous or Categorical
        Each input's range or levels.

    Examples
    --------
    >>> import lightemu as le
    >>> le.Space({"speed": le.Continuous(200, 300), "base": le.Categorical(["land", "sea"])}).continuous
    ('speed',)
    """

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        if not isinstance(inputs, Mapping) or not inputs:
            raise InputError("A space needs at least one input, as in Space({'speed': Continuous(0, 1)}).")
        wrong = [name for name, kind in inputs.items() if not isinstance(kind, Continuous | Categorical)]
        if wrong:
            raise InputError(f"Declare input {listing(wrong)} with Continuous(...) or Categorical([...]).")
        self._inputs = {str(name): kind for name, kind in inputs.items()}
        if len(self._inputs) < len(inputs):
            raise InputError(
                f"The inputs {listing(inputs, 20)} do not have distinct names as text. Rename them."
            )

    def __getitem__(self, name: str) -> Input:
        return self._inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)

    def stored(self) -> dict[str, Any]:
        return {"inputs": self._inputs}

    def __repr__(self) -> str:
        return f"Space({self._inputs!r})"

    @cached_property
    def continuous(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.items() if isinstance(kind, Continuous))

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.items() if isinstance(kind, Categorical))

    @cached_property
    def level_counts(self) -> np.ndarray:
        """The number of levels of each input; 0 for a continuous one."""
        counts = np.array(
            [len(kind.levels) if isinstance(kind, Categorical) else 0 for kind in self.values()]
        )
        counts.flags.writeable = False
        return counts

    @property
    def combinations(self) -> int:
        """How many combinations of levels there are; 1 without categorical inputs."""
        return math.prod(filter(None, self.level_counts.tolist()))

    @property
    def two_valued(self) -> np.ndarray:
        """Which inputs are numbers that take only their two bounds."""
        return np.array([isinstance(kind, Continuous) and kind.two_valued for kind in self.values()])

    def from_cube(self, cube: np.ndarray) -> np.ndarray:
        """Encoded points from points of the unit cube, where each level or value owns an equal slice."""
        counts = self.level_counts + 2 * self.two_valued
        return np.where(
            counts > 0, np.minimum(np.floor(cube * counts), counts - 1), self.even.recoded(cube, self)
        )

    @cached_property
    def even(self) -> "Space":
        """The same inputs, each on the scale on which it is uniform."""
        return Space(
            {name: kind.even if isinstance(kind, Continuous) else kind for name, kind in self.items()}
        )

    def evened(self, encoded: np.ndarray) -> np.ndarray:
        """Encoded points as `even` encodes them, so that distances ignore the scales for fitting."""
        return encoded if self.even == self else self.recoded(encoded, self.even)

    def recoded(self, encoded: np.ndarray, other: "Space") -> np.ndarray:
        """Encoded points, as the same inputs on other scales encode them."""
        recoded = np.array(encoded, dtype=float)
        for at, (kind, new) in enumerate(zip(self.values(), other.values(), strict=True)):
            if isinstance(kind, Continuous) and isinstance(new, Continuous) and kind.log != new.log:
                recoded[..., at] = kind.recoded(recoded[..., at], new)
        return recoded

    def rescaled(self, log: Collection[str] = (), linear: Collection[str] = ()) -> "Space":
        """The same inputs with the same distributions, fitted on other scales.

        Parameters
        ----------
        log, linear : collection of str, optional
            Continuous inputs for the emulator to take the logarithm of, and to take as they are.

        Returns
        -------
        Space
        """
        columns = pd.DataFrame(columns=list(self))
        log, linear = _named_columns(columns, log), _named_columns(columns, linear)
        if both := [name for name in log if name in linear]:
            raise InputError(f"Input {listing(both)} cannot be on both a log and a linear scale. Choose one.")
        inputs = dict(self)
        for name in (*log, *linear):
            if not isinstance(kind := self[name], Continuous):
                raise InputError(f"Input {name!r} is categorical or constant, so it has no scale to change.")
            with naming(f"Input {name!r}"):
                inputs[name] = replace(kind, log=name in log)
        return Space(inputs)

    def encode(self, table: Table) -> np.ndarray:
        """Points by inputs: continuous inputs on [0, 1], categorical ones as level codes."""
        frame = select_columns(as_frame(table, "x", list(self)), list(self))
        encoded = np.empty(frame.shape)
        numbers = iter(self.continuous_values(frame).T)
        for position, (name, kind) in enumerate(self._inputs.items()):
            if isinstance(kind, Continuous):
                encoded[:, position] = kind.to_unit(next(numbers))
            else:
                encoded[:, position] = kind.encode(frame[name])
        return encoded

    def continuous_values(self, frame: pd.DataFrame) -> np.ndarray:
        """Points by continuous inputs, checked, in the user's units."""
        log = {name: kind.log for name, kind in self._inputs.items() if isinstance(kind, Continuous)}
        return finite_numbers(select_columns(frame, list(log)), list(log.values()))

    def decode(self, encoded: np.ndarray) -> pd.DataFrame:
        columns = zip(self.items(), encoded.T, strict=True)
        return pd.DataFrame({name: kind.decode(column) for (name, kind), column in columns})

    @classmethod
    def from_data(
        cls,
        table: Table,
        categorical: Collection[str] = (),
        log: Collection[str] = (),
        *,
        keep: Collection[str] = (),
    ) -> "Space":
        """Read a space off the runs: text, boolean and categorical columns are categorical inputs.

        Run ids, counters and random seeds are left out with a warning. A column with one value becomes a
        single level, and a numeric one that repeats two values is `two_valued`.

        Parameters
        ----------
        table : DataFrame, mapping or array
            The inputs, with one row for each run.
        categorical : collection of str, optional
            Columns whose numbers are labels.
        log : collection of str, optional
            Columns to fit on a log scale and to take as log-uniform. `rescaled` does only the first.
        keep : collection of str, optional
            Columns of numbers that are inputs, even if they look like ids, counters or seeds.

        Returns
        -------
        Space
            The inputs, in the order of the columns.
        """
        frame = as_frame(table, "x")
        if frame.empty:
            raise InputError(
                "There are no runs or no inputs to read a space from. Give at least one of each."
            )
        categorical, log = _named_columns(frame, categorical), _named_columns(frame, log)
        if both := [name for name in log if name in categorical]:
            raise InputError(f"Input {listing(both)} cannot be both categorical and log-scaled. Choose one.")
        frame, several = frame.infer_objects(), frame.shape[1] > 1
        refuse_summary_rows(frame)
        keep = [name for name in _named_columns(frame, keep) if frame[name].dtype.kind in "iuf"]
        inputs: dict[str, Input] = {}
        ranged = []
        for name, column in frame.items():
            require_single_values(column)
            if name in categorical:
                inputs[name] = read_levels(column)
                continue
            refuse_quantities(column)
            if name not in (*log, *keep) and several and (role := bookkeeping_role(column, frame)):
                warn(f"Column {name!r} looks like {role} and is not used. Declare a space to use it.")
            elif name not in log and holds_levels(column):
                inputs[name] = levels = read_levels(column)
                warn_of_dates(name, levels)
            else:
                ranged.append(name)
        inputs |= read_ranges(select_columns(frame, ranged), log, set(ranged) - set(keep) if several else ())
        return cls({name: inputs[name] for name in frame.columns.tolist() if name in inputs})


def _named_columns(frame: pd.DataFrame, names: Collection[str]) -> list[str]:
    """The columns that one name or several refer to, as the table spells them."""
    wanted = [str(name) for name in ([names] if isinstance(names, str) or not np.iterable(names) else names)]
    if not wanted:
        return []
    select_columns(frame, wanted)
    spellings = {fold(column): column for column in frame.columns}
    return [name if name in frame.columns else spellings[fold(name)] for name in wanted]
