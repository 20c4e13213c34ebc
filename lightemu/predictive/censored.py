"""A process given pseudo-runs, which stand for censored ones."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.censored.process import PseudoRuns
from lightemu.predictive.conditional import Conditional

AS_IF_KNOWN = 1e12  # the square root of so many degrees of freedom that σ is fixed


@dataclass(frozen=True, eq=False)
class CensoredConditional(Conditional):
    """Of one output. It predicts as any other, and differs only in leaving runs out."""

    pseudo: PseudoRuns = field(kw_only=True)  # less the offset

    @classmethod
    def of(cls, plain: Conditional, pseudo: PseudoRuns) -> Self:
        return cls(**{each.name: getattr(plain, each.name) for each in fields(Conditional)}, pseudo=pseudo)

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT:
        """The cavities, with σ and the other sites held. A site's noise is no part of a run."""
        known = replace(self.posterior, scale_root=np.full((1, 1), AS_IF_KNOWN), df=AS_IF_KNOWN**2)
        values = self.pseudo.values[:, None] + self.offset
        # In units of σ, so that no residual is large enough to move a variance that is as good as known.
        unit = self.pseudo.sigma or 1.0
        standard = replace(self, posterior=known, weights=self.weights / unit)
        found = Conditional.leave_out(standard, x, np.zeros_like(values), groups)
        variance = np.maximum(found.scale**2 - self.pseudo.noise[:, None], 0)
        return StudentT(values + unit * found.location, self.pseudo.sigma * np.sqrt(variance), self.pseudo.df)
