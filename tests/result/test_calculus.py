"""Derivatives against differences and mpmath, and integrals against quadrature and closed forms."""

import math

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad

import basisfit as bf
from basisfit.data.jets import Jets
from basisfit.result.calculus.integrals import stretches
from basisfit.result.curve import Curve
from basisfit.result.new_rows import open_new
from models import MODELS, fitted, quietly, table
from support import D, P

STEPS = {"x": 2.0**-17, "z": 2.0**-13, "far": 2.0**-9, "n": 2.0**-14, "t": np.timedelta64(60, "s")}
SMOOTH = [name for name in MODELS if name not in ("constant", "factor", "factors", "slopes")]


def difference(function, new, column):
    step = STEPS[column]
    above, below = (quietly(function, new | {column: new[column] + s}) for s in (step, -step))
    return (above - below) / (2 * (step / np.timedelta64(1, "D") if column == "t" else step))


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_match_differences(name):
    fit, new = fitted(name), table(20, seed=5, reach=-0.05)
    columns = fit.recipe.number_columns
    for column in columns:
        pairs = [(fit.derivative(new, column), difference(fit.predict, new, column))]
        slope = difference(lambda rows: fit.derivative(rows, columns[0]), new, column)
        pairs.append((fit.derivative(new, [columns[0], column]), slope))
        for exact, approximate in pairs:
            np.testing.assert_allclose(exact, approximate, rtol=0, atol=1e-5 * np.abs(exact).max() + 1e-9)


@pytest.mark.parametrize("orders", [(1, 0), (0, 3), (2, 2), (6, 1)])
def test_the_chain_rule_to_high_order(orders):
    data = table() | {"z": table()["z"] - 1999}
    model = (
        "y ~ poly(log(x * z), 2) + I(x^z / 1e9) + sqrt(x / z / 2):fourier(x, 1) + I(-abs(x - 9)^-2) "
        "+ exp(cos(x - z - 1)) + log10(z + sin(x))"
    )
    fit = bf.fit(model, data)

    def curve(x, z):
        m, root = mpmath, mpmath.sqrt(x / z / 2)
        columns = [1, m.log(x * z), m.log(x * z) ** 2, x**z / 1e9, root * m.sin(x), root * m.cos(x)]
        columns += [-(abs(x - 9) ** -2), m.exp(m.cos(x - z - 1)), m.log10(z + m.sin(x))]
        return m.fdot(fit.coef, columns)

    with mpmath.workdps(40):
        expected = float(mpmath.diff(curve, (1.7, 6.2), orders))
    wrt = ["x"] * orders[0] + ["z"] * orders[1]
    assert fit.derivative({"x": [1.7], "z": [6.2]}, wrt) == pytest.approx([expected], rel=1e-9)


def test_a_parabola():
    fit = bf.fit("y ~ poly(x, 2)", P)
    for order, expected in enumerate([399, 14, -0.86, 0]):
        np.testing.assert_allclose(fit.derivative([50, np.nan], order=order), [expected, np.nan], rtol=1e-13)
    assert fit.integral(40, 90) == pytest.approx(-1376 * 50 + 57 * 6500 / 2 - 0.43 * 665_000 / 3, rel=1e-14)
    assert fit.integral(90, 40) == -fit.integral(40, 90)
    assert fit.integral(50, 50) == 0
    with pytest.warns(bf.BasisfitWarning, match="x reaches 0"):
        assert fit.integral(0, 60) == pytest.approx(-10_920, rel=1e-13)


def test_a_square_has_derivatives_at_zero():
    fit = bf.fit("y ~ I(x^2) - 1", {"x": [-1, 0, 2], "y": [3, 0, 12]})
    assert [fit.derivative([0], order=order)[0] for order in (1, 2, 3)] == pytest.approx([0, 6, 0])


def test_dates_count_in_days():
    fit = bf.fit("y ~ t", {"t": ["2024-03-01", "2024-03-03", "2024-03-08"], "y": [10, 14, 24]})
    assert fit.derivative(["2024-03-02"]) == pytest.approx([2])
    assert fit.integral("2024-03-01", np.datetime64("2024-03-03")) == pytest.approx(24)


@pytest.mark.parametrize("name", [name for name in SMOOTH if "date" not in name and "far" not in name])
def test_integrals_match_quadrature(name):
    fit, row = fitted(name), {key: values[0] for key, values in table(1, seed=4, reach=-0.2).items()}
    column = fit.recipe.number_columns[0]
    low, high = np.quantile(table()[column], [0.05, 0.9])
    # Gauss's rule on many short steps, which end at each kink.
    kinks = [np.ravel(getattr(f, name, [])) for f in fit.design.spaces for name in ("edges", "centres")]
    edges = np.unique(np.concatenate([np.linspace(low, high, 1000), *kinks]).clip(low, high))
    nodes, weights = np.polynomial.legendre.leggauss(4)
    x = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
    rows = {key: np.full(len(x), value) for key, value in row.items()} | {column: x}
    expected = quietly(fit.predict, rows).reshape(-1, 4) @ weights @ np.diff(edges) / 2
    found = fit.integral(
        *({key: [value] for key, value in (row | {column: end}).items()} for end in (low, high))
    )
    assert found == pytest.approx(expected, abs=1e-9 * (high - low))


def test_a_spline_is_integrated_exactly():
    x = np.arange(10.0)
    fit = bf.fit("spline(x, k=6, penalty=0)", x, x**2)
    assert fit.integral(0.5, 8.5) == pytest.approx((8.5**3 - 0.125) / 3, rel=1e-14)
    assert quietly(fit.integral, 9, 11) == pytest.approx(81 + 117, rel=1e-13)


def test_far_from_zero_and_over_a_billion_cycles():
    k = np.arange(5.0)
    line = bf.fit("poly(x, 2)", 1.8e9 + 60 * k, k**2)
    assert line.integral(1.8e9, 1.8e9 + 240) == pytest.approx(60 * 64 / 3, rel=1e-14)
    x = np.linspace(0, 12, 30)
    wave = bf.fit("fourier(x, 2, period=12) - 1", x, np.sin(math.tau * x / 12))
    assert wave.integral(0, 12e3 + 6) == pytest.approx(12 / math.pi, rel=1e-11)
    level = bf.fit("fourier(x, 2, period=12)", x, 2 + np.sin(math.tau * x / 12))
    assert level.integral(0, 12e9 + 6) == pytest.approx(24e9 + 12 + 12 / math.pi, rel=1e-14)


def test_a_narrow_kernel_is_not_missed():
    fit = bf.fit("kernel(x, width=0.001, penalty=1) - 1", [0, 700, 1000], [0, 2, 0])
    assert fit.integral(0, 1000) == pytest.approx(0.001 * math.sqrt(math.tau), rel=1e-9)


def test_singular_integrands():
    x = np.array([0.5, 1, 2, 4])
    assert quietly(bf.fit("log(x) - 1", x, np.log(x)).integral, 0, 1) == pytest.approx(-1, rel=1e-12)
    assert bf.fit("abs(x - 1.3) - 1", x, abs(x - 1.3)).integral(1, 2) == pytest.approx(0.29, rel=1e-13)
    for model, ends in [
        ("I(1 / x)", (-1, 2)),
        ("I(1 / x)", (-1, 1)),
        ("I(1 / x)", (0, 1)),
        ("log(x)", (-1, 2)),
    ]:
        with pytest.raises(bf.BasisfitError, match="undefined or unbounded near x"):
            bf.fit(model, x, 1 / x).integral(*ends)


def test_a_custom_basis_has_an_integral_but_no_derivative():
    fit = bf.fit(bf.custom("x", {"decay": lambda x: np.exp(-x)}), D, "y")
    assert fit.integral(0, 3) == pytest.approx(quad(lambda x: fit.predict([x])[0], 0, 3)[0], rel=1e-13)
    with pytest.raises(bf.BasisfitError, match="no known derivative"):
        fit.derivative([1])


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("tensor", lambda fit: fit.derivative(table()), "wrt= one of: x, z"),
        ("spline_by", lambda fit: fit.derivative(table(), "g"), "Use one of: x"),
        ("factor", lambda fit: fit.derivative(table()), "no slope"),
        ("line", lambda fit: fit.derivative([2], order=-1), "whole number"),
        ("line", lambda fit: fit.derivative([2], order=10**6), "order 50 at most"),
        ("line", lambda fit: fit.integral(1, np.nan), "missing or infinite"),
        ("line", lambda fit: fit.integral(1, np.inf), "missing or infinite"),
        ("line", lambda fit: fit.integral([1, 2], 3), "one point"),
        ("tensor", lambda fit: fit.integral(1, 2), "several inputs"),
        ("tensor", lambda fit: fit.integral({"x": 1, "z": 1}, {"x": 2, "z": 2}), "same value"),
        ("spline_by", lambda fit: fit.integral({"x": 1, "g": "p"}, {"x": 2, "g": "q"}), "same value"),
        ("shared_column", lambda fit: fit.integral(0, 1e12), "too many to follow"),
    ],
)
def test_refusals(name, call, message):
    with pytest.raises(bf.BasisfitError, match=message):
        call(fitted(name))


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize(
    "model",
    [
        "poly(a, 7) * b + g",
        "a + b",
        "fourier(a, 3, period=1.7) + poly(b, 2)",
        "spline(a, k=30) * g",
        "spline(b, k=6) * spline(a, k=9, period=2)",
        "poly(a, 3) + log(a)",
    ],
)
def test_the_derivative_of_many_rows_matches_that_of_a_few(model, order):
    rng = np.random.default_rng(0)
    table = {"a": rng.uniform(1, 4, 700), "b": rng.uniform(size=700), "g": rng.integers(0, 2, 700) > 0}
    fit = bf.fit(model, table, np.sin(3 * table["a"]) * table["b"] + rng.normal(0, 0.1, 700))
    many = fit.derivative({name: np.tile(values, 1000) for name, values in table.items()}, "a", order)
    few = fit.derivative(table, "a", order)
    np.testing.assert_allclose(many[-700:], few, rtol=0, atol=1e-10 * np.abs(few).max())


@pytest.mark.parametrize("name", ["tensor", "spline_by", "shared_column", "log_spline", "kernel_by"])
def test_every_answer_is_linear_in_theta(name):
    fit, new = fitted(name), table(5, seed=5, reach=-0.05)
    rows = next(open_new(fit, new).chunks(fit.recipe.wanted))
    batch, last = fit.recipe.batch(rows), len(fit.terms) - 1
    for curve, expected in [
        (Curve(fit), fit.predict(new)),
        (Curve(fit, last), fit.effect(last, new)),
        (Curve(fit, jets=Jets(("x",), (2,))), fit.derivative(new, "x", 2)),
    ]:
        for values in (curve(batch), curve.theta @ curve.columns(batch)):
            np.testing.assert_allclose(values, expected, rtol=1e-10, atol=1e-11)
    a, b = ({key: values[:1] for key, values in new.items()} | {"x": [x]} for x in (2.8, 1.2))
    sums = [each.functional() for each in stretches(fit, a, b)]
    total = sum(each.curve.theta @ each.of(each.curve.columns)[:, 0] for each in sums)
    assert total == pytest.approx(fit.integral(a, b), rel=1e-10)
