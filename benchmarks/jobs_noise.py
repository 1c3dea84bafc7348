"""Splines under noise that is not independent and of one level. Ours finds the noise, and mgcv is told it."""

from functools import partial

import numpy as np
from job import Job
from jobs_splines import near_the_truth, probe
from scipy.signal import lfilter

import basisfit as bf


def logged(rows, correlation, cycles):
    def make(scale):
        rng, n = np.random.default_rng(0), max(200, int(rows * scale))
        truth = np.sin(2 * np.pi * cycles * np.arange(n) / n)
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(0, 0.3, n))
        return {"t": np.arange(n, dtype=float), "y": truth + noise, "truth": truth}

    return make


def fanning(rows, skew):
    def make(scale):
        rng, n = np.random.default_rng(0), max(200, int(rows * scale))
        x = rng.beta(1, skew, n)
        return {"x": x, "y": np.sin(6 * x) + rng.normal(0, 0.2 + 0.4 * x), "truth": np.sin(6 * x)}

    return make


def spread_out(data):
    """Rows from the whole series come first, which is where the curves are compared."""
    order = np.random.default_rng(0).permutation(len(data["y"]))
    return {name: values[order] for name, values in data.items()}


def our_side(model, data):
    fit = bf.fit(f"y ~ {model}", data)
    assert fit.noise != "independent"
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(probe(spread_out(data)))


def peer_side(call, data):
    import mgcv

    found = mgcv.run(call, data, probe(spread_out(data)))
    return found._replace(curve=lambda: found.curve()[: len(probe(data)["y"])])  # `gaulss` adds the level.


def check(data, mine, theirs):
    return near_the_truth(spread_out(data), mine, theirs)


def job(name, title, model, data, peer_name, call, target):
    return Job(
        name, title, peer_name, target, data, partial(our_side, model), partial(peer_side, call), check
    )


def short(name, rows, data):
    call = "gamm(y ~ s(t, k = 20), data = train, correlation = nlme::corAR1())$gam"
    return job(name, f"`spline(t)`, serial noise, {rows}", "spline(t)", data, "mgcv `gamm`", call, 30)


def long(name, size, rows, correlation, data):
    call = f'bam(y ~ s(t, k = {size}, bs = "cr"), data = train, discrete = TRUE, nthreads = 2, rho = {correlation})'
    return job(name, f"k = {size}, serial noise, {rows}", f"spline(t, k={size})", data, "mgcv `bam`", call, 5)


def varying(name, rows, data):
    call = "gam(list(y ~ s(x, k = 20), ~ s(x)), data = train, family = gaulss())"
    return job(name, f"`spline(x)`, varying noise, {rows}", "spline(x)", data, "mgcv `gaulss`", call, 50)


JOBS = [
    short("serial", "1,000 rows", logged(1000, 0.8, 1)),
    short("serial-varied", "1,500 rows", logged(1500, 0.5, 2)),
    long("serial-large", 20, "1e6 rows", 0.8, logged(1e6, 0.8, 1)),
    long("serial-large-varied", 30, "2e6 rows", 0.95, logged(2e6, 0.95, 3)),
    varying("varying", "1e5 rows", fanning(1e5, 1)),
    varying("varying-varied", "5e4 skewed rows", fanning(5e4, 2)),
]
