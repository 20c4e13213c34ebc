from dataclasses import dataclass

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as scikit
from textbook import SPACE, problem

import lightemu as le
from lightemu.kernels import Additive, Anova, Normal, Parameter, Product, Radial, Ridges, Separable, rates
from lightemu.kernels.kernel import Domain
from lightemu.kernels.levels import exchangeable
from lightemu.kernels.stationary import FAMILIES
from lightemu.kernels.warping import warp

X, OTHER = (
    problem(runs, runs)[0].assign(d=np.resize(list("pqrst"), runs))[["c", "x1", "d", "x2"]]
    for runs in (11, 7)
)
MIXED = le.Space({"c": SPACE["c"], "x1": SPACE["x1"], "d": le.Categorical(list("pqrst")), "x2": SPACE["x2"]})


POINTS, OTHERS = MIXED.encode(X), MIXED.encode(OTHER)
LOWER = np.asfortranarray(np.tril(np.random.default_rng(1).standard_normal((11, 11))))


@dataclass(frozen=True)
class Cauchy(Separable):
    """A user's kernel, with no gradient of its own."""

    @property
    def parameters(self):
        return [rates(self.names), Parameter("tail", self.names, Normal(0, 1, positive=True), [1.0])]

    def along(self, values, axis, x, others):
        return (1 + values["r"][axis] * (x[:, None] - others) ** 2) ** -values["tail"][axis]


COMBINATIONS = [
    *(kind(family) for kind in (Product, Radial, Additive, Anova) for family in FAMILIES),
    Anova("power-exponential", power=1),
    Radial("matern52") + Product("gaussian"),
    Product("matern32", inputs=["x1", "c"]) * Radial("gaussian", inputs=["x2", "d"]),
    (Additive() + Product()) * Cauchy(inputs=["x2"]) + Radial(inputs="c"),
]


def bound(kernel, warp=False):
    return kernel.over(Domain(MIXED, {"c": exchangeable(3), "d": exchangeable(5)}, warp=warp))


def values_of(kernel, theta=None):
    """Positive parameters are the exponentials of θ, which by default is random."""
    sizes = [len(each.labels) for each in kernel.parameters]
    theta = np.random.default_rng(2).standard_normal(sum(sizes)) if theta is None else theta
    parts = zip(kernel.parameters, np.split(theta, np.cumsum(sizes)[:-1]), strict=True)
    return theta, {each.name: np.exp(part) if each.prior.positive else part for each, part in parts}


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_equal_their_formulas_from_flat_to_vanishing(family):
    kernel = bound(Product(family))
    for r in np.exp(np.random.default_rng(0).uniform(-12, 10, (15, 4))):
        expected = textbook.correlation(X, OTHER, r, family)
        assert_allclose(kernel.between({"r": r}, POINTS, OTHERS), expected, rtol=1e-11, atol=1e-70)
        expected = textbook.correlation(X, X, r, family)
        assert_allclose(np.tril(kernel.among({"r": r}, POINTS)), np.tril(expected), rtol=1e-11, atol=1e-70)


@pytest.mark.parametrize(
    ("family", "smoothness"), [("matern32", 1.5), ("matern52", 2.5), ("gaussian", np.inf)]
)
def test_a_radial_kernel_is_scikit_learns_times_the_factors(family, smoothness):
    r = np.array([3.0, 0.4, 0.7, 0.2])
    scales = (r[:2] * (2 if family == "gaussian" else 1)) ** -0.5
    expected = scikit.Matern(scales, nu=smoothness)(X[["x1", "x2"]], OTHER[["x1", "x2"]])
    expected *= textbook.correlation(X[["c", "d"]], OTHER, r[2:])
    assert_allclose(bound(Radial(family)).between({"r": r}, POINTS, OTHERS), expected, rtol=1e-11)


def test_a_radial_power_exponential_follows_its_formula():
    r, columns = np.array([3.0, 0.4]), ["x1", "x2"]
    distances = cdist(X[columns] * r ** (1 / 1.5), OTHER[columns] * r ** (1 / 1.5))
    kernel = bound(Radial("power-exponential", power=1.5, inputs=columns))
    assert_allclose(kernel.between({"r": r}, POINTS, OTHERS), np.exp(-(distances**1.5)), rtol=1e-11)


def test_an_anova_kernel_follows_its_formula():
    r, shares, columns = np.array([3.0, 0.4]), np.array([0.2, 0.9]), ["x1", "x2"]
    each = [textbook.correlation(X[[name]], OTHER, [rate]) for name, rate in zip(columns, r, strict=True)]
    values = {"r": r, "share": np.log(shares / (1 - shares))}
    found = bound(Anova(inputs=columns)).between(values, POINTS, OTHERS)
    assert_allclose(found, (0.8 + 0.2 * each[0]) * (0.1 + 0.9 * each[1]), rtol=1e-11)


def test_ridges_are_further_coordinates_of_a_radial_kernel():
    r, direction, columns = np.array([3.0, 0.4]), np.array([2.0, -1.5]), ["x1", "x2"]
    matrix = np.c_[np.diag(np.sqrt(r)), direction / np.sqrt(5)]
    expected = scikit.Matern(nu=2.5)(X[columns] @ matrix, OTHER[columns] @ matrix)
    found = bound(Ridges(count=1, inputs=columns)).between({"r": r, "direction": direction}, POINTS, OTHERS)
    assert_allclose(found, expected, rtol=1e-11)


def test_sums_share_the_variance_and_products_multiply():
    r, weights = np.array([0.5, 3, 1, 7]), np.array([1.0, 2, 3, 4])
    each = np.array([textbook.correlation(X[[name]], OTHER, [rate]) for name, rate in zip(X, r, strict=True)])
    added = np.tensordot(weights / 10, each, 1)
    assert_allclose(bound(Additive()).between({"r": r, "weight": weights}, POINTS, OTHERS), added)
    both = bound(Additive() * Product("gaussian")).between(
        {"r": np.r_[r, 2 * r], "weight": weights}, POINTS, OTHERS
    )
    assert_allclose(both, added * textbook.correlation(X, OTHER, 2 * r, "gaussian"))


@pytest.mark.parametrize("warp", [False, True])
@pytest.mark.parametrize("kernel", [*COMBINATIONS, Ridges(), Ridges("gaussian", count=1)], ids=repr)
def test_gradients_equal_finite_differences(kernel, warp):
    kernel = bound(kernel, warp)
    theta, values = values_of(kernel)

    def total(theta):
        return np.tril(LOWER * kernel.between(values_of(kernel, theta)[1], POINTS, POINTS), -1).sum()

    gradient = kernel.gradient(values, POINTS, LOWER)
    found = np.concatenate([gradient[each.name] for each in kernel.parameters])
    assert_allclose(found, textbook.slopes(total, theta), atol=1e-8)
    matrix = kernel.between(values, POINTS, POINTS)
    assert_allclose(matrix.diagonal(), 1)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12


@pytest.mark.parametrize(
    "kernel", [each for each in COMBINATIONS if each != Radial("power-exponential")], ids=repr
)
def test_the_summands_add_up_to_the_kernel(kernel):
    kernel = bound(kernel, warp=True)
    values = values_of(kernel)[1]
    total = sum(
        each.weight * np.prod([each.along(at, POINTS[:, at], OTHERS[:, at]) for at in range(4)], axis=0)
        for each in kernel.summands(values)
    )
    assert_allclose(total, kernel.between(values, POINTS, OTHERS), atol=1e-8)


RUNS, OUTPUTS = problem(40, noise=0.02)
NEW, TRUTH = problem(200, seed=1, noise=0.02)


@pytest.mark.parametrize(
    "emulator",
    [
        le.GaussianProcess(Radial("matern52") + Product("gaussian")),
        le.GaussianProcess(Additive() + Cauchy(inputs=["x1", "x2", "x3"]) * Product(inputs="c"), "separate"),
        le.PrincipalComponentGP(3, kernel=Radial("matern32"), warp=True),
        le.TimeInputGP(kernel=Radial() + Additive()),
    ],
    ids=["shared", "separate", "components", "time"],
)
@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_a_combination_fits_samples_saves_validates_and_gives_exact_indices(emulator, tmp_path):
    fit = emulator.fit(RUNS, OUTPUTS, space=SPACE)
    assert (
        le.validate(fit, NEW, TRUTH).overall["error"] < 0.35
        and le.cross_validate(fit).overall["error"] < 0.35
    )
    full = fit.sample(5, chains=1, seed=0)
    assert set(fit.parameters) <= set(full.trace["posterior"]) and set(fit.parameters) <= set(
        fit.model.named_vars
    )
    full.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert loaded.emulator == emulator and repr(loaded) == repr(full)
    assert loaded.predict(NEW).sd.equals(full.predict(NEW).sd)

    nodes, weights = np.polynomial.legendre.leggauss(14)
    grid = np.meshgrid(*[(nodes + 1) / 2] * 3, np.arange(3), indexing="ij")
    mean = fit.predict(SPACE.decode(np.reshape(grid, (4, -1)).T)).mean["y2"].to_numpy().reshape(grid[0].shape)
    mass = np.einsum("i,j,k,l->ijkl", *[weights / 2] * 3, np.ones(3) / 3)
    centred = mean - (mass * mean).sum()
    main = (mass * centred).sum(axis=(1, 2, 3)) / (weights / 2)
    indices = le.sobol(fit, draws=20)
    assert indices.exact
    assert indices.first.loc["x1", "y2"] == pytest.approx(
        weights / 2 @ main**2 / (mass * centred**2).sum(), abs=1e-3
    )


def test_the_uncertainty_of_an_effect_is_that_of_joint_draws():
    runs = RUNS[["x1", "x2"]][:12]
    space = le.Space({name: SPACE[name] for name in runs})
    fit = le.GaussianProcess(Radial() + Additive(), nugget=0).fit(
        runs, np.sin(5 * runs.x1 * runs.x2), space=space
    )
    fit = fit.sample(5, chains=1, seed=0).plug_in("median")
    nodes, weights = np.polynomial.legendre.leggauss(16)
    grid = np.reshape(np.meshgrid(np.r_[0, (nodes + 1) / 2], (nodes + 1) / 2, indexing="ij"), (2, -1)).T
    averages = fit.predictive.sample(grid, 20_000, np.random.default_rng(0)).reshape(-1, 17, 16) @ weights / 2
    drawn, effect = averages[:, 0] - averages[:, 1:] @ weights / 2, le.main_effects(fit)["x1"]
    assert effect.sd.iloc[0, 0] == pytest.approx(drawn.std(), rel=0.05)
    assert effect.mean.iloc[0, 0] == pytest.approx(drawn.mean(), abs=0.05 * drawn.std())


def test_a_kernel_that_is_no_sum_of_products_gets_its_indices_by_monte_carlo():
    radial, product = (
        le.GaussianProcess(kind("power-exponential")).fit(RUNS, OUTPUTS) for kind in (Radial, Product)
    )
    indices = le.sobol(radial, draws=20)
    assert not indices.exact
    assert_allclose(indices.total, le.sobol(product, draws=2).total, atol=0.05)


def test_an_additive_kernel_learns_an_additive_function_better_and_has_no_interactions():
    x, new = np.split(np.random.default_rng(0).random((400, 8)), [100])
    additive, product = (
        le.GaussianProcess(kind()).fit(x, np.sin(7 * x).sum(axis=1)) for kind in (Additive, Product)
    )
    errors = [
        le.validate(fit, new, np.sin(7 * new).sum(axis=1)).overall["error"] for fit in (additive, product)
    ]
    assert errors[0] < 0.2 * errors[1]
    assert le.sobol(additive, draws=20).second.to_numpy().max() < 1e-12


def test_a_name_is_short_for_a_product():
    named, built = (
        le.GaussianProcess(kernel, warp=True).fit(RUNS, OUTPUTS)
        for kernel in ("matern32", Product("matern32"))
    )
    assert named.r.equals(built.r) and list(named.r.index) == list(RUNS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Product("rbf"), "choose from"),
        (lambda: Radial(power=3), "power"),
        (lambda: Product(inputs=[]), "list of their names"),
        (lambda: Product() + 1, "joined only to another"),
        (lambda: le.GaussianProcess(Product), "is the class Product"),
        (lambda: le.GaussianProcess(Product(inputs=["x9"]) + Radial()).fit(RUNS, OUTPUTS), "'x9'"),
    ],
)
def test_bad_kernels_are_explained(make, message):
    with pytest.raises(le.InputError, match=message):
        make()


@pytest.mark.parametrize("a", [-8, -0.5, 0, 1.5e-3, 3])
def test_a_warp_is_the_integral_of_its_slope_within_and_beyond_the_range(a):
    def inside(t):
        return np.clip(t - 0.5, -0.5, 0.5)

    x, slopes = np.array([-0.7, 0, 0.3, 0.5, 1, 1.4]), (lambda t: 1, inside)
    for found, factor in zip(warp(x[None], np.array([a], dtype=float)), slopes, strict=True):
        expected = [
            integrate.quad(lambda t, f: f(t) * np.exp(a * inside(t)), 0.5, end, (factor,), epsabs=1e-11)[0]
            for end in x
        ]
        assert_allclose(found[0], expected, atol=1e-8)
