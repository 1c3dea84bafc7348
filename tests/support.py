"""What many tests share: public data, independent solutions, and a design learned from text."""

from pathlib import Path

import mpmath
import numpy as np
import pytest

from basisfit.fitting.request import request
from basisfit.loop.job import Options
from basisfit.model.learning import learn

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"

#: The two small tables that many cases use.
P = {"x": [40, 50, 60, 70, 80, 90], "y": [216, 399, 496, 507, 432, 271]}
D = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}

#: For a test whose sigma is not the size of its noise.
any_sigma = pytest.mark.filterwarnings("ignore:.*χ² is:basisfit.BasisfitWarning")


def public(name):
    """The path of a public data file. The test is skipped where that is absent."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not here")
    return DATA / name


def learned(model, data, careful=False, **options):
    """(job, learned design) for a model, without fitting it."""
    job = request(model, data, **options).surveyed(Options())
    return job, learn(job.formula, job.survey, careful)


def exact_fit(columns, y, weights=None, digits=120):
    """(coefficients, standard errors, fitted values) from the normal equations in mpmath.

    `columns` is a list of lists of mpmath numbers.
    """
    with mpmath.workdps(digits):
        w = [mpmath.mpf(1)] * len(y) if weights is None else [mpmath.mpf(float(v)) for v in weights]
        y = [mpmath.mpf(float(v)) for v in y]
        scales = [max(map(abs, column)) for column in columns]
        scaled = [[v / scale for v in column] for column, scale in zip(columns, scales, strict=True)]
        weighted = [[a * b for a, b in zip(column, w, strict=True)] for column in scaled]
        inverse = mpmath.matrix([[mpmath.fdot(a, b) for b in scaled] for a in weighted]) ** -1
        coef = inverse * mpmath.matrix([mpmath.fdot(a, y) for a in weighted])
        fitted = [mpmath.fdot(row, coef) for row in zip(*scaled, strict=True)]
        rss = mpmath.fsum(c * (a - b) ** 2 for a, b, c in zip(y, fitted, w, strict=True))
        variance = rss / max(len(y) - len(columns), 1)
        return (
            np.array([float(c / scale) for c, scale in zip(coef, scales, strict=True)]),
            np.array(
                [float(mpmath.sqrt(variance * inverse[j, j]) / scale) for j, scale in enumerate(scales)]
            ),
            np.array([float(v) for v in fitted]),
        )


def exact_powers(x, powers, digits=120):
    with mpmath.workdps(digits):
        return [[mpmath.mpf(float(v)) ** power for v in x] for power in powers]
