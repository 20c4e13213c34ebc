"""The polynomials that a search may visit, the prior over them, and the moves between them.

A model is a set of terms that obeys marginality: it holds a term only with all its parents,
the terms that have one power of an input taken out.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from lightemu.inputs.basis import Basis
from lightemu.inputs.terms import Term, without
from lightemu.numerics.compiled import compiled_inline

MODEL_PRIORS = ("uniform", "beta-binomial")
MOST_COUNTED_TERMS = 20  # below the highest order; counting goes through their subsets
MOVABLE, COLUMNS = range(2)


def parents_of(term: Term) -> set[Term]:
    return {without(term, position) for position in term} - {()}


def with_parents(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms and all their ancestors, each after its parents."""
    found: set[Term] = set()
    new = set(terms)
    while new:
        found |= new
        new = {parent for term in new for parent in parents_of(term)} - found
    return tuple(sorted(found, key=lambda term: (len(term), term)))


class Walk(NamedTuple):
    """One model, with the counts that make each move and its prior cheap. Compiled loops change it."""

    included: np.ndarray
    blockers: np.ndarray  # of each term: absent parents and present children, and 1 if it is forced
    movable: np.ndarray  # begins with the terms that have no blocker
    places: np.ndarray  # where each such term is in `movable`
    totals: np.ndarray  # at MOVABLE and COLUMNS
    eligible: np.ndarray  # by order: the free terms whose parents are present
    chosen: np.ndarray  # by order: the free terms that are present
    relative_starts: np.ndarray
    relatives: np.ndarray  # each term's parents and children
    orders: np.ndarray
    widths: np.ndarray
    log_factorials: np.ndarray
    penalises_size: bool
    most_columns: int


@dataclass(frozen=True, eq=False)
class ModelSpace:
    basis: Basis  # every candidate, as `with_parents` orders them
    forced: np.ndarray  # for each term, whether every model holds it
    most_columns: int  # of a model, apart from the intercept
    model_prior: str

    def __len__(self) -> int:
        return len(self.basis.terms)

    @cached_property
    def orders(self) -> np.ndarray:
        return np.array([len(term) for term in self.basis.terms])

    @cached_property
    def widths(self) -> np.ndarray:
        """How many columns each term has."""
        dummies = np.maximum(self.basis.space.level_counts - 1, 1).tolist()
        return np.array([math.prod(dummies[position] for position in term) for term in self.basis.terms])

    @cached_property
    def _links(self) -> np.ndarray:
        """Children in the first row, their parents in the second."""
        number = {term: number for number, term in enumerate(self.basis.terms)}
        pairs = [(child, number[parent]) for term, child in number.items() for parent in parents_of(term)]
        return np.array(sorted(pairs), dtype=int).reshape(-1, 2).T

    def columns_of(self, included: np.ndarray) -> np.ndarray:
        """Which columns of the basis a model holds, the intercept among them."""
        return np.r_[True, np.repeat(included, self.widths)]

    def basis_of(self, included: np.ndarray) -> Basis:
        return Basis(self.basis.space, tuple(self.basis.terms[term] for term in np.flatnonzero(included)))

    def at_most(self, models: int) -> bool:
        """Whether there are no more models than that. Large spaces are ruled out without counting."""
        widest = int(np.bincount(self.orders[~self.forced], minlength=1).max())
        return 2**widest <= models and self.count is not None and self.count <= models

    @cached_property
    def count(self) -> int | None:
        """How many models there are, large and aliased ones included; None if too many to count."""
        highest = ~self.forced & (self.orders == self.orders.max())
        lower = np.flatnonzero(~self.forced & ~highest)
        if len(lower) > MOST_COUNTED_TERMS:
            return None
        bits, needs = np.zeros((2, len(self)), dtype=np.int32)
        bits[lower] = 1 << np.arange(len(lower))
        np.bitwise_or.at(needs, self._links[0], bits[self._links[1]])
        subsets = np.zeros(1, dtype=np.int32)
        for term in lower:
            subsets = np.r_[subsets, subsets[subsets & needs[term] == needs[term]] | bits[term]]
        # Terms of the highest order have no children, so each one that is eligible doubles the count.
        eligible = np.zeros(len(subsets), dtype=int)
        for need in needs[highest]:
            eligible += subsets & need == need
        return sum(ways << power for power, ways in enumerate(np.bincount(eligible).tolist()))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent models from the beta-binomial prior, by terms. Those too large are left out."""
        children, parents = self._links
        included = np.tile(self.forced[:, None], count)
        for order in np.unique(self.orders[~self.forced]):
            terms = np.flatnonzero(~self.forced & (self.orders == order))
            eligible = np.array([included[parents[children == term]].all(axis=0) for term in terms])
            chance = rng.random(count)
            included[terms] = eligible & (rng.random(eligible.shape) < chance)
        return included.T[self.widths @ included <= self.most_columns]

    def walk(self) -> Walk:
        """A walk that stands at the forced terms."""
        (children, parents), forced, size = self._links, self.forced, len(self)
        missing = np.bincount(children[~forced[parents]], minlength=size)
        blockers = missing + np.bincount(parents[forced[children]], minlength=size) + forced
        movable = np.argsort(blockers > 0, kind="stable")
        eligible = np.bincount(self.orders[~forced & (missing == 0)], minlength=self.orders.max() + 1)
        owners = np.r_[children, parents]
        return Walk(
            included=forced.copy(),
            blockers=blockers,
            movable=movable,
            places=np.argsort(movable),
            totals=np.array([(blockers == 0).sum(), self.widths[forced].sum()]),
            eligible=eligible,
            chosen=np.zeros_like(eligible),
            relative_starts=np.r_[0, np.bincount(owners, minlength=size).cumsum()],
            relatives=np.r_[parents, children][np.argsort(owners, kind="stable")],
            orders=self.orders,
            widths=self.widths,
            log_factorials=gammaln(np.arange(size + 2) + 1.0),
            penalises_size=self.model_prior != "uniform",
            most_columns=int(self.most_columns),
        )


@compiled_inline
def can_toggle(walk: Walk, term: int) -> bool:
    fits = walk.included[term] | (walk.totals[COLUMNS] + walk.widths[term] <= walk.most_columns)
    return fits & (walk.blockers[term] == 0)


@compiled_inline
def toggle(walk: Walk, term: int) -> None:
    """Add or drop a term that has no blocker."""
    sign = -1 if walk.included[term] else 1
    walk.included[term] = sign > 0
    walk.totals[COLUMNS] += sign * walk.widths[term]
    walk.chosen[walk.orders[term]] += sign
    for link in range(walk.relative_starts[term], walk.relative_starts[term + 1]):
        relative = walk.relatives[link]
        is_child = walk.orders[relative] > walk.orders[term]
        before = walk.blockers[relative]
        walk.blockers[relative] += -sign if is_child else sign
        count = walk.totals[MOVABLE]
        if before == 0:
            last = walk.movable[count - 1]
            walk.movable[walk.places[relative]] = last
            walk.places[last] = walk.places[relative]
            walk.totals[MOVABLE] = count - 1
        elif walk.blockers[relative] == 0:
            walk.movable[count] = relative
            walk.places[relative] = count
            walk.totals[MOVABLE] = count + 1
        if is_child:
            walk.eligible[walk.orders[relative]] += walk.totals[MOVABLE] - count


@compiled_inline
def log_model_prior(walk: Walk) -> float:
    """Order by order, each of e eligible terms is present with one chance, which is uniform on [0, 1]."""
    total = 0.0
    if walk.penalises_size:
        for order in range(1, len(walk.eligible)):
            e, s = walk.eligible[order], walk.chosen[order]
            total += walk.log_factorials[s] + walk.log_factorials[e - s] - walk.log_factorials[e + 1]
    return total
