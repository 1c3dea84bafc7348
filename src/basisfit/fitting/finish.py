"""From a solution to a Fit: textbook coefficients, uncertainty and the warnings that are due."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.double import Double
from basisfit.core.lazy import Lazy
from basisfit.data.survey import WEIGHTS_KEY
from basisfit.errors import warn
from basisfit.fitted import Fit
from basisfit.fitting import deficiency
from basisfit.fitting.informed.account import account
from basisfit.fitting.informed.through import Points, read_points
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved
from basisfit.fitting.term_records import term_records
from basisfit.result.estimate import residual_variance
from basisfit.result.records import Facts, Uncertainty

#: With less freedom than this left, the curve as good as interpolates, and Student's t has no usable quantiles.
LEAST_DOF = 0.5


def finish(job: Job, solved: Solved) -> Fit:
    learned, solution, smoothing = solved.learned, solved.solution, solved.smoothing
    theta, coef, determined = _coefficients(solved)
    if solution.null.size:
        warn(deficiency.explain(job.formula, learned, job.survey, solution.null))
    points = read_points(job)
    exact = _exact_coefficients(solved, points)
    for j, value in exact.items():
        coef[j] = value
    if not math.isfinite(np.abs(coef).max()):
        warn(
            f"the coefficient of {learned.textbook.names[np.isfinite(coef).argmin()]} is too large for a float. "
            "Predictions and exports are not affected. For usable coefficients, change the input's units."
        )
    if smoothing is not None and not smoothing.converged:
        warn("REML did not converge, so the smoothness may not be the best. Give penalty= or a smaller k.")
    if solved.discounting is not None and not solved.discounting.converged:
        warn(
            f'the fit with loss="{job.options.loss}" did not settle, so it is only near the best. Use a smaller model.'
        )

    formula = learned.formula if smoothing is None else learned.weighted(smoothing.weights)
    # What is worked out later must not hold on to the job, and so to the rows.
    written, sigma = job.formula, job.rows.recipe.sigma
    uncertainty = Lazy(lambda: _uncertainty(solved, determined, list(exact), sigma))
    return Fit(
        formula=str(formula),
        coef=coef,
        names=learned.textbook.names,
        term_names=written.term_names,
        recipe=job.rows.recipe,
        columns=job.columns,
        design=learned.design,
        theta=theta,
        facts=_facts(job, solved, points),
        uncertainty=uncertainty,
        records=Lazy(lambda: term_records(written, formula, solved, theta, coef, uncertainty())),
        sample=job.survey.preview,
    )


def _coefficients(solved: Solved) -> tuple[Vector, Vector, Vector | None]:
    """θ for y itself, the textbook coefficients, and which of those are determined if not all are."""
    learned, solution = solved.learned, solved.solution
    if solved.benign:
        plain = solution.theta.copy()
        plain[0] += solved.centre
        return plain, learned.textbook(plain), None
    theta = Double.of(solution.theta.copy()) if solved.precise_theta is None else solved.precise_theta
    if solved.centre:
        theta[:1] = theta[:1] + solved.centre
    determined = None
    if solution.null.size:
        least, determined = deficiency.minimum_norm(learned, theta, solution.null)
        theta = theta if solved.bound else least  # A move that the data allow, a shape may forbid.
    return theta.high, learned.textbook(theta).high + 0.0, determined  # Adding 0 turns −0 into 0.


def _exact_coefficients(solved: Solved, points: Points | None) -> dict[int, float]:
    """Those that selection or a point settles, where conversion from θ would leave rounding."""
    if solved.subset is None and points is None:
        return {}
    kept = np.ones(solved.problem.size, bool) if solved.subset is None else solved.subset.kept
    exact = dict.fromkeys(np.flatnonzero(~kept).tolist(), 0.0)
    return exact if points is None else exact | points.fixed_coefficients(solved.learned, kept)


def _uncertainty(
    solved: Solved, determined: Vector | None, exact: list[int], known_scale: bool
) -> Uncertainty:
    solution, textbook, robust = solved.solution, solved.learned.textbook, solved.discounting
    root = solution.root if robust is None else solution.root * robust.inflation
    coef_root = textbook(root) if solved.precise_root is None else textbook(solved.precise_root).high
    if determined is not None:
        coef_root = np.column_stack([coef_root, np.zeros(len(coef_root))])  # Even at rank 0 there is a NaN.
        coef_root[~determined] = np.nan
    if exact:
        coef_root[exact] = 0.0
    edf = float(root.shape[1] if solved.smoothing is None and not solved.bound else solution.edf.sum())
    dof = solved.problem.n - edf if solved.problem.n - edf >= LEAST_DOF else 0.0
    variance = residual_variance(solution.rss if robust is None else robust.scale**2 * dof, dof)
    variance, dof = (1.0, math.inf) if known_scale else (variance, dof)
    return Uncertainty(root, coef_root, solution.null, edf, variance, dof)


def _facts(job: Job, solved: Solved, points: Points | None) -> Facts:
    sums = solved.sums
    tss = float(sums.gram[-1, -1])
    if solved.learned.design.has_intercept:
        tss -= sums.total_weight * float(sums.means[-1]) ** 2
    options, notes = account(job, solved, points)
    method = solved.sums.method + (", refined" if solved.refined else "")
    facts = facts_of(job, solved.solution.rss, tss, sums.means[:-1], method, options)
    if notes or solved.solution.null.size:
        return replace(facts, deficient=bool(solved.solution.null.size), notes=(*facts.notes, *notes))
    return facts


def facts_of(
    job: Job, rss: float, tss: float, means: Vector, method: str, options: Mapping[str, Any]
) -> Facts:
    """The facts of a fit, the rest of them taken from its survey."""
    survey, recipe = job.survey, job.rows.recipe
    ranges = dict(survey.ranges)
    lightest, heaviest = ranges.pop(WEIGHTS_KEY, (1.0, 1.0))
    weighting: Literal["none", "weights", "sigma"] = (
        "sigma" if recipe.sigma else "weights" if recipe.weights else "none"
    )
    return Facts(
        survey.n,
        survey.incomplete,
        rss,
        tss,
        survey.total_log_weight,
        weighting,
        heaviest if lightest == heaviest else None,
        ranges,
        means,
        method,
        notes=job.rows.table.notes,
        options=options,
    )
