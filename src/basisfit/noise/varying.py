"""varying(x): a noise level whose logarithm is a smooth function of some columns, or of the curve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.factor import Levels
from basisfit.basis.knots import apart, place_edges
from basisfit.basis.protocol import Space
from basisfit.basis.spline import BSplines
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels, level_text
from basisfit.data.dates import Origin
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.survey import Survey
from basisfit.model.design import INTERCEPT, Design, Piece
from basisfit.noise.loss import NORMAL_MEDIAN
from basisfit.solve.problem import Problem
from basisfit.solve.reml import RestrictedFit, restricted_fit

#: The key in a batch under which the curve's own value is an input. No expression is spelled like it.
CURVE_KEY = "the curve"
#: Likewise the logarithm of a count's weight, which is its trials or its exposure, and the input that stands for that.
TRIALS_KEY = "`the trials`"
TRIALS = Expression("column", name="the trials")
MOST_CELLS, ROWS_PER_CELL, MOST_STEPS = 12, 12, 25
#: A step changes no row's log variance by more than this.
FIRST_REACH = 3.0
#: No variance counts as less than the first of these shares of the mean. Beside rows with no noise at all, such as
#: blanks that read 0, a spline overshoots the jump. The next is tried if its mean is then this many times the rows'.
FLOORS, OVERSHOT = (1e-5, 1e-3, 0.02, 0.2), 1.5
#: log χ² on one degree of freedom has this mean.
LOG_MEAN = -1.2704
#: The most that a square counts for, in variances; what it then averages; and how that rises with the log variance.
UNBOUNDED, BOUNDED = (31.0, 1.0, 1.0), (2.25, 0.7785, 0.4778)
#: Only so many of a factor's levels can differ in their noise.
MOST_LEVELS = 200


@record
class Level:
    """The logarithm of a row's variance, relative to the mean, is `design` times `theta`."""

    design: Design
    theta: Vector
    #: The columns that it reads as numbers and as labels.
    numbers: tuple[Expression, ...]
    labels: tuple[Expression, ...]
    origins: Mapping[str, Origin]
    #: Of the covariance of `theta`. A saved fit has no need of it.
    root: Matrix | None = None

    def added_to(self, recipe: Recipe) -> Recipe:
        """The recipe that reads its columns too."""
        numbers, labels = (*recipe.numbers, *self.numbers), (*recipe.labels, *self.labels)
        origins = {**recipe.origins, **self.origins}
        return replace(
            recipe,
            numbers=tuple(dict.fromkeys(numbers)),
            labels=tuple(dict.fromkeys(labels)),
            origins=origins,
        )

    def reads(self, batch: Batch) -> bool:
        """Whether the batch has its columns."""
        known = {*with_trials(batch).values, CURVE_KEY}
        return all(key in known for space in self.design.spaces for key in space.inputs)

    def variances(self, batch: Batch, curve: Vector) -> Vector:
        return np.exp(engine_for(self.design, batch.size).curve(self.theta)(self._inputs(batch, curve)))

    def errors(self, batch: Batch, curve: Vector) -> Matrix:
        """(independent errors × rows), of the logarithms of those."""
        assert self.root is not None
        return self.root.T @ self.design.evaluate(self._inputs(batch, curve))

    def _inputs(self, batch: Batch, curve: Vector) -> Batch:
        """Beyond the fitted rows it stays as it is at their edge."""
        values = {**with_trials(batch).values, CURVE_KEY: curve}
        for space in self.design.spaces:
            if (edges := getattr(space.structure(), "edges", None)) is not None:
                values[space.inputs[0]] = values[space.inputs[0]].clip(edges[0], edges[-1])
        return replace(batch, values=values)


def with_trials(batch: Batch) -> Batch:
    """A family's working rows have other weights, and keep their trials in this way."""
    if batch.weights is None or TRIALS_KEY in batch.values:
        return batch
    return replace(batch, values={**batch.values, TRIALS_KEY: np.log(batch.weights)})


def fit_level(
    batch: Batch,
    curve: Vector,
    squares: Vector,
    inputs: Sequence[Expression | None],
    survey: Survey,
    robust: bool,
) -> tuple[Level, float]:
    """From the rows' squared residuals, with its effective degrees of freedom. An input of None is the curve.

    It is a gamma regression with a logarithmic link, whose smoothness REML chooses on the working response.
    A robust one bounds each row's influence, as Huber's second proposal does.
    """
    batch = replace(batch, values={**batch.values, CURVE_KEY: curve})
    levels, origins = survey.levels, survey.rows.recipe.origins
    design, diagonals = _design(batch, inputs, levels)
    columns = np.vstack([design.evaluate(batch), np.zeros(batch.size)])
    squares = np.maximum(squares / (squares.mean() or 1), 1e-12)
    for floor in FLOORS:
        theta, point = _regressed(columns, diagonals, squares, floor, robust)
        if (mean := np.exp(theta @ columns[:-1]).mean()) < OVERSHOT:
            break
    theta = theta - np.eye(1, design.size)[0] * math.log(mean)
    columns_read = [x for x in inputs if x is not None and x is not TRIALS]
    numbers = tuple(x for x in columns_read if label_key(x) not in levels)
    origins = {name: origins[name] for x in numbers for name in x.columns if name in origins}
    labels, root = (
        tuple(x for x in columns_read if x not in numbers),
        point.root / point.misfit.precision**0.5,
    )
    return Level(design, theta, numbers, labels, origins, root), point.edf


def _regressed(
    columns: Matrix, diagonals: Matrix, squares: Vector, floor: float, robust: bool
) -> tuple[Vector, RestrictedFit]:
    """The coefficients, and the last step's fit. The last of the `columns` is room for the working response."""
    n = len(squares)
    logs = np.log(np.maximum(squares, least := floor * np.median(squares)))
    floor, (most, mean, slope) = (least, BOUNDED) if robust else (floor, UNBOUNDED)
    working, fitted, start = logs - LOG_MEAN, np.zeros(n), None
    theta, move, reach = np.zeros(len(columns) - 1), fitted, FIRST_REACH
    for _ in range(MOST_STEPS):
        columns[-1] = working
        point = restricted_fit(Problem(columns @ columns.T, None, n, n), diagonals, start=start)
        # Scoring overshoots by far where a square is far above its level, so the reach shrinks at each turn back.
        before, move = move, point.theta @ columns[:-1] - fitted
        reach, size = reach / (1 + (move @ before < 0)), np.abs(move).max()
        share = 1.0 if start is None else min(1.0, reach / (size or 1))
        theta, fitted, start = (
            theta + share * (point.theta - theta),
            fitted + share * move,
            np.exp(point.parameters),
        )
        if share * size < 0.02:
            break
        working = fitted + (np.minimum((squares + floor) * np.exp(-fitted), most) - mean) / slope
    return theta, point


def robust_variance(squares: Vector) -> float:
    return float(np.median(squares)) / NORMAL_MEDIAN**2


def _commonest(labels: Labels, levels: Sequence[str]) -> Sequence[str]:
    """Those that get a noise level of their own. Any other has the usual one."""
    if len(levels) <= MOST_LEVELS:
        return levels
    order = np.argsort(-np.bincount(labels.codes), kind="stable")[:MOST_LEVELS]
    return tuple([level_text(labels.levels[code]) for code in order])


def _design(
    batch: Batch, inputs: Sequence[Expression | None], levels: Mapping[str, Sequence[str]]
) -> tuple[Design, Matrix]:
    """With the diagonal of each input's penalty. The levels of a factor are shrunk towards one another."""
    spaces: list[Space] = []
    pieces, penalties = [Piece(INTERCEPT, (), ())], []
    for x in inputs:
        if x is not None and (key := label_key(x)) in levels:
            space: Space = Levels((key,), x.text, _commonest(batch.values[key], levels[key]), random=True)
            free, penalty = slice(0, space.size), np.ones(space.size)
            pieces.append(Piece(len(spaces), (len(spaces),), (free,)))
        else:
            key = CURVE_KEY if x is None else x.text
            if len(distinct := apart(np.unique(batch.values[key]))) < 2:
                continue
            cells = max(1, min(MOST_CELLS, batch.size // ROWS_PER_CELL, len(distinct) - 3))
            space = BSplines((key,), place_edges(distinct, cells, 3, False), 3, None)
            coding = space.coding()
            assert coding.penalty is not None
            penalty = coding.penalty
            pieces.append(Piece(len(spaces), (len(spaces),), (coding.free,)))
        spaces.append(space)
        penalties.append(penalty)
    design = Design(tuple(spaces), tuple(pieces))
    diagonals = np.zeros((len(spaces), design.size))
    for row, span, penalty in zip(diagonals, design.spans[1:], penalties, strict=True):
        row[span] = penalty
    return design, diagonals
