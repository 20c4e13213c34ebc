"""The censored regressions of a model space, under Zellner's g-prior.

The intercept and log σ are flat, and the centred columns H of a model have β ~ N(0, gσ²(H′H)⁻¹).
The "paper" prior takes the intercept into H, uncentred. Outputs are independent, and each has its own g.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inference.censored.prior import noise_floor
from lightemu.inference.censored.regression import CensoredData
from lightemu.inference.search.g_priors import NODES_PER_UNIT, g_prior
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inference.search.projection import NEARLY_ALIASED, condensed
from lightemu.numerics.linalg import squared_norms, triangular_factor


@dataclass(frozen=True, eq=False)
class CensoredSpace:
    models: ModelSpace
    outputs: list[CensoredData]  # each holds every candidate's columns as its x
    flat_count: int  # 1 if the intercept is flat
    g: np.ndarray  # the values that g may take
    log_weights: np.ndarray  # their prior probabilities
    triangle: np.ndarray  # its cross product is that of all the columns

    @classmethod
    def of(
        cls, models: ModelSpace, x: np.ndarray, y: np.ndarray, side: np.ndarray, g: str | float
    ) -> "CensoredSpace":
        """`y` and `side` are runs by outputs, as `CensoredData` holds them."""
        design, flat = models.basis.design(x), g != "paper"
        lengths = np.sqrt(squared_norms(design))
        if flat:
            design[:, 1:] -= design[:, 1:].mean(axis=0)
            y = y - y.mean(axis=0)
        design /= np.where(lengths > 0, lengths, 1)
        outputs = [CensoredData(design, np.asarray, *each) for each in zip(y.T, side.T, strict=True)]
        # Nodes about one sd of log g apart are enough.
        stride = math.ceil(NODES_PER_UNIT / math.sqrt(4 + design.shape[1] / 2))
        values, _, log_weights = g_prior(g, len(x), 1).nodes[::stride].T
        log_weights = log_weights - np.logaddexp.reduce(log_weights)
        return cls(models, outputs, int(flat), values, log_weights, condensed(design))

    @cached_property
    def floors(self) -> list[float]:
        """For each output, the root of the prior's S. It keeps the evidence for an exact fit finite."""
        return [noise_floor(data) for data in self.outputs]

    def columns_of(self, included: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.models.columns_of(included))

    def root(self, columns: np.ndarray) -> np.ndarray | None:
        """The triangular factor of these columns, or None if they are aliased."""
        root = triangular_factor(self.triangle[:, columns])
        return root if (np.abs(root.diagonal()) > NEARLY_ALIASED).all() else None
