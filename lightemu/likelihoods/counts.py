"""Likelihoods for counts. η is the log of the mean, or for the binomial the log odds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from lightemu.likelihoods.count_mixture import CountMixture
from lightemu.likelihoods.family import Family, Fault
from lightemu.likelihoods.likelihood import Derivatives

type Array = np.ndarray

LARGEST_COUNT = 1e12  # beyond this, rounding error swamps a log likelihood
LARGEST_WHOLE = 2.0**52  # floats skip whole numbers soon after


class _Count(Family):
    """One of the three families that follow Panjer's recursion."""

    support = (0.0, LARGEST_WHOLE)
    discrete = True
    largest_eta = np.log(LARGEST_WHOLE)

    def faults(self, y: Array) -> list[Fault]:
        most = np.where(np.asarray(self.known) > 0, self.known, LARGEST_COUNT)
        return [
            (y < 0, "negative", "Counts start at zero; mark a failed run with an empty cell."),
            (
                y != np.round(y),
                "not a whole number",
                "Give counts, or a proportion times its trials, rounded.",
            ),
            (y > most, "too large", f"A count is at most its trials, and at most {LARGEST_COUNT:.0e}."),
        ]

    def mixture(self, eta: Array, parameter: Array) -> CountMixture:
        if (parameter == parameter[..., :1]).all():  # Special functions of the trials are then computed once.
            parameter = parameter[..., :1]
        return CountMixture(self, eta, parameter)

    def derivatives(self, y: Array, eta: Array, parameter: Any) -> Derivatives:
        """The first two derivatives of the log likelihood in η, under a canonical link."""
        mean, variance = self.moments(eta, parameter)
        return Derivatives(y - mean, -variance)


class Poisson(_Count, tag="poisson"):
    def log_density(self, y: Array, eta: Array, parameter: Any) -> Array:
        return y * eta - np.exp(eta) - special.gammaln(y + 1)

    def moments(self, eta: Array, parameter: Any) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    def tail(self, y: Array, eta: Array, parameter: Any, upper: bool) -> Array:
        return (special.gammainc if upper else special.gammaincc)(y + 1, np.exp(eta))

    def draw(self, eta: Array, parameter: Any, rng: np.random.Generator) -> Array:
        return rng.poisson(np.exp(eta))

    def declare(self, name: str, eta: Any, parameter: Any, /, **observed: Any) -> Any:
        import pymc as pm

        return pm.Poisson(name, pm.math.exp(eta), **observed)


@dataclass(frozen=True)
class Binomial(_Count, tag="binomial"):
    trials: float | tuple[float, ...]  # one number, or one for each output

    @property
    def known(self) -> Array:
        return np.array(self.trials, dtype=float)

    def log_density(self, y: Array, eta: Array, trials: Any) -> Array:
        ways = -special.betaln(np.maximum(trials - y, 0) + 1, y + 1) - np.log1p(trials)
        return np.where(y > trials, -np.inf, ways + _log_sequence(y, trials - y, eta))

    def moments(self, eta: Array, trials: Any) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(eta, 700))
        mean = trials * (odds / (1 + odds))
        return mean, mean / (1 + odds)

    def tail(self, y: Array, eta: Array, trials: Any, upper: bool) -> Array:
        return np.where(y >= trials, float(not upper), _beta_tail(y, trials - y, eta, upper))

    def draw(self, eta: Array, trials: Any, rng: np.random.Generator) -> Array:
        return rng.binomial(trials.astype(int), special.expit(eta))

    def declare(self, name: str, eta: Any, trials: Any, /, **observed: Any) -> Any:
        import pymc as pm

        return pm.Binomial(name, trials.astype(int), logit_p=eta, **observed)


class NegativeBinomial(_Count, tag="negative-binomial"):
    """The variance is μ + μ²/α."""

    parameter = "alpha"
    log_prior = (2.0, 2.5)  # from far more scatter than the Poisson's to hardly any more

    def log_density(self, y: Array, eta: Array, alpha: Any) -> Array:
        ways = -special.betaln(alpha, y + 1) - np.log(y + alpha)
        return ways + _log_sequence(y, alpha, eta - np.log(alpha))

    def derivatives(self, y: Array, eta: Array, alpha: Any) -> Derivatives:
        mean = np.exp(eta)
        share = mean / (mean + alpha)
        first, weight = (y - mean) * (1 - share), (y + alpha) * share * (1 - share)
        digammas = alpha * (special.digamma(y + alpha) - special.digamma(alpha) - np.log1p(mean / alpha))
        trigammas = alpha**2 * (special.zeta(2, y + alpha) - special.zeta(2, alpha))
        log_log = digammas + trigammas + 2 * alpha * share - weight
        return Derivatives(first, -weight, digammas - first, weight - alpha * share, log_log)

    def moments(self, eta: Array, alpha: Any) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean + mean**2 / alpha

    def tail(self, y: Array, eta: Array, alpha: Any, upper: bool) -> Array:
        return _beta_tail(y, alpha, eta - np.log(alpha), upper)

    def draw(self, eta: Array, alpha: Any, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(rng.gamma(alpha, np.exp(eta) / alpha), LARGEST_WHOLE))

    def declare(self, name: str, eta: Any, alpha: Any, /, **observed: Any) -> Any:
        import pymc as pm

        return pm.NegativeBinomial(name, mu=pm.math.exp(eta), alpha=alpha, **observed)


def _log_sequence(successes: Array, failures: Array, log_odds: Array) -> Array:
    """The log probability of so many successes and failures in one given order."""
    unlikelier = np.where(log_odds > 0, failures, successes)
    size = np.abs(log_odds)
    return -unlikelier * size - (successes + failures) * np.log1p(np.exp(-size))


def _beta_tail(count: Array, failures: Array, log_odds: Array, upper: bool) -> Array:
    """A tail of the number of successes that come before so many failures."""
    if upper:
        return special.betainc(count + 1, failures, special.expit(log_odds))
    return special.betainc(failures, count + 1, special.expit(-log_odds))
