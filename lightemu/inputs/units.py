"""The units that a table's `attrs` give its columns."""

from collections.abc import Collection, Mapping

import pandas as pd

from lightemu.inputs.columns import fold


def read_units(frame: pd.DataFrame, names: Collection[str]) -> dict[str, str]:
    """The unit of each named column that has one. Other programs use `attrs` too, so the rest is ignored."""
    given = frame.attrs.get("units")
    if isinstance(given, str) and frame.shape[1] == 1:
        given = {frame.columns[0]: given}
    if not isinstance(given, Mapping):
        return {}
    units = {str(name): unit.strip() for name, unit in given.items() if isinstance(unit, str)}
    # A declared input may differ from its column in letter case.
    spellings = {fold(column): column for column in frame.columns}
    columns = {name: name if name in frame.columns else spellings.get(fold(name)) for name in names}
    return {name: unit for name, column in columns.items() if (unit := units.get(column or ""))}
