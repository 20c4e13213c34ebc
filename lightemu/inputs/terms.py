"""Polynomial terms and their names."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, groupby
from typing import cast

import numpy as np

from lightemu.errors import InputError, listing, require_choice, require_count
from lightemu.inputs.space import Space

# The positions of the inputs that are multiplied, in order: (0, 0, 2) is x₀²·x₂.
type Term = tuple[int, ...]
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


def quote_name(name: str) -> str:
    return f"`{name}`" if re.search(r"[:^\[]", name) or name == INTERCEPT else name


def product_name(factors: Iterable[str]) -> str:
    powers = [(name, len(list(repeats))) for name, repeats in groupby(factors)]
    return ":".join(name if power == 1 else f"{name}^{power}" for name, power in powers) or INTERCEPT


def term_names(terms: Iterable[Term], space: Space) -> tuple[str, ...]:
    """Names that parse back, even beside an input whose own name looks like a term."""
    inputs = list(space)
    plain = all(name.isidentifier() for name in inputs)

    def name(term: Term) -> str:
        usual = product_name(quote_name(inputs[position]) for position in term)
        if plain or not term or _parse(usual, inputs) == term:
            return usual
        return product_name(f"`{inputs[position]}`" for position in term)

    return tuple(map(name, terms))


def without(term: Term, position: int) -> Term:
    """The term with one power of an input taken out."""
    at = term.index(position)
    return term[:at] + term[at + 1 :]
