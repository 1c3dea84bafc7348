"""Every answer's error against a dense delta method, and its coverage."""

import math

import numpy as np
import pytest
from scipy import stats

import basisfit as bf
from models import MODELS, fitted, quietly, table
from support import any_sigma

#: Their textbook coefficients cancel too much for a dense product with `cov` to mean anything.
ILL_SCALED = {"far_line", "far_cubic", "high_degree", "monomials", "tensor", "products", "gaussian"}
LINEAR = sorted(MODELS.keys() - ILL_SCALED - {"searched_period", "equation", "peak", "rational"})


def spread(jacobian, cov):
    return np.sqrt(np.einsum("ij,jk,ik->i", jacobian, cov, jacobian))


def simpson(a, b, count=2001):
    x, weights = np.linspace(a, b, count), np.tile([2.0, 4.0], count)[:count]
    weights[[0, -1]] = 1
    return x, weights * (x[1] - x[0]) / 3


@pytest.mark.parametrize("name", LINEAR)
def test_every_basis_against_its_matrix_and_covariance(name):
    fit, a, b = fitted(name), table(4, seed=5, reach=-0.1), table(4, seed=6, reach=-0.1)
    matrix = fit.matrix(a)
    np.testing.assert_allclose(matrix @ fit.coef, fit.predict(a), rtol=1e-7, atol=1e-7)
    answers = [(fit.predict(a, stderr=True), matrix), (fit.difference(a, b), matrix - fit.matrix(b))]
    if "x" in fit.columns:
        slopes = (fit.matrix(a | {"x": a["x"] + 1e-5}) - fit.matrix(a | {"x": a["x"] - 1e-5})) / 2e-5
        (x, weights), row = simpson(1.2, 2.8), {key: values[:1] for key, values in a.items()}
        along = weights @ fit.matrix({key: values.repeat(len(x)) for key, values in row.items()} | {"x": x})
        area = fit.integral(row | {"x": [1.2]}, row | {"x": [2.8]}, stderr=True)
        answers += [(fit.derivative(a, "x", stderr=True), slopes), (area, along[None])]
    for (value, stderr), jacobian in answers:
        np.testing.assert_allclose(value, jacobian @ fit.coef, rtol=1e-4, atol=1e-5)
        if fit.posterior().gaps:
            assert (stderr >= spread(jacobian, fit.cov) * 0.9999).all()
        else:
            np.testing.assert_allclose(stderr, spread(jacobian, fit.cov), rtol=1e-4, atol=1e-12)


def test_an_effect_is_centred_in_its_error_too():
    data = table()
    fit = bf.fit("y ~ g + poly(x, 3)", data, weights="n")
    columns = fit.matrix(data)[:, 3:]
    centred = columns - np.average(columns, axis=0, weights=data["n"])
    value, stderr = fit.effect("x", data, stderr=True)
    np.testing.assert_array_equal(value, fit.effect("x", data))
    np.testing.assert_allclose(stderr, spread(centred, fit.cov[3:, 3:]), rtol=1e-8)


@pytest.mark.parametrize("kind", ["gaussian", "matern52"])
@any_sigma
def test_a_kernel_has_the_errors_of_its_gaussian_process(kind):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 2, 20), rng.uniform(5, 6, 20))  # The centres span little of the middle.
    model = f"kernel(x, kind='{kind}', width=0.6, penalty=0.01, centers='all') - 1"
    fit = bf.fit(model, x, np.sin(x) + rng.normal(0, 0.1, 40), sigma=1)

    def kernel(a, b):
        r = np.abs(a[:, None] - b) / 0.6
        t = 5**0.5 * r
        return 100 * (np.exp(-(r**2) / 2) if kind == "gaussian" else (1 + t + t * t / 3) * np.exp(-t))

    def stderr(at, weights):
        at = np.array(at, float)
        cov = kernel(at, at) - kernel(at, x) @ np.linalg.solve(kernel(x, x) + np.eye(40), kernel(x, at))
        return math.sqrt(weights @ cov @ weights)

    assert fit.difference(3.4, 3.6)[1] == pytest.approx(stderr([3.4, 3.6], np.array([1, -1])), rel=1e-6)
    assert fit.integral(1, 5.5, stderr=True)[1] == pytest.approx(stderr(*simpson(1, 5.5, 401)), rel=1e-4)
    for at in (1, 3.5):
        slope = stderr([at + 1e-4, at - 1e-4], np.array([5e3, -5e3]))
        assert fit.derivative(at, stderr=True)[1] == pytest.approx(slope, rel=5e-3)


def test_a_searched_period_counts_in_every_error():
    rng = np.random.default_rng(1)
    t = rng.uniform(100, 160, 200)
    fit = bf.fit(
        "fourier(x, 1, period=(5, 9))", t, 1 + 2 * np.cos(t * math.tau / 7 - 1) + rng.normal(0, 0.3, 200)
    )
    term = fit.terms[0]
    found = np.array([fit.coef[0], term.amplitude, term.phase, term.period])

    def curve(p, t):
        return p[0] + p[1] * np.cos(math.tau * t / p[3] - p[2])

    def jacobian(answer):
        return np.array([answer(found + 1e-20j * step).imag / 1e-20 for step in np.eye(4)]).T.reshape(-1, 4)

    rows = jacobian(lambda p: curve(p, t))
    cov = fit.residual_sd**2 * np.linalg.inv(rows.T @ rows)
    at, (x, weights), top = np.array([103.0, 155.0]), simpson(102, 158), fit.maximum()
    cycle = round(top.at["x"] / term.period - term.phase / math.tau)
    for stderr, answer in [
        ([term.amplitude_stderr, term.phase_stderr], lambda p: p[1:3]),
        (fit.predict(at, stderr=True)[1], lambda p: curve(p, at)),
        (fit.difference(at, 130)[1], lambda p: curve(p, at) - curve(p, 130)),
        (
            fit.derivative(at, order=2, stderr=True)[1],
            lambda p: (p[0] - curve(p, at)) * (math.tau / p[3]) ** 2,
        ),
        (fit.integral(102, 158, stderr=True)[1], lambda p: weights @ curve(p, x)),
        (top.at_stderr["x"], lambda p: (cycle + p[2] / math.tau) * p[3]),
        (top.stderr, lambda p: p[0] + p[1]),
    ]:
        np.testing.assert_allclose(stderr, spread(jacobian(answer), cov), rtol=1e-5)


def test_the_parameters_of_a_peak_count_in_every_error():
    rng, x = np.random.default_rng(2), np.linspace(0, 10, 200)

    def peak(p, x):
        return p[0] * np.exp(-4 * math.log(2) * ((x - p[1]) / p[2]) ** 2)

    fit = bf.fit("peaks(x, 1)", x, 1 + peak([3, 4, 2], x) + rng.normal(0, 0.2, 200))
    found = np.array([*(fit.params[name][0] for name in ("height1", "center1", "fwhm1")), fit.coef[0]])

    def jacobian(answer):
        return np.array([answer(found + 1e-20j * step).imag / 1e-20 for step in np.eye(4)]).T.reshape(-1, 4)

    rows, at, (nodes, weights) = jacobian(lambda p: peak(p, x) + p[3]), np.array([3.0, 9.0]), simpson(1, 5)
    cov = fit.residual_sd**2 * np.linalg.inv(rows.T @ rows)
    for stderr, answer in [
        (fit.effect(0, at, stderr=True)[1], lambda p: peak(p, at) - peak(p, x).mean()),
        (
            fit.derivative(at, stderr=True)[1],
            lambda p: peak(p, at) * 8 * math.log(2) * (p[1] - at) / p[2] ** 2,
        ),
        (fit.integral(1, 5, stderr=True)[1], lambda p: weights @ peak(p, nodes) + 4 * p[3]),
        (fit.maximum().at_stderr["x"], lambda p: p[1]),
    ]:
        np.testing.assert_allclose(stderr, spread(jacobian(answer), cov), rtol=1e-5)


def test_rows_that_are_missing_or_undetermined():
    fit = bf.fit("x", [0, 1, 2, 3], [1, 3, 4, 8])
    value, stderr = fit.difference([1, math.nan, 3], [0])
    np.testing.assert_allclose([value, stderr], np.outer([2.2, fit.stderr[1]], [1, math.nan, 3]))
    with pytest.raises(bf.BasisfitError, match="they have 3 and 2"):
        fit.difference([1, 2, 3], [1, 2])
    with pytest.warns(bf.BasisfitWarning, match="beyond the data"):
        fit.difference([1], [5])
    assert bf.fit("y ~ 1", {"y": [1, 3]}).integral(0, 4, stderr=True) == pytest.approx((8, 4))

    # Neither slope is determined, but a step along both is.
    twins = quietly(bf.fit, "a + b", {"a": [0, 1, 2, 3], "b": [0, 2, 4, 6]}, [1, 3, 4, 8])
    assert twins.difference({"a": [2], "b": [3]}, {"a": [1], "b": [1]})[1] == pytest.approx(fit.stderr[1])
    with pytest.warns(bf.BasisfitWarning, match="do not determine"):
        assert np.isnan(twins.derivative({"a": [1], "b": [2]}, "a", stderr=True)[1])


def test_a_line_s_simultaneous_band_is_that_of_working_and_hotelling_less_the_tails():
    x = np.arange(12.0)
    fit = bf.fit("x", x, np.sin(x))
    value, stderr = fit.predict([5.0], stderr=True)
    width = ((fit.interval([5.0], simultaneous=True)[1] - value) / stderr)[0]
    # The line leaves the band within a range with a chance that Uusipaikka (1983) gives; here by quadrature.
    angle = 2 * math.atan(5.5 / x.std())
    peaks = np.cos(np.maximum(np.linspace(0, math.pi / 2, 20_001) - angle / 2, 0))
    assert stats.f.sf((width / peaks) ** 2 / 2, 2, 10).mean() == pytest.approx(0.05, abs=1e-3)
    assert stats.t.isf(0.025, 10) < width < math.sqrt(2 * stats.f.isf(0.05, 2, 10))
    with pytest.raises(bf.BasisfitError, match="for the curve"):
        fit.interval([5.0], "observation", simultaneous=True)


def test_coverage():
    rng, grid = np.random.default_rng(11), np.linspace(0.1, 2.9, 60)
    covered = []
    for _ in range(200):
        x = np.append(rng.uniform(0, 3, 38), [0, 3])
        fit = bf.fit("poly(x, 3)", x, x**2 * (3 - x) + rng.normal(0, 0.2, 40))
        top, t, truth = fit.maximum(), stats.t.isf(0.025, 36), grid**2 * (3 - grid)
        answers = [
            (fit.derivative(1, stderr=True), 3),
            (fit.integral(0, 2, stderr=True), 4),
            (fit.difference(2, 1), 2),
            ((top.at["x"], top.at_stderr["x"]), 2),
            ((top.value, top.stderr), 4),
        ]
        lower, upper = fit.interval(grid, simultaneous=True)
        whole = ((lower < truth) & (truth < upper)).all()
        covered.append(
            [*(np.all(abs(value - true) < t * stderr) for (value, stderr), true in answers), whole]
        )
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.03)


def test_slopes_of_a_chosen_degree_allow_for_the_next_ones():
    x, covered = np.linspace(0, 1, 60), []
    for y in np.log1p(2 * x) + np.random.default_rng(9).normal(0, 0.02, (80, 60)):
        slopes, stderr = bf.fit("poly(x)", x, y).derivative(x, stderr=True)
        covered.append(abs(slopes - 2 / (1 + 2 * x)) < 2 * stderr)
    assert np.mean(covered) > 0.92 and np.mean(covered, axis=0)[[0, -1]].min() > 0.75


def test_a_series_that_fades_into_the_noise_is_taken_to_go_on():
    x, covered = np.linspace(0, 1, 100), []
    curve = 1 / (1 + 16 * (x - 0.43) ** 2)
    for y in curve + np.random.default_rng(2).normal(0, 0.03, (100, 100)):
        slopes, stderr = bf.fit("poly(x)", x, y, noise="independent").derivative(x, stderr=True)
        covered.append(abs(slopes + 32 * (x - 0.43) * curve**2) < 1.99 * stderr)
    assert 0.92 < np.mean(covered) < 0.98


def test_what_a_chosen_degree_left_out_is_the_next_orthogonal_polynomials(tmp_path):
    rng = np.random.default_rng(5)
    x, weights = rng.random(80), rng.uniform(1, 9, 80)
    y = np.exp(2 * x) + rng.normal(0, 0.1 / np.sqrt(weights))
    bf.fit("poly(x)", x, y, weights=weights).save(tmp_path / "fit")
    fit = bf.load(tmp_path / "fit")
    size, matrix = len(fit.coef), fit.matrix(x)
    units = np.linalg.qr(np.vander(x, size + 4, increasing=True) * np.sqrt(weights)[:, None])[0][:, size:]
    effects = units.T @ (y * np.sqrt(weights))
    odds = np.exp(np.cumsum((effects / fit.residual_sd) ** 2 - 2) / 2)
    averaged = units * effects * np.cumsum(odds[::-1])[::-1] / (1 + odds.sum())
    omitted = (np.sum(averaged**2, axis=1) + (3.2 * averaged.sum(axis=1)) ** 2) / weights
    expected = np.vecdot(matrix @ fit.cov, matrix) + omitted
    np.testing.assert_allclose(fit.predict(x, stderr=True)[1] ** 2, expected, rtol=1e-6)


def test_a_chosen_degree_allows_for_a_symmetric_peak_that_it_flattens():
    x, covered = np.linspace(0, 1, 100), []
    curve = 1 / (1 + 36 * (x - 0.5) ** 2)
    for y in curve + np.random.default_rng(1).normal(0, 0.08, (60, 100)):
        height, stderr = bf.fit("poly(x)", x, y, noise="independent").predict(0.5, stderr=True)
        covered.append(abs(height - 1) < 1.99 * stderr)
    assert np.mean(covered) > 0.85


@pytest.mark.filterwarnings("ignore:g has levels that the fit has not seen")
@pytest.mark.parametrize("family", [None, "gamma", "poisson"])
def test_an_observation_s_interval_holds_the_mean_s_with_few_degrees_of_freedom(family):
    rng = np.random.default_rng(0)
    x, levels = rng.uniform(size=24), np.repeat(rng.normal(size=3), 8)
    y = rng.poisson(np.exp(5 + x + levels)) if family else x + levels + rng.normal(0, 0.5, 24)
    fit = bf.fit("y ~ x + random(g)", {"x": x, "g": np.repeat(list("abc"), 8), "y": y}, family=family)
    new = {"x": np.linspace(0.1, 0.9, 5), "g": ["new"] * 5}
    (least, most), (lower, upper) = fit.interval(new), fit.interval(new, "observation")
    if family == "poisson":
        least, most = np.ceil(least), np.floor(most)
    assert (lower <= least).all() and (upper >= most).all()
