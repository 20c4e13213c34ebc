"""A radial kernel that also measures distance along learnt combinations of the inputs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightemu.errors import require_count
from lightemu.kernels.kernel import Summand
from lightemu.kernels.parameters import Normal, Parameter, Values
from lightemu.kernels.stationary import Radial

DIRECTION_PRIOR = Normal(0.0, 3.0, reach=200.0)
DIRECTION_STARTS = (0.5, 0.1, 2.0)  # lengths, to go with moderate, smooth and rough rates


@dataclass(frozen=True, repr=False)
class Ridges(Radial, tag="ridges-kernel"):
    """`Radial`, over the continuous inputs and a few linear combinations of them.

    It suits outputs that depend on sums or differences of inputs. The parameter `direction` holds each
    combination's coefficients, for inputs on [0, 1]. Its Sobol indices come from Monte Carlo.

    Parameters
    ----------
    family, inputs, power
        As for `Product`.
    count : int
        How many combinations to learn, though no more than there are inputs.

    Examples
    --------
    >>> Ridges(count=1)
    Ridges('matern52', count=1)
    """

    count: int = field(default=3, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("count", self.count)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, count={self.count})"

    @cached_property
    def parameters(self) -> list[Parameter]:
        ridges = range(min(self.count, len(self.names)))
        labels = [f"{name}[{ridge + 1}]" for ridge in ridges for name in self.names]
        # No direction can grow from zero, and directions that start alike stay so.
        scattered = np.random.default_rng(0).standard_normal(len(labels)) / np.sqrt(len(self.names))
        starts = [length * scattered for length in DIRECTION_STARTS]
        return [*super().parameters, Parameter("direction", labels, DIRECTION_PRIOR, starts)]

    def _placed(self, values: Values, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        placed, by_warp = super()._placed(values, x)
        return np.vstack(
            [placed, values["direction"].reshape(-1, len(placed)) @ x.T[self.positions]]
        ), by_warp

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        (placed, by_warp), inputs = self._placed(values, x), len(self.names)
        by_input, by_ridge = np.split(self._by_coordinate(placed, weights), [inputs])
        by_direction = (by_ridge @ x[:, self.positions]).ravel()
        return self._chained(by_input, placed[:inputs], by_warp) | {"direction": by_direction}

    def summands(self, values: Values) -> list[Summand] | None:
        return None
