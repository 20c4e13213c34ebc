import io
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import textbook
from scipy import special, stats

import lightemu as le
from lightemu.cli import main
from lightemu.inputs.preparation import prepare_runs
from lightemu.predictive.mixture import Mixture
from lightemu.predictive.predictive import Predictive
from lightemu.sensitivity.draws import draw_count
from lightemu.simulators import borehole, ishigami, sobol_g

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.DataWarning")


def design(space, count):
    unit, levels = stats.qmc.Halton(len(space), seed=0).random(count), space.level_counts
    return space.decode(np.where(levels > 0, np.floor(unit * levels), unit))


SPACE = le.Space(
    {"a": le.Continuous(0, 2), "c": le.Categorical(list("pqrs")), "b": le.Continuous(1, 9, log=True)}
)
CHANCES = [0.1, 0.2, 0.3, 0.4]
SKEWED = {"a": stats.beta(2, 3, scale=2), "c": dict(zip("pqrs", CHANCES, strict=True))}
X = design(SPACE, 36)
LEVEL = X["c"].map(dict(zip("pqrs", [0.0, 1.0, 0.4, -0.5], strict=True))).astype(float)
Y = pd.DataFrame(
    {f"t{t}": 5 + np.sin((2 + t) * X["a"]) * (1 + LEVEL) + t * np.log(X["b"]) * X["a"] / 4 for t in (1, 2, 3)}
)
EMULATORS = {
    "quadratic": le.Lightweight("quadratic"),
    "terms": le.Lightweight(["a", "a^3", "a:b:c"]),
    "averaged": le.AveragedPolynomial(quick=True),
    "matern52": le.GaussianProcess(trend="linear"),
    "matern32": le.GaussianProcess("matern32", warp=True, levels="ordinal", covariance="diagonal"),
    "gaussian": le.GaussianProcess("gaussian", levels="multiplicative"),
    "power": le.GaussianProcess("power-exponential", levels={"c": [["p", "q"], ["r", "s"]]}),
    "separate": le.GaussianProcess(covariance="separate"),
    "components": le.PrincipalComponentGP(components=2),
    "time": le.TimeInputGP(trend="linear"),
    "default": le.DefaultEmulator(),
}


@pytest.fixture(scope="module", params=EMULATORS)
def fit(request):
    return EMULATORS[request.param].fit(X, Y, space=SPACE, seed=0)


@pytest.fixture(scope="module")
def gp():
    return le.GaussianProcess().fit(X, Y, space=SPACE)


def rules(count):
    """Gauss rules for SKEWED, in the user's units."""
    (a, a_weights), (b, b_weights) = special.roots_jacobi(count, 2, 1), special.roots_legendre(count)
    nodes = [a + 1, list("pqrs"), 9 ** ((b + 1) / 2)]
    return nodes, [a_weights / a_weights.sum(), np.array(CHANCES), b_weights / 2]


def lattice(nodes, names=tuple(SPACE)):
    return pd.MultiIndex.from_product(nodes, names=names).to_frame(index=False)


def brute_force(values, weights):
    """First, total and second-order indices and the variance, of values on a lattice (its leading axes)."""
    inputs = range(len(weights))

    def average(array, over):
        for axis in over:
            array = np.expand_dims(np.tensordot(weights[axis], array, (0, axis)), axis)
        return array

    def closed(kept):
        effect = average(values, set(inputs) - set(kept)) - average(values, inputs)
        return average(effect**2, kept).reshape(values.shape[len(weights) :])

    whole = closed(inputs)
    first = np.array([closed([i]) for i in inputs]) / whole
    total = 1 - np.array([closed(set(inputs) - {i}) for i in inputs]) / whole
    second = np.array([closed([i, j]) / whole - first[i] - first[j] for i, j in combinations(inputs, 2)])
    return first, total, second, whole


def mean_on(fit, nodes):
    return fit.predict(lattice(nodes, list(fit.space))).mean.to_numpy().reshape(*map(len, nodes), -1)


@dataclass(frozen=True, eq=False)
class Opaque(Predictive):
    """A distribution that the closed forms do not know."""

    inner: Predictive
    width = 6

    def marginals(self, x):
        return self.inner.marginals(x)

    def sample(self, x, draws, rng, places=None):
        return self.inner.sample(x, draws, rng, places)

    def combine(self, weights):
        return Opaque(self.inner.combine(weights))


def opaque(fit):
    copy = replace(fit)
    vars(copy)["predictive"] = Opaque(fit.predictive)
    return copy


def test_indices_equal_brute_force_and_are_ordered_in_every_draw(fit):
    nodes, weights = rules(48)
    s = le.sobol(fit, distribution=SKEWED, draws=50)
    *expected, variance = brute_force(mean_on(fit, nodes), weights)
    np.testing.assert_allclose(np.vstack([s.first, s.total, s.second]), np.vstack(expected), atol=1e-4)
    np.testing.assert_allclose(s.variances, variance, rtol=5e-4)
    for result in (s, s.aggregate()):
        first, total = result.draws("first"), result.draws("total")
        lower, upper = result.interval()
        assert ((lower <= result.first) & (result.first <= upper)).all().all()
        assert s.exact and ((first >= 0) & (first <= total) & (total <= 1)).all()


def test_effects_equal_brute_force(fit):
    (a, c, b), weights = rules(40)
    joint, pure = (effect(fit, "c", "a", SKEWED, points=5) for effect in (le.joint_effect, le.interaction))
    mains = le.main_effects(fit, SKEWED, points=5)
    overall = np.einsum("acbk,a,c,b->k", mean_on(fit, [a, c, b]), *weights)
    expected = np.einsum("acbk,b->cak", mean_on(fit, [np.linspace(0, 2, 5), c, b]), weights[2]) - overall
    np.testing.assert_allclose(joint.mean, expected.reshape(20, 3), atol=1e-4)
    np.testing.assert_allclose(mains["a"].mean, np.tensordot(weights[1], expected, 1), atol=1e-4)
    less = expected - mains["a"].mean.to_numpy() - mains["c"].mean.to_numpy()[:, None]
    np.testing.assert_allclose(pure.mean, less.reshape(20, 3), atol=1e-4)
    np.testing.assert_allclose(mains["b"].mean.index, np.geomspace(1, 9, 5))


@pytest.mark.parametrize("name", ["matern52", "time", "separate", "default"])
def test_intervals_match_those_of_functions_drawn_on_a_lattice(name):
    if name == "default":
        # Heavy tails would make the sd of the draws too noisy to compare.
        # The ends of the ranges are among the runs, since predictions are widened beyond those.
        spanning = X[:20].assign(
            **{
                n: np.interp(X[n][:20], X[n][:20].agg(["min", "max"]), ends)
                for n, ends in (("a", (0, 2)), ("b", (1, 9)))
            }
        )
        model = replace(le.fit(spanning, Y[:20], space=SPACE), df=30.0)
    else:
        options = {"nugget": 0, "trend": "linear"} | ({"covariance": name} if name == "separate" else {})
        model = type(EMULATORS[name])(**options).fit(X[:20], Y[:20], space=SPACE, seed=0)
    a, c, b = np.linspace(0.1, 1.9, 10), list("pqrs"), np.geomspace(1.1, 8, 10)
    on_lattice, weights = {"a": a, "b": b, "c": CHANCES}, [np.full(10, 0.1), CHANCES, np.full(10, 0.1)]
    # Each point twice, so that the nugget's part can be measured.
    drawn = model.predict(pd.concat([lattice([[*a, 2.0], c, b])] * 2)).sample(1500, seed=0)
    one, twin = np.moveaxis(drawn.reshape(-1, 2, 11, 4, 10, 3), 0, -2)
    edge = [
        np.einsum("cbdk,c,b->dk", f[-1] - np.tensordot(weights[0], f[:-1], 1), *weights[1:])
        for f in (one, twin)
    ]
    sd = np.sqrt(np.mean((edge[0] - edge[0].mean(axis=0)) * (edge[1] - edge[1].mean(axis=0)), axis=0))
    np.testing.assert_allclose(le.main_effects(model, on_lattice)["a"].sd.iloc[-1], sd, rtol=0.15)
    if name != "default":
        expected = np.quantile(brute_force(one[:-1], weights)[1], [0.1, 0.9], axis=1)
        found = np.array(
            le.sobol(model, distribution=on_lattice, draws=1500).interval(0.8, "total", widen=False)
        )
        assert (np.abs(found - expected) <= 0.2 * (expected[1] - expected[0]) + 1e-3).all()


@pytest.mark.parametrize(
    "emulator", [le.Lightweight("quadratic"), le.GaussianProcess(), le.DefaultEmulator()]
)
def test_a_product_has_sevenths_and_a_constant_has_none(emulator):
    space = le.Space({name: le.Continuous(0, 1) for name in ("x1", "x2", "x3")})
    x = design(space, 40)
    s = le.sobol(
        emulator.fit(x, pd.DataFrame({"y": x.x1 * x.x2, "flat": 0.1}), space=space, seed=0), draws=100
    )
    np.testing.assert_allclose([s.first["y"], s.total["y"]], np.array([[3, 3, 0], [4, 4, 0]]) / 7, atol=1e-4)
    np.testing.assert_allclose(s.interval(order="total")[1]["y"], [4 / 7, 4 / 7, 0], atol=1e-3)
    assert s.first["flat"].isna().all() and np.isnan(s.unexplained["flat"]) and "'flat'" in repr(s)
    np.testing.assert_allclose(s.aggregate("equal").first.iloc[:, 0], s.first["y"])


def test_indices_approach_the_analytic_values():
    x = design(ishigami.space, 300)
    s = le.sobol(le.GaussianProcess("gaussian").fit(x, ishigami(x), space=ishigami.space), draws=50)
    np.testing.assert_allclose(s.first["y"], [0.3139, 0.4424, 0], atol=0.003)
    np.testing.assert_allclose(s.total["y"], [0.5576, 0.4424, 0.2437], atol=0.003)
    x = design(sobol_g.space, 300)
    s = le.sobol(le.GaussianProcess().fit(x, sobol_g(x), space=sobol_g.space), draws=50)
    np.testing.assert_allclose(s.first["y"], [0.7162, 0.1790, 0.0237, 0.0072, 0, 0, 0, 0], atol=0.015)


def test_sampled_terms_are_unbiased_and_their_error_is_reported():
    """The mean is a constant plus ∑ αᵢ·∏ⱼ c(xⱼ, xᵢⱼ), so its variances are quadratic forms in α."""
    x, r = design(sobol_g.space, 60), np.full(8, np.exp(3))
    y = sobol_g(x).to_numpy()
    rough = replace(
        le.GaussianProcess("matern32", nugget=0.01).fit(x, y, space=sobol_g.space), theta=np.log(r)
    )
    A = textbook.correlation(x, x, r, "matern32") + 0.01 * np.eye(60)
    alpha = np.linalg.solve(A, y - textbook.posterior(np.ones((60, 1)), y, A=A)[0])[:, 0]
    nodes, weights = special.roots_sh_legendre(64)
    factors = [textbook.correlation(x[[name]], pd.DataFrame({name: nodes}), r[:1], "matern32") for name in x]
    squares = np.array([each * weights @ each.T for each in factors])
    means = np.array([np.outer(each @ weights, each @ weights) for each in factors])
    whole = alpha @ (squares.prod(axis=0) - means.prod(axis=0)) @ alpha
    exact = np.einsum("i,kij,j->k", alpha, squares.prod(axis=0) * (1 - means / squares), alpha) / whole

    found = [le.sobol(rough, draws=2, seed=seed) for seed in range(12)]
    totals, error = np.array([s.total for s in found])[..., 0], np.mean([s.error("total") for s in found])
    assert np.abs(totals.mean(axis=0) - exact).max() < 1.5 * error
    assert 0.2 * error < np.sqrt(np.mean((totals - exact) ** 2)) < 2 * error


def test_a_smooth_function_loses_no_digits():
    x = design(borehole.space, 150)
    smooth = le.GaussianProcess("gaussian").fit(x, borehole(x), space=borehole.space)
    points = borehole.random_inputs(20_000, seed=0)
    s, name = le.sobol(smooth, draws=50), "Tu"
    moved = points.assign(**{name: points[name].to_numpy()[::-1]})
    gaps = (smooth.predict(points).mean - smooth.predict(moved).mean).to_numpy()
    assert s.total.loc[name].iloc[0] == pytest.approx((gaps**2).mean() / 2 / s.variances[0], rel=0.15)


def test_groups_and_aggregates(gp):
    s, grouped = le.sobol(gp, draws=20), le.sobol(gp, {"both": ["a", "b"]}, draws=20)
    np.testing.assert_allclose(grouped.first.loc["both"], 1 - s.total.loc["c"], atol=1e-9)
    np.testing.assert_allclose(grouped.total.loc["both"], 1 - s.first.loc["c"], atol=1e-9)
    np.testing.assert_allclose(s.aggregate().total.iloc[:, 0], np.average(s.total, 1, s.variances))
    assert list(le.sobol(gp, {"all": list(SPACE)}, draws=5).to_frame()["value"][:3]) == [1, 1, 1]


def test_units_and_repetition_change_nothing(gp):
    s = le.sobol(gp, draws=20)
    np.testing.assert_array_equal(s.draws(), le.sobol(gp, draws=20).draws())
    for moved in (Y * 1e-8, Y * 1e8, Y + 1e7):
        other = le.sobol(le.GaussianProcess().fit(X, moved, space=SPACE), draws=20)
        np.testing.assert_allclose(other.total, s.total, atol=1e-3)


def test_a_numeric_switch_takes_its_two_values(tmp_path):
    x = X.assign(b=np.where(X["b"] > 3, 0.9, 0.3))
    le.Lightweight("linear").fit(x, (x["a"] + x["b"] / 0.6).rename("y")).save(tmp_path / "fit.nc")
    switched, ranged = le.load(tmp_path / "fit.nc"), np.ptp(x["a"]) ** 2 / 12
    for given, variance in [(None, 1 / 4), ({0.9: 0.1, 0.3: 0.9}, 0.09), (stats.uniform(0.3, 0.6), 1 / 12)]:
        s = le.sobol(switched, distribution={"b": given} if given else None, draws=2)
        assert s.first.loc["b", "y"] == pytest.approx(variance / (variance + ranged))
        assert ("two values of 'b' are equally likely" in s.distribution) == (given is None)
    assert le.main_effects(switched)["b"].mean["y"].to_dict() == pytest.approx({0.3: -0.5, 0.9: 0.5})
    assert len(le.main_effects(switched, {"b": stats.uniform(0.3, 0.6)})["b"].mean) == 21
    match = le.history_match(switched, {"y": 2}, sd=0.1, points=2000)
    tables = [match.inside, match.propose(6, seed=0), le.latin_hypercube(switched.space, 8, seed=0)]
    tables += [le.extend_design(switched.space, x, 36, seed=0)]
    tables += [le.next_runs(le.Lightweight("linear").fit(x, Y), 6, seed=0)]
    assert [set(table["b"]) for table in tables] == [{0.3, 0.9}] * 5


def test_a_declared_range_with_two_values_is_pointed_out():
    switched = le.Lightweight("linear").fit(X.assign(b=np.where(X["b"] > 3, 9, 1)), Y, space=SPACE)
    assert "only two values of 'b'" in le.sobol(switched, draws=2).distribution
    assert "two values" not in le.sobol(switched, distribution={"b": [1, 9]}, draws=2).distribution


def test_the_residual_is_unexplained():
    x = design(le.Space({"u": le.Continuous(0, 1), "v": le.Continuous(0, 1)}), 2000)
    y = np.sqrt(12) * x["u"].to_numpy() + np.random.default_rng(0).standard_normal(2000)
    noisy = le.Lightweight("linear").fit(x, y)
    s = le.sobol(noisy, draws=50)
    assert s.unexplained.iloc[0] == pytest.approx(0.5, abs=0.03)
    assert s.misfit.iloc[0] == pytest.approx(0.5, abs=0.03) and s.interval(widen=False)[0].iloc[0, 0] > 0.99
    assert le.uncertainty(noisy, draws=50).variance.iloc[0] == pytest.approx(2, abs=0.12)


def test_intervals_hold_what_a_quadratic_cannot_fit():
    x = design(ishigami.space, 1000)
    s = le.sobol(le.Lightweight("quadratic").fit(x, ishigami(x), space=ishigami.space), draws=200)
    for order, truth in {"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]}.items():
        for widen in (True, False):
            lower, upper = (end["y"] for end in s.interval(order=order, widen=widen))
            assert ((lower <= truth) & (truth <= upper)).all() == widen


def test_a_small_misfit_widens_the_intervals_in_proportion_to_its_root(gp):
    """Against the scatter of the index of u in u + v, when n random points estimate an error's part in it."""
    rng, share = np.random.default_rng(0), 1e-6
    effects, errors = (
        rng.standard_normal((2, 4000, len(X))),
        rng.normal(0, np.sqrt(2 * share), (4000, len(X))),
    )
    parts = 1 + 2 * (effects * errors).mean(axis=2)
    s = le.sobol(gp, draws=2)
    sure = np.full((4000, *s.values.shape), 0.5)
    s = replace(s, values=sure[0], value_draws=sure, misfit_draws=np.full((4000, 3), share))
    found, expected = (
        np.array(s.interval())[:, 0, 0],
        np.quantile(parts[0] / parts.sum(axis=0), [0.025, 0.975]),
    )
    np.testing.assert_allclose(found - 0.5, expected - 0.5, rtol=0.1)


@pytest.mark.parametrize("repeated", [400, 150])
def test_replicates_tell_noise_from_misfit(repeated):
    """The line and the wave each have variance 1, and the noise has 2."""
    x = design(le.Space({"u": le.Continuous(0, 1), "v": le.Continuous(0, 1)}), 400)
    x = pd.concat([x, *[x[:repeated]] * 5], ignore_index=True)
    line = np.sqrt(12) * x["u"] + np.sqrt(2) * np.random.default_rng(0).standard_normal(len(x))
    y = pd.DataFrame({"line": line, "wave": line + np.sqrt(2) * np.cos(4 * np.pi * x["v"])})
    s = le.sobol(le.Lightweight("linear").fit(x, y), draws=200)
    np.testing.assert_allclose(s.misfit, [0, 0.5], atol=0.07)
    upper = s.interval()[1].loc["v"]
    assert upper["line"] < 0.2 and 0.5 < upper["wave"] < 0.65


def test_the_misfit_follows_the_distribution_to_where_the_runs_are():
    space = le.Space({"u": le.Continuous(0, 1), "v": le.Continuous(0, 1)})
    x = design(space, 40) ** 2
    model = le.GaussianProcess().fit(x, np.sin(9 * x["u"]) + np.sin(9 * x["v"]), space=space)
    dense, sparse = (dict.fromkeys(space, stats.uniform(start, 0.35)) for start in (0, 0.65))
    near, far = (le.sobol(model, distribution=each, draws=50).misfit.iloc[0] for each in (dense, sparse))
    assert near < far / 10


def test_an_effect_over_three_inputs_is_the_function_less_its_mean(gp):
    (a, c, b), weights = rules(40)
    overall = np.einsum("acbk,a,c,b->k", mean_on(gp, [a, c, b]), *weights)
    nodes = [np.linspace(0, 2, 3), c, np.geomspace(1, 9, 3)]
    exact, simulated = (le.joint_effect(one, "a", "c", SKEWED, by="b", points=3) for one in (gp, opaque(gp)))
    np.testing.assert_allclose(exact.mean, mean_on(gp, nodes).reshape(-1, 3) - overall, atol=1e-4)
    np.testing.assert_allclose(simulated.mean, exact.mean, atol=0.01)
    np.testing.assert_allclose(simulated.sd, exact.sd, rtol=0.25)
    assert "'a', 'c' and 'b'" in repr(exact)
    assert len(le.plot(exact, "surface", "t1").axes) == 6
    panel = le.plot(le.joint_effect(gp, "b", "a", by="c", points=3), outputs=["t1", "t2"]).axes[6]
    curve = le.joint_effect(gp, "c", "a", by="b", points=3).mean["t2"].loc["r", 1.0]
    assert panel.get_title() == "c: r"
    np.testing.assert_allclose(panel.lines[1].get_ydata(), curve)


def test_monte_carlo_agrees_with_the_closed_forms():
    known = EMULATORS["quadratic"].fit(X, Y, space=SPACE)
    exact, found = le.sobol(known, distribution=SKEWED), le.sobol(opaque(known), distribution=SKEWED)
    assert not found.exact and 0 < found.errors.max() < 0.01
    assert (np.abs(found.values - exact.values) < 6 * found.errors + 1e-4).all()
    np.testing.assert_allclose(found.interval(0.8, "total"), exact.interval(0.8, "total"), atol=0.1)
    for effect in (le.joint_effect, le.interaction):
        exact, found = (effect(one, "a", "c", points=4) for one in (known, opaque(known)))
        np.testing.assert_allclose(found.mean, exact.mean, atol=0.005)
        np.testing.assert_allclose(found.sd, exact.sd, rtol=0.25)


@pytest.mark.parametrize(
    "emulator", [le.Tobit("quadratic", lower=5), le.Lightweight("quadratic", transform="log")]
)
def test_censored_and_transformed_outputs_equal_brute_force(emulator):
    model = emulator.fit(X, Y[["t3"]].clip(lower=5), space=SPACE, seed=0)
    nodes, weights = rules(40)
    s = le.sobol(model, distribution=SKEWED, draws=40)
    expected = np.vstack(brute_force(mean_on(model, nodes), weights)[:3])
    assert (np.abs(s.values - expected) < 4 * s.errors + 1e-3).all() and s.errors.max() < 0.02
    lower, upper = le.main_effects(model, points=4)["a"].interval()
    assert (lower < upper).all().all() and "Monte Carlo" in repr(s)


@pytest.mark.parametrize("emulator", [le.Tobit("linear", lower=5), le.GaussianProcess(transform="log")])
def test_monte_carlo_indices_have_their_own_r_hat(emulator, monkeypatch):
    """One chain is moved in a way that changes the indices, and then in a way that does not."""
    monkeypatch.setattr("lightemu.sensitivity.indices.converged", lambda fit: fit)
    x = design(le.Space({"u": le.Continuous(0, 1), "v": le.Continuous(0, 1)}), 30)
    y = (20 + x["u"] + x["v"] + 0.05 * np.random.default_rng(0).standard_normal(30)).rename("y")
    full = emulator.fit_prepared(prepare_runs(x, y), np.random.default_rng(0)).sample(200, chains=2, seed=0)

    def r_hat(name, place, change):
        trace = full.trace.copy(deep=True)
        trace["posterior"][name].values[place] *= change
        moved = full.with_draws(trace) if emulator.transform else replace(full, trace=trace)
        s = le.sobol(moved, draws=64)
        assert not s.exact and moved.convergence.r_hat > 1.3
        return s.diagnostics("total")["r_hat"].max()

    assert le.sobol(full, draws=64).diagnostics("total")["r_hat"].max() < 1.1
    if emulator.transform:
        assert r_hat("r", np.s_[0, :, 0], 1e-12) > 1.3
    else:
        assert r_hat("B", np.s_[0, :, 1], 2) > 1.3
        assert r_hat("B", np.s_[0, :, 0], 2) < 1.1


ANALYSES = {
    "sobol": lambda fit: le.sobol(fit).values,
    "effects": lambda fit: le.main_effects(fit, points=3)["a"].mean,
    "uncertainty": lambda fit: le.uncertainty(fit).values,
}


@pytest.fixture(scope="module")
def sampled():
    return le.Tobit("linear", lower=5).fit(X, Y[["t3"]].clip(lower=5), draws=500, chains=2, seed=0)


def apart(fit):
    trace = fit.trace.copy(deep=True)
    trace["posterior"]["B"].values[0, :, 1] += 10
    moved = replace(fit, trace=trace)
    assert moved.convergence.r_hat > 1.8
    return moved


def test_chains_that_disagree_are_sampled_again_once_for_all_analyses(sampled):
    moved = apart(sampled)
    with pytest.warns(le.DataWarning, match=r"R-hat is 1.8.*sample\(1000, chains=2, seed=0\)") as caught:
        found = [analyse(moved) for analyse in ANALYSES.values()]
    assert len(caught) == 1
    for ours, analyse in zip(found, ANALYSES.values(), strict=True):
        np.testing.assert_allclose(ours, analyse(sampled), atol=0.05)


@pytest.mark.parametrize("name", ANALYSES)
def test_chains_that_cannot_be_mended_are_refused(sampled, name, monkeypatch):
    monkeypatch.setattr(type(sampled), "sample", lambda fit, *_, **__: apart(sampled))
    with pytest.raises(le.InputError, match=r"even with 1,000 draws each: R-hat is 1.8"):
        ANALYSES[name](apart(sampled))
    brought = apart(sampled)
    del brought.trace["posterior"].attrs["thinning"]
    with pytest.raises(le.InputError, match=r"R-hat is 1.8.*another sampler"):
        ANALYSES[name](brought)


@pytest.mark.parametrize(
    ("effective", "exact", "simulated"), [(450, 256, 256), (800, 768, 512), (4000, 1024, 512)]
)
def test_the_draws_follow_the_smallest_effective_sample_size(sampled, effective, exact, simulated):
    table = sampled.convergence.table.assign(ess_bulk=5000, ess_tail=effective)
    judged = replace(sampled).remember(convergence=replace(sampled.convergence, table=table))
    assert [draw_count(judged, None, each) for each in (True, False)] == [exact, simulated]


def test_borrowed_correlations_leave_the_draws_of_a_trace_as_they_were():
    full = le.GaussianProcess().fit(X[:20], Y[:20], space=SPACE).sample(draws=64, chains=2, seed=0)
    x, rng = SPACE.encode(X[20:]), np.random.default_rng(0)
    exact, borrowed = (full.predictive.sample(x, 4000, rng, places) for places in (None, rng.random(4000)))
    sd = exact.std(axis=0)
    assert (abs(borrowed.mean(axis=0) - exact.mean(axis=0)) < 0.1 * sd).all()
    np.testing.assert_allclose(borrowed.std(axis=0), sd, rtol=0.12)
    np.testing.assert_allclose(borrowed.sum(axis=1).std(axis=0), exact.sum(axis=1).std(axis=0), rtol=0.12)


def test_a_borrowing_draw_has_its_own_kernels_mean_and_variance():
    predictive = le.GaussianProcess().fit(X[:20], Y[:20], space=SPACE).predictive
    predictives, x = [predictive, predictive.combine(3 * np.eye(Y.shape[1]))], SPACE.encode(X[20:22])
    trace = Mixture(lambda number: predictives[number % 2], np.full(250, 1 / 250), 1, is_trace=True)
    drawn = trace.sample(x, 1000, np.random.default_rng(0), (np.arange(1000) % 250 + 0.5) / 250)
    for first, own in enumerate(each.marginals(x) for each in predictives):
        scores = (drawn[first::2] - own.mean) / own.sd
        np.testing.assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.12)


def test_a_field_is_analysed_at_locations(tmp_path, capsys):
    rng, axis = np.random.default_rng(0), np.linspace(-1, 1, 8)
    x = pd.DataFrame(rng.random((40, 2)), columns=["rain", "idle"])
    level = x["rain"].to_numpy()[:, None, None] - axis[:, None] ** 2 - axis**2
    field = le.FieldEmulator().fit(x, np.maximum(level + 0.05 * rng.standard_normal(level.shape), 0), seed=0)
    with pytest.raises(le.InputError, match="locations"):
        le.sobol(field)
    s = le.sobol(field.at({"middle": {"axis1": 3, "axis2": 4}}), draws=20)
    np.testing.assert_allclose(s.total["middle"], [1, 0], atol=0.02)
    field.save(path := str(tmp_path / "field.nc"))
    (tmp_path / "sites.csv").write_text("axis1,axis2\n3,4\n2,4\n")
    assert main(["sensitivity", path, "--at", str(tmp_path / "sites.csv"), "--output", "-"]) == 0
    totals = pd.read_csv(io.StringIO(capsys.readouterr().out)).query("order == 'total'")
    assert list(totals["output"].unique()) == ["axis1=3, axis2=4", "axis1=2, axis2=4"]
    np.testing.assert_allclose(totals["value"], [1, 0, 1, 0], atol=0.02)
    assert main(["sensitivity", path]) == 2 and "--at" in capsys.readouterr().err


def test_uncertainty_analysis_matches_the_normal_distribution():
    x = design(le.Space({"u": le.Continuous(-5, 5), "v": le.Continuous(-5, 5)}), 30)
    line = le.Lightweight("linear").fit(x, pd.DataFrame({"y": 1 + x["u"] + 2 * x["v"]}))
    found = le.uncertainty(line, {"u": stats.norm(1, 1), "v": stats.binom(2, 0.5)}, draws=50)
    np.testing.assert_allclose([found.mean, found.variance], [[4], [3]], rtol=1e-6)
    table = le.uncertainty(line, {"u": stats.norm(), "v": 0}, threshold=2, draws=50).to_frame()
    np.testing.assert_allclose(table.loc["y", "exceedance"][:3], stats.norm.sf(1), atol=2e-3)
    u = np.random.default_rng(0).standard_normal(500)
    assert le.uncertainty(line, {"u": u, "v": 0}, draws=5).variance["y"] == pytest.approx(u.var())
    tied = pd.DataFrame({"u": u, "v": -u})
    assert le.uncertainty(line, tied, draws=5).variance["y"] == pytest.approx(u.var())
    effect = le.main_effects(line, tied)["v"].mean["y"]
    np.testing.assert_allclose(effect, 2 * (effect.index + u.mean()), atol=0.15)


def test_a_sampled_fit_carries_diagnostics_and_stands_beside_plug_in():
    plug_in = le.GaussianProcess().fit(X, Y[["t1"]], space=SPACE)
    s = le.sobol(plug_in.sample(draws=32, chains=2, seed=0))
    full = s.fit
    assert full.convergence.ok
    nodes, weights = rules(24)
    values = brute_force(mean_on(full, nodes), weights)[0]
    np.testing.assert_allclose(le.sobol(full, distribution=SKEWED, draws=2).first, values, atol=1e-3)
    found = s.diagnostics("total")
    assert (found["r_hat"] < 1.2).all() and (found["mcse"] > 0).all() and "R-hat" in repr(s)
    table = le.compare_sobol({"plug-in": plug_in, "full": s})
    np.testing.assert_allclose(table["total", "plug-in"], table["total", "full"], atol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: le.sobol(f, {"g": ["a", "z"]}), "'z', which is not an input"),
        (lambda f: le.sobol(f, {"g": ["a"], "h": ["a"]}), "in both"),
        (lambda f: le.sobol(f, {"a": ["b"]}), "Rename"),
        (lambda f: le.sobol(f, distribution=X), "independent"),
        (lambda f: le.sobol(f, distribution={"c": {"p": 0.5, "zz": 0.5}}), "levels"),
        (lambda f: le.sobol(f, distribution={"b": stats.norm(3, 1)}), "log-scaled"),
        (lambda f: le.sobol(f, distribution={"a": stats.beta}), "parameters"),
        (lambda f: le.sobol(le.GaussianProcess()), "fitted"),
        (lambda f: le.joint_effect(f, "a", "a"), "Name two"),
        (lambda f: le.joint_effect(f, "a", "b", by="a"), "Name a third"),
        (lambda f: le.uncertainty(f, threshold={"t9": 1}), "no output"),
    ],
)
def test_bad_requests_are_explained(gp, call, message):
    with pytest.raises(le.InputError, match=message):
        call(gp)


def test_the_command_prints_a_summary_and_writes_csv(tmp_path, capsys):
    names = {"a": "<script>", "b": "=1+1"}
    le.fit(X.rename(columns=names), Y).save(path := str(tmp_path / "emulator.nc"))
    assert main(["sensitivity", path, "--output", str(tmp_path / "out.csv")]) == 0
    assert "inclusion" in capsys.readouterr().out
    s, table = le.sobol(le.load(path)), pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(table.query("order == 'total'")["value"], s.total.T.to_numpy().ravel())
    assert "'=1+1" in set(table["input"]) and "<script>" not in s._repr_html_()
    assert main(["sensitivity", path, "--output", "-", "--group", "g", "c", "=1+1"]) == 0
    assert set(pd.read_csv(io.StringIO(capsys.readouterr().out))["input"].dropna()) == {"g", "<script>"}
