"""Very many levels: eliminating them gives what the direct system does, in memory that is linear in them."""

import pickle
import tempfile
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import basisfit as bf
from basisfit.accumulate.levels import pairs, sums
from basisfit.core import sparse
from basisfit.core.scratch import is_stowed
from basisfit.loop.systems.levels import choice
from basisfit.loop.systems.levels import noise as level_noise
from basisfit.model import design
from basisfit.solve.levels import elimination, following, iterated


def table(rows=3_000, levels=410, seed=0):
    rng = np.random.default_rng(seed)
    g, h, k = rng.permutation(rows) % levels, rng.integers(0, 20, rows), rng.integers(0, 4, rows)
    x, z, s = rng.uniform(1, 3, rows), rng.normal(size=rows), g // 5
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in (g, h, k, s))
    y = np.sin(3 * x) + effects + 0.4 * rng.normal(size=levels)[g] * z + rng.normal(0, 0.5, rows)
    return {"x": x, "z": z, "g": g, "h": h, "k": k, "s": s, "y": y, "w": rng.uniform(0.5, 2, rows)}


def rows_of(d, start, stop):
    return {name: values[start:stop] for name, values in d.items()}


def both_ways(monkeypatch, model, d, **options):
    fit = bf.fit(model, d, noise="independent", **options)
    with monkeypatch.context() as patch:
        patch.setattr(choice, "_obstacle", lambda job: "the test")
        direct = bf.fit(model, d, noise="independent", **options)
    assert "eliminated" in fit.facts.method and "eliminated" not in direct.facts.method
    return fit, direct


def close(ours, theirs, share):
    assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ poly(x, 3) + factor(g) + factor(h)", {"weights": "w"}),
        ("y ~ 0 + factor(g) + poly(x, 2) + offset(z)", {}),
        ("y ~ x * factor(g) + random(h)", {}),
        ("y ~ spline(x) + random(g) + random(g):z + random(k)", {}),
        ("y ~ poly(x, 5) + random(g) + random(s) + random(h)", {"sigma": 0.65}),
    ],
)
def test_elimination_agrees_with_the_direct_system(model, options, monkeypatch, tmp_path):
    monkeypatch.setattr(design, "MANY_LEVELS", 60)  # The direct system is slow with many more.
    monkeypatch.setattr(choice, "MANY_LEVELS", 60)
    monkeypatch.setattr(elimination, "QUICK_DENSE", 10)  # So that s is eliminated in its turn.
    d = table(1_500, 90)
    fit, direct = both_ways(monkeypatch, model, d, **options)
    fit.save(tmp_path / "a.fit")
    a, b = rows_of(d, 0, 5), rows_of(d, 5, 10)
    assert fit.names == direct.names
    for ours in (fit, bf.load(tmp_path / "a.fit")):
        for answer in (
            lambda f: f.coef,
            lambda f: f.stderr,
            lambda f: f.cov,
            lambda f: [f.edf, f.rank],
            lambda f: [f.r2, f.residual_sd, *(term.sd or 0 for term in f.terms)],
            lambda f: f.predict(a, stderr=True),
            lambda f: f.difference(a, b),
            lambda f: f.derivative(a, "x", stderr=True),
            lambda f: f.effect(0 if " 0 " in model else -1, a, stderr=True),
        ):
            close(answer(ours), answer(direct), 1e-5)
    surprises = [[np.log(term.pvalue + 1e-30) for term in each.terms] for each in (fit, direct)]
    assert_allclose(*surprises, rtol=0.01)


def test_levels_taken_in_sets_of_one_size_give_the_same_fit(monkeypatch):
    d = table(6_000)
    d["g"] = np.random.default_rng(1).integers(0, 1_500, 6_000)
    d["y"] += np.sin(d["g"])
    fits = []
    for shrinkage in (0, np.inf):
        monkeypatch.setattr(following, "SHRINKAGE", shrinkage)
        fits.append(bf.fit("y ~ spline(x, k=10) + random(g)", d, noise="independent"))
    for answer in (lambda f: f.coef, lambda f: f.stderr, lambda f: [term.edf for term in f.terms]):
        close(*map(answer, fits), 1e-9)


def test_a_degree_is_chosen_as_by_the_direct_system(monkeypatch):
    d = table(1_500)
    fit, direct = both_ways(monkeypatch, "y ~ poly(x) + random(g)", d)
    assert fit.terms[0].degree == direct.terms[0].degree > 2


@pytest.mark.parametrize("term", ["random", "factor"])
def test_two_large_factors_by_iteration(term, monkeypatch):
    d = table(4_000)
    d["h"] = np.random.default_rng(1).integers(0, 300, 4_000)
    d["y"] += np.sin(d["h"])
    exact = bf.fit(model := f"y ~ x + {term}(g) + {term}(h)", d)
    monkeypatch.setattr(elimination, "MOST_DENSE", 10)
    fit = bf.fit(model, d)
    close(fit.coef, exact.coef, 1e-9 if term == "factor" else 1e-3)
    assert_allclose(fit.stderr[:2], exact.stderr[:2], rtol=2e-3)
    assert_allclose(fit.stderr, exact.stderr, rtol=0.1)
    assert [t.sd or 0 for t in fit.terms] == pytest.approx([t.sd or 0 for t in exact.terms], rel=2e-3)


@pytest.fixture(scope="module")
def large():
    d = table(140_000, 12_000)
    return d, bf.fit("y ~ poly(x, 4) + factor(g) + random(h)", d)


def test_a_large_factor_agrees_with_centring_each_level():
    d = table(50_000, 12_000)
    d["y"] = d["y"] * 1e-4 + 1e3 * np.sin(d["g"])  # The levels take up all but 1e-14 of the squares.
    fit, frame = bf.fit("y ~ x + z + factor(g)", d, noise="independent"), pd.DataFrame(d)
    centred = (frame - frame.groupby("g").transform("mean"))[["x", "z", "y"]].to_numpy()
    coef, (rss,), *_ = np.linalg.lstsq(centred[:, :2], centred[:, 2])
    stderr = np.sqrt(rss / (50_000 - 12_002) * np.linalg.inv(centred[:, :2].T @ centred[:, :2]).diagonal())
    assert_allclose([fit.coef[1:3], fit.stderr[1:3]], [coef, stderr], rtol=1e-6)


@pytest.mark.parametrize("source", ["far apart", "text", "csv", "dask"])
def test_every_source_gives_the_same_answer(source, large, tmp_path):
    (d, fit), path = large, tmp_path / "rows.csv"
    frame = pd.DataFrame(d)[["x", "g", "h", "y"]]
    data = {
        "far apart": lambda: frame.assign(g=frame.g * 10**9),
        "text": lambda: frame.assign(g="id" + (frame.g + 10**6).astype(str)),
        "csv": lambda: frame.to_csv(path, index=False) or path,
        "dask": lambda: dd.from_pandas(frame.sort_values("g", ignore_index=True), npartitions=40),
    }[source]()
    other = bf.fit("y ~ poly(x, 4) + factor(g) + random(h)", data)
    close(other.coef, fit.coef, 1e-8)
    close(other.stderr, fit.stderr, 1e-6)


def test_what_is_shown_stays_short(large, tmp_path):
    d, fit = large
    assert len(fit.summary().splitlines()) < 40 and len(fit.pvalues) == len(fit.coef)
    with pytest.raises(bf.BasisfitError, match="cov is limited to 10,000 coefficients"):
        _ = fit.cov
    with pytest.raises(bf.BasisfitError, match="has the level '12000'"):
        fit.predict(rows_of(d, 0, 1) | {"g": [12_000]})
    fit.report(tmp_path / "page.html")
    assert "at each level of g, in rising order" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("count", [500, 5_000])
def test_serial_noise_is_not_hidden_by_the_levels_of_short_series(count):
    rng, steps = np.random.default_rng(0), np.arange(8.0)
    covariance = 0.7 ** abs(steps[:, None] - steps)
    y = steps + rng.normal(size=(count, 1)) + rng.multivariate_normal(np.zeros(8), covariance, count)
    d = {"t": np.tile(steps, count), "g": np.arange(8 * count) // 8, "y": y.ravel()}
    fit = bf.fit("y ~ t + random(g)", d)
    slope = (steps - steps.mean()) / np.sum((steps - steps.mean()) ** 2)
    assert fit.noise == "serial(t, by=g)"
    assert fit.stderr[1] == pytest.approx(np.sqrt(slope @ covariance @ slope / count), rel=0.15)


@pytest.mark.parametrize(
    ("model", "noise"),
    [
        ("x + factor(g) + factor(h)", "serial(t, by=g)"),
        ("x + random(g) + random(g):z", "serial(t, by=g) + varying(x)"),
        ("0 + factor(g)", "varying(x)"),
    ],
)
def test_the_errors_of_levels_under_noise_are_those_of_a_dense_sandwich(model, noise, monkeypatch):
    monkeypatch.setattr(design, "MANY_LEVELS", 60)
    monkeypatch.setattr(choice, "MANY_LEVELS", 60)
    monkeypatch.setattr(level_noise, "SORTED_ROWS", 400)
    found, applied = [], level_noise.LevelNoise.applied
    monkeypatch.setattr(
        level_noise.LevelNoise, "applied", lambda own, *a: found.append(own) or applied(own, *a)
    )
    d, rng = table(1_050, 70), np.random.default_rng(1)
    d |= {"g": np.arange(1_050) // 15, "t": np.arange(1_050) % 15.0}
    d["x"] = rng.uniform(0, 2, 70)[d["g"]] + d["x"] / 4
    drift = lfilter([1], [1, -0.7], rng.normal(size=(70, 15))).ravel()
    d["y"] = 5 * np.sin(d["g"]) + 3 * np.cos(d["g"]) * d["z"] * (":z" in model) + drift * np.exp(d["x"] / 2)
    fit = bf.fit(f"y ~ {model}", d, noise=noise)
    ours, (own,) = fit.predict(d, stderr=True)[1], found

    columns = fit.matrix(d)
    prior = own.prior * np.divide(fit.theta, fit.coef) ** 2  # From the inner basis to the textbook one.
    variance = bf.fit(f"y ~ {model}", d, noise="independent").residual_sd ** 2
    sd, line = own.noise.sd(own.rows.collect()), own.noise.correlation
    links = np.eye(1_050)
    if line is not None:
        lags = np.abs(d["t"][:, None] - d["t"])
        fading = sum(
            share * np.exp(-lags / memory) for share, memory in zip(line.shares, line.memories, strict=True)
        )
        links = line.white * links + (1 - line.white) * fading * (d["g"][:, None] == d["g"])
    meat = (columns.T * sd) @ links @ (columns.T * sd).T + np.diag(prior)
    bread = np.linalg.inv(columns.T @ columns + np.diag(prior) / variance)
    covariance = bread @ meat @ bread
    assert_allclose(fit.stderr, np.sqrt(covariance.diagonal()), rtol=0.04)
    assert_allclose(ours, np.sqrt(np.vecdot(columns @ covariance, columns)), rtol=0.04)


def test_levels_that_follow_each_other_in_one_series_are_covered():
    rng, g = np.random.default_rng(0), np.arange(7_200) // 12
    means = rng.normal(size=600)[g]
    d = {"g": g, "t": np.arange(7_200.0), "y": means + lfilter([1], [1, -0.7], rng.normal(size=7_200))}
    fitted, errors = bf.fit("y ~ factor(g)", d, noise="serial(t)").predict(d, stderr=True)
    assert 0.9 < np.mean(np.abs(fitted - means) < 1.96 * errors) < 0.99


@pytest.mark.parametrize(("levels", "cluster", "sd"), [(500, "c", 1), (3_000, "c", 3), (500, "region", 0)])
def test_levels_that_hold_clusters_or_lie_within_them_have_honest_errors(levels, cluster, sd):
    rng, c = np.random.default_rng(4), np.arange(levels * 16) // 4
    means = rng.normal(0, 2, levels)[c // 4]
    y = means + rng.normal(0, sd, levels * 4)[c] + rng.normal(size=len(c))
    d = {"g": c // 4, "c": c, "region": c // 20, "y": y}
    fitted, errors = bf.fit("y ~ factor(g)", d, noise=f"cluster({cluster})").predict(d, stderr=True)
    assert np.std((fitted - means) / errors) == pytest.approx(1, abs=0.15)


def peak_memory(use):
    tracemalloc.start()
    try:
        use()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "most"), [("x + random(g) + factor(h)", 1_500), ("spline(x, k=60) + random(g)", 3_000)]
)
def test_memory_is_linear_in_the_levels(model, most):
    def peak(levels):
        d = table(3 * levels, levels)
        return peak_memory(lambda: bf.fit(f"y ~ {model}", d).interval(rows_of(d, 0, 1_000)))

    peak(500)
    assert peak(40_000) < most * 40_000


@pytest.fixture
def few_pairs_held(monkeypatch):
    def limit(count):
        monkeypatch.setattr(pairs, "MOST_LOOSE", count // 2)
        monkeypatch.setattr(sparse, "BLOCK_ENTRIES", count)
        for module in (pairs, sums):
            monkeypatch.setattr(module, "MOST_HELD", count)
        monkeypatch.setattr(pairs, "BLOCK_ENTRIES", count)

    return limit


def test_memory_is_flat_in_the_rows_however_many_pairs_of_levels_they_have(few_pairs_held, monkeypatch):
    def peak(n):
        rng = np.random.default_rng(0)
        d = {"g": rng.integers(0, 10_000, n), "h": rng.integers(0, 500, n), "y": rng.random(n)}
        return peak_memory(lambda: bf.fit("y ~ factor(g) + factor(h)", d).stderr)

    monkeypatch.setenv("BASISFIT_THREADS", "1")
    few_pairs_held(100_000)
    peak(30_000)
    assert peak(1_400_000) - peak(700_000) < 3 * 700_000  # Holding a pair takes 12 bytes.


@pytest.mark.parametrize(
    ("model", "most_dense"),
    [
        ("factor(g) + factor(h) + factor(m)", 4_000),
        ("factor(g) + factor(h) + factor(m)", 10),
        ("random(g) + random(g):z + random(h)", 4_000),
        ("random(g) + random(s) + factor(h)", 4_000),
    ],
)
def test_pairs_in_a_file_give_the_same_answers(model, most_dense, few_pairs_held, monkeypatch, tmp_path):
    monkeypatch.setattr(elimination, "MOST_DENSE", most_dense)
    monkeypatch.setattr(elimination, "QUICK_DENSE", 10)
    monkeypatch.setattr(design, "MANY_LEVELS", 60)
    monkeypatch.setattr(choice, "MANY_LEVELS", 60)
    monkeypatch.setattr(iterated, "MOST_DRAWS", 32)
    d = table(1_200, 150)
    d["m"], model = np.random.default_rng(1).integers(0, 30, 1_200), f"y ~ x + {model}"
    held, a, b = bf.fit(model, d, noise="independent"), rows_of(d, 0, 300), rows_of(d, 300, 600)
    few_pairs_held(500)
    fit = bf.fit(model, dd.from_pandas(pd.DataFrame(d), npartitions=6), noise="independent")
    assert is_stowed(fit.posterior().levels.covariance.between.values)
    fit.save(tmp_path / "a.fit")
    for ours in (fit, bf.load(tmp_path / "a.fit"), pickle.loads(pickle.dumps(fit))):
        for answer in (lambda f: f.coef, lambda f: f.stderr, lambda f: f.cov, lambda f: f.difference(a, b)):
            close(answer(ours), answer(held), 1e-7)


def test_no_room_for_the_pairs_is_refused(few_pairs_held, monkeypatch, tmp_path):
    few_pairs_held(1_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(bf.BasisfitError, match="Set TMPDIR"):
        bf.fit("y ~ factor(g) + factor(h)", dd.from_pandas(pd.DataFrame(table()), npartitions=4))


def test_levels_that_the_rows_do_not_determine():
    d = table(36_000, 12_000)
    alone = bf.fit("y ~ x + factor(g)", d, noise="independent")
    with pytest.warns(bf.BasisfitWarning, match="fall into 2,400 sets that share no row"):
        nested = bf.fit("y ~ x + factor(s) + factor(g)", d, noise="independent")
    assert_allclose([nested.coef[1], nested.stderr[1]], [alone.coef[1], alone.stderr[1]])
    assert nested.rank == alone.rank == nested.edf and np.isnan(nested.stderr[2:]).mean() > 0.99

    d["z"][d["g"] == 7] = 1.0
    with pytest.warns(bf.BasisfitWarning, match="too few distinct rows in 1 of its levels"):
        sloped = bf.fit("y ~ factor(g) + factor(g):z", d, noise="independent")
    assert_array_equal(np.array(sloped.names)[np.isnan(sloped.stderr)], ["g[7]", "g[7]:z"])

    with pytest.raises(bf.BasisfitError, match=r"the columns of s, factor\(g\) are collinear"):
        bf.fit("y ~ x + s + factor(g)", d)
    with pytest.raises(bf.BasisfitError, match='with loss="huber" the limit is 10,000'):
        bf.fit("y ~ x + random(g)", d, loss="huber")
