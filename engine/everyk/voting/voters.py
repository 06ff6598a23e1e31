"""Neighbours as the voting rules see them: by their labels, with their ties in a form that no order of rows changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.options.choices import TIES
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.simd.compiling import inlined, kernel

TIES_SHARE, TIES_ORDER, TIES_ALL = range(len(TIES))
"""The values of the option `ties`, as kernels number them."""
BATCH_PLACES = 1 << 15
"""The places that are weighed at once, so that their weights stay in the processor's cache."""
POSITION = (1 << 32) - 1
"""The bits that hold the position, in a key of `insert_by_label`."""


@dataclass(frozen=True)
class Voters:
    """The neighbours of m queries. A place is a position in a query's list, from the nearest."""

    label: Array
    """(m, depth) each neighbour's class; in regression, the position of its target among the distinct ones."""
    distance: Array
    """(m, depth), rising."""
    further_ties: csr_array | None = None
    """(m, labels) counts of the further rows that tie with the last listed one."""
    next_distance: Array | None = None
    """(m,) the distance of the first row beyond the list, for the rules that need it."""
    columns: int = 0
    """The number of columns that the distance is measured in."""
    weight: Array | None = None
    """(m, depth) what multiplies each neighbour's vote, if the rows have weights. See `weights.py`."""
    further_weight: csr_array | None = None
    """(m, labels) that weight, summed over the rows that `further_ties` counts. It has the same entries."""

    @classmethod
    def of(cls, neighbours: Neighbours, labels: TieLabels, k: int, sees_next: bool, columns: int) -> "Voters":
        """Return the voters in neighbours that are `k` deep, or with `sees_next` deeper.

        Where a query has no neighbour k + 1, the distance of its k-th stands in.
        """
        row, distance, edge, next_distance = neighbours.row, neighbours.distance, neighbours.ties, None
        if sees_next:
            radius = distance[:, k - 1]
            edge = labels.count_where(row[:, k:], distance[:, k:] == radius[:, None]) + neighbours.ties_at(radius)
            next_distance = np.where(row[:, k] < 0, radius, distance[:, k])
            row, distance = row[:, :k], distance[:, :k]
        return cls(labels.of_row.take(row), distance, edge, next_distance, columns)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, queries: slice) -> "Voters":
        def part(values: Any) -> Any:
            return None if values is None or not values.size else values[queries]

        by_query = (self.label[queries], self.distance[queries], part(self.further_ties), part(self.next_distance))
        return Voters(*by_query, self.columns, part(self.weight), part(self.further_weight))

    @property
    def tied_weight(self) -> csr_array:
        """`further_weight`, or without weights `further_ties`."""
        tied = self.further_ties if self.further_weight is None else self.further_weight
        assert tied is not None
        return tied

    def batches(self) -> Iterator[tuple[slice, "Voters"]]:
        """Yield runs of queries with about BATCH_PLACES places together, and their voters."""
        step = max(1, BATCH_PLACES // self.label.shape[1])
        for start in range(0, len(self), step):
            yield slice(start, start + step), self[start : start + step]

    def after(self, k: int) -> Array:
        """Return the distance of each query's neighbour number k + 1."""
        distance = self.distance[:, k] if k < self.distance.shape[1] else self.next_distance
        assert distance is not None
        return distance

    def for_kernels(self) -> tuple[Array, Array, "SparseCounts", "VoterWeights"]:
        """Return `label`, `distance`, `further_ties` and the weights, as kernels take them."""
        label = np.require(self.label, np.int32, ["C", "W"])
        distance = np.require(self.distance, np.float64, ["C", "W"])
        edge = SparseCounts.from_csr(self.further_ties, len(self))
        further = edge if self.further_weight is None else SparseCounts.from_csr(self.further_weight, len(self))
        listed = np.empty((0, 0)) if self.weight is None else np.require(self.weight, np.float64, ["C", "W"])
        return label, distance, edge, VoterWeights(listed, further.value)

    def tally(self, ties: str) -> "Tally":
        """Group the voters into ties, under a value of the option `ties`."""
        return _tally(*self.for_kernels(), ties == "order")


class SparseCounts(NamedTuple):
    """A CSR matrix of counts or weights, as kernels take it. The values are float64."""

    start: Array
    column: Array
    value: Array

    @classmethod
    def from_csr(cls, matrix: csr_array | None, rows: int) -> "SparseCounts":
        """Convert a matrix. None stands for so many `rows` of zeros."""
        if matrix is None:
            return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int64), np.empty(0))
        matrix.sort_indices()
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(np.float64))


class VoterWeights(NamedTuple):
    """What multiplies the votes, as kernels take it."""

    listed: Array
    """(m, depth), or empty if every weight is 1."""
    further: Array
    """The summed weight of each entry of the further ties."""


@inlined
def listed_weight(weights: VoterWeights, i: int, place: int) -> float:
    return weights.listed[i, place] if len(weights.listed) else 1.0


class Tally(NamedTuple):
    """The voters as entries, by distance and then by label. An entry counts the rows of one label in one tie.

    A row that ties with no other is a tie of one, as every row is under `ties=order`.
    """

    first: Array
    """(m + 1,) query i has the entries from `first[i]` up to `first[i + 1]`."""
    label: Array
    weight: Array
    """The number of rows that the entry counts, or their summed weights."""
    place: Array
    """The first place of the entry's tie, from 0."""
    size: Array
    """The number of rows in the whole tie, with those beyond the end of the list."""


@kernel
def _tally(label: Array, distance: Array, edge: SparseCounts, weights: VoterWeights, in_order: bool) -> Tally:
    (m, depth), e = label.shape, 0  # `e` is the next entry to write.
    room = m * depth + len(edge.column)
    first, labels, summed = np.zeros(m + 1, np.int64), np.empty(room, np.int32), np.empty(room)
    place, sizes, tied = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(depth, np.int64)
    for i in range(m):
        start, distances, edge_end = 0, distance[i], edge.start[i] if in_order else edge.start[i + 1]
        while start < depth:
            stop = start + 1
            while not in_order and stop < depth and distances[stop] == distances[start]:
                stop += 1
            edge_at = edge.start[i] if stop == depth else edge_end  # Only the last tie has rows in the edge.
            if stop == start + 1 and edge_at == edge_end:
                labels[e], summed[e], place[e], sizes[e] = label[i, start], listed_weight(weights, i, start), start, 1
                e, start = e + 1, stop
                continue
            for j in range(start, stop):
                insert_by_label(tied, j - start, label[i, j], j)
            first_entry, listed, size = e, 0, stop - start
            while listed < stop - start or edge_at < edge_end:  # Merge the listed rows with the counts of the edge.
                if edge_at == edge_end or (listed < stop - start and tied[listed] >> 32 <= edge.column[edge_at]):
                    voter, weight = tied[listed] >> 32, listed_weight(weights, i, tied[listed] & POSITION)
                    listed += 1
                else:
                    voter, weight = edge.column[edge_at], weights.further[edge_at]
                    size, edge_at = size + int(edge.value[edge_at]), edge_at + 1
                if e == first_entry or labels[e - 1] != voter:
                    labels[e], summed[e], place[e], e = voter, 0.0, start, e + 1
                summed[e - 1] += weight
            for entry in range(first_entry, e):
                sizes[entry] = size
            start = stop
        first[i + 1] = e
    return Tally(first, labels[:e], summed[:e], place[:e], sizes[:e])


@inlined
def insert_by_label(keys: Array, count: int, label: int, position: int) -> None:
    """Add to the first `count` keys, which rise, one with `label` in its upper half and `position` in its lower."""
    key = int(np.int64(label)) << 32 | position
    while count and keys[count - 1] > key:
        keys[count], count = keys[count - 1], count - 1
    keys[count] = key
