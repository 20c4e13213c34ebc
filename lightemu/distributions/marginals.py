"""The distribution of each predicted value on its own, for a block of points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from lightemu.distributions.crps import ScoreIntegral
from lightemu.distributions.quantiles import Tail, find_quantiles
from lightemu.distributions.t_tails import TTails, t_logpdf

SCORE_TAIL = 1e-4  # the CRPS leaves out the square of tails beyond this, which keeps it finite for a log-t


class Marginals(ABC):
    """Methods work on, and return, arrays of points by outputs.

    A subclass gives moments, cdf and density. Quantiles and scores follow, and sooner if it gives `tail` too.
    A `side` is −1 for the lower tail, P(Y ≤ y), and 1 for the upper, P(Y > y).
    """

    @property
    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def sd(self) -> np.ndarray: ...

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logpdf(self, y: np.ndarray) -> np.ndarray: ...

    @property
    def discrete(self) -> bool:
        """Whether values are whole numbers. `tail` must then be smooth between those."""
        return False

    @property
    def smooth(self) -> bool:
        """Whether the cdf is known to have no jump within its range, so that fewer nodes integrate it."""
        return False

    def require_possible(self, y: np.ndarray, outputs: Sequence[str], labels: Any) -> None:
        """Raises an `InputError` for values of a kind that it cannot score, such as half a count."""
        return None

    def tail(self, y: np.ndarray, side: int, rows: np.ndarray, with_density: bool = False) -> Tail:
        """At a list of values. `rows` are their positions in the flattened block, and may repeat."""
        found, left, shape = np.empty(len(y)), np.arange(len(y)), self.mean.shape
        while len(left):
            distinct, first = np.unique(rows[left], return_index=True)
            values = np.zeros(shape)
            values.flat[distinct] = y[left[first]]
            found[left[first]], left = self.cdf(values).flat[distinct], np.delete(left, first)
        return Tail(found if side < 0 else 1 - found)

    def tail_probability(self, y: np.ndarray, side: int) -> np.ndarray:
        values = self.flattened(y)
        found = self.tail(values, side, np.arange(len(values))).probability
        return np.minimum(found, 1).reshape(self.shape)

    def log_tail_probability(self, y: np.ndarray, side: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.tail_probability(y, side))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def flattened(self, values: np.ndarray | float) -> np.ndarray:
        return np.array(np.broadcast_to(values, self.shape), dtype=float, order="C").ravel()

    def quantile(self, probability: float) -> np.ndarray:
        tail, bracket = partial(self.tail, with_density=True), self._bracket(probability)
        start, low, high, last_step = map(self.flattened, (*bracket, self._last_step))
        found = find_quantiles(tail, probability, start, low, high, last_step, self.discrete)
        return found.reshape(self.shape)

    def _bracket(self, probability: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A guess at a quantile, and bounds on it: twice as wide as Cantelli's, which can be attained."""
        mean, sd, odds = self.mean, self.sd, np.sqrt(probability / (1 - probability))
        with np.errstate(invalid="ignore", over="ignore"):
            return (
                mean + sd * self._standard_quantile(probability),
                mean - 2 * sd / odds,
                mean + 2 * sd * odds,
            )

    def _standard_quantile(self, probability: float) -> np.ndarray | float:
        return special.ndtri(probability)

    @property
    def _last_step(self) -> np.ndarray | float:
        """A step towards a quantile that is so short as to need no check."""
        return 0.0

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score: an absolute error for distributions."""
        integral, values = self.score_integral(), self.flattened(y)
        return integral.scores(values, np.abs(values - integral.centre)).reshape(self.shape)

    def score_integral(self) -> ScoreIntegral:
        low, centre, high = (self.quantile(each).ravel() for each in (SCORE_TAIL, 0.5, 1 - SCORE_TAIL))
        shorter = np.minimum(centre - low, high - centre)
        width = np.where(shorter > 1e-9 * (high - low), shorter, high - low) / 3 + self.discrete
        return ScoreIntegral(
            self.tail, low, centre, high, width, 1e-3 if self.smooth else 1e-5, self.discrete
        )

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Residuals that follow Student's t if the distribution is right, and its degrees of freedom."""
        tiny = np.finfo(float).eps
        return special.ndtri(np.clip(self.cdf(y), tiny, 1 - tiny)), np.inf

    @property
    def censoring(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The chances of being censored at the lower and at the upper limit, if there are limits."""
        return None

    def censored(self, y: np.ndarray) -> np.ndarray:
        """Which values are at or beyond a limit."""
        return np.zeros(np.shape(y), dtype=bool)

    def recorded(self, y: np.ndarray) -> np.ndarray:
        """The values, with each censored one as a draw would report it."""
        return y

    @property
    def variance_between(self) -> np.ndarray | float:
        """The part of the variance that comes from the disagreement of a mixture's components."""
        return 0.0

    @property
    def share_between(self) -> np.ndarray:
        """That part as a share of the whole, on the scale that is modelled."""
        return self.variance_between / np.maximum(self.sd**2, np.finfo(float).tiny)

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

    @property
    def smooth(self) -> bool:
        return True

    @cached_property
    def _tails(self) -> TTails:
        location, scale, df = (
            np.asarray(each, float)[..., None] for each in (self.location, self.scale, self.df)
        )
        return TTails(location, scale, df, np.ones(1))

    def tail(self, y: np.ndarray, side: int, rows: np.ndarray, with_density: bool = False) -> Tail:
        return self._tails(y, side, rows)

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
    # Seeded by the block's own distributions, so that results repeat but blocks differ.
    return 1 - np.random.default_rng(np.frombuffer(location[:2].tobytes(), np.uint32)).random(location.shape)


def normal_scores(tail: np.ndarray, side: np.ndarray) -> np.ndarray:
    """From the chance in the lower (−1) or the upper (1) tail, which keeps large scores precise."""
    return -side * special.ndtri(np.clip(tail, np.finfo(float).tiny, 1 - 1e-16))
