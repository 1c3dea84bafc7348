"""Every kind of fit through every interface: python benchmarks/doorways.py [PATTERN ...] [--rows N ...].

The first cell is the time from arrays, and each other is the time that its interface adds. The command is a cold
process. With --growth, the time from arrays at each size, and its ratio to that at the size before.
"""

import argparse
import fnmatch
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from run import duration
from scipy.signal import lfilter
from sweep import best

import basisfit as bf
from basisfit.sklearn import BasisRegressor


def columns(n):
    rng = np.random.default_rng(n)
    x, z, g = rng.gamma(4, 2, n), rng.uniform(-1, 1, n), rng.integers(0, n // 15, n)
    curve, noise = np.log1p(x) + 0.3 * np.sin(x), rng.normal(0, 0.2, n)
    return {
        "x": x,
        "z": z,
        "w": rng.normal(size=n),
        "g": g,
        "t": np.arange(n) / n,
        "plain": curve + z + noise,
        "drifting": np.sin(5 * np.arange(n) / n) + lfilter([1], [1, -0.85], noise),
        "fanning": curve + noise * (1 + x / 4),
        "decaying": 3 * np.exp(-x / 5) + noise,
        "counts": rng.poisson(np.exp(curve - 1)) * 1.0,
        "yes": (rng.logistic(size=n) < curve - 2 + z) * 1.0,
        "shifted": curve + np.sin(g * 1.0) + noise,
        "product": curve * (1 + z**2) + noise,
    }


#: The response, the terms, their columns, and any options.
FITS = {
    "polynomial": ("plain", "poly(x, z, 4)", "x z", {}),
    "Fourier": ("plain", "fourier(x, 20, period=9)", "x", {}),
    "tensor": ("product", "spline(x, k=12) * spline(z, k=12)", "x z", {}),
    "Huber": ("plain", "poly(x, 4) + z", "x z", {"loss": "huber"}),
    "serial": ("drifting", "spline(t)", "t", {}),
    "varying": ("fanning", "spline(x)", "x", {}),
    "decay": ("decaying", "decay(x, 1)", "x", {}),
    "errors in x": ("fanning", "poly(x, 3)", "x", {"sigma": 0.6, "sigma_x": 0.05}),
    "largest": ("decaying", "poly(x, 6)", "x", {"loss": "max"}),
    "Poisson": ("counts", "spline(x)", "x", {"family": "poisson"}),
    "binomial": ("yes", "spline(x) + z", "x z", {"family": "binomial"}),
    "quantile": ("fanning", "spline(x)", "x", {"quantile": 0.8}),
    "random": ("shifted", "spline(x) + random(g)", "x g", {}),
    "low rank": ("product", "lowrank(x, z, w)", "x z w", {}),
    "kernel": ("plain", "kernel(x, z, width=4, penalty=1)", "x z", {}),
}


def fitted(model, data, options):
    fit = bf.fit(model, data, **options)
    return fit.coef if "kernel" in model or "random" in model else fit.stderr


def through_each(every, response, terms, inputs, options, folder):
    model, data = f"{response} ~ {terms}", {name: every[name] for name in [response, *inputs.split()]}
    csv, parquet, frame = folder / "rows.csv", folder / "rows.parquet", pd.DataFrame(data)
    pl.DataFrame(data).write_csv(csv, float_precision=8)
    pl.DataFrame(data).write_parquet(parquet)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "basisfit", "fit", csv, model, *flags]
    estimator = BasisRegressor(terms, **options)
    calls = [partial(fitted, model, source, options) for source in (data, frame, csv, parquet)]
    calls += [partial(estimator.fit, frame[inputs.split()], frame[response])]
    calls += [partial(subprocess.run, command, check=True, capture_output=True)]
    calls[0]()
    first, *others = map(best, calls)
    return [
        duration(first),
        *(f"+{duration(each - first)}" if each > 1.05 * first else "" for each in others),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--rows", type=float, nargs="+", default=[700, 300_000])
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    tables = [columns(int(n)) for n in arguments.rows]
    chosen = {
        name: fit for name, fit in FITS.items() if any(fnmatch.fnmatch(name, p) for p in arguments.patterns)
    }
    for name, (response, terms, inputs, options) in chosen.items():
        if arguments.growth:
            times = [best(partial(fitted, f"{response} ~ {terms}", table, options)) for table in tables]
            cells = [*map(duration, times), *(f"{more / less:.1f}" for less, more in pairwise(times))]
            print(f"| {name} | `{terms}` | {' | '.join(cells)} |", flush=True)
            continue
        for table in tables:
            with tempfile.TemporaryDirectory() as folder:
                cells = through_each(table, response, terms, inputs, options, Path(folder))
            print(f"| {name} | {len(table['x']):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
