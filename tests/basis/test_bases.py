"""Each built-in basis keeps the contract."""

import runpy

import numpy as np
import pytest
from scipy.integrate import simpson

import basisfit as bf
from basis.contract import BuiltInContract, Contract
from support import ROOT, learned


class TestPolynomial(BuiltInContract):
    model = "poly(a, 6)"


class TestPolynomialOfTwo(BuiltInContract):
    model = "poly(a, b, 4)"


class TestPowers(BuiltInContract):
    model = "poly(a, powers=[5, 2])"


class TestFourier(BuiltInContract):
    model = "fourier(a, 4, period=3.5)"


class TestSpline(BuiltInContract):
    model = "spline(a, k=30)"


class TestPeriodicSpline(BuiltInContract):
    model = "spline(a, k=30, degree=4, period=2)"


class TestBumps(Contract):
    model = runpy.run_path(str(ROOT / "examples" / "bumps.py"))["bumps"]("a", 7)


class TestCustom(Contract):
    model = bf.custom(["a", "b"], {"ratio": np.divide, "larger": np.maximum})
    orders = ()


@pytest.mark.parametrize(
    "options", ["", ", degree=2", ", degree=5", ", period=3", ", degree=1", ", degree=1, period=3"]
)
def test_the_spline_penalty_matches_quadrature(options):
    rng = np.random.default_rng(0)
    (space,) = learned(f"y ~ spline(x, k=12{options})", {"x": rng.lognormal(size=99), "y": 0})[
        1
    ].design.spaces
    coding, edges = space.coding(), space.edges
    theta, length = rng.normal(size=11), np.ptp(edges)

    def derivative(x, order):
        return theta @ coding.free.T @ space.evaluate([x], [order]) * length**order

    if space.degree == 1:
        knots = edges[space.period is None : -1]
        expected = np.sum((derivative(knots + 1e-9, 1) - derivative(knots - 1e-9, 1)) ** 2)
    else:
        cells = np.linspace(edges[:-1] + 1e-11, edges[1:] - 1e-11, 201).T
        expected = sum(simpson(derivative(x, 2) ** 2, x=x) for x in cells) / length
    assert coding.penalty @ theta**2 == pytest.approx(expected, rel=1e-6)


def test_a_custom_function_need_not_be_hashable():
    x, functions = np.arange(6.0), {"square": np.poly1d([1, 0, 0]), "line": np.polynomial.Polynomial([0, 1])}
    assert bf.fit(bf.custom("x", functions), x, 1 + 2 * x**2 + 3 * x).coef == pytest.approx([1, 2, 3])
