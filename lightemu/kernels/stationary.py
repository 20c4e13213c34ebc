"""Kernels that fall with the distance between runs: as a product over the inputs, radially, or as a sum.

A continuous input has one parameter r, an inverse squared range on its [0, 1] scale:
the Gaussian kernel is exp(−r·d²), and a Matérn kernel of smoothness ν has u = √(2ν·r)·|d|.
A warped input has a second parameter a, and its distances are stretched by exp(a·(x − ½)).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real

import numpy as np

from lightemu.errors import InputError, require_choice
from lightemu.kernels.kernel import Domain, Kernel, Separable, Sum, Summand, Times
from lightemu.kernels.levels import LevelCorrelation
from lightemu.kernels.pairs import (
    GAUSSIAN,
    LARGEST_EXPONENT,
    MATERN32,
    MATERN52,
    POWER,
    add_gradients,
    add_radial_gradients,
    correlate,
    correlate_radially,
)
from lightemu.kernels.parameters import Normal, Parameter, Values, rates
from lightemu.kernels.warping import warp

# Each family's code in the compiled loops, and the 2ν that multiplies r.
FAMILIES = {
    "matern52": (MATERN52, 5.0),
    "matern32": (MATERN32, 3.0),
    "gaussian": (GAUSSIAN, 1.0),
    "power-exponential": (POWER, 1.0),
}
# At one sd, distances at one end of an input's range count 4.5 times as much as at the other.
WARP_PRIOR = Normal(0.0, 1.5, reach=8.0)
MIXING_STEP, MIXING_TAIL = 0.36, 1e-12  # with these, the trapezoid rule has a Matérn kernel to about 1e-9
NO_CODES, NO_TABLES = np.empty((0, 1), dtype=np.uint32), np.empty((0, 0, 0))


def require_power(power: object) -> None:
    if not (isinstance(power, Real) and 0 < float(power) <= 2):
        raise InputError(f"The power is {power!r}; give a number above 0 and at most 2.")


@dataclass(frozen=True, repr=False)
class Stationary(Kernel):
    """What the kernels here share: a family, and coordinates whose differences are its distances."""

    family: str = "matern52"
    power: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("The kernel", self.family, FAMILIES)
        if self.power is not None:
            require_power(self.power)

    def __repr__(self) -> str:
        given = {"inputs": self.inputs and list(self.inputs), "power": self.power}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"{type(self).__name__}({self.family!r}{options})"

    @cached_property
    def _power(self) -> float:
        """The exponent of the distance that r multiplies."""
        return float(self.power or self.domain.power) if self.family == "power-exponential" else 2.0

    @cached_property
    def _labels(self) -> list[tuple[str, str]]:
        """The input of each r, and its label."""
        levels = self.domain.levels
        return [
            (name, name + end)
            for name in self.names
            for end in (levels[name].labels if name in levels else [""])
        ]

    @cached_property
    def _continuous(self) -> tuple[np.ndarray, np.ndarray]:
        """The continuous inputs' places among the encoded columns, and among the entries of r."""
        levels = self.domain.levels
        columns = [at for at, name in zip(self.positions, self.names, strict=True) if name not in levels]
        entries = [at for at, (name, _) in enumerate(self._labels) if name not in levels]
        return np.array(columns, dtype=int), np.array(entries, dtype=int)

    @cached_property
    def parameters(self) -> list[Parameter]:
        warped = [name for name in self.names if self.domain.warp and name not in self.domain.levels]
        warps = [Parameter("warp", warped, WARP_PRIOR, [0.0], "input")] if warped else []
        return [rates([label for _, label in self._labels]), *warps]

    def _coordinates(
        self, values: Values, x: np.ndarray, axes: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """For x of continuous inputs by points: its coordinates, and their derivatives in any warps."""
        r = values["r"][self._continuous[1][axes], None]
        stretch = (FAMILIES[self.family][1] * r) ** (1 / self._power)
        if "warp" not in values:
            return np.multiply(x, stretch, order="C"), None
        curve, derivative = warp(np.ascontiguousarray(x), values["warp"][axes])
        return curve * stretch, derivative * stretch

    def _placed(self, values: Values, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._coordinates(values, x.T[self._continuous[0]])

    def _chained(
        self, by_coordinate: np.ndarray, placed: np.ndarray, by_warp: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """The gradient in the parameters, from that in each point's coordinates."""
        gradient = {"r": np.empty(len(self._labels))}
        gradient["r"][self._continuous[1]] = np.vecdot(by_coordinate, placed) / self._power
        return gradient if by_warp is None else gradient | {"warp": np.vecdot(by_coordinate, by_warp)}

    def _correlate(
        self,
        placed: np.ndarray,
        others: np.ndarray,
        levels: tuple[np.ndarray, np.ndarray, np.ndarray] = (NO_CODES, NO_CODES, NO_TABLES),
    ) -> np.ndarray:
        """The product over the axes. `levels` holds both sets' codes, and the tables. A set with itself
        fills only the upper triangle."""
        out, scratch = np.empty((placed.shape[1], others.shape[1])), np.empty(others.shape[1])
        (codes, other_codes, tables), family = levels, FAMILIES[self.family][0]
        correlate(
            family, self._power, placed, codes, others, other_codes, tables, others is placed, out, scratch
        )
        return out

    def _along_continuous(self, values: Values, at: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        left, right = (self._coordinates(values, each[None], slice(at, at + 1))[0] for each in (x, others))
        return self._correlate(left, right)


@dataclass(frozen=True, repr=False)
class Product(Stationary, Separable, tag="product-kernel"):
    """The product of one correlation for each input. It is the default, and the quickest.

    Parameters
    ----------
    family : {"matern52", "matern32", "gaussian", "power-exponential"}
    inputs : sequence of str, optional
        The inputs that it depends on. By default, all of them.
    power : float, optional
        Of the distance in the power-exponential family. By default, the emulator's.

    Examples
    --------
    >>> Product("matern32", inputs=["depth"]) * Product("gaussian", inputs=["speed", "mass"])
    Product('matern32', inputs=['depth']) * Product('gaussian', inputs=['speed', 'mass'])
    """

    @cached_property
    def _factors(self) -> dict[int, tuple[LevelCorrelation, np.ndarray]]:
        """By the position of each categorical input: its form, and its entries of r."""
        owners, levels = np.array([name for name, _ in self._labels]), self.domain.levels
        named = zip(self.positions, self.names, strict=True)
        return {at: (levels[name], np.flatnonzero(owners == name)) for at, name in named if name in levels}

    def _codes(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(x.T[list(self._factors)], dtype=np.uint32) if self._factors else NO_CODES

    def _tables(self, values: Values) -> np.ndarray:
        """−log c between the levels of each categorical input, padded to one size."""
        if not self._factors:
            return NO_TABLES
        tables = [form.exponents(values["r"][entries]) for form, entries in self._factors.values()]
        padded = np.zeros((len(tables), *[max(map(len, tables))] * 2))
        for target, table in zip(padded, tables, strict=True):
            target[: len(table), : len(table)] = table
        return padded

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        levels = self._codes(x), self._codes(others), self._tables(values)
        return self._correlate(self._placed(values, x)[0], self._placed(values, others)[0], levels)

    def among(self, values: Values, x: np.ndarray) -> np.ndarray:
        placed, codes = self._placed(values, x)[0], self._codes(x)
        return self._correlate(placed, placed, (codes, codes, self._tables(values))).T

    def along(self, values: Values, axis: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        if (position := self.positions[axis]) in self._factors:
            form, entries = self._factors[position]
            return np.exp(-form.exponents(values["r"][entries])[np.ix_(x.astype(int), others.astype(int))])
        return self._along_continuous(values, int(self._continuous[0].searchsorted(position)), x, others)

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        (placed, by_warp), codes, tables = self._placed(values, x), self._codes(x), self._tables(values)
        by_coordinate, by_entry, scratch = (
            np.zeros(placed.shape),
            np.zeros(tables.shape),
            np.empty((2, len(x))),
        )
        family, rows = FAMILIES[self.family][0], np.ascontiguousarray(weights.T)
        add_gradients(family, self._power, placed, codes, tables, rows, by_coordinate, by_entry, scratch)
        gradient = self._chained(by_coordinate, placed, by_warp)
        for (form, entries), table in zip(self._factors.values(), by_entry, strict=True):
            derivatives = form.derivatives(values["r"][entries])
            count = derivatives.shape[1]
            gradient["r"][entries] = derivatives.reshape(len(entries), -1) @ table[:count, :count].ravel()
        return gradient


@dataclass(frozen=True, repr=False)
class OverContinuous(Stationary):
    """One for the continuous inputs alone. Any categorical ones multiply it as a `Product`."""

    def over(self, domain: Domain) -> Kernel:
        names = super().over(domain).names
        if not (categorical := [name for name in names if name in domain.levels]):
            return super().over(domain)
        factors, rest = Product(inputs=categorical), [name for name in names if name not in categorical]
        return (Times((replace(self, inputs=rest), factors)) if rest else factors).over(domain)


@dataclass(frozen=True, repr=False)
class Radial(OverContinuous, tag="radial-kernel"):
    """A function of one distance over all the continuous inputs, each on a scale of its own.

    It is scikit-learn's kind of kernel, and treats no direction as special. Categorical inputs multiply it as
    they do a `Product`, and their r come last.

    Parameters
    ----------
    family, inputs, power
        As for `Product`.

    Examples
    --------
    >>> Radial("matern52") + Product("gaussian")
    Radial('matern52') + Product('gaussian')
    """

    def _radially(self, placed: np.ndarray, others: np.ndarray) -> np.ndarray:
        out = np.empty((placed.shape[1], others.shape[1]))
        correlate_radially(FAMILIES[self.family][0], self._power, placed, others, out)
        return out

    def _by_coordinate(self, placed: np.ndarray, weights: np.ndarray) -> np.ndarray:
        by_coordinate, rows = np.zeros(placed.shape), np.ascontiguousarray(weights.T)
        add_radial_gradients(
            FAMILIES[self.family][0], self._power, placed, rows, by_coordinate, np.empty(len(rows))
        )
        return by_coordinate

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self._radially(self._placed(values, x)[0], self._placed(values, others)[0])

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        placed, by_warp = self._placed(values, x)
        return self._chained(self._by_coordinate(placed, weights), placed, by_warp)

    def summands(self, values: Values) -> list[Summand] | None:
        """A Matérn kernel is the mean of exp(−u²/4g) over g ~ Gamma(ν), and each of those is a product."""
        if self._power != 2:
            return None
        weights, multipliers = np.ones(1), np.ones(1)
        if self.family.startswith("matern"):
            smoothness = FAMILIES[self.family][1] / 2
            log_g = np.arange(
                np.log(-1.5 * np.log(MIXING_TAIL)), np.log(MIXING_TAIL) / smoothness, -MIXING_STEP
            )
            weights, multipliers = np.exp(smoothness * log_g - np.exp(log_g)), np.exp(-log_g) / 4

        def gaussian(multiplier: float, axis: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
            left, right = (
                self._coordinates(values, each[None], slice(axis, axis + 1))[0] for each in (x, others)
            )
            return np.exp(-np.minimum(multiplier * (left.T - right) ** 2, LARGEST_EXPONENT))

        return [
            Summand(
                weight, [(at, partial(gaussian, multiplier, axis)) for axis, at in enumerate(self.positions)]
            )
            for weight, multiplier in zip(weights / weights.sum(), multipliers, strict=True)
        ]


@dataclass(frozen=True, repr=False)
class Additive(Stationary, tag="additive-kernel"):
    """A sum of one process for each input, each with a `weight`. It has no interactions.

    Where inputs act nearly on their own, add it to a `Product`, which then has only the rest to learn.

    Parameters
    ----------
    family, inputs, power
        As for `Product`.

    Examples
    --------
    >>> Additive("matern52") + Product("matern52")
    Additive('matern52') + Product('matern52')
    """

    def over(self, domain: Domain) -> Kernel:
        parts = [Product(self.family, power=self.power, inputs=[name]) for name in super().over(domain).names]
        return (Sum(tuple(parts)) if len(parts) > 1 else parts[0]).over(domain)

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.over(self.domain).between(values, x, others)


@dataclass(frozen=True)
class Jump(Separable):
    """exp(−r) between any distinct values: a roughness that no smooth kernel follows."""

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [rates([f"{name}[jump]" for name in self.names])]

    def along(self, values: Values, axis: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.where(x[:, None] == others, 1.0, np.exp(-values["r"][axis]))

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        weighted = weights.T * self.between(values, x, x)
        return {"r": -values["r"] * [weighted.sum(where=x[:, at, None] != x[:, at]) for at in self.positions]}
