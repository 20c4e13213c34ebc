"""The polynomial in the log of a noise variance: products of Legendre polynomials, and of levels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product

import numpy as np
from numpy.polynomial import legendre

from lightemu.inputs.kinds import Categorical, extremes
from lightemu.inputs.space import Space

type Term = tuple[tuple[int, int], ...]  # each of its inputs' positions, with a degree or else a level


@dataclass(frozen=True, eq=False)
class NoiseBasis:
    """Terms with mean 0 and variance near 1 over the runs' range. Beyond it, they stay as at its edge."""

    space: Space
    box: np.ndarray  # the least and the greatest value of each encoded input in the runs
    terms: tuple[Term, ...]

    @classmethod
    def over(cls, space: Space, x: np.ndarray, most: int) -> "NoiseBasis":
        """All the linear terms, then each set of a higher degree that fits within `most`."""
        counts = space.level_counts.tolist()
        terms = list(_terms(counts, 1, 1))
        # One input alone stops at the degree that two reach together, since higher ones only chase noise.
        for degree in range(2, math.isqrt(2 * most) + 1):
            for inputs in range(1, min(degree, len(counts)) + 1):
                room = max(most - len(terms), 0)
                found = list(islice(_terms(counts, degree, inputs), room + 1))
                if len(found) > room:
                    break
                terms += found
        return cls(space, extremes(x), tuple(terms))

    @cached_property
    def degrees(self) -> np.ndarray:
        """Terms by inputs. A level counts as degree 1."""
        degrees, counts = np.zeros((len(self.terms), len(self.space))), self.space.level_counts
        for row, term in zip(degrees, self.terms, strict=True):
            for at, index in term:
                row[at] = 1 if counts[at] else index
        return degrees

    @property
    def names(self) -> list[str]:
        inputs = list(self.space.items())

        def factor(at: int, index: int) -> str:
            name, kind = inputs[at]
            return f"{name}[{kind.levels[index]}]" if isinstance(kind, Categorical) else f"P{index}({name})"

        return ["*".join(factor(*each) for each in term) for term in self.terms]

    def design(self, x: np.ndarray) -> np.ndarray:
        """Points by terms."""
        (lower, upper), highest, tables = self.box, int(self.degrees.max()), []
        centred = np.clip((2 * x - lower - upper) / np.where(upper > lower, upper - lower, 1), -1, 1)
        for at, count in enumerate(self.space.level_counts):
            if count:
                tables.append(np.sqrt(count) * ((x[:, [at]] == np.arange(count)) - 1 / count))
            else:
                norms = np.sqrt(2 * np.arange(highest + 1) + 1)
                tables.append(norms * legendre.legvander(centred[:, at], highest))
        design = np.ones((len(x), len(self.terms)), order="F")
        for column, term in zip(design.T, self.terms, strict=True):
            for at, index in term:
                column *= tables[at][:, index]
        return design


def _terms(level_counts: list[int], degree: int, inputs: int) -> Iterator[Term]:
    """Those of one total degree in so many inputs."""
    for cuts in combinations(range(1, degree), inputs - 1):
        shares = np.diff([0, *cuts, degree]).tolist()
        for chosen in combinations(range(len(level_counts)), inputs):
            indices = [
                range(level_counts[at] * (share == 1)) if level_counts[at] else [share]
                for at, share in zip(chosen, shares, strict=True)
            ]
            yield from (tuple(zip(chosen, each, strict=True)) for each in product(*indices))


@dataclass(frozen=True, eq=False)
class NoiseFactor:
    """What multiplies the nugget at each point."""

    basis: NoiseBasis
    coefficients: np.ndarray
    at_runs: np.ndarray  # its values at the runs' distinct points

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Within the range that it has over the runs, since an exponential extrapolates wildly."""
        ends = np.log([self.at_runs.min(), self.at_runs.max()])
        return np.exp(np.clip(self.basis.design(x) @ self.coefficients, *ends))
