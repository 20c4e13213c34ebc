"""One kernel and its trend laid over some runs, before θ is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.conjugate.update import FEWEST_DF, Posterior, PriorRows
from lightemu.inference.mcmc.convergence import EXACT
from lightemu.inference.process.bfgs import Mode
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.left_out import left_out_densities
from lightemu.inference.process.mode import carried_over, find_mode, refine
from lightemu.inference.process.replicates import Replicates
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.kernels.kernel import Kernel
from lightemu.kernels.parameters import Parameters
from lightemu.models.process.options import KernelEmulator
from lightemu.models.trend import Trend
from lightemu.numerics.blocks import blocks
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

    output_dims: ClassVar[tuple[str, ...]] = ("output",)  # of B and Σ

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

    def sample(
        self,
        mode: np.ndarray,
        draws: int,
        chains: int,
        rng: np.random.Generator,
        sides: np.ndarray | None = None,
    ) -> tuple[Any, np.ndarray]:
        """A trace of the kernel's parameters with exact draws of the rest, and the runs' `left_out`."""
        from lightemu.inference.process.chains import sample_kernel

        trace = sample_kernel(self.learning, mode, draws, chains, rng)
        exact, left_out = self.exact_draws(self.parameters.theta_draws(trace), rng, sides)
        trace["posterior"] = trace["posterior"].to_dataset().merge(exact)
        return trace, left_out

    @property
    def declared_outputs(self) -> np.ndarray:
        """Those that the PyMC model holds. One that the trend fits exactly has no density."""
        return self.trend.unexplained_outputs

    @cached_property
    def declared(self) -> Evidence:
        """Of the PyMC model. It takes a large or singular Σ by its sds, whose posterior stays as it is."""
        whole, outputs = self.evidence, self.trend.unexplained_outputs
        full = self.joint and self.trend.has_joint_density
        prior = replace(whole.prior, evidence_df=whole.prior.df + (len(outputs) - 1 if full else 0))
        return replace(whole, outputs=whole.outputs[:, outputs], prior=prior.for_outputs(outputs), joint=full)

    @property
    def learns_from_declared(self) -> bool:
        """Not so for several outputs with a full Σ that has no scale in its prior: see `learning`."""
        forms = {
            (each.outputs.shape, each.prior.evidence_df, each.joint and each.outputs.shape[1] > 1)
            for each in (self.learning, self.declared)
        }
        return len(forms) == 1

    @property
    def user_prior(self) -> PriorRows:
        return self.trend.user_prior.for_outputs(self.trend.unexplained_outputs)

    def user_design(self, x: np.ndarray) -> np.ndarray:
        """H for the B of the PyMC model. HB has the values at each point together."""
        return self.trend.basis.user_design(x)

    def user_posterior(self, theta: np.ndarray) -> Posterior:
        """Of the PyMC model's B and Σ, given θ."""
        posterior = self.declared.solve(theta).posterior
        root = self.trend.basis.to_user_units @ posterior.row_root
        return replace(posterior, mean=self._in_user_units(posterior.mean), row_root=root)

    def _in_user_units(self, coefficients: np.ndarray) -> np.ndarray:
        coefficients = self.trend.basis.to_user_units @ coefficients
        coefficients[..., 0, :] += self.trend.runs.centre[self.trend.unexplained_outputs]
        return coefficients

    def _solved(
        self, thetas: np.ndarray, sides: np.ndarray | None
    ) -> Iterator[tuple[list[Posterior], np.ndarray]]:
        """Batch by batch, the θs' posteriors and the runs' `left_out`. A repeated θ is solved once."""
        evidence, rows = self.declared, thetas.reshape(-1, thetas.shape[-1])
        size = self.leaf_size + (len(self.trend.basis) + len(self.runs)) * evidence.outputs.shape[1]
        sides = None if sides is None else sides[:, self.declared_outputs]
        with threads_for(len(evidence.points)), progress_bar("Leaving out runs", total=len(rows)) as bar:
            for batch in blocks(len(rows), size):
                distinct, places = np.unique(rows[batch], axis=0, return_inverse=True)
                solutions = list(map(evidence.solve, distinct))
                densities = left_out_densities(solutions, evidence.joint, sides)
                yield [solutions[at].posterior for at in places], densities[places]
                bar.update(len(places))

    def left_out(self, thetas: np.ndarray, sides: np.ndarray | None = None) -> np.ndarray:
        """The log density of each run given the others, for each θ: chains by draws by runs.

        `sides` is runs by outputs, and marks values that stand for a whole tail by its sign.
        """
        return np.vstack([each for _, each in self._solved(thetas, sides)]).reshape(*thetas.shape[:2], -1)

    def exact_draws(
        self, thetas: np.ndarray, rng: np.random.Generator, sides: np.ndarray | None = None
    ) -> tuple[Any, np.ndarray]:
        """B and Σ for each θ of chains by draws, as a Dataset, and `left_out` from the same solutions."""
        import xarray as xr

        full, batches = self.declared.joint, []
        for posteriors, densities in self._solved(thetas, sides):
            drawn, spreads = _draw_each(posteriors, self.joint, rng)
            if self.joint:
                spreads = spreads.mT @ spreads if full else np.linalg.norm(spreads, axis=1)
            batches.append((self._in_user_units(drawn), spreads, densities))
        coefficients, spreads, densities = (
            np.concatenate(own).reshape(*thetas.shape[:2], *own[0].shape[1:])
            for own in zip(*batches, strict=True)
        )
        names = [self.trend.runs.outputs[output] for output in self.trend.unexplained_outputs]
        spread_coords = {"output": names} | ({"other_output": names} if full else {})
        variables = {
            "B": (("chain", "draw", "term", "output"), coefficients, EXACT),
            "Sigma" if full else "sigma": (("chain", "draw", *spread_coords), spreads, EXACT),
        }
        exact = xr.Dataset(variables, coords={"term": list(self.trend.basis.names)} | spread_coords)
        return exact if self.output_dims else exact.squeeze("output", drop=True), densities


def _draw_each(
    posteriors: Sequence[Posterior], joint: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """From each posterior, B and a root of Σ, or the sds of a diagonal Σ. They share their shapes and df."""
    first, count = posteriors[0], len(posteriors)
    means, row_roots = (
        np.array([each.mean for each in posteriors]),
        np.array([each.row_root for each in posteriors]),
    )
    if joint:
        roots = first.draw_mixers(count, rng) @ np.array([each.scale_root for each in posteriors])
        return means + row_roots @ rng.standard_normal(
            (count, len(first.mean), roots.shape[1])
        ) @ roots, roots
    scales = np.array([each.scale_diagonal for each in posteriors])
    sds = np.sqrt(scales / rng.chisquare(first.df, scales.shape))
    return means + row_roots @ rng.standard_normal(means.shape) * sds[:, None], sds
