"""What a family's fit answers of its mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

import basisfit as bf
from basisfit.sklearn import BasisClassifier, BasisRegressor
from runners import python_function

MEANS = {"logit": stats.logistic.cdf, "probit": stats.norm.cdf, "log": np.exp, "inverse": np.reciprocal}


def table(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(size=n), rng.choice(["a", "b"], n)
    mean, chance = np.exp(1 + np.sin(4 * x)), stats.logistic.cdf(2 * np.sin(4 * x))
    counts = {"poisson": rng.poisson(mean), "negbin": rng.poisson(mean * rng.gamma(2, 1 / 2, n))}
    return {"x": x, "g": g, "binomial": rng.binomial(1, chance), "gamma": rng.gamma(3, mean / 3)} | counts


@pytest.fixture(scope="module", params=["binomial logit", "binomial probit", "negbin log", "gamma inverse"])
def fit(request):
    family, link = request.param.split()
    return bf.fit(f"{family} ~ poly(x, 3)", table(), family=family, link=link)


def with_error(fit, answer):
    """By the delta method, for any function of the mean as a function of x."""

    def at(coef):
        return answer(lambda x: MEANS[fit.link](np.polyval(coef[::-1], x)))

    steps = 1e-4 * np.linalg.cholesky(fit.cov).T
    return at(fit.coef), np.linalg.norm([at(fit.coef + step) - at(fit.coef - step) for step in steps]) / 2e-4


def test_calculus(fit):
    top, h = fit.maximum(), 1e-3
    answers = [
        (fit.predict([0.7], stderr=True), lambda mean: mean(0.7)),
        (fit.difference([0.7], [0.2]), lambda mean: mean(0.7) - mean(0.2)),
        (fit.derivative([0.7], stderr=True), lambda mean: (mean(0.7 + h) - mean(0.7 - h)) / (2 * h)),
        (
            fit.derivative([0.7], order=2, stderr=True),
            lambda m: (m(0.7 + h) - 2 * m(0.7) + m(0.7 - h)) / h**2,
        ),
        (fit.integral(0.1, 0.9, stderr=True), lambda mean: quad(mean, 0.1, 0.9)[0]),
        ((top.value, top.stderr), lambda mean: mean(top.at["x"])),
    ]
    for found, answer in answers:
        assert_allclose(np.ravel(found), with_error(fit, answer), rtol=2e-4)
    assert top.value >= fit.predict(table()).max()
    assert fit.derivative([0.7], scale="link") == pytest.approx(np.polyval(np.polyder(fit.coef[::-1]), 0.7))


def test_a_band_is_that_of_the_link(fit):
    x = [0.2, 0.7]
    assert_allclose(
        fit.interval(x), np.sort(MEANS[fit.link](np.array(fit.interval(x, scale="link"))), axis=0)
    )
    *_, (at, lower, upper) = fit.inverse(level := fit.predict([0.7])[0], kind="mean")
    assert at == pytest.approx(0.7)
    assert_allclose(abs(np.array(fit.interval([lower, upper])) - level).min(axis=0), 0, atol=1e-9)


def test_exports_and_files(fit, tmp_path):
    x = np.linspace(0.1, 0.9, 5)
    for scale in (None, "link"):
        assert_allclose(python_function(fit.export("python", scale=scale))(x), fit.predict(x, scale=scale))
    fit.save(tmp_path / "mean.fit")
    again = bf.load(tmp_path / "mean.fit")
    assert (again.summary(), again.deviance) == (fit.summary(), fit.deviance)
    assert_allclose(again.interval(x, "observation"), fit.interval(x, "observation"))
    assert all(each.ok for each in fit.check())


@pytest.mark.parametrize(("y", "family"), [("gamma", "gamma"), ("negbin", "negbin"), ("negbin", "poisson")])
def test_new_observations_fall_in_their_interval(y, family):
    new = {
        name: values[(table(2000, 1)["x"] > 0.02) & (table(2000, 1)["x"] < 0.98)]
        for name, values in table(2000, 1).items()
    }
    lower, upper = bf.fit(f"{y} ~ poly(x, 3)", table(), family=family).interval(new, "observation", 0.9)
    assert np.mean((lower < new[y]) & (new[y] < upper)) < 0.925
    assert np.mean((lower <= new[y]) & (new[y] <= upper)) > 0.875
    assert family == "gamma" or (upper == upper.round()).all()


def test_a_known_mean_gives_the_quantiles_of_the_family():
    fit = bf.fit("y ~ 1", {"y": np.tile([0.2, 0.4], 500)}, family="binomial", weights=np.full(1000, 10))
    ends = fit.interval({"trials": [50]}, "observation", weights="trials")
    assert_allclose(np.ravel(ends), np.array(stats.binom.interval(0.95, 50, 0.3)) / 50)


def test_compare_ranks_by_held_out_deviance():
    data, models = table(60), ["poisson ~ x", "poisson ~ poly(x, 2)"]
    ranking = bf.compare(models, data, family="poisson")
    refitted = bf.compare(models, data, family="poisson", cv=60)
    y, means = data["poisson"], np.empty(60)
    for i in range(60):
        rest = bf.fit(models[1], data, family="poisson", weights=np.arange(60) != i)
        means[i] = np.exp(np.polyval(rest.coef[::-1], data["x"][i]))
    expected = np.sqrt(2 * np.mean(stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, means)))
    assert ranking.best.formula == models[1]
    assert next(iter(refitted))["loo"] == pytest.approx(expected, rel=1e-8)
    assert next(iter(ranking))["loo"] == pytest.approx(expected, rel=5e-3)


def test_groups_and_estimators():
    data = table() | {"label": np.where(table()["binomial"], "yes", "no")}
    own = {name: values[data["g"] == "b"] for name, values in data.items()}
    alone, X = bf.fit("label ~ x", own), own["x"][:, None]
    assert_allclose(bf.fit_groups("label ~ x", data, by="g")["b"].coef, alone.coef)
    classifier = BasisClassifier("x").fit(X, own["label"])
    assert_allclose(classifier.predict_proba(X)[:, 1], alone.predict(own))
    assert (classifier.predict(X) == np.where(alone.predict(own) > 0.5, "yes", "no")).all()
    regressor = BasisRegressor("x", family="poisson").fit(X, own["poisson"])
    assert_allclose(regressor.predict(X), bf.fit("poisson ~ x", own, family="poisson").predict(own))


def test_the_report_draws_every_panel(tmp_path):
    bf.fit("binomial ~ spline(x) + g + offset(x / 2)", table(), family="binomial").report(
        tmp_path / "fit.html"
    )
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "quantile residual against" in page
    assert "Deviance explained" in page
