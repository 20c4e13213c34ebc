"""What a field emulator's `predict` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightemu.display import Part
from lightemu.distributions.marginals import Marginals
from lightemu.inputs.grids import Grid
from lightemu.inputs.labelled_arrays import RUN
from lightemu.models.prediction import Prediction, central, chance_above

if TYPE_CHECKING:
    import xarray as xr


class FieldPrediction(Prediction["xr.DataArray"]):
    """A `Prediction` of maps that are never negative. Results are DataArrays of runs by the grid.

    Attributes
    ----------
    mean, sd, probability_zero : DataArray
        Each cell's predictive mean, standard deviation and chance of zero.
    """

    grid: Grid

    @property
    def probability_zero(self) -> "xr.DataArray":
        """The chance of a value that is zero, or too small to detect."""
        return self.cdf(0.0).assign_attrs(long_name="chance of zero")

    @property
    def censored(self) -> "xr.DataArray":
        """The same as `probability_zero`."""
        return self.probability_zero

    def exceedance(self, threshold: float) -> "xr.DataArray":
        """P(value > threshold) in each cell."""
        return (
            super()
            .exceedance(threshold)
            .assign_attrs(long_name=f"P({self.grid.name} > {float(threshold):g})")
        )

    def to_dataset(self, level: float = 0.95, thresholds: Sequence[float] = ()) -> "xr.Dataset":
        """All the maps at once, with the exceedance of any `thresholds`."""
        import xarray as xr

        def measures(each: Marginals, _: object) -> list[np.ndarray]:
            chances = [each.cdf(np.zeros(())), *(chance_above(each, threshold) for threshold in thresholds)]
            return [each.mean, each.sd, *map(each.quantile, central(level)), *chances]

        names, maps = ("mean", "sd", "lower", "upper", "probability_zero"), self._tables(measures)
        dataset = xr.Dataset(dict(zip(names, maps, strict=False)), attrs={"level": level})
        if len(thresholds):
            dataset["exceedance"] = xr.concat(maps[len(names) :], pd.Index(thresholds, name="threshold"))
        return dataset.assign(extrapolated=(RUN, self.extrapolated.to_numpy()))

    def _parts(self) -> list[Part]:
        outside = int(self.extrapolated.sum())
        return [
            f"Prediction of {self.grid.name!r} on {self.grid} for {len(self):,} run(s)"
            + (f", {outside:,} outside the range of the runs or far from them" if outside else ""),
            "Maps: mean, sd, probability_zero, quantile(p), interval(level), exceedance(threshold)",
        ]
