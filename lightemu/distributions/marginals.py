"""The law of each predicted value on its own, for a block of points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special


class Marginals(ABC):
    """Every method works on, and returns, arrays of points by outputs."""

    @property
    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def sd(self) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, probability: float) -> np.ndarray: ...

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logpdf(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def crps(self, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score: an absolute error for distributions."""

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Residuals that follow Student's t if the law is right, and its degrees of freedom."""
        tiny = np.finfo(float).eps
        return special.ndtri(np.clip(self.cdf(y), tiny, 1 - tiny)), np.inf

    @property
    def censoring(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The chances of being censored at the lower and at the upper limit, if the law has limits."""
        return None

    def censored(self, y: np.ndarray) -> np.ndarray:
        """Which values are at or beyond a limit."""
        return np.zeros(np.shape(y), dtype=bool)

    def recorded(self, y: np.ndarray) -> np.ndarray:
        """The values, with each censored one as the law itself would report it."""
        return y

    @property
    def variance_between(self) -> np.ndarray | float:
        """The part of the variance that comes from the disagreement of a mixture's components."""
        return 0.0

    @property
    def latent_mean(self) -> np.ndarray:
        """The mean before any censoring, on the scale that the censoring is modelled on."""
        return self.mean


@dataclass(frozen=True, eq=False)
class StudentT(Marginals):
    """Student's t. A scale of zero is a point mass."""

    location: np.ndarray
    scale: np.ndarray
    df: float | np.ndarray  # above 2; an array broadcasts against the others
    variance_between: np.ndarray | float = 0.0  # of any mixtures that it stands in for

    @property
    def mean(self) -> np.ndarray:
        return self.location

    @property
    def sd(self) -> np.ndarray:
        return self.scale * np.sqrt(self.df / (self.df - 2))

    def quantile(self, probability: float) -> np.ndarray:
        return self.location + self.scale * special.stdtrit(self.df, probability)

    def _standardise(self, y: np.ndarray) -> np.ndarray:
        error = y - self.location
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((self.scale == 0) & (error == 0), np.inf, error / self.scale)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, self._standardise(y))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            density = t_logpdf(self._standardise(y), self.df) - np.log(self.scale)
        return np.where(self.scale == 0, np.where(y == self.location, np.inf, -np.inf), density)

    def crps(self, y: np.ndarray) -> np.ndarray:
        df, z = self.df, np.where(self.scale == 0, 0.0, self._standardise(y))
        log_ratio = special.betaln(0.5, df - 0.5) - 2 * special.betaln(0.5, df / 2)
        spread = 2 * np.exp(t_logpdf(z, df)) * (df + z**2) - 2 * np.sqrt(df) * np.exp(log_ratio)
        return (y - self.location) * (2 * self.cdf(y) - 1) + self.scale * spread / (df - 1)

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        if np.ptp(self.df) > 0:
            return super().qq_residuals(y)
        return self._standardise(y), float(np.max(self.df))


def shares_of_mass(location: np.ndarray) -> np.ndarray:
    """A random place in (0, 1] within each value's point mass (Dunn and Smyth 1996)."""
    # Seeded by the block's own laws, so that results repeat but blocks differ.
    return 1 - np.random.default_rng(np.frombuffer(location[:2].tobytes(), np.uint32)).random(location.shape)


def normal_scores(tail: np.ndarray, side: np.ndarray) -> np.ndarray:
    """From the chance in the lower (−1) or the upper (1) tail, which keeps large scores precise."""
    return -side * special.ndtri(np.clip(tail, np.finfo(float).tiny, 1 - 1e-16))


def t_logpdf(z: np.ndarray, df: float | np.ndarray) -> np.ndarray:
    return -special.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(z**2 / df)
