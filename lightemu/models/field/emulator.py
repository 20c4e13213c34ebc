"""The field emulator: one Tobit regression over every cell of every run."""

import time
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from lightemu.errors import InputError, require_choice, require_count
from lightemu.inputs.columns import Table
from lightemu.inputs.coordinates import Coordinates, PlainGrid
from lightemu.inputs.fields import FieldRuns, prepare_field
from lightemu.inputs.grids import Field
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, check_terms, term_names
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.emulator import Emulator
from lightemu.models.field.cells import lay_out
from lightemu.models.field.choice import choose, widening
from lightemu.models.field.envelope import find_envelope
from lightemu.models.field.fit import FieldFit, without_table
from lightemu.models.tobit import Tobit


@dataclass(frozen=True)
class FieldEmulator(Emulator[FieldFit], tag="field-emulator"):
    """Emulates a field that is never negative and often zero, with a cell's coordinates as further inputs.

    Its `fit` takes Y as a DataArray or an array of runs by the grid.

    Parameters
    ----------
    coordinates : Coordinates, optional
        Such as `WindPolar`. By default, the grid's own.
    terms : str, int or list of str
        The polynomial's terms, as for `Lightweight`. "auto" chooses them from the runs.
    transform : {"auto", "log", None}
        The scale that is modelled. "auto" chooses it from the runs.
    log_distance : bool, optional
        Whether distances are on a log scale. By default it is chosen from the runs.
    lower : float, optional
        Values up to this count as zero. By default it is 0, or on a log scale is read off the runs.
    cells : int, optional
        How many to use from each run. By default, all.
    sampler : str
        As for `Tobit`.
    """

    coordinates: Coordinates = field(default_factory=PlainGrid)
    _: KW_ONLY
    terms: Terms = "auto"
    transform: str | None = "auto"
    log_distance: bool | None = None
    lower: float | None = None
    cells: int | None = None
    sampler: str = "laplace"

    def __post_init__(self) -> None:
        if not isinstance(self.coordinates, Coordinates):
            raise InputError(
                f"The coordinates are {self.coordinates!r}. Give a WindPolar, another Coordinates, or none."
            )
        if not (isinstance(self.terms, str) and self.terms == "auto"):
            object.__setattr__(self, "terms", check_terms(self.terms))
        if self.transform is not None:
            require_choice("A field's transform (unless it is None)", self.transform, ("auto", "log"))
        if self.log_distance not in (None, True, False):
            raise InputError(f"log_distance is {self.log_distance!r}; give True, False or None.")
        if self.lower is not None and not (isinstance(self.lower, Real) and 0 <= self.lower < np.inf):
            raise InputError(f"lower is {self.lower!r}; give a number, at least 0.")
        if self.cells is not None:
            require_count("cells", self.cells)
        Tobit(sampler=self.sampler)  # It checks the name.

    def prepare(self, X: Table, Y: Field, space: Space | None) -> FieldRuns:
        """Y is runs by the grid. A cell that is always NaN is masked."""
        return prepare_field(X, Y, self.coordinates, space)

    def likelihood(self, outputs: tuple[str, ...]) -> Gaussian:
        """One that changes no value. The transform and the limit belong to its Tobit regression."""
        return Gaussian()

    def fit_prepared(self, runs: Runs, rng: np.random.Generator) -> FieldFit:
        start = time.perf_counter()
        return self.fit_runs(runs, rng).timed(start)

    def fit_runs(self, runs: Any, rng: np.random.Generator) -> FieldFit:
        layout, tobit = choose(self, runs, lay_out(runs), rng)
        seed = int(rng.integers(2**63))
        table = layout.table(runs, self.cells, np.random.default_rng(seed))
        # By name, since what a degree stands for depends on the table, which is not kept.
        tobit = replace(tobit, terms=term_names(table.resolve(tobit.terms), table.space))
        cells = without_table(tobit.fit_prepared(table, rng))
        wider = widening(tobit, layout, runs, rng) if self.terms == "auto" else 1.0
        return FieldFit(self, runs, layout, cells, find_envelope(layout, runs), wider, len(table), seed)
