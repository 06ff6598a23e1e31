"""Row weights in the estimators, `predict` and `explain`, against rows that are really repeated."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import everyk
from everyk import EveryKClassifier, EverykError, EveryKRegressor

RNG = np.random.default_rng(0)
X, NEW = (RNG.integers(4, size=(n, 2)) ** 2.0 for n in (60, 15))
Y, WEIGHT = RNG.integers(3, size=60), RNG.integers(5, size=60)
ROW = np.arange(len(Y)).repeat(WEIGHT)
NEW[0, 0] = NEW[1] = np.nan


@pytest.mark.parametrize(
    "options",
    [
        {"k": 7, "rules": "triangular", "scale": "standard", "class_weight": "balanced"},
        {"k": 4, "rules": "rank", "ties": "order", "scale": "robust"},
        {"k": 100, "rules": "inverse", "ties": "all", "scale": "none"},
    ],
)
def test_answers_and_explanations_are_those_of_copies(options):
    weighted = EveryKClassifier(**options).fit(X, Y, sample_weight=WEIGHT)
    repeated = EveryKClassifier(**options).fit(X[ROW], Y[ROW])
    np.testing.assert_array_equal(weighted.predict_proba(NEW), repeated.predict_proba(NEW))
    ours, theirs = weighted.explain(NEW), repeated.explain(NEW)
    expected = theirs.groupby([theirs.example, ROW[theirs.neighbour]]).weight.sum()
    listed = ours.set_index(["example", "neighbour"]).weight.sort_index()
    pd.testing.assert_series_equal(listed, expected, check_names=False)


@pytest.mark.parametrize("ties", ["share", "order", "all"])
def test_fractional_voters_add_up_to_the_vote(ties):
    model = EveryKClassifier(k=6, rules="rank", ties=ties, class_weight={0: 2}).fit(X, Y, sample_weight=WEIGHT**2 / 5)
    votes = model.explain(NEW[2:]).pivot_table("weight", "example", "label", "sum", fill_value=0, observed=False)
    np.testing.assert_allclose(votes, model.predict_proba(NEW[2:]), atol=1e-12)


@pytest.mark.parametrize("scoring", ["rmse", "mae"])
def test_a_regressor_chooses_and_answers_as_with_copies(scoring):
    y = Y + X[:, 0] / 4
    weighted = EveryKRegressor(scoring=scoring, copies="vote").fit(X, y, sample_weight=WEIGHT)
    repeated = EveryKRegressor(scoring=scoring, copies="vote").fit(X[ROW], y[ROW], groups=ROW)
    assert (weighted.k_, weighted.rule_, weighted.scale_) == (repeated.k_, repeated.rule_, repeated.scale_)
    np.testing.assert_allclose(weighted.predict(NEW), repeated.predict(NEW), rtol=1e-12)


def test_calibrations_and_intervals_go_by_weight():
    rng = np.random.default_rng(0)
    rows, is_heavy = rng.random((1500, 2)), rng.random(1500) < 0.2  # The rows say nothing, so the weights decide.
    weight, new = np.where(is_heavy, 1.0, 1 / 16), rng.random((200, 2))
    classifier = EveryKClassifier(k=3, rules="majority", calibrate=True).fit(rows, is_heavy, sample_weight=weight)
    assert classifier.predict_proba(new)[:, 1].mean() == pytest.approx(0.8, abs=0.04)
    y = rng.normal(size=1500) * np.where(is_heavy, 1, 0.1)
    table = (
        EveryKRegressor(k=30, rules="majority", coverage=0.9)
        .fit(rows, y, sample_weight=weight)
        .predict_table(rng.random((1500, 2)))
    )
    is_covered = (table.low <= y) & (y <= table.high)
    assert np.average(is_covered, weights=weight) == pytest.approx(0.9, abs=0.04)


def test_rows_of_weight_zero_are_no_neighbours():
    model = EveryKClassifier(k=3, rules="majority", scale="none").fit(X, Y, sample_weight=WEIGHT)
    nearest = model.kneighbors(NEW[2:], 5, return_distance=False)
    kept = np.flatnonzero(WEIGHT)
    np.testing.assert_array_equal(nearest, kept[cdist(NEW[2:], X[kept]).argsort(axis=1, kind="stable")[:, :5]])
    given = EveryKClassifier(k=3, rules="majority", metric="precomputed").fit(cdist(X, X), Y, sample_weight=WEIGHT)
    np.testing.assert_allclose(given.predict_proba(cdist(NEW[2:], X)), model.predict_proba(NEW[2:]))


def test_predict_takes_the_weights_of_its_sweep(command):
    rows = pd.DataFrame(X, columns=["a", "b"]).assign(label=Y, w=WEIGHT)
    rows.to_csv("rows.csv", index=False)
    rows[:9].assign(w=[0, None, 1] * 3).to_csv("new.csv", index=False)
    sweep = everyk.sweep("rows.csv", sample_weight="w", copies="vote")
    best = everyk.tables.recommend(sweep)
    copies = everyk.predict(rows.iloc[ROW].drop(columns="w"), "new.csv", k=best.k, rule=best.rule)
    pd.testing.assert_frame_equal(everyk.predict("rows.csv", "new.csv", from_=sweep), copies)
    with pytest.raises(EverykError, match="run with `sample_weight`"):
        EveryKClassifier().fit(rows[["a", "b"]], Y, from_=sweep)


def test_what_an_estimator_cannot_weigh_is_refused():
    with pytest.raises(EverykError, match="tune cannot weigh"):
        EveryKClassifier(tune=True).fit(X, Y, sample_weight=WEIGHT)
    with pytest.raises(EverykError, match="has no weight"):
        EveryKClassifier().fit(X, Y, sample_weight=np.where(WEIGHT, WEIGHT, np.nan))
