"""Tail probabilities against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import fdtrc, stdtrit

from basisfit.core.tails import student_quantile, tail


def test_the_f_tail_matches_scipy():
    rng = np.random.default_rng(0)
    rank, dof = 10 ** rng.uniform(0, 3, 3000), 10 ** rng.uniform(-0.3, 4.3, 3000)
    rank[::3], dof[::2] = 1, np.ceil(dof[::2])
    ratio = rng.lognormal(0, rng.choice([0.2, 1, 5], 3000))
    found = [tail(*map(float, each)) for each in zip(ratio * rank, rank, dof, strict=True)]
    assert_allclose(found, fdtrc(rank, dof, ratio), rtol=1e-9, atol=1e-200)


def test_the_ends_and_what_is_undefined():
    assert [tail(0.0, 1, 5), tail(5e-324, 1, 5), tail(np.inf, 1, 5), tail(np.inf, 1, np.inf)] == [1, 1, 0, 0]
    assert np.isnan([tail(np.nan, 1, 5), tail(1.0, 0, 5), tail(1.0, 1, 0)]).all()


@pytest.mark.parametrize("dof", [0.5, 1, 2.7, 30, 9_999, 10_001, 1e7, np.inf])
def test_student_quantiles(dof):
    for outside in (1e-12, 1e-3, 0.05, 0.5, 0.98):
        assert student_quantile(outside, dof) == pytest.approx(-stdtrit(dof, outside / 2), rel=1e-10)
