"""A field's predictive distribution: that of one cell, laid over some locations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.placed import Placed
from lightemu.inputs.coordinates import Named
from lightemu.inputs.fields import FieldRuns, locate
from lightemu.models.field.cells import CellLayout
from lightemu.numerics.blocks import blocks
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.simulated import SimulatedSum


@dataclass(frozen=True, eq=False)
class AtLocations(Predictive):
    """Joint draws share the coefficients, but have independent errors at each location."""

    runs: FieldRuns
    layout: CellLayout
    cell: Predictive
    locations: Named
    on_grid: bool = True  # If not, they are in the emulator's own coordinates, and no input moves the field.
    encoded: bool = False  # whether points have every input encoded, as those of any other fit do

    @property
    def count(self) -> int:
        return len(next(iter(self.locations.values())))

    @property
    def width(self) -> int:
        return self.count * self.cell.width

    def among(self, chosen: slice | np.ndarray) -> "AtLocations":
        return replace(self, locations={name: values[chosen] for name, values in self.locations.items()})

    def output_blocks(self, copies: int = 1) -> Iterator[tuple[slice, Predictive]]:
        return ((chosen, self.among(chosen)) for chosen in blocks(self.count, copies * self.cell.width))

    def rows(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell's inputs wherever the field can reach, and where that is: points by locations."""
        runs, shape = self.runs, (len(x), self.count)
        if self.on_grid:
            x, placement = runs.split(runs.points_at(x) if self.encoded else x)
            places, inside = locate(runs.coordinates, self.locations, placement, shape)
        else:
            places = {name: np.broadcast_to(values, shape) for name, values in self.locations.items()}
            inside = np.broadcast_to(runs.coordinates.reaches(places), shape)
        reached = {name: values[inside] for name, values in places.items()}
        return self.layout.rows(np.repeat(x, inside.sum(axis=1), axis=0), reached), inside

    def marginals(self, x: np.ndarray) -> Placed:
        rows, inside = self.rows(x)
        return Placed(self.cell.marginals(rows), inside)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        rows, inside = self.rows(x)
        drawn = np.zeros((draws, *inside.shape))
        drawn[:, inside] = self.cell.sample(rows, draws, rng, places)[:, :, 0]
        return drawn

    def without_noise(self) -> "AtLocations":
        return replace(self, cell=self.cell.without_noise())

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)
