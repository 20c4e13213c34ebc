"""One wave of history matching: an emulator, what was observed, and the cut-offs."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from lightemu.analysis.matching.cutoffs import Cutoffs
from lightemu.analysis.matching.observations import Misfit, Observations
from lightemu.errors import InputError, listing, warn
from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.runs import SAME_POINT
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit
from lightemu.predictive.predictive import Predictive

REFERENCE_POINTS = 500
RECOUNTED = 2_500


@dataclass(frozen=True, eq=False)
class Wave:
    """Points are encoded in `space`, which all waves share. The fit's own may be narrower."""

    fit: Fit
    observations: Observations
    space: Space
    rule: Cutoffs
    cutoff: float
    joint_cutoff: float

    @classmethod
    def of(
        cls,
        fit: Fit,
        observations: Observations,
        space: Space,
        level: float,
        cutoff: float | None,
        joint_cutoff: float | None,
    ) -> "Wave":
        if unlike := [name for name, kind in fit.space.items() if type(space.get(name)) is not type(kind)]:
            raise InputError(
                f"Input {listing(unlike)} of the emulator is missing from the space being searched, or is of "
                "another kind there. Fit every wave with the same space=."
            )
        ranges = [name for name, two in zip(space, space.two_valued, strict=True) if not two]
        if held := [name for name in fit.runs.constants if name in ranges and name in space.continuous]:
            warn(
                f"Input {listing(held)} never varies in this emulator's runs, so this wave rules nothing out "
                "at its other values. Add runs that vary it, or leave it out of the space being searched."
            )
        for option, value in (("cutoff", cutoff), ("joint_cutoff", joint_cutoff)):
            if value is not None and not (isinstance(value, Real) and value > 0):
                raise InputError(f"{option} is {value!r}; give a number above 0, or None to have it chosen.")
        reference = fit.space.from_cube(np.random.default_rng(0).random((REFERENCE_POINTS, len(fit.space))))
        misfits = observations.misfits(fit.predictive, reference, jointly=False)
        df = 1 / np.concatenate([part.heaviness for part in misfits]).mean()
        rule = Cutoffs(level, cutoff, joint_cutoff)
        return cls(fit, observations, space, rule, *rule.among(len(observations.outputs), df))

    @property
    def cutoffs(self) -> np.ndarray:
        return np.r_[np.full(len(self.observations.outputs), self.cutoff), self.joint_cutoff]

    def misfits(self, x: np.ndarray) -> Iterator[Misfit]:
        """At those of the points that the emulator can judge."""
        known, own = self._placed(x)
        return self.observations.misfits(self.fit.predictive, own) if known.any() else iter(())

    def judges(self, x: np.ndarray) -> np.ndarray:
        return self._placed(x)[0]

    def _placed(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points the emulator can judge, and those in its own space. It needs runs at their levels.

        Of an input that never varied in its runs, it knows that one value.
        """
        own, known = np.empty((len(x), len(self.fit.space))), np.ones(len(x), dtype=bool)
        columns = dict(zip(self.space, x.T, strict=True))

        def recoded(name: str, kind: Categorical, shared: Categorical) -> np.ndarray:
            codes = np.array([kind.code(level) for level in shared.levels])[columns[name].astype(int)]
            known[codes < 0] = False
            return codes

        for position, (name, kind) in enumerate(self.fit.space.items()):
            shared = self.space[name]
            if kind == shared:
                own[:, position] = columns[name]
            elif isinstance(kind, Continuous):
                own[:, position] = kind.to_unit(shared.decode(columns[name]))
            elif isinstance(shared, Categorical):
                own[:, position] = recoded(name, kind, shared)
        for name, level in self.fit.runs.constants.items():
            if isinstance(levels := self.space.get(name), Categorical):
                recoded(name, Categorical([level]), levels)
            elif levels is not None:
                at = levels.to_unit(np.array([level], dtype=float))
                known &= np.abs(columns[name] - at) <= SAME_POINT
        return known, own[known]

    def implausibility(self, x: np.ndarray) -> np.ndarray:
        """Points by each output, then the joint. It is 0 where the emulator cannot judge."""
        result, (known, own) = np.zeros((len(x), len(self.cutoffs))), self._placed(x)
        if known.any():
            misfits = self.observations.misfits(self.fit.predictive, own)
            result[known] = np.vstack([np.column_stack([abs(part.scores), part.joint]) for part in misfits])
        return result

    def sift(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points pass every test, and how many fail that of each output.

        Most points fail even with the variance overstated. Only the others need its exact value.
        """
        loose = self.fit.predictive.overstated()
        failed = self._fails(loose, x)
        passed, failures = ~failed.any(axis=1), failed.sum(axis=0)
        if loose is not self.fit.predictive and len(x):
            passed[passed] = ~self._fails(self.fit.predictive, x[passed]).any(axis=1)
            # The first points, which are as random as any, show how many failures the loose test missed.
            missed = self._fails(self.fit.predictive, x[:RECOUNTED]) & ~failed[:RECOUNTED]
            failures = np.minimum(failures + len(x) * missed.mean(axis=0), len(x))
        return passed, failures[:-1]

    def _fails(self, predictive: Predictive, x: np.ndarray) -> np.ndarray:
        failed, (known, own) = np.zeros((len(x), len(self.cutoffs)), dtype=bool), self._placed(x)
        if known.any():
            misfits = self.observations.misfits(predictive, own, jointly=False)
            failed[known] = np.vstack([part.fails(self.cutoff, self.joint_cutoff) for part in misfits])
        return failed

    def excess(self, x: np.ndarray) -> np.ndarray:
        """The largest implausibility over its cut-off. A point is ruled out above 1."""
        return (self.implausibility(x) / self.cutoffs).max(axis=1)
