"""Fitting the curves: from one factorisation where they share rows, else together as groups, else one at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.threads import ordered_map, serial_blas
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitted import Fit
from basisfit.fitting.groups.parts import Part
from basisfit.fitting.groups.results import Groups
from basisfit.fitting.groups.run import (
    LEAST_TOGETHER,
    can_fit_together,
    fit_the_rest,
    fit_together,
    has_plain_noise,
)
from basisfit.fitting.groups.suspects import suspected
from basisfit.fitting.many.curves import Curves, read_curves
from basisfit.fitting.many.shared import Shared, Trial
from basisfit.fitting.many.sizes import Nesting
from basisfit.fitting.many.splines import Growth
from basisfit.fitting.request import split_options
from basisfit.loop.job import Options
from basisfit.model.terms import Model
from basisfit.noise.model import INDEPENDENT
from basisfit.search.growth import growing
from basisfit.search.sizes import unsized

#: A block has this many values, or fewer where a search holds their residuals.
BLOCK_ENTRIES, SEARCHED_ENTRIES, LEAST_BLOCK = 1_300_000, 300_000, 16
#: Curves with gaps of their own are stacked as groups, this many rows at a time.
STACKED_ROWS = 2_000_000
#: How many of a part's curves may differ from their ordinary fits before it is given up.
MOST_CHECKS = 3


def run(model: str | Model, data: Any, given: Any, keywords: Mapping[str, Any]) -> Groups:
    reading, options, progress = split_options(keywords)
    curves, source, unread = read_curves(model, data, given, reading, options)
    # Those fitted together have independent noise.
    independent = replace(curves, asked=replace(curves.asked, noise=INDEPENDENT))
    left = np.ones(len(curves.keys), bool)
    left[list(unread)] = False
    with serial_blas():
        checked = [found for part in _parts(curves, left) if (found := _checked(part, independent))]
    parts = [part for part, _ in checked]
    outcome = fit_the_rest("curve", curves.keys, parts, lambda i: curves.fit(i, source), progress, unread)
    outcome.fits.update({int(part.estimates.groups[0]): fit for part, fit in checked})
    origins = curves.asked.recipe.origins
    notes = [f"{name} counts days from {origin} in every curve." for name, origin in origins.items()]
    later = independent.fit if parts else outcome.fits.__getitem__
    return Groups(str(curves.asked.formula), ("curve",), curves.keys, *outcome, parts, later, notes, "curve")


def _parts(curves: Curves, left: Vector) -> Iterator[Part]:
    """`left` marks the curves that are still to be tried."""
    if left.sum() < LEAST_TOGETHER:
        return
    if _can_share(curves):
        yield from _sharing(curves, left, np.flatnonzero(left), True)
        patterns: dict[bytes, list[int]] = {}
        for i in np.flatnonzero(left).tolist():
            patterns.setdefault(np.isfinite(curves.values[:, i]).tobytes(), []).append(i)
        for pattern, members in patterns.items():
            whole = (seen := np.frombuffer(pattern, bool)).all()
            if not whole and len(members) >= LEAST_TOGETHER:
                yield from _sharing(curves, left, np.array(members), seen)
            left[members] = not whole and len(members) < LEAST_TOGETHER
    rest = np.flatnonzero(left)
    if len(rest) < LEAST_TOGETHER or not can_fit_together(curves.asked, curves.options):
        return
    for span in spans(len(rest), max(LEAST_TOGETHER, STACKED_ROWS // len(curves.values))):
        if found := fit_together(curves.asked, curves.options, curves.stacked(rest[span])):
            yield Part(found._replace(groups=rest[span][found.groups]))


def _can_share(curves: Curves) -> bool:
    """Whether Φ and W are the same for every curve, but for one size."""
    formula, recipe, options = curves.asked.formula, curves.asked.recipe, curves.options
    if options != Options() or not has_plain_noise(curves.asked):
        return False
    if recipe.propagated or curves.response.columns[0] in recipe.weight_columns:
        return False
    grown = growing(formula)
    uses = [term for term in formula.terms if any(basis.bare() in grown for basis in term)]
    if grown and (len(curves.values) > SAMPLE_ROWS or sum(map(len, uses)) > 1 or uses[0][0].companion()):
        return False
    own_columns = any(b.jointly_smooth or b.parameters() or b.shapes() for b in formula.bases())
    return not own_columns and len(grown) + len(unsized(formula)) <= 1


def _sharing(curves: Curves, left: Vector, members: Indices, seen: Vector | bool) -> Iterator[Part]:
    """Those of these curves that have values in just the rows `seen`. Those solved are struck from `left`."""
    try:
        job = curves.numbered(seen)
        batch = job.rows.collect()
        rows = slice(None) if batch.size == len(curves.values) else batch.y.astype(np.intp) - 1
        shared = Shared(job, batch, [date.instants[rows] for date in curves.inputs.dates.values() if date])
        if (trials := _trials(shared, len(members))) is None:
            return
    except BasisfitError:  # Each curve's own fit says what is wrong.
        return

    def solve(span: slice) -> list[Part]:
        own = members[span]
        columns = slice(own[0], own[-1] + 1) if own[-1] - own[0] == len(own) - 1 else own
        y = np.asarray(curves.values[:, columns], float)
        if not isinstance(rows, slice):  # A fit refuses an infinite value even in a row that it leaves out.
            y = np.where(np.isinf(y).any(axis=0), np.nan, y[rows])
        with np.errstate(all="ignore"):  # What overflows or is undefined fails the checks.
            y = curves.response.evaluate({curves.response.columns[0]: y})
            return list(map(shared.part, trials(own, y)))

    searched = any(basis.smooth or basis.sizing() for basis in job.formula.bases())
    count = max(LEAST_BLOCK, (SEARCHED_ENTRIES if searched else BLOCK_ENTRIES) // batch.size)
    blocks = [part for parts in ordered_map(solve, spans(len(members), count)) for part in parts]
    designs = dict.fromkeys(block.design for block in blocks)
    parts = [Part.joined([block for block in blocks if block.design is design]) for design in designs]
    if any(sizes := [len(part.estimates.groups) for part in parts]):
        surprises = np.concatenate([part.estimates.surprise for part in parts])
        groups = np.concatenate([part.estimates.groups for part in parts])
        are_odd = suspected(surprises, lambda position: curves.fit(int(groups[position])))
        for part, odd in zip(parts, np.split(are_odd, np.cumsum(sizes)[:-1]), strict=True):
            left[part.estimates.groups] = False
            yield part.only(~odd)


def _trials(shared: Shared, count: int) -> Callable[[Indices, Matrix], list[Trial]] | None:
    """What solves a block of curves, each at its best size."""
    if grown := growing(shared.job.formula):
        return Growth(shared, grown[0], count)
    if nested := unsized(shared.job.formula):
        return Nesting.of(shared, *nested)
    if (spectral := shared.at(shared.job.formula)) is None:
        return None
    return lambda curves, y: [shared.trial(spectral, curves, y)]


def _checked(part: Part, curves: Curves) -> tuple[Part, Fit] | None:
    """Its first curve stands for all in the table, so the ordinary fit must have the same columns and answers."""
    for first in range(min(MOST_CHECKS, len(part.estimates.groups))):
        coef, stderr = part.estimates.coef[:, first], part.estimates.stderr[:, first]
        try:
            with held_warnings() as said:
                fit = curves.fit(int(part.estimates.groups[first]))
        except BasisfitError:
            continue
        if not said and len(fit.coef) == len(coef):
            slack = 0.01 * stderr + 1e-9 * np.abs(coef).max()
            if (np.abs(fit.coef - coef) <= slack).all() and (np.abs(fit.stderr - stderr) <= slack).all():
                return part.only(np.arange(len(part.estimates.groups)) >= first), fit
    return None
