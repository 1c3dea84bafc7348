"""What `kernel(.)` chooses, and kernels among other terms and options."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.basis.kernel.function import KINDS, KernelFunction
from basisfit.search.kernels.covariances import KernelCovariance
from basisfit.solve.marginal import Marginal
from dense_kernels import as_table, few_tuning_rows, rms, surface, truth
from support import public


@pytest.mark.parametrize(("known_scale", "correlation"), [(False, 0), (True, 0), (False, 0.7)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_matches_differences(kind, known_scale, correlation):
    (x, y), roots = surface(40, 3), np.linspace(0.5, 2, 40)
    function = KernelFunction(kind, np.zeros(3), np.ones(3), 3)
    covariance = KernelCovariance(function, x / 2, roots[:, None], None, np.ones(3, bool))
    noise = correlation ** np.abs(np.subtract.outer(*[np.arange(40)] * 2)) if correlation else None
    marginal = Marginal([covariance] * 2, y, np.linalg.qr(x[:, :2])[0], known_scale, noise)
    point = np.linspace(-1, 1, 8)
    differences = [
        (marginal.at(point + h).score - marginal.at(point - h).score) / 2e-5 for h in 1e-5 * np.eye(8)
    ]
    assert_allclose(marginal.at(point).derivatives()[0], differences, atol=1e-5, rtol=1e-6)


def test_units_and_offsets_do_not_matter():
    x, y = surface(150)
    moved = x * [10, 2e4] + [-300, 5e6]
    fit, other = bf.fit("kernel(.)", x, y), bf.fit("kernel(.)", moved, y + 1000)
    assert_allclose(other.predict(moved) - 1000, fit.predict(x), atol=1e-7)
    assert_allclose(other.terms[0].width, np.multiply(fit.terms[0].width, [10, 2e4]), rtol=1e-6)
    assert np.array_equal(bf.fit(fit.formula, x, y).coef, fit.coef)


def test_idle_inputs_do_not_matter_and_are_named():
    x, y = surface(250, 6)
    fit = bf.fit("kernel(.)", x, y)
    assert rms(fit.predict(x) - truth(x)) < 1.2 * rms(bf.fit("kernel(x1, x2)", x, y).predict(x) - truth(x))
    assert "Idle: x3, x4, x5, x6." in str(fit)


@pytest.mark.parametrize("seed", [6, 7])
def test_a_rare_flag_is_found_idle(seed, monkeypatch):
    few_tuning_rows(monkeypatch, 300)
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 2000)
    table = {"x": x, "copy": x, "y": np.sin(x) + rng.normal(0, 0.1, 2000), "flag": rng.normal(size=2000) > 2}
    assert rms(bf.fit("y ~ kernel(., centers=100)", table).predict(table) - np.sin(x)) < 0.02


def test_the_kind_follows_the_smoothness():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 300)
    assert "gaussian" in bf.fit("kernel(x)", x, np.sin(9 * x) + 0.01 * rng.normal(size=300)).formula
    assert "matern" in bf.fit("kernel(x)", x, np.abs(np.sin(9 * x)) + 0.01 * rng.normal(size=300)).formula


def test_given_options_are_kept():
    x, y = surface(80)
    assert bf.fit("kernel(., penalty=0.3)", x, y).terms[0].penalty == 0.3
    assert 'kind="gaussian", width=[1, 2],' in bf.fit("kernel(., width=[1, 2])", x, y).formula


def test_fine_detail_is_found_from_a_sample(monkeypatch):
    few_tuning_rows(monkeypatch, 300)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 30_000)
    fit = bf.fit("kernel(x)", x, np.sin(1200 * x) + 0.2 * rng.normal(size=30_000))
    assert rms(fit.predict(x) - np.sin(1200 * x)) < 0.05


def test_rows_entered_twice_are_not_taken_for_exact():
    x, y = surface(100, 1)
    fit = bf.fit("kernel(x)", np.tile(x, (2, 1)), np.tile(y, 2))
    assert rms(fit.predict(x) - truth(x)) < 0.05


@pytest.mark.parametrize("rows", [1, 2, 3, 10])
def test_very_few_rows(rows):
    x, y = surface(rows)
    fit = bf.fit("kernel(.)", x, y)
    assert rms(fit.residuals(x, y)) <= y.std() + 1e-12
    assert "kernel" in str(fit)


def test_exact_data_and_known_noise():
    x, y = surface(200, noise=0)
    assert rms(bf.fit("kernel(.)", x, y).predict(x / 2) - truth(x / 2)) < 1e-4
    x, y = surface(200)
    fit = bf.fit("kernel(.)", x, 1e6 * y, sigma=np.full(200, 1e5))
    assert rms(fit.predict(x) / 1e6 - truth(x)) < 0.05


@pytest.mark.parametrize("noise", [0.1, 0.01])
def test_straight_data_do_not_get_coefficients_that_cancel(noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    y, code = 2 * x + rng.normal(0, noise, 400), {}
    fit = bf.fit("kernel(x)", x, y)
    exec(fit.export("python"), code)
    assert_allclose([code["predict"](v) for v in x[:50]], fit.predict(x[:50]), rtol=0, atol=1e-9 * np.ptp(y))
    assert rms(fit.predict(x) - 2 * x) < 0.2 * noise


def test_two_huge_weights_do_not_blind_the_tuning():
    x, y = surface(200)
    y[:2] = truth(x[:2])
    fit = bf.fit("kernel(.)", x, y, weights=np.where(np.arange(200) < 2, 1e12, 1))
    assert rms(fit.predict(x) - truth(x)) < 0.05


def test_concrete_strength():
    frame = pl.read_csv(public("real/concrete.csv"), infer_schema_length=None)
    held = np.arange(len(frame)) % 5 == 2
    fit = bf.fit("compressive_strength ~ kernel(.)", frame.filter(~held))
    assert rms(fit.residuals(frame.filter(held))) <= 4.3


def test_the_refusal_of_a_product_suggests_a_kernel_that_works():
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], (500, 100))
    y = x[:, 0] + x[:, 1] * x[:, 2] + x[:, 0] * x[:, 1] * x[:, 3]
    with pytest.raises(bf.BasisfitError) as refusal:
        bf.fit(" * ".join(f"x{k + 1}" for k in range(100)), x, y)
    model = "kernel" + str(refusal.value).split("or kernel")[1].split(", which")[0]
    fit = bf.fit(model, x[:250], y[:250] + 0.05 * rng.normal(size=250))
    assert rms(fit.predict(x[250:]) - y[250:]) < 0.1


@pytest.mark.parametrize(
    "model",
    [
        "kernel(x1, x2) + spline(z) + g",
        "kernel(x1, x2) + poly(z) + g",
        "kernel(x1, x2) + kernel(z) + g",
        "g * kernel(x1, x2) + poly(z, 2)",
        "kernel(x1) * kernel(x2) + poly(z, 2) + g",
        "spline(z) + kernel(x1, x2) + g - 1",
    ],
)
def test_kernels_combine_with_other_terms(model, monkeypatch):
    monkeypatch.setattr("basisfit.search.kernels.routes.ORDINARY_COLUMNS", 400)
    (x, y), z, g = surface(240), np.linspace(-1, 1, 240), np.array(["p", "q"] * 120)
    more = 2 * z**2 + (g == "q")
    table = as_table(x, y + more, z=z, g=g)
    fit = bf.fit(model, table, "y")
    found = fit.predict(table)
    assert rms(found - truth(x) - more) < 0.06
    assert_allclose(bf.design_matrix(fit.formula, table).matrix @ fit.coef, found, atol=1e-5)
    assert_allclose(bf.fit(fit.formula, table).predict(table), found, atol=1e-7)
    assert sum(term.edf for term in fit.terms) + ("- 1" not in model) == pytest.approx(fit.edf)
    assert all(term.pvalue < 1e-6 for term in fit.terms if "z" in term.name or term.name == "kernel(x1, x2)")


@pytest.mark.parametrize(
    ("model", "meaning"),
    [
        ("kernel(.)", "kernel(x1, on, factor(g))"),
        ("kernel(.) - g", "kernel(x1, on)"),
        ("kernel(., width=2)", "kernel(x1, on, width=2) + g"),
        ("g * kernel(., centers=9)", "g * kernel(x1, on, g, centers=9)"),
        ("poly(., 1)", "poly(x1, on, 1) + g"),
    ],
)
def test_a_text_column_under_the_dot_is_a_factor(model, meaning):
    table = as_table(*surface(60, 1), g=np.array(["p", "q"] * 30), on=np.arange(60) % 3 == 0)
    assert bf.fit(model, table, "y").formula == bf.fit(meaning, table, "y").formula


def test_noise_alone_is_not_significant():
    rng = np.random.default_rng(0)
    pvalues = [
        bf.fit("kernel(x, width=1, penalty=1)", *rng.normal(size=(2, 60))).terms[0].pvalue for _ in range(60)
    ]
    assert np.mean(np.less(pvalues, 0.05)) < 0.12


def test_other_options_are_honoured():
    x, y = surface(200, 1)
    pinned = bf.fit("kernel(x)", x, y, through=[(0.5, 5)])
    assert pinned.predict([0.5]) == pytest.approx([5])
    y[::10] += 30
    assert rms(bf.fit("kernel(x)", x, y, loss="tukey").predict(x) - truth(x)) < 0.05
    with pytest.raises(bf.BasisfitError, match="the limit is 4,000"):
        bf.fit('kernel(x, width=1, penalty=1, centers="all")', *surface(4001, 1), loss="huber")


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_flat_majority_does_not_make_outliers_of_the_signal(noise):
    x = np.linspace(0, 10, 200)
    y = np.round(np.maximum(x - 6.5, 0) ** 2 + np.random.default_rng(0).normal(0, noise, 200))
    assert_allclose(
        bf.fit("kernel(x)", x, y, loss="huber").predict([2, 8, 9, 10]), [0, 2.25, 6.25, 12.25], atol=0.6
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_quick_wave_is_found_in_one_of_many_inputs(seed):
    rng = np.random.default_rng([12, seed])
    x = rng.random((300, 40))
    curve = np.sin(25 * x[:, 7]) + x[:, 1]
    assert np.std(bf.fit("kernel(.)", x, curve + rng.normal(0, 0.3, 300)).predict(x) - curve) < 0.2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:predicting beyond")
def test_a_pure_interaction_is_found_beside_a_main_effect_among_idle_inputs(seed):
    rng = np.random.default_rng([31, seed])
    x = rng.random((450, 12))
    curve = np.cos(6 * x[:, 0]) + 1.3 * np.sin(6 * x[:, 1]) * np.sin(6 * x[:, 2])
    fit = bf.fit("kernel(.)", x[:150], curve[:150] + rng.normal(0, 0.2, 150))
    assert np.std(fit.predict(x[150:]) - curve[150:]) < 0.35
