"""What errors in the inputs do to a fit's covariance, and the bias that they leave (Fuller 1987, section 3.2).

All is in the coordinates of the inverse's root, in which ΦᵀWΦ and the penalty add up to the identity.
"""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, upper_triangle
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.loop.inference import Inference
from basisfit.loop.sandwich import Sandwich
from basisfit.model.design import Design
from basisfit.noise.inputs import Projection
from basisfit.result.posterior import HARMLESS_BIAS, Posterior

#: The share of ΦᵀWΦ that the errors in x may be held to account for, in any direction.
MOST_SPURIOUS = 0.8
#: Bends are differences of slopes over this share of an input's standard deviation.
BEND_STEP = 0.5
#: Of a variance from the median distance, which a robust loss goes by, against one from their squares.
MEDIAN_EFFICIENCY = 0.37


def allowing_for(inference: Inference, projection: Projection, moved: Survey, estimated: bool) -> Inference:
    """The inference on moved rows, with this covariance. The noise of y is `estimated` unless sigma was given."""
    rows, design, noisy = moved.preview, inference.solved.learned.design, inference.sandwich
    multiple, efficiency = moved.n / rows.size, MEDIAN_EFFICIENCY if inference.solved.robust else 1.0

    def sandwich(textbook: Posterior) -> Sandwich | None:
        if not textbook.root.size or not textbook.variance > 0:
            return None
        spurious, bias, swing, error = _sums(projection, design, textbook, rows, multiple)
        found = None if noisy is None else noisy(textbook)
        if found is None:
            root = math.sqrt(textbook.variance) * textbook.inflation * np.eye(len(bias))
            found = Sandwich(
                root, textbook.dof, textbook.variance * textbook.inflation**2, textbook.variance, None
            )
        root = found.root
        if estimated:
            root = upper_triangle(np.vstack([root.T, swing])).T
            # Student's t allows for the error that the variance would have with exact inputs.
            added = max(error**2 - 2 * projection.variance**2 / moved.n, 0.0) / efficiency
            found = found._replace(variance_error=math.sqrt(added))
        # The moved rows keep some of their error, which passes for spread in x and makes the fit look too sure.
        shares, directions = np.linalg.eigh(spurious)
        root = (directions / (1 - shares.clip(0, MOST_SPURIOUS))) @ (directions.T @ root)
        # The bias counts as error, but for as much as an interval covers anyway.
        if (size := float(np.linalg.norm(bias)) / math.sqrt(found.variance)) > HARMLESS_BIAS:
            root = upper_triangle(np.vstack([root.T, bias * math.sqrt(1 - (HARMLESS_BIAS / size) ** 2)])).T
        return found._replace(root=root, bias=size)

    return replace(inference, sandwich=sandwich)


def spurious_share(inference: Inference, projection: Projection, moved: Survey) -> float:
    """The most of ΦᵀWΦ and the penalty that the errors in x account for, in any direction."""
    rows, textbook = moved.preview, inference.textbook
    if not textbook.root.size:
        return 0.0
    spurious = _sums(projection, inference.solved.learned.design, textbook, rows, moved.n / rows.size)[0]
    return float(np.linalg.eigvalsh(spurious)[-1])


def _sums(
    projection: Projection, design: Design, textbook: Posterior, rows: Batch, multiple: float
) -> tuple[Matrix, Matrix, Matrix, float]:
    """The spurious part of ΦᵀWΦ; the bias; how far θ swings with the error of y's variance; and that error."""

    def coordinates(batch: Batch) -> Matrix:
        return textbook.coordinates(design.evaluate(batch), batch)

    def slopes_of_curve(batch: Batch) -> Matrix:
        return projection.tangent(projection.curve, batch)[1]

    size, information, rate = textbook.root.shape[1], 0.0, 0.0
    spurious, bias, swing = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    with np.errstate(all="ignore"):
        for _, part in blocks(rows, design.size):
            weights, totals = part.weights * multiple, projection.variance / part.weights
            slopes, (own_coordinates, turns) = slopes_of_curve(part), projection.tangent(coordinates, part)
            # In units of their standard deviations, the moved inputs have errors of covariance I − ggᵀ / total.
            along = np.einsum("kr,kjr->jr", slopes, turns)
            spurious += (
                sum((turn * weights) @ turn.T for turn in turns) - (along * (weights / totals)) @ along.T
            )
            bends = projection.tangent(slopes_of_curve, part, BEND_STEP)[1]
            sag = np.einsum("kkr->r", bends) - np.einsum("kr,klr,lr->r", slopes, bends, slopes) / totals
            bias += own_coordinates @ (weights * sag / 2)
            own = (totals - np.einsum("kr,kr->r", slopes, slopes)) / totals / projection.variance
            swing += along @ (weights * own)
            information += multiple * float(own @ own) / 2
            rate += multiple * float(own.sum())
    # The variance is found from χ², which varies by √(2n) and falls with it at this rate.
    error = math.sqrt(2 * multiple * rows.size) / (rate or math.inf)
    return spurious, bias, swing / math.sqrt(information or math.inf), error
