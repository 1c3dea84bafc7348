"""Interpolants, against SciPy's."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import CubicSpline, RBFInterpolator

import basisfit as bf
from runners import in_c, in_python
from support import public


def uneven(count, seed=0):
    return np.random.default_rng([seed, count]).uniform(0, 10, count)


def hills(p):
    return np.sin(4 * p[:, 0]) * np.cos(3 * p[:, 1]) + np.exp(-20 * ((p - 0.4) ** 2).sum(axis=1))


def anywhere(method, *arguments, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "predicting beyond")
        return method(*arguments, **options)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 21, 500])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e6, 1), (0, 1e-30)])
def test_one_input_is_the_not_a_knot_cubic_spline(count, origin, unit):
    x, y = origin + unit * uneven(count), np.sin(uneven(count))
    fit, peer = bf.interpolate(x, y), CubicSpline(np.sort(x) / unit, y[x.argsort()])
    between = np.linspace(x.min(), x.max(), 333)
    np.testing.assert_allclose(fit.predict(x), y, rtol=0, atol=2e-15)
    np.testing.assert_allclose(fit.predict(between), peer(between / unit), rtol=0, atol=1e-11)
    np.testing.assert_allclose(fit.derivative(between) * unit, peer(between / unit, 1), rtol=0, atol=1e-8)
    assert fit.integral(x.min(), x.max()) / unit == pytest.approx(peer.integrate(*peer.x[[0, -1]]), rel=1e-9)
    assert fit.max_error <= 2e-15 and fit.edf == count


def test_inverse_and_extremes_are_those_of_the_spline():
    x = np.sort(uneven(40))
    fit, peer = bf.interpolate(x, np.sin(x)), CubicSpline(x, np.sin(x))
    np.testing.assert_allclose([each[0] for each in fit.inverse(0.3)], peer.solve(0.3, extrapolate=False))
    assert fit.maximum().value == pytest.approx(peer(peer.derivative().roots(extrapolate=False)).max())


def test_beyond_the_rows_it_is_a_straight_line():
    fit = bf.interpolate([0, 1, 2, 3, 4], [0, 1, 8, 27, 64])
    np.testing.assert_allclose(anywhere(fit.predict, [-2, 6]), [0, 64 + 2 * 48], atol=1e-12)
    np.testing.assert_allclose(anywhere(fit.derivative, [6], order=2), 0)


def test_it_has_no_errors_and_cannot_win_a_comparison():
    x = uneven(30)
    fit = bf.interpolate(np.tile(x, 2), np.tile(np.sin(x), 2))
    assert np.isnan([*fit.stderr, *fit.interval([5.0])[0], *fit.predict([5.0], stderr=True)[1]]).all()
    ranking = bf.compare(["interpolant(x)", "poly(x, 7)"], x, np.sin(x))
    assert ranking.best.formula == "y ~ poly(x, 7)"


def test_more_pieces_than_calculus_follows_in_other_curves():
    x = np.linspace(0, np.pi, 201_000)
    fit = bf.interpolate(x, np.sin(x))
    assert fit.integral(0, np.pi) == pytest.approx(2, abs=1e-13)
    np.testing.assert_allclose([each[0] for each in fit.inverse(0.5)], [np.pi / 6, 5 * np.pi / 6])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", ["increasing", "decreasing", "monotone", "positive"])
def test_a_shape_holds_between_the_rows(shape, seed):
    rng, x = np.random.default_rng(seed), np.sort(uneven(25, seed))
    steps = rng.exponential(size=25) ** 4 * (rng.random(25) < 0.7)
    y = {"increasing": steps.cumsum(), "decreasing": -steps.cumsum()}.get(shape, steps)
    fit = bf.interpolate(x, y, shape)
    cells = fit.predict(np.linspace(x[:-1], x[1:], 50).ravel()).reshape(50, -1)
    rounding = 1e-14 * np.abs(y).max()
    np.testing.assert_allclose(fit.predict(x), y, rtol=0, atol=rounding)
    if shape == "positive":
        assert cells.min() >= 0
    else:
        assert (np.diff(cells, axis=0) * np.sign(np.diff(y)) >= -rounding).all()
        assert (np.ptp(cells, axis=0) <= np.abs(np.diff(y)) + rounding).all()


def test_a_shape_that_the_spline_has_changes_nothing():
    x, between = np.linspace(0, 2, 15), np.linspace(0, 2, 99)
    shaped = bf.interpolate(x, np.exp(x), shape="increasing")
    np.testing.assert_allclose(shaped.predict(between), CubicSpline(x, np.exp(x))(between), rtol=1e-14)


@pytest.mark.parametrize("counts", [(7, 9), (2, 6), (5, 3, 6)])
def test_a_grid_is_the_spline_along_each_input_in_any_order_of_rows(counts):
    rng, axes = np.random.default_rng(1), [np.sort(uneven(count)) for count in counts]
    heights, order = rng.normal(size=counts), rng.permutation(np.prod(counts))
    rows = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(counts))
    fit = bf.interpolate(rows[order], heights.ravel()[order])
    new = [np.linspace(axis[0], axis[-1], 5 + i) for i, axis in enumerate(axes)]
    values, slopes = heights, heights
    for i, (axis, at) in enumerate(zip(axes, new, strict=True)):
        values, slopes = CubicSpline(axis, values, i)(at), CubicSpline(axis, slopes, i)(at, int(i == 1))
    mesh = np.meshgrid(*new, indexing="ij")
    np.testing.assert_allclose(fit.predict(mesh), values, atol=1e-10)
    np.testing.assert_allclose(fit.derivative(mesh, "x2"), slopes, atol=1e-9)


DRAWS = {
    "even": lambda rng: rng.random((900, 2)),
    "clustered": lambda rng: rng.beta(3, 3, (900, 2)),
    "few": lambda rng: rng.random((80, 2)),
    "three": lambda rng: rng.random((900, 3)),
    "five": lambda rng: rng.random((400, 5)),
}


@pytest.mark.parametrize("draw", DRAWS)
def test_scattered_points_are_met_and_beat_the_thin_plate_spline(draw):
    points, new = (DRAWS[draw](np.random.default_rng(seed)) for seed in (2, 3))
    fit, peer = bf.interpolate(points, hills(points)), RBFInterpolator(points, hills(points))
    np.testing.assert_allclose(fit.predict(points), hills(points), rtol=0, atol=3e-11)
    assert np.std(anywhere(fit.predict, new) - hills(new)) < np.std(peer(new) - hills(new))


def test_noise_and_rows_along_a_line_are_met_too():
    rng = np.random.default_rng(4)
    points, y = rng.random((600, 2)), rng.normal(size=600)
    points[:400, 1] = points[:400, 0]
    np.testing.assert_allclose(bf.interpolate(points, y).predict(points), y, rtol=0, atol=1e-9)


def test_the_scattered_surface_has_the_derivatives_of_its_values():
    rng = np.random.default_rng(5)
    points, new = rng.random((500, 2)) * [1, 100], rng.uniform(-0.1, 1.1, (200, 2)) * [1, 100]
    fit = bf.interpolate(points, hills(points / [1, 100]))
    for method, wrt in [(fit.predict, ["x1"]), (lambda at: fit.derivative(at, "x2"), ["x1", "x2"])]:
        up, down = (anywhere(method, new + np.array([step, 0])) for step in (1e-5, -1e-5))
        np.testing.assert_allclose(anywhere(fit.derivative, new, wrt), (up - down) / 2e-5, atol=1e-4)


def examples():
    rng, x = np.random.default_rng(6), np.sort(uneven(30))
    mesh, points = np.meshgrid(x[:9], x[:6]), rng.random((330, 2))
    return {
        "curve": bf.fit("y ~ interpolant(log(x))", {"x": x, "y": np.sin(x)}),
        "monotone": bf.interpolate(x, np.round(x / 3), shape="increasing"),
        "grid": bf.interpolate(mesh, np.sin(mesh[0] * mesh[1])),
        "scattered": bf.interpolate(points, hills(points)),
    }


@pytest.mark.parametrize("name", ["curve", "monotone", "grid", "scattered"])
def test_it_is_saved_exported_and_shown_as_any_fit(name, tmp_path):
    fit, rng = examples()[name], np.random.default_rng(7)
    new = {column: rng.uniform(*fit.facts.ranges[column], 12) * 1.1 for column in fit.columns}
    expected = anywhere(fit.predict, new)
    fit.save(tmp_path / "saved.fit")
    loaded = bf.load(tmp_path / "saved.fit")
    np.testing.assert_array_equal(anywhere(loaded.predict, new), expected)
    assert loaded.summary() == fit.summary()
    np.testing.assert_allclose(anywhere(fit.matrix, new) @ fit.coef, expected, atol=1e-9)
    for exported in (in_python(fit, new), in_c(fit, new, tmp_path)):
        np.testing.assert_allclose(exported, expected, atol=1e-9)
    assert fit.plot().axes


def test_each_group_may_have_its_own():
    table = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [0, 1, 4, 5, 3, 1]}
    fits = bf.fit_groups("y ~ interpolant(x)", table, by="g")
    np.testing.assert_allclose([fits[g].predict([1.5])[0] for g in "ab"], [2.25, 2])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: bf.interpolate([0, 1, 1, 2], [5, 6, 7, 8]),
            "y has two values, 6 and 7, at x = 1, and no curve",
        ),
        (lambda: bf.interpolate([[0, 1], [1, 0], [0, 1]], [1, 2, 3]), "1 and 3, at x1 = 0, x2 = 1"),
        (lambda: bf.interpolate([1], [2]), "x is the same in every row"),
        (lambda: bf.interpolate([0, 1, 2], [1, 3, 2], "increasing"), "from 3 at x = 1 to 2 at x = 2"),
        (lambda: bf.interpolate([0, 1, 2], [1, -3, 2], "positive"), "y is -3 at x = 1"),
        (lambda: bf.interpolate([0, 1, 2], [1, 3, 2], "convex"), "shape= of an interpolant is one of"),
        (lambda: bf.interpolate([[0, 1], [1, 0], [2, 2]], [1, 2, 3], "monotone"), "along one input"),
        (lambda: bf.fit("interpolant(x1) + x2", np.eye(2), [1, 2]), "Use it alone"),
        (lambda: bf.fit("interpolant(x)", [0, 1], [1, 2], sigma=0.1), "weights, sigma"),
        (lambda: bf.design_matrix("interpolant(x)", [0, 1]), "only once it is fitted"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bf.BasisfitError, match=words):
        call()


def test_type_k_at_every_50_degrees():
    table = pl.read_csv(public("real/thermocouple_type_k.csv")).filter(pl.col("temp_c") % 50 == 0)
    with pytest.warns(bf.BasisfitWarning, match=r"stays at 20 functions.*by 5\.2.*use interpolate"):
        bf.fit("temp_c ~ spline(emf_mv, penalty=0)", table)
    assert np.abs(bf.interpolate(table, "temp_c").residuals(table)).max() < 1e-12
