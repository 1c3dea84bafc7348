"""Tail probabilities against SciPy."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import chdtrc, fdtrc, stdtrit

from basisfit.core.tails import student_quantile, tail


def test_the_f_tail_matches_scipy():
    rng = np.random.default_rng(0)
    rank, dof = 10 ** rng.uniform(0, 3, 3000), 10 ** rng.uniform(-0.3, 4.3, 3000)
    rank[::3], dof[::2] = 1, np.ceil(dof[::2])
    ratio = rng.lognormal(0, rng.choice([0.2, 1, 5], 3000))
    found = [tail(*map(float, each)) for each in zip(ratio * rank, rank, dof, strict=True)]
    assert_allclose(found, fdtrc(rank, dof, ratio), rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("dof", [10_001, 5e6, 1e10])
def test_the_tail_keeps_its_digits_for_many_rows(dof):
    for rank, ratio in itertools.product([1, 2, 3.7, 40], [1e-6, 0.5, 1, 1.3, 3, 20]):
        with mpmath.workdps(400):
            rest = mpmath.mpf(ratio * rank) / (mpmath.mpf(dof) + ratio * rank)
            expected = float(1 - mpmath.betainc(rank / 2, dof / 2, 0, rest, regularized=True))
        assert tail(ratio * rank, rank, dof) == pytest.approx(expected, rel=1e-11, abs=0)


def test_a_known_scale_gives_the_tail_of_chi_squared():
    rng = np.random.default_rng(0)
    rank = 10 ** rng.uniform(0, 5, 1000)
    statistic = rank * rng.lognormal(0, 3 / np.sqrt(rank))
    found = [tail(*map(float, each), np.inf) for each in zip(statistic, rank, strict=True)]
    assert_allclose(found, chdtrc(rank, statistic), rtol=1e-8, atol=1e-200)


def test_the_ends_and_what_is_undefined():
    assert [tail(0.0, 1, 5), tail(5e-324, 1, 5), tail(np.inf, 1, 5), tail(np.inf, 1, np.inf)] == [1, 1, 0, 0]
    assert np.isnan([tail(np.nan, 1, 5), tail(1.0, 0, 5), tail(1.0, 1, 0)]).all()


@pytest.mark.parametrize("dof", [0.5, 1, 2.7, 30, 9_999, 10_001, 1e7, np.inf])
def test_student_quantiles(dof):
    for outside in (1e-12, 1e-3, 0.05, 0.5, 0.98):
        assert student_quantile(outside, dof) == pytest.approx(-stdtrit(dof, outside / 2), rel=1e-10)
