"""Any emulator as a scikit-learn regressor. Importing this imports scikit-learn."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from lightemu.errors import InputError, listing
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.containers import tabulate
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.emulator import Emulator

OPTION = "emulator__"


class SklearnRegressor(RegressorMixin, BaseEstimator):
    """An emulator for `Pipeline`, `cross_val_score`, `GridSearchCV` and the like.

    Parameters
    ----------
    emulator : Emulator, optional
        Its options are parameters too, as in `emulator__kernel`. By default, that of `le.fit`.
    space : Space, optional
        By default it is read off X.
    seed : int, Generator or None
        For the emulator's random choices.

    Attributes
    ----------
    fit_ : Fit
        The ordinary lightemu fit.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : numpy.ndarray
        Their names. It is set only if X has names that are all text.
    """

    def __init__(self, emulator: Emulator | None = None, space: Space | None = None, seed: Seed = 0) -> None:
        self.emulator, self.space, self.seed = emulator, space, seed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name.

        Parameters
        ----------
        deep : bool
            Whether to add the emulator's options.

        Returns
        -------
        dict
        """
        options = self._options() if deep else {}
        return super().get_params(deep=False) | {OPTION + name: value for name, value in options.items()}

    def set_params(self, **params: Any) -> "SklearnRegressor":
        """Change parameters. An emulator is immutable, so new options replace it with a copy.

        Parameters
        ----------
        **params
            Any of `get_params()`. Options apply to an `emulator` that is given with them.

        Returns
        -------
        SklearnRegressor
            This regressor.
        """
        options = {
            key.removeprefix(OPTION): params.pop(key) for key in list(params) if key.startswith(OPTION)
        }
        super().set_params(**params)
        known = self._options()
        if unknown := [name for name in options if name not in known]:
            raise InputError(
                f"{type(self._emulator()).__name__} has no option {listing(unknown)}, only "
                f"{listing(known, 20)}. Give an emulator that has it, such as GaussianProcess()."
            )
        if changed := {name: value for name, value in options.items() if value is not known[name]}:
            self.emulator = replace(self._emulator(), **changed)
        return self

    def fit(self, X: Table, y: Table) -> "SklearnRegressor":
        """Fit the emulator.

        Parameters
        ----------
        X : table or sparse matrix
            Runs by inputs.
        y : table
            Runs by outputs, paired with X by position.

        Returns
        -------
        SklearnRegressor
            This regressor.
        """
        if not isinstance(self._emulator(), Emulator):
            raise InputError(f"emulator is {self.emulator!r}; give one such as GaussianProcess(), or None.")
        if y is None:
            raise InputError("An emulator requires y to be passed, but the target y is None.")
        X, y = _dense(X), _dense(y)
        inputs = as_frame(X, "x", None if self.space is None else list(self.space))
        outputs = as_frame(y, "y", runs=len(inputs))
        # scikit-learn pairs rows by position, and its transformers may renumber those of X.
        outputs = outputs.set_axis(inputs.index) if len(outputs) == len(inputs) else outputs
        self.fit_ = self._emulator().fit(inputs, outputs, space=self.space, seed=self.seed)
        self.n_features_in_ = inputs.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(label, str) for label in tabulate(X)[0].columns):
            self.feature_names_in_ = inputs.columns.to_numpy(dtype=object, copy=True)
        self.is_flat_ = outputs.shape[1] == 1 and np.asarray(y, dtype=object).ndim == 1
        return self

    def predict(self, X: Table, return_std: bool = False) -> Any:
        """Predict at new points.

        Parameters
        ----------
        X : table or sparse matrix
            Points by inputs. Named columns are matched by name.
        return_std : bool
            Whether to add the sd, as scikit-learn's own regressors do.

        Returns
        -------
        numpy.ndarray, or a pair of them
            The mean, shaped as `y` was, and the sd if it is asked for.
        """
        check_is_fitted(self)
        prediction = self.fit_.predict(_dense(X))
        mean = self._shaped(prediction.mean)
        return (mean, self._shaped(prediction.sd)) if return_std else mean

    def _shaped(self, table: pd.DataFrame) -> np.ndarray:
        values = table.to_numpy(copy=True)
        return values[:, 0] if self.is_flat_ else values

    def _emulator(self) -> Emulator:
        return DefaultEmulator() if self.emulator is None else self.emulator

    def _options(self) -> dict[str, Any]:
        emulator = self._emulator()
        # scikit-learn leaves it to `fit` to refuse a parameter of the wrong type.
        options = fields(emulator) if isinstance(emulator, Emulator) else ()
        return {option.name: getattr(emulator, option.name) for option in options if option.init}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags


def _dense(table: Table) -> Table:
    return table.toarray() if sparse.issparse(table) else table
