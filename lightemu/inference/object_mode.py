"""PyTensor's notice that an operation runs in Python, which ours are meant to do."""

import warnings
from typing import Any

# The `class_name` of each CustomDist that we declare begins with this, so that a user's own still warns.
PREFIX = "Lightemu"
OPERATIONS = ("DesignProduct", "DifferencedOp", "EvidenceOp", "ResidualsOp")


def expect_object_mode() -> None:
    """They spend their time in BLAS and compiled kernels, so a user has nothing to mend.

    PyTensor has no way to declare that, and warns when a user compiles the model, outside any call of ours.
    """
    names = "|".join((PREFIX, *OPERATIONS))
    warnings.filterwarnings("ignore", f"Numba will use object mode to run ({names})", UserWarning)


def declare_custom(name: str, *parameters: Any, **options: Any) -> Any:
    """A `pm.CustomDist` whose draws are made in Python."""
    import pymc as pm

    expect_object_mode()
    return pm.CustomDist(name, *parameters, class_name=f"{PREFIX}_{name}", **options)
