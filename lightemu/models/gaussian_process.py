"""The multi-output Gaussian process."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_choice
from lightemu.inference.evidence import Evidence
from lightemu.inference.kernels import FAMILIES, KernelForm
from lightemu.inference.levels import exchangeable
from lightemu.inference.linalg import threads_for
from lightemu.inference.marginals import Marginals
from lightemu.inference.matrix_t import MatrixT, Process
from lightemu.inference.mode import find_mode, starting_points
from lightemu.inference.priors import Prior, check_prior
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.models.base import Emulator, Fit
from lightemu.models.trend import Trend

if TYPE_CHECKING:
    import pymc as pm

MOST_RUNS = 10_000
RUNS_PER_JOINT_OUTPUT = 4
DISTINCT = 1e-2  # as a share of an output's residuals


@dataclass(frozen=True)
class GaussianProcess(Emulator):
    """A polynomial trend plus a Gaussian process, with one kernel for all outputs.

    `kernel` is "matern52", "matern32", "gaussian" or "power-exponential" (with exponent `power`).
    `trend` and `prior` are as `terms` and `prior` of `Lightweight`.
    `nugget` is "estimate", or the noise variance as a share of the process's; 0 interpolates.
    """

    kernel: str = "matern52"
    trend: Terms = "constant"
    nugget: str | float = "estimate"
    covariance: str = "full"
    prior: Prior = "weak"
    power: float = 1.9

    def __post_init__(self) -> None:
        object.__setattr__(self, "trend", check_terms(self.trend))
        require_choice("The kernel", self.kernel, FAMILIES)
        require_choice("The covariance", self.covariance, ("full", "diagonal"))
        check_prior(self.prior)
        if self.nugget != "estimate" and not (isinstance(self.nugget, Real) and 0 <= self.nugget < np.inf):
            raise InputError(
                f"The nugget is {self.nugget!r}; give 'estimate' or a number that is at least 0."
            )
        if not (isinstance(self.power, Real) and 0 < self.power <= 2):
            raise InputError(f"The power is {self.power!r}; give a number above 0 and at most 2.")

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "GaussianProcessFit":
        problem = ProcessProblem(self, runs.without_copies())
        problem.check()
        evidence = problem.learning
        theta = find_mode(evidence) if evidence.outputs.size else starting_points(evidence)[0]
        return GaussianProcessFit(self, problem.runs, theta)


@dataclass(frozen=True, eq=False)
class ProcessProblem:
    """A specification laid over some runs, before the kernel's parameters are known."""

    emulator: GaussianProcess
    runs: Runs

    def check(self) -> None:
        runs = self.runs
        if len(runs) > MOST_RUNS:
            raise InputError(
                f"A Gaussian process takes at most {MOST_RUNS:,} runs, and there are {len(runs):,}. "
                "Use a subset of them or the Lightweight emulator."
            )
        # With fewer, the runs can be explained away by chance, and the intervals come out far too narrow.
        needed = len(self.form.names) + self.trend.prior.flat_count + 3
        if len(runs) < needed:
            raise InputError(
                f"A Gaussian process with {len(runs.space)} input(s) and this trend needs at least {needed} "
                f"distinct runs, but there are {len(runs)}. Add runs (ten an input is usual) or drop inputs."
            )
        repeated = np.bincount(runs.groups)[runs.groups] > 1
        if self.emulator.nugget == 0 and repeated.any():
            raise InputError(
                "With nugget=0 the emulator passes through every run, but "
                f"{name_runs(runs.take(repeated).labels)} repeat the same inputs with different outputs. "
                "Estimate the nugget, or correct the runs."
            )

    @cached_property
    def trend(self) -> Trend:
        emulator = self.emulator
        return Trend.checked(self.runs, emulator.trend, emulator.prior, joint=emulator.covariance == "full")

    @cached_property
    def form(self) -> KernelForm:
        emulator, space = self.emulator, self.runs.space
        factors = {
            name: exchangeable(count) for name, count in zip(space, space.level_counts, strict=True) if count
        }
        power = emulator.power if emulator.kernel == "power-exponential" else 2.0
        return KernelForm(space, emulator.kernel, float(power), factors)

    @cached_property
    def all_outputs(self) -> Evidence:
        trend, nugget = self.trend, self.emulator.nugget
        fixed = None if isinstance(nugget, str) else float(nugget)
        return Evidence(
            self.form, self.runs.x, trend.design, self.runs.centred, trend.prior, trend.joint, fixed
        )

    @cached_property
    def learning(self) -> Evidence:
        """The evidence that the kernel is learnt from.

        A full Σ weighs every direction among the outputs alike, however small. So outputs that
        nearly repeat others are left out, and if Σ is too large for the runs to pin down, the
        kernel is learnt as if it were diagonal. Prediction keeps the full Σ either way.
        """
        trend, whole = self.trend, self.all_outputs
        outputs, joint = trend.unexplained_outputs, trend.joint
        if joint and not trend.prior.has_scale:
            distinct = trend.distinct_outputs(DISTINCT)
            joint = len(distinct) <= max(1, len(self.runs) / RUNS_PER_JOINT_OUTPUT)
            outputs = distinct if joint else outputs
        prior = whole.prior.for_outputs(outputs)
        return replace(whole, outputs=whole.outputs[:, outputs], prior=prior, joint=joint)

    def law(self, theta: np.ndarray) -> MatrixT:
        with threads_for(len(self.runs)):
            whitened = self.all_outputs.whiten(theta)
            return self.trend.law(whitened.posterior, Process.given(whitened, self.all_outputs.points))


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcessFit(Fit):
    emulator: GaussianProcess
    theta: np.ndarray  # each log r, then the log nugget if it is estimated

    @cached_property
    def problem(self) -> ProcessProblem:
        return ProcessProblem(self.emulator, self.runs)

    @property
    def r(self) -> pd.Series:
        """The kernel's parameters. The larger r is, the faster the outputs change along that input."""
        names = self.problem.form.names
        return pd.Series(np.exp(self.theta[: len(names)]), index=names, name="r")

    @property
    def nugget(self) -> float:
        nugget = self.emulator.nugget
        return float(np.exp(self.theta[-1]) if isinstance(nugget, str) else nugget)

    @property
    def log_evidence(self) -> float:
        """log p(Y | r, nugget), less a constant under an improper prior."""
        return self.problem.learning.value(self.theta)

    def _law(self) -> MatrixT:
        return self.problem.law(self.theta)

    def leave_one_out(self) -> Marginals:
        return self._law().leave_out(self.runs.x, self.runs.y, self.runs.groups)

    def _declare(self) -> "pm.Model":
        from lightemu.inference.declarations import declare_process

        return declare_process(self.problem.learning)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "GaussianProcessFit":
        raise NotImplementedError

    def _describe(self) -> list[str]:
        largest = self.r.sort_values(ascending=False).head(6)
        return [
            f"Gaussian process with a {self.emulator.kernel} kernel and nugget {self.nugget:.2g}",
            "Largest r: " + ", ".join(f"{name} {value:.3g}" for name, value in largest.items()),
        ]
