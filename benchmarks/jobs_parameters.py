"""Unknown parameters, with no starting values, beside SciPy's `curve_fit` from good ones."""

from functools import partial

import numpy as np
from job import Job, agree_to

import basisfit as bf

PROBE = slice(1000)
#: Each peer's function, its true parameters, and the factors by which its start is off.
CURVES = {
    "decays": (lambda t, a, s, b, u, c: a * np.exp(-t / s) + b * np.exp(-t / u) + c, [3, 0.5, 2, 3, 1]),
    "peaks": (
        lambda t, a, m, s, b, k, u, c: (
            a * np.exp(-(((t - m) / s) ** 2)) + b * np.exp(-(((t - k) / u) ** 2)) + c
        ),
        [3, 2, 0.8, 2, 4, 1.2, 1],
    ),
}
OFF = np.array([1.3, 0.75, 0.7, 1.25, 1.2, 0.8, 1.1])


def rows(curve, count, weighted=False):
    def make(scale):
        rng, n = np.random.default_rng(0), max(500, int(count * scale))
        t = rng.exponential(3, n) if weighted else rng.uniform(0, 10, n)
        weights = rng.uniform(0.5, 2, n) if weighted else None
        function, true = CURVES[curve]
        return t, function(t, *true) + rng.normal(0, 0.05, n) / np.sqrt(weights if weighted else 1), weights

    return make


def ours(model, data):
    t, y, weights = data
    fit = bf.fit(model, t, y, weights=weights)
    assert np.isfinite(fit.params.stderr).all()
    return lambda: fit.predict(t[PROBE])


def peer(curve, data):
    from scipy.optimize import curve_fit

    (t, y, weights), (function, true) = data, CURVES[curve]
    found, _ = curve_fit(function, t, y, true * OFF[: len(true)], None if weights is None else weights**-0.5)
    return lambda: function(t[PROBE], *found)


def decay(t, amplitude, tau, level):
    return amplitude * np.exp(-t / tau) + level


def groups(count, length, even):
    def make(scale):
        rng, m = np.random.default_rng(0), max(20, int(count * scale))
        t = np.tile(np.linspace(0, 10, length), (m, 1)) if even else rng.uniform(0, 10, (m, length))
        true = rng.uniform([1, 0.5, -1], [5, 4, 1], (m, 3))
        return t, decay(t, *true.T[:, :, None]) + rng.normal(0, 0.05, t.shape), true

    return make


def ours_by_group(model, name, data):
    t, y, _ = data
    labels = np.arange(len(t)).repeat(t.shape[1])
    table = bf.fit_groups(model, {"t": t.ravel(), "y": y.ravel(), "g": labels}, by="g").table()
    assert np.isfinite(table[f"se({name})"]).all()
    return lambda: table[name]


def peer_by_group(data):
    from scipy.optimize import curve_fit

    found = [curve_fit(decay, t, y, true * OFF[:3])[0][1] for t, y, true in zip(*data, strict=True)]
    return lambda: np.array(found)


def whole(name, title, model, curve, data):
    sides = partial(ours, model), partial(peer, curve)
    return Job(name, title, "`curve_fit`, started within 30%", 3, data, *sides, agree_to(1e-5))


def grouped(name, title, model, parameter, data):
    sides = partial(ours_by_group, model, parameter), peer_by_group
    return Job(name, title, "a loop of `curve_fit`, well started", 10, data, *sides, agree_to(1e-4))


JOBS = [
    whole("decays", "`decay(x, 2)`, 1e6 rows", "decay(x, 2)", "decays", rows("decays", 1e6)),
    whole(
        "decays-equation",
        "Two decays as an equation, 1e6 rows",
        "y = a*exp(-x/s) + b*exp(-x/u) + c",
        "decays",
        rows("decays", 1e6),
    ),
    whole(
        "decays-varied",
        "`peaks(x, 2)`, 2e6 weighted skewed rows",
        "peaks(x, 2)",
        "peaks",
        rows("peaks", 2e6, True),
    ),
    grouped(
        "decay-groups",
        "`decay(t, 1)`, 10,000 groups of 100",
        "y ~ decay(t, 1)",
        "tau1",
        groups(1e4, 100, True),
    ),
    grouped(
        "decay-groups-varied",
        "A decay as an equation, 20,000 unsorted groups of 40",
        "y = a*exp(-t/tau) + c",
        "tau",
        groups(2e4, 40, False),
    ),
]
