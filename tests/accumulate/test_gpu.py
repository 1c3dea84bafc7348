"""device="cuda": refused without a GPU, compiled and simulated without one, and right where there is one."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from accumulate import on_gpu

import basisfit as bf
from basisfit.accumulate.kernel.gpu import resident, why_no_gpu
from basisfit.accumulate.kernel.gpu.card import Card, Launch
from basisfit.accumulate.kernel.gpu.products import OnGpu
from basisfit.basis.kernel.function import KINDS, KernelFunction
from dense_kernels import surface

needs_gpu = pytest.mark.skipif(bool(why_no_gpu()), reason="there is no GPU")
needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


class Recorder(Card):
    """Keeps what it is asked to launch."""

    arrays = np

    def run(self, loop, grid, *arguments, **constants):
        raise Launched(Launch.of(loop, *arguments, **constants))


class Launched(Exception):
    pass


@needs_triton
@pytest.mark.parametrize(
    ("kind", "real", "inputs", "capability", "whole", "instruction"),
    [
        ("gaussian", np.float32, 8, 90, False, "wgmma"),
        ("matern52", np.float32, 28, 86, False, "mma.sync"),
        ("matern32", np.float32, 90, 120, False, "mma.sync"),
        ("exponential", np.float32, 2, 80, False, "ex2.approx"),
        ("gaussian", np.float64, 40, 90, False, "fma.rn.f64"),
        ("polynomial", np.float64, 3, 89, False, "fma.rn.f64"),
        ("product", np.float64, 3, 100, True, "fma.rn.f64"),
    ],
)
def test_the_device_code_compiles(kind, real, inputs, capability, whole, instruction):
    function, points = KernelFunction(kind, np.zeros(inputs), np.ones(inputs), 2), np.ones((1, inputs))
    products = OnGpu(function, points, real, card=Recorder(0))
    placed = products.placed(points)
    with pytest.raises(Launched) as launched:
        products.device_matrix(placed) if whole else products.device_times(placed, np.ones(1))
    (launch,) = launched.value.args
    compiled = launch.compiled(capability)
    code = compiled.asm["ptx"]
    assert instruction in code
    assert real == np.float64 or not ("mul.f64" in code or "fma.rn.f64" in code)
    # What Card.run relies on: a file to load, two more arguments, no scratch, and the least GPUs' shared memory.
    assert Path(compiled.metadata_group[f"{compiled.metadata.name}.cubin"]).exists()
    assert code.split(".entry")[1].split(")")[0].count(".param") == len(launch.types) + 2
    assert compiled.metadata.global_scratch_size == 0
    assert compiled.metadata.shared <= 99 * 1024


@needs_triton
def test_the_device_code_on_mock_gpus():
    script = Path(__file__).with_name("simulated_gpu.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@needs_gpu
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (3001, 517, 3), (255, 4097, 13), (257, 256, 28), (70_001, 33, 41)]
)
def test_products(kind, real, sizes):
    on_gpu.check_products(kind, real, *sizes)


@needs_gpu
@pytest.mark.parametrize("kind", ["gaussian", "matern52", "matern32"])
@pytest.mark.parametrize("distance", [0, 20, 43, 1000])
def test_distances_do_not_cancel(kind, distance):
    on_gpu.check_far_from_the_origin(kind, distance)


@needs_gpu
def test_overflow_is_refused():
    on_gpu.check_overflow_is_refused()


@needs_gpu
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_whitened_gram_matrix(real):
    on_gpu.check_whitened_gram(real)


@needs_gpu
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_factors_and_detail(real):
    on_gpu.check_factors_and_detail(real)


@needs_gpu
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "rows", "inputs", "tolerance"),
    [
        ("kernel(.)", 700, 2, 1e-6),
        ("kernel(., width=0.5, penalty=0.1) + factor(g)", 5_003, 4, 1e-6),
        ("kernel(., width=0.5, penalty=0.1, centers=200) + factor(g)", 20_001, 4, 1e-6),
        # The iteration stops within about 0.5% of the noise level on either device.
        ("kernel(., width=0.5, penalty=0.1, centers=1001) + factor(g)", 300_007, 5, 1e-3),
        ('kernel(., kind="matern32", width=0.5, penalty=0.1, centers=700) - 1', 140_001, 3, 1e-3),
        ('kernel(., kind="exponential", width=2, penalty=0.1, centers=700)', 140_001, 5, 1e-3),
        ('kernel(., kind="polynomial", degree=4, width=1, penalty=0.1, centers=600)', 140_001, 8, 1e-3),
    ],
)
def test_whole_fits(model, rows, inputs, tolerance, weighted):
    assert "GPU" in on_gpu.check_fit(model, rows, inputs, tolerance, weighted).facts.method


@needs_gpu
@pytest.mark.parametrize("share", [0, 0.5])
def test_rows_that_do_not_fit_on_the_gpu_are_sent_again(share, monkeypatch):
    monkeypatch.setattr(resident, "MEMORY_SHARE", share)
    monkeypatch.setattr(resident, "BLOCK_ENTRIES", 2_000_000)
    on_gpu.check_fit("kernel(., width=0.5, penalty=0.1, centers=500) + factor(g)", 600_001, 4, 1e-3, True)


def mixed_table(rows):
    """A skewed input and a factor inside the kernel, with a measurement and a count that follow them."""
    rng = np.random.default_rng(rows)
    a, b, c, g = rng.exponential(size=rows), rng.random(rows), rng.random(rows), rng.integers(4, size=rows)
    truth = np.sin(2 * np.log1p(3 * a)) + np.cos(4 * b + g) * c
    columns = {"a": a, "b": b, "c": c, "g": np.array(list("pqrs"))[g]}
    return columns | {"y": truth + rng.normal(0, 0.1, rows), "n": rng.poisson(np.exp(truth))}


@needs_gpu
@pytest.mark.parametrize(
    ("model", "rows", "options"),
    [
        ("y ~ kernel(a, b, c, g)", 1_500, {}),
        ("y ~ kernel(a, b, c, g)", 150_001, {}),
        ("y ~ kernel(a, b, c, width=0.5, penalty=0.1, centers=700)", 60_001, {"noise": "cluster(g)"}),
        ("n ~ kernel(a, b, c, width=0.5, penalty=1, centers=700)", 140_001, {"family": "poisson"}),
    ],
)
def test_factors_tuning_noise_and_families_in_whole_fits(model, rows, options):
    table = mixed_table(rows)
    fit, expected = (bf.fit(model, table, device=device, **options) for device in ("cuda", "cpu"))
    assert "GPU" in fit.facts.method
    assert np.std(fit.predict(table) - expected.predict(table)) < 0.02 * expected.residual_sd


@needs_gpu
@pytest.mark.parametrize("inputs", ["a, b, c", "a, b, c, factor(g)"])
def test_dask_workers_use_the_gpu(inputs):
    distributed, frames = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
    table = pytest.importorskip("pandas").DataFrame(mixed_table(200_003))
    model = f"y ~ kernel({inputs}, width=0.5, penalty=0.1, centers=900)"
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        fit = bf.fit(model, frames.from_pandas(table, npartitions=7), device="cuda")
        assert all(client.run(lambda: "cupy" in sys.modules).values())
    expected = bf.fit(model, table)
    assert np.std(fit.predict(table) - expected.predict(table)) < 0.02 * expected.residual_sd


@needs_gpu
def test_the_fourier_route_still_wins():
    assert "FFT" in on_gpu.check_fit("kernel(., width=0.3, penalty=0.1)", 50_000, 2, 1e-12).facts.method


@needs_gpu
def test_products_travel_to_a_worker_without_device_memory():
    centres = np.random.default_rng(0).normal(size=(300, 3))
    products = on_gpu.on_gpu("gaussian", centres, np.float32)
    expected, sent = products.symmetric(centres[:, 0]), pickle.dumps(products)
    assert b"cupy" not in sent
    assert np.array_equal(pickle.loads(sent).symmetric(centres[:, 0]), expected)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_without_a_gpu_it_is_refused():
    with pytest.raises(bf.BasisfitError, match=r'device="cuda" cannot be used.*basisfit\[cuda\]'):
        bf.fit("kernel(.)", *surface(20), device="cuda")


@pytest.mark.parametrize(
    ("model", "message"), [("poly(x1, 2)", "has no kernel"), ("kernel(x1) + kernel(x2)", "fits one kernel")]
)
def test_models_that_the_gpu_cannot_help_are_refused(model, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, *surface(20), device="cuda")
