"""Each fast path, reached through the public interface, gives what brute force gives."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import everyk
from everyk.options.choices import VOTE_TIES
from everyk.search import backends
from everyk.search.backends.backend import MIN_ROWS_TO_SAMPLE
from everyk.search.backends.products import MIN_VALUES_FOR_PRODUCTS
from everyk.search.shortlist import MAX_SORTED_DEPTH
from everyk.simd.lanes import WIDTH
from everyk.voting import one_pass, votes
from everyk.voting.rules import RULES
from search.brute import assert_exact
from search.hard_data import TWISTS, drawn
from spying import spy

K = 7
SHAPES = {
    "sample": (MIN_ROWS_TO_SAMPLE + 13, 9),
    "products": (MIN_VALUES_FOR_PRODUCTS // 150 + 13, 150),
    "tree": (2101, 2),
    "symmetric": (4 * MIN_ROWS_TO_SAMPLE + 13, 12),
}


def sweep(X, y, **options):
    if isinstance(X, np.ndarray) and float(X.max()) == 1e30:  # These would be read as codes for missing values.
        options["keep_values"] = [1e30, -1e30]
    return everyk.sweep(X, y, **{"k": [1, K], "rules": ["majority"], "copies": "vote", "workers": 1} | options)


@pytest.mark.parametrize("twist", list(TWISTS)[7:])
@pytest.mark.parametrize("path", ["products", "symmetric"])
def test_leave_one_out_is_exact(paths, path, twist):
    X, y = drawn(*SHAPES[path], twist)
    assert_exact(sweep(X, y, block=len(X) // 3 + 1), X, y, checked=24 if path == "products" else 64)
    # Data that would blur products may go by differences instead.
    assert path in paths() or (path == "products" and twist in ("far clusters", "sorted", "shell", "all magnitudes"))
    assert "again" in paths() or twist not in ("far clusters", "one small far cluster", "shell")


@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
@pytest.mark.parametrize("path", SHAPES)
def test_other_metrics_are_exact(paths, path, metric):
    X, y = drawn(*SHAPES[path])
    assert_exact(sweep(X, y, metric=metric), X, y, metric=metric, checked=24)
    assert (path in paths()) == ((path, metric) != ("products", "manhattan"))


@pytest.mark.parametrize("path", ["sample", "products", "tree"])
def test_queries_far_outside_the_range_are_exact(paths, path):
    X, y = drawn(*SHAPES[path])
    queries = X[:256] * 10.0 ** np.array([0, 2, 5, 8, 14, 20, 40, 140] * 32)[:, None]
    assert_exact(sweep(X, y, test=(queries, y[:256])), X, y, queries)
    assert {path, "again"} <= paths()


@pytest.mark.parametrize("blas", [False, True])
def test_symmetric_tiles_of_products_keep_groups_apart(paths, blas, monkeypatch):
    monkeypatch.setattr("everyk.search.backends.products.USE_BLAS", blas)
    n = 4 * MIN_ROWS_TO_SAMPLE + 13
    X, y = drawn(n, MIN_VALUES_FOR_PRODUCTS // n + 1)
    group = np.arange(n) % 1000
    X += drawn(1000, X.shape[1])[0][group] * 3
    assert_exact(sweep(X, y, group=group, block=n // 3 + 1), X, y, group=group, checked=24)
    assert {"symmetric", "products"} <= paths()


@pytest.mark.parametrize("path", ["sample", "symmetric"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_missing_values_and_categories_are_exact(paths, path, metric):
    rng, n = np.random.default_rng(0), SHAPES[path][0]
    X, y = np.hstack([rng.integers(0, 41, (n, 4)) / 40, rng.integers(0, 2, (n, 3))]), rng.integers(0, 3, n)
    X[rng.random(X.shape) < 0.15] = np.nan
    X[0] = np.nan
    table = pd.DataFrame(X).rename(columns=str)
    table = table.assign(**{name: table[name].map({0: "p", 1: "q"}) for name in "456"})
    assert_exact(sweep(table, y, metric=metric, missing="impute" if metric == "gower" else "max"), X, y, metric=metric)
    assert path in paths()


@pytest.mark.parametrize("memory", [None, "16MB"])
@pytest.mark.parametrize("levels", [2, 9])
@pytest.mark.parametrize("evaluation", ["leave-one-out", "groups", "folds", "refitted folds", "test", "grouped test"])
def test_collapsed_copies_are_exact(paths, evaluation, levels, memory):
    rng, n = np.random.default_rng(levels), 70_000 if memory else 6 * MIN_ROWS_TO_SAMPLE
    X, y, group = rng.integers(0, levels, (n, 3)).astype(float), rng.integers(0, 3, n), rng.integers(0, 3, n)
    X[::50] += rng.integers(0, 60, X[::50].shape) / 4  # Some rows have no copy, or few.
    options, checked = {"memory": memory}, {"checked": 12 if memory else 96}
    if "test" in evaluation:
        queries, query_group = X[:300] + rng.integers(0, 2, (300, 3)) / 2, group[300:600]
        options["test"], checked["queries"] = (queries, y[:300]), queries
    data = X
    if evaluation == "grouped test":
        data, test_frame = (
            pd.DataFrame(a, columns=list("uvw")).assign(g=b) for a, b in ((X, group), (queries, query_group))
        )
        options |= {"test": (test_frame, y[:300]), "group": "g", "scale": "none"}
        checked |= {"group": group, "asking": query_group}
    if evaluation == "groups":
        options["group"] = checked["group"] = group
    if "folds" in evaluation:
        options |= {"folds": 3, "class_weight": "balanced" if "refitted" in evaluation else "none"}
        y = np.arange(n) % 2  # Equal classes, up to a row, keep the weights at 1.
        X, y, data = (rows[: n - n % 6] for rows in (X, y, data))
    result = sweep(data, y, **options)
    assert_exact(result, X, y, **checked, **({"group": result.fold.values} if "folds" in evaluation else {}))
    assert "duplicates" in paths()


@pytest.mark.parametrize("twist", ["plain", "grid", "sorted", "outliers"])
def test_slabs_are_exact(paths, twist):
    X, y = drawn(40_000, 2 * WIDTH, twist)
    assert_exact(sweep(X, y, test=(X[::2500], y[::2500]), memory="16MB"), X, y, X[::2500], checked=4)
    assert "slabs" in paths()


@pytest.mark.parametrize("depth", [MAX_SORTED_DEPTH, MAX_SORTED_DEPTH + 1])
@pytest.mark.parametrize("path", ["sample", "tree"])
def test_deep_lists_are_sorted(paths, path, depth):
    X, y = drawn(*SHAPES[path], "grid")
    assert_exact(sweep(X, y, test=(X[:256], y[:256]), k=[depth]), X, y, X[:256])
    assert path in paths()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("columns", [WIDTH - 1, WIDTH, WIDTH + 1, 2 * WIDTH + 5])
def test_rows_as_wide_as_a_vector_are_exact(columns, metric):
    X, y = drawn(70, columns)
    X = X * np.arange(1.0, columns + 1)
    scaled = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    assert_exact(sweep(X, y, metric=metric, scale="minmax", k=[69]), scaled, y, metric=metric)


@pytest.mark.parametrize(
    ("twist", "metric", "name"), [("decaying", "cosine", "pruning"), ("plain", "euclidean", "int8")]
)
def test_a_sweep_has_the_same_bits_under_every_back_end(twist, metric, name, monkeypatch):
    X, y = drawn(4 * MIN_ROWS_TO_SAMPLE + 13, 170, twist)
    expected = sweep(X, y, metric=metric)
    [backend] = [each for each in backends.BACKENDS if each.name.startswith(name)]
    monkeypatch.setattr(backends, "BACKENDS", [backend])
    monkeypatch.setattr(backend, "is_worthwhile", lambda *given: True)
    assert name in sweep(X, y, metric=metric, dry_run=True).search
    xr.testing.assert_identical(sweep(X, y, metric=metric, workers=2), expected)
    assert_exact(expected, X, y, metric=metric)


@pytest.mark.parametrize("vote_ties", VOTE_TIES)
def test_votes_in_vectors_have_the_bits_of_single_votes(vote_ties, monkeypatch):
    X, y = drawn(900, 3)
    X[:40], y = X[40:80], np.arange(900) % 13 % 9
    options = {
        "k": "1-40",
        "rules": [name for name, rule in RULES.items() if rule.case not in (None, one_pass.DUDANI)],
        "vote_ties": vote_ties,
    }
    options |= {"class_weight": "balanced" if vote_ties == "first" else "none", "threshold": 0.25}
    monkeypatch.setattr(votes, "VECTORS_FROM", np.inf)
    expected = sweep(X, y, **options)
    monkeypatch.setattr(votes, "VECTORS_FROM", 0)
    served = spy(monkeypatch, one_pass, "vote_all", lambda *given: given[-1].mean())
    xr.testing.assert_identical(sweep(X, y, **options), expected)
    assert 0 < served[0] < 1
