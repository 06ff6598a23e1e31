"""The tables of bagging and of local-k against direct computations."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import everyk
from everyk import tables
from everyk.tables.registry import all_tables, summary


def trials_of(bagged, row):
    return bagged.sel(k_choice=row.k_choice).isel(trial=bagged["train_size"].values == row.train_size)


def errors(trials):
    return 1 - trials["correct"].where(trials["tested"]).mean("example").mean("trial")


def test_fusion(bagged):
    table = tables.fusion(bagged)
    assert list(table.columns[:6]) == ["dataset", "features", "train_size", "k", "rule", "error"]
    assert len(table) == 2 * 2 * 8
    for row in table.itertuples():
        trials = trials_of(bagged, row)
        vetoed = trials["vetoed"].values[trials["tested"].values].mean()
        expected = (trials["k"][0], errors(trials).sel(rule=row.rule), vetoed, trials["one_class"].mean())
        assert (row.k, row.error, row.vetoed, row.one_class) == pytest.approx([float(each) for each in expected])
        assert row.low < row.error < row.high
    assert set(tables.fusion(bagged, k=3)["train_size"]) == {8}


def test_a_score_of_bagging_is_the_mean_over_its_repeats(bagged):
    for row in tables.fusion(bagged, score="auc").query("rule == 'sum'").itertuples():
        trials, y = trials_of(bagged, row).sel(rule="sum"), bagged["label"].values
        shares = np.where(y == 1, trials["support"], 1 - trials["support"]).round(12)
        direct = [roc_auc_score(y[at], share[at]) for share, at in zip(shares, trials["tested"].values, strict=True)]
        assert row.value == pytest.approx(np.mean(direct))


def test_improvement(bagged):
    table = tables.improvement(bagged)
    assert list(table.columns[4:7]) == ["rule", "improvement", "significance"]
    for row in table.itertuples():
        single, fused = errors(trials_of(bagged, row)).sel(rule=["single", row.rule]).values
        significance = (single * (1 - single) / (297 - row.train_size)) ** 0.5
        assert (row.improvement, row.ratio, row.significance) == pytest.approx(
            (single - fused, 1 - fused / single, significance)
        )


def test_best_rule_keeps_the_level_rules_and_drops_a_clear_loser(bagged):
    table = tables.best_rule(bagged)
    assert list(table.columns[:5]) == ["dataset", "features", "train_size", "k", "rules"]
    for row in table.itertuples():
        error = errors(trials_of(bagged, row)).round(12)
        assert set(row.best.split()) == set(error["rule"].values[error == error.min()]) <= set(row.rules.split())
    level = tables.best_rule(everyk.bag("uci:soybean", sizes=50, rules="sum,mproduct,min"))["rules"].item().split()
    assert {"sum", "mproduct"} <= set(level)
    assert "min" not in level


def test_folds_count_as_one_test_of_all_rows(patients):
    result = everyk.bag(patients, drop="name", folds=4, k=5, rules="sum", replicas=5)
    single = tables.fusion(result).iloc[0]
    wrong = 1 - result["correct"].sel(rule="single").values.sum() / 297
    assert (single["error"], single["repeats"]) == (pytest.approx(wrong), 1)
    assert single["high"] - single["low"] == pytest.approx(
        2 * 1.96 * (5 / 3 * wrong * (1 - wrong) / 297) ** 0.5, rel=0.02
    )


def test_the_published_bagging_figures(bagged):
    best = tables.best_rule(bagged).query("k_choice == 'sqrt'").set_index("train_size")["best"]
    gain = tables.improvement(bagged).query("k_choice == 'sqrt' and rule == 'mproduct' and train_size == 8").iloc[0]
    loser = next(rule for rule in ("min", "max", "single") if rule not in best[60].split())
    cells = [
        {"train_size": 8, "best_rules": best[8]},
        {"train_size": 60, "best_rules": loser},
        {"train_size": 99, "best_rules": "sum"},
        {"train_size": 8, "improvement": gain["improvement"] + 1e-4, "significance": gain["significance"]},
    ]
    table = tables.published(bagged.assign_attrs(published=json.dumps(cells)))
    assert table["measure"].tolist() == ["best_rules", "best_rules", "improvement", "significance"]
    assert table["agrees"][:3].tolist() == [True, False, True]
    assert table["difference"][2:].tolist() == pytest.approx([-1e-4, 0])
    assert "in 1 of 2 cells" in all_tables()["published"].text(table)


def test_local_k(predicted_k):
    table = tables.local_k(predicted_k)
    assert list(table.columns[:4]) == ["dataset", "protocol", "predictor", "accuracy"]
    fixed, oracle, nearest = predicted_k["correct"].values[0].T.astype(int)
    row, gain = table.iloc[2], nearest - fixed
    assert row["accuracy"] == pytest.approx(nearest.mean())
    assert row["gap_closed"] == pytest.approx(gain.sum() / (oracle - fixed).sum())
    assert row["high"] == pytest.approx(gain.mean() + 1.959964 * gain.std() * (5 / 3 / 297) ** 0.5)


def test_the_summary_says_when_every_row_or_no_row_has_a_good_k(predicted_k):
    result = everyk.local_k(np.r_[0:20, 100:120][:, None], np.repeat([0, 1], 20), k="1,3", predictors="fixed", folds=2)
    assert "Every row has a good k" in summary(result)
    assert "No row has a good k" in summary(result.assign(predicted=1 - result["predicted"]))
    assert "has a good k" not in summary(predicted_k)
