"""The ordered map behaves as `map` does, whichever thread takes an item."""

import importlib
import threading
import time
import weakref
from contextvars import ContextVar

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import basisfit as bf
from basisfit.core.threads import ahead, ordered_map
from basisfit.fitting import fit as fitting


@pytest.fixture(autouse=True, params=[1, 2, 5])
def threads(request, monkeypatch):
    monkeypatch.setenv("BASISFIT_THREADS", str(request.param))
    return request.param


def test_each_item_is_computed_once_and_returned_in_order(threads):
    seen = []

    def square(i):
        time.sleep(0.002 * (i % 3))
        seen.append((i, threading.get_ident()))
        return i * i

    assert list(ordered_map(square, range(40))) == [i * i for i in range(40)]
    assert sorted(i for i, _ in seen) == list(range(40))
    assert len({thread for _, thread in seen}) <= threads


def test_the_earliest_fault_is_raised_even_if_it_is_found_last():
    def fail(i):
        time.sleep(0.05 * (i == 0))
        raise ValueError(i)

    with pytest.raises(ValueError, match="0"):
        list(ordered_map(fail, range(9)))


def test_no_item_sees_the_context_of_the_caller():
    setting = ContextVar("setting", default=0)
    setting.set(1)
    assert set(ordered_map(lambda _: setting.get(), range(20))) == {0}


def test_a_map_inside_a_map_stays_on_its_thread():
    def inner(_):
        return set(ordered_map(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    assert all(ordered_map(inner, range(6)))


def test_few_items_are_taken_ahead(threads):
    items = iter(range(100))
    next(ordered_map(abs, items))
    assert next(items) <= 2 * threads + 1


def test_results_are_not_kept_once_handed_over(threads):
    alive = weakref.WeakSet()

    def make(_):
        alive.add(made := threading.Event())
        return made

    assert max(len(alive) for _ in ordered_map(make, range(2000))) <= 2 * threads + 2


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize(
    ("model", "rows", "options", "threads"),
    [
        ("spline(x1) + spline(x2)", 200, {"loss": "huber"}, 1),
        ("poly(x1, 3)", 20_000, {"loss": "tukey"}, 1),
        ("kernel(x1, width=0.2, penalty=0.01)", 800, {}, 1),
        ("kernel(x1, x2, width=0.2, penalty=0.01)", 2_100, {}, 2),
        ("poly(x1, 3)", 100, {}, 2),
    ],
)
def test_only_tiny_and_wide_fits_leave_blas_its_threads(model, rows, options, threads, monkeypatch):
    rng, seen, finish = np.random.default_rng(0), [], fitting.finish
    x = rng.uniform(size=(rows, 2))
    monkeypatch.setattr(fitting, "finish", lambda *given: seen.append(blas_threads()) or finish(*given))
    importlib.import_module("scipy.linalg")
    with threadpool_limits(2):
        bf.fit(model, x, np.sin(5 * x[:, 0]) + rng.normal(0, 0.1, rows), **options)
        assert (seen, blas_threads()) == ([{threads}], {2})


@pytest.mark.parametrize(("rows", "threads"), [(800, 1), (2_100, 2)])
def test_a_large_exact_kernel_is_factored_with_every_thread(rows, threads, monkeypatch):
    dual = importlib.import_module("basisfit.solve.dual")
    x, seen, cholesky = np.random.default_rng(0).uniform(size=(rows, 2)), [], dual.cholesky
    monkeypatch.setattr(dual, "cholesky", lambda *given: seen.append(blas_threads()) or cholesky(*given))
    with threadpool_limits(2):
        bf.fit('kernel(., width=0.2, penalty=0.01, centers="all") - 1', x, x[:, 0] ** 2)
    assert seen == [{threads}]


def test_reading_ahead_keeps_the_order_and_the_place_of_a_fault():
    def items():
        yield from range(5)
        raise ValueError("the sixth")

    seen = []
    with pytest.raises(ValueError, match="the sixth"):
        seen.extend(ahead(items()))
    assert seen == [0, 1, 2, 3, 4]
