"""A fitted Gaussian process, or several side by side: at one kernel, or as a mixture over its draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from lightemu.errors import InputError, warn
from lightemu.inference.mcmc.thinning import Thinning
from lightemu.inference.process.evidence import Evidence
from lightemu.inputs.columns import Table
from lightemu.inputs.runs import Runs
from lightemu.kernels.parameters import Parameters
from lightemu.likelihoods.gaussian import censored_side
from lightemu.models.fit import Fit
from lightemu.models.prediction import Prediction
from lightemu.models.process.model import JITTER_PER_RUN, ProcessModel
from lightemu.models.process.options import KernelEmulator
from lightemu.models.process.outputs import OutputBasis
from lightemu.numerics.blocks import blocks
from lightemu.numerics.parallel import run_tasks
from lightemu.predictive.linear import Linear
from lightemu.predictive.mixture import Component, Mixture
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

FEWEST_RUNS_PER_PARAMETER = 4
MOST_HELD_DENSITIES = 50_000_000  # of runs under draws, from kernels that are sampled before any is added up


def find_modes(parts: Sequence[ProcessModel]) -> np.ndarray:
    # Copies, so that what a search caches is freed as soon as it ends.
    return np.array(
        run_tasks(lambda part: replace(part).find_mode(), [(part,) for part in parts], "Fitting kernels")
    )


@dataclass(frozen=True, eq=False, repr=False)
class ProcessFit(Fit, tag="process-fit"):
    """θ holds the kernel's and noise's parameters, then any log nugget. Several kernels have a row each."""

    emulator: Any
    theta: np.ndarray
    output_basis: OutputBasis | None = None  # None if one kernel serves all the outputs
    estimate: str = "mode"  # what `theta` is
    jitter: float = JITTER_PER_RUN
    mixed: np.ndarray | None = field(default=None, kw_only=True)  # the draws of θ that prediction mixes
    mixed_weights: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, parts: Sequence[ProcessModel], emulator: KernelEmulator, runs: Runs, *given: Any) -> Self:
        """It keeps the `parts` that were just solved. A loaded fit builds them again."""
        return cls(emulator, runs, *given).remember(parts=parts)

    @cached_property
    def parts(self) -> Sequence[ProcessModel]:
        if self.output_basis is None:
            return [self.emulator.model(self.modelled, self.jitter)]
        return self.output_basis.models(self.emulator, self.modelled, self.jitter)

    @property
    def _layout(self) -> Parameters:
        return self.parts[0].parameters

    @property
    def _kernel_names(self) -> pd.Index | None:
        basis = self.output_basis
        return basis and pd.Index([part.runs.outputs[0] for part in self.parts], name=basis.kind)

    def _rows(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(len(self.parts), -1)

    @property
    def parameters(self) -> dict[str, Any]:
        """The kernel's parameters by name, and any estimated nugget. Several kernels have a row each."""
        kernels, values = self._kernel_names, self._layout.variables(self.theta)

        def labelled(name: str, labels: Sequence[str] | None) -> Any:
            if labels is None:
                return float(values[name]) if kernels is None else pd.Series(values[name], kernels, name=name)
            if kernels is None:
                return pd.Series(values[name], labels, name=name)
            return pd.DataFrame(values[name], kernels, labels)

        return {each.name: labelled(each.name, each.labels if each.dims else None) for each in self._layout}

    @property
    def r(self) -> Any:
        """The larger r is, the faster the outputs change along that input."""
        if "r" not in (parameters := self.parameters):
            raise AttributeError("This kernel has no r. See fit.parameters.")
        return parameters["r"]

    @property
    def nugget(self) -> Any:
        """The noise variance, as a share of the process's. If it varies, its geometric mean."""
        fixed = self.emulator.fixed_nugget
        return self.parameters["nugget"] if fixed is None else fixed

    @property
    def _informative(self) -> dict[int, ProcessModel]:
        """The parts that say something about their kernels. The trend fits the others exactly."""
        found = {number: part for number, part in enumerate(self.parts) if part.has_residuals}
        if not found:
            self.parts[0].trend.require_residuals()
        return found

    @property
    def log_evidence(self) -> float:
        """log p(Y | θ), less a constant under an improper prior."""
        rows = self._rows(self.theta)
        return sum(part.learning.value(rows[number]) for number, part in self._informative.items())

    @cached_property
    def theta_draws(self) -> np.ndarray:
        """The posterior draws of the kernel's parameters θ: chains by draws by the shape of θ."""
        return self._layout.theta_draws(self.trace)

    def plug_in(self, estimate: str = "mode") -> Self:
        super().plug_in(estimate)
        if estimate == self.estimate and (estimate == "mode" or self.trace is None):
            theta = self.theta
        elif estimate == "mode":
            theta = find_modes(self.parts).reshape(self.theta.shape)
        elif self.trace is None:
            raise InputError(
                f"The posterior {estimate} needs draws. Call fit.sample().plug_in({estimate!r})."
            )
        else:
            theta = (np.median if estimate == "median" else np.mean)(self.theta_draws, axis=(0, 1))
        return replace(self, theta=theta, estimate=estimate, trace=None, mixed=None, mixed_weights=None)

    @property
    def tuned_count(self) -> int:
        return self.theta.shape[-1]

    @property
    def runs_per_parameter(self) -> float:
        return len(self.runs) / self.parts[0].rate_count

    def predict(self, X: Table, *, noise: bool = True) -> Prediction:
        if self.trace is None and self.runs_per_parameter < FEWEST_RUNS_PER_PARAMETER:
            warn(
                f"{len(self.runs)} runs say little about {self.parts[0].rate_count} kernel parameters, so "
                "intervals that take them as known are too narrow. "
                "Use fit.sample() (--full-bayes), or add runs."
            )
        return super().predict(X, noise=noise)

    def given(self, theta: np.ndarray) -> Component:
        """The predictive distribution under one value of θ, on the scale that is modelled."""
        leaves: Any = tuple(part.leaf(row) for part, row in zip(self.parts, self._rows(theta), strict=True))
        if (basis := self.output_basis) is None:
            return leaves[0]
        return Linear(basis.offset, leaves, *self._beyond_scores, basis.scores)

    @cached_property
    def _beyond_scores(self) -> tuple[Any, Any]:
        assert self.output_basis is not None
        return self.output_basis.matrix(self.modelled), self.output_basis.noise(self.parts[0].trend)

    def _over_kernels(self, given: Callable[[np.ndarray], Component], size: int) -> Predictive:
        """`size` is about how many values one component holds."""
        if (mixed := self.mixed) is None or self.mixed_weights is None:
            return given(self.theta)
        return Mixture(lambda number: given(mixed[number]), self.mixed_weights, size, is_trace=True)

    def _latent(self) -> Predictive:
        return self._over_kernels(self.given, len(self.parts) * (self.parts[0].leaf_size + len(self.outputs)))

    def refit(self, runs: Runs, rng: np.random.Generator) -> Fit:
        fit = super().refit(runs, rng)
        return fit if self.estimate == "mode" else fit.sample(seed=rng).plug_in(self.estimate)

    @property
    def _declared_outputs(self) -> np.ndarray:
        """The positions of the outputs that the PyMC model holds."""
        informative, basis = self._informative, self.output_basis
        if basis is None:
            return self.parts[0].declared_outputs
        return np.arange(len(self.outputs)) if basis.sources is None else basis.sources[list(informative)]

    def _declare(self) -> "pm.Model":
        return self._declare_at(None)

    def _declare_at(self, x: np.ndarray | None) -> "pm.Model":
        from lightemu.models.process.declared import Declaration

        given = self.parts, self._informative, self._rows(self.theta), self.output_basis
        return Declaration(self.modelled, *given, self._declared_outputs).model(x)

    def with_draws(
        self, trace: Any, thinning: Thinning | None = None, fewest_runs: float | None = None
    ) -> Self:
        """With a trace, and the few of its kernels that stand for all in prediction."""
        draws = self._layout.theta_draws(trace).reshape(-1, *self.theta.shape)
        # With few runs the sd depends on the posterior's far tails, which balancing does not keep.
        balance = self.runs_per_parameter >= (fewest_runs or FEWEST_RUNS_PER_PARAMETER)
        mixed, weights = (thinning or Thinning()).representatives(draws, balance)
        return replace(self, trace=trace, mixed=mixed, mixed_weights=weights)

    @property
    def _evidences(self) -> Sequence[Evidence]:
        """That each part's kernel is learnt from."""
        return [part.learning for part in self.parts]

    def roughly_sampled(self, rng: np.random.Generator) -> Self:
        """As a mixture over a short chain from each kernel's mode, with no trace."""
        from lightemu.inference.process.chains import SHORT_DRAWS, short_chain

        drawn = [
            short_chain(evidence, row, rng) if part.has_residuals else np.tile(row, (SHORT_DRAWS, 1))
            for part, evidence, row in zip(self.parts, self._evidences, self._rows(self.theta), strict=True)
        ]
        mixed = np.stack(drawn, axis=1).reshape(-1, *self.theta.shape)
        return replace(self, mixed=mixed, mixed_weights=np.full(len(mixed), 1 / len(mixed)))

    def _with_trace(self, trace: Any) -> Self:
        thetas = self._layout.theta_draws(trace)
        thetas = thetas.reshape(*thetas.shape[:2], len(self.parts), -1)
        left_out = sum(
            part.left_out(thetas[:, :, at], self._tails(at)) for at, part in self._informative.items()
        )
        return self._with_left_out(trace, left_out)

    def _tails(self, part: int) -> np.ndarray | None:
        """Marks a part's values that stand for a whole tail, as a zero does under a square root."""
        if (basis := self.output_basis) and basis.sources is None:
            return None
        y = (
            self.modelled.y[:, basis.sources[[part]]]
            if basis and basis.sources is not None
            else self.modelled.y
        )
        return censored_side(y, *self.likelihood.latent_ends)

    @property
    def _own_likelihood(self) -> Any:
        """Of these very runs."""
        return self.likelihood

    def _with_left_out(self, trace: Any, left_out: Any) -> Self:
        """With a trace, whose log likelihood is the parts' `left_out` carried to the outputs as given."""
        import xarray as xr

        from lightemu.inference.conjugate.declaration import run_coordinate

        outputs, basis = self._declared_outputs, self.output_basis
        y = self.modelled.y[:, outputs]
        if self.likelihood.transform:
            left_out += self._own_likelihood.log_jacobian(self.modelled.y)[:, outputs].sum(axis=1)
        if basis and basis.sources is None:
            left_out += basis.left_out_beyond_scores(self.modelled)
        runs = {"run": run_coordinate(self.runs.labels)}
        draws = {dim: trace["posterior"][dim].values for dim in ("chain", "draw")}
        names = {"output": [self.outputs[at] for at in outputs]}
        for group, values, coords in (
            ("log_likelihood", left_out, draws | runs),
            ("observed_data", y, runs | names),
        ):
            trace[group] = xr.Dataset({"Y": (tuple(coords), values)}, coords)
        return self.with_draws(trace)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        from lightemu.inference.mcmc.sampling import require_room

        informative, trend = self._informative, self.parts[0].trend
        exact = len(self.parts) * (len(trend.basis) + 1) * len(trend.runs.outputs)
        require_room(draws * chains, exact + self.theta.size + len(self.runs))
        if self.output_basis is None:
            return self._with_left_out(*self.parts[0].sample(self.theta, draws, chains, rng, self._tails(0)))
        generators = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=len(self.parts))]
        tasks = [
            (part, self.theta[at], draws, chains, generators[at], self._tails(at))
            for at, part in informative.items()
        ]
        traces, left_out = [], np.zeros((chains, draws, len(self.runs)))
        for batch in blocks(len(tasks), left_out.size, MOST_HELD_DENSITIES):
            for trace, own in run_tasks(ProcessModel.sample, tasks[batch], "Sampling kernels"):
                traces.append(trace)
                left_out += own
        trace = self._side_by_side(dict(zip(informative, traces, strict=True)), generators)
        return self._with_left_out(trace, left_out)

    def _side_by_side(self, traces: dict[int, Any], generators: Sequence[np.random.Generator]) -> Any:
        """One trace from those of the informative parts. Any other kernel keeps its prior."""
        import pymc as pm
        import xarray as xr

        posteriors = {number: trace["posterior"].to_dataset() for number, trace in traces.items()}
        like, names = (
            next(iter(posteriors.values())).drop_dims("output").drop_dims("term"),
            self._kernel_names,
        )
        assert names is not None

        def kernel(number: int) -> xr.Dataset:
            if number in posteriors:
                return posteriors[number][list(like.data_vars)]
            priors = {each.name: each.prior.distribution(like[each.name].shape) for each in self._layout}
            drawn = pm.draw(list(priors.values()), random_seed=generators[number], mode="FAST_COMPILE")
            return like.copy(data=dict(zip(priors, drawn, strict=True)))

        exact = xr.concat([each[["B", "sigma"]] for each in posteriors.values()], "output")
        posterior = (
            xr.concat(list(map(kernel, range(len(names)))), names.rename("kernel"))
            .transpose("chain", "draw", "kernel", ...)
            .merge(exact.rename(output=names.name))
            .assign_attrs(thinning=max(each.attrs["thinning"] for each in posteriors.values()))
        )
        diverging = xr.concat([trace["sample_stats"]["diverging"] for trace in traces.values()], "kernel")
        return xr.DataTree.from_dict(
            {"posterior": posterior, "sample_stats": diverging.any("kernel").to_dataset()}
        )

    def _describe(self) -> list[str]:
        basis, kernel, (first, *_) = self.output_basis, self.emulator.kernel, self._layout
        values = self.parameters[first.name]
        largest = (values.median() if basis else values).sort_values(ascending=False).head(6)
        title = (
            f"Gaussian processes for {len(self.parts)} separate {basis.kind}(s), each"
            if basis
            else self.emulator.title
        )
        return [
            f"{title} with a {kernel} kernel",
            f"At the posterior {self.estimate}{' (median over the kernels)' if basis else ''}: "
            f"nugget {np.median(self.nugget):.2g}; largest {first.name} "
            + ", ".join(f"{name} {value:.3g}" for name, value in largest.items()),
            *(["The noise varies with the inputs"] if self.emulator.noise == "varying" else []),
        ]
