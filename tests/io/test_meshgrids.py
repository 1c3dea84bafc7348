"""The arrays of a meshgrid as data."""

import numpy as np
import pytest

import basisfit as bf

A, B = np.arange(4.0), np.arange(3.0)
FORMS = {
    "tuple": np.meshgrid(A, B),
    "ij": list(np.meshgrid(A, B, indexing="ij")),
    "sparse": np.meshgrid(A, B, sparse=True),
    "mgrid": np.mgrid[0:4.0, 0:3.0],
    "named": dict(zip(["x1", "x2"], np.meshgrid(A, B), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_answers_have_the_shape_of_the_grid(form):
    mesh = FORMS[form]
    a, b = mesh.values() if form == "named" else mesh
    y = 1 + 2 * a - b**2
    fit = bf.fit("x1 + poly(x2, 2)", mesh, y, weights=1 + a + b)
    np.testing.assert_allclose(fit.coef, [1, 2, 0, -1], atol=1e-12)
    np.testing.assert_allclose(fit.predict(mesh), y, atol=1e-12, strict=True)
    np.testing.assert_allclose(fit.residuals(mesh, y), 0 * y, atol=1e-12, strict=True)
    np.testing.assert_allclose(fit.matrix(mesh) @ fit.coef, y.ravel(), atol=1e-12)
    assert fit.interval(mesh)[0].shape == fit.predict(mesh, stderr=True)[1].shape == y.shape


def test_a_masked_point_is_a_missing_row():
    a, b = FORMS["tuple"]
    assert bf.fit("x1 + x2", (a, b), np.ma.masked_equal(a + b, 5)).n == 11


def test_a_transposed_response_is_refused():
    with pytest.raises(bf.BasisfitError, match=r"shape \(4, 3\), but the meshgrid has shape \(3, 4\)"):
        bf.fit("x1 + x2", FORMS["tuple"], np.ones((4, 3)))
