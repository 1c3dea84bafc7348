"""Profiles: how the least sum of squares rises as one parameter is held ever further from its best value.

The method is that of Bates and Watts (1988), with every parameter and both directions in one batch.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Parametric
from basisfit.basis.parametric.template import without_level
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.tails import two_sided
from basisfit.core.threads import serial_blas
from basisfit.data.algebra import slope
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.sample import thinned
from basisfit.loop.inference import Inference
from basisfit.search.parameters.projection import Projection, with_constant
from basisfit.search.parameters.review import fitted_bases
from basisfit.search.parameters.setup import outline_in, projection_of
from basisfit.solve.marquardt import Local, descend, step_from

#: Profiles are followed to this level. Past their last point they are taken to go on straight.
LEVEL = 0.998
MOST_POINTS, MOST_PROFILED, MOST_ROWS = 24, 40, 1_500
#: A profile that is still low this many standard errors away has no end.
ENDLESS = 1e4
#: If under this share of the first points are found, the valley is too crooked to follow. Its sides would be
#: traced instead, which is slow and makes the intervals too short.
LEAST_ARRIVED = 0.25


def profiles(inference: Inference, sample: Batch) -> dict[str, Matrix]:
    """Of the parameters that are reported as they are, or at a far origin.

    The noise model enters through their standard errors.
    """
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
        batch.size < inference.n or solved.robust is not None or inference.quantile is not None
    ):  # The residuals are not those that were minimised.
        batch = replace(batch, y=solved.fitted(batch))
    with np.errstate(all="ignore"), serial_blas():
        problem, names = _problem(inference, bases, batch)
        found = problem.linearised(np.array([[value for basis in bases for value in basis.values or ()]]))
        best, (low, high) = found.local, problem.limits
        inverse, centre = (
            found.joint_inverse((low < best.values) & (best.values < high))[0],
            np.append(best.values, best.theta),
        )
        errors = np.array([reported[name].stderr if name else math.nan for name in names])
        which = np.flatnonzero((errors > 1e-10 * np.abs(centre)) & (inverse.diagonal() > 0))
        # A constraint or a ridge, which this problem lacks, would leave it with another optimum.
        promised = np.vdot(best.pull, step_from(best, low, high))
        if (
            not len(which)
            or not promised <= 0.01 * best.rss[0] / batch.size + 1e-4 * inference.searched.variance
        ):
            return {}
        traced = _Tracer(problem, best, np.repeat(which, 2)).traced(
            inverse, np.outer(errors[which], (-1, 1)).ravel(), two_sided(LEVEL, reported.dof)
        )
        if not traced:
            return {}
        found_profiles = {
            names[j]: np.transpose(traced[2 * i] + traced[2 * i + 1]) for i, j in enumerate(which)
        }
        return found_profiles | dict(_at_far_origins(inference, bases, problem, centre, inverse))


def _at_far_origins(
    inference: Inference, bases: list[Parametric], problem: Projection, centre: Vector, inverse: Matrix
) -> Iterator[tuple[str, Matrix]]:
    """An amplitude that holds far from the data is exponential in the rate. Follow it along the line of its error."""
    if any(p.multipliers is not None or p.template.by for p in problem.parts):
        return
    names = [
        *(name for part in problem.parts for name in part.template.searched),
        *(name for part in problem.parts for name in part.template.linear),
    ]
    reach = two_sided(LEVEL, inference.parameters.dof)
    roots, best = np.linspace(-reach, reach, 2 * MOST_POINTS + 1), dict(zip(names, centre, strict=True))
    for basis in bases:
        for name, x in outline_in(inference.solved.learned, basis).reported.items():
            if _is_exponential(x) and set(x.columns) <= set(names):
                gradient = np.array([slope(x, each).evaluate(best) for each in names], float)
                line = inverse @ (unit := gradient / np.abs(gradient).max())
                line *= inference.parameters[name].stderr / np.abs(gradient).max() / (unit @ line)
                values = x.evaluate(dict(zip(names, centre[:, None] + np.outer(line, roots), strict=True)))
                if (np.diff(values) > 0).all() and np.isfinite(values).all():
                    yield name, np.array([roots, values])


def _is_exponential(x: Expression) -> bool:
    return x.operation == "exp" or any(map(_is_exponential, x.operands))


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
        searched += [slot.name * (without_level(slot.name) in own) for slot in part.template.parameters]
        listed = [slot.name * (without_level(slot.name) in own) for slot in part.template.coefficients]
        linear += listed if part.multipliers is None else [""] * part.width
    if INTERCEPT_VARIABLE in plain[0] and len(problem.others) == 1:
        problem, linear = with_constant(problem), [*linear, plain[0][INTERCEPT_VARIABLE]]
    return problem, searched + linear


@record
class _Tracer:
    problem: Projection
    best: Local
    #: For each trace, the position among the parameters and coefficients of the one that is held.
    held: Indices

    @cached_property
    def limits(self) -> Matrix:
        return np.hstack([self.problem.limits, self.problem.linear_limits])

    def least(self, values: Vector, starts: Matrix, traces: Indices) -> tuple[Local, Vector]:
        """With these traces held at these values, and whether each was reached."""
        count, ends = starts.shape[1], np.repeat(self.limits[:, None], len(traces), axis=1)
        ends[:, np.arange(len(traces)), self.held[traces]] = values
        problem, (low, high) = replace(self.problem, linear_limits=ends[:, :, count:]), ends[:, :, :count]
        first, floor = problem.local(starts.clip(low, high)), self.problem.floor
        return descend(
            lambda trials, which: problem.trials(which).local(trials), first, low, high, 1e-7, floor, 30
        )

    def traced(self, inverse: Matrix, errors: Vector, reach: float) -> list[list[tuple[float, float]]]:
        """For each trace, whose direction and scale is one of the `errors`: its points (signed root, value).

        Empty if they cannot be followed.
        """
        best, held, signs = self.best, self.held, np.sign(errors)
        centre, own = np.append(best.values, best.theta)[held], inverse.diagonal()[held]
        units = errors**2 / own  # The rise that one standard error stands for, whatever the noise model.
        bounds = self.limits[(signs > 0).astype(int), held]
        values, roots, steps = centre.copy(), np.zeros(len(held)), errors / 2
        starts, drift = (
            np.repeat(best.values, len(held), axis=0),
            inverse[held, : best.values.shape[1]] / own[:, None],
        )
        points, active = [[(0.0, value)] for value in centre.tolist()], np.arange(len(held))
        for count in range(MOST_POINTS):
            ahead = (values + steps).clip(*self.limits[:, held])[active]
            found, arrived = self.least(
                ahead, starts[active] + drift[active] * (ahead - values[active])[:, None], active
            )
            if not count and arrived.mean() < LEAST_ARRIVED:
                return []
            reached = np.sqrt(np.maximum(found.rss - best.rss, 0) / units[active])
            rise = reached - roots[active]
            taken = rise < max(1.2, reach / 4)  # A longer stride may have left the valley.
            for i, value, root in zip(active[taken], ahead[taken], reached[taken], strict=True):
                points[i] += [(signs[i] * root, value)] * bool(root > abs(points[i][-1][0]))
            moved = active[taken]
            drift[moved] = (found.values[taken] - starts[moved]) / steps[moved, None]
            starts[moved], values[moved], roots[moved] = found.values[taken], ahead[taken], reached[taken]
            steps[active] *= np.where(taken, (max(0.5, reach / 8) / np.maximum(rise, 1e-9)).clip(0.3, 4), 0.3)
            going = (roots < reach) & (values != bounds) & (np.abs((values - centre) / errors) < ENDLESS)
            if not len(active := np.flatnonzero(going)):
                break
        for i in np.flatnonzero(
            roots < reach
        ):  # It came to a bound, to a level, or to where the curve is undefined.
            points[i].append(
                (signs[i] * math.inf, bounds[i] if abs(steps[i] / errors[i]) > 0.1 else values[i])
            )
        return points
