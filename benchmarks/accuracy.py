"""Correct digits on NIST's problems, and the calibration of bands and tests: python benchmarks/accuracy.py FOLDER.

FOLDER holds NIST's linear sets as CSV files, with certified.json and float64_limits.json.
"""

import json
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import basisfit as bf


def digits(values, certified):
    """The fewest correct digits, from 0 to 15. Where the certified value is 0, the error is absolute."""
    pairs = zip(values, map(Decimal, certified), strict=True)
    error = max(abs(Decimal(value) - exact) / (abs(exact) or 1) for value, exact in pairs)
    return f"{abs(np.log10(np.clip(float(error), 1e-15, 1))):.1f}"


def nist(folder):
    certified, limits = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("certified", "float64_limits")
    )
    print(
        "| Set | Coefficients | Limit | Standard errors | Limit | `np.polyfit` | statsmodels | scikit-learn |"
    )
    print("|---" * 8 + "|")
    for name, known in certified.items():
        if name == "ENSO":
            continue
        frame, limit = (
            pl.read_csv(folder / f"{name}.csv", infer_schema=False).cast(float),
            limits[name]["float64_inputs"],
        )
        terms = "." if name == "Longley" else f"poly(x, {known['degree']})"
        fit = bf.fit(f"y ~ {terms}" + ("" if known["intercept"] else " - 1"), frame)
        matrix, y, coef = bf.design_matrix(fit.formula, frame).matrix, frame["y"].to_numpy(), known["coef"]
        learnt = LinearRegression(fit_intercept=known["intercept"]).fit(matrix[:, known["intercept"] :], y)
        polynomial = known["intercept"] and name != "Longley"
        cells = [
            digits(fit.coef, coef),
            f"{limit['coef']:.1f}",
            digits(fit.stderr, known["se"]),
            f"{limit['se']:.1f}",
            digits(np.polyfit(frame["x"], y, known["degree"])[::-1], coef) if polynomial else "",
            digits(sm.OLS(y, matrix).fit().params, coef),
            digits([learnt.intercept_, *learnt.coef_][not known["intercept"] :], coef),
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def calibration(runs=1000):
    print("\n| Rows | Coverage of the 95% band | Runs with p < 0.05 for the idle term |\n|---|---|---|")
    rng = np.random.default_rng(1)
    for n in (100, 1000):
        covered, alarms = [], []
        for _ in range(runs):
            table = {"a": rng.uniform(size=n), "idle": rng.uniform(size=n)}
            truth = np.sin(7 * table["a"])
            fit = bf.fit("y ~ spline(a) + spline(idle)", table | {"y": truth + rng.normal(0, 0.4, n)})
            lower, upper = fit.interval(table)
            covered.append(np.mean((lower < truth) & (truth < upper)))
            alarms.append(fit.terms[1].pvalue < 0.05)
        print(f"| {n:,} | {np.mean(covered):.1%} | {np.mean(alarms):.1%} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    nist(Path(sys.argv[1]))
    calibration()
