"""A learned design: the functions whose combination is the fitted curve."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.data.batch import Batch

INTERCEPT = -1
#: Φ is kept with the fitted rows up to this size.
KEPT_ENTRIES = 20_000
#: Pieces with more than the second number of levels are strands, if together they have more than the first.
MANY_LEVELS, SOME_LEVELS = 400, 12


def strands_among(sizes: Mapping[int, int]) -> tuple[int, ...]:
    """Given the size of each piece that has one column for each level."""
    large = {index: size for index, size in sizes.items() if size > SOME_LEVELS}
    return tuple(large) if sum(large.values()) > MANY_LEVELS else ()


@record
class Piece:
    """Every product of one free function from each margin, the last varying fastest. None make the constant."""

    #: The position of its term in the formula, or INTERCEPT.
    term: int
    #: Positions in the design's spaces.
    margins: tuple[int, ...]
    #: For each margin, `Coding.free`.
    free: tuple[slice | Matrix, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple([f.stop - f.start if isinstance(f, slice) else f.shape[1] for f in self.free])

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@record
class Design:
    """The columns of Φ in the inner, well-conditioned basis: the pieces, one after another."""

    spaces: tuple[Space, ...]
    pieces: tuple[Piece, ...]

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each piece."""
        spans, start = [], 0
        for piece in self.pieces:
            spans.append(slice(start, start := start + piece.size))
        return spans

    def placed(self) -> Iterator[tuple[Piece, slice]]:
        """Each piece with its columns."""
        return zip(self.pieces, self.spans, strict=True)

    def factors(self) -> dict[str, Indicators]:
        """The levels of each factor, by its key in a batch. One that is both fixed and random counts as fixed."""
        found = [each for space in self.spaces for each in space.factors().items()]
        return dict(found) | {key: levels for key, levels in found if not levels.open}

    @cached_property
    def strands(self) -> tuple[int, ...]:
        """The positions of the pieces that have so many levels that their columns are looked up, and not formed."""
        if self.size <= MANY_LEVELS:
            return ()
        simple = [
            isinstance(space.structure(), Indicators) or (space.size == 2 and space.powers() is not None)
            for space in self.spaces
        ]
        pieces = enumerate(self.pieces)
        return strands_among({i: piece.size for i, piece in pieces if all(simple[m] for m in piece.margins)})

    @property
    def width(self) -> int:
        """How many numbers a row of Φ takes, if each strand takes one."""
        return self.size - sum(self.pieces[index].size - 1 for index in self.strands)

    def without_levels(self, piece: Piece) -> Piece:
        """What multiplies the piece's factors."""
        kept = [
            i for i, m in enumerate(piece.margins) if not isinstance(self.spaces[m].structure(), Indicators)
        ]
        return Piece(
            piece.term, tuple([piece.margins[i] for i in kept]), tuple([piece.free[i] for i in kept])
        )

    @cached_property
    def size(self) -> int:
        return self.spans[-1].stop

    @property
    def has_intercept(self) -> bool:
        return self.pieces[0].term == INTERCEPT

    def columns_of(self, term: int) -> Indices:
        return np.arange(self.size)[self.span_of(term)]

    def span_of(self, term: int) -> slice:
        owned = [span for piece, span in self.placed() if piece.term == term]
        return slice(owned[0].start, owned[-1].stop)

    def of_term(self, term: int) -> "Design":
        return self.restricted([piece for piece in self.pieces if piece.term == term])

    def restricted(self, pieces: Sequence[Piece]) -> "Design":
        """The design of these pieces alone, with only the spaces that they use."""
        used = list(dict.fromkeys(margin for piece in pieces for margin in piece.margins))
        renumbered = [
            Piece(piece.term, tuple(map(used.index, piece.margins)), piece.free) for piece in pieces
        ]
        return Design(tuple(self.spaces[margin] for margin in used), tuple(renumbered))

    def with_intercept(self) -> "Design":
        return self if self.has_intercept else Design(self.spaces, (Piece(INTERCEPT, (), ()), *self.pieces))

    def evaluate(self, batch: Batch, out: Matrix | None = None) -> Matrix:
        """(size × rows): Φᵀ."""
        out = np.empty((self.size, batch.size)) if out is None else out
        if (kept := batch.evaluated) is not None and kept[0] is self:
            out[:] = kept[1]
            return out
        self.assemble(lambda space: space.evaluate(batch.take(space.inputs)), out, 1.0)
        if batch.y is not None and out.size <= KEPT_ENTRIES:
            batch.evaluated = self, out.copy()
        return out

    def precise(self, batch: Batch) -> Double:
        """`evaluate` to twice the precision. Every piece must take slices of its spaces."""
        out = Double(*np.empty((2, self.size, batch.size)))
        return self.assemble(lambda space: space.precise(batch.take(space.inputs)), out, _ONE)

    def assemble(self, values_of: Callable[[Space], Any], out: Any, one: Any) -> Any:
        """Fill `out` with the pieces, given each space's values."""
        values: dict[int, Any] = {}
        coded: dict[tuple[int, int], Any] = {}
        for piece, span in self.placed():
            if not piece.size:
                continue
            factors = []
            for margin, free in zip(piece.margins, piece.free, strict=True):
                if margin not in values:
                    values[margin] = values_of(self.spaces[margin])
                if (key := (margin, id(free))) not in coded:
                    coded[key] = values[margin][free] if isinstance(free, slice) else free.T @ values[margin]
                factors.append(coded[key])
            out[span] = row_products(factors) if factors else one
        return out

    def rounding(self) -> float:
        return max([space.rounding() for space in self.spaces], default=0.0)


_ONE = Double(np.array(1.0), np.array(0.0))


def row_products(factors: Sequence[Any]) -> Any:
    """Every product of one row from each factor, the last factor varying fastest."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor[None]).reshape(len(product) * len(factor), factor.shape[1])
    return product


def along(matrix: Any, array: Any, axis: int) -> Any:
    """matrix @ array, where the matrix acts on that axis of the array."""
    shape = array.shape
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if isinstance(array, Double):
        matrix = Double.of(matrix)
    elif isinstance(matrix, Double):
        matrix = matrix.high
    product = matrix @ (
        array.reshape(before, shape[axis], after) if before != 1 else array.reshape(shape[axis], after)
    )
    return product.reshape(*shape[:axis], len(matrix), *shape[axis + 1 :])


def space_coefficients(design: Design, index: int, theta: Vector) -> Matrix:
    """A piece's share of the curve as coefficients on its spaces' own functions: one axis for each margin."""
    piece = design.pieces[index]
    values = theta[design.spans[index]].reshape(piece.shape)
    for axis, (margin, free) in enumerate(zip(piece.margins, piece.free, strict=True)):
        if isinstance(free, slice):
            padding = [(0, 0)] * values.ndim
            padding[axis] = free.start, design.spaces[margin].size - free.stop
            values = np.pad(values, padding)
        else:
            values = along(free, values, axis)
    return values
