"""Where a function is sampled: on a grid that suits the functions that are fitted to it."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis.protocol import Setting
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.expression import Expression, quoted
from basisfit.data.survey import Survey
from basisfit.model.terms import Formula

#: By the number of inputs: the points along one for each function along it, and the fewest.
OVERSAMPLING, FEWEST = {1: 4, 2: 2, 3: 1.3}, {1: 512, 2: 32, 3: 16}


def axis_for(formula: Formula, name: str, survey: Survey) -> Vector:
    """Points along one input: some in each cell of a spline, even for waves, and else Chebyshev's."""
    inputs, (low, high) = len(formula.columns), survey.ranges[quoted(name)]
    found = [np.array([low, high])]
    for basis in dict.fromkeys(basis.bare().settled(survey) for basis in formula.bases()):
        for position, x in enumerate(basis.inputs):
            if name not in x.columns or basis.parameters():
                continue
            space, alone = basis.learn(survey, Setting()), x.columns == (name,)
            first, last = survey.ranges[x.text] if alone else (low, high)
            marks, period, powers = space.landmarks(position), space.cycle(), space.powers()
            functions = space.size if powers is None else powers[:, position].max() + 1
            count = _round_count(functions * max(1, (last - first) / (period or math.inf)), inputs)
            if period is None and len(marks) > 1 and alone:
                each = max(
                    math.ceil(count / len(marks)), 8 if inputs == 1 else basis.details().get("degree") or 1, 2
                )
                points = subdivided(np.union1d(marks.clip(first, last), [first, last]), each)
            else:
                shares = np.arange(count + 1) / count
                points = first + (last - first) * (shares if period else np.sin(shares * math.pi / 2) ** 2)
            found.append(_inverted(x, points[1:-1], low, high) if alone else points[1:-1])
    return np.unique(np.concatenate(found))


def _round_count(functions: float, inputs: int) -> int:
    """In one input it is a power of 2, so that most points of a grid were on the last."""
    count = max(FEWEST[inputs], math.ceil(OVERSAMPLING[inputs] * functions))
    return (
        2 ** min(18, math.ceil(math.log2(count))) if inputs == 1 else min(count, 200 if inputs == 3 else 1000)
    )


def subdivided(edges: Vector, parts: int) -> Vector:
    return np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, np.arange(len(edges)), edges)


def scan(low: float, high: float, count: int, at_ends: int = 256) -> Vector:
    """Even points, and ever closer ones towards each end, where functions are most often singular."""
    gaps = (high - low) * np.geomspace(1e-16, 0.1, at_ends)
    return np.unique(np.concatenate([np.linspace(low, high, count + 1), low + gaps, high - gaps]))


def _inverted(x: Expression, values: Vector, low: float, high: float) -> Vector:
    """About where a computed input has these values. If it is not monotone, as many even points."""
    if x.operation == "column":
        return values
    fine = scan(low, high, 16_384, 1024)
    computed = x.evaluate({x.columns[0]: fine})
    sign = np.sign(computed[-1] - computed[0])
    if sign and (sign * np.diff(computed) >= 0).all():
        return np.interp(sign * values, sign * computed, fine)
    return np.linspace(low, high, len(values))


def grid(axes: Sequence[Vector]) -> Matrix:
    """(inputs × points): every combination."""
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)
