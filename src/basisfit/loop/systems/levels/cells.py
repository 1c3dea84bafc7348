"""Where each level lies in the sparse system, and which levels the rows do not determine."""

import math

import numpy as np

from basisfit.accumulate.levels.sums import LevelSums
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.model.strands import Compact, Strand
from basisfit.solve.levels.elimination import swept
from basisfit.solve.levels.following import Following


@record
class Cells:
    """The cells of every strand, in the order of `LevelSums`."""

    compact: Compact

    @cached_property
    def spans(self) -> dict[Strand, slice]:
        found, start = {}, 0
        for strand in (strand for group in self.compact.groups for strand in group):
            found[strand] = slice(start, start := start + math.prod(strand.shape))
        return found

    @cached_property
    def has_column(self) -> Vector:
        return np.concatenate([strand.has_column for strand in self.spans])

    @cached_property
    def columns(self) -> Indices:
        """In the design, of the cells that have one."""
        return np.concatenate([np.arange(strand.span.start, strand.span.stop) for strand in self.spans])

    def joined(self, others: Vector, levels: Vector) -> Vector:
        """A row for each column of the design, from one for each of the other columns and one for each cell."""
        out = np.empty((self.compact.size, *others.shape[1:]))
        out[self.compact.columns] = others
        for strand, span in self.spans.items():
            out[strand.span] = levels[span][strand.has_column] if any(strand.firsts) else levels[span]
        return out

    def leaving(self, following: Following, moves: Matrix) -> Matrix:
        """A row for each column of the design: these moves of the other coefficients, and how the levels follow."""
        out, padded = np.empty((self.compact.size, moves.shape[1])), np.pad(-moves, ((0, 1), (0, 0)))
        out[self.compact.columns], places = moves, np.cumsum(self.has_column) - 1
        for rows, block in following.blocks_times(padded):
            kept = self.has_column[rows]
            out[self.columns[places[rows][kept]]] = block if kept.all() else block[kept]
        return out

    def of_levels(self, values: Vector) -> Vector:
        """One for each cell, from one for each column of the design."""
        out = np.zeros(len(self.has_column))
        out[self.has_column] = values[self.columns]
        return out


@record
class Undetermined:
    """Masks over the cells."""

    #: Holding these at 0 determines the rest.
    held: Vector
    #: These depend on which were held.
    relative: Vector
    causes: list[str]


def undetermined(cells: Cells, sums: LevelSums, fixed: list[Strand], names: tuple[str, ...]) -> Undetermined:
    """Among the `fixed` strands, given the name of each term."""
    held, relative, causes = *np.zeros((2, len(cells.has_column)), bool), []
    for group, blocks in zip(cells.compact.groups, sums.within, strict=True):
        free = np.array([strand.has_column & (strand in fixed) for strand in group])
        lost = free & (swept(blocks * free * free[:, None])[-1] == 0)
        for strand, own in zip(group, lost, strict=True):
            held[cells.spans[strand]], relative[cells.spans[strand]] = (
                own,
                lost.any(axis=0) & (strand in fixed),
            )
            if own.any():
                causes.append(
                    f"{names[strand.term]} has too few distinct rows in {own.sum():,} of its levels"
                )
    factors = [strand for strand in fixed if len(strand.factors) == 1 and not strand.sloped]
    for other in factors[1:]:
        first, second = (factors[0], other) if other.firsts[0] else (other, factors[0])
        count, sets = _connected(sums, cells.spans[first], cells.spans[second])
        if count > 1:
            ours, theirs = sets[: first.shape[0]], sets[first.shape[0] :]
            held[cells.spans[second].start + np.unique(theirs, return_index=True)[1]] = True
            # The intercept is of the two first levels, and so stands only if those are connected.
            known = theirs[0] if ours[0] == theirs[0] or not first.firsts[0] else -1
            relative[cells.spans[first]] |= ours != known
            relative[cells.spans[second]] |= theirs != known
            pair = f"{names[first.term]} and {names[second.term]}"
            causes.append(f"the levels of {pair} fall into {count:,} sets that share no row")
    return Undetermined(held & cells.has_column, relative, causes)


def _connected(sums: LevelSums, first: slice, second: slice) -> tuple[int, Indices]:
    """How many sets the levels of two factors fall into, and if those are several which each is in."""
    from basisfit.solve.levels.loops import connect

    earlier, later = sorted([first, second], key=lambda span: span.start)
    offset = sums.between.height - sums.between.width
    # Every level of the earlier has some of the later, and a few of them are usually enough to join all those.
    for stop in (min(earlier.start + 4 * (later.stop - later.start), earlier.stop), earlier.stop):
        roots = np.arange(sums.between.height, dtype=np.int32)
        for rows, block in sums.between[earlier.start : stop].blocks():
            connect(*block.arrays[:2], earlier.start + rows.start, offset, later.start, later.stop, roots)
        if (count := int(np.count_nonzero(roots[later] == np.arange(later.start, later.stop)))) == 1:
            break
    return count, np.append(roots[first], roots[second])
