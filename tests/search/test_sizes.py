"""poly(x) and fourier(x) choose their size."""

import numpy as np
import pytest

import basisfit as bf
from basisfit.solve.nested import leading_fits
from support import P, public


def degree(*arguments, **options):
    return bf.fit(*arguments, **options).terms[0].degree


@pytest.mark.parametrize(
    "coefficients",
    [[1, 2], [1, -2, 3], [0, 0, 0, 1], [1, 0, 2, 0, -3], [0, 1, 0, 0, 0, 2], [2, 0, 0, 0, 0, 0, 0, 0, 4]],
)
def test_true_degree_nine_times_in_ten(coefficients):
    rng, found = np.random.default_rng(len(coefficients)), []
    for _ in range(40):
        x = rng.uniform(-1, 1, 300)
        y = np.polynomial.polynomial.polyval(x, coefficients) + rng.normal(0, 0.01, 300)
        found.append(degree("poly(x)", x, y))
    assert found.count(len(coefficients) - 1) >= 36


@pytest.mark.parametrize("true", [1, 2, 5, 9])
@pytest.mark.parametrize("draw", ["uniform", "normal", "lognormal"])
@pytest.mark.parametrize("noise", [0, 1e-9])
def test_exact_data_get_the_least_degree_that_fits(true, draw, noise):
    rng = np.random.default_rng(true)
    x = getattr(rng, draw)(size=200)
    y = np.polynomial.Chebyshev(np.ones(true + 1), (x.min(), x.max()))(x)
    assert degree("poly(x)", x, y + rng.normal(0, noise, 200)) == true


def test_far_origins_and_offsets():
    k = np.arange(100.0)
    assert degree("poly(x)", 1.8e9 + 60 * k, 1e9 + 0.1 * k**2) == 2
    assert degree("poly(x)", 2000 + k / 7, (k / 7 - 3) ** 3) == 3
    assert degree("poly(x)", k, np.full(100, 0.1)) == 1


def test_few_rows_and_few_values():
    assert bf.fit("y ~ poly(x)", P).coef == pytest.approx([-1376, 57, -0.43])
    assert degree("poly(x)", [0, 1, 2, 3], [1, 2, 5, 10]) == 2
    assert degree("poly(x)", [0, 1, 2], [1, 2, 7]) == 1
    assert degree("poly(x)", [0, 1], [1, 2]) == 1
    x = np.repeat([1.0, 2, 3, 4], 20)
    assert degree("poly(x)", x, np.exp(x) + np.random.default_rng(0).normal(0, 0.01, 80)) == 3


def test_few_noisy_rows_are_not_interpolated():
    rng, x = np.random.default_rng(0), np.arange(8.0)
    found = [degree("poly(x)", x, 2 * x + rng.normal(0, 0.5, 8)) for _ in range(50)]
    assert found.count(1) >= 43


def test_a_high_degree_is_found_by_growing():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    y = np.polynomial.chebyshev.chebval(x, rng.choice([-1, 1], 28)) + rng.normal(0, 0.01, 2000)
    assert degree("poly(x)", x, y) == 27
    with pytest.warns(bf.BasisfitWarning, match=r"stopped growing at poly\(x, (39|40)\)"):
        bf.fit("poly(x)", x, np.sign(x))


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(1)
    a, b, noise = rng.uniform(-1, 2, 600), rng.uniform(-1, 1, 600), rng.normal(0, 0.02, 600)
    return {"a": a, "b": b, "g": rng.choice(["p", "q", "r"], 600), "noise": noise}


@pytest.mark.parametrize(
    ("model", "curve", "chosen"),
    [
        ("poly(a) + poly(b)", lambda a, b, g: a**2 + b**5, "poly(a, 2) + poly(b, 5)"),
        ("poly(a, b)", lambda a, b, g: a * b**2, "poly(a, b, 3)"),
        ("poly(a, b) - 1", lambda a, b, g: a * b, "poly(a, b, 2) - 1"),
        ("poly(a) - 1", lambda a, b, g: a**4, "poly(a, 4) - 1"),
        ("poly(a) * poly(b)", lambda a, b, g: a**2 * b**3, "poly(a, 2) + poly(b, 3) + poly(a, 2):poly(b, 3)"),
        ("poly(a):poly(b)", lambda a, b, g: a**3 * b, "poly(a, 3):poly(b, 1)"),
        ("g * poly(b)", lambda a, b, g: (g == "q") * b**3, "g + poly(b, 3) + g:poly(b, 3)"),
        ("poly(a) + spline(b)", lambda a, b, g: a**3 + np.sin(6 * b), "poly(a, 3) + spline(b"),
        ("poly(a) + kernel(b)", lambda a, b, g: a**3 + np.sin(3 * b), "poly(a, 3) + kernel(b"),
        ("poly(a) * spline(b, k=8)", lambda a, b, g: a**2 * np.sin(2 * b), "poly(a, 2) + spline(b"),
        (
            "poly(a) + fourier(b, period=1)",
            lambda a, b, g: a**2 + np.sin(6 * np.pi * b),
            "poly(a, 2) + fourier(b, 3, period=1)",
        ),
    ],
)
def test_beside_other_terms_and_in_products(columns, model, curve, chosen):
    data = columns | {"y": curve(columns["a"], columns["b"], columns["g"]) + columns["noise"]}
    fit = bf.fit(f"y ~ {model}", data)
    assert fit.formula.startswith(f"y ~ {chosen}")
    assert bf.fit(fit.formula, data).predict(data) == pytest.approx(fit.predict(data), abs=1e-6)


def test_one_small_group_does_not_hold_the_degree_down():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(-1, 1, 200), ["p"] * 198 + ["q"] * 2
    with pytest.warns(bf.BasisfitWarning, match="minimum-norm"):
        fit = bf.fit("y ~ g * poly(x)", {"x": x, "g": g, "y": x**3 + rng.normal(0, 0.01, 200)})
    assert fit.terms[1].degree == 3


def test_weights_count():
    rng = np.random.default_rng(0)
    x, sigma = rng.uniform(-1, 1, 400), np.tile([0.001, 30], 200)
    y = x**4 + rng.normal(0, sigma)
    assert degree("poly(x)", x, y, sigma=sigma) == degree("poly(x)", x, y, weights=sigma**-2) == 4
    assert degree("poly(x)", x, y) < 4


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_outliers_do_not_choose_for_a_robust_fit(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    y = x + x**4 + rng.normal(0, 0.01, 300) + (np.arange(300) % 30 == 0) * 100
    assert degree("poly(x)", x, y, loss=loss) == 4


@pytest.mark.parametrize("true", [1, 4, 30, 90])
def test_harmonics(true):
    rng = np.random.default_rng(true)
    x = rng.uniform(0, 50, 1500)
    y = sum(np.sin(k * x + k) for k in range(1, true + 1)) + rng.normal(0, 0.1, 1500)
    assert bf.fit("fourier(x)", x, y).terms[0].harmonics == true


def test_harmonics_stop_short_of_aliases():
    x = np.arange(240)
    fit = bf.fit("fourier(x, period=12)", x, np.sin(np.pi * x / 6) + np.cos(5 * np.pi * x / 6))
    assert fit.terms[0].harmonics == 5


def test_a_quarterly_pattern_is_fitted_in_full():
    y = np.tile([1, 5, 2, 0], 10)
    with pytest.warns(bf.BasisfitWarning, match="zero on every row"):
        fit = bf.fit("fourier(x, period=4)", np.arange(40), y)
    assert fit.predict(np.arange(40)) == pytest.approx(y)


def test_the_degree_allows_for_fixed_points():
    x, noise = np.linspace(0, 3, 50), np.random.default_rng(0).normal(0, 0.1, 50)
    assert degree("poly(x)", x, x**2 + noise, through=[(0, 0)]) == 2
    assert degree("poly(x)", x, x + noise, through=[(0, 0), (1, 1.01), (2, 1.99), (3, 3)]) == 3


def test_many_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300_000)
    assert degree("poly(x)", x, x**3 - x + rng.normal(size=len(x))) == 3


def test_nist_pontius_is_quadratic():
    assert degree("y ~ poly(x)", public("nist/Pontius.csv")) == 2


def test_no_degree_swings_between_the_set_points_of_a_calibration():
    table = np.genfromtxt(public("real/thermistor_104gt_measured.csv"), delimiter=",", names=True)
    r, t = table["resistance_kohm"], table["temp_c"]
    grid = np.geomspace(r.min(), r.max(), 300)
    truth = 1 / np.polynomial.Polynomial.fit(np.log(r), 1 / (t + 273.15), 4)(np.log(grid)) - 273.15
    assert np.abs(bf.fit("poly(log(x))", r, t).predict(grid) - truth).max() < 2
    assert degree("poly(x)", r, t) <= 2


@pytest.mark.parametrize("model", ["poly(x)", "poly(x) + z", "poly(x, z)"])
@pytest.mark.parametrize("spread", ["skewed", "clustered"])
def test_no_degree_swings_between_the_rows(model, spread):
    for rng in map(np.random.default_rng, range(100, 106)):
        clusters = np.repeat(np.linspace(0.02, 1, 6), 25) + rng.normal(0, 0.004, 150)
        x = rng.lognormal(0, 1.2, 150) if spread == "skewed" else clusters
        x, grid = x / x.max(), np.linspace(x.min() / x.max(), 1, 200)
        table = {"x": x, "z": rng.uniform(-1, 1, 150), "y": np.sqrt(x) + rng.normal(0, 0.002, 150)}
        curve = bf.fit(f"y ~ {model}", table).predict({"x": grid, "z": 0 * grid})
        assert np.abs(curve - np.sqrt(grid)).max() < 0.4


def test_no_harmonics_swing_in_a_gap():
    rng, grid = np.random.default_rng(0), np.linspace(0.02, 0.98, 200)
    x = np.append(rng.uniform(0, 0.3, 200), rng.uniform(0.7, 1, 200))
    y = np.abs(np.sin(np.pi * x)) + rng.normal(0, 0.003, 400)
    assert np.abs(bf.fit("fourier(x, period=1)", x, y).predict(grid) - np.sin(np.pi * grid)).max() < 1


def test_a_faint_term_is_kept_where_x_has_thin_tails():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    assert degree("poly(x)", x, x + 0.03 * x**3 + rng.normal(size=len(x))) == 3


@pytest.mark.parametrize(
    ("model", "curve"),
    [("poly(x)", np.sqrt), ("fourier(x, period=1)", lambda x: np.exp(np.sin(2 * np.pi * x)) / 4)],
)
def test_bands_allow_for_the_choice_of_size(model, curve):
    rng, covered = np.random.default_rng(11), []
    for _ in range(60):
        x = rng.uniform(size=200)
        lower, upper = bf.fit(model, x, curve(x) + rng.normal(0, 0.05, 200)).interval(x)
        covered.append((lower < curve(x)) & (curve(x) < upper))
    assert 0.9 < np.mean(covered) < 0.99


def test_leading_fits_match_lstsq_with_dependent_columns():
    matrix = np.random.default_rng(0).normal(size=(30, 7))
    matrix[:, 2], matrix[:, 4] = matrix[:, 0] - matrix[:, 1], 0
    rss, independent, _ = leading_fits(matrix, 1e-15)
    y = matrix[:, -1]
    residuals = [y - matrix[:, :k] @ np.linalg.lstsq(matrix[:, :k], y)[0] for k in range(7)]
    assert rss == pytest.approx([r @ r for r in residuals], rel=1e-3)
    assert independent.tolist() == [True, True, False, True, False, True]
