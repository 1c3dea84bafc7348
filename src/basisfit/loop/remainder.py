"""What a low-rank term may have missed, as a random function that its bands allow for."""

import math

import numpy as np

from basisfit.basis.kernel import KernelColumns
from basisfit.basis.kernel.function import KernelFunction
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.loop.curves import FreeCurves
from basisfit.result.kernel_gaps import Gap
from basisfit.result.posterior import Posterior
from basisfit.solve.lowrank.remainder import FUNCTIONS, missed_variance

#: The residuals of this many rows are compared in pairs, less this share of the largest at each end.
MOST_ROWS, WILD_SHARE = 1_500, 0.01
#: The variances of an input's first modes, in a guess that knows nothing of its curves.
FALLING = np.array([0.5, 0.35, 0.15])
#: Of waves over the term's range. They show a curve that saturates, which takes very many products.
HALF_TURNS = np.arange(1, 2 * FUNCTIONS + 1)
#: A product that was too faint to be found is likely to have about the degrees of freedom of those that were, or these.
LEAST_EDF = 10.0
#: A product is barely found where its variance, beside the others, is this many times its error's. By simulation.
BARELY_SEEN = 9.0


@serial_blas()  # Its idle threads would spin through the sums over pairs.
def remainder(curves: FreeCurves, posterior: Posterior, edf: float) -> tuple[Gap, ...]:
    """`edf` is that of the curves."""
    if not (0 < posterior.variance < math.inf):
        return ()
    rows, sd = thinned(curves.rows, MOST_ROWS), math.sqrt(posterior.variance)
    values = curves.design.evaluate(rows)
    residuals = (rows.y - curves.theta @ values) * rows.root_weights / sd
    residuals = residuals.clip(*np.quantile(residuals, [WILD_SHARE, 1 - WILD_SHARE]))
    spread = rows.whitened(posterior.coordinates(values, rows)).astype(np.float32)
    weight = float(rows.full_weights.mean())
    # Only a stated sigma leaves the residuals free to be larger than the noise.
    most = max(1.0, float(residuals.var())) if posterior.dof == math.inf else 1.0
    usual = max(posterior.edf, LEAST_EDF) / (curves.rows.size * curves.multiple)
    roots = np.sqrt(rows.full_weights / weight)
    span = curves.design.span_of(curves.term)
    guesses = _guesses(curves, rows, curves.theta[span] @ values[span])
    missed = missed_variance(guesses, residuals, spread.T @ spread, roots, usual, most)
    products = curves.theta[span, None] * values[span] * (math.sqrt(weight) / sd)
    missed = min(most, missed + _unseen(products, edf / (curves.rows.size * curves.multiple)))
    return (Gap(curves.term, _process(curves, rows), weight / missed),) if missed > 1e-9 else ()


def _unseen(products: Matrix, error: float) -> float:
    """The variance of products that no guess shows. The fainter the weakest that was found, the more lie below it.

    The `products` are in units of the noise, and `error` is the variance that estimating them all adds at a row.
    """
    if not len(products):
        return 0.0
    precision = np.linalg.pinv(np.atleast_2d(np.cov(products, bias=True)), hermitian=True).diagonal().max()
    return len(products) * error * min(1.0, (BARELY_SEEN * precision * error / len(products)) ** 2)


def _guesses(curves: FreeCurves, rows: Batch, term: Vector) -> list[Matrix]:
    """Straight lines; smooth curves; those in the inputs that count; the curves found; and waves in the term itself."""
    found = curves.found
    smooth, own = np.zeros((2, len(found.margins), FUNCTIONS, rows.size))
    for j, (space, modes) in enumerate(found.margins):
        values = modes.T[1:] @ space.evaluate(rows.take(space.inputs))
        values -= values.mean(axis=1, keepdims=True)
        own[j, : len(found.curves)] = found.curves[:FUNCTIONS, j, 1 : 1 + len(values)] @ values
        smooth[j, : len(values)] = values[:FUNCTIONS]
    says = np.sqrt(own.var(axis=2).sum(axis=1))[:, None, None]
    straight, smooth = smooth * np.eye(FUNCTIONS)[:, :1], smooth * np.sqrt(FALLING)[:, None]
    if not says.any():
        return [straight, smooth]
    waves = np.cos(np.outer(HALF_TURNS, np.pi * np.sort(term).searchsorted(term) / rows.size))
    waves -= waves.mean(axis=1, keepdims=True)
    # Beside a constant, they count as inputs that act together.
    waves = np.concatenate([waves, np.ones((FUNCTIONS, rows.size))]).reshape(-1, FUNCTIONS, rows.size)
    return [straight, smooth, smooth * np.sqrt(says), own, waves]


def _process(curves: FreeCurves, rows: Batch) -> KernelColumns:
    """Of variance 1 and with no centres. Each number's width is its spread."""
    (space,) = curves.design.of_term(curves.term).spaces
    factors = space.factors()
    numbers = np.array([rows.values[key] for key in space.inputs if key not in factors]).reshape(
        -1, rows.size
    )
    origin, spreads = (
        np.append(each, np.zeros(len(factors))) for each in (numbers.mean(axis=1), numbers.std(axis=1))
    )
    width = np.where(spreads > 0, spreads, 1) * math.sqrt(len(spreads))
    function = KernelFunction("gaussian", origin, width, factors=tuple(factors.values()))
    return KernelColumns(space.inputs, function, np.empty((0, len(width))))
