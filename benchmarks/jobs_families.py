"""Counts and yes/no outcomes. The curves are compared on the link's scale."""

from functools import partial

import numpy as np
from job import Job
from jobs_splines import DRAWS, PROBE, additive, near_the_truth, probe

import basisfit as bf

RESPONSES = {
    "binomial": lambda rng, eta, trials: rng.binomial(trials, 1 / (1 + np.exp(-eta))) / trials,
    "poisson": lambda rng, eta, exposures: rng.poisson(exposures * np.exp(eta)) / exposures,
}


def table(rows, inputs, family, truth, draw="uniform", weighted=False):
    def make(scale):
        rng, n = np.random.default_rng(0), max(2000, int(rows * scale))
        x, weights = DRAWS[draw](rng, (inputs, n)), rng.integers(1, 5, n) if weighted else 1
        eta = truth(x) - truth(x).mean()
        columns = {f"x{i + 1}": values for i, values in enumerate(x)}
        columns |= {"w": weights.astype(float)} if weighted else {}
        return columns | {"y": RESPONSES[family](rng, eta, weights), "truth": eta}

    return make


def wavy(x):
    return additive(x) / 3


def straight(x):
    return np.cos(np.arange(len(x))) @ x * 0.7


def ours(model, family, data):
    fit = bf.fit(f"y ~ {model}", data, family=family, weights="w" if "w" in data else None)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(probe(data), scale="link")


def bam(terms, family, data):
    import mgcv

    weights = ", weights = w" if "w" in data else ""
    call = f"bam(y ~ {terms}, family = {family}, data = train, discrete = TRUE, nthreads = 2{weights})"
    return mgcv.run(call, data, probe(data))


def with_matrix(make, scale):
    """The peer's own input, made beforehand so that it is not timed."""
    data = make(scale)
    return data | {"X": np.column_stack([values for name, values in data.items() if name[0] == "x"])}


def ours_plain(model, data):
    return ours(model, "poisson", {name: values for name, values in data.items() if name != "X"})


def newton_cholesky(data):
    from sklearn.linear_model import PoissonRegressor

    model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-9)
    model.fit(data["X"], data["y"], sample_weight=data.get("w"))
    return lambda: data["X"][PROBE] @ model.coef_ + model.intercept_


def smooths(name, family, count, size, rows, *how):
    model = " + ".join(f"spline(x{i + 1}, k={size})" for i in range(count))
    terms = " + ".join(f's(x{i + 1}, k = {size}, bs = "cr")' for i in range(count))
    title = f"{count} splines of k = {size}, {family}, {rows} {'weighted skewed ' * bool(how)}rows"
    data, sides = table(float(rows), count, family, wavy, *how), (partial(ours, model), partial(bam, terms))
    return Job(
        name, title, "mgcv `bam`", 15, data, *(partial(side, family) for side in sides), near_the_truth
    )


def plain(name, count, rows, *how):
    model = " + ".join(f"x{i + 1}" for i in range(count))
    title = f"Poisson on {count} plain columns, {rows} {'weighted skewed ' * bool(how)}rows"
    data = partial(with_matrix, table(float(rows), count, "poisson", straight, *how))
    return Job(
        name, title, "scikit-learn `newton-cholesky`", 2, data, partial(ours_plain, model), newton_cholesky
    )


JOBS = [
    smooths("binomial-smooths", "binomial", 10, 20, "1e6"),
    smooths("poisson-smooths", "poisson", 10, 20, "1e6"),
    smooths("binomial-smooths-varied", "binomial", 6, 30, "2e6", "beta", True),
    plain("poisson-columns", 20, "1e6"),
    plain("poisson-columns-varied", 12, "2e6", "beta", True),
]
