"""Names for the shapes of arrays, and small tools for them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from basisfit.core.threads import ordered_map

Vector = NDArray[Any]
Matrix = NDArray[Any]
Indices = NDArray[Any]

EPSILON = float(np.finfo(float).eps)
#: A product with a triangle takes this many of its columns at a time. So many multiplications are worth threads.
BAND, SHARED_WORK = 200, 100_000_000


def spans(total: int, most: int) -> list[slice]:
    """range(total) cut into nearly equal slices of at most `most`; one empty slice for 0."""
    if total <= most:
        return [slice(0, total)]
    count = -(-total // most)
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


def upper_triangle(matrix: Matrix) -> Matrix:
    """R of the QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def products(a: Matrix, b: Matrix) -> Matrix:
    """a bᵀ, over the last two axes. For a few long rows, dot products are quicker than BLAS's general routine."""
    few = a.shape[-2] * b.shape[-2] <= (49 if a.shape[-1] > 1000 else 9)
    return np.vecdot(a[..., None, :], b[..., None, :, :]) if few else a @ b.mT


def row_lengths(rows: Matrix) -> Vector:
    """Even where the squares of their entries would overflow."""
    if rows.size < 400:
        return np.hypot.reduce(rows, axis=1, initial=0)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.vecdot(rows, rows))
    extreme = (lengths < 1e-140) | (lengths > 1e140)
    largest = np.maximum.reduce(np.abs(rows[extreme]), axis=1, initial=1e-300)
    scaled = rows[extreme] / largest[:, None]
    lengths[extreme] = np.sqrt(np.vecdot(scaled, scaled)) * largest
    return lengths


def _bands(matrix: Matrix) -> list[tuple[slice, slice]]:
    """The rows and columns of upright blocks, outside which the matrix is zero."""
    parts = spans(matrix.shape[1], BAND)
    filled = (np.flatnonzero(matrix[:, columns].any(axis=1)) for columns in parts)
    rows = (slice(each[0], each[-1] + 1) if len(each) else slice(0, 0) for each in filled)
    return list(zip(rows, parts, strict=True))


def times_triangle(values: Matrix, matrix: Matrix) -> Matrix:
    """values @ matrix, for half the work if that is a large triangle."""
    if matrix.shape[1] <= BAND:
        return values @ matrix
    out = np.empty((len(values), matrix.shape[1]))

    def fill(band: tuple[slice, slice]) -> None:
        np.matmul(values[:, band[0]], matrix[band], out=out[:, band[1]])

    _for_each(fill, _bands(matrix), len(values) * matrix.size)
    return out


def congruent(symmetric: Matrix, root: Matrix) -> Matrix:
    """rootᵀ symmetric root, for about a third of the work if the root is a large upper triangle."""
    if root.shape[1] <= BAND:
        return root.T @ symmetric @ root
    out, bands = np.empty((root.shape[1],) * 2), _bands(root)

    def fill(last: int) -> None:
        (rows, columns), earlier = bands[last], bands[: last + 1]
        pushed = symmetric[: max(own.stop for own, _ in earlier), rows] @ root[rows, columns]
        for own, done in earlier:
            out[done, columns] = block = root[own, done].T @ pushed[own]
            out[columns, done] = block.T

    _for_each(fill, range(len(bands)), len(symmetric) * root.size)
    return out


def _for_each(fill: Callable[[Any], None], bands: Sequence[Any], work: int) -> None:
    """On all cores if that pays. The last bands of an upper triangle are the longest, so they go first."""
    for _ in (ordered_map if work >= SHARED_WORK else map)(np.errstate(**np.geterr())(fill), bands[::-1]):
        pass


def binary_scales(rows: Matrix) -> Vector:
    """The powers of two that bring each row's largest entry to about 1, which costs no digits."""
    return np.ldexp(1.0, -np.frexp(np.abs(rows).max(axis=1))[1].clip(-1000, 1000))


def filled_rows_times(rows: Matrix, matrix: Matrix) -> Matrix:
    """rows @ matrix, without the work for those that are all 0 or all NaN, as most of a large kernel's root are."""
    filled = ((rows > 0) | (rows < 0)).any(axis=1)
    if filled.all():
        return times_triangle(rows, matrix)
    out = rows.sum(axis=1, keepdims=True).repeat(matrix.shape[1], axis=1)
    out[filled] = times_triangle(rows[filled], matrix)
    return out


def aligned(*shape: int, zeros: bool = False, real: type = np.float64) -> Matrix:
    """A new array that starts on a cache line, so that no vector load or store straddles two."""
    size = math.prod(shape)
    flat: Vector = (np.zeros if zeros else np.empty)(size + 16, real)
    offset = -flat.ctypes.data % 64 // flat.itemsize
    return flat[offset : offset + size].reshape(shape)


def read_only(array: Vector) -> Vector:
    """numba compiles anew for each kind of array, so loops are always given a contiguous, read-only one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def typical_size(values: Vector) -> float:
    """The median size of those that are not 0."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if len(sizes) else 0.0
