"""What `everything.py` times: one row for each public function and command."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from made_up import Study

import lightemu as le

type Work = Callable[[], Any]

AXES = {"r": "runs", "i": "inputs", "o": "outputs", "p": "points"}


@dataclass(frozen=True)
class Case:
    """`prepare` returns the call to time. It gets a study, then the result of the case that it `needs`."""

    name: str
    axes: str  # the initials of the sizes that are made ten times larger
    prepare: Callable[..., Work]
    needs: str | None = None
    peer: str | None = None  # a case that does the same job


def fitting(name: str, emulator: Callable[[], Any], peer: str | None = None) -> Case:
    return Case(name, "rio", lambda s: partial(emulator().fit, s.X, s.Y, seed=0), peer=peer)


def predicting(needs: str, axes: str = "rop") -> Case:
    return Case(f"predict {needs}", axes, lambda s, fit: lambda: fit.predict(s.new).to_frame(), needs)


def analysing(name: str, axes: str, arguments: Callable[[Study], tuple[Any, ...]] = lambda s: ()) -> Case:
    return Case(name, axes, lambda s, fit: partial(getattr(le, name), fit, *arguments(s)), "fit")


def command(name: str, axes: str, words: Callable[[Study], list[str]], needs: str | None = None) -> Case:
    def prepare(study: Study, *_: Any) -> Work:
        from lightemu.cli import main

        argv = [name, *words(study)]

        def work() -> None:
            if main(argv):
                raise RuntimeError("the command failed")

        return work

    return Case(f"lightemu {name}", axes, prepare, needs)


def _moments(s: Study, fit: Any) -> Work:
    return lambda: ((found := fit.predict(s.new)).mean, found.sd)


def _scores(s: Study, fit: Any) -> Work:
    y = s(s.new)
    return lambda: ((found := fit.predict(s.new)).cdf(y), found.logpdf(y), found.combine({"sum": 1}).sd)


def _step(make: Callable[..., Any], s: Study) -> Work:
    import pymc as pm

    design, y = np.c_[np.ones(s.runs), s.X], s.censored["y0"].to_numpy()

    def work() -> Any:
        with pm.Model():
            variables = [pm.Flat("B", shape=(s.inputs + 1, 1)), pm.HalfFlat("sigma", shape=1)]
            options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
            return pm.sample(1000, tune=0, chains=1, step=make(variables, design, y), **options)

    return work


def _emulator_term(s: Study, fit: Any) -> Work:
    import pymc as pm

    def work() -> Any:
        with pm.Model() as model:
            term = le.emulator_term(fit, dict(s.X.iloc[0]) | {"x0": pm.Uniform("x0")})
            pm.Normal("y", term.mean, term.sd, observed=list(s.observed.values()))
        return model.compile_dlogp(mode="FAST_COMPILE")({"x0_interval__": 0.0})

    return work


def _sklearn_fit(s: Study) -> Work:
    from peers import sklearn_gps

    return partial(sklearn_gps, s.X.to_numpy(), s.Y.to_numpy())


def _sklearn_predict(s: Study) -> Work:
    from peers import sklearn_predict

    return partial(sklearn_predict, _sklearn_fit(s)(), s.new.to_numpy())


def _sklearn_mean(s: Study) -> Work:
    models = _sklearn_fit(s)()
    return lambda: [model.predict(s.new.to_numpy()) for model in models]


def _salib(s: Study) -> Work:
    from sensitivity import _salib

    models = _sklearn_fit(s)()
    return lambda: [_salib(s.space, model.predict) for model in models]


def _openturns(s: Study) -> Work:
    from designs import annealed

    return partial(annealed, s.runs, s.inputs, 1 - 20 / 50_000, 50_000)


PEERS = [
    Case("scikit-learn fit", "", _sklearn_fit),
    Case("scikit-learn mean and sd", "p", _sklearn_predict),
    Case("scikit-learn mean", "p", _sklearn_mean),
    Case("SALib on scikit-learn", "", _salib),
    Case("OpenTURNS", "", _openturns),
    Case("pandas.read_csv", "p", lambda s: partial(pd.read_csv, s.points_file())),
]

GP, SAMPLED = "GaussianProcess", "sample GaussianProcess"
CASES = [
    Case("read_table", "ip", lambda s: partial(le.read_table, s.points_file()), peer="pandas.read_csv"),
    Case("read_space", "", lambda s: partial(le.read_space, s.space_file())),
    Case("runs_needed", "", lambda s: partial(le.runs_needed, s.space)),
    Case(
        "latin_hypercube", "ri", lambda s: partial(le.latin_hypercube, s.space, s.runs, 0), peer="OpenTURNS"
    ),
    Case("extend_design", "ri", lambda s: partial(le.extend_design, s.space, s.X, s.runs, 0)),
    Case("run_simulator", "r", lambda s: partial(le.run_simulator, lambda inputs: sum(inputs.values()), s.X)),
    Case("conjugate_posterior", "rio", lambda s: partial(le.conjugate_posterior, s.X.values, s.Y.values)),
    Case("fit", "rio", lambda s: partial(le.fit, s.X, s.Y), peer="scikit-learn fit"),
    fitting(GP, lambda: le.GaussianProcess(), "scikit-learn fit"),
    fitting("Lightweight", lambda: le.Lightweight("linear")),
    fitting("TimeInputGP", lambda: le.TimeInputGP()),
    fitting("PrincipalComponentGP", lambda: le.PrincipalComponentGP()),
    fitting("AveragedPolynomial", lambda: le.AveragedPolynomial()),
    Case("Tobit", "ro", lambda s: partial(le.Tobit("linear").fit, s.X, s.censored, seed=0)),
    Case(
        "GeneralizedLinear",
        "ro",
        lambda s: partial(le.GeneralizedLinear("linear").fit, s.X, np.exp(2 + s.Y / 2).round(), seed=0),
    ),
    Case("FieldEmulator", "ro", lambda s: partial(le.FieldEmulator().fit, s.X, s.field(s.X), seed=0)),
    Case("select_terms", "ro", lambda s: partial(le.select_terms, le.Lightweight(), s.X, s.Y, seed=0)),
    Case("SklearnRegressor", "", lambda s: lambda: le.SklearnRegressor().fit(s.X, s.Y).predict(s.new)),
    Case(SAMPLED, "ro", lambda s, fit: partial(fit.sample, seed=0), GP),
    Case("sample Lightweight", "o", lambda s, fit: partial(fit.sample, seed=0), "Lightweight"),
    Case(
        "ConjugateStep",
        "",
        partial(_step, lambda v, H, y: le.ConjugateStep(v, le.conjugate_posterior(H, y[:, None]))),
    ),
    Case("ChibStep", "", partial(_step, lambda v, H, y: le.ChibStep(v, H, y))),
    Case("mean", "rp", lambda s, fit: lambda: fit.predict(s.new).mean, GP, "scikit-learn mean"),
    Case("mean and sd", "rp", _moments, GP, "scikit-learn mean and sd"),
    Case("cdf, logpdf and combine", "p", _scores, "fit"),
    Case("joint draws", "op", lambda s, fit: partial(fit.predict(s.test[0]).sample, 100, 0), "fit"),
    predicting("fit", "riop"),
    *map(predicting, [SAMPLED, "AveragedPolynomial"]),
    *(
        predicting(name, "op")
        for name in ["Lightweight", "TimeInputGP", "PrincipalComponentGP", "Tobit", "GeneralizedLinear"]
    ),
    Case(
        "predict FieldEmulator",
        "op",
        lambda s, fit: lambda: fit.predict(s.test[0]).to_dataset(),
        "FieldEmulator",
    ),
    Case("coefficients", "o", lambda s, fit: fit.coefficients, "AveragedPolynomial"),
    Case("save", "ro", lambda s, fit: partial(fit.save, s.path("copy.nc")), "fit"),
    Case("load", "ro", lambda s, _: partial(s.load, "fit"), "fit"),
    analysing("validate", "rop", lambda s: s.test),
    analysing("cross_validate", "ro"),
    Case("compare", "p", lambda s, fit: partial(le.compare, {"a": fit, "b": fit}, *s.test), "fit"),
    analysing("next_runs", "rio", lambda s: (10, 0)),
    Case("sobol", "rio", lambda s, fit: partial(le.sobol, fit), "fit", "SALib on scikit-learn"),
    Case("compare_sobol", "", lambda s, fit: partial(le.compare_sobol, {"a": fit, "b": fit}), GP),
    analysing("main_effects", "rio"),
    analysing("joint_effect", "ro", lambda s: ("x0", "x1")),
    analysing("interaction", "", lambda s: ("x0", "x1")),
    analysing("uncertainty", "rio"),
    analysing("history_match", "rio", lambda s: (s.observed, 0.1)),
    analysing("calibrate", "ro", lambda s: (s.observed, 0.1)),
    Case("emulator_term", "", _emulator_term, "fit"),
    Case(
        "plot", "o", lambda s, fit: lambda: le.plot(le.validate(fit, *s.test)).savefig(s.path("plot.png")), GP
    ),
    analysing("write_report", "io", lambda s: (s.path("report.html"), *s.test)),
    command("demo", "", lambda s: ["--report", s.path("demo.html")]),
    command("design", "r", lambda s: [s.space_file(), "-n", str(s.runs)]),
    command("fit", "o", lambda s: [s.runs_file(), "--outputs", "y*"]),
    command("predict", "op", lambda s: [s.path("fit.nc"), s.points_file()], "fit"),
    command("sensitivity", "o", lambda s: [s.path("fit.nc")], "fit"),
]
BY_NAME = {case.name: case for case in (*CASES, *PEERS)}
