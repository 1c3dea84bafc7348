"""Certified values, and problems that defeat ordinary least squares."""

import json
from decimal import Decimal

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import basisfit as bf
from support import exact_fit, exact_powers, public

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


def digits(values, certified):
    errors = [
        abs(Decimal(v) - c) / (abs(c) or 1) for v, c in zip(values, map(Decimal, certified), strict=True)
    ]
    return -np.log10(max(float(max(errors)), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_nist_to_the_limit_of_float64(name):
    certified = json.loads(public("nist/certified.json").read_text())[name]
    limit = json.loads(public("nist/float64_limits.json").read_text())[name]["float64_inputs"]
    terms = "." if name == "Longley" else f"poly(x, {certified['degree']})"
    fit = bf.fit(f"y ~ {terms}" + ("" if certified["intercept"] else " - 1"), public(f"nist/{name}.csv"))
    assert digits(fit.coef, certified["coef"]) >= limit["coef"] - 0.3
    assert digits(fit.stderr, certified["se"]) >= limit["se"] - 0.6


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    degree=st.integers(1, 11),
    offset=st.sampled_from([0, 3, -50, 2000, 1e6]),
    draw=st.sampled_from(["uniform", "normal", "lognormal"]),
    noise=st.sampled_from([1e-9, 1e-2, 1e4]),
    weighted=st.booleans(),
    intercept=st.booleans(),
)
def test_ill_conditioned_polynomials_keep_13_digits(seed, degree, offset, draw, noise, weighted, intercept):
    rng = np.random.default_rng(seed)
    t = getattr(rng, draw)(size=40)
    x, y = offset + t, np.cos(t) + noise * rng.normal(size=40)
    weights = rng.lognormal(size=40) if weighted else None
    fit = bf.fit(
        f"poly(x, {degree})" + ("" if intercept else " - 1"), x, y, weights=weights, noise="independent"
    )
    coef, stderr, _ = exact_fit(exact_powers(x, range(not intercept, degree + 1), 250), y, weights, 250)
    assert_allclose(fit.coef, coef, rtol=1e-13)
    assert_allclose(fit.stderr, stderr, rtol=1e-13)


@pytest.mark.parametrize(
    ("model", "exponents"),
    [
        ("poly(a, 3) * poly(b, 1)", [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1), (1, 1), (2, 1), (3, 1)]),
        ("poly(a, b, 2)", [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]),
        ("poly(a, b, 2) - 1", [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]),
        ("poly(a, powers=[2, 4, 5]) + a:b", [(0, 0), (2, 0), (4, 0), (5, 0), (1, 1)]),
    ],
)
def test_several_offset_inputs_keep_13_digits(model, exponents):
    rng = np.random.default_rng(0)
    a, y = 1000 + rng.uniform(size=50) * 10, rng.normal(size=50)
    b = 2 * a + rng.normal(size=50)
    with mpmath.workdps(120):
        pairs = list(zip(map(mpmath.mpf, a.tolist()), map(mpmath.mpf, b.tolist()), strict=True))
        coef, stderr, _ = exact_fit([[u**i * v**j for u, v in pairs] for i, j in exponents], y)
    fit = bf.fit(f"y ~ {model}", {"a": a, "b": b, "y": y})
    assert_allclose(fit.coef, coef, rtol=1e-13)
    assert_allclose(fit.stderr, stderr, rtol=1e-13)


def hard_case(name):
    """(x, y, weights, degree) on 200 rows."""
    rng = np.random.default_rng(1)
    t = rng.uniform(size=200)
    y = np.sin(5 * t) + 0.1 * rng.normal(size=200)
    return {
        "degree 40": (t, y, None, 40),
        "lognormal": (rng.lognormal(0, 2, 200), y, None, 8),
        "outlier": (np.append(t[1:], 1000), np.roll(y, -1), None, 8),
        "tiny span": (1e-9 * t, y, None, 8),
        "huge span": (1e12 * t, y, None, 8),
        "large mean": (t, 1e9 + y, None, 8),
        "heavy weights": (t, y, np.append([1e12, 1e12], np.ones(198)), 8),
        "int32": ((1e5 * t).astype(np.int32), y, None, 8),
    }[name]


HARD = ["degree 40", "lognormal", "outlier", "tiny span", "huge span", "large mean", "heavy weights", "int32"]


@pytest.mark.parametrize("name", HARD)
def test_hard_cases_at_200_rows_and_at_a_million(name):
    x, y, weights, degree = hard_case(name)
    # The rare rows stay rare: only the others are repeated, which the exact solution sees as weights.
    repeats = np.full(200, 5050)
    repeats[[0, 1, x.argmax()]] = 1
    for counts in (np.ones(200, int), repeats):
        order = np.random.default_rng(0).permutation(np.repeat(np.arange(200), counts))
        fit = bf.fit(
            f"poly(x, {degree})", x[order], y[order], weights=None if weights is None else weights[order]
        )
        exact = exact_fit(
            exact_powers(x, range(degree + 1)), y, counts * (1 if weights is None else weights)
        )[2]
        assert_allclose(fit.predict(x), exact, rtol=0, atol=1e-6 * y.std())


def test_a_nearly_exact_large_fit_has_the_right_residuals():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(size=1_000_000), 1e-9 * rng.normal(size=1_000_000)
    assert bf.fit("poly(x, 3)", x, 5 + x**3 + noise).residual_sd == pytest.approx(noise.std(), rel=1e-4)


@pytest.mark.parametrize("n", [500, 1_000_000])
def test_a_large_x_is_reduced_by_the_period_exactly(n):
    k = np.arange(n)
    fit = bf.fit("fourier(x, 2, period=7)", 7e14 + k, np.cos(4 * np.pi * (k % 7) / 7))
    assert_allclose(fit.coef, [0, 0, 0, 0, 1], atol=1e-13)


def test_skipping_the_precise_residuals_never_costs_the_13th_digit(monkeypatch):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        n, degree = rng.choice([35, 100, 1000]), rng.integers(1, 7)
        x = 2 * rng.uniform(size=n) + rng.choice([-1, 0, 5])
        y = np.sin(3 * x) + rng.normal(0, rng.choice([0.01, 0.1, 10]), n) + rng.choice([0, 30])
        fits = []
        for few_rows in (30, 4000):
            monkeypatch.setattr("basisfit.loop.systems.refinement.FEW_ROWS", few_rows)
            fits.append(bf.fit(f"poly(x, {degree})", x, y))
        assert_allclose(*([fit.coef, fit.stderr] for fit in fits), rtol=1e-13)
