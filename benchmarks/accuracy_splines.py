"""Test error beside mgcv on public data: python benchmarks/accuracy_splines.py FOLDER [NAME ...].

Rows that lack a used value are dropped, and every fifth of the rest, from the third, is held out. Our time includes
the standard errors.
"""

import sys
import time
import warnings
from pathlib import Path

import mgcv
import numpy as np
import polars as pl

import basisfit as bf

CONCRETE = "cement blast_furnace_slag fly_ash water superplasticizer coarse_aggregate fine_aggregate age"
HOUSES = "median_income housing_median_age total_rooms population"
FLIGHTS = "distance sched_dep_time month dep_delay"


def each(function, columns):
    return " + ".join(f"{function}({column})" for column in columns.split())


#: File, our model, and mgcv's call.
CASES = [
    ("mcycle.csv", "accel ~ spline(times)", "gam(accel ~ s(times, k = 20), {})"),
    (
        "airquality.csv",
        f"Ozone ~ {each('spline', 'Solar.R Wind Temp')}",
        f"gam(Ozone ~ {each('s', 'Solar.R Wind Temp')}, {{}})",
    ),
    ("wage.csv", "wage ~ spline(age) + year + education", "gam(wage ~ s(age) + year + education, {})"),
    ("volcano.csv", "z ~ spline(x) * spline(y)", "bam(z ~ te(x, y, k = 20), {})"),
    (
        "concrete.csv",
        f"compressive_strength ~ {each('spline', CONCRETE)}",
        f"gam(compressive_strength ~ {each('s', CONCRETE)}, {{}})",
    ),
    (
        "california_housing.csv.gz",
        f"log(median_house_value) ~ spline(longitude) * spline(latitude) + {each('spline', HOUSES)}",
        f"bam(log(median_house_value) ~ te(longitude, latitude, k = 20) + {each('s', HOUSES)}, {{}})",
    ),
    (
        "nyc_flights.csv.gz",
        f"air_time ~ {each('spline', FLIGHTS)} + carrier + origin",
        f"bam(air_time ~ {each('s', FLIGHTS)} + carrier + origin, {{}})",
    ),
]


def main(folder, *names):
    warnings.filterwarnings("ignore", "predicting beyond the data")
    print(
        "| Data | mgcv's RMSE | Ours | Change | Our coefficients | mgcv's time | Ours |\n" + "|---" * 7 + "|"
    )
    for file, model, call in CASES:
        if names and file.split(".")[0] not in names:
            continue
        frame = pl.read_csv(Path(folder) / file)
        used = [name for name in frame.columns if name in model.replace("(", " ").replace(")", " ").split()]
        frame = frame.select(used).drop_nulls()
        held = np.arange(len(frame)) % 5 == 2
        train, test = frame.filter(~held), frame.filter(held)

        bf.fit(model, train).stderr  # noqa: B018
        start = time.perf_counter()
        count = len((fit := bf.fit(model, train)).stderr)
        seconds = time.perf_counter() - start
        residuals = fit.residuals(test)
        method = "REML" if call.startswith("gam") else "fREML"
        peer = mgcv.run(call.format(f'data = train, method = "{method}"'), train, test)
        ours, theirs = (
            np.sqrt(np.mean(r**2)) for r in (residuals, residuals + fit.predict(test) - peer.curve())
        )
        print(
            f"| {file.split('.')[0]} | {theirs:.4g} | {ours:.4g} | {ours / theirs - 1:+.1%} | {count} "
            f"| {peer.seconds:.2g} s | {seconds:.2g} s |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
