"""Kernel fits: exact, on centres, and by the Fourier route."""

from functools import partial

import numpy as np
from job import Job, agree_to

import basisfit as bf

TEST_ROWS, NOISE = 5_000, 0.1


def signal(x):
    return np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1] + np.cos(x[:, 1:].sum(axis=1))


def table(rows, inputs, draw="normal", weighted=False):
    """Makes (x, y, weights, test x, test y)."""

    def make(scale):
        rng, n = np.random.default_rng(0), max(1000, int(rows * scale))
        shape = (n + TEST_ROWS, inputs)
        x = rng.normal(size=shape) if draw == "normal" else rng.uniform(-1, 1, shape)
        y = signal(x) + rng.normal(0, NOISE, len(x))
        test = x[n:].clip(x[:n].min(axis=0), x[:n].max(axis=0))
        return x[:n], y[:n], rng.uniform(0.5, 2, n) if weighted else None, test, y[n:]

    return make


def ours(model, data):
    x, y, weights, test, _ = data
    fit = bf.fit(model, x, y, weights=weights)
    return lambda: fit.predict(test)


def ridge_for(width, penalty):
    from sklearn.kernel_ridge import KernelRidge

    return KernelRidge(alpha=penalty, kernel="rbf", gamma=0.5 / width**2)


def kernel_ridge(width, penalty, data, thinning=1):
    x, y, weights, test, _ = data
    most = len(y) // thinning
    model = ridge_for(width, penalty).fit(x[:most], y[:most], None if weights is None else weights[:most])
    return lambda: model.predict(test)


def nystroem(width, penalty, count, data):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    x, y, weights, test, _ = data
    features = Nystroem(gamma=0.5 / width**2, n_components=min(count, len(y)), random_state=0)
    model = make_pipeline(features, Ridge(penalty, solver="cholesky", copy_X=False))
    model.fit(x, y, ridge__sample_weight=weights)
    return lambda: model.predict(test)


def as_accurate(data, found, peer):
    """Our test error is within 4% of the peer's."""
    mine, its = (float(np.sqrt(np.mean((curve - data[-1]) ** 2))) for curve in (found, peer))
    return mine <= 1.04 * its, f"test RMSE {mine:.4f} and {its:.4f}"


def exact_model(width, penalty):
    return f'kernel(., width={width}, penalty={penalty}, centers="all") - 1'


def exact(name, rows, data, width, penalty):
    sides = partial(ours, exact_model(width, penalty)), partial(kernel_ridge, width, penalty)
    title = f"exact kernel fit, {rows}, width {width}, penalty {penalty}"
    return Job(name, title, "`KernelRidge`", 3, data, *sides, agree_to(1e-6))


def on_centres(name, rows, data, width, penalty, count):
    model = f"kernel(., width={width}, penalty={penalty}, centers={count})"
    sides = partial(ours, model), partial(nystroem, width, penalty, count)
    return Job(name, f"{rows}, {count:,} centres", "`Nystroem` and `Ridge`", 8, data, *sides, as_accurate)


def by_modes(name, rows, data, options):
    sides = partial(ours, f"kernel(., {options})"), partial(kernel_ridge, 1, 0.01, thinning=1000)
    return Job(name, f"Gaussian kernel, {rows}", "`KernelRidge` on 1e4 of them", 1, data, *sides, as_accurate)


def to_predict(scale):
    """New rows, our fit, and the peer holding the same coefficients."""
    x, y, *_ = table(1e4, 8)(scale)
    fit, peer = bf.fit(exact_model(2, 0.1), x, y), ridge_for(2, 0.1).fit(x[:2], y[:2])
    peer.X_fit_, peer.dual_coef_ = x, np.array(fit.coef)
    new = np.random.default_rng(1).normal(size=(5 * len(y), 8))
    return new.clip(x.min(axis=0), x.max(axis=0)), fit, peer


def predicting(side, data):
    values = data[side].predict(data[0])
    return lambda: values


JOBS = [
    exact("kernel", "1e4 rows × 8", table(1e4, 8), 2, 0.1),
    exact("kernel-narrow", "1e4 rows × 8", table(1e4, 8), 1, 0.01),
    exact("kernel-varied", "9e3 weighted uniform rows × 5", table(9e3, 5, "uniform", True), 1, 0.01),
    Job(
        "kernel-predict",
        "predicting 5e4 rows from 1e4 centres",
        "`KernelRidge.predict`",
        5,
        to_predict,
        partial(predicting, 1),
        partial(predicting, 2),
        agree_to(1e-6),
    ),
    on_centres("centres", "2e5 rows × 8", table(2e5, 8), 2, 0.01, 2000),
    on_centres(
        "centres-varied", "1.5e5 weighted uniform rows × 12", table(1.5e5, 12, "uniform", True), 2, 0.01, 2500
    ),
    by_modes("modes", "1e7 rows × 2", table(1e7, 2), "width=1, penalty=0.01"),
    by_modes(
        "modes-tuned",
        "1e7 weighted uniform rows × 2, tuned",
        table(1e7, 2, "uniform", True),
        'kind="gaussian"',
    ),
]
