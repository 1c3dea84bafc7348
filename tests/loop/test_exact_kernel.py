"""Every row a centre: the textbook θ, by each method."""

import gc
import re
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import t
from sklearn.kernel_ridge import KernelRidge

import basisfit as bf
from basisfit.loop.systems.kernel import sampled
from basisfit.solve import dual
from dense_kernels import as_table, exact, gaussian, surface


def test_a_constant_response():
    fit = bf.fit("y ~ kernel(x)", {"x": [0, 1, 2], "y": [500] * 3})
    assert_allclose(fit.predict([0, 0.5, 1.7]), 500, rtol=1e-15)
    assert "500" in str(fit)


def test_a_constant_response_with_no_residual_at_all_has_errors_under_a_robust_loss():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x, g, w = rng.choice([0.01, 1, 100], 48), rng.choice(list("abc"), 48), rng.integers(1, 20, 48)
        fit = bf.fit("y ~ kernel(x, g)", {"x": x, "g": g, "y": np.ones(48)}, weights=w, loss="tukey")
        assert fit.stderr[0] < 1e-12


@pytest.mark.parametrize("rest", ["z", "spline(z, k=8, penalty=1)"])
def test_a_steep_line_beside_it_costs_no_digits(rest):
    x, z = np.random.default_rng(0).random((2, 200))
    model, y = f"y ~ kernel(x, width=0.06, penalty=1e-10) + {rest}", 1 / (1 + (16 * x - 8) ** 2)
    flat, steep = (bf.fit(model, {"x": x, "z": z, "y": y + slope * z}) for slope in (0, 300))
    assert_allclose(
        steep.predict({"x": x, "z": z}) - 300 * z, flat.predict({"x": x, "z": z}), atol=1e-8, rtol=0
    )


def test_a_large_offset():
    x = 1.7e9 + np.arange(3)
    fit = bf.fit(bf.kernel("x", width=0.5**0.5, penalty=0.1) - 1, x, [0, 1, 0])
    assert_allclose(fit.predict(x), [0.038342, 0.883445, 0.038342], atol=5e-7)


@pytest.mark.parametrize("intercept", ["- 1", ""])
def test_a_repeated_row_without_a_penalty(intercept):
    with pytest.warns(bf.BasisfitWarning, match="the row where x is 0 is repeated"):
        fit = bf.fit(f"kernel(x, width=1, penalty=0) {intercept}", [0, 0, 1], [1, 3, 5])
    assert_allclose(fit.predict([0, 1]), [2, 5], rtol=1e-12)
    assert fit.coef[-3] == pytest.approx(fit.coef[-2])
    assert (fit.edf, fit.loss) == pytest.approx((2, 1), abs=1e-3)


def test_no_penalty_interpolates():
    x, y = surface(15)
    fit = bf.fit("kernel(., width=1, penalty=0)", x, y)
    assert_allclose(fit.predict(x), y, rtol=1e-11)
    assert np.isnan(fit.stderr).all()


def test_a_singular_kernel_is_least_squares_on_its_span():
    x, y = surface(60)
    with pytest.warns(bf.BasisfitWarning, match="K has rank 6"):
        fit = bf.fit('kernel(., kind="polynomial", degree=2, penalty=0)', x, y)
    assert_allclose(fit.predict(x), bf.fit("poly(., 2)", x, y).predict(x), atol=1e-9)


def test_a_constant_column_has_no_say():
    x, y = surface(80)
    padded = np.column_stack([x, np.full(80, 7.0)])
    assert_allclose(
        bf.fit("kernel(., width=1)", padded, y).coef, bf.fit("kernel(., width=1)", x, y).coef, rtol=1e-6
    )
    assert_allclose(
        bf.fit("kernel(.)", padded, y).predict(padded), bf.fit("kernel(.)", x, y).predict(x), atol=0.02
    )


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("width=0.8", {"kernel": "rbf", "gamma": 0.5 / 0.8**2}),
        ('kind="polynomial", degree=3', {"kernel": "poly", "gamma": 1, "degree": 3}),
    ],
)
def test_it_agrees_with_kernel_ridge(options, peer):
    (x, y), weights = surface(300, 3), np.linspace(0.2, 3, 300)
    fit = bf.fit(f"kernel(., {options}, penalty=0.05) - 1", x, y, weights=weights)
    ridge = KernelRidge(alpha=0.05, **peer).fit(x, y, weights)
    assert_allclose(fit.coef, ridge.dual_coef_, atol=1e-8)
    assert_allclose(fit.predict(x / 2), ridge.predict(x / 2), atol=1e-8)
    assert fit.loss == pytest.approx(weights @ (y - ridge.predict(x)) ** 2 / 2)
    assert fit.r2 == pytest.approx(1 - 2 * fit.loss / (weights @ y**2))


def test_the_product_kernel_is_the_explicit_product_model():
    x, y = surface(200, 3)
    fit = bf.fit('kernel(., kind="product", degree=2, penalty=0.3) - 1', x, y)
    matrix = bf.design_matrix("poly(x1, 2) * poly(x2, 2) * poly(x3, 2)", x).matrix
    coef = np.linalg.solve(matrix.T @ matrix + 0.3 * np.eye(27), y @ matrix)
    assert_allclose(fit.predict(x), matrix @ coef, atol=1e-8)


def test_an_overflow_is_refused():
    x, y = surface(20, 100)
    with pytest.raises(bf.BasisfitError, match="overflows"):
        bf.fit('kernel(., kind="product", degree=3, penalty=1)', 1000 * x, y)


@pytest.mark.parametrize(
    ("width", "penalty", "steps", "method"),
    [
        (1.5, 0.01, 40, "a preconditioner of rank"),
        (0.2, 0.01, 40, "Cholesky in float32"),
        (0.2, 0.01, 1, "Cholesky$"),
        (0.1, 1e-7, 40, "Cholesky$"),
    ],
)
def test_every_method_gives_the_textbook_coefficients(width, penalty, steps, method, monkeypatch):
    monkeypatch.setattr(dual, "LEAST_ITERATED", 0)
    monkeypatch.setattr(dual, "MOST_STEPS", steps)
    (x, y), weights = surface(700), np.linspace(0.5, 2, 700)
    table = as_table(x, y, g=np.array(["p", "q"] * 350), z=np.linspace(1, 2, 700))
    fit = bf.fit(
        f"y ~ g + kernel(x1, x2, width={width}, penalty={penalty}) + poly(z, 2)", table, weights=weights
    )
    others = bf.design_matrix("g + poly(z, 2)", table).matrix
    beta, theta = exact(gaussian(x, x, width), y, penalty, others, weights)
    assert re.search(method, fit.facts.method)
    assert_allclose(fit.coef[2:-2], theta, atol=3e-7 * np.abs(theta).max())
    assert_allclose(fit.coef[[0, 1, -2, -1]], beta, atol=1e-6)
    assert fit.names[:3] == (*bf.design_matrix("g", table).names, "kernel(x1, x2)[1]")


def test_too_many_rows_are_refused_before_anything_is_allocated():
    x, y = surface(1_000_000, 1)
    tracemalloc.start()
    with pytest.raises(bf.BasisfitError, match=r'centers="all" on 1,000,000 rows needs 8,000\.0 GB'):
        bf.fit('kernel(x, centers="all")', x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7


@pytest.mark.parametrize("ordinary", [{}, {"ridge": 1e-30}])
def test_intervals_are_those_of_the_gaussian_process(ordinary):
    x, y = surface(120)
    x[x[:, 0] > 0, 0] += 6  # The middle is many widths from any row.
    new = np.array([[-1, 0], [3, 0], [6.5, 1]])
    fit = bf.fit("kernel(., width=0.6, penalty=0.05)", x, y, **ordinary)
    k, across = gaussian(x, x, 0.6), gaussian(x, new, 0.6)
    inverse = np.linalg.inv(k + 0.05 * np.eye(120))
    spread = 1 - np.sum(across * (inverse @ across), axis=0)
    spread += (1 - (inverse @ across).sum(axis=0)) ** 2 / inverse.sum()
    projector = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    assert fit.edf == pytest.approx(120 - 0.05 * projector.trace(), abs=1e-6)
    assert fit.terms[0].edf == pytest.approx(fit.edf - 1)
    lower, upper = fit.interval(new)
    half = t.ppf(0.975, 120 - fit.edf) * fit.residual_sd * np.sqrt(spread / 0.05)
    assert_allclose((upper - lower) / 2, half, rtol=1e-6)


def test_uncertainty_on_some_of_the_centres_stays_near_the_truth(monkeypatch):
    x, y = surface(900)
    model = 'kernel(., kind="matern32", width=1.5, penalty=0.03)'
    whole = bf.fit(model, x, y)
    edf, widths = whole.edf, np.ptp(whole.interval(x[:50]), axis=0)
    monkeypatch.setattr(sampled, "MOST_ANCHORS", 300)
    fit = bf.fit(model, x, y)
    assert fit.edf == pytest.approx(edf, rel=0.1)
    assert 0.95 < np.median(np.ptp(fit.interval(x[:50]), axis=0) / widths) < 1.2


def test_collinear_terms_beside_the_kernel():
    x, y = surface(90, 3)
    table = as_table(x, y, twice=2 * x[:, 2])
    with pytest.warns(bf.BasisfitWarning, match="x3 and twice are collinear"):
        fit = bf.fit("y ~ kernel(x1, x2, width=1, penalty=0.1) + x3 + twice", table)
    single = bf.fit("y ~ kernel(x1, x2, width=1, penalty=0.1) + x3", table)
    assert_allclose(fit.predict(table), single.predict(table), atol=1e-9)
    assert_allclose(fit.coef[-2:], single.coef[-1] * np.array([0.2, 0.4]))
    assert np.isnan(fit.stderr[-2:]).all()


@pytest.mark.parametrize("options", ['centers="all"', "centers=20", "modes=[9, 9]"])
def test_a_fit_lets_go_of_the_data(options):
    x, y = surface(200)
    table = as_table(x.copy(order="F"), y.copy())
    fit = bf.fit(f"y ~ kernel(x1, x2, width=1, penalty=0.1, {options})", table)
    held = [weakref.ref(column if column.base is None else column.base) for column in table.values()]
    del table
    gc.collect()
    assert not any(reference() is not None for reference in held)
    assert abs(fit.effect(0, x).mean()) < 1e-9
