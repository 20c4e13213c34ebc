"""The time-input Gaussian process: outputs are one quantity at several times, and time is an input."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.process.kronecker import KroneckerEvidence, KroneckerForm, Solution, SplitBasis
from lightemu.inference.process.mode import find_mode, starting_points
from lightemu.inputs.basis import Basis
from lightemu.inputs.columns import Table
from lightemu.inputs.kinds import Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, resolve_terms
from lightemu.inputs.times import SAME_TIME, check_times, name_times, output_times
from lightemu.kernels.stationary import KernelForm
from lightemu.kernels.user_prior import LogPrior
from lightemu.models.prediction import Prediction
from lightemu.models.process.kernel_fit import KernelEmulator, KernelFit, Problem
from lightemu.models.process.shared_kernel import SharedKernel
from lightemu.models.trend import Trend
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.kronecker import KroneckerConditional, Targets
from lightemu.predictive.mixture import Mixture
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

MOST_TIMES = 5_000
MOST_DESIGN_VALUES = 100_000_000


@dataclass(frozen=True)
class TimeInputGP(KernelEmulator):
    """One Gaussian process over the inputs and time. `KernelEmulator` describes the other options.

    `times` has the time of each output. Without it they are read off names such as day2 and day3.
    Terms of `trend` may use "time". One variance serves all times.
    """

    times: Any = None
    trend: Terms = field(default="linear", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warp:
            raise InputError("TimeInputGP does not warp its inputs. Drop warp=True, or use GaussianProcess.")
        if self.times is not None:
            object.__setattr__(self, "times", check_times(self.times))

    def problem(self, runs: Runs) -> "TimeInput":
        return TimeInput(self, runs)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "TimeInputFit":
        problem = self.problem(runs.without_copies())
        return TimeInputFit.at_mode(problem, problem.find_mode())


@dataclass(frozen=True, eq=False)
class TimeInput(Problem):
    emulator: TimeInputGP

    @property
    def title(self) -> str:
        return "Time-input Gaussian process"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.evidence.form.names

    @property
    def law_size(self) -> int:
        return 2 * (len(self.runs) + len(self.times)) ** 2

    @cached_property
    def times(self) -> np.ndarray:
        return _few_enough(output_times(self.runs.outputs, self.emulator.times))

    @cached_property
    def fitted(self) -> np.ndarray:
        """The outputs that the process sees. A constant one would pull down the variance of all."""
        return self.runs.fitted_outputs

    @cached_property
    def time_name(self) -> str:
        name = "time"
        while name in self.runs.columns:
            name = f"output_{name}"
        return name

    @cached_property
    def time_axis(self) -> Continuous:
        times = self.times[self.fitted]
        return Continuous(times.min(), times.max() if len(times) > 1 else times[0] + 1 + abs(times[0]))

    @cached_property
    def over_inputs(self) -> SharedKernel:
        """The same kernel without time, for its form and its checks of the runs."""
        return SharedKernel(replace(self.emulator, trend="constant", prior="weak"), self.runs, joint=False)

    @cached_property
    def trend(self) -> Trend:
        """The polynomial over every run at every time, as one output."""
        runs, times = self.runs, self.time_axis.to_unit(self.times[self.fitted])
        space, constants = Space({**runs.space, self.time_name: self.time_axis}), runs.constants
        if len(times) == 1:
            space, constants = runs.space, constants | {self.time_name: 0.0}
        terms = resolve_terms(self.emulator.trend, space, constants, (*runs.value_counts, len(times)))
        self._require_runs_for(Basis(space, terms))
        x = np.column_stack([np.repeat(runs.x, len(times), axis=0), np.tile(times, len(runs))])
        y = runs.y[:, self.fitted].reshape(-1, 1)
        stacked = replace(runs, space=space, x=x[:, : len(space)], y=y, outputs=("y",), constants=constants)
        return Trend.checked(stacked, self.emulator.trend, self.emulator.prior, joint=False)

    def _require_runs_for(self, basis: Basis) -> None:
        runs, times = len(self.runs), len(self.fitted)
        if runs * times * len(basis) > MOST_DESIGN_VALUES:
            raise InputError(
                f"{len(basis):,} coefficients over {runs:,} runs at {times:,} times would hold over "
                f"{MOST_DESIGN_VALUES:,} values. Use a smaller trend, fewer times or PrincipalComponentGP."
            )
        # More times cannot stand in for runs, so the terms in the inputs are counted against the runs alone.
        coefficients = int((SplitBasis(basis, len(self.runs.space)).powers == 0).sum())
        needed = len(self.over_inputs.form.names) + coefficients + FEWEST_DF
        if runs < needed:
            raise InputError(
                f"A time-input Gaussian process with {len(self.runs.space)} input(s) and this trend needs at "
                f"least {needed} distinct runs, but there are {runs}. Add runs, or use trend='constant'."
            )

    @cached_property
    def evidence(self) -> KroneckerEvidence:
        trend, inputs, nugget = self.trend, self.over_inputs.form, self.emulator.nugget
        time = KernelForm(Space({self.time_name: self.time_axis}), inputs.family, inputs.power, {})
        return KroneckerEvidence(
            KroneckerForm(inputs, time),
            SplitBasis(trend.basis, len(self.runs.space)),
            self.runs.x,
            self.time_axis.to_unit(self.times[self.fitted]),
            trend.runs.centred.reshape(len(self.runs), -1),
            trend.prior,
            None if isinstance(nugget, str) else float(nugget),
        )

    @cached_property
    def log_prior(self) -> LogPrior:
        return LogPrior(self.emulator.r_prior, len(self.parameter_names))

    def find_mode(self) -> np.ndarray:
        evidence = self.evidence
        self.over_inputs.check()
        if not len(self.trend.unexplained_outputs):
            return starting_points(evidence, self.log_prior)[0]
        return find_mode(evidence, self.log_prior).position

    def log_evidence(self, theta: np.ndarray) -> float:
        self.trend.require_residuals()
        return self.evidence.value(theta)

    def match(self, times: np.ndarray) -> np.ndarray:
        """For each time, the output that has it, or −1."""
        gaps = np.abs(times[:, None] - self.times)
        return np.where(gaps.min(axis=1) <= SAME_TIME * np.ptp(self.times) / 2, gaps.argmin(axis=1), -1)

    def targets(self, times: np.ndarray) -> Targets:
        outputs, varying = self.match(times), self.runs.varying
        if (outputs < 0).any() and varying.sum() < 2:
            raise InputError(
                "Predicting at other times needs at least two outputs that vary between runs. "
                "Leave out times=, or fit more outputs."
            )
        # The value appended to each is picked by −1.
        positions = np.append(np.where(varying, varying.cumsum() - 1, -1), -1)[outputs]
        constants = np.append(np.where(varying, np.nan, self.runs.centre), np.nan)[outputs]
        return Targets(self.time_axis.to_unit(times), positions, constants)

    @cached_property
    def _own_targets(self) -> Targets:
        return self.targets(self.times)

    def law_at(self, solved: Solution, targets: Targets) -> KroneckerConditional:
        with threads_for(max(self.evidence.outputs.shape)):
            return KroneckerConditional.given(self.evidence, solved, self.trend.runs.centre[0], targets)

    def predictive(self, theta: np.ndarray) -> KroneckerConditional:
        with threads_for(max(self.evidence.outputs.shape)):
            return self.law_at(self.evidence.solve(theta), self._own_targets)

    def leave_one_out(self, law: Any) -> Marginals | None:
        return law.leave_out(self.runs.y, self.runs.groups)

    def declare(self) -> "pm.Model":
        from lightemu.inference.process.declaration import declare_process

        self.trend.require_residuals()
        return declare_process(self.evidence, self.emulator.r_prior)

    def sample(self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator) -> Any:
        from lightemu.inference.mcmc.sampling import require_room
        from lightemu.inference.process.chains import sample_kernel

        basis = self.trend.basis
        require_room(draws * chains, len(basis) + 1)
        trace, thetas = sample_kernel(self.declare(), self.evidence, self.log_prior, mode, draws, chains, rng)
        coefficients, sds = np.empty((chains, draws, len(basis))), np.empty((chains, draws))
        with threads_for(max(self.evidence.outputs.shape)):
            for place in progress_bar("Drawing coefficients", np.ndindex(sds.shape), total=sds.size):
                drawn, sd = self.evidence.solve(thetas[place]).posterior.draw_independent(1, rng)
                coefficients[place], sds[place] = basis.to_user_units @ drawn.ravel(), sd.item()
        coefficients[:, :, 0] += self.trend.runs.centre[0]
        posterior = trace["posterior"].to_dataset().assign_coords(term=list(basis.names))
        trace["posterior"] = posterior.assign(
            B=(("chain", "draw", "term"), coefficients), sigma=(("chain", "draw"), sds)
        )
        return trace


def _few_enough(times: np.ndarray) -> np.ndarray:
    if len(times) > MOST_TIMES:
        raise InputError(
            f"A time-input Gaussian process takes at most {MOST_TIMES:,} times at once, and there are "
            f"{len(times):,}. Use fewer, or PrincipalComponentGP."
        )
    return times


@dataclass(frozen=True, eq=False, repr=False)
class TimeInputFit(KernelFit):
    @property
    def times(self) -> np.ndarray:
        """The time of each output."""
        return cast(TimeInput, self.problem).times.copy()

    def predict(self, X: Table, times: Any = None) -> Prediction:
        """At the outputs' own times, or at any `times`. One outside their range marks every point."""
        if times is None:
            return super().predict(X)
        problem, wanted = cast(TimeInput, self.problem), _few_enough(np.array(check_times(times)))
        targets, own = problem.targets(wanted), super().predict(X)

        def moved(law: Predictive) -> Predictive:
            return problem.law_at(cast(KroneckerConditional, law).solution, targets)

        def moved_mixture(mixture: Mixture) -> Predictive:
            size = problem.law_size + len(wanted) * (len(wanted) + len(problem.times) + len(self.runs))
            return replace(
                mixture, build=lambda number: moved(mixture.component(number)), component_size=size
            )

        outputs, fresh = problem.match(wanted), name_times(wanted, self.outputs, problem.times)
        names = tuple(self.outputs[at] if at >= 0 else name for at, name in zip(outputs, fresh, strict=True))
        outside = (outputs < 0) & ((wanted < problem.times.min()) | (wanted > problem.times.max()))
        extrapolated = own.extrapolated | bool(outside.any())
        extrapolated.attrs = own.extrapolated.attrs
        law = moved_mixture(own.predictive) if isinstance(own.predictive, Mixture) else moved(own.predictive)
        return replace(own, predictive=law, outputs=names, extrapolated=extrapolated)
