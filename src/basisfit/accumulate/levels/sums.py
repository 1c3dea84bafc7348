"""One pass over a design with very many levels. Z is its strands, with a column for every cell, and X the rest."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.accumulate.levels import loops
from basisfit.accumulate.levels.pairs import MOST_HELD, Pairs
from basisfit.accumulate.local.engine import LocalEngine
from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Indices, Matrix, Vector, read_only, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.simd import LANES
from basisfit.core.sparse import SparseRows
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.model.design import Design
from basisfit.model.strands import Compact

#: Columns are evaluated in blocks of this size. Smaller ones would leave the threads waiting for Python.
BLOCK_ENTRIES = 200_000


@record
class LevelSums:
    """With A = [1  X  y − centre]. The cells are in the order of the groups, and within each of its strands."""

    #: AᵀWA.
    gram: Matrix
    #: ZᵀWA is table @ conversion. Its first column has the `totals`.
    table: Matrix
    conversion: Matrix
    totals: Vector
    #: ZᵀWZ: for each group its (strands × strands × cells), and between groups a sparse upper triangle, which
    #: lacks the first group's empty columns.
    within: list[Matrix]
    between: SparseRows


def level_sums(design: Design, rows: Rows, n: int, centre: float) -> LevelSums:
    """The design has an intercept."""
    others = design.restricted([piece for i, piece in enumerate(design.pieces) if i not in design.strands])
    summer = _Summer(engine_for(others, n), Compact.of(design, design.strands), centre)
    with blas_for(others.size):
        # Pairs too many to hold are as large as the rows, so a cluster gains nothing by sending those instead.
        here = summer.most_pairs(n) > MOST_HELD
        found = summer.settled(rows.reduce(summer.summarise, summer.merged, here=here))
        gram, table, conversion = summer.engine.gram(found.sums), found.table, summer.conversion()
        assert table is not None
        totals = table @ conversion[:, 0]
    within = []
    for group, start, end in zip(summer.strands.groups, summer.starts, summer.starts[1:], strict=False):
        # What multiplies a strand's levels is the constant, or else one of the columns after y.
        sums = [
            table[:, summer.width + 1 + summer.sloped.index(s.row)] if s.sloped else totals for s in group
        ]
        within.append(np.stack([each[start:end].reshape(len(group), -1) for each in sums], axis=1))
    return LevelSums(gram, table, conversion, totals, within, found.pairs.total())


class _Entries(NamedTuple):
    """Some rows as they are added to the table: once for each strand, at their places and times their weights."""

    targets: list[tuple[Indices, Vector]]
    #: As `Runs`, or without `starts` as (the table's columns × rows).
    starts: Indices | None
    values: Matrix

    def add_to(self, table: Matrix) -> None:
        for places, weights in self.targets:
            if self.starts is None:
                loops.add_columns(places, weights, self.values, table)
            else:
                loops.add_runs(places, weights, self.starts, self.values, table)


class _Part(NamedTuple):
    sums: Matrix
    #: A row of sums for each cell. A chunk that is smaller than that has only entries, which wait for a merge.
    table: Matrix | None
    entries: list[_Entries]
    #: ZᵀWZ between groups.
    pairs: Pairs


@record
class _Summer:
    """It holds no rows, as its methods are sent to wherever those are."""

    engine: Engine
    strands: Compact
    centre: float

    @cached_property
    def starts(self) -> list[int]:
        """Of each group among the cells, and then their number."""
        sizes = [len(group) * math.prod(group[0].shape) for group in self.strands.groups]
        return np.cumsum([0, *sizes]).tolist()

    @cached_property
    def sloped(self) -> list[int]:
        return [strand.row for strand in self.strands.strands if strand.sloped]

    @cached_property
    def width(self) -> int:
        """How many of the table's columns stand for those of the engine. Then come y and the slopes."""
        return self.engine.padded if isinstance(self.engine, LocalEngine) else self.engine.design.size

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the table. Runs need whole quads in each row."""
        added = 1 + len(self.sloped)
        if isinstance(self.engine, LocalEngine):
            return self.starts[-1], self.width + _in_quads(added)
        return self.starts[-1], self.width + added

    def most_pairs(self, n: int) -> int:
        return sum(
            len(a) * len(b) * min(n, math.prod(a[0].shape) * math.prod(b[0].shape))
            for a, b in combinations(self.strands.groups, 2)
        )

    def summarise(self, batch: Batch) -> _Part:
        slopes = self.strands.design.evaluate(batch) if self.sloped else np.empty((0, batch.size))
        groups = []
        for group, start in zip(self.strands.groups, self.starts, strict=False):
            cells, count = group[0].cells(batch).astype(np.int32, copy=False), math.prod(group[0].shape)
            groups.append(
                [
                    (cells + (start + i * count), slopes[s.row] if s.sloped else None)
                    for i, s in enumerate(group)
                ]
            )
        weights = batch.full_weights
        weighted = [
            [(at, weights if slope is None else weights * slope) for at, slope in each] for each in groups
        ]
        loose = tuple(
            (rows, columns - self.starts[1], first if slope is None else first * slope)
            for a, b in combinations(range(len(groups)), 2)
            for (rows, first), (columns, slope) in product(weighted[a], groups[b])
        )
        pairs = Pairs((self.starts[-1], self.starts[-1] - self.starts[1]), loose)
        targets = [(read_only(at), read_only(each)) for group in weighted for at, each in group]
        entries = self._entries(batch, targets, [batch.y - self.centre, *slopes[self.sloped]])
        each = LANES * (self.engine.run_count + 1) if isinstance(self.engine, LocalEngine) else self.shape[1]
        sums = self.engine.sums(batch, self.centre)
        if batch.size * each < math.prod(self.shape):
            return _Part(sums, None, list(entries), pairs)
        table = np.zeros(self.shape)
        for some in entries:
            some.add_to(table)
        return _Part(sums, table, [], pairs)

    def merged(self, first: _Part, second: _Part) -> _Part:
        """In the first's table, so that a chunk costs no more than its own rows."""
        both = _Part(
            first.sums + second.sums,
            _added(first.table, second.table),
            first.entries + second.entries,
            first.pairs + second.pairs,
        )
        return self.settled(both)

    def settled(self, part: _Part) -> _Part:
        """With its entries in its table."""
        table = np.zeros(self.shape) if part.table is None else part.table
        for some in part.entries:
            some.add_to(table)
        return part._replace(table=table, entries=[])

    def conversion(self) -> Matrix:
        """From the table's columns to the engine's own and y."""
        engine, raw = self.engine, np.eye(self.width)
        found = np.zeros((self.shape[1], engine.design.size + 1))
        found[self.width, -1] = 1.0
        found[: self.width, :-1] = (
            engine.to_free(raw[: engine.offsets[-1]]).T if isinstance(engine, LocalEngine) else raw
        )
        return found

    def _entries(
        self, batch: Batch, targets: list[tuple[Indices, Vector]], added: list[Vector]
    ) -> Iterator[_Entries]:
        """`added` are the columns that follow the engine's."""

        def of(rows: slice) -> list[tuple[Indices, Vector]]:
            return [(places[rows], weights[rows]) for places, weights in targets]

        if not isinstance(self.engine, LocalEngine):
            for rows, part in (
                (rows, batch[rows]) for rows in spans(batch.size, max(BLOCK_ENTRIES // self.width, 512))
            ):
                columns = np.empty((self.shape[1], part.size))
                self.engine.design.evaluate(part, columns[: self.width])
                np.stack([each[rows] for each in added], out=columns[self.width :])
                yield _Entries(of(rows), None, columns)
            return
        count, more = self.engine.run_count, _in_quads(len(added)) // LANES
        for rows, part, runs in self.engine.runs(batch):
            starts, values = (
                np.empty((count + more, part.size), runs.starts.dtype),
                np.zeros((count + more, part.size, LANES)),
            )
            starts[:count], values[:count] = runs.starts, runs.values
            starts[count:] = self.width + LANES * np.arange(more)[:, None]
            for j, each in enumerate(added):
                values[count + j // LANES, :, j % LANES] = each[rows]
            yield _Entries(of(rows), starts, values)


def _in_quads(count: int) -> int:
    return -(-count // LANES) * LANES


def _added(first: Any, second: Any) -> Any:
    """In place where it can be. None is nothing."""
    if first is None or second is None:
        return second if first is None else first
    first += second
    return first
