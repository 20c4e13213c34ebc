"""A calibration's PyMC model, and its draws. Importing this imports PyMC."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.gradient import undefined_grad

from lightemu.analysis.matching.differenced import DifferencedOp, encoded
from lightemu.analysis.matching.input_posterior import InputPosterior
from lightemu.analysis.matching.input_priors import OverEnds
from lightemu.analysis.matching.observations import Misfit
from lightemu.inference.mcmc.convergence import assess
from lightemu.inference.mcmc.sampling import run_chains
from lightemu.inference.smc.step import WalkerStep
from lightemu.inputs.kinds import Categorical
from lightemu.numerics.parallel import run_tasks

OBSERVED, DIMENSION = "observed", "output"


def variable_names(target: InputPosterior) -> list[str]:
    """Each unknown's own name, unless it is taken, or xarray or PyMC forbids it."""
    names: list[str] = []
    for name, _ in target.unknowns:
        safe = name.replace("/", "∕").replace("::", "∶∶")
        while safe in ("chain", "draw", OBSERVED, DIMENSION, *names) or safe.endswith("__"):
            safe += "′"
        names.append(safe)
    return names


def declare(target: InputPosterior) -> pm.Model:
    """The priors, and one observed vector, whose multivariate t is worked out beside the graph."""
    seen, priors = target.experiments.observations, [prior for _, prior in target.unknowns]
    levels = [len(each.kind.levels) if isinstance(each.kind, Categorical) else 0 for each in priors]
    counts = np.array(levels + [0] * len(seen.values))
    density = DifferencedOp(partial(_log_density, target), counts, np.arange(len(counts)) >= len(priors))

    def logp(value: Any, parameters: Any, _: Any) -> Any:
        return density(pt.concatenate([parameters, undefined_grad(value)])[None])[0][0, 0]

    with pm.Model(coords={DIMENSION: seen.outputs}, model=None) as model:
        pairs = zip(variable_names(target), priors, strict=True)
        pm.CustomDist(
            OBSERVED,
            pt.stack([encoded(prior.kind, prior.declare(name)) for name, prior in pairs]),
            seen.values,  # only for PyMC to read the length from
            logp=logp,
            random=partial(_draw, target),
            class_name="LightemuObserved",
            signature="(p),(n)->(n)",
            observed=seen.values,
            dims=DIMENSION,
        )
    return model


def _log_density(target: InputPosterior, rows: np.ndarray) -> np.ndarray:
    """Each row is the parameters, then the observed values, which are the same in all."""
    parameters, values = np.hsplit(rows, [len(target.unknowns)])
    parts = [
        Misfit(replace(part.observations, values=values[0]), part.emulator)
        for part in target.misfits(parameters)
    ]
    return np.concatenate([part.log_density for part in parts])


def _draw(
    target: InputPosterior, parameters: np.ndarray, _: Any, rng: np.random.Generator, size: Any
) -> np.ndarray:
    part = next(target.misfits(parameters[None]))
    df, errors = 1 / part.heaviness[0], part.root[0] @ rng.standard_normal(part.sd.shape[1])
    return part.emulator.mean[0] + errors * np.sqrt((df - 2) / rng.chisquare(df))


def sample(target: InputPosterior, draws: int, chains: int, rng: np.random.Generator) -> Any:
    """Each chain is tempered from the prior, which finds the modes, and then goes on in `pm.sample`."""
    model, seeds = declare(target), [(seed,) for seed in rng.integers(2**63, size=chains).tolist()]
    populations = run_tasks(target.approach, seeds, "Finding the posterior")
    # The walkers have coordinates of their own, and undoing PyMC's at each draw would cost more than they do.
    plain = remove_value_transforms(model)
    variables = [plain[variable.name] for variable in model.free_RVs]
    steps = [
        WalkerStep(variables, target.values, target.log_densities, each, model=plain) for each in populations
    ]
    WalkerStep.pool(steps, rng)
    trace = run_chains(
        plain,
        steps,
        draws,
        chains,
        rng,
        starts=[step.start for step in steps],
        pool=WalkerStep.pool,
        diagnose=lambda trace: assess(_labelled(target, trace)),
        discard=True,  # Early draws weigh the modes wrongly, and would hold the chains back.
    )
    stats = trace["sample_stats"].to_dataset()
    del trace["sample_stats"]
    trace["log_likelihood"] = xr.Dataset({OBSERVED: stats["log_likelihood"]})
    return _labelled(target, trace)


def _labelled(target: InputPosterior, trace: Any) -> Any:
    """With the unknowns in order, and the attributes that the diagnostics and the plots read."""
    posterior, names = trace["posterior"].to_dataset(), variable_names(target)
    others = [name for name in posterior if name not in names]
    for name in others:
        posterior[name].attrs["auxiliary"] = 1
    for name, (own, prior) in zip(names, target.unknowns, strict=True):
        posterior[name].attrs["input"] = own
        if isinstance(prior.kind, Categorical):
            posterior[name].attrs["levels"] = list(map(str, prior.kind.levels))
        if isinstance(prior, OverEnds):
            posterior[name].attrs["discrete"] = 1
    trace["posterior"] = posterior[names + others]
    return trace
