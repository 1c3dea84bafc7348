"""Bands of joint models of a time and other inputs: python benchmarks/calibration_series.py [--runs N] [--seed S].

A run has 150 to 500 rows and 2 to 6 other inputs, and half have a trend. Those inputs are drawn afresh for each row,
or drift slowly. A cell has the share of the true curve that the 95% band covers, and of runs that found serial noise.
"""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter

import basisfit as bf

MODELS = "kernel(.)", "lowrank(.)", "kernel(others) + spline(t)", "kernel(others) + poly(t)"
SHAPES = (
    lambda x: 3 * x[0] - 2 * x[1],
    lambda x: 2 * np.exp(-4 * ((x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2)) + x[-1],
    lambda x: 3 / (1 + np.exp(-6 * (x[0] - x[1]))) + x[0] * x[-1],
)
#: The correlation of neighbouring rows: in the noise, and in the other inputs.
CASES = (0, 0), (0, 0.9), (0.7, 0), (0.95, 0), (0.95, 0.9)


def drift(rng, memory, *shape):
    shocks = rng.normal(size=(*shape[:-1], shape[-1] + 300))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks)[..., 300:]


def outcome(model, rng, run, of_noise, of_inputs):
    n, count = int(rng.integers(150, 501)), int(rng.integers(2, 7))
    t, x = np.arange(n) / n, 0.5 + 0.25 * drift(rng, of_inputs, count, n)
    others = {f"x{j}": column for j, column in enumerate(x)}
    curve = SHAPES[run % 3](x) + run % 2 * np.cos(5 * t + 1)
    rows = others | {"t": t, "y": curve + rng.uniform(0.2, 1) * drift(rng, of_noise, n)}
    fit = bf.fit("y ~ " + model.replace("others", ", ".join(others)), rows)
    lower, upper = fit.interval(rows, "mean")
    return np.mean((lower <= curve) & (curve <= upper)), "serial" in fit.noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    print("| Model |", " | ".join(f"Noise {a}, inputs {b}" for a, b in CASES), "|")
    print("|---" * (1 + len(CASES)) + "|")
    for model in MODELS:
        cells = []
        for case in CASES:
            runs = [(np.random.default_rng([arguments.seed, run]), run) for run in range(arguments.runs)]
            cells.append(
                "{:.0%}, {:.0%}".format(*np.mean([outcome(model, *run, *case) for run in runs], axis=0))
            )
        print(f"| `{model}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
