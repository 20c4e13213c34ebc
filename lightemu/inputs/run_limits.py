"""Runs that are censored at limits of their own, such as each assay's detection limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, naming
from lightemu.inputs.columns import UNLABELLED, Table, as_frame, as_matrix, name_runs, require_paired
from lightemu.inputs.failure_codes import Limit, coded_values
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space

NO_LIMIT = {"lower": -np.inf, "upper": np.inf}


@dataclass(frozen=True, eq=False)
class LimitedRuns(Runs, tag="limited-runs"):
    lower: np.ndarray = field(kw_only=True)  # runs by outputs, in the user's units; infinite if absent
    upper: np.ndarray = field(kw_only=True)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), lower=self.lower[rows], upper=self.upper[rows])


@dataclass(frozen=True, eq=False)
class RunLimits:
    """The user's tables, with the limits paired to them."""

    inputs: pd.DataFrame
    outputs: pd.DataFrame
    sides: dict[str, dict[str, np.ndarray]]  # "lower" and "upper", each by output

    @classmethod
    def read(cls, X: Table, Y: Table, space: Space | None, **given: Table | None) -> Self:
        inputs = as_frame(X, "x", None if space is None else list(Space(space)))
        outputs = as_frame(Y, "y", runs=len(inputs))
        labelled = [frame.index for frame in (inputs, outputs) if not frame.attrs.get(UNLABELLED)]
        sides = {}
        for side, limits in given.items():
            with naming(f"The {side} limits"):
                sides[side] = {} if limits is None else _by_output(limits, labelled[:1], outputs)
        return cls(inputs, outputs, sides)

    def runs(self, space: Space | None, stated: Sequence[Limit]) -> LimitedRuns:
        """`stated` are the emulator's limits. Neither they nor the runs' own are failure codes."""
        lower, upper = (self._matrix(side) for side in NO_LIMIT)
        own = np.unique([lower, upper])
        limits = [*stated, *own[np.isfinite(own)].tolist()]
        runs, y = prepare_runs(self.inputs, self.outputs, space, limits=limits), as_matrix(self.outputs)
        kept = (np.isfinite(y) & ~coded_values(y, self.outputs.attrs, limits=limits)).all(axis=1)
        lower, upper = lower[kept], upper[kept]
        if (missing := np.isnan([lower, upper]).any(axis=(0, 2))).any():
            raise InputError(
                f"A limit is missing in {name_runs(runs.take(missing).labels)}. "
                "Where a run has none, give -inf as its lower limit or inf as its upper."
            )
        return LimitedRuns(**runs.stored(), lower=lower, upper=upper)

    def _matrix(self, side: str) -> np.ndarray:
        absent = np.full(len(self.outputs), NO_LIMIT[side])
        return np.column_stack([self.sides[side].get(output, absent) for output in self.outputs.columns])


def _by_output(limits: Any, labels: list[pd.Index], outputs: pd.DataFrame) -> dict[str, np.ndarray]:
    """A lone column serves every output. A table's columns go by name, or else in the outputs' order."""
    if np.isscalar(limits):
        raise InputError(f"Give one for each run, not {limits!r}. One limit for all goes to the emulator.")
    names = outputs.columns.tolist()
    is_column = not isinstance(limits, Mapping) and len(getattr(limits, "shape", ())) < 2
    frame = as_frame(limits, "y", runs=len(outputs))
    if len(frame) != len(outputs):
        raise InputError(f"There are {len(frame)} for {len(outputs)} runs. Give one for each run.")
    for index in labels:
        try:
            require_paired(index, frame)
        except InputError:
            raise InputError(
                "They label the runs in another order. Use limits.loc[X.index] to pair them by label, "
                "or limits.to_numpy() to pair them by position."
            ) from None
    values = as_matrix(frame)
    if values.shape[1] == 1 and (is_column or len(names) == 1):
        return dict.fromkeys(names, values[:, 0])
    columns = as_frame(limits, "y", names, len(outputs)).columns.tolist()
    if unknown := [name for name in columns if name not in names]:
        raise InputError(f"There are some for {listing(unknown)}, but the outputs are {listing(names)}.")
    return dict(zip(columns, values.T, strict=True))
