"""The ANOVA kernel, which learns how far the inputs act on their own (Durrande and others, 2013)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from lightemu.kernels.kernel import Separable
from lightemu.kernels.pairs import add_partial_gradients, correlate_partly
from lightemu.kernels.parameters import Normal, Parameter, Values
from lightemu.kernels.stationary import FAMILIES, OverContinuous

SHARE_PRIOR = Normal(0.0, 3.0, reach=12.0)  # on the log odds


@dataclass(frozen=True, repr=False)
class Anova(OverContinuous, Separable, tag="anova-kernel"):
    """The product over the inputs of 1 − w + w·c, where c is an input's correlation and w its share.

    With small shares it is nearly `Additive`, and with shares of 1 it is `Product`. The parameter `share`
    holds the log odds of each w. Categorical inputs multiply it as they do a `Product`.

    Parameters
    ----------
    family, inputs, power
        As for `Product`.

    Examples
    --------
    >>> Anova("gaussian")
    Anova('gaussian')
    """

    @cached_property
    def parameters(self) -> list[Parameter]:
        r, *warps = super().parameters
        # An input's share damps its correlation's fall, so its r starts higher.
        r = replace(r, starts=[3 * start for start in r.starts])
        return [r, *warps, Parameter("share", self.names, SHARE_PRIOR, [-1.0, -3.0])]

    def _partly(self, values: Values, placed: np.ndarray, others: np.ndarray) -> np.ndarray:
        out, shares = np.empty((placed.shape[1], others.shape[1])), expit(values["share"])
        family, scratch = FAMILIES[self.family][0], np.empty(others.shape[1])
        correlate_partly(family, self._power, placed, others, shares, others is placed, out, scratch)
        return out

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self._partly(values, self._placed(values, x)[0], self._placed(values, others)[0])

    def among(self, values: Values, x: np.ndarray) -> np.ndarray:
        placed = self._placed(values, x)[0]
        return self._partly(values, placed, placed).T

    def along(self, values: Values, axis: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        share = expit(values["share"][axis])
        return 1 - share + share * self._along_continuous(values, axis, x, others)

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        (placed, by_warp), shares = self._placed(values, x), expit(values["share"])
        by_coordinate, by_share = np.zeros(placed.shape), np.zeros(len(shares))
        family, rows = FAMILIES[self.family][0], np.ascontiguousarray(weights.T)
        scratch = np.empty((len(placed) + 1, len(x)))
        add_partial_gradients(family, self._power, placed, shares, rows, by_coordinate, by_share, scratch)
        return self._chained(by_coordinate, placed, by_warp) | {"share": by_share * shares * (1 - shares)}
