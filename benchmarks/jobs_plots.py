"""Drawing every row of a large table."""

import io

import numpy as np
from job import Job
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import basisfit as bf

CELLS = 300, 200


def rows(scale):
    rng, n = np.random.default_rng(0), max(20_000, int(1e7 * scale))
    x = rng.normal(size=n)
    y = np.sin(2 * x) + rng.normal(0, 0.3, n)
    return x, y, bf.fit("poly(x, 9)", x, y)


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=200)
    return lambda: np.ma.filled(figure.axes[0].collections[0].get_array(), 0).ravel()


def ours(data):
    x, y, fit = data
    return rendered(fit.plot(data=(x, y)))


def hist2d(data):
    figure = Figure((6.4, 4.2), layout="constrained")
    figure.subplots().hist2d(*data[:2], CELLS, norm=LogNorm())
    return rendered(figure)


JOBS = [Job("plot", "a density plot of 1e7 rows, as a PNG", "matplotlib's `hist2d`", 1, rows, ours, hist2d)]
