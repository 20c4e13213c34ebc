"""Regressors that are products of Legendre polynomials, and so nearly uncorrelated on an even design."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import legvander

from lightemu.inputs.basis import Basis, Column
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.space import Space
from lightemu.inputs.terms import INTERCEPT, quote_name


def factor_table(encoded: np.ndarray, level_count: int, highest: int) -> np.ndarray:
    """One input's factors up to `highest`, by values: ones, then Legendre polynomials or levels' dummies.

    Beyond the input's range each polynomial goes on straight, since a high degree would explode there.
    """
    orders = np.arange(highest + 1)[:, None]
    if level_count:
        return ((encoded == orders) | (orders == 0)).astype(float)
    inside = np.clip(2 * encoded - 1, -1, 1)
    table = legvander(inside, highest).T
    return table * (1 + orders * (orders + 1) / 2 * np.abs(2 * encoded - 1 - inside))


@dataclass(frozen=True, eq=False)
class LegendreBasis(Basis):
    """`orders` is regressors by inputs: a continuous input's degree, or a level's code. Row 0 is all zero."""

    orders: np.ndarray

    @classmethod
    def of(cls, space: Space, orders: np.ndarray) -> "LegendreBasis":
        return cls(space, (), orders)

    def __len__(self) -> int:
        return len(self.orders)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        counts = self.space.level_counts
        return tuple(
            tuple(
                factor
                for at, order in enumerate(row)
                if order
                for factor in ([(at, order)] if counts[at] else [(at, 0)] * order)
            )
            for row in self.orders.tolist()
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        def factors(row: np.ndarray) -> list[str]:
            return [
                f"{quote_name(name)}[{kind.levels[order]}]"
                if isinstance(kind, Categorical)
                else f"P{order}({name})"
                for (name, kind), order in zip(self.space.items(), row, strict=True)
                if order
            ]

        return tuple(":".join(factors(row)) or INTERCEPT for row in self.orders)

    @property
    def key(self) -> bytes:
        return b"legendre"

    def along(self, column: Column, position: int, encoded: np.ndarray) -> np.ndarray:
        order = sum(code or 1 for at, code in column if at == position)
        return factor_table(encoded, self.space.level_counts[position], order)[order]

    def design(self, x: np.ndarray) -> np.ndarray:
        design = np.ones((len(self), len(x)))
        for at in np.flatnonzero(self.orders.any(axis=0)):
            orders, rows = self.orders[:, at], np.flatnonzero(self.orders[:, at])
            design[rows] *= factor_table(x[:, at], self.space.level_counts[at], orders.max())[orders[rows]]
        return design.T

    @cached_property
    def to_user_units(self) -> np.ndarray:
        """The coefficients stay those of these regressors."""
        return np.eye(len(self))
