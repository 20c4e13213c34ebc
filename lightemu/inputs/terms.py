"""Polynomial terms: their names, and the columns of regressors that they stand for."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, groupby, product
from typing import cast

import numpy as np

from lightemu.errors import InputError, listing, require_choice, require_count
from lightemu.inputs.space import Categorical, Continuous, Space

# The positions of the inputs that are multiplied, in order: (0, 0, 2) is x₀²·x₂.
type Term = tuple[int, ...]
# The same with a level code beside each position, 0 for a continuous input.
type Column = tuple[tuple[int, int], ...]
type Terms = str | int | Sequence[str]

DEGREES = {"constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}
INTERCEPT = "Intercept"
MOST_TERMS = 100_000


def check_terms(terms: Terms) -> Terms:
    """The request in an immutable form, checked as far as it can be without a space."""
    if isinstance(terms, str):
        require_choice("The polynomial (unless it is a degree or a list of terms)", terms, DEGREES)
        return terms
    if isinstance(terms, set | frozenset):
        return tuple(sorted(map(str, terms)))  # A set's order differs between processes.
    if isinstance(terms, Iterable) and np.iterable(terms):
        return tuple(str(term) for term in terms)
    require_count("The polynomial's degree", terms, least=0)
    return int(cast(int, terms))


def resolve_terms(
    terms: Terms, space: Space, ignored: Iterable[str] = (), value_counts: Sequence[int] | None = None
) -> tuple[Term, ...]:
    """The terms of a degree or of a list of names. Those with an ignored input are dropped.

    A degree leaves out the powers that an input's count of distinct values cannot support.
    """
    if isinstance(terms, str | int):
        every = _all_terms(DEGREES[terms] if isinstance(terms, str) else terms, space)
        if value_counts is None:
            return every
        return tuple(term for term in every if all(term.count(at) < value_counts[at] for at in term))
    names = [*space, *ignored]
    parsed = {text: _parse(text, names) for text in terms if text != INTERCEPT or text in names}
    kept = {text: term for text, term in parsed.items() if max(term) < len(space)}
    for text, term in kept.items():
        if _squares_a_factor(term, space.level_counts):
            raise InputError(f"Term {text!r} raises a categorical input to a power. Drop the power.")
    return tuple(dict.fromkeys(kept.values()))


def _all_terms(degree: int, space: Space) -> tuple[Term, ...]:
    if math.comb(len(space) + degree, degree) > MOST_TERMS:
        raise InputError(
            f"Degree {degree} in {len(space)} inputs gives over {MOST_TERMS:,} terms. "
            "Lower the degree or list the terms by name."
        )
    levels = space.level_counts
    return tuple(
        term
        for order in range(1, degree + 1)
        for term in combinations_with_replacement(range(len(space)), order)
        if not _squares_a_factor(term, levels)
    )


def _squares_a_factor(term: Term, level_counts: np.ndarray) -> bool:
    return any(level_counts[position] and term.count(position) > 1 for position in term)


def _parse(text: str, names: Sequence[str]) -> Term:
    if text in names:
        return (names.index(text),)
    spellings = {
        spelling: position for position, name in enumerate(names) for spelling in (name, f"`{name}`")
    }
    any_name = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    factor = re.compile(rf"\s*({any_name})(?:\s*\^\s*([1-9]\d?))?\s*(?::(?=.)|$)")
    term: list[int] = []
    start = 0
    while start < len(text) or not term:
        match = factor.match(text, start)
        if match is None:
            raise InputError(
                f"Term {text!r} is not made of the inputs {listing(names, 20)}. "
                "Write terms as 'a', 'a:b' or 'a^2'."
            )
        term += [spellings[match[1]]] * int(match[2] or 1)
        start = match.end()
    return tuple(sorted(term))


def _quote(name: str) -> str:
    return f"`{name}`" if re.search(r"[:^\[]", name) or name == INTERCEPT else name


def _product_name(factors: Iterable[str]) -> str:
    powers = [(name, len(list(repeats))) for name, repeats in groupby(factors)]
    return ":".join(name if power == 1 else f"{name}^{power}" for name, power in powers) or INTERCEPT


def term_names(terms: Iterable[Term], space: Space) -> tuple[str, ...]:
    """Names that parse back, even beside an input whose own name looks like a term."""
    inputs = list(space)
    plain = all(name.isidentifier() for name in inputs)

    def name(term: Term) -> str:
        usual = _product_name(_quote(inputs[position]) for position in term)
        if plain or not term or _parse(usual, inputs) == term:
            return usual
        return _product_name(f"`{inputs[position]}`" for position in term)

    return tuple(map(name, terms))


def without(term: Term, position: int) -> Term:
    """The term with one power of an input taken out."""
    at = term.index(position)
    return term[:at] + term[at + 1 :]


@dataclass(frozen=True, eq=False)
class Basis:
    """The regressors h(x): an intercept, then the columns of each term.

    Continuous inputs are centred and scaled to [-1, 1], which keeps the columns well conditioned.
    """

    space: Space
    terms: tuple[Term, ...]

    def __len__(self) -> int:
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
                return f"{_quote(name)}[{kind.levels[code]}]"
            return f"log({name})" if kind.log else _quote(name)

        return tuple(_product_name(factor_name(*factor) for factor in column) for column in self.columns)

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
        """H: points by columns."""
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
