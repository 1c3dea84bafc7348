"""suggest takes the simplest model that predicts as well as any, and says what it assumed."""

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from basisfit.cli import main
from basisfit.fitting.suggest.columns import sorted_out
from basisfit.io import open_table


def table(curve, rows=150, inputs="abc", seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.uniform(-1, 1, rows) for name in inputs})
    return frame.assign(y=curve(frame) + rng.normal(0, 0.1, rows))


@pytest.mark.parametrize(("rows", "inputs"), [(40, "a"), (30, "ab"), (120, "abcd")])
def test_noise_gets_the_flat_model(rows, inputs):
    assert bf.suggest(table(lambda t: 0, rows, inputs), "y").best.formula == "y ~ 1"


def test_a_plane_gets_the_linear_model_on_every_row():
    stages, frame = set(), table(lambda t: t.a + 2 * t.b - t.c)
    ranking = bf.suggest(frame, progress=lambda stage, done, total: stages.add(stage))
    assert (ranking.best.formula, ranking.best.n) == ("y ~ a + b + c", 150)
    assert ranking["loo"][0] == pytest.approx(0.1, rel=0.3)
    assert "Took the last column, y, for the response; y= names another." in ranking.notes
    assert "Trying models" in stages
    assert not any("pairs" in name for name in ranking.fits)


def test_inputs_that_act_together_are_found():
    def curve(t):
        return np.sin(3 * t.a) * t.b + t.c

    frame, new = table(curve, 180), table(curve, seed=1).clip(-0.9, 0.9)
    ranking = bf.suggest(frame[list("abc")].to_numpy(), frame.y)
    assert np.std(ranking.best.predict(new[list("abc")].to_numpy()) - curve(new)) < 0.07
    assert any(":" in fit.formula for name, fit in ranking.fits.items() if name.endswith("pairs"))


def test_columns_that_only_name_the_rows_are_left_out():
    frame = table(lambda t: t.a, 60, "a").sort_values("y")
    frame = frame.assign(n=np.arange(1, 61), order_id=np.arange(60) * 37 + 1000, unit=2.0)
    ranking = bf.suggest(frame, "y")
    assert ranking.best.formula == "y ~ a"
    assert ranking.notes[:3] == (
        "Left out n, which numbers the rows.",
        "Left out order_id, which looks like an identifier.",
        "Left out unit, which never varies.",
    )


def test_a_sorted_table_is_judged_by_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("basisfit.fitting.suggest.columns.JUDGED_ROWS", 500)
    monkeypatch.setattr("basisfit.io.sources.textfile.BLOCK_BYTES", 1 << 18)
    row = np.arange(30_000)
    columns = {
        "falling": 29_998.5 - row,
        "level": row // 2_500 / 2,
        "late": np.where(row < 9_000, np.nan, np.sin(row)),
        "rare": np.where(row == 20_001, "b", "a"),
        "n": row + 1,
        "unit": 2.0,
    }
    (frame := pd.DataFrame(columns)).to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, tmp_path / "rows.csv"):
        found = sorted_out(open_table(data), list(columns))
        falling, level, late, rare = found.inputs
        assert not falling.positive and level.distinct == 12 and late.curved and rare.distinct == 2
        assert (found.unused, found.rows) == ({"n": "numbers the rows", "unit": "never varies"}, 30_000)


def test_an_input_that_gives_the_response_away_is_named():
    frame = table(lambda t: t.a, 30, "a")
    with pytest.warns(bf.BasisfitWarning, match="copy alone gives y away"):
        bf.suggest(frame.assign(copy=3 * frame.y + 1), "y")


def test_two_labels_are_binomial():
    frame = table(lambda t: t.a / 8, 100, "a")
    best = bf.suggest(frame.assign(y=np.where(frame.y > 0, "yes", "no"))).best
    assert best.family == "binomial"
    assert np.diff(best.predict([-0.8, 0.8])) > 0.3


def test_more_inputs_than_rows_and_a_level_that_is_seen_once():
    frame = table(lambda t: 0, 24, [f"v{j}" for j in range(30)]).assign(g=["rare"] + ["p", "q"] * 11 + ["p"])
    assert bf.suggest(frame, "y").best.formula == "y ~ 1"


def test_the_command_says_which_column_it_explains(tmp_path, capsys):
    table(lambda t: t.a, 12, "a").to_csv(tmp_path / "t.csv", index=False)
    for extra, equation in [([], "y ="), (["--response", "a"], "a =")]:
        try:
            main(["fit", str(tmp_path / "t.csv"), *extra])
        except SystemExit as stop:
            assert not stop.code
        out, err = capsys.readouterr()
        assert equation in out
        assert ("--response names another" in err) == (not extra)
