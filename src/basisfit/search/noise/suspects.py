"""Which noise models the residuals of a fit give cause to try."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.survey import HEAD_ROWS
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster, set_points
from basisfit.noise.correlation import Correlation, is_nested
from basisfit.noise.serial import Serial
from basisfit.search.noise.screen import (
    ALIKE,
    MOST_INPUTS,
    in_order,
    is_alike,
    likeness,
    runs_in,
    time_lines,
    varying_inputs,
)
from basisfit.search.noise.signal import despiked, is_signal, period_of

#: With fewer rows than this, or fewer beyond the coefficients, nothing can be decisive.
LEAST_ROWS, LEAST_SPARE = 20, 10
#: A curve with this many degrees of freedom for each row may have taken up all of a correlation.
ABSORBING = 0.1
#: A robust fit's residuals count as no larger than this many scales.
CLIPPED = 3.0
#: A reading that changes fewer times than this is a few steps, and no noise.
LEAST_JUMPS = 12


class Seen(NamedTuple):
    """Some rows, with the fit's curve there and its residuals times √w."""

    batch: Batch
    curve: Vector
    residuals: Vector

    @staticmethod
    def of(solved: Solved, batch: Batch) -> "Seen":
        curve = solved.fitted(batch)
        residuals = batch.y - curve
        return Seen(batch, curve, residuals if batch.weights is None else residuals * batch.root_weights)

    @staticmethod
    def in_order(solved: Solved, batch: Batch, line: Serial) -> "Seen":
        return Seen.of(solved, batch).at(line.places(batch).order())

    def bounded(self, solved: Solved) -> Vector:
        if solved.robust is None:
            return self.residuals
        return self.residuals.clip(-CLIPPED * solved.robust.found.scale, CLIPPED * solved.robust.found.scale)

    def dithered(self, residuals: Vector) -> Vector:
        """For rows in order. Coarse or held readings move in jumps, each of which would pass for a feature.

        Jumps that come round again are a wave.
        """
        if (jump := usual_jump(self.batch.y)) is None or period_of(residuals):
            return residuals
        return residuals + np.random.default_rng(0).normal(0, 0.8 * jump, len(residuals))

    def at(self, rows: Vector) -> "Seen":
        return Seen(self.batch[rows], self.curve[rows], self.residuals[rows])


def usual_jump(y: Vector) -> float | None:
    """If these readings often stay as they were, or nearly so between lone jumps: the size of a jump."""
    steps = np.abs(y[1:] - y[:-1])
    if np.count_nonzero(jumps := steps > 0) >= 0.7 * len(steps) > 0:
        jumps = steps > 10 * np.partition(steps, len(steps) // 2)[len(steps) // 2]
        if np.count_nonzero(jumps[1:] & jumps[:-1]) > 0.45 * np.count_nonzero(jumps):
            return None  # They are outliers, or the flanks of a peak.
    return float(np.median(steps[jumps])) if np.count_nonzero(jumps) >= LEAST_JUMPS else None


class Suspects(NamedTuple):
    correlations: list[Correlation]
    varying: list[Expression | None]


def suspects(job: Job, solved: Solved) -> Suspects:
    survey, recipe, asked = job.survey, job.rows.recipe, job.asked
    if not asked.auto:
        return Suspects([asked.correlation] if asked.correlation else [], list(asked.varying))
    if survey.n < LEAST_ROWS:
        return Suspects([], [])
    if not has_noise(job, solved):  # Unless the curve has run through a few rows and their copies.
        return Suspects([*replicates(job, solved.smooth_edf() + 0.5)] if asked.correlated else [], [])
    whole = survey.n <= HEAD_ROWS
    spread = Seen.of(solved, survey.spread)
    survey.spread.screened = solved.solution, spread.curve
    correlations: list[Correlation] = []
    if asked.correlated and (
        lines := list(time_lines(recipe, *([spread.batch] if whole else [spread.batch, survey.head])))
    ):
        views = [spread] if whole else [spread, Seen.of(solved, survey.head)]
        taken = solved.direct_edf() / survey.n * any(b.sizing() or b.smooth for b in job.formula.bases())
        correlations += _most_alike(lines, views, solved, taken)
    if asked.correlated:
        known = set(map(str, correlations))
        correlations += [each for each in _at_set_points(job, spread) if str(each) not in known]
        correlations += map(Cluster, runs_in(recipe))
    return Suspects(
        correlations,
        [] if job.level_is_known else varying_inputs(recipe, spread.batch, spread.curve, spread.residuals),
    )


def has_noise(job: Job, solved: Solved) -> bool:
    """Whether the residuals are more than rounding, and there are enough of them."""
    plain = solved.is_direct and solved.smoothing is None and not solved.subset
    spare = job.survey.n - (solved.learned.design.size if plain else 1)
    return spare >= min(LEAST_SPARE, job.survey.n / 2) and not is_exact(job, solved)


def is_exact(job: Job, solved: Solved) -> bool:
    rss = solved.solution.rss
    if solved.robust is not None:
        rss = 0.0 if solved.robust.noiseless else job.survey.n * solved.robust.found.scale**2
    return not rss > 1e-24 * job.survey.total_weight * solved.centre**2 + 1e-250 or solved.is_approximation


def _most_alike(lines: list[Serial], views: list[Seen], solved: Solved, taken: float) -> list[Serial]:
    """Of the time lines along which neighbours are alike, the two along which they are most so."""
    found: dict[Serial, float] = {}
    for line in lines:
        for view in views:
            ordered = view.bounded(solved)[line.places(view.batch).order()]
            # A level of its own leaves the rows of a short series opposed.
            levels = 0 if line.by is None else len(view.batch.values[label_key(line.by)].trimmed().levels)
            if taken > ABSORBING or is_alike(ordered, taken * len(ordered) + levels):
                found[line] = max(found.get(line, 0.0), likeness(ordered))
    return sorted(found, key=found.__getitem__, reverse=True)[:2]


def is_flexible_in(job: Job, x: Expression) -> bool:
    return any((b.sizing() or b.smooth) and x in b.inputs for b in job.formula.bases())


def is_free_along(bases: Iterable[Basis], time: Expression) -> bool:
    """Whether any takes whatever smooth shape the rows show along it."""
    return any(time.name in x.columns for basis in bases if basis.free_form for x in basis.inputs)


def replicates(job: Job, most: float = math.inf) -> Iterator[Cluster]:
    """The set points, if there are at `most` so many, of each input whose rows differ in no other."""
    recipe, batch = job.rows.recipe.for_new_rows(), job.survey.sample
    for x in recipe.numbers[:MOST_INPUTS]:
        points = _gathering(batch.values[x.text])
        if points is not None and len(points[0]) + 1 <= most and _stands_alone(recipe, batch, x):
            yield Cluster(x, *points)


def has_set_points(job: Job) -> bool:
    inputs = job.rows.recipe.for_new_rows().numbers[:MOST_INPUTS]
    return any(_gathering(job.survey.spread.values[x.text]) is not None for x in inputs)


def _gathering(x: Vector) -> tuple[Vector, Vector] | None:
    values = x.copy()
    values.sort()
    # A first look: most of the span lies in a few gaps, and not just in the tails, or the values come in pairs.
    gaps, tail = values[1:] - values[:-1], len(values) // 12
    inner, span = gaps[tail:-tail], values[-1 - tail] - values[tail]
    if inner @ inner * len(inner) <= 3 * span**2 and np.count_nonzero(gaps) > 0.55 * len(gaps):
        return None
    return set_points(values)


def _stands_alone(recipe: Recipe, batch: Batch, x: Expression) -> bool:
    """Whether the model has no other input, or rows that repeat this one repeat them all."""
    others = [batch.values[each.text] for each in recipe.numbers if each != x]
    others += [batch.values[label_key(each)].codes for each in recipe.labels]
    if not others:
        return True
    values = batch.values[x.text]
    return len(np.unique(values)) <= 0.55 * batch.size and all(is_nested(values, each) for each in others)


def _at_set_points(job: Job, seen: Seen) -> Iterator[Correlation]:
    """Beside other inputs, most repeated values are no set points, so more must show.

    In a fixed model their rows are `seen` to miss it alike. In any other they scatter, as a curve might follow.
    """
    recipe, batch = job.rows.recipe.for_new_rows(), seen.batch
    for x in recipe.numbers[:MOST_INPUTS]:
        if _gathering(values := batch.values[x.text]) is None:
            continue
        if not _stands_alone(recipe, batch, x) and (
            len(np.unique(values)) < (len(values) + 1) / 2
            if is_flexible_in(job, x)
            else likeness(seen.residuals[values.argsort()]) < ALIKE
        ):
            continue
        if (points := set_points(np.sort(job.survey.sample.values[x.text]))) is not None:
            yield Cluster(x, *points)
            if (
                len(points[1]) >= LEAST_ROWS
                and x.operation == "column"
                and in_order(batch, x.text, repeats=batch.size)
            ):
                yield Serial(x)  # They may be times, with several readings at each.


def is_noise_along(job: Job, solved: Solved, x: Expression) -> bool:
    """Whether a pattern in the residuals along x is to be left for a serial model, and not followed."""
    asked, survey = job.asked, job.survey
    if job.noise is not None:  # It is, unless they are larger than that model's noise.
        excess = solved.solution.rss / survey.n if solved.robust is None else solved.robust.found.scale**2
        return job.noise.correlation is not None and excess < 1.2 * job.noise.variance
    if asked.correlated and survey.n >= LEAST_ROWS:
        lines = [
            line
            for line in time_lines(job.rows.recipe, survey.preview, survey.head)
            if line.time.name in x.columns
        ]
    else:
        lines = [asked.correlation] if isinstance(asked.correlation, Serial) else []
    return bool(lines) and not leaves_signal(job, solved, lines[0])


def leaves_signal(job: Job, solved: Solved, line: Serial) -> bool:
    """Whether the sample's residuals show any along this line, glitches and a coarse reading's jumps aside."""
    seen = Seen.in_order(solved, job.survey.sample, line)
    return is_signal(seen.dithered(despiked(seen.bounded(solved))), line.places(seen.batch).gaps())
