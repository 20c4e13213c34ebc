"""The jobs of `cases.py` as peers do them. Each function takes a study and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from made_up import Study
from peers import (
    in_r,
    libkriging_gp,
    openturns_design,
    salib_indices,
    sklearn_gp,
    sklearn_gps,
    sklearn_predict,
)

type Work = Callable[[], Any]


class Elsewhere(NamedTuple):
    """Work that was timed in another process."""

    seconds: float
    ess: float | None = None


def _arrays(s: Study) -> tuple[np.ndarray, np.ndarray]:
    return s.X.to_numpy(), s.Y.to_numpy()


def gps(s: Study) -> Work:
    return partial(sklearn_gps, *_arrays(s))


def gp(s: Study) -> Work:
    return partial(sklearn_gp, *_arrays(s))


def krigings(s: Study) -> Work:
    x, y = _arrays(s)
    return lambda: [libkriging_gp(x, column) for column in y.T]


def component_gps(s: Study) -> Work:
    from sklearn.decomposition import PCA

    x, y = _arrays(s)
    return lambda: sklearn_gps(x, PCA(0.999).fit_transform(y))


def ridges(s: Study) -> Work:
    from sklearn.linear_model import BayesianRidge

    x, y = _arrays(s)
    return lambda: [BayesianRidge().fit(x, column) for column in y.T]


def predicting(fitting: Callable[[Study], Work]) -> Callable[[Study], Work]:
    return lambda s: partial(sklearn_predict, fitting(s)(), s.new.to_numpy())


def gp_moments(s: Study) -> Work:
    return partial(gp(s)().predict, s.new.to_numpy(), return_std=True)


def gp_mean(s: Study) -> Work:
    return partial(gp(s)().predict, s.new.to_numpy())


def gp_draws(s: Study) -> Work:
    return partial(gp(s)().sample_y, s.test[0].to_numpy(), 100)


def dependence(features: Callable[[Study], list[list[int]]], points: int) -> Callable[[Study], Work]:
    def prepare(s: Study) -> Work:
        from sklearn.inspection import partial_dependence

        one = partial(partial_dependence, gp(s)(), s.X.to_numpy(), grid_resolution=points)
        return lambda: [one(each) for each in features(s)]

    return prepare


def salib(s: Study) -> Work:
    models = gps(s)()
    return lambda: [salib_indices(s.space, model.predict) for model in models]


def mcmcpack(call: str, outputs: Callable[[Study], pd.DataFrame]) -> Callable[[Study], Work]:
    def work(s: Study) -> Elsewhere:
        import arviz as az

        done = [in_r("MCMCpack", call, s.X.to_numpy() - 0.5, y) for y in outputs(s).to_numpy().T]
        # ArviZ counts every draw of a chain that never moves.
        ess = min(min(az.ess(column[None]), len(set(column))) for _, draws in done for column in draws.T)
        return Elsewhere(sum(seconds for seconds, _ in done), float(ess))

    return lambda s: partial(work, s)


def bms(s: Study) -> Work:
    from sklearn.preprocessing import PolynomialFeatures

    H = PolynomialFeatures(2, include_bias=False).fit_transform(s.X.to_numpy() - 0.5)
    call = "bms(data.frame(y, H), user.int = FALSE, burn = 10000, iter = 20000)"
    return lambda: Elsewhere(sum(in_r("BMS", call, H, y)[0] for y in s.Y.to_numpy().T))


GPS, GP = "scikit-learn, a GP for each output", "scikit-learn, one kernel"
RIDGES, COMPONENTS = "BayesianRidge for each output", "scikit-learn, PCA and GPs"

# By case, then by peer.
PEERS: dict[str, dict[str, Callable[[Study], Work]]] = {
    "read_table": {"pandas.read_csv": lambda s: partial(pd.read_csv, s.points_file())},
    "latin_hypercube": {"OpenTURNS": lambda s: partial(openturns_design, s.runs, s.inputs, 50_000)},
    "fit": {GPS: gps},
    "GaussianProcess": {GP: gp, "libKriging": krigings},
    "separate kernels": {GPS: gps, "libKriging": krigings},
    "PrincipalComponentGP": {COMPONENTS: component_gps},
    "Lightweight": {RIDGES: ridges},
    "select_terms": {"BMS for each output": bms},
    "Tobit": {"MCMCtobit": mcmcpack("MCMCtobit(y ~ H)", lambda s: s.censored)},
    "GeneralizedLinear": {"MCMCpoisson": mcmcpack("MCMCpoisson(y ~ H)", lambda s: s.counts)},
    "sample Lightweight": {"MCMCregress": mcmcpack("MCMCregress(y ~ H)", lambda s: s.Y)},
    "mean": {GP: gp_mean},
    "mean and sd": {GP: gp_moments},
    "predict fit": {GPS: predicting(gps)},
    "predict Lightweight": {RIDGES: predicting(ridges)},
    "joint draws": {GP: gp_draws},
    "sobol": {"SALib on a GP for each output": salib},
    "main_effects": {"partial_dependence": dependence(lambda s: [[i] for i in range(s.inputs)], 21)},
    "joint_effect": {"partial_dependence": dependence(lambda s: [[0, 1]], 15)},
}
