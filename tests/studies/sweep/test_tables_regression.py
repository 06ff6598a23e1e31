"""A regression's scores, advice, comparison and audit."""

import numpy as np
import pytest
from sklearn import metrics

import everyk
from everyk import EverykError, tables
from everyk.scoring.scores import SCORES, Block
from everyk.scoring.wording import format_number
from scoring.simulation import ERRORS, of_sweeps, waves

X, Y = waves(np.random.default_rng(0), 300)


@pytest.fixture(scope="module")
def swept():
    return everyk.sweep(X, Y, k="1-40:3")


@pytest.mark.parametrize("score", ERRORS)
def test_scores_and_influences_agree_with_scikit_learn(swept, score):
    for row in tables.error(swept, score=score, k="1,7").itertuples():
        estimate = swept.estimate.sel(k=row.k, rule=row.rule).values
        assert row.value == getattr(row, score) == pytest.approx(ERRORS[score](Y, estimate), rel=1e-12)
        assert row.low < row.value < row.high
    block = Block(np.arange(300), Y, estimate[:, None])
    value, influence = SCORES[score].compute([block], 0, None)
    for at in range(0, 300, 37):
        nudged = ERRORS[score](Y, estimate, sample_weight=1 + 1e-5 * (np.arange(300) == at))
        assert influence(block)[at, 0] == pytest.approx((nudged - value[0]) / 1e-5, abs=1e-7)


@pytest.mark.parametrize("score", ERRORS)
def test_the_recommendation_knows_which_way_is_better(swept, score):
    sign, best = 1 if score == "r2" else -1, tables.recommend(swept, score)
    assert sign * best.value == (sign * tables.error(swept)[score]).max()
    assert sign * best.baseline < sign * best.honest < sign * best.value
    assert best.low < min(best.honest, best.value) < max(best.honest, best.value) < best.high
    assert best.baseline == pytest.approx(ERRORS[score](Y, np.full(300, np.median(Y) if score == "mae" else Y.mean())))
    assert not best.as_good_k.startswith("1,")


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**300])
def test_the_units_of_the_target_change_no_choice(swept, factor):
    plain, scaled = (
        tables.recommend(swept),
        tables.recommend(everyk.sweep(X, Y * factor, k="1-40:3", task="regression")),
    )
    assert (scaled.k, scaled.rule, scaled.as_good_k) == (plain.k, plain.rule, plain.as_good_k)
    assert (scaled.honest / factor, scaled.high / factor) == pytest.approx((plain.honest, plain.high))


def test_the_baseline_of_a_test_set_is_the_training_mean():
    best = tables.recommend(everyk.sweep(X, Y, test=(X[:50], Y[:50] + 3), k=5, copies="vote"))
    assert best.baseline == pytest.approx(metrics.root_mean_squared_error(Y[:50] + 3, np.full(50, Y.mean())))


def test_equal_targets_have_no_r2():
    result = everyk.sweep(X, np.full(300, 0.1), task="regression", k=3)
    assert tables.error(result)[["rmse", "low", "high", "r2"]].fillna(-1).values.tolist() == [[0, 0, 0, -1]] * 2
    with pytest.raises(EverykError, match="all equal"):
        tables.recommend(result, "r2")


def test_intervals_hold_the_truth():
    assert of_sweeps(20, "few-waves", fresh=1000).filter(like="k=").mean(axis=None) >= 93


@pytest.mark.parametrize("score", ERRORS)
def test_a_comparison_puts_the_smaller_error_first(swept, score):
    blind = everyk.sweep(X[:, 2:], Y, k="1-40:3", name="blind")
    first, second = everyk.compare(blind, swept, score=score).itertuples()
    assert (first.dataset, second.dataset) == ("data", "blind")
    assert second.difference == pytest.approx(second.value - first.value)
    assert second.low * second.high > 0
    assert second.wins < second.losses == 300 - second.wins


def test_only_the_same_targets_pair(swept):
    with pytest.raises(EverykError, match="targets differ"):
        everyk.compare(swept, everyk.sweep(X, Y + 1, k=1))
    with pytest.raises(EverykError, match="cannot be compared"):
        everyk.compare(swept, everyk.sweep(X, Y > 0, k=1))


def test_the_audit_finds_wrong_targets_and_spares_their_neighbours():
    y, wrong = Y.copy(), [7, 100, 250]
    y[wrong] += [8, -8, 1000]
    result = everyk.sweep(np.vstack([X, X[:1]]), [*y, y[0] + 0.1], k="1-15", id=[f"r{row}" for row in range(301)])
    audit = everyk.audit(result)
    assert sorted(audit.example[:3]) == wrong == sorted(audit.example[audit.score > 4])
    assert (audit.id[0], audit.target[0]) == ("r250", y[250])
    assert audit.suggested[0] == pytest.approx(Y[250], abs=1.5)
    assert sorted(audit.example[audit.conflict]) == [0, 300]
    assert tables.conflicts(result).twin_target.tolist() == [y[0] + 0.1, y[0]]


def test_numbers_keep_four_digits():
    values = (0, 0.00012345, 9.99996, 12.345678, 123456.7, -2.5e-9, 3e15)
    assert list(map(format_number, values)) == [
        "0.000",
        "0.0001234",
        "10.00",
        "12.35",
        "123,457",
        "-2.500e-09",
        "3.000e+15",
    ]
