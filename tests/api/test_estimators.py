"""The estimators' kept index, `kneighbors` and the transformer."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import everyk
from everyk import EveryKClassifier, EverykError, NeighboursTransformer
from everyk.search.index import Index
from everyk.search.searcher import Searcher
from everyk.studies.predict import steps
from spying import spy

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=300)
X = RNG.normal(size=(300, 4)) + Y[:, None]
NEW = RNG.normal(size=(140, 4)) + 1
GAPPED = np.where(RNG.random(NEW.shape) < 0.2, np.nan, NEW)


def shares_of_a_study(model, X, y, new):
    options = {name: getattr(model, name) for name in ("metric", "missing", "ties")}
    options |= {} if model.metric == "gower" else {"scale": model.scale_}
    answers = everyk.predict((X, y), new, k=model.k_, rule=model.rule_, vote_ties="first", **options)
    return answers.filter(like="p_").to_numpy()


@pytest.fixture
def built(monkeypatch):
    """The indexes that are built."""
    indexes, build = [], Searcher.__init__
    monkeypatch.setattr(Searcher, "__init__", lambda self, *args: indexes.append(build(self, *args)))
    return indexes


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": "minmax", "missing": "max"}, {"metric": "gower"}, {"metric": "cosine", "scale": "standard"}],
    ids=str,
)
def test_every_form_of_batch_gets_the_bits_of_a_study(options):
    train = X.astype(np.float32)
    model = EveryKClassifier(7, "inverse", **options).fit(train, Y)
    for new in (NEW.astype(np.float32), GAPPED[:9], NEW, GAPPED.astype(np.float32)[:9], NEW[:1].astype(np.float16)):
        np.testing.assert_array_equal(model.predict_proba(new), shares_of_a_study(model, train, Y, new))


def test_frames_duplicates_and_unseen_categories_get_the_bits_of_a_study():
    frame = pd.DataFrame({"n": RNG.integers(4, size=1600), "c": RNG.choice(["b", "d"], 1600)})
    y = RNG.integers(3, size=1600)
    new = pd.DataFrame({"n": [1, np.nan, 9, 2], "c": ["a", "b", "z", None]})
    for train, batch in ((frame, new), (frame[["n"]], new[["n"]].dropna()), (frame[["n"]], frame[["n"]][:5])):
        model = EveryKClassifier(5, "majority").fit(train, y)
        np.testing.assert_array_equal(model.predict_proba(batch), shares_of_a_study(model, train, y, batch))


def test_a_batch_is_refused_as_by_a_study():
    model = EveryKClassifier(3, metric="cosine").fit(X, Y)
    with pytest.raises(EverykError, match="Row 1 of X is a zero vector"):
        model.predict([[1, 2, 3, 4], [0, 0, 0, 0]])
    with pytest.raises(EverykError, match="row 0 is 1e\\+200"):
        model.predict([[1e200, 2, 3, 4]])
    with pytest.raises(EverykError, match=r"scoring: 'acuracy' is unknown. Did you mean"):
        model.set_params(scoring="acuracy").fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(NEW)


def test_the_index_is_built_once_and_again_after_pickling_or_fitting(built):
    model = EveryKClassifier(3).fit(X, Y)
    size = len(pickle.dumps(model))
    built.clear()
    answers = [model.predict(NEW[:1]), model.predict(GAPPED), model.kneighbors(NEW)]
    assert (len(built), len(pickle.dumps(model))) == (1, size)
    copy = pickle.loads(pickle.dumps(model))
    assert len(built) == 1
    np.testing.assert_array_equal(copy.predict(GAPPED), answers[1])
    assert len(built) == 2
    assert model.fit(X[::-1], Y[::-1]).kneighbors(X[:1], 1, return_distance=False) == len(X) - 1


def test_threads_and_a_lack_of_memory_change_nothing(monkeypatch):
    model = EveryKClassifier(5, workers=2).fit(X, Y)
    expected, nearest = model.predict_proba(NEW), model.kneighbors(NEW)
    monkeypatch.setattr(steps, "SMALL_SEARCH", 0)
    both, search = threading.Barrier(2, timeout=30), Searcher.search
    with monkeypatch.context() as patch:
        patch.setattr(Searcher, "search", lambda *args: (both.wait(), search(*args))[1])
        np.testing.assert_array_equal(model.predict_proba(NEW), expected)
    copy, little = pickle.loads(pickle.dumps(model)), replace(steps.local_budget(model._running()), memory=8000)
    monkeypatch.setattr(steps, "local_budget", lambda running: little)
    slabs, runs = spy(monkeypatch, Index, "shard"), spy(monkeypatch, steps, "execute")
    np.testing.assert_array_equal(copy.predict_proba(NEW), expected)
    np.testing.assert_array_equal(copy.kneighbors(NEW), nearest)
    assert slabs and len(runs) == 1


def test_a_long_class_name_pads_no_prediction():
    y = ["x" * 1000, *map(str, Y[1:])]
    assert EveryKClassifier(3).fit(X, y).predict(NEW).dtype == object
    assert EveryKClassifier(3).fit(X, y[1:] + y[1:2]).predict(NEW).dtype == "U1"


@pytest.mark.parametrize("queries", [None, NEW])
def test_kneighbors_is_scikit_learns(queries):
    ours, theirs = EveryKClassifier(4).fit(X, Y), KNeighborsClassifier(4).fit(X, Y)
    for count in (None, len(X) - 1):
        (distance, row), expected = ours.kneighbors(queries, count), theirs.kneighbors(queries, count)
        np.testing.assert_allclose(distance, expected[0], rtol=1e-9)
        np.testing.assert_array_equal(row, expected[1], strict=True)
    for count in (0, 2.5, len(X) + (queries is not None)):
        with pytest.raises(EverykError, match=r"^n_neighbors: "):
            ours.kneighbors(queries, count)


def test_a_duplicate_is_not_its_own_neighbour():
    rows = NeighboursTransformer(1).fit(np.zeros((1600, 1))).kneighbors(return_distance=False)
    assert rows.ravel().tolist() == [1] + [0] * 1599


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_is_scikit_learns(mode):
    ours, theirs = NeighboursTransformer(mode=mode), KNeighborsTransformer(mode=mode)
    for graph, expected in (
        (ours.fit_transform(X), theirs.fit_transform(X)),
        (ours.transform(NEW), theirs.transform(NEW)),
    ):
        assert (type(graph), graph.shape) == (type(expected), expected.shape)
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, rtol=1e-9)


def test_the_transformer_passes_scikit_learns_checks_and_feeds_tsne():
    assert {check["status"] for check in check_estimator(NeighboursTransformer(), on_skip=None)} <= {
        "passed",
        "skipped",
    }
    tsne = TSNE(metric="precomputed", init="random", perplexity=3, max_iter=250, random_state=0)
    assert make_pipeline(NeighboursTransformer(10), tsne).fit_transform(X[:40]).shape == (40, 2)
