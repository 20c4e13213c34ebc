"""What every likelihood provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.inputs.runs import Runs

type Array = np.ndarray

STEP = 1e-4  # near the fourth root of the rounding error, which is best for second differences


class Derivatives(NamedTuple):
    """Of each value's log density, in η and in the log of the likelihood's parameter."""

    eta: Array
    eta_eta: Array
    log: Array | float = 0.0
    eta_log: Array | float = 0.0
    log_log: Array | float = 0.0


class Likelihood(ABC):
    """The distribution of a value, given the latent function's value η and one parameter for each output.

    Methods work value by value, on arrays that broadcast together. `y` is on the modelled scale.
    """

    parameter: ClassVar[str | None] = None  # the name of a positive parameter that is learnt
    largest_eta: ClassVar[float] = np.inf  # predictions cut η off here

    @property
    def known(self) -> Array | float:
        """What is passed as the parameter if none is learnt: one value, or one for each output."""
        return 0.0

    @abstractmethod
    def modelled(self, runs: Runs) -> Runs:
        """The runs on the modelled scale. Outputs that are impossible raise an `InputError`."""

    @abstractmethod
    def log_density(self, y: Array, eta: Array, parameter: Any) -> Array:
        """With every constant. At a point mass, the log of its probability."""

    @abstractmethod
    def draw(self, eta: Array, parameter: Any, rng: np.random.Generator) -> Array:
        """A random draw of one value for each linear predictor η."""

    @abstractmethod
    def mixture(self, eta: Array, parameter: Array) -> Marginals:
        """Over equally likely components, which lie along a last axis after the points and outputs."""

    @abstractmethod
    def declare(self, name: str, eta: Any, parameter: Any, /, **observed: Any) -> Any:
        """The observed variable in the open PyMC model. `observed` holds its data and dims."""

    def derivatives(self, y: Array, eta: Array, parameter: Any) -> Derivatives:
        """By central differences, unless a subclass has formulas."""

        def at(along_eta: int, along_log: int) -> Array:
            return self.log_density(y, eta + along_eta * STEP, parameter * np.exp(along_log * STEP))

        def differences(along_eta: int, along_log: int) -> tuple[Array, Array]:
            ahead, behind = at(along_eta, along_log), at(-along_eta, -along_log)
            return (ahead - behind) / (2 * STEP), (ahead - 2 * here + behind) / STEP**2

        here = at(0, 0)
        first, second = differences(1, 0)
        if self.parameter is None:
            return Derivatives(first, second)
        log, log_log = differences(0, 1)
        return Derivatives(first, second, log, (differences(1, 1)[1] - second - log_log) / 2, log_log)
