"""lowrank finds the products that made the data, and says honestly how well it knows them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.search import smooths
from basisfit.search.lowrank import rank

pytestmark = pytest.mark.filterwarnings("ignore:predicting beyond the data")


def near_one(x):
    j = np.arange(x.shape[1])
    return sum(np.prod(1 + 0.25 * np.sin((1 + (j + r) % 3) * x + j * (r + 2)), axis=1) for r in range(2))


def changing_sign(x):
    return np.sin(3 * x[:, 2]) * x[:, 7] * np.sin(2 * x[:, 11]) + x[:, 4] * np.sin(3 * x[:, 15]) / 2


def drawn(curve, rows, inputs, noise=0.2, seed=0):
    """(x, y, new x, the curve there)."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows + 500, inputs))
    truth = curve(x)
    return x[:rows], truth[:rows] + noise * truth.std() * rng.normal(size=rows), x[rows:], truth[rows:]


def truth(t):
    return (
        np.sin(2 * t["a"]) * np.log1p(t["b"]) * np.select([t["g"] == "p", t["g"] == "q"], [1, 2], -1)
        + t["a"] * t["c"]
    )


def table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    t = {"a": rng.uniform(0, 3, rows), "b": rng.uniform(1, 5, rows), "c": rng.uniform(-2, 2, rows)}
    t |= {"g": rng.choice(list("pqr"), rows), "idle": rng.normal(size=rows), "fixed": np.full(rows, 7.0)}
    return t | {"y": truth(t) + rng.normal(0, 0.1, rows)}


def error(fit, curve=truth):
    new = table(seed=1)
    return np.sqrt(np.mean((fit.predict(new) - curve(new)) ** 2))


@pytest.fixture(scope="module")
def fit():
    return bf.fit("y ~ lowrank(.)", table())


@pytest.mark.parametrize("curve", [near_one, changing_sign])
def test_two_products_in_many_inputs_are_recovered_with_honest_bands(curve):
    x, y, new, expected = drawn(curve, 3_000, 20)
    fit = bf.fit("lowrank(.)", x, y)
    found, stderr = fit.predict(new, stderr=True)
    assert fit.terms[0].rank == 2
    assert np.std(found - expected) < 0.1 * expected.std()
    assert 0.88 < np.mean(abs(found - expected) < 1.96 * stderr) < 0.998


def test_factors_and_idle_or_constant_inputs(fit):
    assert fit.formula == "y ~ lowrank(a, b, c, idle, fixed, factor(g), rank=2)"
    assert error(fit) < 0.04
    assert fit.residual_sd == pytest.approx(0.1, rel=0.1)
    assert "as good as flat along idle, fixed" in fit.summary()
    with pytest.raises(bf.BasisfitError, match="g has the level 's', which the fit has not seen"):
        fit.predict(table(5) | {"g": ["s"] * 5})


def test_the_formula_and_the_objects_refit_the_same_curve(fit):
    term = bf.lowrank("a", "b", "c", "idle", "fixed", bf.factor("g"), rank=2)
    for again in (bf.fit(fit.formula, table()), bf.fit(term, table(), "y")):
        assert_allclose(again.predict(table()), fit.predict(table()), atol=1e-6)


def test_derivatives_follow_the_curve_and_cover_the_truth(fit):
    new = table(200, seed=2)
    slope, stderr = fit.derivative(new, wrt="a", stderr=True)
    moved = [new | {"a": new["a"] + step} for step in (1e-6, -1e-6)]
    assert_allclose(slope, (fit.predict(moved[0]) - fit.predict(moved[1])) / 2e-6, atol=1e-6)
    assert np.mean(abs(slope - (truth(moved[0]) - truth(moved[1])) / 2e-6) < 1.96 * stderr) > 0.85
    assert_allclose(fit.derivative(new, wrt="fixed"), 0, atol=1e-9)


def test_the_errors_are_those_of_nonlinear_least_squares():
    """With straight curves and next to no penalty, the model is c + (p + q a)(1 + r b)."""
    t = table()
    t["y"] = 2 + (1 + t["a"]) * (t["b"] - 2) + np.random.default_rng(3).normal(0, 0.01, 500)
    fit = bf.fit("y ~ lowrank(a, b, k=2, rank=1)", t, noise="independent")
    columns = np.column_stack([np.ones(500), t["a"], t["b"], t["a"] * t["b"]])
    leverages = np.sum(np.linalg.qr(columns)[0] ** 2, axis=1)
    assert fit.edf == pytest.approx(4, abs=0.01)
    assert_allclose(fit.predict(t, stderr=True)[1], fit.residual_sd * np.sqrt(leverages), rtol=0.01)


def test_its_curves_are_drawn(fit):
    panels = {ax.get_xlabel(): ax for ax in fit.plot(kind="basis").axes if ax.lines}
    assert list(panels) == ["a", "b", "c", "idle", "g"]
    x, y = panels["c"].lines[1 + abs(fit.coef[1:]).argmax()].get_data()
    assert abs(np.corrcoef(x, y)[0, 1]) > 0.999


@pytest.mark.parametrize(("rows", "inputs", "tails"), [(200, 4, 100), (300, 6, 2.5), (15, 40, 100)])
def test_noise_gives_a_flat_fit(rows, inputs, tails):
    rng = np.random.default_rng(rows)
    y = rng.standard_t(tails, rows)
    fit = bf.fit("lowrank(.)", rng.normal(size=(rows, inputs)), y)
    assert_allclose(fit.coef, [y.mean()])
    assert (fit.terms[0].rank, fit.terms[0].pvalue) == (0, 1)


def test_a_rank_that_is_given_is_the_most():
    assert error(bf.fit("y ~ lowrank(a, b, c, g, rank=1)", table())) > 0.5
    fit = bf.fit("y ~ lowrank(a, b, c, g, rank=6)", table())
    assert error(fit) < 0.04
    assert "of its 6 products" in fit.summary()


@pytest.mark.parametrize("rest", ["a:c", "lowrank(a, c)", "spline(a, by=c)", "kernel(a, c, centers=30)"])
def test_it_adds_to_other_terms(rest):
    assert error(bf.fit(f"y ~ lowrank(a, b, g, rank=1) + {rest}", table())) < 0.04


def test_a_spline_beside_it_does_not_grow_afresh_at_every_turn(monkeypatch):
    growths, grow = [], smooths.grow_splines
    monkeypatch.setattr(smooths, "grow_splines", lambda *given: growths.append(1) or grow(*given))
    t = table()
    fit = bf.fit("y ~ lowrank(a, b, c, g) + spline(a)", t | {"y": t["y"] + np.sin(12 * t["a"])}, loss="huber")
    assert len(growths) <= 8
    assert error(fit, lambda new: truth(new) + np.sin(12 * new["a"])) < 0.1  # The noise of one row.


def test_outliers_are_discounted():
    t = table()
    t["y"][::20] += 50
    assert error(bf.fit("y ~ lowrank(a, b, c, g)", t, loss="tukey")) < 0.04


def test_counts():
    t = table(2_000)
    t["y"] = np.random.default_rng(4).poisson(np.exp(1 + truth(t) / 4))
    fit = bf.fit("y ~ lowrank(a, b, c, g)", t, family="poisson")
    found, stderr = fit.predict(t, scale="link", stderr=True)
    assert np.std(found - truth(t) / 4) < 0.08
    assert np.mean(abs(found - 1 - truth(t) / 4) < 1.96 * stderr) > 0.85


def test_many_rows_fit_the_curves_to_a_sample(monkeypatch):
    monkeypatch.setattr("basisfit.search.lowrank.find.MOST_ENTRIES", 12_000)
    monkeypatch.setattr("basisfit.search.lowrank.find.GROWTH_ROWS", 1_000)
    fit, new = bf.fit("y ~ lowrank(a, b, c, g)", table(12_000)), table(seed=1)
    found, stderr = fit.predict(new, stderr=True)
    assert "fitted to 3,000 of the rows" in " ".join(fit.facts.notes)
    assert error(fit) < 0.02
    assert np.mean(abs(found - truth(new)) < 1.96 * stderr) > 0.85


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lowrank(a, b) * g", {}, "Put the other columns among its inputs"),
        ("lowrank(a, b, 2)", {}, "write rank=2"),
        ("lowrank(a, spline(b))", {}, "takes columns and factors"),
        ("lowrank(a, factor(b))", {}, "a different value in each"),
        ("lowrank(a, b)", {"through": [(1, 1, 0)]}, "cannot take through="),
        ("poly(a, 30) * poly(b, 30) * poly(c, 30)", {}, r"lowrank\(a, b, c\)"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, table(), "y", **options)


@pytest.mark.parametrize(
    "curve",
    [lambda x: np.tanh(x.sum(axis=1)), lambda x: x[:, 0] + np.sum(x[:, 1:] * x[:, :-1], axis=1) / 3],
    ids=["a ridge", "many pairs"],
)
def test_bands_allow_for_products_that_were_not_found(curve, tmp_path):
    x, y, new, expected = drawn(curve, 400, 16)
    fit = bf.fit("lowrank(.)", x, y)
    lower, upper = fit.interval(new)
    assert fit.residual_sd > 0.25 * expected.std()
    assert np.mean((lower < expected) & (expected < upper)) > 0.88
    fit.save(tmp_path / "fit")
    assert_allclose(bf.load(tmp_path / "fit").interval(new), (lower, upper))


def test_collinear_columns_beside_it_change_no_error_under_a_noise_model():
    rng = np.random.default_rng(5)
    table = dict(zip("xzu", rng.uniform(0, 2, (3, 200)), strict=True))
    table["y"] = np.sin(2 * table["x"]) * (1 + table["z"] ** 2) + rng.normal(0, 0.05 + 0.1 * table["x"])
    model = "y ~ lowrank(x, z, rank=1) + u"
    with pytest.warns(match="collinear"):
        twice = bf.fit(f"{model} + I(2 * u)", table, noise="varying(x)")
    assert_allclose(twice.stderr[:2], bf.fit(model, table, noise="varying(x)").stderr[:2], rtol=1e-3)


def test_bands_allow_for_products_below_the_weakest_that_was_found():
    covered = []
    for rng in (np.random.default_rng([4, seed]) for seed in range(3)):
        x = rng.normal(size=(600, 6))
        curve = np.sin(x[:, :-1] * x[:, 1:]) @ 0.8 ** np.arange(5)
        fit = bf.fit("lowrank(.)", x[:300], curve[:300] + rng.normal(0, 0.4, 300))
        inside = 300 + np.flatnonzero((np.abs(x[300:]) < 2.3).all(axis=1))
        lower, upper = fit.interval(x[inside])
        covered.append(np.mean((lower < curve[inside]) & (curve[inside] < upper)))
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_skewed_inputs_that_only_add_are_predicted_as_well_as_by_lines(seed):
    rng = np.random.default_rng(seed)
    x = np.exp(0.7 * rng.normal(size=(380, 1)) + 0.4 * rng.normal(size=(380, 4)))
    curve = x[:, 0] - x[:, 1] + x[:, 2] / 2
    fit = bf.fit("lowrank(.)", x[:80], curve[:80] + rng.normal(0, 0.02, 80))
    assert np.std(fit.predict(x[80:]) - curve[80:]) < 0.05


def test_products_that_fit_rows_one_by_one_are_turned_down():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        x = rng.lognormal(0, 0.7, (900, 5))
        y = x[:, 0] * rng.lognormal(size=900)
        fit = bf.fit("lowrank(.)", x[:300], y[:300], noise="independent")
        errors.append(np.std(fit.predict(x[300:]) - y[300:]) / y[300:].std())
    assert np.mean(errors) < 1.5


def test_products_that_cannot_catch_up_with_a_sum_are_given_up(monkeypatch):
    rng, ranks, one_more = np.random.default_rng(0), [], rank.one_more
    monkeypatch.setattr(rank, "one_more", lambda *given: ranks.append(given[1].rank) or one_more(*given))
    x = np.exp(rng.normal(size=(900, 1)) + 0.1 * rng.normal(size=(900, 7)))
    y = x[:, 0] - x[:, 1] - x[:, 2] + rng.normal(0, 1e-3, 900)
    fit = bf.fit("lowrank(.)", x[:600], y[:600], noise="independent")
    assert max(ranks) < 5
    assert np.median(np.abs(fit.predict(x[600:]) - y[600:])) < 0.01
