"""The evidence for each censored regression of a model space, by Laplace's method.

The log posterior is concave in θ = (β/σ, 1/σ), and nearly quadratic when many values are uncensored.
With few, importance sampling corrects the result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightemu.inference.censored.laplace import censored_proposal
from lightemu.inference.censored.regression import CensoredRegression, log_mass
from lightemu.inference.censored.space import CensoredSpace
from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.laplace import Mode
from lightemu.numerics.linalg import cholesky_in_place, log_determinant, solve_lower

MANY_PER_PARAMETER = 20  # uncensored values, from which Laplace's method needs no correction
CORRECTION_DF = 8.0  # tails long enough to cover the other values of g
NEAR_LOG_G = 0.5  # how far the g of an expansion may lie from the posterior mean of log g
MOST_EXPANSIONS = 8
PRIOR_NODES = 256


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Along the last axis. scipy's checks cost more than the sum."""
    top = logs.max(axis=-1)
    return top + np.log(np.exp(np.maximum(logs - top[..., None], -50)).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class _Expansion:
    """One output's posterior in one model, around its mode at one g."""

    space: CensoredSpace
    regression: CensoredRegression
    mode: Mode
    g: float

    @cached_property
    def _log_prior_constant(self) -> np.ndarray:
        """The log of the prior's normalising constant plus the log weight of g, at each g."""
        prior = self.regression.prior
        shrink = np.log(self.g / (2 * np.pi * self.space.g))
        return self.space.log_weights + (prior.log_precision + len(prior.precision_root) * shrink) / 2

    @cached_property
    def by_g(self) -> np.ndarray:
        """The log evidence jointly with each g. Another g only adds a quadratic to the log posterior."""
        mode, shrunk = self.mode, self.regression.prior.precision_root
        spread = shrunk @ mode.root[:-1]
        variances, axes = np.linalg.eigh(spread @ spread.T)
        change = (self.g / self.space.g - 1)[:, None]
        stretch = 1 + change * np.clip(variances, 0, 1 - 1e-12)
        added = np.log(stretch) + change * (shrunk @ mode.theta[:-1] @ axes) ** 2 / stretch
        return self._log_prior_constant + log_mass(mode) - added.sum(axis=1) / 2

    @property
    def typical_g(self) -> float:
        weights = np.exp(self.by_g - self.by_g.max())
        return math.exp(weights @ np.log(self.space.g) / weights.sum())

    def corrected(self, draws: int) -> float:
        # One seed for all models makes the evidence a fixed function, which a Metropolis chain needs.
        proposal = censored_proposal(self.regression, self.mode, CORRECTION_DF)
        thetas = proposal.draw(draws, np.random.default_rng(0))
        squares = ((thetas[:, :-1] @ self.regression.prior.precision_root.T) ** 2).sum(axis=1)
        log_weights = proposal.log_weights(thetas) + self._over_g(squares)
        return float(_log_sum(log_weights)) - math.log(draws)

    def _over_g(self, squares: np.ndarray) -> np.ndarray:
        """The log prior with g summed out, less the kernel at this g. It is smooth, so it is interpolated."""
        nodes = np.linspace(np.sqrt(squares.min()), np.sqrt(squares.max()), PRIOR_NODES) ** 2
        joint = self._log_prior_constant - np.outer(nodes / 2, self.g / self.space.g - 1)
        return np.interp(squares, nodes, _log_sum(joint))


@dataclass(frozen=True, eq=False)
class Evidence:
    """Scores are log evidences up to one constant, and −∞ for an aliased model."""

    space: CensoredSpace
    fullest: np.ndarray  # a model with as many terms as are allowed
    draws: int  # for importance sampling
    _known: dict[tuple[str, bytes], float] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def is_corrected(self) -> bool:
        fewest = min(data.uncensored_count for data in self.space.outputs)
        return fewest < MANY_PER_PARAMETER * self.space.outputs[0].width

    def __call__(self, included: np.ndarray) -> float:
        return self._remembered(self._corrected if self.is_corrected else self._laplace, included)

    def rough(self, included: np.ndarray) -> float:
        """A cheaper score, to screen proposals."""
        return self._remembered(self._laplace if self.is_corrected else self._quadratic, included)

    def _remembered(self, score: Callable[[np.ndarray, np.ndarray], float], included: np.ndarray) -> float:
        key = score.__name__, np.packbits(included).tobytes()
        if key not in self._known:
            columns = self.space.columns_of(included)
            root = self.space.root(columns)
            self._known[key] = -np.inf if root is None else score(columns, root)
        return self._known[key]

    def _corrected(self, columns: np.ndarray, root: np.ndarray) -> float:
        return sum(each.corrected(self.draws) for each in self._expansions(columns, root))

    def _laplace(self, columns: np.ndarray, root: np.ndarray) -> float:
        return sum(float(_log_sum(each.by_g)) for each in self._expansions(columns, root))

    def _quadratic(self, columns: np.ndarray, root: np.ndarray) -> float:
        """With the likelihood expanded once for all models, which takes no pass over the runs."""
        return sum(self._guess(output, columns, root)[0] for output in range(len(self._anchors)))

    def _guess(self, output: int, columns: np.ndarray, root: np.ndarray) -> tuple[float, np.ndarray]:
        """The log evidence and the mode, if the likelihood were its quadratic."""
        g, gradient, precision = self._anchors[output]
        held, shrunk = np.append(columns, -1), root[self.space.flat_count :] / math.sqrt(g)
        precision = np.asfortranarray(precision[held][:, held])
        precision[:-1, :-1] += shrunk.T @ shrunk
        factor = cholesky_in_place(precision)
        whitened = solve_lower(factor, gradient[held, None])
        volume = log_determinant(shrunk[:, self.space.flat_count :]) - log_determinant(factor)
        return float((whitened**2).sum() + volume) / 2, solve_lower(factor, whitened, transposed=True)[:, 0]

    @cached_property
    def _anchors(self) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """For each output: g, and the fullest model's log likelihood as gradient·θ − θ′·precision·θ/2."""
        space, anchors = self.space, []
        columns = space.columns_of(self.fullest)
        root = space.root(columns)
        assert root is not None
        for output, data in enumerate(space.outputs):
            found = self._expand(output, columns, root, float(np.clip(len(data.y), *space.g[[0, -1]])), None)
            theta = np.zeros(data.width)
            theta[np.append(columns, -1)] = found.mode.theta
            whole = CensoredRegression(data, self._prior(output, np.empty((0, data.width - 1))))
            _, gradient, precision = whole.expand(theta, found.regression.power)
            anchors.append((found.g, gradient + precision @ theta, precision))
        return anchors

    def _prior(self, output: int, shrunk: np.ndarray) -> PriorRows:
        return PriorRows(shrunk, np.zeros((len(shrunk), 1)), np.array([[self.space.floors[output]]]), 0, 0)

    def _expansions(self, columns: np.ndarray, root: np.ndarray) -> list[_Expansion]:
        found = []
        for output, (g, _, _) in enumerate(self._anchors):
            start = self._guess(output, columns, root)[1]
            found.append(self._expand(output, columns, root, g, start if start[-1] > 0 else None))
        return found

    def _expand(
        self, output: int, columns: np.ndarray, root: np.ndarray, g: float, start: np.ndarray | None
    ) -> _Expansion:
        data = self.space.outputs[output].restricted(columns)
        for _ in range(MOST_EXPANSIONS):
            prior = self._prior(output, root[self.space.flat_count :] / math.sqrt(g))
            regression = CensoredRegression(data, prior)
            found = _Expansion(self.space, regression, regression.laplace(start, rough=True), g)
            g, start = found.typical_g, found.mode.theta
            if abs(math.log(g / found.g)) < NEAR_LOG_G:
                break
        return found
