"""A change of variables that takes the skew out of a posterior, one coordinate at a time.

A nugget or a weak input's r has a long plateau on one side and a wall on the other, and no step size suits
both. In u, where θ = centre + u + skew·(√(u² + width²) − width), the plateau is shorter and the wall gentler.
"""

from dataclasses import dataclass, replace

import numpy as np

SKEWS = (-0.8, -0.6, -0.3, 0.3, 0.6, 0.8)
LEAST_GAIN = 0.1  # in the log volumes, beyond what chance gives a hundred draws


@dataclass(frozen=True, eq=False)
class Skew:
    centres: np.ndarray
    widths: np.ndarray
    skews: np.ndarray  # between −1 and 1

    @classmethod
    def learnt(cls, draws: np.ndarray, gradients: np.ndarray, root: np.ndarray) -> "Skew":
        """The volumes of the draws' and the gradients' covariances have their least product for a normal.

        Both are rows of draws, and root·root′ is a guess at the covariance.
        """
        best = cls(np.median(draws, axis=0), draws.std(axis=0) + 1e-9, np.zeros(len(root)))
        covariance = root @ root.T
        ridges = 0.01 * covariance, 0.01 * np.linalg.inv(covariance)

        def log_volumes(skew: "Skew") -> float:
            u = skew.straightened(draws)
            pairs = zip((u, skew.density(u, 0.0, gradients)[1]), ridges, strict=True)
            return sum(np.linalg.slogdet(np.cov(each.T) + ridge)[1] for each, ridge in pairs)

        for axis in np.eye(len(root)):
            offers = [replace(best, skews=best.skews + skew * axis) for skew in SKEWS]
            volumes = list(map(log_volumes, offers))
            if min(volumes) < log_volumes(best) - LEAST_GAIN:
                best = offers[int(np.argmin(volumes))]
        return best

    def position(self, u: np.ndarray) -> np.ndarray:
        return self.centres + u + self.skews * (np.hypot(u, self.widths) - self.widths)

    def straightened(self, position: np.ndarray) -> np.ndarray:
        """u, the inverse of `position`."""
        shifted, squeeze = position - self.centres + self.skews * self.widths, 1 - self.skews**2
        return (shifted - self.skews * np.sqrt(shifted**2 + squeeze * self.widths**2)) / squeeze

    def density(self, u: np.ndarray, value: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density of u and its gradient, from those of θ."""
        radius = np.hypot(u, self.widths)
        slope = 1 + self.skews * u / radius
        return value + np.log(slope).sum(), gradient * slope + self.skews * self.widths**2 / radius**3 / slope
