"""Learned atoms as a basis, against SciPy's spline through them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import basisfit as bf
from basis.contract import Contract
from result.samples import FOLDER

RNG = np.random.default_rng(0)
X = RNG.permutation(np.geomspace(1, 4, 40))
CURVES = np.sin(np.outer(X, RNG.uniform(1, 4, 80)) + RNG.uniform(0, 6, 80))
BASIS = bf.learn_basis(X, CURVES, 6)
THROUGH = CubicSpline(np.sort(X), BASIS.atoms[np.argsort(X)])


class TestAtoms(Contract):
    model = BASIS.term("a")


@pytest.mark.parametrize("rows", [50, 100_000])
def test_it_is_least_squares_on_the_spline_through_the_atoms(rows, tmp_path):
    rng = np.random.default_rng(1)
    x, z = np.append([1, 4], rng.uniform(1, 4, rows - 2)), rng.normal(size=rows)
    y = np.sin(3 * x) + z + rng.normal(0, 0.1, rows)
    matrix = np.column_stack([THROUGH(x), z])
    coef, (rss,), *_ = np.linalg.lstsq(matrix, y)
    bf.fit(BASIS.term("x") + "z" - 1, {"x": x, "z": z}, y).save(tmp_path / "a")
    fit, new = bf.load(tmp_path / "a"), {"x": x[:9], "z": z[:9]}
    assert_allclose(fit.coef, coef, atol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv(matrix.T @ matrix) * rss / (rows - 7), atol=1e-10)
    assert_allclose(fit.derivative(new, "x"), THROUGH(x[:9], 1) @ coef[:-1], atol=1e-8)
    names = {}
    exec(fit.export("python"), names)
    assert_allclose(names["predict"](**new), matrix[:9] @ coef, atol=1e-9)


def test_calculus_and_pictures(tmp_path):
    fit = bf.fit(BASIS.term("x") - 1, X, CURVES[:, 0] + np.random.default_rng(2).normal(0, 0.05, 40))
    assert fit.integral(1.2, 3.7) == pytest.approx(THROUGH.integrate(1.2, 3.7) @ fit.coef)
    assert_allclose(THROUGH([x for x, *_ in fit.inverse(0.2)]) @ fit.coef, 0.2)
    lines = fit.plot(kind="basis").axes[1].lines
    assert_allclose(sum(line.get_ydata() for line in lines[1:7]), lines[-1].get_ydata(), atol=1e-9)
    fit.report(tmp_path / "a.html")
    assert "atoms(x, 6)" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_few_points_hold_back_the_small_atoms():
    basis, few = bf.learn_basis(X, CURVES, 12), np.linspace(1, 4, 9)
    y = np.sin(2.5 * few) + np.random.default_rng(3).normal(0, 0.03, 9)
    fit = bf.fit(basis.term("x") - 1, few, y)
    assert abs(fit.predict(X) - np.sin(2.5 * X)).max() < 0.1
    matrix = bf.design_matrix(basis.term("x") - 1, few).matrix
    penalty = fit.terms[0].penalty * np.diag((basis.spreads[0] / basis.spreads) ** 2)
    assert_allclose(fit.coef, np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ y), atol=1e-7)


def test_selection_finds_the_atoms_of_a_sparse_curve():
    rng = np.random.default_rng(4)
    basis = bf.learn_basis(None, rng.normal(size=(40, 60)), 60, 1)
    y = basis.atoms[:, [7, 31]] @ [2, -1] + rng.normal(0, 0.01, 40)
    fit = bf.fit(basis.term("x") - 1, basis.x[:30], y[:30], select="forward")
    assert np.flatnonzero(fit.coef).tolist() == [7, 31]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/waves.basis")), ids=lambda path: path.parent.name)
def test_saved_samples_open(path):
    basis = bf.load(path)
    left = np.linalg.svd(np.sin(np.outer(basis.x, [2, 3, 4, 5])))[0]
    assert_allclose(abs(basis.atoms), abs(left[:, :3]), atol=1e-12)
