"""Splines."""

from functools import partial

import numpy as np
from job import Job

import basisfit as bf

#: The curves are compared on this many of the rows.
PROBE = slice(5000)

DRAWS = {
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "beta": lambda rng, shape: rng.beta(2, 5, shape),
    # `make_smoothing_spline` fails where random x come close together.
    "grid": lambda rng, shape: np.linspace(0, 1, shape[1])[None],
    "skewed grid": lambda rng, shape: np.geomspace(0.05, 1, shape[1])[None],
}


def table(rows, inputs, truth, draw="uniform", weighted=False):
    def make(scale):
        rng, n = np.random.default_rng(0), max(200, int(rows * scale))
        x = DRAWS[draw](rng, (inputs, n))
        weights = rng.uniform(0.5, 2, n) if weighted else np.ones(n)
        columns = {f"x{i + 1}": values for i, values in enumerate(x)} | ({"w": weights} if weighted else {})
        return columns | {"y": truth(x) + rng.normal(0, 0.3, n) / np.sqrt(weights), "truth": truth(x)}

    return make


def additive(x):
    return sum(np.sin((3 + i) * values) for i, values in enumerate(x))


def surface(x):
    return np.sin(6 * x[0]) * np.cos(5 * x[1]) + np.exp(-30 * ((x[0] - 0.4) ** 2 + (x[1] - 0.4) ** 2))


def probe(data):
    return {name: values[PROBE] for name, values in data.items()}


def ours(model, data):
    fit = bf.fit(f"y ~ {model}", data, weights="w" if "w" in data else None)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(probe(data))


def least_squares(size, data):
    from scipy.interpolate import make_lsq_spline

    order = np.argsort(data["x1"])
    x, weights = data["x1"][order], np.sqrt(data["w"][order]) if "w" in data else None
    knots = np.pad(x[np.linspace(0, len(x) - 1, size - 2).astype(int)], 3, "edge")
    spline = make_lsq_spline(x, data["y"][order], knots, w=weights, method="norm-eq", check_finite=False)
    return lambda: spline(data["x1"][PROBE])


def smoothing(data):
    from scipy.interpolate import make_smoothing_spline

    x = data["x1"] * len(data["y"]) / 10  # Its search for the penalty assumes units like these.
    spline = make_smoothing_spline(x, data["y"], data.get("w"))
    return lambda: spline(x[PROBE])


def bam(terms, data):
    import mgcv

    weights = ", weights = w" if "w" in data else ""
    return mgcv.run(
        f"bam(y ~ {terms}, data = train, discrete = TRUE, nthreads = 2{weights})", data, probe(data)
    )


def near_the_truth(data, ours, peer):
    """The knots differ, so each curve is measured against the true function. Ours may be 10% worse."""
    mine, theirs = (np.sqrt(np.mean((curve - data["truth"][PROBE]) ** 2)) for curve in (ours, peer))
    return mine <= 1.1 * theirs, f"error {mine:.3g} against {theirs:.3g}"


def job(name, title, model, data, peer_name, peer, target):
    return Job(name, title, peer_name, target, data, partial(ours, model), peer, near_the_truth)


def unpenalised(name, size, rows, data):
    title, model = f"{size} B-splines, no penalty, {rows}", f"spline(x1, k={size}, penalty=0)"
    return job(name, title, model, data, "`make_lsq_spline`", partial(least_squares, size), 20)


def smooths(name, count, size, rows, data):
    model = " + ".join(f"spline(x{i + 1}, k={size})" for i in range(count))
    terms = " + ".join(f's(x{i + 1}, k = {size}, bs = "cr")' for i in range(count))
    return job(
        name, f"{count} splines of k = {size}, {rows}", model, data, "mgcv `bam`", partial(bam, terms), 15
    )


def tensor(name, a, b, rows, data):
    model, peer = f"spline(x1, k={a}) * spline(x2, k={b})", partial(bam, f"te(x1, x2, k = c({a}, {b}))")
    return job(name, f"{a} × {b} tensor spline, {rows}", model, data, "mgcv `bam`", peer, 10)


def smoother(name, rows, data):
    return job(name, f"`spline(x)`, {rows}", "spline(x1)", data, "`make_smoothing_spline`", smoothing, 30)


JOBS = [
    unpenalised("bsplines", 100, "1e7 rows", table(1e7, 1, additive)),
    unpenalised("bsplines-varied", 250, "5e6 weighted skewed rows", table(5e6, 1, additive, "beta", True)),
    smooths("smooths", 10, 20, "1e6 rows", table(1e6, 10, additive)),
    smooths("smooths-varied", 6, 30, "2e6 weighted skewed rows", table(2e6, 6, additive, "beta", True)),
    tensor("tensor", 20, 20, "1e6 rows", table(1e6, 2, surface)),
    tensor("tensor-varied", 15, 24, "2e6 weighted skewed rows", table(2e6, 2, surface, "beta", True)),
    smoother("smoother", "5,000 rows", table(5000, 1, lambda x: np.sin(20 * x[0]), "grid")),
    smoother(
        "smoother-varied",
        "2,000 weighted skewed rows",
        table(2000, 1, lambda x: np.sin(9 * x[0]), "skewed grid", True),
    ),
]
