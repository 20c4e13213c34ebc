"""What every kernel provides, and the kernels that `+` and `*` make of others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inputs.space import Space
from lightemu.kernels.levels import LevelCorrelation
from lightemu.kernels.parameters import Normal, Parameter, Values
from lightemu.storage.stored import Stored

# The correlation between two lists of one input's encoded values.
type Factor = Callable[[np.ndarray, np.ndarray], np.ndarray]

DIFFERENCE_STEP = 1e-5
MOST_SUMMANDS = 256  # with more, Monte Carlo is the quicker way to integrate over the inputs
WEIGHT_PRIOR = Normal(0.0, 3.0, positive=True)  # two summands' variances may differ by several decades


@dataclass(frozen=True, eq=False)
class Domain:
    """The inputs of some runs, with the options of the emulator that apply to each of its kernels."""

    space: Space
    levels: Mapping[str, LevelCorrelation] = field(default_factory=dict)
    constants: Sequence[str] = ()  # inputs that a kernel may name, though they do not vary
    warp: bool = False
    power: float = 1.9


class Summand(NamedTuple):
    """A weight times a product over the inputs."""

    weight: float
    factors: Sequence[tuple[int, Factor]]  # each with the position of its input

    def along(self, position: int, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        own = (factor(values, others) for at, factor in self.factors if at == position)
        return math.prod(own, start=np.ones((len(values), len(others))))


@dataclass(frozen=True)
class Kernel(Stored, ABC):
    """A correlation between runs, which is 1 where they coincide. Subclass it as a frozen dataclass.

    Methods take encoded points, which are points by all the inputs: a continuous one on [0, 1], and a
    categorical one as the position of its level. `values` holds each parameter under its name.

    Parameters
    ----------
    inputs : sequence of str, optional
        The inputs that it depends on. By default, all of them.
    """

    inputs: Sequence[str] | None = field(default=None, kw_only=True)
    domain: Domain = field(init=False, repr=False, compare=False)  # set by `over`

    def __init_subclass__(cls, **options: Any) -> None:
        cls.require_dataclass_options()
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        if self.inputs is not None:
            named = [self.inputs] if isinstance(self.inputs, str) else self.inputs
            if not np.iterable(named) or not len(named := tuple(map(str, named))):
                raise InputError(f"A kernel's inputs are {self.inputs!r}; give a list of their names.")
            object.__setattr__(self, "inputs", named)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum.of(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Times.of(self, other)

    def over(self, domain: Domain) -> "Kernel":
        """This kernel for the inputs of some runs. Only then does it have parameters and values."""
        known = [*domain.space, *domain.constants]
        if unknown := [name for name in self.inputs or () if name not in known]:
            raise InputError(f"The kernel names {listing(unknown)}, but the inputs are {listing(known, 20)}.")
        if not (bound := self._with(domain)).names:
            raise InputError(f"No input of the kernel {self!r} varies between the runs. Leave it out.")
        return bound

    def _with(self, domain: Domain, **changes: object) -> Self:
        bound = replace(self, **changes)  # type: ignore[arg-type]
        object.__setattr__(bound, "domain", domain)
        return bound

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of its inputs, in the order of the space."""
        return tuple(name for name in self.domain.space if self.inputs is None or name in self.inputs)

    @cached_property
    def positions(self) -> list[int]:
        """Of its inputs, among the columns of encoded points."""
        return [at for at, name in enumerate(self.domain.space) if name in self.names]

    @property
    def order(self) -> int:
        """The most inputs that act together in it."""
        return len(self.names)

    @property
    @abstractmethod
    def parameters(self) -> Sequence[Parameter]: ...

    @abstractmethod
    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Correlations, points by others, as a new array."""

    def among(self, values: Values, x: np.ndarray) -> np.ndarray:
        """Between some points and themselves, stored by columns. Only the lower triangle need be filled."""
        return self.between(values, x, x).T

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Of ∑ weights[i, j]·c(xᵢ, xⱼ) over i > j, in each parameter, or its logarithm if it is positive.

        `weights` is zero above the diagonal. This default takes central differences.
        """

        def total(each: Parameter, step: np.ndarray) -> float:
            moved = values[each.name] * np.exp(step) if each.prior.positive else values[each.name] + step
            return np.einsum("ij,ij->", weights, self.between({**values, each.name: moved}, x, x))

        def differences(each: Parameter) -> np.ndarray:
            steps = DIFFERENCE_STEP * np.eye(len(each.labels))
            return np.array([total(each, step) - total(each, -step) for step in steps]) / (
                2 * DIFFERENCE_STEP
            )

        return {each.name: differences(each) for each in self.parameters}

    def summands(self, values: Values) -> list[Summand] | None:
        """As a sum of products over the inputs, if it is one. Sobol indices and effects are then exact."""
        return None


@dataclass(frozen=True)
class Separable(Kernel):
    """A kernel that is a product of one factor for each input. A subclass gives `parameters` and `along`."""

    @abstractmethod
    def along(self, values: Values, axis: int, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The factor of the input `names[axis]`, between two vectors of its values: x by others."""

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        factors = (
            self.along(values, axis, x[:, at], others[:, at]) for axis, at in enumerate(self.positions)
        )
        return math.prod(factors, start=np.ones((len(x), len(others))))

    def summands(self, values: Values) -> list[Summand]:
        factors = [(at, partial(self.along, values, axis)) for axis, at in enumerate(self.positions)]
        return [Summand(1.0, factors)]


@dataclass(frozen=True, repr=False)
class Combination(Kernel):
    """Its parts' parameters of one name are joined into one, so that `r` is still one vector."""

    parts: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Kernel:
        if wrong := [each for each in kernels if not isinstance(each, Kernel)]:
            raise InputError(
                f"A kernel is joined only to another, such as Product('gaussian'), not {wrong[0]!r}."
            )
        return cls(
            tuple(part for each in kernels for part in (each.parts if isinstance(each, cls) else [each]))
        )

    def over(self, domain: Domain) -> Kernel:
        parts = tuple(part.over(domain) for part in self.parts)
        return self._with(domain, parts=parts, inputs=[name for part in parts for name in part.names])

    @cached_property
    def _owned(self) -> list[Sequence[Parameter]]:
        return [part.parameters for part in self.parts]

    @cached_property
    def _slices(self) -> list[dict[str, slice]]:
        """For each holder of parameters, where they lie in the joined ones."""
        ends: dict[str, int] = {}
        found = []
        for owned in self._owned:
            found.append(
                {each.name: slice(at := ends.get(each.name, 0), at + len(each.labels)) for each in owned}
            )
            ends |= {name: part.stop for name, part in found[-1].items()}
        return found

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        named: dict[str, dict[int, Parameter]] = {}
        for number, owned in enumerate(self._owned):
            for each in owned:
                named.setdefault(each.name, {})[number] = each
        return [_joined(alike) for alike in named.values()]

    def _split(self, values: Values) -> list[Values]:
        return [{name: values[name][part] for name, part in slices.items()} for slices in self._slices]

    def _gathered(self, gradients: Sequence[Values]) -> dict[str, np.ndarray]:
        return {
            each.name: np.concatenate([own[each.name] for own in gradients if each.name in own])
            for each in self.parameters
        }

    def _part_summands(self, values: Values) -> list[list[Summand]]:
        return [part.summands(own) or [] for part, own in zip(self.parts, self._split(values), strict=False)]


def _joined(alike: Mapping[int, Parameter]) -> Parameter:
    """One parameter from those of that name, which are given by the position of their part."""
    first = next(iter(alike.values()))
    if any(each.prior != first.prior for each in alike.values()):
        raise InputError(f"Two kernels have a parameter {first.name!r} with different priors. Rename one.")
    labels = [label for each in alike.values() for label in each.labels]
    if overlap := len(set(labels)) < len(labels):
        labels = [f"{number + 1}: {label}" for number, each in alike.items() for label in each.labels]
    # Parts that do the same job must start apart, or a search could never separate them.
    starts = [
        np.concatenate([each.start(start + overlap * turn) for turn, each in enumerate(alike.values())])
        for start in range(max(len(each.starts) for each in alike.values()))
    ]
    return replace(first, labels=labels, starts=starts)


@dataclass(frozen=True, repr=False)
class Sum(Combination, tag="sum-kernel"):
    """Independent processes added up. Each has a share of the variance in proportion to its `weight`."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    @property
    def order(self) -> int:
        return max(part.order for part in self.parts)

    @cached_property
    def _owned(self) -> list[Sequence[Parameter]]:
        labels = [" ".join(part.names) for part in self.parts]
        if len(set(labels)) < len(labels):
            labels = [str(number + 1) for number in range(len(labels))]
        return [*super()._owned, [Parameter("weight", labels, WEIGHT_PRIOR, [1.0], "summand")]]

    def _shared_out(self, values: Values) -> list[tuple[float, Kernel, Values]]:
        *own, last = self._split(values)
        return list(zip(last["weight"] / last["weight"].sum(), self.parts, own, strict=True))

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        total = np.zeros((len(x), len(others)))
        for share, part, own in self._shared_out(values):
            total += share * part.between(own, x, others)
        return total

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        gradients, shares, totals = [], [], []
        for share, part, own in self._shared_out(values):
            gradients.append({name: share * each for name, each in part.gradient(own, x, weights).items()})
            shares.append(share)
            totals.append(np.vdot(weights.T, part.between(own, x, x)))
        by_weight = np.multiply(shares, totals - np.dot(shares, totals))
        return self._gathered([*gradients, {"weight": by_weight}])

    def summands(self, values: Values) -> list[Summand] | None:
        if not all(found := self._part_summands(values)):
            return None
        pairs = zip(self._shared_out(values), found, strict=True)
        return [Summand(share * weight, factors) for (share, _, _), own in pairs for weight, factors in own]


@dataclass(frozen=True, repr=False)
class Times(Combination, tag="times-kernel"):
    """Runs are alike only if every part finds them so."""

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)

    def _each(self, values: Values, x: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
        return [
            part.between(own, x, others) for part, own in zip(self.parts, self._split(values), strict=True)
        ]

    def between(self, values: Values, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        first, *rest = self._each(values, x, others)
        return math.prod(rest, start=first)

    def gradient(self, values: Values, x: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        each = [matrix.T for matrix in self._each(values, x, x)]
        return self._gathered(
            [
                part.gradient(own, x, math.prod(each[:number] + each[number + 1 :], start=weights))
                for number, (part, own) in enumerate(zip(self.parts, self._split(values), strict=True))
            ]
        )

    def summands(self, values: Values) -> list[Summand] | None:
        found = self._part_summands(values)
        if not 0 < math.prod(map(len, found)) <= MOST_SUMMANDS:
            return None
        return [
            Summand(math.prod(one.weight for one in chosen), [each for one in chosen for each in one.factors])
            for chosen in product(*found)
        ]
