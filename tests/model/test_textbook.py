"""`coef` belongs to the textbook columns, whatever basis is used inside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import basisfit as bf

MODELS = [
    "a",
    "a - 1",
    "a:b",
    "a + a:b",
    "a * b * c",
    "b:a + a + b",
    "poly(a, 3) - 1",
    "poly(a, 3) * poly(b, 2)",
    "poly(a, 2):poly(b, 2) - 1",
    "poly(a, b, 3)",
    "poly(a, b, 2) - 1",
    "poly(a, b, c, 3, interactions=2)",
    "poly(a, powers=[4, 2]) * b",
    "fourier(a, 2, period=3) * poly(b, 2)",
    "log(a) + I(1 / b) + c^2",
    "g",
    "g - 1",
    "a + g - 1",
    "g + g:a",
    "g:a",
    "a:g + g - 1",
    "g * h * a",
    "g:h + g:h:a - 1",
    "g + g:h + a:g:h",
    "spline(a, k=7, penalty=0)",
    "spline(a, k=7, penalty=0) + poly(b, 2) - 1",
    "spline(a, k=6, penalty=0) * b - 1",
    "spline(a, k=6, penalty=0):b",
    "spline(a, k=5, penalty=0) * spline(b, k=4, penalty=0)",
    "spline(a, k=6, period=1, penalty=0) * g",
    "spline(a, k=6, by=g, penalty=0)",
    "spline(a, k=6, by=b, penalty=0) + spline(a, k=6, penalty=0)",
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    numbers = {name: rng.uniform(1, 4, 400) for name in "abcyw"}
    return numbers | {"g": rng.choice(list("pqr"), 400), "h": rng.choice(list("AB"), 400)}


@pytest.mark.parametrize("model", MODELS)
def test_fit_matches_a_dense_solve_on_the_textbook_columns(table, model):
    fit = bf.fit(f"y ~ {model}", table, weights="w")
    matrix, names = bf.design_matrix(fit.formula, table)
    root = np.sqrt(table["w"])
    inverse = np.linalg.pinv(matrix * root[:, None])
    coef = inverse @ (table["y"] * root)
    variance = table["w"] @ (table["y"] - matrix @ coef) ** 2 / (400 - len(coef))

    assert names == fit.names
    assert fit.rank == len(coef)
    assert_allclose(fit.coef, coef, rtol=1e-7, atol=1e-9)
    assert_allclose(fit.cov, variance * inverse @ inverse.T, rtol=1e-6, atol=1e-10)
    assert_allclose(fit.predict(table), matrix @ coef, rtol=1e-9)


@pytest.mark.parametrize("model", ["spline(a) * b + g", "spline(a) * spline(b)", "spline(a, by=g) + c - 1"])
def test_penalised_coefficients_give_the_curve_and_the_formula_gives_it_again(table, model):
    table = table | {"y": np.sin(2 * table["a"]) * table["b"] + 0.1 * table["y"]}
    fit = bf.fit(f"y ~ {model}", table)
    assert_allclose(bf.design_matrix(fit.formula, table).matrix @ fit.coef, fit.predict(table), atol=1e-9)
    assert_allclose(bf.fit(fit.formula, table).predict(table), fit.predict(table), atol=1e-9)


def test_monomials_come_in_the_order_of_polynomial_features(table):
    x = np.column_stack([table[name] for name in "abc"])
    assert_allclose(bf.design_matrix("poly(., 4)", x).matrix, PolynomialFeatures(4).fit_transform(x))


def test_the_textbook_models_have_their_columns():
    x1, x2 = x = np.random.default_rng(0).uniform(1, 2, (2, 30))
    product = bf.design_matrix("y ~ poly(x1, 3):poly(x2, 3) - 1", x.T)
    assert_allclose(product.matrix.T, [x1**i * x2**j for i in (1, 2, 3) for j in (1, 2, 3)])
    assert bf.design_matrix("y ~ poly(x1, 3) * poly(x2, 3)", x.T).matrix.shape == (30, 16)
    additive = bf.design_matrix("y ~ poly(x1, 3) + poly(x2, 3) - 1", x.T)
    assert_allclose(additive.matrix.T, [x1, x1**2, x1**3, x2, x2**2, x2**3])
    assert additive.names == ("x1", "x1^2", "x1^3", "x2", "x2^2", "x2^3")
    waves = bf.design_matrix("y ~ fourier(x, 2)", x1)
    assert_allclose(
        waves.matrix.T, [x1**0, np.sin(x1), np.cos(x1), np.sin(2 * x1), np.cos(2 * x1)], atol=1e-15
    )
    assert waves.names == ("Intercept", "sin(x)", "cos(x)", "sin(2 x)", "cos(2 x)")
