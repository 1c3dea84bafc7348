"""Reading equations: which names are columns, which are parameters, and which of those are linear."""

import re

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.data.algebra import slope
from basisfit.data.jets import Jets
from basisfit.model.parser import parse_column
from basisfit.sklearn import BasisRegressor, BasisTransformer

TIME = np.linspace(0.1, 8, 40)
DATA = {"time": TIME, "T": np.cos(TIME), "g": ["p", "q"] * 20, "y": 3 * np.exp(-TIME / 2) + 1}


@pytest.mark.parametrize(
    ("right", "linear"),
    [
        ("a * exp(-time / tau) + c", ("Intercept", "a")),
        ("low + (high - low) / (1 + time / k)", ("low", "high")),
        ("(1 + b * exp(-time / tau)) * a", ("a",)),
        ("exp(-k * time) / d + 1", ("Offset",)),
        ("c - 2 * pi * a * T", ("Intercept", "a")),
    ],
)
def test_linear_parameters_are_found(right, linear):
    fit = bf.fit(f"y={right.replace(' ', '')}", DATA)
    assert (fit.names, fit.formula) == (linear, f"y = {right}")
    assert_allclose(fit.matrix(DATA) @ fit.coef, fit.predict(DATA))


def test_only_an_exact_name_is_a_column():
    with pytest.warns(bf.BasisfitWarning, match="'t' is no column, so it is a parameter. Did you mean 'T'"):
        assert list(bf.fit("y = a * exp(-time / t) + c", DATA).params) == ["a", "t", "c"]
    fit = bf.fit("y = a * exp(-time / T) + c", DATA, start={"T": 1})
    assert fit.params["T"].value == pytest.approx(2)
    assert "Inputs: time. Parameters: a, T, c." in fit.summary()
    assert "tome" in bf.fit("y = tome * T", DATA, bounds={"tome": (None, None)}).params
    assert list(bf.fit("y = a * exp(-x / b) + c", TIME, DATA["y"]).params) == ["a", "b", "c"]


def test_a_column_may_be_called_pi():
    data = {"time": TIME, "pi": DATA["T"], "y": 2 * TIME + 3 * DATA["T"]}
    assert_allclose(bf.fit("y = a * time + b * pi", data).coef, [2, 3])


def test_a_likely_slip_depends_on_the_table_and_not_on_earlier_fits():
    model = "y = a * time + gh"
    assert not bf.fit(model, {"time": TIME, "y": TIME + 1}).facts.warnings
    with pytest.warns(bf.BasisfitWarning, match="Did you mean 'g'"):
        bf.fit(model, DATA | {"y": TIME + 1})
    assert not bf.fit(model, {"time": TIME, "y": TIME + 1}).facts.warnings


def test_terms_add_to_an_equation_and_number_on():
    fit = bf.fit("y = a * exp(-time / tau) + factor(g)", DATA)
    assert fit.names == ("a", "g[p]", "g[q]") and fit.params["tau"].value == pytest.approx(2)
    y = DATA["y"] + np.exp(-3 * DATA["T"])
    fit = bf.fit(bf.decay("time", 1) + bf.decay("T", 1), DATA | {"y": y}, "y")
    assert_allclose([fit.params["tau1"].value, fit.params["tau2"].value], [2, 1 / 3])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y = a * exp(-t / tau)", {}, "has no input"),
        ("y = a * T * exp(-tmie / tau)", {}, "Did you mean 'time'"),
        ("y = a * T * exp(-Time / tau)", {}, "Did you mean 'time'"),
        ("y = a * T + times", {}, "Did you mean 'time'"),
        ("y = a * T + `time (s)`", {}, "no column 'time \\(s\\)'"),
        ("y = a * y + time", {}, "on both sides"),
        ("y = a[g] * time + a", {}, "everywhere"),
        ("y = a * time > 3", {}, "comparison in brackets"),
        ("y ~ time > 3", {}, "comparison in I"),
        ("y = min(time)", {}, "two or more"),
        ("y = __import__('os').system('ls')", {}, "no function '__import__'"),
        ("y = a * log(time - 4)", {}, "undefined .* where time is 0.1"),
        ("y = a * time", {"start": {"b": 1}}, "names 'b'.* They take: a"),
        ("y ~ time", {"bounds": {"b": (0, 1)}}, "for equations"),
        ("y ~ peaks(time, 1)", {"bounds": {"area1": (0, 1)}}, "center1, height1, fwhm1"),
        ("y = a[g] * time", {"start": {"a[z]": 1}}, "no such level"),
        ("y = a * time", {"start": [1]}, "by name"),
        ("y = a * time", {"start": {"a": np.nan}}, "finite number"),
        ("y = a * time", {"bounds": {"a": (2, 1)}}, "low, high"),
        ("y = a * time", {"start": {"a": 3}, "bounds": {"a": (0, 1)}}, "outside its bounds"),
        ("y ~ peaks(time, kind='square')", {}, "lorentzian"),
        ("y = a" + " * time" * 900, {}, "in a row"),
        ("y = a" + " + time - T" * 900, {}, "120 summands"),
        ("y ~ decay(time, 0)", {}, "from 1 to 50"),
        ("y ~ decay(time) + decay(T)", {}, "count open|both have"),
        ("y ~ decay(time, 1):sigmoid(T)", {}, "Write an equation"),
        ("y = " + " + ".join(f"a{i} * time" for i in range(101)), {}, "limit is 100"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, DATA, **options)


EXACT = {
    "tan(x / 3) + atan(2 * x)": lambda x: mpmath.tan(x / 3) + mpmath.atan(2 * x),
    "tanh(x) * erf(x - 1)": lambda x: mpmath.tanh(x) * mpmath.erf(x - 1),
    "log1p(x^2) / log2(x + 2)": lambda x: mpmath.log1p(x**2) / mpmath.log(x + 2, 2),
    "max(x^2, 1, x) - min(sin(x), 0.8)": lambda x: max(x**2, 1, x) - min(mpmath.sin(x), 0.8),
    "min(3 * x, 1 + x, 2 + x / 4, x^3)": lambda x: min(3 * x, 1 + x, 2 + x / 4, x**3),
    "(0.5 < x <= 2) * x^x + (x != 1)": lambda x: (0.5 < x <= 2) * x**x + 1,
}


@pytest.mark.parametrize("text", EXACT)
def test_functions_and_their_derivatives(text):
    x, expression = np.array([0.3, 0.8, 1.7, 2.9]), parse_column(text)
    assert parse_column(expression.text).text == expression.text
    for order in range(5):
        exact = [float(mpmath.diff(EXACT[text], each, order)) for each in x]
        found = (
            Jets(("x",), (order,)).derivative(expression, {"x": x})
            if order
            else expression.evaluate({"x": x})
        )
        assert_allclose(found, exact, rtol=1e-9, atol=1e-9)
        if order == 1:
            assert_allclose(slope(expression, "x").evaluate({"x": x}), exact, rtol=1e-9, atol=1e-9)


def test_the_least_of_three_lines_has_the_errors_of_each_line():
    x = np.linspace(0, 10, 200)
    y = np.min([2 * x, 3 + 0.7 * x, np.full(200, 8)], axis=0) + np.random.default_rng(0).normal(0, 0.1, 200)
    fit = bf.fit("y = min(a * x, b + c * x, d)", {"x": x, "y": y}, noise="independent")
    a, b, c, d = (each.value for each in fit.params.values())
    part = np.argmin([a * x, b + c * x, np.full(200, d)], axis=0)
    tangents = np.array([x * (part == 0), part == 1, x * (part == 1), part == 2])
    errors = np.sqrt(np.linalg.inv(tangents @ tangents.T).diagonal() * fit.facts.rss / 196)
    assert_allclose([each.stderr for each in fit.params.values()], errors, rtol=1e-6)


def test_start_and_bounds_in_compare_and_the_estimators():
    y = DATA["y"] + np.random.default_rng(0).normal(0, 0.02, 40)
    ranking = bf.compare(
        ["y ~ time", "y = a * exp(-time / tau) + c"], DATA | {"y": y}, bounds={"tau": (0, 9)}
    )
    assert not ranking.failures and "tau" in ranking.best.params
    with pytest.raises(bf.BasisfitError, match="names 'tao'"):
        bf.compare(["y ~ time", "y ~ decay(time, 1)"], DATA, start={"tao": 1})
    regressor = BasisRegressor("y = a * exp(-x / tau) + c", start={"tau": 1}).fit(TIME[:, None], y)
    tau = ranking.best.params["tau"].value
    assert regressor.fit_.params["tau"].value == pytest.approx(tau)
    assert_allclose(
        BasisTransformer("decay(x, 1)").fit_transform(TIME[:, None], y)[:, 0], np.exp(-TIME / tau)
    )
    with pytest.raises(bf.BasisfitError, match="depend on the response"):
        bf.design_matrix("decay(time, 1)", DATA)


def test_exports_by_cases_keep_every_part_of_a_difference():
    y = 2 * np.tanh(TIME - np.tile([3, 5], 20) - DATA["T"])
    fit = bf.fit("y = a * tanh(time - m[g] - T)", DATA | {"y": y})
    assert r"\left(\text{time} - 5 - T\right)" in fit.export("latex")
    assert len(re.findall(r"TANH\(A2-[\d.]+-B2\)", fit.export("excel"))) == 2
