"""The result of a search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.simd.compiling import kernel


@dataclass(frozen=True)
class TieLabels:
    """How rows that tie with a query's last neighbour are counted, so that a tie of any size takes little memory.

    A vote counts them by class. Whatever needs the rows themselves counts them by their sets of duplicates.
    """

    of_row: Array | csr_array
    """(n,) each reference row's label; or (n, size) counts, where a row stands for several."""
    size: int
    rest: int | None = None
    """A label that no row has. A search may count it once, to say that every further row ties; the query's other
    counts then mean nothing. It is for labels that are about as many as the rows."""

    def count(self, query: Array, row: Array, queries: int) -> csr_array:
        """(queries, size): how many of the pairs' rows have each label."""
        if isinstance(self.of_row, np.ndarray):
            return counted(query, self.of_row[row], (queries, self.size))
        return counted(query, row, (queries, self.of_row.shape[0])) @ self.of_row

    def count_where(self, row: Array, chosen: Array) -> csr_array:
        """The same, of the `chosen` among each query's rows; both are (queries, depth)."""
        query, place = np.nonzero(chosen & (row >= 0))
        return self.count(query, row[query, place], len(row))

    def of_sets(self, set_of_row: Array) -> "TieLabels":
        """The labels of sets of rows, numbered from 0."""
        return replace(self, of_row=self.count(set_of_row, np.arange(len(set_of_row)), int(set_of_row.max()) + 1))

    @classmethod
    def with_rest(cls, of_row: Array, size: int) -> "TieLabels":
        """So many labels, and then `rest`."""
        return cls(of_row, size + 1, rest=size)

    def take(self, rows: Array | slice) -> "TieLabels":
        return replace(self, of_row=self.of_row[rows])


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest rows, by distance and then by number. Where rows run out: -1, at an infinite distance."""

    row: Array
    """(m, depth) int32 positions among the reference rows."""
    distance: Array
    """(m, depth) float64."""
    ties: csr_array
    """(m, tie labels): how many further rows are as far as the last."""
    exact: bool = True
    """Whether it is proved that no nearer row was missed. That is not known of another program's lists."""

    @classmethod
    def none(cls, queries: int, depth: int, labels: int) -> "Neighbours":
        shape = (queries, depth)
        return cls(np.full(shape, -1, np.int32), np.full(shape, np.inf), csr_array((queries, labels), dtype=np.int32))

    @property
    def radius(self) -> Array:
        return self.distance[:, -1].copy()

    def all_tie(self, rest: int | None) -> Array:
        """(m,) which queries have the tie label `rest`."""
        return np.asarray(self.ties[:, [rest]].sum(axis=1) > 0)

    def take(self, queries: Array | slice) -> "Neighbours":
        return Neighbours(self.row[queries], self.distance[queries], self.ties[queries], self.exact)

    def shifted(self, first: int) -> "Neighbours":
        """The neighbours in a shard, numbered as in the whole, where the shard begins at `first`."""
        return replace(self, row=np.where(self.row < 0, self.row, self.row + np.int32(first)))

    def merged(self, other: "Neighbours", labels: TieLabels) -> "Neighbours":
        """The nearest of these rows and of other rows."""
        row, distance, query, tied = _merge(self.row, self.distance, other.row, other.distance)
        radius = distance[:, -1]
        ties = labels.count(query, tied, len(row)) + self.ties_at(radius) + other.ties_at(radius)
        return Neighbours(row, distance, ties, self.exact and other.exact)

    def ties_at(self, radius: Array) -> csr_array:
        """The ties that lie at each query's `radius`; the others are emptied."""
        if not self.ties.nnz:
            return self.ties
        return csr_array(self.ties.multiply((self.distance[:, -1] == radius)[:, None]))

    def packed(self, prefix: str = "") -> dict[str, Array]:
        """As named arrays without the empty places, to be saved."""
        used, ties = self.row >= 0, self.ties.tocoo()
        arrays = {
            "shape": np.array([*self.row.shape, ties.shape[1]]),
            "listed": used.sum(axis=1, dtype=np.int32),
            "row": self.row[used],
            "distance": self.distance[used],
            "ties": np.stack([ties.row, ties.col, ties.data]),
        }
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def unpacked(cls, arrays: Mapping[str, Array], prefix: str = "") -> "Neighbours":
        m, depth, labels = arrays[f"{prefix}shape"].tolist()
        found, used = cls.none(m, depth, labels), np.arange(depth) < arrays[f"{prefix}listed"][:, None]
        found.row[used], found.distance[used] = arrays[f"{prefix}row"], arrays[f"{prefix}distance"]
        query, label, count = arrays[f"{prefix}ties"]
        return cls(found.row, found.distance, csr_array((count.astype(np.int32), (query, label)), (m, labels)))


def counted(first: Array, second: Array, shape: tuple[int, int]) -> csr_array:
    """How often each pair of numbers occurs."""
    return csr_array((np.ones(len(first), np.int32), (first, second)), shape=shape)


@kernel
def _merge(a_row: Array, a_far: Array, b_row: Array, b_far: Array) -> tuple[Array, Array, Array, Array]:
    """The merged lists, and as pairs of query and row, those left over that tie with the last."""
    m, depth = a_row.shape
    row, far = np.empty((m, depth), np.int32), np.empty((m, depth))
    query, tied, count = np.empty(m * depth, np.int32), np.empty(m * depth, np.int32), 0
    for i in range(m):
        a = b = 0
        for place in range(2 * depth):
            if b == depth or (a < depth and (a_far[i, a], a_row[i, a]) <= (b_far[i, b], b_row[i, b])):
                next_row, next_far, a = a_row[i, a], a_far[i, a], a + 1
            else:
                next_row, next_far, b = b_row[i, b], b_far[i, b], b + 1
            if place < depth:
                row[i, place], far[i, place] = next_row, next_far
            elif next_row >= 0 and next_far == far[i, depth - 1]:
                query[count], tied[count] = i, next_row
                count += 1
            else:
                break
    return row, far, query[:count], tied[:count]
