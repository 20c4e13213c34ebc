"""The time-input Gaussian process: outputs are one quantity at several times, and time is an input."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.kronecker import KroneckerEvidence, SplitBasis
from lightemu.inference.process.replicates import Replicates
from lightemu.inputs.basis import Basis
from lightemu.inputs.columns import Table
from lightemu.inputs.kinds import Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, resolve_terms
from lightemu.inputs.times import SAME_TIME, check_times, name_times, output_times
from lightemu.kernels.kernel import Domain, Kernel
from lightemu.kernels.parameters import rates
from lightemu.kernels.stationary import Jump, Product, Stationary
from lightemu.models.prediction import Prediction
from lightemu.models.process.fit import ProcessFit
from lightemu.models.process.model import JITTER_PER_RUN, ProcessModel
from lightemu.models.process.options import KernelEmulator
from lightemu.models.trend import Trend
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.kronecker import KroneckerConditional, Targets

MOST_TIMES = 5_000
MOST_DESIGN_VALUES = 100_000_000


@dataclass(frozen=True)
class TimeInputGP(KernelEmulator["TimeInputFit"], tag="time-input-gp"):
    """One Gaussian process over the inputs and time. One variance serves all times.

    `GaussianProcess` describes the other options. `warp` is not supported.

    Parameters
    ----------
    times : array_like, optional
        The time of each output. By default they are read off names such as day2 and day3.
    trend : str, int or list of str
        The polynomial's terms, as for `Lightweight`. They may use "time".
    """

    times: Any = None
    trend: Terms = field(default="linear", kw_only=True)

    title = "Time-input Gaussian process"
    needs_whole_runs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warp:
            raise InputError("TimeInputGP does not warp its inputs. Drop warp=True, or use GaussianProcess.")
        if self.times is not None:
            object.__setattr__(self, "times", check_times(self.times))

    def model(self, runs: Runs, jitter: float = JITTER_PER_RUN) -> "TimeModel":
        return TimeModel(self, runs, jitter=jitter)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "TimeInputFit":
        model = self.model(runs.without_copies())
        return TimeInputFit.of([model], self, model.runs, model.find_mode())


@dataclass(frozen=True, eq=False)
class TimeModel(ProcessModel):
    """The model of a process over the inputs and time. `kernel` is over the inputs alone."""

    emulator: TimeInputGP

    output_dims = ()  # One polynomial and one variance serve all times.

    @property
    def leaf_size(self) -> int:
        return 3 * (len(self.runs) + len(self.times)) ** 2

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
    def time_kernel(self) -> Kernel:
        """Of the same family as that over the inputs, unless that has none."""
        given = self.emulator.kernel
        own = (
            given
            if isinstance(given, Stationary)
            else Product(given if isinstance(given, str) else "matern52")
        )
        smooth = Product(own.family, power=own.power or self.emulator.power)
        return (smooth * Jump()).over(Domain(Space({self.time_name: self.time_axis})))

    @property
    def rate_count(self) -> int:
        return super().rate_count + len(self.time_kernel.parameters[0].labels)

    @cached_property
    def trend(self) -> Trend:
        """The polynomial over every run at every time, as one output."""
        runs, times = self.runs, self.time_axis.to_unit(self.times[self.fitted])
        space, constants = Space({**runs.space, self.time_name: self.time_axis}), runs.constants
        if len(times) == 1:
            space, constants = runs.space, constants | {self.time_name: 0.0}
        terms = resolve_terms(self.emulator.trend, space, constants, (*runs.value_counts, len(times)))
        self._require_runs_for(Basis(space, terms))
        x = _at_every_time(runs.x, times)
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
        needed = super().rate_count + coefficients + FEWEST_DF
        if runs < needed:
            raise InputError(
                f"A time-input Gaussian process with {len(self.runs.space)} input(s) and this trend needs at "
                f"least {needed} distinct runs, but there are {runs}. Add runs, or use trend='constant'."
            )

    @cached_property
    def evidence(self) -> KroneckerEvidence:
        runs, trend, split = self.runs, self.trend, SplitBasis(self.trend.basis, len(self.runs.space))
        own = {each.name: each for each in self.kernel.parameters}
        own["r"] = rates([*(own["r"].labels if "r" in own else ()), *self.time_kernel.parameters[0].labels])
        return KroneckerEvidence(
            self.kernel,
            tuple(self.emulator.with_r_prior(each, self.kernel.order) for each in own.values()),
            runs.x,
            split.input_design(runs.x),
            trend.runs.centred.reshape(len(runs), -1),
            trend.prior,
            False,
            self.emulator.fixed_nugget,
            self.jitter,
            self.time_kernel,
            split,
            self.time_axis.to_unit(self.times[self.fitted]),
            replicates=Replicates.of(runs.groups),
            varying_noise=self.emulator.noise_over(runs, len(self.fitted)),
            nugget_prior=self.emulator.nugget_prior,
        )

    @property
    def learning(self) -> Evidence:
        return self.evidence

    declared = learning

    @property
    def declared_outputs(self) -> np.ndarray:
        return self.fitted

    def user_design(self, x: np.ndarray) -> np.ndarray:
        points = _at_every_time(x, self.evidence.times)
        return self.trend.basis.user_design(points[:, : len(self.trend.basis.space)])

    def find_mode(self) -> np.ndarray:
        self.trend.basis  # noqa: B018 - its own count of the runs needed is the one to report
        ProcessModel(replace(self.emulator, trend="constant", prior="weak"), self.runs).check()
        return self.search().position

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

    def leaf(self, theta: np.ndarray, targets: Targets | None = None) -> KroneckerConditional:
        """At the outputs' own times, unless there are other `targets`."""
        evidence, centre = self.evidence, self.trend.runs.centre[0]
        with threads_for(max(evidence.outputs.shape)):
            return KroneckerConditional.given(
                evidence.basis, evidence.solve(theta), centre, targets or self._own_targets
            )

    @cached_property
    def _own_targets(self) -> Targets:
        return self.targets(self.times)


def _at_every_time(x: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.column_stack([np.repeat(x, len(times), axis=0), np.tile(times, len(x))])


def _few_enough(times: np.ndarray) -> np.ndarray:
    if len(times) > MOST_TIMES:
        raise InputError(
            f"A time-input Gaussian process takes at most {MOST_TIMES:,} times at once, and there are "
            f"{len(times):,}. Use fewer, or PrincipalComponentGP."
        )
    return times


@dataclass(frozen=True, eq=False, repr=False)
class TimeInputFit(ProcessFit, tag="time-input-fit"):
    @property
    def _model(self) -> Any:
        return self.parts[0]

    @property
    def times(self) -> np.ndarray:
        """The time of each output."""
        return self._model.times.copy()

    def predict(self, X: Table, times: Any = None, *, noise: bool = True) -> Prediction:
        """At the outputs' own times, or at any `times`. One outside their range marks every point."""
        if times is None:
            return super().predict(X, noise=noise)
        model, wanted = self._model, _few_enough(np.array(check_times(times)))
        targets, own = model.targets(wanted), super().predict(X)
        size = model.leaf_size + len(wanted) * (len(wanted) + len(model.times) + len(self.runs))
        latent = self._over_kernels(lambda theta: model.leaf(theta, targets), size)
        latent = latent if noise else latent.without_noise()
        outputs, fresh = model.match(wanted), name_times(wanted, self.outputs, model.times)
        names = tuple(self.outputs[at] if at >= 0 else name for at, name in zip(outputs, fresh, strict=True))
        outside = (outputs < 0) & ((wanted < model.times.min()) | (wanted > model.times.max()))
        extrapolated = own.extrapolated | bool(outside.any())
        extrapolated.attrs = own.extrapolated.attrs
        return replace(
            own, predictive=self.emulator.observed(latent), outputs=names, extrapolated=extrapolated
        )
