"""What `calibrate` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.analysis.matching.input_posterior import InputPosterior
from lightemu.analysis.matching.input_priors import OverEnds
from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import listing
from lightemu.inference.mcmc.convergence import Convergence, assess
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.space import Space
from lightemu.models.prediction import central

if TYPE_CHECKING:
    import pymc as pm

MOST_OUTSIDE = 0.05  # of the draws may lie beyond the inputs' bounds without a warning
RAREST_MISFIT = 1e-4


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
        """The same posterior as a PyMC model, to extend or to sample yourself.

        The draws do not come from `pm.sample` on it, but from sequential Monte Carlo on the same density.
        """
        import pymc as pm

        from lightemu.analysis.matching.emulator_term import emulator_term

        target = self.target
        with pm.Model(model=None) as model:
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
        misfit = next(target.observations.misfits(target.fit.predictive, best, target.emulator_variance))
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
