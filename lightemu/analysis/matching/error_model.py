"""The observations' noise and the simulator's discrepancy, with any sizes and lengths that are learnt.

The discrepancy is Kennedy and O'Hagan's Gaussian process, which is integrated out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.input_priors import InputPrior, is_distribution, read_positive_prior
from lightemu.analysis.matching.observations import Observations
from lightemu.errors import InputError, listing
from lightemu.inputs.columns import as_array
from lightemu.inputs.containers import as_record
from lightemu.models.fit import Fit, output_positions

ESTIMATE = "estimate"
# As a share of the range that is observed: 95% lie between an eighth of it and twice it.
LENGTH_MEDIAN, LENGTH_LOG_SD = 0.5, 0.7


@dataclass(frozen=True, eq=False)
class Learnt:
    """A positive parameter. Its prior encodes it as its logarithm."""

    name: str
    prior: InputPrior
    pattern: np.ndarray  # for an sd, its multiple for each output; for a length, the squared distances


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Distances are between all the values: the first experiment's outputs, then the second's, and so on."""

    known: Observations  # with zero for the sds that are learnt
    experiments: int
    noise_sds: Sequence[Learnt]
    discrepancy_sds: Sequence[Learnt]
    lengths: Sequence[Learnt]
    linked_outputs: bool  # whether the outputs share a discrepancy, as points along one curve

    @property
    def learnt(self) -> list[Learnt]:
        return [*self.noise_sds, *self.discrepancy_sds, *self.lengths]

    def covariances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the noise and of the discrepancy, for each row of values of what is `learnt`."""
        noise, discrepancy = self.known.error[None], self.known.discrepancy[None]
        columns, identity = iter(values.T[:, :, None, None]), np.eye(len(self.known.outputs))
        for each in self.noise_sds:
            noise = noise + identity * (next(columns) * each.pattern) ** 2
        for each in self.discrepancy_sds:
            discrepancy = discrepancy + identity * (next(columns) * each.pattern) ** 2
        if self.linked_outputs:
            sds = np.sqrt(discrepancy.diagonal(axis1=1, axis2=2))
            discrepancy = sds[:, :, None] * sds[:, None]
        distances = sum(each.pattern / next(columns) ** 2 for each in self.lengths)
        count = self.experiments
        return np.kron(np.eye(count), noise), np.tile(discrepancy, (count, count)) * np.exp(-distances / 2)


def _is_learnt(given: Any) -> bool:
    return isinstance(given, str) or is_distribution(given)


def split_sds(given: Any, names: Sequence[str]) -> tuple[Any, Any]:
    """What is known, with zero for the rest, and what is learnt: one entry for all, or a dict by output."""
    if _is_learnt(given):
        return 0.0, given
    if isinstance(given, list | tuple) and len(given) == len(names) and any(map(_is_learnt, given)):
        given = dict(zip(names, given, strict=True))
    entries = given.items() if isinstance(given, Mapping | pd.Series) else ()
    if learnt := {str(name): value for name, value in entries if _is_learnt(value)}:
        return {name: 0.0 if str(name) in learnt else value for name, value in given.items()}, learnt
    return given, {}


def learnt_sds(option: str, given: Any, fit: Fit, known: Observations, pooled: bool) -> list[Learnt]:
    """If `pooled`, "estimate" learns one multiple of every output's sd over the runs."""
    label = "noise sd" if option == "sd" else f"{option} sd"
    spreads, k = fit.runs.spread[known.positions], len(known.outputs)

    def read(name: str, prior: Any, spread: float, pattern: np.ndarray) -> Learnt:
        import pymc as pm

        if isinstance(prior, str):
            if prior != ESTIMATE:
                raise InputError(f"{option} is {prior!r}; give a number, a prior or {ESTIMATE!r}.")
            prior = pm.Exponential.dist(scale=spread)
        return Learnt(name, read_positive_prior(option, prior), pattern)

    if not isinstance(given, dict):
        if k == 1 or not isinstance(given, str):
            return [read(label, given, spreads[0], np.ones(k))]
        if pooled:
            return [read(f"relative {label}", given, 1.0, spreads)]
        given = dict.fromkeys(known.outputs, given)
    return [
        read(f"{label} of {name}", given[name], spread, pattern)
        for name, spread, pattern in zip(known.outputs, spreads, np.eye(k), strict=True)
        if name in given
    ]


def learnt_length(axis: str, places: np.ndarray, categorical: bool = False) -> Learnt:
    """`places` has one for each value. Any two levels are a whole range apart."""
    import pymc as pm

    gaps = places[:, None] - places
    name, prior = f"discrepancy length in {axis}", pm.LogNormal.dist(np.log(LENGTH_MEDIAN), LENGTH_LOG_SD)
    distances = (gaps != 0) * 1.0 if categorical else (gaps / np.ptp(places)) ** 2
    return Learnt(name, read_positive_prior(name, prior), distances)


def read_along(along: Any, fit: Fit, outputs: Sequence[str]) -> np.ndarray:
    """The place of each observed output along their curve."""
    if (by_name := as_record(along, fit.outputs)) is not None:
        by_name = {str(name): place for name, place in by_name.items()}
        output_positions(fit.outputs, list(by_name))
        if missing := [name for name in outputs if name not in by_name]:
            raise InputError(f"along has no value for {listing(missing)}. Give each observed output's place.")
        along = [by_name[name] for name in outputs]
    places = as_array("along", along)
    if places.shape != (len(outputs),) or not np.isfinite(places).all() or not np.ptp(places):
        raise InputError(
            f"along needs a finite number, such as a time, for each of the {len(outputs)} observed "
            "output(s), and they must not all be the same."
        )
    return places
