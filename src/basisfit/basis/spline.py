"""spline(x): B-splines with a penalty on curvature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from basisfit.basis.knots import apart, bends, bsplines, place_edges, with_unseen_tails
from basisfit.basis.options import call_text, period_length
from basisfit.basis.protocol import Basis, Coding, Setting, Sizing, Space, Weight
from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import EPSILON, Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.dates import parse_duration
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

MOST_FUNCTIONS, MOST_STIFFNESS = 2_000, 1e60
FIRST_SIZE, LAST_SIZE = 20, 640
#: A survey keeps this many learned splines, and no more than this sum of their squared sizes.
MOST_KEPT, KEPT_ENTRIES = 500, 1_000_000
#: Beyond this many functions, those with over this share of the greatest penalty are found by a quicker method.
MANY_FUNCTIONS, WIGGLY = 64, 1e-4


@cache
def _gauss_points(count: int) -> tuple[Vector, Vector]:
    return np.polynomial.legendre.leggauss(count)


@dataclass(frozen=True)
class Spline(Basis):
    """`k` B-splines, the constant included, or as many as the interior `knots` give."""

    k: int | None = None
    degree: int = 3
    knots: tuple[float, ...] | None = None
    period: float | str | None = None
    by: Basis | None = None
    penalty: Weight = None
    shape: tuple[str, ...] = ()
    stiffness: tuple[float, ...] | None = None

    absorbs = True
    smooth = bends = True

    def __str__(self) -> str:
        return call_text(
            "spline",
            self.inputs,
            k=self.k,
            degree=None if self.degree == 3 else self.degree,
            knots=self.knots,
            stiffness=self.stiffness,
            period=self.period,
            by=self.by,
            penalty=self.penalty,
            shape=self.shape[0] if len(self.shape) == 1 else self.shape or None,
        )

    @property
    def free_form(self) -> bool:
        return self.period is None

    @property
    def least_size(self) -> int:
        return self.degree + 1 if self.period is None else 3

    def sizing(self) -> Sizing | None:
        given = self.k is not None or self.knots is not None
        return None if given else Sizing(False, self.least_size, FIRST_SIZE, LAST_SIZE, MOST_FUNCTIONS)

    def sized(self, size: int) -> "Spline":
        """A cubic that is to have under four functions becomes a parabola or a line."""
        is_cubic = self.degree == 3 and not self.period
        return replace(self, k=size, degree=min(3, size - 1) if is_cubic else self.degree)

    def knotted(self, knots: tuple[float, ...], stiffness: tuple[float, ...] | None = None) -> "Spline":
        return replace(self, k=None, knots=knots, stiffness=stiffness)

    def is_sharpened(self) -> bool:
        return bool(self.stiffness)

    def shapes(self) -> tuple[str, ...]:
        return self.shape

    def most_size(self, survey: Survey) -> int:
        return max(self.least_size, len(self._values(survey)) - (self.period is not None))

    def count(self, survey: Survey | None) -> int:
        if self.knots is not None:
            return len(self.knots) + (self.degree if self.period is None else 0)
        return (self.k or self.least_size) - 1

    def settled(self, survey: Survey) -> "Spline":
        return self.sized(min(FIRST_SIZE, self.most_size(survey))) if self.sizing() else self

    def learn(self, survey: Survey, setting: Setting) -> Space:
        known, x = survey.splines, survey.sample.values[self.inputs[0].text]
        plain = replace(self, by=None, penalty=0 if self.penalty == 0 else None, shape=())
        key = plain, survey.ranges[self.inputs[0].text]
        if (found := known.get(key)) is None or not np.array_equal(found[1], x):
            found = self._learn(survey).centred_on(x), x
            # Rounds and refits come back to the same few, but a search for knots never does.
            if len(known) > MOST_KEPT or sum(each.size**2 for each, _ in list(known.values())) > KEPT_ENTRIES:
                known.clear()
            known[key] = found
        return found[0]

    def _learn(self, survey: Survey) -> "BSplines":
        (x,) = self.inputs
        period = None if self.period is None else period_length(self.period, x, survey)
        if self.knots is None:
            cells = self.count(survey) + 1 - (self.degree if period is None else 0)
            values = self._values(survey)
            if (
                period is None and self.penalty != 0
            ):  # Only a penalty can fill a cell that turns out to be empty.
                values = with_unseen_tails(values, (survey.ranged_rows or survey.n) / survey.sample.size)
            edges = place_edges(values, cells, self.degree, period is not None)
        else:
            edges = self._given_edges(*survey.ranges[x.text], period)
        if not (np.diff(edges) > 0).all():
            raise BasisfitError(f"the values of {x} are too close together for {self}. Use a smaller k.")
        space = BSplines((x.text,), edges, self.degree, period, self.stiffness or ())
        if self.stiffness is not None and len(self.stiffness) != (needed := space.bend_count):
            raise BasisfitError(
                f"stiffness= of spline({x}) lists {len(self.stiffness)} numbers, but these knots need {needed}."
            )
        return space

    def _values(self, survey: Survey) -> Vector:
        """The distinct values from one end of the domain to the other."""
        (x,) = self.inputs
        values = apart(survey.distinct(x.text))
        if self.period is None:
            return values if len(values) > 1 else values[0] + np.array([0, abs(values[0]) or 1])
        period = period_length(self.period, x, survey)
        # Rounding merges positions in the cycle that differ only by the error of wrapping.
        turns = np.unique(np.round(np.mod(values - values[0], period) / period, 9) % 1)
        return values[0] + period * np.append(turns, 1)

    def _given_edges(self, low: float, high: float, period: float | None) -> Vector:
        knots = np.array(self.knots, float)
        if period is not None:
            turns = np.unique(np.mod(np.append(knots - low, 0), period))  # The cycle starts with the data.
            return low + np.append(turns, period)
        if len(knots) and not low < knots[0] <= knots[-1] < high:
            raise BasisfitError(
                f"the knots of {self} must lie strictly inside the data, which run from {low:g} to {high:g}. "
                "The two ends are added for you."
            )
        return np.concatenate([[low], knots, [high]])

    def weight(self) -> Weight:
        return self.penalty

    def weighted(self, weight: Weight) -> "Spline":
        return replace(self, penalty=weight)

    def companion(self) -> Basis | None:
        return self.by

    def accompanied(self, companion: Basis | None) -> "Spline":
        return replace(self, by=companion)

    def details(self) -> Mapping[str, Any]:
        period = parse_duration(self.period) if isinstance(self.period, str) else self.period
        return {"degree": self.degree, "period": period, "penalty": self.penalty}


@record
class BSplines(Space):
    """The textbook columns are B-splines: all of them, or else all but the first, less their means.

    Norms give each cell the same weight, so they follow the data but depend on the knots alone.
    """

    inputs: tuple[str, ...]
    edges: Vector
    degree: int
    period: float | None
    #: None at all is the same stiffness everywhere.
    stiffness: tuple[float, ...] = ()
    #: Of each B-spline over the fitted rows. Without them, as in format 1, each cell has the same weight.
    means: Vector | None = None

    @property
    def size(self) -> int:
        return len(self.edges) - 1 + self.degree

    @property
    def bend_count(self) -> int:
        return self.size - (2 if self.period is None else self.degree)

    @cached_property
    def _piecewise(self) -> Piecewise:
        return bsplines(self.edges, self.degree, self.period)

    def structure(self) -> Piecewise:
        return self._piecewise

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return self._piecewise.evaluate(x[0], orders[0] if orders else 0)

    def constant(self) -> Vector:
        return np.ones(self.size)

    def cycle(self) -> float | None:
        return self.period

    def landmarks(self, position: int) -> Vector:
        return self.edges

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        values = self._folded(self.evaluate(x))
        return values if whole else (values - self._centres[:, None])[1:]

    def coding(self, whole: bool = False) -> Coding:
        return self._coded(whole, *self._modes)

    def unpenalised_coding(self, whole: bool = False) -> Coding:
        flat, wiggly = self._orthonormal(self._mass())
        marks = np.repeat([0.0, 1.0], [flat.shape[1], wiggly.shape[1]])
        return self._coded(whole, np.hstack([flat, wiggly]), marks)

    def _coded(self, whole: bool, functions: Matrix, penalty: Vector) -> Coding:
        names = tuple(f"spline({self.inputs[0]})[{j + 1}]" for j in range(len(functions)))
        functions = np.column_stack([functions[:, 0], functions[:, 1:] - self._centres @ functions[:, 1:]])
        free = functions[np.arange(self.size) % len(functions)]
        if whole:
            return Coding(names, free, functions, penalty=penalty, unit=np.eye(1, len(names))[0])
        free = free[:, 1:].copy()  # Packed as in a saved fit, so that products with it round alike.
        return Coding(names[1:], free, functions[1:, 1:] - functions[0, 1:], penalty=penalty[1:])

    def centred_on(self, x: Vector) -> "BSplines":
        return replace(self, means=self._folded(self._piecewise.project(x, np.full(len(x), 1 / len(x)))))

    @property
    def _centres(self) -> Vector:
        return self._mass().sum(axis=1) if self.means is None else self.means

    def _orthonormal(self, mass: Matrix, span: Matrix | None = None) -> tuple[Matrix, Matrix]:
        """Orthonormal functions: those that the penalty is known to leave alone, the constant first, and the rest.

        The rest are within a `span` of orthonormal functions, if one is given.
        """
        null = np.ones((len(mass), 1))
        if self.period is None:
            knots = (
                self.edges[np.arange(1 - self.degree, self.size).clip(0, len(self.edges) - 1)] - self.edges[0]
            )
            line = np.convolve(knots, np.ones(self.degree), "valid")  # Greville's points give f = x.
            null = np.column_stack([null, line - mass.sum(axis=0) @ line])
        pushed = mass @ null
        if span is None and len(mass) > MANY_FUNCTIONS:
            from scipy.linalg import lapack

            span = lapack.dtrtri(lapack.dpotrf(mass)[0])[0]
        elif span is None:
            span = np.linalg.inv(np.linalg.cholesky(mass).T)
        rest = span @ np.linalg.qr(span.T @ pushed, mode="complete")[0][:, null.shape[1] :]
        flat = null / np.sqrt(np.sum(null * pushed, axis=0))
        flat[:, 0] = 1.0
        return flat, rest

    @cached_property
    def _modes(self) -> tuple[Matrix, Vector]:
        """The Demmler–Reinsch basis, from the constant to the most wiggly, and the penalty on each function.

        An eigendecomposition loses the small penalties to rounding, so those come from an SVD of their root.
        """
        mass, roughness = self._mass(), self._roughness()
        span, wiggly, large = None, np.empty((len(mass), 0)), np.empty(0)
        if len(mass) > MANY_FUNCTIONS and not self.stiffness:
            from scipy.linalg import eigh

            values, vectors = eigh(roughness @ roughness.T, mass, check_finite=False)
            count = max(3, int(values.searchsorted(WIGGLY * values[-1])))
            span, wiggly, large = vectors[:, :count], vectors[:, count:], values[count:]
        flat, smooth = self._orthonormal(mass, span)
        if not smooth.size:
            return flat, np.zeros(len(flat))
        _, roots, directions = np.linalg.svd(upper_triangle(roughness.T @ smooth), full_matrices=False)
        roots = np.maximum(roots, EPSILON * roots[0])[::-1]
        functions = np.hstack([flat, smooth @ directions[::-1].T, wiggly])
        return functions, np.concatenate([np.zeros(flat.shape[1]), roots**2, large])

    def _mass(self) -> Matrix:
        """The mean product of each two B-splines."""
        (points, weights), cells = _gauss_points(self.degree + 1), len(self.edges) - 1
        values = np.vander((points + 1) / 2, increasing=True) @ self._piecewise.polynomials[1:-1]
        count = self.size if self.period is None else cells
        index = (np.arange(cells)[:, None] + np.arange(self.degree + 1)) % count
        places, products = (
            index[:, :, None] * count + index[:, None],
            values.mT * (weights / 2 / cells) @ values,
        )
        return np.bincount(places.ravel(), products.ravel(), count**2).reshape(count, count)

    def _roughness(self) -> Matrix:
        """D, such that ‖Dᵀc‖² is ∫f″², or at degree 1 the squared jumps in slope, with x mapped to [0, 1]."""
        if self.stiffness:
            matrix, lengths, _ = bends(self.edges, self.degree, self.period is not None)
            return matrix.T * np.sqrt(self.stiffness / lengths)
        widths, length = np.diff(self.edges), self.edges[-1] - self.edges[0]
        if self.degree > 1:
            return self._at_gauss_points(self.degree - 1, 2, widths / length) * length**2
        slopes = self._at_gauss_points(1, 1, np.ones(len(widths))) * length
        return np.diff(slopes) if self.period is None else slopes - np.roll(slopes, 1, axis=1)

    def _at_gauss_points(self, count: int, order: int, cell_weights: Vector) -> Matrix:
        """Derivatives at `count` Gauss points in each cell, times the root of each point's weight."""
        points, weights = _gauss_points(count)
        cells = np.repeat(np.arange(1, len(self.edges)), count)
        values = self._piecewise.evaluate_in(cells, np.tile((points + 1) / 2, len(cell_weights)), order)
        return self._folded(values) * np.sqrt(np.outer(cell_weights, weights / 2).ravel())

    def _folded(self, values: Matrix) -> Matrix:
        """With the pieces of each periodic B-spline added together."""
        if self.period is None:
            return values
        cells = len(self.edges) - 1
        folded = values[:cells].copy()
        for j in range(cells, self.size):
            folded[j % cells] += values[j]
        return folded
