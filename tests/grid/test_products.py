"""Low-rank terms on the grid's other axes. Their curves are searched for, so the dense reference has no columns."""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from grid.axes import AXES, FORMS, LOW_RANK, UNWRITABLE, Case, pairs
from grid.test_grid import check_exports, check_saved

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

ALLOWED = {
    "basis": ["line"],
    "form": ["alone", "no_intercept", "sum", "plus_spline"],
    "constraint": ["free", "free", "select", "ridge", "ridge_chosen"],
    "size": ["hundreds", "hundreds", "hundreds", "dozen", "three"],
}


class Multiplied(Case):
    term = ""

    def model(self):
        return FORMS[self.choice["form"]][0].format(self.term)

    def must_fit(self):
        return super().must_fit() and "select" not in self.options


def writable_values(rng):
    while True:
        values = tuple(rng.choice(ALLOWED.get(name) or list(axis)) for name, axis in AXES.items())
        if not pairs(values) & UNWRITABLE:
            return values


def drawn(count):
    rng = random.Random(seed := int(os.environ.get("BASISFIT_GRID_SEED", 0)))
    for i in range(count + int(os.environ.get("BASISFIT_GRID_CASES", 0))):
        case = Multiplied(writable_values(rng), seed)
        case.term = LOW_RANK[i % len(LOW_RANK)]
        yield pytest.param(case, id=f"{case.term}-{case}")


@pytest.mark.parametrize("case", list(drawn(8)))
def test_a_fit_follows_the_rows_and_agrees_with_itself(case, tmp_path):
    try:
        fit = case.fit(tmp_path)
    except bf.BasisfitError:
        assert not case.must_fit()
        return
    table = case.table()
    rows = {
        name: values[(table["w"] > 0) | ("weights" not in case.options)] for name, values in table.items()
    }
    parts, curve = fit.matrix(rows) * fit.coef, fit.predict(rows)
    tolerance = 1e-8 * max(abs(rows["y"]).max(), case.y_unit) + 1e-12 * abs(parts).max()
    assert_allclose(parts.sum(axis=1), curve, rtol=0, atol=tolerance)
    assert fit.summary()
    check_saved(fit, rows, tmp_path)
    check_exports(case, fit, rows, tolerance, tmp_path)
    if (
        case.must_fit() and case.options.get("ridge") != 2
    ):  # The median size of y about its mean is 1, and of the noise 0.13.
        assert np.median(abs(rows["y"] - curve)) < 0.5 * case.y_unit
