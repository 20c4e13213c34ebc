"""The continuous ranked probability score (CRPS) of many distributions at once, by adaptive quadrature.

Let T be the tail probability on the side away from a centre c. Then

    ∫ (F − 𝟙[· ≥ y])² = |y − c| + ∫ T² − 2·∫ T between c and y

and both integrands fade with the distance from c, however far off y is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightemu.distributions.quantiles import Tail
from lightemu.numerics.blocks import blocks

type Array = np.ndarray

MOST_HALVINGS = 50
CACHED_VALUES = 50_000


def _weights(nodes: Array) -> Array:
    """Of the rule on [0, 1] that is exact for polynomials through the nodes."""
    return np.linalg.inv(np.polynomial.legendre.legvander(2 * nodes - 1, len(nodes) - 1))[0]


# Clenshaw and Curtis's rule, checked against that on every other node. Both use the ends, and see any jump.
NODES = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2
RULES = np.zeros((len(NODES), 2))
RULES[:, 0], RULES[::2, 1] = _weights(NODES), _weights(NODES[::2])


@dataclass(frozen=True, eq=False)
class ScoreIntegral:
    """Arrays have one entry for each row, on the scale of `tail`."""

    tail: Callable[[Array, int, Array], Tail]
    low: Array
    centre: Array
    high: Array
    width: Array  # nodes are even in arcsinh(distance / width), which follows a narrow centre and long tails
    tolerance: float  # of the coarser rule in each panel, as a share of the score
    discrete: bool = False
    jacobian: Callable[[Array], Array] | None = None  # of the map to the scale that is scored

    @np.errstate(all="ignore")
    def scores(self, y: Array, errors: Array) -> Array:
        """`errors` is |y − c| on the scale that is scored."""
        total, y = errors.copy(), np.where(np.isfinite(y), y, np.clip(y, self.low, self.high))
        wanted = np.flatnonzero(np.isfinite(errors) & (self.width > 0))
        for block in blocks(len(wanted), 2 * len(NODES), CACHED_VALUES):
            rows = wanted[block]
            for side, end in ((-1, self.low), (1, self.high)):
                split = np.maximum(side * (y[rows] - self.centre[rows]), 0)
                reach = np.maximum(side * (end[rows] - self.centre[rows]), split)
                total[rows] += self._one_side(side, rows, split, reach, errors[rows])
        return total

    def _one_side(self, side: int, rows: Array, split: Array, reach: Array, errors: Array) -> Array:
        """Panels are halved until the two rules agree. Their ends are distances from the centre."""
        count, total = len(rows), np.zeros(len(rows))
        owner, near, far = np.tile(np.arange(count), 2), np.r_[0 * split, split], np.r_[split, reach]
        for halvings_left in range(MOST_HALVINGS, -1, -1):
            owner, near, far = (each[near < far] for each in (owner, near, far))
            if not len(owner):
                break
            fine, coarse, middle = self._panels(side, rows[owner], near, far, far <= split[owner])
            size = errors + np.abs(total) + np.bincount(owner, np.abs(fine), count)
            halved = (np.abs(fine - coarse) > self.tolerance * size[owner]) & (halvings_left > 0)
            total += np.bincount(owner[~halved], fine[~halved], count)
            owner, middle = np.tile(owner[halved], 2), middle[halved]
            near, far = np.concatenate([near[halved], middle]), np.concatenate([middle, far[halved]])
        return total

    def _panels(self, side: int, rows: Array, near: Array, far: Array, between: Array) -> tuple[Array, ...]:
        """Each panel's integral by the fine and the coarse rule, and where to halve it."""
        width = self.width[rows]
        first, last = np.arcsinh(near / width), np.arcsinh(far / width)
        spaced = np.sinh(first[:, None] + np.outer(last - first, NODES))
        distances, weights = width[:, None] * spaced, (width * (last - first))[:, None] * np.hypot(1, spaced)
        middle, values = distances[:, len(NODES) // 2], self.centre[rows, None] + side * distances
        if self.discrete:
            # A count stands for the unit above it. A panel with few of them is summed exactly.
            few, steps = far - near <= len(NODES), np.arange(len(NODES))
            values[few] = self.centre[rows[few], None] + side * (near[few, None] + steps + 0.5)
            weights[few] = (steps < (far - near)[few, None]) / RULES[:, 0]
            middle, values = np.clip(np.round(middle), near + 1, far - 1), values - 0.5
        tails = self.tail(values.ravel(), side, np.repeat(rows, len(NODES)))[0].reshape(values.shape)
        if self.jacobian:
            weights *= self.jacobian(values)
        fine, coarse = ((tails * (tails - 2 * between[:, None]) * weights) @ RULES).T
        if self.discrete:  # An integral stands for a sum only where the terms change slowly.
            coarse = np.where(few, fine, np.where(np.hypot(width, near) < len(NODES), np.inf, coarse))
        return fine, coarse, middle
