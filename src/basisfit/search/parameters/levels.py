"""Guesses for parameters that differ by level."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix
from basisfit.search.parameters.explore import Explorer
from basisfit.search.parameters.projection import Projection


def by_levels(problem: Projection, index: int, effort: int) -> Matrix:
    """For one part: the values that suit all the rows, and those that each level has alone beside a constant."""
    part = problem.parts[index]
    template, slots = part.template, part.template.parameters
    assert template.by is not None
    start, stride = (
        sum(each.width for each in problem.parts[:index]),
        part.width // len(template.coefficients),
    )
    searched = [problem.places[index].start + i for i, slot in enumerate(slots) if not slot.level]
    linear = [start + stride * j for j, slot in enumerate(template.coefficients) if not slot.level]
    pooled = part._replace(template=replace(template, varying=(), by=None), x=part.x[:-1], multipliers=None)
    constant = np.ones((min(len(problem.others), 1), len(problem.y)))
    limits = problem.limits[:, searched], problem.linear_limits[:, linear]
    alone = Projection([pooled], problem.y, problem.weights, constant, np.zeros(len(constant)), *limits)

    blank = np.full((1, len(searched)), np.nan)
    common = Explorer(alone, effort).best(blank, sweeps=True).values
    own = np.repeat(common, len(template.by.levels), axis=0)
    for level in np.unique(part.x[-1]):
        explorer = Explorer(alone.on(np.flatnonzero(part.x[-1] == level)))
        own[level] = explorer.best(np.vstack([common, blank]), sweeps=len(alone.components) > 1).values[0]
    return np.array(
        [
            [common[0, slot.position] for slot in slots],
            [np.median(own[:, i]) if level is None else own[level, i] for i, level, _ in slots],
        ]
    )
