"""The method for polynomials and Fourier series, in any sum or product.

Each column of Φ is a product of one function from each axis. A product of two Chebyshev or Fourier
functions is a sum of two others, so ΦᵀΦ often follows from far fewer sums than it has entries.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.accumulate.engine import Engine
from basisfit.accumulate.separable import RESPONSE, WEIGHT
from basisfit.accumulate.separable.program import Program
from basisfit.basis.structure import Axis, Recurrence, Separable
from basisfit.core.arrays import Indices, Matrix, Vector, aligned, read_only
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import Design

#: Past this width BLAS is faster than the loops, unless the sums are few.
MOST_PLAIN_COLUMNS = 400
MOST_DOUBLED_ENTRIES = 4_000_000


class _Linear(NamedTuple):
    """Entry `places` of the upper triangle of ΦᵀWΦ gains `factors` times sum number `sources`."""

    places: Indices
    factors: Vector
    sources: Indices


class _Plan(NamedTuple):
    program: Program
    linear: _Linear
    #: The numbers of the sums Σ w φⱼ y, then Σ w y².
    response: Indices


def separable_engine(design: Design) -> "SeparableEngine | None":
    structures = [space.structure() for space in design.spaces]
    separable = [structure for structure in structures if isinstance(structure, Separable)]
    if not separable or len(separable) < len(structures):
        return None
    if not all(isinstance(free, slice) for piece in design.pieces for free in piece.free):
        return None
    starts = np.cumsum([0, *(len(structure.axes) for structure in separable)])
    columns = np.zeros((design.size, starts[-1]), np.intp)
    for piece, span in design.placed():
        choices = np.indices(piece.shape).reshape(len(piece.shape), piece.size)
        for margin, free, choice in zip(piece.margins, piece.free, choices, strict=True):
            columns[span, starts[margin] : starts[margin + 1]] = separable[margin].indices[free][choice]
    keys = tuple(key for space in design.spaces for key in space.inputs)
    axes = tuple(axis for structure in separable for axis in structure.axes)
    return (SeriesEngine if _is_series(axes[0], columns) else SeparableEngine)(design, keys, axes, columns)


def _is_series(axis: Axis, columns: Indices) -> bool:
    whole = axis.size > 3 and columns.tolist() == [[k] for k in range(axis.size)]
    return whole and isinstance(axis, Recurrence) and axis.doubled() is not None


@record
class SeparableEngine(Engine):
    """Column j is the product over axes a of function columns[j, a]."""

    design: Design
    keys: tuple[str, ...]
    axes: tuple[Axis, ...]
    columns: Indices

    method = "compiled sums"

    def sums(self, batch: Batch, centre: float) -> Matrix:
        plan = self._plan
        if plan is None:
            return Dense(self.design).sums(batch, centre)
        return plan.program.dots(batch.take(self.keys), batch.y, centre, batch.weights)

    def gram(self, sums: Matrix) -> Matrix:
        if self._plan is None:
            return sums
        (_, (places, factors, sources), response), size = self._plan, self.design.size
        gram = np.zeros((size + 1, size + 1))
        gram[np.triu_indices(size)] = np.bincount(places, factors * sums[sources], size * (size + 1) // 2)
        gram[:, size] = sums[response]
        return gram + np.triu(gram, 1).T

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        if len(self.axes) > 2 and self._lines:
            return partial(self._sum_of_lines, theta)
        program, rows = self._evaluation
        return lambda batch: program.combine(batch.take(self.keys), rows, theta)

    @cached_property
    def _lines(self) -> list[tuple[float, float]]:
        """The shift and scale of each axis, if the design is an intercept and a straight line along each."""
        lines = [(a.shift[0], a.scale[0]) for a in self.axes if isinstance(a, Recurrence) and a.size == 2]
        return lines * np.array_equal(self.columns, np.eye(len(lines) + 1, len(lines), -1))

    def _sum_of_lines(self, theta: Vector, batch: Batch) -> Vector:
        """Each input is read where it lies, which the general loop cannot do."""
        from basisfit.accumulate.separable.loops import add_line

        out = np.zeros(batch.size)
        for x, (shift, scale), value in zip(
            batch.take(self.keys), self._lines, theta[1:].tolist(), strict=True
        ):
            add_line(read_only(x), shift, scale * value, out)
        out += theta[0]
        return out

    def project(self, batch: Batch, values: Vector) -> Vector:
        program, sources = self._projection
        return program.dots(batch.take(self.keys), values, 0.0, None)[sources]

    @cached_property
    def _evaluation(self) -> tuple[Program, Indices]:
        program = Program(self.axes)
        return program, program.rows(self.columns)

    @cached_property
    def _projection(self) -> tuple[Program, Indices]:
        program = Program(self.axes)
        rows = program.rows(self.columns)
        return program, program.pair([RESPONSE], rows, np.zeros(len(rows), np.intp), np.arange(len(rows)))

    @cached_property
    def _plan(self) -> _Plan | None:
        size = self.design.size
        doubled = self._doubled_plan() if size > 6 else None
        if doubled is not None and doubled.program.cost() < size * (size / 2 + 6):
            return doubled
        return self._plain_plan() if size <= MOST_PLAIN_COLUMNS else None

    def _plain_plan(self) -> _Plan:
        """One sum for each entry."""
        program, size = Program(self.axes), self.design.size
        right = np.append(program.rows(self.columns), RESPONSE)
        i, j = np.triu_indices(size + 1)
        sources = program.pair([program.product(row, WEIGHT) for row in right], right, i, j)
        inner = sources[j < size]
        return _Plan(program, _Linear(np.arange(len(inner)), np.ones(len(inner)), inner), sources[j == size])

    def _doubled_plan(self) -> _Plan | None:
        """One sum for each function of the doubled axes that some entry needs.

        Half the axes make the left factor of each sum and half the right, so the sums form a matrix product.
        """
        axes = [doubled for axis in self.axes if (doubled := axis.doubled()) is not None]
        sizes, size = [axis.size for axis in axes], self.design.size
        most_terms = size**2 // 2 << int((self.columns > 0).sum(axis=1).max())
        if len(axes) < len(self.axes) or math.prod(sizes) > 2**62 or most_terms > MOST_DOUBLED_ENTRIES:
            return None
        places, factors, codes = self._linearised(sizes)
        needed, sources = np.unique(codes, return_inverse=True)

        program, half = Program(axes), len(axes) // 2
        moments = np.column_stack(np.unravel_index(needed, sizes))
        wanted = np.vstack([moments, self.columns])
        with_response = np.arange(len(wanted)) >= len(moments)
        on_left = np.arange(len(axes)) < half
        left, i = _distinct(wanted * on_left, sizes, with_response)
        right, j = _distinct(wanted * ~on_left, sizes, np.zeros(len(wanted), bool))
        weighted_response = program.product(RESPONSE, WEIGHT)
        roots = np.where(with_response[left], weighted_response, WEIGHT)
        left_rows = [
            program.product(*rows) for rows in zip(program.rows(wanted[left] * on_left), roots, strict=True)
        ]
        right_rows = np.append(program.rows(wanted[right] * ~on_left), RESPONSE)
        squares = left_rows.index(weighted_response), len(right)
        numbers = program.pair(left_rows, right_rows, np.append(i, squares[0]), np.append(j, squares[1]))
        return _Plan(program, _Linear(places, factors, numbers[sources]), numbers[len(moments) :])

    def _linearised(self, sizes: Sequence[int]) -> tuple[Indices, Vector, Indices]:
        """Each entry of ΦᵀΦ as a combination of functions of the doubled axes, coded in mixed radix."""
        i, j = np.triu_indices(self.design.size)
        places, factors, codes = np.arange(len(i)), np.ones(len(i)), np.zeros(len(i), np.int64)
        for axis, size, indices in zip(self.axes, sizes, self.columns.T, strict=True):
            k, a, other, b = axis.product(indices[i[places]], indices[j[places]])
            split = np.flatnonzero(b)
            places = np.append(places, places[split])
            factors = np.append(factors * a, factors[split] * b[split])
            codes = np.append(codes * size + k, codes[split] * size + other[split])
        return places, factors, codes


class SeriesEngine(SeparableEngine):
    """For the commonest model of all: the columns are T₀, T₁, … of one input."""

    def sums(self, batch: Batch, centre: float) -> Matrix:
        from basisfit.accumulate.separable.moments import BLOCK, moments

        axis = cast(Recurrence, self.axes[0])
        x, y = read_only(batch.values[self.keys[0]]), read_only(batch.y)
        weights = read_only(np.empty(0) if batch.weights is None else batch.weights)
        work = aligned(4, BLOCK + 8)  # Padded, so that its rows do not share cache sets.
        return moments(x, axis.shift[0], axis.scale[0], y, centre, weights, axis.size - 1, work)

    def gram(self, sums: Matrix) -> Matrix:
        """2 Tᵢ Tⱼ = Tᵢ₊ⱼ + T|ᵢ₋ⱼ|."""
        size = self.design.size
        i, j = np.indices((size, size))
        gram = np.empty((size + 1, size + 1))
        gram[:size, :size] = (sums[i + j] + sums[abs(i - j)]) / 2
        gram[size] = gram[:, size] = sums[2 * size - 1 :]
        return gram


def _distinct(functions: Indices, sizes: Sequence[int], flags: Vector) -> tuple[Indices, Indices]:
    """Where each distinct (function, flag) first comes, and which of those each row is.

    They are ordered by degree, which packs the needed pairs of left and right into few tiles.
    """
    codes = np.ravel_multi_index(tuple(functions.T), sizes) * 2 + flags
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = np.lexsort((functions[first].sum(axis=1), flags[first]))
    return first[order], np.argsort(order)[inverse]
