"""How alike the outputs of two runs are expected to be. Kernels are joined by `+` and `*`."""

from lightemu.kernels.anova import Anova
from lightemu.kernels.kernel import Kernel, Separable
from lightemu.kernels.parameters import HalfCauchy, Normal, Parameter, rates
from lightemu.kernels.ridges import Ridges
from lightemu.kernels.stationary import Additive, Product, Radial

__all__ = [
    "Additive",
    "Anova",
    "HalfCauchy",
    "Kernel",
    "Normal",
    "Parameter",
    "Product",
    "Radial",
    "Ridges",
    "Separable",
    "rates",
]
