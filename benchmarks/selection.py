"""Term search: speed against R's BMS, the quick setting, and the evidence behind the defaults."""

from functools import partial

import numpy as np
import pandas as pd
from harness import ensemble, run, show, timed
from peers import in_r

import lightemu as le
from lightemu import simulators
from lightemu.inference.search.model_space import MODEL_PRIORS
from lightemu.inputs.basis import Basis
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.terms import resolve_terms

SAME_PRIOR = {"g": "n", "model_prior": "uniform"}
FUNCTIONS = ("borehole", "piston", "otl_circuit", "wing_weight", "friedman", "robot_arm", "hartmann6")


def bms_seconds(X, y, options):
    return in_r(
        "BMS", f"bms(data.frame(y, H), g='UIP', mprior='uniform', user.int=FALSE, nmodel=10, {options})", X, y
    )[0]


def quadratic_columns(X):
    """A quadratic's columns as free inputs, since BMS knows no marginality."""
    runs = prepare_runs(X, np.arange(len(X), dtype=float))
    return Basis(runs.space, resolve_terms("quadratic", runs.space)).design(runs.x)[:, 1:]


def search(X, Y, terms="linear", **options):
    return le.select_terms(le.Lightweight(terms), X, Y, seed=0, **options)


def mc3():
    relief = le.latin_hypercube(simulators.relief.space, 64, seed=0)
    rows = []
    for X, Y in [(relief, simulators.relief(relief)), ensemble("diamond")[:2]]:
        H, y = quadratic_columns(X)[:, :100], Y.to_numpy()[:, -1]
        peer = 50_000 / bms_seconds(H, y, "burn=0, iter=50000, mcmc='bd'")
        cases = {
            "as BMS": (H, y, "linear", SAME_PRIOR),
            f"{Y.shape[1]} outputs, default priors": (X, Y, "quadratic", {}),
        }
        for name, (inputs, outputs, terms, options) in cases.items():
            work = partial(search, inputs, outputs, terms, iterations=1_000_000, chains=1, **options)
            rate = 1_500_000 / timed(work, repeats=1)[0]  # with the warm-up
            size = "{} x {}".format(*H.shape)
            rows.append({"size": size, "case": name, "per second": rate, "BMS": peer, "ratio": rate / peer})
    show("MC3 iterations, over the whole call", rows)


def enumeration():
    X, Y = ensemble("diamond")[:2]
    H, y = quadratic_columns(X)[:, :20], Y.to_numpy()[:, -1]
    peer = bms_seconds(H, y, "mcmc='enumerate'")
    cases = {
        "as BMS": (y, SAME_PRIOR),
        "1 output, default priors": (y, {}),
        "5 outputs, default priors": (Y, {}),
    }
    rows = []
    for name, (outputs, options) in cases.items():
        seconds = timed(partial(search, H, outputs, method="enumerate", **options), repeats=1)[0]
        rows.append({"case": name, "seconds": seconds, "BMS": peer, "ratio": peer / seconds})
    show("Enumerating 2^20 models", rows)


def quick():
    rng = np.random.default_rng(0)
    cases = {name: ensemble(name)[:2] for name in ("diamond", "jules")}
    for runs, inputs, outputs in [(2000, 13, 5), (2000, 32, 14), (120, 13, 2000)]:
        X = rng.random((runs, inputs))
        cases[f"made up {len(cases)}"] = X, np.sin(X @ rng.normal(0, 1 / np.sqrt(inputs), (inputs, outputs)))
    rows = []
    for name, (X, Y) in cases.items():
        fit = partial(le.AveragedPolynomial(quick=True).fit, X, Y, seed=0)
        size = "{} x {} x {}".format(*X.shape, Y.shape[1])
        both = timed(lambda fit=fit, X=X: fit().predict(X[:25]).mean)[0]
        rows.append({"data": name, "size": size, "fit": timed(fit)[0], "with a prediction": both})
    show("The quick setting, in seconds", rows)


def splits():
    """Fresh runs of test functions, and five folds of each ensemble's training rows."""
    for name in (*FUNCTIONS, "relief", "environmental"):
        function, parts = getattr(simulators, name), []
        for seed, runs_per_input in enumerate([4, 4, 10, 10]):
            X = function.random_inputs(runs_per_input * len(function.space), seed=seed)
            new = function.random_inputs(300, seed=100 + seed)
            parts.append((X, function(X), new, function(new)))
        yield name, parts
    for name in ("diamond", "al5083", "sicopolis", "jules"):
        X, Y = ensemble(name)[:2]
        folds = [np.arange(len(X)) % 5 == fold for fold in range(5)]
        yield name, [(X[~held], Y[~held], X[held], Y[held]) for held in folds]


def compare(title, emulators, several_outputs=False):
    errors, coverages = {}, {}
    for name, parts in splits():
        if several_outputs and parts[0][1].shape[1] == 1:
            continue
        for label, emulator in emulators.items():
            found = []
            for X, Y, new, truth in parts:
                fit = emulator.fit(X, Y, seed=0)
                prediction, varying = fit.predict(new), fit.runs.varying
                lower, upper = prediction.interval(0.95)
                misses = ((prediction.mean - truth) / fit.runs.spread).loc[:, varying].to_numpy()
                covered = ((lower <= truth) & (truth <= upper)).loc[:, varying].to_numpy()
                found.append((np.log(np.mean(misses**2)) / 2, covered.mean()))
            log_error, coverages[name, label] = np.mean(found, axis=0)
            errors[name, label] = np.exp(log_error)
    table = pd.Series(errors).unstack(sort=False)
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    table.loc["coverage"] = pd.Series(coverages).unstack(sort=False).mean()
    show(title, table.reset_index().to_dict("records"))


def model_priors():
    emulators = {name: le.AveragedPolynomial(model_prior=name, quick=True) for name in MODEL_PRIORS}
    compare("Error over the output's sd, by model prior", emulators)


def directions():
    emulators = {
        str(most): le.AveragedPolynomial(directions=most, quick=True) for most in (1, 3, 8, "leading")
    }
    compare("Error over the output's sd, by directions scored", emulators, several_outputs=True)


if __name__ == "__main__":
    run(mc3, enumeration, quick, model_priors, directions)
