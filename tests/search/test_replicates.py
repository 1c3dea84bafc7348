"""Replicates that agree far better than their set points do, or are copies, tell what one row of each would."""

import numpy as np
import pytest

import basisfit as bf

GRID = np.linspace(0.05, 0.95, 30)


def replicated(seed, points, copies, pure):
    rng = np.random.default_rng(seed)
    x, z = np.linspace(0, 1, points), rng.normal(size=points)
    single = {"x": x, "z": z, "y": np.exp(-3 * x) + rng.normal(0, 0.05, points)}
    rows = rng.permutation(np.repeat(np.arange(points), copies))
    many = {name: values[rows] for name, values in single.items()}
    return single, many | {"y": many["y"] + pure * rng.normal(size=len(rows))}


@pytest.mark.parametrize("terms", ["poly(x)", "poly(x, 3)", "spline(x)", "kernel(x)", "spline(x) + z"])
@pytest.mark.parametrize(
    ("points", "copies", "pure"), [(18, 4, 0), (30, 5, 1e-5), (70, 2, 0), (70, 2, 0.002)]
)
def test_they_give_the_fit_of_one_row_at_each_point(terms, points, copies, pure):
    new, moves, ratios = {"x": GRID, "z": 0 * GRID}, [], []
    for seed in range(3):
        single, many = replicated(seed, points, copies, pure)
        fit = bf.fit(f"y ~ {terms}", many)
        assert fit.noise.startswith("cluster") and fit.edf < points / 2
        (curve, errors), (own, own_errors) = (
            each.predict(new, stderr=True) for each in (bf.fit(f"y ~ {terms}", single), fit)
        )
        moves.append(np.mean(abs(own - curve) / errors))
        ratios.append(np.mean(own_errors / errors))
    assert np.mean(moves) < 0.5 and 0.6 < np.mean(ratios) < 1.35


def test_copies_of_an_exact_curve_stay_exact():
    x = np.repeat(np.arange(10.0), 3)
    fit = bf.fit("y ~ poly(x)", x, 1 + x**2)
    assert fit.noise == "independent" and fit.coef == pytest.approx([1, 0, 1], abs=1e-12)


def test_independent_pairs_keep_the_textbook_errors():
    x, rng = np.repeat(np.linspace(0, 1, 25), 2), np.random.default_rng(8)
    fits = [bf.fit("y ~ spline(x)", x, np.sin(5 * x) + rng.normal(0, 0.1, 50)) for _ in range(50)]
    assert sum(fit.noise != "independent" for fit in fits) <= 1


FEATURES = {
    "step": lambda u: 1.0 * (u > 0.37),
    "lorentzian": lambda u: 1 / (1 + ((u - 0.62) / 0.07) ** 2),
    "threshold": lambda u: np.tanh(14 * (u - 0.3)),
}


@pytest.mark.parametrize("points", [9, 14, 26])
@pytest.mark.parametrize("feature", FEATURES)
def test_a_local_feature_is_no_error_of_its_set_points(feature, points):
    x, rng = np.repeat(np.linspace(0, 1, points), 4), np.random.default_rng(points)
    truth = FEATURES[feature](x)
    fits = [bf.fit("spline(x)", x, truth + rng.normal(0, 0.02, len(x))) for _ in range(8)]
    assert sum(fit.noise != "independent" for fit in fits) <= 1
    assert np.median([np.std(fit.predict(x) - truth) for fit in fits]) < 0.015


def test_errors_of_set_points_are_allowed_for_beside_a_peak():
    rng, points, covered = np.random.default_rng(5), np.linspace(0, 1, 24), []
    truth = np.exp(-(((points - 0.4) / 0.13) ** 2))
    for _ in range(20):
        y = (truth + rng.normal(0, 0.04, 24)).repeat(4) + rng.normal(0, 0.02, 96)
        low, high = bf.fit("spline(x)", points.repeat(4), y).interval(points)
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.parametrize("arranged", [np.repeat, np.tile])
def test_rush_hours_stay_in_a_daily_profile(family, arranged):
    x = arranged(np.arange(24.0), 25)
    mean = np.exp(3 + 1.4 * np.exp(-((x - 7) ** 2)) + 1.6 * np.exp(-(((x - 18) / 1.2) ** 2)))
    fit = bf.fit("spline(x)", x, np.random.default_rng(3).poisson(mean), family=family)
    assert fit.predict(x) == pytest.approx(mean, rel=0.2)


def test_a_few_very_large_counts_make_no_clusters():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 6, 3000)
        fit = bf.fit("x", x, rng.poisson(np.exp(0.5 + 0.2 * x) * rng.gamma(0.5, 2, 3000)), family="poisson")
        assert 0.012 < fit.stderr[1] < 0.025


def test_a_group_of_one_row_is_fitted_or_refused():
    rows = {"x": [0.0, 1, 2, 3, 4, 1], "y": [0.1, 1, 2.2, 2.9, 4, 1], "g": list("aaaaab")}
    assert "a" in bf.fit_groups("y ~ spline(x)", rows, by="g", through=[(0, 0)])


@pytest.mark.parametrize("options", [{"weights": np.full(300, 50.0)}, {"family": "poisson"}])
def test_a_spline_leaves_the_errors_of_set_points_whatever_the_weights(options):
    rng, x = np.random.default_rng(1), np.arange(15.0).repeat(20)
    fit = bf.fit("spline(x)", x, rng.poisson(np.exp(3 + 0.4 * rng.normal(size=15).repeat(20))), **options)
    assert fit.noise.startswith("cluster(x)") and fit.edf < 5


def test_rows_of_0_and_1_share_the_errors_of_their_set_points():
    rng, x = np.random.default_rng(1), np.arange(15.0).repeat(60)
    y = 1 * (rng.random(900) < 1 / (1 + np.exp(-rng.normal(size=15).repeat(60))))
    rows = bf.fit("x", x, y, family="binomial")
    shares = bf.fit("x", x[::60], y.reshape(15, 60).mean(axis=1), family="binomial", weights=np.full(15, 60))
    assert rows.noise == "cluster(x)" and rows.stderr[1] == pytest.approx(shares.stderr[1], rel=0.35)


def test_a_set_point_that_is_all_ones_is_no_error_of_its_own():
    y = (np.arange(20) < np.array([2, 3, 9, 14, 18, 20])[:, None]).ravel() * 1
    assert bf.fit("x", np.arange(6.0).repeat(20), y, family="binomial").noise == "independent"
