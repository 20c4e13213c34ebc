"""Reading tables as people save them, and writing CSV that is safe to open in a spreadsheet."""

from lightemu.inputs.tables.reading import read_table
from lightemu.inputs.tables.writing import write_table

__all__ = ["read_table", "write_table"]
