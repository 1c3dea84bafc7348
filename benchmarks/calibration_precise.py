"""Bands of a tuned kernel on many precise rows: python benchmarks/calibration_precise.py [--runs N] [--seed S].

The noise is 0.002. A cell has the share of the true curve that the 95% band covers, and the error over the noise.
"""

import argparse

import numpy as np

import basisfit as bf

CURVES = {
    "Lorentzian": lambda x: 1 / (1 + (16 * x - 8) ** 2),
    "Gaussian on a slope": lambda x: np.exp(-((20 * x - 8) ** 2)) + x,
    "logarithm": lambda x: np.log(x + 0.1),
    "gamma density": lambda x: 30 * x**2 * np.exp(-7 * x),
    "beats": lambda x: np.sin(11 * x) * np.cos(2 * x),
    "softplus": lambda x: np.logaddexp(0, 14 * x - 6) / 8,
}
ROWS, NOISE, GRID = (800, 20_000), 2e-3, np.linspace(0.02, 0.98, 200)


def outcome(curve, rows, rng):
    fit = bf.fit("kernel(x)", x := rng.random(rows), curve(x) + rng.normal(0, NOISE, rows))
    (lower, upper), truth = fit.interval(GRID, "mean"), curve(GRID)
    error = np.sqrt(np.mean((fit.predict(GRID) - truth) ** 2))
    return np.mean((lower <= truth) & (truth <= upper)), error / NOISE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(
        "| Curve | " + " | ".join(f"{rows:,} rows" for rows in ROWS) + " |\n" + "|---" * (1 + len(ROWS)) + "|"
    )
    for k, (name, curve) in enumerate(CURVES.items()):
        rng = np.random.default_rng([arguments.seed, k])
        means = (np.mean([outcome(curve, n, rng) for _ in range(arguments.runs)], axis=0) for n in ROWS)
        print(f"| {name} | " + " | ".join(f"{a:.0%}, {b:.3f}" for a, b in means) + " |", flush=True)


if __name__ == "__main__":
    main()
