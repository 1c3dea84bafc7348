"""K itself: its values, its derivatives, and the compiled products with it."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

import basisfit as bf
from basis.contract import Contract
from basisfit.basis.kernel.function import KINDS, STATIONARY, Detail, KernelFunction
from basisfit.basis.kernel.products.compiled import Compiled
from dense_kernels import surface

WIDTH = np.array([0.7, 1.9])
PEERS = {
    "gaussian": RBF(WIDTH),
    "matern52": Matern(WIDTH, nu=2.5),
    "matern32": Matern(WIDTH, nu=1.5),
    "exponential": Matern(WIDTH, nu=0.5),
}


class TestOnCentres(Contract):
    model = 'kernel(a, b, kind="matern52", width=[1, 2], penalty=0.1, centers=40)'


class TestAsModes(Contract):
    model = "kernel(a, b, width=[1, 2], penalty=0.1, modes=[9, 7])"


@pytest.mark.parametrize("kind", STATIONARY)
def test_values_match_scikit_learn(kind):
    x, function = surface(30)[0], KernelFunction(kind, np.array([5.0, -1.0]), WIDTH)
    points = function.points(x.T)
    assert_allclose(function.matrix(points, points), PEERS[kind](x), atol=1e-14)


def precisely(kind, z, a, b):
    u, v = (a / WIDTH[0], b / WIDTH[1]), z / WIDTH
    r = mpmath.hypot(u[0] - v[0], u[1] - v[1])
    five, three = mpmath.sqrt(5) * r, mpmath.sqrt(3) * r
    return {
        "gaussian": mpmath.exp(-r * r / 2),
        "matern52": (1 + five + five**2 / 3) * mpmath.exp(-five),
        "matern32": (1 + three) * mpmath.exp(-three),
        "exponential": mpmath.exp(-r),
        "polynomial": (1 + u[0] * v[0] + u[1] * v[1]) ** 3,
        "product": mpmath.fprod(sum((s * t) ** p for p in range(4)) for s, t in zip(u, v, strict=True)),
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
def test_mixed_derivatives_are_exact(kind):
    function, z, x = KernelFunction(kind, np.zeros(2), WIDTH, 3), np.array([0.3, -1.1]), np.array([0.9, 0.4])
    for orders in itertools.product(range(5), range(3)):
        expected = mpmath.diff(lambda a, b: precisely(kind, z, a, b), tuple(x), orders)
        found = function.matrix(z[None] / WIDTH, x[None] / WIDTH, orders).item()
        assert found == pytest.approx(float(expected), rel=1e-11, abs=1e-11)


def test_derivatives_at_a_centre():
    def at(kind, order):
        return KernelFunction(kind, np.zeros(1), np.ones(1)).matrix(*np.zeros((2, 1, 1)), [order]).item()

    assert [at("matern52", order) for order in range(5)] == pytest.approx([1, 0, -5 / 3, 0, 25])
    assert [at("matern32", 2), at("exponential", 1)] == pytest.approx([-3, 0])
    assert np.isnan(at("exponential", 2))


@pytest.mark.parametrize(("real", "tolerance"), [(np.float64, 1e-14), (np.float32, 2e-6)])
@pytest.mark.parametrize("kind", STATIONARY)
def test_compiled_products_match_whole_matrices(kind, real, tolerance):
    rng = np.random.default_rng(0)
    for rows, count, inputs in [(1, 1, 1), (70, 33, 4), (45, 1100, 9)]:
        points, centres = rng.normal(size=(rows, inputs)), rng.normal(size=(count, inputs))
        points[-1] *= 1e4
        function = KernelFunction(kind, np.zeros(inputs), np.ones(inputs))
        products, k = Compiled(function, centres, real), function.matrix(points, centres)
        theta, y, weights = 1e60 * rng.normal(size=count), 1e60 * rng.normal(size=rows), rng.random(rows)
        left, total = products.residuals(points, theta, y, weights)
        assert_allclose(products.matrix(points), k, atol=tolerance, rtol=0)
        assert_allclose(left, y - k @ theta, atol=1e61 * tolerance, rtol=0)
        assert_allclose(total, (weights * left) @ k, atol=1e61 * tolerance, rtol=0)
        square = function.matrix(centres, centres)
        assert_allclose(products.square(), square, atol=tolerance, rtol=0)
        assert_allclose(products.symmetric(theta), square @ theta, atol=1e61 * tolerance, rtol=0)


@pytest.mark.parametrize("detail", [None, Detail(0.3, np.array([1, 1, 1e-9, 1, 0.2, 1]))])
@pytest.mark.parametrize("far", [0.0, 1.0])
def test_compiled_products_pass_an_input_by_only_where_it_adds_nothing(detail, far):
    rng, sizes = np.random.default_rng(1), np.array([1e-9, 1, 1e-9, 1e-9, 1, 1e-9])
    points, centres = sizes * rng.uniform(-1, 1, (40, 6)), sizes * rng.uniform(-1, 1, (50, 6))
    points[7, 3] = far
    function, theta = KernelFunction("gaussian", np.zeros(6), np.ones(6), detail=detail), rng.normal(size=50)
    gaps = points[:, None] - centres
    k = np.exp(-np.sum(gaps**2, axis=2) / 2)
    if detail:
        k += 0.3 * Matern(detail.width, nu=1.5)(points, centres)
    products = Compiled(function, centres)
    assert_allclose(products.matrix(points), k, atol=1e-14, rtol=0)
    assert_allclose(products.times(points, theta), k @ theta, atol=1e-13, rtol=0)
    assert_allclose(products.symmetric(theta), function.matrix(centres, centres) @ theta, atol=1e-13, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('kind="rbf"', "kind= takes one of"),
        ("degree=2", "degree= belongs to"),
        ("width=0", "width= must be a number above 0"),
        ("width=1e-200", "far too small"),
        ("width=[1, 2, 3]", "2 inputs, but width= has 3"),
        ("penalty=-1", "penalty= must be"),
        ("centers=0", "a count of centers="),
        ('centers="some"', 'a count, "all"'),
        ("centers=[[1, 2], [3]]", 'a count, "all"'),
        ("centers=[1, 2, 3]", "each of centers= has 1 number"),
        ('kind="product", modes=[3, 3]', "modes= is for"),
        ("width=1, penalty=1, modes=[9000, 9000]", "Give fewer modes="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(f"kernel(., {options})", *surface(20))
