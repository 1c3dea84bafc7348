"""One model for each group."""

import gc
import json
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import basisfit as bf
from basisfit.cli import main
from support import any_sigma


def sensors(groups=12, equal=False, shuffled=True, seed=0):
    """Each group has its own range of x, far from 0 for some."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 40 if equal else rng.integers(30, 90, groups))
    u, z = rng.uniform(-1, 1, (2, len(g)))
    frame = pd.DataFrame(
        {
            "g": g,
            "x": u * (1 + g) + 3.0 ** (g % 8) - 1,
            "z": z,
            "f": np.resize(["p", "q", "r"], len(g)),
            "w": rng.uniform(0.5, 2, len(g)),
            "y": 100 * g + u**3 + u * z + rng.normal(0, 0.1, len(g)),
        }
    )
    return frame.sample(frac=1, random_state=0).reset_index(drop=True) if shuffled else frame


def assert_agrees(groups, model, frame, blank=(), **options):
    """The table and the fits both match a fit of each group's rows."""
    for row in groups.table():
        if row["g"] in groups:
            alone = bf.fit(model, frame[frame.g == row["g"]], **options)
            shown = np.array([np.nan if (row["g"], name) in blank else 1 for name in alone.names])
            assert [row[name] for name in alone.names] == pytest.approx(
                shown * alone.coef, rel=1e-9, nan_ok=bool(blank)
            )
            assert [row[f"se({name})"] for name in alone.names] == pytest.approx(
                shown * alone.stderr, rel=1e-9, nan_ok=True
            )
            assert [row["n"], row["r2"], row["residual_sd"]] == pytest.approx(
                [alone.n, alone.r2, alone.residual_sd], rel=1e-9, nan_ok=True
            )
            assert groups[row["g"]].coef == pytest.approx(alone.coef, rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": "w"}])
@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@any_sigma
def test_cubics_are_fitted_together(options, equal, shuffled):
    frame, options = sensors(equal=equal, shuffled=shuffled), options | {"noise": "independent"}
    groups = bf.fit_groups("y ~ poly(x, 3)", frame, by="g", **options)
    assert list(groups) == list(range(12))
    assert not groups._fits
    assert_agrees(groups, "y ~ poly(x, 3)", frame, **options)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x - 1",
        "poly(x, 2) - 1",
        "poly(x, powers=[1, 3])",
        "poly(x, z, 2)",
        "poly(x, 2) * poly(z, 2)",
        "x:z",
        "x + fourier(x, 2, period=1.5)",
        "f * x",
        "f + f:x",
        "f + x - 1",
        "exp(z) + I(x^2)",
    ],
)
def test_other_models_are_fitted_together(right):
    frame = sensors()
    groups = bf.fit_groups(f"y ~ {right}", frame, by="g", weights="w", noise="independent")
    assert len(groups._fits) < 6
    assert_agrees(groups, f"y ~ {right}", frame, weights="w", noise="independent")


@pytest.mark.parametrize("right", ["x + offset(z)", "random(f) - 1", "x + z:random(f) - 1"])
def test_pinned_and_shrunk_coefficients_stay_so_among_many_groups(right):
    frame, model = sensors(groups=8), f"y ~ {right}"
    groups = bf.fit_groups(model, frame, by="g", noise="independent")
    alone = [bf.fit(model, part, noise="independent").coef for _, part in frame.groupby("g")]
    assert groups.coef == pytest.approx(np.array(alone), rel=1e-9)


def test_custom_functions_and_options():
    frame, model = sensors(), bf.custom("z", {"decay": lambda z: 50 * np.exp(-z)}) * "x"
    assert_agrees(bf.fit_groups(model, frame, "y", by="g"), model, frame, y="y")
    assert_agrees(bf.fit_groups("y ~ x", frame, by="g", ridge=3), "y ~ x", frame, ridge=3)


def test_close_fits_keep_their_residuals():
    frame = sensors()
    frame["y"] = 5 + frame.z**2 + 1e-7 * frame.w
    table = bf.fit_groups("y ~ poly(z, 2)", frame, by="g").table()
    alone = [bf.fit("y ~ poly(z, 2)", part).residual_sd for _, part in frame.groupby("g")]
    assert table["residual_sd"] == pytest.approx(alone, rel=1e-6, abs=0)


def test_hard_groups_fall_back():
    frame = sensors(shuffled=False)
    first = frame.groupby("g").head(1).index
    frame.loc[first[0], "x"] = 1e4
    frame.loc[first[1], "w"] = 1e14
    frame.loc[first[2], "y"] = np.nan
    frame.loc[first[3], "w"] = 0
    frame.loc[first[4], "f"] = None
    frame.loc[frame.g == 5, "f"] = frame.f.replace("p", "q")
    frame.loc[frame.g == 6, "y"] = 0.1
    model = "y ~ poly(x, 4) + f"
    blank = [(5, "Intercept"), (5, "f[r]")]  # These are measured from f[q] there, and from f[p] elsewhere.
    assert_agrees(bf.fit_groups(model, frame, by="g", weights="w"), model, frame, blank, weights="w")


@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("x", np.inf, {}, "x is infinite in row 123 "),
        ("y", 1e200, {}, "outside the range"),
        ("w", -1, {"weights": "w"}, "w is -1 in row 123 "),
        ("w", -1, {"sigma": "w"}, "w is -1 in row 123 "),
        ("z", -3, {}, "is undefined in row 123,"),
        ("x", np.nan, {"missing": "error"}, "x has no value in row 123 "),
    ],
)
@any_sigma
def test_a_failure_does_not_stop_the_rest(column, value, options, message):
    frame, model = sensors(), "y ~ x + log(z + 2)"
    frame.loc[123, column], bad = value, frame.g[123]
    with pytest.warns(bf.BasisfitWarning, match="1 of 12 groups could not be fitted"):
        groups = bf.fit_groups(model, frame, by="g", **options)
    assert (len(groups), bad in groups, groups.get(bad), list(groups.failures)) == (11, False, None, [bad])
    assert message in groups.failures[bad].replace(" (counting from 0),", ",")
    assert np.isnan(groups.table()["x"][bad])
    assert f"{bad}: not fitted" in str(groups)
    with pytest.raises(bf.BasisfitError, match="could not be fitted"):
        groups[bad]
    assert_agrees(groups, model, frame, **options)


def test_a_deficient_group_warns_once():
    frame = sensors()
    frame.loc[frame.g < 3, "x"] = 1.0
    with pytest.warns(bf.BasisfitWarning, match="3 of 12 groups gave a warning. In 0: x is the same") as said:
        table = bf.fit_groups("y ~ x", frame, by="g").table()
    assert len(said) == 1
    assert [bool(note) for note in table["note"]] == [True] * 3 + [False] * 9


def _late_rows(frame):
    return frame.iloc[[0, 2, 1, 4, 3, *range(5, len(frame))]]


def _shuffled_dates(frame):
    return frame.assign(t=pd.to_datetime(frame.t, unit="D")).sample(frac=1, random_state=0)


def _alternating_series(frame):
    mirrored = frame.assign(f="q", y=-frame.y, t=frame.t + 1000)
    return pd.concat([frame, mirrored]).sort_index(kind="stable")


def _shuffled_set_points(frame):
    means = frame.y.groupby(frame.t // 12).transform("first")
    return frame.assign(t=frame.t // 12, y=means + np.sin(frame.t**2) / 5).sample(frac=1, random_state=0)


@pytest.mark.parametrize("arranged", [_late_rows, _shuffled_dates, _alternating_series, _shuffled_set_points])
def test_one_of_many_groups_gets_the_noise_that_its_own_fit_finds(arranged):
    rng, parts = np.random.default_rng(0), []
    for g in range(60):
        y = lfilter([1], [1, -0.85], rng.normal(size=120))
        part = arranged(pd.DataFrame({"t": np.arange(120), "f": "p", "g": g, "y": y}))
        parts.append(part if g == 7 else part.assign(y=rng.normal(size=len(part))))
    model = "y ~ t + f" if arranged is _alternating_series else "y ~ t"
    alone, table = bf.fit(model, parts[7]), bf.fit_groups(model, pd.concat(parts), by="g").table()
    assert alone.noise != "independent"
    assert table["se(t)"][7] == pytest.approx(alone.stderr[1])


def test_more_groups_than_a_factor_may_have():
    rng = np.random.default_rng(0)
    g, x, y = np.tile(np.arange(6_000), 10), *rng.normal(size=(2, 60_000))
    groups = bf.fit_groups("poly(x, 3)", x, y, by=g)
    table = groups.table()
    assert len(groups) == len(table) == 6_000
    for key in (0, 2_999, 5_999):
        assert table["x^3"][key] == pytest.approx(np.polyfit(x[g == key], y[g == key], 3)[0], rel=1e-9)
    assert len(str(table).splitlines()) < 30
    assert len(table.text().splitlines()) == 6_001


def test_keys():
    frame = sensors(4)
    frame["f"] = pd.Categorical(frame.f, ["r", "unused", "q", "p"])
    frame.loc[:4, "f"] = np.nan
    groups = bf.fit_groups("y ~ .", frame, by=["f", "g"], weights="w")
    assert list(groups)[:5] == [("r", 0), ("r", 1), ("r", 2), ("r", 3), ("q", 0)]
    assert groups["q", 2].names == ("Intercept", "x", "z")
    assert groups["q", "2"].n == ((frame.f == "q") & (frame.g == 2)).sum()
    assert "for lack of a group: 5" in str(groups)
    assert list(bf.fit_groups("y ~ x", frame, by=frame.f)) == ["r", "q", "p"]
    with pytest.raises(KeyError, match="no group 'other'"):
        groups["other"]
    with pytest.raises(bf.BasisfitError, match="f has no value in row 0"):
        bf.fit_groups("y ~ x", frame, by="f", missing="error")


def test_column_names_cannot_collide():
    frame = sensors().rename(columns={"x": "n", "g": "note"})
    table = bf.fit_groups("y ~ n", frame, by="note").table()
    assert table.columns[:4] == ("note", "n", "Intercept", "n_2")
    assert len(str(table).splitlines()) == 13


def test_chosen_values_are_listed():
    rng = np.random.default_rng(0)
    g, x = np.repeat([2, 3], 100), rng.uniform(0, 20, 200)
    data = {"g": g, "x": x, "y": (x / 10) ** g + np.sin(2 * np.pi * x / g) + rng.normal(0, 0.01, 200)}
    table = bf.fit_groups('y ~ poly(x) + fourier(x, 1, period="auto")', data, by="g").table()
    assert table["degree[0]"].tolist() == [2, 3]
    assert table["period[1]"] == pytest.approx([2, 3], rel=1e-3)
    assert not any("sin" in name for name in table.columns)
    assert bf.fit_groups("y ~ spline(x)", data, by="g").table().columns[2:5] == (
        "Intercept",
        "se(Intercept)",
        "edf",
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_a_file_with_dates(tmp_path, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr("basisfit.fitting.groups.held.STREAMED_VALUES", 10)
    frame = sensors(9)
    frame["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index % 50 + 10 * frame.g, "D")
    frame.loc[7, "y"], frame.loc[9, "y"], bad = np.nan, np.inf, frame.g[9]
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(bf.BasisfitWarning, match="y is infinite in line 11 of"):
        groups = bf.fit_groups("y ~ t", tmp_path / "a.csv", by="g")
    assert list(groups.failures) == [bad]
    assert len({fit.recipe.origins["t"] for fit in groups.values()}) == 1
    for key, fit in groups.items():
        part = frame[frame.g == key]
        assert fit.predict(part[["t"]].dropna()[:3]) == pytest.approx(bf.fit("y ~ t", part).predict(part[:3]))
        assert groups.table()["Intercept"][key] == pytest.approx(fit.coef[0])


def test_later_changes_to_the_data_do_not_show():
    frame = sensors(shuffled=False)
    x, y = frame.x.to_numpy(copy=True), frame.y.to_numpy(copy=True)
    groups, reference = bf.fit_groups("x", x, y, by=frame.g.to_numpy()), weakref.ref(x)
    y[:] = 0
    del x
    gc.collect()
    assert reference() is None
    assert pickle.loads(pickle.dumps(groups))[3].coef[1] == pytest.approx(groups.table()["x"][3])


@pytest.mark.parametrize(
    ("model", "by", "message"),
    [
        ("y ~ x", "gg", "no column 'gg'"),
        ("y ~ x", None, "by= names"),
        ("y ~ log(-w)", "g", "no group could be"),
    ],
)
def test_refusals(model, by, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit_groups(model, sensors(), by=by)


def test_the_command(tmp_path, capsys):
    frame = sensors(60)
    frame.to_csv(tmp_path / "a.csv", index=False)
    outputs = []
    for extra in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", str(tmp_path / "a.csv"), "y ~ x", "--by", "g", *extra])
        outputs.append(capsys.readouterr().out)
    assert len(outputs[0].splitlines()) == 61
    assert json.loads(outputs[1])["groups"][7]["x"] == pytest.approx(
        bf.fit("y ~ x", frame[frame.g == 7]).coef[1]
    )


@pytest.mark.parametrize("count", [2, 12])
def test_a_group_without_the_first_level_has_no_contrasts_in_the_table(count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"s": np.repeat(range(count), 30), "g": list("abc") * 10 * count})
    frame["x"] = rng.normal(size=len(frame))
    frame["y"] = 2 * frame.x + frame.g.map({"a": 0, "b": 10, "c": 11})
    frame = frame[(frame.s > 0) | (frame.g != "a")]
    lacking, whole, *_ = bf.fit_groups("y ~ x + g", frame, by="s").table()
    assert (whole["g[c]"], whole["note"], lacking["x"]) == (pytest.approx(11), "", pytest.approx(2))
    assert np.isnan([lacking["g[c]"], lacking["Intercept"]]).all() and "no g[a]" in lacking["note"]
    assert np.isnan(bf.fit_groups("y ~ x * g", frame, by="s").table()[0]["x"])
    assert bf.fit_groups("y ~ x + g - 1", frame, by="s").table()[0]["g[c]"] == pytest.approx(11)


@pytest.mark.parametrize(
    "model", ["y ~ decay(x, 1)", "y = a * exp(-((x - m) / s)^2)", "y = exp(-k * x) * 3 + c"]
)
@pytest.mark.parametrize("option", [None, "sigma"])
def test_groups_with_parameters_agree_with_their_own_fits(model, option):
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(60), random.integers(40, 56, 60))
    x, s, (scale, place) = (
        random.uniform(0, 10, len(g)),
        random.uniform(0.04, 0.06, len(g)),
        random.uniform(1, 8, (2, 60)),
    )
    curve = (
        2 * np.exp(-(((x - place[g]) * 3 / (3 + scale[g])) ** 2))
        if "m" in model
        else 3 * np.exp(-2 * x / scale[g]) + place[g]
    )
    data, options = (
        {"x": x, "g": g, "s_": s, "y": curve + s * random.normal(size=len(g))},
        {option: "s_"} if option else {},
    )
    groups = bf.fit_groups(model, data, by="g", noise="independent", **options)
    assert len(groups._fits) < 5
    table = groups.table()
    for group in range(0, 60, 9):
        fit = bf.fit(
            model, {name: column[g == group] for name, column in data.items()}, noise="independent", **options
        )
        for name, (value, stderr) in fit.params.items():
            assert table[name][group] == pytest.approx(value, abs=2e-3 * stderr)
            assert table[f"se({name})"][group] == pytest.approx(stderr, rel=2e-3)
        assert table["r2"][group] == pytest.approx(fit.r2)
        np.testing.assert_allclose(
            [groups.coef[group], groups.stderr[group]], [fit.coef, fit.stderr], rtol=2e-3, atol=1e-9
        )


def test_the_coefficients_of_groups_that_start_at_different_times():
    random, g = np.random.default_rng(0), np.arange(12).repeat(40)
    since = np.tile(np.linspace(0, 10, 40), 12)
    data = {"g": g, "t": since + g % 3 * 2, "y": 3 * np.exp(-since / 2) + random.normal(0, 0.02, len(g))}
    groups = bf.fit_groups("y ~ decay(t, 1)", data, by="g", noise="independent")
    assert not groups._fits
    np.testing.assert_allclose(groups.coef, [fit.coef for fit in groups.values()], atol=1e-5)


def test_groups_that_the_model_misses_are_still_fitted_together(monkeypatch):
    from basisfit.fitting.groups import run

    rng, fit_job, alone = np.random.default_rng(0), run.fit_job, []
    x = rng.gamma(4, 2, 100_000)
    rows = {
        "x": x,
        "y": np.log1p(x) + 0.3 * np.sin(x) + rng.normal(0, 0.2, len(x)),
        "g": np.arange(len(x)) % 200,
    }
    monkeypatch.setattr(run, "fit_job", lambda job: alone.append(job) or fit_job(job))
    assert len(bf.fit_groups("y ~ poly(x, 4)", rows, by="g").table()) == 200
    assert len(alone) < 60
