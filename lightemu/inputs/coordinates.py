"""Coordinates in which the fields of different runs look alike."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from numbers import Real
from typing import ClassVar

import numpy as np

from lightemu.errors import InputError, require_choice
from lightemu.storage.stored import Stored

type Named = Mapping[str, np.ndarray]  # arrays that broadcast against each other

EASTWARD = {"x", "east", "easting", "lon", "long", "lng", "longitude"}
NORTHWARD = {"y", "north", "northing", "lat", "latitude"}


@cache  # It is asked of the same two names for every run.
def north_comes_first(first: Hashable, second: Hashable) -> bool:
    """By a word that only one name has, as in (lat, x_km), or by all that differs, as in (rlat, rlon)."""
    one, other = str(first).lower(), str(second).lower()
    words, other_words = (set(re.findall("[a-z]+", name)) for name in (one, other))
    if (words - other_words) & NORTHWARD and (other_words - words) & EASTWARD:
        return True
    return any(
        one[: found.start()] + east + one[found.end() :] == other
        for north, east in product(NORTHWARD, EASTWARD)
        for found in re.finditer(north, one)
    )


@dataclass(frozen=True)
class Coordinates(Stored, ABC):
    """The coordinates of a field's cells. Subclass it as a frozen dataclass to supply your own.

    Define `from_grid(position, run)`. `position` holds the grid's dimensions by name and in order, and `run`
    the inputs named by `inputs`.

    Attributes
    ----------
    inputs : tuple of str
        The inputs that act only by moving the field.
    distances : tuple of str
        The coordinates that are never negative, and may be better on a log scale.
    bounds : mapping
        The (lower, upper) of each coordinate whose range is known beforehand.
    """

    distances: ClassVar[tuple[str, ...]] = ()  # never negative, and perhaps better on a log scale

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]]:
        """The ranges of coordinates that are known beforehand. Others are read off the runs."""
        return {}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs that act only by moving the field. The polynomial does not see them."""
        return ()

    @abstractmethod
    def from_grid(self, position: Named, run: Named) -> Named:
        """The coordinates of each position, by name."""

    def reaches(self, coordinates: Named) -> np.ndarray:
        """Where the field can be other than zero."""
        return np.array(True)


@dataclass(frozen=True)
class PlainGrid(Coordinates, tag="plain-grid"):
    """The grid's own coordinates."""

    def from_grid(self, position: Named, run: Named) -> Named:
        return position


@dataclass(frozen=True)
class WindPolar(Coordinates, tag="wind-polar"):
    """Coordinates of `distance` from a release, and `angle` anticlockwise from straight downwind, in radians.

    East is the grid's first axis, unless the axes' names say otherwise.

    Parameters
    ----------
    release : pair of str or float
        (east, north), each the name of an input or a number.
    wind : str or float
        Where the wind blows from, in radians anticlockwise from east: the name of an input or a number.
    upwind : {"zero", "model"}
        Whether upwind cells are taken to be zero, or modelled.
    compass : bool
        Whether `wind` is in degrees clockwise from north instead.
    """

    release: tuple[str | float, str | float]
    wind: str | float
    upwind: str = "zero"
    compass: bool = False

    distances = ("distance",)

    def __post_init__(self) -> None:
        pair = () if isinstance(self.release, str) or not np.iterable(self.release) else tuple(self.release)
        usable = all(
            isinstance(part, str) or (isinstance(part, Real) and np.isfinite(float(part)))
            for part in (*pair, self.wind)
        )
        if len(pair) != 2 or not usable:
            raise InputError(
                "Give input names or numbers, as in WindPolar(release=('east', 'north'), wind='direction')."
            )
        if north_comes_first(*pair):
            raise InputError(
                f"The release {pair} puts north first, which would mirror the plume. Give it as "
                f"{pair[::-1]}. If the field's axes have no names, put its east axis first too."
            )
        require_choice("upwind", self.upwind, ("zero", "model"))
        object.__setattr__(self, "release", pair)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(part for part in (*self.release, self.wind) if isinstance(part, str))

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]]:
        widest = np.pi / 2 if self.upwind == "zero" else np.pi
        return {"angle": (-widest, widest)}

    def _release_and_wind(self, run: Named) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = (*self.release, self.wind)
        x, y, wind = (np.asarray(run[part] if isinstance(part, str) else part) for part in parts)
        return x, y, np.radians(90 - wind) if self.compass else wind

    def from_grid(self, position: Named, run: Named) -> Named:
        if len(position) != 2:
            raise InputError(f"WindPolar needs a grid of two dimensions, but this one has {len(position)}.")
        x, y = position.values()
        if north_comes_first(*position):
            x, y = y, x
        release_x, release_y, wind = self._release_and_wind(run)
        distance = np.hypot(x - release_x, y - release_y)
        angle = np.mod(np.arctan2(y - release_y, x - release_x) - wind, 2 * np.pi) - np.pi
        return {"distance": distance, "angle": np.where(distance == 0, 0.0, angle)}

    def to_grid(self, coordinates: Named, run: Named) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `from_grid`: positions to the east and to the north."""
        release_x, release_y, wind = self._release_and_wind(run)
        distance, bearing = coordinates["distance"], coordinates["angle"] + wind
        return release_x - distance * np.cos(bearing), release_y - distance * np.sin(bearing)

    def reaches(self, coordinates: Named) -> np.ndarray:
        return np.abs(coordinates["angle"]) <= self.bounds["angle"][1]
