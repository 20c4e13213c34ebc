"""A family of simulators of any size. No default of the library was chosen on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lightemu as le

RIDGES = 6


@dataclass(frozen=True)
class Study:
    """Runs of one size, with the files and fits that have been made from them in `folder`.

    An output is a sum of bent ridges, whose weights drift from one output to the next as in a time series.
    """

    folder: Path
    runs: int = 80
    inputs: int = 6
    outputs: int = 4
    points: int = 2000

    def tenfold(self, axis: str) -> "Study":
        return self if axis == "usual" else replace(self, **{axis: 10 * getattr(self, axis)})

    def __call__(self, X: Any) -> pd.DataFrame:
        rng = np.random.default_rng(7919)
        slopes = 3 * rng.standard_normal((self.inputs, RIDGES)) / np.arange(1, self.inputs + 1)[:, None]
        ridges = (np.asarray(X) - 0.5) @ slopes + rng.standard_normal(RIDGES)
        shapes = np.arctan(ridges) + 0.3 * np.sin(ridges * np.roll(ridges, 1, axis=1) / 3)
        times = np.linspace(0, 1, self.outputs)
        sums = shapes @ np.cos(np.outer(np.arange(RIDGES) + 0.5, 2 * times) + rng.random((RIDGES, 1)))
        return pd.DataFrame(sums + 0.2 * np.hypot(1, sums), columns=[f"y{j}" for j in range(self.outputs)])

    def random_inputs(self, count: int, seed: int) -> pd.DataFrame:
        values = np.random.default_rng(seed).random((count, self.inputs))
        return pd.DataFrame(values, columns=[f"x{i}" for i in range(self.inputs)])

    @cached_property
    def X(self) -> pd.DataFrame:
        return self.random_inputs(self.runs, 1)

    @cached_property
    def Y(self) -> pd.DataFrame:
        return self(self.X)

    @cached_property
    def new(self) -> pd.DataFrame:
        return self.random_inputs(self.points, 2)

    @property
    def test(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        X = self.new[: self.points // 10]
        return X, self(X)

    @property
    def space(self) -> Any:
        return le.Space({name: le.Continuous(0, 1) for name in self.X})

    def censor(self, Y: pd.DataFrame) -> pd.DataFrame:
        return (Y - self.Y.quantile(0.2)).clip(lower=0)

    def count(self, Y: pd.DataFrame) -> pd.DataFrame:
        return np.exp(2 + Y / 2).round()

    @property
    def censored(self) -> pd.DataFrame:
        return self.censor(self.Y)

    @property
    def counts(self) -> pd.DataFrame:
        return self.count(self.Y)

    @property
    def observed(self) -> dict[str, float]:
        return dict(self(self.new[:1]).iloc[0])

    def field(self, X: pd.DataFrame) -> Any:
        """A mound that is zero beyond its edge, with 100 cells for each output."""
        import xarray as xr

        grid = {"east": np.linspace(-1, 1, 20), "north": np.linspace(-1, 1, 5 * self.outputs)}
        y = np.tanh(self(X).to_numpy()[:, :, None, None] / 3)
        distance = np.hypot(grid["east"][:, None] - 0.3 * y[:, 0], grid["north"])
        return xr.DataArray(np.maximum(0.7 + 0.2 * y[:, -1] - distance, 0), grid, ("run", *grid))

    def path(self, name: str) -> str:
        return str(self.folder / f"{self.runs}-{self.inputs}-{self.outputs}-{name}")

    def load(self, name: str) -> Any:
        return le.load(self.path(f"{name}.nc"))

    def runs_file(self) -> str:
        return self._written("runs.csv", self.X.join(self.Y).to_csv(index=False))

    def points_file(self) -> str:
        return self._written("points.csv", self.new.to_csv(index=False))

    def space_file(self) -> str:
        return self._written("space.toml", "\n".join(f"{x} = {{ lower = 0, upper = 1 }}" for x in self.X))

    def _written(self, name: str, text: str) -> str:
        Path(self.path(name)).write_text(text)
        return self.path(name)
