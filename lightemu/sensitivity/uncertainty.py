"""Uncertainty analysis: the mean, variance and exceedance probability of outputs whose inputs are random."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import InputError, listing
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit, output_positions
from lightemu.models.prediction import central
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.predictive import Predictive
from lightemu.sensitivity import simulation
from lightemu.sensitivity.distributions import Inputs, read_distribution
from lightemu.sensitivity.draws import converged, draw_count, draw_diagnostics
from lightemu.sensitivity.expansion import Expansion
from lightemu.sensitivity.small_chances import SMALL, SmallChance, Tails

QUANTITIES = ("mean", "variance", "exceedance")
POINTS = 2048
MOST_NOTED = 6  # outputs whose chance is near 1


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty(Shown):
    """Values are posterior means. The variance and the exceedance include any nugget or residual."""

    fit: Fit
    distribution: str
    exact: bool
    thresholds: np.ndarray  # NaN for an output that has none
    values: np.ndarray  # quantities by outputs
    errors: np.ndarray  # of the integration over the inputs
    draws: np.ndarray  # draws by quantities by outputs
    notes: tuple[str, ...] = ()  # on chances near 0 or 1

    @property
    def mean(self) -> pd.Series:
        return self._series("mean")

    @property
    def variance(self) -> pd.Series:
        return self._series("variance")

    @property
    def exceedance(self) -> pd.Series:
        """P(output > threshold)."""
        return self._series("exceedance")

    def _series(self, name: str) -> pd.Series:
        return pd.Series(self.values[QUANTITIES.index(name)], self.fit.outputs, name=name, copy=True)

    @property
    def _names(self) -> pd.Index:
        return pd.MultiIndex.from_product([self.fit.outputs, QUANTITIES], names=["output", "quantity"])

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Rows are (output, quantity), with the posterior interval and the integration error of each."""
        lower, upper = np.quantile(self.draws, central(level), axis=0)
        # A small chance can be so skewed that its mean lies beyond nearly all the draws.
        lower[2], upper[2] = np.minimum(lower[2], self.values[2]), np.maximum(upper[2], self.values[2])
        parts = {"value": self.values, "lower": lower, "upper": upper, "error": self.errors}
        return pd.DataFrame({name: part.T.ravel() for name, part in parts.items()}, self._names).dropna()

    def diagnostics(self) -> pd.DataFrame:
        """R-hat (of a sampled fit), effective sample sizes and Monte Carlo error of the draws."""
        draws = self.draws.mT.reshape(len(self.draws), -1)
        return draw_diagnostics(draws, self._names, self.fit).dropna(how="all")

    def _parts(self) -> list[Part]:
        title = "The outputs under random inputs, with 95% posterior intervals"
        table = self.to_frame()
        # Four digits would show these as 1.
        near_one = [
            f"The chance that {name!r} is at or below its threshold is {1 - row['value']:.3g} "
            f"({1 - row['upper']:.3g} to {1 - row['lower']:.3g})."
            for name in self.exceedance.index[self.exceedance > 1 - SMALL][:MOST_NOTED]
            for row in [table.loc[(name, "exceedance")]]
        ]
        return [Heading(title), Figures(table, "{:.4g}".format), self.distribution, *near_one, *self.notes]


def uncertainty(
    fit: Fit, distribution: Any = None, *, threshold: Any = None, draws: int | None = None, seed: Seed = 0
) -> Uncertainty:
    """Each output's mean, variance and chance of exceeding a threshold, under uncertain inputs.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    distribution : mapping or DataFrame, optional
        As for `sobol`, or a sample of dependent inputs.
    threshold : float or mapping, optional
        One number, or numbers by output. A chance near 0 or 1 is found by importance sampling.
    draws : int, optional
        The number of posterior draws. By default it depends on the fit.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    Uncertainty
        Those quantities, with posterior intervals. `to_frame()` gives them as one table.
    """
    inputs, rng = read_distribution(fit, distribution), as_generator(seed)
    thresholds = _read_thresholds(fit.outputs, threshold)
    fit = converged(fit)
    linear = fit.predictive.as_linear() if inputs.sample is None else None
    count, shape = draw_count(fit, draws, linear is not None), (len(QUANTITIES), len(fit.outputs))
    values, errors, drawn = np.zeros(shape), np.zeros(shape), np.zeros((count, *shape))
    with threads_for(0):
        if linear is None or threshold is not None:
            values, errors, drawn = _simulated(fit, inputs, thresholds, count, linear is None, rng)
        if linear is not None:
            expansion = Expansion(linear, inputs, len(fit.outputs))
            noise = linear.with_average_noise(inputs.points(POINTS, np.random.default_rng(0))[0]).noise()
            terms = expansion.for_draws(rng)
            for number, coefficients in enumerate(expansion.draws(terms, count, rng)):
                drawn[number, :2] = coefficients[0], terms.weights @ coefficients**2 + noise
            each = linear.marginals(terms.functionals)
            squares = each.mean**2 + each.sd**2
            values[:2] = each.mean[0], terms.weights @ squares + noise
            doubts = np.sqrt(terms.weights * np.maximum(terms.weights - 1, 0))[:, None] * squares
            errors[0], errors[1] = 0, np.hypot.reduce(doubts, axis=0)
    for array in (values, errors, drawn):
        array[..., 2, np.isnan(thresholds)] = np.nan
    tails = Tails(fit, inputs, thresholds, np.where(values[2] > 0.5, -1, 1))
    rare, small = np.flatnonzero(_is_small(values[2])), {}
    if len(rare):
        with threads_for(0):
            small = tails.estimates(rare, simulation.REPLICATES * POINTS, count, rng)
    for at, chance in small.items():
        start, side = float(tails.sides[at] < 0), tails.sides[at]
        values[2, at], drawn[:, 2, at] = start + side * chance.value, start + side * chance.draws
        errors[2, at] = chance.error
    notes = _notes({fit.outputs[at]: small[at] for at in sorted(small)}, inputs)
    return Uncertainty(fit, inputs.description, linear is not None, thresholds, values, errors, drawn, notes)


def _is_small(chances: np.ndarray) -> np.ndarray:
    return np.minimum(chances, 1 - chances) < SMALL


def _notes(small: dict[str, SmallChance], inputs: Inputs) -> tuple[str, ...]:
    notes = []
    if names := [name for name, chance in small.items() if chance.value < chance.unseen]:
        cause = (
            "No inputs were found that take {} across the threshold, so the interval is only a bound. "
            "The search could miss a small, isolated region."
            if inputs.sample is None
            else "The sample has too few rows to show how seldom {} crosses the threshold, so the interval "
            "is only a bound. Give more rows, or a distribution for each input."
        )
        notes.append(cause.format(listing(names)))
    if names := [name for name, chance in small.items() if chance.outside > 0.5]:
        notes.append(
            f"Where {listing(names)} crosses the threshold, the inputs are mostly outside their ranges and "
            "the emulator extrapolates. Add runs there."
        )
    return tuple(notes)


def _simulated(
    fit: Fit, inputs: Inputs, thresholds: np.ndarray, count: int, moments: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Functions are drawn only if the `moments` or an ordinary chance need them."""

    def expected(predictive: Predictive) -> np.ndarray:
        x, parts = inputs.points(POINTS, rng)[0], []
        for rows in predictive.point_blocks(len(x)):
            one = predictive.marginals(x[rows])
            limits = np.broadcast_to(np.nan_to_num(thresholds), one.mean.shape)
            parts.append([one.mean, one.sd**2, 1 - one.cdf(limits)])
        mean, variance, above = np.concatenate(parts, axis=1)
        return np.array([mean.mean(axis=0), mean.var(axis=0) + variance.mean(axis=0), above.mean(axis=0)])

    replicates = simulation.replicated(fit.predictive, expected)
    values = replicates.mean(axis=0)
    if not moments and (_is_small(values[2]) | np.isnan(thresholds)).all():
        return values, simulation.standard_error(replicates), np.zeros((count, *values.shape))
    size = simulation.drawn_points(
        fit.predictive, 4 * simulation.DRAWN_VALUES, count * len(thresholds), 256, 2 * POINTS
    )
    functions = simulation.simulate(fit.predictive, inputs.points(size, rng)[0], count, rng)
    drawn = np.array([[y.mean(axis=0), y.var(axis=0), (y > thresholds).mean(axis=0)] for y in functions])
    # The predictive variance also holds the doubt about the overall mean, which is no spread of the output.
    values[1] = np.maximum(values[1] - drawn[:, 0].var(axis=0), 0)
    # The draws have fewer points, so they are moved to the better estimate.
    drawn += values - drawn.mean(axis=0)
    drawn += [simulation.plausible(replicates - replicates.mean(axis=0), rng) for _ in drawn]
    drawn[:, 1], drawn[:, 2] = np.maximum(drawn[:, 1], 0), np.clip(drawn[:, 2], 0, 1)
    return values, simulation.standard_error(replicates), drawn


def _read_thresholds(outputs: tuple[str, ...], threshold: Any) -> np.ndarray:
    thresholds = np.full(len(outputs), np.nan)
    if threshold is not None:
        given = (
            dict(threshold)
            if isinstance(threshold, Mapping | pd.Series)
            else dict.fromkeys(outputs, threshold)
        )
        for output, value in given.items():
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise InputError(f"The threshold is {value!r}; give a number, or numbers by output name.")
            thresholds[output_positions(outputs, [output])] = value
    return thresholds
