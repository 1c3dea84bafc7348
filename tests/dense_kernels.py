"""Kernel fits worked out from their definitions, with whole matrices."""

import numpy as np
from scipy.spatial.distance import cdist


def surface(rows, inputs=2, noise=0.1, seed=0):
    """(x, y), where y depends on the first two inputs at most."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, inputs))
    return x, truth(x) + noise * rng.normal(size=rows)


def truth(x):
    return 3 + np.sin(2 * x[:, 0]) * np.cos(x[:, min(1, x.shape[1] - 1)])


def as_table(x, y, **more):
    return {f"x{k + 1}": column for k, column in enumerate(x.T)} | {"y": y, **more}


def gaussian(a, b, width):
    return np.exp(-cdist(a / width, b / width, "sqeuclidean") / 2)


def exact(k, y, penalty, others, weights=1.0):
    """(the others' coefficients, θ), from the bordered system."""
    count = others.shape[1]
    noisy = k + np.diag(np.broadcast_to(penalty / weights, len(y)))
    system = np.block([[noisy, others], [others.T, np.zeros((count, count))]])
    theta, beta = np.split(np.linalg.solve(system, np.append(y, np.zeros(count))), [len(y)])
    return beta, theta


def on_centres(x, y, centres, width, penalty, others, weights):
    """The fitted values, by QR of the rows stacked on the root of the penalty."""
    values, vectors = np.linalg.eigh(gaussian(centres, centres, width))
    root = np.sqrt(penalty * values.clip(0))[:, None] * vectors.T
    matrix, roots = np.hstack([others, gaussian(x, centres, width)]), np.sqrt(weights)
    stacked = np.vstack([matrix * roots[:, None], np.pad(root, [(0, 0), (others.shape[1], 0)])])
    return matrix @ np.linalg.lstsq(stacked, np.append(y * roots, np.zeros(len(root))), 1e-14)[0]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def few_tuning_rows(monkeypatch, count):
    for name in ("FIRST_ROWS", "MOST_ROWS"):
        monkeypatch.setattr(f"basisfit.search.kernels.rows.{name}", count)
