"""Robust losses."""

from functools import partial

import numpy as np
from job import Job, agree_to

import basisfit as bf

#: The curves are compared on this many of the rows.
PROBE = slice(1000)


def table(rows, draw="uniform", weighted=False):
    """Makes (x, y, weights), with one row in twenty shifted by 100 noise widths."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(200, int(rows * scale))
        x = rng.uniform(-1, 1, n) if draw == "uniform" else rng.normal(0, 0.3, n)
        y = x - x**3 + rng.normal(0, 0.1, n) + 10 * (rng.random(n) < 0.05)
        return x, y, rng.uniform(0.5, 2, n) if weighted else None

    return make


def ours(degree, loss, data):
    x, y, weights = data
    fit = bf.fit(f"poly(x, {degree})", x, y, weights=weights, loss=loss)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(x[PROBE])


def rlm(degree, loss, data):
    from statsmodels.robust import norms
    from statsmodels.robust.robust_linear_model import RLM

    x, y, weights = data
    columns = np.vander(x, degree + 1)
    if weights is not None:
        columns, y = columns * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    norm = norms.HuberT() if loss == "huber" else norms.TukeyBiweight()
    result = RLM(y, columns, norm).fit()
    assert len(result.bse) == degree + 1
    return lambda: np.polyval(result.params, x[PROBE])


def job(name, loss, degree, size, data):
    title = f"{loss.capitalize()} `poly(x, {degree})`, {size}"
    sides = partial(ours, degree, loss), partial(rlm, degree, loss)
    return Job(name, title, "statsmodels `RLM`", 10, data, *sides, agree_to(1e-6))


JOBS = [
    job("huber", "huber", 5, "1e6 rows", table(1e6)),
    job("huber-varied", "huber", 3, "2e6 weighted normal rows", table(2e6, "normal", True)),
    job("tukey", "tukey", 5, "1e6 rows", table(1e6)),
]
