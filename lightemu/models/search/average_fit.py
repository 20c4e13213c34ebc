"""What an average over polynomials keeps of its search, whatever their likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from lightemu.inference.search.model_space import ModelSpace
from lightemu.inputs.basis import Basis
from lightemu.models.fit import Fit
from lightemu.models.search.candidates import candidate_models
from lightemu.models.search.result import inclusion_table


@dataclass(frozen=True, eq=False, repr=False)
class AverageFit(Fit):
    spare_runs: ClassVar[int] = 0  # how many more runs than coefficients each polynomial needs

    included: np.ndarray  # polynomials by candidate terms
    weights: np.ndarray
    probabilities: np.ndarray  # of each term, from the whole search
    errors: np.ndarray
    most_columns: int
    enumerated: bool

    @cached_property
    def _models(self) -> ModelSpace:
        models = candidate_models(self.runs, self.emulator.terms, self.emulator, self.spare_runs)
        return replace(models, most_columns=self.most_columns)

    @cached_property
    def basis(self) -> Basis:
        """The terms that any of the polynomials holds."""
        return self._models.basis_of(self.included.any(axis=0))

    @property
    def inclusion(self) -> pd.DataFrame:
        """Each term's prior and posterior probability, with their Monte Carlo standard errors."""
        return self._inclusion.copy()

    @property
    def input_inclusion(self) -> pd.Series:
        """For each input, the posterior probability of its likeliest term."""
        pairs = list(zip(self._models.basis.terms, self.probabilities, strict=True))
        best = [max((p for term, p in pairs if at in term), default=0.0) for at in range(len(self.space))]
        return pd.Series(best, list(self.space), name="inclusion")

    @cached_property
    def _inclusion(self) -> pd.DataFrame:
        return inclusion_table(self.runs, self._models, self.probabilities, self.errors, self.enumerated, 0)

    def record_log_prior(self, source: Fit) -> None:
        """The polynomials' weights come from the runs, so they are no part of the prior."""
        super().record_log_prior(source)
        self.trace["log_prior"] = self.trace["log_prior"].to_dataset().drop_vars("polynomial")

    def _describe_terms(self) -> str:
        return f"{self.probabilities.sum():.1f} of {len(self.probabilities)} candidate terms on average"
