"""How often history matching calls consistent observations a conflict, and how often it misses one."""

import os
import time
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from harness import run, show
from scipy import optimize

import lightemu as le
from lightemu.simulators import Simulator, borehole, environmental, piston, relief

SEEDS = int(os.environ.get("SEEDS", "10"))
POINTS = 10_000
CONFLICT = 6  # sds from the best that the simulator itself can do


def _pair(simulator: Simulator) -> Any:
    """A second output that mostly follows the first."""

    def outputs(X: pd.DataFrame) -> pd.DataFrame:
        y = simulator(X).iloc[:, 0]
        return pd.DataFrame({"y": y, "z": np.sqrt(y) * (1 + 0.1 * simulator.space.encode(X)[:, 1])})

    return outputs


def _five(X: pd.DataFrame) -> pd.DataFrame:
    Y = environmental(X)
    return Y.iloc[:, np.linspace(0, Y.shape[1] - 1, 7).astype(int)[1:-1]]


STUDIES = {
    "relief": (relief.space, relief),
    "environmental": (environmental.space, _five),
    "piston": (piston.space, _pair(piston)),
    "borehole": (borehole.space, _pair(borehole)),
}


def _least_misfit(space: le.Space, simulator: Any, observed: pd.Series, sd: pd.Series) -> float:
    """Of the simulator itself: the distance in sds at its best inputs."""

    def distances(cube: np.ndarray) -> np.ndarray:
        return np.linalg.norm((simulator(space.decode(space.from_cube(cube.T))) - observed) / sd, axis=1)

    bounds = [(0, 1 - 1e-9)] * len(space)
    options = {"vectorized": True, "updating": "deferred", "polish": False, "maxiter": 60, "rng": 0}
    return float(optimize.differential_evolution(distances, bounds, **options).fun)


def _trial(fit: le.Fit, observed: pd.Series, sd: pd.Series, seed: int, wrong: str = "") -> dict[str, Any]:
    match = le.history_match(fit, observed, sd, points=POINTS, seed=seed)
    start, conflict = time.process_time(), match.conflict
    row = {"called": conflict is not None, "empty": match.empty, "seconds": time.process_time() - start}
    if conflict and wrong and not (match.empty and seed):  # Every remnant is tried, and some empty regions.
        again = le.history_match(fit, observed, sd, discrepancy=conflict.discrepancy, points=POINTS)
        row |= {"discrepancy resolves": again.conflict is None}
        if conflict.leave_out:
            rest = observed.drop(list(conflict.leave_out[0]))
            row["leaving out resolves"] = not le.history_match(
                fit, rest, sd[rest.index], points=POINTS
            ).conflict
    if conflict and wrong:
        row["named"] = wrong in conflict.outputs
    return row | {"retained": match.retained}


def error_rates() -> None:
    """One observation is moved by 1/8 to 2 of its sds over the runs. The simulator says if they conflict."""
    rows = []
    for (name, (space, simulator)), seed in product(STUDIES.items(), range(SEEDS)):
        rng, X = (
            np.random.default_rng(seed),
            le.latin_hypercube(space, (5, 10)[seed % 2] * len(space), seed=seed),
        )
        Y = simulator(X)
        fit = le.GaussianProcess().fit(X, Y, space=space)
        for share in (0.03, 0.01, 3e-3, 1e-5):
            truth = simulator(space.decode(space.from_cube(rng.random((1, len(space)))))).iloc[0]
            sd = share * Y.std()
            observed = truth + sd * rng.standard_normal(len(sd))
            rows.append({"study": name, "truly": "consistent"} | _trial(fit, observed, sd, seed))
            if share > 1e-3:
                wrong = rng.choice(Y.columns)
                observed[wrong] += rng.choice([-1, 1]) * 2 ** rng.uniform(-3, 1) * Y[wrong].std()
                if _least_misfit(space, simulator, observed, sd) > CONFLICT:
                    rows.append(
                        {"study": name, "truly": "in conflict"} | _trial(fit, observed, sd, seed, wrong)
                    )
    table = pd.DataFrame(rows)
    for keys in (["truly", "study"], ["truly"]):
        groups = table.set_index(keys).drop(columns="study", errors="ignore").astype(float).groupby(keys)
        summary = groups.mean().assign(retained=groups["retained"].min(), trials=groups.size())
        show(
            "Conflicts: shares of the trials, and the least retained",
            summary.reset_index().to_dict("records"),
        )


if __name__ == "__main__":
    run(error_rates)
