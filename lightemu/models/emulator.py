"""What every emulator's specification provides."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lightemu.distributions.transforms import TRANSFORMS
from lightemu.errors import InputError, listing, require_choice, require_count
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inputs.basis import Basis
from lightemu.inputs.columns import Table, name_runs
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, resolve_terms
from lightemu.models.fit import Fit
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.transforms import Transformed
from lightemu.storage.stored import Stored


class Plan(NamedTuple):
    """A study before any run is made."""

    space: Space  # the inputs that will vary
    constants: list[str]
    outputs: int

    def coefficients(self, terms: Terms) -> int:
        return len(Basis(self.space, resolve_terms(terms, self.space, self.constants)))


@dataclass(frozen=True)
class Emulator[F: Fit](Stored, ABC):
    """An immutable specification.

    `transform` is "log", "log1p" or "sqrt". The outputs are modelled on that scale, predicted on their own.
    """

    transform: str | None = field(default=None, kw_only=True)

    # What leaving out a run in closed form does not undo, as in "The kernel was fitted".
    learnt_once: ClassVar[str | None] = None

    def fit(self, X: Table, Y: Table, *, space: Space | None = None, seed: Seed = None) -> F:
        """Fit to runs with inputs X and outputs Y. Without `space`, it is read off X."""
        return self.fit_prepared(self.prepare(X, Y, space), as_generator(seed))

    def prepare(self, X: Table, Y: Table, space: Space | None) -> Runs:
        return prepare_runs(X, Y, space, limits=self.stated_limits)

    @property
    def stated_limits(self) -> tuple[Any, ...]:
        """Values at which outputs are known to pile up, and which are therefore no failure codes."""
        return ()

    def fit_prepared(self, runs: Runs, rng: np.random.Generator) -> F:
        start = time.perf_counter()
        latent = replace(self, transform=None) if self.transform else self
        return self.wrap(runs, latent.fit_runs(self.modelled(runs), rng)).timed(start)

    def modelled(self, runs: Runs) -> Runs:
        """The runs with their outputs transformed."""
        if self.transform is None:
            return runs
        require_choice("The transform", self.transform, TRANSFORMS)
        with np.errstate(divide="ignore", invalid="ignore"):
            y = TRANSFORMS[self.transform].forward(runs.y)
        outside = ~np.isfinite(y)
        if outside.any():
            raise InputError(
                f"The {self.transform} transform needs outputs {TRANSFORMS[self.transform].domain}, which "
                f"{listing(np.array(runs.outputs)[outside.any(axis=0)])} is not in "
                f"{name_runs(runs.take(outside.any(axis=1)).labels)}. Choose another transform, or none."
            )
        return replace(runs, y=y)

    def wrap(self, runs: Runs, latent: F) -> F:
        """A fit to `modelled(runs)` as a fit to `runs`."""
        if self.transform is None:
            return latent
        kept = runs if len(latent.runs) == len(runs) else runs.take(self.modelled(runs).originals)
        return replace(latent, emulator=self, runs=kept).remember(modelled=latent.runs)

    def observed(self, latent: Predictive) -> Predictive:
        """The outputs' distribution, from that on the scale which is modelled."""
        return latent if self.transform is None else Transformed(latent, TRANSFORMS[self.transform])

    def remedies(self, inaccurate: bool) -> list[str]:
        """Changes to try when validation finds a fit too sure or, if `inaccurate`, too far off."""
        return []

    def needs(self, plan: Plan) -> tuple[int, int]:
        """The fewest runs that it can use, and the coefficients that it learns. By default, a plane's."""
        return plan.coefficients("linear") + FEWEST_DF, plan.coefficients("linear")

    @abstractmethod
    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> F:
        """Fit to runs that are already checked and transformed."""


@dataclass(frozen=True)
class SampledEmulator[F: Fit](Emulator[F]):
    """One with no closed form, so that fitting samples unless it is told not to."""

    def fit(
        self,
        X: Table,
        Y: Table,
        *,
        space: Space | None = None,
        seed: Seed = None,
        draws: int = 1000,
        chains: int = 4,
    ) -> F:
        """Sample the posterior. With `draws=0`, find only its mode and standard errors."""
        require_count("draws", draws, least=0)
        require_count("chains", chains)
        rng = as_generator(seed)
        fit = self.fit_prepared(self.prepare(X, Y, space), rng)
        return fit.sample(draws, chains, rng) if draws else fit
