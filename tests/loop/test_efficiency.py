"""Penalties under a noise model."""

import numpy as np
import pytest

import basisfit as bf
from basisfit.solve.efficiency import smoothed_variances
from basisfit.solve.problem import Problem


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_smoothed_variances_are_ratios_of_dense_traces(unit):
    rng = np.random.default_rng(0)
    rows, variances = unit * rng.normal(size=(40, 9)), rng.uniform(0.1, 3, 40)
    phi, diagonals = rows[:, :-1], np.kron(np.eye(2), [0, 1, 10, 100])
    gram, meat, weights = phi.T @ phi, phi.T * variances @ phi, unit**2 * np.array([0.5, 7])
    inverse = np.linalg.inv(gram + np.diag(weights @ diagonals))
    noisy, plain = (diagonals @ (inverse @ each @ inverse).diagonal() for each in (meat, gram))
    problem = Problem(rows.T @ rows, None, 40, 40 * unit**2, meat=meat)
    assert smoothed_variances(problem, diagonals, weights) == pytest.approx(noisy / plain)


@pytest.mark.parametrize("model", ["spline(x, k=20)", "kernel(x, width=1.2, centers=30)"])
def test_the_size_of_the_weights_changes_no_curve(model):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 4, 160)
    table = {"x": x, "id": np.arange(160) // 8, "y": np.sin(2 * x) + rng.normal(0, 0.1, 160)}
    light, heavy = (
        bf.fit(model, table, "y", weights=np.full(160, each), noise="cluster(id)") for each in (1e-6, 1e6)
    )
    assert light.predict(x) == pytest.approx(heavy.predict(x), abs=1e-4)
