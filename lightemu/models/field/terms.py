"""Growing a polynomial for a Tobit emulator, by score tests on a sample of cells."""

import numpy as np

from lightemu.inputs.basis import Basis
from lightemu.inputs.kinds import Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Term, without

HIGHEST_DEGREE = 6
ALIASED = 1e-6  # the share of a column's sum of squares that must be new


def first_terms(runs: Runs, coordinates: int) -> tuple[Term, ...]:
    """Linear in the inputs, and quadratic in the coordinates, which come last: the least that has a peak."""
    first = len(runs.space) - coordinates
    return tuple(term for term in runs.resolve(2) if len(term) == 1 or term[0] >= first)


def next_terms(space: Space, terms: tuple[Term, ...]) -> list[Term]:
    """The terms that could be added without making the fit depend on an input's zero."""
    kinds, present = list(space.values()), {(), *terms}
    # An input centred on zero, like the angle, needs no lower powers, and an even field needs no odd ones.
    centred = [
        at for at, kind in enumerate(kinds) if isinstance(kind, Continuous) and kind.lower == -kind.upper
    ]
    factors = [(at,) for at in range(len(kinds))] + [(at, at) for at in centred]
    grown = {tuple(sorted(term + factor)) for term in present for factor in factors} - present
    return sorted(
        term
        for term in grown
        if len(term) <= HIGHEST_DEGREE
        and all(at in centred or without(term, at) in present for at in term)
        and all(isinstance(kinds[at], Continuous) or term.count(at) == 1 for at in term)
    )


def grow(
    space: Space, terms: tuple[Term, ...], x: np.ndarray, gradient: np.ndarray, weight: np.ndarray, room: int
) -> tuple[Term, ...]:
    """Add up to `room` columns, taking each time the term that promises most for each of its columns."""
    candidates = next_terms(space, terms)
    basis = Basis(space, (*terms, *candidates))
    owned: dict[Term, list[int]] = {}
    for number, column in enumerate(basis.columns):
        owned.setdefault(tuple(position for position, _ in column), []).append(number)
    telling = weight > 1e-9  # Cells far below the limit say nothing.
    design = basis.design(x[telling])
    score = design.T @ gradient[telling]
    design *= np.sqrt(weight[telling])[:, None]
    information = design.T @ design
    least = ALIASED * np.diag(information)

    def absorb(term: Term) -> None:
        for column in owned[term]:
            if information[column, column] > least[column]:
                share = information[column] / information[column, column]
                score[:] -= share * score[column]
                information[:] -= np.outer(share, information[column])

    def promises(terms: list[Term]) -> np.ndarray:
        found, widths = np.zeros(len(terms)), np.array([len(owned[term]) for term in terms])
        for width in np.unique(widths[widths <= room]):
            which = np.flatnonzero(widths == width)
            columns = np.array([owned[terms[number]] for number in which])
            blocks = information[columns[:, :, None], columns[:, None]]
            new = np.linalg.eigvalsh(blocks)[:, 0] > least[columns].max(axis=1)
            scores = score[columns[new], None]
            found[which[new]] = (scores * np.linalg.solve(blocks[new], scores)).sum(axis=(1, 2)) / width
        return found

    for term in ((), *terms):
        absorb(term)
    while candidates and (gains := promises(candidates)).max() > 0:
        best = candidates.pop(int(gains.argmax()))
        absorb(best)
        terms, room = (*terms, best), room - len(owned[best])
    return terms
