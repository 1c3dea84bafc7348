"""Compiled loops for sparse and non-negative codes. They see a curve only through its products with the atoms.

A code is `chosen[i]`, the atoms that curve i uses, with their `weights[i]`. A place that is not used has weight 0.
"""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop

#: An atom with less than this share of its square outside those already chosen is as good as among them.
DEPENDENT = 1e-12
#: A step that explains less than this share of what is explained already is rounding error.
NEGLIGIBLE = 1e-24
#: A score's lowest bits carry its atom's position, so that one vectorised maximum finds both.
POSITION_BITS = (1 << 16) - 1


@loop
def pursue(gram: Matrix, products: Matrix, chosen: Indices, weights: Matrix) -> None:
    """Add the atom that lowers the residual most, again and again. `products` is overwritten.

    This is order-recursive matching pursuit (Cotter, Adler, Rao and Kreutz-Delgado 1999), on the Gram matrix
    as in Rubinstein, Zibulevsky and Elad (2008).
    """
    size, most = len(gram), chosen.shape[1]
    # Row k holds each atom's product with the k-th chosen one, once that is made orthonormal to those before.
    basis, outside, squares = np.empty((most, size)), np.empty(size), np.diag(gram).copy()
    scores = np.empty(size)
    marks = scores.view(np.int64)
    for i in range(len(products)):
        left, explained, count = products[i], 0.0, 0
        for j in range(size):
            outside[j] = squares[j]
        while count < most:
            for j in range(size):
                scores[j] = left[j] * left[j] / outside[j] if outside[j] > DEPENDENT else 0.0
            top = 0
            for j in range(size):
                top = max(top, (marks[j] | POSITION_BITS) - j)
            best = POSITION_BITS - (top & POSITION_BITS)
            if not scores[best] > NEGLIGIBLE * explained:
                break
            explained += scores[best]
            scale = 1 / np.sqrt(outside[best])
            step = left[best] * scale
            chosen[i, count], weights[i, count] = best, step
            if count + 1 == most:  # Nothing more is chosen, so only this entry is needed.
                basis[count, best] = 1 / scale
                count += 1
                break
            for j in range(size):
                basis[count, j] = gram[best, j] * scale
            for k in range(count):
                overlap = basis[k, best] * scale
                for j in range(size):
                    basis[count, j] -= overlap * basis[k, j]
            for j in range(size):
                left[j] -= step * basis[count, j]
                outside[j] -= basis[count, j] * basis[count, j]
            count += 1
        for k in range(count - 1, -1, -1):
            for later in range(k + 1, count):
                weights[i, k] -= basis[k, chosen[i, later]] * weights[i, later]
            weights[i, k] /= basis[k, chosen[i, k]]


@loop
def pursue_positive(gram: Matrix, products: Matrix, chosen: Indices, weights: Matrix) -> None:
    """Lawson and Hanson's non-negative least squares, stopped once the code has as many atoms as it may."""
    size, most = len(gram), chosen.shape[1]
    lower, free, slopes = np.empty((most, most)), np.empty(most), np.empty(size)
    for i in range(len(products)):
        atoms, code, count = chosen[i], weights[i], 0
        least = NEGLIGIBLE**0.5 * np.abs(products[i]).max()
        for _ in range(4 * most + 10):  # Only rounding can make it go round.
            for j in range(size):
                slopes[j] = products[i, j]
            for k in range(count):
                for j in range(size):
                    slopes[j] -= code[k] * gram[atoms[k], j]
            for k in range(count):
                slopes[atoms[k]] = 0.0
            best = slopes.argmax()
            if count == most or not slopes[best] > least:
                break
            atoms[count] = best
            if not _extend(gram, atoms, count, lower):
                break
            count += 1
            while True:
                _solve(lower, products[i], atoms, count, free)
                # Go towards the free solution until a weight reaches 0, and drop that atom.
                share, blocking = 1.0, -1
                for k in range(count):
                    if free[k] < 0 and code[k] <= share * (code[k] - free[k]):
                        share, blocking = code[k] / (code[k] - free[k]), k
                for k in range(count):
                    code[k] = max(code[k] + share * (free[k] - code[k]), 0.0)
                if blocking < 0:
                    break
                count -= 1
                for k in range(blocking, count):
                    atoms[k], code[k] = atoms[k + 1], code[k + 1]
                    _extend(gram, atoms, k, lower)
                code[count] = 0.0


@loop
def _extend(gram: Matrix, atoms: Indices, k: int, lower: Matrix) -> bool:
    """Row k of the Cholesky factor of these atoms' Gram matrix. False if that atom adds nothing."""
    rest = 0.0
    for m in range(k + 1):
        rest = gram[atoms[k], atoms[m]]
        for j in range(m):
            rest -= lower[k, j] * lower[m, j]
        lower[k, m] = rest / lower[m, m] if m < k else np.sqrt(max(rest, DEPENDENT))
    return rest > DEPENDENT


@loop
def _solve(lower: Matrix, products: Vector, atoms: Indices, count: int, out: Vector) -> None:
    for k in range(count):
        rest = products[atoms[k]]
        for j in range(k):
            rest -= lower[k, j] * out[j]
        out[k] = rest / lower[k, k]
    for k in range(count - 1, -1, -1):
        for j in range(k + 1, count):
            out[k] -= lower[j, k] * out[j]
        out[k] /= lower[k, k]


@loop
def scatter(chosen: Indices, weights: Matrix, codes: Matrix) -> None:
    """Add them to `codes`, which has a row for each curve."""
    for i in range(len(chosen)):
        for k in range(chosen.shape[1]):
            codes[i, chosen[i, k]] += weights[i, k]


@loop
def add_code_sums(curves: Matrix, chosen: Indices, weights: Matrix, gram: Matrix, cross: Matrix) -> None:
    """Add CᵀC and CᵀY, where the codes C and the curves Y have a row for each curve."""
    for i in range(len(chosen)):
        for k in range(chosen.shape[1]):
            atom, weight = chosen[i, k], weights[i, k]
            for m in range(chosen.shape[1]):
                gram[atom, chosen[i, m]] += weight * weights[i, m]
            for j in range(curves.shape[1]):
                cross[atom, j] += weight * curves[i, j]


@loop
def improve_atoms(gram: Matrix, cross: Matrix, atoms: Matrix, positive: bool, sweeps: int) -> None:
    """Given those sums, make each row of `atoms` in turn the best that the others allow."""
    new = np.empty(atoms.shape[1])
    for _ in range(sweeps):
        for k in range(len(atoms)):
            if not gram[k, k] > 0:
                continue
            for j in range(len(new)):
                new[j] = cross[k, j]
            for m in range(len(atoms)):
                share = gram[k, m]
                if m != k and share != 0:
                    for j in range(len(new)):
                        new[j] -= share * atoms[m, j]
            if not positive or new.max() > 0:
                for j in range(len(new)):
                    atoms[k, j] = (max(new[j], 0.0) if positive else new[j]) / gram[k, k]
