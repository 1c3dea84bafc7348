"""The sum of squares as a function of the searched parameters alone, for many trials at once.

The linear coefficients are solved for at each trial (Golub and Pereyra 1973), and the Jacobian is Kaufman's (1975).
The model's other terms do not move, so they are projected out of everything beforehand.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE
from basisfit.basis.parametric.template import Template
from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector, products, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.algebra import ONE
from basisfit.solve.marquardt import Local, descend, solve_within, times, unit_inverse

#: Trials are taken so many at a time that their columns stay in cache.
BLOCK_ENTRIES = 150_000


class Part(NamedTuple):
    """One basis with unknown parameters."""

    template: Template
    x: list[Any]
    #: (count × rows): in a product with other bases, each function is multiplied by each of these.
    multipliers: Matrix | None = None
    #: Which rows of values are allowed, or None for all.
    admits: Callable[[Matrix], Vector | None] = lambda values: None

    @property
    def width(self) -> int:
        return len(self.template.coefficients) * (1 if self.multipliers is None else len(self.multipliers))


@record
class Projection:
    """Arrays along the rows are shared by the trials. For groups, they have a first axis with a problem for each."""

    parts: list[Part]
    y: Vector
    weights: Vector | None
    #: (columns × rows): the other terms, and the diagonal of their penalty.
    others: Matrix
    shrink: Vector
    #: (2 × count): the least and greatest value of each parameter, and of each linear coefficient.
    limits: Matrix
    linear_limits: Matrix

    @cached_property
    def places(self) -> list[slice]:
        """Where each part's parameters lie among all."""
        ends = np.cumsum([0, *(len(part.template.parameters) for part in self.parts)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def components(self) -> list[Indices]:
        """The positions of the parameters of each."""
        return [
            place.start
            + np.flatnonzero([part.template.searched[s.position] in names for s in part.template.parameters])
            for part, place in zip(self.parts, self.places, strict=True)
            for names in part.template.components
        ]

    @cached_property
    def root_weights(self) -> Vector | None:
        return None if self.weights is None else np.sqrt(self.weights)

    @cached_property
    def _absorbed(self) -> Matrix:
        """B, where I − BᵀB is the symmetric root of what takes the other terms' penalised fit from a column."""
        columns = self.others if self.root_weights is None else self.others * self.root_weights
        gram = columns @ columns.T + np.diag(self.shrink)
        norms = np.sqrt(gram.diagonal()) + 1e-300
        values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
        kept = values > 1e-11
        basis = (vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]).T @ columns
        shares, vectors = np.linalg.eigh(basis @ basis.T)
        left = np.where(shares > 1 - 1e-5, 0.0, 1 - shares)
        return (vectors / np.sqrt(np.where(left > 0, 1 + np.sqrt(left), shares))).T @ basis

    def _less_others(self, columns: Matrix) -> Matrix:
        """In place."""
        if len(self.others):
            flat, absorbed = columns.reshape(-1, columns.shape[-1]), self._absorbed
            flat -= (flat @ absorbed.T) * absorbed if len(absorbed) == 1 else (flat @ absorbed.T) @ absorbed
        return columns

    @cached_property
    def target(self) -> Vector:
        """What the other terms leave of the weighted y."""
        if self.root_weights is None:
            return self._less_others(self.y.copy()) if len(self.others) else self.y
        return self._less_others(self.y * self.root_weights)

    @cached_property
    def floor(self) -> float:
        """Rounding alone leaves about this sum of squares."""
        return float(
            EPSILON**2 * np.mean(np.vecdot(self.y, self.y if self.weights is None else self.y * self.weights))
        )

    def _stacked(self, rows: list[Any], count: int) -> Matrix:
        out = np.empty((count, len(rows), self.y.shape[-1]))
        for j, row in enumerate(rows):
            out[:, j] = row
        if self.root_weights is not None:
            out *= self.root_weights[..., None, :]
        return out

    def _columns(self, values: Matrix) -> tuple[Matrix, Callable[[Matrix], Matrix]]:
        """(trials × coefficients × rows), weighted, and what gives the like for the tangents at some coefficients."""
        rows, slopes = [], []
        for part, place in zip(self.parts, self.places, strict=True):
            functions, slope = part.template.at(part.x, values[:, place])
            rows += (
                functions
                if part.multipliers is None
                else [f * m for f in functions for m in part.multipliers]
            )
            slopes.append(slope)

        def tangents(theta: Matrix) -> Matrix:
            found, start = [], 0
            for part, slope in zip(self.parts, slopes, strict=True):
                own = theta[:, start : (start := start + part.width)].reshape(
                    len(theta), len(part.template.coefficients), -1
                )
                found += slope(
                    list((own if part.multipliers is None else own @ part.multipliers).swapaxes(0, 1))
                )
            return self._stacked(found, len(theta))

        return self._stacked(rows, len(values)), tangents

    def _solved(self, values: Matrix, refined: bool) -> "_Solved":
        columns, tangents = self._columns(values)
        squares, units = np.vecdot(columns, columns), np.ones(columns.shape[:2])
        if (extreme := ~((squares > 1e-150) & (squares < 1e150))).any():
            sizes = np.abs(wild := columns[extreme]).max(axis=1, keepdims=True)
            sizes[sizes < 1e-290] = np.inf  # Its coefficient could not be held.
            sizes[(sizes > 1e280) & (sizes < np.inf)] = np.nan  # Nor could its tangents.
            columns[extreme], units[extreme] = wild / sizes, np.minimum(sizes[:, 0], 1e308)
            squares = np.vecdot(columns, columns)
        valid = np.isfinite(squares).all(axis=1)
        if not valid.all():
            columns[~valid] = 0
        for part, place in zip(self.parts, self.places, strict=True):
            if (admitted := part.admits(values[:, place])) is not None:
                valid &= admitted
        gram, target = products(self._less_others(columns), columns), self.target[..., None, :]
        # What the other terms all but explain is rounding, and must not be fitted.
        live = gram.diagonal(axis1=1, axis2=2) > 1e-22 * squares
        if np.isfinite(limits := self.linear_limits).any():
            low, high = (limits if limits.ndim == 3 else limits[:, None]) * units
            theta, inverse = solve_within(gram, np.vecdot(columns, target), live, low, high)
        else:
            theta = times(inverse := unit_inverse(gram, live), np.vecdot(columns, target))
        residuals = self.target - _combined(theta, columns)
        if refined:
            theta += (change := times(inverse, np.vecdot(columns, residuals[:, None])))
            residuals -= _combined(change, columns)
        rss = np.vecdot(residuals, residuals)
        cancellation = np.vecdot(theta**2, gram.diagonal(axis1=1, axis2=2)) / np.vecdot(
            theta, times(gram, theta)
        )
        return _Solved(
            np.where(valid & (rss >= 0), rss, np.inf),
            theta / units,
            residuals,
            columns,
            inverse,
            units,
            cancellation,
            tangents,
        )

    def _blocks(self, values: Matrix) -> Iterator[tuple["Projection", Matrix]]:
        entries = self.y.shape[-1] * (self.linear_limits.shape[-1] + 1)
        blocks = spans(len(values), max(1, BLOCK_ENTRIES // entries))
        for block in blocks:
            yield self if len(blocks) == 1 else self.trials(block), values[block]

    def rss(self, values: Matrix) -> Vector:
        """Infinite where the values are not allowed, or leave the curve undefined."""
        return np.concatenate([problem._solved(some, False).rss for problem, some in self._blocks(values)])

    def fewest_rows(self, values: Matrix) -> float:
        """About how many rows lie under the narrowest function."""
        squares = self._columns(values)[0][0] ** 2
        shares = squares / squares.sum(axis=1, keepdims=True)
        return float(1 / np.vecdot(shares, shares).max())

    def residuals(self, values: Matrix) -> Matrix:
        return self._solved(values, False).residuals

    def local(self, values: Matrix, refined: bool = True) -> Local:
        """Unless it is `refined`, this loses digits where the columns or tangents are nearly dependent."""
        return _joined([problem._linearised(some, refined).local for problem, some in self._blocks(values)])

    def linearised(self, values: Matrix) -> "Linearisation":
        found = [problem._linearised(some, False) for problem, some in self._blocks(values)]
        return Linearisation(
            _joined([each.local for each in found]), *map(np.concatenate, list(zip(*found, strict=True))[1:])
        )

    def _linearised(self, values: Matrix, refined: bool) -> "Linearisation":
        solved = self._solved(values, refined)
        tangents = self._less_others(solved.tangents(solved.theta))
        crossed = products(tangents, solved.columns)
        following = crossed @ solved.inverse
        if refined:
            whole = np.vecdot(tangents, tangents)
            tangents -= following @ solved.columns
            # A parameter that the coefficients can stand in for would wander off after its rounding error.
            tangents[np.vecdot(tangents, tangents) < 1e-24 * whole] = 0
        information = products(tangents, tangents) - (0 if refined else following @ crossed.mT)
        pull = np.vecdot(tangents, solved.residuals[:, None])
        if not (sound := np.isfinite(information).all(axis=(1, 2)) & np.isfinite(pull).all(axis=1)).all():
            information[~sound], pull[~sound] = 0, 0
        local, units = (
            Local(values, solved.rss, pull, information, solved.theta, solved.cancellation),
            solved.units[:, None],
        )
        return Linearisation(local, solved.residuals, solved.inverse / units / units.mT, following / units)

    def descended(self, starts: Matrix, tolerance: float, most_steps: int = 60) -> Local:
        """From each start, of which only the best are taken all the way."""
        low, high = self.limits
        first = self.local(starts.clip(low, high))
        return descend(
            lambda values, _: self.local(values), first, low, high, tolerance, self.floor, most_steps, True
        )[0]

    def digest(self) -> bytes:
        """Of all its numbers."""
        arrays = [self.y, self.weights, self.others, self.shrink, self.limits, self.linear_limits]
        arrays += [each for part in self.parts for each in (*part.x, part.multipliers)]
        return blake2b(b"|".join(b"" if each is None else each.tobytes() for each in arrays)).digest()

    def on(self, rows: Indices) -> "Projection":
        """The same problem on some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        fewer = self.mapped(lambda values: values[..., rows], weights)
        return replace(fewer, shrink=self.shrink * len(rows) / len(self.y))

    def trials(self, which: Indices | slice) -> "Projection":
        """The problem of some of the trials, where each has rows or bounds of its own."""
        if self.linear_limits.ndim > 2:
            return replace(self, linear_limits=self.linear_limits[:, which])
        if self.y.ndim == 1:
            return self
        weights = None if self.weights is None else self.weights[which]
        return self.mapped(lambda values: values[which] if len(values) else values, weights)

    def mapped(self, change: Callable[[Matrix], Matrix], weights: Vector | None) -> "Projection":
        """With every array along the rows changed."""
        parts = [
            p._replace(
                x=list(map(change, p.x)), multipliers=None if p.multipliers is None else change(p.multipliers)
            )
            for p in self.parts
        ]
        return replace(self, parts=parts, y=change(self.y), weights=weights, others=change(self.others))


_CONSTANT = Part(Template((ONE,), (INTERCEPT_VARIABLE,), ()), [])


def with_constant(problem: Projection) -> Projection:
    """Where the other terms are just the intercept: with that as the last of the coefficients instead."""
    limits = np.column_stack([problem.linear_limits, (-np.inf, np.inf)])
    parts, others, shrink = [*problem.parts, _CONSTANT], problem.others[:0], problem.shrink[:0]
    return replace(problem, parts=parts, others=others, shrink=shrink, linear_limits=limits)


class Linearisation(NamedTuple):
    local: Local
    residuals: Matrix
    #: For the coefficients: the inverse of their Gram matrix, and how fast they fall as each parameter grows.
    inverse: Matrix
    following: Matrix

    def joint_inverse(self, free: Matrix) -> Matrix:
        """For the parameters and then the coefficients together, with only those parameters `free` to move."""
        own = unit_inverse(self.local.information, free)
        crossed = -own @ self.following
        return np.block([[own, crossed], [crossed.mT, self.inverse - self.following.mT @ crossed]])


def _joined(parts: list[Local]) -> Local:
    return parts[0] if len(parts) == 1 else Local(*map(np.concatenate, zip(*parts, strict=True)))


class _Solved(NamedTuple):
    rss: Vector
    theta: Matrix
    residuals: Matrix
    #: These and the inverse of their Gram matrix are in `units` of their own.
    columns: Matrix
    inverse: Matrix
    units: Matrix
    cancellation: Vector
    tangents: Callable[[Matrix], Matrix]


def _combined(theta: Matrix, columns: Matrix) -> Matrix:
    return np.einsum("mk,mkn->mn", theta, columns)
