"""From coefficients in the inner basis to those of the textbook columns, in the user's units."""

from itertools import product
from typing import Any

import numpy as np

from basisfit.basis.protocol import Coding
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.model.design import Design, along, row_products
from basisfit.model.layout import TermLayout

INTERCEPT_NAME = "Intercept"


def textbook_columns(design: Design, batch: Batch) -> Matrix:
    """(size × rows): the columns that `coef` goes with."""

    def margin_columns(margin: int, count: int) -> Matrix:
        space = design.spaces[margin]
        values = space.textbook(batch.take(space.inputs))
        return values if len(values) == count else space.textbook(batch.take(space.inputs), whole=True)

    out = np.ones((design.size, batch.size))
    for piece, span in design.placed():
        if piece.margins:
            out[span] = row_products(list(map(margin_columns, piece.margins, piece.shape)))
    return out


@record
class Textbook:
    """The linear map T with coef = Tθ. It is applied one margin at a time, and formed only if it is small."""

    design: Design
    layout: TermLayout
    #: For each piece, the coding of each margin.
    codings: tuple[tuple[Coding, ...], ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        names: list[str] = []
        for codings in self.codings:
            own = [coding.names for coding in codings] or [(INTERCEPT_NAME,)]
            names += own[0] if len(own) == 1 else map(":".join, product(*own))
        return tuple(names)

    def columns(self, batch: Batch) -> Matrix:
        """(size × rows): the textbook columns."""
        return textbook_columns(self.design, batch)

    def __call__(self, theta: Any) -> Any:
        """T @ theta, for a vector or matrix of floats or a Double."""
        design, rest = self.design, theta.shape[1:]
        parts = [theta[span].reshape((*p.shape, *rest)) for p, span in design.placed()]
        # A coefficient too large for a float is reported with the fit.
        with np.errstate(all="ignore"), blas_for(design.size):
            for _, _, index, axis in self._steps:
                coding = self.codings[index][axis]
                parts[index] = converted = along(coding.textbook, parts[index], axis)
                if coding.spills:
                    before = (slice(None),) * axis
                    parts[index] = converted[(*before, slice(1, None))]
                    margins = zip(design.pieces[index].margins, self.codings[index], strict=True)
                    others = [(margin, other.unit) for i, (margin, other) in enumerate(margins) if i != axis]
                    self._deposit(parts, others, converted[(*before, slice(0, 1))], axis)
        flat = [part.reshape((piece.size, *rest)) for part, piece in zip(parts, design.pieces, strict=True)]
        return Double.join(flat) if isinstance(theta, Double) else np.concatenate(flat)

    @cached_property
    def matrix(self) -> Matrix:
        pieces, codings = self.design.pieces, self.codings
        if len(pieces) == 2 and not codings[0] and len(codings[1]) == 1 and codings[1][0].spills:
            # A lone polynomial has it ready, and small fits would feel the general way.
            matrix, own = np.zeros((self.design.size,) * 2), codings[1][0].textbook
            matrix[0, 0], matrix[:, 1:] = 1.0, own.high if isinstance(own, Double) else own
            return matrix
        return self(np.eye(self.design.size))

    @cached_property
    def _steps(self) -> list[tuple[bool, int, int, int]]:
        """One space at a time, and those that spill first, so that what spills lands in like coordinates."""
        return sorted(
            (not coding.spills, margin, index, axis)
            for index, (piece, codings) in enumerate(zip(self.design.pieces, self.codings, strict=True))
            for axis, (margin, coding) in enumerate(zip(piece.margins, codings, strict=True))
            if coding.textbook is not None
        )

    def _deposit(
        self, parts: list[Any], margins: list[tuple[int, Vector | None]], values: Any, gone: int
    ) -> None:
        """Add coefficients on these margins to the pieces that span them. Axis `gone` has length 1."""
        values = values.reshape(values.shape[:gone] + values.shape[gone + 1 :])
        for axis, (margin, unit) in enumerate(margins):
            if unit is not None:  # It holds the constant: split that off, as each part has its own owner.
                before, after = margins[:axis], margins[axis + 1 :]
                varying = np.column_stack([-unit[1:], np.eye(len(unit) - 1)])
                self._deposit(parts, before + after, along(np.eye(1, len(unit)), values, axis), axis)
                self._deposit(parts, [*before, (margin, None), *after], along(varying, values, axis)[None], 0)
                return
        present = [margin for margin, _ in margins]
        index = self.layout.owners[frozenset(present)]
        target = self.design.pieces[index].margins
        order = [present.index(margin) for margin in target if margin in present]
        values = values.transpose((*order, *range(len(order), len(values.shape))))
        for axis, (margin, coding) in enumerate(zip(target, self.codings[index], strict=True)):
            if coding.unit is not None and margin in present:
                values = along(np.eye(len(coding.unit))[:, 1:], values, axis)
            elif coding.unit is not None:
                values = along(coding.unit[:, None], values[(slice(None),) * axis + (None,)], axis)
        parts[index] = parts[index] + values

    def receives_spill(self, index: int) -> bool:
        """Whether other pieces can add to this piece's textbook coefficients."""
        atoms = set(self.layout.plans[index].atoms())
        plans = self.layout.plans
        return any(
            atom - {margin} in atoms
            for not_spilling, margin, source, _ in self._steps
            if not not_spilling
            for atom in plans[source].atoms()
        )
