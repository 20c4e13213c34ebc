"""Designs against OpenTURNS, and next runs against random ones."""

import time

import numpy as np
import pandas as pd
from harness import rmse, run, show
from peers import openturns_design
from scipy.spatial.distance import pdist

import lightemu as le
from lightemu import simulators

REPEATS = 10


def cpu_timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def cube(inputs):
    return le.Space({f"x{number}": le.Continuous(0, 1) for number in range(inputs)})


def distances():
    openturns_design(5, 2, 100)
    rows = []
    for n, inputs in [(64, 5), (120, 11)]:
        results = [cpu_timed(le.latin_hypercube, cube(inputs), n, seed) for seed in range(REPEATS)]
        seconds = [each for each, _ in results]
        worst = min(pdist(X).min() for _, X in results)
        size = {"size": f"{n} x {inputs}"}
        ours = {"by": "lightemu, worst seed", "distance": worst, "seconds": np.median(seconds)}
        rows.append(size | ours | {"first call": seconds[0]})
        for iterations in (20_000, 50_000, 200_000):
            took, points = cpu_timed(openturns_design, n, inputs, iterations)
            rows.append(
                size | {"by": f"OpenTURNS, {iterations}", "distance": pdist(points).min(), "seconds": took}
            )
    show("Smallest distance, and CPU seconds", rows)
    sizes = [(500, 10), (2000, 20), (1_000_000, 10)]
    show(
        "Large designs",
        [{"size": s, "seconds": cpu_timed(le.latin_hypercube, cube(s[1]), s[0], 0)[0]} for s in sizes],
    )


def next_runs():
    rows = []
    for name in ("branin", "ishigami", "friedman", "otl_circuit", "piston", "borehole"):
        simulator = getattr(simulators, name)
        errors = pd.DataFrame([errors_after_a_batch(simulator, seed) for seed in range(REPEATS)])
        row = {"function": name}
        for other in ("random", "extended"):
            ratios = errors["chosen"] / errors[other]
            row |= {f"over {other}": np.exp(np.log(ratios).mean()), f"wins over {other}": (ratios < 1).sum()}
        rows.append(row)
    show(f"Error after doubling 5 runs an input with next_runs; geometric mean of {REPEATS}", rows)


def errors_after_a_batch(simulator, seed):
    space, n = simulator.space, 5 * len(simulator.space)
    X, test = le.latin_hypercube(space, n, seed), simulator.random_inputs(2000, seed=1000 + seed)

    def fit(*parts):
        design = pd.concat(parts, ignore_index=True)
        return le.GaussianProcess().fit(design, simulator(design), space=space, seed=seed)

    batches = {
        "chosen": le.next_runs(fit(X), n, seed),
        "random": simulator.random_inputs(n, seed=100 + seed),
        "extended": le.extend_design(space, X, n, seed),
    }
    return {name: rmse(fit(X, more).predict(test).mean, simulator(test)) for name, more in batches.items()}


if __name__ == "__main__":
    run(distances, next_runs)
