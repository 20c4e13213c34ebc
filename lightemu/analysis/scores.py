"""Predictions set beside the values they should have matched, and the measures of the gap."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from lightemu.inference.marginals import Marginals
from lightemu.inference.t_mixture import TMixture
from lightemu.inference.transforms import TransformedMarginals
from lightemu.inputs.runs import Runs

LEVEL = 0.95
ROUNDING_OF_SPREAD = 1e-9
ROUNDING_OF_CENTRE = 1e-14
_TABLES = ("observed", "mean", "sd", "lower", "upper", "crps", "share_between", "residuals")


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays of scored runs by outputs."""

    training: Runs  # sets the scale of each output
    labels: pd.Index
    observed: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    crps: np.ndarray
    share_between: np.ndarray  # of the variance, from a mixture's components disagreeing
    residuals: np.ndarray  # these follow Student's t if the emulator is right
    df: np.ndarray  # that t's degrees of freedom, for each run

    def __post_init__(self) -> None:
        for name in (*_TABLES, "df"):
            getattr(self, name).flags.writeable = False

    @classmethod
    def collect(
        cls,
        training: Runs,
        labels: pd.Index,
        observed: np.ndarray,
        blocks: Iterable[tuple[slice | np.ndarray, Marginals]],
    ) -> "Scores":
        """Score each block's law at its rows of `observed`. Rows in no block are NaN."""
        tables, df = np.full((7, *observed.shape), np.nan), np.full(len(observed), np.nan)
        for rows, law in blocks:
            lower, upper = law.quantile((1 - LEVEL) / 2), law.quantile((1 + LEVEL) / 2)
            residuals, df[rows] = law.qq_residuals(observed[rows])
            between = _share_between(law)
            tables[:, rows] = law.mean, law.sd, lower, upper, law.crps(observed[rows]), between, residuals
        mean, sd, lower, upper, crps, between, residuals = tables
        return cls(training, labels, observed.copy(), mean, sd, lower, upper, crps, between, residuals, df)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Scores":
        return replace(self, **{name: getattr(self, name)[rows] for name in (*_TABLES, "labels", "df")})

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=self.labels, columns=self.training.outputs, copy=True)

    def names(self, outputs: np.ndarray) -> list[str]:
        return np.array(self.training.outputs)[outputs].tolist()

    @cached_property
    def errors(self) -> np.ndarray:
        return self.observed - self.mean

    @cached_property
    def _rounding(self) -> np.ndarray:
        runs = self.training
        return ROUNDING_OF_SPREAD * runs.spread * runs.varying + ROUNDING_OF_CENTRE * np.abs(runs.centre)

    @cached_property
    def _matched(self) -> np.ndarray:
        return np.abs(self.errors) <= self._rounding

    @cached_property
    def exact(self) -> np.ndarray:
        """The outputs whose errors are all rounding error."""
        return self._matched.all(axis=0)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """The outputs whose errors can say something about their intervals."""
        return self.training.varying & ~self.exact

    @cached_property
    def covered(self) -> np.ndarray:
        inside = (self.observed >= self.lower) & (self.observed <= self.upper)
        return inside | (self._matched & (self.sd <= self._rounding)) | self.exact

    @cached_property
    def standardised(self) -> np.ndarray:
        """Errors over their predicted sd; zero where both are rounding error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self._matched & (self.sd <= self._rounding), 0.0, self.errors / self.sd)

    def qq(self) -> tuple[pd.DataFrame, float]:
        """Sorted residuals, indexed by the quantiles expected of them, and the degrees of freedom."""
        residuals, df = np.where(self.standardised == 0, 0.0, self.residuals), float(self.df[0])
        if (self.df != df).any():
            # Working in the lower tail keeps the precision of large residuals.
            tail = special.stdtr(self.df[:, None], -np.abs(residuals))
            residuals, df = np.copysign(special.ndtri(tail), residuals), np.inf
        positions = (np.arange(len(self)) + 0.5) / len(self)
        expected = special.ndtri(positions) if np.isinf(df) else special.stdtrit(df, positions)
        ordered = np.where(self.uncertain, np.sort(residuals, axis=0), np.nan)
        return pd.DataFrame(ordered, pd.Index(expected, name="expected"), self.training.outputs), df

    @cached_property
    def _nonzero(self) -> np.ndarray:
        return self.observed != 0

    def _relative_mean(self, values: np.ndarray, power: int) -> np.ndarray:
        ratios = np.divide(values, np.abs(self.observed), out=np.zeros_like(values), where=self._nonzero)
        counts = self._nonzero.sum(axis=0)
        return (ratios**power).sum(axis=0) / np.where(counts > 0, counts, np.nan)

    @cached_property
    def per_output(self) -> pd.DataFrame:
        runs, width = self.training, self.upper - self.lower
        rmse = _root_mean_square(self.errors)
        measures = {
            "rmse": rmse,
            "error": np.where(runs.varying, rmse / runs.spread, np.nan),
            "rmspe": np.where(self.uncertain, _root_mean_square(self.standardised), np.nan),
            "coverage": self.covered.mean(axis=0),
            "width": width.mean(axis=0),
            "relative_width": self._relative_mean(width, 1),
            "relative_mse": self._relative_mean(self.errors, 2),
            "crps": self.crps.mean(axis=0),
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
        if self.uncertain.any():
            overall["coverage"] = self.covered[:, self.uncertain].mean()
        counts = self._nonzero.sum(axis=0)[varying]
        if counts.any():
            for name in ("relative_width", "relative_mse"):
                overall[name] = (table[name] * counts).sum() / counts.sum()
        return overall.rename("overall")


def _share_between(law: Marginals) -> np.ndarray:
    """On the scale that the outputs were modelled on."""
    law = law.latent if isinstance(law, TransformedMarginals) else law
    if not isinstance(law, TMixture):
        return np.zeros_like(law.mean)
    return law.variance_between / np.maximum(law.sd**2, np.finfo(float).tiny)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))
