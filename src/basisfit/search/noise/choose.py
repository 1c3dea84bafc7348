"""Every choice under the right noise: fit as the textbook would, find the noise, and choose again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from basisfit.basis.kernel import kernels_among
from basisfit.basis.lowrank import lowranks_among
from basisfit.basis.protocol import Basis
from basisfit.errors import BasisfitError, Trend, held_warnings, warn
from basisfit.loop.inference import Inference, under_noise
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.noise.cluster import Cluster
from basisfit.noise.model import INDEPENDENT, UNCORRELATED, Noise, NoiseRequest
from basisfit.noise.serial import Serial
from basisfit.search.growth import growing, grown_as
from basisfit.search.noise.suspects import Suspects, is_free_along, suspects

if TYPE_CHECKING:
    from basisfit.search.noise.correlated import Correlated

#: A curve that keeps this share of its functions under serial noise may need more of them.
FULL = 0.6

#: A curve has outgrown another if it has this many times its degrees of freedom.
OUTGROWN = 1.3

#: Beyond this many coefficients the penalties are kept under a varying level. They would take long to move little.
MOST_RETUNED = 400

#: A doubt about serial noise counts if it raises a p-value above this.
NOTABLE = 0.01

Search = Callable[[Job], Inference]
#: The first fit, whose warnings then stand, or what makes another.
Outcome = Inference | Callable[[], Inference]


def choose_under_noise(job: Job, search: Search) -> Inference:
    """`search` chooses what the formula leaves open, under `job.noise`."""
    if job.asked is INDEPENDENT:
        return search(job)
    again: Outcome
    with held_warnings() as warnings:
        try:
            inference = search(job)
        except Trend:
            if (noise := _noise_without_cycles(job, search)) is None:
                raise
            again = partial(_searched_under, job, job.formula, noise, search)
        else:
            again = _reconsidered(job, inference, search)
    return again() if callable(again) else _warned(again, warnings)


def _reconsidered(job: Job, first: Inference, search: Search, piloted: bool = True) -> Outcome:
    pilot_job, pilot = _pilot(job, first.solved, search) if piloted else (job, first.solved)
    asked, suspected = job.asked, _suspects(job, pilot)
    # What stood in for a term may miss some of its curve, so it has no say in the level alone.
    stood_in = asked.auto and pilot is not first.solved and not growing(job.formula)
    low_rank = [each.inputs for each in lowranks_among(job.formula.bases())] != [
        each.inputs for each in lowranks_among(pilot_job.formula.bases())
    ]

    def uncorrelated() -> Outcome:
        if low_rank:  # Its curves could not follow all that a spline did.
            return _reconsidered(job, first, search, piloted=False)
        return _reconsidered(replace(job, asked=UNCORRELATED), first, search)

    def regrown() -> Outcome:
        """Splines may have been held back for a serial model that did not come."""
        if first.solved.held_back or pilot.held_back:
            return partial(choose_under_noise, replace(job, asked=UNCORRELATED), search)
        return uncorrelated()

    if stood_in and not suspected.correlations:
        return uncorrelated()
    if not any(suspected):
        return first
    from basisfit.search.noise.find import find_noise, noise_beneath
    from basisfit.search.noise.set_points import (
        are_on_smooth_curve,
        errors_in_doubt,
        has_taken_curve,
        if_swinging,
    )

    at_points = suspected.correlations
    for cluster in at_points if asked.auto else ():
        if not isinstance(cluster, Cluster):
            continue
        if knotted := if_swinging(job, pilot, cluster, search):
            if pilot is first.solved and are_on_smooth_curve(*knotted, cluster):
                return partial(_uncorrelated_as, job, knotted[0].formula, search)
            (pilot_job, pilot), suspected = knotted, Suspects([cluster], [])
        elif are_on_smooth_curve(job, pilot, cluster):
            suspected = suspected._replace(
                correlations=[each for each in suspected.correlations if each is not cluster]
            )
    finding = find_noise(pilot_job, pilot, suspected)
    if asked.auto and has_taken_curve(job, pilot, at_points, finding):
        finding = find_noise(pilot_job, pilot, suspected._replace(correlations=[]))
    (noise, trial, doubted), missed = finding, finding.missed
    if doubted and not any(isinstance(each, Cluster) for each in at_points):  # Those have their own doubt.
        return partial(_in_doubt, job, doubted, search)
    own = asked.auto and pilot is first.solved
    if trial and noise and noise.correlation:
        # Tuned again, a kernel would lose detail that may be no such noise, and predict worse.
        detailed = any(each.detail for each in kernels_among(first.solved.formula.bases()))
        kept = own and (detailed or trial.unseen)
        if kept or low_rank:
            # Such a curve follows the slowest noise, so the doubt about that says little of its errors.
            noise = replace(noise, hedged=None)
        if kept or not _is_open(job, job.formula):
            return under_noise(job, first, noise)
        if trial.steps:
            return partial(_searched_under, job, first.solved.formula, noise, search, trial)
        if own and _needed_room(job, pilot, trial.found.fit.edf, search):
            return partial(choose_under_noise, replace(job, asked=UNCORRELATED), search)
        if own and isinstance(noise.correlation, Serial):
            return _if_borne_out(job, pilot, noise, search, beneath=False) or regrown()
        return partial(_searched_under, job, first.solved.formula, noise, search)
    if own and trial and missed and (beneath := noise_beneath(job, trial)):
        return _if_borne_out(job, pilot, beneath, search, beneath=True) or regrown()
    if asked.auto and (
        doubt := errors_in_doubt(job, first.solved, suspected.correlations, noise, missed is not None)
    ):
        return under_noise(job, first, doubt)
    if stood_in:
        return uncorrelated()
    flexible = any(basis.sizing() or basis.jointly_smooth for basis in job.formula.bases())
    if missed is not None and not flexible:
        note = (
            f"The model misses a smooth pattern along {missed}, which the standard errors take for noise. "
            f"Add terms in {missed}, such as spline({missed})."
        )
        return replace(first, solved=first.solved.noting([note]))
    if asked.auto and suspected.correlations and ((flexible and missed is not None) or growing(job.formula)):
        return regrown()  # A level is judged beside the whole curve.
    if noise is None:
        return first
    if not _is_open(job, with_smooths_of(job.formula, first.solved.formula)):
        return under_noise(job, first, noise)
    return partial(_under_level, job, first, noise, search)


def _suspects(job: Job, pilot: Solved) -> Suspects:
    seen = suspects(job, pilot)
    if seen.correlations or not (job.asked.correlated and kernels_among(pilot.formula.bases())):
        return seen
    from basisfit.search.noise.drifting import hiding_lines

    return seen._replace(correlations=hiding_lines(job, pilot))


def _in_doubt(job: Job, doubted: "Correlated", search: Search) -> Inference:
    """The fit without this serial noise, whose curves are still no more significant than the chance of it allows."""
    time, found = doubted.correlation.along, choose_under_noise(replace(job, asked=UNCORRELATED), search)
    try:
        with held_warnings():
            rival = choose_under_noise(replace(job, asked=NoiseRequest(correlation=Serial(time))), search)
    except BasisfitError:  # Under that noise the model cannot be fitted at all.
        return found
    least = {
        index: doubted.doubt * rival.records[index].pvalue
        for index, term in enumerate(job.formula.terms)
        if is_free_along(term, time)
    }
    if not any(pvalue > max(found.records[index].pvalue, NOTABLE) for index, pvalue in least.items()):
        return found
    note = (
        f"These rows cannot tell the curve from noise that drifts along {time}, and its p-value allows for both. "
        f'The standard errors are for the curve and any drift together. noise="serial({time})" parts them.'
    )
    return replace(found, solved=found.solved.noting([note]), least_pvalues=least)


def _uncorrelated_as(job: Job, formula: Formula, search: Search) -> Inference:
    found = choose_under_noise(replace(job, formula=formula, asked=UNCORRELATED), search)
    return replace(found, written=job.formula)


def _if_borne_out(job: Job, first: Solved, noise: Noise, search: Search, beneath: bool) -> Outcome | None:
    """The fit under serial noise, unless its curve shows that there was none.

    That is in doubt for noise that was seen `beneath` a pattern, and where the curve has outgrown the `first`.
    """
    from basisfit.search.noise.misfit import is_borne_out

    with held_warnings() as warnings:
        found = _searched_under(job, first.formula, noise, search)
    solved, line = found.solved, noise.correlation
    doubtful = beneath or solved.direct_edf() > OUTGROWN * first.direct_edf()
    if isinstance(line, Serial) and doubtful and not is_borne_out(job, solved, line):
        return None
    return partial(_warned, found, warnings)


def _warned(inference: Inference, warnings: list[str]) -> Inference:
    for message in warnings:
        warn(message)
    return inference


def _needed_room(job: Job, solved: Solved, edf: float, search: Search) -> bool:
    """Whether what passed for serial noise is gone once the splines that were held back are twice the size."""
    if not solved.held_back or edf < FULL * solved.learned.design.size:
        return False

    def doubled(basis: Basis) -> Basis:
        held = basis.singly_smooth and basis.inputs[0].text in solved.held_back
        return basis.sized(min(2 * basis.count(job.survey), job.survey.n // 3)) if held else basis

    formula = grown_as(job.formula, solved.formula).mapped(doubled)
    larger = search(replace(job, formula=formula, asked=INDEPENDENT)).solved
    return larger.direct_edf() > solved.direct_edf() and not suspects(job, larger).correlations


def _noise_without_cycles(job: Job, search: Search) -> Noise | None:
    """A slow drift can make a search for a period run off to ever longer ones."""
    from basisfit.search.noise.find import find_noise

    terms = tuple(term for term in job.formula.terms if not any(basis.parameters() for basis in term))
    formula = replace(job.formula, terms=terms, intercept=True)
    rest = replace(job.with_options(select=None, through=None), formula=formula, points=None)
    solved = search(rest).solved
    noise = find_noise(rest, solved, suspects(rest, solved)).noise
    return noise if noise is not None and noise.correlation is not None else None


def _pilot(job: Job, solved: Solved, search: Search) -> tuple[Job, Solved]:
    """The fit whose residuals are examined."""
    bases = list(job.formula.bases())
    sought = job.asked.correlated or job.asked.correlation
    if not sought or not (kernels_among(bases) or lowranks_among(bases)):
        return job, solved
    from basisfit.search.noise.pilot import misses_interplay, with_stand_ins

    if (formula := with_stand_ins(job, solved)).terms == job.formula.terms:
        return job, solved
    pilot = replace(job.with_options(device="cpu"), formula=formula)
    found = search(pilot).solved
    return (job, solved) if job.asked.auto and misses_interplay(job, solved, found) else (pilot, found)


def _under_level(job: Job, first: Inference, noise: Noise, search: Search) -> Inference:
    """A kernel stays as it was tuned, and so does what must be allowed for that."""
    solved = first.solved
    if solved.smoothing is not None and solved.learned.design.size > MOST_RETUNED and not solved.allowances:
        fixed = with_smooths_of(job.formula, solved.formula, penalties=True)
        if _is_open(job, fixed):
            first = replace(
                search(replace(job, formula=fixed, noise=noise, asked=INDEPENDENT)), written=job.formula
            )
        return under_noise(job, first, noise)
    found = _searched_under(job, solved.formula, noise, search)
    return (
        replace(found, solved=replace(found.solved, allowances=solved.allowances))
        if solved.allowances
        else found
    )


def _is_open(job: Job, formula: Formula) -> bool:
    bases = any(b.sizing() or b.parameters() or (b.smooth and b.weight() is None) for b in formula.bases())
    return bases or bool(job.options.select) or job.options.ridge is None


def _searched_under(
    job: Job, first: Formula, noise: Noise, search: Search, stepped: "Correlated | None" = None
) -> Inference:
    """`stepped` is a trial of the noise that has found steps in the curve."""
    from basisfit.search.noise.misfit import with_steps
    from basisfit.search.noise.set_points import knotted

    formula = _with_variances_of(job.formula, first)
    if stepped is not None:
        formula = with_steps(formula, stepped)
    if noise.correlation is None:  # The level has little say in how many functions a smooth term needs.
        formula = with_smooths_of(formula, first)
    elif isinstance(noise.correlation, Cluster):
        formula = knotted(job, formula, noise.correlation)
    found = search(
        replace(job, formula=formula, noise=noise if _is_open(job, formula) else None, asked=INDEPENDENT)
    )
    return under_noise(job, replace(found, written=job.formula), noise)


def with_smooths_of(written: Formula, fitted: Formula, penalties: bool = False) -> Formula:
    def settled(basis: Basis, found: Basis) -> Basis:
        if not basis.smooth:
            return found if basis.random else basis
        return found if basis.joint or penalties else found.weighted(basis.weight())

    return written.merged(fitted, settled)


def _with_variances_of(written: Formula, fitted: Formula) -> Formula:
    """Those of random terms are answers, so they stay REML's whatever the noise."""
    pairs = zip(written.terms, fitted.terms, strict=True)
    return replace(
        written, terms=tuple(found if any(b.random for b in term) else term for term, found in pairs)
    )
