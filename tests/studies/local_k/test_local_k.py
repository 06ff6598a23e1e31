"""The study of predicting k: its protocols, its baselines and its meta-features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import everyk
import reference
from everyk.options.choices import PREDICTORS, PROTOCOLS
from everyk.studies.local_k import predictors, steps, tasks
from search.brute import distances
from slow_cases import slow_except
from spying import spy
from studies.awkward import CLASS_RULES, assert_same, cases, one_of, seeded, votings

FITTED = [name for name in PREDICTORS if name not in ("oracle", "genetic")]


def noisy(n=90):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"u": rng.random(n), "v": rng.random(n), "colour": rng.choice(list("rgb"), n)})
    y = ((X.u > 0.5) ^ (rng.random(n) < 0.3)).to_numpy(int)
    return X.mask(rng.random(X.shape) < 0.05), y


@pytest.fixture
def fixed_folds(monkeypatch):
    monkeypatch.setattr(steps, "folds_of", lambda rows, folds, *_: np.arange(len(rows), dtype=np.int32) % folds)


def test_local_finds_the_effect_in_patchwork():
    accuracy = everyk.local_k("synthetic:patchwork", predictors=["local"]).correct.mean(["repeat", "example"])
    assert accuracy.sel(predictor="local") >= accuracy.sel(predictor="fixed") + 0.02


def choices_for_a_fold(protocol, flipped):
    X, y = noisy()
    held_out = np.arange(len(y)) % 3 == 0
    result = everyk.local_k(X, y ^ (held_out & flipped), folds=3, k="1-15:2", protocol=protocol, predictors=FITTED)
    return result.chosen_k.sel(predictor=FITTED).values[0, held_out]


@pytest.mark.usefixtures("fixed_folds")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_held_out_labels_reach_the_chosen_k_under_lookup_only(protocol):
    changed = choices_for_a_fold(protocol, False) != choices_for_a_fold(protocol, True)
    assert changed.any() == (protocol == "lookup")


def predictions(problem, settings, ks, rule, folds=None):
    """By example, the predicted class at each k."""
    return {
        example: np.array(
            [min(reference.vote(ranked, problem.labels, training, k, rule, settings).allowed) for k in ks]
        )
        for example, training, ranked in reference.searches(problem, settings, folds)
    }


@pytest.mark.parametrize("protocol", PROTOCOLS)
@seeded(20)
@given(st.booleans().flatmap(lambda grouped: cases(grouped=grouped, rows=(18, 22))), votings(), one_of(CLASS_RULES))
def test_fixed_and_oracle_agree_with_the_reference(protocol, case, voting, rule):
    assume(voting["vote_ties"] != "random")
    ks = np.array([1, 2, 4])
    result = case.run(everyk.local_k, **voting, rule=rule, k=ks, folds=3, protocol=protocol, predictors=["fixed"])
    problem, settings = case.problem(), case.settings(voting)
    fold = dict(zip(result.example.values, result.fold.values[0], strict=True))
    answers = predictions(problem, settings, ks, rule, fold if protocol == "nested" else None)
    for number in range(3):
        labels = [None if fold.get(row) == number else label for row, label in enumerate(problem.labels)]
        training = replace(problem, labels=labels)
        learned = predictions(training, settings, ks, rule) if protocol == "nested" else answers
        best = sum(learned[row] == labels[row] for row in training.labelled).argmax()
        rows = [row for row in fold if fold[row] == number]
        got, by_k = result.sel(repeat=0, example=rows), np.array([answers[row] for row in rows])
        good, fixed, oracle = by_k == got.label.values[:, None], got.sel(predictor="fixed"), got.sel(predictor="oracle")
        assert (fixed.chosen_k == ks[best]).all()
        np.testing.assert_array_equal(fixed.predicted, by_k[:, best])
        np.testing.assert_array_equal(fixed.correct, good[:, best])
        np.testing.assert_array_equal(oracle.correct, good.any(axis=1))
        np.testing.assert_array_equal(oracle.chosen_k, ks[good.argmax(axis=1)] * good.any(axis=1))


def test_classes_smaller_than_the_folds_run_and_say_so():
    X, y = noisy(40)
    y[:2] = 2, 3
    result = everyk.local_k(X, y, folds=3)
    assert "fewer rows than the 3 folds: 2" in result.attrs["notes"]
    assert not result.correct[0, :2].any()


@pytest.mark.parametrize("good", [True, False])
def test_every_row_or_no_row_may_have_a_good_k(good):
    y = np.arange(30) % 2
    # Without a lead of its class among all voters, `threshold` decides nothing.
    X, options = (y * 100.0 + np.arange(30), {}) if good else (np.zeros(30), {"rule": "threshold", "threshold": 0.9})
    result = everyk.local_k(X[:, None], y, k=[1, 3], folds=3, **options).drop_sel(
        predictor=[] if good else ["per-class"]
    )
    assert (result.correct == good).all()
    assert (result.chosen_k.drop_sel(predictor="oracle") == 1).all()
    assert (result.chosen_k.sel(predictor="oracle") == good).all()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("sample", slow_except([None, 25], 25))
def test_blocks_and_workers_change_nothing(monkeypatch, protocol, sample):
    if sample:
        monkeypatch.setattr(tasks, "SAMPLE", sample)
    options = {"folds": 2, "k": "1-9:2", "protocol": protocol}
    assert_same(
        everyk.local_k(*noisy(), **options, workers=1), everyk.local_k(*noisy(), **options, block=23, workers=2)
    )


def test_each_repeat_has_its_own_stratified_folds():
    X, y = noisy()
    folds = everyk.local_k(X, y, folds=4, repeats=2, predictors=["fixed"]).fold.values
    assert (folds[0] != folds[1]).any()
    assert all(np.ptp(pd.crosstab(y, fold).to_numpy(), axis=1).max() <= 1 for fold in folds)


@pytest.mark.usefixtures("fixed_folds")
@pytest.mark.parametrize("grouped", [False, True])
def test_the_nearest_enemy_is_found_however_far_down_it_lies(monkeypatch, grouped):
    trainings = spy(monkeypatch, predictors, "fit", lambda name, training: training)
    rng, n = np.random.default_rng(0), 6 * predictors.DEPTH + 1
    X = rng.random((n, 2))
    y = np.digitize(X[:, 0], [0.8, 0.9])
    group = np.arange(n) % 40 if grouped else np.arange(n)
    everyk.local_k(X, y, folds=2, k=[1], predictors=["fixed"], **({"group": group} if grouped else {}))
    assert len(trainings) == 2
    for training in trainings:
        rows = np.arange(n)[int(len(training.label) == n // 2) :: 2]
        apart = np.where(group[rows, None] == group[rows], np.inf, distances(X[rows], X[rows]))
        enemy = np.where(y[rows] != y[rows][apart.argmin(axis=1), None], apart, np.inf).min(axis=1)
        np.testing.assert_array_equal(training.rows.enemy, enemy)
        assert (enemy > training.rows.distance[:, -1]).any()
