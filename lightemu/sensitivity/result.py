"""What `sobol` returns."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import listing, require_choice
from lightemu.inputs.blind_spots import gap_in_design
from lightemu.models.fit import Fit, output_positions
from lightemu.models.prediction import central
from lightemu.sensitivity.draws import draw_diagnostics

ORDERS = ("first", "total", "second")
AGGREGATE = "all outputs"
NOTABLE_PAIR = 0.01
MOST_SHOWN_OUTPUTS = 6


@dataclass(frozen=True, eq=False, repr=False)
class SobolIndices(Shown):
    """`first`, `total` and `second` are the indices of the emulator's mean.

    Draws are the indices of functions drawn from the posterior. Those are rougher than their mean,
    so their small indices are larger and their large ones smaller.
    """

    fit: Fit
    groups: dict[str, tuple[str, ...]]  # the inputs behind each row
    distribution: str
    exact: bool  # whether the integrals are in closed form
    # Rows are the first-order, then the total, then the second-order indices.
    values: np.ndarray  # rows by outputs
    errors: np.ndarray
    value_draws: np.ndarray  # draws by rows by outputs
    variances: np.ndarray  # of each output's mean
    variance_draws: np.ndarray
    unexplained_shares: np.ndarray
    misfit_draws: np.ndarray  # draws by outputs: the share of variance that could belong to any index
    label: str | None = None  # of the one column, if these are aggregated

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.fit.outputs if self.label is None else (self.label,)

    @property
    def first(self) -> pd.DataFrame:
        """Inputs by outputs: the share of variance that an input explains alone."""
        return self._table(self.values, "first")

    @property
    def total(self) -> pd.DataFrame:
        """Inputs by outputs: the share of variance that an input has any part in."""
        return self._table(self.values, "total")

    @property
    def second(self) -> pd.DataFrame:
        """Pairs by outputs: the share of variance in the pure interaction of two inputs."""
        return self._table(self.values, "second")

    @property
    def unexplained(self) -> pd.Series:
        """The mean predictive variance, noise included, as a share of itself plus the mean's variance."""
        return pd.Series(self.unexplained_shares, self.outputs, name="unexplained", copy=True)

    @property
    def misfit(self) -> pd.Series:
        """The share of variance that held-out runs show the emulator to miss, less that of known noise."""
        return pd.Series(self.misfit_draws.mean(axis=0), self.outputs, name="misfit")

    def interval(
        self, level: float = 0.95, order: str = "first", *, widen: bool = True
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ends of an interval for the simulator's "first", "total" or "second" indices.

        It is the central posterior interval, widened in two ways unless `widen` is False. Any index may gain
        or lose the `misfit`. And the draws may be moved from their median to the index of the mean, since the
        simulator may be as rough as the draws or as smooth as the mean.
        """
        draws, (low, high) = self.draws(order), central(level)
        gap = self.values[self._rows(order)] - np.median(draws, axis=0) if widen else 0
        misfit = self.misfit_draws[:, None].astype(draws.dtype) * widen
        # The misfit may also go with an effect, by a correlation that n points fix only to 1/√n.
        # That is the larger part for a good emulator, being of first order in its error.
        correlations = np.random.default_rng(0).standard_normal((len(draws), 1, 1), dtype=np.float32)
        draws += 2 * correlations * np.sqrt(draws * (1 - draws) * misfit / self.fit.runs.point_count)
        lower = np.clip(np.quantile(draws - misfit, low, axis=0) + np.minimum(gap, 0), 0, 1)
        upper = np.clip(np.quantile(draws + misfit, high, axis=0) + np.maximum(gap, 0), 0, 1)
        return self._labelled(lower, order), self._labelled(upper, order)

    def median(self, order: str = "first") -> pd.DataFrame:
        return self._labelled(np.median(self.draws(order), axis=0).astype(float), order)

    def draws(self, order: str = "first") -> np.ndarray:
        """Draws by inputs (or pairs) by outputs."""
        return self.value_draws[:, self._rows(order)].copy()

    def error(self, order: str = "first") -> pd.DataFrame:
        """The standard error of the numerical integration behind the indices of the mean."""
        return self._table(self.errors, order)

    def diagnostics(self, order: str = "first") -> pd.DataFrame:
        """R-hat (of a sampled fit), effective sample sizes and Monte Carlo error of each index's draws."""
        draws, names = self.draws(order).astype(float), self._table(self.values, order).stack().index
        return draw_diagnostics(draws.reshape(len(draws), -1), names, self.fit)

    def aggregate(self, weights: str = "variance") -> "SobolIndices":
        """One column for all outputs, each counting by its "variance" or, if units differ, "equal"."""
        require_choice("weights", weights, ("variance", "equal"))

        def average(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
            usable = ~np.isnan(values[..., :1, :])
            sizes = usable * (variances[..., None, :] if weights == "variance" else 1.0)
            with np.errstate(invalid="ignore"):
                sizes = sizes / sizes.sum(axis=-1, keepdims=True)
            return np.minimum((np.nan_to_num(values) * sizes).sum(axis=-1, keepdims=True), 1)

        draws = [average(*pair) for pair in zip(self.value_draws, self.variance_draws, strict=True)]
        wholes = np.nan_to_num(self.variances / np.maximum(1 - self.unexplained_shares, 1e-300))
        return replace(
            self,
            values=average(self.values, self.variances),
            errors=average(self.errors, self.variances),
            value_draws=np.array(draws, dtype=np.float32),
            variances=self.variances.sum(keepdims=True),
            variance_draws=self.variance_draws.sum(axis=1, keepdims=True),
            unexplained_shares=average(self.unexplained_shares[None], wholes)[0],
            misfit_draws=average(self.misfit_draws[:, None], wholes)[:, 0],
            label=AGGREGATE,
        )

    def summary(self, output: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Which inputs matter, the most first, to one output or to all of them counted equally.

        If the fit holds an average of polynomials, `inclusion` is the probability of an input's likeliest
        term. Terms are shared by the outputs.
        """
        source = self.aggregate("equal") if output is None else self
        at = 0 if output is None else output_positions(self.outputs, [output])[0]
        columns: dict[str, np.ndarray] = {}
        for order in ORDERS[:2]:
            lower, upper = (end.to_numpy()[:, at] for end in source.interval(level, order))
            value = source.values[self._rows(order), at]
            columns |= {order: value, f"{order}_lower": lower, f"{order}_upper": upper}
        table = pd.DataFrame(columns, self._labels("first"), dtype=float)
        if (chances := self.fit.input_inclusion) is not None:
            table["inclusion"] = [chances[list(group)].max() for group in self.groups.values()]
        return table.sort_values("total", ascending=False, kind="stable")

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each output and index, then one for each output's unexplained share."""
        tables = []
        for order in ORDERS:
            lower, upper = self.interval(level, order)
            parts = {"value": self._table(self.values, order), "median": self.median(order)}
            parts |= {"lower": lower, "upper": upper, "error": self.error(order)}
            names = self._labels(order).to_frame(index=False)
            table = pd.DataFrame({"output": self.outputs, "order": order}).merge(names, how="cross")
            tables.append(table.assign(**{name: part.to_numpy().T.ravel() for name, part in parts.items()}))
        rest = pd.DataFrame(
            {"output": self.outputs, "order": "unexplained", "value": self.unexplained_shares}
        )
        return pd.concat([*tables, rest], ignore_index=True)[list(tables[-1].columns)]

    def _rows(self, order: str) -> slice:
        require_choice("The order", order, ORDERS)
        start = len(self.groups) * ORDERS.index(order)
        return slice(start, None if order == "second" else start + len(self.groups))

    def _labels(self, order: str) -> pd.Index:
        if order == "second":
            return pd.MultiIndex.from_tuples(list(combinations(self.groups, 2)), names=["input", "with"])
        return pd.Index(list(self.groups), name="input")

    def _labelled(self, values: np.ndarray, order: str) -> pd.DataFrame:
        return pd.DataFrame(values, self._labels(order), pd.Index(self.outputs, name="output"), copy=True)

    def _table(self, values: np.ndarray, order: str) -> pd.DataFrame:
        return self._labelled(values[self._rows(order)], order)

    def _parts(self) -> list[Part]:
        title, table, notes = self.overview()
        return [Heading(title), Figures(table), *notes]

    def overview(self, level: float = 0.95) -> tuple[str, pd.DataFrame, list[str]]:
        """The title, the table and the notes that are printed."""
        summary, whole, count = self.summary(level=level), self.aggregate("equal"), len(self.outputs)
        table = pd.DataFrame({order: worded(summary, order) for order in ORDERS[:2]})
        if "inclusion" in summary:
            table["inclusion"] = summary["inclusion"].map("{:.2f}".format)
        subject = repr(self.outputs[0]) if count == 1 else f"{count} outputs, counted equally"
        notes = []
        pairs = whole.second[AGGREGATE].dropna().nlargest(3)
        if named := [f"{a} with {b} {share:.3f}" for (a, b), share in pairs[pairs >= NOTABLE_PAIR].items()]:
            notes.append(f"Largest interactions: {'; '.join(named)}.")
        defined = self.total.dropna(axis=1)
        if 1 < defined.shape[1] <= MOST_SHOWN_OUTPUTS:
            leaders = [f"{name}: {column.idxmax()} {column.max():.2f}" for name, column in defined.items()]
            notes.append(f"Largest total for {'; '.join(leaders)}.")
        if defined.shape[1] < count:
            flat = [name for name in self.outputs if name not in defined]
            notes.append(f"Undefined, since the emulator's mean is constant: {listing(flat, 6)}.")
        if defined.shape[1]:
            worst = f" (most for {self.unexplained.idxmax()!r}, {self.unexplained.max():.2%})"
            notes.append(
                f"The emulator leaves {whole.unexplained.iloc[0]:.2%} of the variance unexplained"
                f"{worst if count > 1 else ''}. The intervals allow for a misfit of "
                f"{whole.misfit.iloc[0]:.2%}, which could belong to any input."
            )
            method = "Closed-form integrals" if self.exact else "Monte Carlo"
            notes.append(f"{method}, with a standard error of at most {np.nanmax(self.errors):.1g}.")
        if not self.fit.runs.ties and (gap := gap_in_design(self.fit.runs)):
            notes.append(f"The runs cannot check these indices or their intervals, since {gap}.")
        if self.fit.trace is not None:
            found = pd.concat([whole.diagnostics(order) for order in ORDERS[:2]])
            notes.append(
                f"{self.fit.sampled_title}. For these indices R-hat <= {found['r_hat'].max():.3f}, "
                f"bulk ESS >= {found['ess_bulk'].min():.0f} and "
                f"Monte Carlo error <= {found['mcse'].max():.1g}."
            )
        title = f"Sobol indices of {subject}: the emulator's mean, and {100 * level:g}% intervals"
        return title, table.rename_axis(None), [*notes, self.distribution]


def worded(summary: pd.DataFrame, order: str) -> pd.Series:
    rows = summary[[order, f"{order}_lower", f"{order}_upper"]].to_numpy()
    texts = ["-" if np.isnan(row[0]) else "{:.3f} ({:.3f} to {:.3f})".format(*row) for row in rows]
    return pd.Series(texts, summary.index)
