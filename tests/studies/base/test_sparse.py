"""Sparse rows give what the same rows give written out, and take room only for their entries."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import everyk
from everyk import EveryKClassifier, EverykError, NeighboursTransformer
from everyk.metrics.sparse_distances import SPARSE_METRICS
from everyk.search import neighbours as many_ties
from everyk.search.backends.inverted_index import InvertedIndex
from everyk.search.budget import Budget
from everyk.search.duplicates import CollapsedSearcher
from everyk.search.neighbours import Neighbours
from everyk.studies.base import profile
from peak_memory import peak_of
from sparse_data import texts
from spying import spy


def keep(metric):
    """The option that keeps rows of zeros, for the metric that would refuse them."""
    return {"empty_rows": "keep"} if metric == "cosine" else {}


@pytest.fixture
def searches(monkeypatch):
    """The calls of the sparse back end."""
    return spy(monkeypatch, InvertedIndex, "shortlist")


def assert_as_dense(study, searches):
    """`study` takes a function that gives an array the form to try."""
    dense = study(lambda rows: rows)
    assert not searches
    xr.testing.assert_identical(study(sparse.csr_array), dense)
    assert searches


def scattered(rows, columns, entries, seed=0):
    """Unit rows whose columns are all equally rare."""
    rng = np.random.default_rng(seed)
    X = sparse.csr_array(
        (rng.random(rows * entries), rng.integers(columns, size=rows * entries), np.arange(rows + 1) * entries),
        (rows, columns),
    )
    return sparse.csr_array(X / sparse.linalg.norm(X, axis=1)[:, None]), rng.integers(3, size=rows)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (everyk.sweep, {"k": "1-9", "rules": "majority,inverse"}),
        (everyk.sweep, {"k": "1-9", "folds": 3, "scale": "minmax"}),
        (everyk.bag, {"repeats": 1, "replicas": 5, "k": 5, "rules": "vote,exact"}),
        (everyk.bag, {"repeats": 1, "replicas": 3, "k": 5, "subspace": "half", "keep": 2}),
    ],
    ids=["sweep", "scaled folds", "bag", "subspaces"],
)
def test_a_study_equals_the_dense_one(function, options, metric, searches):
    X, y = texts(300, 90, "rare words" if function is everyk.bag else "counts")
    if metric == "tanimoto":  # It has a scale of its own.
        options = {name: value for name, value in options.items() if name != "scale"}
    assert_as_dense(lambda form: function(form(X), y, metric=metric, **options, **keep(metric)), searches)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_gaps_groups_unlabelled_rows_and_a_test_set(scale, searches):
    X, y = texts(400, 90, "signs")
    X[np.random.default_rng(0).random(X.shape) < 0.003], X[:300, 80], y = (
        np.nan,
        np.nan,
        np.where(np.arange(400) % 50, y, np.nan),
    )
    sweep = partial(everyk.sweep, k="1-9", scale=scale)
    assert_as_dense(lambda form: sweep(form(X[:300]), y[:300], test=(form(X[300:]), y[300:])), searches)
    xr.testing.assert_identical(
        *(sweep(form(X), y, group=np.arange(400) % 9) for form in (sparse.coo_matrix, np.array))
    )


@pytest.mark.parametrize("metric", ["cosine", "tanimoto"])
def test_every_plan_gives_the_dense_graph_and_its_sweep(metric, searches, monkeypatch):
    X, y = texts(1600, 200, "rare words", words=12)
    graph = partial(everyk.neighbours, k=9, metric=metric, **keep(metric))
    collapsed, merged = spy(monkeypatch, CollapsedSearcher, "search"), spy(monkeypatch, Neighbours, "merged")
    assert_as_dense(lambda form: graph(form(X)), searches)
    whole = graph(sparse.csr_array(X))
    monkeypatch.setattr(Budget, "slab_rows", lambda self, rows, row_bytes, shared: min(rows, 700))
    xr.testing.assert_equal(graph(sparse.csr_array(X), block=800), whole)
    assert collapsed and merged
    direct = everyk.sweep(sparse.csr_array(X), y, k="1-9", metric=metric, copies="vote", **keep(metric))
    xr.testing.assert_equal(everyk.sweep(whole, y, k="1-9", copies="vote").support, direct.support)


@pytest.mark.parametrize("twist", ["rare words", "signs by column"])
@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"folds": 2, "scale": "minmax"}], ids=str)
def test_a_regression_counts_every_tied_target(options, twist, searches, monkeypatch):
    X, y = texts(500, 400, twist)[0], np.random.default_rng(0).normal(size=500)
    monkeypatch.setattr(many_ties, "TIED_AT_ONCE", 20_000)
    marked = spy(monkeypatch, Neighbours, "all_tie", lambda found, rest: found.ties[:, [rest]].sum())
    metric = "euclidean" if "scale" in options else "cosine"
    sweep = partial(everyk.sweep, y=y, k="1-5", metric=metric, **keep(metric))
    assert_as_dense(lambda form: sweep(form(X), **options), searches)
    assert sum(marked) or "scale" in options
    if not options:
        graph = everyk.neighbours(sparse.csr_array(X), k=6, metric=metric, **keep(metric))
        xr.testing.assert_equal(sweep(graph, copies="vote").estimate, sweep(X, copies="vote").estimate)
        model = everyk.EveryKRegressor(5, metric=metric, **keep(metric))
        np.testing.assert_array_equal(
            *(model.fit(form(X), y).predict(form(X)) for form in (np.array, sparse.csr_array))
        )


def test_a_graph_says_in_one_mark_that_all_other_rows_tie():
    X, y = scattered(3000, 10**6, 3)
    group = np.arange(3000) % 4
    graph = everyk.neighbours(X, k=5, metric="cosine", group=group)
    assert set(graph.tied.values) == {"*"}
    direct = everyk.sweep(X, y, k="1-5", metric="cosine", group=group)
    xr.testing.assert_equal(everyk.sweep(graph, y, k="1-5").support, direct.support)
    alone = (direct.distance[:, 0] == 1).values
    share = [((y == y[row]) & (group != group[row])).sum() / 2250 for row in np.flatnonzero(alone)]
    np.testing.assert_allclose(direct.support.sel(k=5, rule="majority")[alone], share)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (everyk.sweep, {"k": 5, "metric": "cosine", "copies": "vote"}),  # A dry run omits the search for near copies.
        (everyk.sweep, {"k": 5, "folds": 2, "scale": "minmax"}),
        (everyk.bag, {"k": 3, "repeats": 1, "replicas": 3, "sizes": "2000", "test_size": 300}),
        (lambda X, y, **options: everyk.neighbours(X, **options), {"k": 5}),
        (lambda X, y, **options: everyk.sweep(X[:3000], y[:3000] + np.arange(3000) / 7, **options), {"k": 5}),
        (lambda X, y, **options: everyk.neighbours(X[:1200].multiply(1 + (y[:1200, None] > 0)), **options), {"k": 5}),
    ],
    ids=["sweep", "scaled folds", "bag", "neighbours", "regression", "a third of the rows tie"],
)
def test_millions_of_columns_take_what_the_dry_run_says(function, options):
    X, y = scattered(4000, 2_000_000, 6)
    run = partial(function, X, y, workers=1, **options)
    projected = run(dry_run=True)
    run()  # Compiling takes memory too.
    _, peak = peak_of(run)
    assert "inverted index" in projected.search
    objects = 2**18  # The projection is of arrays alone.
    assert peak - objects < projected.process_memory + projected.result_bytes < 400e6


def test_two_billion_columns_cost_nothing():
    X, y = scattered(200, 2**31 - 1, 6)
    assert (everyk.sweep(X, y, k=1, metric="cosine").distance == 1).all()
    assert everyk.bag(X, y, k=1, repeats=1, scale="minmax").tested.sum() == 100


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (everyk.sweep, {"metric": "cosine", "scale": "standard"}, "scale=standard moves the zeros"),
        (everyk.sweep, {"metric": "cosine", "scale": "minmax"}, "columns with negative values"),
        (everyk.sweep, {"metric": "gower"}, "gower has no sparse form"),
        (everyk.sweep, {"missing": "max", "scale": "minmax"}, "missing=max has no sparse form"),
        (everyk.local_k, {"folds": 2, "predictors": "local"}, "learn from every column"),
    ],
)
def test_what_cannot_stay_sparse_is_written_out_or_refused_with_its_cause(function, options, cause):
    X, y = texts(120, 90, "signs")
    run = partial(function, k="1-3", **options, **keep(options.get("metric")))
    written = run(sparse.csr_array(X), y)
    xr.testing.assert_equal(written, run(X, y))
    assert cause in written.attrs["notes"]
    with pytest.raises(EverykError, match=f"{cause}.* 200,090 columns it is too wide"):
        run(sparse.hstack([X, sparse.csr_array((120, 200_000))]), y)


def test_rows_with_many_entries_are_searched_as_dense_ones(searches):
    X, y = texts(100, 12)
    xr.testing.assert_identical(everyk.sweep(sparse.csc_matrix(X), y), everyk.sweep(X, y))
    assert not searches


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.inf, {}, "column '70', row 7 is infinite"),
        (np.nan, {"metric": "tanimoto"}, "column '70', row 7 is missing"),
        (1, {"metric": "cosine"}, r"is a zero vector.*; 1\d of its 90 rows are.*empty_rows"),
        (1, {"metric": "precomputed"}, "from_neighbours"),
    ],
)
def test_bad_rows_are_named(value, options, message):
    X, y = texts(90, 90)
    X[7, 70] = value
    with pytest.raises(EverykError, match=message):
        everyk.sweep(sparse.csr_array(X), y, **options)


def test_a_store_that_knows_the_rows_by_their_written_out_hash_resumes(tmp_path, monkeypatch, searches):
    X, y = texts(100, 90)
    monkeypatch.setattr(profile, "MAX_DENSE_HASH_CELLS", 0)
    sweep = partial(everyk.sweep, y=y, copies="vote", out=tmp_path / "s.zarr")  # So none searches for near copies.
    stored = sweep(X)
    xr.testing.assert_equal(sweep(sparse.csr_array(X)), stored)
    assert not searches
    assert everyk.sweep(sparse.csr_array(X), y).attrs["input_hash"] != stored.attrs["input_hash"]
    with pytest.raises(EverykError, match="on other data"):
        sweep(sparse.csr_array(2 * X))


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_predictions_are_the_same_for_any_form_of_either_set(metric, searches):
    X, y = texts(340, 90, "weights")
    (X, new), y, options = np.split(X, [300]), y[:300], {"metric": metric, "scale": "none", **keep(metric)}
    new[3, 5] = np.nan
    expected = everyk.predict((X, y), new, k=5, vote_ties="first", **options)
    distances = NeighboursTransformer(**options).fit(X).kneighbors(new)
    for train, batch in [
        (sparse.csr_matrix(X), sparse.lil_array(new)),
        (sparse.csr_array(X), new),
        (X, sparse.csr_array(new)),
    ]:
        searches.clear()
        pd.testing.assert_frame_equal(everyk.predict((train, y), batch, k=5, vote_ties="first", **options), expected)
        model = pickle.loads(pickle.dumps(EveryKClassifier(5, "majority", **options).fit(train, y)))
        np.testing.assert_array_equal(model.predict_proba(batch), expected.filter(like="p_"))
        np.testing.assert_array_equal(NeighboursTransformer(**options).fit(train).kneighbors(batch), distances)
        assert bool(searches) == sparse.issparse(train)


def test_workers_read_the_rows_from_the_store(tmp_path):
    from distributed import Client

    X, y = scattered(600, 10**6, 20)
    studies = [
        partial(everyk.sweep, X, y, test=(X[:50] * 0, y[:50]), k="1-5"),
        partial(everyk.bag, X, y, repeats=1, replicas=3, k=3, metric="cosine"),
    ]
    expected = [study() for study in studies]
    with Client(processes=False, n_workers=1, dashboard_address=None, protocol="inproc://"):
        assert 0 < studies[1](dry_run=True).scratch_bytes < 200_000
        for study, result in zip(studies, expected, strict=True):
            xr.testing.assert_equal(study(scratch=tmp_path), result)
