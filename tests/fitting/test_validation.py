"""Holding rows out of a comparison, with the choices that they would have informed."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import basisfit as bf
from basisfit.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:predicting beyond")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, w = rng.uniform(0, 3, 40), rng.uniform(0.5, 2, 40)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(40), "D")
    return pd.DataFrame({"x": x, "w": w, "day": days, "y": x**2 + rng.normal(0, 0.1, 40)})


@pytest.mark.filterwarnings("ignore:.*could be noise")
@pytest.mark.parametrize(("model", "inputs"), [("kernel(.)", 8), ('fourier(x, 1, period="auto")', 1)])
def test_a_search_does_not_win_on_noise(model, inputs):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(8):
        ranking = bf.compare([model, "1"], rng.uniform(0, 99, (60, inputs)), rng.normal(size=60))
        errors = dict(zip(ranking["model"], ranking["loo"], strict=True))
        ratios.append(errors[model] / errors["1"])
    assert np.sum(np.less(ratios, 0.999)) <= 2
    assert np.mean(ratios) > 0.999


def test_selection_is_repeated_in_each_fold():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    y += x[:, 0]
    left_out = [(np.delete(x, i, 0), np.delete(y, i), x[[i]], y[[i]]) for i in range(20)]
    errors = [bf.fit(".", a, b, select="forward").residuals(c, d) for a, b, c, d in left_out]
    (found,) = bf.compare(["."], x, y, select="forward", cv=20)["loo"]
    assert found == pytest.approx(np.mean(np.square(errors)) ** 0.5)
    assert "each of 5 folds" in str(bf.compare(["."], x, y, select="forward"))


def test_a_flat_kernel_ties_with_the_constant_and_comes_after_it():
    x, y = np.hsplit(np.random.default_rng(1).normal(size=(100, 6)), [5])
    assert bf.compare(["kernel(.)", "1"], x, y[:, 0])["model"] == ["1", "kernel(.)"]


def test_a_fold_for_each_row_repeats_every_choice(frame):
    few = frame[:15]
    errors = [bf.fit("y ~ spline(x)", few.drop(i), weights="w").residuals(few.loc[[i]])[0] for i in few.index]
    ranking = bf.compare(["y ~ spline(x)"], few, cv=15, weights="w")
    assert ranking["loo"] == pytest.approx([np.average(np.square(errors), weights=few.w) ** 0.5])
    assert "each of 15 folds" in str(ranking)


@pytest.mark.parametrize("dated", [False, True])
def test_forward_predicts_each_late_tenth_from_all_before_it(frame, dated):
    ranking = bf.compare(["y ~ x", "y ~ day" if dated else "y ~ 1"], frame, cv="forward")
    ordered = frame.sort_values("day") if dated else frame
    errors = [bf.fit("y ~ x", ordered[:end]).residuals(ordered[end : end + 4]) for end in range(20, 40, 4)]
    assert ranking["loo"][0] == pytest.approx(np.mean(np.square(errors)) ** 0.5)
    assert ("along day" in str(ranking)) == dated


@pytest.mark.parametrize("cv", [3, "forward"])
def test_a_stream_gives_the_folds_of_memory(tmp_path, cv):
    x, noise = np.random.default_rng(0).normal(size=(2, 140_000))
    table = pd.DataFrame({"x": np.where(x > 3, np.nan, x), "y": x**2 + noise})
    for part, rows in enumerate([table[:50_000], table[50_000:]]):
        rows.to_parquet(tmp_path / f"{part}.parquet", index=False)
    streamed, held = (
        bf.compare(["y ~ 1", "y ~ poly(x, 2)"], each, cv=cv)["loo"] for each in (tmp_path, table)
    )
    assert streamed == pytest.approx(held, rel=1e-4)
    assert held[0] == pytest.approx(1, abs=0.01)


def test_a_level_that_a_fold_lacks_counts_as_the_commonest(frame):
    frame["g"] = ["rare", *"pq" * 19, "p"]
    assert bf.compare(["y ~ poly(x, 2) + g"], frame, cv=4)["loo"][0] < 0.15


def test_the_command_takes_folds(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "a.csv", index=False)
    for cv in (4, "forward"):
        with pytest.raises(SystemExit):
            main(["compare", str(tmp_path / "a.csv"), "y ~ x", "--cv", str(cv), "--json"])
        (row,) = json.loads(capsys.readouterr().out)["models"]
        assert row["loo"] == pytest.approx(bf.compare(["y ~ x"], frame, cv=cv)["loo"][0])


def test_whole_clusters_are_left_out():
    rng = np.random.default_rng(0)
    subject = np.arange(8).repeat(10)
    x = rng.uniform(size=8)[subject] + rng.normal(0, 0.003, 80)
    table = pd.DataFrame(
        {"id": subject, "x": x, "y": x + rng.normal(size=8)[subject] + rng.normal(0, 0.1, 80)}
    )
    models = ["y ~ x", "y ~ poly(x, 6)"]
    assert bf.compare(models, table, noise="independent")["model"] == models[::-1]
    ranking = bf.compare(models, table, noise="cluster(id)")
    apart = [(table[subject != each], table[subject == each]) for each in range(8)]
    errors = [bf.fit("y ~ x", rest, noise="independent").residuals(own) for rest, own in apart]
    assert ranking["model"] == models
    assert ranking["loo"][0] == pytest.approx(np.mean(np.square(errors)) ** 0.5)
    assert "4 folds of whole clusters of id" in str(bf.compare(models, table, noise="cluster(id)", cv=4))


def test_the_future_is_left_out_of_a_drifting_series_and_only_of_that():
    rng, t = np.random.default_rng(0), np.arange(400.0)
    models = ["y ~ t", "y ~ poly(t, 15)", "y ~ 1"]
    drifting = {"t": t, "y": 0.05 * t + lfilter([1], [1, -0.9], rng.normal(size=400))}
    ranking = bf.compare(models, drifting)
    assert ranking["model"][0] == "y ~ t"
    assert "tenths along t" in str(ranking)
    ranking = bf.compare(models, {"t": t, "y": np.sin(t / 30) + rng.normal(0, 0.2, 400)})
    assert ranking["model"][0] == "y ~ poly(t, 15)"
    assert "tenths" not in str(ranking)
