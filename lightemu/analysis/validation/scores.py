"""Predictions set beside the values they should have matched, and the measures of the gap."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.errors import InputError
from lightemu.inputs.runs import Runs

LEVEL = 0.95
ROUNDING_OF_SPREAD = 1e-9
ROUNDING_OF_CENTRE = 1e-14
QUIET = 0.01  # as a share of the root mean square of a map's spreads
TABLES = ("mean", "sd", "lower", "upper", "crps", "share_between", "residuals")
_CENSORING_TABLES = ("chance", "censored")
CHANCE_EDGES = np.array([0, 0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975, 1])


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays of scored runs by outputs. A field is one output, with a row for each cell of each run.

    They are NaN where a run lacks an output, and each measure is over the values that are there.
    """

    training: Runs
    labels: pd.Index
    _: KW_ONLY
    spread: np.ndarray  # of each output in training, without corrupt runs: what `error` divides by
    observed: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    crps: np.ndarray
    share_between: np.ndarray  # of the variance, from a mixture's components disagreeing
    residuals: np.ndarray  # these follow Student's t if the emulator is right
    df: np.ndarray  # that t's degrees of freedom, for each run
    chance: np.ndarray | None = None  # of being censored at either limit, if the emulator has limits
    censored: np.ndarray | None = None
    discrete: bool = False  # whether the values are counts
    worth: float = 1.0  # of a run as evidence about the intervals, beside an independent test run
    inputs: np.ndarray | None = None  # encoded, where each row is a run

    @property
    def _arrays(self) -> tuple[str, ...]:
        names = "observed", *TABLES, "df", *_CENSORING_TABLES, "inputs"
        return tuple(name for name in names if getattr(self, name) is not None)

    def __post_init__(self) -> None:
        for name in self._arrays:
            getattr(self, name).flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def joined(cls, parts: list["Scores"]) -> "Scores":
        first = parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first._arrays
        }
        return replace(first, labels=first.labels.append([part.labels for part in parts[1:]]), **arrays)

    def take(self, rows: np.ndarray) -> "Scores":
        return replace(self, **{name: getattr(self, name)[rows] for name in (*self._arrays, "labels")})

    def of_output(self, output: int) -> "Scores":
        """On the runs that have it."""
        own, at = self.take(self.present[:, output]), np.array([output])
        by_output = set(self._arrays) - {"df", "inputs"}
        tables: dict[str, Any] = {name: getattr(own, name)[:, at] for name in by_output}
        return replace(own, training=self.training.select(at), spread=self.spread[at], **tables)

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=self.labels, columns=self.training.outputs, copy=True)

    def names(self, outputs: np.ndarray) -> list[str]:
        return np.array(self.training.outputs)[outputs].tolist()

    @cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.observed)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many runs each output is scored on."""
        return self.present.sum(axis=0)

    def _mean(self, values: np.ndarray, axis: int | None = 0) -> np.ndarray:
        return _mean_where(values, self.present, axis)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.observed - self.mean

    @cached_property
    def _rounding(self) -> np.ndarray:
        runs = self.training
        return ROUNDING_OF_SPREAD * self.spread * runs.varying + ROUNDING_OF_CENTRE * np.abs(runs.centre)

    @cached_property
    def _matched(self) -> np.ndarray:
        return np.abs(self.errors) <= self._rounding

    @cached_property
    def exact(self) -> np.ndarray:
        """The outputs whose errors are all rounding error."""
        return (self._matched | ~self.present).all(axis=0) & (self.counts > 0)

    @property
    def of_map(self) -> bool:
        """Whether the outputs are cells in one unit. Only then is a small error known to matter little."""
        return self.training.one_quantity or self.training.grid is not None

    @cached_property
    def _rmse(self) -> np.ndarray:
        return np.sqrt(self._mean(self.errors**2))

    @cached_property
    def _map_spread(self) -> float:
        scored = self.counts > 0
        return float(np.sqrt(np.mean((self.spread * self.training.varying)[scored] ** 2)))

    @cached_property
    def quiet(self) -> np.ndarray:
        """The cells of a map that vary, but whose spread and errors are both negligible beside the map's."""
        if not self.of_map:
            return np.zeros(len(self.spread), dtype=bool)
        return self.training.varying & (np.maximum(self.spread, self._rmse) < QUIET * self._map_spread)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """The outputs whose errors can say something about their intervals."""
        return self.training.varying & ~self.exact & ~self.quiet & (self.counts > 0)

    @cached_property
    def covered(self) -> np.ndarray:
        if self.discrete:  # Whole-number intervals hold more than their level, which would hide a fault.
            return np.abs(self.residuals) <= special.ndtri((1 + LEVEL) / 2)
        inside = (self.observed >= self.lower) & (self.observed <= self.upper)
        return inside | (self._matched & (self.sd <= self._rounding)) | (self.exact & self.present)

    @cached_property
    def standardised(self) -> np.ndarray:
        """Errors over their predicted sd; zero where both are rounding error.

        Beside a point mass that ratio is nearly always tiny and now and then huge, so normal scores stand in.
        """
        if self.chance is not None or self.discrete:
            return self.residuals
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self._matched & (self.sd <= self._rounding), 0.0, self.errors / self.sd)

    @cached_property
    def contested(self) -> np.ndarray:
        """The values whose interval is more than a limit. The rest would flatter any measure of spread."""
        if self.chance is None:
            return self.present
        return ~np.isnan(self.chance) & ((self.upper > self.lower) | (self.chance < LEVEL))

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """The values in bands of their chance of being censored, and the share of each band that was."""
        return self.reliability_of(slice(None))

    def reliability_of(self, outputs: int | slice) -> pd.DataFrame:
        if self.chance is None or self.censored is None:
            raise InputError("This emulator has no limits, so it gives no chance of censoring. Fit a Tobit.")
        chance, censored = self.chance[:, outputs].ravel(), self.censored[:, outputs].ravel()
        values = pd.DataFrame({"predicted": chance, "observed": censored}).dropna()
        names = [f"{low:g} to {high:g}" for low, high in pairwise(CHANCE_EDGES)]
        bands = values.groupby(np.digitize(values["predicted"], CHANCE_EDGES[1:-1]))
        return bands.mean().assign(count=bands.size()).rename(index=names.__getitem__).rename_axis("chance")

    def _censoring_measures(self, axis: int | None) -> dict[str, np.ndarray]:
        if self.chance is None or self.censored is None:
            return {}
        return {
            "coverage_censored": _mean_where(self.covered, self.censored, axis),
            "coverage_uncensored": _mean_where(self.covered, self.present & ~self.censored, axis),
            "coverage_expected": _mean_where(self.covered, self.chance < 0.5, axis),
            "censored": self._mean(self.censored, axis),
            "chance": self._mean(self.chance, axis),
            "brier": self._mean((self.chance - self.censored) ** 2, axis),
        }

    def qq(self) -> tuple[pd.DataFrame, float]:
        """Sorted residuals, indexed by the quantiles expected of them, and the degrees of freedom."""
        residuals, df = np.where(self.standardised == 0, 0.0, self.residuals), float(self.df[0])
        if (self.df != df).any():
            # Working in the lower tail keeps the precision of large residuals.
            tail = special.stdtr(self.df[:, None], -np.abs(residuals))
            residuals, df = np.copysign(special.ndtri(tail), residuals), np.inf
        expected = t_quantiles((np.arange(len(self)) + 0.5) / len(self), df)
        ordered = np.where(self.uncertain, np.sort(residuals, axis=0), np.nan)
        # An output with fewer runs has each residual in the row of the nearest quantile.
        for output in np.flatnonzero(self.uncertain & (self.counts < len(self))):
            own = ordered[: self.counts[output], output].copy()
            ordered[:, output] = np.nan
            ordered[((np.arange(len(own)) + 0.5) * len(self) / len(own)).astype(int), output] = own
        return pd.DataFrame(ordered, pd.Index(expected, name="expected"), self.training.outputs), df

    @cached_property
    def _nonzero(self) -> np.ndarray:
        return self.present & (self.observed != 0)

    def _relative_mean(self, values: np.ndarray, power: int) -> np.ndarray:
        ratios = np.divide(values, np.abs(self.observed), out=np.zeros_like(values), where=self._nonzero)
        counts = self._nonzero.sum(axis=0)
        return (ratios**power).sum(axis=0) / np.where(counts > 0, counts, np.nan)

    @cached_property
    def per_output(self) -> pd.DataFrame:
        runs, width, rmse = self.training, self.upper - self.lower, self._rmse
        rmspe = np.sqrt(_mean_where(self.standardised**2, self.contested, 0))
        measures = {
            "rmse": rmse,
            "error": np.where(runs.varying, rmse / self.spread, np.nan),
            "rmspe": np.where(self.uncertain, rmspe, np.nan),
            "coverage": self._mean(self.covered),
            "width": self._mean(width),
            "relative_width": self._relative_mean(width, 1),
            "relative_mse": self._relative_mean(self.errors, 2),
            "crps": self._mean(self.crps),
            **self._censoring_measures(0),
        }
        return pd.DataFrame(measures, index=pd.Index(runs.outputs, name="output"))

    @cached_property
    def overall(self) -> pd.Series:
        """Each measure over all runs and all outputs that vary."""
        varying = self.training.varying
        table = self.per_output[varying]
        overall = table.mean()
        squared = ["rmse", "error", "rmspe"]
        overall[squared] = np.sqrt((table[squared] ** 2).mean())
        if self.of_map and self._map_spread:  # A cell that was constant in training can be wrong too.
            overall["error"] = np.sqrt(np.nanmean(self._rmse**2)) / self._map_spread
        if self.uncertain.any():
            overall["coverage"] = _mean_where(self.covered, self.present & self.uncertain, None)
        counts = self._nonzero.sum(axis=0)[varying]
        if counts.any():
            for name in ("relative_width", "relative_mse"):
                overall[name] = (table[name] * counts).sum() / counts.sum()
        for name, value in self._censoring_measures(None).items():
            overall[name] = value
        return overall.rename("overall")

    @property
    def _expected_covered(self) -> np.ndarray:
        """NaN where a value is more likely than not to be censored."""
        return self.covered if self.chance is None else np.where(self.chance < 0.5, self.covered, np.nan)

    @cached_property
    def per_run(self) -> pd.DataFrame:
        values = {
            "rmse": self.errors**2,
            "crps": self.crps,
            "coverage": np.where(self.present, self.covered, np.nan),
        }
        values |= {} if self.chance is None else {"coverage_expected": self._expected_covered}
        table = pd.DataFrame({name: each.ravel() for name, each in values.items()})
        table = table.groupby(self.labels.repeat(self.errors.shape[1]), sort=False).mean()
        return table.assign(rmse=np.sqrt(table["rmse"]))

    @property
    def coverage_error(self) -> float:
        """The standard error of `coverage_expected`. Runs are counted, since their cells err together."""
        covered = pd.Series(self._expected_covered[:, 0], self.labels).dropna()
        sums = (covered - covered.mean()).groupby(level=0, sort=False).sum()
        return sums.std() * np.sqrt(len(sums)) / max(len(covered), 1)


def t_quantiles(probabilities: np.ndarray, df: float) -> np.ndarray:
    return special.ndtri(probabilities) if np.isinf(df) else special.stdtrit(df, probabilities)


def _mean_where(values: np.ndarray, chosen: np.ndarray, axis: int | None) -> np.ndarray:
    counts = chosen.sum(axis=axis)
    return values.sum(axis=axis, where=chosen) / np.where(counts > 0, counts, np.nan)
