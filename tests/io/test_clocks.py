"""Times without dates: elapsed, past midnight, and alike from every source."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import values

import basisfit as bf
from runners import in_javascript

MIDNIGHT = "t,y\n23:58:00,1\n23:59:00,2\n00:00:00,3\n00:01:00,4\n"
pytestmark = pytest.mark.filterwarnings("ignore:predicting beyond")


def log(hours, **columns):
    clock = [time(int(hour % 24), round(hour % 1 * 60)) for hour in hours]
    return pl.DataFrame({"t": clock, "y": np.asarray(hours) / 24, **columns})


def test_a_log_that_passes_midnight_goes_on(saved, tmp_path):
    frame = pd.read_csv(path := saved(MIDNIGHT))
    for data in (path, frame, frame.assign(t=[time.fromisoformat(t) for t in frame.t])):
        bf.fit("y ~ t", data).save(tmp_path / "log.fit")
        fit = bf.load(tmp_path / "log.fit")
        assert fit.coef[1] == pytest.approx(1440) and "date_format=" in fit.summary()
        assert fit.predict(data) == pytest.approx([1, 2, 3, 4])
        assert fit.predict(["00:02", "23:57"]) == pytest.approx([5, 0], abs=1e-8)
        assert bf.fit("y ~ t", bf.read(data, date_format="%H:%M:%S")).coef[1] == pytest.approx(-2, abs=0.01)


def test_a_long_log_in_blocks_and_groups(saved, small_blocks):
    hours = np.arange(20, 100, 0.25).repeat(4)
    path = saved(log(hours, g=["a", "b"] * 640).write_csv(time_format="%H:%M"))
    fits = [bf.fit("y ~ t + g", path), *bf.fit_groups("y ~ t", path, by="g").values()]
    for fit in [*fits, bf.compare(["y ~ t", "y ~ 1"], path).best]:
        assert fit.coef[:2] == pytest.approx([0, 1], abs=1e-9)
    with pytest.raises(bf.BasisfitError, match="passed 21:00:00 more than once"):
        fits[1].predict(["21:00"])
    assert [fits[1].predict([t])[0] for t in ("45:00", "1970-01-02 21:00")] == pytest.approx([45 / 24] * 2)


def test_a_log_with_its_newest_row_first(saved, small_blocks):
    hours = np.arange(20, 54, 0.25)
    for data in (log(hours[::-1]), saved(log(hours[::-1]).write_csv(time_format="%H:%M:%S"))):
        fit = bf.fit("y ~ t", data)
        assert fit.coef == pytest.approx([0, 1], abs=1e-9) and "pass midnight" in fit.summary()
        assert fit.predict(["12:00"]) == pytest.approx([1.5])


@pytest.mark.parametrize("form", ["{:02}:{:02}", "{}:{:02}.0"])
@pytest.mark.parametrize("seconds", [range(3590, 3610), range(9000, 0, -5), range(0, 4000, 2)])
def test_minutes_and_seconds_that_wrap_are_refused(saved, small_blocks, form, seconds):
    path = saved("t,y\n" + "".join(f"{form.format(s // 60 % 60, s % 60)},{s}\n" for s in seconds))
    with pytest.raises(bf.BasisfitError, match="without their hours"):
        bf.fit("y ~ t", path)
    assert len(values(bf.read(path, date_format="%H:%M"), "t")) == len(seconds)


@pytest.mark.parametrize("form", ["{}:{:02}", "{:02}:{:02}:30"])
def test_a_clock_without_its_pm_is_refused(saved, form):
    def table(hour):
        return saved(
            "t,y\n" + "".join(f"{form.format(hour(m // 60), m % 60)},{m}\n" for m in range(600, 900, 15))
        )

    assert bf.fit("y ~ t", table(lambda h: h)).coef[1] == pytest.approx(1440)
    with pytest.raises(bf.BasisfitError, match="without AM or PM"):
        bf.fit("y ~ t", path := table(lambda h: (h - 1) % 12 + 1))
    assert bf.fit("y ~ t", bf.read(path, date_format="%H:%M")).n == 20


def test_a_stopwatch_that_is_restarted_is_no_wrap(saved):
    rows = "".join(f"{minute}:00.0,{minute}\n" for minute in [*range(0, 60, 5)] * 2)
    assert bf.fit("y ~ t", saved(f"t,y\n{rows}")).coef == pytest.approx([0, 1440], abs=1e-9)


def test_shuffled_times_stay_as_they_are():
    rng = np.random.default_rng(0)
    for _ in range(30):
        hours = rng.permutation(24)[: rng.integers(8, 24)]
        assert bf.fit("y ~ t", log(hours)).coef == pytest.approx([0, 1], abs=1e-9)


@pytest.mark.parametrize(
    ("day", "model"),
    [(("2024-03-01", "2024-03-02"), "t"), (("01/03/2024", "02/03/2024"), "t"), ((1, 2), "t + factor(day)")],
)
def test_a_date_or_factor_that_changes_at_midnight_keeps_the_days_apart(day, model):
    frame = log([*range(24)] * 2, day=np.repeat(day, 24))
    assert bf.fit(f"y ~ {model}", frame).coef[:2] == pytest.approx([0, 1], abs=1e-9)
    for fit in bf.fit_groups("y ~ t", frame, by="day").values():
        assert fit.coef == pytest.approx([0, 1], abs=1e-9)


def test_an_unsteady_step_back_is_pointed_out():
    assert "go back at row 3" in bf.fit("y ~ t", log([21, 22, 23, 3, 4])).summary()


@pytest.mark.parametrize(
    "cells",
    [
        ("0:00:00", "12:00:00", "18:00:00", "36:00:00"),
        ("00:00", "12:00", "18:00", "36:00"),
        ("0 days 00:00:00", "0 days 12:00:00", "0 days 18:00:00", "1 days 12:00:00"),
        ("0:00:00", "12:00:00", "18:00:00", "1 day, 12:00:00"),
        ("00:00.0", "720:00.0", "1080:00.0", "2160:00.0"),
    ],
)
def test_elapsed_times_count_in_days(saved, cells):
    frame = pl.DataFrame({"t": cells, "y": [0.0, 1.0, 1.5, 3.0]})
    for data in (saved(frame.write_csv()), frame, frame.to_pandas()):
        fit = bf.fit("y ~ t", data)
        assert fit.coef == pytest.approx([0, 2], abs=1e-12)
        for new in (["06:00"], [time(6)], [timedelta(hours=6)], [0.25]):
            assert fit.predict(new) == pytest.approx([0.5])


def test_a_stopwatch_that_passes_a_day_far_down(saved, small_blocks):
    path = saved("t,y\n" + "".join(f"{i // 60}:{i % 60:02}:00,{i / 1440}\n" for i in range(3000)))
    assert bf.fit("y ~ t", path).coef == pytest.approx([0, 1], abs=1e-12)


def test_the_end_of_a_day():
    assert values(["2024-02-29 23:00", "2024-02-29 24:00"], "x") == ["2024-02-29T23:00", "2024-03-01"]
    assert values(["13/03/2024 24:00:00", "14/03/2024 01:00:00,5"], "x")[0] == "2024-03-14"
    assert bf.fit("x", ["12:00", "18:00", "24:00"], [2, 3, 4]).coef == pytest.approx([0, 4], abs=1e-12)


@pytest.mark.parametrize("days", [(50, 55, 65, 70), (50 / 24, 55 / 24, 65 / 24, 70 / 24), (-1, 0.5, 1, 2)])
def test_elapsed_times_in_a_workbook(workbook, days):
    path = workbook(Data=[["t", "y"], *([timedelta(days=t), 2 * t + 1] for t in days)])
    assert bf.fit("y ~ t", path).coef == pytest.approx([1, 2])


def test_times_of_day_are_alike_in_workbooks_text_frames_and_exports(workbook, saved):
    rows = [[time(hour), 1 + hour] for hour in (3, 6, 9, 12)]
    sources = [
        workbook(Data=[["t", "y"], *rows]),
        saved("t,y\n" + "".join(f"{t},{y}\n" for t, y in rows)),
        pd.DataFrame(rows, columns=["t", "y"]),
    ]
    for fitted in sources:
        fit = bf.fit("y ~ t", fitted)
        for new in sources:
            assert fit.predict(new) == pytest.approx([4, 7, 10, 13])
        assert eval(fit.export("excel").lstrip("="), {"A2": 0.25}) == pytest.approx(7)
        exec(fit.export("python"), scope := {})
        assert scope["predict"](["6:00", "09:00:00"]) == pytest.approx([7, 10])


def test_exports_of_a_log_pass_midnight_too(saved):
    fit = bf.fit("y ~ t", saved(MIDNIGHT))
    exec(fit.export("python"), scope := {})
    assert scope["predict"](["23:59", "00:01"]) == pytest.approx([2, 4])
    assert eval(fit.export("excel").lstrip("="), {"A2": 1 / 1440}) == pytest.approx(4)
    (found,) = in_javascript([(fit, {"t": ["23:59", "0:01", "1970-01-02 00:00"]})])
    assert found == pytest.approx([2, 4, 3])


def test_a_time_alone_is_refused_by_a_fit_on_dates():
    with pytest.raises(bf.BasisfitError, match="needs its date"):
        bf.fit("x", ["2024-03-01", "2024-03-02"], [1, 2]).predict(["06:00"])


def test_two_digit_years_follow_one_rule_in_every_source(saved):
    frame = pd.DataFrame({"t": [f"03/25/{year}" for year in range(50, 60)], "y": range(10)})
    for data in (frame, pl.DataFrame(frame), saved(frame.to_csv(index=False))):
        assert "as 2050 to 2059; --century" in bf.fit("y ~ t", data).summary()
        assert values(bf.read(data, century=1900), "t")[0] == "1950-03-25"
    assert values(bf.read({"t": ["03/25/58", "02/29/00"]}, century=1950), "t") == ["1958-03-25", "2000-02-29"]
