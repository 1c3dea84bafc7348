"""loss="max", tol= and interpolants on the grid's axes. They refuse too many options to be axes themselves."""

import os
import random

import numpy as np
import pytest
from scipy.optimize import linprog

import basisfit as bf
from grid.axes import AXES, DATA, SIZES, SOURCES, Case

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

LINEAR = "line poly poly_chosen fourier spline_chosen spline_periodic spline_unpenalised factor custom atoms"
ALLOWED = {
    "basis": LINEAR.split(),
    "weights": ["unweighted", "weights", "sigma"],
    "loss": ["squared"],
    "noise": ["auto", "independent"],
    "constraint": ["free", "through"],
    "size": ["hundreds", "dozen"],
}


def drawn(count):
    rng = random.Random(seed := int(os.environ.get("BASISFIT_GRID_SEED", 0)))
    for _ in range(count + int(os.environ.get("BASISFIT_GRID_CASES", 0))):
        choice = {name: rng.choice(ALLOWED.get(name) or list(axis)) for name, axis in AXES.items()}
        if choice["form"] != "by_factor" or choice["basis"].startswith("spline"):
            yield Case(tuple(choice.values()), seed)


@pytest.mark.parametrize("case", list(drawn(24)), ids=str)
def test_the_largest_residual_is_the_least_and_meets_its_own_tolerance(case, tmp_path):
    case.options["loss"] = "max"
    fit, table, pins = case.fit(tmp_path), case.table(), {}
    weights = table["s"] ** -2 if "sigma" in case.options else table["w"] ** ("weights" in case.options)
    rows = {name: values[weights > 0] for name, values in table.items()}
    scales, residuals = np.sqrt(weights[weights > 0] / weights.max()), fit.residuals(rows) / case.y_unit
    # The programme seeks any move from our curve that would be better.
    columns = fit.matrix(rows)
    if case.choice["basis"] == "fourier":  # On tied x, a column may be nothing but rounding.
        columns[np.abs(columns) < 1e-14] = 0
    sizes = np.where(columns.any(axis=0), np.abs(columns).max(axis=0), 1)
    for point in case.options.get("through", []):
        pins = {
            "A_eq": np.pad(fit.matrix({k: [v] for k, v in point.items()}) / sizes, ((0, 0), (0, 1))),
            "b_eq": [0],
        }
    a, b, ones = columns / sizes * scales[:, None], residuals * scales, np.ones((len(scales), 1))
    sides, cost = np.block([[a, -ones], [-a, -ones]]), np.eye(len(sizes) + 1)[-1]
    least = linprog(cost, sides, np.append(b, -b), bounds=(-1e4, 1e4), **pins).fun
    assert np.abs(b).max() <= least * 1.001 + 1e-6
    assert fit.max_error / case.y_unit == pytest.approx(np.abs(residuals).max(), abs=1e-9)
    if not case.choice["basis"].endswith("chosen"):
        case.options["tol"] = 1.001 * fit.max_error + 1e-9 * case.y_unit
        assert case.fit(tmp_path).max_error <= case.options["tol"]


@pytest.mark.parametrize("model", ["y ~ interpolant(x)", "y ~ interpolant(x, z)"])
@pytest.mark.parametrize(("source", "data"), list(zip(SOURCES, [*DATA, *DATA], strict=False)))
def test_an_interpolant_meets_every_row_or_refuses_a_tie(source, data, model, tmp_path):
    choice = {name: next(iter(axis)) for name, axis in AXES.items()} | {"data": data}
    case = Case(tuple(choice.values()), 0)
    table = case.table()
    given = SOURCES[source](table, tmp_path), table["y"] if source == "arrays" else None
    if data == "tied_x" and "z" not in model:
        with pytest.raises(bf.BasisfitError, match="two values"):
            bf.fit(model, *given)
    else:
        fit = bf.fit(model, *given)
        assert fit.n == SIZES["hundreds"] and np.abs(fit.residuals(table)).max() <= 1e-10 * case.y_unit
