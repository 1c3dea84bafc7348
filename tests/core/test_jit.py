"""Calling compiled loops, and their cache on disk."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from basisfit.accumulate.local.loops import fold
from basisfit.core.jit import cache, compiler, entries, fingerprint, linking, loop, summing_loop

posix = pytest.mark.skipif(os.name != "posix", reason="needs owners, modes and fork")


class Pair(NamedTuple):
    values: np.ndarray
    factor: float


@loop
def total(values):
    found = 0.0
    for value in values.flat:
        found += value
    return found


@loop
def scaled(pair, offset=1, unused=None):
    out = np.empty(len(pair.values))
    for i in range(len(out)):
        out[i] = np.exp(pair.values[i]) * pair.factor + offset
    if offset < 0:
        raise ValueError("below 0")
    return out, len(out)


@loop
def spin(count):
    value = 0.5
    for _ in range(count):
        value = 3.9 * value * (1 - value)
    return value


def plus_one(x):
    return x + 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return cache._folder()


@pytest.fixture
def fresh(folder, monkeypatch):
    """Calls a function as a new process would, and says whether that compiled it."""
    calls, original = [], compiler.compiled
    monkeypatch.setattr(compiler, "compiled", lambda *given: calls.append(given) or original(*given))

    def call(function, *arguments):
        entries._address.cache_clear()
        calls.clear()
        return loop(function)(*arguments), bool(calls)

    return call


def test_each_type_and_layout_is_read_as_it_is():
    grid = np.arange(24.0).reshape(4, 6)
    unaligned = np.frombuffer(b"." + grid.tobytes(), offset=1)
    for values in (grid, grid.T, grid[::-2, 1::2], grid[0], grid[:0], grid.astype(np.int32), unaligned):
        assert total(values) == values.sum()


@pytest.mark.parametrize("value", [[1.0], "1", np.ones(3, ">f8"), np.ones(3, object), (np.ones(1), {})])
def test_other_arguments_are_refused(value):
    with pytest.raises(TypeError, match="a compiled loop takes"):
        total(value)


def test_a_loop_cannot_write_to_a_read_only_array_or_take_too_few_dimensions():
    from numba import TypingError

    for sums in (np.broadcast_to(0.0, (4, 4)), np.zeros(16)):
        with pytest.raises(TypingError):
            fold(np.zeros((4, 4, 4)), sums)


def test_cached_code_takes_tuples_and_keywords_returns_arrays_and_raises(fresh):
    pair = Pair(np.zeros(3), 2.0)
    assert fresh(scaled.function, pair)[1]
    (values, count), compiled = fresh(scaled.function, pair)
    assert (values.tolist(), count, compiled) == ([3, 3, 3], 3, False)
    references = sys.getrefcount(pair.values)
    assert scaled(pair, offset=5)[0].tolist() == [7, 7, 7]
    leaked = sys.getrefcount(pair.values) - references
    assert not leaked
    with pytest.raises(ValueError, match="below 0"):
        scaled(pair, -1)
    with pytest.raises(TypeError, match="missing"):
        scaled()


def test_a_loop_releases_the_gil():
    spin(1)
    ticks = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(spin, 100_000_000)
        while not running.done():
            ticks += 1
            time.sleep(0.001)
    assert ticks > 5


def test_a_loop_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(fold)) is fold


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "one bit": lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
    "zeros": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(fresh, folder, damage):
    assert [fresh(plus_one, 1), fresh(plus_one, 1)] == [(2, True), (2, False)]
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [fresh(plus_one, 1), fresh(plus_one, 1)] == [(2, True), (2, False)]


def test_another_loops_file_is_not_run(fresh, folder):
    fresh(plus_one, 1)
    (first,) = folder.iterdir()
    fresh(plus_one, 0.5)
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert fresh(plus_one, 0.5) == (1.5, True)


def test_code_that_needs_what_the_process_lacks_is_compiled_again(fresh, folder):
    fresh(plus_one, 1)
    (path,) = folder.iterdir()
    cache.write(path.name, cache.read(path.name)._replace(symbols=["no_such_function"]))
    assert fresh(plus_one, 1) == (2, True)


def caller_of(callee, constant):
    """The same source each time, with other globals."""
    module = types.ModuleType(__name__)
    module.callee = callee
    template = lambda x: other.callee(x) * FACTORS[1]  # noqa: E731, F821
    return types.FunctionType(
        template.__code__, {"other": module, "FACTORS": (0, constant), "__name__": __name__}
    )


def test_an_edit_to_a_constant_or_to_a_callee_elsewhere_is_seen(fresh):
    assert fresh(caller_of(loop(plus_one), 2), 1) == (4, True)
    assert fresh(caller_of(loop(plus_one), 2), 1) == (4, False)
    assert fresh(caller_of(loop(plus_one), 3), 1) == (6, True)
    edited = types.FunctionType((lambda x: x + 2).__code__, globals())
    edited.__qualname__ = plus_one.__qualname__
    assert fresh(caller_of(loop(edited), 2), 1) == (6, True)
    assert fresh(caller_of(summing_loop(plus_one), 2), 1) == (4, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch, _: patch.setattr(fingerprint.llvm, "get_host_cpu_name", lambda: "another"),
        lambda patch, _: patch.setattr(
            fingerprint.llvm, "get_host_cpu_features", fingerprint.llvm.FeatureMap
        ),
        lambda patch, _: patch.setattr(fingerprint.llvmlite, "__version__", "0"),
        lambda patch, _: patch.setattr(np, "__version__", "0"),
        lambda patch, _: patch.setattr(sys, "version", "0"),
        lambda patch, _: patch.setenv("NUMBA_BOUNDSCHECK", "1"),
        lambda patch, other: patch.setattr(fingerprint, "numba_folder", lambda: other),
    ],
)
def test_another_processor_version_or_setting_has_its_own_code(change, monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprint, "_toolchain", fingerprint._toolchain.__wrapped__)
    before = fingerprint.fingerprint(plus_one, (), ())
    assert fingerprint.fingerprint(plus_one, (), ()) == before
    (tmp_path / "_version.py").write_text("0")
    change(monkeypatch, tmp_path)
    assert fingerprint.fingerprint(plus_one, (), ()) != before


def test_with_nowhere_to_write_each_process_compiles(fresh, folder):
    folder.rmdir()
    folder.touch()  # A file in the folder's place stops even root.
    assert [fresh(plus_one, 1), fresh(plus_one, 1)] == [(2, True)] * 2


def test_a_full_disk_leaves_nothing(fresh, folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert fresh(plus_one, 1) == (2, True)
    assert not list(folder.iterdir())


@posix
def test_only_a_private_folder_is_used(fresh, folder, monkeypatch):
    fresh(plus_one, 1)
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert fresh(plus_one, 1) == (2, True)
    folder.chmod(0o700)
    assert fresh(plus_one, 1) == (2, False)
    stranger = os.geteuid() + 1
    folder.rename(folder.with_name(f"basisfit-loops-{stranger}"))
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    assert fresh(plus_one, 1) == (2, True)


def test_the_oldest_files_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 2)
    for age, key in enumerate("abc"):
        cache.write(key, linking.MachineCode("entry", [], [b"\n"]))
        os.utime(folder / key, (age, age))
    assert sorted(os.listdir(folder)) == ["b", "c"]


SCRIPT = """
import sys
import numpy as np
from basisfit.core.jit import loop

@loop
def roots(count):
    out = np.empty(count)
    for i in range(count):
        out[i] = np.sqrt(i * i)
    return out

print(roots(3), "numba" in sys.modules)
import numba
print(numba.njit(roots.function)(2), roots(1))
"""


def test_two_processes_fill_the_cache_at_once_and_a_third_needs_no_numba(folder):
    def run(_):
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], check=True, capture_output=True, text=True
        ).stdout

    with ThreadPoolExecutor(2) as pool:
        assert all(printed.startswith("[0. 1. 2.]") for printed in pool.map(run, range(2)))
    assert len(os.listdir(folder)) == 1
    assert run(0) == "[0. 1. 2.] False\n[0. 1.] [0.]\n"


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_child_forked_while_another_thread_compiles_can_compile(folder):
    other = threading.Thread(target=loop(lambda x: x - 7), args=[1])
    other.start()
    while other.is_alive() and entries._lock.acquire(blocking=False):
        entries._lock.release()
        time.sleep(0.001)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(loop(lambda x: x * 7)(1)))
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    other.join()
    assert code == 7


def test_loops_compile_where_ctrl_c_cannot_be_swallowed(folder):
    from numba.core import event

    threads = []

    class Noting(event.Listener):
        def on_start(self, _):
            threads.append(threading.current_thread())

        on_end = on_start

    with event.install_listener("numba:compiler_lock", Noting()):
        assert loop(lambda x: x + 1)(1) == 2
    assert threads and threading.main_thread() not in threads
