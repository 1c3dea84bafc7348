"""Each family with each value of the other axes is the optimum of a dense round of scoring.

BASISFIT_GRID_CASES and BASISFIT_GRID_SEED work as for test_grid.py.
"""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from grid.axes import AXES, FAMILIES, SLOW, UNWRITABLE, Case, pairs
from grid.reference import Reference
from grid.test_grid import SEED, bayesian, check_exports, check_formula, check_saved

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

#: A family has no other loss and no sigma, and needs more rows than least squares to tell a curve.
HELD = {"loss": ["squared"], "weights": ["unweighted", "weights"], "size": ["hundreds"], "data": ["ordinary"]}


@dataclass
class FamilyCase(Case):
    family: str

    def __post_init__(self):
        super().__post_init__()
        self.options |= FAMILIES[self.family][0]
        for point in self.options.get("through", []):
            point["y"] = 0.5

    def __str__(self):
        return f"{self.family}-{super().__str__()}"

    def table(self):
        table, (_, mean, _, draw) = super().table(), FAMILIES[self.family]
        return table | {
            "y": draw(np.random.default_rng(self.seed), mean((table["y"] - 1.4) / 3)).astype(float)
        }


def cases(count):
    """Each axis is dealt out in turn, so that the first few hold every value."""
    rng, axes = random.Random(SEED), [HELD.get(name, list(axis)) for name, axis in AXES.items()]
    orders = [rng.sample(axis, len(axis)) for axis in axes]
    for i in range(count):
        values = [order[i % len(order)] for order in orders]
        while pairs(tuple(values)) & (UNWRITABLE | SLOW) or (i >= len(axes[0]) and rng.random() < 0.9):
            axis = rng.randrange(1, len(axes))
            values[axis] = rng.choice(axes[axis])
        yield FamilyCase(tuple(values), SEED, list(FAMILIES)[(i + i // len(axes[0])) % len(FAMILIES)])


@pytest.mark.parametrize("case", list(cases(30 + int(os.environ.get("BASISFIT_GRID_CASES", 0)))), ids=str)
def test_case(case, tmp_path, monkeypatch):
    try:
        fit = default = case.fit(tmp_path)
    except bf.BasisfitError:
        if case.must_fit():
            raise
        return
    if fit.posterior().random is not None:
        # The dense round does not average over random effects. loop/test_random.py holds that against glmer.
        monkeypatch.setattr("basisfit.loop.reweighting.scoring.blur_of", lambda *_: None)
        fit = case.fit(tmp_path)
    reference, (_, mean, variance, _) = Reference(case, fit), FAMILIES[case.family]
    eta, rounding = reference.matrix @ fit.coef, 1e-13 * (abs(reference.matrix) @ abs(fit.coef)).max()
    assert_allclose(fit.predict(reference.rows), mean(eta), rtol=1e-8 + rounding, atol=1e-12)
    for point in case.options.get("through", []):
        assert fit.predict({name: [value] for name, value in point.items()}) == pytest.approx(0.5, rel=1e-6)

    means = mean(eta).clip(1e-12, np.inf if mean is np.exp else 1 - 1e-12)
    slopes = np.maximum((mean(eta + 1e-5) - mean(eta - 1e-5)) / 2e-5, 1e-12)
    reference.residuals = (reference.y - means) / slopes
    weights = slopes**2 / variance(means, fit.facts.options.get("theta"))
    moved, root = reference.newton(weights)
    if not (case.shape and case.choice["form"] == "times_spline"):  # There the fit holds more than the shape.
        assert moved <= (1e-3 if case.shape else 1e-4) + rounding, "not the optimum"
    plain = fit.noise == "independent" and not (case.shape or "select" in case.options or fit.facts.warnings)
    if plain and root is not None:
        expected, units = np.hypot.reduce(root, axis=1, initial=0), abs(reference.matrix).max(axis=0)
        found = bayesian(case, fit, tmp_path).stderr / np.sqrt(fit.dispersion)
        assert_allclose(found * units, expected * units, rtol=2e-3, atol=1e-6 * (expected * units).max())

    monkeypatch.undo()
    fit = default
    new = {name: values[:40] for name, values in reference.rows.items()}
    assert fit.summary()
    if not case.is_custom:
        if case.choice["basis"] != "atoms":
            check_formula(case, fit, new, 1e-4 + rounding)
        check_saved(fit, new, tmp_path)
        check_exports(case, fit, new, 1e-8 + rounding, tmp_path)
