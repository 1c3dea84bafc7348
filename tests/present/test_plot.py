"""Plots are checked by reading their artists, against NumPy, SciPy and the fit's public methods."""

import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pytest
from matplotlib import dates, font_manager
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats

import basisfit as bf
from support import P, any_sigma, public

KINDS = ("fit", "effects", "residuals", "basis")
AWKWARD = "<b>a</b> $x_$"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    x, z, w = rng.uniform(1, 10, (3, 90))
    g, h = rng.choice(["_a", "$b_$", "c"], 90), rng.choice(["u", "v"], 90)
    y = 4 + np.sin(x) + 0.1 * z * (g == "c") + rng.normal(0, 0.2, 90)
    return {"x": x, "z": z, "w": w, "g": g, "h": h, "y": y, "s": rng.uniform(0.1, 0.3, 90), AWKWARD: x}


def only(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def dots(ax, index=0):
    return np.asarray(only(ax, PathCollection)[index].get_offsets()).T


def curves(ax):
    return [line for line in ax.lines if len(line.get_xdata()) > 100]


def test_one_input_shows_the_rows_the_curve_and_the_textbook_band():
    ax = bf.fit("y ~ x", P).plot().axes[0]
    np.testing.assert_array_equal(dots(ax), [P["x"], P["y"]])
    x, y = curves(ax)[0].get_data()
    assert (x[0], x[-1], ax.get_xlabel(), ax.get_ylabel()) == (40, 90, "x", "y")
    np.testing.assert_allclose(y, 946 / 3 + 1.1 * x)
    at, edge = ax.collections[-1].get_paths()[0].vertices.T
    noise = np.std(P["y"] - np.polyval([1.1, 946 / 3], P["x"]), ddof=2)
    half = stats.t.ppf(0.975, 4) * noise * np.sqrt(1 / 6 + (at - 65) ** 2 / 1750)
    np.testing.assert_allclose(np.abs(edge - 946 / 3 - 1.1 * at), half)


@pytest.mark.parametrize(
    ("model", "scale"),
    [("y ~ x + I(x^2)", "linear"), ("y ~ sin(x) + cos(x)", "linear"), ("log(y) ~ poly(log(x), 3)", "log")],
)
@pytest.mark.filterwarnings(
    "ignore:predicting beyond"
)  # Between the rows, sin(x) passes its extremes at them.
def test_computed_columns_are_drawn_along_the_users_own(model, scale, table, tmp_path):
    fit = bf.fit(model, table)
    fit.save(tmp_path / "fit")
    for each in (bf.load(tmp_path / "fit"), fit):
        ax = each.plot().axes[0]
        x, y = curves(ax)[0].get_data()
        assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_xscale()) == ("x", model.split(" ~")[0], scale)
        np.testing.assert_allclose(y, fit.predict({"x": x}))
    np.testing.assert_array_equal(dots(ax)[0], table["x"])


def test_a_strip_of_residuals_and_an_observation_band_in_natural_units():
    fit = bf.fit("log(y) ~ poly(x, 2)", P)
    ax, strip = fit.plot(interval="observation", scale="original").axes
    np.testing.assert_allclose(dots(ax), [P["x"], P["y"]])
    np.testing.assert_allclose(dots(strip)[1], P["y"] - fit.predict(P, scale="original"))
    curve, lower, upper = (line.get_xydata() for line in ax.lines)
    np.testing.assert_allclose(curve[:, 1], fit.predict(curve[:, 0], scale="original"))
    np.testing.assert_allclose(
        [lower[:, 1], upper[:, 1]], fit.interval(lower[:, 0], "observation", scale="original")
    )
    assert (ax.get_ylabel(), strip.get_xlabel(), strip.get_xlim()) == ("y", "x", ax.get_xlim())
    assert "median" in ax.get_legend().get_texts()[0].get_text()
    with pytest.raises(bf.BasisfitError, match='for kind="fit"'):
        fit.plot(kind="effects", scale="original")


def test_a_surface_has_a_residual_map_and_noise_does_not_flatten_an_effect():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 2000))
    y = 0.1 * a + b + 3 * noise
    fit = bf.fit("a + b", {"a": a, "b": b}, y)
    (mapped,) = only(fit.plot(kind="residuals").axes[4], PathCollection)
    np.testing.assert_allclose(mapped.get_offsets(), np.transpose([a, b]))
    np.testing.assert_allclose(mapped.get_array(), fit.residuals({"a": a, "b": b}, y))
    ax = fit.plot(kind="effects").axes[0]
    assert np.ptp(ax.get_ylim()) < np.ptp(dots(ax)[1]) / 4 and "off the scale" in ax.texts[0].get_text()


def test_each_level_has_its_own_curve(table):
    fit = bf.fit("y ~ g + spline(x, by=g)", table)
    ax, _ = fit.plot().axes
    levels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert levels == ["$b_$", "_a", "c"]
    for level, line in zip(levels, curves(ax), strict=True):
        x, y = line.get_data()
        assert x[0] == table["x"][table["g"] == level].min()
        np.testing.assert_allclose(y, fit.predict({"x": x, "g": level}))


def test_contours_lie_at_their_levels(table):
    fit = bf.fit("y ~ poly(x, z, 2)", table)
    ax, bar = fit.plot().axes
    assert (ax.get_xlabel(), ax.get_ylabel(), bar.get_ylabel()) == ("x", "z", "y")
    (lines,) = (each for each in only(ax, ContourSet) if not each.filled)
    drawn = [(level, path) for level, path in zip(lines.levels, lines.get_paths(), strict=True) if len(path)]
    assert len(drawn) > 5
    for level, path in drawn:
        np.testing.assert_allclose(fit.predict(path.vertices), level, atol=1e-3)


def test_effects_show_partial_residuals(table):
    fit = bf.fit("y ~ spline(x) + z + g", table)
    axes = fit.plot(kind="effects").axes
    assert [ax.get_title("left") for ax in axes] == ["spline(x)", "z", "g"]
    for term, ax in enumerate(axes):
        np.testing.assert_allclose(dots(ax)[1], fit.effect(term, table) + fit.residuals(table), atol=1e-12)
    x, y = curves(axes[0])[0].get_data()
    np.testing.assert_allclose(y, fit.effect(0, {"x": x}), atol=1e-12)


@any_sigma
def test_residuals_are_scaled_by_sigma_and_rows_get_error_bars(table):
    fit = bf.fit("y ~ poly(x, 5)", table, sigma="s")
    axes = fit.plot(kind="residuals").axes
    scaled = fit.residuals(table) / table["s"]
    np.testing.assert_allclose(dots(axes[0]), [fit.predict(table), scaled])
    np.testing.assert_allclose(dots(axes[3]), [stats.norm.ppf((np.arange(90) + 0.5) / 90), np.sort(scaled)])
    bars = np.array(fit.plot().axes[0].collections[0].get_segments())
    np.testing.assert_allclose(bars[:, 1, 1] - bars[:, 0, 1], 2 * table["s"])


@any_sigma
def test_one_sigma_for_all_rows_carries_over_to_given_data():
    fit = bf.fit("y ~ x", P, sigma=4)
    np.testing.assert_allclose(dots(fit.plot(kind="residuals", data=P).axes[0])[1], fit.residuals(P) / 4)


@pytest.mark.parametrize(
    "model",
    [
        "poly(x, 3)",
        "fourier(x, 2) - 1",
        "spline(x, k=8)",
        "spline(x, k=8) - 1",
        "spline(x, k=6, period=7)",
        "g + spline(x, k=6, by=g)",
        "spline(x, k=5) * spline(z, k=4)",
        "poly(x, 2):spline(z, k=4)",
        "spline(x, k=6) + poly(z, 2) + g",
        "poly(x, z, w, 2)",
        "kernel(x, z, width=3, penalty=0.1)",
    ],
)
def test_weighted_basis_functions_add_up_to_the_curve(model, table):
    axes = bf.fit(model, table, "y").plot(kind="basis").axes
    weighted = [ax for ax in axes if not ax.get_ylabel().startswith("basis")]
    assert weighted
    for ax in weighted:
        *parts, total = (line.get_ydata() for line in curves(ax))
        np.testing.assert_allclose(np.sum(parts, axis=0), total, atol=1e-3 * np.abs(total).max())
        assert np.ptp(np.sum(parts, axis=0) - total) < 1e-9


def test_dates_are_on_the_axis_and_a_yearly_term_is_folded_into_one_year():
    days = np.arange(0, 3000, 7)
    when = np.datetime64("2001-03-05") + days
    fit = bf.fit(
        'y ~ when + fourier(when, 1, period="1y")', {"when": when, "y": np.cos(days / 58.13) + days % 3}
    )
    np.testing.assert_allclose(dots(fit.plot().axes[0])[0], dates.date2num(when))
    folded = dots(fit.plot(kind="effects").axes[1])[0] - dates.date2num(np.datetime64("2001-01-01"))
    assert 0 <= folded.min() < folded.max() < 366
    np.testing.assert_allclose(folded, (days + 63) % 365.2425, atol=1e-6)  # 5 March is 63 days into 2001.


def test_discounted_rows_are_ringed():
    x = np.arange(40.0)
    y = x + 0.1 * (-1) ** x + 20 * np.isin(x, [7, 30])
    assert dots(bf.fit("x", x, y, loss="tukey").plot().axes[0], 1)[0].tolist() == [7, 30]


def test_many_rows_become_a_density_of_every_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300_000)
    y = x + rng.normal(size=len(x))
    x[5] = np.nan
    fit = bf.fit("x", x, y)
    (mesh,) = only(fit.plot(data=(x, y)).axes[0], QuadMesh)
    expected = np.histogram2d(np.delete(x, 5), np.delete(y, 5), (300, 200))[0]
    np.testing.assert_array_equal(mesh.get_array().filled(0), expected.T)
    for ax in fit.plot(kind="residuals", data={"x": x, "y": y}).axes[:3]:
        assert only(ax, QuadMesh)[0].get_array().sum() == 299_999
    assert fit.plot().axes[0].texts[0].get_text().endswith("of 299,999 rows")


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        ("1", 90),
        ("g * h", 90),
        ("g * h * x", 90),
        ("I(x / z)", 90),
        ("I(1 / (x - 5))", 90),
        ("x", 2),
        ("x + z", 3),
    ],
)
def test_every_shape_of_model_can_be_drawn(model, rows, table):
    fit = bf.fit(model, {name: column[:rows] for name, column in table.items()}, "y")
    for kind in KINDS:
        if (model, kind) in [("1", "effects"), ("1", "basis"), ("g * h", "basis")]:
            with pytest.raises(bf.BasisfitError, match='Use kind="fit"'):
                fit.plot(kind=kind)
        else:
            assert all(ax.has_data() for ax in fit.plot(kind=kind).axes)


@pytest.mark.parametrize(
    ("model", "x", "y"), [("x", [2, 2, 2], [1, 2, 4]), ("x1 + x2", np.eye(4, 2), [5] * 4)]
)
def test_constant_columns_can_be_drawn(model, x, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.BasisfitWarning)
        fit = bf.fit(model, x, y)
    assert all(fit.plot(kind=kind).axes[0].has_data() for kind in KINDS)


def test_given_axes_get_the_effects_that_vary_most(table):
    figure = Figure()
    axes = figure.subfigures(1, 2)[0].subplots(1, 2)
    assert bf.fit("y ~ w + spline(x) + g", table).plot(kind="effects", ax=axes) is figure
    assert [ax.get_xlabel() for ax in axes] == ["x", "g"]


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(kind, table, tmp_path):
    fit = bf.fit(f"`$y^$` ~ g * `{AWKWARD}`", table | {"$y^$": table["y"]})
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        fit.plot(tmp_path / "plot.svg", kind)
    assert ">&lt;b&gt;a&lt;/b&gt; $x_$" in (tmp_path / "plot.svg").read_text()


@pytest.mark.filterwarnings("error")
def test_chinese_names_have_their_glyphs(tmp_path):
    if not any("CJK" in face.name for face in font_manager.fontManager.ttflist):
        pytest.skip("no CJK font is installed")
    data = {"温度": [1, 2, 3, 4], "電圧": [1, 3, 2, 5], "組": ["甲", "乙"] * 2}
    bf.fit("電圧 ~ 温度 + 組", data).plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_global_state_is_left_alone_and_a_notebook_gets_an_image():
    script = f"""if True:
        import sys, matplotlib, basisfit as bf
        before = dict(dict.items(matplotlib.rcParams))
        figure = bf.fit("y ~ x", {P}).plot()
        assert figure._repr_png_()[0][1:4] == b"PNG"
        assert "matplotlib.pyplot" not in sys.modules and before == dict(dict.items(matplotlib.rcParams))
        matplotlib.use("agg")
        figure.show()
        assert sys.modules["matplotlib.pyplot"].gcf() is figure
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pie"}, "kind must be one of"),
        ({"path": "effects"}, 'kind="effects"'),
        ({"path": "points.csv"}, r"as \.csv"),
        ({"path": P}, "data="),
        ({"path": "absent/plot.png"}, "cannot write"),
        ({"data": [1, 2, 3]}, r"data=\(x, y\)"),
        ({"data": {"x": [1]}}, "no column 'y'"),
        ({"ax": 3}, "Axes"),
    ],
)
def test_refusals(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit("y ~ x", P).plot(**arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "model", "panels"),
    [
        ("co2_weekly", 'co2 ~ spline(date, k=20) + fourier(date, 3, period="1y")', [2, 2, 4, 4]),
        ("wage", "wage ~ spline(age) + year + education", [1, 3, 4, 2]),
    ],
)
def test_public_data(name, model, panels):
    fit = bf.fit(model, public(f"real/{name}.csv"))
    assert [len(fit.plot(kind=kind).axes) for kind in KINDS] == panels


def test_a_surface_that_soars_beside_the_rows_does_not_use_up_the_colours():
    a, b = np.random.default_rng(0).uniform(0, 1, (2, 500))
    b = a + b / 100
    figure = bf.fit("y ~ a + b", {"a": a, "b": b, "y": 100 * (b - a)}).plot()
    assert np.ptp(figure.axes[1].get_ylim()) < 4
