"""What `everything.py` times: one row for each public function and command."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from made_up import Study
from peer_cases import Work

import lightemu as le

AXES = {"r": "runs", "i": "inputs", "o": "outputs", "p": "points"}


@dataclass(frozen=True)
class Case:
    """`prepare` returns the call to time. It gets a study, then the result of the case that it `needs`."""

    name: str
    axes: str  # the initials of the sizes that the job depends on
    prepare: Callable[..., Work]
    needs: str | None = None


def fitting(name: str, emulator: Callable[[], Any], outputs: Callable[[Study], Any] = lambda s: s.Y) -> Case:
    return Case(name, "rio", lambda s: partial(emulator().fit, s.X, outputs(s), seed=0))


def predicting(needs: str) -> Case:
    return Case(f"predict {needs}", "riop", lambda s, fit: lambda: fit.predict(s.new).to_frame(), needs)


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


def _kernel_step(variables: list[Any], design: np.ndarray, y: np.ndarray) -> Any:
    """On a regression's own density, in B and log sigma."""

    def log_density(theta: np.ndarray) -> tuple[float, np.ndarray]:
        sd = np.exp(theta[-1])
        scores = (y - design @ theta[:-1]) / sd
        value = (1 - len(y)) * theta[-1] - scores @ scores / 2
        return value, np.append(scores @ design / sd, 1 - len(y) + scores @ scores)

    return le.KernelStep(variables, log_density, np.eye(design.shape[1] + 1) / len(y))


def _plume(s: Study) -> Work:
    plume = le.simulators.plume
    X, coordinates = (
        plume.random_inputs(s.runs, 1),
        le.WindPolar(("release_x", "release_y"), "wind_direction"),
    )
    return partial(le.FieldEmulator(coordinates).fit, X, plume(X), space=plume.space, seed=0)


def _simulated(name: str) -> list[Case]:
    """Analyses that take another way for laws with no closed form."""
    outputs = {"Tobit": Study.censor, "GeneralizedLinear": Study.count}[name]
    return [
        Case(
            f"validate {name}",
            "riop",
            lambda s, fit: partial(le.validate, fit, s.test[0], outputs(s, s.test[1])),
            name,
        ),
        Case(f"sobol {name}", "rio", lambda s, fit: partial(le.sobol, fit), name),
    ]


GP, SAMPLED = "GaussianProcess", "sample GaussianProcess"
TABLE_FITS = ["fit", SAMPLED, "Lightweight", "AveragedPolynomial", "TimeInputGP", "PrincipalComponentGP"]
_ALL = [
    Case("read_table", "ip", lambda s: partial(le.read_table, s.points_file())),
    Case("read_space", "i", lambda s: partial(le.read_space, s.space_file())),
    Case("Space.from_data", "ri", lambda s: partial(le.Space.from_data, s.X)),
    Case("runs_needed", "i", lambda s: partial(le.runs_needed, s.space)),
    Case("latin_hypercube", "ri", lambda s: partial(le.latin_hypercube, s.space, s.runs, 0)),
    Case("extend_design", "ri", lambda s: partial(le.extend_design, s.space, s.X, s.runs, 0)),
    Case("run_simulator", "rio", lambda s: partial(le.run_simulator, lambda x: [x["x0"]] * s.outputs, s.X)),
    Case("conjugate_posterior", "rio", lambda s: partial(le.conjugate_posterior, s.X.values, s.Y.values)),
    Case("fit", "rio", lambda s: partial(le.fit, s.X, s.Y)),
    fitting(GP, lambda: le.GaussianProcess()),
    fitting("separate kernels", lambda: le.GaussianProcess(covariance="separate")),
    fitting("Lightweight", lambda: le.Lightweight("linear")),
    fitting("TimeInputGP", lambda: le.TimeInputGP(trend="constant")),
    fitting("PrincipalComponentGP", lambda: le.PrincipalComponentGP()),
    fitting("AveragedPolynomial", lambda: le.AveragedPolynomial()),
    fitting("Tobit", lambda: le.Tobit("linear"), lambda s: s.censored),
    fitting("GeneralizedLinear", lambda: le.GeneralizedLinear("linear"), lambda s: s.counts),
    fitting("FieldEmulator", lambda: le.FieldEmulator(), lambda s: s.field(s.X)),
    Case("FieldEmulator with WindPolar", "r", _plume),
    Case("select_terms", "rio", lambda s: partial(le.select_terms, le.Lightweight(), s.X, s.Y, seed=0)),
    Case("select_terms Tobit", "r", lambda s: partial(le.select_terms, le.Tobit(), s.X, s.censored, seed=0)),
    Case("SklearnRegressor", "riop", lambda s: lambda: le.SklearnRegressor().fit(s.X, s.Y).predict(s.new)),
    Case(SAMPLED, "rio", lambda s, fit: partial(fit.sample, seed=0), GP),
    Case("sample Lightweight", "rio", lambda s, fit: partial(fit.sample, seed=0), "Lightweight"),
    Case(
        "ConjugateStep",
        "ri",
        partial(_step, lambda v, H, y: le.ConjugateStep(v, le.conjugate_posterior(H, y[:, None]))),
    ),
    Case("KernelStep", "ri", partial(_step, _kernel_step)),
    Case("ChibStep", "ri", partial(_step, lambda v, H, y: le.ChibStep(v, H, y))),
    Case("mean", "riop", lambda s, fit: lambda: fit.predict(s.new).mean, GP),
    Case("mean and sd", "riop", _moments, GP),
    Case("cdf, logpdf and combine", "riop", _scores, "fit"),
    Case("joint draws", "riop", lambda s, fit: partial(fit.predict(s.test[0]).sample, 100, 0), GP),
    *map(predicting, [*TABLE_FITS, "Tobit", "GeneralizedLinear"]),
    Case(
        "predict FieldEmulator",
        "riop",
        lambda s, fit: lambda: fit.predict(s.test[0]).to_dataset(),
        "FieldEmulator",
    ),
    Case("coefficients", "rio", lambda s, fit: fit.coefficients, "AveragedPolynomial"),
    Case("save", "rio", lambda s, fit: partial(fit.save, s.path("copy.nc")), "fit"),
    Case("load", "rio", lambda s, _: partial(s.load, "fit"), "fit"),
    analysing("validate", "riop", lambda s: s.test),
    Case("cross_validate", "rio", lambda s, fit: partial(le.cross_validate, fit), GP),
    Case("compare", "riop", lambda s, fit: partial(le.compare, {"a": fit, "b": fit}, *s.test), "fit"),
    analysing("next_runs", "rio", lambda s: (10, 0)),
    analysing("sobol", "rio"),
    Case("compare_sobol", "rio", lambda s, fit: partial(le.compare_sobol, {"a": fit, "b": fit}), GP),
    Case("main_effects", "rio", lambda s, fit: partial(le.main_effects, fit), GP),
    Case("joint_effect", "rio", lambda s, fit: partial(le.joint_effect, fit, "x0", "x1"), GP),
    analysing("interaction", "rio", lambda s: ("x0", "x1")),
    analysing("uncertainty", "rio"),
    *_simulated("Tobit"),
    *_simulated("GeneralizedLinear"),
    analysing("history_match", "rio", lambda s: (s.observed, 0.1)),
    analysing("calibrate", "rio", lambda s: (s.observed, 0.1)),
    Case("emulator_term", "rio", _emulator_term, "fit"),
    Case(
        "plot",
        "op",
        lambda s, fit: lambda: le.plot(le.validate(fit, *s.test)).savefig(s.path("plot.png")),
        GP,
    ),
    analysing("write_report", "riop", lambda s: (s.path("report.html"), *s.test)),
    command("demo", "", lambda s: ["--report", s.path("demo.html")]),
    command("design", "ri", lambda s: [s.space_file(), "-n", str(s.runs)]),
    command("fit", "rio", lambda s: [s.runs_file(), "--outputs", "y*"]),
    command("predict", "riop", lambda s: [s.path("fit.nc"), s.points_file()], "fit"),
    command("sensitivity", "rio", lambda s: [s.path("fit.nc")], "fit"),
]
CASES = {case.name: case for case in _ALL}
