"""From the arguments of `learn_basis` to its atoms."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.options import whole_number
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.threads import blas_for, serial_blas
from basisfit.data.survey import LARGEST
from basisfit.dictionary import alternation
from basisfit.dictionary.codes import Pursuit, curve_blocks, encode
from basisfit.dictionary.principal import Decomposition
from basisfit.errors import BasisfitError, warn
from basisfit.io.matrix import as_curves, as_numbers
from basisfit.result.atom_set import MOST_ATOMS, AtomSet

#: The SVD holds a square of the lesser of the numbers of rows and of curves.
MOST_SIDE = 10_000
#: Gaps are filled again until that moves the curves by less than this share of the noise.
SETTLED, MOST_FILLS = 0.03, 30


class _Found(NamedTuple):
    """With an atom in each row."""

    atoms: Matrix
    #: The sums over the curves of each atom's squared code, and of the squared residuals.
    energies: Vector
    rss: float


def learn_atoms(x: Any, given: Any, size: Any, sparsity: Any, positive: Any) -> AtomSet:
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

    points = np.arange(float(rows)) if points is None else points
    learned = partial(_learned, points, size, sparsity, bool(positive))
    curves, has_gaps = _usable(matrix.T)
    if not has_gaps:
        return learned(curves)

    gaps = np.isnan(curves)
    if (empty := gaps.all(axis=0)).any():
        raise BasisfitError(f"no curve of Y has a value in row {empty.argmax()}. Leave that row out.")
    filled = np.where(gaps, np.nanmean(curves, axis=0), curves).astype(float, copy=False)
    # Plain atoms fill the gaps first. Others would take a badly filled curve for an atom, and keep it so.
    plain = sparsity is None and not positive
    found = _refilled(filled, gaps, learned if plain else partial(_learned, points, None, None, False))
    if sparsity is not None:
        found = _refilled(filled, gaps, learned)
    else:  # Without noise, what is left of the error in the gaps would count as atoms.
        size = size or int(np.sum(found.spreads > 1e-9 * found.spreads[0]))
        found = _learned(points, size, None, bool(positive), filled)
    # The filled values have no noise of their own.
    return replace(found, residual_sd=found.residual_sd / math.sqrt(1 - gaps.mean()))


def _learned(
    points: Vector, size: int | None, sparsity: int | None, positive: bool, curves: Matrix
) -> AtomSet:
    found = _dense(curves, size, positive) if sparsity is None else _sparse(curves, size, sparsity, positive)
    order = np.argsort(-found.energies, kind="stable")
    atoms, (count, rows) = found.atoms[order], curves.shape
    peaks = atoms[np.arange(len(atoms)), np.abs(atoms).argmax(axis=1)]
    spreads = np.sqrt(np.maximum(found.energies[order], 1e-30 * found.energies.max()) / count)
    noise = math.sqrt(found.rss / (max(count - len(atoms), 1) * max(rows - (sparsity or len(atoms)), 1)))
    return AtomSet(
        points, np.ascontiguousarray(atoms.T * np.sign(peaks)), spreads, noise, count, sparsity, positive
    )


def _refilled(filled: Matrix, gaps: Matrix, learned: Callable[[Matrix], AtomSet]) -> AtomSet:
    """Learn, put in the gaps what the atoms make of each curve's other points, and go round until that settles."""
    gappy = gaps.any(axis=1)
    for _ in range(MOST_FILLS):
        found, before = learned(filled), filled[gaps]
        codes = encode(found, np.where(gaps[gappy], np.nan, filled[gappy]))
        filled[gaps] = (codes @ found.atoms.T)[gaps[gappy]]
        moved = np.linalg.norm(filled[gaps] - before) / math.sqrt(gaps.size)
        if moved <= SETTLED * found.residual_sd + 1e-12 * found.spreads[0]:
            break
    return found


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


def _usable(curves: Matrix) -> tuple[Matrix, bool]:
    """The curves that have values, all finite and not all zero, and whether any of those has gaps."""
    with np.errstate(all="ignore"):
        parts = (np.asarray(curves[span], float) for span in curve_blocks(*curves.shape))
        squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
        gappy = np.isnan(squares)
        for i in np.flatnonzero(gappy):
            seen = curves[i][~np.isnan(curves[i])].astype(float)
            squares[i] = seen @ seen if len(seen) else np.nan
    sound = np.isfinite(squares)
    if not sound.any():
        raise BasisfitError(
            "every curve of Y is empty, or has an infinite or huge value. Correct or rescale them."
        )
    if not LARGEST**-1 < squares[sound].max() < LARGEST:
        raise BasisfitError(
            f"the values of Y must reach between {LARGEST**-0.5:g} and {LARGEST**0.5:g} in size. Rescale them."
            if np.nan_to_num(curves[sound]).any()
            else "every curve of Y is all zeros, so there is nothing to learn."
        )
    if not sound.all():
        warn(
            f"{np.sum(~sound):,} of {len(sound):,} curves are empty or have an infinite value, the first in column "
            f"{sound.argmin()} of Y. The atoms are learned from the others."
        )
    used = sound & (squares > 0)
    return curves if used.all() else curves[used], bool(gappy[used].any())


def _dense(curves: Matrix, size: int | None, positive: bool) -> _Found:
    if min(curves.shape) > MOST_SIDE:
        raise BasisfitError(
            f"Y has over {MOST_SIDE:,} rows and over {MOST_SIDE:,} curves, and only one of them may be. "
            "Learn from some of the curves, and encode the rest."
        )
    with blas_for(min(curves.shape)):
        svd = Decomposition.of(curves, size)
        size = size or svd.above_noise()
        # A mixture can need more parts than its rank, but never more than its rows or curves.
        if size > (most := min(curves.shape) if positive else svd.rank()):
            raise BasisfitError(
                f"size is {size:,}, but these {len(curves):,} curves of {curves.shape[1]:,} points determine "
                f"{most:,} atoms at most. Use a smaller size, leave it out, or give sparsity=."
            )
        atoms = svd.atoms(size)
    if not positive:
        return _Found(atoms, svd.values[:size] ** 2, float(np.sum(svd.values[size:] ** 2)))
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
    sums = alternation.code_sums(pursuit, curves)
    if not sums.gram.any():
        raise BasisfitError(
            "no curve of Y is above 0, so positive=True leaves nothing. Pass -Y, or leave it out."
        )
    return _Found(pursuit.atoms, sums.gram.diagonal(), sums.loss(pursuit.atoms))
