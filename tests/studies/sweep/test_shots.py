"""Few-shot curves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk import EverykError
from studies_in_small import assert_same, table

RULES = ["inverse", "cos"]


@pytest.mark.parametrize("tested", [False, True])
def test_each_draw_is_a_sweep_of_its_rows(tested):
    frame = table(40).drop(5).reset_index(drop=True)
    test = table(25, seed=1).drop(5).reset_index(drop=True) if tested else None
    options = {"test": test, "k": [1, 4], "rules": RULES, "class_weight": "balanced"}
    result = everyk.sweep(frame, shots=[1, 3], repeats=2, block=15, **options)
    np.testing.assert_array_equal(result.support, everyk.sweep(frame, **options).support)
    drawn = result.shot_drawn.values
    assert (drawn[:2] <= drawn[2:]).all()
    assert (drawn[0] != drawn[1]).any()
    for rows, (_, own) in zip(drawn, result.groupby("draw"), strict=True):
        assert frame["class"][rows].value_counts().tolist() == [own.shots.item()] * 3
        others = {"test": test if tested else frame[~rows], "k": [1, min(4, rows.sum())]}
        expected, own = everyk.sweep(frame[rows], **options | others), own.squeeze("draw")
        np.testing.assert_array_equal(own.shot_predicted[own.shot_tested], expected.predicted)
        np.testing.assert_allclose(own.shot_support[own.shot_tested], expected.support, atol=1e-7)


def test_no_example_shares_a_group_with_a_drawn_row():
    result = everyk.sweep(table(60), group=np.arange(60) // 3, k=1, shots=2, repeats=3)
    for drawn, tested in zip(result.shot_drawn.values, result.shot_tested.values, strict=True):
        np.testing.assert_array_equal(tested, ~np.isin(result.group, result.group[drawn]))


def test_the_table_holds_the_mean_of_the_draws():
    result = everyk.sweep("uci:iris", k=[1, 5, 9], shots="1,4", repeats=5)
    right = ((result.shot_predicted == result.label) & result.shot_tested).sum("example")
    for row in everyk.tables.shots(result).itertuples():
        own = (right / result.shot_tested.sum("example"))[result.shots == row.shots]
        best = own.sel(k=row.k, rule=row.rule) if row.k in own.k else own.sel(k=5, rule=row.rule)
        assert (row.value, row.spread) == pytest.approx((own.mean("draw").max().item(), best.std(ddof=1).item()))
        assert row.low < row.honest <= row.value < row.high
        assert (row.train_size, row.repeats) == (3 * row.shots, 5)
        assert row.all_rows == everyk.tables.recommend(result).value
    assert everyk.tables.shots(result, k=9, score="f1").k.tolist() == [3, 9]


def test_the_command_and_a_job(command):
    table(40).to_csv("insects.csv", index=False)
    words = ["sweep", "insects.csv", "--k", "1,3", "--shots", "1,20", "--repeats", "2"]
    assert "would need" in command(*words[:5], "1,5", "--dry-run").out
    table(25, seed=1).to_csv("new.csv", index=False)
    printed = command(*words, "--test", "new.csv", "--out", "s.zarr")
    assert "from a few rows of each class" in printed.out
    assert "fewer than 20 training rows" in printed.err
    expected = everyk.sweep("insects.csv", test="new.csv", k=[1, 3], shots=[1, 20], repeats=2)
    assert_same(everyk.open_store("s.zarr"), expected)
    Path("job.toml").write_text('[[study]]\ndata = "insects.csv"\nk = 1\nshots = [1, 2]\nrepeats = 1')
    assert "With one draw" in command("run", "job.toml", "--out", "job").out
    assert pd.read_csv("job/tables/shots.csv").shots.tolist() == [1, 2]
    assert '<section id="shots"' in Path("job/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": "0,1"}, "shots: '0,1' is not understood"),
        ({"shots": None, "repeats": 3}, "repeats only its draws"),
        ({"shots": 30}, "shots=30 leaves no example to test on"),
        ({"repeats": 2000}, "more than 1,000 draws"),
        ({"folds": 2}, "cannot go by folds"),
        ({"time": np.arange(30)}, "cannot go by `time`"),
        ({"target": "a", "task": "regression"}, "this is a regression"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(EverykError, match=message):
        everyk.sweep(table(30), **{"shots": 1} | options)


def test_a_graph_and_a_plain_sweep_have_no_shots():
    with pytest.raises(EverykError, match="A graph does not hold"):
        everyk.sweep(everyk.neighbours(np.eye(4)), [0, 0, 1, 1], shots=1)
    with pytest.raises(EverykError, match="drew no shots"):
        everyk.tables.shots(everyk.sweep(np.eye(4), [0, 0, 1, 1]))
