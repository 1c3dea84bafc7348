"""loss="max" and `max_error`, against a linear programme on the design matrix."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import basisfit as bf
from support import public


def table(rows, noise, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(-1, 2, rows), rng.normal(size=rows), rng.choice(list("abc"), rows)
    y = np.abs(x) + np.sin(z) + (g == "b") + noise * rng.standard_t(4, rows)
    return {"x": x, "z": z, "g": g, "w": rng.uniform(0.1, 10, rows), "y": y, "smooth": np.exp(np.sin(3 * x))}


def least_largest(columns, y, weights=1.0, pins=None):
    scale = np.sqrt(weights) * np.ones(len(y))
    a, b, ones = columns * scale[:, None], y * scale, np.ones((len(y), 1))
    cost, sides = np.eye(a.shape[1] + 1)[-1], np.block([[a, -ones], [-a, -ones]])
    equal = {} if pins is None else {"A_eq": np.pad(pins[0], ((0, 0), (0, 1))), "b_eq": pins[1]}
    return linprog(cost, sides, np.append(b, -b), bounds=(None, None), **equal).fun


MODELS = [
    "y ~ 1",
    "y ~ x - 1",
    "y ~ poly(x, z, 3) + g",
    "y ~ spline(x, k=6) * spline(z, k=4)",
    "smooth ~ poly(x, 8)",
    "smooth ~ fourier(x, 3, period=5)",
    "smooth ~ spline(x, k=50, degree=1)",
    "smooth ~ spline(x)",
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_it_reaches_the_optimum(model, weighted):
    data = table(700, 0.1)
    fit, weights = bf.fit(model, data, loss="max", weights="w" if weighted else None), data["w"] ** weighted
    residuals = np.abs(fit.residuals(data))
    optimum = least_largest(bf.design_matrix(fit.formula, data).matrix, data[model.split()[0]], weights)
    assert (residuals * np.sqrt(weights)).max() == pytest.approx(optimum, rel=1e-5, abs=1e-7)
    assert fit.max_error == pytest.approx(residuals.max())
    assert fit.loss == pytest.approx(weights @ residuals**2 / 2)
    assert np.isnan(fit.stderr).all()


def test_through_points():
    data = table(300, 0)
    fit = bf.fit("smooth ~ poly(x, 5)", data, loss="max", through=[(0, 1)])
    optimum = least_largest(np.vander(data["x"], 6, True), data["smooth"], pins=(np.eye(1, 6), [1]))
    assert (fit.max_error, fit.coef[0]) == pytest.approx((optimum, 1), rel=1e-6)


def test_many_rows_in_chunks_equioscillate(tmp_path):
    x = np.random.default_rng(1).permutation(np.linspace(-1, 1, 300_001))
    pl.DataFrame({"x": x, "y": x**7}).write_parquet(tmp_path / "rows.parquet")
    fit = bf.fit("y ~ poly(x, 6)", tmp_path / "rows.parquet", loss="max")
    assert fit.max_error == pytest.approx(2.0**-6, rel=1e-6)  # Chebyshev's theorem.


def test_a_model_that_the_rows_do_not_determine():
    with pytest.warns(bf.BasisfitWarning, match="do not determine"):
        fit = bf.fit("poly(x, 4)", [0, 0, 0, 1, 1, 2], [0, 0, 3, 1, 2, 5], loss="max")
    assert fit.max_error == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("poly(x, 2)", {"ridge": 1}),
        ("poly(x, 2)", {"select": "forward"}),
        ("spline(x, penalty=1)", {}),
        ('spline(x, shape="increasing")', {}),
        ("kernel(x)", {}),
        ('fourier(x, 1, period="auto")', {}),
        ("decay(x, 1)", {}),
    ],
)
def test_what_asks_for_something_else_is_refused(model, options):
    with pytest.raises(bf.BasisfitError, match="does not go with"):
        bf.fit(model, table(50, 0.1), "y", loss="max", **options)


@pytest.mark.parametrize("options", [{"loss": "max"}, {"tol": 1.0}])
def test_no_noise_model_is_sought_or_taken(options):
    rows = {"t": np.arange(500.0), "y": np.sin(np.arange(500) / 100)}
    assert bf.fit("y ~ poly(t, 2)", rows, **options).noise == "independent"
    with pytest.raises(bf.BasisfitError, match="no noise model"):
        bf.fit("y ~ poly(t, 2)", rows, noise="serial(t)", **options)


@pytest.mark.parametrize("rows", [50, 20_000])
def test_any_fit_knows_its_largest_residual(rows, tmp_path):
    data = table(rows, 0.1)
    bf.fit("y ~ poly(x, 3) + g", data, weights="w").save(tmp_path / "saved.fit")
    fit = bf.load(tmp_path / "saved.fit")
    assert fit.max_error == pytest.approx(np.abs(fit.residuals(data)).max())


def test_a_large_fit_says_that_it_did_not_keep_it():
    x = np.linspace(0, 1, 140_000)
    with pytest.warns(bf.BasisfitWarning, match="did not keep its largest residual"):
        assert np.isnan(bf.fit("x", x, x**2, noise="independent").max_error)


def test_type_k_from_0_to_500():
    data = pl.read_csv(public("real/thermocouple_type_k.csv")).filter(pl.col("temp_c").is_between(0, 500))
    columns = np.polynomial.chebyshev.chebvander(data["emf_mv"].to_numpy() / 10.3 - 1, 9)
    fit = bf.fit("temp_c ~ poly(emf_mv, 9)", data, loss="max")
    assert fit.max_error == pytest.approx(least_largest(columns, data["temp_c"].to_numpy()), rel=1e-6)
    assert round(fit.max_error, 3) == 0.037
