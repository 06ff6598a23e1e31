"""The conformance test of sparse rows. Every back end in `SPARSE_BACKENDS` takes it, with every sparse metric."""

from functools import cache

import numpy as np
import pytest

from everyk.arrays import SparseRows
from everyk.metrics.distances import Pairs
from everyk.metrics.fitted import MetricOptions
from everyk.metrics.sparse import SparseOptions
from everyk.metrics.sparse_distances import SPARSE_METRICS
from everyk.search import shortlist
from everyk.search.backends import SPARSE_BACKENDS
from everyk.search.neighbours import TieLabels
from everyk.search.sparse import SparseSearcher
from search.brute import assert_neighbours, distances
from sparse_data import TWISTS, texts
from spying import spy

DEPTH, ROWS, QUERIES = 7, 320, 60
for_each_backend = pytest.mark.parametrize(
    ("backend", "metric"), [(b, m) for b in SPARSE_BACKENDS for m in SPARSE_METRICS]
)


def fit_metric(name, X, scale="none", options=SparseOptions, numeric=None):
    rows = SparseRows.of(X, float) if options is SparseOptions else X
    d, gaps = X.shape[1], bool(np.isnan(X).any())
    return options(name, scale, "impute", d if numeric is None else numeric, d, gaps, False, True).fit([rows].copy)


def points(metric, X, group=None):
    return metric.points(SparseRows.of(X, float), group)


def build_searcher(backend, name, X, label, group):
    metric = fit_metric(name, X)
    return SparseSearcher(metric, points(metric, X, group), TieLabels(label, 3), backend)


@cache
def case(metric, twist):
    X, y = texts(ROWS + QUERIES, 70, twist)
    no_angle = ~X.any(axis=1, keepdims=True) & (metric == "cosine")
    distance = np.where(no_angle | no_angle[:ROWS].T, 1, distances(X + no_angle, (X + no_angle)[:ROWS], metric))
    return X, y[:ROWS], distance


@pytest.mark.parametrize("twist", TWISTS)
@for_each_backend
def test_every_query_is_exact(backend, metric, twist):
    X, y, distance = case(metric, twist)
    index = build_searcher(backend, metric, X[:ROWS], y, np.arange(ROWS))
    found = index.search(points(index.metric, X, np.arange(len(X))), DEPTH)
    assert_neighbours(found, distance, y, np.eye(len(X), ROWS, dtype=bool))


@pytest.mark.parametrize("twist", ["counts", "weights", "rare words", "signs"])
@for_each_backend
def test_every_query_is_exact_with_groups_and_radii(backend, metric, twist):
    X, y, distance = case(metric, twist)
    group, query_group = np.arange(ROWS) % 5, np.arange(len(X)) % 7 - 1
    index, excluded = build_searcher(backend, metric, X[:ROWS], y, group), query_group[:, None] == group
    queries = points(index.metric, X, query_group)
    found = index.search(queries, DEPTH)
    assert_neighbours(found, distance, y, excluded)
    within = found.distance[np.arange(len(X)), np.arange(len(X)) % DEPTH]
    assert_neighbours(
        index.search(queries, DEPTH, within), distance, y, excluded | (distance > within[:, None] * (1 + 1e-12))
    )
    assert_neighbours(index.search(queries.take(slice(9)), ROWS), distance[:9], y, excluded[:9])


@for_each_backend
def test_a_query_whose_nearest_rows_are_all_excluded_is_exact(backend, metric):
    X, y = texts(ROWS, 70, "weights")
    X[:, 0], X[:280, 1:] = 1, X[:280, 1:] * (np.arange(280)[:, None] % 2) / 100
    group = np.maximum(np.arange(ROWS) - 279, 0)
    index = build_searcher(backend, metric, X, y, group)
    assert_neighbours(index.search(index.points, DEPTH), distances(X, X, metric), y, group[:, None] == group)


@pytest.mark.parametrize("twist", TWISTS)
@for_each_backend
def test_no_estimate_passes_the_error_bound_of_its_distance(backend, metric, twist):
    X, _, distance = case(metric, twist)
    index = build_searcher(backend, metric, X[:ROWS], None, np.arange(ROWS))
    queries = index.backend.prepare(points(index.metric, X))
    lists = index.backend.shortlist(queries, ROWS, ROWS + 1, np.full(len(X), np.inf, np.float32))
    listed, keys = np.arange(ROWS + 1) < lists.filled[:, None], lists.keys
    estimate = np.full(distance.shape, -1.0)
    estimate[listed.nonzero()[0], keys[listed] & 0xFFFFFFFF] = (keys[listed] >> 32).astype(np.int32).view(np.float32)
    np.testing.assert_array_equal(estimate >= 0, (X != 0) @ (X[:ROWS] != 0).T)
    assert ([index.backend.error_bound(queries, radius.copy()) for radius in distance.T] >= estimate.T).all()


@pytest.mark.parametrize(
    ("metric", "scale", "nominal"),
    [(metric, scale, 4) for metric in ("euclidean", "manhattan") for scale in ("none", "minmax", "standard")]
    + [("cosine", "none", 0), ("cosine", "minmax", 0)],
)
def test_distances_have_the_bits_of_dense_ones(metric, scale, nominal):
    rng = np.random.default_rng(0)
    X = texts(120, 75, "weights")[0] * rng.lognormal(size=(120, 75))
    X[:, 3], X[:80, 40], X[:80, 41], X[:, 75 - nominal :] = (
        5 + rng.random(120),
        0,
        np.nan,
        rng.integers(3, size=(120, nominal)),
    )
    X[rng.random(X.shape) < 0.01] = np.nan
    pairs = Pairs(np.arange(121) * 80, np.tile(np.arange(80, dtype=np.int32), 120))
    sparse, dense = (fit_metric(metric, X[:80], scale, each, 75 - nominal) for each in (SparseOptions, MetricOptions))
    half = np.arange(1, 75, 2)
    for ours, theirs in ((sparse, dense), (sparse.with_columns(half), dense.with_columns(half))):
        found = ours.distances_from(points(ours, X), points(ours, X[:80]))(pairs)
        np.testing.assert_array_equal(found, theirs.distances_from(theirs.points(X), theirs.points(X[:80]))(pairs))


@for_each_backend
def test_thousands_of_tied_rows_are_counted_without_being_measured(backend, metric, monkeypatch):
    n = 20_000
    rows, label = SparseRows(np.arange(n + 1), np.arange(n, dtype=np.int32) // 2, np.ones(n), n), np.arange(n) % 3
    fit = SparseOptions(metric, "none", "impute", n, n, False, False).fit([rows].copy)
    index = SparseSearcher(fit, fit.points(rows, np.arange(n)), TieLabels(label, 3), backend)
    measured = spy(monkeypatch, shortlist, "_finish", lambda best, _, others, *rest: len(best.row) + len(others.row))
    found = index.search(index.points, DEPTH)
    assert sum(measured) == n
    np.testing.assert_array_equal(found.row[:, 0], np.arange(n) ^ 1)
    np.testing.assert_array_equal(found.ties.sum(axis=1), n - 1 - DEPTH)
