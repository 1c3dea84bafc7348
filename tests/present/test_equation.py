"""The printed equation is short, and gives the curve when it is read back."""

import re

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from models import MODELS, fitted, quietly, table
from support import P, public


def read_back(fit, data):
    """The right side as a reader would work it out."""
    right = fit.equation().split(" = ")[1].replace("^", "**").replace("π", " pi")
    right = re.sub(r"(\w+)\[(\w+)\]", r"(\1.astype(str)=='\2')", right)
    right = re.sub(r"(?<=[\w)]) (?=[\w(])", "*", right)
    return eval(right, vars(np) | {name: np.asarray(values) for name, values in data.items()})


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("y ~ poly(x, 2)", P, "y = -1376 + 57 x - 0.43 x^2"),
        ("y ~ poly(x, 5)", P, "y = -1376 + 57 x - 0.43 x^2"),
        ("y ~ x", P, "y = 315.3333 + 1.1 x"),
        ("y ~ 1", P, "y = 386.8333"),
        ("y ~ poly(x, 2)", {"x": [0, 1, 2, 3], "y": [1, 2, 5, 10]}, "y = 1 + x^2"),
        ("y ~ poly(x, 2)", {"x": range(2000, 2021, 5), "y": [100, 25, 0, 25, 100]}, "y = (x - 2010)^2"),
        ("y ~ x", {"x": [1, 2, 3], "y": [0, 0, 0]}, "y = 0"),
        ("log(y) ~ I(1 / x)", {"x": [1, 2, 4], "y": np.exp([-4, -2, -1])}, "log(y) = -4 (1 / x)"),
        ("y ~ g", {"g": ["p", "q\nr", "p", "q\nr"], "y": [1, 4, 3, 6]}, "y = 2 + 3 g[q r]"),
        (
            "y ~ t",
            {"t": ["2024-03-01", "2024-03-03", "2024-03-08"], "y": [10, 14, 24]},
            "y = 10 + 2 t, with t in days since 2024-03-01",
        ),
    ],
)
def test_known_equations(model, data, expected):
    assert quietly(bf.fit, model, data).equation() == expected


WRITTEN_OUT = """line far_line cubic far_cubic no_intercept powers monomials bare_monomials tensor products fourier
    far_fourier factor shared_column searched_period"""


@pytest.mark.parametrize("name", WRITTEN_OUT.split())
def test_it_reproduces_the_curve(name):
    fit, data = fitted(name), table()
    np.testing.assert_allclose(read_back(fit, data), fit.predict(data), rtol=0, atol=1e-5 * np.ptp(data["y"]))


@pytest.mark.parametrize(
    ("model", "ends", "curve", "expected"),
    [
        ("poly(x, 5)", (1000, 1005), lambda x: 0.3 + 0.1 * x, "y = 0.3 + 0.1 x"),
        ("poly(x, 25)", (0, 3), lambda x: 0.3 * x**2, "y = 0.3 x^2"),
        ("poly(x, 2)", (0, 5), lambda x: 1e9 + 0.1 * x, "y = 1000000000 + 0.1 x"),
        ("fourier(x, 12)", (0, 7), np.sin, "y = sin(x)"),
        ("x", (0, 5), lambda x: 1e-7 + x, "y = 1e-07 + x"),
        (bf.custom("x", {"root": np.sqrt, "x²": np.square}), (0, 5), lambda x: 3 * np.sqrt(x), "y = 3 root"),
    ],
)
def test_rounding_dust_is_hidden(model, ends, curve, expected):
    x = np.linspace(*ends, 80)
    assert bf.fit(model, x, curve(x)).equation() == expected


def test_an_outlier_hides_nothing():
    x = np.arange(40.0)
    y = np.where(x == 7, 1e15, 2 + 0.5 * x + 0.01 * (-1) ** x)
    fit = bf.fit("x", x, y, loss="tukey")
    np.testing.assert_allclose(read_back(fit, {"x": x}), fit.predict(x), rtol=0, atol=1e-4)
    assert [root for root, _, _ in fit.inverse(12)] == pytest.approx([20], abs=0.01)


def test_a_cubic_far_from_zero():
    fit = bf.fit("poly(x, 3)", np.arange(1000, 1006), [1, 1.7, 3.1, 4.2, 4.9, 5.1])
    assert read_back(fit, {"x": 1002.5}) == 3.609375


def test_filip():
    data = pd.read_csv(public("nist/Filip.csv"))
    fit = bf.fit("y ~ poly(x, 10)", data)
    np.testing.assert_allclose(read_back(fit, data), fit.predict(data), rtol=0, atol=1e-6)


def test_columns_that_selection_drops_are_hidden():
    x = np.linspace(-1, 1, 200)
    y = 2 + 3 * x**4 + np.random.default_rng(0).normal(0, 1e-3, 200)
    assert re.fullmatch(
        r"y = [\d.]+ \+ [\d.]+ x\^4", bf.fit("poly(x, 25)", x, y, select="forward").equation()
    )


def test_what_has_no_short_form_is_a_placeholder():
    assert fitted("spline").equation().endswith(" + f(x)")
    assert fitted("additive").equation().endswith(" g[q] + f1(x) + f2(z)")
    assert fitted("matern52").equation().endswith(" + f(x, z)")
    x = np.append(np.linspace(0, 1, 99), 1000)  # No float could hold this polynomial's powers.
    assert bf.fit("poly(x, 8)", x, np.sin(5 * x)).equation().endswith(" + f(x)")
    points = np.random.default_rng(0).random((300, 50))
    assert len(bf.fit("y ~ .", points, points.sum(axis=1)).equation()) < 300


@pytest.mark.parametrize("name", MODELS)
def test_it_is_one_line(name):
    text = fitted(name).equation()
    assert text.isprintable() and len(text) < 900
