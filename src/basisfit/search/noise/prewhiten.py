"""Rows for a search that can only score least squares on independent noise, such as a periodogram."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.noise.model import Noise
from basisfit.search.found import Found
from basisfit.search.noise.suspects import Seen
from basisfit.search.sizes import trial
from basisfit.solve.likelihood import misfit


def as_if_independent(job: Job, formula: Formula, search: Callable[[Job, Formula], Found]) -> Found:
    if job.noise is not None:
        return search(_prewhitened(job, formula, job.noise), formula)
    found = search(job, formula)
    scattered = _with_scatter(job, formula.mapped(found.filled)) if job.known_scale else None
    return found if scattered is None else search(scattered, formula)


def _prewhitened(job: Job, formula: Formula, noise: Noise) -> Job:
    """Whitening keeps a wave's period, and scales it by the noise at that period."""
    job = replace(job, noise=None)
    terms = tuple(
        term for term in formula.terms if not any(b.parameters() or b.sizing() or b.smooth for b in term)
    )
    rest = trial(job, replace(formula, terms=terms, intercept=True)).curve(job.survey.n)

    def changed(batch: Batch) -> Batch:
        fitted, sd = rest(batch), noise.sd(batch) / batch.root_weights
        white = noise.whitened(batch, ((batch.y - fitted) * batch.root_weights)[None])[0]
        return replace(batch, y=fitted + white * sd, weights=noise.variance / sd**2)

    return replace(job, survey=job.survey.transformed(changed))


def _with_scatter(job: Job, formula: Formula) -> Job | None:
    """Rows that scatter far beyond their sigma have a noise in common, or the few with the least would decide."""
    solved = trial(job, formula)
    seen, dof = Seen.of(solved, job.survey.sample), job.survey.n - solved.smooth_edf()
    if dof < 1 or not misfit(solved.solution.rss + 1e-300, dof, known_scale=True).inverse_dof:
        return None
    known = 1 / seen.batch.weights
    squares, common = seen.residuals**2 * known * job.survey.n / dof, 0.0
    for _ in range(20):  # Fisher's scoring.
        weights = (known + common) ** -2 / np.max((known + common) ** -2)
        common = max(float(np.average(squares - known, weights=weights)), 0.0)
    if not math.isfinite(common) or not common:
        return None
    return replace(
        job, survey=job.survey.transformed(lambda b: replace(b, weights=1 / (1 / b.weights + common)))
    )
