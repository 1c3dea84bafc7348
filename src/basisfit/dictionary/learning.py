"""From the arguments of `learn_basis` to its atoms."""

import math
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.options import whole_number
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.threads import blas_for, serial_blas
from basisfit.data.survey import LARGEST
from basisfit.dictionary import alternation
from basisfit.dictionary.codes import Pursuit, blocks
from basisfit.dictionary.principal import Spectrum
from basisfit.errors import BasisfitError, warn
from basisfit.io.matrix import as_curves, as_numbers
from basisfit.result.atom_set import MOST_ATOMS

#: The SVD holds a square of the lesser of the numbers of rows and of curves.
MOST_SIDE = 10_000


class _Found(NamedTuple):
    """With an atom in each row."""

    atoms: Matrix
    #: The sums over the curves of each atom's squared code, and of the squared residuals.
    energies: Vector
    rss: float


def learn(x: Any, given: Any, size: Any, sparsity: Any, positive: Any) -> dict[str, Any]:
    """The fields of an `AtomSet`."""
    points = None if x is None else _points(x)
    matrix = as_curves(given, None if points is None else len(points), "x")
    rows = len(matrix)
    if rows < 2:
        raise BasisfitError("Y has 1 row, and a curve needs 2 points or more. Curves are columns: pass Y.T.")
    if not isinstance(positive, bool | np.bool_):
        raise BasisfitError(f"positive must be True or False, not {positive!r}.")
    if size is not None:
        size = whole_number(size, "size", 1, MOST_ATOMS)
    if sparsity is not None:
        sparsity = whole_number(sparsity, "sparsity, the most atoms in a curve,", 1, min(size or rows, rows))

    curves, total = _usable(matrix.T)
    positive = bool(positive)
    found = _dense(curves, size, positive) if sparsity is None else _sparse(curves, size, sparsity, positive)

    order = np.argsort(-found.energies, kind="stable")
    atoms, count = found.atoms[order], len(curves)
    peaks = atoms[np.arange(len(atoms)), np.abs(atoms).argmax(axis=1)]
    freedom = max(count - len(atoms), 1) * max(rows - (sparsity or len(atoms)), 1)
    return {
        "x": np.arange(float(rows)) if points is None else points,
        "atoms": np.ascontiguousarray(atoms.T * np.sign(peaks)),
        "spreads": np.sqrt(np.maximum(found.energies[order], 1e-30 * total) / count),
        "residual_sd": math.sqrt(found.rss / freedom),
        "n": count,
        "sparsity": sparsity,
        "positive": positive,
    }


def _points(x: Any) -> Vector:
    points = np.array(as_numbers(x, "x"), float)
    if points.ndim != 1 and points.shape[1:] != (1,):
        raise BasisfitError(f"x has shape {points.shape}. Give one number for each row of Y, or None.")
    points = points.ravel()
    if not (finite := np.isfinite(points)).all():
        raise BasisfitError(f"x is {points[finite.argmin()]} in row {finite.argmin()}. Leave that row out.")
    ordered = np.sort(points)
    if (tied := np.diff(ordered) == 0).any():
        raise BasisfitError(
            f"x is {ordered[tied.argmax()]:g} in several rows, but an atom has one value at each x. "
            "Average those rows, or give x=None."
        )
    return points


def _usable(curves: Matrix) -> tuple[Matrix, float]:
    """The curves that are whole and not all zero, and their sum of squares."""
    with np.errstate(all="ignore"):
        parts = (np.asarray(curves[span], float) for span in blocks(*curves.shape))
        squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    whole = np.isfinite(squares)
    if not whole.any():
        raise BasisfitError(
            "every curve of Y has a missing, infinite or huge value, and atoms are learned from whole curves. "
            "Leave out the rows with gaps, or fill them with bf.fit_many."
        )
    if not LARGEST**-1 < squares[whole].max() < LARGEST:
        raise BasisfitError(
            f"the values of Y must reach between {LARGEST**-0.5:g} and {LARGEST**0.5:g} in size. Rescale them."
            if curves[whole].any()
            else "every curve of Y is all zeros, so there is nothing to learn."
        )
    if not whole.all():
        warn(
            f"{np.sum(~whole):,} of {len(whole):,} curves have a missing or infinite value, the first in column "
            f"{whole.argmin()} of Y. The atoms are learned from the others."
        )
    used = whole & (squares > 0)
    return curves if used.all() else curves[used], float(squares[used].sum())


def _dense(curves: Matrix, size: int | None, positive: bool) -> _Found:
    if min(curves.shape) > MOST_SIDE:
        raise BasisfitError(
            f"Y has over {MOST_SIDE:,} rows and over {MOST_SIDE:,} curves, and only one of them may be. "
            "Learn from some of the curves, and encode the rest."
        )
    with blas_for(min(curves.shape)):
        spectrum = Spectrum.of(curves, size)
        size = size or spectrum.above_noise()
        # A mixture can need more parts than its rank, but never more than its rows or curves.
        if size > (most := min(curves.shape) if positive else spectrum.rank()):
            raise BasisfitError(
                f"size is {size:,}, but these {len(curves):,} curves of {curves.shape[1]:,} points determine "
                f"{most:,} atoms at most. Use a smaller size, leave it out, or give sparsity=."
            )
        atoms = spectrum.atoms(size)
    if not positive:
        return _Found(atoms, spectrum.values[:size] ** 2, float(np.sum(spectrum.values[size:] ** 2)))
    with serial_blas():
        return _measured(alternation.mixture(curves, atoms), curves)


def _sparse(curves: Matrix, size: int | None, sparsity: int, positive: bool) -> _Found:
    if (size or 0) > len(curves):
        raise BasisfitError(
            f"size is {size:,}, but {len(curves):,} curves determine no more atoms than that. Use a smaller size."
        )
    most = min(MOST_ATOMS, 8 * curves.shape[1], max(len(curves) // 10, min(sparsity, len(curves))))
    with serial_blas():
        return _measured(alternation.sparse(curves, size, sparsity, positive, most), curves)


def _measured(pursuit: Pursuit, curves: Matrix) -> _Found:
    sums = alternation.sums_of(pursuit, curves)
    if not sums.gram.any():
        raise BasisfitError(
            "no curve of Y is above 0, so positive=True leaves nothing. Pass -Y, or leave it out."
        )
    return _Found(pursuit.atoms, sums.gram.diagonal(), sums.loss(pursuit.atoms))
