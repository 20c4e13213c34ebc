"""What a field emulator's `predict` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.placed import EqualMixture
from lightemu.errors import InputError, listing, require_count, require_probability
from lightemu.inputs.fields import RUN
from lightemu.models.field.law import GridLaw
from lightemu.models.prediction import MOST_DRAWN_VALUES, central
from lightemu.numerics.blocks import blocks
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import xarray as xr


type Measure = Callable[[EqualMixture], np.ndarray]


def draw_scenarios(
    uncertain: Mapping[str, Any], count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A Latin hypercube at the midpoints of equally likely strata."""
    require_count("scenarios", count)
    if not isinstance(uncertain, Mapping) or not all(hasattr(law, "ppf") for law in uncertain.values()):
        raise InputError("Give scipy distributions by input, as in uncertain={'wind': stats.norm(2, 0.3)}.")
    values = {name: law.ppf((rng.permutation(count) + 0.5) / count) for name, law in uncertain.items()}
    if wrong := [name for name, part in values.items() if part.shape != (count,) or np.isnan(part).any()]:
        raise InputError(f"The distribution of {listing(wrong)} has no quantiles. Check its parameters.")
    return values


@dataclass(frozen=True, eq=False, repr=False)
class FieldPrediction:
    """Results are DataArrays of runs by the grid. Each is computed when asked for, block by block."""

    field: GridLaw
    x: np.ndarray  # runs by scenarios by the encoded shaping inputs
    placement: dict[str, np.ndarray]  # each is runs by scenarios
    extrapolated: pd.Series  # for each run, whether an input or a coordinate is beyond those of the runs

    def __len__(self) -> int:
        return len(self.x)

    @property
    def mean(self) -> "xr.DataArray":
        return self._maps(lambda law: law.mean)[0]

    @property
    def sd(self) -> "xr.DataArray":
        return self._maps(lambda law: law.sd)[0]

    @property
    def probability_zero(self) -> "xr.DataArray":
        """The chance of a value that is zero, or too small to detect."""
        return self._maps(self._chance_of_zero)[0].assign_attrs(long_name="chance of zero")

    def quantile(self, probability: float) -> "xr.DataArray":
        require_probability("The probability", probability)
        return self._maps(_quantile(probability))[0]

    def interval(self, level: float = 0.95) -> tuple["xr.DataArray", "xr.DataArray"]:
        """The ends of each cell's own central interval."""
        lower, upper = self._maps(*map(_quantile, central(level)))
        return lower, upper

    def exceedance(self, threshold: float) -> "xr.DataArray":
        """P(value > threshold) in each cell."""
        chances = self._maps(_exceedance(threshold))[0]
        return chances.assign_attrs(long_name=f"P({self.field.grid.name} > {float(threshold):g})")

    def to_dataset(self, level: float = 0.95, thresholds: Sequence[float] = ()) -> "xr.Dataset":
        """All the maps at once, with the exceedance of any `thresholds`."""
        import xarray as xr

        names = ("mean", "sd", "lower", "upper", "probability_zero")
        maps = self._maps(
            lambda law: law.mean,
            lambda law: law.sd,
            *map(_quantile, central(level)),
            self._chance_of_zero,
            *map(_exceedance, thresholds),
        )
        dataset = xr.Dataset(dict(zip(names, maps, strict=False)), attrs={"level": level})
        if len(thresholds):
            dataset["exceedance"] = xr.concat(maps[len(names) :], pd.Index(thresholds, name="threshold"))
        return dataset.assign(extrapolated=(RUN, self.extrapolated.to_numpy()))

    def _chance_of_zero(self, law: EqualMixture) -> np.ndarray:
        return law.cdf(np.array(self.field.limit))

    def rows(self, run: int, cells: slice | np.ndarray, scenario: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The Tobit's inputs at those of some cells that the field can reach, and which those are."""
        placement = {name: values[run, [scenario]] for name, values in self.placement.items()}
        position = {name: values[cells] for name, values in self.field.grid.position.items()}
        return self.field.grid_rows(self.x[run, [scenario]], placement, position)

    def _blocks(self) -> Iterator[tuple[int, slice, EqualMixture]]:
        count = self.x.shape[1]
        parts = blocks(len(self.field.grid.cells), count * self.field.law.width)
        for run, cells in progress_bar("Mapping", list(product(range(len(self)), parts))):
            laws = [self.field.placed(*self.rows(run, cells, scenario)) for scenario in range(count)]
            yield run, cells, EqualMixture(laws)

    def _maps(self, *measures: Measure) -> list["xr.DataArray"]:
        shape = (len(self), len(self.field.grid.cells))
        if len(measures) * shape[0] * shape[1] > MOST_DRAWN_VALUES:
            raise InputError(
                f"Maps for {len(self):,} runs would hold over {MOST_DRAWN_VALUES:,} values. "
                "Predict fewer runs at a time, or chosen locations with fit.at."
            )
        results = [np.empty(shape) for _ in measures]
        for run, cells, law in self._blocks():
            for result, measure in zip(results, measures, strict=True):
                result[run, cells] = measure(law)[0]
        return [self.field.grid.label(results.pop(0), self.extrapolated.index) for _ in measures]

    def __repr__(self) -> str:
        grid, outside, count = self.field.grid, int(self.extrapolated.sum()), self.x.shape[1]
        return (
            f"Prediction of {grid.name!r} on {grid} for {len(self):,} run(s)"
            + (f", averaged over {count} scenarios" if count > 1 else "")
            + (f", {outside:,} outside the range of the runs" if outside else "")
            + "\n  Maps: mean, sd, probability_zero, quantile(p), interval(level), exceedance(threshold)"
        )


def _quantile(probability: float) -> Measure:
    return lambda law: law.quantile(probability)


def _exceedance(threshold: float) -> Measure:
    if not isinstance(threshold, Real) or np.isnan(float(threshold)):
        raise InputError(f"The threshold is {threshold!r}; give one number.")
    return lambda law: 1 - law.cdf(np.array(float(threshold)))
