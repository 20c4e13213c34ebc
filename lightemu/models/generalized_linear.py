"""The generalised linear emulator: a polynomial for the log of a mean count, or for the log odds.

η is that polynomial, and β its coefficients in the scaled basis. An output's θ is β, followed for the
negative binomial by log α. A family's `size` is that α, or the binomial's trials.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from lightemu.distributions.count_mixture import CountMixture
from lightemu.distributions.discrete import LARGEST_COUNT, LARGEST_WHOLE, require_counts
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, listing, naming, require_choice, require_count
from lightemu.inference.mcmc import laplace
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.models.emulator import Plan, SampledEmulator
from lightemu.models.fit import Fit
from lightemu.models.trend import mode_table, require_few_regressors
from lightemu.numerics.blocks import blocks
from lightemu.predictive.predictive import Predictive, trace_positions
from lightemu.predictive.simulated import Empirical, SimulatedSum

if TYPE_CHECKING:
    import pymc as pm

type Array = np.ndarray

INTERCEPT_WIDENING = 4  # of its prior sd over the other coefficients'
LOG_ALPHA_MEAN, LOG_ALPHA_SD = 2.0, 2.5  # from far more scatter than the Poisson's to hardly any more
LOOSE = 0.4  # a posterior sd over the prior's, or the prior's shift of a mode in sds
CACHED_VALUES = 100_000  # few enough to stay in the processor's cache
LARGEST_ETA = np.log(LARGEST_WHOLE)
NORMAL_DRAWS, MOST_COMPONENTS = 4096, 256


class Poisson:
    def log_mass(self, y: Array, eta: Array, size: Any) -> Array:
        return y * eta - np.exp(eta) - special.gammaln(y + 1)

    def moments(self, eta: Array, size: Any) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    def tail(self, count: Array, eta: Array, size: Any, upper: bool) -> Array:
        return (special.gammainc if upper else special.gammaincc)(count + 1, np.exp(eta))

    def draw(self, eta: Array, size: Any, rng: np.random.Generator) -> Array:
        return rng.poisson(np.exp(eta))


class Binomial:
    def log_mass(self, y: Array, eta: Array, size: Any) -> Array:
        ways = -special.betaln(np.maximum(size - y, 0) + 1, y + 1) - np.log1p(size)
        return np.where(y > size, -np.inf, ways + _log_chance(y, size - y, eta))

    def moments(self, eta: Array, size: Any) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(eta, 700))
        mean = size * (odds / (1 + odds))
        return mean, mean / (1 + odds)

    def tail(self, count: Array, eta: Array, size: Any, upper: bool) -> Array:
        return np.where(count >= size, float(not upper), _beta_tail(count, size - count, eta, upper))

    def draw(self, eta: Array, size: Any, rng: np.random.Generator) -> Array:
        return rng.binomial(size.astype(int), special.expit(eta))


class NegativeBinomial:
    def log_mass(self, y: Array, eta: Array, size: Any) -> Array:
        ways = -special.betaln(size, y + 1) - np.log(y + size)
        return ways + _log_chance(y, size, eta - np.log(size))

    def moments(self, eta: Array, size: Any) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean + mean**2 / size

    def tail(self, count: Array, eta: Array, size: Any, upper: bool) -> Array:
        return _beta_tail(count, size, eta - np.log(size), upper)

    def draw(self, eta: Array, size: Any, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(rng.gamma(size, np.exp(eta) / size), LARGEST_WHOLE))


def _log_chance(successes: Array, failures: Array, log_odds: Array) -> Array:
    """Of one sequence of so many of each."""
    unlikelier = np.where(log_odds > 0, failures, successes)
    size = np.abs(log_odds)
    return -unlikelier * size - (successes + failures) * np.log1p(np.exp(-size))


def _beta_tail(count: Array, failures: Array, log_odds: Array, upper: bool) -> Array:
    """For the number of successes that come before so many failures."""
    if upper:
        return special.betainc(count + 1, failures, special.expit(log_odds))
    return special.betainc(failures, count + 1, special.expit(-log_odds))


type Family = Poisson | Binomial | NegativeBinomial
FAMILIES: dict[str, Family] = {
    "poisson": Poisson(),
    "negative-binomial": NegativeBinomial(),
    "binomial": Binomial(),
}


@dataclass(frozen=True, eq=False)
class CountRegression:
    """One output's log posterior, under independent normal priors on θ."""

    family: Family
    design: Array
    y: Array
    trials: float
    prior_mean: Array
    prior_sd: Array

    def _parameters(self, theta: Array) -> tuple[Array, Any]:
        regressors = self.design.shape[1]
        size = np.exp(theta[..., -1:]) if theta.shape[-1] > regressors else self.trials
        return theta[..., :regressors] @ self.design.T, size

    @np.errstate(all="ignore")  # A trial step may overflow, and is then refused.
    def log_densities(self, thetas: Array) -> Array:
        likelihoods = [
            self.family.log_mass(self.y, *self._parameters(thetas[batch])).sum(axis=1)
            for batch in blocks(len(thetas), len(self.y), CACHED_VALUES)
        ]
        return (
            np.concatenate(likelihoods) - (((thetas - self.prior_mean) / self.prior_sd) ** 2).sum(axis=1) / 2
        )

    def log_density(self, theta: Array) -> tuple[float, Array]:
        return self.expand(theta, curved=False)[:2]

    @np.errstate(all="ignore")
    def expand(self, theta: Array, curved: bool = True) -> laplace.Expansion:
        y, design, (eta, alpha) = self.y, self.design, self._parameters(theta)
        value, (mean, weight) = float(self.log_densities(theta[None])[0]), self.family.moments(eta, alpha)
        dispersed, slope, curvature = len(theta) > design.shape[1], y - mean, np.diag(self.prior_sd**-2)
        gradient = (self.prior_mean - theta) / self.prior_sd**2
        if dispersed:
            share = mean / (mean + alpha)
            slope, weight = slope * (1 - share), (y + alpha) * share * (1 - share)
            pull = alpha * (special.digamma(y + alpha) - special.digamma(alpha) - np.log1p(mean / alpha))
            gradient[-1] += (pull - slope).sum()
            if curved:
                bend = alpha**2 * (special.zeta(2, y + alpha) - special.zeta(2, alpha))
                curvature[-1, -1] += (weight - 2 * alpha * share - pull - bend).sum()
                curvature[-1, :-1] = curvature[:-1, -1] = (alpha * share - weight) @ design
        beta = slice(design.shape[1])
        gradient[beta] += slope @ design
        if curved:
            curvature[beta, beta] += design.T * weight @ design
            if dispersed and np.isfinite(curvature).all():  # Only log α can bend the wrong way.
                values, vectors = np.linalg.eigh(curvature)
                curvature = vectors * np.abs(values) @ vectors.T
        return value, gradient, curvature

    def peak(self) -> laplace.Peak:
        start, level = self.prior_mean.copy(), self.y.mean()
        start[0] = np.log(level + 0.5) - (np.log(self.trials - level + 0.5) if self.trials else 0)
        return laplace.find_peak(self.expand, start)


@dataclass(frozen=True, eq=False)
class CountMarginals(CountMixture):
    family: Family
    eta: Array  # points by outputs by equally likely components
    size: Array  # outputs by components

    def component_moments(self) -> tuple[Array, Array]:
        return self.family.moments(self.eta, self.size)

    def log_masses(self, count: Array) -> Array:
        return self.family.log_mass(count[..., None], self.eta, self.size)

    def tail(self, count: Array, upper: bool) -> Array:
        return self.family.tail(count[..., None], self.eta, self.size, upper).mean(axis=-1)

    def subset(self, chosen: Array) -> "CountMarginals":
        return CountMarginals(
            self.family, self.eta[chosen], np.broadcast_to(self.size, self.eta.shape)[chosen]
        )


@dataclass(frozen=True, eq=False)
class CountLaw(Predictive):
    family: Family
    basis: Basis
    betas: Array  # draws by regressors by outputs
    sizes: Array  # draws by outputs

    @property
    def _mixed(self) -> slice:
        """The draws that marginal laws mix over."""
        return slice(None, None, -(-len(self.betas) // MOST_COMPONENTS))

    @property
    def width(self) -> int:
        return self.sizes[self._mixed].size

    def point_blocks(self, count: int) -> Iterator[slice]:
        return blocks(count, self.width, CACHED_VALUES)

    def marginals(self, x: Array) -> CountMarginals:
        betas, sizes = self.betas[self._mixed].transpose(1, 2, 0), self.sizes[self._mixed].T
        if (sizes == sizes[:, :1]).all():  # Special functions of the trials are then worked out once.
            sizes = sizes[:, :1]
        eta = np.tensordot(self.basis.design(x), betas, 1)
        return CountMarginals(self.family, np.minimum(eta, LARGEST_ETA, out=eta), sizes)

    def thinned(self, start: int, stride: int) -> "CountLaw":
        betas, sizes = (each[self._mixed][start::stride] for each in (self.betas, self.sizes))
        return replace(self, betas=betas, sizes=sizes) if len(betas) else self

    def sample(
        self, x: Array, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> Array:
        chosen = trace_positions(len(self.betas), draws, rng, places)
        drawn = np.empty((draws, len(x), self.sizes.shape[1]))
        for rows in blocks(len(x), max(len(self.basis), draws * drawn.shape[2])):
            eta = np.minimum(self.basis.design(x[rows]) @ self.betas[chosen], LARGEST_ETA)
            drawn[:, rows] = self.family.draw(eta, self.sizes[chosen, None], rng)
        return drawn

    def combine(self, weights: Array) -> Predictive:
        return SimulatedSum(self, weights)

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        draws = self.basis.to_user_units @ self.betas
        return self.basis.names, Empirical(np.sort(draws, axis=0), draws.mean(axis=0))


@dataclass(frozen=True)
class GeneralizedLinear(SampledEmulator["GeneralizedLinearFit"], tag="generalized-linear"):
    """For counts, and with family="binomial" for successes out of `trials`. Outputs are independent.

    `trials` is a whole number, or a mapping from output names to those.
    `prior_sd` is how far each term is expected to move the log mean or log odds within the runs.
    """

    terms: Terms = "quadratic"
    family: str = "poisson"
    trials: int | Mapping[str, int] | None = None
    prior_sd: float = 2.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", check_terms(self.terms))
        require_choice("The family", self.family, FAMILIES)
        if self.transform is not None:
            raise InputError("Counts are modelled as they are, through the family's link. Give no transform.")
        if (self.trials is None) == (self.family == "binomial"):
            raise InputError("family='binomial' needs trials, and no other family takes them.")
        if isinstance(self.trials, Mapping):
            object.__setattr__(self, "trials", dict(self.trials))
        self.trials_of(tuple(self.trials) if isinstance(self.trials, Mapping) else ("",))
        if not (isinstance(self.prior_sd, Real) and 0 < self.prior_sd < np.inf):
            raise InputError(f"prior_sd is {self.prior_sd!r}; give a positive number.")

    def trials_of(self, outputs: tuple[str, ...]) -> Array:
        """Zero for the families that have none."""
        if self.trials is None:
            return np.zeros(len(outputs))
        given = self.trials if isinstance(self.trials, Mapping) else dict.fromkeys(outputs, self.trials)
        for output in outputs:
            require_count(f"trials for {output!r}" if output else "trials", given.get(output))
        return np.array([given[output] for output in outputs], dtype=float)

    def remedies(self, inaccurate: bool) -> list[str]:
        scatter = "Try family='negative-binomial' (--model negative-binomial), which allows more scatter."
        return ["Try more terms.", scatter] if self.family == "poisson" else ["Try more terms."]

    def needs(self, plan: Plan) -> tuple[int, int]:
        return 2, plan.coefficients(self.terms)  # Its prior is proper, so inputs need only vary.

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "GeneralizedLinearFit":
        most = LARGEST_COUNT if self.trials is None else self.trials_of(runs.outputs)
        require_counts(runs.y, runs.outputs, runs.labels, most)
        peaks = []
        for output, regression in zip(runs.outputs, self.regressions(runs), strict=True):
            with naming(f"Output {output!r}"):
                peaks.append(regression.peak())
        modes, roots = np.array([peak.theta for peak in peaks]), np.array([peak.root for peak in peaks])
        return GeneralizedLinearFit(self, runs, modes, roots)

    def basis(self, runs: Runs) -> Basis:
        return require_few_regressors(Basis(runs.space, runs.resolve(self.terms)))

    def regressions(self, runs: Runs) -> list[CountRegression]:
        design = self.basis(runs).design(runs.x)
        sd = self.prior_sd / np.maximum(np.abs(design).max(axis=0), 1)
        sd[0] *= INTERCEPT_WIDENING
        mean = np.zeros(len(sd))
        if self.family == "negative-binomial":
            mean, sd = np.append(mean, LOG_ALPHA_MEAN), np.append(sd, LOG_ALPHA_SD)
        outputs = zip(runs.y.T, self.trials_of(runs.outputs), strict=True)
        return [CountRegression(FAMILIES[self.family], design, y, trials, mean, sd) for y, trials in outputs]


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearFit(Fit, tag="generalized-linear-fit"):
    emulator: GeneralizedLinear
    modes: Array  # θ for each output
    roots: Array  # for each output, root·root′ is the covariance of the normal around its mode

    @cached_property
    def basis(self) -> Basis:
        return self.emulator.basis(self.runs)

    @cached_property
    def regressions(self) -> list[CountRegression]:
        return self.emulator.regressions(self.runs)

    @property
    def mode(self) -> pd.DataFrame:
        """The mode with standard errors, in the user's units."""
        names = [*self.basis.names, "log(alpha)"][: self.modes.shape[1]]
        return mode_table(self.basis, self.outputs, names, self.modes, self.roots)

    @property
    def _loose(self) -> Array:
        """Outputs by θ: where the prior sets much of the spread, or holds the mode back."""
        shared, sd = self.regressions[0], np.linalg.norm(self.roots, axis=2)
        pull = (self.modes - shared.prior_mean) / shared.prior_sd**2
        shift = np.einsum("kij,kj->ki", self.roots @ self.roots.mT, pull)
        return np.maximum(sd / shared.prior_sd, np.abs(shift) / sd) > LOOSE

    def plug_in(self, estimate: str = "mode") -> Self:
        """The fit without its draws."""
        require_choice("The estimate", estimate, ("mode",))
        return super().plug_in(estimate)

    def _scattered(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draws from the normal around the mode, by variable name."""
        noise = rng.standard_normal((count, *self.modes.shape))
        thetas = self.modes.T + np.einsum("kij,dkj->dik", self.roots, noise)
        beta = thetas[:, : len(self.basis)]
        return {"beta": beta} | ({} if beta.shape == thetas.shape else {"alpha": np.exp(thetas[:, -1])})

    def _latent(self) -> CountLaw:
        if self.trace is None:
            drawn = self._scattered(NORMAL_DRAWS, np.random.default_rng(0))
        else:
            drawn = {name: np.concatenate(each.values) for name, each in self.trace["posterior"].items()}
        trials = np.tile(self.emulator.trials_of(self.outputs), (len(drawn["beta"]), 1))
        return CountLaw(FAMILIES[self.emulator.family], self.basis, drawn["beta"], drawn.get("alpha", trials))

    def _declare(self) -> "pm.Model":
        import pymc as pm

        from lightemu.inference.conjugate.declaration import run_coordinate

        basis, shared, family = self.basis, self.regressions[0], self.emulator.family
        coords = {"term": basis.names, "output": self.outputs, "run": run_coordinate(self.runs.labels)}
        observed: dict[str, Any] = {"observed": self.runs.y.astype(np.int64), "dims": ("run", "output")}
        with pm.Model(coords=coords, model=None) as model:
            beta = pm.Normal("beta", 0, shared.prior_sd[: len(basis), None], dims=("term", "output"))
            pm.Deterministic("B", basis.to_user_units @ beta, dims=("term", "output"))
            eta = shared.design @ beta
            if family == "poisson":
                pm.Poisson("Y", pm.math.exp(eta), **observed)
            elif family == "binomial":
                pm.Binomial("Y", self.emulator.trials_of(self.outputs).astype(int), logit_p=eta, **observed)
            else:
                alpha = pm.LogNormal("alpha", LOG_ALPHA_MEAN, LOG_ALPHA_SD, dims="output")
                pm.NegativeBinomial("Y", mu=pm.math.exp(eta), alpha=alpha, **observed)
        return model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        from lightemu.inference.mcmc.laplace_step import LaplaceStep
        from lightemu.inference.mcmc.sampling import require_room, run_chains

        require_room(draws * chains, 2 * self.modes.size)
        samplers = []
        for each, mode, root, loose in zip(
            self.regressions, self.modes, self.roots, self._loose, strict=True
        ):
            proposal = laplace.Proposal(each, laplace.Peak(mode, root, each.log_density(mode)[0]))
            skewed = loose.any() or len(each.y) < laplace.FEWEST_PER_PARAMETER * len(mode)
            cheap = each.design.size <= laplace.CHEAP_VALUES
            samplers.append(laplace.LaplaceSampler.planned(proposal, rng, draws * chains, skewed, cheap))
        step = LaplaceStep(self.model.free_RVs, samplers, model=self.model)
        apart = self._scattered(chains, rng)
        starts = [{name: values[chain] for name, values in apart.items()} for chain in range(chains)]
        return replace(self, trace=run_chains(self.model, step, draws, chains, rng, step.warm_up, starts))

    def _describe(self) -> list[str]:
        lines = [
            f"Generalised linear emulator, {self.emulator.family}, with {len(self.basis)} coefficient(s)"
        ]
        if loose := [
            name for name, flags in zip(self.basis.names, self._loose.T, strict=False) if flags.any()
        ]:
            lines.append(f"Left largely to the prior, as when a level is always zero: {listing(loose, 5)}")
        if self.trace is None:
            lines.append("At the mode, with standard errors; not sampled")
        return lines
