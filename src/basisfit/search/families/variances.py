"""What it adds to the coefficients' errors that the variances of a family's random terms were estimated.

Under least squares it adds next to nothing. Under a link, a larger variance needs a lower intercept or steeper
slopes to give the same means (Kass and Steffey 1989).
"""

import math
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.loop.inference import Inference
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.loop.systems.direct import Direct
from basisfit.search.families.choice import Choice, is_costly

#: The logarithm of each variance is raised by this, and scoring goes on for so many rounds or to this usual move.
STEP, MOST_ROUNDS, ENOUGH = 0.2, 6, 2e-3
#: A term with fewer degrees of freedom moves nothing, and no variance's logarithm has less information.
LEAST_EDF, LEAST_INFORMATION = 1.0, 0.5
#: Nor does a blur matter that is narrower than this on every row.
LEAST_BLUR = 0.15


def variance_doubt(scoring: Scoring, last: Round, choice: Choice) -> Matrix | None:
    """A root of the covariance that the textbook coefficients gain."""
    formula, fitted = scoring.job.formula, last.fitted
    if last.blur is None or is_costly(formula) or np.abs(last.blur.parts(scoring.sample)).max() < LEAST_BLUR:
        return None
    learned = fitted.solved.learned
    terms = {index: learned.penalties[index].term for index in learned.random_penalties}
    free = [
        index
        for index, term in terms.items()
        if all(basis.weight() is None for basis in formula.terms[term]) and _edf(fitted, term) > LEAST_EDF
    ]
    if not free:
        return None
    moved = [_with_more_variance(scoring, last, choice, index) for index in free]
    information = np.array([_slopes(fitted, free) - _slopes(each, free) for each in moved]) / STEP
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    responses = np.column_stack([each.coef - fitted.coef for each in moved]) / STEP
    return responses @ vectors / np.sqrt(np.maximum(values, LEAST_INFORMATION))


def _with_more_variance(scoring: Scoring, last: Round, choice: Choice, index: int) -> Inference:
    solved = last.fitted.solved
    assert solved.smoothing is not None and last.blur is not None
    weights = solved.smoothing.weights.copy()
    weights[index] *= math.exp(-STEP)
    wider = replace(last.fitted, solved=replace(solved, smoothing=solved.smoothing._replace(weights=weights)))
    last = replace(last, blur=replace(last.blur, frozen=False))
    for count in range(MOST_ROUNDS):
        last = scoring.advanced(last, lambda rows: choice.resume(choice.fixed(rows, wider)), "expected")
        if count and last.usual_move < ENOUGH:
            break
    return last.fitted


def _edf(inference: Inference, term: int) -> float:
    solved = inference.solved
    assert isinstance(solved, Direct)
    return float(solved.solution.edf[solved.learned.design.span_of(term)].sum())


def _slopes(inference: Inference, indices: list[int]) -> Vector:
    """Of the log restricted likelihood, in the logarithms of these penalties' variances."""
    solved, slopes = inference.solved, []
    assert solved.smoothing is not None
    for index in indices:
        penalty = solved.learned.penalties[index]
        squares = solved.smoothing.weights[index] * (penalty.diagonal @ solved.solution.theta**2)
        slopes.append((squares / solved.smoothing.variance - _edf(inference, penalty.term)) / 2)
    return np.array(slopes)
