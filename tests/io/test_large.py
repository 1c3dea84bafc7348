"""Streams and clusters give the fit that memory gives."""

import gzip
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from reading import values

import basisfit as bf
from basisfit.data.table import RowError
from basisfit.io import on_cluster, open_table, with_columns
from dense_kernels import few_tuning_rows

ROWS = 6000
MODELS = ["y ~ poly(x, 5)", "y ~ spline(x)", 'y ~ g + g:x + fourier(t, 1, period="7d")']


@pytest.fixture(scope="module")
def frame():
    """Sorted, with gaps, and with a level that appears only near the end."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.lognormal(size=ROWS))
    g = np.where(np.arange(ROWS) > ROWS - 50, "a late one", rng.choice(["p", "q"], ROWS))
    y = np.sin(x) + (g == "q") + rng.normal(0, 0.1, ROWS)
    y[::97] = np.nan
    t = np.datetime64("2024-01-01", "us") + np.arange(ROWS)[::-1] * np.timedelta64(1, "h")
    return pl.DataFrame({"x": x, "g": g, "t": t, "y": y}, nan_to_null=True)


def stored(frame, folder, form):
    if form == "lazy":
        return frame.lazy()
    if form.endswith(("folder", "glob")):
        for i, part in enumerate(frame.iter_slices(500)):
            if form == "csv glob":
                part.select(part.columns[:: (-1) ** i]).write_csv(folder / f"part{i}.csv")
            else:
                part.write_parquet(folder / f"part{i}.parquet")
        (folder / "_SUCCESS").touch()
        return folder / "*.csv" if form == "csv glob" else folder
    if form == "parquet":
        frame.write_parquet(folder / "data", row_group_size=1000)
    else:
        text = frame.write_csv().encode()
        (folder / "data").write_bytes(gzip.compress(text) if form == "gzip" else text)
    return folder / "data"


def assert_same_fit(model, data, frame, tolerance=1e-8, **options):
    fit, expected = bf.fit(model, data, **options), bf.fit(model, frame, **options)
    assert (fit.n, list(fit.names)) == (expected.n, list(expected.names))
    inside = frame[100:-100]
    np.testing.assert_allclose(fit.predict(inside), expected.predict(inside), rtol=0, atol=tolerance)


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet", "parquet folder", "csv glob", "lazy"])
def test_a_stream_gives_the_same_fit(frame, tmp_path, small_blocks, form):
    data = stored(frame, tmp_path, form)
    assert values(data, "x") == frame["x"].to_list()
    for model in MODELS:
        assert_same_fit(model, data, frame)
    assert_same_fit(MODELS[0], data, frame, weights=np.linspace(1, 2, ROWS))


@pytest.fixture(params=["stream", "dask"])
def large(request, frame, tmp_path, small_blocks):
    if request.param == "stream":
        return stored(frame, tmp_path, "parquet")
    request.getfixturevalue("client")
    return partitioned(frame, 3)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("poly(x, 5)", {"loss": "huber"}),
        ("g + x", {"loss": "tukey"}),
        ('spline(x, k=8, shape="increasing")', {}),
        ("spline(x, k=8)", {"through": [(1, 1)]}),
        ("g * poly(x, 3)", {"select": "forward"}),
        ("g + poly(x, 3)", {"ridge": "auto", "weights": "x"}),
        ("poly(x)", {}),
        ("g + fourier(x, 1, period=(3, 12))", {}),
        ("g + kernel(x)", {}),
        ("g + kernel(x, width=2, penalty=0.1, centers=20)", {"weights": "x"}),
        ("g + kernel(x, width=2, penalty=0.1, modes=30)", {}),
        ("g * kernel(x, width=2, penalty=0.1, centers=8)", {}),
    ],
)
def test_every_kind_of_model(frame, large, model, options, monkeypatch):
    few_tuning_rows(monkeypatch, 300)
    assert_same_fit(f"y ~ {model}", large, frame, 1e-6 if "loss" in options else 1e-8, **options)


def test_an_iteration_on_centres(frame, large, monkeypatch):
    monkeypatch.setattr("basisfit.loop.systems.kernel.centres.EXACT_WORK", 0)
    assert_same_fit("y ~ g + kernel(x, width=2, penalty=0.1, centers=20)", large, frame, 1e-4)


def test_groups(frame, large):
    fits, expected = (bf.fit_groups("y ~ poly(x, 2)", data, by="g") for data in (large, frame))
    assert list(fits) == list(expected)
    for group, fit in fits.items():
        rows = frame.drop_nulls().filter(g=group)
        np.testing.assert_allclose(fit.predict(rows), expected[group].predict(rows), rtol=0, atol=1e-8)


def test_folders_of_parquet_name_the_file_and_give_columns(tmp_path):
    for year, y in ((2023, 1.0), (2024, np.inf)):
        (tmp_path / f"year={year}").mkdir()
        pl.DataFrame({"y": [2.0, y]}).write_parquet(tmp_path / f"year={year}" / "0.parquet")
    assert values(tmp_path, "year") == [2023, 2023, 2024, 2024]
    with pytest.raises(bf.BasisfitError, match=r"row 1 \(counting from 0\) of .*year=2024"):
        bf.fit("y ~ year", tmp_path)


def test_a_file_without_the_column_is_named(saved):
    saved("x,y\n1,2\n", "parts/a.csv")
    with pytest.raises(bf.BasisfitError, match=r"b\.csv has no column 'y'"):
        bf.fit("y ~ x", saved("x,z\n1,2\n", "parts/b.csv").parent)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_stops_a_pass(tmp_path):
    pl.DataFrame({"x": np.zeros(1_000_000)}).write_parquet(tmp_path / "part.parquet")
    code = """if True:
        import sys, polars as pl
        from basisfit.io import open_table
        table = open_table(pl.scan_parquet([sys.argv[1]] * 20_000))
        try:
            table.reduce([("x", "number")], lambda chunk: 0, max, lambda rows: print(flush=True))
        except KeyboardInterrupt:
            sys.exit(130)
    """
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path / "part.parquet"], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        try:
            run.communicate(timeout=20)
        finally:
            run.kill()
    assert run.returncode == 130


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("file", "stall"),
    [("data.csv", "sum(range(10**15))"), ("-", "ThreadPoolExecutor().submit(sleep, 99).result()")],
)
def test_ctrl_c_does_not_wait_for_a_long_call(saved, file, stall):
    """The sum is deaf to signals, as LAPACK is."""
    path = saved("x,y\n1,2\n2,3\n3,5\n")
    code = f"""if True:
        from concurrent.futures import ThreadPoolExecutor
        from time import sleep
        from basisfit import cli
        from basisfit.loop.systems.kernel import exact
        exact.solve_dual = lambda dual: (print(flush=True), {stall})
        cli.run()
    """
    command = [sys.executable, "-c", code, "fit", file, "y ~ kernel(x)", "--save", "a.fit"]
    place = {"cwd": path.parent, "env": os.environ | {"TMPDIR": str(path.parent)}}
    with path.open() as rows, subprocess.Popen(command, stdin=rows, stdout=subprocess.PIPE, **place) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        try:
            assert run.wait(timeout=20) in (130, -signal.SIGINT)
        finally:
            run.kill()
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def partitioned(frame, count=11):
    return pytest.importorskip("dask.dataframe").from_pandas(frame.to_pandas(), npartitions=count)


@pytest.mark.parametrize("model", MODELS)
def test_a_dask_frame_gives_the_same_fit(client, frame, model):
    assert_same_fit(model, partitioned(frame), frame)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ x", {"noise": "cluster(id)"}),
        ("y ~ x", {"noise": "varying(x)", "loss": "huber"}),
        ("y ~ sigmoid(x)", {}),
    ],
)
def test_passes_beyond_the_sample_run_on_workers(client, model, options):
    rng = np.random.default_rng(1)
    x, ids = rng.uniform(-3, 3, 12_000), rng.integers(0, 200, 12_000)
    y = np.tanh(x) + rng.normal(0, 0.1, 200)[ids] + rng.normal(0, 0.2, 12_000)
    rows = pl.DataFrame({"x": x, "id": ids, "y": y})
    fit, expected = (bf.fit(model, data, **options) for data in (partitioned(rows, 3), rows))
    np.testing.assert_allclose([fit.coef, fit.stderr], [expected.coef, expected.stderr], rtol=1e-4)


def test_dask_arrays_with_more_columns(client, frame):
    import dask.array as da

    x, y, w = frame["x"].to_numpy(), frame["y"].to_numpy(), np.linspace(1, 2, ROWS)
    expected = bf.fit("poly(x, 3)", x, y, weights=w)
    fit = bf.fit("poly(x, 3)", da.from_array(x[:, None], 1000), da.from_array(y, 700), weights=w)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(da.from_array(x[1:], 2500)), expected.predict(x[1:]), atol=1e-8)
    parts = partitioned(frame, 3)
    np.testing.assert_allclose(
        bf.fit("poly(x, 3)", parts.x, parts.y, weights=w).coef, expected.coef, rtol=1e-8
    )
    with pytest.raises(bf.BasisfitError, match="'y' has length 5"):
        with_columns(open_table(da.from_array(x)), {"y": da.ones(5)})


def test_workers_summarise_in_order_from_true_offsets(client, frame):
    parts = partitioned(frame)
    table, done = open_table(parts[parts.x > 1]), []
    seen = table.reduce(
        [("x", "number")], lambda c: [(c.start, c.size, os.getpid())], list.__add__, done.append, 200
    )
    starts, sizes, processes = zip(*seen, strict=True)
    assert list(starts) == [0, *np.cumsum(sizes)][:-1]
    assert sum(sizes) == sum(done) == (frame["x"] > 1).sum()
    assert os.getpid() not in processes


def test_refusals_on_workers_arrive_intact(client, frame):
    def refuse(chunk):
        if chunk.start > 3000:
            raise bf.BasisfitError("as it was raised") if chunk.columns else RowError(3300, "bad {row}")
        return 0

    table = open_table(partitioned(frame))
    with pytest.raises(bf.BasisfitError, match=r"^as it was raised$"):
        table.reduce([("x", "number")], refuse, max, lambda rows: None)
    with pytest.raises(bf.BasisfitError, match=r"^bad row 3300 "):
        table.reduce([], refuse, max, lambda rows: None)


def test_text_on_dask_is_settled_by_the_whole_column(client):
    text = pl.DataFrame({"t": ["01/02/2024"] * 5 + ["02/13/2024"], "x": ["1"] * 4 + ["12..5", "2"]})
    assert values(partitioned(text, 3), "t")[0] == "2024-01-02"
    with pytest.raises(bf.BasisfitError, match=r"row 4 .*'12\.\.5'"):
        values(partitioned(text, 3), "x")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_files_through_a_scheduler(client, frame, tmp_path, small_blocks, monkeypatch, form):
    monkeypatch.setattr("basisfit.io.sources.delimited.PART_BYTES", 100_000)
    with on_cluster(stored(frame, tmp_path, form), client.scheduler.address) as table:
        assert len(table.parts) > 2
        assert_same_fit(MODELS[2], table, frame)
        assert_same_fit(MODELS[0], table, frame, 1e-6, loss="huber")


@pytest.mark.parametrize(("row", "fault"), [("12..5,1", "not a number"), ("1,2,3", "more cells")])
def test_a_bad_line_on_a_worker_is_located(client, saved, small_blocks, row, fault):
    path = saved("Title\nx,y\n" + "1.5,2\n\n" * 8000 + f"{row}\n2,3\n")
    refused = pytest.raises(bf.BasisfitError, match=f"line 16003 of .*{fault}")
    with on_cluster(path, client.scheduler.address) as table, refused:
        bf.fit("y ~ x", table)


def test_losing_a_worker_does_not_change_the_answer(client, frame, tmp_path):
    marker = tmp_path / "died"

    def fatal_once(x):
        import distributed

        try:
            distributed.get_worker()
            marker.touch(exist_ok=False)
        except (ValueError, FileExistsError):
            return np.sqrt(x)
        os._exit(1)

    fit = bf.fit(bf.poly("x", 2) + bf.custom("x", {"root": fatal_once}), partitioned(frame), "y")
    assert marker.exists()
    np.testing.assert_allclose(fit.coef, bf.fit("y ~ poly(x, 2) + sqrt(x)", frame).coef, rtol=1e-8)
