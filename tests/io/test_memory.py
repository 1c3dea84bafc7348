import subprocess
import sys
import tracemalloc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import contents, values

import basisfit as bf
from basisfit.errors import BasisfitError
from basisfit.io import open_table, with_columns

COLUMNS = {
    "x": [1.5, None, 3.0],
    "n": [1, None, 3],
    "g": ["p", None, "q"],
    "b": [True, None, False],
    "t": [datetime(2024, 3, 1), None, datetime(2024, 3, 8, 6)],
}
EXPECTED = COLUMNS | {"t": ["2024-03-01", None, "2024-03-08T06:00"]}
CONTAINERS = {
    "dict": dict,
    "records": lambda columns: pl.DataFrame(columns).to_dicts(),
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "dict of series": lambda columns: pl.DataFrame(columns).to_dict(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_columns(container):
    table = open_table(CONTAINERS[container](COLUMNS))
    assert contents(table) == EXPECTED
    assert [table.kind(name) for name in table.names] == ["number", "number", "label", "label", "time"]
    assert values(table, "b", "number") == [1, None, 0]
    assert values(table, "n", "label") == [1, None, 3]
    assert values(table, "t", "label") == EXPECTED["t"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_text_that_spells_numbers_or_dates_counts_as_those(container):
    data = CONTAINERS[container]({"x": ["1.5", " 2", "NA"], "t": ["01/03/2024", "13/03/2024", None]})
    assert contents(data) == {"x": [1.5, 2, None], "t": ["2024-03-01", "2024-03-13", None]}


@pytest.mark.parametrize("container", CONTAINERS)
def test_codes_kept_as_text_are_a_factor(container):
    data = CONTAINERS[container]({"g": ["01", "02", "10"] * 2, "y": [1, 5, 2, 3, 7, 4]})
    assert bf.fit("y ~ g", data).names == ("Intercept", "g[02]", "g[10]")
    assert len(bf.fit("y ~ poly(g, 1)", data).coef) == 2


@pytest.mark.parametrize("container", CONTAINERS)
def test_one_bad_cell_is_refused_and_makes_no_factor(container):
    with pytest.raises(BasisfitError, match=r"row 2 \(counting from 0\): column 'x' holds '12\.\.5'"):
        values(CONTAINERS[container]({"x": ["1", "1", "12..5", "4"]}), "x")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8", "f2", "f4", ">f8", "g"])
def test_any_numeric_type(dtype):
    data = np.array([3, 1, 3, 2], dtype)
    assert values(data, "x") == values(data, "x", "label") == [3, 1, 3, 2]


def test_levels_keep_their_values():
    assert values(np.array([2**60 + 1, 2**60]), "x", "label") == [2**60 + 1, 2**60]
    assert values(np.float32([0.1, np.nan]), "x", "label") == [0.1, None]
    assert values(np.int8([-128, 127] * 200), "x", "label")[:2] == [-128, 127]
    assert values({"g": ["007", "7"]}, "g", "label") == ["007", "7"]


def test_masked_and_structured_arrays():
    data = np.ma.array([(1, 2.5), (2, 3.5)], [("a", int), ("b", float)], mask=[(0, 1), (1, 0)])
    assert contents(data) == {"a": [1, None], "b": [None, 3.5]}
    assert values(data, "a", "label") == [1, None]
    assert contents(np.ma.masked_equal([[1.0, -9], [3, 4]], -9)) == {"x1": [1, 3], "x2": [None, 4]}


def test_decimals_durations_and_times_of_day():
    columns = {"d": [Decimal("0.1")], "span": [timedelta(hours=36)], "clock": [time(6, 30)]}
    for data in (columns, pd.DataFrame(columns), pl.DataFrame(columns)):
        table = open_table(data)
        assert contents(table) == {"d": [0.1], "span": [1.5], "clock": ["1970-01-01T06:30"]}
        assert "count in days" in table.notes[0]


def test_a_time_zone_is_kept():
    column = [datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))]
    for data in (column, pd.Series(column), pl.Series(column), pa.array(column)):
        (times,) = next(open_table(data).chunks([("x", "time")])).columns
        assert (times.zone, times.instants[0]) == ("Europe/Berlin", np.datetime64("2024-07-01T10:00"))


def test_declared_order_of_levels():
    ordered = pd.Series(pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"], ordered=True))
    for data in (ordered, pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "mid", "hi"])), pa.array(ordered)):
        (labels,) = next(open_table(data).chunks([("x", "label")])).columns
        assert labels.declared and labels.levels == ("lo", "mid", "hi")
    assert open_table(pd.Series([1, 2], dtype="category")).kind("x") == "label"


def test_contiguous_floats_are_not_copied():
    x = np.arange(10.0)
    frame = pd.DataFrame({"x": x}, copy=False)
    for data in (x, {"x": x}, np.asfortranarray(x[:, None]), frame, pl.DataFrame({"x": x})):
        table = open_table(data)
        assert np.shares_memory(next(table.chunks([(table.find("x"), "number")])).columns[0], x)


def test_conversion_takes_memory_for_a_chunk_only():
    table = open_table(np.ones((2_000_000, 2), np.float32))
    tracemalloc.start()
    total = table.reduce([("x1", "number")], lambda c: c.columns[0].sum(), np.add, lambda _: None, 10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2_000_000 and peak < 8_000_000


def test_chunks_are_even_and_need_no_columns():
    assert [(c.start, c.size) for c in open_table(np.zeros(10)).chunks([], 4)] == [(0, 3), (3, 3), (6, 4)]
    assert [c.size for c in open_table([]).chunks([("x", "number")])] == [0]


def test_arrays_need_no_frame_library():
    code = (
        "import sys; from basisfit.io import open_table, with_columns;"
        "t = with_columns(open_table({'x': [1, 2], 'g': ['p', 'q']}), {'y': (1.0, 2.0)});"
        "list(t.chunks([(n, t.kind(n)) for n in t.names]));"
        "print({'polars', 'pandas', 'narwhals', 'pyarrow', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_unnamed_columns():
    assert contents(2.5) == {"x": [2.5]}
    assert contents([(1, "p"), (2, "q")]) == {"x1": [1, 2], "x2": ["p", "q"]}
    assert not open_table(pd.Series([1.0], name="t")).named
    assert open_table(pd.DataFrame(np.eye(2))).names == ("0", "1")
    for data in (np.ones(3), np.ones((3, 1))):
        assert values(data, "x") == values(data, "x1") == [1, 1, 1]
    with pytest.raises(BasisfitError, match="no column 'x'"):
        open_table(np.eye(2)).find("x")


def test_unnamed_columns_take_the_names_given():
    assert contents(open_table([1, 2], names=["t"])) == {"t": [1, 2]}
    assert contents(open_table([1, 2], names=["a", "b"])) == {"a": [1], "b": [2]}
    assert contents(open_table(pd.Series({"b": 2, "a": 1}), names=["a", "b"])) == {"a": [1], "b": [2]}
    assert contents(open_table("2024-03-11", names=["t"])) == {"t": ["2024-03-11"]}
    assert contents(open_table(date(2024, 3, 11), names=["t"])) == {"t": ["2024-03-11"]}
    with pytest.raises(BasisfitError, match="has 3 columns, but the model takes 2: a, b"):
        open_table(np.eye(3), names=["a", "b"])


def test_single_values_repeat():
    table = with_columns(open_table({"x": [1, 2], "g": "p"}), {"sigma": 0.5})
    assert contents(table) == {"x": [1, 2], "g": ["p", "p"], "sigma": [0.5, 0.5]}


def test_names_match_loosely_where_that_is_unambiguous():
    table = open_table({" Temp ": 1, "caf\u00e9": 1, "ab": 1, "AB": 1, "wind (m/s)": 1})
    assert [table.find(name) for name in ("temp", "cafe\u0301", "ab")] == [" Temp ", "caf\u00e9", "ab"]
    with pytest.raises(BasisfitError, match="could mean column 'ab' or 'AB'"):
        table.find("Ab")
    with pytest.raises(BasisfitError, match=r"Did you mean 'wind \(m/s\)'"):
        table.find("wind")
    with pytest.raises(BasisfitError) as refusal:
        open_table({"date": 1, "temp": 1, "wind": 1}).find("tmp")
    assert str(refusal.value) == "no column 'tmp'. Did you mean 'temp'? The columns are: date, temp, wind."


def test_only_wanted_columns_are_looked_at():
    assert values({"x": [1, 2], "z": [1j, 2j], "nested": [[1], [2, 3]]}, "x") == [1, 2]


@pytest.mark.parametrize(
    ("column", "kind", "message"),
    [
        (np.array([1j]), "number", "complex"),
        ([1, None, 1j], "number", "complex"),
        ([1.0], "time", "holds numbers, but dates"),
        ([date(2024, 1, 1)], "number", "holds dates, but numbers"),
        (["2024-01-01"], "number", "holds dates, but numbers"),
        (pl.Series([[1]]), "number", "one number, label or date"),
        ([10**400], "number", "too large"),
    ],
)
def test_unusable_columns_are_refused(column, kind, message):
    with pytest.raises(BasisfitError, match=message):
        values({"x": column}, "x", kind)


def test_a_matrix_beside_a_column_is_no_meshgrid():
    with pytest.raises(BasisfitError, match="must be one column"):
        values({"x": np.eye(2), "y": [1, 2]}, "x", "number")


@pytest.mark.parametrize(
    "data", [None, iter([1]), [[1], [1, 2]], np.ones((2, 3, 2, 2, 2)), {"a": [1], "b": []}]
)
def test_unusable_data_is_refused(data):
    with pytest.raises(BasisfitError):
        open_table(data)


@pytest.mark.parametrize("container", ["dict", "pandas", "lazy"])
def test_extra_columns(container):
    table = open_table(CONTAINERS[container]({"x": [1, 2, 3]}))
    joined = with_columns(table, {"y": np.array([[4], [5], [6]]), "w": 2})
    assert contents(joined) == {"x": [1, 2, 3], "y": [4, 5, 6], "w": [2, 2, 2]}
    for length in (2, 4):
        with pytest.raises(BasisfitError, match=f"'y' has length {length}, but the data has length 3"):
            contents(with_columns(open_table(CONTAINERS[container]({"x": [1, 2, 3]})), {"y": [0] * length}))


def test_pandas_rows_are_never_misaligned():
    frame = pd.DataFrame({"x": [1.0, 2, 3], "y": [4.0, 5, 6]})
    assert values(with_columns(open_table(frame.x), {"y": frame[["y"]]}), "y") == [4, 5, 6]
    with pytest.raises(BasisfitError, match="different pandas indexes"):
        with_columns(open_table(frame[["x"]]), {"y": frame.y[::-1]})
    with pytest.raises(BasisfitError, match="different pandas indexes"):
        open_table({"x": frame.x, "y": frame.y[::-1]})


@pytest.mark.parametrize("x", [dict.fromkeys(range(4)).keys(), map(float, range(4)), np.arange(4).copy])
def test_what_only_yields_values_is_not_taken_for_one_label(x):
    with pytest.raises(bf.BasisfitError, match=r"column 'x' is a \w+ object. Give its values as a list"):
        bf.fit("y ~ x", {"x": x, "y": [1, 3, 5, 7]})
