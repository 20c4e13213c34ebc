"""Distributions of blocks of values, laid out together as points by outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, normal_scores


class Patch(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    marginals: Marginals

    def of(self, values: np.ndarray) -> np.ndarray:
        return values[np.ix_(self.rows, self.columns)]


@dataclass(frozen=True, eq=False)
class Patchwork(Marginals):
    """A value in no patch has no distribution, and gives NaN."""

    patches: Sequence[Patch]
    size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    def _laid_out(self, values: Sequence[Any], elsewhere: Any = np.nan) -> np.ndarray:
        result = np.full(self.size, elsewhere)
        for patch, own in zip(self.patches, values, strict=True):
            result[np.ix_(patch.rows, patch.columns)] = own
        return result

    def _each(self, measure: Callable[[Marginals], Any]) -> np.ndarray:
        return self._laid_out([measure(patch.marginals) for patch in self.patches])

    def _at(self, y: np.ndarray, measure: Callable[[Marginals, np.ndarray], Any]) -> list[Any]:
        y = np.broadcast_to(y, self.size)
        return [measure(patch.marginals, patch.of(y)) for patch in self.patches]

    @cached_property
    def mean(self) -> np.ndarray:
        return self._each(lambda each: each.mean)

    @property
    def sd(self) -> np.ndarray:
        return self._each(lambda each: each.sd)

    @property
    def latent_mean(self) -> np.ndarray:
        return self._each(lambda each: each.latent_mean)

    @property
    def variance_between(self) -> np.ndarray:
        return self._each(lambda each: each.variance_between)

    @property
    def share_between(self) -> np.ndarray:
        return self._each(lambda each: each.share_between)

    @property
    def discrete(self) -> bool:
        return any(patch.marginals.discrete for patch in self.patches)

    def quantile(self, probability: float) -> np.ndarray:
        return self._each(lambda each: each.quantile(probability))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._laid_out(self._at(y, lambda each, own: each.cdf(own)))

    def tail_probability(self, y: np.ndarray, side: int) -> np.ndarray:
        return self._laid_out(self._at(y, lambda each, own: each.tail_probability(own, side)))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._laid_out(self._at(y, lambda each, own: each.logpdf(own)))

    def crps(self, y: np.ndarray) -> np.ndarray:
        return self._laid_out(self._at(y, lambda each, own: each.crps(own)))

    def qq_residuals(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Normal scores, unless the patches have the same degrees of freedom."""
        found = self._at(y, lambda each, own: each.qq_residuals(own))
        if len({df for _, df in found}) == 1:
            return self._laid_out([residuals for residuals, _ in found]), found[0][1]
        scores = [normal_scores(special.stdtr(df, -np.abs(each)), np.sign(each)) for each, df in found]
        return self._laid_out(scores), np.inf

    def require_possible(self, y: np.ndarray, outputs: Sequence[str], labels: Any) -> None:
        for patch in self.patches:
            patch.marginals.require_possible(
                y[:, patch.columns], [outputs[at] for at in patch.columns], labels
            )

    @cached_property
    def censoring(self) -> tuple[np.ndarray, np.ndarray] | None:
        if all(patch.marginals.censoring is None for patch in self.patches):
            return None
        below, above = zip(*(patch.marginals.censoring or (0.0, 0.0) for patch in self.patches), strict=True)
        return self._laid_out(below), self._laid_out(above)

    def censored(self, y: np.ndarray) -> np.ndarray:
        return self._laid_out(self._at(y, lambda each, own: each.censored(own)), False)

    def recorded(self, y: np.ndarray) -> np.ndarray:
        """`y` may hold any runs, such as the training runs."""
        result = y.copy()
        for patch in self.patches:
            result[:, patch.columns] = patch.marginals.recorded(result[:, patch.columns])
        return result
