"""The option `copies`: a row's copies earn it no score, in any study."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import everyk
from everyk import tables
from everyk.studies.base import near_copies, request
from spying import spy

N = 150
ORIGINAL = np.tile(np.arange(N), 2)


def twice(noise=0.0, n=N):
    """Rows that were entered twice, with classes that are coin tosses."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, 8)), rng.integers(2, size=n)
    return np.r_[X, X + noise * rng.normal(size=X.shape)], np.tile(y, 2)


def setting(result):
    return json.loads(result.attrs["settings"])["copies"]


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize(
    ("study", "options", "variable"),
    [
        (everyk.sweep, {}, "support"),
        (everyk.sweep, {"folds": 3}, "support"),
        (everyk.sweep, {"time": np.arange(2 * N), "k": 3}, "support"),
        (everyk.bag, {"repeats": 2, "replicas": 3}, "support"),
        (everyk.local_k, {"folds": 2, "repeats": 1, "k": [1, 3], "predictors": "fixed"}, "correct"),
        (everyk.value, {}, "value"),
    ],
)
def test_copies_are_kept_apart_as_groups_would_be(study, options, variable, noise):
    found, given = study(*twice(noise), **options), study(*twice(noise), group=ORIGINAL, **options)
    xr.testing.assert_equal(found[variable], given[variable])
    assert (setting(found), setting(given), "group" in found) == ("auto", "vote", False)


def test_a_tuning_and_an_estimator_choose_without_the_copies():
    X, y = twice()
    tuned = everyk.tune(X, y, folds=2, k=1, peers="none", scales="none", metrics="euclidean")
    assert tuned.correct.mean() < 0.65
    assert everyk.EveryKClassifier().fit(X, y).sweep_.correct.mean() < 0.65
    assert everyk.EveryKClassifier(k=1, copies="vote").fit(X, y).sweep_.correct.all()


def test_a_sample_reveals_near_copies_among_many_rows():
    assert tables.recommend(everyk.sweep(*twice(1e-3, 1500), k=1)).honest < 0.56


@pytest.mark.parametrize("has_test", [False, True])
@pytest.mark.parametrize(("copied", "searches"), [(0, 0), (1, 0), (200, 1)])
def test_a_deep_sweep_judges_near_copies_by_its_own_lists(copied, searches, has_test, monkeypatch):
    (X, y), rows = twice(1e-3, 4000), np.r_[:4000, 4000 : 4000 + copied]
    if has_test:  # A few identical training rows do not crowd a test row's list.
        X[1990:2000] = X[:10]
    given = (X[:2000], y[:2000]) if has_test else (X[rows], y[rows])
    options = {"k": [1, 52], "test": (X[rows[2000:]], y[rows[2000:]]) if has_test else None}
    monkeypatch.setattr(near_copies, "SAMPLED_PAIRS", 300)
    made = spy(monkeypatch, near_copies, "execute", lambda studies, running: studies)
    result = everyk.sweep(*given, **options)
    assert (len(made), setting(result)) == (searches, "auto" if searches else "vote")
    monkeypatch.setattr(request, "lists_all_rows", lambda *_: False)
    xr.testing.assert_identical(everyk.sweep(*given, **options), result)
    assert len(made) > searches


@pytest.fixture(scope="module")
def repeated():
    """Classes of three rows. In twenty, one row is entered twice, and has three of the first 60 test rows beside it."""
    rng = np.random.default_rng(0)
    rows, copied = np.r_[:3000, :60:3], np.repeat(np.arange(0, 60, 3), 3)
    X, y = rng.normal(size=(3000, 16)), np.arange(3000) // 3
    test = np.r_[X[copied] + 1e-3 * rng.normal(size=(60, 16)), rng.normal(size=(240, 16))], np.r_[y[copied], y[:240]]
    return X[rows], y[rows], test


@pytest.mark.parametrize(("k", "as_graph"), [(1, False), ([1, 52], False), (1, True)])
def test_a_repeated_training_row_does_not_pass_for_a_tight_class(repeated, k, as_graph):
    X, y, test = repeated
    if as_graph:
        X, test = everyk.neighbours(X, queries=test[0]), test[1]
    result = everyk.sweep(X, y, test=test, k=k, task="classification")
    assert (result.copy_of >= 0).values.tolist() == [True] * 60 + [False] * 240


@pytest.mark.parametrize(("study", "options"), [(everyk.clean, {}), (everyk.sweep, {"copies": "vote", "k": 20})])
def test_a_repeated_training_row_hides_no_leak(repeated, study, options):
    X, y, test = repeated
    result = study(X, y, test=test, task="classification", metric="euclidean", scale="none", **options)
    assert sorted(tables.leakage(result)["example"]) == list(range(60))


def test_a_repeated_row_hides_no_near_duplicate():
    rng = np.random.default_rng(0)
    rows = np.r_[:500, 0, 0, 0, 0, 0]
    X, y = rng.normal(size=(500, 16))[rows], rows // 5
    X[-1] += 1e-3
    found = tables.duplicates(everyk.sweep(X, y, copies="vote", task="classification"))
    assert found["example"].tolist() == [0, *range(500, 505)]


def test_the_calibration_set_gets_no_votes_from_copies():
    X, y = twice()
    sizes = [everyk.predict((X, y), X[:20] + 0.5, k=1, coverage=0.9, copies=c).set.map(len) for c in ("auto", "vote")]
    assert sizes[0].mean() > 1.5 > sizes[1].mean()


def test_copies_may_cross_the_users_folds():
    (X, y), fold = twice(), np.random.default_rng(1).integers(3, size=2 * N)
    result = everyk.sweep(X, y, fold_column=fold, k=5)
    assert np.array_equal(result.fold, fold)
    assert not (ORIGINAL[result.neighbour] == ORIGINAL[:, None]).any()
    assert not (fold[result.neighbour] == fold[:, None]).any()
    assert everyk.bag(X, y, fold_column=fold, k=1, replicas=3).correct.sum() < 0.65 * 2 * N * 7


def test_copies_that_would_join_most_groups_are_left_out_of_the_scores():
    X, y = twice()
    result = everyk.sweep(X[:200], y[:200], group=np.arange(200) % 7, k=1)
    assert int(result.counted.sum()) == 100
    assert tables.recommend(result).value == pytest.approx(float(result.correct[result.counted].mean("example").max()))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_test_rows_that_copy_training_rows_do_not_count(noise):
    X, y = twice(noise)
    result = everyk.sweep(X[:100], y[:100], test=(X[100:200], y[100:200]), k=[1, 3])
    fresh = everyk.sweep(X[:100], y[:100], test=(X[100:150], y[100:150]), k=[1, 3])
    assert (result.sizes["example"], len(tables.leakage(result))) == (100, 50)
    ours, theirs = tables.recommend(result), tables.recommend(fresh)
    assert (ours.k, ours.value, ours.baseline) == (theirs.k, theirs.value, theirs.baseline)
    assert everyk.value(X[:100], y[:100], test=(X[100:200], y[100:200])).sizes["example"] == 50
    with pytest.raises(everyk.EverykError, match="every test row has a copy"):
        everyk.sweep(X[:100], y[:100], test=(X[150:200], y[150:200]))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_sweep_of_a_graph_passes_over_the_copies(noise):
    X, y = twice(noise)
    graph = everyk.neighbours(X, k=12)
    assert np.array_equal(ORIGINAL[graph.neighbour[:, 0]], ORIGINAL)
    xr.testing.assert_equal(everyk.sweep(graph, y).support, everyk.sweep(X, y, k="1-11").support)


def test_the_note_the_tables_and_the_report_give_one_count():
    X, y = twice(1e-3)
    rows = np.r_[:190, 100:110]
    result = everyk.sweep(X[rows], y[rows])
    assert re.search(r"100 of the 200 examples have a copy \(20 exact, 80 near\)", result.attrs["notes"])
    assert len(tables.duplicates(result)) == len(tables.leakage(result)) == 100
    assert "100 rows have a copy" in everyk.report.render([result])


def clean_tables():
    rng = np.random.default_rng(0)
    yield pd.DataFrame(rng.choice(["yes", "no"], (400, 4)))
    yield pd.DataFrame(rng.choice(list("abc"), (400, 4))).assign(size=rng.normal(size=400))
    yield rng.normal(size=(12, 5)).repeat(34, axis=0)[:400] + 1e-3 * rng.normal(size=(400, 5))
    yield rng.normal(size=(400, 1))


@pytest.mark.parametrize("X", list(clean_tables()), ids=["few values", "small cells", "tight clusters", "one column"])
def test_natural_neighbours_vote(X):
    result = everyk.sweep(X, np.random.default_rng(1).integers(2, size=400), k=1)
    assert setting(result) == "vote"
    assert "copy" not in tables.recommend(result).warnings


def test_a_search_for_near_copies_that_outgrows_the_memory_works_within_the_runs_store(tmp_path, monkeypatch):
    (X, y), out = twice(1e-3, n=600), tmp_path / "s.zarr"
    np.save(tmp_path / "X.npy", X)
    expected = everyk.sweep(X, y, k=3)
    monkeypatch.setattr(near_copies, "LISTS_SHARE", 0)
    stores = spy(monkeypatch, near_copies, "execute", lambda studies, running: studies[0][1])
    xr.testing.assert_equal(everyk.sweep(tmp_path / "X.npy", y, k=3, out=out).load(), expected)
    assert Path(stores[-1]).parent == out / "_work" / "scratch"
    assert not (out / "_work").exists()
    with pytest.raises(everyk.EverykError, match="not an everyk store"):
        everyk.sweep(tmp_path / "X.npy", y, k=3, out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["X.npy", "s.zarr"]
