"""sigma_x: against York's line and a dense solve for the coefficients and every true x at once."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.optimize import least_squares

import basisfit as bf
from basisfit.cli import main
from basisfit.sklearn import BasisRegressor

#: Pearson (1901), with the weights of York (1966).
PEARSON = {
    "x": [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4],
    "y": [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5],
    "wx": [1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1],
    "wy": [1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500],
}


def rows(curve, n=60, sx=0.03, sy=0.05, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 3, (2, n))
    noise = rng.normal(size=(3, n))
    return {"x": x + sx * noise[0], "z": z + sx * noise[1], "y": curve(x, z) + sy * noise[2]}


def doubts(fit):
    return [each.name for each in fit.check() if not each.ok]


@pytest.mark.parametrize("model", ["y ~ poly(x)", "y ~ spline(x)"])
def test_a_curve_does_not_wind_towards_rows_whose_sigma_is_too_small(model):
    data = rows(lambda x, z: np.sin(3 * x), n=3_000, sx=0.005, sy=0.6, seed=4)
    with pytest.warns(bf.BasisfitWarning, match="χ²") as said:
        fit = bf.fit(model, data, sigma=0.1, sigma_x=0.005)
    assert len(said) == 1
    x = np.linspace(1.05, 2.95, 200)
    assert np.std(fit.predict({"x": x}) - np.sin(3 * x)) < 0.08


def test_york_s_line():
    fit = bf.fit("y ~ x", PEARSON, sigma="1 / sqrt(wy)", sigma_x="1 / sqrt(wx)")
    assert fit.coef == pytest.approx([5.47991022, -0.48053341], abs=2e-7)
    assert 2 * fit.loss == pytest.approx(11.866353, abs=1e-6)
    assert fit.stderr[1] == pytest.approx(0.058, abs=1e-3)
    assert "Sigma of x: 1 / sqrt(wx)" in fit.summary()
    across = np.array(fit.plot().axes[0].collections[0].get_segments())[:, :, 0]
    assert np.ptp(across, axis=1) == pytest.approx(2 / np.sqrt(PEARSON["wx"]))


@pytest.mark.parametrize(
    ("model", "curve", "names"),
    [
        ("y ~ poly(x, 3)", lambda p, x, z: p[0] + p[1] * x + p[2] * x**2 + p[3] * x**3, None),
        ("y ~ log(x) * z", lambda p, x, z: p[0] + p[1] * np.log(x) + p[2] * z + p[3] * np.log(x) * z, None),
        ("y = a * exp(-b * x) + c", lambda p, x, z: p[0] * np.exp(-p[1] * x) + p[2], "abc"),
    ],
)
def test_against_a_dense_solve(model, curve, names):
    truth = np.array([9, 1.5, -2, 0.3][: len(names or "four")])
    data = rows(lambda x, z: curve(truth, x, z))
    sigma_x = {"x": np.linspace(0.02, 0.04, 60)} | ({"z": 0.03} if "z" in model else {})
    fit, size = bf.fit(model, data, sigma=0.05, sigma_x=sigma_x), len(truth)

    def distances(p):
        u, v = p[size:].reshape(2, -1)
        return np.append(
            (curve(p, data["x"] + u * sigma_x["x"], data["z"] + v * 0.03) - data["y"]) / 0.05, p[size:]
        )

    best = least_squares(distances, np.append(truth, np.zeros(120)), "3-point", xtol=1e-14, ftol=1e-14)
    stderr = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal()[:size])
    values, errors = np.transpose([fit.params[name] for name in names]) if names else (fit.coef, fit.stderr)
    assert np.abs((values - best.x[:size]) / stderr).max() < (1e-2 if names else 1e-4)
    assert errors == pytest.approx(stderr, rel=0.05) and fit.loss == pytest.approx(best.cost, rel=1e-4)


@pytest.mark.parametrize("sigma", [0.3, None])
def test_a_line_is_covered_even_where_least_squares_is_a_fifth_too_flat(sigma):
    fits = (
        bf.fit("y ~ x", rows(lambda x, z: x, 1200, 0.3, 0.3, seed), sigma=sigma, sigma_x=0.3)
        for seed in range(60)
    )
    errors = [(fit.coef[1] - 1) / fit.stderr[1] for fit in fits]
    assert abs(np.mean(errors)) < 0.35 and np.std(errors) == pytest.approx(1, abs=0.2)


def test_a_bias_is_reported_when_it_matters():
    for n, expected in [(30, []), (3000, ["Bias from errors in x"])]:
        data = rows(lambda x, z: (x - 2) ** 2, n, 0.05, 0.1)
        assert doubts(bf.fit("y ~ poly(x, 2)", data, sigma=0.1, sigma_x=0.05)) == expected


def test_a_band_allows_for_the_bias():
    grid = np.linspace(1.1, 2.9, 30)
    fit = bf.fit("y ~ poly(x, 2)", rows(lambda x, z: (x - 2) ** 2, 20_000, 0.1, 0.1), sigma=0.1, sigma_x=0.1)
    lower, upper = fit.interval(grid)
    assert fit.posterior().bias > 4 and ((lower < (grid - 2) ** 2) & ((grid - 2) ** 2 < upper)).mean() > 0.85


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ poly(x)", {}),
        ("y ~ poly(x, 6)", {"select": "forward"}),
        ("y ~ spline(x)", {"sigma": None}),
        ("y ~ kernel(x, width=1)", {}),
        ("y ~ poly(x, 4)", {"loss": "huber", "through": [(2, math.sin(4))]}),
        ("y ~ fourier(x, 1, period=(2, 5))", {}),
    ],
)
def test_with_other_options(model, options):
    data, grid = rows(lambda x, z: np.sin(2 * x), 150), np.linspace(1.1, 2.9, 20)
    value, stderr = bf.fit(model, data, **{"sigma": 0.05} | options, sigma_x=0.03).predict(grid, stderr=True)
    assert (np.abs(value - np.sin(2 * grid)) < 3.5 * stderr).all() and stderr.max() < 0.05


def test_serial_noise_informs_the_smoothness_and_the_curve_settles_again():
    rng, x = np.random.default_rng(4), np.linspace(0, 10, 400)
    y = x + signal.lfilter([0.2], [1, -0.9], rng.normal(size=400))
    data = {"x": x + rng.normal(0, 0.005, 400), "y": y}
    fit = bf.fit("y ~ spline(x)", data, sigma_x=0.005)
    assert "serial" in fit.noise and fit.edf < 6
    again = bf.fit(fit.formula, data, sigma_x=0.005, noise="independent")
    np.testing.assert_allclose(fit.predict(data), again.predict(data), atol=1e-5)


def test_every_front_end_and_a_saved_fit(tmp_path, capsys):
    frame = pd.DataFrame(PEARSON).assign(sx=lambda rows: rows.wx**-0.5)
    options = {"sigma": "1 / sqrt(wy)", "sigma_x": "sx"}
    fit = bf.fit("y ~ x", frame, **options)
    groups = bf.fit_groups("y ~ x", pd.concat(frame.assign(g=g) for g in range(9)), by="g", **options)
    assert groups.table()["x"] == pytest.approx([fit.coef[1]] * 9)
    assert bf.compare(
        ["y ~ x", "y ~ poly(x, 3)"], frame, sigma="1 / sqrt(wy)", sigma_x={"x": "sx"}
    ).best.coef == pytest.approx(fit.coef)
    regressor = BasisRegressor("x", sigma_x=0.3).fit(frame[["x"]], frame.y)
    assert regressor.coef_ == pytest.approx(bf.fit("y ~ x", frame, sigma_x=0.3).coef[1:])
    regressor = BasisRegressor("x", **options).fit(frame[["x", "sx", "wy"]], frame.y)
    assert regressor.fit_.stderr == pytest.approx(fit.stderr)

    frame.to_csv(tmp_path / "york.csv", index=False)
    with pytest.raises(SystemExit):
        files = [str(tmp_path / "york.csv"), "y ~ x", "--save", str(tmp_path / "fit")]
        main(["fit", *files, "--sigma", options["sigma"], "--sigma-x", "x=sx"])
    assert "-0.481" in capsys.readouterr().out
    assert bf.load(tmp_path / "fit").check(data=frame) == fit.check()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ x + wx", {"sigma_x": 0.1}, "Say which"),
        ("y ~ x", {"sigma_x": {"wx": 0.1}}, "does not read as a number"),
        ("y ~ x", {"sigma_x": 0.1, "loss": "max"}, "describe noise"),
        ("y ~ x", {"sigma_x": -1}, "must be 0 or more"),
        ("y ~ x", {"sigma_x": 0.1, "sigma": np.eye(10)}, "needs independent rows"),
        ("y ~ x", {"sigma_x": 0.1, "noise": "varying(x)"}, "sigma_x"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, PEARSON, **options)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_spline_does_not_wind_towards_rows_that_scatter_beyond_sigma(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 1500)
    y = np.sin(x) + rng.normal(0, 1.5, len(x))
    with pytest.warns(bf.BasisfitWarning, match="sigma is too small"):
        fit = bf.fit("spline(x, k=12, penalty=0)", x, y, sigma=0.15, sigma_x=0.02, loss=loss)
    plain = bf.fit("spline(x, k=12, penalty=0)", x, y, loss=loss)
    assert np.abs(fit.predict(x) - plain.predict(x)).mean() < 0.02


def test_a_chosen_spline_does_not_wind_towards_its_moved_rows():
    rng, grid = np.random.default_rng(5), np.linspace(0.3, 3.7, 50)
    x = rng.uniform(0, 4, 1500)
    read, y = x + rng.normal(0, 0.12, 1500), np.sin(2 * x) + rng.normal(0, 0.1, 1500)
    fit = bf.fit("spline(x)", read, y, sigma=0.1, sigma_x=0.12)
    assert np.std(fit.predict(grid) - np.sin(2 * grid)) < 0.05


def test_a_curve_that_runs_off_to_the_vertical_is_refused():
    x = np.linspace(0, 0.01, 200)
    with pytest.raises(bf.BasisfitError, match="ever more upright"):
        bf.fit("poly(x, 2)", x, 300 * np.cos(37.0 * np.arange(200)), sigma=1, sigma_x=0.01)


@pytest.mark.parametrize("seed", [1, 8, 37])  # Their counts waver in three ways.
def test_a_count_that_goes_to_and_fro_is_held(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 40)
    y = 3 * np.exp(-((x - 3) ** 2)) + np.exp(-((x - 7) ** 2))
    table = {"x": x + rng.normal(0, 0.1, 40), "y": y + rng.normal(0, 0.05, 40)}
    found, given = (bf.fit(model, table, sigma_x=0.1) for model in ("y ~ peaks(x)", "y ~ peaks(x, 2)"))
    assert found.predict(table) == pytest.approx(given.predict(table), abs=0.01)


def test_a_new_reading_is_covered_though_the_noise_of_y_is_found_by_subtraction(tmp_path):
    shares = []
    for seed in range(40):
        data = rows(lambda x, z: 2 * x, n=30, sx=0.1, sy=0.1, seed=seed)
        fit = bf.fit("y ~ x", data, sigma_x=0.1, noise="independent")
        ends = np.ravel(fit.interval([2.0], "observation"))
        shares.append(np.diff(stats.norm.cdf(ends, 4, 0.1)))
    assert 0.92 < np.mean(shares) < 0.98
    fit.save(tmp_path / "line.fit")
    assert bf.load(tmp_path / "line.fit").inverse(ends[1])[0][1] == pytest.approx(2.0)
