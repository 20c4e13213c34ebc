"""The censored regressions behind a Tobit emulator, one for each output, checked against the runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightemu.errors import InputError, listing, naming
from lightemu.inference.censored.laplace import censored_sampler
from lightemu.inference.censored.limits import Limits
from lightemu.inference.censored.prior import only_censored_inform, require_proper, weak_prior
from lightemu.inference.censored.regression import CensoredData, CensoredRegression, to_theta
from lightemu.inference.conjugate.priors import Prior, prior_rows
from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.laplace import LaplaceSampler
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.models.trend import require_few_regressors
from lightemu.predictive.censored import CensoredLaw


class Mode(NamedTuple):
    estimates: np.ndarray  # for each output: the scaled basis's coefficients, then σ
    roots: np.ndarray  # for each output, root·root′ is the covariance of those

    def scattered(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws around it, which are normal in β and log σ."""
        offsets = np.einsum("kij,dkj->dki", self.roots, rng.standard_normal((count, *self.estimates.shape)))
        drawn, sigmas = self.estimates + offsets, self.estimates[:, -1]
        drawn[..., -1] = sigmas * np.exp(offsets[..., -1] / sigmas)
        return drawn


@dataclass(frozen=True, eq=False)
class TobitProblem:
    """Each regression is on the scaled basis, with its output centred."""

    runs: Runs  # cut off at the limits, and transformed
    basis: Basis
    limits: Limits
    prior: Prior
    shared_data: list[CensoredData] | None = (
        None  # in place of its own, where a larger problem has the work done
    )

    @cached_property
    def data(self) -> list[CensoredData]:
        if self.shared_data is not None:
            return self.shared_data
        runs, found = self.runs, []
        for k, (lower, upper) in enumerate(zip(*self.limits.latent, strict=True)):
            data = CensoredData.between(runs.x, self.basis.design, runs.y[:, k], lower, upper)
            centred = data.y - runs.centre[k] if runs.varying[k] else np.zeros(len(runs))
            found.append(replace(data, y=centred))
        return found

    @cached_property
    def regressions(self) -> list[CensoredRegression]:
        require_few_regressors(self.basis)
        if hopeless := [
            output
            for output, data in zip(self.runs.outputs, self.data, strict=True)
            if not data.uncensored_count
        ]:
            raise InputError(
                f"Every value is censored for output {listing(hopeless)}, so there is nothing to fit. "
                "Check the limits, or leave each such output out."
            )
        regressions = []
        for k, data in enumerate(self.data):
            with naming(f"Output {self.runs.outputs[k]!r}"):
                regressions.append(CensoredRegression(data, self._prior_of(data, k)))
                require_proper(regressions[-1], self.basis.names)
        return regressions

    def _prior_of(self, data: CensoredData, output: int) -> PriorRows:
        if self.prior == "weak":
            return weak_prior(data, self.basis.names)
        prior = prior_rows(self.prior, len(self.basis), len(self.runs.outputs), 1)
        return prior.rescaled(self.basis.to_user_units, self.runs.centre).for_outputs(np.array([output]))

    @cached_property
    def loose_terms(self) -> list[list[str]]:
        """For each output, the regressors that its uncensored values cannot determine."""
        return [only_censored_inform(each.data, self.basis.names) for each in self.regressions]

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"For output {output!r}, only censored values inform {listing(terms, 5)}, as when a level is "
            "always censored. A wide proper prior keeps such coefficients finite, so their size means little."
            for output, terms in zip(self.runs.outputs, self.loose_terms, strict=True)
            if terms and self.prior == "weak"
        )

    @property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """(G, shift), such that G·β + shift are the coefficients in the user's units."""
        return self.basis.to_user_units, np.outer(np.eye(len(self.basis))[0], self.runs.centre)

    def predictive(
        self,
        coefficients: np.ndarray,
        sigmas: np.ndarray,
        roots: np.ndarray | None = None,
        plugged_in: bool = False,
    ) -> CensoredLaw:
        """As `CensoredLaw` takes them. The posterior needs σ > 0, but a constant is predicted exactly."""
        varying = self.runs.varying
        coefficients, sigmas = np.where(varying, coefficients, self.units[1]), np.where(varying, sigmas, 0.0)
        if roots is not None:
            roots = np.where(varying[:, None, None], roots, 0.0)
        return CensoredLaw(self.basis, self.limits, coefficients, sigmas, roots, plugged_in)

    def traced_law(self, trace: Any) -> CensoredLaw:
        coefficients, sigmas = (np.concatenate(trace["posterior"][name].values) for name in ("B", "sigma"))
        return self.predictive(np.linalg.inv(self.basis.to_user_units) @ coefficients, sigmas)

    def modes(self) -> Mode:
        """For each output, the mode of (β, σ) with the centre added back, and the root of its covariance."""
        estimates, roots = [], []
        for regression, centre in zip(self.regressions, self.runs.centre, strict=True):
            peak = regression.mode()
            estimate = np.append(peak.theta[:-1], 1.0) / peak.theta[-1]
            slopes = np.eye(len(estimate))
            slopes[:, -1] = -estimate
            roots.append(estimate[-1] * slopes @ peak.root)
            estimate[0] += centre
            estimates.append(estimate)
        return Mode(np.array(estimates), np.array(roots))

    def thetas(self, estimates: np.ndarray) -> list[np.ndarray]:
        """The inverse of `modes`."""
        centred = estimates[:, :-1] - self.units[1].T
        return [to_theta(*each) for each in zip(centred, estimates[:, -1], strict=True)]

    def samplers(
        self, rng: np.random.Generator, draws: int, estimates: np.ndarray | None = None
    ) -> list[LaplaceSampler]:
        """For so many draws of each output. The `estimates` of `modes` shorten the search for each peak."""
        starts = [None] * len(self.data) if estimates is None else self.thetas(estimates)
        return [
            censored_sampler(regression, regression.laplace(start), rng, draws, skewed=bool(loose))
            for regression, start, loose in zip(self.regressions, starts, self.loose_terms, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class TobitPolynomials:
    """Problems that differ only in their terms. Each is built when needed, since it holds its own rows."""

    whole: TobitProblem  # with the terms of them all, which may be too many to fit
    bases: list[Basis]
    held: np.ndarray  # polynomials by the columns of the whole

    def problem(self, number: int) -> TobitProblem:
        shared = [data.restricted(np.flatnonzero(self.held[number])) for data in self.whole.data]
        return replace(self.whole, basis=self.bases[number], shared_data=shared)

    def padded(self, number: int, values: np.ndarray) -> np.ndarray:
        """The last axis holds a polynomial's coefficients and one value more. Absent ones become zero."""
        whole = np.zeros((*values.shape[:-1], self.held.shape[1] + 1))
        whole[..., np.append(self.held[number], True)] = values
        return whole
