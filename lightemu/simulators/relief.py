"""A STAND-IN for a simulator of a relief mission after an eruption of Etna.

It has the kind of inputs and outputs that such a simulator has, so that examples have something
realistic to emulate. Its mechanisms and constants are invented: it says nothing about real missions.

The eruption cuts off food and destroys shelter in two towns, Giarre and Catania. Once the mission has
been planned and has deployed, helicopters fly food in, while engineers drive to each town and repair its
food supply and its shelter. Each day, people die in proportion to their hunger and their exposure.
"""

import numpy as np
from numpy import ndarray

from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.space import Space
from lightemu.simulators.simulator import Simulator

LAST_DAY = 6

# Pairs are (Giarre, Catania).
POPULATION = np.array([27_000.0, 300_000.0])
FOOD_LOST = np.array([0.9, 0.6])
SHELTER_LOST = np.array([0.7, 0.3])
ROAD_KM = np.array([30.0, 10.0])

# Pairs are (continental Europe, task force at sea).
STAGING_HOURS = np.array([10.0, 1.0])
FLIGHT_KM = np.array([420.0, 130.0])

HELICOPTERS = 5
LOADING_HOURS = 1.5
RATION_KG = 1.2
GIARRE_SHARE = 0.4  # Of the sorties, when both towns are supplied.
REPAIRS_PER_DAY = 0.04
HUNGER_MEMORY = 0.55  # The share of yesterday's hunger that is still felt today.
DEATHS_FROM_HUNGER = 0.08
DEATHS_FROM_EXPOSURE = 0.01


def _hours_at_work(day: int, start: ndarray) -> ndarray:
    """Hours of `day` that fall after `start`. The mission builds up over some hours, not at once."""
    ramp = 4.0
    by_midnight, by_last_midnight = (np.logaddexp(0, (24 * d - start) / ramp) for d in (day, day - 1))
    return ramp * (by_midnight - by_last_midnight)


def _daily_deaths(*inputs: ndarray) -> ndarray:
    # Every array below is runs by towns, or broadcasts to that.
    food_weight, planning, speed, capacity, engineer_speed, recipient, base = (x[:, None] for x in inputs)
    at_sea = (base == "fleet").astype(int)
    start = planning + STAGING_HOURS[at_sea] + FLIGHT_KM[at_sea] / speed
    sortie_hours = 2 * FLIGHT_KM[at_sea] / speed + LOADING_HOURS
    share = np.where(recipient == "both", [GIARRE_SHARE, 1 - GIARRE_SHARE], [0.0, 1.0])
    rations_per_hour = share * HELICOPTERS * capacity / RATION_KG / sortie_hours

    alive = np.tile(POPULATION, (len(start), 1))
    hunger, driven, repairs = np.zeros((3, *alive.shape))
    deaths = []
    for day in range(1, LAST_DAY + 1):
        hours = _hours_at_work(day, start)
        driven += hours * engineer_speed
        repairs += REPAIRS_PER_DAY * hours / 24 * -np.expm1(-driven / ROAD_KM)
        unfed = FOOD_LOST * np.exp(-food_weight * repairs)
        exposed = SHELTER_LOST * np.exp(-(1 - food_weight) * repairs)
        # Rations are handed out imperfectly, so each further one is less likely to reach the unfed.
        unfed = unfed * np.exp(-hours * rations_per_hour / (unfed * alive))
        hunger = HUNGER_MEMORY * hunger + (1 - HUNGER_MEMORY) * unfed
        died = alive * -np.expm1(-DEATHS_FROM_HUNGER * hunger - DEATHS_FROM_EXPOSURE * exposed)
        alive = alive - died
        deaths.append(died.sum(axis=1))
    return np.column_stack(deaths[1:])


relief = Simulator(
    name="relief (stand-in)",
    space=Space(
        {
            "food_weight": Continuous(0, 1),  # The engineers' effort on food; the rest goes on shelter.
            "planning_time": Continuous(36, 60),  # hours
            "helicopter_speed": Continuous(220, 270),  # km/h
            "helicopter_capacity": Continuous(7000, 7500),  # kg
            "engineer_speed": Continuous(0, 10),  # km/h
            "recipient": Categorical(["both", "catania"]),
            "base": Categorical(["europe", "fleet"]),
        }
    ),
    outputs=tuple(f"day{day}" for day in range(2, LAST_DAY + 1)),
    function=_daily_deaths,
)
