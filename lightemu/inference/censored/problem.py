"""The censored regressions behind a Tobit emulator, one for each output, checked against the runs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.errors import InputError, listing, naming
from lightemu.inference.censored.laplace import censored_sampler
from lightemu.inference.censored.prior import only_censored_inform, require_proper, weak_prior
from lightemu.inference.censored.regression import (
    MOST_KEPT_VALUES,
    CensoredData,
    CensoredRegression,
    to_theta,
)
from lightemu.inference.conjugate.priors import Prior, prior_rows
from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.laplace import LaplaceSampler
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian


@dataclass(frozen=True, eq=False)
class TobitProblem:
    """Each regression is on the scaled basis, with its output centred."""

    runs: Runs  # cut off at the limits, and transformed
    basis: Basis
    likelihood: Gaussian
    prior: Prior
    shared_data: list[CensoredData] | None = None  # where a larger problem has done the work
    most_kept: int = MOST_KEPT_VALUES  # values of a design; more are built block by block

    @cached_property
    def data(self) -> list[CensoredData]:
        if self.shared_data is not None:
            return self.shared_data
        runs, found = self.runs, []
        lower, upper = self.likelihood.latent_ends
        for k, y in enumerate(runs.y.T):
            data = CensoredData.between(runs.x, self.basis.design, y, lower[..., k], upper[..., k])
            centred = data.y - runs.centre[k] if runs.varying[k] else np.zeros(len(runs))
            found.append(replace(data, y=centred, most_kept=self.most_kept))
        return found

    @cached_property
    def regressions(self) -> list[CensoredRegression]:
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

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each output, the mode of (β, log σ) with its centre added back, and a covariance root."""
        modes, roots = [], []
        for regression, centre in zip(self.regressions, self.runs.centre, strict=True):
            found = regression.mode()
            sigma = 1 / found.theta[-1]
            jacobian = sigma * np.eye(len(found.theta))
            jacobian[:, -1] = -sigma * np.append(sigma * found.theta[:-1], 1.0)
            roots.append(jacobian @ found.root)
            modes.append(np.append(sigma * found.theta[:-1], np.log(sigma)))
            modes[-1][0] += centre
        return np.array(modes), np.array(roots)

    def thetas(self, modes: np.ndarray) -> list[np.ndarray]:
        """From each output's (β, log σ) to its regression's θ."""
        centred = modes[:, :-1] - self.units[1].T
        return [to_theta(*each) for each in zip(centred, np.exp(modes[:, -1]), strict=True)]

    def samplers(
        self, rng: np.random.Generator, draws: int, modes: np.ndarray | None = None
    ) -> list[LaplaceSampler]:
        """For so many draws of each output. Known `modes` shorten the search for each proposal's centre."""
        starts = [None] * len(self.data) if modes is None else self.thetas(modes)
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
