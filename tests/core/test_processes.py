"""Threads, fork and what is imported."""

import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import basisfit as bf
from basisfit.core.files import replacing
from support import D

MODELS = ["poly(x, 6)", "spline(x, k=30)"]


def coefficients(model):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=700_000)
    return bf.fit(model, x, np.sin(5 * x) + rng.normal(size=len(x))).coef.tolist()


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.parametrize("model", MODELS)
def test_the_number_of_threads_changes_no_bit(model, monkeypatch):
    results = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("BASISFIT_THREADS", threads)
        results.append(coefficients(model))
    assert results[0] == results[1] == results[2]


def test_concurrent_fits_agree_and_leave_blas_as_it_was():
    expected, before = list(map(coefficients, MODELS)), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(coefficients, MODELS * 4)) == expected * 4
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="fork is the default only there")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_can_fit():
    expected = list(map(coefficients, MODELS))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(coefficients, MODELS).get(60) == expected


def test_a_later_process_fits_the_same_without_numba(capsys):
    code = f"""
import numpy as np, basisfit as bf
x = np.random.default_rng(0).uniform(size=200_000)
for model in {[*MODELS, "kernel(x, centers=20, width=0.1, penalty=1e-3)"]}:
    print(bf.fit(model, x, np.sin(5 * x)).predict(x).sum())
"""
    exec(code, {})
    later = python(code + "import sys; print(*{'numba', 'llvmlite'} & set(sys.modules))")
    assert later == capsys.readouterr().out + "llvmlite\n"


def test_a_small_fit_imports_nothing_heavy():
    code = "import basisfit as b, sys; f = b.fit('x', [1, 2, 3], [2, 4, 7]); str(f), f.predict(2); print(*sys.modules)"
    assert not {"numba", "llvmlite", "scipy", "polars", "pandas", "matplotlib", "rich"} & set(
        python(code).split()
    )


@pytest.mark.parametrize("model", MODELS)
def test_memory_does_not_grow_with_the_rows(model, monkeypatch):
    monkeypatch.setenv("BASISFIT_THREADS", "2")
    x = np.random.default_rng(0).random(8_000_000, np.float32)
    coefficients(model)
    tracemalloc.start()
    bf.fit(model, x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes


def test_a_fit_can_be_sent_to_another_process():
    fit = pickle.loads(pickle.dumps(bf.fit("y ~ x", D)))
    assert fit.interval([1.5])[0] == pytest.approx(1.959073)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
