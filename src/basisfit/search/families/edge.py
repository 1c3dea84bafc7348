"""The errors of a curve that lies on the edge of its domain.

A mean of 0 has no variance, so the textbook errors would say that the curve is known exactly there. But the true mean
may lie about a standard error inside. So the errors are from the rows' weights with no mean nearer the edge than that.
"""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.errors import warn
from basisfit.loop.inference import Inference
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.search.families.choice import Choice, is_costly


def off_edge(scoring: Scoring, last: Round) -> Round | None:
    """The curve at which to weigh the rows, or None if no row lies on the edge."""
    if last.barrier is None or not (count := int(scoring.summed(last, last.barrier.rows_held))):
        return None
    family, survey, curve = last.family, scoring.job.survey, last.curve
    warn(
        f'under link="{family.link.name}" the best curve lies on the edge of the range of the mean at {count:,} '
        f"row{'s' * (count > 1)}, and at other rows it may leave that range. Leave out link= for one that cannot."
    )
    share, level = min(math.sqrt(last.fitted.inverse.edf / survey.n), 0.5), float(family.link(survey.mean))
    inside = {edge: edge + share * (level - edge) for _, edge in family.edges}
    low, high = (inside.get(end, end) for end in family.domain)
    return replace(
        last, curve=lambda batch: curve(batch).clip(low, high), eta=last.eta.clip(low, high), barrier=None
    )


def weighed_at(inside: Round, scoring: Scoring, last: Round, choice: Choice) -> Inference:
    """The `last` round's coefficients, with the errors of one more round from `inside`."""
    fitted, sample = last.fitted, scoring.sample
    if is_costly(scoring.job.formula):  # Its functions would move.
        return fitted
    found, theta = choice.resume(choice.fixed(scoring.rows_at(inside, "expected"), fitted)), fitted.theta
    design = found.solved.learned.design
    # The barrier's weights may have called for a more careful basis of the same polynomials.
    missed = last.eta - engine_for(design, sample.size).curve(theta)(sample)
    if np.abs(missed).max() > 1e-10 * np.abs(last.eta).max():
        if design.strands:
            return fitted
        theta = theta + np.linalg.lstsq(design.evaluate(sample).T, missed)[0]
    return replace(found, theta=theta, coef=fitted.coef)
