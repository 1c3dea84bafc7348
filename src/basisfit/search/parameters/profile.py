"""Profiles: how the least sum of squares rises as one parameter is held ever further from its best value.

The method is that of Bates and Watts (1988), with every parameter and both directions in one batch.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Parametric
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.tails import two_sided
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.loop.inference import Inference
from basisfit.search.parameters.projection import Projection, with_constant
from basisfit.search.parameters.review import fitted_bases
from basisfit.search.parameters.setup import outline_in, projection_of
from basisfit.solve.marquardt import Local, descend, unit_inverse

#: Profiles are followed to this level. Past their last point they are taken to go on straight.
LEVEL = 0.998
MOST_POINTS, MOST_PROFILED, MOST_ROWS = 24, 40, 1_500
#: A profile that is still low this many standard errors away has no end.
ENDLESS = 1e4


def profiles(inference: Inference, sample: Batch) -> dict[str, Matrix]:
    """Of the parameters that are reported as they are. The noise model enters through their standard errors."""
    bases, reported, solved = list(fitted_bases(inference).values()), inference.parameters, inference.solved
    if (
        inference.searched is None
        or len(reported) > MOST_PROFILED
        or reported.undetermined
        or not reported.dof
    ):
        return {}
    batch = thinned(sample, MOST_ROWS)
    if (
        batch.size < inference.n or solved.robust is not None
    ):  # The residuals are not those that were minimised.
        batch = replace(batch, y=solved.curve(batch.size)(batch))
    with np.errstate(all="ignore"), serial_blas():
        problem, names = _problem(inference, bases, batch)
        best = problem.local(np.array([[value for basis in bases for value in basis.values or ()]]))
        count, centre = best.values.shape[1], np.append(best.values, best.theta)
        errors = np.array([reported[name].stderr if name else math.nan for name in names])
        # A constraint or a ridge, which this problem lacks, would leave it with another optimum.
        promised = (
            best.pull[:, None]
            @ unit_inverse(best.information, np.isfinite(errors[None, :count]))
            @ best.pull[0]
        )
        if not promised[0, 0] <= 0.01 * best.rss[0] / batch.size + 1e-4 * inference.searched.variance:
            return {}
        which = np.flatnonzero(errors > 1e-10 * np.abs(centre))
        if not len(which):
            return {}
        traced = _traced(
            problem, best, np.repeat(which, 2), np.outer(errors[which], (-1, 1)).ravel(), reported.dof
        )
    return {names[j]: np.hstack(traced[2 * i : 2 * i + 2]) for i, j in enumerate(which)}


def _problem(inference: Inference, bases: list[Parametric], batch: Batch) -> tuple[Projection, list[str]]:
    """With the reported name, if it has one, of each parameter and then of each coefficient."""
    learned, smoothing = inference.solved.learned, inference.solved.smoothing
    weights = np.zeros(len(learned.penalties)) if smoothing is None else smoothing.weights
    problem = projection_of(learned, bases, batch, weights, batch.size / inference.n)
    plain: list[Mapping[str, str]] = [
        {x.name: name for name, x in outline_in(learned, basis).reported.items() if x.operation == "column"}
        for basis in bases
    ]
    searched, linear = [], []
    for part, own in zip(problem.parts, plain, strict=True):
        searched += [slot.name * (slot.name.partition("[")[0] in own) for slot in part.template.parameters]
        listed = [slot.name * (slot.name.partition("[")[0] in own) for slot in part.template.coefficients]
        linear += listed if part.multipliers is None else [""] * part.width
    if INTERCEPT_VARIABLE in plain[0] and len(problem.others) == 1:
        problem, linear = with_constant(problem), [*linear, plain[0][INTERCEPT_VARIABLE]]
    return problem, searched + linear


def _traced(problem: Projection, best: Local, held: Indices, errors: Vector, dof: float) -> list[Matrix]:
    """For each `held` position and signed standard error, (2 × points): the signed root, and the value."""
    count, rows = best.values.shape[1], np.arange(len(held))
    limits, centre = (
        np.hstack([problem.limits, problem.linear_limits]),
        np.append(best.values, best.theta)[held],
    )

    def rise(offsets: Vector, starts: Matrix, active: Indices) -> tuple[Vector, Local]:
        ends = np.repeat(limits[:, None], len(active), axis=1)
        ends[:, np.arange(len(active)), held[active]] = values = (centre[active] + offsets).clip(
            *limits[:, held[active]]
        )
        low, high = ends[:, :, :count]

        def at(trials: Matrix, which: Indices | slice) -> Local:
            return replace(problem, linear_limits=ends[:, which, count:]).local(trials)

        return values, descend(
            at, at(starts.clip(low, high), slice(None)), low, high, 1e-7, problem.floor, 30
        )[0]

    # Two short steps give the rise that one standard error stands for, whatever the noise model.
    near = rise(0.05 * errors, np.repeat(best.values, len(held), axis=0), rows)[1]
    units = np.repeat((near.rss - best.rss).reshape(-1, 2).mean(axis=1), 2) / 0.05**2
    reach, points = two_sided(LEVEL, dof), [[(0.0, value)] for value in centre.tolist()]
    offsets, roots, steps = np.zeros(len(held)), np.zeros(len(held)), 0.5 * errors
    starts, drift = (
        np.repeat(best.values, len(held), axis=0),
        (near.values - best.values) / (0.05 * errors[:, None]),
    )
    active = rows[units > 0]
    for _ in range(MOST_POINTS):
        if not len(active):
            break
        ahead = offsets[active] + steps[active]
        values, found = rise(ahead, starts[active] + drift[active] * steps[active, None], active)
        reached = np.sqrt(np.maximum(found.rss - best.rss, 0) / units[active])
        taken = reached < roots[active] + max(1.2, reach / 4)  # A longer stride may have left the valley.
        ended = (
            taken
            & (reached < reach)
            & ((values != centre[active] + ahead) | (np.abs(ahead / errors[active]) > ENDLESS))
        )
        for i, value, root, end in zip(
            active[taken], values[taken], reached[taken], ended[taken], strict=True
        ):
            sign = math.copysign(1, errors[i])
            points[i] += [(sign * root, value)] * bool(root > abs(points[i][-1][0]))
            points[i] += [(sign * math.inf, limits[int(sign > 0), held[i]])] * bool(end)
        moved = active[taken]
        drift[moved] = (found.values[taken] - starts[moved]) / steps[moved, None]
        growth = (max(0.5, reach / 8) / np.maximum(reached - roots[active], 1e-9)).clip(0.3, 4)
        starts[moved], offsets[moved], roots[moved] = found.values[taken], ahead[taken], reached[taken]
        steps[active] *= np.where(taken, growth, 0.3)
        active = active[~ended & (roots[active] < reach)]
    for i in active:  # These came to a level, or to where the curve is undefined.
        sign = math.copysign(1, errors[i])
        points[i].append(
            (
                sign * math.inf,
                limits[int(sign > 0), held[i]] if abs(steps[i] / errors[i]) > 1 else centre[i] + offsets[i],
            )
        )
    return [
        np.array(each).T
        if units[i] > 0
        else np.array([[errors[i] / abs(errors[i])], [centre[i] + errors[i]]])
        for i, each in enumerate(points)
    ]
