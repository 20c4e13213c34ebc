"""A cheap upper bound on an emulator's variance, whose exact value costs the square of the runs."""

from dataclasses import replace

import numpy as np

from lightemu.predictive.blend import Blend
from lightemu.predictive.conditional import Conditional, Process
from lightemu.predictive.linear import Linear
from lightemu.predictive.mixture import Mixture
from lightemu.predictive.predictive import Predictive

FEWEST_RUNS = 200  # below this, the variance costs little more than the mean
KEPT_SHARE = 1 / 6


def overstated[L: Predictive](law: L) -> L:
    """A law whose `moments` have the same mean and no less variance, or this one if none is cheaper.

    The variance that the runs remove, |L⁻¹t|², is a sum of squares, and its first terms need only the first
    runs. The rest are dropped. A transformed law is left alone, since its mean depends on its variance.
    """
    match law:
        case Conditional(process=Process() as process) if len(process.points) > FEWEST_RUNS:
            kept = int(KEPT_SHARE * len(process.points))
            corner = np.asfortranarray(process.inverse_factor[:kept, :kept])
            return replace(law, process=replace(process, inverse_factor=corner))
        case Linear() if (parts := tuple(map(overstated, law.parts))) != law.parts:
            return replace(law, parts=parts)
        case Blend() if (members := tuple(map(overstated, law.members))) != law.members:
            return replace(law, members=members, spreads=members) if law.spreads is law.members else law
        case Mixture() if overstated(first := law.component(0)) is not first:
            return replace(law, build=lambda number: overstated(law.component(number)))
    return law
