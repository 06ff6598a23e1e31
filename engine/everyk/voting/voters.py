"""A block of queries' neighbours as the rules see them, and their ties in a form that no order of the rows changes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.options.choices import TIES
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.simd.compiling import kernel

SHARE, ORDER, ALL = range(len(TIES))


class Sparse(NamedTuple):
    """A CSR matrix of counts, as kernels take it."""

    start: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, matrix: csr_array | None, rows: int) -> "Sparse":
        if matrix is not None:
            matrix.sort_indices()
        parts = (np.zeros(rows + 1), (), ()) if matrix is None else (matrix.indptr, matrix.indices, matrix.data)
        return cls(*(np.array(part, np.int64) for part in parts))


class Tally(NamedTuple):
    """The voters as entries, by distance and then by label. An entry counts the rows of one label in one tie.

    A row that ties with no other is a tie of one, as every row is under `ties=order`.
    """

    first: Array
    """(m + 1,) query i has the entries from `first[i]` up to `first[i + 1]`."""
    label: Array
    rows: Array
    place: Array
    """The first place of the entry's tie, from 0."""
    size: Array
    """The rows of the whole tie, with those beyond the end of the list."""


@dataclass(frozen=True)
class Voters:
    label: Array
    """(m, depth) each neighbour's class; in regression, the position of its target among the distinct ones."""
    distance: Array
    """(m, depth), rising."""
    edge: csr_array | None = None
    """(m, labels) counts of the further rows that tie with the last."""
    next_distance: Array | None = None
    """(m,) the distance of the first row beyond the list, for the rules that see it."""
    columns: int = 0
    """The columns that the distance is measured in."""

    @classmethod
    def of(cls, found: Neighbours, labels: TieLabels, k: int, sees_next: bool, columns: int) -> "Voters":
        """The voters up to `k`. With `sees_next`, `found` is deeper; where its rows ran out, the k-th stands in."""
        row, distance, edge, following = found.row, found.distance, found.ties, None
        if sees_next:
            radius = distance[:, k - 1]
            edge = labels.count_where(row[:, k:], distance[:, k:] == radius[:, None]) + found.ties_at(radius)
            row, distance, following = row[:, :k], distance[:, :k], np.where(row[:, k] < 0, radius, distance[:, k])
        return cls(labels.of_row.take(row), distance, edge, following, columns)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, queries: slice) -> "Voters":
        edge = self.edge[queries] if self.edge is not None and self.edge.nnz else None
        following = None if self.next_distance is None else self.next_distance[queries]
        return Voters(self.label[queries], self.distance[queries], edge, following, self.columns)

    def after(self, k: int) -> Array:
        """(m,) the distance of each query's neighbour number k + 1."""
        following = self.distance[:, k] if k < self.distance.shape[1] else self.next_distance
        assert following is not None
        return following

    def arrays(self) -> tuple[Array, Array, Sparse]:
        """`label`, `distance` and `edge`, as kernels take them."""
        label, distance = (
            np.require(self.label, np.int32, ["C", "W"]),
            np.require(self.distance, np.float64, ["C", "W"]),
        )
        return label, distance, Sparse.of(self.edge, len(self))

    def tally(self, ties: str) -> Tally:
        return _tally(*self.arrays(), ties == "order")


@kernel
def _tally(label: Array, distance: Array, edge: Sparse, in_order: bool) -> Tally:
    (m, depth), e = label.shape, 0
    room = m * depth + len(edge.column)
    first, own, rows = np.zeros(m + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.int32)
    place, sizes, tied = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(depth, np.int32)
    for i in range(m):
        start, far, beyond = 0, distance[i], edge.start[i] if in_order else edge.start[i + 1]
        while start < depth:
            stop = start + 1
            while not in_order and stop < depth and far[stop] == far[start]:
                stop += 1
            further = edge.start[i] if stop == depth else beyond
            if stop == start + 1 and further == beyond:
                own[e], rows[e], place[e], sizes[e] = label[i, start], 1, start, 1
                e, start = e + 1, stop
                continue
            for n in range(stop - start):
                at = n
                while at and tied[at - 1] > label[i, start + n]:
                    tied[at], at = tied[at - 1], at - 1
                tied[at] = label[i, start + n]
            opening, listed, size = e, 0, 0
            while listed < stop - start or further < beyond:  # Merge the listed rows with the counts of the edge.
                if further == beyond or (listed < stop - start and tied[listed] <= edge.column[further]):
                    voter, count, listed = tied[listed], 1, listed + 1
                else:
                    voter, count, further = edge.column[further], edge.value[further], further + 1
                if e == opening or own[e - 1] != voter:
                    own[e], rows[e], place[e], e = voter, 0, start, e + 1
                rows[e - 1] += count
                size += count
            for entry in range(opening, e):
                sizes[entry] = size
            start = stop
        first[i + 1] = e
    return Tally(first, own[:e], rows[:e], place[:e], sizes[:e])
