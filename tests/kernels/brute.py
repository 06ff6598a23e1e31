"""A vectorised float64 search and majority vote, for data too large for the slow reference."""

import numpy as np


def distances(queries, train, metric="euclidean"):
    """Query by training row. Under `gower` and with gaps, the columns must span 0 to 1."""
    queries, train = queries.astype(float), train.astype(float)
    if metric == "cosine":
        queries, train = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, train))
    summed, present = np.zeros((2, len(queries), len(train)))
    for asked, column in zip(queries.T, train.T, strict=True):
        step = np.abs(asked[:, None] - column)
        if np.isnan(asked).any() or np.isnan(column).any():
            present += ~np.isnan(step)
            step[np.isnan(step)] = metric != "gower"
        else:
            present += 1
        summed += step if metric in ("manhattan", "gower") else step**2
    if metric == "gower":
        summed = np.where(present, summed / present.clip(1), 1)
    fraction, exponent = np.frexp(np.sqrt(summed) if metric == "euclidean" else summed / (1 + (metric == "cosine")))
    return np.ldexp(np.rint(np.ldexp(fraction, 33)), exponent - 33)


def assert_exact(result, X, y, queries=None, metric="euclidean", circle=None, asking=None, checked=96):
    """Neighbours, distances and the majority's support at the largest k, for examples spread over the input.

    Rows whose `circle` equals a query's `asking` may not vote; by default each row bars itself.
    """
    depth = result.sizes["nth"]
    some = np.unique(np.linspace(0, result.sizes["example"] - 1, checked).astype(int))
    apart = distances((X if queries is None else queries)[some], X, metric)
    if queries is None:
        circle = asking = np.arange(len(X)) if circle is None else circle
    if circle is not None:
        apart[asking[some, None] == circle] = np.inf
    radius = np.partition(apart, depth - 1, axis=1)[:, depth - 1, None]
    inside, tied = apart < radius, apart == radius
    near = [np.flatnonzero(row) for row in inside | tied]
    order = np.array(
        [rows[np.argsort(line[rows], kind="stable")[:depth]] for rows, line in zip(near, apart, strict=True)]
    )
    got = result.isel(example=some, k=-1).sel(rule="majority")
    np.testing.assert_array_equal(got.neighbour, order)
    np.testing.assert_allclose(got.distance, np.take_along_axis(apart, order, axis=1), rtol=2.0**-31)
    own = got.label.values[:, None] == y
    places = (inside & own).sum(axis=1) + (depth - inside.sum(axis=1)) * (tied & own).sum(axis=1) / tied.sum(axis=1)
    np.testing.assert_allclose(got.support, places / depth, rtol=1e-12)
