"""Errors in x and y."""

from functools import partial

import numpy as np
from job import Job

import basisfit as bf


def table(rows, degree, varied=False):
    """Makes (degree, x, y, the standard deviation of x, and that of y)."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(200, int(rows * scale))
        x = rng.normal(0, 0.4, n) if varied else rng.uniform(-1, 1, n)
        sx, sy = (rng.uniform(0.5, 1.5, n) * level if varied else level for level in (0.02, 0.05))
        y = np.polynomial.polynomial.polyval(x, [1, 2, -1, 1.5, 0.5, -0.3][: degree + 1])
        return degree, x + rng.normal(0, sx, n), y + rng.normal(0, sy, n), sx, sy

    return make


def ours(data):
    degree, x, y, sx, sy = data
    fit = bf.fit(f"poly(x, {degree})", x, y, sigma=sy, sigma_x=sx)
    return partial(np.array, [fit.coef, fit.stderr])


def odr(data):
    """Started from least squares."""
    from odrpack import odr_fit

    degree, x, y, sx, sy = data
    start = np.polynomial.polynomial.polyfit(x, y, degree)
    found = odr_fit(np.polynomial.polynomial.polyval, x, y, start, weight_x=sx**-2, weight_y=sy**-2)
    return partial(np.array, [found.beta, found.sd_beta])


def agree(data, ours, peer):
    gap = float(np.abs((ours[0] - peer[0]) / peer[1]).max())
    return gap <= 0.2, f"differ by {gap:.0e} standard errors"


JOBS = [
    Job(
        "sigma-x", "A cubic with errors in x and y, 1e5 rows", "odrpack", 20, table(1e5, 3), ours, odr, agree
    ),
    Job(
        "sigma-x-varied",
        "A quintic, with each row's own errors in x and y, 3e5 normal rows",
        "odrpack",
        20,
        table(3e5, 5, True),
        ours,
        odr,
        agree,
    ),
]
