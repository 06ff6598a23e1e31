"""The conformance test. Every back end in `BACKENDS` takes it, with every metric that it serves."""

import sys
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pytest

from everyk.cluster.blas import one_blas_thread
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.metric import Metric
from everyk.metrics.sums import rounded
from everyk.options.choices import METRICS
from everyk.search import ranking
from everyk.search.backends import BACKENDS, choose_backend
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.bytes import ByteProducts
from everyk.search.backends.exhaustive import SAMPLED_FROM, Exhaustive
from everyk.search.backends.pruned import Pruned
from everyk.search.index import Index
from everyk.search.neighbours import TieLabels
from everyk.search.symmetric import search_both, search_itself
from everyk.simd.compiling import kernel
from everyk.simd.integers import FUSED, NARROW
from search.brute import assert_found, assert_neighbours, distances, expected_neighbours
from search.hard_data import ROUNDING, TWISTS, drawn
from spying import spy

DEPTH, ROWS = 7, SAMPLED_FROM + 13


@pytest.fixture(autouse=True, scope="module")
def as_in_a_run():
    with one_blas_thread():
        yield


def fitted(name, X):
    d, gaps = X.shape[1], bool(np.isnan(X).any())
    return MetricOptions(name, "none", "max", d, d, gaps, compact=X.itemsize <= 4).fit([X.astype(float)].copy)


def served(*names, among=BACKENDS):
    cases = [(each, name) for each in among for name in names if each.serves(fitted(name, np.eye(3)))]
    return pytest.mark.parametrize(("backend", "metric"), cases, ids=lambda each: getattr(each, "__name__", each))


def indexed(backend, metric, X, label, group):
    return Index(metric, metric.points(X, group), TieLabels(label, 3), backend, threads=2)


def exact(name, queries, X):
    if name == "gower":
        span = np.nanmax(X, axis=0).astype(float) - np.nanmin(X, axis=0)
        return distances(queries, X, name, 1 / span)
    return distances(queries, X, name)


@pytest.mark.parametrize("name", ROUNDING)
@served(*METRICS)
def test_no_estimate_passes_the_error_bound_of_its_distance(backend, metric, name):
    n = 80
    for d in (2, 33, 700):
        X = ROUNDING[name](np.random.default_rng(d), n, d).astype(float)
        index, apart = indexed(backend, fitted(metric, X), X, None, np.arange(n)), exact(metric, X, X)
        queries = index.backend.prepare(index.points)
        lists = index.backend.shortlist(queries, n, 2 * n, np.full(n, np.inf, np.float32))
        assert (lists.filled == n - 1).all()
        keys = lists.keys[:, : n - 1]
        estimate, row = (keys >> 32).astype(np.int32).view(np.float32), keys & 0xFFFFFFFF
        radii = np.take_along_axis(apart, row, axis=1)
        assert ([index.backend.error_bound(queries, radius.copy()) for radius in radii.T] >= estimate.T).all()


@lru_cache(2)
def hard_case(twist, columns):
    X, y = drawn(ROWS, columns, twist)
    return X, y, expected_neighbours(distances(X, X), y, np.eye(ROWS, dtype=bool), DEPTH)


@served("euclidean")
@pytest.mark.parametrize("twist", TWISTS)
def test_every_query_is_exact_on_hard_data(backend, metric, twist):
    for columns in (2, 170):  # More than the axes that pruning keeps.
        X, y, expected = hard_case(twist, columns)
        index = indexed(backend, fitted(metric, X), X, y, np.arange(ROWS))
        assert_found(index.search(index.points, DEPTH), *expected)


@pytest.mark.parametrize("twist", ["far clusters", "one loud column", "twelve orders of length", "heavy tails"])
@served("euclidean")
def test_a_loose_bound_costs_few_exact_distances(backend, metric, twist, monkeypatch):
    X, y = drawn(4 * ROWS, 170, twist)
    if twist == "far clusters":  # Far enough to blur products, and not to blur float32 itself.
        X = np.sign(X.round(-9)) * 1e3 + drawn(4 * ROWS, 170)[0]
    index = indexed(backend, fitted(metric, X), X, y, np.arange(len(X)))
    measured = spy(monkeypatch, ranking, "_finish", lambda _, best, __, others, *rest: len(best) + len(others))
    index.search(index.points.take(slice(100)), DEPTH)
    assert 0 < sum(measured) / 100 < len(X) / 4


@pytest.mark.parametrize(("twist", "suited"), [("decaying", Pruned), ("plain", ByteProducts), ("far clusters", None)])
def test_the_choice_follows_the_data(twist, suited):
    X, _ = drawn(2000, 256, twist)
    X = X[:, :8] @ np.random.default_rng(0).normal(size=(8, 256)) if suited is Pruned else X
    metric = fitted("euclidean", X)
    chosen = choose_backend(metric, metric.points(X), SearchSize(50_000, 50_000, 256, 51))
    assert (chosen is ByteProducts) == (suited is ByteProducts and (FUSED or NARROW))
    assert chosen is Pruned or suited is not Pruned


@pytest.mark.parametrize("twist", ["plain", "grid"])
@served(*METRICS)
def test_every_query_is_exact_with_groups_and_radii(backend, metric, twist):
    X, y = drawn(ROWS + 700, 9, twist)
    X[~X.any(axis=1), 0] = 1
    (X, queries), y, group = np.split(X, [ROWS]), y[:ROWS], np.arange(ROWS) % 5
    asking, fit, apart = np.arange(700) % 7 - 1, fitted(metric, X), exact(metric, queries, X)
    index, points, excluded = indexed(backend, fit, X, y, group), fit.points(queries, asking), asking[:, None] == group
    found = index.search(points, DEPTH)
    assert_neighbours(found, apart, y, excluded)
    within = found.distance[np.arange(700), np.arange(700) % DEPTH]
    assert_neighbours(index.search(points, DEPTH, within), apart, y, excluded | (apart > within[:, None] * (1 + 1e-12)))
    assert_neighbours(index.search(points.take(slice(9)), ROWS), apart[:9], y, excluded[:9])


@served("euclidean", "manhattan", among=[each for each in BACKENDS if issubclass(each, Exhaustive)])
def test_both_rows_of_a_pair_are_served(backend, metric):
    X, y = drawn(ROWS + 600, 20, "grid")
    fit, group, parts = fitted(metric, X), np.arange(len(X)) % 300, (slice(ROWS), slice(ROWS, None))
    a, b = (indexed(backend, fit, X[part], y[part], group[part]) for part in parts)
    apart, excluded = exact(metric, X, X), group[:, None] == group
    assert_neighbours(search_itself(a, DEPTH), apart[:ROWS, :ROWS], y[:ROWS], excluded[:ROWS, :ROWS])
    both = search_both(a, b, DEPTH, np.full(ROWS, np.inf), np.full(600, np.inf))
    for found, own, other in zip(both, parts, parts[::-1], strict=True):
        assert_neighbours(found, apart[own, other], y[other], excluded[own, other])


@kernel
def _chebyshev(columns, queries, b, pairs, out):
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            largest = 0.0
            for c in range(queries.shape[1]):
                largest = max(largest, abs(queries[i, c] - b.values[pairs.row[at], c]) * columns.weight[c])
            out[at] = rounded(largest)


@served("euclidean")
def test_a_new_metric_is_one_module(backend, metric, monkeypatch):
    definition = Metric(_chebyshev, norm="l2", in_norm=lambda distance, columns, gaps: distance * columns**0.5)
    monkeypatch.setitem(sys.modules, "everyk.metrics.chebyshev", SimpleNamespace(METRIC=definition))
    X, y = drawn(300, 4)
    index = indexed(backend, fitted("chebyshev", X), X, y, np.arange(300))
    assert_neighbours(index.search(index.points, DEPTH), distances(X, X, "chebyshev"), y, np.eye(300, dtype=bool))
