"""An emulator in products of functions that are orthonormal under each input's distribution.

A variance is then a sum of squared coefficients, each a linear functional that is taken before it is
squared. Nothing cancels, and no part is negative. There are too many terms to list, so those that the
kernels favour are all kept, and the rest are sampled and weighted, which leaves every sum unbiased.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from lightemu.inputs.basis import Column
from lightemu.kernels.kernel import Summand
from lightemu.predictive.functionals import Axis, Functionals
from lightemu.predictive.predictive import LinearInRuns
from lightemu.progress import progress_bar
from lightemu.sensitivity.distributions import Inputs, Margin

MOST_GUIDES = 32  # products over the inputs that have a say in the choice of terms
TEMPERING = 0.8  # below 1, since the runs may ask for more of a term than its prior expects
NEGLIGIBLE = 1e-17  # of a kernel's variance along one input
MEAN_TERMS, DRAW_TERMS = (4_000, 40_000), (700, 2_500)  # the fewest and the most
MEAN_WORK, MEAN_VALUES, DRAW_VALUES = 100_000_000, 5_000_000, 400_000


@dataclass(frozen=True, eq=False)
class Terms:
    """Term 0 is the constant. A weight is how many terms one stands for, and 0 for the constant."""

    functionals: Functionals
    weights: np.ndarray

    @property
    def involved(self) -> np.ndarray:
        """Whether each term depends on each input: terms by inputs."""
        return self.functionals.index[0] > 0


class Expansion:
    def __init__(self, linear: LinearInRuns, inputs: Inputs, outputs: int) -> None:
        self.linear, self._outputs = linear, outputs
        kernels, columns, self._work = [], set[Column](), 1
        for own, process in linear.ingredients():
            columns.update(own)
            if process:
                kernels.append(process.kernel.summands(process.values) or [])
                self._work += len(process) * len(kernels[-1])
        guides = [each for kernel in kernels[:: 1 + sum(map(len, kernels)) // MOST_GUIDES] for each in kernel]
        self._masses = np.array([guide.weight for guide in guides]) ** TEMPERING
        # For each input, how many functions after the constant a polynomial can reach.
        reaches = [_reach(column, inputs) for column in columns]
        degrees = np.max(reaches, axis=0)
        found = [_axis(margin, at, degrees[at], guides) for at, margin in enumerate(inputs.margins)]
        self._axes, self._shares = zip(*found, strict=True)
        self._polynomial = np.array(
            [term for reach in set(reaches) for term in product(*(range(most + 1) for most in reach))]
        )

    def for_mean(self, rng: np.random.Generator) -> Terms:
        size = np.clip(min(MEAN_WORK // self._work, MEAN_VALUES // self._outputs), *MEAN_TERMS)
        return self._terms(int(size), max(len(axis.rows) for axis in self._axes), rng)

    def for_draws(self, rng: np.random.Generator) -> Terms:
        return self._terms(int(np.clip(DRAW_VALUES // self._outputs, *DRAW_TERMS)), 4, rng)

    def draws(self, terms: Terms, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Posterior draws of the coefficients, each terms by outputs."""
        mean = self.linear.mean(terms.functionals)
        deviations = self.linear.deviations(terms.functionals, count, rng)
        for deviation in progress_bar("Drawing functions", deviations, total=count):
            coefficients = deviation.paths.T @ deviation.loadings
            coefficients += mean
            if deviation.shift is not None:
                coefficients += deviation.shift
            yield coefficients

    def _terms(self, size: int, main_terms: int, rng: np.random.Generator) -> Terms:
        """The polynomials' terms and the first `main_terms` of each input are there whatever the kernels."""
        index, weights = self._polynomial, np.empty(0)
        if len(self._shares[0]):
            lengths = [min(main_terms, len(axis.rows)) for axis in self._axes]
            units = np.eye(len(lengths), dtype=int)
            mains = [np.outer(np.arange(length), unit) for length, unit in zip(lengths, units, strict=True)]
            sampled, weights = _sample_terms(self._shares, self._masses, size, rng)
            index = np.vstack([index, *mains, sampled])
        weights = np.r_[np.ones(len(index) - len(weights)), weights]
        rows = np.ascontiguousarray(index, dtype=">u2")  # so that bytes sort as the numbers do
        firsts = np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_index=True)[1]
        return Terms(Functionals(self._axes, index[None, firsts]), np.r_[0, weights[firsts[1:]]])


def _reach(column: Column, inputs: Inputs) -> tuple[int, ...]:
    reach = [0] * len(inputs.margins)
    for position, code in column:
        most = len(inputs.margins[position].nodes) - 1
        reach[position] = most if code else min(reach[position] + 1, most)
    return tuple(reach)


def _axis(margin: Margin, position: int, degree: int, guides: list[Summand]) -> tuple[Axis, np.ndarray]:
    """Polynomials up to `degree`, then the kernels' eigenfunctions; and each guide's share in each."""
    nodes, root = margin.nodes, np.sqrt(margin.weights)
    powers = np.vander(nodes - margin.weights @ nodes, degree + 1, increasing=True)
    known, rest = np.hsplit(np.linalg.qr(root[:, None] * powers, mode="complete")[0], [degree + 1])
    known[:, 0] = root
    if not guides:
        return Axis(nodes, known.T * root), np.empty((0, degree + 1))
    covariances = np.array([root[:, None] * guide.along(position, nodes, nodes) * root for guide in guides])
    average = np.average(covariances, axis=0, weights=[guide.weight for guide in guides])
    functions = np.hstack([known, rest @ np.linalg.eigh(-rest.T @ average @ rest)[1]])
    shares = np.maximum((covariances @ functions * functions).sum(axis=1), NEGLIGIBLE) ** TEMPERING
    return Axis(nodes, functions.T * root), shares / shares.sum(axis=1, keepdims=True)


def _sample_terms(
    shares: tuple[np.ndarray, ...], masses: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Grows terms one input at a time, and thins them to `size` with chances in proportion to their mass."""
    index, weights, masses = np.empty((1, 0), dtype=np.int16), np.ones(1), masses[None]
    for share in shares:
        # Rows first, so that equal steps through the list spread over the parents.
        chances = _chances((share.T @ (masses.T * weights)).ravel(), size)
        ends = np.cumsum(chances)
        kept = np.searchsorted(ends, np.arange(rng.random(), ends[-1]))
        row, parent = np.divmod(kept, len(index))
        index = np.column_stack([index[parent], row.astype(np.int16)])
        weights, masses = weights[parent] / chances[kept], masses[parent] * share.T[row]
    return index, weights


def _chances(masses: np.ndarray, size: int) -> np.ndarray:
    """min(1, mass/threshold), adding up to about `size`. It overwrites the masses."""
    if len(masses) <= size:
        return np.ones(len(masses))
    parted = np.partition(masses, len(masses) - size)
    heaviest = np.sort(parted[-size:])
    thresholds = (parted[:-size].sum() + np.cumsum(heaviest)) / np.arange(1, size + 1)
    masses /= thresholds.min()
    return np.minimum(masses, 1, out=masses)
