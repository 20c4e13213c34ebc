"""The field emulator: one Tobit regression over every cell of every run."""

import os
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, require_choice, require_count
from lightemu.inference.censored_law import CensoredLaw
from lightemu.inference.convergence import Convergence
from lightemu.inference.field_law import field_law
from lightemu.inference.law import Law
from lightemu.inference.placed import Placed
from lightemu.inputs.columns import Table, as_frame, find_column, name_runs
from lightemu.inputs.coordinates import Coordinates, Named, PlainGrid
from lightemu.inputs.fields import Field, FieldRuns, Grid, locate, prepare_field, read_numbers
from lightemu.inputs.runs import BEYOND_BOUNDS
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.inputs.stored import Stored
from lightemu.inputs.terms import Terms, check_terms, term_names
from lightemu.models.base import Fit
from lightemu.models.field_cells import CellLayout, lay_out
from lightemu.models.field_choice import choose, widening
from lightemu.models.field_envelope import Envelope, find_envelope
from lightemu.models.field_locations import at_locations
from lightemu.models.field_prediction import FieldPrediction, draw_scenarios
from lightemu.models.storage import save
from lightemu.models.tobit import Tobit

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class FieldEmulator(Stored):
    """Emulates a field that is never negative and often zero, with a cell's coordinates as further inputs.

    `terms`, `transform` ("log" or None) and `log_distance` are chosen from the runs unless they are given.
    Values up to `lower` count as zero; on a log scale it is read off the runs by default.
    `cells` is how many to use from each run, by default all. `sampler` is as for `Tobit`.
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

    def fit(self, X: Table, field: Field, *, space: Space | None = None, seed: Seed = None) -> "FieldFit":
        """Fit at the posterior mode. `field` is runs by the grid; a cell that is always NaN is masked."""
        return self.fit_prepared(prepare_field(X, field, self.coordinates, space), as_generator(seed))

    def fit_prepared(self, data: FieldRuns, rng: np.random.Generator) -> "FieldFit":
        start = time.perf_counter()
        layout, tobit = choose(self, data, lay_out(data), rng)
        seed = int(rng.integers(2**63))
        table = layout.table(data, self.cells, np.random.default_rng(seed))
        # By name, since what a degree stands for depends on the table, which is not kept.
        tobit = replace(tobit, terms=term_names(table.resolve(tobit.terms), table.space))
        cells = _without_table(tobit.fit_prepared(table, rng))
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


def _without_table(cells: Fit) -> Fit:
    """The table of cells is many times the size of the field, and can be made again from it."""
    runs = cells.runs
    extremes = np.unique([*runs.x.argmin(axis=0), *runs.x.argmax(axis=0), runs.y.argmin(), runs.y.argmax()])
    return replace(cells, runs=runs.take(extremes))


@dataclass(frozen=True, eq=False, repr=False)
class FieldFit(Stored):
    """An immutable fit. Its fields are what is saved."""

    emulator: FieldEmulator
    data: FieldRuns
    layout: CellLayout
    cells: Fit  # the Tobit fit, holding only a few rows of its table
    envelope: Envelope  # on a log scale, no median lies above it
    widening: float  # of σ, to match the errors on held-out runs
    cell_count: int
    cell_seed: int  # of any subsample
    seconds: float

    @property
    def grid(self) -> Grid:
        return self.data.grid

    @property
    def space(self) -> Space:
        return self.data.runs.space

    @property
    def failed_runs(self) -> tuple[Any, ...]:
        return self.data.runs.failed_labels

    @property
    def limit(self) -> float:
        """Values up to this count as zero."""
        return float(self.cells.emulator.lower)

    @cached_property
    def law(self) -> Law:
        """Of one cell."""
        return field_law(cast(CensoredLaw, self.cells.law), self.envelope, self.widening)

    @property
    def trace(self) -> Any:
        return self.cells.trace

    @property
    def convergence(self) -> Convergence:
        return self.cells.convergence

    @property
    def model(self) -> "pm.Model":
        return self.tobit().model

    def tobit(self) -> Fit:
        """The Tobit fit with its whole table of cells, which is rebuilt for the purpose."""
        table = self.layout.table(self.data, self.emulator.cells, np.random.default_rng(self.cell_seed))
        return replace(self.cells, runs=table)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Their intervals take cells as independent, which they are not, and so are too narrow."""
        return self.cells.coefficients(level)

    def sample(self, draws: int = 250, chains: int = 4, seed: Seed = None) -> "FieldFit":
        """The fully Bayesian fit, with its posterior draws in `trace`."""
        start = time.perf_counter()
        cells = _without_table(self.tobit().sample(draws, chains, seed))
        return replace(self, cells=cells, seconds=self.seconds + time.perf_counter() - start)

    def plug_in(self, estimate: str = "mode") -> "FieldFit":
        return replace(self, cells=self.cells.plug_in(estimate))

    def predict(
        self, X: Table, *, uncertain: Mapping[str, Any] | None = None, scenarios: int = 64, seed: Seed = 0
    ) -> FieldPrediction:
        """Maps for each row of X.

        `uncertain` gives scipy distributions for some inputs, in place of X's values. The maps are then
        averaged over that many `scenarios`.
        """
        runs, data = self.data.runs, self.data
        drawn = draw_scenarios({} if uncertain is None else uncertain, scenarios, as_generator(seed))
        known = list(dict.fromkeys([*runs.space.continuous, *data.placement]))
        if unknown := [name for name in drawn if name not in known]:
            raise InputError(f"uncertain names {listing(unknown)}. Choose from {listing(known, 20)}.")
        for name, values in drawn.items():
            if getattr(runs.space.get(name), "log", False) and values.min() <= 0:
                raise InputError(f"Input {name!r} is log-scaled. Give it a distribution that stays positive.")
        given, count = as_frame(X, "x", runs.columns), scenarios if drawn else 1
        frame = given.iloc[np.repeat(np.arange(len(given)), count)]
        frame = frame.assign(
            **{
                name: value
                for name, value in data.fixed_placement.items()
                if find_column(given, name) is None
            }
        ).assign(**{name: np.tile(values, len(given)) for name, values in drawn.items()})
        placement = read_numbers(frame, list(data.placement))
        # A new release point or wind only moves the field, so it extrapolates only if the coordinates do.
        usual = {name: values[0] for name, values in data.placement.items()}
        x, outside = runs.encode(frame.assign(**usual))
        x, shape = x[:, data.shaping], (len(given), count)
        rows, inside = self.grid_rows(x, placement, self.grid.corners)
        beyond = np.zeros_like(inside)
        beyond[inside] = (np.abs(rows[:, x.shape[1] :] - 0.5) > 0.5 + BEYOND_BOUNDS).any(axis=1)
        return FieldPrediction(
            self,
            x.reshape(*shape, x.shape[1]),
            {name: values.reshape(shape) for name, values in placement.items()},
            pd.Series(
                (outside.to_numpy() | beyond.any(axis=1)).reshape(shape).any(axis=1),
                given.index,
                name=outside.name,
            ),
        )

    def at(self, locations: Table) -> Fit:
        """An ordinary fit whose outputs are the values at some locations.

        They are a table, or a mapping from names to rows, in the grid's coordinates or the emulator's own.
        """
        return at_locations(self, locations)

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)

    def rows(self, x: np.ndarray, places: Named, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Tobit's inputs where `inside`, of points by locations, is true; and `inside` again."""
        reached = {name: values[inside] for name, values in places.items()}
        return self.layout.rows(np.repeat(x, inside.sum(axis=1), axis=0), reached), inside

    def grid_rows(self, x: np.ndarray, placement: Named, position: Named) -> tuple[np.ndarray, np.ndarray]:
        run = {name: values[:, None] for name, values in placement.items()}
        shape = (len(x), len(next(iter(position.values()))))
        return self.rows(x, *locate(self.data.coordinates, position, run, shape))

    def placed(self, rows: np.ndarray, inside: np.ndarray) -> Placed:
        return Placed(self.law.marginals(rows), inside)

    def __repr__(self) -> str:
        tobit, runs = self.cells.emulator, self.data.runs
        scale = "a log scale" if tobit.transform else "their own scale"
        axes = [f"log {name}" if kind.log else name for name, kind in self.layout.axes.items()]
        lines = [
            f"Field emulator of {self.grid.name!r} on {self.grid}",
            f"{len(runs)} runs, {len(runs.space)} input(s), {self.cell_count:,} cells used",
            f"Tobit with {len(self.coefficients())} coefficients, in the coordinates {', '.join(axes)}",
            f"Values are modelled on {scale}, and count as zero up to {self.limit:.3g}",
        ]
        if self.widening > 1:
            lines.append(f"The spread is widened {self.widening:.2f} times, to match errors on held-out runs")
        if runs.failed_labels:
            lines.append(f"Left out as failed: {name_runs(runs.failed_labels)}")
        if self.trace is not None:
            lines.append(f"Fully Bayesian, {self.convergence!r}")
        return "\n  ".join(lines)
