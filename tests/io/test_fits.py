"""Whole fits from data as users have it."""

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from support import D, public

DATES = ["2024-03-01", "2024-03-03", "2024-03-08"]


@pytest.mark.parametrize("fitted", ["M8[D]", "M8[s]", "M8[us]", "M8[ns]", str])
@pytest.mark.parametrize("asked", ["M8[s]", "M8[ns]", str])
def test_dates_count_in_days(fitted, asked):
    fit = bf.fit("y ~ t", {"t": np.array(DATES, fitted), "y": [10, 14, 24]})
    np.testing.assert_allclose(fit.coef, [10, 2])
    with pytest.warns(bf.BasisfitWarning, match="beyond the data"):
        np.testing.assert_allclose(fit.predict({"t": np.array(["2024-03-11"], asked)}), [30])


def test_dates_from_a_file_and_in_a_zone(saved):
    zoned = pd.DataFrame({"t": pd.to_datetime(DATES).tz_localize("Asia/Tokyo"), "y": [10, 14, 24]})
    for data in (saved("t;y\n1 Mar 2024;10\n3 Mar 2024;14\n8 Mar 2024;24\n"), zoned):
        np.testing.assert_allclose(bf.fit("y ~ t", data).predict("2024-03-06"), [20])


def test_a_gap_is_left_out_and_counted(saved):
    for data in ({"x": [0, 1, np.nan, 3], "y": [2, 5, 8, 11]}, saved("x,y\n0,2\n1,5\n\n,8\n3,11\n")):
        fit = bf.fit("y ~ x", data)
        np.testing.assert_allclose(fit.coef, [2, 3])
        assert "1 row" in fit.summary() and "left out" in fit.summary()
    with pytest.raises(bf.BasisfitError, match="x has no value in line 5 of"):
        bf.fit("y ~ x", data, missing="error")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (D | {"x": [0, 1, np.inf, 3]}, {}, "x is infinite in row 2"),
        (D | {"w": [1, -1, 1, 1]}, {"weights": "w"}, "w is -1 in row 1"),
        ({"x": [], "y": []}, {}, "no rows"),
        (D, {"weights": [0, 0, 0, 0]}, "every weight is zero"),
        (D | {"y": [1, 2]}, {}, "'y' has length 2, but 'x' has length 4"),
        (D, {"weights": [1, 2]}, "has length 2"),
    ],
)
def test_bad_values_are_refused(data, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit("y ~ x", data, **options)


def test_a_zero_weight_deletes_the_row(saved):
    fit = bf.fit("y ~ x", saved("x,y\n0,1\n1,3\n7,99\n2,4\n3,8\n"), weights=[1, 1, 0, 1, 1])
    np.testing.assert_allclose(fit.cov, [[0.63, -0.27], [-0.27, 0.18]])
    assert fit.n == 4


def test_prediction_matches_columns_by_name(saved):
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=["a", "b", "y"])
    fit = bf.fit("y ~ a + poly(b, 2)", frame)
    for new in (frame[["b", "a"]], saved(frame[["b", "a"]].rename(columns=str.upper).to_csv(index=False))):
        np.testing.assert_array_equal(fit.predict(new), fit.predict(frame))


def test_a_bad_cell_matters_only_in_a_used_column(saved):
    path = saved("x,y,z\n0,1,1\n1,3,12..5\n2,4,3\n3,8,4\n")
    np.testing.assert_allclose(bf.fit("y ~ x", path).coef, [0.7, 2.2])
    with pytest.raises(bf.BasisfitError, match=r"line 3 of .*'z' holds '12\.\.5'"):
        bf.fit("y ~ z", path)


@pytest.mark.parametrize(
    ("name", "x", "y", "clean"),
    [
        ("semicolon_decimal_comma.csv", "x", "y", {"sep": ";", "decimal": ",", "skiprows": 1}),
        ("avantes_spectrometer_preamble.ttt", "Wave", "Dark", {"sep": ";", "decimal": ",", "skiprows": 7}),
        ("xray_hash_comments_latin1.dat", "theta/°", "N [Imp/s]", {"sep": r"\s+", "skiprows": 7}),
        ("commented_header_units.csv", "t/min", "T/Grad Celsius", {"skiprows": 1}),
        ("bom_quoted_units.csv", "Aktuell: Zeit (s)", "Aktuell: Potenzial 1 (V)", {"skiprows": 1}),
        ("chinese_headers_utf8.txt", "温度/℃", "降温电阻/ohm", {"sep": " ", "skiprows": 1}),
        ("franck_hertz_two_header_rows.xlsx", "IA (nA)", "VG2K (V)", None),
    ],
)
def test_files_as_their_owners_saved_them(name, x, y, clean):
    path = public(f"as-saved/{name}")
    if clean:
        numbers = pd.read_csv(path, header=None, encoding="latin-1", **clean)
    else:
        numbers = pd.read_excel(path, header=None, skiprows=2)
    fit = bf.fit(f"`{y}` ~ poly(`{x}`, 2)", bf.read(path, encoding="latin-1" if "latin1" in name else None))
    expected = bf.fit("poly(x, 2)", numbers[0], numbers[1])
    assert fit.n == expected.n
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-12)


def test_weekly_carbon_dioxide():
    fit = bf.fit('co2 ~ poly(date, 2) + fourier(date, 2, period="1y")', public("real/co2_weekly.csv"))
    assert fit.n == 2225 and fit.r2 > 0.99
    assert "59 rows" in fit.summary()
