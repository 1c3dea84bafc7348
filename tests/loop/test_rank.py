"""Where Φ lacks rank: Φ†y, a warning with the cause, and NaN for what is not determined."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.loop.systems import direct
from basisfit.solve.direct import _by_svd, _without_plain_null
from basisfit.solve.problem import Problem


def pseudo_inverse_solution(fit, table):
    return np.linalg.pinv(bf.design_matrix(fit.formula, table).matrix, rcond=1e-11) @ table["y"]


def test_too_few_distinct_values():
    table = {"x": [1, 1, 2, 2], "y": [1, 3, 4, 6]}
    with pytest.warns(bf.BasisfitWarning, match="2 distinct values of x .* degree 1 at most"):
        fit = bf.fit("y ~ poly(x, 2)", table)
    assert_allclose(fit.predict(table), [2, 2, 5, 5])
    assert_allclose(fit.coef, pseudo_inverse_solution(fit, table))
    assert fit.rank == 2
    assert np.isnan(fit.stderr).all()
    assert np.isfinite(fit.interval([1, 2])).all()
    with pytest.warns(bf.BasisfitWarning, match="do not determine the curve at 1 of"):
        assert_allclose(fit.predict([1, 1.5])[1], fit.coef @ [1, 1.5, 2.25])
    with pytest.warns(bf.BasisfitWarning, match="do not determine"):
        assert np.isnan(fit.interval([1.5])).all()


@pytest.mark.parametrize(("n", "step"), [(120, 1), (120, 0.1), (240_000, 1)])
def test_a_sine_that_vanishes_on_the_rows(n, step):
    x = np.arange(n) * step
    y = np.sin(2 * np.pi * np.arange(n) / 12)
    with pytest.warns(bf.BasisfitWarning, match=r"sin\(12π x/.*\) is zero on every row"):
        fit = bf.fit(f"fourier(x, 6, period={12 * step})", x, y)
    assert fit.coef[11] == 0
    assert np.isnan(fit.stderr).tolist() == [j == 11 for j in range(13)]
    with pytest.warns(bf.BasisfitWarning, match="do not determine"):
        assert_allclose(
            fit.predict(x[:50] + step / 2), np.sin(2 * np.pi * (np.arange(50) + 0.5) / 12), atol=1e-9
        )


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = {name: rng.normal(5, 2, 40) for name in "aby"}
    g = rng.choice(list("pqrs"), 40)
    return table | {"f": 1.8 * table["a"] + 32, "one": np.full(40, 3.0), "g": g, "h": np.isin(g, ["p", "q"])}


@pytest.mark.parametrize(
    ("model", "cause", "determined"),
    [
        ("a + b + f", "a and f are collinear", ["b"]),
        ("a + one", "one is the same in every row", ["a"]),
        ("poly(one, 3) + a", "one is the same in every row", ["a"]),
        ("poly(a, 2) + a + b", r"poly\(a, 2\) and a are collinear", ["Intercept", "a^2", "b"]),
        ("g + h + a", "g and h are collinear", ["g[q]", "a"]),
    ],
)
@pytest.mark.parametrize("wide", [False, True])
def test_collinear_terms(table, model, cause, determined, wide, monkeypatch):
    if wide:
        monkeypatch.setattr(direct, "QUICK_QR", 0)
    with pytest.warns(bf.BasisfitWarning, match=cause):
        fit = bf.fit(f"y ~ {model}", table)
    assert_allclose(fit.coef, pseudo_inverse_solution(fit, table), atol=1e-10)
    assert [name for name, error in zip(fit.names, fit.stderr, strict=True) if error > 0] == determined


def test_a_near_dependence_is_not_taken_for_an_exact_one(table, monkeypatch):
    monkeypatch.setattr(direct, "QUICK_QR", 0)
    fit = bf.fit("y ~ a + near", table | {"near": table["a"] + 1e-8 * table["b"]})
    assert_allclose(fit.loss, bf.fit("y ~ a + b", table).loss, rtol=1e-6)


def test_more_coefficients_than_rows():
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=5) for name in "abcdefgy"}
    with pytest.warns(bf.BasisfitWarning, match="5 rows do not determine 8 coefficients"):
        fit = bf.fit("y ~ .", table)
    assert_allclose(fit.coef, pseudo_inverse_solution(fit, table), atol=1e-12)


def test_a_column_of_zeros_alone():
    with pytest.warns(bf.BasisfitWarning, match="same in every row"):
        fit = bf.fit("x - 1", [0, 0, 0], [1, 2, 3])
    assert (fit.coef.tolist(), fit.rank, fit.loss) == ([0], 0, pytest.approx(7))


@pytest.mark.parametrize("rows", [50, 200])
def test_collinear_columns_beside_many_penalised_ones_are_solved_as_by_one_svd(rows):
    values = np.random.default_rng(0).normal(size=(rows, 81))
    values[:, 3], values[:, 4], values[:, 40] = 100 * values[:, 0] - values[:, 1], 0, values[:, 2]
    problem = Problem(values.T @ values, np.linalg.qr(values, mode="r"), rows, rows, 1e-15)
    shrink = np.append(np.zeros(6), np.geomspace(1e-3, 1e6, 74))
    found, expected = _without_plain_null(problem, shrink), _by_svd(problem, shrink)
    assert found.root.shape == expected.root.shape == (80, 78)
    assert_allclose(found.theta, expected.theta, atol=1e-10)
    assert_allclose(found.edf, expected.edf, atol=1e-10)
    assert_allclose(found.root @ found.root.T, expected.root @ expected.root.T, atol=1e-9)
    assert_allclose(found.null @ np.linalg.pinv(found.null) @ expected.null, expected.null, atol=1e-10)
