"""A fit's periods as parameters of nonlinear least squares: the step to their optimum, and their uncertainty.

With J the columns by which the curve moves as each period grows by a share of itself, the covariance of
(θ, shares) is the inverse of the Gram matrix of [Φ J]. It is built from the fit's own inverse for Φ.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.fourier import Fourier, Waves
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.lazy import Lazy
from basisfit.data.batch import Batch
from basisfit.fitted import Fit
from basisfit.fitting.choosing.cycles import slopes
from basisfit.fitting.choosing.periods import Found
from basisfit.fitting.choosing.reach import Reach
from basisfit.fitting.job import Job
from basisfit.model.terms import Formula
from basisfit.result.records import Drift, TermRecord, Uncertainty


@dataclass(frozen=True, eq=False)
class Linearised:
    fit: Fit
    found: Found
    margins: Sequence[int]
    #: J is taken about these values of x, which keeps it nearly orthogonal to Φ.
    pivots: Vector
    #: rootᵀΦᵀWJ, for the fit's root.
    overlap: Matrix
    #: W with WWᵀ the covariance of the shares at a noise level of 1. A period that is not free has a row of 0.
    root: Matrix
    #: WᵀJᵀWr: the Gauss–Newton step, in standard errors at that noise level.
    pull: Vector

    @property
    def periods(self) -> Vector:
        return np.array([self.found.periods[reach.basis] for reach in self.found.reaches])

    def stepped(self) -> Found:
        shares, spans = self.root @ self.pull, np.array([reach.span for reach in self.found.reaches])
        # A step that moved the last cycle by more than a quarter could leave the peak.
        shares /= max(1, 4 * np.max(np.abs(shares) * np.maximum(spans / self.periods, 1)))
        periods = self.periods * (1 + shares)
        pairs = zip(self.found.reaches, periods.tolist(), strict=True)
        return self.found._replace(periods={r.basis: min(max(p, 1 / r.high), 1 / r.low) for r, p in pairs})


def at_limit(reach: Reach, period: float) -> bool:
    return not reach.low * (1 + 1e-12) < 1 / period < reach.high * (1 - 1e-12)


def _is_free(reach: Reach, found: Found) -> bool:
    period = found.periods[reach.basis]
    pinned = reach.is_pinned(period) and found.choice.sizes.get(reach.basis) == reach.most_harmonics(period)
    return not (pinned or at_limit(reach, period))


def linearise(job: Job, fit: Fit, found: Found) -> Linearised:
    """One pass over the rows."""
    design, reaches = fit.design, found.reaches
    margins = [_margin(fit, job.formula, found, reach) for reach in reaches]
    keys = [reach.key for reach in reaches]
    pivots = np.array([job.survey.preview.values[key].mean() for key in keys])
    engine = engine_for(design, fit.n)
    curve, rates = engine.curve(fit.theta), [engine.curve(slopes(design, m, fit.theta)) for m in margins]

    def summarise(batch: Batch) -> Matrix:
        moves = [
            (pivot - batch.values[key]) * rate(batch)
            for key, pivot, rate in zip(keys, pivots, rates, strict=True)
        ]
        weighted = np.array(moves) * (1 if batch.weights is None else batch.weights)
        projections = [engine.project(batch, column) for column in weighted]
        return np.hstack([projections, weighted @ np.array([*moves, batch.y - curve(batch)]).T])

    sums = job.rows.reduce(summarise, operator.add, "Refining periods")
    crossed, squares, gradient = sums[:, : design.size], sums[:, design.size : -1], sums[:, -1]
    overlap = (crossed @ fit.uncertainty().root).T
    free = np.array([_is_free(reach, found) for reach in reaches])
    scale = np.where(free & (squares.diagonal() > 0), squares.diagonal(), np.inf) ** -0.5
    values, vectors = np.linalg.eigh((squares - overlap.T @ overlap) * np.outer(scale, scale))
    root = scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-14))
    return Linearised(fit, found, margins, pivots, overlap, root, gradient @ root)


def _margin(fit: Fit, written: Formula, found: Found, reach: Reach) -> int:
    """The position in the design of a searching basis's space."""
    filled: Any = found.filled(reach.basis)
    terms = {i for i, term in enumerate(written.terms) if reach.basis in term}
    spaces = fit.design.spaces
    return next(
        margin
        for piece in fit.design.pieces
        for margin in piece.margins
        if piece.term in terms
        and isinstance(waves := spaces[margin], Waves)
        and (waves.inputs, waves.period, waves.harmonics) == ((reach.key,), filled.period, filled.harmonics)
    )


def with_drift(state: Linearised, written: Formula) -> Fit:
    """The fit, with errors, intervals and degrees of freedom that allow for its periods having been fitted."""
    uncertainty = _uncertainty(state)
    shares = np.linalg.norm(state.root, axis=1)
    errors = np.where(shares > 0, state.periods * shares * math.sqrt(uncertainty.variance), np.nan)
    records = list(state.fit.terms)
    for reach, error in zip(state.found.reaches, errors.tolist(), strict=True):
        owners = [i for i, term in enumerate(written.terms) if reach.basis in term]
        harmonics = state.found.filled(reach.basis).details()["harmonics"]
        for i in owners:
            waves = [basis for basis in written.terms[i] if isinstance(basis, Fourier)]
            records[i] = _searched(records[i], reach, waves, error, harmonics, edf=i == owners[0])
    return replace(state.fit, uncertainty=Lazy.of(uncertainty), records=Lazy.of(tuple(records)))


def _uncertainty(state: Linearised) -> Uncertainty:
    fit, old, count = state.fit, state.fit.uncertainty(), len(state.margins)
    design, mixed = fit.design, -state.overlap @ state.root
    # Textbook phases count from x = 0, not from the pivot, so a change of period turns them.
    turned = np.array([slopes(design, margin, fit.coef) for margin in state.margins]).T * state.pivots
    coef_columns = old.coef_root[:, : len(mixed)] @ mixed + turned @ state.root
    rows = np.pad(state.root, ((0, 0), (old.root.shape[1], 0)))
    drifts = [
        Drift(reach.key, pivot, slopes(design, margin, fit.theta), row)
        for reach, pivot, margin, row in zip(
            state.found.reaches, state.pivots.tolist(), state.margins, rows, strict=True
        )
    ]
    dof = old.dof - count
    return replace(
        old,
        root=np.hstack([old.root, old.root @ mixed]),
        coef_root=np.hstack([old.coef_root, coef_columns]),
        edf=old.edf + count,
        variance=old.variance if math.isinf(dof) else old.variance * old.dof / dof if dof > 0 else math.nan,
        dof=dof,
        drifts=tuple(drifts),
    )


def _searched(
    record: TermRecord, reach: Reach, waves: list[Fourier], error: float, harmonics: int, edf: bool
) -> TermRecord:
    stderr: Any = error
    if len(waves) > 1:
        known = record.period_stderr or (None,) * len(waves)
        stderr = tuple(
            error if basis == reach.basis else each for basis, each in zip(waves, known, strict=True)
        )
    return replace(
        record,
        edf=record.edf + edf,
        period_stderr=stderr,
        pvalue=_false_alarm(record.pvalue, reach, harmonics),
    )


def _false_alarm(pvalue: float, reach: Reach, harmonics: int) -> float:
    """The chance that noise gives as good a fit anywhere in the range, from the expected number of such peaks."""
    if not 0 < pvalue < 1:
        return pvalue
    peaks = (
        (reach.high - reach.low)
        * reach.span
        * math.sqrt(-math.log(pvalue) * (harmonics + 1) * (2 * harmonics + 1) / 6)
    )
    return -math.expm1(math.log1p(-pvalue) - pvalue * peaks)
