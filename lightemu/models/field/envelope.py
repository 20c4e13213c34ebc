"""The most that the training runs reach in each part of a field."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lightemu.inputs.basis import Basis
from lightemu.inputs.fields import FieldRuns
from lightemu.models.field.cells import CellLayout
from lightemu.storage.stored import Stored

# "Nearby" widens until it takes in this many runs, so that their largest value means something.
FEWEST_NEARBY_RUNS = 30


@dataclass(frozen=True, eq=False)
class Envelope(Stored, tag="envelope"):
    """A run's size times the largest share of its size that any run has nearby.

    The size is the field's total, as a log-linear function of the inputs, so it can grow beyond the runs'.
    """

    layout: CellLayout
    size_coefficients: np.ndarray
    shares: np.ndarray  # for each of the layout's patches

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        size = np.exp(_size_basis(self.layout).design(rows) @ self.size_coefficients)
        return size * self.shares[self.layout.patches(rows)]


def _size_basis(layout: CellLayout) -> Basis:
    return Basis(layout.space, tuple((position,) for position in range(len(layout.shaping))))


def find_envelope(layout: CellLayout, data: FieldRuns) -> Envelope:
    design, totals = _size_basis(layout).design(data.x[:, data.shaping]), data.y.sum(axis=1)
    coefficients = np.linalg.lstsq(design[totals > 0], np.log(totals[totals > 0]))[0]
    shape = layout.patch_shape
    peaks = np.full((len(data), np.prod(shape)), -1.0)
    for peak, size, (rows, values) in zip(
        peaks, np.exp(design @ coefficients), layout.by_run(data), strict=True
    ):
        np.maximum.at(peak, layout.patches(rows), values / size)
    peaks, shares = peaks.reshape(-1, *shape), np.full(shape, np.nan)
    for _ in range(shape[0]):
        peaks = ndimage.maximum_filter(peaks, (1, *[3] * len(shape)))
        settled = np.isnan(shares) & ((peaks >= 0).sum(axis=0) >= min(FEWEST_NEARBY_RUNS, len(data)))
        shares[settled] = peaks.max(axis=0)[settled]
    return Envelope(layout, coefficients, np.nan_to_num(shares.ravel(), nan=peaks.max()))
