"""shape=: which curves of a model must have which shape, as conditions on its coefficients."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import Matrix, Vector
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.design import Piece
from basisfit.model.terms import Formula, term_text
from basisfit.solve.inequalities import Exchange, Nonnegative
from basisfit.solve.problem import Contradiction, Problem, Solution

#: Each shape says that this sign times this derivative is nowhere negative.
DERIVATIVES = {
    "positive": (1, 0),
    "increasing": (1, 1),
    "decreasing": (-1, 1),
    "convex": (1, 2),
    "concave": (-1, 2),
}
#: The limit on the entries of the matrix from θ to the B-spline coefficients of every shaped curve.
MOST_ENTRIES = 50_000_000


def check_shapes(formula: Formula) -> None:
    """Refuse shapes that have no meaning, before any work is done."""
    for term in formula.terms:
        for spline in [basis for basis in term if basis.shapes()]:
            for a, b, left in (
                ("increasing", "decreasing", "a constant"),
                ("convex", "concave", "a straight line"),
            ):
                if a in spline.shapes() and b in spline.shapes():
                    raise BasisfitError(
                        f'the shapes "{a}" and "{b}" of {spline} contradict each other: only {left} has both. '
                        "Remove one."
                    )
            names = [name for name in spline.shapes() if name != "positive"]
            if spline.details()["period"] is not None and names:
                raise BasisfitError(
                    f"period= and shape= contradict each other in {spline}: a curve that repeats cannot be "
                    f"{names[0]} unless it is constant. Remove one."
                )
            for other in filter(None, [*term, *(basis.companion() for basis in term)]):
                if not (other.absorbs or other.straight):
                    raise BasisfitError(
                        f"in {term_text(term)}, the shape cannot be held for every value of {other}. A shaped "
                        "spline can be multiplied by a factor, a plain column or another spline."
                    )


class Shapes:
    """The shapes of a solved model, ready to be imposed on its solutions."""

    def __init__(self, job: Job, solved: Direct) -> None:
        self.points, found = job.points, list(_conditions(job, solved))
        self.names = [f"{shape} in {space.inputs[0]}" for shape, space, _ in found]
        pinned = [
            (index, place)
            for index, (shape, space, _) in enumerate(found)
            if shape == "positive" and self.points is not None
            for place in _places(space, self.points.batch.values[space.inputs[0]])
        ]
        self.exchange = Exchange([condition for _, _, condition in found], np.reshape(pinned, (-1, 2)))

    def hold(self, problem: Problem, free: Solution) -> Solution:
        """The best solution that has the shapes, given the best of all."""
        try:
            return self.exchange.solve(problem, free)
        except Contradiction as found:
            names = " and ".join(dict.fromkeys(self.names[i] for i in found.args[0]))
            pinned = "" if self.points is None else f" through {self.points.text()}"
            raise BasisfitError(
                f"the constraints contradict each other: no curve{pinned} is {names}. Remove a point or a shape. "
                "If the points do have that shape, the spline needs more knots between them: give a larger k."
            ) from None

    def imposed(self, solved: Direct) -> Direct:
        solution = self.hold(solved.problem, solved.solution)
        if solution is solved.solution:
            return solved
        return replace(solved, solution=solution, precise_theta=None, bound=True)


def _conditions(job: Job, solved: Direct) -> Iterator[tuple[str, Space, Nonnegative]]:
    for margin, basis in enumerate(solved.learned.textbook.layout.bases):
        space = solved.learned.design.spaces[margin]
        for shape in dict.fromkeys(basis.shapes()):
            sign, order = DERIVATIVES[shape]
            if len(table := sign * _derivative_table(space, order)):
                for curve, offset in _curves(job, solved, margin, with_level=order == 0):
                    yield shape, space, Nonnegative(table, curve, offset)


def _cells(space: Space) -> Piecewise:
    cells = space.structure()
    assert isinstance(cells, Piecewise)
    return cells


def _places(space: Space, x: Vector) -> Vector:
    """Each x as its cell's number plus its share of the way through that."""
    cells = _cells(space)
    return np.interp(cells.wrapped(x), cells.edges, np.arange(len(cells.edges)))


def _derivative_table(space: Space, order: int) -> Matrix:
    """(cells × powers × functions): each B-spline's derivative in each cell's own coordinate."""
    local = _cells(space).polynomials[1:-1]
    table = np.zeros((*local.shape[:2], space.size))
    for cell, block in enumerate(local):
        table[cell, :, cell : cell + len(block)] = block
    if order < local.shape[1]:
        return np.polynomial.polynomial.polyder(table, order, axis=1)
    # A broken line bends at its knots alone.
    widths = np.diff(_cells(space).edges)[:, None, None]
    return np.diff(table[:, 1:] / widths, axis=0) * np.minimum(widths[1:], widths[:-1])


def _curves(job: Job, solved: Direct, margin: int, with_level: bool) -> Iterator[tuple[Matrix, float]]:
    """Each curve along a spline's input, as B-spline coefficients = matrix @ θ + offset.

    There is one for each corner of whatever multiplies the spline. Only its own pieces can bend a curve,
    but every piece adds to its level: factors at each of their levels, and the others at their means.
    """
    design, own = solved.learned.design, solved.learned.design.spaces[margin]
    with_it = [piece for piece in design.pieces if margin in piece.margins]
    others = {other for piece in with_it for other in piece.margins} - {margin}
    if with_level:
        others |= {other for piece in design.pieces if _all_factors(solved, piece) for other in piece.margins}
    corners = {other: _corners(job, solved, other, with_it) for other in sorted(others)}
    counts = [len(values) for values in corners.values()]
    if math.prod(counts) * own.size * design.size > MOST_ENTRIES:
        raise BasisfitError(
            f"the shape along {own.inputs[0]} would have to hold on {math.prod(counts):,} curves, which is too "
            "many for a model of this size. Use fewer levels, or fit each apart with fit_groups."
        )
    for corner in np.ndindex(*counts):
        at = {other: values[i] for (other, values), i in zip(corners.items(), corner, strict=True)}
        # The value of the constant 1 at this corner: 0 where the corner is a slope.
        units = {other: float(values @ design.spaces[other].constant()) for other, values in at.items()}
        at[margin] = np.eye(own.size)
        curve = np.zeros((own.size, design.size))
        for piece, span in design.placed():
            if margin not in piece.margins and not with_level:
                continue
            if at.keys() >= set(piece.margins):
                block = np.ones((1, 1))
                for each, free in zip(piece.margins, piece.free, strict=True):
                    values = np.atleast_2d(at[each])
                    block = np.kron(block, values[:, free] if isinstance(free, slice) else values @ free)
                curve[:, span] = block * math.prod(units[each] for each in others - set(piece.margins))
            else:
                curve[:, span] = solved.means[span] * math.prod(units.values())
        yield curve, solved.centre * math.prod(units.values()) if with_level else 0.0


def _all_factors(solved: Direct, piece: Piece) -> bool:
    return all(solved.learned.textbook.layout.bases[margin].reads == "label" for margin in piece.margins)


def _corners(job: Job, solved: Direct, margin: int, pieces: list[Piece]) -> Matrix:
    """(corners × functions): values of a space such that a shape that holds at each holds everywhere."""
    space: Space = solved.learned.design.spaces[margin]
    basis = solved.learned.textbook.layout.bases[margin]
    if not basis.straight:
        return np.eye(space.size)  # Indicators and B-splines are nowhere negative, and add up to 1.
    terms = [solved.learned.formula.terms[piece.term] for piece in pieces]
    if not any(each.companion() == basis for term in terms for each in term):
        return space.evaluate([np.array(job.survey.ranges[space.inputs[0]])]).T
    # With by=z, the shape is that of the function that multiplies z, and of any that stands alone.
    zero = [np.zeros(1)]
    slope = space.evaluate(zero, [1]).T
    alone = any(margin not in piece.margins for piece in pieces)
    return np.vstack([slope / np.abs(slope).max(), *(space.evaluate(zero).T if alone else [])])
