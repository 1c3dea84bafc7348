import numpy as np
import pytest

from basisfit.solve.problem import Problem
from basisfit.solve.reml import _least, restricted_fit
from basisfit.solve.spectrum import Spectrum, scanned_fit

DIAGONAL = np.append([0, 0], np.arange(1.0, 29) ** 4)


def problem_of(signal, multiple=1.0):
    x = np.linspace(0, 1, 200)
    y = signal * np.exp(np.sin(7 * x)) + np.random.default_rng(0).normal(size=len(x))
    rows = np.column_stack([np.cos(np.pi * np.outer(x, np.arange(30))), y])
    return Problem(multiple * rows.T @ rows, None, len(x), multiple * len(x))


@pytest.mark.parametrize("signal", [0, 1, 1e3])
@pytest.mark.parametrize("start", [None, 1e-3])
def test_one_spectrum_gives_the_reml_of_other_responses_and_weights(signal, start):
    problem = problem_of(signal, 0.3)
    weight = Spectrum(problem_of(5), DIAGONAL).best_weight(problem, start)
    found, best = (
        restricted_fit(problem, np.empty((0, 30)), weight * DIAGONAL),
        restricted_fit(problem, DIAGONAL[None]),
    )
    assert (found.score, found.edf) == pytest.approx((best.score, best.edf), abs=0.02)
    assert scanned_fit(problem, DIAGONAL).score <= best.score + 1e-6


@pytest.mark.parametrize("signal", [0, 1, 1e3])
@pytest.mark.parametrize("count", [1, 2, 3, 24])
def test_the_best_guess_at_a_weight_is_found_without_trying_all(signal, count):
    tried = []

    def at(log_weight):
        tried.append(log_weight)
        return restricted_fit(problem_of(signal), np.empty((0, 30)), np.exp(log_weight) * DIAGONAL)

    guesses = list(np.linspace(-25, 15, count))
    found = _least(at, guesses).score
    assert len(tried) <= max(3, 2 * count / 3)
    assert found == min(at(guess).score for guess in guesses)
