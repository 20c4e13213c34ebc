"""The standard test functions of computer experiments, with their usual symbols and ranges."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray, pi

from lightemu.inputs.kinds import Continuous
from lightemu.inputs.space import Space
from lightemu.simulators.simulator import Simulator


def _simulator(
    outputs: Sequence[str], /, **ranges: tuple[float, float]
) -> Callable[[Callable[..., ndarray]], Simulator]:
    """Turn a formula into a `Simulator`. The ranges are given in the order of its arguments."""
    space = Space({name: Continuous(*limits) for name, limits in ranges.items()})
    return lambda formula: Simulator(formula.__name__, space, tuple(outputs), formula)


def _numbered(prefix: str, count: int, lower: float, upper: float) -> dict[str, tuple[float, float]]:
    return {f"{prefix}{i + 1}": (lower, upper) for i in range(count)}


@_simulator(
    ["flow"],
    rw=(0.05, 0.15),
    r=(100, 50_000),
    Tu=(63_070, 115_600),
    Hu=(990, 1110),
    Tl=(63.1, 116),
    Hl=(700, 820),
    L=(1120, 1680),
    Kw=(9855, 12_045),
)
def borehole(*x: ndarray) -> ndarray:
    """Flow of water through a borehole between two aquifers, in m³ a year."""
    rw, r, Tu, Hu, Tl, Hl, L, Kw = x
    log_ratio = np.log(r / rw)
    return 2 * pi * Tu * (Hu - Hl) / (log_ratio * (1 + 2 * L * Tu / (log_ratio * rw**2 * Kw) + Tu / Tl))


@_simulator(
    ["cycle_time"],
    M=(30, 60),
    S=(0.005, 0.020),
    V0=(0.002, 0.010),
    k=(1000, 5000),
    P0=(90_000, 110_000),
    Ta=(290, 296),
    T0=(340, 360),
)
def piston(*x: ndarray) -> ndarray:
    """Time that a piston takes to complete a cycle, in seconds."""
    M, S, V0, k, P0, Ta, T0 = x
    gas = P0 * V0 * Ta / T0
    A = P0 * S + 19.62 * M - k * V0 / S
    V = S / (2 * k) * (np.sqrt(A**2 + 4 * k * gas) - A)
    return 2 * pi * np.sqrt(M / (k + S**2 * gas / V**2))


@_simulator(
    ["voltage"], Rb1=(50, 150), Rb2=(25, 70), Rf=(0.5, 3), Rc1=(1.2, 2.5), Rc2=(0.25, 1.2), beta=(50, 300)
)
def otl_circuit(*x: ndarray) -> ndarray:
    """Midpoint voltage of an output-transformerless push-pull circuit."""
    Rb1, Rb2, Rf, Rc1, Rc2, beta = x
    Vb1 = 12 * Rb2 / (Rb1 + Rb2)
    gain = beta * (Rc2 + 9)
    return ((Vb1 + 0.74) * gain + 11.35 * Rf + 0.74 * Rf * gain / Rc1) / (gain + Rf)


@_simulator(
    ["weight"],
    Sw=(150, 200),
    Wfw=(220, 300),
    A=(6, 10),
    sweep=(-10, 10),
    q=(16, 45),
    taper=(0.5, 1),
    tc=(0.08, 0.18),
    Nz=(2.5, 6),
    Wdg=(1700, 2500),
    Wp=(0.025, 0.08),
)
def wing_weight(*x: ndarray) -> ndarray:
    """Weight of a light aircraft's wing, in pounds. The sweep is in degrees."""
    Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp = x
    cosine = np.cos(np.radians(sweep))
    shape = (A / cosine**2) ** 0.6 * taper**0.04 * (100 * tc / cosine) ** -0.3
    return 0.036 * Sw**0.758 * Wfw**0.0035 * q**0.006 * shape * (Nz * Wdg) ** 0.49 + Sw * Wp


@_simulator(["y"], **_numbered("x", 3, -pi, pi))
def ishigami(x1: ndarray, x2: ndarray, x3: ndarray) -> ndarray:
    """With a = 7 and b = 0.1. The third input acts only together with the first."""
    return np.sin(x1) + 7 * np.sin(x2) ** 2 + 0.1 * x3**4 * np.sin(x1)


@_simulator(["y"], **_numbered("x", 8, 0, 1))
def sobol_g(*x: ndarray) -> ndarray:
    """A product of kinks. The larger an input's a, the less it matters."""
    a = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])
    return np.prod((np.abs(4 * np.column_stack(x) - 2) + a) / (1 + a), axis=1)


@_simulator(["y"], **_numbered("x", 5, 0, 1))
def friedman(x1: ndarray, x2: ndarray, x3: ndarray, x4: ndarray, x5: ndarray) -> ndarray:
    return 10 * np.sin(pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


@_simulator(["distance"], **_numbered("theta", 4, 0, 2 * pi), **_numbered("L", 4, 0, 1))
def robot_arm(*x: ndarray) -> ndarray:
    """Distance from the shoulder to the tip of a plane arm with four segments."""
    headings, lengths = np.cumsum(x[:4], axis=0), np.array(x[4:])
    return np.abs(np.sum(lengths * np.exp(1j * headings), axis=0))


@_simulator(["y"], x1=(-5, 10), x2=(0, 15))
def branin(x1: ndarray, x2: ndarray) -> ndarray:
    """Has three global minima of 0.397887."""
    valley = x2 - 5.1 * x1**2 / (4 * pi**2) + 5 * x1 / pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * np.cos(x1) + 10


@_simulator(["y"], **_numbered("x", 6, 0, 1))
def hartmann6(*x: ndarray) -> ndarray:
    """Four Gaussian wells in six dimensions, with a minimum of -3.32237."""
    depths = np.array([1.0, 1.2, 3.0, 3.2])
    steepness = np.array(
        [
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ]
    )
    centres = 1e-4 * np.array(
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ]
    )
    offsets = np.column_stack(x)[:, None, :] - centres
    return -np.exp(-np.sum(steepness * offsets**2, axis=2)) @ depths


_SPILL_GRID = [(place, time) for place in (0.5, 1, 1.5, 2, 2.5) for time in (10, 20, 30, 40, 50, 60)]


@_simulator(
    [f"s{place}_t{time}" for place, time in _SPILL_GRID],
    M=(7, 13),
    D=(0.02, 0.12),
    L=(0.01, 3),
    tau=(30.01, 30.295),
)
def environmental(*x: ndarray) -> ndarray:
    """√(4π) times the concentration of a pollutant in a channel, at five places s and six times t.

    A mass M is spilled at place 0 and time 0, and again at place L and time tau; D is the diffusion rate.
    """
    M, D, L, tau = (column[:, None] for column in x)
    s, t = np.array(_SPILL_GRID).T

    def spill(distance: ndarray, age: ndarray) -> ndarray:
        spread = D * np.where(age > 0, age, np.inf)  # A spill that is still to come adds nothing.
        return M / np.sqrt(spread) * np.exp(-(distance**2) / (4 * spread))

    return spill(s, t) + spill(s - L, t - tau)
