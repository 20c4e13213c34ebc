"""Field emulators, from format 1."""

from typing import Any

from lightemu.inputs.coordinates import PlainGrid, WindPolar
from lightemu.inputs.fields import FieldRuns
from lightemu.inputs.grids import Grid
from lightemu.inputs.runs import Runs
from lightemu.models.field.cells import CellLayout
from lightemu.models.field.emulator import FieldEmulator
from lightemu.models.field.envelope import Envelope
from lightemu.models.field.fit import FieldFit, LocationsFit


def _runs(runs: Runs, **fields: Any) -> FieldRuns:
    return FieldRuns(**runs.stored() | fields)


def _layout(**fields: Any) -> CellLayout:
    return CellLayout(**fields, patches_along=min(24, round(4096 ** (1 / len(fields["axes"])))))


def _fit(data: FieldRuns, **fields: Any) -> FieldFit:
    return FieldFit(**fields, runs=data, trace=fields["cells"].trace)


BUILDERS: dict[str, Any] = {
    "PlainGrid": PlainGrid,
    "WindPolar": WindPolar,
    "FieldRuns": _runs,
    "Grid": Grid,
    "CellLayout": _layout,
    "Envelope": Envelope,
    "FieldEmulator": FieldEmulator,
    "FieldFit": _fit,
    "LocationsFit": LocationsFit,
}
