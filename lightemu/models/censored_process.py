"""A fitted Gaussian process whose outputs are censored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inference.censored.process import CensoredEvidence, PseudoRuns
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.process.mode import find_mode
from lightemu.inputs.runs import Runs
from lightemu.models.fit import Fit
from lightemu.models.limits import predictive_of
from lightemu.models.process.fit import ProcessFit
from lightemu.models.process.model import ProcessModel
from lightemu.models.process.outputs import OutputBasis
from lightemu.numerics.linalg import threads_for
from lightemu.numerics.parallel import run_tasks
from lightemu.predictive.censored import CensoredConditional
from lightemu.predictive.linear import Linear
from lightemu.predictive.mixture import Component


def censored_evidence(part: ProcessModel, sides: np.ndarray) -> CensoredEvidence:
    evidence = CensoredEvidence.of(part.evidence, sides)
    if not evidence.determines_trend():
        raise InputError(
            f"Output {part.runs.outputs[0]!r} lies between its limits in {(sides == 0).sum()} of "
            f"{len(sides)} runs, which cannot determine the trend. "
            "Check the limits, add such runs, or use fewer terms."
        )
    return evidence


def _fit_part(part: ProcessModel, sides: np.ndarray) -> tuple[np.ndarray, PseudoRuns]:
    """One output's kernel parameters, and the pseudo-runs under them."""
    part.check()
    runs = part.runs
    if not runs.varying.any():
        zeros = np.zeros(len(runs))
        return part.parameters.starts[0], PseudoRuns(zeros, zeros, zeros, 0.0, max(len(runs), FEWEST_DF))
    evidence = censored_evidence(part, sides)
    theta = find_mode(evidence).position if sides.any() else part.search().position
    with threads_for(len(runs)):
        return theta, evidence.pseudo_runs(theta)


@dataclass(frozen=True, eq=False, repr=False)
class CensoredProcessFit(ProcessFit, tag="censored-process-fit"):
    """Each output has a kernel at its mode, and a latent process by expectation propagation."""

    pseudo_runs: tuple[PseudoRuns, ...] = field(default=(), kw_only=True)  # about each output's centre

    @classmethod
    def fitted(cls, emulator: Any, runs: Runs) -> Self:
        runs = runs.take(emulator.modelled(runs).originals)
        modelled, basis = emulator.modelled(runs), None
        if len(runs.outputs) > 1:
            # No output is taken for a total of others, since what holds within the limits need not beyond.
            sources, constants = modelled.fitted_outputs, np.where(modelled.varying, 0.0, modelled.centre)
            basis = OutputBasis(modelled.y[:, sources], constants, None, sources)
        blank = cls(emulator, runs, np.empty(0), basis)
        tasks = list(zip(blank.parts, blank._sides, strict=True))
        thetas, pseudo_runs = zip(*run_tasks(_fit_part, tasks, "Fitting kernels"), strict=True)
        return replace(blank, theta=np.array(thetas) if basis else thetas[0], pseudo_runs=pseudo_runs)

    @property
    def _sides(self) -> np.ndarray:
        """Parts by runs."""
        return self.emulator.sides(self.runs).T[self.modelled.fitted_outputs]

    @cached_property
    def _evidences(self) -> Sequence[CensoredEvidence]:
        pairs = zip(self.parts, self._sides, strict=True)
        return [CensoredEvidence.of(part.evidence, sides) for part, sides in pairs]

    @property
    def latent_outputs(self) -> np.ndarray:
        """Runs by outputs, on the modelled scale: the value if exact, its posterior mean if censored."""
        modelled = self.modelled
        means = modelled.y.copy()
        for output, pseudo in zip(modelled.fitted_outputs, self.pseudo_runs, strict=True):
            means[:, output] = modelled.centre[output] + pseudo.latent
        return np.where(self.emulator.sides(self.runs), means, modelled.y)

    @property
    def log_evidence(self) -> float:
        """log p(Y | θ) by expectation propagation, less a constant."""
        rows = self._rows(self.theta)
        return sum(self._evidences[number].value(rows[number]) for number in self._informative)

    def given(self, theta: np.ndarray) -> Component:
        """The pseudo-runs stay those of the fit's own θ."""
        leaves = []
        for number, (row, pseudo) in enumerate(zip(self._rows(theta), self.pseudo_runs, strict=True)):
            with threads_for(len(self.runs)):
                solution = self._evidences[number].solve_for(row, pseudo)
                plain = self.parts[number].trend.conditional(solution.posterior, solution)
            leaves.append(CensoredConditional.of(plain, pseudo))
        if (basis := self.output_basis) is None:
            return leaves[0]
        return Linear(basis.offset, tuple(leaves), basis.matrix(self.modelled), None, basis.scores)

    predict = Fit.predict  # without the advice to sample

    def leave_one_out(self) -> Marginals | None:
        return predictive_of(self, self.runs).leave_out(self.runs.x, self.runs.y, self.runs.groups)

    def plug_in(self, estimate: str = "mode") -> Self:
        if estimate in ("median", "mean"):
            self._declare()
        return super().plug_in(estimate)

    def _declare(self) -> NoReturn:
        raise InputError(
            "A censored Gaussian process is approximated by expectation propagation, and has no PyMC model "
            "or posterior draws. Predict with the fit as it is, or use Tobit for a sampled posterior."
        )

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> NoReturn:
        self._declare()

    def _describe(self) -> list[str]:
        return [
            *super()._describe(),
            *self.emulator.describe_censoring(self.runs),
            "Censored values are approximated by expectation propagation",
        ]
