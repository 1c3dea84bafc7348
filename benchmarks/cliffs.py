"""The slowest default fits of small, awkward tables: python benchmarks/cliffs.py [PATTERN ...] [--seed S] [--rows N].

Every model meets every table. Each fit that takes `--over` two seconds, with its standard errors and its summary, is
printed with its processor time.
"""

import argparse
import fnmatch
import time
import warnings

import numpy as np
from scipy.signal import lfilter

import basisfit as bf

CURVES = {
    "smooth": lambda u, rng: np.sin(5 * u) + rng.normal(0, 0.2, len(u)),
    "exact": lambda u, rng: np.exp(-3 * u),
    "noise": lambda u, rng: rng.normal(size=len(u)),
    "steps": lambda u, rng: np.floor(7 * u) % 3,
    "walk": lambda u, rng: np.cumsum(rng.normal(size=len(u))),
    "spikes": lambda u, rng: u + rng.standard_cauchy(len(u)) / 20,
    "chirp": lambda u, rng: np.sin(150 * u**2) + rng.normal(0, 0.05, len(u)),
    "peaks": lambda u, rng: rng.poisson(5 + 900 * np.exp(-(((u * 9) % 1 - 0.5) ** 2) / 0.004)) * 1.0,
    "series": lambda u, rng: np.sin(5 * u) + lfilter([0.15], [1, -0.95], rng.normal(size=len(u))),
}
#: Each has the number of inputs that its table holds, and any options.
MODELS = {
    "poly(x0)": (1, {}),
    "spline(x0)": (1, {}),
    "spline(x0), Huber": (1, {"loss": "huber"}),
    "spline(x0), Tukey": (1, {"loss": "tukey"}),
    'spline(x0, shape="increasing")': (1, {}),
    'spline(x0) + fourier(x0, period="auto")': (1, {}),
    "kernel(x0)": (1, {}),
    "g * spline(x0)": (1, {}),
    "spline(x0) + random(g)": (1, {}),
    "spline(x0), 0.9": (1, {"quantile": 0.9}),
    "decay(x0)": (1, {}),
    "peaks(x0)": (1, {}),
    "peaks(x0), Tukey": (1, {"loss": "tukey"}),
    "segments(x0)": (1, {}),
    "segments(x0), Huber": (1, {"loss": "huber"}),
    "rational(x0)": (1, {}),
    "spline(x0) * spline(x1)": (2, {}),
    "spline(x0) * spline(x1) * spline(x2)": (3, {}),
    **{" * ".join(f"spline(x{j})" for j in range(count)): (count, {}) for count in (4, 5, 6)},
    "poly(.)": (8, {}),
    "spline(.)": (12, {}),
    "spline(.), wide": (95, {}),
    "kernel(.)": (12, {}),
    "kernel(.), wide": (95, {}),
    "lowrank(.)": (12, {}),
    "lowrank(.), wide": (95, {}),
}


def table(rng, curve, inputs, grouped, fewest=300):
    """Only the first input counts, but in a series the next two do as well."""
    n = int(rng.integers(fewest, 1000))
    u = np.arange(n) / n
    columns = {"x0": u} | {f"x{j}": rng.gamma(3, size=n) for j in range(1, inputs)}
    columns |= {"g": rng.choice(list("abcde"), n)} if grouped else {}
    others = np.sin(columns["x1"]) * (columns["x2"] > 2) if curve is CURVES["series"] and inputs > 2 else 0
    return columns | {"y": curve(u, rng) + others}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=300, help="the fewest that a table has")
    parser.add_argument("--over", type=float, default=2.0)
    arguments, count, slow = parser.parse_args(), 0, 0
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    for label, (inputs, options) in MODELS.items():
        model = label.rsplit("), ", 1)[0] + ")" if "), " in label else label
        for k, (name, curve) in enumerate(CURVES.items()):
            if not any(fnmatch.fnmatch(f"{label} {name}", each) for each in arguments.patterns):
                continue
            rng, grouped = np.random.default_rng([arguments.seed, k]), "g *" in model or "(g)" in model
            rows = table(rng, curve, inputs, grouped, arguments.rows)
            start, busy, outcome = time.perf_counter(), time.process_time(), ""
            try:
                fit = bf.fit(f"y ~ {model}", rows, **options)
                outcome = f"{len(fit.stderr)} coefficients"
                fit.summary()
            except bf.BasisfitError:
                outcome = "refused"
            seconds, busy, count = time.perf_counter() - start, time.process_time() - busy, count + 1
            if seconds > arguments.over:
                slow += 1
                print(
                    f"| `{label}` | {name}, {len(rows['y'])} rows | {seconds:.1f} s | {busy:.1f} s | {outcome} |",
                    flush=True,
                )
    print(f"{slow} of {count} fits took over {arguments.over:g} s.")


if __name__ == "__main__":
    main()
