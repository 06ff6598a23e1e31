"""A float64 search and majority vote from SciPy's distances, for data too large for the slow reference."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances


def distances(queries, train, metric="euclidean", weight=None, p=2):
    """Query by training row. Under `gower` and with gaps, the columns must span 0 to 1 once they are weighted."""
    queries, train = queries.astype(float), train.astype(float)
    if metric == "correlation":  # SciPy's formula cancels the digits of small distances.
        queries, train = (rows - rows[:, :1] for rows in (queries, train))
        return distances(*(rows - rows.mean(axis=1, keepdims=True) for rows in (queries, train)), "cosine")
    if metric == "cosine":
        queries, train = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, train))
    if metric == "precomputed":
        found = queries
    elif metric == "haversine":
        found = 6371.0088 * haversine_distances(np.radians(queries), np.radians(train))
    elif metric == "tanimoto":
        found = cdist(queries != 0, train != 0, "jaccard")
    elif metric == "minkowski" and p > 4:  # SciPy's powers would leave float64's range.
        largest = cdist(queries, train, "chebyshev").clip(1e-300)
        found = largest * np.linalg.norm((queries[:, None] - train) / largest[..., None], p, axis=2)
    elif metric in ("chebyshev", "hamming", "minkowski"):
        found = cdist(queries, train, metric, **({"p": p} if metric == "minkowski" else {}))
    elif np.isnan(queries).any() or np.isnan(train).any():
        found = _with_gaps(queries, train, metric)
    elif metric in ("manhattan", "gower"):
        found = cdist(queries, train, "cityblock", w=weight) / (train.shape[1] if metric == "gower" else 1)
    else:
        found = cdist(queries, train, "sqeuclidean") / 2 if metric == "cosine" else cdist(queries, train)
    if metric == "cosine":
        found[found < 1e-31] = 0  # Parallel rows.
    fraction, exponent = np.frexp(found)
    return np.ldexp(np.rint(np.ldexp(fraction, 33)), exponent - 33)


def _with_gaps(queries, train, metric):
    summed, present = np.zeros((2, len(queries), len(train)))
    for asked, column in zip(queries.T, train.T, strict=True):
        step = np.abs(asked[:, None] - column)
        present += ~np.isnan(step)
        step[np.isnan(step)] = metric != "gower"
        summed += step**2 if metric == "euclidean" else step
    if metric == "gower":
        return np.where(present, summed / present.clip(1), 1)
    return np.sqrt(summed) if metric == "euclidean" else summed


def nearest(apart, depth):
    """Each query's rows and distances, by distance and then by number, and which rows lie at the last distance."""
    radius = np.partition(apart, depth - 1, axis=1)[:, depth - 1, None]
    query, row = np.nonzero(apart <= radius)
    order = np.lexsort((row, apart[query, row], query))
    row = row[order][np.searchsorted(query, np.arange(len(apart)))[:, None] + np.arange(depth)]
    distance = np.take_along_axis(apart, row, axis=1)
    return np.where(np.isinf(distance), -1, row), distance, (apart == radius) & np.isfinite(radius)


def expected_neighbours(apart, label, excluded, depth):
    """The rows, the distances, and by label the further ties."""
    row, distance, tied = nearest(np.where(excluded, np.inf, apart), depth)
    np.put_along_axis(tied, row, False, axis=1)
    return row, distance, [tied[:, label == each].sum(axis=1) for each in range(3)]


def assert_found(found, row, distance, ties):
    np.testing.assert_array_equal(found.row, row)
    np.testing.assert_allclose(found.distance, distance, rtol=2.0**-31)
    np.testing.assert_array_equal(found.ties.toarray().T, ties)


def assert_neighbours(found, apart, label, excluded):
    assert_found(found, *expected_neighbours(apart, label, excluded, found.row.shape[1]))


def assert_exact(result, X, y, queries=None, metric="euclidean", group=None, asking=None, checked=96):
    """Neighbours, distances and the majority's support at the largest k, for examples spread over the input.

    Rows whose `group` equals a query's `asking` may not vote; by default each row bars itself.
    """
    depth = result.sizes["nth"]
    some = np.unique(np.linspace(0, result.sizes["example"] - 1, checked).astype(int))
    apart = distances((X if queries is None else queries)[some], X, metric)
    if queries is None:
        group = asking = np.arange(len(X)) if group is None else group
    if group is not None:
        apart[asking[some, None] == group] = np.inf
    order, distance, tied = nearest(apart, depth)
    inside = apart < distance[:, -1:]
    got = result.isel(example=some, k=-1).sel(rule="majority")
    np.testing.assert_array_equal(got.neighbour, order)
    np.testing.assert_allclose(got.distance, distance, rtol=2.0**-31)
    own = got.label.values[:, None] == y
    places = (inside & own).sum(axis=1) + (depth - inside.sum(axis=1)) * (tied & own).sum(axis=1) / tied.sum(axis=1)
    np.testing.assert_allclose(got.support, places / depth, rtol=1e-12)
