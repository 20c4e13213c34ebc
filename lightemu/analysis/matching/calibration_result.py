"""What `calibrate` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.analysis.matching.conflict import Conflict
from lightemu.analysis.matching.input_posterior import InputPosterior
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
    trace: Any  # an ArviZ DataTree, in which a categorical input holds the position of its level

    @property
    def space(self) -> Space:
        return self.target.space

    @cached_property
    def model(self) -> "pm.Model":
        """The PyMC model that was sampled, to check, to extend or to sample yourself."""
        from lightemu.analysis.matching.calibration_model import declare

        return declare(self.target)

    @cached_property
    def _names(self) -> list[str]:
        """Of the unknowns, in `model` and `trace`."""
        return [name for name, variable in self.trace["posterior"].items() if "input" in variable.attrs]

    @property
    def variable_names(self) -> dict[str, str]:
        """Each free input's name in `model` and `trace`: its own, unless xarray or PyMC forbids that."""
        return dict(zip(self.target.priors, self._names, strict=False))

    @cached_property
    def _values(self) -> list[np.ndarray]:
        return [self.trace["posterior"][name].values.ravel() for name in self._names]

    @cached_property
    def _parameters(self) -> np.ndarray:
        """Draws by unknowns, encoded."""
        pairs = zip((prior.kind for _, prior in self.target.unknowns), self._values, strict=True)
        return np.column_stack(
            [values if isinstance(kind, Categorical) else kind.to_unit(values) for kind, values in pairs]
        )

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw and a column for every input, as `fit.predict` takes them.

        Inputs that differ between experiments are left for you to assign.
        """
        target = self.target
        table = self.space.decode(target.points(self._parameters)[:, 0])
        for name, values in zip(target.priors, self._values, strict=False):
            if name in self.space.continuous:  # exactly as in the trace
                table[name] = values
        return table.drop(columns=[name for name, values in target.fixed.items() if np.ptp(values)])

    @property
    def errors(self) -> pd.DataFrame:
        """The draws of the sds and lengths that were learnt, row for row with `draws`."""
        names = [each.name for each in self.target.experiments.errors.learnt]
        columns = dict(zip(names, self._values[len(self.target.priors) :], strict=True))
        return pd.DataFrame(columns, pd.RangeIndex(len(self._parameters)))

    @cached_property
    def convergence(self) -> Convergence:
        return assess(self.trace)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The mean, sd and central interval of each free continuous input, and of the `errors`."""
        draws = self.draws[[name for name in self.space.continuous if name in self.target.priors]]
        draws = pd.concat([draws, self.errors], axis=1)
        lower, upper = (draws.quantile(end) for end in central(level))
        return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), "lower": lower, "upper": upper})

    @property
    def levels(self) -> pd.Series:
        """The posterior chance of each level of the free categorical inputs."""
        chances = {
            (name, level): float((column == code).mean())
            for (name, prior), column in zip(self.target.unknowns, self._values, strict=True)
            if isinstance(prior.kind, Categorical)
            for code, level in enumerate(prior.kind.levels)
        }
        return pd.Series(chances, name="chance", dtype=float)

    @cached_property
    def conflict(self) -> Conflict | None:
        """If the observations cannot be matched together: what is at fault, and what would help."""
        return self.target.conflict(self._parameters)

    @cached_property
    def doubts(self) -> list[str]:
        """Reasons not to trust the posterior."""
        target, found = self.target, []
        if not self.convergence.ok:
            found.append(
                f"The chains have not converged: {'; '.join(self.convergence.problems)}. "
                "Ask for more draws, fix some inputs, or allow for discrepancy."
            )
        beyond = np.abs(target.points(self._parameters) - 0.5) > 0.5 + 1e-9
        outside = (beyond.mean(axis=0).max(axis=0) > MOST_OUTSIDE) & (self.space.level_counts == 0)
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
        if conflict := self.conflict:
            where = ", except where the emulator is unusually unsure" if conflict.unsure else ""
            cause = conflict.cause if conflict.unreachable else f"above all {listing(conflict.outputs)}"
            return [
                *found,
                f"No inputs match the observations{where}. They conflict: {cause}. "
                f"The posterior is a compromise, and too narrow. {conflict.advice}",
            ]
        # The priors, of the inputs or of the errors, can still keep the posterior from any match.
        best = self.trace["log_likelihood"]["observed"].values.argmax()
        misfit = next(target.misfits(self._parameters[[best]]))
        k, df = len(misfit.observations.outputs), 1 / misfit.heaviness[0]
        if special.fdtrc(k, df, misfit.joint[0] ** 2 / k / (1 - 2 / df)) < RAREST_MISFIT:
            worst = np.abs(misfit.scores[0]).argmax()
            found.append(
                f"No inputs match the observations: at best, {misfit.observations.outputs[worst]!r} is "
                f"{abs(misfit.scores[0, worst]):.3g} sds off. "
                "Check the values and the priors, or allow for discrepancy."
            )
        return found

    def _parts(self) -> list[Part]:
        table = self.target.experiments.table
        several = f" in {len(table)} experiments" if len(table) > 1 else ""
        title = f"Calibration to {listing(list(table), 6)}{several}, with 95% intervals"
        tables = [Figures(table) for table in (self.summary(), self.levels.to_frame()) if len(table)]
        return [Heading(title), repr(self.convergence), *self.doubts, *tables]
