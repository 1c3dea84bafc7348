"""Maxima and minima."""

import math

import numpy as np
import pytest

import basisfit as bf
from models import MODELS, fitted, quietly, table
from support import P


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"constant"}))
def test_no_row_is_higher_or_lower(name):
    fit = fitted(name)
    values, top, bottom = fit.predict(table()), fit.maximum(), fit.minimum()
    assert bottom.value - 1e-9 <= values.min() and values.max() <= top.value + 1e-9
    if name != "slopes":  # Its factor is computed, so its level is no input of predict.
        at = {key: [x] for key, x in top.at.items()}
        assert np.ravel(quietly(fit.predict, at, stderr=True)) == pytest.approx(
            [top.value, top.stderr], rel=1e-6
        )


@pytest.mark.parametrize("model", ["poly(x, 2)", bf.custom("x", {"x": lambda x: x, "square": np.square})])
def test_the_top_of_a_parabola(model):
    fit = bf.fit(model, P["x"], P["y"] + np.array([3, -2, 5, 0, -4, 1]))
    _, b, c = fit.coef
    gradient, top = np.array([0, -1 / (2 * c), b / (2 * c * c)]), fit.maximum()
    assert top.at["x"] == pytest.approx(-b / (2 * c), rel=1e-10) and not top.on_edge
    assert top.at_stderr["x"] == pytest.approx(math.sqrt(gradient @ fit.cov @ gradient), rel=1e-6)


def test_an_edge_and_a_corner_have_no_error_of_place():
    bottom = bf.fit("y ~ poly(x, 2)", P).minimum()
    assert bottom.on_edge and bottom.at == {"x": 40} and math.isnan(bottom.at_stderr["x"])
    x = np.linspace(0, 10, 100)
    assert bf.fit("spline(x, shape='increasing')", x, np.sin(x / 2)).maximum().on_edge
    corner = bf.fit("spline(x, degree=1, knots=[2], penalty=0)", range(6), [0, 1, 2.1, 1, 0, -1.1]).maximum()
    assert corner.at == {"x": pytest.approx(2)} and not corner.on_edge and math.isnan(corner.at_stderr["x"])


def test_a_response_surface_with_a_factor_and_an_input_at_its_end():
    rng = np.random.default_rng(3)
    a, b, c = rng.uniform(-1, 1, (3, 200))
    data = {"a": a, "b": b, "c": c, "g": rng.choice(["p", "q"], 200)}
    y = c + (data["g"] == "q") - (a - 0.2) ** 2 - (a - b) ** 2 + rng.normal(0, 0.05, 200)
    fit = bf.fit("poly(a, b, 2) + c + g", data, y)

    def place(coef):
        k = dict(zip(fit.names, coef, strict=True))
        return -np.linalg.solve([[2 * k["a^2"], k["a:b"]], [k["a:b"], 2 * k["b^2"]]], [k["a"], k["b"]])

    jacobian = np.array([place(fit.coef + 1e-20j * step).imag / 1e-20 for step in np.eye(8)]).T
    top = fit.maximum()
    assert [top.at["a"], top.at["b"]] == pytest.approx(place(fit.coef), rel=1e-10)
    assert [top.at_stderr["a"], top.at_stderr["b"]] == pytest.approx(
        np.diag(jacobian @ fit.cov @ jacobian.T) ** 0.5
    )
    assert top.on_edge and (top.at["c"], top.at["g"]) == (c.max(), "q")


def test_a_date_a_pole_and_a_constant():
    days = np.datetime64("2024-03-01") + np.arange(5)
    top = bf.fit("y ~ poly(t, 2)", {"t": days, "y": [0, 3, 4, 3, 0]}).maximum()
    assert top.at == {"t": np.datetime64("2024-03-03")}
    x = np.array([-2, -1, -0.5, 0.7, 1, 3])
    with pytest.raises(bf.BasisfitError, match="unbounded near x"):
        bf.fit("I(1 / x)", x, 1 / x).maximum()
    with pytest.raises(bf.BasisfitError, match="no inputs"):
        fitted("constant").minimum()


def test_the_place_of_a_spline_s_broad_top_is_covered():
    x, covered = np.linspace(0, 1, 200), []
    for y in 4 * x * (1.1 - x) + np.random.default_rng(8).normal(0, 0.2, (150, 200)):
        top = bf.fit("spline(x)", x, y, noise="independent").maximum()
        covered.append(abs(top.at["x"] - 0.55) < 1.97 * top.at_stderr["x"])
    assert 0.92 < np.mean(covered) < 0.99


def test_the_place_of_a_spline_s_sharp_top_has_an_error_near_its_scatter():
    x, noise = np.linspace(0, 1, 80), np.random.default_rng(6).normal(0, 0.25, (60, 80))
    tops = [bf.fit("spline(x)", x, y).maximum() for y in 2 / (1 + 100 * (x - 0.5) ** 2) + noise]
    misses, errors = np.array([(abs(top.at["x"] - 0.5), top.at_stderr["x"]) for top in tops]).T
    assert np.mean(misses < 2 * errors) > 0.92 and np.median(errors) < 2.5 * np.sqrt(np.mean(misses**2))


def test_a_smooth_top_that_is_well_measured_has_the_delta_method_s_error():
    rng = np.random.default_rng(4)
    a, b = rng.uniform(-1, 1, (2, 2000))
    y = -((a - 0.2) ** 2) - (a - b) ** 2 + rng.normal(0, 0.003, 2000)
    fit = bf.fit("spline(a, k=6) * spline(b, k=6)", {"a": a, "b": b}, y)
    top = fit.maximum()
    rows = {name: top.at[name] + 1e-5 * step for name, step in zip("ab", np.eye(2, 3, 1), strict=True)}
    slopes = np.linalg.solve([[4, -2], [-2, 2]], (fit.matrix(rows)[1:] - fit.matrix(rows)[0]) / 1e-5)
    assert list(top.at_stderr.values()) == pytest.approx(
        np.diag(slopes @ fit.cov @ slopes.T) ** 0.5, rel=0.05
    )


@pytest.mark.parametrize("left", ["log(y)", "I(1 / y)"])
def test_a_top_in_natural_units(left):
    fit = bf.fit(f"{left} ~ poly(x, 2)", P)
    top, values = fit.maximum(scale="original"), fit.predict(np.linspace(40, 90, 5001), scale="original")
    assert top.value == pytest.approx(values.max()) and not top.on_edge
    assert top.stderr == pytest.approx(fit.predict(top.at["x"], stderr=True, scale="original")[1])
    assert fit.minimum(scale="original").value == pytest.approx(values.min())
