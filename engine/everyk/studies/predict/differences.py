"""The columns in which two rows differ most, as their metric sees them, in words."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array, SparseRows, pieces, position_in, width_of
from everyk.data import Examples
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, rows_of
from everyk.studies.base.study_data import StudyData

NAMED = 3
CELLS = 1 << 20
"""Values that are compared at once."""


def describe_differences(data: StudyData, example: Array, voter: Array) -> list[str]:
    """For pairs of positions in the batch and among the training rows: text such as `age: 54 vs 31; sex: f vs m`."""
    (new, example), (known, voter) = _rows(data.evaluated, example), _rows(data.train, voter)
    step, writer = max(1, CELLS // max(width_of(new), width_of(known))), cache(lambda at: _writer(data.evaluated, at))
    parts: list[list[str]] = [[] for _ in example]
    for start in range(0, len(example), step):
        ours, theirs = new[example[start : start + step]], known[voter[start : start + step]]
        pair, column = _largest((_sparse_gaps if data.sparse else _dense_gaps)(data.metric, ours, theirs))
        if not len(pair):
            continue
        values = ((rows.csr() if data.sparse else rows)[pair, column] for rows in (ours, theirs))
        for at, own, one, other in zip((pair + start).tolist(), column.tolist(), *values, strict=True):
            parts[at].append(writer(own)(one, other))
    return ["; ".join(own) for own in parts]


def _rows(examples: Examples, wanted: Array) -> tuple[Any, Array]:
    """The rows that are wanted, in memory and once each, and where each entry of `wanted` is among them."""
    distinct, at = np.unique(wanted, return_inverse=True)
    found = list(pieces(examples.values, distinct))
    return (SparseRows.joined(found) if isinstance(examples.values, SparseRows) else np.concatenate(found)), at


def _dense_gaps(metric: FittedMetric, ours: Array, theirs: Array) -> coo_array:
    """(pairs, columns): what each pair's few largest differences count for."""
    takes = metric.definition.takes
    if takes == "bits":
        gaps = ((ours != 0) != (theirs != 0)) * 1.0
    elif takes == "places":
        gaps = np.abs((ours - theirs + 180.0) % 360 - 180)
        gaps[:, 1] *= np.cos(np.radians(ours[:, 0]))
    elif metric.name == "hamming":
        one, other = (
            rows if metric.fill is None else np.where(np.isnan(rows), metric.fill, rows) for rows in (ours, theirs)
        )
        gaps = (one != other) * 1.0
    else:
        a, b, p = metric.points(ours), metric.points(theirs), metric.n_numeric
        gaps = np.abs(np.hstack([metric.numeric(a) - metric.numeric(b), a.values[:, p:] - b.values[:, p:]]))
        importance = np.ones(gaps.shape[1]) if metric.importance is None else metric.importance
        gaps = np.hstack([gaps[:, :p] * metric.weight, gaps[:, p:].clip(0, 1) * importance[p:]])
        gaps = np.where(np.isnan(gaps), 0 if metric.definition.skips_missing else importance, gaps)
    column = np.argsort(-gaps, axis=1, kind="stable")[:, :NAMED]
    pair = np.arange(len(gaps)).repeat(column.shape[1])
    return coo_array((gaps[pair, column.ravel()], (pair, column.ravel())), gaps.shape)


def _sparse_gaps(metric: Any, ours: Any, theirs: Any) -> coo_array:
    assert isinstance(metric, SparseMetric)
    gaps = coo_array(abs(rows_of(metric.points(ours)).csr() - rows_of(metric.points(theirs)).csr()))
    size = gaps.data
    if metric.scaled and metric.rescale is None:
        size = size * np.append(metric.weight, 0)[position_in(metric.known, gaps.col)]
    size = np.where((gaps.col >= metric.numeric_columns) | (metric.name == "hamming"), gaps.data != 0, size)
    size = np.where(np.isnan(gaps.data), not metric.definition.skips_missing, size)
    return coo_array((size, gaps.coords), gaps.shape)


def _largest(gaps: coo_array) -> tuple[Array, Array]:
    """The pair and the column of each pair's largest differences, in order. Of equals, the first columns."""
    order = np.lexsort((gaps.col, -gaps.data, gaps.row))
    order = order[gaps.data[order] > 0]
    pair = gaps.row[order]
    named = np.arange(len(pair)) - np.searchsorted(pair, pair) < NAMED
    return pair[named], gaps.col[order[named]]


def _writer(examples: Examples, column: int) -> Callable[[Any, Any], str]:
    columns, nominal = examples.columns, column - len(examples.columns.numeric)
    name = columns.names[column]
    first = (
        columns.omitted[nominal] if nominal >= 0 and columns.omitted and isinstance(examples.values, SparseRows) else 0
    )

    def text(value: Any, digits: int) -> str:
        if value != value:
            return "?"
        if nominal >= 0:
            return columns.nominal[name][int(value) + first]
        if columns.kinds.get(name) == "date":
            return str(pd.Timestamp(round(value * 86400), unit="s")).removesuffix(" 00:00:00")
        return f"{value:z.{digits}g}"

    def written(one: Any, other: Any) -> str:
        ours, theirs = text(one, 6), text(other, 6)
        if ours == theirs and one != other:
            ours, theirs = text(one, 15), text(other, 15)
        return f"{name}: {ours} vs {theirs}"

    return written
