"""Keeping outliers from what is judged by least squares: the start of a robust fit, and every search."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.data.survey import Survey
from basisfit.noise.loss import NORMAL_MEDIAN, Huber, Tukey

#: The mean of Huber's ψ′ on normal noise.
MEAN_SLOPE = 0.8214
#: A row has drawn the curve to itself if the others put it this many standard errors away.
FAR = 3.0
#: This many neighbouring rows make a region.
NEIGHBOURS = 21


def within_range(survey: Survey, response: str) -> Survey:
    """With each y held to within a million spreads of the median, so that 9.9e37 cannot take the others' digits."""
    y = survey.sample.y
    median = float(np.median(y))
    deviations = np.abs(y - median)
    spread = float(np.median(deviations[deviations > 0])) if deviations.any() else abs(median) or 1.0
    low, high = survey.ranges[response]
    if max(median - low, high - median) < 1e3 * spread:
        return survey
    clipped = survey.with_response(lambda batch: batch.y.clip(median - 1e6 * spread, median + 1e6 * spread))
    return replace(clipped, mean=median)


def winsorised(survey: Survey, curve: RowValues, scale: float, leverage: RowValues | None) -> Survey:
    """With the pseudo-data of Cox (1983), on which least squares gives about the robust curve and its variance.

    Among few rows an outlier may have drawn the curve to itself. With its `leverage`, the others draw it back.
    """

    def response(batch: Batch) -> Vector:
        fitted, unit = curve(batch), scale / batch.root_weights
        residuals = batch.y - fitted
        fitted += residuals.clip(-Huber.reach * unit, Huber.reach * unit) / MEAN_SLOPE
        if leverage is not None:
            own = np.minimum(leverage(batch) * (np.abs(residuals) <= Huber.reach * unit), 1 - 1e-6)
            errors, reach = residuals / (1 - own), FAR * unit / np.sqrt(1 - own)
            fitted -= own * errors * (np.abs(errors) > reach)
        return fitted

    return survey.with_response(response)


def despiked(survey: Survey, inputs: list[str], labels: list[str], window: int) -> Survey:
    """With each y held near the median of its neighbours, by level and then along the inputs (Hampel's filter)."""

    def response(batch: Batch) -> Vector:
        if batch.size < window:
            return batch.y
        order = np.lexsort([*batch.take(inputs), *(each.codes for each in batch.take(labels))])
        y, out = batch.y[order], np.empty(batch.size)
        windows = np.lib.stride_tricks.sliding_window_view(y, window)
        medians = np.pad(np.median(windows, axis=1), window // 2, "edge")
        for end in slice(window), slice(-window, None):
            # The last median would cut off an end that runs smoothly one way.
            steps = np.diff(y[end])
            if np.all(np.abs(np.diff(steps)) < np.abs(steps[1:] + steps[:-1]) / 3):
                medians[end] = y[end]
        reach = 2 * float(np.median(np.abs(np.diff(y))))
        out[order] = y.clip(medians - reach, medians + reach)
        return out

    return survey.with_response(response)


def inliers(errors: Vector, points: Matrix) -> Vector:
    """Which rows are no outliers, given each one's error when it is left out and where it lies."""
    from scipy.spatial import KDTree

    neighbours = KDTree(points).query(points, range(1, min(NEIGHBOURS, len(points)) + 1))[1]
    distances = np.abs(errors - np.median(errors))
    reach = Tukey.reach / NORMAL_MEDIAN
    usual = distances <= reach * np.median(distances)
    # Beside a flat or quiet majority, a whole region can stand out. Rows in or near it are judged by its errors.
    regional = np.median(distances[neighbours], axis=1) * (usual[neighbours].mean(axis=1) < 1 / 3)
    return usual | (distances <= reach * regional[neighbours].max(axis=1))
