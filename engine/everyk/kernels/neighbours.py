"""The result of a search."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest rows, by distance and then by number. Where rows run out: -1, at an infinite distance."""

    row: Array
    distance: Array
    tail: csr_array
    """Query by kind: how many more rows are as far as the last. A vote needs only their classes."""

    def take(self, queries: Array) -> "Neighbours":
        return Neighbours(self.row[queries], self.distance[queries], self.tail[queries])

    def merged(self, later: "Neighbours", kind: Array) -> "Neighbours":
        """The nearest of these rows and of rows with higher numbers."""
        depth = self.row.shape[1]
        distance = np.hstack([self.distance, later.distance])
        order = np.argsort(distance, axis=1, kind="stable")
        distance = np.take_along_axis(distance, order, axis=1)
        row = np.take_along_axis(np.hstack([self.row, later.row]), order, axis=1)
        radius = distance[:, depth - 1]
        tail = tally(row[:, depth:], distance[:, depth:] == radius[:, None], kind, self.tail.shape[1])
        tail = tail + self.tail_at(radius) + later.tail_at(radius)
        return Neighbours(row[:, :depth].copy(), distance[:, :depth].copy(), tail)

    def tail_at(self, radius: Array) -> csr_array:
        """The tails that lie at each query's `radius`; the others are emptied."""
        return csr_array(self.tail.multiply((self.distance[:, -1] == radius)[:, None]))


def tally(row: Array, chosen: Array, kind: Array | None, kinds: int) -> csr_array:
    """Query by kind: how many of each query's chosen rows are of that kind. Without `kind`, each row is its own."""
    query, place = np.nonzero(chosen & (row >= 0))
    rows = row[query, place]
    return counted(query, rows if kind is None else kind[rows], (len(row), kinds))


def counted(first: Array, second: Array, shape: tuple[int, int]) -> csr_array:
    """How often each pair of numbers occurs."""
    return csr_array((np.ones(len(first), np.int32), (first, second)), shape=shape)
