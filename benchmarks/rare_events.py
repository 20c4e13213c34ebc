"""Jobs of sensitivity.py: small chances beside their exact values."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import show
from scipy import integrate, optimize, special, stats

import lightemu as le

SEEDS = int(os.environ.get("SEEDS", "10"))
CHANCES = (1e-2, 1e-4, 1e-6, 1e-8)


class Event(NamedTuple):
    """A quadratic of `size` inputs, which a polynomial emulates exactly, and its chance of passing t."""

    size: int
    function: Callable[[pd.DataFrame], Any]
    chance: Callable[[float], float]
    normal: bool = True  # or else the inputs are uniform on [0, 1]
    levels: dict[str, float] | None = None  # of one more input, "kind"


def _parabola(t: float) -> float:
    def given(z: float) -> float:
        return stats.norm.pdf(z) * special.ndtr(0.2 * z * z - t)

    return 2 * integrate.quad(given, 0, 12, epsabs=0, points=[2, 4, 6])[0]


def _saddle(t: float) -> float:
    return integrate.quad(special.k0, t, t + 50, epsabs=0)[0] / np.pi


def _uneven(t: float) -> float:
    return special.ndtr(-0.1 - np.sqrt(t)) + special.ndtr(0.1 - np.sqrt(t))


def _corner(size: int) -> Event:
    return Event(size, lambda X: X.sum(axis=1), lambda t: stats.irwinhall.cdf(size - t, size), normal=False)


EVENTS = {
    "plane, 2": Event(2, lambda X: X.x0 - X.x1, lambda t: special.ndtr(-t / 2**0.5)),
    "plane, 20": Event(20, lambda X: X.sum(axis=1), lambda t: special.ndtr(-t / 20**0.5)),
    "parabola, 5": Event(5, lambda X: X.x0 + 0.2 * X.x1**2, _parabola),
    "two sides, 2": Event(2, lambda X: (X.x0 + 0.1) ** 2, _uneven),
    "two sides, 20": Event(20, lambda X: (X.sum(axis=1) / 20**0.5 + 0.1) ** 2, _uneven),
    "saddle, 10": Event(10, lambda X: X.x0 * X.x1, _saddle),
    "outside a sphere, 10": Event(10, lambda X: (X**2).sum(axis=1), lambda t: special.chdtrc(10, t)),
    "bounded corner, 3": _corner(3),
    "bounded corner, 20": _corner(20),
    "bounded patch, 3": Event(
        3, lambda X: 1 - ((X - 0.4) ** 2).sum(axis=1), lambda t: 4.18879 * max(1 - t, 0) ** 1.5, normal=False
    ),
    "rare level, 3": Event(
        2,
        lambda X: X.x0 + 3 * (X.kind == "b"),
        lambda t: 0.9999 * special.ndtr(-t) + 1e-4 * special.ndtr(3 - t),
        levels={"a": 0.5, "b": 1e-4, "c": 0.4999},
    ),
}


def _row(fit: le.Fit, given: dict[str, Any], threshold: float, truth: float, seed: int) -> dict[str, Any]:
    """Odd seeds are given the output's negative, and so a chance near 1."""
    start, name = time.process_time(), fit.outputs[seed % 2]
    result = le.uncertainty(fit, given, threshold={name: (-1) ** seed * threshold}, seed=seed)
    seconds, row = time.process_time() - start, result.to_frame().loc[(name, "exceedance")]
    value, *ends = abs(seed % 2 - row[["value", "lower", "upper"]])
    found = {"chance": truth, "error": abs(value / truth - 1), "held": min(ends) <= truth <= max(ends)}
    return found | {"upper / truth": max(ends) / truth, "seconds": seconds}


def _trials(event: Event, fitter: Callable[..., le.Fit], runs: int, seeds: range) -> list[dict[str, Any]]:
    names = [f"x{at}" for at in range(event.size)]
    kinds: dict[str, Any] = dict.fromkeys(
        names, le.Continuous(-7, 7) if event.normal else le.Continuous(0, 1)
    )
    given: dict[str, Any] = dict.fromkeys(names, stats.norm()) if event.normal else {}
    if event.levels:
        kinds["kind"], given["kind"] = le.Categorical(list(event.levels)), event.levels
    space = le.Space(kinds)
    X = space.decode(space.from_cube(stats.qmc.LatinHypercube(len(space), seed=seeds[0]).random(runs)))
    fit = fitter(X, pd.DataFrame({"y": event.function(X), "-y": -event.function(X)}), space=space)
    le.uncertainty(fit, given, threshold=0, draws=2)
    rows = []
    for chance in CHANCES:
        threshold = optimize.brentq(lambda t, p=chance: event.chance(t) - p, 0.1, 200, xtol=1e-14)
        rows += [_row(fit, given, threshold, chance, seed) for seed in seeds]
    return rows


def _show(title: str, table: pd.DataFrame, *keys: str) -> None:
    for key in keys:
        summary = table.groupby(key, sort=False).agg(
            trials=("held", "size"),
            median_error=("error", "median"),
            worst_error=("error", "max"),
            held=("held", "mean"),
            upper_over_truth=("upper / truth", "median"),
            seconds=("seconds", "median"),
            most_seconds=("seconds", "max"),
        )
        show(title, summary.reset_index().to_dict("records"))


def small_chances() -> None:
    rows = [
        row | {"event, inputs": name}
        for name, event in EVENTS.items()
        for row in _trials(event, le.Lightweight("quadratic").fit, 30 + event.size**2, range(SEEDS))
    ]
    _show("Chances on an exact emulator, with 95% intervals", pd.DataFrame(rows), "event, inputs", "chance")


def small_chances_emulated() -> None:
    """The emulator's own error now counts, so each seed has its own design."""
    events = {
        "plane": EVENTS["plane, 2"],
        "wave": Event(2, lambda X: X.x0 + np.sin(X.x1 / 2), lambda t: _averaged(np.sin, t)),
        "kink": Event(2, lambda X: X.x0 + abs(X.x1 / 2), lambda t: _averaged(abs, t)),
    }
    rows = [
        row | {"emulator, event": f"{label}, {name}"}
        for label, fitter in {"default": le.fit, "GP": le.GaussianProcess().fit}.items()
        for name, event in events.items()
        for seed in range(SEEDS)
        for row in _trials(event, fitter, 30, range(seed, seed + 1))
    ]
    _show("Chances from 30 runs, with 95% intervals", pd.DataFrame(rows), "emulator, event", "chance")


def _averaged(shift: Callable[[Any], Any], t: float) -> float:
    z = np.linspace(-10, 10, 4001)
    return float(np.trapezoid(stats.norm.pdf(z) * special.ndtr(shift(z / 2) - t), z))
