"""What a picture of a fit can run along: the user's own columns, whatever the model computes from them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, Range
from basisfit.data.columns import Labels
from basisfit.data.dates import Origin
from basisfit.data.expression import Expression
from basisfit.model.design import Design
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import value_text

YEAR, WEEK = 365.2425, 7.0
#: Beyond this many cycles a periodic curve is folded into one. A term has nothing else to show, so sooner.
CURVE_CYCLES, TERM_CYCLES = 15, 3


@record
class Variable:
    """A number, a date in days, or a factor, whose values are then positions in its levels."""

    #: Its key in a batch, and its name for the reader.
    key: str
    label: str
    #: What the fitted rows spanned.
    range: Range
    factor: Indicators | None = None
    origin: Origin | None = None
    #: The model sees only its logarithm.
    logarithmic: bool = False
    #: Whatever depends on it repeats after this.
    period: float | None = None
    #: How many functions depend on it, which bounds how much the curve can wiggle.
    functions: int = 1

    @property
    def levels(self) -> Sequence[str]:
        return () if self.factor is None else self.factor.levels

    def read(self, batch: Batch) -> Vector:
        values = batch.values[self.key]
        return values if self.factor is None else self.factor.codes(values)

    def column(self, values: Vector | float) -> Vector | Labels:
        """What `read` would give these values from."""
        given = np.array(values, np.intp if self.levels else float, ndmin=1)
        return Labels(given, self.levels) if self.levels else given

    def text(self, value: float) -> str:
        return self.levels[int(value)] if self.levels else value_text(value, self.origin)

    def cycle(self, span: Range, most: float) -> Range | None:
        """One period to fold the span into, if it holds more than `most`. Years and weeks start as they should."""
        if self.period is None or span[1] - span[0] <= most * self.period:
            return None
        start = 0.0
        if self.origin is not None and self.period in (YEAR, WEEK):
            day = np.datetime64(self.origin.day, "D")
            first = (
                day.astype("M8[Y]") if self.period == YEAR else np.busday_offset(day, 0, "backward", "Mon")
            )
            start = float((first - day) / np.timedelta64(1, "D"))
        return start, start + self.period

    def spaced(self, span: Range, count: int) -> Vector:
        """Values that are evenly spaced along its axis."""
        return np.geomspace(*span, count) if self.logarithmic else np.linspace(*span, count)


def into_cycle(values: Vector, cycle: Range) -> Vector:
    """The values, moved by whole periods into this cycle."""
    return cycle[0] + np.mod(values - cycle[0], cycle[1] - cycle[0])


def variables_of(estimate: Estimate, design: Design) -> tuple[Variable, ...]:
    """The variables that this design, the fit's or a part of it, depends on: numbers first, then factors."""
    keys = dict.fromkeys(key for space in design.spaces for key in space.inputs)
    known = estimate.recipe.inputs
    inputs = [known[key] for key in keys if known[key].text == key]  # A factor's key is factor(…).
    uses = Counter(name for x in inputs for name in x.columns)
    axes: dict[Expression, list[Expression]] = {}
    for x in inputs:
        # I(a / b) is one variable, unless a or b is also used elsewhere.
        alone = len(x.columns) > 1 and all(uses[name] == 1 for name in x.columns)
        for axis in [x] if alone else map(Expression.column, x.columns):
            axes.setdefault(axis, []).append(x)
    factors = [
        Variable(key, known[key].title, (0, len(factor.levels) - 1), factor)
        for key, factor in design.factors().items()
    ]
    return (*(_number(estimate, design.spaces, *each) for each in axes.items()), *factors)


def _number(
    estimate: Estimate, spaces: Sequence[Space], axis: Expression, inputs: list[Expression]
) -> Variable:
    keys = {x.text for x in inputs}
    dependent = [space for space in spaces if keys.intersection(space.inputs)]
    periods = {space.cycle() for space in dependent}
    origin = estimate.recipe.origins.get(axis.name)
    return Variable(
        axis.text,
        axis.title,
        estimate.facts.ranges[axis.text],
        origin=origin,
        logarithmic=not origin
        and (
            all(x.operation in ("log", "log10", "log2") and x.operands == (axis,) for x in inputs)
            or all(space.takes_logarithm() for space in dependent)
        ),
        period=periods.pop() if len(periods) == 1 and inputs == [axis] else None,
        functions=sum(space.size for space in dependent),
    )


def ranks(values: Vector) -> Vector:
    """From 0 to 1, with ties alike. Unlike the values, they give a skewed input's tail no great say."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[position]
