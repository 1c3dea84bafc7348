"""Searching for parameters together with whatever else is open: counts, sizes, periods and smoothness."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from basisfit.basis.parametric import Parametric, parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.threads import serial_blas
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.search.found import Found, stiffest
from basisfit.search.growth import grow
from basisfit.search.parameters.attempts import MOST_SEARCHED, Attempt, Attempts, Bases
from basisfit.search.parameters.rows import search_rows
from basisfit.search.parameters.spikes import with_spacing, without_spikes

#: Growth ends after this many counts in a row that do not help, or that serial noise explains as well: any such
#: noise, or the one that was found. The last also holds for a second search, with peaks of one sign.
PATIENCE, SERIAL_PATIENCE, FOUND_PATIENCE = 2, 7, 3
#: Only this many counts have their components drawn afresh, until one is chosen.
SWEPT = 3
#: Each way to leave out a component gets this many steps, and then the best goes on.
BRIEF_STEPS = 6
#: Peaks of both signs must gain this much in deviance over peaks of one.
MIXED_CHARGE = 12.0


def find_parameters(
    job: Job, formula: Formula, find_rest: Callable[[Job, Formula], Found], earlier: Found | None = None
) -> Found:
    """Open counts go on from those that were found `earlier`, on much the same rows."""
    written = parametric_among(formula.bases())
    with np.errstate(all="ignore"), serial_blas():
        rows = search_rows(job, written)
        attempts = Attempts(job, formula, without_spikes(rows, written, job.survey), find_rest)
        bases: Bases = {basis: with_spacing(basis, job.survey) for basis in written}
        found = job.noise is not None and job.noise.correlation is not None
        earlier = earlier if any(basis.sizing() for basis in written) else None
        best = _grown(attempts, bases, FOUND_PATIENCE if found or earlier else SERIAL_PATIENCE, earlier)
        # A broad peak less a few dips can pose as several peaks, so mixed signs call for a search with one sign.
        signed: Bases = {basis: bases[basis].one_signed(best.coefficients[basis]) for basis in written}
        settled = earlier and _count(best.bases) <= _count(earlier.fitted)
        if signed != bases and not best.exact and not settled:
            other = _grown(attempts, signed, FOUND_PATIENCE)
            released = {basis: fitted.one_signed(None).blank() for basis, fitted in other.bases.items()}
            other = attempts.beside(released, other, sweeps=False)
            best = other if other.cautious < best.cautious + MIXED_CHARGE else best
        if attempts.rows is not rows and not best.resolved:  # What looked like a spike may be a peak's top.
            placed = {basis: fitted.blank() for basis, fitted in best.bases.items()}
            best = Attempts(job, formula, rows, find_rest).beside(placed, best, sweeps=False)
    return best.rest._replace(fitted=best.bases)


def _grown(attempts: Attempts, bases: Bases, patience: int, earlier: Found | None = None) -> Attempt:
    """Components are added one at a time, each where the others leave the most to explain."""
    ladders = {written: basis.least().stages() for written, basis in bases.items()}
    latest = Attempt({}, {}, stiffest(attempts.job, attempts.formula), None, math.inf)
    if earlier is not None:
        fitted = earlier.fitted
        ladders = {written: [each.blank()] for written, each in fitted.items()}
        named = {written: _named(attempts, each, each.values or ()) for written, each in fitted.items()}
        latest = latest._replace(named=named)
    steps = max(map(len, ladders.values()))
    for step in range(steps):
        stage = {written: ladder[min(step, len(ladder) - 1)] for written, ladder in ladders.items()}
        latest = attempts.at(stage, latest, sweeps=step == steps - 1 and not earlier)
    for written, basis in bases.items():
        if how := basis.sizing():
            latest = _counted(
                attempts, written, [basis.sized(k) for k in range(how.least, how.last + 1)], latest, patience
            )
    return latest


def _count(bases: Bases) -> int:
    return sum(len(basis.values or ()) for basis in bases.values())


def _named(attempts: Attempts, basis: Parametric, values: Iterable[float]) -> dict[str, float]:
    slots = basis.outline(attempts.job.survey, True).template.parameters
    return dict(zip((slot.name for slot in slots), values, strict=True))


def _counted(
    attempts: Attempts, basis: Basis, ladder: list[Parametric], first: Attempt, patience: int
) -> Attempt:
    """The count of least BIC, with a charge for the search.

    Components that are still missing look like serial noise, so growth goes by the plain score. Serial noise looks
    like components, so the choice goes by the score that allows for it.
    """
    survey, tried = attempts.job.survey, [first]

    def rung(attempt: Attempt) -> int:
        return ladder.index(attempt.bases[basis].blank())

    def chosen() -> Attempt:
        return min((each for each in tried if each.resolved or each is first), key=lambda each: each.cautious)

    def larger(latest: Attempt, best: Attempt) -> Attempt | None:
        at = rung(latest)
        if at + 1 == len(ladder) or at - rung(best) >= PATIENCE or at - rung(chosen()) >= patience:
            return None
        if latest.exact and ladder[0].narrow:  # Peaks can approximate any curve without end.
            return None
        bases = {**latest.bases, basis: ladder[at + 1]}
        templates = [each.outline(survey, True).template for each in bases.values()]
        if sum(len(t.parameters) + len(t.coefficients) for t in templates) + 3 > min(survey.n, MOST_SEARCHED):
            return None
        tried.append(attempts.at(bases, latest, sweeps=at + 1 < SWEPT))
        return tried[-1]

    def smaller(latest: Attempt, best: Attempt) -> Attempt | None:
        """A component that came early may have been standing in for later ones, or for the other terms."""
        if latest is not best or not (at := rung(best)):
            return None
        bases = {**best.bases, basis: ladder[at - 1]}
        fewer = [
            {**best.named, basis: _named(attempts, ladder[at - 1], each)}
            for each in best.bases[basis].lessened()
        ]
        brief = replace(attempts, most_steps=BRIEF_STEPS)
        trials = [brief.beside(bases, best._replace(named=named), sweeps=False) for named in fewer]
        if not trials:
            return None
        nearest = attempts.beside(bases, min(trials, key=lambda each: each.cautious), sweeps=False)
        return attempts.beside(bases, nearest, sweeps=True) if nearest.cautious < best.cautious else None

    grow(first, larger, lambda latest, best: latest.score < best.score and latest.resolved)
    best = chosen()
    if rung(best) >= SWEPT and not best.exact and best is not first:
        best = attempts.at(best.bases, best, sweeps=True)
    return grow(best, smaller, lambda latest, best: latest.cautious < best.cautious and latest.resolved)
