"""through=: exact points, and inference that allows for them."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar

import basisfit as bf
from support import D, any_sigma, learned


def noisy(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x = np.append([0, 1], rng.uniform(0, 1, n - 2))
    return {"x": x, "y": np.sin(5 * x) + rng.normal(0, 0.1, n), "w": rng.uniform(0.5, 2, n)}


@pytest.mark.parametrize("through", [[(0, 1)], (0, 1), np.array([[0, 1]]), [{"x": 0, "y": 1}], [(0, 1)] * 2])
def test_line_through_a_point(through):
    fit = bf.fit("y ~ x", D, through=through)
    assert_allclose(fit.coef, [1, 29 / 14], rtol=1e-15)
    assert_allclose(fit.stderr, [0, 3 / 14], rtol=1e-14)
    assert fit.edf == 1


@pytest.mark.parametrize(("model", "tol"), [("spline(x, penalty=0)", None), ("spline(x)", 1e-2)])
def test_an_array_of_points_with_an_unpenalised_spline(model, tol):
    x, points = np.linspace(0, 3, 60), np.array([[0, 0.001], [3, 0.14]])
    fit = bf.fit(model, x, np.sin(x), through=points, tol=tol)
    assert_allclose(fit.predict(points[:, 0]), points[:, 1])


def test_through_the_origin_is_no_intercept():
    pinned, plain = bf.fit("y ~ poly(x, 3)", noisy(), through=[(0, 0)]), bf.fit("y ~ poly(x, 3) - 1", noisy())
    assert pinned.coef[0] == 0
    assert_allclose(pinned.coef[1:], plain.coef, rtol=1e-12)
    assert_allclose(pinned.interval([0.4]), plain.interval([0.4]), rtol=1e-10)


@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("option", ["weights", "sigma"])
@any_sigma
def test_against_elimination(ridge, option):
    data, points = noisy(), np.array([(0.2, 1.0), (1.5, -2.0)])
    fit = bf.fit("y ~ poly(x, 4)", data, through=points, ridge=ridge, **{option: "w"})
    w = data["w"] if option == "weights" else data["w"] ** -2
    columns, pins = np.vander(data["x"], 5, True), np.vander(points[:, 0], 5, True)
    start, free = np.linalg.lstsq(pins, points[:, 1])[0], null_space(pins)
    gram, penalty = columns.T * w @ columns, np.diag([0] + [ridge] * 4)
    cov = free @ np.linalg.inv(free.T @ (gram + penalty) @ free) @ free.T
    coef = start + cov @ (columns.T @ (w * data["y"]) - (gram + penalty) @ start)
    edf = np.trace(cov @ gram)
    variance = w @ (data["y"] - columns @ coef) ** 2 / (60 - edf) if option == "weights" else 1
    assert_allclose(fit.coef, coef, rtol=1e-8)
    assert_allclose(fit.cov, variance * cov, rtol=1e-7)
    assert fit.edf == pytest.approx(edf)


def test_smoothness_is_chosen_under_the_points():
    """Against the likelihood of the data and the points together, the points having almost no noise."""
    data, points = noisy(), np.array([(0.1, 0.0), (0.3, 1.5), (0.5, 0.2), (0.9, -1.0)])
    fit = bf.fit("y ~ spline(x, k=15)", data, through=points)
    job, model = learned("y ~ spline(x, k=15)", data)
    at_points = model.design.evaluate(type(job.survey.sample)({"x": points[:, 0]}, 4)).T
    rows = np.vstack([1e6 * at_points, model.design.evaluate(job.survey.sample).T])
    y, (penalty,) = np.append(1e6 * points[:, 1], data["y"]), model.diagonals()

    def score(log_weight):
        shrink = np.exp(log_weight) * penalty
        stacked = np.vstack([np.column_stack([rows, y]), np.diag(np.sqrt(np.append(shrink, 0)))])
        logs = 2 * np.log(np.abs(np.linalg.qr(stacked, mode="r").diagonal()))
        return (len(y) - 2) * logs[-1] + logs[:-1].sum() - np.log(shrink[shrink > 0]).sum()

    best = minimize_scalar(score, bounds=(-20, 0)).x
    assert np.log(fit.terms[0].penalty) == pytest.approx(best, abs=0.02)
    assert_allclose(fit.predict(points[:, 0]), points[:, 1], atol=1e-13)
    assert_allclose(*fit.interval(points[:, 0]), atol=1e-12)


def test_points_determine_what_the_data_do_not():
    fit = bf.fit("poly(x, 2)", [1, 1, 2, 2], [1, 3, 4, 6], through=[(0, 1)])
    assert_allclose(fit.coef, [1, 0, 1], atol=1e-13)
    assert_allclose(bf.fit("y ~ x", D, through=[(0, 1), (1, 3)]).coef, [1, 2])


def test_points_are_written_as_rows_of_the_data():
    days = np.datetime64("2024-03-01") + np.arange(8)
    data = {"t": days, "g": list("pqpqpqpq"), "z": [3, 1, 4, 1, 5, 9, 2, 6], "y": np.arange(1.0, 9) ** 2}
    new = {"t": ["2024-03-05"], "g": ["q"], "z": [2]}
    for day in "2024-03-05", datetime.date(2024, 3, 5), days[4]:
        fit = bf.fit("log(y) ~ t + g + log(z)", data, through=[(day, "q", 2, 30)])
        assert fit.predict(new) == pytest.approx(np.log(30), abs=1e-13)


@pytest.mark.parametrize(
    ("model", "through", "message"),
    [
        ("y ~ x", [(0, 1), (2, 2), (0, 2)], r"\(x = 0, y = 1\), \(x = 0, y = 2\) of through= contradict"),
        ("y ~ x", [(0, 0), (1, 1), (2, 5)], r"no curve of the form y ~ x .*\(x = 2, y = 5\)"),
        ("y ~ x - 1", [(0, 1)], r"passes through the point \(x = 0, y = 1\)"),
        ("y ~ x", [(0, 1, 2)], r"needs 2 values, \(x, y\)"),
        ("y ~ x", [(np.nan, 1)], "in through=, x has no value"),
        ("y ~ x", [("low", 1)], "in through="),
        ("log(y) ~ x", [(0, 0)], r"in through=, log\(y\) is undefined"),
        ("y ~ x", "0,1", "a list of points"),
    ],
)
def test_refusals(model, through, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, D, through=through)


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize("knots", [[0.1, 0.5, 0.9], [0.2, 0.3, 0.4, 0.5, 0.6, 0.7]])
def test_the_intercept_keeps_the_freedom_of_the_mean_and_the_term_the_rest(knots):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 0.15, 200), rng.uniform(0.85, 1, 200))
    model, y = bf.spline("x", knots=knots, penalty=0), rng.normal(size=400)
    fit = bf.fit(model, x, y, through=[(0.1, 0)])
    # The fit is linear in y, so its mean at y = 1 is the constant's share of the hat matrix's trace.
    share = bf.fit(model, x, np.ones(400), through=[(0.1, 0)]).predict(x).mean()
    assert fit.terms[0].edf == pytest.approx(fit.edf - share)
