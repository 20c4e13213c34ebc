"""The default emulator once its members are weighed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.errors import warn
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.inputs.kinds import extremes
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.default.members import POLYNOMIAL
from lightemu.models.fit import Fit
from lightemu.models.process.fit import ProcessFit
from lightemu.models.trend import EXACT
from lightemu.predictive.adapted import Adapted
from lightemu.predictive.blend import Blend
from lightemu.predictive.censored_width import CensoredWidth
from lightemu.predictive.local_width import LocalWidth
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

NEARLY_AS_GOOD = 1.1  # the polynomial is enough if its error is within this factor of the whole's


@dataclass(frozen=True, eq=False, repr=False)
class DefaultFit(Fit, tag="default-fit"):
    """`model`, `trace` and `sample` belong to `lead`. Its errors on held-out runs set the width."""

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
    def lead(self) -> str:
        """The member with the most weight, where that of many kernels is divided among them."""

        def worth(name: str) -> float:
            member = self.members[name]
            return self.weights[self.names.index(name)] / (
                len(member.parts) if isinstance(member, ProcessFit) else 1
            )

        return max((name for name in self.members if name in self.names), key=worth)

    @property
    def convergence(self) -> Convergence:
        return self.members[self.lead].convergence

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
        return self._led_by(self.members[self.lead].plug_in(estimate))

    def _led_by(self, lead: Fit) -> "DefaultFit":
        return replace(self, members=self.members | {self.lead: lead}, trace=lead.trace)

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
        box = extremes(self.runs.x)
        return Blend(members, weights, shares, self.factors, self.df, box, self.widening, self.local)

    @cached_property
    def _uncensored(self) -> "DefaultFit":
        """What stands in where a posterior is needed, which a censored process does not have."""
        warn(
            f"Output {self.outputs[0]!r} piles up at a limit, but a censored process cannot be sampled. This "
            "model ignores the limit, and predicts beyond it. For a censored posterior, use Tobit."
        )
        return replace(self.emulator, adapt_outputs=False).fit_prepared(self.runs, np.random.default_rng(0))

    def _declare(self) -> "pm.Model":
        fit = self._uncensored if isinstance(self.local, CensoredWidth) else self
        return fit.members[fit.lead].model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "DefaultFit":
        fit = self._uncensored if isinstance(self.local, CensoredWidth) else self
        return fit._led_by(fit.members[fit.lead]._sample(draws, chains, rng))

    @property
    def _user_design(self) -> np.ndarray | None:
        return None if self._is_adapted else self.members[self.lead]._user_design

    def _describe(self) -> list[str]:
        table = self.choice.rename_axis(None).to_string(
            formatters={"error": "{:.3g}".format, "weight": "{:.2f}".format}
        )
        lines = [
            "Default emulator: a weighted average, chosen by cross-validation",
            *table.splitlines(),
            f"Together, on {len(self.held_rows)} held-out runs: {self.error:.3g} of the outputs' sds.",
        ]
        if self.limits is not None:
            ends = zip(np.tile(self.outputs, 2), self.limits.ravel(), strict=True)
            piles = ", ".join(f"{name} at {end:.6g}" for name, end in ends if np.isfinite(end))
            lines.append(f"Treated as censored, since runs pile up there: {piles}.")
        if self.scale:
            lines.append(f"These are all fitted to {self.scale}, a scale that was learnt from the runs.")
        if POLYNOMIAL in self.members:
            verdict = "would" if self.lightweight_is_enough else "would not"
            lines.append(f"The lightweight emulator {verdict} have been enough.")
        return lines + ([f"Sampled member: {self.lead}"] if self.trace is not None else [])
