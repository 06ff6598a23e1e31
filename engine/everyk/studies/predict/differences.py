"""The part of an explanation that names the columns in which a query and a voter differ most, under their metric."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array, SparseRows, pieces, position_in, width_of
from everyk.data import Examples
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, sparse_values
from everyk.studies.base.data import StudyData

MAX_NAMED = 3
"""The most columns that are named for one pair."""
BATCH_CELLS = 1 << 20
"""The most values that are compared at once."""


def describe_differences(data: StudyData, example: Array, voter: Array) -> list[str]:
    """Return text such as `age: 54 vs 31; sex: f vs m` for each pair of a query's and a training row's position."""
    query_rows, example = _load_rows(data.evaluated, example)
    voter_rows, voter = _load_rows(data.train, voter)
    step = max(1, BATCH_CELLS // max(width_of(query_rows), width_of(voter_rows)))
    measure = _sparse_differences if data.sparse else _dense_differences
    formatter = cache(partial(_formatter, data.evaluated))
    phrases: list[list[str]] = [[] for _ in example]
    for start in range(0, len(example), step):
        queries, voters = query_rows[example[start : start + step]], voter_rows[voter[start : start + step]]
        pairs, columns = _largest(measure(data.metric, queries, voters))
        if not len(pairs):
            continue
        values = ((rows.csr() if data.sparse else rows)[pairs, columns] for rows in (queries, voters))
        for pair, column, one, other in zip((pairs + start).tolist(), columns.tolist(), *values, strict=True):
            phrases[pair].append(formatter(column)(one, other))
    return ["; ".join(of_pair) for of_pair in phrases]


def _load_rows(examples: Examples, wanted: Array) -> tuple[Any, Array]:
    """Return the `wanted` rows in memory, once each, and where each entry of `wanted` is among them."""
    distinct, at = np.unique(wanted, return_inverse=True)
    parts = list(pieces(examples.values, distinct))
    return (SparseRows.joined(parts) if isinstance(examples.values, SparseRows) else np.concatenate(parts)), at


def _dense_differences(metric: FittedMetric, queries: Array, voters: Array) -> coo_array:
    """Return, as (pairs, columns), how much each pair's few largest differences count under the metric."""
    takes = metric.definition.takes
    if takes == "bits":
        sizes = ((queries != 0) != (voters != 0)) * 1.0
    elif takes == "places":
        sizes = np.abs((queries - voters + 180.0) % 360 - 180)
        sizes[:, 1] *= np.cos(np.radians(queries[:, 0]))
    elif metric.name == "hamming":
        if metric.fill is not None:
            queries, voters = (np.where(np.isnan(rows), metric.fill, rows) for rows in (queries, voters))
        sizes = (queries != voters) * 1.0
    else:
        a, b, p = metric.points(queries), metric.points(voters), metric.n_numeric
        sizes = np.abs(np.hstack([metric.numeric(a) - metric.numeric(b), a.values[:, p:] - b.values[:, p:]]))
        importance = np.ones(sizes.shape[1]) if metric.importance is None else metric.importance
        sizes = np.hstack([sizes[:, :p] * metric.weight, sizes[:, p:].clip(0, 1) * importance[p:]])
        sizes = np.where(np.isnan(sizes), 0 if metric.definition.skips_missing else importance, sizes)
    column = np.argsort(-sizes, axis=1, kind="stable")[:, :MAX_NAMED]
    pair = np.arange(len(sizes)).repeat(column.shape[1])
    return coo_array((sizes[pair, column.ravel()], (pair, column.ravel())), sizes.shape)


def _sparse_differences(metric: Any, queries: Any, voters: Any) -> coo_array:
    assert isinstance(metric, SparseMetric)
    differences = coo_array(
        abs(sparse_values(metric.points(queries)).csr() - sparse_values(metric.points(voters)).csr())
    )
    size = differences.data
    if metric.scaled and metric.rescale is None:
        size = size * np.append(metric.weight, 0)[position_in(metric.known, differences.col)]
    is_nominal = (differences.col >= metric.numeric_columns) | (metric.name == "hamming")
    size = np.where(is_nominal, differences.data != 0, size)
    size = np.where(np.isnan(differences.data), not metric.definition.skips_missing, size)
    return coo_array((size, differences.coords), differences.shape)


def _largest(sizes: coo_array) -> tuple[Array, Array]:
    """Return the pair and the column of each pair's largest differences, in order. Of equals, the first columns."""
    order = np.lexsort((sizes.col, -sizes.data, sizes.row))
    order = order[sizes.data[order] > 0]
    pair = sizes.row[order]
    named = np.arange(len(pair)) - np.searchsorted(pair, pair) < MAX_NAMED
    return pair[named], sizes.col[order[named]]


def _formatter(examples: Examples, column: int) -> Callable[[Any, Any], str]:
    """Return a function that writes two values of a column as `name: one vs other`."""
    columns, nominal = examples.columns, column - len(examples.columns.numeric)
    name = columns.names[column]
    counts_from_omitted = nominal >= 0 and columns.omitted and isinstance(examples.values, SparseRows)
    first = columns.omitted[nominal] if counts_from_omitted else 0

    def text(value: Any, digits: int) -> str:
        if value != value:
            return "?"
        if nominal >= 0:
            return columns.nominal[name][int(value) + first]
        if columns.kinds.get(name) == "date":
            return str(pd.Timestamp(round(value * 86400), unit="s")).removesuffix(" 00:00:00")
        return f"{value:z.{digits}g}"

    def compare(one: Any, other: Any) -> str:
        left, right = text(one, 6), text(other, 6)
        if left == right and one != other:
            left, right = text(one, 15), text(other, 15)
        return f"{name}: {left} vs {right}"

    return compare
