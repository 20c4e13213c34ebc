"""A kernel of its own for each output, or for each of some quantities that the outputs are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals
from lightemu.inference.conjugate.priors import ConjugatePrior, Prior
from lightemu.inputs.runs import Runs
from lightemu.kernels.user_prior import r_distribution
from lightemu.kernels.warping import WARP_SD
from lightemu.models.process.combinations import Combinations
from lightemu.models.process.kernel_fit import KernelEmulator, Problem
from lightemu.models.process.shared_kernel import SharedKernel
from lightemu.models.trend import Trend
from lightemu.numerics.parallel import run_tasks
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.linear import Linear

if TYPE_CHECKING:
    import pymc as pm


def scalar_problem(emulator: KernelEmulator, runs: Runs, name: str, values: np.ndarray) -> SharedKernel:
    """One quantity, with a value at each of the runs."""
    return SharedKernel(emulator, replace(runs, y=values.reshape(-1, 1).copy(), outputs=(name,)), joint=False)


def find_modes(parts: Sequence[SharedKernel]) -> np.ndarray:
    # Copies, so that what a search caches is freed as soon as it ends.
    return np.array(
        run_tasks(lambda part: replace(part).find_mode(), [(p,) for p in parts], "Fitting kernels")
    )


@dataclass(frozen=True, eq=False)
class SeparateKernels(Problem):
    """Independent scalar problems, and how the outputs are put together from them (see `Linear`)."""

    kind: str  # what a part is: "output" or "component"
    parts: tuple[SharedKernel, ...]
    offset: np.ndarray
    loadings: Any
    remainder: Conditional | None = None

    @classmethod
    def for_outputs(cls, emulator: KernelEmulator, runs: Runs) -> "SeparateKernels":
        from scipy.sparse import csr_array

        regressors = len(Trend.checked(runs, emulator.trend, emulator.prior, joint=False).basis)
        combinations = Combinations(runs)
        weights = combinations.weights
        outputs = runs.fitted_outputs if weights is None else combinations.sources
        parts = tuple(
            scalar_problem(
                replace(emulator, prior=_prior_for_output(emulator.prior, output, regressors, runs)),
                runs,
                runs.outputs[output],
                runs.y[:, output],
            )
            for output in outputs.tolist()
        )
        if weights is not None:
            return cls(emulator, runs, "output", parts, runs.centre - runs.centre[outputs] @ weights, weights)
        loadings = csr_array(
            (runs.varying[outputs].astype(float), (np.arange(len(parts)), outputs)),
            shape=(len(parts), len(runs.outputs)),
        )
        return cls(emulator, runs, "output", parts, np.where(runs.varying, 0.0, runs.centre), loadings)

    @property
    def title(self) -> str:
        return f"Gaussian processes for {len(self.parts)} separate {self.kind}(s), each"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.parts[0].parameter_names

    @property
    def kernel_names(self) -> pd.Index:
        return pd.Index([part.runs.outputs[0] for part in self.parts], name=self.kind)

    @property
    def law_size(self) -> int:
        return len(self.parts) * self.parts[0].law_size + self.loadings.size

    @cached_property
    def _informative(self) -> list[int]:
        """The parts that say something about their kernels. The trend fits the others exactly."""
        found = [number for number, part in enumerate(self.parts) if len(part.trend.unexplained_outputs)]
        if not found:
            self.parts[0].trend.require_residuals()
        return found

    def find_mode(self) -> np.ndarray:
        return find_modes(self.parts)

    def log_evidence(self, theta: np.ndarray) -> float:
        return sum(self.parts[number].log_evidence(theta[number]) for number in self._informative)

    def predictive(self, theta: np.ndarray) -> Linear:
        laws = tuple(part.predictive(row) for part, row in zip(self.parts, theta, strict=True))
        return Linear(self.offset, laws, self.loadings, self.remainder)

    def leave_one_out(self, law: Any) -> Marginals | None:
        return law.leave_out(self.runs.x, np.hstack([part.runs.y for part in self.parts]), self.runs.groups)

    def declare(self) -> "pm.Model":
        from lightemu.inference.process.declaration import declare_processes

        evidences = {number: self.parts[number].learning for number in self._informative}
        return declare_processes(evidences, list(self.kernel_names), self.emulator.r_prior)

    def sample(self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator) -> Any:
        import xarray as xr

        from lightemu.inference.mcmc.sampling import require_room

        require_room(draws * chains, mode.size + len(self.parts) * (len(self.parts[0].trend.basis) + 1))
        generators = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=len(self.parts))]
        tasks = [(self.parts[j], mode[j], draws, chains, generators[j]) for j in self._informative]
        traces = run_tasks(SharedKernel.sample, tasks, "Sampling kernels")
        posteriors = [trace["posterior"].to_dataset() for trace in traces]
        sampled = dict(zip(self._informative, (each.drop_dims("output") for each in posteriors), strict=True))
        kernels = [
            sampled[j] if j in sampled else self._prior_draws(sampled[self._informative[0]], generators[j])
            for j in range(len(self.parts))
        ]
        exact = xr.concat([each[["B", "sigma"]] for each in posteriors], "output")
        posterior = (
            xr.concat(kernels, self.kernel_names.rename("kernel"))
            .transpose("chain", "draw", "kernel", ...)
            .merge(exact.rename(output=self.kind))
            .assign_attrs(thinning=max(each.attrs["thinning"] for each in posteriors))
        )
        diverging = xr.concat([trace["sample_stats"]["diverging"] for trace in traces], "kernel").any(
            "kernel"
        )
        return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": diverging.to_dataset()})

    def _prior_draws(self, like: Any, rng: np.random.Generator) -> Any:
        """A kernel that the runs say nothing about keeps its prior."""
        import pymc as pm

        priors = {"r": self.emulator.r_prior, "nugget": None}
        drawn = {
            name: pm.draw(
                r_distribution(priors[name], like[name].shape), random_seed=rng, mode="FAST_COMPILE"
            )
            for name in like.data_vars
            if name != "warp"
        }
        if "warp" in like:
            drawn["warp"] = rng.normal(0, WARP_SD, like["warp"].shape)
        return like.copy(data=drawn)


def _prior_for_output(prior: Prior, output: int, regressors: int, runs: Runs) -> Prior:
    if not isinstance(prior, ConjugatePrior):
        return prior
    outputs = len(runs.outputs)
    mean = prior.mean[:, None] if prior.mean.shape == (regressors,) else prior.mean
    scale = prior.scale.diagonal() if prior.scale.ndim == 2 else prior.scale
    return replace(
        prior,
        mean=np.broadcast_to(mean, (regressors, outputs))[:, output],
        scale=np.broadcast_to(scale, outputs)[output],
    )
