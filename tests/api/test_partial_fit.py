"""`partial_fit`: a grown model answers as one that had the rows from the start, under the first rows' transform."""

import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import vstack
from sklearn.base import clone

import everyk
from everyk import EveryKClassifier, EverykError, EveryKRegressor
from everyk.search.index import Index
from saved_models import assert_same_answers, grid, mixed, sparse

EDGES = (0, 70, 95, 96, 104, 120)


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr("everyk.studies.predict.segments.LEAST_SEGMENT", 2)


def grow(estimator, X, y, new, weight=None):
    """Add the rows in steps, and after each compare the answers, by scans and by indexes, with a fresh fit's."""
    for start, stop in pairwise(EDGES):
        estimator.partial_fit(
            X[start:stop], y[start:stop], sample_weight=None if weight is None else weight[start:stop]
        )
        fresh = clone(estimator).fit(X[:stop], y[:stop], sample_weight=None if weight is None else weight[:stop])
        fresh.predict(new)
        assert_same_answers(estimator, fresh, new[:1])
        assert_same_answers(estimator, fresh, new)
    return estimator


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [EveryKClassifier, EveryKRegressor])
def test_a_grown_model_equals_a_fresh_one(kind, weighted):
    X, y = grid()
    y[80:] += np.arange(40) % 3 * 3 - 3  # New classes, or targets, before and among the old.
    weight = np.append(np.arange(95) % 4 / 2, np.arange(25) % 3 + 1) if weighted else None
    grow(kind(5, "inverse", scale="none"), X, y, grid(20, seed=1)[0], weight)


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=pytest.mark.slow)])
def test_sparse_rows_may_be_longer_and_negative(metric, monkeypatch):
    monkeypatch.setattr("everyk.studies.predict.steps.MANY_LABELS", 1)
    (X, y), (new, _) = sparse(), sparse(20, seed=1)
    X = vstack([X[:95], -3 * X[95:104], X[104:] + X[:16]], "csr")
    options = {"metric": metric, "empty_rows": "keep" if metric == "cosine" else "refuse"}
    grow(EveryKRegressor(30, "majority", scale="none", **options), X, y + np.arange(120), new)


@pytest.mark.parametrize("metric", ["hamming", pytest.param("correlation", marks=pytest.mark.slow)])
def test_added_rows_may_need_another_form_of_the_metric(metric):
    X, y = grid(columns=12)
    X = np.vstack([X[:95] % 2, X[95:104], X[104:] + np.float64(1e-9)])
    options = {"empty_rows": "keep"} if metric == "correlation" else {}
    model = EveryKClassifier(5, "inverse", metric=metric, **options).fit(np.float32(X[:70]), y[:70])
    for start, stop in pairwise(EDGES[1:]):
        model.partial_fit(X[start:stop], y[start:stop]).predict(np.float32(X[:9]))
    assert_same_answers(model, clone(model).fit(X, y), X[::7])


def test_the_transform_stays_even_for_what_it_imputes(tmp_path):
    model = EveryKRegressor(1, "majority", scale="minmax").fit([[0, 0], [10, 4]], [1, 2])
    model.partial_fit([[100, np.nan]], [3]).save(tmp_path / "m")
    for each in (model, everyk.open_model(tmp_path / "m")):
        assert each.kneighbors([[100, 4], [np.nan, 0]])[0].tolist() == [[0.5], [0.5]]
        assert each.predict([[100, 4]]).tolist() == [3]


def test_new_classes_and_categories_beside_a_calibration(tmp_path):
    (X, y), (new, _) = mixed(), mixed(30, seed=1)
    model = EveryKClassifier(5, "inverse", calibrate=True, coverage=0.8, cutoff="f1").fit(X, y)
    before, added = model.predict_table(new), mixed(6, seed=2)[0].assign(plan="a new plan", age=900)
    model.partial_fit(added, ["maybe"] * 6)
    assert model.classes_.tolist() == ["maybe", "no", "yes"]
    after = model.predict_table(new)
    assert (after.pop("p_maybe") == 0).all()
    pd.testing.assert_frame_equal(after.astype({"predicted": str}), before.astype({"predicted": str}))
    table = model.predict_table(added)
    assert (table.predicted == "maybe").all()
    assert (table.distance == 0).all()
    assert table["set"].tolist() == [["maybe"]] * 6
    assert model.kneighbors(added.assign(plan="another"), 1)[0].min() == 1
    assert {*model.explain(added).neighbour_id} == {*added.id}
    model.save(tmp_path / "m")
    assert_same_answers(model, everyk.open_model(tmp_path / "m"), pd.concat([new, added]))


def test_classes_may_be_announced():
    X, y = grid()
    model = EveryKClassifier(3, "majority").partial_fit(X, y, classes=[0, 5, 10, 20])
    assert model.classes_.tolist() == [0, 5, 10, 20]
    assert not model.predict_proba(X)[:, 1].any()
    with pytest.raises(EverykError, match="7, which classes lacks"):
        model.partial_fit(X[:1], [7], classes=[0, 5, 10, 20])


def test_a_refused_addition_changes_nothing():
    X, y = grid()
    model = EveryKClassifier(3, "majority", metric="cosine").fit(X, y)
    with pytest.raises(EverykError, match="zero"):
        model.partial_fit(0 * X[:1], [99])
    with pytest.raises(ValueError, match="Mix of label"):
        model.partial_fit(X[:1], ["a"])
    assert_same_answers(model, clone(model).fit(X, y), X)


def test_two_models_can_grow_from_one():
    X, y = grid()
    one = EveryKClassifier(3, "majority", scale="none").fit(X[:100], y[:100])
    other = copy.copy(one).partial_fit(X[100:110], y[100:110])
    one.partial_fit(X[110:], y[110:])
    assert_same_answers(other, clone(one).fit(X[:110], y[:110]), X)


def test_an_addition_indexes_only_itself_and_a_first_row_needs_no_index(monkeypatch):
    built, build = [], Index._build
    monkeypatch.setattr(Index, "_build", lambda index, *others: built.append(len(index.rows)) or build(index, *others))
    X, y = grid()
    model = EveryKClassifier(3, "majority").fit(X[:100], y[:100])
    model.predict(X[:1])
    assert built == []
    first = model._model.train.values
    for start in range(100, 120, 5):
        model.predict(X[:9])
        model.partial_fit(X[start : start + 5], y[start : start + 5] + start)
    assert built == [100, 5, 10, 5]
    assert np.shares_memory(first, model._model.train.values)


def test_added_rows_bring_their_column_of_weights_in_any_form(tmp_path):
    X, y = mixed()
    X.assign(w=1 + np.arange(150) % 3, y=y).to_csv(tmp_path / "known.csv", index=False)
    X, y = everyk.load(tmp_path / "known.csv", sample_weight="w")
    EveryKClassifier(5, "majority").fit(X[:100], y[:100]).save(tmp_path / "m")
    X[100:].to_csv(tmp_path / "more.csv", index=False)
    for more in (X[100:], X[100:].to_dict("records"), tmp_path / "more.csv"):
        model = everyk.open_model(tmp_path / "m").partial_fit(more, y[100:])
        assert model._model.train.weight.tolist() == X.w.tolist()
