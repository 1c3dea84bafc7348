"""A derivative as a design of its own, which the compiled loops can evaluate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.basis.protocol import Coding, Space
from basisfit.basis.structure import Piecewise, Recurrence, Rotation, Separable
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.model.design import Design, Piece, along, space_coefficients


def derived(design: Design, theta: Vector, key: str, order: int) -> tuple[Design, Vector] | None:
    """The design and θ of the derivative along this input, if one space reads it and has a structure."""
    readers = [margin for margin, space in enumerate(design.spaces) if key in space.inputs]
    if len(readers) != 1:
        return None
    (margin,), spaces = readers, list(design.spaces)
    structure = spaces[margin].structure()
    if isinstance(structure, Piecewise):
        spaces[margin], matrix = _Slopes(spaces[margin], order), np.eye(structure.size)
    elif isinstance(structure, Separable) and (step := _differentiation(structure)) is not None:
        matrix = np.linalg.matrix_power(step, order)
    else:
        return None
    pieces, parts = [], []
    for index, piece in enumerate(design.pieces):
        if margin in piece.margins:
            pieces.append(
                Piece(piece.term, piece.margins, tuple(slice(0, spaces[m].size) for m in piece.margins))
            )
            parts.append(along(matrix, space_coefficients(design, index, theta), piece.margins.index(margin)))
    return Design(tuple(spaces), ()).restricted(pieces), np.concatenate([part.ravel() for part in parts])


def _differentiation(structure: Separable) -> Matrix | None:
    """The matrix that takes a curve's coefficients to its slope's, for a whole Chebyshev or Fourier axis."""
    axis, size = structure.axes[0], len(structure.indices)
    if len(structure.axes) > 1 or structure.indices[:, 0].tolist() != list(range(axis.size)):
        return None
    if isinstance(axis, Rotation):
        rates = np.zeros(size - 1)
        rates[1::2] = 2 * np.pi / axis.period * np.arange(1, axis.harmonics + 1)
        return np.diag(rates, -1) - np.diag(rates, 1)
    if isinstance(axis, Recurrence) and axis.doubled() is not None:
        return np.vstack([np.polynomial.chebyshev.chebder(np.eye(size), scl=axis.scale[0]), np.zeros(size)])
    return None


@record
class _Slopes(Space):
    """A derivative of each function of a piecewise space. It is evaluated, and never fitted."""

    whole: Space
    order: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", self.whole.inputs)

    @property
    def size(self) -> int:
        return self.whole.size

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return self.whole.evaluate(x, [self.order + (orders[0] if orders else 0)])

    def structure(self) -> Piecewise:
        whole = self.whole.structure()
        assert isinstance(whole, Piecewise)
        slopes = np.polynomial.polynomial.polyder(whole.polynomials, self.order, axis=1)
        return replace(whole, polynomials=slopes * whole.scales[:, None, None] ** self.order)

    def coding(self, whole: bool = False) -> Coding:
        return self.whole.coding(whole)
