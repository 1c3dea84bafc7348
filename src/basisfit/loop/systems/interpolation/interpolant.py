"""The rows to interpolate, the system that suits them, and its solution."""

import math
from collections.abc import Iterable

import numpy as np

from basisfit.basis.interpolant.sparse import SparseSpace
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.systems.interpolation.banded import on_grid, with_shape
from basisfit.loop.systems.interpolation.scattered import on_patches
from basisfit.loop.systems.sparse import Sparse, is_unconstrained
from basisfit.model.terms import Formula
from basisfit.result.new_rows import value_text

#: As shares of the size of y: a miss for which a lower power is tried, and one that is refused.
WANTED_MISS, MOST_MISS = 1e-11, 1e-7


def interpolate(job: Job, formula: Formula) -> Sparse:
    basis = _only_basis(job, formula)
    keys, rows = tuple(x.text for x in basis.inputs), job.rows.collect()
    points = _Points.of(job, keys, np.column_stack(rows.take(keys)), rows.y)
    size, (method, candidates) = np.abs(rows.y).max(), points.interpolants(*basis.shapes())
    tried = []
    for space, theta in candidates:
        misses = np.nan_to_num(np.abs(rows.y - space.summed(theta).evaluate(rows.take(keys))[0]), nan=np.inf)
        tried.append((float(misses.max()), space, theta, misses))
        if misses.max() <= WANTED_MISS * size:
            break
    miss, space, theta, misses = min(tried, key=lambda each: each[0])
    if miss > MOST_MISS * size:
        raise BasisfitError(
            f"the rows near {points.place([x[misses.argmax()] for x in rows.take(keys)])} are too close together "
            f"to interpolate: rounding would miss one by {miss:.2g}. Merge them, or fit a spline or a kernel."
        )
    rss, tss = float(misses @ misses), float(rows.y.var() * rows.size)
    method = method.format(space=space)
    return Sparse.of(
        job, formula, space, theta, rss, rank=len(points.y), tss=tss, method=method, largest=miss
    )


def _only_basis(job: Job, formula: Formula) -> Basis:
    bases = list(formula.bases())
    if len(bases) > 1:
        raise BasisfitError(
            f"an interpolant passes through every row, which leaves nothing for the rest of {formula}. Use it "
            "alone, with all the inputs in one interpolant(a, b). For one in each group, use fit_groups."
        )
    if job.rows.recipe.weights or not is_unconstrained(job):
        raise BasisfitError(
            f"{bases[0]} passes through every row, so weights, sigma and the options that shape a fit have no "
            "part in it. Leave them out, or fit a spline."
        )
    return bases[0]


@record
class _Points:
    """The distinct rows, sorted by each input in turn."""

    job: Job
    keys: tuple[str, ...]
    x: Matrix
    y: Vector

    @staticmethod
    def of(job: Job, keys: tuple[str, ...], x: Matrix, y: Vector) -> "_Points":
        order = np.lexsort(x.T[::-1])
        x, y = x[order], y[order]
        repeats = (x[1:] == x[:-1]).all(axis=1)
        kept = np.append(True, ~repeats)
        points = _Points(job, keys, x[kept], y[kept])
        if len(clashes := np.flatnonzero(repeats & (np.abs(np.diff(y)) > 4 * EPSILON * np.abs(y[1:])))):
            first, more = clashes[0], len(np.unique(kept.cumsum()[clashes])) - 1
            raise BasisfitError(
                f"{job.formula.response} has two values, {y[first]:.15g} and {y[first + 1]:.15g}, at "
                f"{points.place(x[first])}{f' (and so at {more:,} more places)' * bool(more)}, and no curve passes "
                "through both. Keep one or average them, or fit a spline, which passes between them."
            )
        return points

    def place(self, point: Iterable[float]) -> str:
        recipe = self.job.rows.recipe
        origins = [recipe.origins.get(recipe.inputs[key].name) for key in self.keys]
        return ", ".join(map("{} = {}".format, self.keys, map(value_text, point, origins)))

    def interpolants(self, shape: str | None = None) -> tuple[str, Iterable[tuple[SparseSpace, Vector]]]:
        """The method, as a template, and its solutions in order of preference."""
        axes = [np.unique(column) for column in self.x.T]
        for key, axis in zip(self.keys, axes, strict=True):
            if len(axis) == 1:
                raise BasisfitError(
                    f"{key} is the same in every row, so there is nothing to interpolate along it. Leave it out, "
                    "or add rows."
                )
        if shape is not None:
            self._check(shape)
            method = f"interpolation by cubics whose slopes are limited to keep the curve {shape}"
            return method, [with_shape(self.keys, axes[0], self.y, shape)]
        if math.prod(counts := list(map(len, axes))) == len(self.y):
            grid = f" on a {' × '.join(map(str, counts))} grid" * (len(counts) > 1)
            return f"interpolation by a spline{grid}", [on_grid(self.keys, axes, self.y.reshape(counts))]
        method = "interpolation by polyharmonic splines of power {space.power}, on blended patches"
        return method, on_patches(self.keys, self.x, self.y)

    def _check(self, shape: str) -> None:
        x, y, name = self.x, self.y, self.job.formula.response
        if len(self.keys) > 1:
            raise BasisfitError(
                f"an interpolant keeps a shape along one input, and this has {len(self.keys)}. Leave out shape=."
            )
        if shape == "positive" and y.min() < 0:
            raise BasisfitError(
                f"{name} is {y.min():.15g} at {self.place(x[y.argmin()])}, so no positive curve passes through the "
                "rows. Leave out shape=."
            )
        against = np.diff(y) * {"increasing": 1, "decreasing": -1}.get(shape, 0) < 0
        if against[first := against.argmax()]:
            raise BasisfitError(
                f"{name} goes from {y[first]:.15g} at {self.place(x[first])} to {y[first + 1]:.15g} at "
                f'{self.place(x[first + 1])}, so no {shape} curve passes through the rows. Use shape="monotone", '
                f'which turns only at rows, or fit spline({self.keys[0]}, shape="{shape}").'
            )
