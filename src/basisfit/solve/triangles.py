"""Cholesky factors of large matrices, in place and in either precision. All are lower, in Fortran order."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.solve.lapack import call
from basisfit.solve.problem import IllConditioned

#: At these sizes LAPACK inverts a triangle far more slowly than it multiplies matrices.
HALVED = range(80, 900)
#: A triangle is mirrored in strips of this many rows, which stay in cache.
MIRRORED = 64
ABOVE = ~np.tri(MIRRORED, dtype=bool)


def cholesky(matrix: Matrix, shift: Vector | float = 0.0) -> Matrix:
    """L with LLᵀ = matrix + diag(shift), written over the lower triangle. The upper one is left as it was."""
    matrix[np.diag_indices(len(matrix))] += shift
    lower = np.asfortranarray(matrix)
    if call("potrf", "L", len(lower), lower) or not np.isfinite(lower.diagonal()).all():
        raise IllConditioned
    return lower


def nudged_cholesky(make: Callable[[], Matrix], nudge: float) -> Matrix:
    """The factor of a matrix that only rounding keeps from being positive, its diagonal raised by that share.

    The share grows for as long as it must, and each attempt uses up one matrix from `make`.
    """
    while True:
        matrix = make()
        try:
            return cholesky(matrix, nudge * matrix.diagonal())
        except IllConditioned:
            if (nudge := 30 * nudge) > 1e-2:
                raise
        del matrix


def divided(lower: Matrix, values: Matrix, transposed: bool = False, overwrite: bool = False) -> Matrix:
    """L⁻¹ values or L⁻ᵀ values. A vector comes back in float64, and a matrix in the factor's precision."""
    if values.ndim == 2:
        solve = get_blas_funcs("trsm", [lower])
        return solve(1.0, lower, values, lower=True, trans_a=transposed, overwrite_b=overwrite)
    size = np.abs(values).max(initial=0) or 1.0  # Keeps it within the range of float32.
    solved = get_blas_funcs("trsv", [lower])(lower, values / size, lower=True, trans=transposed)
    return solved.astype(float) * size


def solved(lower: Matrix, values: Matrix) -> Matrix:
    """(LLᵀ)⁻¹ values."""
    return divided(lower, divided(lower, values), transposed=True, overwrite=True)


def inverted(lower: Matrix) -> Matrix:
    """L⁻¹, which may be written over L. The upper triangle is left as it was."""
    _invert(lower := np.asfortranarray(lower))
    return lower


def _invert(lower: Matrix) -> None:
    if len(lower) not in HALVED:
        call("trtri", "L", "N", len(lower), lower)
        return
    half = len(lower) // 16 * 8
    first, corner, last = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    _invert(last)
    # Multiplying by both halves' inverses would lose twice the digits (Du Croz and Higham 1992).
    call("trmm", "L", "L", "N", "N", *corner.shape, -1.0, last, corner)
    call("trsm", "R", "L", "N", "N", *corner.shape, 1.0, first, corner)
    _invert(first)


def inverse_transpose(lower: Matrix) -> Matrix:
    """The upper triangle L⁻ᵀ, whose product with its transpose is (LLᵀ)⁻¹."""
    return np.triu(inverted(lower.copy("F")).T)


def inverse_less(lower: Matrix, columns: Matrix) -> Matrix:
    """(LLᵀ)⁻¹ − columns columnsᵀ, with both its triangles. It is written over L."""
    call("lauum", "L", len(lower), out := inverted(lower))
    if columns.size:
        get_blas_funcs("syrk", [out])(-1.0, columns, 1.0, out, lower=True, overwrite_c=True)
    for part in spans(len(out), MIRRORED):
        out[: part.start, part] = out[part, : part.start].T
        size = len(corner := out[part, part])
        np.copyto(corner, corner.T, where=ABOVE[:size, :size])
    return np.asarray(out.T)


def add_gram(total: Matrix, block: Matrix) -> None:
    """Add block blockᵀ to the lower triangle."""
    get_blas_funcs("syrk", [total])(1.0, block, 1.0, total, lower=True, overwrite_c=True)
