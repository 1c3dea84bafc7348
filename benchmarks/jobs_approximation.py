"""Interpolation, and the least largest residual."""

import numpy as np
from job import Job, agree_to

import basisfit as bf


def franke(points):
    x, y = 9 * points.T[:2]
    hills = np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4) + np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
    others = 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4) - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    return (0.75 * hills + others) * np.cos(2 * points[:, 2:]).prod(axis=1)


def scattered(rows, inputs, shape=1.0):
    """Makes (points, values, new points), with a beta distribution of this shape along each input."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(500, int(rows * scale))
        points, new = rng.beta(shape, shape, (n, inputs)), rng.beta(shape, shape, (2 * n, inputs))
        return points, franke(points), new.clip(points.min(axis=0), points.max(axis=0))

    return make


def interpolate(data):
    values = bf.interpolate(*data[:2]).predict(data[2])
    return lambda: values


def thin_plate(data):
    from scipy.interpolate import RBFInterpolator

    values = RBFInterpolator(*data[:2])(data[2])
    return lambda: values


def no_higher_error(data, ours, peer):
    errors = [np.sqrt(np.mean((values - franke(data[2])) ** 2)) for values in (ours, peer)]
    return errors[0] <= errors[1], "errors {:.1e} / {:.1e}".format(*errors)


def table(noise):
    def make(scale):
        rng = np.random.default_rng(0)
        x = rng.uniform(-1, 1, max(1000, int(1e5 * scale)))
        return x, np.exp(np.sin(4 * x)) + rng.normal(0, noise, len(x))

    return make


def minimax(data):
    fit = bf.fit("poly(x, 10)", *data, loss="max")
    return lambda: fit.predict(data[0])


def linear_programme(data):
    from scipy.optimize import linprog

    x, y = data
    columns, ones = np.polynomial.chebyshev.chebvander(x, 10), np.ones((len(x), 1))
    sides = np.block([[columns, -ones], [-columns, -ones]])
    found = linprog(np.eye(12)[-1], sides, np.append(y, -y), bounds=(None, None)).x
    return lambda: columns @ found[:-1]


JOBS = [
    *(
        Job(f"scattered{name}", title, "`RBFInterpolator`", 5, data, interpolate, thin_plate, no_higher_error)
        for name, title, data in [
            ("", "Interpolating 1e4 points in 2 inputs, then predicting 2e4", scattered(1e4, 2)),
            ("-clustered", "The same, crowded in the middle", scattered(1e4, 2, 4.0)),
            ("-three", "The same in 3 inputs", scattered(1e4, 3)),
        ]
    ),
    *(
        Job(f"minimax{name}", title, "`linprog`", 10, table(noise), minimax, linear_programme, agree_to(1e-4))
        for name, title, noise in [
            ("", '`poly(x, 10)` with `loss="max"`, 1e5 rows', 0.0),
            ("-noisy", "The same with noise", 0.1),
        ]
    ),
]
