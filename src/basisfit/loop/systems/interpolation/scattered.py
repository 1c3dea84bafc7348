"""Interpolating scattered points. Each patch is a small dense system, so the time is linear in the rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from basisfit.basis.interpolant import radial
from basisfit.basis.interpolant.patches import Patches, reaches
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.threads import ordered_map
from basisfit.data.sample import sample_positions
from basisfit.errors import BasisfitError

#: The centres of a patch, by the number of inputs. With more inputs, one patch has every row.
CENTRES = {2: 100, 3: 250}
MOST_ROWS, MOST_IN_ONE_PATCH = 2_000_000, 10_000
#: A cell is cut until the rows within its reach are no more than this share of its centres.
INNER_SHARE = 0.6
#: Up to this many times a patch's centres, one patch has every row.
FEW = 3
POWERS = 1, 2, 3, 5, 7
#: The power and the units are chosen by predicting this many rows from their neighbours.
TRIAL_ROWS = 400
#: Lets a patch whose centres lie on a line leave out the monomials that they do not determine.
SLACK = 1e-10


def on_patches(keys: tuple[str, ...], x: Matrix, y: Vector) -> Iterator[tuple[Patches, Vector]]:
    """The interpolant that predicts best, and then those of lower powers, which rounding harms less."""
    count, inputs = x.shape
    if count > (most := MOST_ROWS if inputs in CENTRES else MOST_IN_ONE_PATCH):
        raise BasisfitError(
            f"{count:,} scattered rows of {inputs} inputs are too many to interpolate: the limit is {most:,}. "
            f"Fit kernel({', '.join(keys)}) instead."
        )
    low, high = x.min(axis=0), x.max(axis=0)
    origin, unit = (low + high) / 2, (high - low) / 2
    # Inputs of like ranges may be lengths in one unit, which scaling each to its own range would distort.
    units = [unit, *[np.full(inputs, unit.max())] * bool(1.2 < unit.max() / unit.min() < 1e3)]
    errors = np.array([_left_out_errors((x - origin) / each, y) for each in units])
    chosen, best = np.unravel_index(errors.argmin(), errors.shape)
    space = _patches(keys, x, origin, units[chosen])
    for power in POWERS[best::-1]:
        space = replace(space, power=power)
        yield space, _coefficients(space, y)


def _left_out_errors(points: Matrix, y: Vector) -> list[float]:
    """For each power, the squared errors of some rows, each predicted by the spline through its neighbours."""
    count, inputs = points.shape
    rows, neighbours = sample_positions(count, TRIAL_ROWS), min(count - 1, 20 * inputs, 100)
    distances, near = KDTree(points).query(points[rows], range(2, neighbours + 2))
    centres = (points[near] - points[rows, None]) / distances[:, -1, None, None]
    squares, errors = _squares(centres), []
    for power in POWERS:
        if power > 1 and 1.5 * len(radial.exponents(inputs, power)) > neighbours:
            errors.append(np.inf)
            continue
        found = _solved(centres, squares, y[near], power)
        own = np.vecdot(found[:, :neighbours], radial.of_squares(np.vecdot(centres, centres), power))
        errors.append(float(np.sum((own + found[:, neighbours] - y[rows]) ** 2)))
    return np.nan_to_num(errors, nan=np.inf).tolist()


def _patches(keys: tuple[str, ...], x: Matrix, origin: Vector, unit: Vector) -> Patches:
    points = (x - origin) / unit
    size = CENTRES.get(len(keys), len(x))
    size, most = (len(x), len(x)) if len(x) <= FEW * size else (size, int(INNER_SHARE * size))
    middles, halves, parts, inner = _cells(points, most)
    uncut = parts[:, 0] == 0
    members = (
        np.array(inner) if size == len(x) else _members(points, middles[uncut], halves[uncut], inner, size)
    )
    return Patches(keys, origin, unit, 1, middles, halves, parts, points, members)


def _cells(points: Matrix, most: int) -> tuple[Matrix, Matrix, Indices, list[Indices]]:
    """As `Patches` holds them, with the points within reach of each uncut one. The longest side is halved."""
    cells = [(np.zeros(points.shape[1]), np.abs(points).max(axis=0))]
    waiting: list[Indices | None] = [np.arange(len(points))]
    parts, inner = [], []
    for index, (middle, half) in enumerate(cells):  # The list grows as cells are cut.
        rows, waiting[index] = waiting[index], None
        assert rows is not None
        if len(rows) <= most:
            parts.append((0, 0))
            inner.append(rows)
            continue
        if half.max() < 1e-14:
            raise BasisfitError(
                "many rows are too close together to tell apart. Merge them, or fit a kernel."
            )
        step = half * (np.arange(len(half)) == half.argmax()) / 2
        parts.append((len(cells), len(cells) + 1))
        for side in (middle - step, middle + step):
            cells.append((side, half - step))
            waiting.append(rows[reaches(points[rows], *cells[-1])])
    middles, halves = np.array(cells).transpose(1, 0, 2)
    return middles.copy(), halves.copy(), np.array(parts), inner


def _members(points: Matrix, middles: Matrix, halves: Matrix, inner: list[Indices], size: int) -> Indices:
    """A cell's own points, then some from ever farther in each direction, then the nearest of the others.

    The far ones hold the spline to the surface beside a gap, and where the rows lie along tracks.
    """
    directions = np.array([each for each in product((-1, 0, 1), repeat=points.shape[1]) if any(each)])
    probes = np.vstack([directions * distance for distance in (2, 4, 8)])
    tree, members = KDTree(points), np.empty((len(inner), size), np.intp)
    for part in spans(len(inner), 1024):
        far = tree.query(middles[part, None] + halves[part].max(axis=1)[:, None, None] * probes)[1]
        near = tree.query(middles[part], size)[1]
        for patch, others in enumerate(np.hstack([far, near]).tolist(), part.start):
            members[patch] = list(dict.fromkeys([*inner[patch].tolist(), *others]))[:size]
    return members


def _coefficients(space: Patches, y: Vector) -> Vector:
    def solved(part: slice) -> Matrix:
        centres = space.centres(part)
        return _solved(centres, _squares(centres), y[space.members[part]], space.power)

    parts = spans(len(space.members), max(1, 200_000 // space.width**2))
    return np.concatenate(list(ordered_map(solved, parts))).ravel()


def _squares(centres: Matrix) -> Matrix:
    return np.array([cdist(own, own, "sqeuclidean") for own in centres])


def _solved(centres: Matrix, squares: Matrix, y: Matrix, power: int) -> Matrix:
    """For each set of centres, c and a such that Kc + Pa = y and Pᵀc = 0."""
    count, monomials = y.shape[1], radial.polynomial(centres, power)
    size, level = count + monomials.shape[2], y[:, :1]
    system, right = np.zeros((len(y), size, size)), np.zeros((len(y), size, 1))
    system[:, :count, :count], right[:, :count, 0] = radial.of_squares(squares, power), y - level
    system[:, :count, count:], system[:, count:, :count] = monomials, monomials.mT
    # K is definite where Pᵀc = 0, with this sign.
    system[:, count:, count:] = (-1) ** (power // 2) * SLACK * np.eye(size - count)
    try:
        found = np.linalg.solve(system, right)[..., 0]
    except np.linalg.LinAlgError:  # Rows that all but coincide. The caller sees whether they are met.
        found = (np.linalg.pinv(system, hermitian=True) @ right)[..., 0]
    found[:, count] += level[:, 0]
    return found
