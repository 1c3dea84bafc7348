"""Tables that a model fits exactly, or but for a few rows, give a whole fit and none of NumPy's warnings."""

import numpy as np
import pytest

import basisfit as bf

T = np.geomspace(1, 1e4, 20)
TABLE = {"t": T, "z": np.cos(np.arange(20.0))}


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("segments(t)", {}),
        ("decay(t)", {"loss": "tukey", "sigma_x": 0.1}),
        ("lowrank(t, z)", {"loss": "huber"}),
        ("lowrank(t, z)", {"loss": "tukey"}),
    ],
)
@pytest.mark.parametrize("level", [0, 30])
def test_a_constant_with_at_most_one_wild_row(model, options, level):
    y = np.full(20, float(level))
    y[10] += 4 * (model.startswith("lowrank") and options["loss"] == "tukey")
    fit = bf.fit(f"y ~ {model}", TABLE | {"y": y}, **options)
    fit.check(), fit.interval(TABLE, simultaneous=True)
    assert fit.predict(TABLE) == pytest.approx(level, abs=1e-9)
