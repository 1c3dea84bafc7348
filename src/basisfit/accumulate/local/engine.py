"""The method for splines and factors, where few functions are nonzero on any row.

A row of Φ is held as *runs*: four neighbouring values and where they start. The sums are taken over the
spaces' own functions, which are sparse, and only then combined into the design's free ones.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from basisfit.accumulate.engine import Engine, Nonzero
from basisfit.accumulate.local import RUN
from basisfit.accumulate.local.runs import Margin, Runs, dense_runs, margin_of
from basisfit.basis.structure import Indicators, Piecewise
from basisfit.core.arrays import Matrix, Vector, aligned, read_only, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import ordered_map
from basisfit.data.batch import Batch
from basisfit.data.table import CHUNK_ROWS
from basisfit.model.design import Design, along, space_coefficients

#: Up to this many functions, each start of a run has its own sums. No two updates then overlap in part,
#: which would stall the processor. Beyond it that would take too much memory, and overlaps are rare.
MOST_SPREAD = 520
#: The sums are combined in bands of this many entries, but with this many columns for each piece, which adds calls.
BAND_ENTRIES, BAND = 100_000, 16


@record
class _Tensor:
    """Every product of these spaces' functions. It spans the pieces whose margins are among them."""

    margins: tuple[int, ...]
    shape: tuple[int, ...]
    pieces: list[int]


def local_engine(design: Design) -> "LocalEngine | None":
    local = {
        i for i, space in enumerate(design.spaces) if isinstance(space.structure(), Piecewise | Indicators)
    }
    margins = [margin_of(space) for space in design.spaces]
    # At a level that was not fitted these add up to 0, so they cannot stand for the constant.
    unsummed = {i for i in local if any(levels.open for levels in design.spaces[i].factors().values())}
    blocks: list[_Tensor] = []
    rest = []
    for index in sorted(range(len(design.pieces)), key=lambda i: -len(design.pieces[i].margins)):
        own = set(design.pieces[index].margins)
        home = next((b for b in blocks if own <= set(b.margins) and own >= unsummed & set(b.margins)), None)
        if home is not None:
            home.pieces.append(index)
        elif own & local:
            order = tuple(sorted(own, key=lambda m: (margins[m].width, m)))  # Runs lie along the widest.
            blocks.append(_Tensor(order, tuple(design.spaces[m].size for m in order), [index]))
        else:
            rest.append(index)
    engine = LocalEngine(design, margins, blocks, sorted(rest))
    # In processor cycles for each row: a scattered 4 × 4 update, against a dense row's share of BLAS.
    return engine if blocks and 3 * engine.run_count**2 < design.size * (design.size / 10 + 10) else None


@record
class LocalEngine(Engine):
    """The raw functions are those of the blocks, then the `dense` pieces' columns as they are."""

    design: Design
    margins: list[Margin]
    blocks: list[_Tensor]
    dense: list[int]

    method = "compiled sparse sums"

    @cached_property
    def offsets(self) -> list[int]:
        """Where each block starts among the raw functions, then where the dense ones start and end."""
        sizes = [math.prod(block.shape) for block in self.blocks]
        return np.cumsum([0, *sizes, sum(self.design.pieces[i].size for i in self.dense)]).tolist()

    @cached_property
    def run_count(self) -> int:
        counts = [
            math.prod(self.margins[m].width for m in block.margins[:-1])
            * -(-self.margins[block.margins[-1]].width // RUN)
            for block in self.blocks
        ]
        return sum(counts) + -(-(self.offsets[-1] - self.offsets[-2]) // RUN)

    @property
    def padded(self) -> int:
        """Room for a run at the very end. At 4k + 1, both rows and diagonal of the sums use every cache set."""
        return -(-(self.offsets[-1] + RUN - 1) // 4) * 4 + 1

    def chunk_rows(self) -> int:
        return CHUNK_ROWS * min(4, 1 + self.padded**2 // (3000 * self.run_count**2))

    def sums(self, batch: Batch, centre: float) -> Matrix:
        from basisfit.accumulate.local import loops

        size, spread = self.padded, self.padded <= MOST_SPREAD and self.run_count > 1
        sums = np.zeros((size + 1, size))
        table = aligned(size, size, RUN, zeros=True) if spread else sums
        strides = (size * RUN, RUN) if spread else (1, size)
        own, squares = aligned(size, RUN + 1, RUN, zeros=True), 0.0
        for _, part, runs in self.runs(batch):
            y, weights = read_only(part.y), read_only(np.empty(0) if part.weights is None else part.weights)
            squares += loops.add_sums(*runs, y, centre, weights, table.ravel(), *strides, own)
        if spread:
            loops.fold(table, sums)
        starts = np.arange(size - RUN + 1)
        for i, j in np.ndindex(RUN, RUN):  # The whole is these sums plus their transpose.
            sums[starts + i, starts + j] += own[starts, i, j] / 2
        sums[size] = _folded(own[:, RUN])
        sums[size, -1] = squares
        return sums

    def gram(self, sums: Matrix) -> Matrix:
        raw, size = self.offsets[-1], self.design.size
        once, gram = np.empty((raw, size)), np.empty((size + 1, size + 1))

        def first(band: slice) -> None:
            once[band] = self.to_free(sums[:raw, band] + sums[band, :raw].T).T

        def second(band: slice) -> None:
            columns = self.to_free(np.ascontiguousarray(once[:, band]))[band.start :]
            square = columns[: band.stop - band.start]
            square[:] = (square + square.T) / 2
            gram[band.start : size, band], gram[band, band.start : size] = columns, columns.T

        # A band at a time, so that it stays in cache while it is combined and transposed.
        for combine, count in (first, raw), (second, size):
            bands = spans(count, max(BAND * len(self.design.pieces), BAND_ENTRIES // raw))
            list((ordered_map if len(bands) > 3 else map)(combine, bands))
        gram[size] = gram[:, size] = np.append(self.to_free(sums[-1, :raw, None]), sums[-1, -1])
        return gram

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        raw = self._to_raw(theta)

        def values(batch: Batch) -> Vector:
            from basisfit.accumulate.local.loops import combine

            out = np.empty(batch.size)
            for rows, _, runs in self.runs(batch):
                combine(*runs[:2], raw, out[rows])
            return out

        return values

    def project(self, batch: Batch, values: Vector) -> Vector:
        from basisfit.accumulate.local.loops import add_projections

        projections = aligned(self.padded, RUN, zeros=True)
        for rows, _, runs in self.runs(batch):
            add_projections(*runs[:2], 0, read_only(values[rows]), projections)
        return self.to_free(_folded(projections)[: self.offsets[-1], None])[:, 0]

    def nonzero(self, batch: Batch) -> Nonzero:
        from basisfit.accumulate.local.loops import spread_out

        runs, used = self._filled(Runs.empty(self.run_count, batch.size), batch), np.zeros(self.padded)
        used[runs.starts] = 1
        positions = np.flatnonzero(np.convolve(used, np.ones(RUN))[: self.padded])
        rows, values = np.empty(self.padded, np.intp), np.zeros((len(positions), batch.size))
        rows[positions] = np.arange(len(positions))
        spread_out(*runs[:2], rows, values)
        return Nonzero(self.padded, positions, values)

    def from_nonzero(self, half: Matrix) -> Matrix:
        return self.gram(np.vstack([half, np.zeros(len(half))]))[:-1, :-1]

    def runs(self, batch: Batch) -> Iterator[tuple[slice, Batch, Runs]]:
        """The batch in parts whose runs stay in cache, but long enough that threads seldom wait for the GIL."""
        parts = spans(batch.size, max(512, 48_000 // self.run_count))
        room = Runs.empty(self.run_count, max(rows.stop - rows.start for rows in parts))
        for rows in parts:
            part = batch[rows]
            yield rows, part, self._filled(room.shortened(part.size), part)

    def _filled(self, runs: Runs, batch: Batch) -> Runs:
        used = 0
        for block, offset in zip(self.blocks, self.offsets, strict=False):
            used += runs.after(used).fill([self.margins[m] for m in block.margins], batch, offset)
        if self.dense:
            dense_runs(self._dense_design.evaluate(batch), self.offsets[-2], runs.after(used))
        return runs

    def to_free(self, raw: Matrix) -> Matrix:
        """Zᵀ raw, where the free functions are the raw ones times Z."""
        design, columns = self.design, raw.shape[1]
        out = np.empty((design.size, columns))
        for block, offset in zip(self.blocks, self.offsets, strict=False):
            # By the functions taken along the first axes, which many of a product's pieces share.
            done: dict[tuple[int, ...], Matrix] = {
                (): raw[offset : offset + math.prod(block.shape)].reshape(*block.shape, columns)
            }
            for index in block.pieces:
                piece, taken = design.pieces[index], tuple[int, ...]()
                free_of = dict(zip(piece.margins, piece.free, strict=True))
                for axis, margin in enumerate(block.margins):
                    values, free = done[taken], free_of.get(margin)
                    if (taken := (*taken, id(free))) in done:
                        continue
                    free = design.spaces[margin].constant()[:, None] if free is None else free
                    done[taken] = (
                        values[(slice(None),) * axis + (free,)]
                        if isinstance(free, slice)
                        else along(free.T, values, axis)
                    )
                order = [
                    block.margins.index(m) for m in (*piece.margins, *set(block.margins) - set(piece.margins))
                ]
                out[design.spans[index]] = done[taken].transpose(*order, -1).reshape(piece.size, columns)
        out[self._dense_columns] = raw[self.offsets[-2] :]
        return out

    def _to_raw(self, theta: Vector) -> Vector:
        """Zθ."""
        design, raw = self.design, np.zeros(self.padded)
        for block, offset in zip(self.blocks, self.offsets, strict=False):
            for index in block.pieces:
                values, margins = (
                    space_coefficients(design, index, theta),
                    list(design.pieces[index].margins),
                )
                for margin in set(block.margins) - set(margins):
                    values = np.multiply.outer(values, design.spaces[margin].constant())
                    margins.append(margin)
                raw[offset : offset + values.size] += values.transpose(
                    [margins.index(m) for m in block.margins]
                ).ravel()
        raw[self.offsets[-2] : self.offsets[-1]] = theta[self._dense_columns]
        return raw

    @cached_property
    def _dense_design(self) -> Design:
        return self.design.restricted([self.design.pieces[i] for i in self.dense])

    @cached_property
    def _dense_columns(self) -> list[int]:
        return [j for i in self.dense for j in range(self.design.size)[self.design.spans[i]]]


def _folded(by_start: Matrix) -> Vector:
    """Sums for each function, from sums for each start of a run."""
    sums = by_start[:, 0].copy()
    for k in range(1, RUN):
        sums[k:] += by_start[:-k, k]
    return sums
