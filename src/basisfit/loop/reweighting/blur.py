"""A family's likelihood averaged over what the rows leave unknown of their random effects.

Scoring at the effects' best values alone is penalised quasi-likelihood, which is biased where levels have few rows.
Scoring on this average is the Gaussian variational approximation to the likelihood with the effects integrated out
(Ormerod and Wand 2012), and REML on its working rows is the same approximation for their variances.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct

#: How many nodes of Gauss and Hermite's rule an average has, up to each standard deviation.
NODES = {0.15: 2, 0.7: 3, 1.2: 5, 2.0: 9, np.inf: 15}
#: No row is blurred by more than this, which keeps a variance finite where each level is all 0 or all 1.
WIDEST = 4.0
MOST_REVISIONS = 50

#: The mean of a function of η about these values of it.
Average = Callable[[Callable[[Vector], Vector], Vector], Vector]


@dataclass(frozen=True, eq=False)
class Blur:
    #: Each random term's standard deviation on a row, up to its sign, were the fixed terms known.
    parts: tuple[RowValues, ...]
    #: Those of each term's coefficients, squared.
    variances: tuple[Vector, ...]
    #: Of those terms together.
    edf: float
    revisions: int
    nodes: int = 1

    def deviations(self, batch: Batch) -> Vector:
        return np.minimum(np.sqrt(sum(part(batch) ** 2 for part in self.parts)), WIDEST)


def averaged(blur: Blur | None, batch: Batch) -> Average:
    if blur is None:
        return lambda function, eta: function(eta)
    deviations, rule = blur.deviations(batch), _rule(blur.nodes)
    return lambda function, eta: np.asarray(
        sum(share * function(eta + node * deviations) for node, share in rule)
    )


def blur_of(solved: Solved, sample: Batch, n: int, last: Blur | None) -> Blur | None:
    """None without random terms. `solved` is of working rows that had the `last` blur."""
    learned = solved.learned
    if not learned.random_penalties or not isinstance(solved, Direct) or solved.smoothing is None:
        return None
    if last is not None and last.revisions >= MOST_REVISIONS:
        return last
    parts, found, edfs, all_squares = [], [], [], solved.column_squares()
    for place, term in enumerate(learned.penalties[index].term for index in learned.random_penalties):
        span = learned.design.span_of(term)
        squares = all_squares[span]
        variances = 1 / (squares + solved.shrink[span] + 1e-290)
        # That is each level's alone. Terms overlap, so the rows' leverages are made to sum to the term's edf.
        edfs.append(max(float(solved.solution.edf[span].sum()), 0.0))
        variances *= edfs[-1] / (squares @ variances + 1e-290)
        variances *= solved.smoothing.variance
        # More blur gives a level more weight, and so less blur. Newton's share of the step keeps that from swinging.
        before = 0.0 if last is None else last.variances[place]
        swing = np.maximum(variances, before) * np.maximum(solved.solution.edf[span], 0) / 2
        found.append(before + (variances - before) / (1 + swing))
        parts.append(engine_for(learned.design.of_term(term), n).curve(np.sqrt(found[-1])))
    blur = Blur(tuple(parts), tuple(found), sum(edfs), 1 + (last.revisions if last else 0))
    widest = blur.deviations(sample).max()
    return replace(blur, nodes=next(count for limit, count in NODES.items() if not widest > limit))


@cache
def _rule(count: int) -> list[tuple[float, float]]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return list(zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True))
