"""The posterior of one censored regression, on plain arrays.

In θ = (β/σ, 1/σ) = (γ, τ) its logarithm is concave (Olsen 1978):

    power·log τ − |Tθ|²/2 + Σ log Φ(rᵢ·θ)

T is the triangular factor of the rows (h, −y) of the uncensored values and of the prior. A censored value
has rᵢ = ±(h, −limit), with + at an upper limit. A large problem builds those rows block by block.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy import linalg, special

from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.laplace import Mode, newton_mode
from lightemu.likelihoods.gaussian import censored_side, log_cdf_derivatives
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import log_determinant, triangular_factor

type Design = Callable[[np.ndarray], np.ndarray]

MOST_KEPT_VALUES = 10_000_000
ROW_BLOCK_VALUES = 100_000  # small enough to stay in the processor's cache
CERTAIN = 8.3  # beyond this many sds, Φ is 1 in double precision
ROUGH_ROWS = 50_000  # Newton's first steps see about this many censored rows


@dataclass(frozen=True, eq=False)
class CensoredData:
    x: np.ndarray
    design: Design  # from rows of x to their regressors
    y: np.ndarray  # a censored value is held as its limit
    side: np.ndarray  # −1 at the lower limit, 1 at the upper, 0 between
    most_kept: int = field(default=MOST_KEPT_VALUES, kw_only=True)  # values; more are built block by block

    @classmethod
    def between(
        cls,
        x: np.ndarray,
        design: Design,
        y: np.ndarray,
        lower: float | np.ndarray,
        upper: float | np.ndarray,
    ) -> "CensoredData":
        return cls(x, design, np.clip(y, lower, upper), censored_side(y, lower, upper))

    @cached_property
    def width(self) -> int:
        """The length of θ."""
        return self.design(self.x[:1]).shape[1] + 1

    @cached_property
    def censored(self) -> np.ndarray:
        return np.flatnonzero(self.side)

    @property
    def uncensored_count(self) -> int:
        return len(self.y) - len(self.censored)

    @property
    def is_small(self) -> bool:
        return len(self.censored) * self.width <= self.most_kept

    def restricted(self, columns: np.ndarray) -> "CensoredData":
        """The same data with only the regressors in `columns`."""
        return _Restricted(
            self.x, lambda x: self.design(x)[:, columns], self.y, self.side, self, np.append(columns, -1)
        )

    def rows(self, which: np.ndarray) -> Iterator[np.ndarray]:
        """The signed rows of these values, block by block."""
        for block in blocks(len(which), self.width, max(ROW_BLOCK_VALUES, 4 * self.width**2)):
            chosen = which[block]
            rows = np.empty((len(chosen), self.width), order="F")
            signs = np.where(self.side[chosen] < 0, -1.0, 1.0)
            np.multiply(self.design(self.x[chosen]), signs[:, None], out=rows[:, :-1])
            rows[:, -1] = -signs * self.y[chosen]
            yield rows

    def censored_rows(self) -> Iterable[np.ndarray]:
        return self._kept if self.is_small else self.rows(self.censored)

    @cached_property
    def _kept(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(rows) for rows in self.rows(self.censored)]

    @cached_property
    def uncensored_triangle(self) -> np.ndarray:
        return grow_triangle(np.zeros((self.width, self.width)), self.rows(np.flatnonzero(self.side == 0)))


@dataclass(frozen=True, eq=False)
class _Restricted(CensoredData):
    """It takes over the work that is already done on all the regressors."""

    whole: CensoredData
    held: np.ndarray  # columns of the whole's rows

    @cached_property
    def width(self) -> int:
        return len(self.held)

    @cached_property
    def _kept(self) -> list[np.ndarray]:
        return [rows[:, self.held] for rows in self.whole.censored_rows()]

    @cached_property
    def uncensored_triangle(self) -> np.ndarray:
        return triangular_factor(self.whole.uncensored_triangle[:, self.held])


def grow_triangle(triangle: np.ndarray, more: Iterable[np.ndarray]) -> np.ndarray:
    """The triangular factor once further blocks of rows are stacked beneath."""
    for rows in more:
        triangle = triangular_factor(np.vstack([triangle, rows]))
    return triangle


def log_mass(mode: Mode) -> float:
    """Laplace's approximation to the log integral, for a mode from `laplace`, less its extra power."""
    volume = log_determinant(mode.root) + len(mode.theta) * np.log(2 * np.pi)
    return float(mode.log_density + (volume - np.log(mode.theta[-1])) / 2)


@dataclass(frozen=True, eq=False)
class CensoredRegression:
    data: CensoredData
    prior: PriorRows  # for one output

    @cached_property
    def triangle(self) -> np.ndarray:
        flip = np.r_[np.ones(self.data.width - 1), -1]
        return grow_triangle(self.data.uncensored_triangle, [self.prior.rows * flip])

    @property
    def power(self) -> float:
        """The exponent of τ in the posterior density of θ."""
        return self.data.uncensored_count + self.prior.df - self.prior.flat_count - 1

    def uncensored_part(self, theta: np.ndarray, power: float) -> np.ndarray:
        """The log density without the censored values, at one θ or at rows of them."""
        with np.errstate(divide="ignore", invalid="ignore"):
            value = power * np.log(theta[..., -1]) - ((theta @ self.triangle.T) ** 2).sum(axis=-1) / 2
        return np.where(theta[..., -1] > 0, value, -np.inf)

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log posterior density at θ, and its gradient."""
        return self.expand(theta, self.power, with_hessian=False)[:2]

    def mode(self, start: np.ndarray | None = None) -> Mode:
        """The mode of the density of (β, log σ), which under a flat prior is the likelihood's."""
        return self._maximise(self.power + self.data.width, start)

    def laplace(self, start: np.ndarray | None = None, rough: bool = False) -> Mode:
        """The normal approximation to θ. Half a power more moves it from the mode of τ to its mean."""
        return self._maximise(max(self.power + 0.5, 0.5), start, rough)

    def expand(
        self, theta: np.ndarray, power: float, with_hessian: bool = True, stride: int = 1
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Value, gradient and minus the Hessian, with one censored row standing for `stride` of them."""
        data, triangle = self.data, self.triangle
        value, gradient = float(self.uncensored_part(theta, power)), -(triangle @ theta) @ triangle
        precision = triangle.T @ triangle if with_hessian else triangle
        if theta[-1] <= 0:
            return value, gradient, precision
        gradient[-1] += power / theta[-1]
        if with_hessian:
            precision[-1, -1] += power / theta[-1] ** 2
        for rows in data.censored_rows() if stride == 1 else data.rows(data.censored[::stride]):
            t = rows @ theta
            if (certain := t > CERTAIN).any():
                rows, t = rows[~certain], t[~certain]
            first, weights = log_cdf_derivatives(t)
            value += stride * special.log_ndtr(t).sum()
            gradient += stride * (first @ rows)
            if with_hessian:
                weighted = rows * np.sqrt(stride * weights)[:, None]
                precision += weighted.T @ weighted
        return value, gradient, precision

    def _maximise(self, power: float, start: np.ndarray | None, rough: bool = False) -> Mode:
        if start is None:
            start = linalg.solve_triangular(self.triangle, np.eye(self.data.width)[-1])
            start *= np.sqrt(power) * np.sign(start[-1])
            if (stride := len(self.data.censored) // ROUGH_ROWS) > 1:
                start = self._newton(power, start, stride, True).theta
        return self._newton(power, start, 1, rough or not self.data.is_small)

    def _newton(self, power: float, theta: np.ndarray, stride: int, rough: bool) -> Mode:
        return newton_mode(partial(self.expand, power=power, stride=stride), theta, rough)


def to_theta(coefficients: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    return np.append(coefficients, 1.0) / sigma
