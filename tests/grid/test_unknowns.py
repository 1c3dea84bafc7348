"""Terms with unknown parameters on the grid's other axes. The dense reference has no columns for them."""

import os
import random
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from grid.axes import AXES, FORMS, PARAMETRIC, Case
from grid.reference import ROBUST_WEIGHTS
from grid.test_grid import check_exports, check_saved

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

ALLOWED = {
    "basis": ["line"],
    "weights": ["unweighted", "weights", "sigma"],
    "form": [name for name in FORMS if name != "by_factor"],
    "constraint": ["free", "free", "through", "select", "ridge"],
    "size": ["hundreds", "hundreds", "dozen", "three"],
}
#: The slope of the logarithm of a term's function along each parameter, up to a factor, from `fit.params`.
LOG_SLOPES = {
    "amplitude1": lambda x, p: [x - x.min()],
    "height1": lambda x, p: [x - p["center1"], (x - p["center1"]) ** 2],
    "rise1": lambda x, p: (
        np.outer([1, 1], 1 - np.tanh(p["rate1"] * (x - p["midpoint1"]) / 2)) * [x**0, x - p["midpoint1"]]
    ),
}


class Parametric(Case):
    term = ""

    def model(self):
        return FORMS[self.choice["form"]][0].format(self.term)

    def table(self):
        table = super().table()
        added = PARAMETRIC[self.term](table["x"] / self.x_unit) * (self.choice["data"] != "constant_y")
        return table | {"y": table["y"] + added * self.y_unit}


def drawn(count):
    rng = random.Random(seed := int(os.environ.get("BASISFIT_GRID_SEED", 0)))
    for i in range(count + int(os.environ.get("BASISFIT_GRID_CASES", 0))):
        case = Parametric(
            tuple(rng.choice(ALLOWED.get(name) or list(axis)) for name, axis in AXES.items()), seed
        )
        case.term = list(PARAMETRIC)[i % len(PARAMETRIC)]
        yield pytest.param(case, id=f"{case.term}-{case}")


@pytest.mark.parametrize("case", list(drawn(10)))
def test_a_fit_is_at_an_optimum_and_agrees_with_itself(case, tmp_path):
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.filterwarnings("always", category=UserWarning)
            fit = case.fit(tmp_path)
    except bf.BasisfitError:
        assert not case.must_fit()
        return
    table = case.table()
    weights = table["s"] ** -2 if "sigma" in case.options else table["w"] ** ("weights" in case.options)
    rows, roots = {name: values[weights > 0] for name, values in table.items()}, np.sqrt(weights[weights > 0])
    parts, curve = fit.matrix(rows) * fit.coef, fit.predict(rows)
    tolerance = 1e-8 * max(abs(rows["y"]).max(), case.y_unit) + 1e-12 * abs(parts).max()
    assert_allclose(parts.sum(axis=1), curve, rtol=0, atol=tolerance)
    assert fit.summary()
    check_saved(fit, rows, tmp_path)
    check_exports(case, fit, rows, tolerance, tmp_path)
    for point in case.options.get("through", []):
        assert abs(fit.predict({name: [value] for name, value in point.items()})[0] - point["y"]) <= tolerance

    if said or not case.must_fit() or case.options.keys() & {"through", "ridge"}:
        return
    residuals = (rows["y"] - curve) * roots
    pulls = residuals * ROBUST_WEIGHTS[case.options.get("loss", "squared")](residuals / fit.residual_sd)
    values = {name: value for name, (value, _) in fit.params.items()}
    for name in LOG_SLOPES.keys() & values.keys():
        own = parts[:, [name in each for each in fit.names]].sum(axis=1) * roots
        slopes = LOG_SLOPES[name](rows["x"], values)
        for tangent in own * np.array(slopes):
            assert abs(tangent @ pulls) <= 0.02 * np.linalg.norm(tangent) * fit.residual_sd
