"""Ties never collapse a robust scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.loop.reweighting.iteration import Iteration

pytestmark = pytest.mark.parametrize("loss", ["huber", "tukey"])


@pytest.mark.parametrize("n", [3000, 30_000])
def test_rare_counts(loss, n):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, n)
    fit = bf.fit("x", x, rng.poisson(0.04 * x), loss=loss)
    assert fit.coef[1] == pytest.approx(0.04, rel=0.25)
    assert fit.stderr[1] == pytest.approx(0.155 / np.sqrt(n), rel=0.3)


@pytest.mark.parametrize("slope", [0.00004, 0.2])
def test_rounded_readings_with_an_outlier(loss, slope):
    """The readings tie with each other in the first case, and with a line in the second."""
    x = np.arange(400.0)
    y = (20 + slope * x + np.random.default_rng(0).normal(0, 0.04, 400)).round(1) + 50 * (x == 390)
    fit = bf.fit("x", x, y, loss=loss)
    assert 0.04 < fit.residual_sd < 0.1
    assert fit.stderr[1] > 1e-5
    assert abs(fit.coef[1] - slope) < 3 * fit.stderr[1]
    assert fit.facts.options["discounted"] <= 2


@pytest.mark.parametrize("slope", [0, 2])
def test_most_rows_exactly_on_the_curve(loss, slope):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=300)
    fit = bf.fit("x", x, 1 + slope * x + rng.normal(size=300) * (np.arange(300) < 120), loss=loss)
    assert 0.6 < fit.residual_sd < 1.4
    assert abs(fit.coef[1] - slope) < 3 * fit.stderr[1]


def test_a_few_outliers_from_a_constant_stay_outliers(loss):
    y = np.append(np.full(47, 3.0), [40, 55, -20])
    fit = bf.fit("x", np.random.default_rng(0).random(50), y, loss=loss)
    assert_allclose(fit.coef, [3, 0], atol=1e-9)


def test_nearly_as_many_coefficients_as_rows(loss):
    rng, scales, covered = np.random.default_rng(0), [], []
    for _ in range(40):
        x, z, noise = rng.normal(size=(3, 12))
        table = {"x": x, "z": z, "y": x + noise}
        fit = bf.fit("y ~ poly(x, 3) * z", table, loss=loss)
        lower, upper = fit.interval(table)
        scales.append(fit.residual_sd)
        covered.append((lower < x) & (x < upper))
    assert min(scales) > 0.1
    assert 0.9 < np.mean(covered) < 0.99


def test_a_step_without_noise_takes_few_steps(loss, monkeypatch):
    steps, step = [], Iteration._step
    monkeypatch.setattr(Iteration, "_step", lambda *arguments: steps.append(1) or step(*arguments))
    x = np.linspace(0, 1, 300)
    assert_allclose(bf.fit("spline(x)", x, 1.0 * (x > 0.5), loss=loss).predict(x), x > 0.5, atol=1e-3)
    assert len(steps) < 1000


def test_a_spline_through_every_row_is_not_reweighted(loss, steps):
    x = np.arange(642) / 642
    fit = bf.fit("spline(x)", x, np.floor(7 * x) % 3, loss=loss)
    assert_allclose(fit.predict(x), np.floor(7 * x) % 3, atol=1e-6)
    assert len(steps) < 250


@pytest.fixture
def steps(monkeypatch):
    taken, step = [], Iteration._step
    monkeypatch.setattr(Iteration, "_step", lambda *args: taken.append(1) or step(*args))
    return taken


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_level_rows_far_from_a_fixed_point_hold_no_outlier(loss, noise, steps):
    x, y = np.linspace(0, 6, 150), 2.5 + np.random.default_rng(0).normal(0, noise, 150)
    fit = bf.fit("spline(x)", x, y, through=[(2, 1.5)], loss=loss)
    assert fit.predict([2]) == pytest.approx(1.5) and fit.facts.options["discounted"] == 0
    assert len(steps) < 200


@pytest.mark.filterwarnings("ignore:the columns of")
@pytest.mark.parametrize(
    "kernel", ['"matern32", width=0.3, penalty=1e-9', '"matern52", width=1, penalty=1e-80']
)
def test_a_kernel_that_all_but_interpolates_settles(loss, kernel, steps):
    x, noise = np.random.default_rng(1).uniform(-1, 5, (2, 120))
    y, model = np.sin(x) + noise / 10, f"kernel(x, kind={kernel})"
    fit, plain = bf.fit(model, x, y, loss=loss), bf.fit(model, x, y, noise="independent")
    assert np.median(np.abs(fit.predict(x) - plain.predict(x))) < 1e-2
    assert len(steps) < 200


def test_the_misfit_of_exact_steps_is_no_noise(loss):
    x = np.arange(452) / 452
    fit = bf.fit("spline(x)", x, y := np.floor(7 * x) % 3, loss=loss)
    assert fit.noise == "independent" and np.mean(abs(fit.predict(x) - y) < 0.01) > 0.9
