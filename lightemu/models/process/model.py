"""One kernel and its trend laid over some runs, before θ is known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.mcmc.convergence import EXACT
from lightemu.inference.process.bfgs import Mode
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.mode import carried_over, find_mode, refine
from lightemu.inference.process.replicates import Replicates
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.kernels.kernel import Kernel
from lightemu.kernels.parameters import Parameters
from lightemu.models.process.options import KernelEmulator
from lightemu.models.trend import MOST_JOINT_OUTPUTS, Trend
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.leaf import Leaf
from lightemu.progress import progress_bar

MOST_RUNS = 10_000
RUNS_PER_JOINT_OUTPUT = 4
DISTINCT = 1e-2  # as a share of an output's residuals
JITTER_PER_RUN = 5e-14


@dataclass(frozen=True, eq=False)
class ProcessModel:
    emulator: KernelEmulator
    runs: Runs
    joint: bool = False  # whether Σ is full or diagonal
    jitter: float = JITTER_PER_RUN

    @property
    def leaf_size(self) -> int:
        """About how many values one `leaf` holds."""
        runs = self.runs
        return runs.point_count**2 + len(runs) * (2 * len(runs.outputs) + len(self.trend.basis))

    @cached_property
    def trend(self) -> Trend:
        return Trend.checked(self.runs, self.emulator.trend, self.emulator.prior, self.joint)

    @cached_property
    def kernel(self) -> Kernel:
        return self.emulator.kernel_over(self.runs)

    @property
    def parameters(self) -> Parameters:
        return self.evidence.parameters

    @cached_property
    def evidence(self) -> Evidence:
        """The marginal likelihood of all the outputs, as a function of the kernel's parameters."""
        own = tuple(self.emulator.with_r_prior(each, self.kernel.order) for each in self.kernel.parameters)
        runs, trend = self.runs, self.trend
        return Evidence(
            self.kernel,
            own,
            runs.x,
            trend.design,
            runs.centred,
            trend.prior,
            self.joint,
            self.emulator.fixed_nugget,
            self.jitter,
            replicates=Replicates.of(runs.groups),
            varying_noise=self.emulator.noise_over(runs, int(runs.varying.sum())),
            nugget_prior=self.emulator.nugget_prior,
        )

    @cached_property
    def learning(self) -> Evidence:
        """The evidence that the kernel is learnt from.

        A full Σ weighs every direction among the outputs alike, however small. So outputs that
        nearly repeat others are left out, and if Σ is too large for the runs to pin down, the
        kernel is learnt as if it were diagonal. Prediction keeps the full Σ either way.
        """
        trend, whole = self.trend, self.evidence
        outputs, joint = trend.unexplained_outputs, self.joint
        if joint and not trend.prior.has_scale:
            distinct = trend.distinct_outputs(DISTINCT)
            joint = len(distinct) <= max(1, len(self.runs) / RUNS_PER_JOINT_OUTPUT)
            outputs = distinct if joint else outputs
        prior = trend.prior if joint else replace(trend, joint=False).prior
        return replace(
            whole, outputs=whole.outputs[:, outputs], prior=prior.for_outputs(outputs), joint=joint
        )

    @property
    def rate_count(self) -> int:
        """The kernel's parameters, but for warps, which a prior holds close to zero."""
        return sum(len(each.labels) for each in self.kernel.parameters if each.name != "warp")

    def check(self) -> None:
        runs = self.runs
        if runs.point_count > MOST_RUNS:
            raise InputError(
                f"A Gaussian process takes at most {MOST_RUNS:,} runs at distinct points, and there are "
                f"{runs.point_count:,}. Use a subset of them or the Lightweight emulator."
            )
        # With fewer, the runs can be explained away by chance, and the intervals come out far too narrow.
        needed = self.rate_count + self.trend.prior.flat_count + FEWEST_DF
        if len(runs) < needed:
            raise InputError(
                f"A Gaussian process with {len(runs.space)} input(s) and this trend needs at least {needed} "
                f"distinct runs, but there are {len(runs)}. Add runs (ten an input is usual) or drop inputs."
            )
        repeated = np.bincount(runs.groups)[runs.groups] > 1
        if self.emulator.fixed_nugget == 0 and repeated.any():
            raise InputError(
                "With nugget=0 the emulator passes through every run, but "
                f"{name_runs(runs.take(repeated).labels)} repeat the same inputs with different outputs. "
                "Estimate the nugget, or correct the runs."
            )

    def find_mode(self) -> np.ndarray:
        self.check()
        return self.search().position

    @property
    def has_residuals(self) -> bool:
        """Otherwise the trend fits the runs exactly, and they say nothing about the kernel."""
        return len(self.trend.unexplained_outputs) > 0

    def search(self, near: Mode | None = None) -> Mode:
        """The mode, unchecked. Starting `near` that of a similar problem saves most of the work."""
        if not self.has_residuals:
            return Mode(self.parameters.starts[0], 0.0, np.eye(self.parameters.size))
        if near is None and self.learning.varying_noise:
            # The search from several starts is far cheaper without the noise's many parameters.
            constant = replace(self.learning, varying_noise=None)
            near = carried_over(find_mode(constant), constant, self.learning)
        return find_mode(self.learning) if near is None else refine(self.learning, near)

    def leaf(self, theta: np.ndarray) -> Leaf:
        with threads_for(len(self.evidence.points)):
            solution = self.evidence.solve(theta)
            return self.trend.conditional(solution.posterior, solution)

    def sample(self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator) -> Any:
        """A trace of the kernel's parameters, with exact draws of the rest."""
        from lightemu.inference.process.chains import sample_kernel

        trace = sample_kernel(self.learning, mode, draws, chains, rng)
        exact = self.exact_draws(self.parameters.theta_draws(trace), rng)
        trace["posterior"] = trace["posterior"].to_dataset().merge(exact)
        return trace

    @property
    def _unexplained(self) -> Evidence:
        """Of the outputs that the trend does not fit exactly."""
        whole, outputs = self.evidence, self.trend.unexplained_outputs
        return replace(whole, outputs=whole.outputs[:, outputs], prior=whole.prior.for_outputs(outputs))

    def exact_draws(self, thetas: np.ndarray, rng: np.random.Generator) -> Any:
        """B and Σ for each θ of chains by draws, as a Dataset. A large Σ is given by its sds alone."""
        import xarray as xr

        trend, outputs, evidence = self.trend, self.trend.unexplained_outputs, self._unexplained
        full = self.joint and len(outputs) <= MOST_JOINT_OUTPUTS
        shape = thetas.shape[:2]
        coefficients = np.empty((*shape, len(trend.basis), len(outputs)))
        spreads = np.empty((*shape, *[len(outputs)] * (1 + full)))
        with threads_for(len(evidence.points)):
            for place in progress_bar("Drawing coefficients", np.ndindex(shape), total=int(np.prod(shape))):
                posterior = evidence.solve(thetas[place]).posterior
                drawn, spread = posterior.draw(1, rng) if self.joint else posterior.draw_independent(1, rng)
                if self.joint:
                    spread = spread[0].T @ spread[0] if full else np.linalg.norm(spread[0], axis=0)
                coefficients[place], spreads[place] = trend.basis.to_user_units @ drawn[0], spread
        coefficients[:, :, 0] += trend.runs.centre[outputs]
        names = [trend.runs.outputs[output] for output in outputs]
        spread_coords = {"output": names} | ({"other_output": names} if full else {})
        variables = {
            "B": (("chain", "draw", "term", "output"), coefficients, EXACT),
            "Sigma" if full else "sigma": (("chain", "draw", *spread_coords), spreads, EXACT),
        }
        return xr.Dataset(variables, coords={"term": list(trend.basis.names)} | spread_coords)
