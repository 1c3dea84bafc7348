"""How sure the curve is at given rows."""

import math

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError
from basisfit.model.design import Design
from basisfit.result.estimate import Estimate


def undetermined(columns: Matrix, null: Matrix, design: Design) -> Vector:
    """Which of the points, given as columns of Φᵀ, have a value that depends on the null space."""
    tolerance = max(1e-7, 10 * design.noise())
    return np.abs(null.T @ columns).max(axis=0, initial=0) > tolerance * np.abs(columns).max(
        axis=0, initial=1
    )


def band(estimate: Estimate, batch: Batch, term: int | None = None) -> Matrix:
    """(2 × rows): the curve, or one term's centred share of it, and its variance. That is NaN if undetermined."""
    uncertainty = estimate.uncertainty()
    design, columns = (estimate.design, slice(None)) if term is None else term_design(estimate, term)
    theta, root, null = estimate.theta[columns], uncertainty.root[columns], uncertainty.null[columns]
    out = np.empty((2, batch.size))
    for rows, part in blocks(batch, design.size):
        values = design.evaluate(part)
        drifted = sum(
            np.outer(drift.root, (part.values[drift.key] - drift.pivot) * (drift.slopes[columns] @ values))
            for drift in uncertainty.drifts
            if drift.slopes[columns].any()
        )
        if term is not None:
            values -= estimate.facts.means[columns, None]
        spread = root.T @ values
        spread -= drifted
        out[0, rows], out[1, rows] = (
            theta @ values,
            uncertainty.variance * np.einsum("ij,ij->j", spread, spread),
        )
        for gap in uncertainty.gaps:
            if term in (None, gap.term):
                out[1, rows] += uncertainty.variance * gap.variance(part)
        if null.size:
            out[1, rows][undetermined(values, null, design)] = np.nan
    return out


def quantile(estimate: Estimate, level: float) -> float:
    """How many standard errors each way hold this share of the probability."""
    from scipy.special import ndtri, stdtrit

    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise BasisfitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    dof = estimate.uncertainty().dof
    return -float(ndtri((1 - level) / 2) if math.isinf(dof) else stdtrit(dof, (1 - level) / 2))


def term_design(estimate: Estimate, term: int) -> tuple[Design, Indices]:
    design = estimate.design
    return design.restricted([piece for piece in design.pieces if piece.term == term]), design.columns_of(
        term
    )
