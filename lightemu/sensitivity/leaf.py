"""The posterior of linear functionals under one conjugate regression or Gaussian process."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.inference.process.quadratic import squared_lengths
from lightemu.inputs.basis import Basis, Column
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import squared_norms
from lightemu.predictive.conditional import Process
from lightemu.predictive.functionals import Functionals

JOINT_TERMS = 256  # those with the most prior variance are drawn jointly; the rest have only their variance
MOST_DIRECTIONS = 8  # of the outputs' errors; the last holds what each output has beyond the others
BATCH = 50


@dataclass(frozen=True, eq=False)
class Deviation:
    """One draw less the posterior mean: shift + paths′·loadings, functionals by outputs."""

    paths: np.ndarray
    loadings: np.ndarray
    shift: np.ndarray | None = None


class Surface(ABC):
    """The posterior of the function that an emulator learns, without its nugget or residual."""

    @abstractmethod
    def mean(self, functionals: Functionals) -> np.ndarray:
        """Functionals by outputs."""

    @abstractmethod
    def marginals(self, functionals: Functionals) -> Marginals: ...

    @abstractmethod
    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]: ...

    @abstractmethod
    def leaves(self) -> Iterator["Leaf"]: ...

    @abstractmethod
    def noise(self) -> np.ndarray:
        """The expected variance of the nugget or residual, for each output."""


@dataclass(frozen=True, eq=False)
class Leaf(Surface):
    """The mean is H·coefficients + T′α. The error is a t process with the outputs' `scale_root`."""

    basis: Basis
    columns: tuple[Column, ...]
    coefficients: np.ndarray
    process: Process | None
    row_root: np.ndarray  # of the coefficients' error, where it goes between outputs as the process's does
    scale_root: np.ndarray
    df: float
    # Otherwise that error is ∑ root·z·loading′ over these pairs, with one standard normal z.
    tied: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    def noise(self) -> np.ndarray:
        return squared_norms(self.scale_root) / (self.df - 2) * (self.process.nugget if self.process else 1)

    def mean(self, functionals: Functionals) -> np.ndarray:
        mean = functionals.of_columns(self.basis, self.columns) @ self.coefficients
        if process := self.process:
            mean += np.vstack([block @ process.weights for block in functionals.of_correlations(process)])
        return mean

    def _errors(self, functionals: Functionals, joint: int) -> tuple[np.ndarray, ...]:
        """U, the process's variance, the `joint` functionals with most prior variance, and their C."""
        design, process = functionals.of_columns(self.basis, self.columns), self.process
        if process is None:
            return design, np.zeros(len(design)), np.empty(0, dtype=int), np.empty((0, 0))
        correlations = np.vstack(list(functionals.of_correlations(process)))
        tables, every = functionals.prior_tables(process), np.arange(len(design))
        prior = functionals.prior(tables, every, every)
        lead = np.argsort(-prior)[:joint]
        whitened = correlations[lead] @ process.inverse_factor.T
        covariance = functionals.prior(tables, lead[:, None], lead) - whitened @ whitened.T
        variance = np.maximum(prior - squared_lengths(process.inverse_factor, correlations.T.copy()), 0)
        return design - correlations @ process.trend_weights, variance, lead, covariance

    def marginals(self, functionals: Functionals) -> StudentT:
        design, own, _, _ = self._errors(functionals, 0)
        variance = np.outer(own + squared_norms((design @ self.row_root).T), squared_norms(self.scale_root))
        for root, loading in self.tied:
            for other_root, other_loading in self.tied:
                products = ((design @ root) * (design @ other_root)).sum(axis=1)
                variance += np.outer(products, loading * other_loading)
        return StudentT(self.mean(functionals), np.sqrt(np.maximum(variance, 0) / self.df), self.df)

    @cached_property
    def _directions(self) -> np.ndarray:
        """Few rows that give each output its exact variance, and the leading correlations."""
        root = self.scale_root
        if len(root) <= MOST_DIRECTIONS:
            return root
        axes = np.linalg.eigh(root @ root.T)[1]
        rest, leading = np.vsplit(axes.T @ root, [len(root) - MOST_DIRECTIONS + 1])
        signs = np.where(rest.sum(axis=0) < 0, -1, 1)
        return np.vstack([leading, signs * np.sqrt(squared_norms(rest))])

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        design, variance, lead, covariance = self._errors(functionals, JOINT_TERMS)
        root, sds, trend = _pivoted_root(covariance), np.sqrt(variance), (design @ self.row_root).T
        rank = len(self._directions)
        loadings = np.vstack([self._directions, *(loading for _, loading in self.tied)])
        for batch in blocks(count, 1, BATCH):
            # Successive draws share paths, in different directions, so a draw costs only one new path.
            draws = batch.stop - batch.start
            paths = rng.standard_normal((draws + rank - 1, len(trend))) @ trend
            if self.process:
                own = _quick_normals(paths.shape, rng) * sds
                own[:, lead] = rng.standard_normal((len(paths), root.shape[1])) @ root.T
                paths += own
            # Random signs leave the draws that share a path uncorrelated.
            signs = rng.choice([-1, 1], (draws, len(loadings), 1))
            signs[:, rank:] = 1
            for start, scaled in enumerate(signs * loadings / np.sqrt(rng.chisquare(self.df, (draws, 1, 1)))):
                chosen = paths[start : start + rank]
                if self.tied:
                    shared = rng.standard_normal(len(self.columns))
                    chosen = np.vstack([chosen, *(design @ (part @ shared) for part, _ in self.tied)])
                yield Deviation(chosen, scaled)


def _quick_normals(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Box and Muller's, in single precision. These vectorise, so they take a third of numpy's time."""
    count = math.prod(shape)
    radius, angle = rng.random((2, -(-count // 2)), dtype=np.float32)
    radius, angle = np.sqrt(-2 * np.log(1 - radius)), 2 * np.pi * angle
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count].reshape(shape)


def _pivoted_root(covariance: np.ndarray) -> np.ndarray:
    if covariance.diagonal().max(initial=0) <= 0:
        return np.empty((len(covariance), 0))
    # Past this, pivots are the rounding error of the subtraction, which the most negative eigenvalue shows.
    rounding = max(-3 * np.linalg.eigvalsh(covariance)[0], 0) if covariance.diagonal().max() < 1e-8 else 0
    factor, order, rank, _ = lapack.dpstrf(covariance, tol=max(rounding, 1e-15), lower=True)
    return np.tril(factor)[np.argsort(order), :rank]
