"""Quantile curves, beside quantreg's fastest method. On Debian: r-cran-quantreg."""

from functools import partial

import numpy as np
from job import Job, agree_to
from jobs_splines import probe

import basisfit as bf


def table(rows, varied):
    """A `varied` one has a skewed x, weights, and skewed noise whose level grows."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(20_000, int(rows * scale))
        x = 2 * rng.beta(2, 5, n) - 1 if varied else rng.uniform(-1, 1, n)
        noise = (1.2 + x) * rng.gamma(2, 0.2, n) if varied else rng.normal(0, 0.3, n)
        return {"x": x, "y": np.sin(3 * x) + noise} | ({"w": rng.uniform(0.5, 2, n)} if varied else {})

    return make


def ours(degree, tau, data):
    fit = bf.fit(f"y ~ poly(x, {degree})", data, quantile=tau, weights="w" if "w" in data else None)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(probe(data))


def quantreg(degree, tau, data):
    """It is spared the standard errors."""
    import mgcv

    weights = ", weights = w" * ("w" in data)
    call = f'rq(y ~ poly(x, {degree}, raw = TRUE), tau = {tau}, data = train, method = "pfn"{weights})'
    return mgcv.run(call, data, probe(data), library="quantreg")


def job(name, degree, tau, size, data):
    sides = partial(ours, degree, tau), partial(quantreg, degree, tau)
    title = f"The {tau} quantile of `poly(x, {degree})`, {size}"
    return Job(name, title, 'quantreg `rq(method="pfn")`', 5, data, *sides, agree_to(1e-5))


JOBS = [
    job("quantile", 5, 0.9, "1e6 rows", table(1e6, False)),
    job("quantile-varied", 8, 0.25, "2e6 weighted, skewed rows", table(2e6, True)),
]
