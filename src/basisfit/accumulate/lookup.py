"""The engine for very many levels: their coefficients are looked up, and another engine takes the rest."""

from collections.abc import Callable

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import Design
from basisfit.model.strands import Compact


@record
class LevelEngine(Engine):
    design: Design
    #: Gives the engine for a design whose columns are all to be formed.
    plain: Callable[[Design], Engine]

    method = "compiled sparse sums"

    @cached_property
    def _whole(self) -> Engine:
        """For the options that the system for many levels does not take."""
        return self.plain(self.design)

    @cached_property
    def _compact(self) -> Compact:
        return Compact.of(self.design)

    @cached_property
    def _others(self) -> Engine | None:
        pieces = [piece for i, piece in enumerate(self.design.pieces) if i not in self.design.strands]
        return self.plain(self.design.restricted(pieces)) if pieces else None

    @cached_property
    def _slopes(self) -> Design:
        return Compact.of(self.design, self.design.strands).design

    def chunk_rows(self) -> int:
        return self._whole.chunk_rows()

    def sums(self, batch: Batch, centre: float) -> Matrix:
        return self._whole.sums(batch, centre)

    def gram(self, sums: Matrix) -> Matrix:
        return self._whole.gram(sums)

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        compact, slopes = self._compact, self._slopes
        others = None if self._others is None else self._others.curve(theta[compact.columns])

        def values(batch: Batch) -> Vector:
            out = np.zeros(batch.size) if others is None else others(batch)
            for strand, slope in zip(compact.strands, slopes.evaluate(batch), strict=True):
                columns, found = strand.columns(batch)
                out += theta[columns] * (slope * found)
            return out

        return values

    def project(self, batch: Batch, values: Vector) -> Vector:
        total = np.zeros(self.design.size)
        for strand, slope in zip(self._compact.strands, self._slopes.evaluate(batch), strict=True):
            columns, found = strand.columns(batch)
            total += np.bincount(columns, values * slope * found, len(total))
        if self._others is not None:
            total[self._compact.columns] = self._others.project(batch, values)
        return total
