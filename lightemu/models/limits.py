"""The limits at which an emulator's outputs are censored."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inference.censored.prior import require_limits
from lightemu.inputs.columns import Table, name_runs
from lightemu.inputs.failure_codes import Limit
from lightemu.inputs.run_limits import LimitedRuns, RunLimits
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.fit import Fit
from lightemu.predictive.observed import Observed
from lightemu.predictive.predictive import Predictive


class Limits:
    """For an emulator that has these fields."""

    lower: Limit
    upper: Limit
    transform: str | None
    prepare: Callable[[Table, Table, Space | None], Runs]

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

    def prepare_limited(
        self, X: Table, Y: Table, space: Space | None, lower: Table | None, upper: Table | None
    ) -> tuple[Self, Runs]:
        """The runs with any limits of their own, and the emulator without those that they replace."""
        if lower is None and upper is None:
            return self, self.prepare(X, Y, space)
        given, remaining = RunLimits.read(X, Y, space, lower=lower, upper=upper), {}
        outputs = tuple(given.outputs.columns)
        self.likelihood(outputs)  # It checks the names.
        for side, own in given.sides.items():
            if own:
                stated = getattr(self, side)
                kept = dict(stated) if isinstance(stated, Mapping) else dict.fromkeys(outputs, stated)
                kept |= dict.fromkeys(own, 0.0 if (side, self.transform) == ("lower", "sqrt") else None)
                remaining[side] = {name: limit for name, limit in kept.items() if limit is not None} or None
        emulator: Any = replace(self, **remaining)  # type: ignore[type-var]
        runs = given.runs(space, emulator.stated_limits)
        if (crossed := np.greater_equal(*emulator.likelihood_of(runs).ends).any(axis=1)).any():
            raise InputError(
                f"The lower limit is not below the upper in {name_runs(runs.take(crossed).labels)}. "
                "Change one of them."
            )
        return emulator, runs

    def likelihood_of(self, runs: Runs) -> Gaussian:
        """Of these very runs, with any limits of their own. `likelihood` is that of new runs."""
        shared = self.likelihood(runs.outputs)
        if not isinstance(runs, LimitedRuns):
            return shared
        lower, upper = shared.ends
        return replace(shared, limits=(np.maximum(lower, runs.lower), np.minimum(upper, runs.upper)))

    def modelled(self, runs: Runs) -> Runs:
        return self.likelihood_of(runs).modelled(runs)

    def sides(self, runs: Runs) -> np.ndarray:
        """Runs by outputs: −1 where censored at a lower limit, 1 at an upper, and 0 where exact."""
        return self.likelihood_of(runs).side(runs.y)

    def describe_censoring(self, runs: Runs) -> list[str]:
        likelihood = self.likelihood_of(runs)
        side = self.sides(runs)
        shares = [
            f"{(side == sign).mean():.1%} at the {name} limit"
            for name, sign, limit in zip(("lower", "upper"), (-1, 1), likelihood.ends, strict=True)
            if np.isfinite(limit).any()
        ]
        own = ["Runs have their own limits, which predictions do not apply"] * isinstance(runs, LimitedRuns)
        return [f"Censored: {', '.join(shares) or 'nothing'}", *own]


def predictive_of(fit: Fit, runs: Runs) -> Predictive:
    """To be evaluated at exactly these runs: it is cut off at any limits that they have of their own."""
    if not isinstance(runs, LimitedRuns):
        return fit.predictive
    latent = fit.predictive.latent if isinstance(fit.predictive, Observed) else fit.predictive
    return Observed(latent, fit.emulator.likelihood_of(runs))
