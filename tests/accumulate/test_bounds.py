"""No value sends a compiled loop out of bounds."""

import os
import subprocess
import sys

from support import ROOT

CODE = """
import numpy as np
from basisfit.accumulate.local.engine import local_engine
from basisfit.accumulate.separable.engine import separable_engine
from basisfit.data.batch import Batch
from support import learned

x = np.linspace(0, 1, 200)
odd = np.array([np.nan, np.inf, -np.inf, 1e308, -1e308, 2, -1, 5e-324, 0.5])
for model, make in [
    ("spline(x, k=40)", local_engine),
    ("spline(x, k=40, period=1)", local_engine),
    ("poly(x, 7)", separable_engine),
    ("poly(x, 4) + fourier(x, 2, period=0.3)", separable_engine),
]:
    design = learned(f"y ~ {model}", {"x": x, "y": x})[1].design
    engine, batch = make(design), Batch({"x": odd}, len(odd), odd)
    with np.errstate(all="ignore"):
        engine.sums(batch, 0.0)
        engine.project(batch, odd)
        values = engine.curve(np.ones(design.size))(batch)
    assert np.isnan(values[0]) and np.isfinite(values[-1])
"""


def test_values_that_the_survey_never_saw():
    """In a process of its own, since the fault would be a crash."""
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    subprocess.run([sys.executable, "-c", CODE], env=os.environ | {"PYTHONPATH": path}, check=True)
