"""The levels' errors under a noise model: the sandwich K⁻¹(ZᵀVZ + σ²S)K⁻¹, one stage of the elimination at a time."""

import math
import operator
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.core.sparse import SparseRows
from basisfit.data.batch import Batch
from basisfit.data.rows import AnyRows
from basisfit.loop.systems.levels.cells import Cells
from basisfit.noise.correlation import Correlation, Places
from basisfit.noise.model import Noise
from basisfit.solve.levels.covariance import Staged, Whole
from basisfit.solve.levels.elimination import block_matrix

#: Correlated rows are sorted by their level, about this many in each pass.
SORTED_ROWS = 1_500_000
#: The later factors get the whole sandwich within this many products over the rows, and entries for the cells.
MOST_PRODUCTS, MOST_ENTRIES = 10**10, 10**7
#: Otherwise they are widened alike, by what so many random combinations of their levels show.
PROBES = 16


@record
class LevelNoise:
    cells: Cells
    noise: Noise
    rows: AnyRows
    n: int
    #: The diagonal of σ²S, for each column of the design.
    prior: Vector
    #: For each cell.
    held: Vector

    def applied(self, textbook: Staged, root: Matrix) -> tuple[Staged, Matrix | None]:
        """In units of the noise's variance, with what the `root` gains as the later factors' errors follow its own.

        The own error of a level of the first group is left uncorrelated with all the others.
        """
        inverse, meat = textbook.inverse.matrix, self._own_meat()
        for k, own in enumerate(self.cells.of_levels(self.prior)[: inverse.shape[0]].reshape(len(meat), -1)):
            meat[k, k] += own
        found = replace(
            textbook, own=SparseRows.of(inverse @ block_matrix(meat / self.noise.variance) @ inverse)
        )
        if not (count := textbook.rest.size):
            return found, None
        known = root.shape[1]
        cheap = self.n * count**2 <= MOST_PRODUCTS and len(self.held) * count <= MOST_ENTRIES
        if isinstance(textbook.rest, Whole) and (cheap or count <= PROBES):
            joint = self._meat(np.hstack([root, self._placed(textbook, textbook.rest.matrix)]))
            slopes = np.linalg.lstsq(joint[:known, :known], joint[:known, known:])[0].T
            rest = joint[known:, known:] - slopes @ joint[:known, known:]
            return replace(found, rest=Whole((rest + rest.T) / 2)), self._placed(textbook, slopes)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, PROBES)) * ~self.held[-count:, None]
        probes = self._placed(textbook, signs)
        plain = replace(self, noise=replace(self.noise, correlation=None, level=None))
        return replace(found, widening=float(self._meat(probes).trace() / plain._meat(probes).trace())), None

    def _placed(self, textbook: Staged, moves: Matrix) -> Matrix:
        """A row for each column of the design: these moves of the later factors, and how the first group follows."""
        others = np.zeros((len(self.cells.compact.columns), moves.shape[1]))
        return self.cells.joined(others, textbook.followed(moves))

    def _meat(self, moves: Matrix) -> Matrix:
        """The covariance of the score along these moves of the coefficients."""
        compact, noise = self.cells.compact, self.noise

        def columns(batch: Batch) -> Matrix:
            values = compact.times(compact.design.evaluate(batch), batch, moves)
            return values * (batch.root_weights * noise.sd(batch))

        return (noise.covariance(self.rows, columns) + (moves.T * self.prior) @ moves) / noise.variance

    def _own_meat(self) -> Matrix:
        """The first group's blocks of ZᵀVZ, as (strands × strands × cells)."""
        compact, noise = self.cells.compact, self.noise
        group = compact.groups[0]
        count = math.prod(group[0].shape)

        def entries(batch: Batch) -> tuple[Vector, Matrix]:
            values = compact.design.evaluate(batch)[[strand.row for strand in group]]
            return group[0].cells(batch), values * (batch.root_weights * noise.sd(batch))

        def squares(batch: Batch) -> Matrix:
            cells, values = entries(batch)
            return _products(values, values, cells, count)

        own = self.rows.reduce(squares, operator.add, "Correlating")
        if noise.correlation is None:
            return own
        found, bands = np.zeros_like(own), -(-self.n // SORTED_ROWS)
        for share, part in noise.correlation.parts():
            for band in range(bands):

                def picked(
                    batch: Batch, part: Correlation = part, band: int = band
                ) -> list[tuple[Matrix, ...]]:
                    batch = (
                        batch[np.flatnonzero(group[0].cells(batch) % bands == band)] if bands > 1 else batch
                    )
                    return [(*entries(batch), *part.places(batch))] if batch.size else []

                if pieces := self.rows.reduce(picked, operator.add, "Correlating"):
                    lagged = _lagged(
                        part, count, *(np.concatenate(each, -1) for each in zip(*pieces, strict=True))
                    )
                    found += share * (1 - part.white) * (lagged + lagged.swapaxes(0, 1))
            found += share * (2 * part.white - 1) * own
        return found


def _products(left: Matrix, right: Matrix, cells: Vector, count: int) -> Matrix:
    return np.array([[np.bincount(cells, a * b, count) for b in right] for a in left])


def _lagged(
    correlation: Correlation, count: int, cells: Vector, values: Matrix, series: Vector, times: Vector
) -> Matrix:
    """For each cell, the products of its pairs of rows times their link, with each row also paired with itself.

    The rows that a series has in one cell are a Markov chain too, so they are taken as a series of their own.
    """
    order = np.lexsort((times, series, cells))
    cells, values, gaps = cells[order], values[:, order], Places(series[order], times[order]).gaps()
    gaps[1:][cells[1:] != cells[:-1]] = np.inf
    return _products(correlation.running(values, gaps)[0], values, cells, count)
