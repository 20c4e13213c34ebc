"""The Tobit emulator: a polynomial regression whose outputs are cut off at known limits.

To fit `Runs` that are already prepared, of any size, call `Tobit(...).fit_prepared(runs, rng)`. That gives
the mode, and its `.sample(draws, chains, rng)` the full posterior. Neither holds the whole design, nor reads
`runs.labels` when the design is large. `fit.predictive.marginals(x)` then predicts at encoded points.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.transforms import TRANSFORMS
from lightemu.errors import InputError, listing, require_choice, warn
from lightemu.inference.censored.limits import Limits
from lightemu.inference.censored.prior import require_limits
from lightemu.inference.censored.regression import log_cdf_slopes
from lightemu.inference.conjugate.priors import Prior, check_prior
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms, term_names
from lightemu.models.emulator import Plan, SampledEmulator
from lightemu.models.fit import Fit
from lightemu.models.tobit.problem import Mode, TobitProblem
from lightemu.models.trend import mode_table
from lightemu.predictive.ceiling import field_law
from lightemu.predictive.censored import CensoredLaw
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

type Limit = float | Mapping[str, float | None] | None

SAMPLERS = ("laplace", "gibbs", "nuts")


@dataclass(frozen=True)
class Tobit(SampledEmulator["TobitFit"], tag="tobit"):
    """A value at or beyond `lower` or `upper` is censored there. Outputs are independent.

    A limit is a number, None, or a mapping from output names to either, and is in the user's units.
    With `transform="log"`, `lower` is a positive detection limit, and what falls below it is predicted as 0.
    `sampler` is "laplace", "gibbs" or "nuts"; all three draw from the same posterior.
    `prior` is "weak", "paper" or a `ConjugatePrior`. Only "weak" adapts to stay proper.
    """

    terms: Terms = "quadratic"
    lower: Limit = 0.0
    upper: Limit = None
    sampler: str = "laplace"
    prior: Prior = "weak"

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", check_terms(self.terms))
        require_choice("The sampler", self.sampler, SAMPLERS)
        check_prior(self.prior)
        if self.transform is not None:
            require_choice("The transform", self.transform, TRANSFORMS)
        for name in ("lower", "upper"):
            if isinstance(limit := getattr(self, name), Mapping):
                object.__setattr__(self, name, dict(limit))
        for output in self._named_outputs or [""]:
            self._limits_of(output)

    @property
    def stated_limits(self) -> tuple[Limit, Limit]:
        return self.lower, self.upper

    @property
    def _named_outputs(self) -> list[str]:
        return [name for limit in (self.lower, self.upper) if isinstance(limit, Mapping) for name in limit]

    def _limits_of(self, output: str) -> tuple[float, float]:
        given = (each.get(output) if isinstance(each, Mapping) else each for each in (self.lower, self.upper))
        lower, upper = require_limits(*given)
        if self.transform is not None:
            transform = TRANSFORMS[self.transform]
            stated = [limit for limit in (lower, upper) if np.isfinite(limit)]
            if self.transform == "sqrt":  # It ends at zero, so whatever lies below must count as censored.
                stated.append(lower)
            with np.errstate(divide="ignore", invalid="ignore"):
                if not np.isfinite(transform.forward(np.array(stated))).all():
                    raise InputError(
                        f"The {self.transform} transform needs limits {transform.domain}, not "
                        f"{listing(stated)}. As lower, give the smallest value that matters, such as a "
                        "detection limit."
                    )
        return lower, upper

    def limits(self, outputs: tuple[str, ...]) -> Limits:
        if unknown := [name for name in self._named_outputs if name not in outputs]:
            raise InputError(
                f"There is a limit for {listing(unknown)}, but the outputs are {listing(outputs)}."
            )
        lower, upper = np.array([self._limits_of(output) for output in outputs]).T
        return Limits(lower, upper, self.transform)

    def fit_prepared(self, runs: Runs, rng: np.random.Generator) -> "TobitFit":
        """The fit at the mode. The transform is part of its law, which has exact means."""
        start = time.perf_counter()
        return self.fit_runs(runs, rng).timed(start)

    def modelled(self, runs: Runs) -> Runs:
        """The runs with their outputs cut off at the limits, then transformed."""
        limits = self.limits(runs.outputs)
        return super().modelled(replace(runs, y=np.clip(runs.y, limits.lower, limits.upper)))

    def observed(self, latent: Predictive) -> Predictive:
        return latent

    def basis(self, runs: Runs) -> Basis:
        return Basis(runs.space, runs.resolve(self.terms))

    def problem(self, runs: Runs) -> TobitProblem:
        return TobitProblem(self.modelled(runs), self.basis(runs), self.limits(runs.outputs), self.prior)

    def describe_censoring(self, runs: Runs) -> list[str]:
        limits = self.limits(runs.outputs)
        side = limits.side(runs.y)
        shares = [
            f"{(side == sign).mean():.1%} at the {name} limit"
            for name, sign, limit in (("lower", -1, limits.lower), ("upper", 1, limits.upper))
            if np.isfinite(limit).any()
        ]
        return [f"Censored: {', '.join(shares) or 'nothing'}"]

    def remedies(self, inaccurate: bool) -> list[str]:
        return ["Try more terms, or transform='log' with a detection limit as lower."]

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.terms)
        return count + FEWEST_DF, count

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "TobitFit":
        problem = self.problem(runs)
        estimates, roots = problem.modes()
        for note in problem.notes:
            warn(note)
        return TobitFit(self, runs, estimates, roots, problem.notes).remember(problem=problem)


@dataclass(frozen=True, eq=False, repr=False)
class TobitFit(Fit, tag="tobit-fit"):
    emulator: Tobit
    estimates: np.ndarray  # at the mode, for each output: the scaled basis's coefficients, then σ
    roots: np.ndarray  # for each output, root·root′ is the covariance of those
    notes: tuple[str, ...] = ()
    plugged: np.ndarray | None = field(default=None, kw_only=True)  # like `estimates`, but taken as known
    plugged_from: tuple[Any, ...] = field(default=(), kw_only=True)  # the estimate, and any draws and chains

    @cached_property
    def problem(self) -> TobitProblem:
        return self.emulator.problem(self.runs)

    @property
    def basis(self) -> Basis:
        return self.problem.basis

    @property
    def terms(self) -> tuple[str, ...]:
        return term_names(self.basis.terms, self.space)

    @property
    def mode(self) -> pd.DataFrame:
        """The mode in (B, log sigma) with standard errors: under a flat prior, maximum likelihood."""
        return mode_table(self.basis, self.outputs, [*self.basis.names, "sigma"], self.estimates, self.roots)

    def plug_in(self, estimate: str = "mode") -> "TobitFit":
        """The fit with B and sigma fixed at their posterior "mode", "median" or "mean" (that of sigma²)."""
        require_choice("The estimate", estimate, ("mode", "median", "mean"))
        if estimate == "mode":
            return replace(self, trace=None, plugged=self.estimates, plugged_from=(estimate,))
        if self.trace is None:
            raise InputError(f"The posterior {estimate} needs draws. Call fit.sample() first.")
        average = np.mean if estimate == "mean" else np.median
        posterior = self.trace["posterior"]
        coefficients = np.linalg.solve(self.basis.to_user_units, average(posterior["B"].values, axis=(0, 1)))
        plugged = np.c_[coefficients.T, np.sqrt(average(posterior["sigma"].values ** 2, axis=(0, 1)))]
        origin = (estimate, posterior.sizes["draw"], posterior.sizes["chain"])
        return replace(self, trace=None, plugged=plugged, plugged_from=origin)

    def refit(self, runs: Runs, rng: np.random.Generator) -> Fit:
        fit = super().refit(runs, rng)
        if not self.plugged_from:
            return fit
        estimate, *sizes = self.plugged_from
        return (fit.sample(sizes[0], sizes[1], rng) if sizes else fit).plug_in(estimate)

    def residuals(self, runs: Runs) -> np.ndarray:
        """Of other runs from the mode, on the modelled scale, with a censored value taken at its limit."""
        return self.emulator.modelled(runs).y - self.basis.design(runs.x) @ self.estimates[:, :-1].T

    def working_values(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        """For σ = 1: each log likelihood's derivative in the latent mean, and minus its second."""
        scores, side = (
            self.residuals(runs) / self.estimates[:, -1],
            self.emulator.limits(runs.outputs).side(runs.y),
        )
        hazard, curvature = log_cdf_slopes(-side * scores)
        return np.where(side, side * hazard, scores), np.where(side, curvature, 1.0)

    def as_field(self, ceiling: Callable[[np.ndarray], np.ndarray], widening: float = 1.0) -> Predictive:
        """For a field's cells: zero where censored, with σ widened, and on a log scale under a ceiling."""
        return field_law(self._latent(), ceiling, widening)

    def _latent(self) -> CensoredLaw:
        if self.trace is not None:
            return self.problem.traced_law(self.trace)
        point = (self.estimates if self.plugged is None else self.plugged).T[None]
        roots = np.linalg.qr(self.roots[:, :-1].mT, mode="r").mT
        return self.problem.predictive(point[:, :-1], point[:, -1], roots, self.plugged is not None)

    def _declare(self) -> "pm.Model":
        from lightemu.models.tobit.sampling import declare

        return declare(self.problem, self.estimates)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "TobitFit":
        from lightemu.models.tobit.sampling import sample

        mode = Mode(self.estimates, self.roots)
        trace = sample(self.problem, self.model, self.emulator.sampler, mode, draws, chains, rng)
        return replace(self, trace=trace, plugged=None, plugged_from=())

    def _describe(self) -> list[str]:
        lines = [
            f"Tobit emulator with {len(self.basis)} coefficient(s) for each output",
            *self.emulator.describe_censoring(self.runs),
        ]
        if self.plugged_from:
            lines.append(f"Coefficients and sigma fixed at the posterior {self.plugged_from[0]}")
        elif self.trace is None:
            lines.append("At the mode, with standard errors; not sampled")
        return [*lines, *self.notes]
