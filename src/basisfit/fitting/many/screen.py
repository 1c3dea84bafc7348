"""How far each curve's residuals are from independent noise of one level, on the scale of `groups.suspects`."""

from collections.abc import Sequence

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.recipe import label_key
from basisfit.fitting.groups.suspects import alike_surprise, greatest, level_surprise
from basisfit.loop.job import Job
from basisfit.noise.cluster import set_points
from basisfit.search.noise.screen import MOST_GROUPINGS, RUN, time_lines, waves
from basisfit.search.noise.suspects import LEAST_ROWS


@record
class Screen:
    """What the rows alone settle."""

    #: The orders of the rows in which neighbours may be alike. There are none unless a fit would seek other noise.
    orders: Sequence[Indices]
    #: Orthonormal functions of the rows that the level may follow, each of mean 0.
    probes: Matrix

    @staticmethod
    def of(job: Job, batch: Batch, dates: Sequence[Vector]) -> "Screen":
        if not job.asked.auto or batch.size < LEAST_ROWS:
            return Screen([], np.empty((0, batch.size)))
        recipe, inputs = job.rows.recipe, [batch.values[x.text] for x in job.rows.recipe.numbers]
        orders = [line.places(batch).order() for line in time_lines(recipe, batch)]
        if len(inputs) == 1 and not orders and set_points(np.sort(inputs[0])) is not None:
            orders = [np.argsort(inputs[0])]
        series = [batch.values[label_key(by)].codes for by in recipe.labels[:MOST_GROUPINGS]]
        for time in (np.arange(batch.size), *dates):
            orders += [np.lexsort([time]), *(np.lexsort([time, codes]) for codes in series)]
        orders = list({order.tobytes(): order for order in orders}.values())
        if recipe.level_is_stated:
            return Screen(orders, np.empty((0, batch.size)))
        shapes = [np.ones((1, batch.size)), *(waves(batch.size)[:, x.argsort().argsort()] for x in inputs)]
        shapes += [
            np.unique(codes := batch.values[label_key(x)].codes)[:, None] == codes for x in recipe.labels
        ]
        matrix = np.vstack(shapes)
        _, values, right = np.linalg.svd(matrix - matrix.mean(axis=1, keepdims=True), full_matrices=False)
        return Screen(orders, right[values > 1e-6])

    def judged(
        self, y: Matrix, roots: Vector, basis: Matrix, z: Matrix, taken: Vector | float
    ) -> tuple[Vector, Vector]:
        """Of each column of roots · y − basis @ z: its sum of squares and its surprise.

        A smooth curve has `taken` degrees of freedom from its neighbours' likeness.
        """
        from basisfit.fitting.many.loops import STRIDE, residual_sums

        def padded(rows: Matrix) -> Matrix:
            return np.vstack([rows, np.zeros((-len(rows) % STRIDE, rows.shape[1]))])

        (n, count), basis, z = y.shape, padded(basis.T).T.copy(), padded(z)
        found = [] if self.orders else [np.full(count, -np.inf)]
        for index, order in enumerate(self.orders or [np.arange(n)]):
            probes = padded(self.probes[: 0 if index else None]).T.copy()
            residual_sums(
                y, roots, basis, z, order, RUN, probes, sums := np.empty((4 + probes.shape[1], count))
            )
            if self.orders:
                found.append(alike_surprise(sums[1], sums[0], n, taken / n))
            if self.orders and n >= RUN * LEAST_ROWS:
                found.append(alike_surprise(sums[3], sums[2], n / RUN, taken / n * RUN))
            if probes.size:
                found.append(level_surprise(sums[4 : 4 + len(self.probes)], sums[0], n))
        return sums[0], greatest(found)
