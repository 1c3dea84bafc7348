"""Every combination of options gives a refusal, or a fit that agrees with a dense reference and with itself.

By default a slice runs that holds every pair of values in axes.py. BASISFIT_GRID_CASES=500 adds that many
random cases, and BASISFIT_GRID_SEED=1 draws other cases and data.
"""

import ctypes
import inspect
import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from grid.axes import covering_cases, random_cases
from grid.reference import ROBUST_WEIGHTS, Reference

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

SEED = int(os.environ.get("BASISFIT_GRID_SEED", 0))
CASES = [*covering_cases(SEED), *random_cases(SEED, int(os.environ.get("BASISFIT_GRID_CASES", 0)))]
#: Compiling takes a while, so few cases do it.
IN_C = {str(case) for case in CASES[::12]}
REFUSED = {}


def fit_or_refusal(case, folder):
    try:
        fit = case.fit(folder)
    except bf.BasisfitError:
        if case.must_fit():
            raise
        fit = None
    REFUSED[str(case)] = fit is None
    return fit


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case, tmp_path):
    if (fit := fit_or_refusal(case, tmp_path)) is None:
        return
    reference = Reference(case, fit)
    size = max(abs(reference.y).max(), case.y_unit)
    # Textbook coefficients can cancel, and then every sum of them carries this much rounding.
    rounding = 1e-13 * (abs(reference.matrix) @ abs(fit.coef)).max()
    check_coefficients(case, fit, reference, 1e-8 * size + rounding)
    # With errors in x, a fit stops within a few hundredths of a standard error. The noise is about 0.2.
    slack = rounding + ("sigma_x" in case.options) * 0.03 * 0.2 * case.y_unit / np.sqrt(fit.n)
    check_optimum(case, fit, reference, size, slack, tmp_path)
    check_delta_method(fit, reference)
    new = {name: values[:40] for name, values in reference.rows.items()}
    assert fit.summary()
    if not case.is_custom:  # It has no text, so it cannot be refitted, saved or exported.
        if case.choice["basis"] != "atoms":  # Its text does not hold the atoms.
            check_formula(case, fit, new, 1e-5 * size + slack)
        check_saved(fit, new, tmp_path)
        check_exports(case, fit, new, 1e-9 * size + rounding, tmp_path)


def test_few_cases_are_refused(tmp_path):
    for case in CASES:
        if str(case) not in REFUSED:
            fit_or_refusal(case, tmp_path)
    assert sum(REFUSED.values()) < 0.2 * len(REFUSED)
    assert sum(case.must_fit() for case in CASES) > 0.3 * len(CASES)


def check_coefficients(case, fit, reference, tolerance):
    """They give the curve, and it meets the constraints."""
    assert fit.n == len(reference.y)
    assert np.isfinite(reference.residuals).all()
    assert_allclose(reference.matrix @ fit.coef, reference.y - reference.residuals, rtol=0, atol=tolerance)
    for point in case.options.get("through", []):
        assert abs(fit.predict({name: [value] for name, value in point.items()})[0] - point["y"]) <= tolerance
    if case.shape:
        assert (reference.shape_rows() @ fit.coef).min() >= -100 * tolerance


def check_optimum(case, fit, reference, size, rounding, folder):
    loss, weighted = case.options.get("loss", "squared"), reference.residuals * reference.root_weights
    is_exact = reference.scale() < (1e-7 * size + rounding) * reference.root_weights.max()
    if "quantile" in case.options:
        if not (is_exact or case.shape):  # The tests of quantiles hold shapes against a linear programme.
            assert reference.imbalance(1e-7 * size + rounding) < 1e-4, "not the optimum"
        return
    scale = 1.0
    if loss != "squared":
        if is_exact or fit.n - fit.edf < fit.n / 50:  # With no scale but rounding, the loss is not defined.
            return
        scale = fit.facts.options["scale"]
        # How many coefficients are free depends on the penalties and constraints. It matters among few rows.
        counts = range(len(fit.coef) + 1) if fit.n < max(20, 2 * fit.edf) else [0]
        gap = abs(case.point["y"] - reference.y).max() * ("through" in case.options)
        floor = gap * reference.root_weights.max() * (np.ptp(reference.y) < gap / 50)
        scales = [max(reference.scale(free), floor) for free in counts]
        share = 1e-2 if "sigma_x" in case.options else 1e-3
        assert any(scale == pytest.approx(each, rel=share, abs=0) for each in scales)
    moved, root = reference.newton(ROBUST_WEIGHTS[loss](weighted / scale))
    if not (case.shape and case.choice["form"] == "times_spline"):  # There the fit holds more than the shape.
        assert moved <= (1e-3 if case.shape else 1e-5) * size + rounding, "not the optimum"
    if (
        loss == "squared"
        and fit.noise == "independent"
        and root is not None
        and not case.shape
        and not is_exact
    ):
        check_standard_errors(case, bayesian(case, fit, folder), reference, root)


def bayesian(case, fit, folder):
    """The same fit with its splines' smoothness taken as known. loop/test_roughness.py tests what that leaves out."""
    if "spline" not in fit.formula or np.ndim(fit.posterior().inflation) == 0:
        return fit
    with mock.patch("basisfit.loop.roughness.chosen_smooths", return_value=[]):
        again = case.fit(folder)
        again.posterior()
    assert_array_equal(again.coef, fit.coef)
    return again


def check_delta_method(fit, reference):
    posterior, rows = fit.posterior(), reference.fitted_rows
    if not (posterior.searched or posterior.gaps) and posterior.coef_root.shape == posterior.root.shape:
        expected = np.hypot.reduce(reference.matrix @ posterior.coef_root, axis=1, initial=0)
        rounding = 1e-12 * (abs(reference.matrix) @ fit.stderr).max()
        if np.isfinite(expected).all() and posterior.levels is None and np.ndim(posterior.inflation):
            found = fit.predict(rows, stderr=True)[1]
            expected *= posterior.variance**0.5
            if (
                reference.case.choice["basis"] == "poly_chosen"
            ):  # The choice widens the band alone, by one factor.
                expected *= max(1, found.sum() / (expected.sum() or 1))
            assert_allclose(found, expected, rtol=1e-5, atol=rounding)


def check_standard_errors(case, fit, reference, root):
    """σ² (ΦᵀWΦ + S)⁻¹ within the constraints, where σ² is known or is RSS / (n − edf)."""
    weighted = reference.whitened(reference.matrix)
    edf = root.shape[1] if reference.searched else np.sum((weighted @ root) ** 2)
    edf += abs(reference.period_end())  # It is held there, but was searched for all the same.
    if reference.searched and reference.penalties()[0].any():  # The manual does not define this.
        return
    if "sigma" in case.options:
        noise = 1.0
    elif fit.n - edf > 1:
        noise = np.linalg.norm(reference.residuals * reference.root_weights) / np.sqrt(fit.n - edf)
        assert fit.residual_sd == pytest.approx(noise, rel=1e-3, abs=0)
    else:
        return
    expected, units = np.hypot.reduce(noise * root, axis=1, initial=0), abs(reference.matrix).max(axis=0)
    share = 0.05 if "kernel" in fit.formula and fit.n > 10_000 else 1e-3  # There they come from a sample.
    stderr = fit.stderr
    if "select" in case.options:  # The doubt about the choice comes on top, in further columns.
        posterior = fit.posterior()
        stderr = noise * np.hypot.reduce(posterior.coef_root[:, : posterior.root.shape[1]], axis=1, initial=0)
        assert (fit.stderr >= stderr * (1 - 1e-3)).all()
    if "sigma_x" in case.options:  # The errors in x pass for spread here, and the fit allows for that.
        assert (stderr * units >= 0.97 * expected * units - 1e-6 * (expected * units).max()).all()
        if not case.must_fit() or case.choice["data"] == "tied_x":  # There they are much of the spread.
            return
        share = 0.1
    assert_allclose(stderr * units, expected * units, rtol=share, atol=1e-6 * (expected * units).max())


def check_formula(case, fit, new, tolerance):
    """From a dict, so that this also compares the sources."""
    chosen = {
        name: fit.facts.options[name]
        for name, value in case.options.items()
        if isinstance(value, str) and value == "auto" and name in fit.facts.options
    }
    again = bf.fit(fit.formula, case.table(), **(case.options | chosen))
    assert_allclose(again.predict(new), fit.predict(new), rtol=0, atol=tolerance)


def check_saved(fit, new, folder):
    fit.save(folder / "curve.fit")
    again = bf.load(folder / "curve.fit")
    assert (again.formula, again.names) == (fit.formula, fit.names)
    assert_array_equal([again.coef, again.stderr], [fit.coef, fit.stderr])
    assert_array_equal([again.predict(new), *again.interval(new)], [fit.predict(new), *fit.interval(new)])


def check_exports(case, fit, new, tolerance, folder):
    namespace = {}
    exec(fit.export("python"), namespace)
    columns = [new[name] for name in inspect.signature(namespace["predict"]).parameters]
    assert_allclose(namespace["predict"](*columns), fit.predict(new), rtol=0, atol=tolerance)
    if str(case) in IN_C and shutil.which("cc"):
        assert_allclose(in_c(fit.export("c"), new, folder), fit.predict(new), rtol=0, atol=tolerance)


def in_c(source, new, folder):
    (folder / "curve.c").write_text(source, encoding="utf-8")
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", "curve.c", "-o", "curve.so", "-lm"], cwd=folder, check=True
    )
    function = ctypes.CDLL(str(folder / "curve.so")).predict
    function.restype = ctypes.c_double
    names = re.findall(r"\b[xzgh]\b", re.search(r"double predict\((.*)\)", source)[1])
    rows = [[new[name][i] for name in names] for i in range(len(new["x"]))]
    return [
        function(*(v.encode() if isinstance(v, str) else ctypes.c_double(v) for v in row)) for row in rows
    ]
