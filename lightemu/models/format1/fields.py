"""Field emulators, from format 1."""

from typing import Any

from lightemu.inputs.coordinates import PlainGrid, WindPolar
from lightemu.inputs.fields import FieldRuns, Grid
from lightemu.models.field.cells import CellLayout
from lightemu.models.field.emulator import FieldEmulator
from lightemu.models.field.envelope import Envelope
from lightemu.models.field.fit import FieldFit, LocationsFit

BUILDERS: dict[str, Any] = {
    "PlainGrid": PlainGrid,
    "WindPolar": WindPolar,
    "FieldRuns": FieldRuns,
    "Grid": Grid,
    "CellLayout": CellLayout,
    "Envelope": Envelope,
    "FieldEmulator": FieldEmulator,
    "FieldFit": FieldFit,
    "LocationsFit": LocationsFit,
}
