"""Any emulator as a scikit-learn regressor. Importing this imports scikit-learn."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from lightemu.inputs.columns import Table
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.emulator import Emulator


class SklearnRegressor(RegressorMixin, BaseEstimator):
    """For `Pipeline`, `cross_val_score` and the like. Without `emulator`, it fits as `le.fit` does.

    After fitting, `fit_` is the ordinary lightemu fit.
    """

    def __init__(self, emulator: Emulator | None = None, space: Space | None = None, seed: Seed = 0) -> None:
        self.emulator, self.space, self.seed = emulator, space, seed

    def fit(self, X: Table, y: Table) -> "SklearnRegressor":
        # scikit-learn pairs rows by position, and its transformers may renumber those of X.
        labelled = isinstance(X, pd.DataFrame) and hasattr(y, "set_axis") and len(y) == len(X)
        outputs = y.set_axis(X.index) if labelled else y
        self.fit_ = (self.emulator or DefaultEmulator()).fit(X, outputs, space=self.space, seed=self.seed)
        self.n_features_in_ = len(self.fit_.runs.columns)
        self.is_flat_ = np.ndim(y) == 1
        return self

    def predict(self, X: Table, return_std: bool = False) -> Any:
        """The mean, shaped as `y` was. `return_std` adds the sd, as in scikit-learn's own regressors."""
        check_is_fitted(self)
        prediction = self.fit_.predict(X)
        mean, sd = (table.to_numpy(copy=True) for table in (prediction.mean, prediction.sd))
        if self.is_flat_:
            mean, sd = mean[:, 0], sd[:, 0]
        return (mean, sd) if return_std else mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.categorical = tags.input_tags.string = True
        return tags
