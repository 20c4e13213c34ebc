"""The emulators, their predictions, and their files."""

# Loading rebuilds a fit by the name of its class, so every emulator is imported with the package.
from lightemu.models import (
    averaged,
    default,
    field,
    gaussian_process,
    lightweight,
    principal_components,
    time_input,
    tobit,
    tobit_average,
    transformed,
)

__all__ = [
    "averaged",
    "default",
    "field",
    "gaussian_process",
    "lightweight",
    "principal_components",
    "time_input",
    "tobit",
    "tobit_average",
    "transformed",
]
