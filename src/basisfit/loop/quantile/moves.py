"""The programme of a quantile fit on rows that are held, in the moves that pins and a selection leave to θ."""

from dataclasses import replace

import numpy as np

from basisfit.accumulate.dense import Dense, blocks
from basisfit.accumulate.engine import Engine
from basisfit.accumulate.passes import HELD_ROWS, engine_for
from basisfit.core.arrays import Matrix, Vector, typical_size
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.shapes import Shapes
from basisfit.loop.systems.direct import Direct, penalties_of
from basisfit.noise.pinball import Pinball
from basisfit.solve.pinball import Columns, Held, Programme, Stacked

#: With more columns than this, the compiled loops sum a spline's few nonzero values faster than BLAS sums all.
MANY_COLUMNS = 40
#: How often the lowest points of a shape join its constraints.
SHAPE_ROUNDS = 10
#: How many times the rows' pull breaking one costs. Any cost that holds them is exact, and a low one takes fewer steps.
SHAPE_COSTS = 0.1, 10.0, 1e3


@record
class Moves:
    """θ moves by `root` @ z. That is the root of the least-squares solution, in which the columns are well scaled."""

    job: Job
    plain: Direct
    pinball: Pinball
    shapes: Shapes | None

    @property
    def root(self) -> Matrix:
        return self.plain.solution.root

    @cached_property
    def penalty(self) -> Matrix:
        """B, where the penalties add up to ‖Bθ‖² in units of twice the loss."""
        if self.plain.smoothing is None:
            return np.zeros((0, len(self.root)))
        penalties = penalties_of(self.job, self.plain.learned, self.plain.subset)
        shrink = self.plain.smoothing.weights @ penalties.diagonals / self.pinball.scale
        rotation = np.eye(len(shrink)) if penalties.rotation is None else penalties.rotation
        return (rotation * np.sqrt(shrink)).T[shrink > 0]

    @cached_property
    def _bends(self) -> Matrix:
        return self.penalty @ self.root

    def best(self, theta: Vector, rows: Batch, pull: Vector | None = None, damping: float = 0.0) -> Vector:
        """The z of least loss + penalties + damping · ‖z‖² / 2, less what other rows `pull` for.

        The y of the `rows` are their residuals at θ, and their weights are their costs.
        """
        tau, bends = self.pinball.tau, self._bends
        force = -(self.penalty @ theta) @ bends + (0.0 if pull is None else pull @ self.root)
        curvature = bends.T @ bends + damping * np.eye(len(force))
        free = Programme(self._columns(rows), tau * rows.weights, (1 - tau) * rows.weights, curvature, force)
        z = free.solve(rows.y)
        if self.shapes is None:
            return z
        exchange, points = self.shapes.exchange, np.empty((0, 2))
        # Constraints are made as long as the rows, so that their slack is in the units of the residuals.
        total = rows.weights.sum()
        length = np.sqrt(free.columns.gram(rows.weights / total).trace()) or 1.0
        pulls = total + np.linalg.norm(force) / length
        for _ in range(SHAPE_ROUNDS):
            if len(points) == len(points := exchange.tightened(points, theta + self.root @ z)):
                break
            conditions, offsets = exchange.rows(points)
            reach = conditions @ self.root
            lengths = np.linalg.norm(reach, axis=1) / length
            movable = lengths > 1e-12 * lengths.max()
            reach, slack = (
                (reach.T / lengths.clip(1e-300))[:, movable],
                (conditions @ theta + offsets)[movable],
            )
            z = _within(free, rows.y, Held(-reach), slack / lengths[movable], pulls)
        return z

    def _columns(self, rows: Batch) -> Columns:
        design, conditioned = self.plain.learned.design, self.plain.solution.condition < 1e6
        if MANY_COLUMNS < design.size < rows.size / HELD_ROWS and design.has_intercept and conditioned:
            engine = engine_for(design, rows.size)
            if not isinstance(engine, Dense) and not any(each.joint for each in self.plain.formula.bases()):
                return _ByEngine(engine, rows, self.root)
        return Held(np.hstack([self.root.T @ design.evaluate(part) for _, part in blocks(rows, design.size)]))


def _within(free: Programme, y: Vector, constraints: Held, slack: Vector, pulls: float) -> Vector:
    """A constraint is a row that costs nothing on one side, and too much on the other."""
    columns, above = Stacked(free.columns, constraints), np.append(free.above, np.zeros(len(slack)))
    for cost in SHAPE_COSTS:
        below = np.append(free.below, np.full(len(slack), cost * pulls))
        z = replace(free, columns=columns, above=above, below=below).solve(np.append(y, slack))
        if (constraints.times(z) - slack <= 1e-10 * typical_size(y)).all():
            break
    return z


@record
class _ByEngine:
    engine: Engine
    rows: Batch
    root: Matrix

    def times(self, z: Vector) -> Vector:
        return self.engine.curve(self.root @ z)(self.rows)

    def project(self, values: Vector) -> Vector:
        return self.engine.project(self.rows, values) @ self.root

    def gram(self, weights: Vector) -> Matrix:
        sums = self.engine.sums(replace(self.rows, weights=weights), 0.0)
        return self.root.T @ self.engine.gram(sums)[:-1, :-1] @ self.root
