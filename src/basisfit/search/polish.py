"""Finishing every searched parameter on the real fit.

A search sees a sample and plain least squares. Newton's method on every row, with every option, ends it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.errors import BasisfitError, held_warnings
from basisfit.loop.job import Job
from basisfit.loop.linearised import Linearised, Parameter, linearise
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.search.growth import growing, grown_as
from basisfit.solve.newton import Newton

MOST_STEPS = 25
#: Once within this many variances of the optimum, the splines keep the sizes that they have grown to.
NEAR = 25.0
#: A robust scale is not what is minimised, so may rise on the way to the optimum, but not by this factor.
SCALE_RISE = 2.0
#: Within this many variances, two steps that leave this share of the distance are only creeping up to a kink.
CLOSE, STALLED = 0.1, 0.95
#: A robust fit that leaves less than this share of the variance takes whole steps or none. Shorter ones would only
#: refine an approximation, on which each fit is slow to settle.
ALL_BUT_EXACT = 1e-11


class Unknown(NamedTuple):
    """One of a basis's `parameters`, as its search has left it."""

    written: Basis
    name: str
    value: float
    low: float
    high: float
    #: Whether a value lies within its bounds, and not on one.
    is_free: Callable[[float], bool]
    #: From its term's p-value at this value, to one that allows for the search.
    false_alarm: Callable[[float], float]
    #: The longest step that it may take. None is one that could change the whole curve.
    longest: float | None = None


class _Refit(NamedTuple):
    parameters: Vector
    #: The squared distance from the optimum. The objective itself changes with the scale and the penalties.
    score: float
    state: Linearised
    warnings: list[str]

    def derivatives(self) -> tuple[Vector, Matrix]:
        units = self.state.units
        return self.state.gradient / units, self.state.information / units / units[:, None]


def polish(
    job: Job,
    filled: Callable[[Basis], Basis],
    unknowns: Sequence[Unknown],
    solve: Callable[[Job, Formula], Solved],
) -> tuple[Linearised, list[str]]:
    """The fit at the optimum, and the warnings that it gave. `filled` gives each basis as the searches left it."""
    grown: list[_Refit] = []
    scores: list[float] = []

    def at(values: Vector) -> _Refit:
        named: dict[Basis, dict[str, float]] = {}
        for each, value in zip(unknowns, values.tolist(), strict=True):
            named.setdefault(each.written, {})[each.name] = value
        fitted = {basis: filled(basis).at(own) for basis, own in named.items()}
        formula = job.formula.mapped(lambda basis: fitted.get(basis) or filled(basis))
        with held_warnings() as messages:
            solved = solve(job, formula if not grown else grown_as(formula, grown[0].state.solved.formula))
        parameters = [
            Parameter(u.written, fitted[u.written], u.name, value, u.is_free(value), u.false_alarm)
            for u, value in zip(unknowns, values.tolist(), strict=True)
        ]
        solved = solved.holding_back(grown[0].state.solved.held_back) if grown else solved
        state = linearise(job, solved, parameters)
        refit = _Refit(values, state.distance, state, (grown[0].warnings if grown else []) + messages)
        if not grown and growing(formula) and refit.score < NEAR * state.variance:
            grown.append(refit)
        return refit

    def onward(values: Vector) -> _Refit:
        try:
            with np.errstate(all="ignore"):  # A step may overflow, and is then not taken.
                trial = at(values)
        except BasisfitError:  # The curve is undefined there.
            return first._replace(score=math.inf)
        # Beside a kink or a ridge, the slope can be less where the loss is more.
        worse = trial.state.solved.smoothing is None and trial.state.variance > ceiling
        return trial._replace(score=math.inf) if worse else trial

    def enough(trial: _Refit, gradient: Vector, promised: float) -> bool:
        state = trial.state
        step = state.root @ (state.gradient @ state.root) * state.units
        # That is 1e-4 standard errors. Among very many rows, a pass is not worth so few of their digits.
        near = state.variance * max(1e-8, 2e-11 * min(job.survey.n, 5e6))
        scores.append(trial.score)
        stalled = len(scores) > 2 and STALLED * scores[-3] < trial.score < CLOSE * state.variance
        return (
            trial.score <= near
            or stalled
            or bool((np.abs(step) < 4 * EPSILON * np.abs(trial.parameters)).all())
        )

    values, low, high = np.array([(each.value, each.low, each.high) for each in unknowns]).T
    first = at(values)
    ceiling = first.state.variance * (SCALE_RISE**2 if job.loss.robust else 1)
    ceiling += 1e-13 * first.state.solved.tss / job.survey.n
    reach = np.hypot.reduce(first.state.root, axis=1) * first.state.units * math.sqrt(first.state.solved.tss)
    longest = np.array([each.longest or far or 1e-300 for each, far in zip(unknowns, reach, strict=True)])
    exact = job.loss.robust and first.state.variance < ALL_BUT_EXACT * first.state.solved.tss / job.survey.n
    newton = Newton(
        onward, low, high, longest, enough, secant=True, most_steps=MOST_STEPS, most_cuts=0 if exact else 2
    )
    best = newton.minimised(first)[0]
    return best.state, best.warnings
