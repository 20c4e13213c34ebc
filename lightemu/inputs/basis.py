"""The columns of regressors that polynomial terms stand for."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Term, product_name, quote_name, without

# The same with a level code beside each position, 0 for a continuous input.
type Column = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Basis:
    """The regressors h(x): an intercept, then the columns of each term.

    Continuous inputs are centred and scaled to [-1, 1], which keeps the columns well conditioned.
    """

    space: Space
    terms: tuple[Term, ...]

    def __len__(self) -> int:
        return self._column_count

    @cached_property
    def _column_count(self) -> int:
        # Counted without listing them, so that a model too large is refused at once.
        dummies = np.where(self.space.level_counts > 0, self.space.level_counts - 1, 1).tolist()
        return 1 + sum(math.prod(dummies[position] for position in term) for term in self.terms)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        codes = [range(1, count) if count else [0] for count in self.space.level_counts]
        return tuple(
            tuple(zip(term, levels, strict=True))
            for term in ((), *self.terms)
            for levels in product(*(codes[position] for position in term))
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        inputs = list(self.space.items())

        def factor_name(position: int, code: int) -> str:
            name, kind = inputs[position]
            if isinstance(kind, Categorical):
                return f"{quote_name(name)}[{kind.levels[code]}]"
            return f"log({name})" if kind.log else quote_name(name)

        return tuple(product_name(factor_name(*factor) for factor in column) for column in self.columns)

    @cached_property
    def origins(self) -> np.ndarray:
        """Where each encoded continuous input is measured from.

        Centring a in a:b brings in b. If the model lacks such a term, a keeps the user's own zero.
        """
        present = {(), *self.terms}
        origins = np.full(len(self.space), 0.5)
        kinds = list(self.space.values())
        for term in self.terms:
            for position in term:
                kind = kinds[position]
                if isinstance(kind, Continuous) and without(term, position) not in present:
                    origins[position] = -kind.span[0] / kind.span[1]
        return origins

    def factor_values(self, position: int, code: int, encoded: np.ndarray) -> np.ndarray:
        """One factor of a column, at encoded values of its input."""
        return (encoded == code).astype(float) if code else 2 * (encoded - self.origins[position])

    def along(self, column: Column, position: int, encoded: np.ndarray) -> np.ndarray:
        """All that a column has of one input."""
        return np.prod(
            [self.factor_values(at, code, encoded) for at, code in column if at == position], axis=0
        )

    @property
    def key(self) -> bytes:
        """The same for any two bases in which a column means the same function."""
        return self.origins.tobytes()

    @cached_property
    def _factor_table(self) -> tuple[list[tuple[int, int]], np.ndarray]:
        """The distinct factors, and for each column the rows to multiply; row 0 holds ones."""
        factors = sorted({factor for column in self.columns for factor in column})
        row = {factor: number + 1 for number, factor in enumerate(factors)}
        rows = np.zeros((len(self.columns), max(1, *map(len, self.columns))), dtype=int)
        for number, column in enumerate(self.columns):
            rows[number, : len(column)] = [row[factor] for factor in column]
        return factors, rows

    def design(self, x: np.ndarray) -> np.ndarray:
        """The design matrix H: points by regressors."""
        factors, rows = self._factor_table
        values = np.ones((len(factors) + 1, len(x)))
        for number, (position, code) in enumerate(factors):
            values[number + 1] = self.factor_values(position, code, x[:, position])
        design = values[rows[:, 0]]
        for further in rows.T[1:]:
            design *= values[further]
        return design.T

    def user_design(self, x: np.ndarray) -> np.ndarray:
        """H for coefficients in the user's units."""
        return np.linalg.solve(self.to_user_units.T, self.design(x).T).T

    @cached_property
    def to_user_units(self) -> np.ndarray:
        """G, such that G·B are the coefficients of the same polynomial in the unscaled inputs."""
        kinds = list(self.space.values())
        number = {column: number for number, column in enumerate(self.columns)}
        matrix = np.zeros((len(number), len(number)))
        for column in self.columns:
            expansion: dict[Column, float] = {(): 1.0}
            for factor in column:
                slope, constant = 1.0, 0.0
                if isinstance(kind := kinds[factor[0]], Continuous):
                    start, width = kind.span
                    slope, constant = 2 / width, -2 * (start / width + self.origins[factor[0]])
                grown = {(*part, factor): weight * slope for part, weight in expansion.items()}
                if constant:
                    for part, weight in expansion.items():
                        grown[part] = grown.get(part, 0.0) + weight * constant
                expansion = grown
            for part, weight in expansion.items():
                matrix[number[part], number[column]] = weight
        return matrix
