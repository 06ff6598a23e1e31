"""Growing a tree by gain ratio."""

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.c45.gains import MIN_ROWS, SMALL, gains
from everyk.studies.local_k.predictors.c45.nodes import Node, Split, errors


def grow(columns: Array, n_numeric: int, label: Array) -> Node:
    """The unpruned tree. `columns` is (d, n), the numeric ones first; every class code occurs in `label`."""
    n = len(label)
    xlogx = np.arange(n + 1) * np.log2(np.arange(n + 1).clip(1))
    distinct = [np.unique(values) for values in columns]
    # A column with very many categories has an inflated gain: it stays out of the average, unless all are like it.
    averaged = np.array([j < n_numeric or len(values) < 0.3 * n - SMALL for j, values in enumerate(distinct)], bool)
    averaged |= not averaged.any()
    root = Node(np.arange(n, dtype=np.int32), np.bincount(label))
    branch = np.zeros(n, np.min_scalar_type(n))
    # Columns are sorted once; each split keeps its rows in those orders.
    stack = [(root, columns.argsort(axis=1).astype(np.int32))]
    while stack:
        node, order = stack.pop()
        if len(node.rows) < 2 * MIN_ROWS or not errors(node.counts):
            continue
        gain, information, cut = gains(columns, n_numeric, np.ascontiguousarray(order), label, node.counts, xlogx)
        if (column := _best_column(gain, information, averaged)) is None:
            continue
        node.split = Split(column, _threshold(distinct[column], cut[column]) if column < n_numeric else None)
        parts = node.split.divide(columns, node.rows)
        for number, rows in enumerate(parts.values()):
            branch[rows] = number
        order = np.take_along_axis(order, branch[order].argsort(axis=1, kind="stable"), axis=1)
        for code, rows in parts.items():
            node.children[code] = Node(rows, np.bincount(label[rows], minlength=len(root.counts)))
            stack.append((node.children[code], order[:, : len(rows)].copy()))
            order = order[:, len(rows) :]
    return root


def _best_column(gain: Array, information: Array, averaged: Array) -> int | None:
    """The column of greatest gain ratio among those with at least the average gain; of equals, the first."""
    counted = gain[averaged & ~np.isnan(gain)]
    if not len(counted):
        return None
    best, best_ratio = None, 0.0
    for column in np.flatnonzero(gain >= counted.mean() - 1e-3).tolist():
        if (ratio := gain[column] / information[column]) > best_ratio + SMALL:
            best, best_ratio = column, ratio
    return best


def _threshold(distinct: Array, cut: float) -> float:
    """C4.5 lowers a cut to the next value that occurs anywhere in the training rows."""
    return float(distinct[distinct.searchsorted(cut + SMALL) - 1] + SMALL)
