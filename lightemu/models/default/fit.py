"""The default emulator once its members are weighed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.inputs.kinds import extremes
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.default.members import POLYNOMIAL
from lightemu.models.fit import Fit
from lightemu.models.joined_draws import joined_convergence
from lightemu.models.process.fit import ProcessFit
from lightemu.models.trend import EXACT, ExactFitError
from lightemu.predictive.adapted import Adapted
from lightemu.predictive.blend import Blend
from lightemu.predictive.censored_width import CensoredWidth
from lightemu.predictive.local_width import LocalWidth
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

MODE_SHARE = 0.5
NEARLY_AS_GOOD = 1.1  # the polynomial is enough if its error is within this factor of the whole's


@dataclass(frozen=True, eq=False, repr=False)
class DefaultFit(Fit, tag="default-fit"):
    """Errors on held-out runs set its weights and width. `model` and `trace` are those of `lead`."""

    names: tuple[str, ...]  # of all that were weighed; the next three follow it
    errors: np.ndarray
    weights: np.ndarray
    shares: np.ndarray
    members: dict[str, Fit]  # those in use, and the polynomial
    factors: np.ndarray
    df: float
    held_rows: np.ndarray
    held_mean: np.ndarray
    held_sd: np.ndarray
    widening: float  # of the sd, for each range of distance outside the runs
    local: LocalWidth | CensoredWidth | None = None
    inflation: float = 0.0  # the variance of the mean counts this many more times
    scale: ShiftedLog | None = None  # the one that was learnt, and that the members are fitted on
    limits: np.ndarray | None = None  # the lower, then the upper, where outputs were seen to pile up
    fold_seed: int = 0
    unsampled: "DefaultFit | None" = None  # the fit that was sampled, whose weights suit the modes
    mode_share: float = 0.0  # of `unsampled` in the mean

    @cached_property
    def _adapted(self) -> Gaussian:
        return Gaussian(self.scale, None if self.limits is None else (self.limits[0], self.limits[1]))

    @property
    def _is_adapted(self) -> bool:
        return self.scale is not None or self.limits is not None

    @property
    def choice(self) -> pd.DataFrame:
        """Each emulator's held-out error, as a share of the outputs' sds, and its weight."""
        table = pd.DataFrame(
            {"error": self.errors, "weight": self.weights}, pd.Index(self.names, name="emulator")
        )
        return table.sort_values(["weight", "error"], ascending=[False, True])

    @property
    def error(self) -> float:
        """The held-out error of the whole, as a share of the outputs' sds."""
        runs = self.modelled
        errors = (self._held.mean - runs.y[self.held_rows]) / runs.spread
        return float(np.sqrt((errors**2).sum() / len(errors) / max(1, runs.varying.sum())))

    @property
    def lightweight_is_enough(self) -> bool:
        """Whether the averaged polynomial alone predicts nearly as well."""
        return POLYNOMIAL in self.names and self._polynomial_error <= NEARLY_AS_GOOD * self.error + EXACT

    @property
    def _polynomial_error(self) -> float:
        return float(self.errors[self.names.index(POLYNOMIAL)])

    @property
    def in_use(self) -> list[str]:
        """The members that have a share in the mean or in the variance."""
        return [self.names[number] for number in np.flatnonzero(self.weights + self.shares)]

    @property
    def lead(self) -> str:
        """The member with the most weight, where that of many kernels is divided among them."""

        def worth(name: str) -> float:
            member = self.members[name]
            return self.weights[self.names.index(name)] / (
                len(member.parts) if isinstance(member, ProcessFit) else 1
            )

        return max(self._sampled or self.in_use, key=worth)

    @property
    def _sampled(self) -> list[str]:
        return [name for name in self.in_use if self.members[name].trace is not None]

    @cached_property
    def convergence(self) -> Convergence:
        """R-hat, effective sample sizes and divergences over the traces of all the members."""
        others = [name for name in self._sampled if name != self.lead]
        return joined_convergence([self.members[name] for name in (self.lead, *others)], others)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Those of the averaged polynomial. They describe the whole only if `lightweight_is_enough`."""
        if POLYNOMIAL in self.members:
            return self.members[POLYNOMIAL].coefficients(level)
        return super().coefficients(level)

    @property
    def input_inclusion(self) -> pd.Series | None:
        return self.members[POLYNOMIAL].input_inclusion if POLYNOMIAL in self.members else None

    @property
    def _held(self) -> Marginals:
        return self._adapted.observed(
            StudentT(self.held_mean, self.held_sd * np.sqrt(1 - 2 / self.df), self.df)
        )

    def held_out(self) -> tuple[np.ndarray, Marginals]:
        return self.held_rows, self.likelihood.observed(self._held)

    def plug_in(self, estimate: str = "mode") -> "DefaultFit":
        fit = self.unsampled or self
        source = fit if estimate == "mode" else self
        names = [name for name in source._sampled or fit.in_use if name in fit.members]
        return fit._with({name: source.members[name].plug_in(estimate) for name in names})

    def _with(self, members: dict[str, Fit]) -> "DefaultFit":
        fit = replace(self, members=self.members | members)
        return replace(fit, trace=fit.members[fit.lead].trace)

    def _latent(self) -> Predictive:
        if not self._is_adapted:
            return self.blend
        runs = self.members[self.lead].runs
        return Adapted(self.blend, self._adapted, runs.centre.item(), runs.spread.item())

    @cached_property
    def blend(self) -> Blend:
        used = np.flatnonzero(self.weights + self.shares)
        members: Any = tuple(self.members[self.names[number]].latent for number in used)
        weights, shares = self.weights[used], self.shares[used]
        if self.inflation:
            members += tuple(member.without_noise() for member in members)
            weights, shares = np.r_[weights, 0 * weights], np.r_[shares, self.inflation * shares]
        if self.unsampled and self.mode_share:
            modes = self.unsampled.blend
            members, shares = members + modes.members, np.r_[shares, 0 * modes.shares]
            weights = np.r_[(1 - self.mode_share) * weights, self.mode_share * modes.weights]
        box = extremes(self.runs.x)
        return Blend(members, weights, shares, self.factors, self.df, box, self.widening, self.local)

    def _declare(self) -> "pm.Model":
        return self.members[self.lead].model

    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        return self.members[self.lead]._declare_at(x)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "DefaultFit":
        """A member that fits the runs exactly has no posterior to sample, and needs none."""
        unsampled, sampled, refusals = self.plug_in(), {}, []
        fit = self.emulator.reweighed(unsampled, rng)
        for name in progress_bar("Sampling the members", fit.in_use):
            try:
                sampled[name] = fit.members[name]._sample(draws, chains, rng)
            except ExactFitError as refusal:
                refusals.append(refusal)
        if not sampled:
            raise refusals[0]
        return fit.hedged_by(unsampled)._with(sampled)

    def hedged_by(self, unsampled: "DefaultFit") -> "DefaultFit":
        """Modes give the better mean for very smooth outputs, and draws for rough ones.

        Few runs cannot tell which these are, so the mean is halfway between.
        """
        held = self.held_mean
        if np.array_equal(self.held_rows, unsampled.held_rows):
            held = held + MODE_SHARE * (unsampled.held_mean - held)
        return replace(self, unsampled=unsampled, mode_share=MODE_SHARE, held_mean=held)

    def with_trace(self, trace: Any) -> "DefaultFit":
        # Sampling can change which member leads, so its trace says whose it is.
        fit, owner = self.plug_in(), getattr(trace, "attrs", {}).get("member")
        fit = fit if owner in fit.in_use else self
        if owner in fit.in_use:
            fit = fit._with({owner: replace(fit.members[owner], trace=trace)})
        return Fit.with_trace(fit, trace)

    def _with_trace(self, trace: Any) -> "DefaultFit":
        return self._with({self.lead: self.members[self.lead]._with_trace(trace)})

    def record_log_likelihood(self) -> None:
        """The lead's, carried to the outputs as given."""
        for name in self._sampled:
            self.members[name].record_log_likelihood()
        lead = self.members[self.lead]
        if transform := self.emulator.transform:
            lead = replace(lead, emulator=replace(lead.emulator, transform=transform), runs=self.runs)
            lead = lead._with_trace(lead.trace.copy())
            lead.record_log_likelihood()
        trace = lead.trace.copy()
        trace.attrs["member"] = self.lead
        if self.scale:
            jacobian = self._adapted.log_jacobian(lead.runs.y).sum(axis=1)
            trace["log_likelihood"] = trace["log_likelihood"].to_dataset() + jacobian
        object.__setattr__(self, "trace", trace)

    def record_log_prior(self, source: Fit) -> None:
        """Sampling can change which member leads."""
        super().record_log_prior(self)

    @property
    def sampled_title(self) -> str:
        return f"Sampled {len(self._sampled)} of the {len(self.in_use)} member(s) in use"

    def _describe(self) -> list[str]:
        table = self.choice.rename_axis(None).to_string(
            formatters={"error": "{:.3g}".format, "weight": "{:.2f}".format}
        )
        lines = [
            "Default emulator: a weighted average, chosen by cross-validation",
            *table.splitlines(),
            f"Together, on {len(self.held_rows)} held-out runs: {self.error:.3g} of the outputs' sds.",
        ]
        if self.mode_share:
            lines.append(f"The mean takes {self.mode_share:.0%} from the fit before sampling.")
        if self.limits is not None:
            ends = zip(np.tile(self.outputs, 2), self.limits.ravel(), strict=True)
            piles = ", ".join(f"{name} at {end:.6g}" for name, end in ends if np.isfinite(end))
            lines.append(f"Treated as censored, since runs pile up there: {piles}.")
        if self.scale:
            lines.append(f"These are all fitted to {self.scale}, a scale that was learnt from the runs.")
        if POLYNOMIAL in self.members:
            verdict = "would" if self.lightweight_is_enough else "would not"
            lines.append(f"The lightweight emulator {verdict} have been enough.")
        return lines + ([f"The trace and the model are those of: {self.lead}"] if self._sampled else [])
