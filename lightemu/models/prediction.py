"""What `fit.predict` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any, Generic

import numpy as np
import pandas as pd
from typing_extensions import TypeVar

from lightemu.display import Figures, Part, Shown
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, listing, require_count, require_probability
from lightemu.inputs.columns import UNLABELLED, as_matrix, require_paired
from lightemu.inputs.containers import as_record
from lightemu.inputs.grids import Grid, read_outputs
from lightemu.inputs.labelled_arrays import RUN
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.numerics.parallel import in_waves
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar

Result = TypeVar("Result", default=pd.DataFrame)
type Block = tuple[slice, slice]  # some points, and some outputs

MOST_KEPT_VALUES = 12_000_000
MOST_DRAWN_VALUES = 1_000_000_000


def central(level: float) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    require_probability("The level", level)
    return (1 - level) / 2, (1 + level) / 2


def chance_above(marginals: Marginals, threshold: float) -> np.ndarray:
    if not isinstance(threshold, Real) or np.isnan(float(threshold)):
        raise InputError(f"The threshold is {threshold!r}; give one number.")
    return 1 - marginals.cdf(np.array(float(threshold)))


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Shown, Generic[Result]):
    """The predictive distribution at some points.

    Results are DataFrames of points by outputs or, for outputs on a grid, DataArrays of runs by the grid.
    Nothing is computed until it is asked for, and then block by block.

    Attributes
    ----------
    mean, sd : DataFrame or DataArray
        The predictive mean and standard deviation.
    extrapolated : Series of bool
        For each point, whether it lies outside the range of the runs, or twice as far from them as they
        lie from each other.
    """

    predictive: Predictive
    x: np.ndarray
    outputs: tuple[str, ...]
    extrapolated: pd.Series
    units: Mapping[str, str] = field(default_factory=dict)
    grid: Grid | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def mean(self) -> Result:
        return (self._mean_alone if self.predictive.mean_is_cheaper else self._moments[0]).copy(
            deep=bool(self.grid)
        )

    @property
    def sd(self) -> Result:
        return self._moments[1].copy(deep=bool(self.grid))  # Only pandas copies by itself on a change.

    @property
    def censored(self) -> Result:
        """The chance of the lower limit, which is usually zero."""
        return self._chance_of_limit(0)

    @property
    def censored_above(self) -> Result:
        """The chance of the upper limit."""
        return self._chance_of_limit(1)

    @property
    def latent_mean(self) -> Result:
        """The mean before censoring, on the scale that a censored emulator models."""
        return self._tables(lambda each, _: [each.latent_mean])[0]

    def _chance_of_limit(self, end: int) -> Result:
        def chance(each: Marginals, _: Block) -> list[np.ndarray]:
            if each.censoring is None:
                raise InputError("This prediction has no limits. Fit a Tobit emulator for censored outputs.")
            return [each.censoring[end]]

        return self._tables(chance)[0]

    def quantile(self, probability: float) -> Result:
        """A predictive quantile of each value.

        Parameters
        ----------
        probability : float
            Between 0 and 1.

        Returns
        -------
        DataFrame or DataArray
            Points by outputs, or runs by the grid.
        """
        require_probability("The probability", probability)
        return self._tables(lambda each, _: [each.quantile(probability)])[0]

    def interval(self, level: float = 0.95) -> tuple[Result, Result]:
        """The central predictive interval of each value.

        Parameters
        ----------
        level : float
            The probability that each interval holds.

        Returns
        -------
        lower, upper : DataFrame or DataArray
            Its ends, each points by outputs.
        """
        ends = central(level)
        lower, upper = self._tables(lambda each, _: [each.quantile(end) for end in ends])
        return lower, upper

    def cdf(self, y: Any) -> Result:
        """The predictive distribution function, P(output ≤ y).

        Parameters
        ----------
        y : table, array_like or float
            A table of points by outputs, one value per output, or one number.

        Returns
        -------
        DataFrame or DataArray
            Points by outputs, or runs by the grid.
        """
        values = self._values(y)
        return self._tables(lambda each, block: [each.cdf(values[block])])[0]

    def exceedance(self, threshold: float) -> Result:
        """The probability of exceeding a threshold, P(output > threshold).

        Parameters
        ----------
        threshold : float
            In the outputs' own units.

        Returns
        -------
        DataFrame or DataArray
            Points by outputs, or runs by the grid.
        """
        return self._tables(lambda each, _: [chance_above(each, threshold)])[0]

    def logpdf(self, y: Any) -> Result:
        """The log predictive density of each value on its own.

        Parameters
        ----------
        y : table, array_like or float
            A table of points by outputs, one value per output, or one number.

        Returns
        -------
        DataFrame or DataArray
            Points by outputs, or runs by the grid.
        """
        values = self._values(y)
        return self._tables(lambda each, block: [each.logpdf(values[block])])[0]

    def sample(self, draws: int = 1, seed: Seed = None) -> np.ndarray:
        """Draw outputs, with the correlation between points and between outputs.

        Parameters
        ----------
        draws : int
            The number of draws.
        seed : int or Generator, optional
            Makes the result repeatable.

        Returns
        -------
        ndarray
            Draws by points by outputs, or by points by the grid.
        """
        require_count("draws", draws)
        if draws * len(self) * len(self.outputs) > MOST_DRAWN_VALUES:
            raise InputError(
                f"{draws:,} draws at {len(self):,} points would hold over {MOST_DRAWN_VALUES:,} values. "
                "Take fewer at a time."
            )
        drawn = self.predictive.sample(self.x, draws, as_generator(seed))
        return self.grid.laid_out(drawn) if self.grid else drawn

    def combine(self, combinations: Mapping[str, Any]) -> "Prediction[pd.DataFrame]":
        """Predict weighted sums of the outputs.

        Parameters
        ----------
        combinations : mapping
            From each sum's name to one weight per output, to weights by output name, or to a map of them.

        Returns
        -------
        Prediction
            At the same points, with the sums as its outputs.
        """
        if not isinstance(combinations, Mapping) or not combinations:
            raise InputError("Name each combination, as in combine({'total': [1, 1, 1]}).")
        weights = np.column_stack([self._weights(name, given) for name, given in combinations.items()])
        return Prediction(
            self.predictive.combine(weights), self.x, tuple(combinations), self.extrapolated, self.units
        )

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise the prediction in one table.

        Parameters
        ----------
        level : float
            The probability that each interval holds.

        Returns
        -------
        DataFrame
            A row for each point: each output's mean, sd, lower and upper, then `extrapolated`.
        """
        ends = central(level)
        values = np.empty((len(self.outputs), 4, len(self)))
        for (rows, columns), each in self.marginals():
            for place, part in enumerate([each.mean, each.sd, *map(each.quantile, ends)]):
                values[columns, place, rows] = part.T
        names = [f"{output}_{part}" for output in self.outputs for part in ("mean", "sd", "lower", "upper")]
        frame = pd.DataFrame(
            values.reshape(len(names), len(self)).T, self.extrapolated.index, names, copy=False
        )
        frame["extrapolated"] = self.extrapolated.to_numpy()
        return frame

    def marginals(self) -> Iterator[tuple[Block, Marginals]]:
        """The distribution of each value on its own, a block at a time.

        Returns
        -------
        iterator of (Block, Marginals)
            Each block's points and outputs, and the distributions of its values.
        """
        if len(self) * self.predictive.width <= MOST_KEPT_VALUES:
            return iter(self._kept)
        return self._compute(lambda part, x: part.marginals(x))

    @cached_property
    def _kept(self) -> list[tuple[Block, Marginals]]:
        return list(self._compute(lambda part, x: part.marginals(x)))

    def _compute[T](self, work: Callable[[Predictive, np.ndarray], T]) -> Iterator[tuple[Block, T]]:
        pairs = list(product(self.predictive.point_blocks(len(self)), self.predictive.output_blocks()))
        results = in_waves(work, [(part, self.x[rows]) for rows, (_, part) in pairs])
        yield from zip(
            progress_bar("Predicting", [(rows, columns) for rows, (columns, _) in pairs]),
            results,
            strict=True,
        )

    @cached_property
    def _moments(self) -> list[Any]:
        return self._tables(lambda each, _: [each.mean, each.sd])

    @cached_property
    def _mean_alone(self) -> Any:
        return self._gather(self._compute(lambda part, x: [part.mean(x)]))[0]

    def _tables(self, measure: Callable[[Marginals, Block], Sequence[np.ndarray]]) -> list[Any]:
        return self._gather((block, measure(each, block)) for block, each in self.marginals())

    def _gather(self, blocks: Iterator[tuple[Block, Sequence[np.ndarray]]]) -> list[Any]:
        results: list[np.ndarray] = []
        for block, parts in blocks:
            if self.grid and len(parts) * len(self) * len(self.outputs) > MOST_DRAWN_VALUES:
                raise InputError(
                    f"Maps for {len(self):,} runs would hold over {MOST_DRAWN_VALUES:,} values. "
                    "Predict fewer runs at a time, or chosen locations with fit.at."
                )
            results = results or [np.empty((len(self), len(self.outputs))) for _ in parts]
            for result, part in zip(results, parts, strict=True):
                result[block] = part
        index = self.extrapolated.index
        if self.grid:
            return [self.grid.label(results.pop(0), index) for _ in range(len(results))]
        return [pd.DataFrame(result, index=index, columns=self.outputs, copy=False) for result in results]

    def _values(self, y: Any) -> np.ndarray:
        shape = (len(self), len(self.outputs))
        if isinstance(y, Real):
            return np.broadcast_to(float(y), shape)
        frame = read_outputs(y, self.outputs, self.grid)
        if len(frame) not in (1, len(self)):
            raise InputError(f"There are {len(frame)} rows of values for {len(self)} points. Give one each.")
        if len(frame) > 1 and not self.extrapolated.attrs.get(UNLABELLED):
            require_paired(self.extrapolated.index, frame)
        return np.broadcast_to(as_matrix(frame), shape)

    def _weights(self, name: str, given: Any) -> np.ndarray:
        if self.grid and np.shape(given) and np.size(given) == np.prod(self.grid.shape):
            as_run = (
                given.expand_dims(RUN) if hasattr(given, "dims") else np.reshape(given, (1, *self.grid.shape))
            )
            given = read_outputs(as_run, self.outputs, self.grid).to_numpy()[0]
        elif (by_name := as_record(given, self.outputs)) is not None:
            unknown = [output for output in by_name if output not in self.outputs]
            if unknown:
                raise InputError(
                    f"{name!r} uses {listing(unknown)}, but the outputs are {listing(self.outputs)}."
                )
            given = [by_name.get(output, 0.0) for output in self.outputs]
        weights = np.asarray(given)
        numeric = weights.dtype.kind in "biuf" and np.isfinite(weights).all()
        if not numeric or weights.shape not in ((), (len(self.outputs),)):
            raise InputError(f"{name!r} needs one finite weight for each of the {len(self.outputs)} outputs.")
        return np.broadcast_to(weights.astype(float), len(self.outputs))

    def _parts(self) -> list[Part]:
        outside = int(self.extrapolated.sum())
        title = f"Prediction of {len(self.outputs)} output(s) at {len(self):,} point(s)"
        title += f", {outside:,} outside the range of the runs or far from them" if outside else ""
        head: Any = replace(self, x=self.x[:5], extrapolated=self.extrapolated.iloc[:5])
        both = pd.concat({"mean": head.mean, "sd": head.sd}, axis=1).swaplevel(axis=1)
        return [title, Figures(both[list(self.outputs[:5])], "{:.5g}".format)]
