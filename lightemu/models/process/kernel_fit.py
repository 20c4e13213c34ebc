"""What all Gaussian-process emulators share: their options, and a fit that is a plug-in or a mixture.

θ holds each log r, any warps, and the log nugget if it is estimated. Several kernels have a row each.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, require_choice, warn
from lightemu.inference.conjugate.priors import Prior, check_prior, prior_rows
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.mcmc.thinning import balanced_draws
from lightemu.inference.process.evidence import theta_draws
from lightemu.inputs.columns import Table
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.kernels.levels import check_level_form
from lightemu.kernels.stationary import FAMILIES
from lightemu.kernels.user_prior import check_r_prior
from lightemu.models.emulator import Emulator, Plan
from lightemu.models.fit import Fit
from lightemu.models.prediction import Prediction
from lightemu.predictive.mixture import Mixture
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

MIXED_DRAWS = 256  # for joint draws
BALANCED_STRIDE = (
    4  # one in this many also serves for each value's own law, whose mean is then off by 0.01 sd
)
FEWEST_RUNS_PER_PARAMETER = 4


@dataclass(frozen=True, kw_only=True)
class KernelEmulator(Emulator):
    """The options of every Gaussian process.

    `kernel` is "matern52", "matern32", "gaussian" or "power-exponential" (with exponent `power`).
    `trend` and `prior` are as `terms` and `prior` of `Lightweight`.
    `nugget` is "estimate", or the noise variance as a share of the process's; 0 interpolates.
    `levels` is "exchangeable", "multiplicative" or "ordinal", or a mapping from categorical inputs
    to one of those or to groups of levels. `r_prior` is a PyMC distribution such as `pm.Gamma.dist(2, 1)`.
    `warp` lets each continuous input matter more at one end of its range than at the other.
    """

    kernel: str = "matern52"
    trend: Terms = "constant"
    nugget: str | float = "estimate"
    prior: Prior = "weak"
    power: float = 1.9
    levels: Any = "exchangeable"
    r_prior: Any = None
    warp: bool = False

    learnt_once = "The kernel was fitted"

    def __post_init__(self) -> None:
        require_choice("The kernel", self.kernel, FAMILIES)
        check_prior(self.prior)
        if not (
            0 <= self.nugget < np.inf if isinstance(self.nugget, Real) else str(self.nugget) == "estimate"
        ):
            raise InputError(f"The nugget is {self.nugget!r}; give 'estimate' or a number, at least 0.")
        if not (isinstance(self.power, Real) and 0 < self.power <= 2):
            raise InputError(f"The power is {self.power!r}; give a number above 0 and at most 2.")
        object.__setattr__(self, "trend", check_terms(self.trend))
        object.__setattr__(self, "levels", _check_levels(self.levels))
        object.__setattr__(self, "r_prior", check_r_prior(self.r_prior))

    @abstractmethod
    def problem(self, runs: Runs) -> "Problem": ...

    def remedies(self, inaccurate: bool) -> list[str]:
        advice = []
        if self.nugget != "estimate":
            advice.append(
                "Try nugget='estimate' (--nugget estimate), in case the outputs are noisy or rough."
            )
        if self.kernel != "matern32":
            advice.append("Try the rougher kernel='matern32' (--kernel matern32).")
        if inaccurate and self.trend == "constant":
            advice.append("Try trend='linear' (--trend linear).")
        return advice

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.trend)
        prior = prior_rows(self.prior, count, plan.outputs, plan.outputs)
        return max(prior.fewest_runs(), len(plan.space) + prior.flat_count + FEWEST_DF), count

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "KernelFit":
        # A copy of a run says nothing new about a deterministic simulator, but forces the nugget to zero.
        problem = self.problem(runs.without_copies())
        return KernelFit.at_mode(problem, problem.find_mode())


def _check_levels(levels: Any) -> Any:
    if isinstance(levels, str):
        return check_level_form(levels)
    try:
        named = dict(levels)
        if isinstance(levels, list):
            raise TypeError
    except (TypeError, ValueError):
        raise InputError(
            "Give groups of levels by input, as in levels={'base': [['a', 'b'], ['c']]}."
        ) from None
    return tuple((str(name), check_level_form(form)) for name, form in named.items())


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """A specification laid over some runs, before θ is known."""

    emulator: Any
    runs: Runs

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def parameter_names(self) -> tuple[str, ...]:
        """The name of each r."""

    @property
    def kernel_names(self) -> pd.Index | None:
        """What each row of θ belongs to, if there are several kernels."""
        return None

    @property
    @abstractmethod
    def law_size(self) -> int:
        """About how many values one `law` holds."""

    @abstractmethod
    def find_mode(self) -> np.ndarray:
        """θ at the posterior mode. Runs that cannot support the model are refused here."""

    @abstractmethod
    def log_evidence(self, theta: np.ndarray) -> float: ...

    @abstractmethod
    def predictive(self, theta: np.ndarray) -> Predictive:
        """The predictive law given θ. Its marginals are Student's t."""

    def leave_one_out(self, law: Predictive) -> Marginals | None:
        """Each run predicted from the others under a law from `law`, if there is a closed form."""
        return None

    @abstractmethod
    def declare(self) -> "pm.Model": ...

    @abstractmethod
    def sample(self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator) -> Any:
        """A trace with `r`, with `nugget` if it is estimated, and with exact draws of the rest."""


def _representatives(draws: np.ndarray, balance: bool) -> tuple[np.ndarray, np.ndarray]:
    """Draws of θ in the order of the chains, and weights that pick the few which stand for all."""
    chosen = draws[np.linspace(0, len(draws) - 1, min(len(draws), MIXED_DRAWS)).astype(int)]
    if len(draws) <= MIXED_DRAWS or not balance:
        return chosen, np.full(len(chosen), 1 / len(chosen))
    count, weights = MIXED_DRAWS // BALANCED_STRIDE, np.zeros(MIXED_DRAWS)
    # Separate kernels are independent, so each has its own choice.
    by_kernel = draws.reshape(len(draws), -1, draws.shape[-1]).swapaxes(0, 1)
    balanced = np.stack([balanced_draws(own, count) for own in by_kernel], axis=1)
    chosen[::BALANCED_STRIDE], weights[::BALANCED_STRIDE] = (
        balanced.reshape(count, *draws.shape[1:]),
        1 / count,
    )
    return chosen, weights


@dataclass(frozen=True, eq=False, repr=False)
class KernelFit(Fit):
    """Predicts at `theta` until it is sampled, and then with a mixture over the draws."""

    emulator: KernelEmulator
    theta: np.ndarray
    estimate: str = "mode"  # what `theta` is

    @classmethod
    def at_mode(cls, problem: Problem, theta: np.ndarray) -> Self:
        """The fit keeps the problem that was just solved. A loaded one builds it again."""
        fit = cls(problem.emulator, problem.runs, theta)
        object.__setattr__(fit, "problem", problem)
        return fit

    @cached_property
    def problem(self) -> Problem:
        return self.emulator.problem(self.runs)

    @property
    def r(self) -> Any:
        """The kernel's parameters. The larger r is, the faster the outputs change along that input."""
        names, kernels = self.problem.parameter_names, self.problem.kernel_names
        values = np.exp(self.theta[..., : len(names)])
        return pd.Series(values, names, name="r") if kernels is None else pd.DataFrame(values, kernels, names)

    @property
    def nugget(self) -> Any:
        if not isinstance(self.emulator.nugget, str):
            return float(self.emulator.nugget)
        values, kernels = np.exp(self.theta[..., -1]), self.problem.kernel_names
        return float(values) if kernels is None else pd.Series(values, kernels, name="nugget")

    @property
    def log_evidence(self) -> float:
        """log p(Y | r, nugget), less a constant under an improper prior."""
        return self.problem.log_evidence(self.theta)

    @cached_property
    def theta_draws(self) -> np.ndarray:
        """Chains by draws by the shape of θ."""
        return theta_draws(self.trace)

    def plug_in(self, estimate: str = "mode") -> "KernelFit":
        super().plug_in(estimate)
        if estimate == "mode" and self.estimate != "mode":
            return replace(self, theta=self.problem.find_mode(), estimate=estimate, trace=None)
        if estimate == "mode" or (estimate == self.estimate and self.trace is None):
            return replace(self, trace=None)
        if self.trace is None:
            raise InputError(
                f"The posterior {estimate} needs draws. Call fit.sample().plug_in({estimate!r})."
            )
        summary = np.median if estimate == "median" else np.mean
        return replace(self, theta=summary(self.theta_draws, axis=(0, 1)), estimate=estimate, trace=None)

    @property
    def _has_few_runs(self) -> bool:
        return len(self.runs) < FEWEST_RUNS_PER_PARAMETER * len(self.problem.parameter_names)

    def predict(self, X: Table) -> Prediction:
        parameters = len(self.problem.parameter_names)
        if self.trace is None and self._has_few_runs:
            warn(
                f"{len(self.runs)} runs say little about {parameters} kernel parameters, so intervals that "
                "take them as known are too narrow. Use fit.sample() (--full-bayes), or add runs."
            )
        return super().predict(X)

    def _predictive(self) -> Predictive:
        problem = self.problem
        if self.trace is None:
            return problem.predictive(self.theta)
        # With few runs the sd depends on the posterior's far tails, which balancing does not keep.
        draws = self.theta_draws.reshape(-1, *self.theta.shape)
        chosen, weights = _representatives(draws, balance=not self._has_few_runs)
        return Mixture(
            lambda number: problem.predictive(chosen[number]), weights, problem.law_size, is_trace=True
        )

    def leave_one_out(self) -> Marginals | None:
        law = self.predictive
        if not isinstance(law, Mixture):
            return self.problem.leave_one_out(law)
        closed_form = self.problem.leave_one_out(law.component(0)) is not None
        return law.mix(self.problem.leave_one_out) if closed_form else None

    def refit(self, runs: Runs, rng: np.random.Generator) -> Fit:
        fit = super().refit(runs, rng)
        return fit if self.estimate == "mode" else fit.sample(seed=rng).plug_in(self.estimate)

    def _declare(self) -> "pm.Model":
        return self.problem.declare()

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "KernelFit":
        return replace(self, trace=self.problem.sample(self.theta, draws, chains, rng))

    def _describe(self) -> list[str]:
        typical = self.r if self.problem.kernel_names is None else self.r.median()
        largest = typical.sort_values(ascending=False).head(6)
        over = "" if self.problem.kernel_names is None else " (median over the kernels)"
        return [
            f"{self.problem.title} with a {self.emulator.kernel} kernel",
            f"At the posterior {self.estimate}{over}: nugget {np.median(self.nugget):.2g}; largest r "
            + ", ".join(f"{name} {value:.3g}" for name, value in largest.items()),
        ]
