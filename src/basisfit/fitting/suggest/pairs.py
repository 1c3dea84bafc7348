"""The few pairs of inputs that act together, from what an additive fit leaves."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.tails import tail
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.sample import thinned
from basisfit.fitted import Fit
from basisfit.fitting.suggest.columns import Input
from basisfit.present.variables import ranks
from basisfit.result.curve import Curve

MOST_PAIRS, FALSE_ALARMS = 6, 0.01
#: A number is probed by polynomials of its rank up to this degree, and a factor by this many of its levels.
DEGREE, PROBED_LEVELS = 3, 8
#: The pairs may have this many coefficients in all, and one for so many rows.
MOST_COEFFICIENTS, ROWS_EACH = 300, 5
#: The functions of each margin: with few rows, and with more than so many.
FEW_FUNCTIONS, MORE_FUNCTIONS, MANY_ROWS = 5, 7, 2_000
#: The screening may take this many multiplications.
MOST_WORK = 1e10


def interacting_pairs(additive: Fit, inputs: Sequence[Input], rows: Batch, n: int) -> list[str]:
    """Their terms, the strongest first, for a fit to n rows like these."""
    rows = thinned(rows, max(200, int(MOST_WORK / (DEGREE * len(inputs)) ** 2)))
    curve, family = Curve(additive).for_rows(rows.size)(rows), additive.facts.family
    residuals = rows.weighted(rows.y - (curve if family is None else family.model.mean(curve)))
    reach = 2 * np.quantile(np.abs(residuals), 0.95)  # Outliers must not choose.
    keys = [x.text if x.text in rows.values else f"factor({x.text})" for x in inputs]
    found = _significant([_probes(rows.values[key]) for key in keys], residuals.clip(-reach, reach))
    k, room = FEW_FUNCTIONS if n < MANY_ROWS else MORE_FUNCTIONS, min(MOST_COEFFICIENTS, n / ROWS_EACH)
    terms: list[str] = []
    for pair in ([inputs[i], inputs[j]] for i, j in found):
        size = math.prod(
            min(k, x.distinct) - 1 if x.curved else x.distinct - 1 if x.is_factor else 1 for x in pair
        )
        if size <= room and len(terms) < MOST_PAIRS:
            room -= size
            terms.append(
                ":".join(f"spline({x.text}, k={min(k, x.distinct)})" if x.curved else x.text for x in pair)
            )
    return terms


def _probes(column: Vector | Labels) -> Matrix:
    """Orthonormal functions of one input, as columns, with the constant taken out."""
    if isinstance(column, Labels):
        commonest = np.argsort(-np.bincount(column.codes))[:PROBED_LEVELS]
        values = (column.codes[:, None] == commonest).astype(float)
    else:
        values = np.polynomial.legendre.legvander(2 * ranks(column) - 1, DEGREE)[:, 1:]
    left, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return left[:, sizes > 1e-8 * math.sqrt(len(values))]


def _significant(probes: list[Matrix], residuals: Vector) -> list[tuple[int, int]]:
    """Score tests of every product of two probes, each with its own variance, under Bonferroni's correction."""
    joined, ends = np.hstack(probes), np.cumsum([0, *(each.shape[1] for each in probes)])
    scores = ((joined.T * residuals) @ joined) ** 2 / ((joined.T**2 * residuals**2) @ joined**2 + 1e-300)
    totals = np.pad(scores.cumsum(axis=0).cumsum(axis=1), (1, 0))[np.ix_(ends, ends)]
    squares, counts = np.diff(np.diff(totals, axis=0), axis=1), np.outer(np.diff(ends), np.diff(ends))
    excess = np.triu((squares - counts) / np.sqrt(np.maximum(counts, 1)), 1)
    pairs = sorted(combinations(range(len(probes)), 2), key=lambda pair: -excess[pair])
    level = FALSE_ALARMS / max(len(pairs), 1)
    return [p for p in pairs[: 4 * MOST_PAIRS] if counts[p] and tail(squares[p], counts[p], math.inf) < level]
