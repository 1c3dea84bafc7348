import numpy as np
import pytest
from reading import values

import basisfit as bf
from basisfit.data.columns import Times
from basisfit.data.dates import Origin, parse_duration
from basisfit.errors import BasisfitError
from basisfit.io import open_table, read


def times(*texts, unit="s", zone=None):
    return Times(np.array(texts, f"M8[{unit}]"), zone)


def test_days_are_the_same_in_any_unit():
    texts = "2024-03-01T07:13", "NaT", "1700-01-05T23:59", "2250-06-01T00:01"
    origin = Origin.before(times(*texts))
    assert origin == Origin("1700-01-05")
    for unit in ("m", "ms", "us", "ns", "30s"):
        np.testing.assert_array_equal(origin.days(times(*texts, unit=unit)), origin.days(times(*texts)))
    assert Origin("0001-01-01").days(times("2024-01-01", unit="ns")) == 738885


def test_nanoseconds_survive():
    days = Origin("2024-03-01").days(times("2024-03-01T00:00:00.000000001", unit="ns"))
    assert days == pytest.approx(1 / 86400e9, rel=1e-15, abs=0)


def test_origins_merge_and_need_a_time():
    assert Origin.before(times("NaT")) is None and Origin.before(times()) is None
    assert Origin("2024-03-02").earlier(Origin("2024-03-01")) == Origin("2024-03-01")
    assert Origin("2024-03-01").earlier(Origin("2024-03-02")) == Origin("2024-03-01")


def test_a_zoned_origin_counts_elapsed_time_from_local_midnight():
    utc = times("2024-03-29T23:30", "2024-03-31T22:00", "NaT", zone="Europe/Berlin")
    clock = times("2024-03-30T00:30", "2024-04-01T00:00", "NaT")
    origin = Origin.before(utc)
    assert str(origin) == "2024-03-30 00:00 Europe/Berlin"
    np.testing.assert_allclose(origin.days(utc) * 24, [0.5, 47, np.nan])
    np.testing.assert_array_equal(origin.days(clock), origin.days(utc))
    np.testing.assert_array_equal(origin.instants(origin.days(utc)), clock.instants)
    np.testing.assert_allclose(Origin("2024-03-30").days(utc) * 24, [0.5, 48, np.nan])


def test_fixed_offsets_and_unknown_zones():
    assert Origin("2024-01-01", "+05:30").days(times("2024-01-01T18:30", zone="UTC")) == 1
    with pytest.raises(BasisfitError, match="time zone"):
        Origin("2024-01-01", "Mars/Olympus").days(times("2024-01-01"))


@pytest.mark.parametrize(
    ("text", "days"),
    [("1y", 365.2425), ("2w", 14), ("7 D", 7), ("12.42h", 0.5175), ("90min", 0.0625), ("864e2s", 1)],
)
def test_durations(text, days):
    assert parse_duration(text) == pytest.approx(days, rel=1e-15)


@pytest.mark.parametrize(("text", "message"), [("1m", "ambiguous"), ("3", "unit"), ("0d", "above zero")])
def test_bad_durations(text, message):
    with pytest.raises(BasisfitError, match=message):
        parse_duration(text)


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-03-01", "2024-03-13"),
        ("2024/3/1", "2024/3/13"),
        ("01/03/2024", "13/03/2024"),
        ("3/1/2024", "3/13/2024"),
        ("1.3.24", "13.3.24"),
        ("01-03-2024", "13-03-2024"),
        ("1 Mar 2024", "13 MARCH 2024"),
        ("01-Mar-24", "13-Mar-24"),
        ("March 1, 2024", "Mar 13, 2024"),
        ("2024年3月1日", "2024年3月13日"),
        ("2024-03-01T00:00:00.000", "2024-03-13"),
        ("3/1/2024 12:00 AM", "3/13/2024 12:00:00 am"),
        ("2024-03-01T01:00+01:00", "2024-03-13 00:00:00Z"),
        ("2024-03-01 00:00:00 UTC", "2024-03-13 02:00:00 +0200"),
    ],
)
def test_spellings_of_dates(cells):
    assert values(list(cells), "x") == ["2024-03-01", "2024-03-13"]


def test_times_of_day_and_fine_fractions():
    assert values(["6:30", "18:00:05"], "x") == ["1970-01-01T06:30", "1970-01-01T18:00:05"]
    assert values(["2024-03-01 00:00:00.123456789"], "x") == ["2024-03-01T00:00:00.123456789"]


@pytest.mark.parametrize("bad", ["2024-02-30", "01/02/2024", "soon", "2024-03-01T00:00Z", "10:30", "5"])
def test_a_bad_date_is_refused(bad):
    with pytest.raises(BasisfitError, match=r"row 3 .* not a date"):
        values(["2024-03-01", "2024-03-02", "2024-03-03", bad], "x")


def test_the_whole_column_settles_day_and_month(saved, small_blocks):
    early = "".join(f"01/02/2024,{i}\n" for i in range(3000))
    assert values(saved(f"t,y\n{early}13/02/2024,0\n"), "t")[0] == "2024-02-01"
    assert values(saved(f"t,y\n{early}02/13/2024,0\n"), "t")[0] == "2024-01-02"
    path = saved(f"t,y\n{early}")
    with pytest.raises(BasisfitError, match=r"'01/02/2024'.*--date-format.*'%d/%m/%Y' or '%m/%d/%Y'"):
        values(path, "t")
    assert values(path, "y")[-1] == 2999
    assert values(read(path, date_format="%m/%d/%Y"), "t")[0] == "2024-01-02"


def test_a_date_format_applies_only_to_the_columns_that_it_fits(saved):
    table = open_table(read(saved("t,y\n20240301,1\n20240313,2\n"), date_format="%Y%m%d"))
    assert (values(table, "t"), values(table, "y")) == (["2024-03-01", "2024-03-13"], [1, 2])
    with pytest.raises(BasisfitError, match=r"line 3 .*'13/02/2024'.* '%m/%d/%Y'"):
        values(read(saved("t,y\n01/02/2024,1\n13/02/2024,2\n"), date_format="%m/%d/%Y"), "t")


def test_dates_saved_as_day_numbers_are_pointed_out(saved):
    table = open_table(saved("date,y\n45352,1\n45364,2\n"))
    assert values(table, "date") == [45352, 45364]
    assert "dates as numbers" in table.notes[0]


@pytest.mark.parametrize("form", [None, "%m/%d/%y"])
def test_two_digit_years_never_jump_a_century(saved, form):
    def table(years):
        return read(
            saved("t,y\n" + "".join(f"03/25/{year % 100:02},1\n" for year in years)), date_format=form
        )

    with pytest.raises(BasisfitError, match="four-digit years"):
        values(table(range(1958, 2002)), "t")
    assert values(table(range(1975, 2026)), "t") == [f"{year}-03-25" for year in range(1975, 2026)]
    assert "as 2040 to 2042" in bf.fit("y ~ t", table([1940, 1941, 1942])).summary()


def test_a_year_that_may_come_first_is_asked_about():
    with pytest.raises(BasisfitError, match=r"day or the year first.*%y/%m/%d"):
        values({"t": [f"24/03/{day}" for day in range(10, 18)]}, "t")
    monthly = [f"15/{month:02}/{year}" for year in (21, 22) for month in range(1, 13)]
    assert values({"t": monthly}, "t")[-1] == "2022-12-15"


@pytest.mark.parametrize(("mark", "digits"), [(",", "500"), (":", "500000"), (".", "5")])
def test_a_fraction_of_a_second_after_any_mark(saved, mark, digits):
    path = saved(f"t;y\n2024-03-01 10:00:00{mark}{digits};1\n2024-03-01 10:00:01{mark}{digits};2\n")
    assert values(read(path, date_format=f"%Y-%m-%d %H:%M:%S{mark}%f"), "t")[0] == "2024-03-01T10:00:00.500"


def test_new_dates_that_are_all_missing():
    fit = bf.fit("y ~ t", {"t": ["2024-03-01", "2024-03-02", "2024-03-04"], "y": [1, 2, 4]})
    assert np.isnan(fit.predict({"t": [np.nan, np.nan]})).tolist() == [True, True]
    with pytest.raises(BasisfitError, match="dates are needed"):
        fit.predict({"t": [np.nan, 3]})


def test_a_format_may_end_at_the_hour(saved):
    path = saved("t,y\n2023123123,1\n2024010100,2\n")
    assert values(read(path, date_format="%Y%m%d%H"), "t") == ["2023-12-31T23:00", "2024-01-01"]
