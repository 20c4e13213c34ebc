"""Any fit, made to transformed outputs and predicting the original ones."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals
from lightemu.inputs.columns import Table
from lightemu.inputs.runs import Runs
from lightemu.models.fit import Fit
from lightemu.models.prediction import Prediction
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.transforms import TRANSFORMS, Transform, Transformed, TransformedMarginals

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False, repr=False)
class TransformedFit(Fit):
    """The model, the draws, the coefficients and all that is particular to `latent` are on its scale."""

    latent: Fit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "latent":
            raise AttributeError(name)
        return getattr(self.latent, name)

    @property
    def _transform(self) -> Transform:
        return TRANSFORMS[self.emulator.transform]

    def _around(self, latent: Fit) -> "TransformedFit":
        return replace(self, latent=latent, trace=latent.trace)

    def predict(self, X: Table, *given: Any, **options: Any) -> Prediction:
        prediction = self.latent.predict(X, *given, **options)
        return replace(prediction, predictive=Transformed(prediction.predictive, self._transform))

    def plug_in(self, estimate: str = "mode") -> Fit:
        return self._around(self.latent.plug_in(estimate))

    def refit(self, runs: Runs, rng: np.random.Generator) -> Fit:
        return self.emulator.wrap(runs, self.latent.refit(self.emulator.modelled(runs), rng))

    @property
    def input_inclusion(self) -> pd.Series | None:
        return self.latent.input_inclusion

    def leave_one_out(self) -> Marginals | None:
        latent = self.latent.leave_one_out()
        return latent and TransformedMarginals(latent, self._transform)

    def held_out(self) -> tuple[np.ndarray, Marginals] | None:
        found = self.latent.held_out()
        return found and (found[0], TransformedMarginals(found[1], self._transform))

    def _predictive(self) -> Predictive:
        return Transformed(self.latent.predictive, self._transform)

    def _declare(self) -> "pm.Model":
        return self.latent.model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Fit:
        return self._around(self.latent._sample(draws, chains, rng))

    def log_likelihood(self, side: np.ndarray | None = None) -> Any:
        """On the outputs' own scale, where the square root gives zero a chance of its own."""
        if "Y" not in self.trace.children.get("observed_data", ()):
            return None
        y = self._transform.inverse(self.trace["observed_data"]["Y"].values)
        lowest = y <= self._transform.lowest
        with np.errstate(divide="ignore"):
            jacobian = np.where(lowest, 0, self._transform.log_slope(y)).sum(axis=1)
        return self.latent.log_likelihood(-lowest.astype(int)) + jacobian

    def _describe(self) -> list[str]:
        return [*self.latent._describe(), f"Fitted to the {self.emulator.transform} of the outputs"]
