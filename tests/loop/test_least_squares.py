"""Small problems with known answers."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import basisfit as bf
from support import D, P


def test_the_line_and_the_parabola():
    assert_allclose(bf.fit("y ~ x", P).coef, [946 / 3, 1.1], rtol=2e-16)
    parabola = bf.fit("y ~ poly(x, 2)", P)
    assert parabola.coef.tolist() == [-1376, 57, -0.43]
    assert parabola.loss == 0
    assert parabola.equation() == "y = -1376 + 57 x - 0.43 x^2"


def test_an_interpolating_fit_has_no_standard_errors():
    fit = bf.fit("y ~ poly(x, 5)", P)
    assert_allclose(fit.predict(P), P["y"], rtol=1e-14)
    assert np.isnan([*fit.stderr, *fit.pvalues, fit.residual_sd, *fit.interval([50])[0]]).all()
    assert "undefined" in fit.summary()


def test_years_as_x():
    fit = bf.fit("poly(x, 2)", range(2000, 2021, 5), [100, 25, 0, 25, 100])
    assert fit.coef.tolist() == [4040100, -4020, 1]


def test_timestamps_as_x():
    k = np.arange(5)
    assert bf.fit("x", 1.8e9 + 60 * k, 5 + 0.6 * k).coef[1] == pytest.approx(0.01, rel=1e-15)


def test_chosen_powers_are_of_x_itself():
    x = np.arange(1, 6)
    assert bf.fit("poly(x, powers=[2])", x, 3 + 2 * x**2).coef.tolist() == [3, 2]


def test_the_weighted_mean():
    fit = bf.fit("y ~ 1", {"y": [10, 20]}, sigma=[1, 2])
    assert fit.coef.tolist() == [12]
    assert fit.stderr == pytest.approx(0.8**0.5)


def test_covariance_with_estimated_and_with_known_noise():
    fit = bf.fit("y ~ x", D)
    assert_allclose(fit.coef, [0.7, 2.2], rtol=2e-16)
    assert_allclose(fit.cov, [[0.63, -0.27], [-0.27, 0.18]], rtol=1e-14)
    assert_allclose(bf.fit("y ~ x", D, sigma=[0.5] * 4).cov, [[0.175, -0.075], [-0.075, 0.05]], rtol=1e-14)


def test_without_an_intercept_r2_is_uncentred():
    fit = bf.fit("x - 1", [1, 2, 3], [11, 12, 13])
    assert fit.coef == pytest.approx(37 / 7, rel=2e-16)
    assert fit.r2 == pytest.approx(0.901251, abs=1e-6)
    assert "uncentred" in fit.summary()


@pytest.mark.parametrize("n", [60, 6000])
def test_statistics_match_statsmodels(n):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=n), "g": rng.choice(list("pqr"), n), "w": rng.uniform(1, 3, n)}
    table["y"] = table["x"] / n**0.5 + rng.normal(size=n)
    fit = bf.fit("y ~ poly(x, 2) * g", table, weights="w")
    matrix = bf.design_matrix(fit.formula, table).matrix
    peer = sm.WLS(table["y"], matrix, table["w"]).fit()

    assert_allclose([fit.coef, fit.stderr, fit.pvalues], [peer.params, peer.bse, peer.pvalues], rtol=1e-8)
    assert_allclose(
        [fit.r2, fit.residual_sd**2, 2 * fit.loss], [peer.rsquared, peer.scale, peer.ssr], rtol=1e-9
    )
    # R counts the noise level as a parameter, and statsmodels does not.
    assert_allclose([fit.aic, fit.bic], [peer.aic + 2, peer.bic + np.log(n)], rtol=1e-10)
    for term, rows in zip(fit.terms, np.split(np.eye(9)[1:], [2, 4]), strict=True):
        assert term.pvalue == pytest.approx(peer.f_test(rows).pvalue, rel=1e-7)
        assert term.edf == len(rows)
    expected = peer.get_prediction(matrix, weights=table["w"])
    assert_allclose(np.transpose(fit.interval(table, level=0.9)), expected.conf_int(alpha=0.1), atol=1e-10)
    assert_allclose(np.transpose(fit.interval(table, "observation")), expected.conf_int(obs=True), atol=1e-10)
    assert_allclose(fit.residuals(table), peer.resid, atol=1e-10)


@pytest.mark.parametrize("model", ["poly(a, 3) + b", "a * b + g", "poly(a, b, 2) - 1", "g + a - 1"])
def test_ridge_matches_scikit_learn(model):
    rng = np.random.default_rng(0)
    table = {name: rng.uniform(1, 4, 50) for name in "abyw"} | {"g": rng.choice(list("pqr"), 50)}
    fit = bf.fit(f"y ~ {model}", table, ridge=2.5, weights="w")
    intercept = "- 1" not in model
    matrix = bf.design_matrix(model, table).matrix[:, intercept:]
    peer = Ridge(2.5, fit_intercept=intercept).fit(matrix, table["y"], table["w"])
    assert_allclose(fit.coef, [peer.intercept_, *peer.coef_][not intercept :], rtol=1e-8)
    assert fit.edf == pytest.approx(sum(term.edf for term in fit.terms) + intercept, abs=0.02)


def test_automatic_ridge_beats_none_when_columns_are_many():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(60, 40)), rng.normal(0, 0.2, 40)
    y = x @ truth + rng.normal(size=60)
    chosen = bf.fit(".", x, y, ridge="auto")
    assert np.linalg.norm(chosen.coef[1:] - truth) < 0.7 * np.linalg.norm(bf.fit(".", x, y).coef[1:] - truth)
    assert_allclose(bf.fit(".", x, y, ridge=chosen.facts.options["ridge"]).coef, chosen.coef)


def test_ridge_settles_more_columns_than_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(10, 30)), rng.normal(size=10)
    assert_allclose(bf.fit(".", x, y, ridge=0.1).coef[1:], Ridge(0.1).fit(x, y).coef_, rtol=1e-8)


def test_custom_functions_combine_with_other_terms():
    x = np.linspace(0.1, 3, 30)
    model = bf.custom("x", {"decay": lambda x: 1e-30 * np.exp(-x), "root": np.sqrt}) + bf.poly("x", 1)
    fit = bf.fit(model, x, 1 + 2 * np.exp(-x) + 3 * np.sqrt(x) - x)
    assert fit.names == ("Intercept", "decay", "root", "x")
    assert_allclose(fit.coef, [1, 2e30, 3, -1], rtol=1e-11)
    with pytest.raises(bf.BasisfitError, match="'log' is undefined where x is 0"):
        bf.fit(bf.custom("x", {"log": np.log}), D, "y")


def test_a_fit_is_immutable_and_keeps_none_of_the_data():
    x, y = np.arange(4.0), np.array([1.0, 3, 4, 8])
    fit = bf.fit("x", x, y)
    x[:], y[:] = 0, 0
    assert_allclose(fit.stderr, np.sqrt([0.63, 0.18]))
    assert fit.sample.y.tolist() == [1, 3, 4, 8]
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 1
    with pytest.raises(AttributeError):
        fit.formula = "y ~ 1"


def test_beyond_the_data_is_judged_by_the_column_and_not_by_what_is_computed_from_it():
    fit = bf.fit("x^2 + sin(x)", [-3, -2, 1, 2, 3], [9, 4, 1, 4, 9])
    assert fit.predict([0, 1.5]) == pytest.approx([0, 2.25])
    with pytest.warns(bf.BasisfitWarning, match="x reaches 4, but the data run from -3 to 3"):
        fit.predict(4)


def test_a_header_alone_has_no_rows(tmp_path):
    (tmp_path / "header.csv").write_text("x,y\n")
    with pytest.raises(bf.BasisfitError, match="the data have no rows"):
        bf.fit("y ~ x", tmp_path / "header.csv")
