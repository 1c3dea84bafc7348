"""shape=: everywhere in range, and no stiffer than it must be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import minimize

import basisfit as bf
from support import public

GRID = np.linspace(0, 1, 2001)
SHAPES = {
    "positive": (1, 0),
    "increasing": (1, 1),
    "decreasing": (-1, 1),
    "convex": (1, 2),
    "concave": (-1, 2),
}


def assert_shape(values, *shapes):
    for sign, order in map(SHAPES.get, shapes):
        assert (sign * np.diff(values, order)).min() >= -1e-13 * max(1, np.abs(values).max())


def wavy(seed, n=80, noise=0.2):
    rng = np.random.default_rng(seed)
    x = np.append([0, 1], rng.uniform(0, 1, n - 2))
    return x, np.sin(9 * x + seed) + rng.normal() * x + rng.normal(0, noise, n), rng


def test_broken_line_pools_its_violators():
    fit = bf.fit(
        'spline(x, degree=1, knots=[1, 2, 3], penalty=0, shape="increasing")', range(5), [1, 3, 2, 4, 5]
    )
    assert_allclose(fit.predict(range(5)), [1, 2.5, 2.5, 4, 5], atol=1e-11)
    assert fit.edf == pytest.approx(4)
    assert fit.loss == pytest.approx(0.25)


@pytest.mark.filterwarnings("ignore:.*minimum-norm", "ignore:the data do not determine")
@pytest.mark.parametrize("seed", range(42))
def test_shapes_hold_on_a_fine_grid(seed):
    shapes = [*([name] for name in SHAPES), ["increasing", "concave"], ["decreasing", "convex", "positive"]][
        seed % 7
    ]
    x, y, rng = wavy(seed, n=[12, 80][seed % 2], noise=[0.3, 1e-3, 0.05][seed % 3])
    options = {"degree": int(rng.choice([1, 2, 3, 3, 5])), "penalty": [None, 0, 1e-5, 10][rng.integers(4)]}
    fit = bf.fit(bf.spline("x", k=16, shape=shapes, **options), x, y)
    assert_shape(fit.predict(GRID), *shapes)
    assert fit.loss == pytest.approx(np.sum((y - fit.predict(x)) ** 2) / 2)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(2))
def test_optimal_against_a_general_solver(shape, seed):
    x, y, rng = wavy(seed)
    w, knots, (sign, order) = rng.uniform(0.5, 2, len(x)), [0.2, 0.45, 0.6, 0.8], SHAPES[shape]
    basis = BSpline(np.r_[[0] * 4, knots, [1] * 4], np.eye(8), 3)
    columns, rows = basis(x) * np.sqrt(w)[:, None], sign * basis(GRID, order) / 10**order
    target = y * np.sqrt(w)
    peer = minimize(
        lambda c: np.sum((columns @ c - target) ** 2) / 2,
        np.zeros(8),
        jac=lambda c: (columns @ c - target) @ columns,
        constraints={"type": "ineq", "fun": lambda c: rows @ c, "jac": lambda c: rows},
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 500},
    )
    fit = bf.fit(bf.spline("x", knots=knots, penalty=0, shape=shape), x, y, weights=w)
    assert fit.loss == pytest.approx(peer.fun, rel=1e-5)
    assert_allclose(fit.predict(GRID), basis(GRID) @ peer.x, atol=2e-3)


def test_a_cubic_that_only_just_rises_is_left_alone():
    """Its B-spline coefficients do not rise, so constraints on those would bend it."""
    fit = bf.fit('spline(x, k=4, penalty=0, shape="increasing")', GRID, (GRID - 0.4) ** 3)
    assert_allclose(fit.predict(GRID), (GRID - 0.4) ** 3, atol=1e-12)


def test_inside_an_additive_model_and_for_each_level():
    x, y, rng = wavy(3, n=300)
    z, g = rng.uniform(0, 1, 300), rng.choice(["p", "q"], 300)
    x[2:4], g[:4] = (0, 1), list("ppqq")
    data = {"x": x, "z": z, "g": g, "y": np.where(g == "p", y, -y) + np.sin(6 * z)}
    for model in 'spline(x, by=g, shape="increasing")', 'g * spline(x, shape="increasing")':
        fit = bf.fit(f"y ~ {model} + spline(z)", data)
        for level in "pq":
            assert_shape(fit.predict({"x": GRID, "z": GRID * 0 + 0.5, "g": [level] * 2001}), "increasing")
        assert np.corrcoef(fit.effect("spline(z)", data), np.sin(6 * z))[0, 1] > 0.9


@pytest.mark.parametrize("model", ["{} * z", "{} * spline(z, k=5)", "spline(x, k=8, by=z, shape='convex')"])
def test_in_a_product(model):
    x, y, rng = wavy(1, n=200)
    z = np.append([1, 2], rng.uniform(1, 2, 198))
    fit = bf.fit(
        "y ~ " + model.format("spline(x, k=8, shape='convex')"), {"x": x, "z": z, "y": y * (z - 1.3)}
    )
    for value in 1, 1.4, 2:
        assert_shape(fit.predict({"x": GRID, "z": GRID * 0 + value}), "convex")


def test_positive_is_said_of_the_curve_with_its_intercept():
    x, y, rng = wavy(0, n=200)
    high = bf.fit('spline(x, shape="positive")', x, y + 10)
    assert_allclose(high.predict(x), bf.fit("spline(x)", x, y + 10).predict(x))
    z, g = rng.normal(size=200), rng.choice(["p", "q"], 200)
    fit = bf.fit('y ~ g + z + spline(x, shape="positive")', {"x": x, "z": z, "g": g, "y": y + z + (g == "q")})
    lowest = [fit.predict({"x": GRID, "z": GRID * 0 + z.mean(), "g": [level] * 2001}).min() for level in "pq"]
    assert 0 <= min(lowest) < 1e-5


@pytest.mark.parametrize("loss", ["squared", "huber", "tukey"])
def test_with_points_and_outliers(loss):
    rng = np.random.default_rng(0)
    x = np.append([0, 1], rng.uniform(0, 1, 148))
    y = np.minimum(2 * x, 1) + rng.normal(0, 0.05, 150) + 5 * (np.arange(150) % 15 == 5)
    options = {"through": [(0, 0), (0.7, 1), (0.9, 1)], "loss": loss}
    fit = bf.fit('spline(x, k=15, shape="increasing")', x, y, **options)
    assert_shape(fit.predict(GRID), "increasing")
    assert_allclose(fit.predict([0, 0.7, 0.8, 0.9]), [0, 1, 1, 1], atol=1e-11)
    assert_allclose(bf.fit(fit.formula, x, y, **options).predict(x), fit.predict(x), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*stopped growing")
def test_thermistor_has_one_inverse_at_every_level():
    path = public("real/thermistor_104gt_measured.csv")
    fit = bf.fit('resistance_kohm ~ spline(temp_c, shape="decreasing")', path)
    high, low = fit.predict(list(fit.facts.ranges["temp_c"]))
    for level in np.geomspace(low, high, 62)[1:-1]:
        ((x, _, _),) = fit.inverse(level)
        assert fit.predict([x]) == pytest.approx(level, rel=1e-8)


@pytest.mark.parametrize(
    ("model", "through", "message"),
    [
        (
            'spline(x, shape=["increasing", "decreasing"])',
            None,
            '"increasing" and "decreasing" .* contradict',
        ),
        ('spline(x, shape=["concave", "convex"])', None, '"convex" and "concave" .* contradict'),
        ('spline(x, period=1, shape="increasing")', None, "period= and shape= contradict"),
        ('spline(x, shape="convex") * poly(x, 2)', None, "cannot be held for every value of poly"),
        ('spline(x, shape="increasing")', [(0.2, 1), (0.8, 0)], r"\(x = 0.8, y = 0\) is increasing in x"),
        ('spline(x, shape="positive")', [(0.5, -1e-3)], r"y = -0.001\) is positive in x"),
        ('spline(x, shape="convex")', [(0, 0), (0.5, 1), (1, 0)], "is convex in x"),
    ],
)
def test_contradictions_are_named(model, through, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, *wavy(0)[:2], through=through)


def test_a_shape_holds_on_exact_steps_that_deny_it():
    from scipy.optimize import isotonic_regression

    x = np.arange(300) / 300
    y = np.floor(5 * x) % 3
    fit = bf.fit('spline(x, shape="increasing")', x, y, noise="independent")
    assert np.diff(fit.predict(np.linspace(0, x[-1], 5000))).min() >= -1e-12
    assert np.sum(fit.residuals(x, y) ** 2) == pytest.approx(
        np.sum((isotonic_regression(y).x - y) ** 2), rel=1e-3
    )
    assert 1 < fit.edf < 6
