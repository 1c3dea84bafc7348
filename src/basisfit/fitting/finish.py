"""The one place that makes a Fit, and gives the warnings that are due."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from basisfit.basis.parametric import parametric_among
from basisfit.core.lazy import Lazy, Value
from basisfit.core.tails import tail
from basisfit.core.threads import blas_for
from basisfit.data.survey import WEIGHTS_KEY
from basisfit.errors import DoubtfulNote, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.loop import deficiency
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.largest import max_error_of, warn_if_not_interpolating
from basisfit.loop.solved import Solved
from basisfit.noise.model import Noise
from basisfit.result.parameters import NO_PARAMETERS, Parameters
from basisfit.result.records import Approximation, Facts, NoiseRecord, RobustScale, Selection
from basisfit.result.review import CHI_SQUARE_WARNING
from basisfit.result.scale import sigma_units

#: χ² per degree of freedom gives a warning if it is this many times above or below 1, and this improbable.
FAR_CHI_SQUARE, RARE_CHI_SQUARE = 3.0, 1e-6


def finish(
    job: Job, inference: Inference, said: Sequence[str] = (), read: Sequence[str] | None = None
) -> Fit:
    """`said` are the warnings that were held back while it was found. `read` stands for the table's notes."""
    solved = inference.solved
    with held_warnings() as due:
        _warn(job, inference)
    for message in (warnings := list(dict.fromkeys([*said, *due]))):
        warn(message)
    return Fit(
        formula=str(solved.formula),
        coef=inference.coef,
        names=Lazy(partial(getattr, solved.learned.textbook, "names")),
        term_names=job.formula.term_names,
        recipe=job.rows.recipe.for_new_rows(),
        columns=job.columns,
        design=solved.learned.design,
        theta=inference.theta,
        facts=_facts(job, inference, warnings, job.rows.table.notes if read is None else read),
        posterior=_later(inference, lambda: inference.reported),
        quick_edf=_later(inference, lambda: inference.textbook.edf)
        if inference.noise or solved.smoothing
        else None,
        records=_later(inference, lambda: inference.records),
        sample=job.survey.preview,
        params=_parameters(job, inference),
        largest=max_error_of(job, solved),
    )


def _later(inference: Inference, compute: Callable[[], Value]) -> Lazy[Value]:
    """It is worked out after the fit has given BLAS its threads back."""

    def value() -> Value:
        with blas_for(inference.solved.learned.design.width):
            return compute()

    return Lazy(value)


def _parameters(job: Job, inference: Inference) -> Parameters:
    if not parametric_among(job.formula.bases()):
        return NO_PARAMETERS
    if (ratio := inference.solved.learned.design.spaces[0].ratio(inference.theta)) is not None:
        return Parameters.of_ratio(*ratio, len(inference.theta))
    from basisfit.search.parameters.profile import profiles

    return replace(inference.parameters, profiles=Lazy(partial(profiles, inference, job.survey.sample)))


def _warn(job: Job, inference: Inference) -> None:
    solved, coef = inference.solved, inference.coef
    if solved.solution.null.size:
        warn(deficiency.explain(job.formula, solved, job.survey))
    if np.count_nonzero(np.isfinite(coef)) < len(coef):
        warn(
            f"the coefficient of {solved.learned.textbook.names[np.isfinite(coef).argmin()]} is too large for a "
            "float. Predictions and exports are not affected. For usable coefficients, change the input's units."
        )
    warn_if_not_interpolating(job, solved)
    if solved.smoothing is not None and not solved.smoothing.converged:
        warn("REML did not converge, so the smoothness may not be the best. Give penalty= or a smaller k.")
    if solved.robust is not None and not solved.robust.converged:
        warn(
            f'the fit with loss="{job.loss.name}" did not settle, so it is only near the best. Use a smaller model.'
        )
    if job.known_scale and not job.noiseless and job.options.tol is None and inference.quantile is None:
        _warn_of_sigma(job, inference)


def is_far_from_one(ratio: float, dof: float) -> bool:
    """Whether this χ² per degree of freedom is due a warning."""
    if 1 / FAR_CHI_SQUARE < ratio < FAR_CHI_SQUARE:
        return False
    above = tail(ratio * dof, dof, math.inf)
    return min(above, 1 - above) < RARE_CHI_SQUARE


def _warn_of_sigma(job: Job, inference: Inference) -> None:
    solved = inference.solved

    def mismatch(edf: float) -> float | None:
        """χ² per degree of freedom, if that is far from 1."""
        if (dof := inference.n - edf) < 0.5:
            return None
        ratio = solved.solution.rss / dof if solved.robust is None else solved.robust.found.scale**2
        return ratio if is_far_from_one(ratio, dof) else None

    # The exact edf may cost as much as the fit did, so a rough one comes first.
    if mismatch(solved.smooth_edf()) is None or (ratio := mismatch(inference.textbook.edf)) is None:
        return
    cause = "the model misses something or sigma is too small" if ratio > 1 else "sigma is too large"
    units = sigma_units(job.rows.recipe)
    advice = (
        f"Sigma is taken {units}: check that" if units else "If it is only relative, give weights= instead"
    )
    warn(f"{CHI_SQUARE_WARNING} {ratio:.3g} per degree of freedom, so {cause}. {advice}.")


def _total_log_weight(job: Job, inference: Inference) -> float:
    """−log |covariance of y|, in units of the noise variance."""
    total = job.survey.total_log_weight if inference.total_log_weight is None else inference.total_log_weight
    return total if job.covariance is None else total - job.covariance.log_determinant(job.rows.collect())


def _facts(job: Job, inference: Inference, warnings: list[str], read: Sequence[str]) -> Facts:
    solved, noise = inference.solved, inference.noise
    survey, recipe, smoothing, subset = job.survey, job.rows.recipe, solved.smoothing, solved.subset
    ranges = dict(survey.ranges)
    lightest, heaviest = ranges.pop(WEIGHTS_KEY, (1.0, 1.0))
    weighting: Literal["none", "weights", "sigma"] = (
        "sigma" if recipe.sigma else "weights" if recipe.weights else "none"
    )
    ridges = [] if smoothing is None else smoothing.weights[len(solved.learned.penalties) :].tolist()
    robust, selection = None if solved.robust is None else solved.robust.found, None
    if subset is not None and job.options.select:
        counts = int((subset.kept & subset.candidates).sum()), int(subset.candidates.sum())
        selection = Selection(job.options.select, *counts)
    notes = [*read, *_notes(job, solved, robust, selection), *solved.notes]
    doubts = [note for note in notes if isinstance(note, DoubtfulNote)]
    return Facts(
        survey.n,
        survey.incomplete,
        solved.solution.rss,
        solved.tss,
        _total_log_weight(job, inference),
        weighting,
        heaviest if lightest == heaviest else None,
        ranges,
        solved.means,
        solved.method,
        deficient=bool(solved.solution.null.size),
        notes=tuple([note for note in notes if note not in doubts]),
        warnings=(*map(str, doubts), *warnings),
        source=job.source,
        ridge=ridges[0] if ridges else None,
        robust=robust,
        quantile=inference.quantile,
        selection=selection,
        noise=None if noise is None else _noise_record(job, noise),
        approximation=_approximation(job),
        family=inference.family,
        covariance=job.covariance is not None,
        through=() if job.points is None else tuple(job.points.given),
    )


def _noise_record(job: Job, noise: Noise) -> NoiseRecord:
    from basisfit.search.noise.misfit import possible_misfit

    return NoiseRecord(noise.text, noise.words, possible_misfit(job, noise))


def _approximation(job: Job) -> Approximation | None:
    if not job.noiseless and job.options.tol is None:
        return None
    kind = "interpolant" if job.interpolates else "function" if job.of_function else "table"
    return Approximation(kind, job.loss.minimax, job.options.tol)


def _notes(job: Job, solved: Solved, robust: RobustScale | None, selection: Selection | None) -> list[str]:
    """What the options did, for the summary."""
    notes = []
    if robust is not None and not robust.discounted:
        notes.append(f"{robust.loss.capitalize()} loss discounted no row to under half its weight.")
    elif robust is not None:
        ignored = f", {robust.ignored:,} of them to none" if robust.ignored else ""
        notes.append(
            f"{robust.loss.capitalize()} loss discounted {robust.discounted:,} of {job.survey.n:,} rows to under "
            f"half their weight{ignored}. The residual sd is from the median residual; R², loss, AIC and BIC count "
            "every row in full."
        )
    if job.points is not None:
        notes.append(f"The curve passes exactly through {job.points.text()}.")
    if solved.bound:
        notes.append(
            "The shape binds: without it the curve would differ. Standard errors, intervals and p-values take "
            "no credit for it."
        )
    if selection is not None:
        notes.append(
            f"Forward selection kept {selection.selected:,} of {selection.candidates:,} columns, by extended BIC. "
            "Standard errors, intervals and p-values allow for the selection."
        )
    return notes
