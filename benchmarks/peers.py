"""The peers, set up as their own documentation suggests."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


def sklearn_gp(x: np.ndarray, y: np.ndarray, noise: bool = True) -> Any:
    """Matérn 5/2 with a range for each input."""
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), nu=2.5)
    return GaussianProcessRegressor(kernel + WhiteKernel(1e-2) if noise else kernel, normalize_y=True).fit(
        x, y
    )


def sklearn_gps(x: np.ndarray, y: np.ndarray) -> list[Any]:
    return [sklearn_gp(x, column) for column in y.T]


def sklearn_predict(models: list[Any], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, sds = zip(*(model.predict(x, return_std=True) for model in models), strict=True)
    return np.column_stack(means), np.column_stack(sds)
