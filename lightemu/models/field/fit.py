"""A fitted field emulator, over its whole grid or at chosen locations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inference.pointwise import log_likelihood_by_run
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.fields import FieldRuns
from lightemu.inputs.grids import Grid
from lightemu.inputs.preparation import BEYOND_BOUNDS
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.field.cells import CellLayout
from lightemu.models.field.envelope import Envelope
from lightemu.models.field.locations import read_locations
from lightemu.models.field.prediction import FieldPrediction
from lightemu.models.field.predictive import AtLocations
from lightemu.models.fit import Fit
from lightemu.models.tobit import CensoredFit, TobitFit
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.scenarios import Scenarios, draw_scenarios

if TYPE_CHECKING:
    import pymc as pm

MOST_SCORED_VALUES = 200_000_000  # cells times draws, or times coefficients, behind a trace's log likelihood


def without_table(cells: CensoredFit) -> CensoredFit:
    """The table of cells is many times the size of the field, and can be made again from it."""
    if not isinstance(cells, TobitFit):  # An average needs its table, which is only a sample.
        return cells
    runs = cells.runs
    extremes = np.unique([*runs.x.argmin(axis=0), *runs.x.argmax(axis=0), runs.y.argmin(), runs.y.argmax()])
    return replace(cells, runs=runs.take(extremes))


@dataclass(frozen=True, eq=False, repr=False)
class FieldFit(Fit, tag="field-fit"):
    """A fit whose outputs are the cells of a grid."""

    runs: FieldRuns
    layout: CellLayout
    cells: CensoredFit  # holding only a few rows of its table, unless it is an average
    envelope: Envelope  # on a log scale, no median lies above it
    widening: float  # of σ, to match the errors on held-out runs
    cell_count: int
    cell_seed: int  # of any subsample

    @property
    def grid(self) -> Grid:
        return self.runs.grid

    def tobit(self) -> CensoredFit:
        """The Tobit fit with its whole table of cells, which is rebuilt for the purpose."""
        table = self.layout.table(self.runs, self.emulator.cells, np.random.default_rng(self.cell_seed))
        return replace(self.cells, runs=table)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Their intervals take cells as independent, which they are not, and so are too narrow."""
        return self.cells.coefficients(level)

    def sample(self, draws: int = 250, chains: int = 4, seed: Seed = None) -> Self:
        """As for any fit, but with fewer draws by default."""
        return super().sample(draws, chains, seed)

    def plug_in(self, estimate: str = "mode") -> Self:
        return replace(self, cells=self.cells.plug_in(estimate), trace=None)

    def predict(
        self,
        X: Table,
        *,
        uncertain: Mapping[str, Any] | None = None,
        scenarios: int = 64,
        seed: Seed = 0,
        noise: bool = True,
    ) -> FieldPrediction:
        """Maps for each row of X.

        `uncertain` gives scipy distributions for some inputs, in place of X's values. The maps are then
        averaged over that many `scenarios`. With `noise=False`, cells have no scatter about the polynomial.
        """
        runs, drawn = (
            self.runs,
            draw_scenarios({} if uncertain is None else uncertain, scenarios, as_generator(seed)),
        )
        known = list(dict.fromkeys([*runs.space.continuous, *runs.placement]))
        if unknown := [name for name in drawn if name not in known]:
            raise InputError(f"uncertain names {listing(unknown)}. Choose from {listing(known, 20)}.")
        for name, values in drawn.items():
            if getattr(runs.space.get(name), "log", False) and values.min() <= 0:
                raise InputError(f"Input {name!r} is log-scaled. Give it a distribution that stays positive.")
        given, count = as_frame(X, "x", runs.columns), scenarios if drawn else 1
        frame = given.iloc[np.repeat(np.arange(len(given)), count)]
        x, outside = runs.encode(
            frame.assign(**{name: np.tile(values, len(given)) for name, values in drawn.items()})
        )
        outside |= self._moves_beyond_the_runs(x)
        extrapolated = outside.iloc[::count] | outside.to_numpy().reshape(-1, count).any(axis=1)
        extrapolated.attrs = given.attrs
        predictive = self.predictive if noise else self.predictive.without_noise()
        if drawn and len(given):
            columns = [[*self.layout.shaping, *runs.placement].index(name) for name in drawn]
            predictive = Scenarios(predictive, columns, x[:count, columns])
        return FieldPrediction(predictive, x[::count], self.outputs, extrapolated, runs.units, self.grid)

    def _moves_beyond_the_runs(self, x: np.ndarray) -> np.ndarray:
        """Whether a corner of the grid then has coordinates that no run's cells had."""
        rows, inside = replace(self.over_grid, locations=self.grid.corners).rows(x)
        beyond = np.zeros_like(inside)
        beyond[inside] = (np.abs(rows[:, len(self.layout.shaping) :] - 0.5) > 0.5 + BEYOND_BOUNDS).any(axis=1)
        return beyond.any(axis=1)

    def at(self, locations: Table) -> Fit:
        """A fit whose outputs are the values at some locations, which every analysis takes.

        They are a table, or a mapping from names to rows, in the grid's coordinates or the emulator's own.
        """
        runs, places, on_grid = read_locations(self.over_grid, locations)
        return LocationsFit(
            self.emulator, runs, self, places, on_grid, trace=self.trace, seconds=self.seconds
        )

    @cached_property
    def over_grid(self) -> AtLocations:
        return AtLocations(
            self.runs, self.layout, self.cells.as_field(self.envelope, self.widening), self.grid.position
        )

    def _latent(self) -> Predictive:
        return self.over_grid

    def _declare(self) -> "pm.Model":
        return self.tobit().model

    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        return self.declare_located(self.over_grid, x, self.outputs)

    def declare_located(self, located: AtLocations, x: np.ndarray, names: tuple[str, ...]) -> "pm.Model":
        from lightemu.models.field.declaration import declare_maps

        return declare_maps(self.tobit(), located, x, names, self.widening)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        tobit = self.tobit()
        return self._with_cells(tobit._sample(draws, chains, rng), tobit)

    def _with_trace(self, trace: Any) -> Self:
        tobit = self.tobit().remember(model=self.model)
        return self._with_cells(tobit._with_trace(trace), tobit)

    def _with_cells(self, sampled: CensoredFit, source: CensoredFit) -> Self:
        """Densities are recorded while the table is at hand. A run's cells err together, so are summed."""
        trace, table = sampled.trace, source.runs
        sampled.record_log_prior(source)
        draws = trace["posterior"].sizes["chain"] * trace["posterior"].sizes["draw"]
        if len(table) * max(draws, 10 * len(source.basis)) <= MOST_SCORED_VALUES:
            counts = self.layout.cell_counts(self.runs, self.emulator.cells)
            owners = np.repeat(np.arange(len(counts)), counts)
            design = source.basis.user_design(table.x)
            trace["log_likelihood"] = log_likelihood_by_run(trace, design, source.likelihood, owners)
        return replace(self, cells=without_table(sampled), trace=trace)

    def record_log_prior(self, source: Fit) -> None:
        """`_with_cells` has done so."""

    def _describe(self) -> list[str]:
        tobit = self.cells.emulator
        axes = [f"log {name}" if kind.log else name for name, kind in self.layout.axes.items()]
        lines = [
            f"Field emulator of {self.grid.name!r} on {self.grid}",
            f"Tobit with {len(self.cells.basis)} coefficients on {self.cell_count:,} cells, "
            f"in the coordinates {', '.join(axes)}",
            f"Values are modelled on {'a log' if tobit.transform else 'their own'} scale, "
            f"and count as zero up to {tobit.lower:.3g}",
        ]
        if not isinstance(self.cells, TobitFit):
            lines += self.cells._describe()[:2]
        if self.widening > 1:
            lines.append(f"The spread is widened {self.widening:.2f} times, to match errors on held-out runs")
        return lines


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

    def _latent(self) -> AtLocations:
        return replace(self.field.over_grid, locations=self.locations, on_grid=self.on_grid, encoded=True)

    def _declare(self) -> "pm.Model":
        return self.field.model

    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        return self.field.declare_located(self._latent(), x, self.outputs)

    def _with_trace(self, trace: Any) -> "LocationsFit":
        field = self.field._with_trace(trace)
        return replace(self, field=field, trace=field.trace)

    def record_log_prior(self, source: Fit) -> None:
        """The field has done so."""

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "LocationsFit":
        field = self.field._sample(draws, chains, rng)
        return replace(self, field=field, trace=field.trace)

    def _describe(self) -> list[str]:
        return [f"Field emulator of {self.field.grid.name!r} at chosen locations"]
