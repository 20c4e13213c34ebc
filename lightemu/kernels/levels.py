"""Correlation between the levels of a categorical input, as a table of −log c.

With two levels every form is the exchangeable one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lightemu.errors import InputError, listing, require_choice
from lightemu.inputs.kinds import Categorical, Level

# A form by name, or the groups of levels for the group form.
type LevelForm = str | Sequence[Sequence[Level]]

FORMS = ("exchangeable", "multiplicative", "ordinal")


@dataclass(frozen=True, eq=False)
class LevelCorrelation:
    """−log c(a, b) = ∑ⱼ rⱼ·patterns[j, a, b]."""

    labels: tuple[str, ...]  # what follows the input's name in the name of each parameter
    patterns: np.ndarray  # parameters by levels by levels

    def exponents(self, r: np.ndarray) -> np.ndarray:
        return np.einsum("j,jab->ab", r, self.patterns)

    def derivatives(self, r: np.ndarray) -> np.ndarray:
        """The derivative of `exponents` in each log r."""
        return r[:, None, None] * self.patterns


class Ordinal(LevelCorrelation):
    """−log c(a, b) is the squared distance between scores, and √rⱼ is the gap between neighbours."""

    def exponents(self, r: np.ndarray) -> np.ndarray:
        return super().exponents(np.sqrt(r)) ** 2

    def derivatives(self, r: np.ndarray) -> np.ndarray:
        return super().exponents(np.sqrt(r)) * super().derivatives(np.sqrt(r))


def exchangeable(count: int) -> LevelCorrelation:
    """Any two levels are equally alike."""
    return LevelCorrelation(("",), 1 - np.eye(count)[None])


def check_level_form(form: LevelForm) -> LevelForm:
    """The form of the correlation between levels, checked and made immutable."""
    if isinstance(form, str) or not isinstance(form, Iterable):
        require_choice("The correlation between levels (unless it is a list of groups)", form, FORMS)
        return form
    if any(isinstance(group, str) or not isinstance(group, Iterable) for group in form):
        raise InputError(f"Give groups of levels as lists, such as [['a', 'b'], ['c']], not {form!r}.")
    return tuple(Categorical(group).levels for group in form)


def level_correlation(name: str, factor: Categorical, form: LevelForm) -> LevelCorrelation:
    count = len(factor.levels)
    differ, codes = 1 - np.eye(count), np.arange(count)
    if not isinstance(form, str):
        groups = _group_numbers(name, factor, form)
        if 1 < len(set(groups)) < count:
            apart = groups[:, None] != groups
            return LevelCorrelation(("[within]", "[between]"), np.array([differ, apart]))
    elif count > 2 and form == "multiplicative":
        involved = np.array([(codes == code)[:, None] | (codes == code) for code in codes])
        return LevelCorrelation(tuple(f"[{level}]" for level in factor.levels), involved * differ)
    elif count > 2 and form == "ordinal":
        crossed = np.array([(codes <= gap)[:, None] != (codes <= gap) for gap in codes[:-1]], dtype=float)
        return Ordinal(tuple(f"[{a} to {b}]" for a, b in pairwise(factor.levels)), crossed)
    return exchangeable(count)


def _group_numbers(name: str, factor: Categorical, groups: Sequence[Sequence[Level]]) -> np.ndarray:
    member = np.array(
        [[code in map(factor.code, group) for group in groups] for code in range(len(factor.levels))]
    )
    misplaced = [level for level, row in zip(factor.levels, member, strict=True) if row.sum() != 1]
    if misplaced:
        raise InputError(f"Level {listing(misplaced)} of input {name!r} must be in exactly one group.")
    return member.argmax(axis=1)
