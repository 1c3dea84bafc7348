"""Plain least squares on many small groups at once.

The groups share one design, whose polynomials are on [−1, 1], and each maps its own x there. A group with
anything unusual about it is left for an ordinary fit, which says what is wrong or takes more care.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.fitting.groups.suspects import surprises
from basisfit.fitting.groups.together import Estimates, Together, in_range
from basisfit.model.design import Design
from basisfit.model.learning import learn
from basisfit.model.terms import Formula
from basisfit.solve.stacked import inverse_lower, stacked_cholesky

MOST_COLUMNS = 60
#: Standard errors lose this factor of accuracy, and beyond a smaller one θ is refined.
MOST_CONDITION, REFINED_CONDITION = 1e6, 1e3


class _Axis(NamedTuple):
    """One input of one polynomial space."""

    margin: int
    key: str
    #: Its power in each textbook column.
    powers: Indices
    #: Each column's partner of one power less. None if some column has none, so that x cannot be shifted.
    lowered: Indices | None


def can_batch(formula: Formula) -> bool:
    """Whether every group has the same textbook columns."""
    return not any(b.smooth or b.sizing() or b.parameters() or b.equates for b in formula.bases())


@record
class Batched(Together):
    design: Design
    #: From θ to the textbook coefficients of the mapped inputs.
    textbook: Matrix
    axes: Sequence[_Axis]

    @staticmethod
    def like(formula: Formula, typical: Survey, screens: bool) -> "Batched | None":
        """From the survey of one group, which gives the levels of any factors. Every coefficient must be free."""
        learned = learn(formula, replace(typical, ranges=dict.fromkeys(typical.ranges, (-1.0, 1.0))))
        design, textbook = learned.design, learned.textbook
        if design.size > MOST_COLUMNS or learned.known or learned.penalties:
            return None
        return Batched(
            typical.rows.recipe, design.size, screens, design, textbook(np.eye(design.size)), _axes(design)
        )

    def solve(
        self, batch: Batch, weights: Matrix | None, groups: Indices, n: Indices
    ) -> tuple[Vector, Estimates]:
        size, y = self.design.size, batch.y.reshape(len(groups), -1)
        domains = [_domain(batch.values[axis.key].reshape(y.shape), axis) for axis in self.axes]
        total = n if weights is None else weights.sum(axis=1)
        centre = np.zeros(len(groups))
        if self.design.has_intercept:
            centre = (y.sum(axis=1) if weights is None else np.vecdot(weights, y)) / total
        columns = np.empty((size + 1, *y.shape))
        self._evaluate(batch, domains, columns[:-1].reshape(size, -1))
        np.subtract(y, centre[:, None], out=columns[-1])
        if weights is not None:
            columns *= np.sqrt(weights)

        gram = np.empty((size + 1, size + 1, len(groups)))
        for j in range(size + 1):
            np.vecdot(columns[: j + 1], columns[j], out=gram[j, : j + 1])
        squares, tss = np.maximum(gram.diagonal().T[:-1], 1e-6 * total), gram[-1, -1].copy()
        lower = stacked_cholesky(gram, 0.0)
        root = inverse_lower(lower[:-1, :-1]).swapaxes(0, 1)
        theta, rss = np.einsum("ijm,jm->im", root, lower[-1, :-1]), tss - np.sum(lower[-1, :-1] ** 2, axis=0)
        condition = np.einsum("ijm,ijm,im->m", root, root, squares)
        safe = (
            (condition <= MOST_CONDITION) & (tss > 1e-20 * total * centre**2) & in_range(total, tss, centre)
        )
        lost = np.maximum(tss, np.sum(theta**2 * squares, axis=0))
        if np.any(safe & ((condition > REFINED_CONDITION) | (rss < 1e-5 * lost))):
            residuals = columns[-1] - np.einsum("igr,ig->gr", columns[:-1], theta)
            gradient = np.einsum("ijm,im->jm", root, np.vecdot(columns[:-1], residuals))
            theta += np.einsum("ijm,jm->im", root, gradient)
            rss = np.maximum(np.vecdot(residuals, residuals) - np.sum(gradient**2, axis=0), 0)

        surprise = self._surprises(batch, columns, theta, root, n) if self.screens else np.zeros(len(n))
        theta[0] += centre
        converted = np.tensordot(self.textbook, np.concatenate([theta[:, None], root], axis=1), 1)
        for axis, domain in zip(self.axes, domains, strict=True):
            _unmap(converted, axis, *domain)
            safe &= in_range(*domain)
        noise = np.sqrt(rss / (n - size))
        stderr = np.linalg.norm(converted[:, 1:], axis=1) * (1.0 if self.recipe.sigma else noise)
        safe &= np.isfinite(stderr + converted[:, 0]).all(axis=0) & (
            (stderr > 1e-150).all(axis=0) | (noise == 0)
        )
        return safe, Estimates(
            groups, n, converted[:, 0], stderr, 1 - rss / tss, noise, surprise, stderr[:0], stderr[:0]
        )

    def _surprises(self, batch: Batch, columns: Matrix, theta: Matrix, root: Matrix, n: Indices) -> Vector:
        residuals = (np.vstack([-theta, np.ones(len(n))]).T[:, None] @ columns.swapaxes(0, 1))[:, 0]
        probes = None
        if self.recipe.weights is None:
            probes = np.einsum("ijm,im->jm", root, np.vecdot(columns[:-1], sizes := np.abs(residuals)))[1:]
            if len(probes) == 1:  # A line's own columns would miss a level that is least in the middle.
                bend = np.square(columns[1])
                total, squares = bend.sum(axis=1), np.vecdot(bend, bend)
                along = np.vecdot(bend, sizes) - total * sizes.sum(axis=1) / n
                probes = np.vstack([probes, along / np.sqrt(squares - total**2 / n + 1e-9 * squares)])
        return surprises(self.recipe, batch, residuals, n, probes)

    def _evaluate(self, batch: Batch, domains: list[tuple[Vector, Vector]], out: Matrix) -> None:
        def values_of(space: Space) -> Matrix:
            mapped = [
                ((batch.values[axis.key].reshape(len(scale), -1) - centre[:, None]) * scale[:, None]).ravel()
                for axis, (centre, scale) in zip(self.axes, domains, strict=True)
                if self.design.spaces[axis.margin] is space
            ]
            return space.evaluate(mapped or batch.take(space.inputs))

        self.design.assemble(values_of, out, 1.0)


def _domain(x: Matrix, axis: _Axis) -> tuple[Vector, Vector]:
    """The centre and scale that bring each group's x within [−1, 1]."""
    low, high = x.min(axis=1), x.max(axis=1)
    centre = np.zeros(len(x)) if axis.lowered is None else (low + high) / 2
    return centre, 1 / np.maximum(high - centre, centre - low)


def _unmap(coefficients: Matrix, axis: _Axis, centre: Vector, scale: Vector) -> None:
    """In place, from powers of scale · (x − centre) to powers of x, by Horner's rule."""
    coefficients *= scale ** axis.powers[:, None, None]
    if axis.lowered is not None:
        degree = int(axis.powers.max())
        for least in range(degree):
            for power in range(degree, least, -1):
                columns = axis.powers == power
                coefficients[axis.lowered[columns]] -= centre * coefficients[columns]


def _axes(design: Design) -> list[_Axis]:
    # A column is known by its power of each polynomial input, and by which function of each other space it has.
    tables = [
        np.arange(1, space.size + 1)[:, None] if (powers := space.powers()) is None else powers
        for space in design.spaces
    ]
    starts = np.cumsum([0, *(table.shape[1] for table in tables)])
    marks = np.zeros((design.size, starts[-1]), np.intp)
    for piece, span in design.placed():
        choices = product(*(tables[m][free] for m, free in zip(piece.margins, piece.free, strict=True)))
        for row, choice in zip(marks[span], choices, strict=True):
            for margin, mark in zip(piece.margins, choice, strict=True):
                row[starts[margin] : starts[margin + 1]] = mark
    columns, axes = {tuple(row): j for j, row in enumerate(marks.tolist())}, []
    for margin, space in enumerate(design.spaces):
        for place, key in enumerate(() if space.powers() is None else space.inputs, starts[margin]):
            lower = marks.copy()
            lower[:, place] = np.maximum(lower[:, place] - 1, 0)
            lowered = [columns.get(tuple(row)) for row in lower.tolist()]
            axes.append(_Axis(margin, key, marks[:, place], None if None in lowered else np.array(lowered)))
    return axes
