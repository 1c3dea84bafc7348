"""The passes over the rows, each by the fastest engine that the design allows."""

import operator
from functools import partial

import numpy as np

from basisfit.accumulate.dense import Dense, merge_triangles
from basisfit.accumulate.engine import Engine
from basisfit.basis.kernel import KernelColumns
from basisfit.core.arrays import Matrix, Vector, upper_triangle
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.model.design import Design

#: Below this many entries in Φ, NumPy is about as fast as the compiled loops, and needs no loading.
COMPILED_ENTRIES = 500_000
#: Up to this many rows for each column, an iteration that holds Φ beats those loops, whose sums must be rotated.
HELD_ROWS = 5
#: Up to this many, so does a single pass that forms it, unless that is more than so many rows in all.
FORMED_ROWS, MOST_FORMED = 3, 1_000


def engine_for(design: Design, rows: int) -> Engine:
    if design.strands:
        from basisfit.accumulate.lookup import LevelEngine

        return LevelEngine(design, partial(_forming_engine, rows=rows))
    return _forming_engine(design, rows)


def _forming_engine(design: Design, rows: int) -> Engine:
    # Each entry of a kernel costs NumPy as much again for every few inputs.
    inputs = max((len(each.inputs) for each in design.spaces if isinstance(each, KernelColumns)), default=0)
    if rows * design.size * max(1, inputs // 4) < COMPILED_ENTRIES:
        return Dense(design)
    from basisfit.accumulate.separable.engine import separable_engine

    if separable := separable_engine(design):
        return separable
    from basisfit.accumulate.local.engine import local_engine

    if rows > min(FORMED_ROWS * design.size, MOST_FORMED) and (local := local_engine(design)):
        return local
    from basisfit.accumulate.kernel.engines import kernel_engine

    return kernel_engine(design, rows, engine_for) or Dense(design)


@record
class Sums:
    """One pass's account of A = [Φ  y − centre]."""

    #: AᵀWA.
    gram: Matrix
    #: R with RᵀR = gram, where the pass was made by QR.
    triangle: Matrix | None
    #: Σw, and the weighted mean of each column of A.
    total_weight: float
    means: Vector
    method: str
    #: The covariance of ΦᵀWy, where a noise model has worked it out.
    meat: Matrix | None = None


def accumulate(design: Design, rows: Rows, n: int, centre: float, by_qr: bool = False) -> Sums:
    """Summarise the n rows. The constant always goes along, since it gives the means."""
    triangle = None
    if by_qr:
        dense = Dense(design.with_intercept())
        triangle = rows.reduce(lambda batch: dense.triangle(batch, centre), merge_triangles)
        gram, method = triangle.T @ triangle, "QR by blocks"
    else:
        engine = engine_for(design.with_intercept(), n)
        with blas_for(design.size):
            sums = rows.reduce(
                lambda batch: engine.sums(batch, centre),
                operator.add,
                rows=max(engine.chunk_rows(), rows.long_chunk),
            )
            gram, method = engine.gram(sums), f"normal equations from {engine.method}"
    return sums_of(design, gram, triangle, method)


def sums_of(design: Design, gram: Matrix, triangle: Matrix | None, method: str) -> Sums:
    """From those of the design with an intercept."""
    total_weight, means = float(gram[0, 0]), gram[0] / gram[0, 0]
    if not design.has_intercept:
        gram, means = gram[1:, 1:], means[1:]
        triangle = None if triangle is None else upper_triangle(triangle[:, 1:])
    return Sums(gram, triangle, total_weight, means, method)


def residual_sums(design: Design, rows: Rows, n: int, centre: float, theta: Vector) -> tuple[Vector, float]:
    """ΦᵀWr and rᵀWr, where r = y − centre − Φθ."""
    engine = engine_for(design, n)
    curve = engine.curve(theta)

    def summarise(batch: Batch) -> Vector:
        residuals = batch.y - centre
        residuals -= curve(batch)
        weighted = batch.weighted(residuals)
        return np.append(engine.project(batch, weighted), weighted @ residuals)

    sums = rows.reduce(summarise, operator.add, "Refining")
    return sums[:-1], float(sums[-1])
