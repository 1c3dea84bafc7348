"""One pass over a design with very many levels. Z is its strands, with a column for every cell, and X the rest."""

import math
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from basisfit.accumulate.dense import blocks
from basisfit.accumulate.engine import Engine
from basisfit.accumulate.levels import loops
from basisfit.accumulate.local.engine import LocalEngine
from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Indices, Matrix, Vector, read_only
from basisfit.core.simd import LANES
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.data.table import CHUNK_ROWS
from basisfit.model.design import Design
from basisfit.model.strands import Compact, Strand

#: Pairs of levels are listed row by row until there are this many, and more than are distinct so far.
LOOSE_PAIRS = 2_000_000


@dataclass(frozen=True, eq=False)
class LevelSums:
    """With A = [1  X  y − centre]. The cells are in the order of the groups, and within each of its strands."""

    #: AᵀWA and ZᵀWA.
    gram: Matrix
    crossed: Matrix
    #: ZᵀWZ: for each group its (strands × strands × cells), and between groups a sparse upper triangle.
    within: list[Matrix]
    between: Any


def level_sums(design: Design, rows: Rows, n: int, centre: float) -> LevelSums:
    """The design has an intercept."""
    compact = Compact.of(design)
    others = design.restricted([piece for i, piece in enumerate(design.pieces) if i not in design.strands])
    summer = _Summer(engine_for(others, n), Compact.of(design, design.strands), centre)
    # Each chunk has a table of its own, which is to be a small part of its cost.
    chunk = CHUNK_ROWS * int(np.clip(design.size // 20_000, 1, 4))
    with blas_for(others.size):
        found = rows.reduce(summer.summarise, _Part.merged, rows=chunk)
        gram = summer.engine.gram(found.sums)
    crossed, within, width = [], [], summer.width
    for group, table in zip(compact.groups, found.tables, strict=True):
        sums = table.whole().sums
        crossed.append(sums.reshape(-1, sums.shape[2])[:, : width + 1] @ summer.conversion())
        # What multiplies a strand's levels is the constant, or else one of the columns after y.
        slopes, totals = iter(range(width + 1, sums.shape[2])), crossed[-1][:, 0].reshape(sums.shape[:2])
        within.append(
            np.stack([sums[..., next(slopes)] if strand.sloped else totals for strand in group], axis=1)
        )
    every = crossed[0] if len(crossed) == 1 else np.vstack(crossed)
    return LevelSums(gram, every, within, _summed(found.pairs, len(every)).tocsr())


@dataclass(frozen=True, eq=False)
class _Table:
    """(strands × cells × columns): sums for the cells that are `present` among `count`. None is all."""

    count: int
    present: Indices | None
    sums: Matrix

    def whole(self) -> "_Table":
        if self.present is None:
            return self
        return _Table(self.count, None, np.zeros((len(self.sums), self.count, self.sums.shape[2]))).adding(
            self
        )

    def adding(self, other: "_Table") -> "_Table":
        """In place, so that a chunk costs no more than its own cells."""
        total = self.whole()
        for sums, added in zip(total.sums, other.sums, strict=True):
            if other.present is None:
                sums += added
            else:
                loops.add_rows(read_only(other.present), read_only(added), sums)
        return total


@dataclass(frozen=True, eq=False)
class _Part:
    sums: Matrix
    tables: list[_Table]
    #: Entries of ZᵀWZ between groups, as (rows, columns, values), which may repeat.
    pairs: list[tuple[Indices, Indices, Vector]]

    def merged(self, other: "_Part") -> "_Part":
        tables, pairs = list(map(_Table.adding, self.tables, other.tables)), self.pairs + other.pairs
        if pairs and sum(len(each[0]) for each in pairs[1:]) > max(LOOSE_PAIRS, len(pairs[0][0])):
            summed = _summed(pairs, sum(table.count * len(table.sums) for table in tables)).tocsr().tocoo()
            pairs = [(summed.row, summed.col, summed.data)]
        return _Part(self.sums + other.sums, tables, pairs)


def _summed(pairs: list[tuple[Indices, Indices, Vector]], size: int) -> Any:
    if not pairs:
        return coo_array((size, size))
    rows, columns, values = map(np.concatenate, zip(*pairs, strict=True))
    return coo_array((values, (rows, columns)), (size, size))


class _Target(NamedTuple):
    """One strand's table, with each row's place and weight in it, and the columns that follow the engine's."""

    places: Indices
    weights: Vector
    table: Matrix
    added: list[Vector]


@dataclass(frozen=True, eq=False)
class _Summer:
    """It holds no rows, as its method is sent to wherever those are."""

    engine: Engine
    strands: Compact
    centre: float

    def summarise(self, batch: Batch) -> _Part:
        groups = self.strands.groups
        slopes = self.strands.design.evaluate(batch) if any(s.sloped for s in self.strands.strands) else None
        weights, y = batch.full_weights, batch.y - self.centre
        cells = [group[0].cells(batch).astype(np.int32, copy=False) for group in groups]
        own = [
            [slopes[s.row] if slopes is not None and s.sloped else None for s in group] for group in groups
        ]
        weighted = [[weights if slope is None else weights * slope for slope in each] for each in own]
        places, tables = zip(*map(self._table, groups, cells), strict=True)
        targets = [
            _Target(where, read_only(each), sums, [y, *(s for s in its_slopes if s is not None)])
            for where, table, its_slopes, its_weights in zip(places, tables, own, weighted, strict=True)
            for sums, each in zip(table.sums, its_weights, strict=True)
        ]
        if isinstance(self.engine, LocalEngine):
            self._add_runs(self.engine, batch, targets)
        else:
            self._add_formed(batch, targets)

        starts, pairs = np.cumsum([0, *(table.count * len(table.sums) for table in tables)]).tolist(), []
        for a, b in combinations(range(len(groups)), 2):
            for (i, first), (j, slope) in product(enumerate(weighted[a]), enumerate(own[b])):
                ends = (
                    cells[a] + (starts[a] + i * tables[a].count),
                    cells[b] + (starts[b] + j * tables[b].count),
                )
                pairs.append((*ends, first if slope is None else first * slope))
        return _Part(self.engine.sums(batch, self.centre), list(tables), pairs)

    @property
    def width(self) -> int:
        """How many of a table's columns stand for those of the engine. Then come y and the group's slopes."""
        return self.engine.padded if isinstance(self.engine, LocalEngine) else self.engine.design.size

    def conversion(self) -> Matrix:
        """From those columns and y to the engine's own and y."""
        found = np.zeros((self.width + 1, self.engine.design.size + 1))
        found[-1, -1], found[:-1, :-1] = 1.0, self._to_free(np.eye(self.width)).T
        return found

    def _to_free(self, raw: Matrix) -> Matrix:
        engine = self.engine
        return engine.to_free(raw[: engine.offsets[-1]]) if isinstance(engine, LocalEngine) else raw

    def _add_runs(self, engine: LocalEngine, batch: Batch, targets: list["_Target"]) -> None:
        for rows, _, runs in engine.runs(batch):
            for places, weights, table, added in targets:
                loops.add_runs(places[rows], weights[rows], runs.starts, runs.values, table)
                for column, values in enumerate(added, self.width):
                    loops.add_values(places[rows], weights[rows], read_only(values[rows]), table, column)

    def _add_formed(self, batch: Batch, targets: list["_Target"]) -> None:
        for rows, part in blocks(replace(batch), self.width):
            columns, values = self.engine.design.evaluate(part), np.empty((0, 0))
            for places, weights, table, added in targets:
                if values.shape[1] != table.shape[1]:
                    values = np.zeros((part.size, table.shape[1]))
                    values[:, : self.width] = columns.T
                for column, each in enumerate(added, self.width):
                    values[:, column] = each[rows]
                loops.add_columns(places[rows], weights[rows], values, table)

    def _table(self, group: list[Strand], cells: Indices) -> tuple[Indices, _Table]:
        """An empty one for these cells, and each row's place in it."""
        count, used = math.prod(group[0].shape), self.width + 1 + sum(strand.sloped for strand in group)
        width = -(-used // LANES) * LANES
        places, present = np.empty(len(cells), np.int32), np.empty(min(count, len(cells)) + 1, np.int32)
        found = loops.renumber(read_only(cells), count, places, present)
        return places, _Table(
            count, None if found == count else present[:found], np.zeros((len(group), found, width))
        )
