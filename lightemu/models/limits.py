"""The limits at which an emulator's outputs are censored."""

from collections.abc import Mapping

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inference.censored.prior import require_limits
from lightemu.inputs.failure_codes import Limit
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian


class Limits:
    """For an emulator that has these fields."""

    lower: Limit
    upper: Limit
    transform: str | None

    def _check_limits(self) -> None:
        for name in ("lower", "upper"):
            if isinstance(limit := getattr(self, name), Mapping):
                object.__setattr__(self, name, dict(limit))
        for output in self._named_outputs or [""]:
            self._limits_of(output)

    @property
    def stated_limits(self) -> tuple[Limit, Limit]:
        return self.lower, self.upper

    @property
    def _named_outputs(self) -> list[str]:
        return [name for limit in (self.lower, self.upper) if isinstance(limit, Mapping) for name in limit]

    def _limits_of(self, output: str) -> tuple[float, float]:
        given = (each.get(output) if isinstance(each, Mapping) else each for each in (self.lower, self.upper))
        lower, upper = require_limits(*given)
        if self.transform is not None:
            transform = Gaussian(self.transform).scale
            stated = [limit for limit in (lower, upper) if np.isfinite(limit)]
            if self.transform == "sqrt":  # It ends at zero, so whatever lies below must count as censored.
                stated.append(lower)
            with np.errstate(divide="ignore", invalid="ignore"):
                if not np.isfinite(transform.forward(np.array(stated))).all():
                    raise InputError(
                        f"The {self.transform} transform needs limits {transform.domain}, not "
                        f"{listing(stated)}. As lower, give the smallest value that matters, such as a "
                        "detection limit."
                    )
        return lower, upper

    def likelihood(self, outputs: tuple[str, ...]) -> Gaussian:
        if unknown := [name for name in self._named_outputs if name not in outputs]:
            raise InputError(
                f"There is a limit for {listing(unknown)}, but the outputs are {listing(outputs)}."
            )
        lower, upper = np.array([self._limits_of(output) for output in outputs]).T.copy()
        return Gaussian(self.transform, (lower, upper))

    def sides(self, runs: Runs) -> np.ndarray:
        """Runs by outputs: −1 where censored at a lower limit, 1 at an upper, and 0 where exact."""
        return self.likelihood(runs.outputs).side(runs.y)

    def describe_censoring(self, runs: Runs) -> list[str]:
        likelihood = self.likelihood(runs.outputs)
        side = self.sides(runs)
        shares = [
            f"{(side == sign).mean():.1%} at the {name} limit"
            for name, sign, limit in zip(("lower", "upper"), (-1, 1), likelihood.ends, strict=True)
            if np.isfinite(limit).any()
        ]
        return [f"Censored: {', '.join(shares) or 'nothing'}"]
