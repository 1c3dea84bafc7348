"""Every feature and interface at every size, beside a peer: python benchmarks/sweep.py [PART ...] [--most ROWS].

The parts are features, interfaces and inputs. Each cell is our time, and how many times faster than
the peer that is. Both run in this process, warm, and the best call counts.
"""

import argparse
import io
import pickle
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial
from run import duration
from scipy import interpolate, sparse
from scipy.optimize import lsq_linear
from scipy.signal import lombscargle
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import basisfit as bf
from basisfit.sklearn import BasisRegressor

SIZES = 10**2, 10**4, 10**6, 10**7
MODEL, DEGREE = "y ~ poly(x, 4)", 4
FOLDER = tempfile.TemporaryDirectory()


def best(call):
    """The least time of several calls: at least two, unless one takes seconds."""
    times = []
    while sum(times) < (2.5 if len(times) < 2 else 0.3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def table(n):
    rng = np.random.default_rng(n)
    x = rng.gamma(4, 2, n)
    return {"x": x, "y": np.log1p(x) + 0.3 * np.sin(x) + rng.normal(0, 0.2, n)}


def polyfit(data, **options):
    return np.polyfit(np.asarray(data["x"]), np.asarray(data["y"]), DEGREE, cov="unscaled", **options)


def fitting(data, model=MODEL, **options):
    return lambda: bf.fit(model, data, **options).stderr


def vander(data, degree=DEGREE):
    return np.vander(data["x"] / 20 - 1, degree + 1)


def bspline_matrix(x, size=20):
    return interpolate.BSpline.design_matrix(x, np.pad(np.linspace(x.min(), x.max(), size - 2), 3, "edge"), 3)


def sparse_solve(parts, y):
    matrix = sparse.hstack(parts, "csr")
    return np.linalg.solve((matrix.T @ matrix).toarray() + 1e-9 * np.eye(matrix.shape[1]), matrix.T @ y)


def features(data):
    """Yields (name, peer's name, ours, peer). A peer that would take minutes or gigabytes is None."""
    x, y, n = data["x"], data["y"], len(data["x"])
    fit, (coef, cov), modest = bf.fit(MODEL, data), polyfit(data), n <= 10**6

    def band():
        columns = np.vander(x, DEGREE + 1)
        curve, half = columns @ coef, 1.96 * 0.2 * np.sqrt(np.einsum("ij,ij->i", columns @ cov, columns))
        return curve - half, curve + half

    def leave_one_out():
        for degree in (1, 2, 4):
            q = np.linalg.qr(vander(data, degree))[0]
            np.mean(((y - q @ (y @ q)) / (1 - np.einsum("ij,ij->i", q, q))) ** 2)

    def monotone():
        matrix, steps = bspline_matrix(x), np.tri(20)
        root = np.linalg.cholesky((matrix.T @ matrix).toarray() + 1e-9 * np.eye(20))
        lsq_linear(
            root.T @ steps, np.linalg.solve(root, matrix.T @ y), ([-np.inf] + [0] * 19, np.inf), "bvls"
        )

    def scatter():
        axes = Figure().subplots()
        axes.plot(x, y, ".", np.sort(x[:500]), np.polyval(coef, np.sort(x[:500])))
        axes.figure.savefig(io.BytesIO(), format="png")

    def pickled():
        path.write_bytes(pickle.dumps((coef, cov)))
        pickle.loads(path.read_bytes())

    grouped, path = data | {"g": np.arange(n) % max(2, n // 500)}, Path(FOLDER.name) / "fit"
    models = [f"y ~ poly(x, {degree})" for degree in (1, 2, 4)]
    yield "fit", "`np.polyfit`", fitting(data), lambda: polyfit(data)
    yield "predict", "`np.polyval`", lambda: fit.predict(x), lambda: np.polyval(coef, x)
    yield "interval", "NumPy", lambda: fit.interval(x), band
    yield "derivative", "`np.polyval`", lambda: fit.derivative(x), lambda: np.polyval(np.polyder(coef), x)
    yield (
        "inverse",
        "`roots`, no interval",
        lambda: fit.inverse(2),
        lambda: (Polynomial(coef[::-1]) - 2).roots(),
    )
    yield "compare three", "NumPy QR", lambda: bf.compare(models, data), modest and leave_one_out
    yield (
        "period search",
        "SciPy `lombscargle`",
        fitting(data, "y ~ log(x) + fourier(x, 1, period=(0.5, 10))"),
        n <= 10**4 and (lambda: lombscargle(x, y, np.linspace(0.6, 12.6, 500), floating_mean=True)),
    )
    yield (
        "groups of 500",
        "pandas and `np.polyfit`",
        lambda: bf.fit_groups(MODEL, grouped, by="g").table(),
        lambda: [polyfit(part) for _, part in pd.DataFrame(grouped).groupby("g")],
    )
    yield (
        "Huber",
        "statsmodels",
        fitting(data, loss="huber"),
        n <= 10**4 and (lambda: sm.RLM(y, vander(data)).fit()),
    )
    yield "shape", "SciPy", fitting(data, 'y ~ spline(x, k=20, shape="increasing")'), monotone
    yield "plot", "matplotlib", lambda: fit.plot(f"{path}.png", data=data), modest and scatter
    yield "save and load", "pickle", lambda: (fit.save(path), bf.load(path)), pickled


def interfaces(data):
    x, y, frame, folder = data["x"], data["y"], pl.DataFrame(data), Path(FOLDER.name)
    csv, parquet, pandas = folder / "table.csv", folder / "table.parquet", pd.DataFrame(data)
    frame.write_csv(csv, float_precision=6)
    frame.write_parquet(parquet)
    pipeline = make_pipeline(
        PolynomialFeatures(DEGREE, order="F"), Ridge(1e-9, solver="cholesky", copy_X=False)
    )
    yield "pandas", "`np.polyfit`", fitting(pandas), lambda: polyfit(pandas)
    yield "Polars", "`np.polyfit`", fitting(frame), lambda: polyfit(frame)
    yield "CSV", "Polars and `np.polyfit`", fitting(csv), lambda: polyfit(pl.read_csv(csv))
    yield "Parquet", "Polars and `np.polyfit`", fitting(parquet), lambda: polyfit(pl.read_parquet(parquet))
    ours = BasisRegressor(f"poly(x, {DEGREE})")
    yield "scikit-learn", "its pipeline", lambda: ours.fit(x[:, None], y), lambda: pipeline.fit(x[:, None], y)


def inputs(data):
    x, y, n, rng = data["x"], data["y"], len(data["x"]), np.random.default_rng(0)
    weights, gaps = rng.uniform(0.1, 3, n), np.where(rng.uniform(size=n) < 0.05, np.nan, y)
    yield (
        "weighted",
        "`np.polyfit`",
        fitting(data, weights=weights),
        lambda: polyfit(data, w=np.sqrt(weights)),
    )
    yield (
        "5% gaps",
        "`np.polyfit`",
        fitting({"x": x, "y": gaps}),
        (lambda: polyfit({"x": x[(kept := ~np.isnan(gaps))], "y": gaps[kept]})),
    )
    for name, change in {
        "skewed": lambda values: np.exp(values / 4),
        "float32": lambda values: values.astype(np.float32),
        "strided": lambda values: np.repeat(values, 3)[::3],
    }.items():
        changed = {"x": change(x), "y": y if name == "skewed" else change(y)}
        yield name, "`np.polyfit`", fitting(changed), partial(polyfit, changed)
    ordered = {"x": np.sort(x), "y": y}
    knots = np.pad(ordered["x"][np.linspace(0, n - 1, 18).astype(int)], 3, "edge")
    yield (
        "sorted, a spline",
        "`make_lsq_spline`",
        fitting(ordered, "y ~ spline(x, k=20, penalty=0)"),
        lambda: interpolate.make_lsq_spline(ordered["x"], y, knots, method="norm-eq"),
    )
    codes, z = rng.integers(0, min(1000, n // 10), n), rng.uniform(0, 24, n)

    def levels():
        return sparse.csr_array((np.ones(n), codes, np.arange(n + 1)))

    def waves():
        angles = np.outer(z, [np.pi / 12, np.pi / 6])
        return sparse.csr_array(np.hstack([np.sin(angles), np.cos(angles)]))

    more = data | {"g": pd.Categorical(codes), "z": z}
    yield (
        "up to 1,000 levels",
        "SciPy sparse",
        fitting(more, "y ~ x + g"),
        lambda: sparse_solve([levels(), sparse.csr_array(x[:, None])], y),
    )
    yield (
        "spline and Fourier",
        "SciPy sparse",
        fitting(more, "y ~ spline(x, k=20) + fourier(z, 2, period=24)"),
        lambda: sparse_solve([bspline_matrix(x), waves()], y),
    )


def side_by_side(part, sizes):
    rows = {}
    for n in sizes:
        for name, peer_name, ours, peer in part(table(n)):
            seconds = best(ours)
            ratio = f", {best(peer) / seconds:.2g}×" if peer else ""
            rows.setdefault(f"{name} | {peer_name}", []).append(duration(seconds) + ratio)
    print(f"| {part.__name__.capitalize()} | Peer | " + " | ".join(f"{n:,} rows" for n in sizes) + " |")
    print("|---" * (len(sizes) + 2) + "|")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), "", sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["features", "interfaces", "inputs"])
    parser.add_argument("--most", type=float, default=1e7)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {"features": features, "interfaces": interfaces, "inputs": inputs}
    for chosen in arguments.parts:
        side_by_side(parts[chosen], [n for n in SIZES if n <= arguments.most])
