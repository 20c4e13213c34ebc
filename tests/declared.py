"""Models whose densities are to be compared with a textbook's."""

from pymc.model.transform.conditioning import remove_value_transforms


def in_user_units(model, names=("B",)):
    """A copy whose points hold those variables as they are, with no transform."""
    return remove_value_transforms(model, [model[name] for name in names])
