"""A fitted field emulator, over its whole grid or at chosen locations."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.inputs.columns import Table, as_frame, find_column, name_runs
from lightemu.inputs.fields import FieldRuns, Grid, read_numbers
from lightemu.inputs.preparation import BEYOND_BOUNDS
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.models.field.cells import CellLayout
from lightemu.models.field.envelope import Envelope
from lightemu.models.field.law import GridLaw
from lightemu.models.field.locations import AtLocations, read_locations
from lightemu.models.field.prediction import FieldPrediction, draw_scenarios
from lightemu.models.fit import Fit
from lightemu.models.tobit.emulator import TobitFit
from lightemu.predictive.predictive import Predictive
from lightemu.storage.netcdf import save
from lightemu.storage.stored import Stored

if TYPE_CHECKING:
    import pymc as pm


def without_table(cells: TobitFit) -> TobitFit:
    """The table of cells is many times the size of the field, and can be made again from it."""
    runs = cells.runs
    extremes = np.unique([*runs.x.argmin(axis=0), *runs.x.argmax(axis=0), runs.y.argmin(), runs.y.argmax()])
    return replace(cells, runs=runs.take(extremes))


@dataclass(frozen=True, eq=False, repr=False)
class FieldFit(Stored, tag="field-fit"):
    """An immutable fit. Its fields are what is saved."""

    emulator: Any
    data: FieldRuns
    layout: CellLayout
    cells: TobitFit  # the Tobit fit, holding only a few rows of its table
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
    def grid_law(self) -> GridLaw:
        law = self.cells.as_field(self.envelope, self.widening)
        return GridLaw(self.data, self.layout, law, self.limit)

    @property
    def trace(self) -> Any:
        return self.cells.trace

    @property
    def convergence(self) -> Convergence:
        return self.cells.convergence

    @property
    def model(self) -> "pm.Model":
        return self.tobit().model

    def tobit(self) -> TobitFit:
        """The Tobit fit with its whole table of cells, which is rebuilt for the purpose."""
        table = self.layout.table(self.data, self.emulator.cells, np.random.default_rng(self.cell_seed))
        return replace(self.cells, runs=table)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Their intervals take cells as independent, which they are not, and so are too narrow."""
        return self.cells.coefficients(level)

    def sample(self, draws: int = 250, chains: int = 4, seed: Seed = None) -> "FieldFit":
        """The fully Bayesian fit, with its posterior draws in `trace`."""
        start = time.perf_counter()
        cells = without_table(self.tobit().sample(draws, chains, seed))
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
        rows, inside = self.grid_law.grid_rows(x, placement, self.grid.corners)
        beyond = np.zeros_like(inside)
        beyond[inside] = (np.abs(rows[:, x.shape[1] :] - 0.5) > 0.5 + BEYOND_BOUNDS).any(axis=1)
        return FieldPrediction(
            self.grid_law,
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
        runs, places, on_grid = read_locations(self.grid_law, locations)
        return LocationsFit(
            self.emulator, runs, self, places, on_grid, trace=self.trace, seconds=self.seconds
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)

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


@dataclass(frozen=True, eq=False, repr=False)
class LocationsFit(Fit, tag="locations-fit"):
    """`runs.y` holds the nearest cells' values. Off the grid's own coordinates, it holds the mean."""

    field: FieldFit
    locations: dict[str, np.ndarray]
    on_grid: bool

    def require_refittable(self) -> None:
        raise InputError(
            "Chosen locations cannot be refitted alone. Cross-validate the whole field's fit, "
            "or give test runs with the values at these locations."
        )

    def plug_in(self, estimate: str = "mode") -> "LocationsFit":
        return replace(self, field=self.field.plug_in(estimate), trace=None)

    def _latent(self) -> Predictive:
        return AtLocations(self.field.grid_law, self.locations, self.on_grid)

    def _declare(self) -> "pm.Model":
        return self.field.model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "LocationsFit":
        field = self.field.sample(draws, chains, rng)
        return replace(self, field=field, trace=field.trace)

    def _describe(self) -> list[str]:
        return [f"Field emulator of {self.field.grid.name!r} at chosen locations"]
