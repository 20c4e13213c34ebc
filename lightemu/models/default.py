"""What `le.fit` does."""

from lightemu.inputs.columns import Table
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.models.base import Fit
from lightemu.models.gaussian_process import GaussianProcess


def fit(X: Table, Y: Table, *, space: Space | None = None, seed: Seed = None) -> Fit:
    """Fit the default emulator, a Gaussian process, to runs with inputs X and outputs Y."""
    return GaussianProcess().fit(X, Y, space=space, seed=seed)
