"""What every emulator provides once it is fitted: a joint distribution of its outputs at any points.

It is a tree of a few kinds of node. A `Conditional` is a leaf, and the others are made of children.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inference.process.solver import Conditioned
from lightemu.inputs.basis import Column
from lightemu.numerics.blocks import BLOCK_VALUES, blocks
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.moments import Moments

type At = np.ndarray | Functionals  # encoded points or, for a `LinearInRuns`, functionals
type Change = Callable[[Any], Any]  # from a node to another of its kind

COVARIANCE_DRAWS = 4000  # over all outputs together
FEWEST_DRAWS = 100
DRAWN_VALUES = 30_000_000  # held at a time


def trace_positions(
    length: int, draws: int, rng: np.random.Generator, places: np.ndarray | None
) -> np.ndarray:
    """Which of a trace's states each joint draw uses."""
    return rng.integers(length, size=draws) if places is None else (places * length).astype(int)


def of_constant(at: At, constant: np.ndarray) -> np.ndarray:
    """What a function that is constant in the inputs gives. At points, it broadcasts."""
    return np.outer(at.of_one, constant) if isinstance(at, Functionals) else constant


@dataclass(frozen=True, eq=False)
class Deviation:
    """One draw of some functionals or points less their mean: shift + paths′·loadings, those by outputs."""

    paths: np.ndarray
    loadings: np.ndarray
    shift: np.ndarray | None = None

    @classmethod
    def of_sum(cls, parts: Sequence["Deviation"], spreads: Sequence[Any]) -> "Deviation":
        """Each part is multiplied by its spread: one number, or one for each output."""
        pairs = list(zip(parts, spreads, strict=True))
        shifts = [part.shift * spread for part, spread in pairs if part.shift is not None]
        return cls(
            np.concatenate([part.paths for part in parts]),
            np.concatenate([part.loadings * spread for part, spread in pairs]),
            sum(shifts[1:], shifts[0]) if shifts else None,
        )

    def added_to(self, mean: np.ndarray) -> np.ndarray:
        total = self.paths.T @ self.loadings
        total += mean
        if self.shift is not None:
            total += self.shift
        return total


class Ingredients(NamedTuple):
    """What a leaf's functions are made of."""

    columns: tuple[Column, ...]
    process: Conditioned | None


@dataclass(frozen=True, eq=False)
class JointT:
    """A matrix-t distribution: Σ ~ IW(Ŝ, δ̂), then Y ~ MN(mean, C, Σ)."""

    mean: np.ndarray  # points by outputs
    row_covariance: np.ndarray  # C
    scale_root: np.ndarray  # its cross product is Ŝ
    df: float  # δ̂
    residual_df: float  # the runs less the coefficients with a flat prior
    flat_sigma: bool  # whether S = 0, so that Ŝ is a Wishart matrix with `residual_df`


def weighted_mean(means: Iterator[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Measured from the first, so that a constant comes back exactly. It holds one at a time."""
    first = next(means)
    return first + sum(weight * (mean - first) for weight, mean in zip(weights[1:], means, strict=True))


class Predictive(ABC):
    """A predictive distribution of the outputs, as a node of a tree. Points `x` are encoded."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many values `marginals` holds for each point, which decides whether they can be kept."""

    @abstractmethod
    def marginals(self, x: np.ndarray) -> Marginals: ...

    @abstractmethod
    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        """Joint draws: draws by points by outputs.

        With `places`, they follow any trace in order, so that R-hat can judge them. Each says how far through
        the chains, laid end to end, its draw lies.
        """

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Draws one at a time, each points by outputs, for summaries of each output on its own.

        Between outputs they may keep only the leading correlations, and they may be merely uncorrelated with
        each other. Those of a sampled fit are evenly spaced along its chains.
        """
        places = (np.arange(draws) + 0.5) / draws
        for batch in blocks(draws, len(x) * self.mean(x[:1]).size, DRAWN_VALUES):
            yield from self.sample(x, batch.stop - batch.start, rng, places[batch])

    def errors(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[Deviation]:
        """Such draws less the mean. A node that has them in few directions builds `functions` from these."""
        mean = self.mean(x)
        for drawn in Predictive.functions(self, x, draws, rng):
            yield Deviation(np.empty((0, len(x))), np.empty((0, mean.shape[1])), drawn - mean)

    def _from_errors(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        mean = self.mean(x)
        return (error.added_to(mean) for error in self.errors(x, draws, rng))

    @abstractmethod
    def combine(self, weights: np.ndarray) -> "Predictive":
        """The distribution of Y·weights, for weights of outputs by combinations."""

    @property
    def children(self) -> tuple["Predictive", ...]:
        """The nodes that it is made of. The components of a mixture are alike, so one stands for them."""
        return ()

    def map(self, change: Change) -> "Predictive":
        """This node with `change` applied to each of its children."""
        return self

    def _mapped(self, change: Change) -> "Predictive":
        """This very node, if no child changes."""
        return self if all(change(child) is child for child in self.children) else self.map(change)

    def thinned(self, start: int, stride: int) -> "Predictive":
        """A cheaper one whose mean is right on average over each `start` below `stride`, or else this one."""
        return self._mapped(lambda child: child.thinned(start, stride))

    def overstated(self) -> "Predictive":
        """A cheaper one whose `moments` have the same mean and no less variance, or else this one."""
        return self._mapped(lambda child: child.overstated())

    def without_noise(self) -> "Predictive":
        """That of the mean response. A node with noise of its own must override this."""
        return self._mapped(lambda child: child.without_noise())

    @property
    def mixes_kernels(self) -> bool:
        """Whether joint draws must factorise a covariance for many draws of a kernel."""
        return any(child.mixes_kernels for child in self.children)

    @property
    def mean_is_cheaper(self) -> bool:
        """Whether `mean` costs only a small part of what `marginals` does."""
        return False

    def point_blocks(self, count: int) -> Iterator[slice]:
        """The points to give `marginals` at a time."""
        # The floor on the width gives a progress bar something to count.
        return blocks(count, max(self.width, 50))

    def output_blocks(self, copies: int = 1) -> Iterator[tuple[slice, "Predictive"]]:
        """Some outputs at a time, with their distribution, if `copies` of one point's are too many."""
        yield slice(None), self

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Points by outputs, at any number of points."""
        return np.concatenate([self.marginals(x[rows]).mean for rows in self.point_blocks(len(x))])

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Marginals | None:
        """Given its own runs: each predicted without its group, if there is a closed form."""
        return None

    def as_linear(self) -> "LinearInRuns | None":
        """This node, if integrals of its functions over the inputs have closed forms."""
        return None

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        """For the outputs at those positions. A node whose outputs are correlated must override this."""
        each = self.marginals(x)
        return Moments(each.mean[:, outputs], each.sd[:, outputs] ** 2, np.inf)

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Within each set of points: sets by points by outputs by points by outputs.

        `x` is sets by points by inputs. At one point it is the covariance of `moments`. It is smooth in `x`.
        """
        raise InputError("This emulator has no formula for its covariance between points.")

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Points by points: ∑ⱼ weightsⱼ·Cov(Yⱼ(x), Yⱼ(x′)). From joint draws, where there is no formula."""
        draws = max(FEWEST_DRAWS, COVARIANCE_DRAWS // len(weights))
        mean, total = self.mean(x), np.zeros((len(x), len(x)))
        for batch in blocks(draws, mean.size, values=8 * BLOCK_VALUES):
            errors = (self.sample(x, batch.stop - batch.start, rng) - mean) * np.sqrt(weights / draws)
            columns = errors.swapaxes(0, 1).reshape(len(x), -1)
            total += columns @ columns.T
        return total

    def joint(self, x: np.ndarray) -> JointT | None:
        """The distribution over points and outputs together, if it is one matrix-t."""
        return None

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """The names of the regressors, and their coefficients in the user's units: regressors by outputs."""
        raise InputError(
            "This emulator has no single set of coefficients. Fit a Lightweight emulator for them."
        )


class LinearInRuns(Predictive):
    """A node that can be linear in the runs' outputs, given its kernels. It then has linear functionals.

    `mean` and `marginals` take them in place of points, and leave out the nugget or residual there.
    """

    @abstractmethod
    def mean(self, x: At) -> np.ndarray: ...

    @abstractmethod
    def marginals(self, x: At) -> Marginals: ...

    @abstractmethod
    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]: ...

    @abstractmethod
    def ingredients(self) -> Iterator[Ingredients]:
        """The regressors and the conditioned process of each leaf under this node."""

    @abstractmethod
    def noise(self) -> np.ndarray:
        """The expected variance of the nugget or residual, for each output: over the runs, if it varies."""

    def with_average_noise(self, x: np.ndarray) -> "LinearInRuns":
        """With any noise that varies replaced by its mean over those points."""
        return cast(LinearInRuns, self._mapped(lambda child: child.with_average_noise(x)))

    @property
    def mean_is_cheaper(self) -> bool:
        return any(child.mean_is_cheaper for child in self.children)

    def as_linear(self) -> "LinearInRuns | None":
        return self if all(child.as_linear() for child in self.children) else None
