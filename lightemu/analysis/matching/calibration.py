"""Calibration: the posterior of a simulator's inputs, given observations of its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.analysis.matching.input_priors import InputPrior, OverEnds, read_prior
from lightemu.analysis.matching.observations import Observations, read_observations
from lightemu.analysis.matching.walkers import (
    WALKERS,
    Cloud,
    anneal,
    fit_proposal,
    stage_proposal,
    tempered,
    walk,
)
from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import InputError, listing, require_count, warn
from lightemu.inference.linalg import threads_for
from lightemu.inference.mcmc.convergence import FEWEST_DRAWS, Convergence, assess
from lightemu.inference.mcmc.jumps import Jumps
from lightemu.inference.parallel import run_tasks
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit
from lightemu.models.prediction import central

if TYPE_CHECKING:
    import pymc as pm

PRIOR_DRAWS = 1000
WARM_UP_THINNING = 6
THINNINGS = (8, 16, 32, 64, 128)  # moves between draws, tried in turn until the chains converge
MOST_OUTSIDE = 0.05  # of the draws may lie beyond the inputs' bounds without a warning
RAREST_MISFIT = 1e-4


def calibrate(
    fit: Fit,
    observed: Any,
    sd: Any,
    *,
    discrepancy: Any = 0.0,
    fixed: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
    emulator_variance: bool = True,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
) -> "Calibration":
    """The posterior of the inputs. `observed`, `sd` and `discrepancy` are as for `history_match`.

    An input is uniform over its range or levels, unless it is `fixed` at a value or is in `priors`:
    a distribution such as `pm.Normal.dist(5, 1)` or `scipy.stats.norm(5, 1)`, or chances by level.
    Chains that have not converged run longer. If that is not enough, it warns.
    """
    observations, rng = read_observations(fit, observed, sd, discrepancy), as_generator(seed)
    observations.require_some_variance(emulator_variance)
    require_count("draws", draws)
    require_count("chains", chains)
    target = InputPosterior(fit, observations, *_read_inputs(fit, fixed, priors), emulator_variance)

    def seeds() -> list[int]:
        return rng.integers(2**63, size=chains).tolist()

    clouds = run_tasks(target.approach, [(seed,) for seed in seeds()], "Finding the posterior")
    for thinning in THINNINGS:
        # A peak that one chain has lost is offered to it again by the others.
        proposal = fit_proposal(np.vstack([cloud.positions for cloud in clouds]), rng, chains)
        tasks = [
            (cloud, proposal, draws, thinning, seed) for cloud, seed in zip(clouds, seeds(), strict=True)
        ]
        clouds = run_tasks(target.explore, tasks, "Sampling")
        x = np.stack([target.encoded(cloud.positions[:draws]) for cloud in clouds])
        result = Calibration(target, x, np.stack([cloud.values[:draws, 1] for cloud in clouds]), thinning)
        if draws < FEWEST_DRAWS or result.convergence.ok:
            break
    for doubt in result.doubts:
        warn(doubt)
    return result


def _read_inputs(fit: Fit, fixed: Any, priors: Any) -> tuple[dict[str, Any], dict[str, InputPrior]]:
    """The fixed values, and a prior for each of the other inputs."""
    fixed, priors = ({} if given is None else given for given in (fixed, priors))
    for option, given in (("fixed", fixed), ("priors", priors)):
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(f"{option} must be a dict by input name.")
        known = [*fit.space, *(fit.runs.constants if option == "fixed" else ())]
        if unknown := [name for name in dict(given) if name not in known]:
            raise InputError(
                f"{option} names {listing(unknown)}, but the inputs that vary are {listing(fit.space, 20)}."
            )
    if both := [name for name in dict(fixed) if name in priors]:
        raise InputError(f"Input {listing(both)} is both fixed and given a prior. Choose one.")
    free = {
        name: read_prior(name, kind, priors.get(name))
        for name, kind in fit.space.items()
        if name not in fixed
    }
    if not free:
        raise InputError("Every input is fixed, so there is nothing to calibrate. Leave one free.")
    return {name: fixed[name] for name in fit.space if name in fixed}, free


@dataclass(frozen=True, eq=False)
class InputPosterior:
    """Positions have one column for each prior."""

    fit: Fit
    observations: Observations
    fixed: dict[str, Any]
    priors: dict[str, InputPrior]
    emulator_variance: bool

    @cached_property
    def _held(self) -> dict[str, float]:
        space = self.fit.space
        return {
            name: space[name].encode(pd.Series([value], name=name))[0] for name, value in self.fixed.items()
        }

    def encoded(self, positions: np.ndarray) -> np.ndarray:
        x, columns = np.empty((len(positions), len(self.fit.space))), iter(positions.T)
        for position, name in enumerate(self.fit.space):
            x[:, position] = (
                self._held[name] if name in self.fixed else self.priors[name].encoded(next(columns))
            )
        return x

    def judge(self, positions: np.ndarray) -> np.ndarray:
        """The log prior and the log likelihood."""
        values = np.full((len(positions), 2), -np.inf)
        pairs = zip(self.priors.values(), positions.T, strict=True)
        values[:, 0] = sum(prior.log_density(column) for prior, column in pairs)
        if (possible := np.isfinite(values[:, 0])).any():
            x = self.encoded(positions[possible])
            values[possible, 1] = self.observations.log_likelihood(self.fit.law, x, self.emulator_variance)
        return values

    def approach(self, seed: int) -> Cloud:
        rng = np.random.default_rng(seed)
        positions = np.column_stack([prior.draw(PRIOR_DRAWS, rng) for prior in self.priors.values()])
        with threads_for(0):
            cloud = Cloud(positions, self.judge(positions))
            if not np.isfinite(cloud.values[:, 1]).any():
                raise InputError("The emulator cannot predict where the priors lie. Check their units.")
            cloud = anneal(cloud, self.judge, rng)
            # Resampling leaves the walkers related, and their spread too narrow, until they have moved on.
            proposal = stage_proposal(cloud.positions, rng)
            return self.explore(cloud, proposal, PRIOR_DRAWS, WARM_UP_THINNING, rng)

    def explore(self, cloud: Cloud, proposal: Jumps, draws: int, thinning: int, seed: Seed) -> Cloud:
        """Each walker's draws are consecutive, so that the diagnostics see their autocorrelation."""
        each = len(cloud.positions) // WALKERS
        start = cloud.take(np.arange(each - 1, each * WALKERS, each))
        rng, kept = np.random.default_rng(seed), -(-draws // WALKERS)
        with threads_for(0):
            return walk(start, self.judge, tempered(1), proposal, kept, rng, thinning)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Shown):
    target: InputPosterior
    x: np.ndarray  # chains by draws by inputs, encoded
    log_likelihood: np.ndarray  # chains by draws
    thinning: int

    @property
    def space(self) -> Space:
        return self.target.fit.space

    @cached_property
    def variable_names(self) -> dict[str, str]:
        """Each free input's name in `model` and `trace`: its own, unless xarray or PyMC forbids that."""
        names: dict[str, str] = {}
        for name in self.target.priors:
            safe = name.replace("/", "∕").replace("::", "∶∶")
            while safe in ("chain", "draw", "likelihood", *names.values()) or safe.endswith("__"):
                safe += "′"
            names[name] = safe
        return names

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw and a column for every input, as `fit.predict` takes them."""
        return self.space.decode(self.x.reshape(-1, len(self.space)))

    @cached_property
    def trace(self) -> Any:
        """An ArviZ DataTree. A categorical input holds the position of its level."""
        import xarray as xr

        dims, variables = ("chain", "draw"), {}
        for (name, kind), column in zip(self.space.items(), np.moveaxis(self.x, 2, 0), strict=True):
            if name in self.target.priors:
                levels = {"levels": list(map(str, kind.levels))} if isinstance(kind, Categorical) else {}
                values = column.astype(int) if levels else kind.decode(column)
                switch = {"discrete": 1} if isinstance(self.target.priors[name], OverEnds) else {}
                variables[self.variable_names[name]] = (dims, values, {"input": name} | levels | switch)
        coords = {dim: np.arange(size) for dim, size in zip(dims, self.x.shape, strict=False)}
        seen = self.target.observations
        groups = {
            "posterior": xr.Dataset(variables, coords, {"thinning": self.thinning}),
            "log_likelihood": xr.Dataset({"observed": (dims, self.log_likelihood)}, coords),
            "observed_data": xr.Dataset(
                {"observed": ("output", seen.values)}, {"output": list(seen.outputs)}
            ),
        }
        return xr.DataTree.from_dict(groups)

    @cached_property
    def model(self) -> "pm.Model":
        """The PyMC model that the draws come from."""
        import pymc as pm

        from lightemu.analysis.matching.emulator_term import emulator_term

        target = self.target
        with pm.Model() as model:
            free = {name: prior.declare(self.variable_names[name]) for name, prior in target.priors.items()}
            term = emulator_term(target.fit, target.fixed | free)
            pm.Potential("likelihood", term.log_density(target.observations, target.emulator_variance))
        return model

    @cached_property
    def convergence(self) -> Convergence:
        return assess(self.trace)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The mean, sd and central interval of each free continuous input."""
        draws = self.draws[[name for name in self.space.continuous if name in self.target.priors]]
        lower, upper = (draws.quantile(end) for end in central(level))
        return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), "lower": lower, "upper": upper})

    @property
    def levels(self) -> pd.Series:
        """The posterior chance of each level of the free categorical inputs."""
        chances = {
            (name, level): float((column == code).mean())
            for (name, kind), column in zip(self.space.items(), np.moveaxis(self.x, 2, 0), strict=True)
            if isinstance(kind, Categorical) and name in self.target.priors
            for code, level in enumerate(kind.levels)
        }
        return pd.Series(chances, name="chance", dtype=float)

    @cached_property
    def doubts(self) -> list[str]:
        """Reasons not to trust the posterior."""
        target, found = self.target, []
        if not self.convergence.ok:
            found.append(
                f"The chains have not converged: {'; '.join(self.convergence.problems)}. "
                "Ask for more draws, fix some inputs, or allow for discrepancy."
            )
        x = self.x.reshape(-1, len(self.space))
        outside = ((np.abs(x - 0.5) > 0.5 + 1e-9).mean(axis=0) > MOST_OUTSIDE) & (
            self.space.level_counts == 0
        )
        if names := [name for name in np.array(list(self.space))[outside] if name in target.priors]:
            found.append(
                f"Much of the posterior of {listing(names)} is beyond its bounds, where the emulator "
                "extrapolates. Truncate the prior, or add runs there."
            )
        if names := [name for name in np.array(list(self.space))[outside] if name in target.fixed]:
            found.append(
                f"Input {listing(names)} is fixed beyond its bounds, where the emulator extrapolates. "
                "Check the value and its units, or add runs there."
            )
        best = x[[self.log_likelihood.argmax()]]
        misfit = next(target.observations.misfits(target.fit.law, best, target.emulator_variance))
        k, df = len(target.observations.outputs), 1 / misfit.heaviness[0]
        if special.fdtrc(k, df, misfit.joint[0] ** 2 / k / (1 - 2 / df)) < RAREST_MISFIT:
            worst = np.abs(misfit.scores[0]).argmax()
            found.append(
                f"No inputs match the observations: at best, {target.observations.outputs[worst]!r} is "
                f"{abs(misfit.scores[0, worst]):.3g} sds off. Check the values, or allow for discrepancy."
            )
        return found

    def _parts(self) -> list[Part]:
        title = f"Calibration to {listing(self.target.observations.outputs, 6)}, with 95% intervals"
        tables = [Figures(table) for table in (self.summary(), self.levels.to_frame()) if len(table)]
        return [Heading(title), repr(self.convergence), *self.doubts, *tables]
