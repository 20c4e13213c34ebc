"""A polynomial and its conjugate prior, checked against the runs. Every emulator starts from one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inference.conjugate.priors import ALIASED, Prior, prior_rows
from lightemu.inference.conjugate.update import FEWEST_DF, Posterior, PriorRows, update
from lightemu.inference.process.evidence import Solution
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms
from lightemu.numerics.linalg import independent_columns, squared_norms, threads_for
from lightemu.predictive.conditional import Conditional

MOST_REGRESSORS = 5_000
MOST_JOINT_OUTPUTS = 50  # beyond this, the draws of Σ would dwarf the rest of a trace
DISTINCT_SHARE = 1e-6  # of its residuals, that an output needs beyond the others' for Σ to be regular
EXACT = 1e-9  # residuals below this share of an output's spread are rounding error


class ExactFitError(InputError):
    """The runs leave no residual, so there is no posterior density."""


def require_few_regressors(basis: Basis) -> Basis:
    if len(basis) > MOST_REGRESSORS:
        raise InputError(
            f"The polynomial has {len(basis):,} coefficients, over the limit of {MOST_REGRESSORS:,}, and "
            f"would need at least {len(basis) + FEWEST_DF:,} runs. Use fewer terms or a Gaussian process."
        )
    return basis


def rounding_error(runs: Runs) -> np.ndarray:
    """For each output, the size of a residual that is as good as zero."""
    return EXACT * runs.spread + 1e-15 * np.abs(runs.centre)


@dataclass(frozen=True, eq=False)
class Trend:
    runs: Runs
    basis: Basis
    stated_prior: Prior
    joint: bool = True  # whether Σ is full or diagonal

    @classmethod
    def checked(cls, runs: Runs, terms: Terms, prior: Prior, joint: bool = True) -> "Trend":
        trend = cls(runs, Basis(runs.space, runs.resolve(terms)), prior, joint)
        require_few_regressors(trend.basis)
        # The order of Σ is known only after a first fit, so the count is checked before and after.
        trend._require_runs(trend._scaled(trend._prior_of_order(1)))
        trend._require_distinct_columns()
        trend._require_runs(trend.prior)
        return trend

    @cached_property
    def design(self) -> np.ndarray:
        return self.basis.design(self.runs.x)

    @cached_property
    def user_prior(self) -> PriorRows:
        """The prior on B in the user's units."""
        return self._prior_of_order(max(1, len(self.distinct_outputs(EXACT))) if self.joint else 1)

    @cached_property
    def prior(self) -> PriorRows:
        """The prior on the coefficients of the scaled basis, for the centred outputs."""
        return self._scaled(self.user_prior)

    @cached_property
    def regression(self) -> Posterior:
        """The posterior with independent runs."""
        return replace(self._first_fit, df=self.prior.df + len(self.runs) - self.prior.flat_count)

    @cached_property
    def _first_fit(self) -> Posterior:
        with threads_for(len(self.basis)):
            return update(self.design, self.runs.centred, self._scaled(self._prior_of_order(1)))

    @cached_property
    def unexplained_outputs(self) -> np.ndarray:
        """The outputs that the polynomial does not fit exactly."""
        return np.flatnonzero(np.sqrt(self._first_fit.scale_diagonal) > self._rounding)

    @cached_property
    def has_joint_density(self) -> bool:
        """Whether the unexplained outputs are few and distinct enough for a model to declare a full Σ."""
        return (
            len(self.unexplained_outputs) == len(self.distinct_outputs(DISTINCT_SHARE)) <= MOST_JOINT_OUTPUTS
        )

    def require_residuals(self) -> None:
        if not len(self.unexplained_outputs):
            raise ExactFitError(
                "The polynomial fits every output exactly, so there is no evidence to compute and no "
                "posterior to sample. Predict with the fit as it is."
            )

    def distinct_outputs(self, share: float) -> np.ndarray:
        """The outputs whose residuals are not, to within `share`, a combination of earlier ones'."""
        fit = self._first_fit
        return independent_columns(
            fit.scale_root, np.maximum(self._rounding, share * np.sqrt(fit.scale_diagonal))
        )

    @property
    def _rounding(self) -> np.ndarray:
        return np.sqrt(len(self.runs)) * rounding_error(self.runs)

    def conditional(self, posterior: Posterior, solution: Solution | None = None) -> Conditional:
        """With the runs as a kernel's `solution` has them, or else independent."""
        residual_df = len(self.runs) - self.prior.flat_count
        return Conditional.given(
            self.basis,
            posterior,
            self.runs.centre,
            residual_df,
            solution,
            not self.prior.has_scale,
            not self.joint,
        )

    def _prior_of_order(self, order: int) -> PriorRows:
        return prior_rows(self.stated_prior, len(self.basis), len(self.runs.outputs), order)

    def _scaled(self, prior: PriorRows) -> PriorRows:
        # A flat prior has no units, and the matrix that changes them is costly for a long polynomial.
        return (
            prior.rescaled(self.basis.to_user_units, self.runs.centre) if len(prior.precision_root) else prior
        )

    def _require_runs(self, prior: PriorRows) -> None:
        needed = prior.fewest_runs()
        if len(self.runs) < needed:
            raise InputError(
                f"A polynomial with {len(self.basis)} coefficient(s) needs at least {needed} runs "
                f"under this prior, but there are {len(self.runs)}. "
                "Add runs, use fewer terms, or give a proper prior."
            )

    def _require_distinct_columns(self) -> None:
        stacked = np.vstack([self.design, self._scaled(self._prior_of_order(1)).precision_root])
        with threads_for(len(self.basis)):
            kept = independent_columns(stacked, ALIASED * np.sqrt(squared_norms(stacked)))
        if len(kept) == len(self.basis):
            return
        if self._prior_of_order(1).flat_count == 0:  # No term can then be aliased, except by rounding.
            raise InputError(
                "The prior on the coefficients is too far from the scale of these runs to compute with. "
                "Centre inputs that lie far from zero, or bring the prior variances closer to the data's."
            )
        names = np.array(self.basis.names)
        aliased = np.setdiff1d(np.arange(len(names)), kept)
        weights = np.linalg.lstsq(stacked[:, kept], stacked[:, aliased[0]])[0]
        partners = kept[np.abs(weights) > 1e-6]
        cause = f"follows from {listing(names[partners])}" if len(partners) else "is zero in every run"
        raise InputError(
            f"Term {listing(names[aliased])} is aliased: these runs cannot tell it from the others "
            f"({listing(names[aliased[:1]])} {cause}). Drop such terms, or add runs that separate them."
        )
