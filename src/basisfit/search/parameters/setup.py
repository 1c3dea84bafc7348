"""From a formula and a sample of rows to the problem that the search sees."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from basisfit.basis.parametric import Outline, Parametric
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError
from basisfit.model.design import Piece
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula
from basisfit.search.parameters.projection import Part, Projection

#: The degrees of freedom that each penalty leaves while the parameters are still unknown.
STIFF_EDF = 7


def outline_in(learned: Learned, basis: Parametric) -> Outline:
    margin = learned.margin(basis)
    return basis.outline_for(learned.design.spaces[margin], learned.textbook.layout.shiftable[margin])


def learned_blank(
    formula: Formula, survey: Survey, bases: Mapping[Basis, Parametric]
) -> tuple[Learned, list[Parametric]]:
    """The design with these bases in their places, at values that mean nothing, and the bases as they are there."""
    blank = {
        written: basis.found([1.0] * len(basis.outline(survey, True).template.parameters), {})
        for written, basis in bases.items()
    }
    return learn(formula.mapped(lambda basis: blank.get(basis, basis)), survey), list(blank.values())


def projection_of(
    learned: Learned, bases: Sequence[Parametric], batch: Batch, weights: Vector | None, share: float = 1.0
) -> Projection:
    """With these `weights` of the penalties, or else stiff ones. The batch is that `share` of their rows."""
    design, margins = learned.design, list(map(learned.margin, bases))
    batch, apart = learned.formula.less_offsets(batch), {*margins}
    apart.update(learned.margin(offset) for (offset,) in learned.formula.offsets)
    still = [(piece, span) for piece, span in design.placed() if apart.isdisjoint(piece.margins)]
    columns = np.r_[tuple(span for _, span in still)] if still else np.empty(0, np.intp)
    others = (
        design.restricted([piece for piece, _ in still]).evaluate(batch)
        if still
        else np.empty((0, batch.size))
    )
    diagonals = learned.diagonals()[:, columns]
    if weights is None:
        squares = others**2 @ batch.root_weights**2
        given = [penalty.weight for penalty in learned.penalties]
        weights = np.array(
            [_stiff(d, squares) / share if w is None else w for d, w in zip(diagonals, given, strict=True)]
        )

    parts, limits, linear_limits = [], [], []
    for basis, margin in zip(bases, margins, strict=True):
        outline, space = outline_in(learned, basis), design.spaces[margin]
        pieces = [piece for piece in design.pieces if margin in piece.margins]
        if any(len(set(margins).intersection(piece.margins)) > 1 for piece in pieces):
            raise BasisfitError(
                f"{basis} is multiplied by another term with unknown parameters. Write an equation instead."
            )
        template, x = outline.template, batch.take(space.inputs)
        part = Part(template, template.arrays(x), _multipliers(learned, pieces, margin, batch), basis.admits)
        ends = basis.limits(outline, [slot.name for slot in template.coefficients])
        if part.multipliers is not None and basis.bounds and np.isfinite(ends).any():
            raise BasisfitError(
                f"{basis} is in a product, so bounds= cannot hold its coefficients. Use by= instead."
            )
        ends = ends if part.multipliers is None else np.full_like(ends, np.inf) * [[-1], [1]]
        parts.append(part)
        limits.append(basis.limits(outline, [slot.name for slot in template.parameters]))
        linear_limits.append(ends.repeat(part.width // ends.shape[1], axis=1))
    shrink = weights[: len(diagonals)] @ diagonals * share
    return Projection(
        parts, batch.y, batch.weights, others, shrink, np.hstack(limits), np.hstack(linear_limits)
    )


def _multipliers(learned: Learned, pieces: list[Piece], margin: int, batch: Batch) -> Matrix | None:
    if [piece.margins for piece in pieces] == [(margin,)]:
        return None
    found = []
    for piece in pieces:
        kept = [i for i, other in enumerate(piece.margins) if other != margin]
        rest = replace(
            piece, margins=tuple(piece.margins[i] for i in kept), free=tuple(piece.free[i] for i in kept)
        )
        found.append(learned.design.restricted([rest]).evaluate(batch))
    return np.vstack(found)


def _stiff(diagonal: Vector, squares: Vector) -> float:
    """About the weight that leaves STIFF_EDF of the penalised functions."""
    turning = np.sort(squares[diagonal > 0] / diagonal[diagonal > 0])[::-1]
    return float(turning[min(STIFF_EDF, len(turning)) - 1]) if len(turning) else 0.0
