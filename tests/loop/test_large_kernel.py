"""The routes for many rows: centres with an iteration, and Fourier modes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.loop.systems.kernel import centres
from basisfit.search.kernels import routes
from basisfit.solve.iterative import Quadratic, minimise
from dense_kernels import as_table, on_centres, rms, surface, truth


@pytest.fixture
def iterating(monkeypatch):
    """Small data take the paths of large data."""
    monkeypatch.setattr(centres, "EXACT_WORK", 0)
    monkeypatch.setattr(centres, "SAMPLE_FACTOR", 100)
    monkeypatch.setattr(routes, "EXACT_ROWS", 0)


def with_others(rows, inputs=3):
    x, y = surface(rows, inputs)
    rng = np.random.default_rng(1)
    g, z = np.array(["p", "q"])[rng.integers(2, size=rows)], rng.normal(size=rows)
    g[7] = "r"  # No sample is likely to have this level.
    return x, as_table(x, y + (g == "q") + 9 * (g == "r") + z**2, g=g, z=z, w=rng.uniform(0.2, 5, rows))


def centres_of(fit):
    return next(space.centres for space in fit.design.spaces if hasattr(space, "centres"))


def reference(x, table, fit, width, penalty):
    others = bf.design_matrix("g + poly(z, 2)", table).matrix
    return on_centres(x, table["y"], centres_of(fit), width, penalty, others, table["w"])


def test_few_centres_are_fitted_exactly():
    x, table = with_others(2000)
    fit = bf.fit(
        bf.kernel("x1", "x2", "x3", width=1, penalty=0.01, centers=x[:90]) + "g" + bf.poly("z", 2),
        table,
        "y",
        weights="w",
    )
    assert_allclose(fit.predict(table), reference(x, table, fit, 1, 0.01), atol=1e-8)
    assert_allclose(bf.fit(fit.formula, table, weights="w").coef, fit.coef, rtol=1e-12)


@pytest.mark.parametrize(("width", "penalty"), [(0.8, 0.1), (3, 1e-6), (0.3, 0)])
def test_the_iteration_reaches_its_tolerance(width, penalty, iterating):
    x, table = with_others(14_000)
    model = f"y ~ g + kernel(x1, x2, x3, width={width}, penalty={penalty}, centers=200) + poly(z, 2)"
    fit = bf.fit(model, table, weights="w")
    found, expected, roots = fit.predict(table), reference(x, table, fit, width, penalty), np.sqrt(table["w"])
    assert 0 < int(fit.facts.method.split()[-2]) < 30
    assert rms(roots * (found - expected)) < 0.02 * rms(roots * (table["y"] - expected))
    assert fit.loss == pytest.approx(table["w"] @ (table["y"] - found) ** 2 / 2)
    assert_allclose(bf.design_matrix(fit.formula, table).matrix @ fit.coef, found, atol=1e-6)
    assert abs(table["w"] @ fit.effect(1, table)) < 1e-6 * table["w"].sum()
    assert np.isfinite(fit.stderr).all()


def test_more_centres_than_the_kernel_has_rank():
    x, y = surface(3000, 4)
    model = 'kernel(., kind="polynomial", degree=3, width=2, penalty=0.05{})'
    fit = bf.fit(model.format(", centers=300"), x, y)
    assert_allclose(fit.predict(x), bf.fit(model.format(", centers=35"), x, y).predict(x), atol=1e-6)


def test_a_design_matrix_may_have_more_centres_than_other_fits_have_columns():
    model = bf.kernel("x", width=1, centers=np.linspace(0, 1, 10_001))
    assert_allclose(bf.design_matrix(model, [0.0, 1.0]).matrix[:, -1], [np.exp(-0.5), 1])


def test_an_iteration_that_does_not_converge_is_refused(iterating, monkeypatch):
    monkeypatch.setattr(centres, "MOST_STEPS", 1)
    with pytest.raises(bf.BasisfitError, match="did not converge"):
        bf.fit("kernel(., width=1, penalty=0.001, centers=200)", *surface(3000, 3))


def test_misleading_rough_steps_give_way_to_exact_ones():
    rng = np.random.default_rng(0)
    matrix, b = np.diag(np.linspace(1, 9, 30)), rng.normal(size=30)

    def times(v, exact):
        return matrix @ v + (0 if exact else 0.8 * np.roll(v, 1) + 0.8 * np.roll(v, -1))

    quadratic = Quadratic(lambda v, exact: (b - times(v, exact), 1.0), times, lambda v: v)
    found, _ = minimise(quadratic, np.zeros(30), lambda objective: 1e-18, lambda objective: 0, 200)
    assert_allclose(found, b / matrix.diagonal(), atol=1e-8)


def test_centres_grow_only_while_they_help(iterating, monkeypatch):
    monkeypatch.setattr(routes, "COUNTS", (20, 60, 180, 540, 1600))
    x, y = surface(6000, 4)
    fit = bf.fit("kernel(., width=[0.8, 1.5, 50, 50], penalty=0.01)", x, y)
    assert len(fit.coef) - 1 in (60, 180)
    assert rms(fit.predict(x) - truth(x)) < 0.015
    assert np.array_equal(bf.fit(fit.formula, x, y).coef, fit.coef)
    lower, upper = fit.interval(x[:500])
    assert np.mean((lower < truth(x[:500])) & (truth(x[:500]) < upper)) > 0.85


@pytest.mark.parametrize(
    ("inputs", "options", "tolerance"),
    [(1, "width=0.3", 1e-4), (1, 'kind="matern52", width=2', 3e-4), (2, "width=[1.5, 3]", 1e-4)],
)
def test_the_fourier_route_gives_the_exact_fit(inputs, options, tolerance, monkeypatch):
    _, table = with_others(1500, inputs)
    model = f"y ~ g + kernel({', '.join(list(table)[:inputs])}, {options}, penalty=0.02) + poly(z, 2)"
    exact = bf.fit(model, table, weights="w")
    monkeypatch.setattr(routes, "EXACT_ROWS", 0)
    fit = bf.fit(model, table, weights="w")
    assert "Fourier" in fit.facts.method
    assert "Fourier" in fit.names[4]
    assert_allclose(fit.predict(table), exact.predict(table), atol=tolerance)
    assert_allclose(bf.design_matrix(fit.formula, table).matrix @ fit.coef, fit.predict(table), atol=1e-9)
    assert_allclose(bf.fit(fit.formula, table, weights="w").coef, fit.coef, rtol=1e-12)
    assert (fit.loss, fit.edf, *fit.stderr[:3]) == pytest.approx(
        (exact.loss, exact.edf, *exact.stderr[:3]), 1e-3
    )


def test_transforms_match_the_columns_in_three_inputs():
    x, y = surface(9000, 3)
    fit = bf.fit("kernel(., width=1.5, penalty=0.1, modes=[5, 4, 3]) - 1", x, 1e-8 * y)
    matrix = bf.design_matrix(fit.formula, x).matrix
    penalty = np.diag(0.1 / fit.design.spaces[0].variances())
    assert "FFT" in fit.facts.method
    assert_allclose(
        1e8 * fit.predict(x), matrix @ np.linalg.solve(matrix.T @ matrix + penalty, y @ matrix), atol=1e-6
    )


def test_the_fourier_curve_does_not_repeat_beyond_the_data():
    x, y = surface(20_000, 1)
    fit = bf.fit("kernel(x, width=0.4, penalty=0.01)", x, y)
    with pytest.warns(bf.BasisfitWarning, match="beyond the data"):
        assert_allclose(fit.predict(np.linspace(5, 40, 200)), fit.coef[0], atol=1e-3)


@pytest.mark.parametrize(("options", "tolerance"), [("", 1e-8), (", centers=30", 1e-3)])
def test_streams_and_dask_give_the_fit_in_memory(options, tolerance, iterating, tmp_path):
    frames = pytest.importorskip("dask.dataframe")
    _, table = with_others(12_000, 2)
    frame, model = pl.DataFrame(table), f"y ~ g + kernel(x1, x2, width=2, penalty=0.01{options})"
    for index, part in enumerate(frame.iter_slices(5000)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    expected = bf.fit(model, table, weights="w").predict(table)
    for source in (tmp_path, frame.lazy(), frames.from_pandas(frame.to_pandas(), npartitions=3)):
        assert_allclose(bf.fit(model, source, weights="w").predict(table), expected, atol=tolerance)


def test_long_fits_report_progress(iterating, monkeypatch):
    stages = set()
    bf.fit("kernel(., centers=30)", *surface(300), progress=lambda stage, done, total: stages.add(stage))
    assert {"Tuning", "30 centres"} <= stages


def test_a_steep_line_beside_it_does_not_end_the_iteration_early(iterating):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 4000))
    model = "y ~ kernel(x, width=0.03, penalty=1e-5, centers=100) + z"
    new, y = {"x": x, "z": z}, np.sin(20 * x) + rng.normal(0, 1e-3, 4000)
    flat, steep = (bf.fit(model, new | {"y": y + slope * z}) for slope in (0, 1e6))
    assert rms(steep.predict(new) - 1e6 * z - flat.predict(new)) < 1e-5
