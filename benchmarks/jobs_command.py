"""The command from a cold start, beside a script that does the same."""

import atexit
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time

import numpy as np
import polars as pl
from job import Job, SelfTimed

SCRIPT = """
import sys
import pandas as pd
import statsmodels.formula.api as smf
fit = smf.ols("y ~ x + I(x**2) + I(x**3)", pd.read_csv(sys.argv[1])).fit()
print(fit.summary())
print(fit.params.tolist())
"""
PROBE = np.linspace(0, 10, 50)


def csv_file(rows):
    def make(scale):
        rng, n = np.random.default_rng(0), max(50, int(rows * scale))
        x = rng.uniform(0, 10, n)
        descriptor, path = tempfile.mkstemp(".csv")
        os.close(descriptor)
        atexit.register(os.remove, path)
        pl.DataFrame({"x": x, "y": np.sin(x / 2) + rng.normal(0, 0.1, n)}).write_csv(path, float_precision=6)
        return path

    return make


def process(command):
    """(seconds, peak megabytes, standard output)."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024, printed


def ours(path):
    command = [os.path.join(sysconfig.get_path("scripts"), "basisfit"), "fit", path, "y ~ poly(x, 3)"]

    def curve():
        return np.polyval(json.loads(process([*command, "--json"])[2])["coef"][::-1], PROBE)

    return SelfTimed(*process(command)[:2], curve)


def peer(path):
    *cost, printed = process([sys.executable, "-c", SCRIPT, path])
    return SelfTimed(*cost, lambda: np.polyval(json.loads(printed.splitlines()[-1])[::-1], PROBE))


JOBS = [
    Job(
        name,
        f"the command, cold, on a CSV of {size} rows",
        "pandas and statsmodels",
        target,
        csv_file(rows),
        ours,
        peer,
    )
    for name, size, rows, target in [("command", "50", 50, 3), ("command-large", "5e6", 5e6, 5)]
]
