"""Rows that sway the fit, or that lie far from it."""

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.core.tails import student_quantile
from basisfit.data.batch import Batch
from basisfit.present.checks.leftovers import relative_variances
from basisfit.present.scene import FittedRows, Scene
from basisfit.result.bands import leverages
from basisfit.result.records import RobustScale
from basisfit.result.review import FALSE_ALARMS, Finding

NAMED_ROWS, NAMED_INPUTS = 3, 3
#: A row's leverage costs size² operations. Past this many in all, only the largest residuals get theirs.
OPERATIONS = 5e10
_REMEDIES = {"gaussian": 'discount them with loss="huber"', "poisson": 'allow for them with family="negbin"'}


@record
class Flagged:
    """How many rows passed a limit, and the worst few of them with their scores."""

    count: int
    rows: Batch
    scores: Vector

    @staticmethod
    def among(batch: Batch, scores: Vector, limit: float) -> "Flagged":
        over = np.flatnonzero(scores > limit)
        worst = over[np.argsort(-scores[over])[:NAMED_ROWS]]
        return Flagged(len(over), batch[worst], scores[worst])

    def __add__(self, other: "Flagged") -> "Flagged":
        worst = Flagged.among(Batch.join([self.rows, other.rows]), np.append(self.scores, other.scores), 0)
        return Flagged(self.count + other.count, worst.rows, worst.scores)


def unusual_rows(scene: Scene) -> list[Finding]:
    estimate = scene.estimate
    dof, names = estimate.n - estimate.edf, ("Influential rows", "Outliers")
    if not scene.is_fitted_data or dof < 3:
        reason = "this needs the rows that were fitted, and three more of them than coefficients."
        return [Finding.unchecked(name, reason) for name in names]
    if estimate.facts.covariance:
        return [Finding.unchecked(name, "under a covariance matrix no row counts alone.") for name in names]
    far_t = student_quantile(FALSE_ALARMS / scene.n, dof - 1)
    if estimate.facts.robust is not None:
        return [_discounted(scene, names[0], estimate.facts.robust, far_t)]
    # Cook (1977): leaving the row out moves the fit past the edge of its 50% confidence region. That is the
    # median of F, here by Wilson and Hilferty's approximation.
    edf = max(estimate.edf, 1)
    far_cook = max(1.0, ((1 - 2 / (9 * edf)) / (1 - 2 / (9 * dof))) ** 3)
    # Among few rows the ends often pass that by chance, so a row must also be remote or miss the others' curve.
    remote, missing = max(0.8, 4 * edf / estimate.n), student_quantile(FALSE_ALARMS / 2, dof - 1)
    reached = scene.reached
    variance = estimate.facts.rss / dof if estimate.facts.family is None else estimate.dispersion
    variance = variance or np.inf  # An exact fit leaves only rounding.
    share = min(1.0, OPERATIONS / (reached * estimate.width**2))

    def flag(seen: FittedRows) -> tuple[Flagged, Flagged]:
        batch, working, squares = seen.batch, seen.working.batch, seen.weighted**2 / variance
        unskewed = seen.deviance_residuals**2 / variance / np.maximum(squares, 1e-300)
        if share < 1:
            largest = np.argsort(-squares)[: int(share * batch.size) + 1]
            batch, working = batch[largest], working[largest]
            squares, unskewed = squares[largest], unskewed[largest]
        leverage = leverages(estimate, working)[1]
        # A row that the curve must pass through has no residual to judge.
        squares = np.where(leverage < 1 - 1e-9, squares, 0) / np.maximum(1 - leverage, 1e-9)
        deleted = np.sqrt(squares * (dof - 1) / np.maximum(dof - squares, 1e-12))
        if seen.family is not None:
            deleted = np.sqrt(squares * unskewed)
        cook = squares * leverage / np.maximum(1 - leverage, 1e-9) / edf
        cook *= (leverage > remote) | (deleted > missing)
        # A row sways the curve whatever its noise, but it is far out only for that noise.
        if (levels := relative_variances(estimate, FittedRows(batch, seen.curve))) is not None:
            deleted = np.sqrt(squares * unskewed * variance / (estimate.posterior().variance * levels))
        return Flagged.among(batch, cook, far_cook), Flagged.among(batch, deleted, far_t)

    swaying, outlying = scene.reduce(flag, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    among = "" if reached == scene.n else f" of the {reached:,} sampled"
    among += "" if share == 1 else f", among the {share:.1%} with the largest residuals,"
    findings = [
        Finding(names[0], True, f"No one row{among} moves the curve more than its place explains."),
        Finding(names[1], True, f"No row{among} lies farther from the curve than chance explains."),
    ]
    if swaying.count:
        text = (
            f"Leaving out {'one row' if swaying.count == 1 else f'any one of {swaying.count:,} rows'}{among} would "
            f"move the curve a long way (Cook's distance up to {swaying.scores[0]:.3g}). "
            "Check the values, add data near them, or use a simpler model."
        )
        findings[0] = Finding(names[0], False, text, rows=_named(scene, swaying))
    if outlying.count:
        text = (
            f"{'One row' if outlying.count == 1 else f'{outlying.count:,} rows'}{among} "
            f"{'lies' if outlying.count == 1 else 'lie'} more than {far_t:.2g} standard deviations from the curve. "
            f"Check the values, or {_REMEDIES.get(estimate.family, 'try another family')}."
        )
        findings[1] = Finding(names[1], False, text, rows=_named(scene, outlying))
    return findings


def _discounted(scene: Scene, name: str, robust: RobustScale, far: float) -> Finding:
    """Normal noise has a few rows discounted too, so only those beyond its reach are a doubt."""
    assert scene.sample is not None
    loss = robust.loss.capitalize()
    if scene.discounted is None:
        return Finding(name, True, f"The {loss} loss left every row shown at least half its weight.")
    flagged = Flagged.among(scene.sample.batch, np.abs(scene.sample.weighted) * scene.discounted, 0)
    distance = float(flagged.scores[0]) / robust.scale
    text = (
        f"The {loss} loss gave {flagged.count:,} of {scene.sample.batch.size:,} rows less than half their weight. "
        f"The farthest lies {distance:.3g} standard deviations from the curve."
    )
    return Finding(name, distance <= far, text, rows=_named(scene, flagged))


def _named(scene: Scene, flagged: Flagged) -> str:
    """Rows by their values, which find them in any copy of the data, however it is sorted."""
    variables, rows = scene.view.variables[:NAMED_INPUTS], flagged.rows
    places = [
        ", ".join(
            [*(f"{v.label} = {v.text(v.read(rows)[i])}" for v in variables), f"{scene.response} = {y:.7g}"]
        )
        for i, y in enumerate(rows.y)
    ]
    more = f", and {flagged.count - rows.size:,} more" if flagged.count > rows.size else ""
    return ", ".join(f"({place})" for place in places) + more
