"""A noise model: as the user asks for it, and once its parameters are found."""

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from basisfit.accumulate.dense import WHOLE_ROWS, blocks
from basisfit.accumulate.passes import accumulate, engine_for
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.expression import Expression
from basisfit.data.rows import AnyRows, Rows
from basisfit.model.design import Design
from basisfit.noise.correlation import Columns, Correlation
from basisfit.noise.varying import Level


@dataclass(frozen=True)
class NoiseRequest:
    """What `noise=` says. With nothing set, the noise is independent and of one level."""

    #: The rows are to be examined for any of the kinds.
    auto: bool = False
    #: The kinds that are correlated may be among those.
    correlated: bool = False
    correlation: Correlation | None = None
    #: What the level varies with. None stands for the curve.
    varying: tuple[Expression | None, ...] = ()


AUTO, INDEPENDENT = NoiseRequest(auto=True, correlated=True), NoiseRequest()
UNCORRELATED = NoiseRequest(auto=True)


@record
class Noise:
    """Rows have the covariance D R D, where R is the correlation and D² is variance · level / weight."""

    #: As `noise=` takes it, and what follows "the noise is" in the summary.
    text: str
    words: str
    variance: float
    #: How well it is known: the degrees of freedom of a variance estimate that is as good.
    dof: float
    correlation: Correlation | None
    level: Level | None
    #: The curve that the level was found about.
    curve: RowValues
    #: What the errors go by, where the rows leave forms in doubt that would make them wider. Choices do not.
    hedged: "Noise | None" = None
    #: Of such a hedge, the form that the `words` describe.
    likeliest: Correlation | None = None
    #: It is likely but not decisive, so it acts on the errors and on no choice.
    in_doubt: bool = False

    def variances(self, batch: Batch) -> Vector:
        """Of each row, had it a weight of 1."""
        if self.level is None:
            return np.full(batch.size, self.variance)
        return self.variance * self.level.variances(batch, self.curve(batch))

    def sd(self, batch: Batch) -> Vector:
        return np.sqrt(self.variances(batch))

    def meat(self, design: Design, rows: Rows, n: int) -> Matrix:
        """The covariance of ΦᵀWy, from one pass."""
        if self.correlation is not None:
            engine = engine_for(design, n)
            return self.correlation.meat(rows, engine, lambda batch: batch.root_weights * self.sd(batch))
        scaled = rows.transformed(lambda batch: replace(batch, weights=batch.weighted(self.variances(batch))))
        return accumulate(design, scaled, n, 0.0).gram[:-1, :-1]

    def covariance(self, rows: AnyRows, columns: Columns) -> Matrix:
        """CRCᵀ."""
        return gram(rows, columns) if self.correlation is None else self.correlation.covariance(rows, columns)

    def whitened(self, batch: Batch, values: Matrix) -> Matrix:
        """These (columns × rows), which are times √w already, as if the noise were independent and of variance 1."""
        values = values / self.sd(batch)
        if self.correlation is not None and batch.size > 1:
            order = self.correlation.places(batch).order()
            gaps = self.correlation.places(batch[order]).gaps()
            values[:, order] = self.correlation.whitened(values[:, order], gaps)[0]
        return values


def no_curve(batch: Batch) -> Vector:
    """For a noise model that needs none."""
    return np.empty(0)


def gram(rows: AnyRows, columns: Columns) -> Matrix:
    """CCᵀ over all the rows."""
    return grams(rows, columns)[0]


def grams(rows: AnyRows, columns: Columns, *scales: RowValues) -> Matrix:
    """CCᵀ, and the same with the rows times each of these scales, from one pass."""

    def of_block(part: Batch) -> Matrix:
        values = columns(part)
        return np.array([each @ each.T for each in (values, *(values * scale(part) for scale in scales))])

    def summarise(batch: Batch) -> Matrix:
        width = 1 if batch.size <= WHOLE_ROWS else len(columns(batch[:1]))
        return reduce(operator.iadd, (of_block(part) for _, part in blocks(batch, width)))

    return rows.reduce(summarise, operator.add, "Correlating")
