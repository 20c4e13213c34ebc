"""Calibration: the posterior of a simulator's inputs, given observations of its outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.calibration_result import Calibration
from lightemu.analysis.matching.experiments import as_experiments, read_experiments
from lightemu.analysis.matching.input_posterior import InputPosterior
from lightemu.analysis.matching.input_priors import InputPrior, read_prior
from lightemu.errors import InputError, listing, require_count, warn
from lightemu.inputs.containers import as_record, has_names, tabulate
from lightemu.inputs.kinds import Input
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit


def calibrate(
    fit: Fit,
    observed: Any,
    sd: Any,
    *,
    discrepancy: Any = 0.0,
    along: Any = None,
    fixed: Mapping[str, Any] | pd.DataFrame | None = None,
    priors: Mapping[str, Any] | None = None,
    emulator_variance: bool = True,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
) -> Calibration:
    """The posterior of a simulator's inputs, given observations of its outputs.

    Chains that have not converged run longer. If that is not enough, it warns.

    Parameters
    ----------
    fit : Fit
    observed : dict, Series, array or table
        A value for each observed output, as for `history_match`. Or a table with a row for each of several
        experiments, which share the free inputs. NaN is a value that was not observed.
    sd, discrepancy
        The observations' noise, and the simulator's distance from reality. Each is known, as for
        `history_match`, or learnt: "estimate", a prior on one sd for all the outputs, or a dict by output of
        priors, numbers and "estimate". The discrepancy is a Gaussian process over the fixed inputs that
        differ between experiments, with lengths that are learnt.
    along : dict or array, optional
        Each observed output's place on one curve, such as its time, along which the discrepancy is
        correlated. Without it, each output's discrepancy is independent of the others'.
    fixed : dict or table, optional
        Values of the inputs that are known: each is one value, or one for each experiment.
    priors : dict, optional
        By input, a distribution such as `pm.Normal.dist(5, 1)` or `scipy.stats.norm(5, 1)`, or chances by
        level. Any other input is uniform over its range or levels.
    emulator_variance : bool
        Whether the emulator's own uncertainty adds to the errors.
    draws, chains : int
    seed : int or Generator

    Returns
    -------
    Calibration
    """
    from lightemu.analysis.matching.calibration_model import sample

    table, rng = as_experiments(fit, observed), as_generator(seed)
    require_count("draws", draws)
    require_count("chains", chains)
    known, free = _read_inputs(fit, fixed, priors)
    rows = pd.RangeIndex(1) if table is None else table.index
    held = {name: _setting(name, fit.space[name], value, rows) for name, value in known.items()}
    settings = {name: values for name, values in held.items() if np.ptp(values)}
    experiments = read_experiments(fit, observed, sd, discrepancy, emulator_variance, settings, along)
    target = InputPosterior(experiments, held, free)
    result = Calibration(target, sample(target, draws, chains, rng))
    for doubt in result.doubts:
        warn(doubt)
    return result


def _setting(name: str, kind: Input, value: Any, rows: pd.Index) -> np.ndarray:
    """A known input, encoded, for each experiment."""
    if np.ndim(value) == 0:
        value = [value] * len(rows)
    if np.shape(value) != (len(rows),):
        raise InputError(
            f"fixed has {np.size(value)} values of {name!r} for {len(rows)} row(s) of observations. "
            "Give one value, or one for each row."
        )
    if isinstance(value, pd.Series) and rows.is_unique and set(value.index) == set(rows):
        value = value.loc[rows]
    return kind.encode(pd.Series(value, name=name))


def _read_inputs(fit: Fit, fixed: Any, priors: Any) -> tuple[dict[str, Any], dict[str, InputPrior]]:
    """The fixed values, and a prior for each of the other inputs."""
    fixed, priors = ({} if given is None else given for given in (fixed, priors))
    if (record := as_record(fixed, fit.runs.columns)) is None and has_names(fixed):
        record = dict(tabulate(fixed, fit.runs.columns)[0].items())
    fixed = record
    for option, given in (("fixed", fixed), ("priors", priors)):
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(f"{option} must be a dict by input name.")
        known = [*fit.space, *(fit.runs.constants if option == "fixed" else ())]
        if unknown := [name for name in dict(given) if name not in known]:
            raise InputError(
                f"{option} names {listing(unknown)}, but the inputs that vary are {listing(fit.space, 20)}."
            )
    if both := [name for name in dict(fixed) if name in priors]:
        raise InputError(f"Input {listing(both)} is both fixed and given a prior. Choose one.")
    free = {
        name: read_prior(name, kind, priors.get(name))
        for name, kind in fit.space.items()
        if name not in fixed
    }
    if not free:
        raise InputError("Every input is fixed, so there is nothing to calibrate. Leave one free.")
    return {name: fixed[name] for name in fit.space if name in fixed}, free
