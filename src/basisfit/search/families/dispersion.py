"""Whether counts vary more than their family says, and how that differs from row to row."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reweighting.likelihood import Totals
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.noise.model import INDEPENDENT, Noise
from basisfit.noise.varying import TRIALS

#: A dispersion follows the curve if it rises with it by this many standard errors, among this many rows.
SPREADING, LEAST_FOR_SPREAD = 2.5, 50
#: It follows the trials if their standard deviation is this share of their mean, and so many rows are to spare.
UNEQUAL, LEAST_FOR_TRIALS = 0.2, 15


def is_overdispersed(job: Job, inference: Inference, totals: Totals) -> bool:
    assert job.family is not None
    if job.asked.varying:
        return True
    if job.asked is INDEPENDENT or not job.family.discrete or job.family.is_binary(job.survey.sample):
        return False
    if job.family.parameter_range(job.survey.mean):  # That has taken it up.
        return False
    solved, n = inference.solved, job.survey.n
    edf = solved.smooth_edf() or inference.inverse.edf
    return totals.shows_overdispersion(n, edf) and solved.solution.rss > n - edf


def dispersion_inputs(scoring: Scoring, last: Round) -> tuple[Expression | None, ...]:
    """What it varies with. None is the curve.

    Rows that differ by factors that are not in the model have the more dispersion, the more they count. One trial can
    have none (Williams 1982), so unequal trials need no test.
    """
    rows, trials = scoring.rows_at(last, "expected").survey.sample, scoring.sample.full_weights
    squares = rows.weighted((rows.y - last.eta) ** 2)
    parts = (squares - squares.mean()) * (last.eta - last.eta.mean())
    spreading = rows.size >= LEAST_FOR_SPREAD and bool(parts.sum() > SPREADING * np.linalg.norm(parts))
    spare = scoring.job.survey.n - last.fitted.solved.smooth_edf()
    unequal = bool(trials.std() > UNEQUAL * trials.mean() and spare >= LEAST_FOR_TRIALS)
    return (None,) * spreading + (TRIALS,) * (unequal and last.family.is_counted(scoring.sample))


def as_well_known(noise: Noise, rows: Batch, eta: Vector) -> Noise:
    """With no more degrees of freedom than Satterthwaite's for the weighted sum of these working rows' squares.

    The errors rest on the rows of most weight, which may be few, and their squares have long tails.
    """
    if noise.level is None or noise.correlation is not None:
        return noise
    squares, due = (rows.full_weights * (rows.y - eta)) ** 2, rows.weighted(noise.variances(rows))
    due *= squares.sum() / due.sum()
    return replace(noise, dof=min(noise.dof, max(2 * squares.sum() ** 2 / np.sum((squares - due) ** 2), 3.0)))
