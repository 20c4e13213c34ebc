"""One censored output's process, as it is sampled: with the latent values beside the kernel."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lightemu.inference.censored.process import CensoredEvidence, CompletedEvidence
from lightemu.inference.conjugate.update import PriorRows
from lightemu.models.process.model import ProcessModel


@dataclass(frozen=True, eq=False)
class CensoredPart(ProcessModel):
    """Where it takes a θ, the censored values' distances beyond their limits follow that."""

    sides: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, part: ProcessModel, sides: np.ndarray) -> Self:
        return cls(part.emulator, part.runs, jitter=part.jitter, sides=sides)

    @cached_property
    def censored(self) -> CensoredEvidence:
        return CensoredEvidence.of(self.evidence, self.sides)

    @cached_property
    def declared(self) -> CompletedEvidence:
        return self.censored.completed

    @property
    def learns_from_declared(self) -> bool:
        return True

    @property
    def user_prior(self) -> PriorRows:
        stated = super().user_prior
        return replace(self.declared.prior, precision_root=stated.precision_root, target=stated.target)

    def sample_latent(
        self, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """As `sample`, and then the distances: chains by draws by censored values."""
        from lightemu.inference.censored.process_step import sample_censored_kernel

        if not self.sides.any():
            return *self.sample(mode, draws, chains, rng), np.empty((chains, draws, 0))
        trace = sample_censored_kernel(self.censored, mode, draws, chains, rng)
        beyond = trace["posterior"]["beyond"].values
        rows = np.concatenate([self.parameters.theta_draws(trace), beyond], axis=2)
        exact, left_out = self.exact_draws(rows, rng, self.sides[:, None])
        trace["posterior"] = trace["posterior"].to_dataset().drop_dims("beyond_dim_0").merge(exact)
        return trace, left_out, beyond
