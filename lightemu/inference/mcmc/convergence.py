"""Whether a trace can be trusted, by R-hat and effective sample sizes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lightemu.inference.mcmc.chain_statistics import chain_statistics
from lightemu.numerics.blocks import blocks

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE = 400
MOST_ENTRIES = 150  # of one variable; a larger one is judged on an evenly spaced part
CACHED_VALUES = 40_000  # few enough to stay in the processor's cache
FEWEST_DRAWS = 8  # a shorter chain cannot be split


@dataclass(frozen=True, eq=False, repr=False)
class Convergence:
    table: pd.DataFrame  # a row for each parameter; columns r_hat, ess_bulk and ess_tail
    divergences: int
    chains: int
    draws: int
    judged: np.ndarray | slice = field(default_factory=lambda: slice(None))  # the rows that `ok` rests on

    @property
    def r_hat(self) -> float:
        return float(self.table["r_hat"].max())

    @property
    def ess_bulk(self) -> float:
        return float(self.table["ess_bulk"].min())

    @property
    def ess_tail(self) -> float:
        return float(self.table["ess_tail"].min())

    @property
    def problems(self) -> list[str]:
        """A short trace is held to what independent draws of that number could reach."""
        if self.draws < FEWEST_DRAWS:
            return [f"{self.draws} draws are too few to judge"]
        total, table, found = self.chains * self.draws, self.table[self.judged], []
        if not table["r_hat"].max() <= max(LARGEST_R_HAT, 1 + 10 / self.draws):
            found.append(f"R-hat is {table['r_hat'].max():.3f} for {table['r_hat'].idxmax()}")
        for kind in ("bulk", "tail"):
            ess = table[f"ess_{kind}"]
            if not ess.min() >= min(FEWEST_EFFECTIVE, total / 8):
                found.append(f"the {kind} ESS is {ess.min():.0f} for {ess.idxmin()}")
        if self.divergences > total / 200:
            found.append(f"{self.divergences} of {total} moves diverged")
        return found

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        figures = (
            f"{self.chains} chain(s) of {self.draws} draws: R-hat <= {self.r_hat:.3f}, "
            f"bulk ESS >= {self.ess_bulk:.0f}, tail ESS >= {self.ess_tail:.0f}, "
            f"{self.divergences} divergence(s)"
        )
        return figures if self.ok else f"{figures}. Not converged: {'; '.join(self.problems)}"


def _moves(draws: np.ndarray) -> np.ndarray:
    return (draws != draws[0, 0]).any(axis=(0, 1))


def diagnose(draws: np.ndarray, names: Any, may_rest: np.ndarray | bool = False) -> pd.DataFrame:
    """R-hat and effective sample sizes for an array of chains by draws by quantities.

    A quantity that never changes is known exactly if it `may_rest`. Otherwise its chains are frozen.
    """
    table = pd.DataFrame(np.nan, index=names, columns=["r_hat", "ess_bulk", "ess_tail"])
    if draws.shape[1] >= FEWEST_DRAWS:
        by_quantity = np.ascontiguousarray(draws.transpose(2, 0, 1), dtype=float)
        parts = blocks(len(by_quantity), by_quantity[0].size, CACHED_VALUES)
        table[:] = np.vstack([chain_statistics(by_quantity[part]) for part in parts])
        table["r_hat"] = table["r_hat"].fillna(np.inf)
        total = draws.shape[0] * draws.shape[1]
        table.loc[may_rest & ~_moves(draws)] = 1.0, total, total
    return table


def assess(trace: Any) -> Convergence:
    posterior = trace["posterior"]
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    # Given a kernel, B and Σ are exact draws. Among hundreds of them, some would look poor by chance.
    exact = ("B", "Sigma", "sigma") if "r" in posterior else ()
    columns, names, judged, may_rest = [], [], [], []
    for name, variable in posterior.data_vars.items():
        values = variable.values.reshape(chains, draws, -1)
        entries = np.unique(np.linspace(0, values.shape[2] - 1, MOST_ENTRIES).astype(int))
        columns.append(values[:, :, entries])
        judged += [name not in exact] * len(entries)
        # A rare term's coefficient may be zero throughout, but a whole continuous variable must move.
        discrete = values.dtype.kind != "f" or "discrete" in variable.attrs
        may_rest += [discrete or _moves(values).any()] * len(entries)
        axes = [variable[dim].values for dim in variable.dims[2:]]
        for entry in entries:
            place = np.unravel_index(entry, variable.shape[2:])
            labels = ", ".join(str(axis[index]) for axis, index in zip(axes, place, strict=True))
            names.append(f"{name}[{labels}]" if labels else str(name))
    stats = trace.children.get("sample_stats", {})
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    table = diagnose(np.concatenate(columns, axis=2), names, np.array(may_rest))
    return Convergence(table, divergences, chains, draws, np.array(judged))
