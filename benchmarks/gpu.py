"""Kernel products on a GPU beside KeOps, and whole fits beside the same machine's CPU.

    python benchmarks/gpu.py [products] [fits]

It needs the `cuda` extra, and for the products `torch` and `pykeops`.
"""

import sys
import time
from functools import partial

import cupy
import numpy as np
from jobs_kernels import table

import basisfit as bf
from basisfit.accumulate.kernel.products import products_for
from basisfit.basis.kernel.function import KernelFunction

#: Kind, precision, rows, centres, inputs, the distribution of x, and the width.
PRODUCTS = [
    ("gaussian", np.float32, 2**20, 2**14, 8, "normal", 2),
    ("gaussian", np.float32, 2**20, 2**14, 28, "normal", 4),
    ("gaussian", np.float32, 3_000_001, 6_000, 3, "uniform", 0.1),
    ("gaussian", np.float32, 700_001, 10_001, 13, "skewed", 2),
    ("gaussian", np.float32, 500_000, 6_000, 90, "normal", 7),
    ("matern52", np.float32, 2**20, 2**14, 8, "normal", 2),
    ("exponential", np.float32, 2**20, 2**14, 8, "normal", 2),
    ("gaussian", np.float64, 2**20, 2**14, 8, "normal", 2),
    ("gaussian", np.float64, 2**20, 2**14, 28, "normal", 4),
]
#: The model, rows and inputs.
FITS = [
    ("kernel(., width=2, penalty=0.01, centers=6000)", 1e6, 8),
    ("kernel(., width=2, penalty=0.01, centers=6000)", 4e6, 8),
    ("kernel(., width=5, penalty=0.01, centers=6000)", 1e6, 28),
    ("kernel(.)", 1e6, 8),
    ('kernel(., width=2, penalty=0.01, centers="all")', 1e4, 8),
    ("kernel(., width=1, penalty=0.01)", 4e6, 2),
    ("kernel(., width=1, penalty=0.01, centers=400)", 4e6, 2),
]
CHECKED_ROWS = 1_000


def timed(call, repeats):
    """The best time after a first call, and the result."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:]), result


def keops_sides(kind, points, centres, theta):
    """KeOps from differences and, for the Gaussian, from inner products, which is faster but cancels."""
    from pykeops.torch import LazyTensor

    x, z, b = LazyTensor(points[:, None]), LazyTensor(centres[None]), LazyTensor(theta[None, :, None])
    squares = x.sqdist(z)
    if kind == "gaussian":
        own, its = (-0.5 * (side * side).sum(1, keepdim=True) for side in (points, centres))
        forms = [(-0.5 * squares).exp(), ((x | z) + LazyTensor(own[:, None]) + LazyTensor(its[None])).exp()]
    else:
        t = (5 * squares if kind == "matern52" else squares).sqrt()
        forms = [(1 + t + t * t * (1 / 3)) * (-t).exp() if kind == "matern52" else (-t).exp()]
    return [partial((form * b).sum, 1) for form in forms]


def product_row(kind, real, rows, count, inputs, draw, width):
    """Kθ, with the points, θ and the result on the GPU for both sides."""
    import torch

    rng = np.random.default_rng(0)
    drawn = {"normal": rng.normal, "uniform": partial(rng.uniform, -1, 1), "skewed": rng.exponential}[draw]
    points, centres = (drawn(size=(size, inputs)) / width for size in (rows, count))
    function, theta = KernelFunction(kind, np.zeros(inputs), np.ones(inputs)), rng.normal(size=count)
    checked = np.linspace(0, rows - 1, CHECKED_ROWS).astype(int)
    expected = function.matrix(points[checked], centres) @ theta

    def measured(call):
        seconds, result = timed(call, 7)
        found = cupy.asarray(result).get().ravel()[checked]
        return seconds, np.linalg.norm(found - expected) / np.linalg.norm(expected)

    products = products_for(function, centres, rows, real, "cuda")
    ours = measured(partial(products.device_times, products.placed(points), cupy.asarray(theta)))
    tensors = [torch.from_numpy(array.astype(real)).cuda() for array in (points, centres, theta)]
    peers = [measured(side) for side in keops_sides(kind, *tensors)]
    cells = [f"{1000 * seconds:.1f} ms, {error:.0e}" for seconds, error in (ours, *peers)] + [""]
    title = f"{kind}, {np.dtype(real)}", f"{rows:,} × {count:,}", f"{inputs} {draw}, width {width}"
    return *title, *cells[:3], f"**{min(peers)[0] / ours[0]:.1f}×**"


def fit_row(model, rows, inputs):
    """The whole call after a first, which on the CPU has fewer rows, and the test error."""
    x, y, _, test, truth = table(rows, inputs)(1)
    cells = []
    for device, first in (("cuda", len(y)), ("cpu", 30_000)):
        bf.fit(model, x[:first], y[:first], device=device)
        start = time.perf_counter()
        fit = bf.fit(model, x, y, device=device)
        seconds = time.perf_counter() - start
        cells += [f"{seconds:.2f} s, {np.sqrt(np.mean((fit.predict(test) - truth) ** 2)):.4f}"]
    return f"`{model}`", f"{len(y):,} × {inputs}", *cells


if __name__ == "__main__":
    print(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
    for name, header, row, cases in [
        (
            "products",
            "Kernel | Rows × centres | Inputs | Ours | KeOps | KeOps, expanded | Ratio",
            product_row,
            PRODUCTS,
        ),
        ("fits", "Model | Rows × inputs | GPU | CPU", fit_row, FITS),
    ]:
        if name in (sys.argv[1:] or [name]):
            print(f"\n| {header} |")
            for case in cases:
                print("|", " | ".join(row(*case)), "|", flush=True)
