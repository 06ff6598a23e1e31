"""The conformance test. Every back end in `BACKENDS` takes it, with every metric that it serves."""

from functools import lru_cache

import numpy as np
import pytest

from everyk.execution.process import one_blas_thread
from everyk.metrics.fitted import MetricOptions
from everyk.options.choices import METRICS
from everyk.search import shortlist
from everyk.search.backends import BACKENDS, choose_backend
from everyk.search.backends.backend import MIN_ROWS_TO_SAMPLE, Exhaustive, SearchSize
from everyk.search.backends.int8 import BYTE_SPEED, Int8Products
from everyk.search.backends.pruned import PrunedProducts
from everyk.search.neighbours import TieLabels
from everyk.search.searcher import Searcher, search_both, search_itself
from everyk.search.threads import searching_on
from search.brute import assert_found, assert_neighbours, distances, expected_neighbours
from search.hard_data import METRIC_INPUTS, ROUNDING, TWISTS, drawn
from slow_cases import slow_except
from spying import spy

DEPTH, ROWS = 7, MIN_ROWS_TO_SAMPLE + 13
POWERS = {f"minkowski {p}": p for p in (0.05, 3, 15.5, 40)}
FORMS = [*(name for name in METRICS if name != "minkowski"), *POWERS, "hamming of bits"]
"""Each is a metric's name, followed by whatever else decides which back ends serve it."""
HARDEST = ("decaying with heavy tails", "near copies", "far clusters", "outliers", "shell", "grid", "all magnitudes")


@pytest.fixture(autouse=True, scope="module")
def blas_as_in_a_run():
    with one_blas_thread():
        yield


@pytest.fixture(autouse=True)
def device(request):
    if "backend" in request.fixturenames and request.getfixturevalue("backend").on_gpu:
        request.getfixturevalue("gpu")


def fit_metric(name, X):
    d, gaps = X.shape[1], bool(np.isnan(X).any())
    options = MetricOptions(name.split()[0], "none", "max", d, d, gaps, X.itemsize <= 4, p=POWERS.get(name, 2))
    return options.fit([X.astype(float)].copy)


def as_metric_input(name, X, n=None):
    return METRIC_INPUTS[name](X, n or len(X)) if name in METRIC_INPUTS else X


def for_each_backend(*names, among=BACKENDS):
    """Parametrize a test by each of these metrics, with each back end that serves it."""
    metrics = {name: fit_metric(name, as_metric_input(name, drawn(5, 3)[0])) for name in names}
    cases = [(each, name) for each in among for name in names if each.supports(metrics[name])]
    assert {name for _, name in cases} == set(names)
    return pytest.mark.parametrize(("backend", "metric"), cases, ids=lambda each: getattr(each, "__name__", each))


def build_searcher(backend, metric, X, label, group):
    points = metric.points_of(np.arange(len(X), dtype=np.int32)[:, None], group) if metric.by_number else None
    return Searcher(metric, points or metric.points(X, group), TieLabels(label, 3), backend, threads=2)


def exact_distances(name, queries, X):
    if name == "gower":
        span = np.nanmax(X, axis=0).astype(float) - np.nanmin(X, axis=0)
        return distances(queries, X, name, 1 / span)
    return distances(queries, X, name.split()[0], p=POWERS.get(name, 2))


@pytest.mark.parametrize("name", ROUNDING)
@for_each_backend(*FORMS)
def test_no_estimate_passes_the_error_bound_of_its_distance(backend, metric, name):
    n = 80
    for d in (2, 33) if metric in POWERS else (2, 33, 1100 if metric == "tanimoto" else 700):
        X = as_metric_input(metric, ROUNDING[name](np.random.default_rng(d), n, d).astype(float))
        index, distance = (
            build_searcher(backend, fit_metric(metric, X), X, None, np.arange(n)),
            exact_distances(metric, X, X),
        )
        queries = index.backend.prepare(index.metric.points(X, np.arange(n)))
        lists = index.backend.shortlist(queries, n, 2 * n, np.full(n, np.inf, np.float32))
        assert (lists.filled == n - 1).all()
        keys = lists.keys[:, : n - 1]
        estimate, row = (keys >> 32).astype(np.int32).view(np.float32), keys & 0xFFFFFFFF
        radii = np.take_along_axis(distance, row, axis=1)
        assert ([index.backend.error_bound(queries, radius.copy()) for radius in radii.T] >= estimate.T).all()


@lru_cache(2)
def hard_case(twist, columns):
    X, y = drawn(ROWS, columns, twist)
    return X, y, expected_neighbours(distances(X, X), y, np.eye(ROWS, dtype=bool), DEPTH)


@for_each_backend("euclidean")
@pytest.mark.parametrize("twist", slow_except(TWISTS, *HARDEST))
def test_every_query_is_exact_on_hard_data(backend, metric, twist):
    for columns in (2, 170):  # More than the axes that pruning keeps.
        X, y, expected = hard_case(twist, columns)
        index = build_searcher(backend, fit_metric(metric, X), X, y, np.arange(ROWS))
        assert_found(index.search(index.points, DEPTH), *expected)


@pytest.mark.parametrize("twist", ["far clusters", "one loud column", "twelve orders of length", "heavy tails"])
@for_each_backend("euclidean")
def test_a_loose_bound_costs_few_exact_distances(backend, metric, twist, monkeypatch):
    X, y = drawn(4 * ROWS, 170, twist)
    if twist == "far clusters":  # Far enough to blur products, and not to blur float32 itself.
        X = np.sign(X.round(-9)) * 1e3 + drawn(4 * ROWS, 170)[0]
    index = build_searcher(backend, fit_metric(metric, X), X, y, np.arange(len(X)))
    measured = spy(monkeypatch, shortlist, "_finish", lambda _, best, __, others, *rest: len(best) + len(others))
    index.search(index.points.take(slice(100)), DEPTH)
    assert 0 < sum(measured) / 100 < len(X) / 4


@pytest.mark.parametrize(
    ("twist", "best"), [("decaying", PrunedProducts), ("plain", Int8Products), ("far clusters", None)]
)
def test_the_choice_follows_the_data(twist, best):
    X, _ = drawn(2000, 256, twist)
    X = X[:, :8] @ np.random.default_rng(0).normal(size=(8, 256)) if best is PrunedProducts else X
    metric = fit_metric("euclidean", X)
    chosen = choose_backend(metric, metric.points(X), SearchSize(50_000, 50_000, 256, 51))
    assert (chosen is Int8Products) == (best is Int8Products and BYTE_SPEED.get() > 1)
    assert chosen is PrunedProducts or best is not PrunedProducts


@pytest.mark.parametrize(
    ("rows", "columns", "spread", "prunes"), [(100_000, 20, 20, False), (25_000, 20, 4, False), (10**6, 20, 4, True)]
)
def test_pruning_needs_boxes_that_exclude_and_rows_enough_to_repay_it(rows, columns, spread, prunes):
    X = drawn(2000, columns)[0] * np.where(np.arange(columns) < spread, 1, 0.05)
    metric = fit_metric("euclidean", X)
    assert PrunedProducts.is_worthwhile(metric, metric.points(X), SearchSize(rows, rows, columns, 51, True)) == prunes


@pytest.mark.parametrize("twist", slow_except(["plain", "grid"], "grid"))
@for_each_backend(*FORMS)
def test_every_query_is_exact_with_groups_and_radii(backend, metric, twist):
    X, y = drawn(ROWS + 700, 9, twist)
    X[~X.any(axis=1), 0] = 1
    (X, queries), y, group = np.split(as_metric_input(metric, X, ROWS), [ROWS]), y[:ROWS], np.arange(ROWS) % 5
    query_group, fit, distance = np.arange(700) % 7 - 1, fit_metric(metric, X), exact_distances(metric, queries, X)
    index, points, excluded = (
        build_searcher(backend, fit, X, y, group),
        fit.points(queries, query_group),
        query_group[:, None] == group,
    )
    found = index.search(points, DEPTH)
    assert_neighbours(found, distance, y, excluded)
    within = found.distance[np.arange(700), np.arange(700) % DEPTH]
    assert_neighbours(
        index.search(points, DEPTH, within), distance, y, excluded | (distance > within[:, None] * (1 + 1e-12))
    )
    assert_neighbours(index.search(points.take(slice(9)), ROWS), distance[:9], y, excluded[:9])


@for_each_backend(
    "euclidean",
    "manhattan",
    "chebyshev",
    "tanimoto",
    "hamming of bits",
    among=[each for each in BACKENDS if issubclass(each, Exhaustive)],
)
def test_threads_may_share_the_reference_rows(backend, metric, monkeypatch):
    X, y = drawn(ROWS, 20, "grid")
    X, group = as_metric_input(metric, X), np.arange(ROWS) % 300
    index = build_searcher(backend, fit_metric(metric, X), X, y, group)
    monkeypatch.setattr("everyk.search.backends.backend.VALUES_PER_THREAD", 1)
    assert len(index.backend.split_reference(3)) == (1 if backend.__name__ == "ListedBits" else 3)
    with searching_on(3):
        found = index.search(index.points.take(slice(40)), DEPTH)
    assert_neighbours(found, exact_distances(metric, X[:40], X), y, group[:40, None] == group)


def test_the_first_small_batches_need_no_quantised_copy_of_the_rows(monkeypatch):
    X, y = drawn(ROWS, 20, "grid")
    group, index = np.arange(ROWS), build_searcher(Int8Products, fit_metric("euclidean", X), X, y, np.arange(ROWS))
    monkeypatch.setattr("everyk.search.backends.backend.VALUES_PER_THREAD", 1)
    monkeypatch.setattr("everyk.search.backends.int8.SLAB_VALUES", 20 * 101)
    kept = []
    for threads in (1, 3, 2, 1, 3):
        with searching_on(threads):
            found = index.search(index.points.take(slice(40)), DEPTH)
        assert_neighbours(found, distances(X[:40], X), y, group[:40, None] == group)
        kept.append(bool(index.backend.reference.forms))
    assert (kept[0], kept[-1]) == (False, True)


@for_each_backend(
    "euclidean",
    "manhattan",
    "chebyshev",
    "tanimoto",
    "hamming of bits",
    among=[each for each in BACKENDS if issubclass(each, Exhaustive)],
)
def test_both_rows_of_a_pair_are_served(backend, metric):
    X, y = drawn(ROWS + 600, 20, "grid")
    X = as_metric_input(metric, X)
    fit, group, parts = fit_metric(metric, X), np.arange(len(X)) % 300, (slice(ROWS), slice(ROWS, None))
    a, b = (build_searcher(backend, fit, X[part], y[part], group[part]) for part in parts)
    distance, excluded = exact_distances(metric, X, X), group[:, None] == group
    assert_neighbours(search_itself(a, DEPTH), distance[:ROWS, :ROWS], y[:ROWS], excluded[:ROWS, :ROWS])
    both = search_both(a, b, DEPTH, np.full(ROWS, np.inf), np.full(600, np.inf))
    for found, own, other in zip(both, parts, parts[::-1], strict=True):
        assert_neighbours(found, distance[own, other], y[other], excluded[own, other])
