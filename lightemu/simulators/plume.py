"""A STAND-IN for a simulator of the dose that a release into the air leaves on the ground.

It has the kind of inputs and outputs that such a simulator has, so that examples have something
realistic to emulate. Its materials and constants are invented: it says nothing about real hazards.

Part of the mass becomes airborne, more of it on a warm day. The cloud drifts downwind, veering a little,
and widens faster when sunshine and light wind stir the air. It reflects off the ground, fills the mixed
layer, and loses mass by settling and by decay. Doses below a reporting limit are written as zero.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.space import Space
from lightemu.simulators.simulator import Simulator

if TYPE_CHECKING:
    import xarray as xr

CELLS = np.arange(1.0, 129.0)
CELL_METRES = 50.0
REPORTING_LIMIT = 1e-3  # mg·min/m³
VEER_PER_KM = 0.02  # radians, at a wind of 1 m/s

MATERIALS = {
    # Height (m), first radius (m), settling speed (m/s), half-life (s), temperature at which half is airborne
    "A": (2.0, 25.0, 0.004, 7000.0, 275.0),
    "B": (5.0, 30.0, 0.020, 2500.0, 292.0),
    "C": (15.0, 50.0, 0.008, 5000.0, 300.0),
    "D": (4.0, 35.0, 0.010, 5000.0, 300.0),
    "E": (30.0, 70.0, 0.006, 4000.0, 285.0),
}


def _dose(
    cloud: float,
    temperature: float,
    speed: float,
    mass: float,
    release_x: float,
    release_y: float,
    wind_from: float,
    material: str,
) -> ndarray:
    height, radius, settling, half_life, volatile_at = MATERIALS[material]
    east, north = CELL_METRES * (CELLS[:, None] - release_x), CELL_METRES * (CELLS - release_y)
    along = -(east * np.cos(wind_from) + north * np.sin(wind_from))
    across = east * np.sin(wind_from) - north * np.cos(wind_from)
    distance = np.maximum(along, 0)

    stirring = (1 - 0.75 * cloud**2) * (temperature / 295) ** 4 / (1 + (speed / 4) ** 2)
    meander = 0.05 / np.sqrt(speed)
    growth = np.hypot(0.10 + 0.12 * stirring, meander)
    width = np.hypot(radius, growth * distance / np.sqrt(1 + distance / 10_000))
    free_depth = np.hypot(radius / 3, (0.05 + 0.13 * stirring) * distance / np.sqrt(1 + distance / 2000))
    mixed_layer = 120 + 600 * stirring + 15 * speed
    depth = mixed_layer * np.tanh(free_depth / mixed_layer)

    airborne = 1e6 * mass / (1 + np.exp((volatile_at - temperature) / 9))
    seconds = distance / speed
    surviving = 0.5 ** (seconds / half_life) * np.exp(-1.6 * settling * seconds / depth)
    offset = across - VEER_PER_KM * distance**2 / 1000 / np.sqrt(speed)
    profile = np.exp(-((offset / width) ** 2 + (height / depth) ** 2) / 2) / (np.pi * width * depth)
    dose = airborne * surviving * profile * -np.expm1(-distance / radius) / speed / 60
    return np.where(dose < REPORTING_LIMIT, 0.0, dose)


def _doses(*inputs: ndarray) -> ndarray:
    doses = np.empty((len(inputs[0]), len(CELLS), len(CELLS)))
    for number, run in enumerate(zip(*inputs, strict=True)):
        doses[number] = _dose(*run)
    return doses


@dataclass(frozen=True, eq=False)
class Plume(Simulator):
    """Call it on a table of inputs to get doses, in mg·min/m³, as runs by x by y."""

    def __call__(self, X: Table) -> "xr.DataArray":
        import xarray as xr

        X = as_frame(X, "x", list(self.space))
        return xr.DataArray(
            self.evaluate(X),
            coords={"run": X.index.to_numpy(), "x": CELLS, "y": CELLS},
            name=self.outputs[0],
            attrs={"units": "mg min m-3", "source": self.name},
        )


plume = Plume(
    name="plume (stand-in)",
    space=Space(
        {
            "cloud_cover": Continuous(0, 1),
            "temperature": Continuous(280, 310),  # K
            "wind_speed": Continuous(0.5, 16, log=True),  # m/s; a plume needs some wind
            "mass": Continuous(10, 5000, log=True),  # kg
            "release_x": Continuous(1, 128),  # in cells, as the grid is
            "release_y": Continuous(1, 128),
            "wind_direction": Continuous(0, 2 * np.pi),  # where it blows from, anticlockwise from the x axis
            "material": Categorical(MATERIALS),
        }
    ),
    outputs=("dose",),
    function=_doses,
)
