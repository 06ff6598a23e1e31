"""The exact search of each query among the rows that are strictly earlier than it, with ordinary indexes.

The queries are in order of time. The later half of them search the rows that are too late for the earlier half, and
then each half is halved in turn. Where few pairs are left, all of them are measured. No pair of rows is met twice.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import vstack

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.shortlist import MAX_SORTED_DEPTH, Shortlist, rank

MEASURED_VALUES = 1 << 25
"""Measuring about this many values takes as long as halving once more."""
PAIR_VALUES = 96
"""The cost of measuring a pair of rows, besides their columns, counted in values."""


@dataclass(frozen=True)
class TimedIndex:
    """An index of some training rows, with each row's time."""

    index: Index
    time: Array
    position: Array
    """The rows' rising positions among all training rows, by which the neighbours are numbered."""
    loaded: bool = False
    """Whether the rows have been copied into this task's memory."""

    def between(self, start: int, stop: int) -> "TimedIndex":
        """Return the rows from the time `start` to just before `stop`."""
        rows = np.flatnonzero((start <= self.time) & (self.time < stop))
        return TimedIndex(self.index.take(rows), self.time[rows], self.position[rows], self.loaded)

    def renumber(self, neighbours: Neighbours) -> Neighbours:
        """Turn neighbours among these rows into positions among all training rows."""
        return replace(neighbours, row=np.where(neighbours.row < 0, neighbours.row, self.position[neighbours.row]))


@dataclass(frozen=True)
class TemporalSearch:
    """The halving search for one period of queries."""

    labels: TieLabels
    """The tie labels of all training rows."""
    most_loaded: int
    """Up to this many rows are copied into memory, so that halving does not read them from a store again and again."""

    def add(self, nearest: Neighbours, rows: TimedIndex, queries: Points) -> Neighbours:
        """Merge the `nearest` rows so far with `rows`, all of which are earlier than every query."""
        if not len(rows.time):
            return nearest
        nearer = rows.index.search(queries, nearest.row.shape[1], nearest.radius)
        return nearest.merged(rows.renumber(nearer), self.labels)

    def complete(self, nearest: Neighbours, rows: TimedIndex, queries: Points, time: Array) -> Neighbours:
        """Return each query's neighbours before its own `time`, given the `nearest` rows before the first query's."""
        rows = rows.between(time[0], time[-1])
        if not (n := len(rows.time)):
            return nearest
        if n * len(time) * (rows.index.metric.width + PAIR_VALUES) <= MEASURED_VALUES:
            return nearest.merged(rows.renumber(_measure_all(rows, queries, time, nearest)), self.labels)
        if n <= self.most_loaded and not rows.loaded:
            rows = replace(rows, index=rows.index.in_memory(), loaded=True)
        changes = np.flatnonzero(np.diff(time)) + 1
        middle = changes[np.abs(2 * changes - len(time)).argmin()]
        first, second = slice(middle), slice(middle, None)
        early = self.complete(nearest.take(first), rows, queries.take(first), time[first])
        late = self.add(nearest.take(second), rows.between(time[0], time[middle]), queries.take(second))
        return stack_neighbours([early, self.complete(late, rows, queries.take(second), time[second])])


def stack_neighbours(parts: list[Neighbours]) -> Neighbours:
    """Put the queries of several searches one after the other."""
    row, distance = np.concatenate([part.row for part in parts]), np.concatenate([part.distance for part in parts])
    ties = vstack([part.ties for part in parts], format="csr")
    return Neighbours(row, distance, ties, all(part.exact for part in parts))


def _measure_all(rows: TimedIndex, queries: Points, time: Array, nearest: Neighbours) -> Neighbours:
    """Find the earlier rows within the radius of the `nearest` so far, from shortlists that hold every earlier row."""
    index, (m, depth) = rows.index, nearest.row.shape
    points = index.source.reference_points(index.rows, index.metric, index.rows)
    excluded = rows.time >= time[:, None]
    if index.group is not None:
        excluded |= index.group == queries.group[:, None]
    allowed_first, counts = np.argsort(excluded, axis=1, kind="stable"), np.count_nonzero(~excluded, axis=1)
    shortlist = Shortlist(allowed_first, counts.astype(np.int32), np.full(m, np.inf, np.float32))
    row, distance = out = np.empty((m, depth), np.int32), np.empty((m, depth))
    measure = index.metric.distances_from(queries, points)
    ranked = rank(shortlist, measure, np.zeros_like, nearest.radius, out, np.arange(m))
    if depth > MAX_SORTED_DEPTH:
        order = np.lexsort((row, distance))
        row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
    return Neighbours(row, distance, index.labels.count(ranked.tie_query, ranked.tie_row, m))
