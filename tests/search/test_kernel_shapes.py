"""Factors as inputs, warps and detail: what they mean when they are given, and when tuning takes them on."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

import basisfit as bf
from basisfit.basis.kernel.function import STATIONARY, Detail, KernelFunction
from basisfit.basis.kernel.products.compiled import Compiled
from basisfit.basis.kernel.warp import Warp
from basisfit.basis.structure import Indicators
from basisfit.search.kernels.covariances import KernelCovariance
from basisfit.solve.marginal import Marginal
from dense_kernels import exact, rms, surface
from support import public

pytestmark = pytest.mark.filterwarnings("ignore:predicting beyond")

DETAIL = "detail=0.2, detail_width=[0.5, 3, 1]"
SHAPED = f"kernel(a, b, factor(g), width=[2, 1, 1.5], warp=[[0.3, 0.5], [0.6, 0]], {DETAIL}, penalty=0.05)"
LEVELS = (Indicators("g", ("p", "q", "r")),)


def mixed(rows, seed=0, noise=0.05):
    """A skewed input whose effect has another sign at one level."""
    rng = np.random.default_rng(seed)
    a, b, g = rng.lognormal(0, 1.2, rows), rng.uniform(-2, 2, rows), rng.choice(["p", "q", "r"], rows)
    curve = np.sin(2 * np.log(a)) * np.where(g == "q", -1, 1) + 0.5 * b
    return {"a": a, "b": b, "g": g, "y": curve + noise * rng.normal(size=rows)}, curve


def test_factors_and_detail_are_those_of_the_definition():
    table, _ = mixed(60)
    x = np.column_stack([table["a"], table["b"], (table["g"][:, None] == ["p", "q", "r"]) / np.sqrt(2)])
    broad, fine = (cdist(x / w, x / w) for w in ([2, 1, 1.5, 1.5, 1.5], [0.5, 3, 1, 1, 1]))
    k = np.exp(-(broad**2) / 2) + 0.2 * (1 + np.sqrt(3) * fine) * np.exp(-np.sqrt(3) * fine)
    fit = bf.fit(f"y ~ kernel(a, b, factor(g), width=[2, 1, 1.5], {DETAIL}, penalty=0.05)", table)
    assert_allclose(fit.coef, np.append(*exact(k, table["y"], 0.05, np.ones((60, 1)))), atol=1e-9)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_compiled_loops_know_factors_and_detail(real):
    rng, detail = np.random.default_rng(0), Detail(0.3, np.linspace(0.3, 4, 6))
    function = KernelFunction("matern52", np.ones(6), np.linspace(3, 1, 6), None, (), LEVELS, detail)
    points = function.points([*rng.normal(size=(5, 700)), rng.integers(0, 3, 700)])
    products, k, theta = (
        Compiled(function, points, real),
        function.matrix(points, points),
        rng.normal(size=700),
    )
    assert_allclose(products.matrix(points), k, atol=20 * np.finfo(real).eps)
    assert_allclose(products.symmetric(theta), k @ theta, atol=2_000 * np.finfo(real).eps)


@pytest.mark.parametrize("kind", STATIONARY)
def test_the_gradient_matches_differences_in_blocks(kind):
    (x, y), blocks = surface(45, 2), np.arange(45) % 3
    x = np.column_stack([x, np.arange(45) // 15, np.arange(45) % 2])
    function = KernelFunction(kind, np.zeros(4), np.ones(4), None, (), LEVELS * 2)
    warps = ([Warp(1, np.array([0, -2, 0.5]), np.ones(3), heights) for heights in np.eye(3)],)
    sides = np.linspace(0.5, 2, 45)[:, None]
    covariance = KernelCovariance(function, x, sides, None, np.ones(4, bool), 0.0, warps, True)
    marginal = Marginal([covariance], y, np.linalg.qr(x[:, :2])[0], False, None, blocks)
    point = np.sin(np.arange(12))
    differences = [
        (marginal.at(point + h).score - marginal.at(point - h).score) / 2e-5 for h in 1e-5 * np.eye(12)
    ]
    assert_allclose(marginal.at(point).derivatives()[0], differences, atol=1e-5, rtol=1e-6)

    order = np.argsort(blocks, kind="stable")
    inverse = np.linalg.inv(
        np.eye(45) + block_diag(*(covariance.on(r).at(point)[0] for r in np.split(order, 3)))
    )
    pulled = inverse @ x[order, :2]
    projector = inverse - pulled @ np.linalg.solve(x[order, :2].T @ pulled, pulled.T)
    assert_allclose(marginal.at(point).residuals[order], projector @ y[order], atol=1e-10)
    assert_allclose(marginal.at(point).precisions()[order], projector.diagonal())


@pytest.mark.parametrize(
    "model", [SHAPED, "kernel(a, b, width=[4, 2], warp=[[0.3, 0.5], [0.6, 0]], penalty=0.1, modes=[9, 9])"]
)
def test_derivatives_exports_and_files_follow(model, tmp_path):
    fit, (new, _), code = bf.fit(f"y ~ {model}", mixed(80)[0]), mixed(8, seed=1), {}
    found = fit.predict(new)

    def along(name, function):
        return (function(new | {name: new[name] + 1e-5}) - function(new | {name: new[name] - 1e-5})) / 2e-5

    for name in "ab":
        assert_allclose(fit.derivative(new, name), along(name, fit.predict), atol=1e-5)
        second = along(name, lambda rows, name=name: fit.derivative(rows, name))
        assert_allclose(fit.derivative(new, name, 2), second, atol=1e-4, rtol=1e-4)
    exec(fit.export("python"), code)
    rows = zip(*(new[name] for name in fit.columns), strict=True)
    assert_allclose([code["predict"](*row) for row in rows], found, atol=1e-10)
    fit.save(tmp_path / "fit")
    assert_allclose(bf.load(tmp_path / "fit").interval(new), fit.interval(new))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_warp_has_every_derivative(order):
    warp, x = Warp(0, np.array([0.0, -1, 0.5]), np.array([1, 0.3, 0.7]), np.ones(3)), np.linspace(-3, 3, 20)
    assert_allclose(warp(x, order), (warp(x + 1e-6, order - 1) - warp(x - 1e-6, order - 1)) / 2e-6, atol=1e-6)


def test_a_skewed_input_is_warped_and_a_factor_bends_the_curve():
    (table, _), (new, curve) = mixed(250), mixed(500, seed=1)
    fit, plain = (bf.fit(f"y ~ kernel(.{more})", table) for more in ("", ', kind="matern52"'))
    assert np.median(np.abs(fit.predict(new) - curve)) < 0.6 * np.median(np.abs(plain.predict(new) - curve))
    assert rms(fit.predict(new) - curve) < 0.15
    assert np.array_equal(bf.fit(fit.formula, table).coef, fit.coef)
    moved = bf.fit("y ~ kernel(.)", table | {"a": 5 - 1000 * table["a"]})
    assert_allclose(moved.predict(new | {"a": 5 - 1000 * new["a"]}), fit.predict(new), atol=1e-4)


def test_a_plain_surface_stays_plain():
    formula = bf.fit("kernel(.)", *surface(300)).formula
    assert "warp" not in formula
    assert "detail" not in formula


def test_fine_detail_in_one_input_is_found_beside_a_broad_surface():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1300, 3))
    curve = 3 * np.sin(3 * x[:, 0]) * x[:, 1] + 0.4 * rng.normal(size=60)[(60 * x[:, 2]).astype(int)]
    fit = bf.fit("kernel(.)", x[:1000], curve[:1000] + 0.1 * rng.normal(size=1000))
    assert "detail" in fit.formula
    assert rms(fit.predict(x[1000:]) - curve[1000:]) < 0.25


def test_centres_get_no_detail_that_is_nowhere_narrower(monkeypatch):
    monkeypatch.setattr("basisfit.search.kernels.routes.COUNTS", (100, 200))
    table = pl.read_csv(public("real/kin40k.csv.gz"))
    assert "detail" not in bf.fit("y ~ kernel(.)", table, noise="independent").formula


def test_idle_inputs_among_many_are_left_out_and_the_formula_repeats_the_fit():
    rng = np.random.default_rng(0)
    table = {f"x{k}": rng.lognormal(size=400) for k in range(24)} | {"same": np.ones(400)}
    table |= {name: rng.choice(["p", "q", "r"], 400) for name in ("g", "h")}
    curve = np.sin(2 * np.log(table["x7"])) + (table["h"] == "q")
    rows, new = (pl.DataFrame(table | {"y": curve + rng.normal(0, 0.3, 400)})[i::2] for i in (0, 1))
    fit = bf.fit("y ~ kernel(.)", rows, weights=np.linspace(0.8, 1.2, 200))
    assert rms(fit.predict(new) - curve[1::2]) < 0.12
    assert_allclose(
        fit.predict(new.with_columns(x3=-pl.col("x3"), g=pl.lit("p"))), fit.predict(new), atol=1e-9
    )
    assert np.array_equal(bf.fit(fit.formula, rows, weights=np.linspace(0.8, 1.2, 200)).coef, fit.coef)


def test_the_bands_allow_for_faint_inputs_that_were_left_out():
    covered = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(450, 16))
        curve = np.sin(2 * x[:, 0]) + 0.05 * x[:, 1:].sum(axis=1)
        lower, upper = bf.fit("kernel(.)", x[:150], curve[:150] + rng.normal(0, 0.5, 150)).interval(x[150:])
        covered.append((lower < curve[150:]) & (curve[150:] < upper))
    assert np.mean(covered) > 0.9


def test_tiles_give_the_exact_fit_to_within_their_tolerance(monkeypatch):
    monkeypatch.setattr("basisfit.loop.systems.kernel.exact.TILED_ROWS", range(1000))
    monkeypatch.setattr("basisfit.solve.tiled.RANK", 50)
    table, model = mixed(900)[0] | {"w": np.linspace(0.5, 2, 900)}, f"y ~ b + {SHAPED}"
    fit, whole = (bf.fit(model[:-1] + more, table, weights="w") for more in (")", ', centers="all")'))
    assert "tiles" in fit.facts.method
    assert rms(fit.predict(table) - whole.predict(table)) < 0.02 * rms(whole.residuals(table))
    assert np.array_equal(bf.fit(fit.formula, table, weights="w").coef, fit.coef)


def test_factors_alone():
    rng = np.random.default_rng(0)
    g, h = rng.choice(["p", "q"], (2, 80))
    fit = bf.fit("y ~ kernel(.)", {"g": g, "h": h, "y": (g == h) + 0.05 * rng.normal(size=80)})
    assert_allclose(fit.predict({"g": ["p", "p"], "h": ["p", "q"]}), [1, 0], atol=0.05)
    assert "Inputs that count" in str(fit)


def test_constant_inputs_change_little_and_a_new_level_is_refused():
    table, curve = mixed(120)
    fit = bf.fit("y ~ kernel(.)", table := table | {"c": np.full(120, 7.0), "h": ["only"] * 120})
    assert rms(fit.predict(table) - curve) < 0.06
    with pytest.raises(bf.BasisfitError, match="g has the level 's', which the fit has not seen"):
        fit.predict(table | {"g": ["s"] * 120})


def test_more_inputs_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(240, 60))
    fit = bf.fit("kernel(.)", x[:40], x[:40, 0] + 0.1 * rng.normal(size=40))
    assert rms(fit.predict(x[40:]) - x[40:, 0]) < 0.3


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ("a, warp=[[0.5, 0]]", "go with a width="),
        ("a, width=1, warp=[[0.8, 0.8]]", "add up to 1 at most"),
        ("a, b, width=1, warp=[[0.5, 0]]", "2, not 1"),
        ("a, width=1, detail=0.1", "go together"),
        ("a, b, width=1, detail=0.1, detail_width=1", "detail_width= has 1 number"),
        ('a, factor(g), kind="product"', "takes no factor"),
        ("factor(g), a, width=[1, 2]", "Write the factors last"),
        ("a, factor(g), modes=3", "no factor"),
        ("a, factor(g), centers=[[0, 1]]", "centres from the rows"),
        ("a, spline(b)", "takes columns and factors"),
        ("., penalty=1", "write `. - name`"),
    ],
)
def test_refusals(inside, message):
    table = mixed(20)[0] | {"name": [f"row {i}" for i in range(20)]}
    with pytest.raises(bf.BasisfitError, match=re.escape(message)):
        bf.fit(f"y ~ kernel({inside})", table)


def test_a_thermistor_between_its_set_points():
    frame = pl.read_csv(public("real/thermistor_104gt_measured.csv"))
    r, t = frame["resistance_kohm"].to_numpy(), frame["temp_c"].to_numpy()
    between = np.geomspace(r.min(), r.max(), 300)
    law = 1 / np.polyval(np.polyfit(np.log(r), 1 / (t + 273.15), 4), np.log(between)) - 273.15
    fit = bf.fit("temp_c ~ kernel(resistance_kohm)", frame)
    assert np.abs(fit.predict({"resistance_kohm": between}) - law).max() < 5


def test_a_varying_level_needs_only_the_centres_that_have_errors(monkeypatch):
    monkeypatch.setattr("basisfit.loop.systems.kernel.sampled.MOST_ANCHORS", 60)
    table, model = mixed(150)[0], f"y ~ b + {SHAPED}"
    found = bf.fit(model, table, noise="varying(b)").interval(table)
    monkeypatch.delattr("basisfit.loop.systems.kernel.solved.OnKernel.coordinates")
    assert_allclose(found, bf.fit(model, table, noise="varying(b)").interval(table), rtol=1e-6)
