"""The options of a field emulator, checked."""

from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from lightemu.errors import InputError, require_choice, require_count
from lightemu.inputs.coordinates import Coordinates, PlainGrid
from lightemu.inputs.terms import Terms, check_terms
from lightemu.models.tobit.emulator import Tobit


@dataclass(frozen=True)
class FieldSettings:
    """`FieldEmulator` describes each."""

    coordinates: Coordinates = field(default_factory=PlainGrid)
    _: KW_ONLY
    terms: Terms = "auto"
    transform: str | None = "auto"
    log_distance: bool | None = None
    lower: float | None = None
    cells: int | None = None
    sampler: str = "laplace"

    def __post_init__(self) -> None:
        if not isinstance(self.coordinates, Coordinates):
            raise InputError(
                f"The coordinates are {self.coordinates!r}. Give a WindPolar, another Coordinates, or none."
            )
        if not (isinstance(self.terms, str) and self.terms == "auto"):
            object.__setattr__(self, "terms", check_terms(self.terms))
        if self.transform is not None:
            require_choice("A field's transform (unless it is None)", self.transform, ("auto", "log"))
        if self.log_distance not in (None, True, False):
            raise InputError(f"log_distance is {self.log_distance!r}; give True, False or None.")
        if self.lower is not None and not (isinstance(self.lower, Real) and 0 <= self.lower < np.inf):
            raise InputError(f"lower is {self.lower!r}; give a number, at least 0.")
        if self.cells is not None:
            require_count("cells", self.cells)
        Tobit(sampler=self.sampler)  # It checks the name.

    stated_limits = ()

    def observed(self, latent: Any) -> Any:
        return latent

    def remedies(self, inaccurate: bool) -> list[str]:
        return Tobit().remedies(inaccurate)
