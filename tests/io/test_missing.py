"""Marks and codes for a missing value."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import values

import basisfit as bf

X = np.arange(10.0)


def coded(code):
    return {"x": X, "y": np.where(np.isin(X, (2, 5)), code, 300 + 2 * X), "g": ["a", "b"] * 5}


@pytest.mark.parametrize("code", [-99.99, -999, 9999, 999.9, 9.9e37, -9.9e37, -9.99, 9.96921e36, -1e31])
@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx"])
def test_a_code_far_from_the_rest_is_refused_until_it_is_named(tmp_path, code, form):
    frame, path = pd.DataFrame(coded(code)), tmp_path / f"data.{form}"
    if form == "parquet":
        frame.astype({"y": "float32"}).to_parquet(path)
    else:
        (frame.to_csv if form == "csv" else frame.to_excel)(path, index=False)
    with pytest.raises(bf.BasisfitError, match=rf"column 'y' holds {code!r}.*na=".replace("+", r"\+")):
        bf.fit("y ~ x", path)
    for na in ([code], {"Y": code}, code):
        assert bf.fit("y ~ x", bf.read(path, na=na)).coef == pytest.approx([300, 2])
    assert bf.fit("y ~ x", bf.read(path, na=[])).n == bf.fit("x ~ g", path).n == 10


@pytest.mark.parametrize(
    "fitting",
    [
        lambda path: bf.fit("x ~ y", path),
        lambda path: bf.fit("log(y) ~ x", path),
        lambda path: bf.fit("x ~ g", path, weights="y"),
        lambda path: bf.fit("g", path, X, sigma="y"),
        lambda path: bf.compare(["y ~ x", "y ~ 1"], path),
        lambda path: bf.fit_groups("y ~ x", path, by="g"),
    ],
)
def test_every_use_of_a_column_is_checked(saved, fitting):
    with pytest.raises(bf.BasisfitError, match="holds 9999"):
        fitting(saved(pl.DataFrame(coded(9999)).write_csv().replace("318.0", "")))


def test_data_in_memory_get_a_finding():
    fit = bf.fit("y ~ x", coded(-99.99))
    assert fit.n == 10 and "'y' holds -99.99" in fit.summary()
    assert bf.fit("y ~ x", bf.read(coded(-99.99), na=[-99.99])).coef == pytest.approx([300, 2])


def test_several_codes_do_not_hide_each_other(saved):
    with pytest.raises(bf.BasisfitError, match="holds -9999"):
        bf.fit("y ~ x", saved("x,y\n0,-1\n1,3\n2,-999\n3,-9999\n4,9\n"))


def test_a_negative_code_among_positive_values_need_be_less_far(saved):
    with pytest.raises(bf.BasisfitError, match=r"holds -99\.99"):
        bf.fit("y ~ x", saved("x,y\n1958,313\n1964,-99.99\n1990,354\n2020,414\n"))


@pytest.mark.parametrize("cells", [(100, 500, 999), (-99.9, -20, 10), (1, 2, 998), (0.9, 0.99, 0.999)])
def test_values_that_only_look_like_codes_are_fitted(saved, cells):
    fit = bf.fit("y ~ x", saved("x,y\n0,{}\n1,{}\n2,{}\n".format(*cells)))
    assert fit.n == 3 and "holds" not in fit.summary()


@pytest.mark.parametrize("mark", ["***", "*", "-----", "...", "-nan(ind)", "1.#QNAN", "#VALUE!", "NAN", "//"])
def test_common_marks_need_no_option(saved, mark):
    fit = bf.fit("y ~ x", saved(f"x,y\n0,1\n1,3\n2,5\n3,{mark}\n"))
    assert fit.coef == pytest.approx([1, 2]) and "1 row was left out" in fit.summary()


def test_marks_are_matched_as_text_or_by_value_and_by_column(saved):
    path = saved("x;y;g\n0;ND;-1\n1;ND;ND\n-1;ND;b\n3;-1,00;c\n4;2,5;c\n")
    source = bf.read(path, na={"y": ["ND", -1], "g": "ND"})
    assert values(source, "x") == [0, 1, -1, 3, 4]
    assert values(source, "y") == [None] * 4 + [2.5]
    assert values(source, "g") == ["-1", None, "b", "c", "c"]
    with pytest.raises(bf.BasisfitError, match="no column 'z'"):
        values(bf.read(path, na={"z": [1]}), "x")


def test_a_code_is_matched_with_its_thousands_set_apart(saved):
    assert values(bf.read(saved('x,y\n0,1.5\n1,"-9,999.0"\n'), na=[-9999]), "y") == [1.5, None]


def test_rows_of_marks_on_top_are_still_rows(saved):
    assert values(bf.read(saved("x,y\nM,M\n0,1\n1,3\n2,5\n"), na="M"), "y") == [None, 1, 3, 5]


def test_a_word_in_most_rows_of_numbers_makes_no_factor(saved):
    path = saved("x,y\n" + "ND,0\n" * 9 + "0,1\n1,3\n2,5\n3,7\n")
    with pytest.raises(bf.BasisfitError, match=r"'ND'.*--na"):
        bf.fit("y ~ x", path)
    assert bf.fit("y ~ x", bf.read(path, na="ND")).coef == pytest.approx([1, 2])


@pytest.mark.parametrize("error", ["#N/D", "#N/B", "#¡DIV/0!"])
def test_an_error_in_another_language_is_no_comment(saved, error):
    with pytest.raises(bf.BasisfitError, match="x has no value in line 3"):
        bf.fit("y ~ x", saved(f"x,y\n0,1\n{error},3\n2,5\n3,7\n"), missing="error")


@pytest.mark.parametrize("code", ["-999.25", "-7999", "-32768"])
def test_the_codes_of_loggers_are_refused(saved, code):
    with pytest.raises(bf.BasisfitError, match=f"--na {code}"):
        bf.fit("y ~ x", saved(f"x,y\n0,1\n1,{code}\n2,5\n3,7\n"))


def test_bands_such_as_ages_are_levels_and_readings_below_a_limit_are_not():
    bands = ["<25", "25-29", "30-35", ">35"]
    fit = bf.fit("y ~ age", {"age": bands * 3, "y": np.arange(12.0)})
    assert len(fit.coef) == 4
    with pytest.raises(bf.BasisfitError, match="'<1'"):
        bf.fit("y ~ c", {"c": ["<1", "2.5", "3.5", "<1", "ND", "7"], "y": np.arange(6.0)})
