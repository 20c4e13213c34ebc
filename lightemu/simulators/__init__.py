"""Fast simulators to try emulators on: stand-ins for a relief mission and a plume, and test functions."""

from lightemu.simulators.functions import (
    borehole,
    branin,
    environmental,
    friedman,
    hartmann6,
    ishigami,
    otl_circuit,
    piston,
    robot_arm,
    sobol_g,
    wing_weight,
)
from lightemu.simulators.plume import plume
from lightemu.simulators.relief import relief
from lightemu.simulators.simulator import Simulator

__all__ = [
    "Simulator",
    "borehole",
    "branin",
    "environmental",
    "friedman",
    "hartmann6",
    "ishigami",
    "otl_circuit",
    "piston",
    "plume",
    "relief",
    "robot_arm",
    "sobol_g",
    "wing_weight",
]
