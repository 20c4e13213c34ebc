"""A fit for each group of outputs, side by side, as when runs lack some outputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.distributions.marginals import Marginals
from lightemu.distributions.patchwork import Patch, Patchwork
from lightemu.errors import InputError, listing, warn
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.inputs.columns import Table
from lightemu.inputs.output_groups import FEW_GROUPS, group_outputs
from lightemu.inputs.runs import Runs
from lightemu.models.fit import Fit
from lightemu.models.grouping import fit_groups, imputed, with_totals_whole
from lightemu.models.joined_draws import (
    joined_convergence,
    joined_trace,
    own_draws,
    summed_by_run,
    with_suffix,
)
from lightemu.models.prediction import Prediction
from lightemu.predictive.coupling import Coupling
from lightemu.predictive.narrowed import Narrowed
from lightemu.predictive.predictive import LinearInRuns, Predictive
from lightemu.predictive.side_by_side import SideBySide, latent_of

if TYPE_CHECKING:
    import pymc as pm

# Imputed values are kept if, for most outputs, their errors are within this factor of the emulator's own.
IMPUTED_ERROR_RATIO, MOST_OUTPUTS = 1.5, 0.9
RAREST = 1e-4  # a held-out error counts as no rarer than this, so that one cannot set a correlation


def _recorded(sampled: Fit, source: Fit) -> Fit:
    sampled.record_log_likelihood()
    sampled.record_log_prior(source)
    return sampled


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Fit, tag="grouped-fit"):
    """One emulator, fitted to each group of outputs on the runs that have them.

    Errors in different groups are correlated as they were on held-out runs.
    It has the attributes of its fits, such as `r` and `choice`. Tables by output hold every output. Anything
    else is that of `main`. In `model` and `trace`, `B_2` is the `B` of the second of `fits`.

    Attributes
    ----------
    fits : tuple of Fit
        The fit to each group.
    main : Fit
        The one with the most outputs that vary, and then the most runs.
    runs : Runs
        Every run that has some output. Its `y` is NaN where a value is missing.
    """

    fits: tuple[Fit, ...]
    columns: tuple[np.ndarray, ...]  # the positions of each fit's outputs
    rows: tuple[np.ndarray, ...]  # and of its runs

    @classmethod
    def of(cls, emulator: Any, runs: Runs, rng: np.random.Generator) -> "GroupedFit":
        def fitted(y: np.ndarray) -> "GroupedFit":
            return cls.apart(emulator, runs, group_outputs(~np.isnan(y)), rng, y)

        if len(group_outputs(runs.present)) > FEW_GROUPS:
            y, errors = imputed(runs, emulator.likelihood(runs.outputs))
            if np.isfinite(errors).any() and (fit := fitted(y))._is_unharmed(errors):
                return fit
        return fitted(with_totals_whole(runs))

    @classmethod
    def apart(
        cls,
        emulator: Any,
        runs: Runs,
        columns: Sequence[np.ndarray],
        rng: np.random.Generator,
        y: np.ndarray | None = None,
    ) -> "GroupedFit":
        """With a fit for each group of `columns`. `y` holds the outputs with any imputed values."""

        def fit_one(number: int, own: Runs) -> Fit:
            return emulator.for_outputs(runs.outputs, columns[number]).fit_prepared(own, rng)

        found = fit_groups(runs, runs.y if y is None else y, columns, fit_one)
        return cls(emulator, found.runs, found.fits, tuple(columns), found.rows)

    def _is_unharmed(self, errors: np.ndarray) -> bool:
        """Whether imputed values with these errors are about as good as the emulator's own predictions."""
        rows, held = self.held_out() or (slice(None), self.leave_one_out())
        judged = np.isfinite(errors) & self.runs.varying
        if held is None or not judged.any():
            return held is not None
        misses = self.likelihood.to_latent(held.quantile(0.5)) - self.likelihood.to_latent(self.runs.y[rows])
        own = np.sqrt(np.nanmean(misses[:, judged] ** 2, axis=0))
        return bool(np.mean(errors[judged] <= IMPUTED_ERROR_RATIO * own) >= MOST_OUTPUTS)

    @cached_property
    def imputed(self) -> np.ndarray:
        """How many imputed values each output was fitted to."""
        counts = np.zeros(len(self.outputs), dtype=int)
        for rows, columns in zip(self.rows, self.columns, strict=True):
            counts[columns] = (~self.runs.present[np.ix_(rows, columns)]).sum(axis=0)
        return counts

    @cached_property
    def _ranked(self) -> list[Fit]:
        """A fit that could not be sampled comes after those that were."""
        return sorted(self.fits, key=lambda fit: (fit.trace is None, -fit.runs.varying.sum(), -len(fit.runs)))

    @property
    def main(self) -> Fit:
        return self._ranked[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("fits", "main"):
            raise AttributeError(name)
        value = getattr(self.main, name)
        if name == "log_evidence":
            return sum(getattr(fit, name) for fit in self.fits if fit.runs.varying.any())
        if name == "error":
            squares = [getattr(fit, name) ** 2 * fit.runs.varying.sum() for fit in self.fits]
            return float(np.sqrt(sum(squares) / max(1, self.runs.varying.sum())))
        if name == "limits":
            limits = np.outer([-np.inf, np.inf], np.ones(len(self.outputs)))
            for fit, columns in zip(self.fits, self.columns, strict=True):
                if (own := getattr(fit, name)) is not None:
                    limits[:, columns] = own
            return limits if np.isfinite(limits).any() else None
        if name == "lightweight_is_enough":
            return all(getattr(fit, name) for fit in self.fits if fit.runs.varying.any())
        if isinstance(value, pd.DataFrame | pd.Series) and "output" in value.index.names:
            return self._by_output([getattr(fit, name) for fit in self.fits])
        return value

    def _by_output(self, tables: Sequence[Any]) -> Any:
        table = pd.concat(tables)
        positions = pd.Index(self.outputs).get_indexer(table.index.get_level_values("output"))
        return table.iloc[np.argsort(positions, kind="stable")]

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        return self._by_output([fit.coefficients(level) for fit in self.fits])

    @property
    def input_inclusion(self) -> pd.Series | None:
        found = [each for fit in self.fits if (each := fit.input_inclusion) is not None]
        if not found:
            return None
        return (
            pd.concat(found, axis=1).max(axis=1).reindex(list(self.space), fill_value=0).rename("inclusion")
        )

    @cached_property
    def predictive(self) -> SideBySide:
        """Each fit has already applied the likelihood."""
        parts = (
            fit.predictive
            if np.array_equal(fit.space.level_counts, self.space.level_counts)
            else Narrowed(fit.predictive, fit.runs, self.space, self.runs.x[rows])
            for fit, rows in zip(self.fits, self.rows, strict=True)
        )
        return SideBySide(tuple(parts), self.columns, self._learn_coupling)

    def _learn_coupling(self) -> Coupling:
        return self._coupling

    @cached_property
    def _coupling(self) -> Coupling:
        """A group whose errors cannot be added to, such as one of counts, stays independent."""
        errors = [np.full((len(self.runs), len(columns)), np.nan) for columns in self.columns]
        for own, fit, rows, part in zip(errors, self.fits, self.rows, self.predictive.parts, strict=True):
            if len(self.fits) > 1 and fit.runs.varying.any() and isinstance(latent_of(part), LinearInRuns):
                held, marginals = fit.held_out() or (
                    slice(None),
                    fit.leave_one_out() or fit.predictive.marginals(fit.runs.x),
                )
                y = fit.runs.y[held]
                # A value at a limit takes the middle of the chance that lies there.
                chances = (marginals.cdf(y) + marginals.cdf(np.nextafter(y, -np.inf))) / 2
                normal = special.ndtri(np.clip(chances, RAREST, 1 - RAREST))
                own[rows[held]] = np.where(fit.runs.varying, normal, 0)
        return Coupling.learnt(errors)

    def _latent(self) -> Predictive:
        return self.predictive

    def predict(self, X: Table, *arguments: Any, **options: Any) -> Prediction:
        prediction = super().predict(X, *arguments, **options)
        for fit, part in zip(self.fits, self.predictive.parts, strict=True):
            if isinstance(part, Narrowed) and not (inside := part.locate(prediction.x)[0]).all():
                warn(
                    f"At {(~inside).sum():,} of {len(inside):,} points, no run with output "
                    f"{listing(fit.outputs, 5)} has the same levels or fixed inputs. There it is given only "
                    "the centre and spread of its runs."
                )
        # A fit may have a warning of its own, and predicts nothing until it is asked.
        self.main.predict(self.main.space.decode(self.main.runs.x[:1]))
        return prediction

    def _left_out(self, found: Sequence[tuple[np.ndarray, Marginals]]) -> tuple[np.ndarray, list[Patch]]:
        """From each fit's own. A run that a group gave up is as good as held out."""
        runs, patches = self.runs, []
        for (held, marginals), rows, columns, part in zip(
            found, self.rows, self.columns, self.predictive.parts, strict=True
        ):
            patches.append(Patch(rows[held], columns, marginals))
            unseen = runs.present[:, columns].any(axis=1) & ~np.isin(runs.groups, runs.groups[rows])
            if unseen.any():
                patches.append(Patch(np.flatnonzero(unseen), columns, part.marginals(runs.x[unseen])))
        return np.unique(np.concatenate([patch.rows for patch in patches])), patches

    def held_out(self) -> tuple[np.ndarray, Marginals] | None:
        found: list[Any] = [fit.held_out() for fit in self.fits]
        if any(each is None for each in found):
            return None
        rows, patches = self._left_out(found)
        patches = [patch._replace(rows=np.searchsorted(rows, patch.rows)) for patch in patches]
        return rows, Patchwork(patches, (len(rows), len(self.outputs)))

    def leave_one_out(self) -> Marginals | None:
        found: list[Any] = [(np.arange(len(fit.runs)), fit.leave_one_out()) for fit in self.fits]
        if any(each is None for _, each in found):
            return None
        return Patchwork(self._left_out(found)[1], (len(self.runs), len(self.outputs)))

    def refit(self, runs: Runs, rng: np.random.Generator) -> "GroupedFit":
        y = imputed(runs, self.likelihood, self.imputed > 0)[0] if self.imputed.any() else runs.y
        found = fit_groups(runs, y, self.columns, lambda number, own: self.fits[number].refit(own, rng))
        return replace(self, runs=found.runs, rows=found.rows)._with(found.fits)

    def _with(self, fits: Sequence[Fit]) -> "GroupedFit":
        whole = replace(self, fits=tuple(fits), trace=None)
        return replace(whole, trace=joined_trace(whole._sampled, self.outputs)) if whole._sampled else whole

    @property
    def _sampled(self) -> list[Fit]:
        return [fit for fit in self._ranked if fit.trace is not None]

    def plug_in(self, estimate: str = "mode") -> "GroupedFit":
        unsampled = [fit.trace is None and self.trace is not None for fit in self.fits]
        pairs = zip(self.fits, unsampled, strict=True)
        return self._with([fit if is_left else fit.plug_in(estimate) for fit, is_left in pairs])

    @cached_property
    def convergence(self) -> Convergence:
        """R-hat, effective sample sizes and divergences over the traces of all the groups."""
        return joined_convergence(self._sampled or self.fits)

    @cached_property
    def _declared(self) -> list[int]:
        """The numbers of the fits that have a PyMC model, as one that is fitted exactly has not."""
        found = []
        for number, fit in enumerate(self.fits):
            with suppress(InputError):
                if fit.runs.varying.any() and fit.model:
                    found.append(number)
        return found

    def _suffix(self, number: int) -> str:
        return f"_{number + 1}" if len(self._declared) > 1 else ""

    @cached_property
    def _values(self) -> tuple[list[np.ndarray], dict[str, Any]]:
        """The places and coordinates of a `Y` that is a list, since runs by outputs would have gaps."""
        places, labels = [], list[str]()
        for fit in (self.fits[number] for number in self._declared):
            runs, outputs = (fit.model.coords[dim] for dim in fit.model.named_vars_to_dims["Y"])
            places.append(len(labels) + np.arange(len(runs) * len(outputs)).reshape(len(runs), -1))
            labels += [f"{run}, {output}" for run in runs for output in outputs]
        return places, {"value": labels}

    def _declare(self) -> "pm.Model":
        from lightemu.inference.mcmc.joined_models import join_models

        if len(self._declared) < 2:
            return self.fits[self._declared[0]].model if self._declared else self.main.model
        return join_models({self._suffix(at): self.fits[at].model for at in self._declared}, *self._values)

    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        from lightemu.inference.mcmc.joined_models import join_models

        models = {}
        for number in self._declared or [self.fits.index(self.main)]:
            fit, part = self.fits[number], self.predictive.parts[number]
            inside, own = part.locate(x) if isinstance(part, Narrowed) else (np.True_, x)
            if not inside.all():
                raise InputError(
                    f"At {(~inside).sum():,} of {len(x):,} points, no run with {listing(fit.outputs, 5)} "
                    "has the same levels or fixed inputs, so its model says nothing there. Leave them out."
                )
            models[self._suffix(number)] = fit._declare_at(own)
        if len(models) == 1:
            return models[""]
        names = [model.coords[model.named_vars_to_dims["Y"][1]] for model in models.values()]
        outputs = pd.Index(self.outputs).intersection(np.concatenate(names), sort=False)
        places = [np.arange(len(x))[:, None] * len(outputs) + outputs.get_indexer(own) for own in names]
        return join_models(models, places, {"run": np.arange(len(x)), "output": list(outputs)})

    def _with_trace(self, trace: Any) -> "GroupedFit":
        from lightemu.inference.mcmc.traces import checked_trace

        fits = list(self.fits)
        for number in self._declared:
            fit = fits[number]
            own = checked_trace(own_draws(trace, fit.model, self._suffix(number)), fit.model)
            fits[number] = _recorded(fit._with_trace(own), fit)
        return self._with(fits)

    def record_log_prior(self, source: Any) -> None:
        """Gathers the fits' own traces into one on `model`, which the `source` has already declared."""
        import xarray as xr

        from lightemu.inference.conjugate.declaration import run_coordinate

        numbers = [number for number in source._declared if self.fits[number].trace is not None]
        if len(source._declared) < 2:
            return
        trace, fits = self.trace, [self.fits[number] for number in numbers]
        for name, start in (("posterior", [trace["posterior"].to_dataset()]), ("log_prior", [])):
            groups = [with_suffix(self.fits[at].trace[name], source._suffix(at)) for at in numbers]
            trace[name] = xr.merge([*start, *groups], join="exact", compat="no_conflicts")
        if numbers == source._declared:
            values = np.concatenate([fit.trace["observed_data"]["Y"].values.ravel() for fit in fits])
            trace["observed_data"] = xr.Dataset({"Y": ("value", values)}, source._values[1])
        total = summed_by_run(fits, [self.rows[at] for at in numbers], run_coordinate(self.runs.labels))
        if total is not None:
            trace["log_likelihood"] = total
        elif "log_likelihood" in trace.children:
            del trace["log_likelihood"]

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "GroupedFit":
        """A group may have no posterior to sample, as when its outputs are fitted exactly."""
        fits, refusals = list(self.fits), []
        for number, fit in enumerate(self.fits):
            if fit.runs.varying.any():
                try:
                    fits[number] = _recorded(fit._sample(draws, chains, rng), fit)
                except InputError as error:
                    refusals.append((fit, error))
        if len(refusals) == sum(fit.runs.varying.any() for fit in self.fits):
            raise refusals[0][1]
        for fit, refusal in refusals:
            warn(f"Output {listing(fit.outputs, 5)} is not sampled. {refusal}")
        return self._with(fits)

    @property
    def sampled_title(self) -> str:
        titles = {fit.sampled_title for fit in self._sampled}
        is_whole = len(self._sampled) == sum(fit.runs.varying.any() for fit in self.fits)
        return titles.pop() if is_whole and len(titles) == 1 else f"Sampled {len(self._sampled)} of the fits"

    def _describe(self) -> list[str]:
        reason = "some outputs pile up at a limit" if self.runs.is_complete else "some runs lack some outputs"
        lines = [f"{len(self.fits)} fit(s) side by side, since {reason}"]
        for fit in self._ranked[:FEW_GROUPS]:
            title, *details = fit._describe()
            lines += [f"{listing(fit.outputs, 4)}, on {len(fit.runs)} runs: {title}"]
            lines += [f"  {line}" for line in details]
        if len(self.fits) > FEW_GROUPS:
            lines.append(f"The other {len(self.fits) - FEW_GROUPS} are in .fits")
        if self.imputed.any():
            lines.append(f"Imputed from the other outputs: {self.imputed.sum():,} scattered value(s)")
        return lines
