"""Splines resolve peaks, steps and kinks, and leave the rest smooth."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.signal import lfilter

import basisfit as bf
from basisfit.basis.knots import bends
from basisfit.search.features import find
from basisfit.search.features.residuals import Residuals, bins_of
from basisfit.solve.stiffness import Bending


def peak(x, centre=0.5, width=0.01):
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(20)
    x, z = rng.uniform(size=(2, 600))
    return {
        "x": x,
        "z": z,
        "g": rng.choice(["p", "q"], 600),
        "w": rng.uniform(0.3, 3, 600),
        "e": rng.normal(size=600),
    }


def test_a_narrow_peak_on_a_flat_baseline():
    rng = np.random.default_rng(21)
    x = rng.uniform(0, 100, 2000)
    fit = bf.fit("spline(x)", x, 20 * peak(x, 40, 0.3) + rng.normal(size=2000))
    lower, upper = fit.interval(40)
    assert lower < 20 < upper
    assert fit.predict(40) == pytest.approx(20, abs=1)
    assert np.std(fit.predict(x[np.abs(x - 40) > 3])) < 0.1
    assert fit.edf < 25


def test_a_needle_among_more_rows_than_the_sample_however_they_are_cut():
    frames, pandas = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    rng = np.random.default_rng(22)
    x = rng.uniform(size=50_000)
    whole = pandas.DataFrame(
        {"x": x, "y": 3 * np.exp(-(((x - 0.37) / 0.0005) ** 2)) + rng.normal(0, 0.1, len(x))}
    )
    one, many = (bf.fit("y ~ spline(x)", each) for each in (whole, frames.from_pandas(whole, 3)))
    assert one.predict(0.37) == pytest.approx(3, rel=0.05)
    assert one.edf < 40
    assert_allclose(many.predict(x[:2000]), one.predict(x[:2000]), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "curve", "options"),
    [
        ("spline(x)", lambda x, z, g: 8 * (x > 0.3) + 3 * np.sin(4 * x), {}),
        ("spline(x)", lambda x, z, g: 200 * np.abs(x - 0.6), {}),
        ("spline(x) - 1", lambda x, z, g: 15 * peak(x, 0.2) - 10 * peak(x, 0.7), {"weights": "w"}),
        ("spline(x, period=1)", lambda x, z, g: 15 * (peak(x, 0) + peak(x, 1)), {}),
        ("spline(x, degree=1)", lambda x, z, g: 15 * peak(x), {"through": [(0.01, 0)]}),
        ('spline(x, shape="increasing")', lambda x, z, g: 8 * (x > 0.3) + x, {}),
        ("spline(z) + spline(x) + g", lambda x, z, g: 15 * peak(x) + 3 * z**2 + 5 * (g == "p"), {}),
        ("spline(x, by=g)", lambda x, z, g: 20 * peak(x, np.where(g == "p", 0.3, 0.6), 0.015), {}),
        ("spline(x)", lambda x, z, g: 15 * peak(x), {"loss": "tukey"}),
    ],
)
def test_features_with_other_terms_and_options(rows, model, curve, options, tmp_path):
    truth = curve(rows["x"], rows["z"], rows["g"])
    noise = rows["e"] / np.sqrt(rows["w"]) if "weights" in options else rows["e"]
    table = rows | {"y": truth + noise + 60 * (np.arange(600) < 30) * ("loss" in options)}
    fit = bf.fit(f"y ~ {model}", table, **options)
    assert "stiffness=" in fit.formula
    assert np.std(fit.predict(table) - truth) < 0.3
    assert_allclose(bf.fit(fit.formula, table, **options).predict(table), fit.predict(table), atol=1e-6)
    fit.save(tmp_path / "fit.bf")
    assert_allclose(bf.load(tmp_path / "fit.bf").interval(table), fit.interval(table))


def test_levels_with_peaks_of_their_own_share_no_more_knots_than_the_rows_support(monkeypatch):
    monkeypatch.setattr(find, "ROOM", 1)
    rng = np.random.default_rng(23)
    x, g = rng.uniform(size=1000), np.arange(1000) % 5
    truth = 100 * (peak(x, 0.1 + g / 12) + peak(x, 0.55 + g / 12))
    table = {"x": x, "g": g.astype(str), "y": truth + rng.normal(size=1000)}
    fit = bf.fit("y ~ g * spline(x)", table, noise="independent")
    assert "stiffness=" in fit.formula and len(fit.coef) <= 1015
    assert np.std(fit.predict(table) - truth) < 0.8


def test_a_peak_is_found_among_many_splines_that_stand_out_by_chance(monkeypatch):
    rng, searches, search = np.random.default_rng(24), [], find.sharpen
    monkeypatch.setattr(find, "sharpen", lambda *given: searches.append(given) or search(*given))
    monkeypatch.setattr(find, "MARGIN", -1.5)
    table = {f"x{j}": rng.uniform(size=400) for j in range(10)}
    fit = bf.fit("y ~ spline(.)", table | {"y": 15 * peak(table["x9"]) + rng.normal(size=400)})
    assert fit.formula.count("stiffness=") == 1 and "stiffness=" in fit.terms[-1].formula
    assert len(searches) == 1 + find.MOST_MISSES


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, x: rng.normal(size=len(x)),
        lambda rng, x: rng.standard_t(2, len(x)),
        lambda rng, x: rng.normal(size=len(x)) * (1 + 15 * peak(x, 0.6, 0.05)),
        lambda rng, x: lfilter([1], [1, -0.8], rng.normal(size=len(x))),
        lambda rng, x: lfilter([1], [1, -0.8], rng.normal(size=len(x))) * (0.3 + 3 * x**2),
    ],
    ids=["white", "heavy tails", "varying", "serial", "both"],
)
def test_noise_is_not_taken_for_features(noise):
    x = np.linspace(0, 1, 300)
    for rng in map(np.random.default_rng, range(30, 35)):
        assert "stiffness" not in bf.fit("spline(x)", x, np.sin(6 * x) + 0.2 * noise(rng, x)).formula


def test_a_peak_in_serial_noise_and_one_on_a_fast_wave():
    x, white = np.linspace(0, 1, 500), np.random.default_rng(40).normal(size=500)
    fit = bf.fit("spline(x)", x, 20 * peak(x) + lfilter([0.6], [1, -0.8], white))
    assert (fit.noise, fit.edf < 25) == ("serial(x)", True)
    assert fit.predict(0.5) == pytest.approx(20, abs=2.5)
    truth = 20 * peak(x) + 2 * np.sin(150 * x)
    assert np.std(bf.fit("spline(x)", x, truth + white / 2).predict(x) - truth) < 0.35


def test_a_chirp_is_not_taken_for_serial_noise():
    x = np.linspace(0, 1, 1000)
    truth = 20 * np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    assert (
        np.std(bf.fit("spline(x)", x, truth + np.random.default_rng(41).normal(size=1000)).predict(x) - truth)
        < 0.5
    )


@pytest.mark.parametrize("given", ["k=30", "penalty=1e-6"])
def test_what_is_given_stays(rows, given):
    assert (
        "stiffness" not in bf.fit(f"spline(x, {given})", rows["x"], 15 * peak(rows["x"]) + rows["e"]).formula
    )


def test_stiffness_weighs_the_squared_curvature_at_each_knot(rows):
    x, knots, stiffness = rows["x"], [0.2, 0.3, 0.7], np.array([1, 50, 0.1, 3, 9])
    edges = np.array([x.min(), *knots, x.max()])
    splines = BSpline(np.pad(edges, 3, "edge"), np.eye(7), 3)
    trapezoids = np.convolve(np.diff(edges), [0.5, 0.5])
    # A bend is f″ times a trapezoid's width, and its length is the distance between Greville points.
    points = np.convolve(np.pad(edges, 2, "edge"), np.ones(3) / 3, "valid")
    bent = splines(edges, 2).T * trapezoids
    penalty = 1e-3 * np.ptp(x) ** 3 * bent * stiffness / ((points[2:] - points[:-2]) / 2) @ bent.T
    expected = np.linalg.solve(splines(x).T @ splines(x) + penalty, rows["e"] @ splines(x))
    fit = bf.fit(bf.spline("x", knots=knots, stiffness=stiffness, penalty=1e-3) - 1, x, rows["e"])
    assert_allclose(fit.coef, expected, atol=1e-10)


@pytest.mark.parametrize("cyclic", [False, True])
def test_the_gradient_is_that_of_the_score(cyclic):
    rng = np.random.default_rng(0)
    matrix, lengths, _ = bends(np.cumsum(rng.uniform(0.5, 2, 9)), 3, cyclic)
    bending = Bending(
        np.linalg.qr(rng.normal(size=(30, matrix.shape[1] + 1)), mode="r"), matrix, lengths, cyclic
    )
    logs = bending.balanced + rng.normal(size=len(lengths))
    slopes = [
        (bending.at(logs + h).score - bending.at(logs - h).score) / 2e-5 for h in 1e-5 * np.eye(len(logs))
    ]
    assert_allclose(bending.at(logs).derivatives()[0], slopes, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("stiffness=[1, 1]", "needs knots="),
        ("knots=[0.5], stiffness=[1, 0, 1]", "takes numbers from"),
        ("knots=[0.5], stiffness=[1, 1]", "these knots need 3"),
    ],
)
def test_a_wrong_stiffness_is_refused(rows, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(f"spline(x, {options})", rows["x"], rows["e"])


def test_loud_noise_under_a_robust_loss_is_no_feature():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 10_000)
    fit = bf.fit("spline(x)", x, np.sin(3 * x) + rng.normal(0, 1.1 + x), loss="huber")
    assert fit.edf < 15 and "stiffness" not in fit.formula


def test_a_bin_that_the_pass_leaves_empty_is_dropped():
    sampled = Residuals.of(np.arange(3.0), np.zeros(3), np.ones(3), 0.0)
    batch = SimpleNamespace(x=np.array([0.0, 0.4, 2.0]), y=np.array([1.0, 3.0, 5.0]), full_weights=np.ones(3))
    rows = SimpleNamespace(reduce=lambda summarise, *_: summarise(batch))
    left = sampled.of_all(rows, lambda batch: batch.x, lambda batch: batch.y)
    assert np.array([left.x, left.means, left.weights]).tolist() == [[0.2, 2], [2, 5], [2, 1]]


def test_a_chance_run_among_many_outliers_is_no_feature():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 2000)
    wild = rng.random(len(x)) < 0.1
    wild[700:706] = True
    fit = bf.fit("spline(x)", x, np.sin(5 * x) + rng.normal(0, 0.1, len(x)) + 6 * wild, loss="tukey")
    assert np.abs(fit.predict(x) - np.sin(5 * x)).max() < 0.05


@pytest.mark.parametrize("draw", ["uniform", "lognormal", "standard_cauchy"])
def test_rows_are_binned_as_by_a_search(draw):
    x = getattr(np.random.default_rng(0), draw)(size=5000)
    edges = np.sort(x[:200])
    assert np.array_equal(bins_of(edges, x), edges.searchsorted(x))
