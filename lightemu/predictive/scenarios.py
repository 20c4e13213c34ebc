"""A predictive distribution averaged over uncertain inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.distributions.placed import EqualMixture
from lightemu.errors import InputError, listing, require_count
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.simulated import SimulatedSum


def draw_scenarios(
    uncertain: Mapping[str, Any], count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A Latin hypercube at the midpoints of equally likely strata."""
    require_count("scenarios", count)
    if not isinstance(uncertain, Mapping) or not all(hasattr(each, "ppf") for each in uncertain.values()):
        raise InputError("Give scipy distributions by input, as in uncertain={'wind': stats.norm(2, 0.3)}.")
    values = {name: each.ppf((rng.permutation(count) + 0.5) / count) for name, each in uncertain.items()}
    if wrong := [name for name, part in values.items() if part.shape != (count,) or np.isnan(part).any()]:
        raise InputError(f"The distribution of {listing(wrong)} has no quantiles. Check its parameters.")
    return values


@dataclass(frozen=True, eq=False)
class Scenarios(Predictive):
    """In each of some equally likely scenarios, some columns of every point take given values."""

    given: Predictive
    columns: list[int]
    values: np.ndarray  # scenarios by those columns

    @property
    def width(self) -> int:
        return len(self.values) * self.given.width

    def output_blocks(self, copies: int = 1) -> Iterator[tuple[slice, Predictive]]:
        parts = self.given.output_blocks(copies * len(self.values))
        return ((outputs, replace(self, given=part)) for outputs, part in parts)

    def _under(self, x: np.ndarray, scenario: int) -> np.ndarray:
        moved = x.copy()
        moved[:, self.columns] = self.values[scenario]
        return moved

    def marginals(self, x: np.ndarray) -> Any:
        return EqualMixture(
            [self.given.marginals(self._under(x, number)) for number in range(len(self.values))]
        )

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        chosen = rng.integers(len(self.values), size=draws)
        return np.concatenate([self.given.sample(self._under(x, number), 1, rng) for number in chosen])

    def without_noise(self) -> "Scenarios":
        return replace(self, given=self.given.without_noise())

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)
