"""The model whose residuals are examined for noise, where the fit's own have lost it.

A kernel or a low-rank term follows serial noise with its curves in time, and cannot be fitted again for each
correlation. A spline can, so it stands in for them.
"""

from dataclasses import replace
from functools import cache
from itertools import compress, product

import numpy as np

from basisfit.basis.factor import Factor
from basisfit.basis.kernel import Kernel
from basisfit.basis.kernel.neighbours import follows_neighbours, has_say, without_say
from basisfit.basis.lowrank import Curved, FoundCurves
from basisfit.basis.protocol import Basis
from basisfit.basis.spline import Spline
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.sample import sample_positions
from basisfit.data.survey import Survey
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula, Term
from basisfit.noise.correlation import Correlation
from basisfit.noise.serial import Serial
from basisfit.search.noise.drifting import is_too_supple
from basisfit.search.noise.screen import time_lines
from basisfit.search.noise.suspects import leaves_signal, replicates, suspects

#: So many levels of a factor get a spline in time each. More share one.
MOST_CURVES = 16
#: A kernel of the other inputs has this many centres.
CENTRES = 200
#: A low-rank term with fewer degrees of freedom in time has taken up little noise.
LEAST_EDF = 3.0
#: A pilot fails if interplay that neighbours share is this much of its residuals' variance. That is judged on the
#: second count of rows, with each input averaged over the third.
MOST_INTERPLAY, JUDGED_ROWS, REFERENCES = 0.3, 500, 6
#: Curves that only follow noise do not lower the sum of squares by this factor more than a spline does.
FAR_WORSE = 3.0
#: Nor does a very supple kernel lower it by this factor.
BEYOND_NOISE = 15.0


def with_stand_ins(job: Job, first: Solved) -> Formula:
    """The job's formula, which is unchanged if no term can have followed the noise."""
    survey, times = job.survey, {each.along for each in _correlations(job)}

    @cache
    def leaves_noise() -> bool:
        """Curves have too few functions to follow all of it. Nor could they follow a signal that a spline finds."""
        alike = suspects(job, first).correlations
        return bool(alike) and not (isinstance(alike[0], Serial) and leaves_signal(job, first, alike[0]))

    def standing_in(written: Basis, found: Basis) -> list[Term]:
        if isinstance(written, Kernel) and isinstance(found, Kernel) and written.needs_tuning:
            return _for_kernel(found, survey, times) or [(written,)]
        if isinstance(found, Curved) and times and leaves_noise():
            return _for_curves(found, times) or [(written,)]
        return [(written,)]

    terms = [
        sum(each, ())
        for written, found in zip(job.formula.terms, first.formula.terms, strict=True)
        for each in product(*map(standing_in, written, found))
    ]
    return replace(job.formula, terms=tuple(dict.fromkeys(terms)))


def _correlations(job: Job) -> list[Correlation]:
    lines = time_lines(job.rows.recipe, job.survey.preview, job.survey.head)
    return [job.asked.correlation] if job.asked.correlation else [*lines, *replicates(job)]


def misses_interplay(job: Job, first: Solved, pilot: Solved) -> bool:
    """Whether much of what the pilot leaves is how the first fit has time act together with other inputs.

    Where those change slowly too, that would pass for serial noise. But interplay can also have followed such noise,
    which is likelier if the first fit leaves some as well, or is very supple.
    """
    far_worse = first.is_direct and pilot.solution.rss > FAR_WORSE * first.solution.rss
    if not far_worse and suspects(job, first).correlations:
        return False
    if is_too_supple(first) and pilot.solution.rss < BEYOND_NOISE * first.solution.rss:
        return False
    rows = job.survey.head[:JUDGED_ROWS]
    numbers = [key for key, column in rows.values.items() if isinstance(column, np.ndarray)]
    left = np.var(rows.whitened(rows.y - pilot.fitted(rows)))
    difference = first.curve(rows.size * REFERENCES), pilot.curve(rows.size * REFERENCES)

    def averaged(keys: list[str]) -> Vector:
        """The first curve less the pilot's, with these inputs at the values of a few other rows."""
        others = sample_positions(rows.size, REFERENCES if keys else 1)
        changes = ({key: np.full(rows.size, rows.values[key][k]) for key in keys} for k in others)
        batches = (Batch({**rows.values, **each}, rows.size) for each in changes)
        return np.asarray(np.mean([difference[0](each) - difference[1](each) for each in batches], axis=0))

    for line in (each for each in _correlations(job) if isinstance(each, Serial)):
        time = [key for key in numbers if key == line.time.text]
        if rest := [key for key in numbers if key not in time]:
            interplay = averaged([]) - averaged(time) - averaged(rest)
            if len(numbers) < len(rows.values):  # Or else this is a constant.
                interplay += averaged(numbers)
            ordered = rows.whitened(interplay - interplay.mean())[line.places(rows).order()]
            if np.mean(ordered[1:] * ordered[:-1]) > MOST_INTERPLAY * left:
                return True
    return False


def _for_kernel(kernel: Kernel, survey: Survey, times: set[Expression]) -> list[Term]:
    """Each level of its own factors has its own curve in time, as it has in the kernel."""
    along = [k for k, x in enumerate(kernel.inputs) if x in times]
    if not times or (len(kernel.keys) > 1 and not any(follows_neighbours(kernel, survey, k) for k in along)):
        return []
    each = [*(Spline((x,)) for x in kernel.inputs), *(Factor((x,)) for x in kernel.factors)]
    each = list(compress(each, has_say(kernel, survey))) or each
    few = [b for b in each if b.reads == "label" and b.count(survey) <= MOST_CURVES]
    if len(others := [b for b in each if b.inputs[0] not in times]) > 1:
        # What those do together would pass for white noise, beneath which serial noise is hard to see.
        rest = replace(without_say(kernel, survey, along), penalty=None, centers=CENTRES, modes=None)
        each = [rest, *(b for b in each if b in few or b not in others)]
    return [*zip(each), *product(few, [b for b in each if b.singly_smooth and b.inputs[0] in times])]


def _for_curves(term: Curved, times: set[Expression]) -> list[Term]:
    """The same products without their curves in time."""
    found = term.found
    assert found is not None
    along = [k for k, x in enumerate(term.inputs) if x in times and found.edf[:, k].sum() > LEAST_EDF]
    splines: list[Term] = [(Spline((term.inputs[k],)),) for k in along]
    kept = [k for k in range(len(found.margins)) if k not in along]
    margins = [found.margins[k] for k in kept]
    if not along or (size := max((modes.shape[1] for _, modes in margins), default=1)) == 1:
        return splines
    curves, penalties = found.curves[:, kept, :size], found.penalties[:, kept, : size - 1]
    fewer = FoundCurves(margins, np.ascontiguousarray(curves), penalties, found.edf[:, kept])
    inputs = tuple(x for k, x in enumerate(term.inputs) if k not in along)
    return [(replace(term, inputs=inputs, found=fewer),), *splines]
