"""From runs and positions on the grid to the law of each cell."""

from dataclasses import dataclass

import numpy as np

from lightemu.distributions.placed import Placed
from lightemu.inputs.coordinates import Named
from lightemu.inputs.fields import FieldRuns, Grid, locate
from lightemu.models.field.cells import CellLayout
from lightemu.predictive.predictive import Predictive


@dataclass(frozen=True, eq=False)
class GridLaw:
    data: FieldRuns
    layout: CellLayout
    law: Predictive  # of one cell
    limit: float  # values up to this count as zero

    @property
    def grid(self) -> Grid:
        return self.data.grid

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
