"""The emulators that the default one weighs, each started from one that is already fitted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.censored.process import CensoredEvidence
from lightemu.inference.process.bfgs import Mode
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.mode import (
    carried_over,
    find_mode,
    first_curvature,
    refine,
    with_short_ranges,
)
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import term_names
from lightemu.kernels import Anova, Ridges
from lightemu.likelihoods.gaussian import censored_side
from lightemu.models.censored_process import CensoredProcessFit, censored_evidence
from lightemu.models.combinations import Combinations
from lightemu.models.default.chaos import SparseChaos
from lightemu.models.fit import Fit
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.models.principal_components import Components, PrincipalComponentFit, PrincipalComponentGP
from lightemu.models.process.fit import ProcessFit
from lightemu.models.process.model import ProcessModel
from lightemu.models.process.outputs import OutputBasis
from lightemu.models.search.averaged import AveragedPolynomial
from lightemu.numerics.parallel import run_tasks

FIRST = "GP, Matérn 5/2, warped"
POLYNOMIAL = "averaged polynomial"
CHAOS = "sparse polynomial chaos"
SELECTED = "GP, warped, selected trend"
RIDGES = "GP, ridges"
VARYING = "GP, varying noise"
SEPARATE = "GP for each output"
COMPONENTS = "GP for each principal component"
ONE_KERNEL = {
    FIRST: GaussianProcess(warp=True),
    "GP, Matérn 3/2, warped": GaussianProcess("matern32", warp=True),
    "GP, Gaussian, warped": GaussianProcess("gaussian", warp=True),
    "GP, ANOVA Gaussian": GaussianProcess(Anova("gaussian")),
    "GP, ANOVA Matérn 3/2": GaussianProcess(Anova("matern32")),
    "GP, ANOVA exponential": GaussianProcess(Anova("power-exponential", power=1)),
    RIDGES: GaussianProcess(Ridges()),
    VARYING: GaussianProcess(noise="varying", warp=True),
    SELECTED: GaussianProcess(warp=True),
}
ALL = (POLYNOMIAL, CHAOS, *ONE_KERNEL, COMPONENTS, SEPARATE)
BUILT_ON = {SEPARATE: FIRST, COMPONENTS: FIRST, SELECTED: POLYNOMIAL}

R_PRIOR = "log-normal"
MANY_RUNS = 600
MOST_KERNELS = 32  # for one member at MANY_RUNS; with more runs, fewer
MOST_COMPONENTS = 8
MOST_TREND_TERMS = 60
RUNS_PER_TREND_TERM = 3
RUNS_PER_DIRECTION = 2
NOISY = 0.03  # the least sd of the noise, as a share of an output's, that may be worth a model
EXPLAINED = 0.9999
POOLING_SD = 2.0  # how far an output's own log r is expected to lie from the shared one


@dataclass(frozen=True, eq=False)
class Members:
    """Fits the members to some runs. `earlier` holds the modes for nearly the same runs, to start from."""

    runs: Runs
    rng: np.random.Generator
    earlier: Mapping[str, list[Mode]] = field(default_factory=dict)
    is_fold: bool = False  # of runs that have been checked as a whole
    fixed: bool = False  # whether the earlier modes are taken as they are
    lower: float | None = None  # the limits of a lone output that is censored
    upper: float | None = None
    fold_seed: int | None = None  # to hold out the same runs as an earlier weighing
    is_sampled: bool = False  # whether `fit` gives each process as a mixture over draws of its kernel
    evidences: dict[str, Evidence] = field(default_factory=dict, init=False)
    fits: dict[str, Any] = field(default_factory=dict, init=False)
    modes: dict[str, list[Mode]] = field(default_factory=dict, init=False)  # one for each kernel

    def fit(self, names: Collection[str]) -> dict[str, Fit]:
        """Those that the runs cannot support are left out."""
        refusals = []
        for name in ALL:
            is_needed = name in names or any(BUILT_ON.get(other) == name for other in names)
            if is_needed and name not in self.fits:
                try:
                    self.fits[name] = self._fit(name)
                except InputError as refusal:
                    refusals.append(refusal)
        fits = {name: fit for name, fit in self.fits.items() if name in names and fit is not None}
        if not fits:
            raise refusals[0]
        processes = {
            name: fit for name, fit in fits.items() if self.is_sampled and isinstance(fit, ProcessFit)
        }
        return fits | {name: fit.roughly_sampled(self.rng) for name, fit in processes.items()}

    @property
    def _censors(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def ends(self) -> tuple[float, float]:
        return -np.inf if self.lower is None else self.lower, np.inf if self.upper is None else self.upper

    @cached_property
    def sides(self) -> np.ndarray:
        """For each run, −1 at the lower limit, 1 at the upper, and otherwise 0."""
        return censored_side(self.runs.y[:, 0], *self.ends)

    def on(self, rows: np.ndarray, earlier: Mapping[str, list[Mode]], **options: Any) -> "Members":
        """For some of the runs, with none fitted yet."""
        return replace(self, runs=self.runs.take(rows), earlier=earlier, **options)

    def started(self) -> "Members":
        """With the two that others are built on."""
        self.fit([FIRST, POLYNOMIAL])
        return self

    def starting_from(self, earlier: Mapping[str, list[Mode]]) -> "Members":
        """With what is already fitted."""
        members = replace(self, earlier=earlier)
        members.fits.update(self.fits)
        members.modes.update(self.modes)
        members.evidences.update(self.evidences)
        return members

    def with_modes(self) -> "Members":
        """Those of the processes that it was given already fitted, for the folds to start from."""
        for name, fit in self.fits.items():
            if isinstance(fit, ProcessFit):
                rows = zip(fit.parts, np.atleast_2d(fit.theta), strict=True)
                self.modes[name] = [Mode(row, 0.0, first_curvature(part.evidence)) for part, row in rows]
        return self

    def _fit(self, name: str) -> Fit | None:
        if self._censors and name in (POLYNOMIAL, CHAOS, VARYING, SELECTED):
            return None
        if name == POLYNOMIAL:
            return AveragedPolynomial("quadratic", quick=True).fit_runs(self.runs, self.rng)
        if name == CHAOS:
            return SparseChaos().fit_runs(self.runs, self.rng) if self.runs.varying.any() else None
        if name == VARYING and not (name in self.earlier or self.is_fold or self._is_noisy):
            return None
        if name in ONE_KERNEL:
            return self._one_kernel(name)
        # An output that varies in a run or two is constant in some fold, which must not lose the member.
        if FIRST not in self.fits or self.runs.varying.sum() < (1 if self.is_fold else 2):
            return None
        return self._separate() if name == SEPARATE else self._components()

    @property
    def _is_noisy(self) -> bool:
        if FIRST not in self.fits:
            return False
        return bool(np.median(self.fits[FIRST].predictive.noise() / self.runs.spread**2) > NOISY**2)

    def _one_kernel(self, name: str) -> ProcessFit | None:
        emulator = replace(ONE_KERNEL[name], r_prior=R_PRIOR, lower=self.lower, upper=self.upper)
        if name == SELECTED and self.fits.get(POLYNOMIAL):
            emulator = replace(emulator, trend=self._selected_terms())
        model = emulator.model(self.runs)
        if not self.is_fold:
            model.check()
        if (
            name == RIDGES
            and model.parameters.size > len(self.runs) / RUNS_PER_DIRECTION
            and not self.is_fold
        ):
            return None
        if not model.has_residuals:
            self.modes[name] = [model.search()]
            return ProcessFit.of([model], emulator, self.runs, self.modes[name][0].position)
        evidence = censored_evidence(model, self.sides) if self._censors else model.learning
        mode = self._mode(name, evidence)
        self.modes[name], self.evidences[name] = [mode], evidence
        if isinstance(evidence, CensoredEvidence):
            return CensoredProcessFit(
                emulator, self.runs, mode.position, pseudo_runs=(evidence.pseudo_runs(mode.position),)
            )
        return ProcessFit.of([model], emulator, self.runs, mode.position)

    def _mode(self, name: str, evidence: Evidence) -> Mode:
        if name in self.earlier:
            return self.earlier[name][0] if self.fixed else refine(evidence, self.earlier[name][0])
        if FIRST not in self.evidences:
            return find_mode(evidence, roughly=True)
        start = carried_over(self.modes[FIRST][0], self.evidences[FIRST], evidence)
        return with_short_ranges(evidence, refine(evidence, start))

    def _selected_terms(self) -> tuple[str, ...]:
        """Those of the likeliest polynomial. They come in order of degree, so the first few stand alone."""
        average = self.fits[POLYNOMIAL]
        terms = average.component(int(average.weights.argmax())).basis.terms
        most = min(MOST_TREND_TERMS, len(self.runs) // RUNS_PER_TREND_TERM)
        return tuple(term_names(terms[:most], self.runs.space))

    @property
    def _most_kernels(self) -> int:
        return int(np.clip(MOST_KERNELS * (MANY_RUNS / self.runs.point_count) ** 2, 2, MOST_KERNELS))

    def _separate(self) -> ProcessFit | None:
        runs, combinations = self.runs, Combinations(self.runs)
        if not self.is_fold and (
            runs.varying.sum() > self._most_kernels or (combinations.exist and combinations.weights is None)
        ):
            return None
        emulator, basis = (
            GaussianProcess(covariance="separate", warp=True, r_prior=R_PRIOR),
            OutputBasis.of_outputs(runs, combinations),
        )
        parts = basis.models(emulator, runs)
        return ProcessFit.of(parts, emulator, runs, self._pooled_modes(SEPARATE, parts), basis)

    def _components(self) -> ProcessFit:
        emulator = PrincipalComponentGP(warp=True, r_prior=R_PRIOR)
        components = Components(emulator, self.runs)
        basis = components.basis(
            min(components.count_explaining(EXPLAINED), MOST_COMPONENTS, self._most_kernels)
        )
        parts = basis.models(emulator, self.runs)
        return PrincipalComponentFit.of(
            parts, emulator, self.runs, self._pooled_modes(COMPONENTS, parts), basis
        )

    def _pooled_modes(self, name: str, parts: list[ProcessModel]) -> np.ndarray:
        (shared,), modes = self.modes[FIRST], self.earlier.get(name, [])
        known = len(modes) == len(parts)
        if not known:
            outputs = max(1, self.fits[FIRST].parts[0].learning.outputs.shape[1])
            modes = [replace(shared, curvature=shared.curvature / outputs)] * len(parts)
        if not (known and self.fixed):
            tasks = [(part, shared.position, near) for part, near in zip(parts, modes, strict=True)]
            modes = run_tasks(_pooled_mode, tasks, "Fitting kernels")
        self.modes[name] = modes
        return np.array([mode.position for mode in modes])


def _pooled_mode(part: ProcessModel, shared: np.ndarray, near: Mode) -> Mode:
    """θ is also pulled towards that of the shared kernel, since one output alone says little about it."""
    centre = part.parameters.off_plateaus(shared)

    def log_prior(theta: np.ndarray) -> tuple[float, np.ndarray]:
        (density, gradient), gap = part.parameters.log_prior(theta), (theta - centre) / POOLING_SD
        return density - gap @ gap / 2, gradient - gap / POOLING_SD

    return refine(part.learning, near, log_prior) if part.has_residuals else near
