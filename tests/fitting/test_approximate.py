"""approximate, checked on points of the tests' own."""

import math

import numpy as np
import pytest
from scipy import special

import basisfit as bf
from runners import in_python


def true_error(fit, f, domain, count=20_000):
    box = np.array(domain, float, ndmin=2)
    shares = np.random.default_rng(0).beta(0.4, 0.4, (count, len(box)))
    points = box[:, 0] + shares * (box[:, 1] - box[:, 0])
    values = f(*points.T)
    return np.abs(fit.predict(points) - values).max(), np.abs(values).max()


@pytest.mark.parametrize(
    ("f", "domain", "model"),
    [
        (special.j0, (0, 100), "poly(x)"),
        (lambda x: 1 / (1 + 25 * x**2), (-1, 1), "poly(x)"),
        (special.gammaln, (1, 20), "poly(x)"),
        (lambda t: 1e-20 * np.cos(t - 5000), (5000, 5003), "poly(t)"),
        (np.cbrt, (1e-6, 1), "poly(log(x))"),
        (lambda x: np.exp(np.sin(np.pi * x)), (1, 3), "fourier(x)"),
        (lambda x, y: np.exp(x) * np.sin(2 * y), [(0, 1), (-1, 2)], "poly(x)"),
        (lambda x, y: np.exp(np.sin(x) * y), [(0, 2 * np.pi), (0, 1)], "fourier(x1) * poly(x2)"),
    ],
)
def test_with_no_tolerance_only_rounding_is_left(f, domain, model):
    fit = bf.approximate(f, domain, model)
    error, size = true_error(fit, f, domain, 4000)
    assert max(error, fit.max_error) <= 1e-13 * size
    assert error <= 1.5 * fit.max_error


@pytest.mark.parametrize(
    ("f", "domain", "model", "tol"),
    [
        (np.abs, (-1, 1), "poly(x)", 0.02),
        (np.sqrt, (0, 1), "spline(x)", 1e-4),
        (np.tanh, (0, 5), 'spline(x, shape="increasing")', 1e-3),
        (np.sin, (0, 2), "spline(x, degree=1)", 1e-3),
        (lambda x: np.exp(-(((x - 0.31) / 1e-3) ** 2)), (0, 1), "spline(x)", 1e-3),
        (lambda x: np.abs(np.sin(x)) ** 3, (0, np.pi), bf.spline("x", period=np.pi), 1e-4),
        (lambda x, y: np.sin(x * y), [(0, 2), (0, 1)], "spline(y) * spline(x)", 1e-3),
        (lambda x, y, z: np.exp(x * y) * np.cos(z), [(0, 1)] * 3, "poly(x)", 1e-5),
    ],
)
def test_the_stated_error_is_the_true_one_and_within_the_tolerance(f, domain, model, tol):
    fit = bf.approximate(f, domain, model, tol)
    error = true_error(fit, f, domain)[0]
    assert 0.7 * fit.max_error < error <= fit.max_error * (1 + 1e-3) and fit.max_error <= tol


def test_a_given_degree_gives_the_best_polynomial():
    assert bf.approximate(lambda x: x**9, (-1, 1), "poly(x, 8)").max_error == pytest.approx(2.0**-8, rel=2e-4)
    assert bf.approximate(lambda x: x**9, (-1, 1), tol=2.0**-8 * 1.001).terms[0].degree == 7


def test_a_rational_function_follows_a_square_root_over_eight_decades(tmp_path):
    bf.approximate(np.sqrt, (1e-8, 1), "rational(x)", 1e-6).save(tmp_path / "saved.fit")
    fit, x = bf.load(tmp_path / "saved.fit"), np.geomspace(1e-8, 1, 50_000)
    assert np.abs(fit.predict(x) - np.sqrt(x)).max() <= fit.max_error * (1 + 1e-5) <= 1e-6
    assert len(fit.params) <= 40
    np.testing.assert_allclose(in_python(fit, {"x": x}), fit.predict(x), rtol=0, atol=1e-14)
    np.testing.assert_allclose(fit.derivative([1e-4, 0.5]), [50, 0.5**0.5], rtol=1e-3)
    assert fit.integral(1e-8, 1) == pytest.approx(2 / 3, abs=1e-6)


@pytest.mark.parametrize(("above", "below"), [(2, 2), (4, 1), (1, 3), (0, 2)])
def test_a_rational_function_equioscillates_and_has_its_textbook_parameters(above, below):
    fit, x = bf.approximate(np.exp, (-1, 1), bf.rational("x", above, below)), np.linspace(-1, 1, 5001)
    errors = fit.predict(x) - np.exp(x)
    signs = np.sign(errors[np.abs(errors) > 0.999 * fit.max_error])
    assert np.count_nonzero(np.diff(signs)) + 1 >= above + below + 2
    p = np.polynomial.Polynomial([fit.params[f"p{k}"].value for k in range(above + 1)])
    q = np.polynomial.Polynomial([1, *(fit.params[f"q{k + 1}"].value for k in range(below))])
    np.testing.assert_allclose(fit.predict(x), p(x) / q(x), rtol=1e-12)
    slope = p.deriv() * q - p * q.deriv()
    bend = (slope.deriv() * q - 2 * slope * q.deriv())(x) / q(x) ** 3
    np.testing.assert_allclose(fit.derivative(x, order=2), bend, atol=1e-10)


def test_a_rational_function_finds_itself_in_a_function_and_in_a_table():
    def runge(x):
        return 1 / (1 + 25 * x**2)

    x = np.linspace(-1, 1, 60)
    for fit in (
        bf.approximate(runge, (-1, 1), "rational(x)"),
        bf.fit("rational(x)", x, runge(x), loss="max", tol=1e-9),
    ):
        assert fit.max_error < 1e-13 and fit.params["q2"].value == pytest.approx(25)


def test_a_function_of_numbers_is_asked_once_at_each_point():
    asked = []

    def f(x):
        value = math.erf(x) if x > 0 else 0.0
        asked.append(x)
        return value

    fit = bf.approximate(f, (0, 2), tol=1e-8)
    assert len(asked) == len(set(asked)) and true_error(fit, special.erf, (0, 2))[0] <= 1e-8


def test_it_is_an_ordinary_fit_without_errors(tmp_path):
    bf.approximate(np.exp, (0, 1)).save(tmp_path / "saved.fit")
    fit = bf.load(tmp_path / "saved.fit")
    assert fit.integral(0, 1) == pytest.approx(math.e - 1, abs=1e-14)
    assert fit.inverse(2)[0][0] == pytest.approx(math.log(2), abs=1e-14)
    assert np.isnan(fit.stderr).all() and all(each.ok for each in fit.check())
    assert "largest error over the domain" in fit.summary()


@pytest.mark.parametrize(
    ("f", "domain", "words"),
    [
        (np.sqrt, (-1, 1), "gives NaN at x = -1"),
        (math.log, (0, 1), "raised ValueError at x = 0"),
        (lambda x: 1 / x, (-1, 1), "infinite at x = 0, as at a pole"),
        (np.tan, (0, 2), "pole near x = 1.570796"),
        (np.tan, (0, np.pi / 2), "pole near x = 1.570796"),
        (lambda x: np.log(np.abs(x * x - 2)), (0, 2), "pole near x = 1.414213"),
        (lambda x, y: 1 / (x * x + y * y - 0.3), [(0, 1), (0, 1)], "pole"),
        (lambda x: x + 1j, (0, 1), "is complex"),
        (lambda x: None, (0, 1), "gave None"),
        (np.sin, (1, 0), "with a < b"),
        (np.sin, (0, np.inf), "must be finite"),
        (np.sin, 3, "domain must be"),
        ([1, 2], (0, 1), "takes a function"),
    ],
)
def test_refusals(f, domain, words):
    with pytest.raises(bf.BasisfitError, match=words):
        bf.approximate(f, domain, tol=1e-3)


def test_a_faint_pole_is_found_in_the_errors():
    with pytest.raises(bf.BasisfitError, match=r"pole near x = 1\.414213"):
        bf.approximate(lambda x: x + 1e-9 / (x * x - 2), (0, 2), "poly(x, 3)")


def test_a_jump_is_no_pole_but_cannot_be_reached():
    with pytest.raises(
        bf.BasisfitError, match="cannot reach rounding error: at best its largest error was 1"
    ):
        bf.approximate(lambda x: np.sign(x - 0.3), (-1, 1))


@pytest.mark.parametrize(
    "function", [bf.approximate, bf.interpolate, bf.read, bf.learn_basis, bf.design_matrix]
)
def test_an_unknown_keyword_is_refused_with_the_known_ones(function):
    with pytest.raises(bf.BasisfitError, match=r"no option tolerance=.*Its options are"):
        function(tolerance=1)
