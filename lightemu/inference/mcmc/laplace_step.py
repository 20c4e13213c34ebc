"""The Laplace sampler as a PyMC step. Importing this imports PyMC."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.mcmc.laplace import LaplaceSampler
from lightemu.inference.mcmc.sampling import Point


class LaplaceStep(BlockedStep):
    """One sampler for each output. It draws in batches, so it must be the only step that moves `vars`.

    The last axis of each variable is the outputs. An output's θ is their transformed values, end to end.
    """

    name = "laplace"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"acceptance_rate": (np.float64, [])}

    def __init__(
        self, vars: Sequence[Any], samplers: Sequence[LaplaceSampler], model: pm.Model, blocked: bool = True
    ) -> None:
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self._samplers = samplers
        self._tuners = [sampler.tuner(0) for sampler in samplers]
        self.setup_chain(np.random.default_rng(), 0, 0)

    @property
    def warm_up(self) -> int:
        """Only Hamiltonian moves have anything to learn."""
        return 150 if any(sampler.hamiltonian for sampler in self._samplers) else 10

    def _read(self, point: Point) -> np.ndarray:
        return np.vstack([point[variable.name] for variable in self.vars]).T

    def _write(self, point: Point, thetas: np.ndarray) -> Point:
        values, written = thetas.T.ravel(), {}
        for variable in self.vars:
            old = point[variable.name]
            written[variable.name], values = values[: old.size].reshape(old.shape), values[old.size :]
        return point | written

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """A chain without a warm-up keeps the last tuning, which lets a chain be continued."""
        super().setup_chain(rng, tune, draws)
        if tune:
            self._tuners = [sampler.tuner(tune) for sampler in self._samplers]
        self._warm_up, self._length = tune, tune + draws
        self._chains: list[Iterator[tuple[np.ndarray, float]]] = []

    def __getstate__(self) -> dict[str, Any]:
        # Generators cannot travel between processes, and the next chain starts its own.
        return self.__dict__ | {"_chains": []}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        self._chains = self._chains or [
            sampler.chain(theta, self._length, self.rng, tuner, self._warm_up)
            for sampler, tuner, theta in zip(self._samplers, self._tuners, self._read(point), strict=True)
        ]
        thetas, accepted = zip(*map(next, self._chains), strict=True)
        return self._write(point, np.array(thetas)), [{"acceptance_rate": sum(accepted) / len(accepted)}]
