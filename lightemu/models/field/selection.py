"""The search for a field emulator's terms, on a sample of each run's cells."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from lightemu.errors import require_count
from lightemu.inputs.fields import FieldRuns
from lightemu.inputs.terms import term_names
from lightemu.models.field.cells import CellLayout, lay_out
from lightemu.models.field.choice import choose
from lightemu.models.field.emulator import FieldEmulator
from lightemu.models.field.envelope import find_envelope
from lightemu.models.field.fit import FieldFit
from lightemu.models.search.averaged_tobit import average_tobit
from lightemu.models.search.candidates import SearchSettings
from lightemu.models.search.censored import search_tobit
from lightemu.models.search.result import MOST_COMPONENTS, TermSearch

# The paper's number. The evidence takes cells as independent, so all of them would make any term certain.
SEARCHED_CELLS = 50


@dataclass(frozen=True)
class AveragedField(FieldEmulator, SearchSettings, tag="averaged-field"):
    """Search the polynomials made from `terms`, and predict with a mixture of at most `components`."""

    components: int = field(default=MOST_COMPONENTS, kw_only=True)

    def __post_init__(self) -> None:
        FieldEmulator.__post_init__(self)
        SearchSettings.__post_init__(self)
        require_count("components", self.components)

    def fit_runs(self, runs: Any, rng: np.random.Generator) -> FieldFit:
        settings = SearchSettings(**_options(self, SearchSettings))
        return search_field(self, runs, settings, rng).average(self.components)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FieldSearch(TermSearch):
    """`emulator` and `runs` are the Tobit regression and its table of cells."""

    settled: FieldEmulator  # with its scale and candidates as they were searched
    maps: FieldRuns
    layout: CellLayout
    cell_seed: int

    rows = "cells"

    def best(self) -> FieldFit:
        """The field emulator with the terms of the most probable model, on all the cells that it asks for."""
        emulator = replace(self.settled, terms=self.terms)
        return emulator.fit_prepared(self.maps, np.random.default_rng(self.seed))

    def average(self, components: int = MOST_COMPONENTS) -> FieldFit:
        """The mixture of the models by their probabilities, on the cells that were searched."""
        cells: Any = super().average(components)
        options: Any = _options(self.settled, FieldEmulator) | {"cells": self.settled.cells or SEARCHED_CELLS}
        emulator = AveragedField(**options, **asdict(self.settings), components=components)
        envelope = find_envelope(self.layout, self.maps)
        return FieldFit(
            emulator, self.maps, self.layout, cells, envelope, 1.0, len(self.runs), self.cell_seed
        )


def _options(source: Any, kind: Any) -> dict[str, Any]:
    return {each.name: getattr(source, each.name) for each in fields(kind)}


def search_field(
    emulator: FieldEmulator, maps: FieldRuns, settings: SearchSettings, rng: np.random.Generator
) -> FieldSearch:
    """Whatever the emulator leaves open is chosen first, as for a fit. "auto" terms become the candidates."""
    layout, tobit = choose(emulator, maps, lay_out(maps), rng)
    cell_seed, seed = rng.integers(2**63, size=2).tolist()
    table = layout.table(maps, emulator.cells or SEARCHED_CELLS, np.random.default_rng(cell_seed))
    table = replace(table, labels=tuple(table.labels))  # An average keeps it, and a range cannot be saved.
    tobit = replace(tobit, terms=term_names(table.resolve(tobit.terms), table.space))
    chosen: Any = {
        "terms": tobit.terms,
        "transform": tobit.transform,
        "lower": tobit.lower,
        "log_distance": any(kind.log for kind in layout.axes.values()),
    }
    scale = f"From {len(maps)} runs, with values on {'a log' if tobit.transform else 'their own'} scale"
    return FieldSearch(
        tobit,
        table,
        settings,
        *search_tobit(tobit, table, settings, rng),
        seed,
        average_tobit,
        (scale, *tobit.describe_censoring(table)),
        settled=FieldEmulator(**_options(emulator, FieldEmulator) | chosen),
        maps=maps,
        layout=layout,
        cell_seed=cell_seed,
    )
