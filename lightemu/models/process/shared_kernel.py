"""One kernel for all outputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, listing
from lightemu.inference.process.ascent import Summit
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.mode import find_mode, refine, starting_points
from lightemu.inputs.columns import name_runs
from lightemu.inputs.kinds import Categorical
from lightemu.kernels.levels import level_correlation
from lightemu.kernels.stationary import KernelForm
from lightemu.kernels.user_prior import LogPrior
from lightemu.models.process.kernel_fit import KernelEmulator, Problem
from lightemu.models.trend import MOST_JOINT_OUTPUTS, Trend
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.conditional import Conditional, Process
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

MOST_RUNS = 10_000
RUNS_PER_JOINT_OUTPUT = 4
DISTINCT = 1e-2  # as a share of an output's residuals


@dataclass(frozen=True, eq=False)
class SharedKernel(Problem):
    emulator: KernelEmulator
    joint: bool = True  # whether Σ is full or diagonal

    @property
    def title(self) -> str:
        return "Gaussian process" if self.joint else "Gaussian process with independent outputs"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.form.names

    @property
    def law_size(self) -> int:
        return len(self.runs) * (len(self.runs) + 2 * len(self.runs.outputs) + len(self.trend.basis))

    @cached_property
    def trend(self) -> Trend:
        return Trend.checked(self.runs, self.emulator.trend, self.emulator.prior, self.joint)

    @cached_property
    def form(self) -> KernelForm:
        emulator, space = self.emulator, self.runs.space
        everywhere = isinstance(emulator.levels, str)
        forms = dict.fromkeys(space.categorical, emulator.levels) if everywhere else dict(emulator.levels)
        unknown = set(forms) - {*space.categorical, *self.runs.constants}
        if unknown:
            raise InputError(
                f"levels names {listing(sorted(unknown))}, but the categorical inputs are "
                f"{listing(space.categorical) or 'none'}."
            )
        factors = {
            name: level_correlation(name, kind, forms.get(name, "exchangeable"))
            for name, kind in space.items()
            if isinstance(kind, Categorical)
        }
        power = emulator.power if emulator.kernel == "power-exponential" else 2.0
        return KernelForm(space, emulator.kernel, float(power), factors, bool(emulator.warp))

    @cached_property
    def log_prior(self) -> LogPrior:
        return LogPrior(self.emulator.r_prior, len(self.parameter_names), len(self.form.warped))

    @cached_property
    def all_outputs(self) -> Evidence:
        trend, nugget = self.trend, self.emulator.nugget
        fixed = None if isinstance(nugget, str) else float(nugget)
        return Evidence(
            self.form, self.runs.x, trend.design, self.runs.centred, trend.prior, self.joint, fixed
        )

    @cached_property
    def learning(self) -> Evidence:
        """The evidence that the kernel is learnt from.

        A full Σ weighs every direction among the outputs alike, however small. So outputs that
        nearly repeat others are left out, and if Σ is too large for the runs to pin down, the
        kernel is learnt as if it were diagonal. Prediction keeps the full Σ either way.
        """
        trend, whole = self.trend, self.all_outputs
        outputs, joint = trend.unexplained_outputs, self.joint
        if joint and not trend.prior.has_scale:
            distinct = trend.distinct_outputs(DISTINCT)
            joint = len(distinct) <= max(1, len(self.runs) / RUNS_PER_JOINT_OUTPUT)
            outputs = distinct if joint else outputs
        prior = trend.prior if joint else replace(trend, joint=False).prior
        return replace(
            whole, outputs=whole.outputs[:, outputs], prior=prior.for_outputs(outputs), joint=joint
        )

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

    def find_mode(self) -> np.ndarray:
        self.check()
        return self.search().position

    def search(self, near: Summit | None = None) -> Summit:
        """The mode, unchecked. Starting `near` that of a similar problem saves most of the work."""
        if not self.learning.outputs.size:
            return Summit(starting_points(self.learning, self.log_prior)[0], 0.0, np.eye(self.learning.size))
        if near is not None:
            return refine(self.learning, self.log_prior, near)
        return find_mode(self.learning, self.log_prior)

    def _evidence(self) -> Evidence:
        self.trend.require_residuals()
        return self.learning

    def log_evidence(self, theta: np.ndarray) -> float:
        return self._evidence().value(theta)

    def predictive(self, theta: np.ndarray) -> Conditional:
        with threads_for(len(self.runs)):
            whitened = self.all_outputs.whiten(theta)
            return self.trend.predictive(whitened.posterior, Process.given(whitened, self.all_outputs.points))

    def leave_one_out(self, law: Any) -> Marginals | None:
        return law.leave_out(self.runs.x, self.runs.y, self.runs.groups)

    def declare(self) -> "pm.Model":
        from lightemu.inference.process.declaration import declare_process

        return declare_process(self._evidence(), self.emulator.r_prior)

    def sample(self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator) -> Any:
        from lightemu.inference.mcmc.sampling import require_room
        from lightemu.inference.process.chains import sample_kernel

        require_room(draws * chains, (len(self.trend.basis) + 1) * len(self.runs.outputs))
        trace, thetas = sample_kernel(self.declare(), self.learning, self.log_prior, mode, draws, chains, rng)
        trace["posterior"] = trace["posterior"].to_dataset().merge(self.exact_draws(thetas, rng))
        return trace

    def exact_draws(self, thetas: np.ndarray, rng: np.random.Generator) -> Any:
        """B and Σ for each θ of chains by draws, as a Dataset. A large Σ is given by its sds alone."""
        import xarray as xr

        trend, outputs = self.trend, self.trend.unexplained_outputs
        whole = self.all_outputs
        evidence = replace(whole, outputs=whole.outputs[:, outputs], prior=whole.prior.for_outputs(outputs))
        full = self.joint and len(outputs) <= MOST_JOINT_OUTPUTS
        shape = thetas.shape[:2]
        coefficients = np.empty((*shape, len(trend.basis), len(outputs)))
        spreads = np.empty((*shape, *[len(outputs)] * (1 + full)))
        with threads_for(len(self.runs)):
            for place in progress_bar("Drawing coefficients", np.ndindex(shape), total=int(np.prod(shape))):
                posterior = evidence.whiten(thetas[place]).posterior
                drawn, spread = posterior.draw(1, rng) if self.joint else posterior.draw_independent(1, rng)
                if self.joint:
                    spread = spread[0].T @ spread[0] if full else np.linalg.norm(spread[0], axis=0)
                coefficients[place], spreads[place] = trend.basis.to_user_units @ drawn[0], spread
        coefficients[:, :, 0] += self.runs.centre[outputs]
        names = [self.runs.outputs[output] for output in outputs]
        spread_coords = {"output": names} | ({"other_output": names} if full else {})
        variables = {
            "B": (("chain", "draw", "term", "output"), coefficients),
            "Sigma" if full else "sigma": (("chain", "draw", *spread_coords), spreads),
        }
        return xr.Dataset(variables, coords={"term": list(trend.basis.names)} | spread_coords)
