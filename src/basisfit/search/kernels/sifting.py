"""Leaving out a kernel's idle inputs, where a few of many do as well as all.

The prior lets no width grow without bound, so each idle input keeps a slope of its own, and would get a warp and a
detail too. Among very many, those fit the noise and take nearly all of the time.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel import Kernel, extents, spreads
from basisfit.basis.kernel.neighbours import IDLE_WIDTH
from basisfit.core.arrays import Indices
from basisfit.data.survey import Survey
from basisfit.search.kernels.overfitting import tested
from basisfit.search.kernels.problem import Problem, Stage

#: Among at least the first count of inputs, these many of the narrowest are tried alone, up to that share of all.
MANY_INPUTS, COUNTS, MOST_SHARE = 10, (1, 2, 3, 5, 8, 13, 21), 1 / 4
#: A rougher kind does not make up for so little evidence.
HOPELESS = -15.0


class Sifted(NamedTuple):
    problem: Problem
    stage: Stage
    #: The share of the noise's variance that the other inputs explained. Many may each have a faint effect.
    given_up: float = 0.0
    #: It falls far short of its absence.
    hopeless: bool = False


def sifted(problem: Problem, stage: Stage) -> Sifted:
    """On the best few inputs of a lone kernel, if they outweigh the number of ways to choose them."""
    (kernel, *others), covariance = problem.kernels, stage.marginal.covariances[0]
    total = int(covariance.free.sum())
    # Rows that tuning does not see may show more inputs to count.
    if (
        others
        or kernel.kind
        or not kernel.mixes
        or total < MANY_INPUTS
        or stage.batch.size < problem.pool.size
    ):
        return Sifted(problem, stage)
    if stage.trial.residuals is None:
        return Sifted(problem, stage)
    if not (test := tested(stage.marginal, stage.trial, 0)).passed:
        return Sifted(problem, stage, hopeless=test.evidence < HOPELESS)
    widths = np.where(covariance.free, covariance.named(stage.own(0)).widths, np.inf)
    if problem.time in kernel.inputs:  # Its trend may show only later, in a kernel of its own.
        widths[kernel.inputs.index(problem.time)] = -np.inf
    order = np.argsort(widths, kind="stable")
    counts = [count for count in COUNTS if count <= MOST_SHARE * total]
    charges = [2 * math.log(math.comb(total, count)) for count in counts]
    starts = [_on_inputs(problem, stage, np.sort(order[:count])) for count in counts]
    first = int(np.argmin(np.add([start.trial.score for _, start in starts], charges)))
    best, least = Sifted(problem, stage), stage.trial.score
    # From the count that starts best, each way for as long as that helps. Dropping inputs needs the most tuning.
    for way in range(first, -1, -1), range(first + 1, len(counts)):
        for k in way:
            fewer, start = starts[k]
            found = start.minimised(least - charges[k])
            if found.trial.score + charges[k] < least:
                given_up = max(0.0, 1 - stage.trial.deviance / found.trial.deviance)
                best, least = Sifted(fewer, found, given_up), found.trial.score + charges[k]
            elif k != first:
                break
    return best


def _on_inputs(problem: Problem, stage: Stage, kept: Indices) -> tuple[Problem, Stage]:
    """On the same blocks of rows, and at the same widths."""
    (kernel,), (whole,), numbers = problem.kernels, stage.marginal.covariances, len(problem.kernels[0].inputs)
    fewer = kernel.mixing(
        [kernel.inputs[k] for k in kept if k < numbers],
        [kernel.factors[k - numbers] for k in kept if k >= numbers],
    )
    formula = problem.formula.mapped(lambda basis: fewer if basis.bare() == kernel.bare() else basis)
    problem = replace(problem, formula=formula, kernels=[fewer])
    (covariance,), own = problem.plain(), whole.named(stage.own(0))
    covariance = replace(covariance, x=whole.x[:, kept], sides=whole.sides, least=whole.least)
    widths = own.widths[kept] + np.log(whole.function.width[kept] / covariance.function.width)
    return problem, stage.changed(0, covariance, np.append(own.penalty, widths))


def with_idle_inputs(tuned: Kernel, written: Kernel, survey: Survey) -> Kernel:
    """With all the inputs that were written. Those that were left out are too wide to have a say."""
    if tuned.keys == written.keys:
        return tuned
    kept = [written.keys.index(key) for key in tuned.keys]
    sizes = np.maximum(extents(survey, written.keys), spreads(survey, written.keys))

    def spread(widths: float | tuple[float, ...] | None) -> tuple[float, ...]:
        every = 10 ** np.ceil(np.log10(IDLE_WIDTH * sizes))
        every[kept] = widths
        return tuple(every.tolist())

    warps = dict(zip(tuned.inputs, tuned.warp or (), strict=False))
    return replace(
        tuned.mixing(written.inputs, written.factors),
        width=spread(tuned.width),
        warp=tuned.warp and tuple(warps.get(x, (0.0, 0.0)) for x in written.inputs),
        detail_width=tuned.detail_width and spread(tuned.detail_width),
    )
