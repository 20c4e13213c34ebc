"""The field emulator: one Tobit regression over every cell of every run."""

import time
from dataclasses import dataclass, replace

import numpy as np

from lightemu.inputs.columns import Table
from lightemu.inputs.fields import Field, FieldRuns, prepare_field
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.inputs.terms import term_names
from lightemu.models.field.cells import lay_out
from lightemu.models.field.choice import choose, widening
from lightemu.models.field.envelope import find_envelope
from lightemu.models.field.fit import FieldFit, without_table
from lightemu.models.field.settings import FieldSettings
from lightemu.storage.stored import Stored


@dataclass(frozen=True)
class FieldEmulator(FieldSettings, Stored, tag="field-emulator"):
    """Emulates a field that is never negative and often zero, with a cell's coordinates as further inputs.

    `terms`, `transform` ("log" or None) and `log_distance` are chosen from the runs unless they are given.
    Values up to `lower` count as zero; on a log scale it is read off the runs by default.
    `cells` is how many to use from each run, by default all. `sampler` is as for `Tobit`.
    """

    def fit(self, X: Table, field: Field, *, space: Space | None = None, seed: Seed = None) -> FieldFit:
        """Fit at the posterior mode. `field` is runs by the grid; a cell that is always NaN is masked."""
        return self.fit_prepared(prepare_field(X, field, self.coordinates, space), as_generator(seed))

    def fit_prepared(self, data: FieldRuns, rng: np.random.Generator) -> FieldFit:
        start = time.perf_counter()
        layout, tobit = choose(self, data, lay_out(data), rng)
        seed = int(rng.integers(2**63))
        table = layout.table(data, self.cells, np.random.default_rng(seed))
        # By name, since what a degree stands for depends on the table, which is not kept.
        tobit = replace(tobit, terms=term_names(table.resolve(tobit.terms), table.space))
        cells = without_table(tobit.fit_prepared(table, rng))
        wider = widening(tobit, layout, data, rng) if self.terms == "auto" else 1.0
        return FieldFit(
            self,
            data,
            layout,
            cells,
            find_envelope(layout, data),
            wider,
            len(table),
            seed,
            time.perf_counter() - start,
        )
