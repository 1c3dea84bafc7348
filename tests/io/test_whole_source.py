"""One reading for a whole source, however it is spelt and cut."""

import gzip
import multiprocessing
import os
import random
import subprocess
import sys
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from reading import contents, values

import basisfit as bf
from basisfit.io import open_table


@pytest.mark.parametrize("seed", range(4))
def test_one_table_in_many_forms_and_splits(saved, workbook, tmp_path, small_blocks, seed):
    rng = random.Random(seed)
    for trial in range(12):
        count = rng.choice([6, 40, 400])
        table = {
            "dose": [rng.randint(-3_000_000, 3_000_000) / rng.choice([100, 1000]) for _ in range(count)],
            "site": [rng.choice(["north", "south", "Évry"]) for _ in range(count)],
            "when": [f"2024-{rng.randint(1, 12):02}-{rng.randint(13, 28)}" for _ in range(count)],
            "gain": [rng.choice([None, 0.25, 1.125, 40]) if i else 0.5 for i in range(count)],
        }
        form, folder = rng.choice(["text"] * 4 + ["parquet", "xlsx"]), f"{seed}-{trial}"
        cuts = [0, *sorted(rng.sample(range(2, count - 1, 2), rng.choice([0, 1, 2]))), count]
        (tmp_path / folder).mkdir()
        dates = rng.choice(["{0}-{1}-{2}", "{2}/{1}/{0}", "{1}/{2}/{0}"])
        separator, decimal = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|."])
        for part, (start, stop) in enumerate(pairwise(cuts)):
            names = rng.sample(list(table), 4)
            rows = [[table[name][i] for name in names] for i in range(start, stop)]
            if form == "parquet":
                frame = pl.DataFrame(table, strict=False)[start:stop].select(names)
                frame.write_parquet(tmp_path / folder / f"part{part}.parquet", row_group_size=50)
                continue
            top = [*rng.choice([[], [["Field trial"], []], [["Rate", 2.5]]]), names]
            top += [["[m]"] * 4] * rng.randint(0, 1)
            restart = rng.randint(2, len(rows))
            rows = [*top, *rows[:restart], *rng.choice([[], top, [["Subtotal"] * 3 + [7]]]), *rows[restart:]]
            if form == "xlsx":
                workbook(name=f"{folder}/part{part}.xlsx", Data=rows)
                continue
            gap, quote, end = (
                rng.choice(["", "NA", "***", "-999"]),
                rng.choice(["", '"']),
                rng.choice(["\n", "\r\n"]),
            )

            def spelt(cell, gap=gap, dates=dates, decimal=decimal):
                if isinstance(cell, str):
                    return dates.format(*cell.split("-")) if cell.startswith("2024") else cell
                return gap if cell is None else str(cell).replace(".", decimal)

            text = "".join(
                separator.join(quote + spelt(c) + quote for c in row) + end for row in rows
            ).encode()
            saved(rng.choice([text, b"\xef\xbb\xbf" + text, gzip.compress(text)]), f"{folder}/part{part}.csv")
        source = bf.read(tmp_path / folder / "part*", na=[-999])
        assert contents(open_table(source, expected=["dose", "gain"])) == table, folder


@pytest.mark.parametrize("rest", ["5;5,500\n", "5;5,5\n"])
def test_files_from_different_programs_keep_their_own_decimal_marks(saved, rest):
    saved("x,y\n1,1.5\n2,2.5\n", "parts/a.csv")
    assert values(saved("x;y\n4;4,500\n" + rest, "parts/b.csv").parent, "y") == [1.5, 2.5, 4.5, 5.5]


@pytest.mark.parametrize("between", [0, 3000])
@pytest.mark.parametrize("cells", [("1.25", "2.25", "3,250"), ("1,25", "2,25", "3.250")])
def test_a_lone_thousands_separator_is_ambiguous(saved, small_blocks, cells, between):
    path = saved(f"x\ty\n1\t{cells[0]}\n" + f"2\t{cells[1]}\n" * (1 + between) + f"3\t{cells[2]}\n")
    with pytest.raises(bf.BasisfitError, match=r"'3[.,]250', which is ambiguous.*--decimal"):
        values(path, "y")
    assert values(bf.read(path, decimal=cells[0][1]), "y")[-1] == 3250


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (("(0.76)", "1.5", "($1,200.50)"), [-0.76, 1.5, -1200.5], "as negative"),
        (("0.76-", "1.5", "2"), [-0.76, 1.5, 2], "as negative"),
        (("１６２５．６", "－２", "3"), [1625.6, -2, 3], ""),
        (("12%", "0", "-1,5 %"), [12, 0, -1.5], "12% is 12"),
    ],
)
def test_numbers_as_ledgers_and_other_keyboards_write_them(saved, cells, expected, note):
    for data in (saved("x\ty\n" + "".join(f"1\t{cell}\n" for cell in cells)), {"y": cells}):
        table = open_table(data)
        assert values(table, "y") == expected and note in "".join(table.notes)


@pytest.mark.parametrize("cells", [("12%", "15%", "0.12"), ("-1", "2", "(3)"), ("1", "2", "10²")])
def test_a_cell_unlike_its_column_is_refused(cells):
    with pytest.raises(bf.BasisfitError, match="row 2"):
        values({"y": cells}, "y")


@pytest.mark.parametrize("form", ["one file", "blocks", "files", "parquet folders"])
def test_codes_are_never_pooled_and_predict_their_own_level(saved, tmp_path, small_blocks, form):
    rows = {code: f"{code},{y}\n" * (900 if form == "blocks" else 2) for code, y in (("3.1", 1), ("3.10", 5))}
    if form == "files":
        for code, text in rows.items():
            path = saved("v,y\n" + text, f"parts/{code}.csv").parent
    elif form == "parquet folders":
        for code, y in (("3.1", 1), ("3.10", 5)):
            (tmp_path / "parts" / f"v={code}").mkdir(parents=True)
            pl.DataFrame({"y": [y, y]}).write_parquet(tmp_path / "parts" / f"v={code}" / "0.parquet")
        path = tmp_path / "parts"
    else:
        path = saved("v,y\n" + "".join(rows.values()))
    fit = bf.fit("y ~ factor(v)", path)
    for cells, expected in (("3.10", [5]), ("3.1", [1]), ("3.10\n3.1", [5, 1])):
        assert fit.predict(saved(f"v\n{cells}\n", "new.csv")) == pytest.approx(expected)
    assert len(bf.fit_groups("y ~ 1", path, by="v")) == 2


def test_a_level_with_one_spelling_is_its_number(saved):
    path = saved("dose,y\n0.50,1\n0.50,1\n10.50,3\n2.50,2\n")
    fit = bf.fit("y ~ factor(dose)", path)
    assert fit.names == ("Intercept", "dose[2.5]", "dose[10.5]")
    assert fit.predict({"dose": [2.5]}) == pytest.approx([2]) == fit.predict(path)[3:]


def test_a_folder_says_what_it_left_unread(saved):
    saved("x,y\n0,1\n1,3\n", "parts/a.csv")
    assert "b.txt" in bf.fit("y ~ x", saved("x,y\n2,5\n", "parts/b.txt").parent).summary()


def test_a_part_without_a_header_follows_the_first(saved):
    saved("y,x\n1,0\n3,1\n", "parts/a.csv")
    assert bf.fit("y ~ x", saved("5,2\n7,3\n", "parts/b.csv").parent).coef == pytest.approx([1, 2])


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_csv])
def test_a_file_that_changes_between_passes_is_refused(tmp_path, small_blocks, write):
    frame, stages = pl.DataFrame({"x": np.linspace(0, 1, 3000), "y": np.arange(3000.0)}), set()
    write(frame, tmp_path / "data")

    def replace_after_the_survey(stage, done, total):
        if stage != "Surveying" and not stages:
            stages.add(stage)
            write(frame.with_columns(x=pl.col("x").reverse()), tmp_path / "new")
            os.replace(tmp_path / "new", tmp_path / "data")

    with pytest.raises(bf.BasisfitError, match="changed between passes"):
        bf.fit("y ~ spline(x, k=20)", tmp_path / "data", progress=replace_after_the_survey)


def test_a_folder_of_more_rows_than_polars_counts(tmp_path):
    pl.select(x=pl.repeat(True, 2**24)).write_parquet(tmp_path / "0.parquet", row_group_size=2**24)
    for part in range(1, 257):
        os.link(tmp_path / "0.parquet", tmp_path / f"{part}.parquet")
    table = open_table(tmp_path)
    assert table.rows == 2**32 + 2**24 and next(table.chunks([("x", "number")])).columns[0].all()
    assert table.locate(2**32 + 5).endswith(f"row 5 (counting from 0) of {tmp_path / '256.parquet'}")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_fits_or_is_told_to_spawn(saved):
    code = """if True:
        import multiprocessing, sys, polars, basisfit as bf
        bf.core.forks.PATIENCE_SECONDS = 2

        def slope(path):
            try:
                return round(bf.fit("y ~ x", path).coef[1])
            except bf.BasisfitError as error:
                return error

        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.apply_async(slope, sys.argv[1:]).get(60))
            slope(sys.argv[1])
    """
    command = [sys.executable, "-c", code, saved("x,y\n0,1\n1,3\n")]
    fresh, used = subprocess.check_output(command, text=True).splitlines()
    assert fresh == "2" and (used == "2" or "spawn" in used)


@pytest.mark.parametrize("rows", [1401, 5000])
def test_later_passes_unpack_only_the_parquet_that_was_not_kept(tmp_path, small_blocks, rows, monkeypatch):
    frame = pl.DataFrame({"x": np.arange(rows) * 1.0, "y": np.arange(rows) * -2.0})
    frame[:900].write_parquet(tmp_path / "1.parquet", row_group_size=333)
    frame[900:].write_parquet(tmp_path / "2.parquet", row_group_size=333)
    table, unpacked = open_table(tmp_path), []
    convert = table._converted
    monkeypatch.setattr(table, "_converted", lambda *given: unpacked.append(given[1].size) or convert(*given))

    def read(*names):
        unpacked.clear()
        chunks = table.chunks([(name, "number") for name in names])
        return [(chunk.start, *(column.tolist() for column in chunk.columns)) for chunk in chunks]

    first = read("x", "y")
    assert [value for _, _, y in first for value in y] == frame["y"].to_list()
    assert read("x", "y") == first
    assert sum(unpacked) == (rows - 1400 if rows == 5000 else 0)  # 25,000 bytes hold 1,562 rows.
    assert read("y") == [(start, y) for start, _, y in first]


@pytest.mark.parametrize("late", [["c"], ["c"] * 3000, [None]])
def test_a_level_that_first_comes_late_is_kept(late):
    labels = ["b", "a"] * 1500 + late + ["a"]
    assert values(pl.DataFrame({"g": labels}), "g") == labels
