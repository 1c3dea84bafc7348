"""Polynomials and Fourier series."""

from functools import partial

import numpy as np
from job import Job, agree_to
from numpy.polynomial import chebyshev

import basisfit as bf

#: The curves are compared on this many of the rows.
PROBE = slice(1000)


def table(rows, inputs=1, draw="uniform", weighted=False):
    """Makes (x, y, weights)."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(30, int(rows * scale))
        shape = (n,) if inputs == 1 else (n, inputs)
        x = rng.uniform(-1, 1, shape) if draw == "uniform" else getattr(rng, draw)(size=shape)
        y = np.sin(3 * x.reshape(n, -1).mean(axis=1)) + rng.normal(0, 0.1, n)
        return x, y, rng.uniform(0.5, 2, n) if weighted else None

    return make


def ours(model, data):
    x, y, weights = data
    fit = bf.fit(model, x, y, weights=weights)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(x[PROBE])


def pipeline(degree, data):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    x, y, weights = data
    x = x.reshape(len(y), -1)
    features = PolynomialFeatures(degree, include_bias=False, order="F")
    model = make_pipeline(features, Ridge(1e-12, solver="cholesky", copy_X=False))
    model.fit(x, y, **({} if weights is None else {"ridge__sample_weight": weights}))
    return lambda: model.predict(x[PROBE])


def normal_equations(columns, data):
    x, y, weights = data
    matrix = columns(x)
    weighted = matrix if weights is None else matrix * weights[:, None]
    coef = np.linalg.solve(weighted.T @ matrix, y @ weighted)
    return lambda: matrix[PROBE] @ coef


def waves(harmonics, period, x):
    angles = np.outer(x, np.arange(1, harmonics + 1) * (2 * np.pi / period))
    matrix = np.ones((len(x), 2 * harmonics + 1))
    np.sin(angles, out=matrix[:, 1 : harmonics + 1])
    np.cos(angles, out=matrix[:, harmonics + 1 :])
    return matrix


def chebyshev_products(degrees, x):
    return chebyshev.chebvander2d(*x.T, degrees)


def polyfit(degree, data):
    x, y, weights = data
    coef, _ = np.polyfit(x, y, degree, w=None if weights is None else np.sqrt(weights), cov=True)
    return lambda: np.polyval(coef, x[PROBE])


def to_predict(scale):
    x, y, _ = table(1e7)(scale)
    return x, bf.fit("poly(x, 8)", np.append(x[:5000], [-1, 1]), np.append(y[:5000], [0, 0]))


def predicted(values):
    return lambda: values[PROBE]


def job(name, model, size, data, peer_name, peer, target, tolerance=1e-7):
    return Job(
        name, f"`{model}`, {size}", peer_name, target, data, partial(ours, model), peer, agree_to(tolerance)
    )


def beside_pipeline(name, degree, size, data, target, x="x"):
    return job(name, f"poly({x}, {degree})", size, data, "scikit-learn", partial(pipeline, degree), target)


def beside_polyfit(name, degree, size, data, target):
    return job(name, f"poly(x, {degree})", size, data, "`np.polyfit`", partial(polyfit, degree), target, 1e-6)


def fourier(name, harmonics, size, data, target):
    peer = partial(normal_equations, partial(waves, harmonics, 2))
    return job(name, f"fourier(x, {harmonics}, period=2)", size, data, "NumPy", peer, target)


def product(name, degrees, size, data, target):
    peer = partial(normal_equations, partial(chebyshev_products, degrees))
    return job(
        name, "poly(x1, {}) * poly(x2, {})".format(*degrees), size, data, "`chebvander2d`", peer, target
    )


JOBS = [
    beside_pipeline("poly", 10, "1e7 rows", table(1e7), 16),
    beside_pipeline("poly-varied", 7, "4e6 weighted rows", table(4e6, weighted=True), 8),
    fourier("fourier", 50, "1e6 rows", table(1e6), 30),
    fourier("fourier-varied", 32, "2e6 weighted normal rows", table(2e6, draw="normal", weighted=True), 30),
    product("product", (10, 10), "1e6 rows", table(1e6, 2), 5),
    product("product-varied", (7, 13), "2e6 weighted rows", table(2e6, 2, weighted=True), 5),
    beside_pipeline("inputs", 3, "8 inputs, 1e6 rows", table(1e6, 8), 3, "."),
    beside_pipeline(
        "inputs-varied", 4, "5 inputs, 1e6 weighted normal rows", table(1e6, 5, "normal", True), 3, "."
    ),
    beside_pipeline("small", 3, "100 rows", table(100), 3),
    beside_pipeline("small-varied", 2, "250 weighted normal rows", table(250, 1, "normal", True), 2),
    beside_polyfit("weighted", 6, "3e6 weighted normal rows", table(3e6, 1, "normal", True), 10),
    beside_polyfit("middling", 5, "3e4 rows", table(3e4), 2),
    beside_polyfit("skewed", 7, "2e6 lognormal rows", table(2e6, 1, "lognormal"), 2),
    Job(
        "predict",
        "predicting 1e7 rows of degree 8",
        "`np.polyval`",
        3,
        to_predict,
        lambda data: predicted(data[1].predict(data[0])),
        lambda data: predicted(np.polyval(data[1].coef[::-1], data[0])),
    ),
]
