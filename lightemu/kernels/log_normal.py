"""PyMC's log-normal distribution, with chains that start at its median. Importing this imports PyMC."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.basic import LogNormalRV


class _Variable(LogNormalRV):
    """A type of its own, since PyMC looks a starting point up by type."""


class WideLogNormal(pm.LogNormal):
    """`pm.LogNormal` starts at its mean, which for a wide one lies far out in the upper tail."""

    rv_op = _Variable()

    def support_point(rv: Any, size: Any, mu: Any, sigma: Any) -> Any:
        return pt.full_like(rv, pt.exp(mu))
