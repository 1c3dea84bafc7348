"""A known covariance matrix of y: generalised least squares is least squares on whitened rows."""

import numpy as np

from basisfit.accumulate.passes import Sums, sums_of
from basisfit.core.arrays import upper_triangle
from basisfit.data.batch import Batch
from basisfit.data.covariance import Covariance
from basisfit.model.design import Design


def whitened_sums(covariance: Covariance, design: Design, batch: Batch, centre: float) -> Sums:
    """As from `accumulate`, with the inverse of the covariance for W. The batch holds every row."""
    columns = np.vstack([design.with_intercept().evaluate(batch), batch.y - centre])
    triangle = upper_triangle(covariance.whitened(batch, columns).T)
    triangle = np.pad(triangle, ((0, len(columns) - len(triangle)), (0, 0)))
    return sums_of(design, triangle.T @ triangle, triangle, "QR on whitened rows")
