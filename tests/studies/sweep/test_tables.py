"""Each table of a sweep against a direct computation."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import everyk
from everyk import EverykError, tables
from everyk.options.studies import k_list
from everyk.scoring import scores
from everyk.scoring.scores import SCORES, Block
from everyk.scoring.wording import format_k_list
from everyk.tables.registry import all_tables

PEERS = {
    "accuracy": lambda y, predicted, share, **how: metrics.accuracy_score(y, predicted, **how),
    "balanced": lambda y, predicted, share, **how: metrics.recall_score(
        y, predicted, labels=[0, 1], average="macro", **how
    ),
    "f1": lambda y, predicted, share, **how: metrics.f1_score(y, predicted, labels=[0], average="macro", **how),
    "macro-f1": lambda y, predicted, share, **how: metrics.f1_score(
        y, predicted, labels=[0, 1], average="macro", **how
    ),
    "brier": lambda y, predicted, share, **how: metrics.brier_score_loss(y == 0, share, **how),
    "log-loss": lambda y, predicted, share, **how: metrics.log_loss(y == 0, share, **how),
    "auc": lambda y, predicted, share, **how: metrics.roc_auc_score(y == 0, share, **how),
    "ap": lambda y, predicted, share, **how: metrics.average_precision_score(y == 0, share, **how),
}
OF_TWO_CLASSES = [name for name, score in SCORES.items() if score.target == "classes" and name != "top5"]


def verdicts(result, k, rule):
    """The labels, the predictions, and the share of the vote for class 0."""
    one, y = result.sel(k=k, rule=rule), result["label"].values
    return y, one["predicted"].values, np.where(y == 0, one["support"], 1 - one["support"]).round(12)


def test_accuracy_has_a_widened_interval_and_the_undecided_share(swept):
    table = tables.accuracy(swept)
    assert list(table.columns[:4]) == ["dataset", "rule", "k", "accuracy"]
    assert len(table) == 30
    for row in table.itertuples():
        one = swept.sel(k=row.k, rule=row.rule)
        wilson = stats.binomtest(int(one["correct"].sum()), 297).proportion_ci(method="wilson")
        expected = (one["correct"].values.mean(), (one["predicted"].values < 0).mean())
        assert (row.accuracy, row.undecided) == pytest.approx(expected)
        assert 1 < (row.high - row.low) / (wilson.high - wilson.low) < (5 / 3) ** 0.5
    assert table["undecided"].max() > 0


def test_a_test_set_has_wilsons_interval_itself():
    X, y = everyk.load("uci:glass")
    row = tables.accuracy(everyk.sweep(X[::2], y[::2], test=(X[1::2], y[1::2]), k=3, copies="vote")).iloc[0]
    wilson = stats.binomtest(round(107 * row["accuracy"]), 107).proportion_ci(method="wilson")
    assert (row["low"], row["high"]) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("score", OF_TWO_CLASSES)
def test_scores_agree_with_scikit_learn(swept, score):
    table = tables.accuracy(swept, score=score, k="1,2,8,15")
    assert table["accuracy"].equals(tables.accuracy(swept, k="1,2,8,15")["accuracy"])
    for row in table.itertuples():
        assert row.value == pytest.approx(PEERS[score](*verdicts(swept, row.k, row.rule)))
        assert row.value_low < row.value < row.value_high


@pytest.mark.parametrize("score", OF_TWO_CLASSES)
def test_an_influence_is_the_derivative_by_the_examples_weight(swept, score):
    y, predicted, share = verdicts(swept, 6, "majority")
    block = Block(np.arange(len(y)), y, swept[SCORES[score].variable].sel(k=[6], rule="majority").values)
    value, influence = SCORES[score].compute([block], 2, 0)
    for at in range(0, len(y), 23):
        nudged = PEERS[score](y, predicted, share, sample_weight=1 + 1e-5 * (np.arange(len(y)) == at))
        assert influence(block)[at, 0] == pytest.approx((nudged - value[0]) / 1e-5, abs=1e-7)


def test_many_classes_and_another_positive_class(glass, swept):
    y, predicted, _ = verdicts(glass, 5, "majority")
    for score, peer in (("f1", metrics.f1_score), ("balanced", metrics.recall_score)):
        ours = tables.accuracy(glass, k=5, score=score)["value"][0]
        assert ours == pytest.approx(peer(y, predicted, labels=range(6), average="macro"))
    y, _, share = verdicts(swept, 5, "majority")
    ours = tables.accuracy(swept, k=5, score="ap", positive="well")["value"][0]
    assert ours == pytest.approx(metrics.average_precision_score(y, 1 - share))


@pytest.mark.parametrize("score", ["auc", "ap"])
def test_a_ranking_with_few_thresholds_stays_close(monkeypatch, score):
    rng = np.random.default_rng(0)
    y, support = rng.integers(0, 2, 40_000), rng.beta(3, 2, (40_000, 1))
    blocks = [Block(at, y[at], support[at]) for at in np.array_split(np.arange(len(y)), 7)]
    exact = PEERS[score](y, None, np.where(y == 0, support[:, 0], 1 - support[:, 0]))
    monkeypatch.setattr(scores, "MAX_THRESHOLDS", 1)
    assert 0 < abs(SCORES[score].compute(blocks, 2, 0)[0].item() - exact) < 1e-3


def test_average_and_bound(glass):
    average, bound = tables.average(glass), tables.bound(glass)
    assert list(average.columns[:4]) == ["dataset", "rule", "k_max", "accuracy"]
    assert list(bound.columns[:4]) == ["dataset", "rule", "k_max", "unclassifiable"]
    assert bound["k_max"].tolist() == average["k_max"].tolist() == [11, 31, 51] * 2
    for mean, never in zip(average.itertuples(), bound.itertuples(), strict=True):
        right = glass["correct"].sel(rule=mean.rule).values[:, : mean.k_max]
        assert (mean.accuracy, never.unclassifiable) == pytest.approx((right[:, ::2].mean(), 1 - right.any(1).mean()))
    assert tables.bound(glass, k="12-40")["k_max"].tolist() == [31, 40] * 2


def test_the_shuffled_bound_is_that_of_sweeps_of_shuffled_labels(swept, patients):
    table = tables.bound(swept).query("k_max == 15")
    assert table["revoted"].tolist() == pytest.approx(table["unclassifiable"].tolist())
    known, rng = patients.dropna(), np.random.default_rng(1)
    options = {"k": "1-15", "vote_ties": "abstain", "ties": "order"}
    runs = [
        everyk.sweep(known[["a", "b", "c"]], rng.permutation(known["class"].to_numpy(copy=True)), **options)
        for _ in range(10)
    ]
    direct = np.mean([1 - run["correct"].any("k").mean("example") for run in runs], axis=0)
    assert table["shuffled"].tolist() == pytest.approx(direct, abs=0.02)


def test_common_k_follows_row_numbers_and_counts_past_64(patients):
    result = everyk.sweep(patients, drop="name", k="1-70")
    table = tables.common_k(result)
    assert list(table.columns[:4]) == ["dataset", "rule", "at_least", "share"]
    right = result["correct"]
    common = (right.values & right.sel(example=result["neighbour"].values[:, 0]).values).sum(axis=1)
    expected = [(common[:, rule] >= count).mean() for rule in (0, 1) for count in (1, 3, 5, 7, 9, 11, 31, 51)]
    assert table["share"].tolist() == pytest.approx(expected)


def test_the_bayes_bracket_holds_the_bayes_error_of_two_gaussians():
    rng = np.random.default_rng(0)
    for apart in (0.5, 2, 4):
        y = rng.integers(0, 2, 1500)
        result = everyk.sweep(rng.normal(size=(1500, 2)) + np.c_[apart * y, 0 * y], y, k=[1, 3], rules="majority")
        row = tables.bayes(result.sel(k=[3])).iloc[0]
        assert row["nearest_error"] == pytest.approx(1 - result["correct"].sel(k=1).values.mean())
        assert 2 * row["plain_low"] * (1 - row["plain_low"]) == pytest.approx(row["nearest_error"])
        assert row["low"] < min(row["plain_low"], stats.norm.cdf(-apart / 2))
        assert row["high"] > stats.norm.cdf(-apart / 2)


def test_recall_and_confusion_are_those_of_the_recommended_k(glass):
    best = tables.recommend(glass, "balanced")
    y, predicted, _ = verdicts(glass, best.k, best.rule)
    recall, names = tables.recall(glass, score="balanced"), glass["class_name"].values
    precisions, recalls, _, sizes = metrics.precision_recall_fscore_support(y, predicted, zero_division=np.nan)
    np.testing.assert_allclose(recall[["precision", "recall", "examples"]].T, [precisions, recalls, sizes])
    assert (best.worst_class, best.worst_recall) == (names[recalls.argmin()], recalls.min())
    cells = tables.confusion(glass, score="balanced").pivot(index="label", columns="predicted", values="count")
    np.testing.assert_array_equal(cells.reindex(columns=names).fillna(0), metrics.confusion_matrix(y, predicted))


def test_confusion_counts_the_undecided(swept):
    table = tables.confusion(swept.sel(k=2, rule="majority"))
    assert table["count"][table["predicted"].isna()].sum() == (swept["predicted"].sel(k=2, rule="majority") < 0).sum()
    assert "(undecided)" in all_tables()["confusion"].text(table)


def test_the_recommendation_against_direct_paired_tests(glass):
    best, right = tables.recommend(glass), glass["correct"].astype(int)
    assert best.value == right.mean("example").max() == right.sel(k=best.k, rule=best.rule).mean()
    behind = right.sel(k=best.k, rule=best.rule) - right.sel(rule=best.rule)
    level = behind.mean("example") <= 1.959964 * behind.std("example") * (5 / 3 / 214) ** 0.5
    assert k_list(best.as_good_k) == tuple(glass["k"].values[level])
    assert best.low < best.honest < best.value < best.high


def test_of_equals_the_smallest_k_and_the_first_rule_win():
    best = tables.recommend(everyk.sweep(np.r_[0:10, 100:110][:, None], np.repeat([0, 1], 10), k="2-5"))
    assert (best.k, best.rule, best.honest, best.as_good_k) == (2, "majority", pytest.approx(1), "2-5")


@pytest.mark.parametrize("score", OF_TWO_CLASSES)
def test_the_baseline_is_the_score_of_the_best_constant_answer(swept, score):
    y, best = swept["label"].values, min if score in ("brier", "log-loss") else max
    scores = [PEERS[score](y, 0 * y + answer, 0 * y + np.mean(y == 0)) for answer in (0, 1)]
    assert tables.recommend(swept, score).baseline == pytest.approx(best(scores))


def test_a_group_counts_as_one_observation():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 2)), rng.integers(0, 2, 150)
    alone = tables.accuracy(everyk.sweep(X, y, k=1))
    copied = tables.accuracy(everyk.sweep(X.repeat(4, axis=0), y.repeat(4), group=np.arange(600) // 4, k=1))
    np.testing.assert_allclose(copied[["accuracy", "low", "high"]], alone[["accuracy", "low", "high"]], atol=0.002)


def test_k_lists_round_trip():
    rng = np.random.default_rng(0)
    for k in (tuple(np.flatnonzero(rng.random(40) < share) + 1) for share in np.linspace(0.2, 1, 30)):
        assert k_list(format_k_list(k)) == k
    assert format_k_list([1, 3, 5, 7, 8, 9, 10, 20]) == "1-7:2,8-10,20"


def test_published_cells_are_cut_off_not_rounded():
    result = everyk.sweep("uci:glass", k="1-11:2", ties="order", vote_ties="abstain")
    cells = [{"dataset": "glass", "k": k, "accuracy_percent": share} for k, share in ((5, 64.01), (9, 58.88), (13, 1))]
    table = tables.published(result.assign_attrs(published=json.dumps(cells)))
    assert table["agrees"].tolist() == [True, False]
    assert table["difference"].tolist() == pytest.approx([137 / 214 - 0.6401, 126 / 214 - 0.5888])
    assert "1 of 2 cells equal to the printed digit, 2 within 1 point" in all_tables()["published"].text(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: tables.fusion(result), "needs the result of bag"),
        (lambda result: tables.accuracy([]), "no results"),
        (lambda result: tables.accuracy("glass.zarr"), "not an everyk result"),
        (lambda result: tables.accuracy(result, k=99), "none of those values of k"),
        (lambda result: tables.accuracy(result, k="x"), "not a k"),
        (lambda result: tables.average(result, k=2), "odd k"),
        (lambda result: tables.accuracy(result, score="ap"), "needs two classes"),
        (lambda result: tables.accuracy(result, score="balance"), "Did you mean 'balanced'"),
        (lambda result: tables.accuracy(result, positive="headlamp"), "Did you mean 'headlamps'"),
        (lambda result: tables.accuracy(result.drop_vars("predicted")), "lacks the variable"),
        (lambda result: tables.common_k(result.assign_attrs(evaluation="folds")), "needs leave-one-out"),
        (lambda result: tables.common_k(result.isel(example=slice(50))), "Pass all examples"),
        (lambda result: tables.published(result), "no published figures"),
    ],
)
def test_refusals(glass, call, message):
    with pytest.raises(EverykError, match=message):
        call(glass)
