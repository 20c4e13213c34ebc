"""History matching: ruling out the inputs at which the simulator cannot have given what was observed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.conflict import Conflict
from lightemu.analysis.matching.observations import read_observations
from lightemu.analysis.matching.region import FEWEST_HITS, MOST_KEPT, Region, Search, spread_apart
from lightemu.analysis.matching.waves import Wave
from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import InputError, require_count, require_probability, warn
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.designs.hypercubes import numbered_on
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit

FEWEST_COUNTED = 10
CANDIDATES_PER_RUN = 50
MOST_BUDGET_POINTS = 500


def history_match(
    fit: Fit,
    observed: Any,
    sd: Any,
    *,
    discrepancy: Any = 0.0,
    previous: "HistoryMatch | None" = None,
    space: Space | None = None,
    level: float = 0.99,
    cutoff: float | None = None,
    joint_cutoff: float | None = None,
    points: int = 100_000,
    seed: Seed = 0,
) -> "HistoryMatch":
    """Rule out the inputs that are implausible for any output in `observed`, or for all of them jointly.

    Parameters
    ----------
    fit : Fit
        A fitted emulator.
    observed : mapping or array_like
        The observed value of each output to match.
    sd, discrepancy : float or array_like
        The observations' error, and how far reality may be from the simulator. Each is one sd, an sd for each
        output, or a covariance matrix.
    previous : HistoryMatch, optional
        The wave before. What it ruled out stays out.
    space : Space, optional
        The inputs to search. By default, the space of the first wave's fit.
    level : float
        The chance that the default cut-offs keep the true inputs.
    cutoff, joint_cutoff : float, optional
        The largest implausibility to keep, for each output and for all jointly.
    points : int
        How many uniform points measure what is left, as a share of `space`.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    HistoryMatch
        The region that is not ruled out. Its `propose(n)` gives the next wave's runs. Its `conflict` says
        if the observations cannot be matched together.
    """
    observations, rng = read_observations(fit, observed, sd, discrepancy), as_generator(seed)
    require_probability("The level", level)
    require_count("points", points)
    if previous is not None and not isinstance(previous, HistoryMatch):
        raise InputError("previous must be what history_match returned for the wave before.")
    if previous is not None and space is not None and space != previous.space:
        raise InputError("All waves search the first wave's space. Leave space= out of later waves.")
    space = previous.space if previous else Space(fit.space if space is None else space)
    wave = Wave.of(fit, observations, space, level, cutoff, joint_cutoff)
    region = Region((*(previous._region.waves if previous else ()), wave))
    sweep = region.sweep(points, rng)
    share = float(sweep.survivors[-1] / points)
    found = Search(share, float(np.sqrt(share * (1 - share) / points)), sweep.inside)
    if sweep.survivors[-1] < FEWEST_HITS and previous is not None:
        found = max(found, region.narrowed(previous._found), key=lambda each: len(each.inside))
    if len(found.inside) < FEWEST_HITS:
        searched = region.search(rng)
        # A search can miss a part of the region, so a count that is large enough to use keeps its say.
        counted = len(found.inside) >= FEWEST_COUNTED or found.share > searched.share == 0
        found = replace(found if counted else searched, inside=np.vstack([found.inside, searched.inside]))
    return HistoryMatch(region, previous, np.r_[points, sweep.survivors][-2], sweep.failures, found)


@dataclass(frozen=True, eq=False, repr=False)
class HistoryMatch(Shown):
    _region: Region
    previous: "HistoryMatch | None"
    _reached: int  # how many points of the sweep the earlier waves retained
    _failures: np.ndarray  # how many of those fail on each of this wave's outputs
    _found: Search

    @property
    def retained(self) -> float:
        """The share of the space that no wave has ruled out."""
        return self._found.share

    @property
    def error(self) -> float:
        """The Monte Carlo standard error of `retained`."""
        return self._found.error

    @property
    def space(self) -> Space:
        return self._region.space

    @property
    def cutoff(self) -> float:
        return float(self._wave.cutoff)

    @property
    def joint_cutoff(self) -> float:
        return float(self._wave.joint_cutoff)

    @property
    def empty(self) -> bool:
        return self.retained == 0

    @property
    def blame(self) -> tuple[str, ...]:
        """The outputs that are in conflict, if any are."""
        return self.conflict.outputs if self.conflict else ()

    @cached_property
    def conflict(self) -> Conflict | None:
        """None if some inputs match with room to spare. If not, what is at fault and what would help."""
        previous, own = self.previous, set(self._wave.observations.outputs)
        if previous is not None and previous.empty:
            return previous.conflict
        if found := self._region.conflict(self._found, previous._found if previous else None):
            return found
        # A wave that judges the same outputs again has settled the earlier doubt.
        if previous is not None and not own >= set(previous._wave.observations.outputs):
            return previous.conflict
        return None

    @property
    def inside(self) -> pd.DataFrame:
        """Points spread uniformly over the retained region."""
        return self._table(self.space.from_cube(self._found.inside))

    @property
    def history(self) -> pd.DataFrame:
        """The share retained after each wave, and its error."""
        own = pd.DataFrame(
            {"retained": self.retained, "error": self.error}, pd.Index([len(self._region.waves)], name="wave")
        )
        return own if self.previous is None else pd.concat([self.previous.history, own])

    @property
    def outputs(self) -> pd.DataFrame:
        """For each output: the three sds, and the share of the earlier waves' region that it rules out.

        The emulator's sd is the root mean square over the retained region.
        """
        seen, cube = self._wave.observations, self._found.nearest if self.empty else self._found.inside
        misfits = self._wave.misfits(self.space.from_cube(np.asarray(cube)[:MOST_BUDGET_POINTS]))
        variances = [part.emulator.variance for part in misfits]
        columns = {
            "observed": seen.values,
            "emulator_sd": np.sqrt(np.vstack(variances).mean(axis=0)) if variances else np.nan,
            "observation_sd": np.sqrt(seen.error.diagonal()),
            "discrepancy_sd": np.sqrt(seen.discrepancy.diagonal()),
            "ruled_out": self._failures / self._reached if self._reached else np.nan,
        }
        return pd.DataFrame(columns, pd.Index(seen.outputs, name="output"))

    def implausibility(self, X: Table) -> pd.DataFrame:
        """This wave's |observed − mean| / total sd, points by outputs."""
        x, index = self._encode(X)
        return pd.DataFrame(self._wave.implausibility(x)[:, :-1], index, self._wave.observations.outputs)

    def joint_implausibility(self, X: Table) -> pd.Series:
        """This wave's Mahalanobis distance of the observations from the mean."""
        x, index = self._encode(X)
        return pd.Series(self._wave.implausibility(x)[:, -1], index, name="joint")

    def retains(self, X: Table) -> pd.Series:
        """Whether each point passes every cut-off of every wave."""
        x, index = self._encode(X)
        return pd.Series(self._region.excess(x) <= 1, index, name="retained")

    def propose(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """`n` runs for the next wave, spread over the retained region. Any first few are spread too.

        They are numbered on from the runs of all the waves' fits.
        """
        require_count("The number of runs", n)
        rng = as_generator(seed)
        if self.empty:
            warn(f"There is nowhere to propose runs. {self._verdict}")
            return self.inside
        if self.conflict:
            warn(f"These runs are not expected to match, and can only test the emulator. {self._verdict}")
        wanted = max(2 * n, min(CANDIDATES_PER_RUN * n, MOST_KEPT))
        cube = rng.permutation(self._region.fill(self._found.inside, wanted, rng))[: 2 * wanted]
        chosen = spread_apart(self.space, self.space.from_cube(cube), n)
        if len(chosen) < n:
            warn(f"Only {len(chosen)} distinct point(s) of the region were found, so there are not {n} runs.")
        earlier = [wave.fit.runs for wave in self._region.waves]
        labels = {label for runs in earlier for label in runs.labels + runs.failed_labels}
        return numbered_on(self._table(chosen), labels)

    @property
    def _wave(self) -> Wave:
        return self._region.waves[-1]

    def _encode(self, X: Table) -> tuple[np.ndarray, pd.Index]:
        frame = as_frame(X, "x", self._region.waves[0].fit.runs.columns)
        return self.space.encode(frame), frame.index

    def _table(self, x: np.ndarray) -> pd.DataFrame:
        return self._region.waves[0].fit.runs.with_constants(self.space.decode(x))

    @property
    def _headline(self) -> str:
        share = f"{100 * self.retained:.3g}% of the space is retained (± {100 * self.error:.2g}%)"
        if self.conflict is None:
            return "The search found no inputs to retain." if self.empty else f"{share}."
        return "The observations conflict" + (", and the region is empty." if self.empty else ".")

    @property
    def _explanation(self) -> str:
        if (conflict := self.conflict) is None:
            return (
                "The region seems empty, but a second search found a match. Try more points or another seed."
            )
        cause = conflict.cause + (", given what the earlier waves rule out" if self.previous else "")
        if self.empty:
            return f"As far as the emulator can tell, {cause}. {conflict.advice}"
        why = "the emulator is unusually unsure there" if conflict.unsure else "it scrapes past the cut-offs"
        return (
            f"It seems that {cause}. A remnant of {100 * self.retained:.3g}% of the space "
            f"is left only because {why}. {conflict.advice}"
        )

    @property
    def _verdict(self) -> str:
        return f"{self._headline} {self._explanation}"

    def _parts(self) -> list[Part]:
        shares = ", ".join(f"{100 * share:.3g}%" for share in self.history["retained"])
        return [
            Heading(f"History match, wave {len(self._region.waves)}: {self._headline}"),
            *([self._explanation] if self.conflict or self.empty else []),
            f"Cut-offs: {self.cutoff:.3g} for each output, {self.joint_cutoff:.3g} jointly.",
            *([f"By wave: {shares}"] if self.previous else []),
            Figures(self.outputs.rename_axis(None)),
        ]


def region_of(match: HistoryMatch) -> tuple[Region, np.ndarray]:
    """For pictures: the waves, and points of the unit cube that they retain."""
    return match._region, match._found.inside
