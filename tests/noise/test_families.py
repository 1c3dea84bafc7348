"""Families against R's glm, and what is refused."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit, xlogy

import basisfit as bf
from basisfit.data.batch import Batch
from basisfit.loop.reweighting.step import rises, shares_to_try
from basisfit.loop.reweighting.working import Working
from basisfit.noise.families.distributions import Binomial
from basisfit.noise.families.links import LINKS
from basisfit.search.families import rounds


def table():
    i = np.arange(60)
    u, x, g, w = i * 37 % 61 / 61, i / 30, np.array(list("abc"))[i % 3], 2 + i % 5
    count = np.floor(np.exp(1 + x / 2) * (0.1 + 4 * u**3) * (1 + (g == "b") / 2))
    responses = {"count": count, "amount": count + 0.5, "event": 1.0 * (u < 0.2 + x / 4)}
    return {"x": x, "g": g, "w": w, "share": np.floor(w * (u + x) / 3 + 0.3) / w} | responses


#: From R's glm and glm.nb, run until they stood still: the coefficient of x, its standard error, the deviance, the
#: null deviance and the AIC.
FROM_R = {
    "event binomial logit": [0.486844404091, 0.455675679776, 82.0160462508, 83.1776616672, 90.0160462508],
    "event binomial probit": [0.303443622903, 0.283414274692, 82.0182728326, 83.1776616672, 90.0182728326],
    "event binomial cloglog": [0.3538962326, 0.326455712964, 82.0018139386, 83.1776616672, 90.0018139386],
    "share binomial logit weights": [
        1.55297774313,
        0.265088748418,
        24.4404308796,
        65.4679077439,
        125.322810906,
    ],
    "count poisson log": [0.680433465451, 0.100644545291, 414.70072908, 469.69915132, 570.39762336],
    "count poisson sqrt": [0.802779686497, 0.11194341571, 412.259667878, 469.69915132, 567.956562158],
    "count poisson identity": [3.54339510686, 0.476168162565, 411.864224757, 469.69915132, 567.561119037],
    "count poisson log offset": [0.632011343642, 0.100094528468, 416.385193028, 465.028473101, 572.082087308],
    "count negbin log": [0.73797943492, 0.306894777967, 66.457945458, 72.7348008549, 328.806568694],
    "amount gamma log": [0.667028577729, 0.239134869928, 81.6408311275, 91.1968244346, 333.881558702],
    "amount gamma inverse": [-0.103053283354, 0.0424903008391, 82.8421421459, 91.1968244346, 334.934855194],
    "amount gamma identity": [3.59718056956, 1.23851309903, 81.3891350135, 91.1968244346, 333.659180962],
    "amount gamma log weights": [0.565590524638, 0.225354006018, 300.730912563, 330.079421418, 1340.04010805],
    "amount gaussian log": [0.580689196275, 0.269065028215, 2493.72616949, 2770.58333333, 403.903949721],
}


@pytest.mark.parametrize("case", FROM_R)
def test_glm(case):
    y, family, link, *more = case.split()
    model = f"{y} ~ {'offset(log(w)) + ' * ('offset' in more)}x + g"
    weights = "w" if "weights" in more else None
    fit = bf.fit(model, table(), family=family, link=link, weights=weights, noise="independent")
    found = fit.coef[1], fit.stderr[1], fit.deviance, fit.deviance / (1 - fit.r2), fit.aic
    assert_allclose(found, FROM_R[case], rtol=1e-8)
    assert_allclose(fit.matrix(table()) @ fit.coef, fit.predict(table(), scale="link"))
    assert fit.facts.options.get("theta", 0.608811289602) == pytest.approx(0.608811289602, rel=1e-8)


def test_overdispersion_gives_the_errors_of_quasipoisson():
    fit = bf.fit("count ~ x + g", table(), family="poisson")
    assert_allclose([fit.coef[1], fit.stderr[1]], [0.680433465451, 0.272931868108], rtol=1e-8)
    assert "vary more than Poisson" in fit.summary()
    textbook = bf.fit("count ~ x + g", table(), family="poisson", noise="independent")
    assert [each.name for each in textbook.check() if not each.ok].count("Dispersion") == 1


def test_a_dispersion_that_rises_with_the_mean_is_followed():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 3000)
    mean, columns = np.exp(4 * x), np.column_stack([x**0, x])
    fit = bf.fit("x", x, rng.poisson(mean * rng.gamma(3, 1 / 3, 3000)), family="poisson")
    bread = np.linalg.inv(columns.T * mean @ columns)
    covariance = bread @ (columns.T * (mean + mean**2 / 3) @ columns) @ bread
    assert_allclose(fit.stderr, np.sqrt(covariance.diagonal()), rtol=0.08)


def test_true_counts_keep_a_dispersion_of_one():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 200)
    fits = [bf.fit("x", x, rng.poisson(np.exp(level + x)), family="poisson") for level in [-3, 0, 3] * 10]
    assert sum(fit.dispersion != 1 for fit in fits) <= 1


@pytest.mark.parametrize("model", ["x", "spline(x)"])
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_errors_that_set_points_share_give_no_false_trend(model, family):
    rng, x, false = np.random.default_rng(4), np.repeat(np.linspace(0, 1, 20), 8), 0
    for _ in range(10):
        mean = 12 * np.exp(rng.normal(0, 0.3, 20)).repeat(8)
        y = rng.poisson(mean) if family == "poisson" else rng.gamma(10, mean / 10)
        false += bf.fit(model, x, y, family=family).terms[-1].pvalue < 0.05
    assert false <= 2


def test_weights_on_rows_of_0_and_1_count_rows():
    data = table()
    repeated = {name: values.repeat(data["w"]) for name, values in data.items()}
    fits = [
        bf.fit("event ~ x", *each[:1], family="binomial", weights=each[1])
        for each in [(data, "w"), (repeated, None)]
    ]
    assert_allclose(*([*fit.coef, *fit.stderr, fit.deviance] for fit in fits), rtol=1e-10)


@pytest.mark.parametrize("model", ["spline(x, k=12)", "poly(x)"])
def test_counted_rows_of_0_and_1_make_the_choices_of_all_the_rows(model):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 30)
    events = rng.binomial(300, expit(np.sin(8 * x) / 2))
    data = {"x": np.tile(x, 2), "y": np.repeat([1.0, 0.0], 30), "w": np.append(events, 300 - events)}
    counted = bf.fit(f"y ~ {model}", data, family="binomial", weights="w")
    whole = bf.fit(f"y ~ {model}", {name: data[name].repeat(data["w"]) for name in "xy"}, family="binomial")
    assert_allclose(counted.predict(x), whole.predict(x), atol=2e-3)


def test_a_count_for_each_level_is_a_model():
    fit = bf.fit("y ~ g", {"g": list("abc"), "y": [3, 4, 9]}, family="poisson")
    assert_allclose(fit.predict({"g": list("abc")}, stderr=True), [[3, 4, 9], np.sqrt([3, 4, 9])])


def test_two_labels_are_binomial(tmp_path):
    data = pd.DataFrame(table())
    numbers = bf.fit("event ~ x", data, family="binomial")
    data["label"] = np.where(data["event"], "yes", "no")
    data.to_csv(tmp_path / "rows.csv", index=False)
    for source in (data, tmp_path / "rows.csv"):
        fit = bf.fit("label ~ x", source)
        assert_allclose(fit.coef, numbers.coef)
        assert "label is 'yes'" in " ".join(fit.summary().split())
    assert_allclose(fit.residuals(data), data["event"] - numbers.predict(data))
    assert_allclose(bf.fit("x", data["x"], data["label"]).coef, numbers.coef)
    declared = data.assign(label=pd.Categorical(data["label"], ["yes", "no"]))
    assert_allclose(bf.fit("label ~ x", declared).coef, -numbers.coef)
    with pytest.raises(bf.BasisfitError, match="'maybe' in row 0"):
        fit.residuals(data.assign(label="maybe"))


@pytest.mark.parametrize(("y", "family"), [("event", "binomial"), ("count", "poisson"), ("amount", None)])
def test_least_squares_says_which_family_would_suit(y, family):
    fit = bf.fit(f"{y} ~ x", table())
    assert fit.family == "gaussian"
    assert f'family="{family}"' in fit.summary() if family else "family=" not in fit.summary()


def test_an_offset_under_least_squares_is_taken_from_y():
    fit, moved = (
        bf.fit(bf.offset("log(w)") + "x", table(), "amount", noise="independent"),
        bf.fit("I(amount - log(w)) ~ x", table(), noise="independent"),
    )
    assert fit.names == ("Intercept", "x", "offset(log(w))")
    assert_allclose([fit.coef, fit.stderr], [[*moved.coef, 1], [*moved.stderr, 0]])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("I(count - 1) ~ x", {"family": "poisson"}, "is -1 in row 0 .* cannot be negative"),
        ("count ~ x", {"family": "binomial"}, "count is 4 in row 1 .* between 0 and 1"),
        ("count ~ x", {"family": "gamma"}, "count is 0 in row 0 .* above 0"),
        ("I(0 * count) ~ x", {"family": "negbin"}, "0 in every row"),
        ("count ~ x", {"family": "normal"}, "family must be"),
        ("count ~ x", {"family": "poisson", "link": "logit"}, 'goes with family="binomial"'),
        ("count ~ x", {"family": "poisson", "loss": "huber"}, "fitted by likelihood"),
        ("count ~ x", {"family": "poisson", "sigma": 1}, "sigma and sigma_x cannot"),
        ("count ~ x", {"family": "poisson", "through": [(0, 0)]}, "never reaches"),
        ('count ~ spline(x, shape="positive")', {"family": "poisson"}, "positive already"),
        ("count ~ x * offset(w)", {}, "an offset is multiplied"),
        ("g ~ x", {}, "exactly two labels"),
        ("I(x > 1) ~ x + g", {"family": "binomial"}, "perfect separation"),
        ("I(x > 1) ~ poly(x)", {"family": "binomial", "link": "cloglog"}, "perfect separation"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, table(), **options)


def test_an_iteration_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_ROUNDS", 2)
    with pytest.raises(bf.BasisfitError, match="did not converge in 2 rounds"):
        bf.fit("event ~ x", table(), family="binomial", link="cloglog")


@pytest.mark.parametrize(
    ("y", "family", "link", "low", "high"),
    [
        ("max(event, x > 1)", "binomial", "log", -np.inf, 0),
        ("max(event * (x > 0.7), x > 1.3)", "binomial", "identity", 0, 1),
        ("count * (x > 1)", "poisson", "identity", 0, np.inf),
        ("count * (x > 1)", "poisson", "sqrt", 0, np.inf),
    ],
)
def test_an_optimum_on_the_edge_is_that_of_a_constrained_optimiser(y, family, link, low, high):
    d = table()
    with pytest.warns(bf.BasisfitWarning, match="on the edge of the range"):
        fit = bf.fit(f"I({y}) ~ x", d, family=family, link=link, weights="w", noise="independent")
    seen, share = (fit.predict(d) + fit.residuals(d)).round(), d["x"] / d["x"].max()

    def deviance(ends):  # A line is within bounds if its ends are.
        mean = LINKS[link].mean(ends[0] + share * (ends[1] - ends[0]))
        rest = xlogy(1 - seen, (1 - seen) / (1 - mean)) if family == "binomial" else mean - seen
        return 2 * d["w"] @ (xlogy(seen, seen / mean) + rest)

    start, bounds = [LINKS[link](seen.mean())] * 2, [(low + 1e-12, high - 1e-12)] * 2
    best = minimize(deviance, start, method="Nelder-Mead", bounds=bounds, tol=1e-10)
    assert fit.deviance == pytest.approx(best.fun, rel=1e-7)
    assert_allclose(fit.predict([0, d["x"].max()], scale="link"), best.x, atol=1e-5)


@pytest.mark.parametrize("terms", ["poly(x, 3)", "spline(x)", "x + random(g)"])
def test_a_curve_on_the_edge_stays_in_range_and_is_not_taken_as_known_there(terms):
    rng = np.random.default_rng(1)
    d = {"x": rng.random(300), "g": rng.integers(0, 10, 300)}
    d["y"] = rng.poisson(8 * np.maximum(d["x"] - 0.3, 0) * np.exp(0.4 * np.sin(d["g"])))
    with pytest.warns(bf.BasisfitWarning, match="on the edge of the range"):
        fit = bf.fit(f"y ~ {terms}", d, family="poisson", link="identity")
    means, errors = fit.predict(d, scale="link", stderr=True)
    assert 0 <= means.min() < 1e-6 and errors.min() > 0.01
    assert_allclose(fit.matrix(d) @ fit.coef, means, atol=1e-9)


@pytest.mark.parametrize(("y", "family"), [("event", "binomial"), ("count", "poisson")])
def test_a_level_of_zeros_is_named_and_leaves_the_rest_as_without_it(y, family):
    data, options = pd.DataFrame(table()), {"family": family, "noise": "independent"}
    data.loc[data["g"] == "c", y] = 0
    with pytest.warns(bf.BasisfitWarning, match=r"separation: g .*: g\[c\]\."):
        fit = bf.fit(f"{y} ~ x + g", data, **options)
    rest = bf.fit(f"{y} ~ x + g", data[data["g"] != "c"], **options)
    assert_allclose([fit.coef[:3], fit.stderr[:3]], [rest.coef, rest.stderr], rtol=1e-8)
    assert np.isnan(fit.stderr[3])


def test_a_level_of_zeros_leaves_the_rest_their_errors_on_the_edge():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.random(300), "g": rng.choice(list("abc"), 300)})
    data["y"] = (rng.random(300) < np.exp(2 * data["x"] - 1.5)) & (data["g"] != "c")
    with pytest.warns(bf.BasisfitWarning, match="on the edge of the range"):
        rest = bf.fit("y ~ x + g", data[data["g"] != "c"], family="binomial", link="log")
    with pytest.warns(bf.BasisfitWarning, match="on the edge"), pytest.warns(match=r"separation: .*g\[c\]"):
        fit = bf.fit("y ~ x + g", data, family="binomial", link="log")
    assert_allclose(fit.coef[:3], rest.coef, atol=1e-6)
    assert_allclose(fit.stderr, [*rest.stderr, np.nan], rtol=0.2)


def test_separation_that_a_penalty_holds():
    with pytest.warns(bf.BasisfitWarning, match="perfect separation"):
        bf.fit("I(x > 1) ~ x", table(), family="binomial", ridge="auto")
    assert abs(bf.fit("I(x > 1) ~ x", table(), family="binomial", ridge=1).coef[1]) < 5


def test_a_remote_row_is_no_separation():
    data = {"x": np.append(table()["x"], 1e6), "event": np.append(table()["event"], 1)}
    assert_allclose(
        *(bf.fit("event ~ x", each, family="binomial").coef for each in (data, table())), rtol=1e-7
    )


def test_rare_events_are_no_sharp_features():
    rng = np.random.default_rng(1)
    x = rng.uniform(size=2000)
    fit = bf.fit("spline(x)", x, rng.random(2000) < expit(np.sin(6 * x) - 5), family="binomial")
    assert "k=20" in fit.formula


def test_a_narrow_peak_of_counts_is_resolved():
    x = np.linspace(0, 1, 2000)
    mean = 2 + 60 * np.exp(-(((x - 0.4) / 0.004) ** 2))
    fit = bf.fit("spline(x)", x, np.random.default_rng(0).poisson(mean), family="poisson")
    assert fit.predict([0.1, 0.4]) == pytest.approx([2, 62], rel=0.15)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_many_rows_from_any_source(family, tmp_path):
    """They start from the sample, which lacks the level that lies far from the others."""
    rng, n = np.random.default_rng(2), 60_000
    data = pd.DataFrame({"x": rng.uniform(size=n), "g": rng.choice(["a", "b"], n)})
    data.loc[7, "g"] = "rare" if family == "poisson" else "a"
    data["y"] = rng.poisson(np.exp(data["x"] + 8 * (data["g"] == "rare")) * rng.gamma(4, 1 / 4, n))
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=25_000)
    with warnings.catch_warnings(action="error"):
        sources = data, tmp_path / "rows.parquet", dd.from_pandas(data, npartitions=3)
        first, *others = (
            bf.fit("y ~ x + g", source, family=family, noise="independent") for source in sources
        )
    for fit in others:
        assert_allclose([fit.coef, fit.stderr], [first.coef, first.stderr], rtol=1e-9, atol=1e-12)
    columns, mean = first.matrix(data), first.predict(data)
    shrink = 1 + mean / first.facts.options.get("theta", np.inf)
    covariance = np.linalg.inv(columns.T * (mean / shrink) @ columns)
    assert abs(covariance @ columns.T @ ((data["y"] - mean) / shrink)).max() < 1e-8
    assert_allclose(first.stderr, np.sqrt(covariance.diagonal()), rtol=1e-4)


def test_a_few_rows_in_a_far_tail_do_not_run_away_among_many():
    rng = np.random.default_rng(2)
    x = np.append(rng.gamma(4, 2, 200_000), [44, 45, 46, 47])
    y = np.append(rng.logistic(size=200_000) < np.log1p(x[:-4]) - 2 + 0.3 * np.sin(x[:-4]), [1, 0, 1, 1])
    fit = bf.fit("y ~ spline(x, k=40)", {"x": x, "y": y}, family="binomial")
    assert abs(np.sum(y - fit.predict(x))) < 0.01
    assert 0.3 < fit.predict(45.5) < 0.97


def test_a_step_that_overshoots_is_cut_to_the_least_penalised_deviance():
    """From far above, Newton's step for this ridge swings to far below."""
    y, before, ridge = np.array([1.0, 0.0, 1.0]), 6.0, 0.01
    working = Working(Binomial(LINKS["logit"]), None, "expected", 3)
    batch, start = Batch({}, 3, y), np.full(3, before)
    rows = working.at(batch, start)
    after = rows.weights @ rows.y / (rows.weights.sum() + ridge)

    def penalised(eta):
        return 2 * np.sum(np.logaddexp(0, eta) - y * eta) + ridge * eta**2

    shares = np.append(1, shares_to_try(abs(after - before)))
    bounds = rises(working, shares, batch, start, np.full(3, after))
    actual = np.array([penalised(before + share * (after - before)) for share in shares]) - penalised(before)
    assert (actual <= bounds + 1e-9).all() and actual[0] > 0 > bounds.min()
    assert actual[bounds.argmin()] < 0.4 * actual.min()


def test_a_dispersion_that_rises_with_the_trials_is_followed(tmp_path):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 2000)
    trials, mean = np.ceil(rng.lognormal(4, 1, 2000)), 1 / (1 + np.exp(1 - x))
    y = rng.binomial(trials.astype(int), rng.beta(29 * mean, 29 * (1 - mean))) / trials
    fit = bf.fit("y ~ x", {"x": x, "y": y, "n": trials}, family="binomial", weights="n")
    columns, weights = np.column_stack([x**0, x]), trials * mean * (1 - mean)
    bread = np.linalg.inv(columns.T * weights @ columns)
    covariance = bread @ (columns.T * (weights * (1 + (trials - 1) / 30)) @ columns) @ bread
    assert fit.noise == "varying(n)"
    assert_allclose(fit.stderr, np.sqrt(covariance.diagonal()), rtol=0.1)
    fit.save(tmp_path / "a.fit")
    lower, upper = bf.load(tmp_path / "a.fit").interval({"x": x, "n": trials}, "observation", level=0.9)
    inside = (lower <= y) & (y <= upper)
    assert all(0.86 < inside[rows].mean() < 0.97 for rows in (trials < 30, trials > 150))
    assert all(finding.ok for finding in fit.check())


@pytest.mark.parametrize("term", ["t", "spline(t)"])
def test_daily_counts_that_drift_are_serial_unasked(term):
    for rng in map(np.random.default_rng, (61, 62)):
        drift = lfilter([0.15], [1, -0.85], rng.normal(size=500))[100:]
        rows = {"t": np.arange(400.0), "y": rng.poisson(20 * np.exp(drift))}
        fit, told = (bf.fit(f"y ~ {term}", rows, family="poisson", noise=n) for n in ("auto", "serial(t)"))
        assert fit.noise == "serial(t)" and fit.edf < 6
        assert fit.stderr == pytest.approx(told.stderr, rel=0.05)
