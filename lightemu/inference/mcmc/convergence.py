"""Whether a trace can be trusted, by ArviZ's R-hat and effective sample sizes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE = 400
AMPLE_DRAWS = 2 * FEWEST_EFFECTIVE  # over all chains; so many independent ones meet both bars
MOST_ENTRIES = 150  # of one variable; a larger one is judged on an evenly spaced part
TAIL_PROBABILITY = 0.89  # ArviZ's default; its rcParams must not decide how long a chain runs
FEWEST_DRAWS = 8  # a shorter chain cannot be split
EXACT = {"exact": 1}  # the attributes of a variable that is drawn exactly, given the others


@dataclass(frozen=True, eq=False, repr=False)
class Convergence:
    """The diagnostics of a trace, as `arviz.summary` gives them, and a verdict.

    ArviZ has no R-hat for one chain, so there it is that of the chain's two halves.

    Attributes
    ----------
    table : DataFrame
        A row for each parameter, with the columns `r_hat`, `ess_bulk` and `ess_tail`.
    r_hat, ess_bulk, ess_tail : float
        The worst of each column.
    divergences, chains, draws : int
    ok : bool
        Whether the chains have converged, by one bar for every length. If not, `problems` lists the reasons.
    """

    table: pd.DataFrame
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
        return self._shortfalls(LARGEST_R_HAT, FEWEST_EFFECTIVE)

    @property
    def should_run_longer(self) -> bool:
        """Whether longer chains, thinned to as many draws, would be worth their cost.

        A short trace misses the bar even if its draws are independent. Once its chains mix, only keeping
        more draws can help.
        """
        total = self.chains * self.draws
        if total >= AMPLE_DRAWS:
            return self.draws >= FEWEST_DRAWS and not self.ok
        return self.draws >= FEWEST_DRAWS and bool(self._shortfalls(1 + 10 / self.draws, total / 8))

    def _shortfalls(self, r_hat: float, effective: float) -> list[str]:
        if self.draws < FEWEST_DRAWS:
            return [f"{self.draws} draws are too few to judge"]
        total, table, found = self.chains * self.draws, self.table[self.judged], []
        if not table["r_hat"].max() <= r_hat:
            found.append(f"R-hat is {table['r_hat'].max():.3f} for {table['r_hat'].idxmax()}")
        for kind in ("bulk", "tail"):
            ess = table[f"ess_{kind}"]
            if not ess.min() >= effective:
                found.append(f"the {kind} ESS is {ess.min():.0f} for {ess.idxmin()}, under {effective:.0f}")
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
        from arviz_stats.base import array_stats  # It takes a second to import.

        values, half = np.ascontiguousarray(draws.transpose(2, 0, 1), dtype=float), draws.shape[1] // 2
        compared = values if len(draws) > 1 else np.hstack([values[..., :half], values[..., -half:]])
        with np.errstate(invalid="ignore", divide="ignore"):
            table["r_hat"] = np.nan_to_num(array_stats.rhat(compared), nan=np.inf, posinf=np.inf)
            table["ess_bulk"] = array_stats.ess(values, method="bulk")
            table["ess_tail"] = array_stats.ess(values, method="tail", prob=TAIL_PROBABILITY)
        total = draws.shape[0] * draws.shape[1]
        table.loc[may_rest & ~_moves(draws)] = 1.0, total, total
    return table


def assess(trace: Any) -> Convergence:
    """Variables marked EXACT are reported but not judged: among hundreds, some would look poor by chance."""
    posterior = trace["posterior"]
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    columns, names, judged, may_rest = [], [], [], []
    for name, variable in posterior.data_vars.items():
        values = variable.values.reshape(chains, draws, -1)
        entries = np.unique(np.linspace(0, values.shape[2] - 1, MOST_ENTRIES).astype(int))
        columns.append(values[:, :, entries])
        judged += ["exact" not in variable.attrs] * len(entries)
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
