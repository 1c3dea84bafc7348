"""One small table, and a model of it for each basis and each way that bases combine."""

import functools
import warnings

import numpy as np

import basisfit as bf


def table(rows=150, seed=1, reach=0.0):
    """With a `reach`, inputs go that share of their range beyond the usual one."""
    random = np.random.default_rng(seed)
    share = random.uniform(-reach, 1 + reach, (4, rows))
    x, z, far = 1 + 2 * share[0], 2000 + 20 * share[1], 1.7e9 + 600.123 * share[2]
    g, n = random.choice(["p", "q", "P"], rows), random.choice([1.0, 2.5, 10.0], rows)
    t = np.datetime64("2024-03-01T00:00:00") + (share[3] * 7e7).astype("m8[s]")
    y = np.sin(3 * x) + (z - 2010) ** 2 / 50 + (g == "q") * x + np.cos(share[2] * 9) + np.sin(share[3] * 14)
    flag = random.random(rows) < 0.5
    return {
        "x": x,
        "z": z,
        "far": far,
        "g": g,
        "n": n,
        "t": t,
        "flag": flag,
        "y": y + random.normal(0, 0.1, rows),
    }


MODELS = {
    "constant": "y ~ 1",
    "line": "y ~ x",
    "far_line": "y ~ far + z",
    "cubic": "y ~ poly(x, 3)",
    "far_cubic": "y ~ poly(far, 3)",
    "high_degree": "y ~ poly(x, 30)",
    "no_intercept": "y ~ poly(x, 4) - 1",
    "powers": "y ~ poly(x, powers=[2, 5])",
    "monomials": "y ~ poly(x, z, far, 3, interactions=2)",
    "bare_monomials": "y ~ poly(x, n, 2) - 1",
    "tensor": "y ~ poly(x, 3) * poly(z, 2)",
    "products": "y ~ poly(x, 2):poly(z, 2)",
    "fourier": "y ~ fourier(x, 2)",
    "far_fourier": "y ~ fourier(far, 9, period=418.91234567891234)",
    "two_fouriers": "y ~ fourier(x, 7, period=2) * fourier(z, 1, period=30)",
    "spline": "y ~ spline(x, k=12)",
    "far_spline": "y ~ spline(far, k=8, degree=2) - 1",
    "broken_line": "y ~ spline(x, degree=1, knots=[1.5, 2.25], penalty=0)",
    "periodic_spline": "y ~ spline(far, k=7, period=418.9)",
    "stiffened_spline": "y ~ spline(x, knots=[1.5, 1.6, 2.4], stiffness=[30, 1, 2, 50, 900])",
    "additive": "y ~ spline(x, k=20) + spline(z, k=20) + g",
    "spline_by": "y ~ g + spline(x, k=6, by=g)",
    "tensor_spline": "y ~ spline(x, k=5, degree=1) * spline(z, k=4, degree=2)",
    "factor": "y ~ g - 1",
    "factors": "y ~ g * factor(n) + flag",
    "random": "y ~ x + random(g) + random(g):x + random(n)",
    "slopes": "y ~ g + g:x + factor(I(2 * n))",
    "computed": "exp(y / 9) ~ I(-x^2) + I(1 / x - 2^-x) + sqrt(abs(z - 1990)) + log10(z * x) + cos(x):sin(x)",
    "log_spline": "y ~ spline(log(x), k=7)",
    "shared_column": "y ~ poly(x, 2) * fourier(x, 1, period=2.1)",
    "dates": "y ~ t + fourier(t, 2, period='1y')",
    "date_spline": "y ~ spline(t, k=9)",
    "gaussian": "y ~ kernel(x, width=0.4, penalty=0.1, centers=12)",
    "matern52": "y ~ kernel(x, z, kind='matern52', width=[1, 10], penalty=0.1, centers=12)",
    "matern32": "y ~ kernel(far, kind='matern32', width=200, penalty=0.1, centers=12)",
    "exponential": "y ~ kernel(x, kind='exponential', width=1, penalty=0.1, centers=12)",
    "polynomial_kernel": "y ~ kernel(x, n, kind='polynomial', degree=3, width=3, penalty=0.1, centers=8)",
    "shaped_kernel": "y ~ kernel(x, z, factor(g), width=[1, 2, 3], warp=[[0, 0.7], [0, 0]], detail=0.1, "
    "detail_width=[0.3, 1, 1], penalty=0.1, centers=2)",
    "product_kernel": "y ~ kernel(x, z, kind='product', degree=2, width=[1, 10], penalty=0.1, centers=8)",
    "kernel_modes": "y ~ kernel(x, width=0.4, penalty=0.1, modes=12)",
    "kernel_modes_2d": "y ~ kernel(x, z, width=[1, 10], penalty=0.1, modes=[4, 3])",
    "kernel_by": "y ~ g * kernel(x, width=0.4, penalty=0.1, centers=5)",
    "searched_period": "y ~ poly(x, 3) + fourier(far, 1, period=(300, 600))",
    "equation": "y = a[g] * sin(w * x) + b * exp(-x) + sqrt(x) + c",
    "peak": "y ~ peaks(z, 1, kind='lorentzian') + poly(x, 2)",
    "rational": "y ~ rational(x, 2, 2)",
}


@functools.cache
def fitted(name):
    return bf.fit(MODELS[name], table())


def quietly(function, *arguments, **options):
    """For calls that go beyond the data on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.BasisfitWarning)
        return function(*arguments, **options)
