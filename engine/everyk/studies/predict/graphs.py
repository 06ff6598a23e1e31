"""Sparse distances under `precomputed`, such as a neighbours transformer gives: a row lists only its neighbours.

They are kept as `SparseRows` with their zeros, since a listed 0 is a distance. Nothing is searched or written out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array, SparseRows, position_in
from everyk.data.examples import Examples
from everyk.errors import EverykError
from everyk.options.reading import Reading
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.studies.base.data import Origin
from everyk.studies.base.given_graph import GraphData, Labelling
from everyk.studies.neighbours import from_neighbours
from everyk.studies.sweep import Sweep


def is_graph(rows: Examples, metric: str) -> bool:
    return metric == "precomputed" and isinstance(rows.values, SparseRows)


def graph_rows(matrix: Any) -> SparseRows:
    """Copy a SciPy sparse matrix, with the zeros that it lists."""
    lists = csr_array(matrix, dtype=np.float64, copy=True)
    lists.sum_duplicates()
    return SparseRows(lists.indptr.astype(np.int64), lists.indices.astype(np.int32), lists.data, lists.shape[1])


def graph_data(train: Examples, settings: Sweep) -> GraphData:
    """Return the training rows' own lists, as a sweep takes them."""
    assert isinstance(train.values, SparseRows)
    graph = from_neighbours(train.values.in_columns(train.row).csr(), name=train.name)
    graph["first_copy"] = graph.first_copy.copy(data=train.row)  # Rows of weight 0 leave gaps in the numbers.
    labelling = Labelling(replace(train, values=np.empty((len(train), 0))), None, Reading.parse({}), {})
    data = GraphData(graph, labelling, settings, Origin(), train.name, quiet=True)
    if train.group is not None and not data.bar(train.group, settings):
        raise EverykError("The graph lists too few neighbours outside some row's group. Make a deeper graph.")
    return data


def listed_neighbours(lists: SparseRows, rows: Array, own: Array | None, labels: TieLabels, depth: int) -> Neighbours:
    """Return the nearest that each query lists of the training rows with the numbers `rows`, but for its `own` row."""
    lists = replace(lists, column=position_in(rows, lists.column))
    lists = lists.where((lists.column >= 0) & (own is None or lists.column != own[lists.row]))
    if (least := lists.lengths.min()) < depth:
        raise EverykError(
            f"{depth} neighbours are needed, but a row of the sparse graph lists only {least}"
            f"{'' if own is None else ' besides itself'}. Make a deeper graph, or ask for fewer neighbours."
        )
    is_listed = np.arange(lists.lengths.max()) < lists.lengths[:, None]
    distance = np.full(is_listed.shape, np.inf)
    distance[is_listed] = np.abs(lists.value)  # A given -0.0 becomes 0.
    place = distance.argsort(axis=1, kind="stable")
    row = lists.column.take(lists.start[:-1, None] + place, mode="clip").astype(np.int32)
    distance = np.take_along_axis(distance, place, axis=1)
    ties = labels.count_where(row[:, depth:], distance[:, depth:] == distance[:, depth - 1, None])
    return Neighbours(row[:, :depth].copy(), distance[:, :depth].copy(), ties, exact=False)
