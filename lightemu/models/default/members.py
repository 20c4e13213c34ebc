"""The emulators that the default one weighs, each started from one that is already fitted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.process.ascent import Summit
from lightemu.inference.process.mode import off_plateaus, refine
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import term_names
from lightemu.kernels.user_prior import LogPrior
from lightemu.models.fit import Fit
from lightemu.models.process.combinations import Combinations
from lightemu.models.process.gaussian_process import GaussianProcess
from lightemu.models.process.kernel_fit import KernelFit
from lightemu.models.process.principal_components import (
    Components,
    PrincipalComponentFit,
    PrincipalComponentGP,
)
from lightemu.models.process.shared_kernel import SharedKernel
from lightemu.models.search.averaged import AveragedPolynomial
from lightemu.numerics.parallel import run_tasks

FIRST = "GP, Matérn 5/2, warped"
POLYNOMIAL = "averaged polynomial"
SELECTED = "GP, warped, selected trend"
SEPARATE = "GP for each output"
COMPONENTS = "GP for each principal component"
ONE_KERNEL = {
    FIRST: GaussianProcess(warp=True),
    "GP, Matérn 3/2, warped": GaussianProcess("matern32", warp=True),
    "GP, Gaussian, warped": GaussianProcess("gaussian", warp=True),
    "GP, Gaussian": GaussianProcess("gaussian"),
    SELECTED: GaussianProcess(warp=True),
}
ALL = (POLYNOMIAL, *ONE_KERNEL, COMPONENTS, SEPARATE)

MANY_RUNS = 600  # from here on, a fit from a part of the runs is a better start than another kernel's
MOST_KERNELS = 32  # for one member at MANY_RUNS; with more runs, fewer
MOST_COMPONENTS = 8
MOST_TREND_TERMS = 60
RUNS_PER_TREND_TERM = 3
EXPLAINED = 0.9999
POOLING_SD = 2.0  # how far an output's own log r is expected to lie from the shared one


class _Pooled(LogPrior):
    """Also pulls θ towards that of the shared kernel, since one output alone says little about it."""

    def __init__(self, part: SharedKernel, shared: np.ndarray) -> None:
        super().__init__(None, len(part.form.names), len(part.form.warped))
        self.centre = off_plateaus(part.learning, shared)

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        density, gradient = super().__call__(theta)
        gap = (theta - self.centre) / POOLING_SD
        return density - gap @ gap / 2, gradient - gap / POOLING_SD


@dataclass(frozen=True, eq=False)
class Members:
    """Fits the members to some runs. `earlier` holds the modes for nearly the same runs, to start from."""

    runs: Runs
    rng: np.random.Generator
    earlier: Mapping[str, list[Summit]] = field(default_factory=dict)
    is_fold: bool = False  # of runs that have been checked as a whole
    fits: dict[str, Any] = field(default_factory=dict, init=False)
    modes: dict[str, list[Summit]] = field(default_factory=dict, init=False)  # one for each kernel

    def fit(self, names: Collection[str]) -> dict[str, Fit]:
        """Those that the runs cannot support are left out."""
        refusals = []
        for name in ALL:
            if name in names or (name == FIRST and {SEPARATE, COMPONENTS} & set(names)):
                try:
                    self.fits[name] = self._fit(name)
                except InputError as refusal:
                    refusals.append(refusal)
        fits = {name: fit for name, fit in self.fits.items() if name in names and fit is not None}
        if not fits:
            raise refusals[0]
        return fits

    def _fit(self, name: str) -> Fit | None:
        if name == POLYNOMIAL:
            return AveragedPolynomial("quadratic", quick=True).fit_runs(self.runs, self.rng)
        if name in ONE_KERNEL:
            return self._one_kernel(name)
        # An output that varies in a run or two is constant in some fold, which must not lose the member.
        if FIRST not in self.fits or self.runs.varying.sum() < (1 if self.is_fold else 2):
            return None
        return self._separate() if name == SEPARATE else self._components()

    def _one_kernel(self, name: str) -> KernelFit:
        emulator = ONE_KERNEL[name]
        if name == SELECTED and POLYNOMIAL in self.fits:
            emulator = replace(emulator, trend=self._selected_terms())
        problem = SharedKernel(emulator, self.runs)
        if name in self.earlier:
            (mode,) = self.earlier[name]
            # A few runs more or less barely move the kernel of many.
            mode = mode if len(self.runs) > MANY_RUNS else problem.search(mode)
        else:
            if not self.is_fold:
                problem.check()
            mode = problem.search(self._first_mode(problem))
        self.modes[name] = [mode]
        return KernelFit.at_mode(problem, mode.position)

    def _first_mode(self, problem: SharedKernel) -> Summit | None:
        """In the parameters that this problem has."""
        if FIRST not in self.modes or len(self.runs) > MANY_RUNS:
            return None
        (first,) = self.modes[FIRST]
        if problem.emulator.warp:
            return first
        unwarped = np.r_[: len(problem.form.names), -1]
        return Summit(first.position[unwarped], first.height, first.curvature[np.ix_(unwarped, unwarped)])

    def _selected_terms(self) -> tuple[str, ...]:
        """Those of the likeliest polynomial. They come in order of degree, so the first few stand alone."""
        average = self.fits[POLYNOMIAL]
        terms = average.component(int(average.weights.argmax())).basis.terms
        most = min(MOST_TREND_TERMS, len(self.runs) // RUNS_PER_TREND_TERM)
        return tuple(term_names(terms[:most], self.runs.space))

    @property
    def _most_kernels(self) -> int:
        return int(np.clip(MOST_KERNELS * (MANY_RUNS / len(self.runs)) ** 2, 2, MOST_KERNELS))

    def _separate(self) -> KernelFit | None:
        runs, combinations = self.runs, Combinations(self.runs)
        if not self.is_fold and (
            runs.varying.sum() > self._most_kernels or (combinations.exist and combinations.weights is None)
        ):
            return None
        problem = GaussianProcess(covariance="separate", warp=True).problem(runs)
        return KernelFit.at_mode(problem, self._pooled_modes(SEPARATE, problem))

    def _components(self) -> KernelFit:
        components = Components(PrincipalComponentGP(warp=True), self.runs)
        count = min(components.count_explaining(EXPLAINED), MOST_COMPONENTS, self._most_kernels)
        problem = components.problem(count)
        return PrincipalComponentFit.at_mode(problem, self._pooled_modes(COMPONENTS, problem))

    def _pooled_modes(self, name: str, problem: Any) -> np.ndarray:
        (shared,), modes = self.modes[FIRST], self.earlier.get(name, [])
        known = len(modes) == len(problem.parts)
        if not known:
            outputs = max(1, self.fits[FIRST].problem.learning.outputs.shape[1])
            modes = [replace(shared, curvature=shared.curvature / outputs)] * len(problem.parts)
        if not known or len(self.runs) <= MANY_RUNS:
            tasks = [(part, shared.position, near) for part, near in zip(problem.parts, modes, strict=True)]
            modes = run_tasks(_pooled_mode, tasks, "Fitting kernels")
        self.modes[name] = modes
        return np.array([mode.position for mode in modes])


def _pooled_mode(part: SharedKernel, shared: np.ndarray, near: Summit) -> Summit:
    return refine(part.learning, _Pooled(part, shared), near) if part.learning.outputs.size else near
