"""The result of a search: each query's nearest rows, and counts of the further rows that tie with the last.

Ties are counted by label, so that a tie of any size takes little memory. The functions at the end expand those counts
again, a few queries at a time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array, position_in
from everyk.simd.compiling import kernel

TIED_AT_ONCE = 1 << 19
"""The tied rows that are expanded in one batch."""
TIED_BYTES = 72 * TIED_AT_ONCE
"""The memory that it takes to expand and count so many."""
MANY_LABELS = 256
"""With more tie labels, a search of sparse rows is given the label `rest`."""


@dataclass(frozen=True)
class TieLabels:
    """The labels by which the rows that tie with a query's last neighbour are counted.

    A vote counts them by class. Whatever needs the rows themselves counts them by their sets of duplicates.
    """

    of_row: Array | csr_array
    """(n,) each reference row's label; or (n, size) counts, where a row stands for several."""
    size: int
    rest: int | None = None
    """A label that no row has. A search may count it once, to say that every further row ties; the query's other
    counts then mean nothing. It is for labels that are about as many as the rows."""

    @classmethod
    def with_rest(cls, of_row: Array, size: int) -> "TieLabels":
        """Return `size` labels, followed by the label `rest`."""
        return cls(of_row, size + 1, rest=size)

    def count(self, query: Array, row: Array, queries: int) -> csr_array:
        """Return (queries, size) counts of the labels in the pairs of a `query` and a `row`."""
        if isinstance(self.of_row, np.ndarray):
            return count_pairs(query, self.of_row[row], (queries, self.size))
        return count_pairs(query, row, (queries, self.of_row.shape[0])) @ self.of_row

    def count_where(self, row: Array, chosen: Array) -> csr_array:
        """Return (queries, size) counts of the labels of the `chosen` rows. Both arrays are (queries, depth)."""
        query, place = np.nonzero(chosen & (row >= 0))
        return self.count(query, row[query, place], len(row))

    def take(self, rows: Array | slice) -> "TieLabels":
        return replace(self, of_row=self.of_row[rows])

    def collapsed(self, set_of_row: Array) -> "TieLabels":
        """Return labels for sets of rows, which are numbered from 0. Each set counts as all its rows."""
        return replace(self, of_row=self.count(set_of_row, np.arange(len(set_of_row)), int(set_of_row.max()) + 1))


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest rows, by distance and then by number. Where rows run out: -1, at an infinite distance."""

    row: Array
    """(m, depth) int32 positions among the reference rows."""
    distance: Array
    """(m, depth) float64."""
    ties: csr_array
    """(m, tie labels) how many further rows are as far as the last."""
    exact: bool = True
    """Whether it is proved, for every query, that no nearer row was missed and that every tied row was counted.

    The proof covers the rows that were searched, outside the query's exclusion group and within any given radius. It
    is not known of another program's lists. Neighbours that derive from others are exact only if all of those are.
    """

    @classmethod
    def none(cls, queries: int, depth: int, labels: int) -> "Neighbours":
        """Return the neighbours among no rows."""
        shape = (queries, depth)
        return cls(np.full(shape, -1, np.int32), np.full(shape, np.inf), csr_array((queries, labels), dtype=np.int32))

    @property
    def radius(self) -> Array:
        """(m,) the distance of each query's last neighbour."""
        return self.distance[:, -1].copy()

    def all_tie(self, rest: int | None) -> Array:
        """Return, for each query, whether it has the tie label `rest`, so that every further row ties."""
        return np.asarray(self.ties[:, [rest]].sum(axis=1) > 0)

    def ties_at(self, radius: Array) -> csr_array:
        """Return the ties of the queries whose last neighbour lies at their `radius`, and none for the others."""
        if not self.ties.nnz:
            return self.ties
        return csr_array(self.ties.multiply((self.distance[:, -1] == radius)[:, None]))

    def take(self, queries: Array | slice) -> "Neighbours":
        return Neighbours(self.row[queries], self.distance[queries], self.ties[queries], self.exact)

    def shifted(self, first: int) -> "Neighbours":
        """Renumber the neighbours in a shard as in the whole, where the shard begins at `first`."""
        return replace(self, row=np.where(self.row < 0, self.row, self.row + np.int32(first)))

    def merged(self, other: "Neighbours", labels: TieLabels) -> "Neighbours":
        """Return the nearest of these and of `other`, which are the same queries' neighbours among different rows."""
        row, distance, tie_query, tie_row = _merge(self.row, self.distance, other.row, other.distance)
        radius = distance[:, -1]
        ties = labels.count(tie_query, tie_row, len(row)) + self.ties_at(radius) + other.ties_at(radius)
        return Neighbours(row, distance, ties, self.exact and other.exact)

    def packed(self, prefix: str = "") -> dict[str, Array]:
        """Return named arrays without the empty places, to be saved. Only inexact neighbours say what they are."""
        used, ties = self.row >= 0, self.ties.tocoo()
        arrays = {
            "shape": np.array([*self.row.shape, ties.shape[1]]),
            "listed": used.sum(axis=1, dtype=np.int32),
            "row": self.row[used],
            "distance": self.distance[used],
            "ties": np.stack([ties.row, ties.col, ties.data]),
        }
        if not self.exact:
            arrays["inexact"] = np.array([True])
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def unpacked(cls, arrays: Mapping[str, Array], prefix: str = "") -> "Neighbours":
        """Rebuild neighbours from the arrays of `packed`."""
        m, depth, labels = arrays[f"{prefix}shape"].tolist()
        lists, used = cls.none(m, depth, labels), np.arange(depth) < arrays[f"{prefix}listed"][:, None]
        lists.row[used], lists.distance[used] = arrays[f"{prefix}row"], arrays[f"{prefix}distance"]
        query, label, count = arrays[f"{prefix}ties"]
        ties = csr_array((count.astype(np.int32), (query, label)), (m, labels))
        return cls(lists.row, lists.distance, ties, exact=f"{prefix}inexact" not in arrays)


def count_pairs(first: Array, second: Array, shape: tuple[int, int]) -> csr_array:
    """Return a matrix of how often each pair of numbers occurs."""
    return csr_array((np.ones(len(first), np.int32), (first, second)), shape=shape)


def tie_batches(tied: Array) -> Iterator[slice]:
    """Yield runs of queries with about TIED_AT_ONCE ties together, given the number that each query has."""
    edges = np.flatnonzero(np.diff(np.cumsum(tied, dtype=np.int64) // TIED_AT_ONCE)) + 1
    return (slice(*span) for span in pairwise([0, *edges.tolist(), len(tied)]))


def expand_rest_label(
    neighbours: Neighbours, labels: TieLabels, group: Array, query_group: Array
) -> Iterator[tuple[slice, Neighbours]]:
    """Yield batches of queries and their neighbours, with the label `rest` replaced by the labels that it stands for.

    Those are the labels of all rows, less the query's exclusion group and its listed rows. `group` holds the exclusion
    groups of the reference rows.
    """
    if labels.rest is None:
        yield slice(0, len(neighbours.row)), neighbours
        return
    all_tie, plain_labels, n = neighbours.all_tie(labels.rest), TieLabels(labels.of_row, labels.rest), len(group)
    plain_ties = neighbours.ties[:, : labels.rest].multiply(~all_tie[:, None]).tocsr()
    groups = np.unique(query_group[all_tie])
    position = position_in(groups + 1, group + 1)
    in_groups = plain_labels.count(position[position >= 0], np.flatnonzero(position >= 0), len(groups))
    in_all_rows = plain_labels.count(np.zeros(n, int), np.arange(n), 1) if len(groups) else None
    for batch in tie_batches(all_tie * labels.rest + np.diff(plain_ties.indptr)):
        row, ties, marked = neighbours.row[batch], plain_ties[batch], np.flatnonzero(all_tie[batch])
        if len(marked):
            own_group = np.searchsorted(groups, query_group[batch][marked])
            excluded = count_pairs(marked, own_group, (len(row), len(groups))) @ in_groups
            listed = plain_labels.count_where(row, all_tie[batch, None])
            ties = count_pairs(marked, 0 * marked, (len(row), 1)) @ in_all_rows - (excluded + listed - ties)
        yield batch, Neighbours(row, neighbours.distance[batch], ties, neighbours.exact)


def expand_tied_rows(
    neighbours: Neighbours, labels: TieLabels, group: Array | None = None, query_group: Array | None = None
) -> Iterator[tuple[slice, Neighbours]]:
    """Yield batches of queries and their neighbours, whose `ties` have a column for each reference row.

    `labels` must label each row by its first duplicate. `group` and `query_group` are the exclusion groups of the
    reference rows and of the queries, if there were any.
    """
    m, n = len(neighbours.row), len(labels.of_row)
    if not neighbours.ties.nnz:
        yield slice(0, m), replace(neighbours, ties=Neighbours.none(m, 0, n).ties)
        return
    # Every row is a member of its own label, and of `rest`.
    members = count_pairs(np.append(labels.of_row, np.full(n, labels.rest)), np.tile(np.arange(n), 2), (labels.size, n))
    tied_labels = neighbours.ties.sign()
    if (all_tie := neighbours.all_tie(labels.rest)).any():
        marked = np.flatnonzero(all_tie)
        only_rest = count_pairs(marked, np.full(len(marked), labels.rest), tied_labels.shape)
        tied_labels = tied_labels.multiply(~all_tie[:, None]).tocsr() + only_rest
    for batch in tie_batches(tied_labels @ np.diff(members.indptr).astype(np.int64)):
        lists, tied = neighbours.take(batch), tied_labels[batch] @ members
        if all_tie[batch].any():
            tied -= TieLabels(np.arange(n), n).count_where(lists.row, all_tie[batch, None])
        query, row = tied.nonzero()
        further = row > lists.row[query, -1]  # The listed rows are the first of their tie.
        if group is not None and query_group is not None:
            further &= group[row] != query_group[batch][query]
        yield batch, replace(lists, ties=count_pairs(query[further], row[further], (len(lists.row), n)))


@kernel
def _merge(a_row: Array, a_distance: Array, b_row: Array, b_distance: Array) -> tuple[Array, Array, Array, Array]:
    """Return the merged rows and distances, and the pairs of a query and a row left over that ties with its last."""
    m, depth = a_row.shape
    row, distance = np.empty((m, depth), np.int32), np.empty((m, depth))
    tie_query, tie_row, count = np.empty(m * depth, np.int32), np.empty(m * depth, np.int32), 0
    for i in range(m):
        a = b = 0
        for place in range(2 * depth):
            if b == depth or (a < depth and (a_distance[i, a], a_row[i, a]) <= (b_distance[i, b], b_row[i, b])):
                next_row, next_distance, a = a_row[i, a], a_distance[i, a], a + 1
            else:
                next_row, next_distance, b = b_row[i, b], b_distance[i, b], b + 1
            if place < depth:
                row[i, place], distance[i, place] = next_row, next_distance
            elif next_row >= 0 and next_distance == distance[i, depth - 1]:
                tie_query[count], tie_row[count] = i, next_row
                count += 1
            else:
                break
    return row, distance, tie_query[:count], tie_row[:count]
