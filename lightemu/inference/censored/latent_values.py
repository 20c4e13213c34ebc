"""The censored values of some runs as one vector, which is the variable `latent` of a model and its trace."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.inputs.runs import Runs


@dataclass(frozen=True, eq=False)
class CensoredValues:
    """They go output by output, and are on the scale that is modelled."""

    runs: Runs  # with each censored value as its limit
    sides: np.ndarray  # runs by outputs

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The run and the output of each."""
        outputs, rows = np.nonzero(self.sides.T)
        return rows, outputs

    def __len__(self) -> int:
        return len(self.places[0])

    @cached_property
    def limits(self) -> np.ndarray:
        return self.runs.y[self.places]

    @cached_property
    def signs(self) -> np.ndarray:
        return self.sides[self.places]

    @property
    def labels(self) -> list[str]:
        from lightemu.inference.conjugate.declaration import run_coordinate

        runs, outputs = run_coordinate(self.runs.labels), self.runs.outputs
        return [f"{outputs[output]} in {runs[row]}" for row, output in zip(*self.places, strict=True)]

    def beyond(self, latent: np.ndarray, output: int) -> np.ndarray:
        """How far beyond their limits one output's values are."""
        return (self.signs * (latent - self.limits))[..., self.places[1] == output]

    def drawn(self, trace: Any) -> np.ndarray:
        """Chains by draws by values."""
        posterior = trace["posterior"]
        if not len(self):
            return np.empty((posterior.sizes["chain"], posterior.sizes["draw"], 0))
        return posterior["latent"].values

    def added_to(self, trace: Any, beyond: np.ndarray) -> Any:
        if len(self):
            posterior = trace["posterior"].to_dataset().assign_coords(censored=self.labels)
            latent = ("chain", "draw", "censored"), self.limits + self.signs * beyond
            trace["posterior"] = posterior.assign(latent=latent)
        return trace
