"""Double-double arithmetic against exact fractions."""

from fractions import Fraction

import numpy as np

from basisfit.core.double import Double

exact = np.vectorize(Fraction, otypes=[object])


def value(double):
    return exact(double.high) + exact(double.low)


def random(rng, *shape):
    return Double.sum(rng.normal(size=shape), 1e-17 * rng.normal(size=shape))


def test_sums_and_products_keep_30_digits():
    rng = np.random.default_rng(0)
    a, b = random(rng, 200), random(rng, 200)
    assert abs(value(a + b) - (value(a) + value(b))).max() < 1e-30
    assert abs(value(a * b) / (value(a) * value(b)) - 1).max() < 1e-30


def test_matrix_products_keep_26_digits_whatever_the_scale_of_each_row():
    rng = np.random.default_rng(0)
    scales = 2.0 ** np.array([[-200], [0], [300]])
    a, b = random(rng, 3, 500) * scales, random(rng, 500, 2)
    assert abs((value(a @ b) - value(a) @ value(b)) / exact(scales)).max() < 1e-26
