"""Fits of a polynomial with no closed form: first a mode with its normal approximation, then exact draws."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from lightemu.inputs.basis import Basis
from lightemu.inputs.terms import term_names
from lightemu.models.fit import Fit
from lightemu.predictive.polynomial import Draws, Mixing, Polynomial

type Array = np.ndarray

MOST_LIKELIHOOD_VALUES = 10_000_000  # in a trace


def scattered(modes: Array, roots: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws by outputs by θ, from the normal around each output's mode."""
    noise = rng.standard_normal((count, *modes.shape))
    return modes + (noise.swapaxes(0, 1) @ roots.mT).swapaxes(0, 1)


@dataclass(frozen=True, eq=False, repr=False)
class PolynomialFit(Fit):
    """It stores the components that predictions mix, so no rule for choosing those is part of a file.

    An output's θ is the scaled basis's coefficients, then the log of any parameter that is learnt.
    """

    mixing: ClassVar[Mixing]

    draws: Draws | None = field(default=None, kw_only=True)  # what stands in for a trace, until there is one
    mixed: Draws | None = field(default=None, kw_only=True)

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.space, self.runs.resolve(self.emulator.terms))

    def as_draws(self, thetas: Array, roots: Array | None = None) -> Draws:
        """The predictive distribution given by `thetas`, which is draws by outputs by θ."""
        parameters = np.exp(thetas[..., -1]) if self.likelihood.parameter else None
        return self._draws(thetas[..., : len(self.basis)].mT, parameters, roots)

    def _draws(self, coefficients: Array, parameters: Array | None, roots: Array | None = None) -> Draws:
        if parameters is None:
            parameters = np.full(coefficients[:, 0].shape, self.likelihood.known)
        return Draws(coefficients, parameters, roots)

    def _traced(self, trace: Any) -> Draws:
        drawn = {name: np.concatenate(each.values) for name, each in trace["posterior"].items()}
        beta = drawn["beta"] if "beta" in drawn else np.linalg.inv(self.basis.to_user_units) @ drawn["B"]
        return self._draws(beta, drawn.get(self.likelihood.parameter))

    def with_draws(self, draws: Draws, mixing: Mixing | None = None) -> Self:
        """The unsampled fit that predicts from these."""
        return replace(self, trace=None, draws=draws, mixed=(mixing or self.mixing).components(draws))

    def _with_trace(self, trace: Any, mixing: Mixing | None = None) -> Self:
        """The sampled fit that predicts from these draws on `model`."""
        return replace(self.with_draws(self._traced(trace), mixing), trace=trace, draws=None)

    @property
    def _user_design(self) -> Array | None:
        """None where the log likelihood would be too large to keep."""
        sizes, groups = self.trace["posterior"].sizes, self.trace.children
        small = sizes["draw"] * sizes["chain"] * len(self.runs) <= MOST_LIKELIHOOD_VALUES
        return (
            self.basis.user_design(self.runs.x) if small and "run" in groups["observed_data"].dims else None
        )

    def _latent(self) -> Polynomial:
        assert self.mixed is not None
        return Polynomial(self.basis, self.likelihood, self.draws or self._traced(self.trace), self.mixed)


@dataclass(frozen=True, eq=False, repr=False)
class ModeFit(PolynomialFit):
    modes: Array  # θ for each output
    roots: Array  # for each output, root·root′ is the covariance of the normal around its mode

    @property
    def terms(self) -> tuple[str, ...]:
        return term_names(self.basis.terms, self.space)

    @property
    def mode(self) -> pd.DataFrame:
        """The posterior mode with standard errors, in the user's units."""
        return self._mode_table(f"log({self.likelihood.parameter})", self.modes, self.roots)

    def _mode_table(self, last: str, estimates: Array, roots: Array) -> pd.DataFrame:
        names = [*self.basis.names, last][: estimates.shape[1]]
        to_user = np.eye(len(names))
        to_user[: len(self.basis), : len(self.basis)] = self.basis.to_user_units
        columns = {"estimate": estimates @ to_user.T, "se": np.linalg.norm(to_user @ roots, axis=2)}
        index = pd.MultiIndex.from_product([self.outputs, names], names=["output", "term"])
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index=index)

    @abstractmethod
    def _step(self, draws: int, rng: np.random.Generator) -> tuple[Any, int]:
        """The PyMC step for so many draws in all, and the length of its warm-up."""

    def _start(self, thetas: Array) -> dict[str, Array]:
        beta = thetas[:, : len(self.basis)].T
        known = {"beta": beta, "B": self.basis.to_user_units @ beta}
        return {
            each.name: known[each.name] if each.name in known else np.exp(thetas[:, -1])
            for each in self.model.free_RVs
        }

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        from lightemu.inference.mcmc.sampling import require_room, run_chains

        require_room(draws * chains, self.modes.size * (1 + len(self.model.deterministics)))
        step, tune = self._step(draws * chains, rng)
        # Chains start apart, so that R-hat has something to detect.
        starts = [self._start(thetas) for thetas in scattered(self.modes, self.roots, chains, rng)]
        return self._with_trace(run_chains(self.model, step, draws, chains, rng, tune, starts))

    def _describe_state(self) -> list[str]:
        return ["At the mode, with standard errors; not sampled"] if self.trace is None else []
