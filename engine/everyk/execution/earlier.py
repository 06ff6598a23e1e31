"""The exact search of each query among the rows that are strictly earlier, with ordinary indexes.

The queries are in order of time. The later half search the rows that are too late for the earlier half, and then each
half is halved in turn. Where few pairs are left, all of them are measured. So no pair of rows is met twice.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import vstack

from everyk.arrays import Array, SparseRows, pieces
from everyk.execution.reference import Reference
from everyk.metrics.points import Points
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.ranking import SORTED_HERE, rank
from everyk.search.shortlist import Shortlist

MEASURED_VALUES = 1 << 25
"""Measuring about so many values takes as long as halving once more."""
PAIR_VALUES = 96
"""What a pair costs besides its columns, in values."""


@dataclass(frozen=True)
class TimedRows:
    """Some training rows, each with its time."""

    reference: Reference
    time: Array
    position: Array
    """Among all training rows, rising. The neighbours that are returned go by these."""
    loaded: bool = False
    """Whether the matrix holds only rows that this task has read."""

    def between(self, start: int, stop: int) -> "TimedRows":
        """Those from the time `start` to just before `stop`."""
        chosen, whole = np.flatnonzero((start <= self.time) & (self.time < stop)), self.reference
        group = None if whole.group is None else whole.group[chosen]
        part = replace(whole, rows=whole.rows[chosen], labels=whole.labels.take(chosen), group=group, key=None)
        return TimedRows(part, self.time[chosen], self.position[chosen], self.loaded)

    def numbered(self, found: Neighbours) -> Neighbours:
        return replace(found, row=np.where(found.row < 0, found.row, self.position[found.row]))

    def load(self) -> "TimedRows":
        """In a matrix of their own, so that halving does not read a stored or scattered one again and again."""
        inputs, rows = self.reference.inputs, self.reference.rows
        parts = list(pieces(inputs.matrix("train"), rows))
        values: Any = SparseRows.joined(parts) if isinstance(parts[0], SparseRows) else np.concatenate(parts)
        own = replace(inputs, held={"train": values, "train_row": inputs.vector("train_row")[rows]}, store=None)
        reference = replace(self.reference, inputs=own, rows=np.arange(len(rows), dtype=np.int32))
        return replace(self, reference=reference, loaded=True)


@dataclass(frozen=True)
class EarlierSearch:
    labels: TieLabels
    """Of all training rows."""
    room: int
    """The most rows to load."""

    def added(self, found: Neighbours, rows: TimedRows, queries: Points) -> Neighbours:
        """The nearest of `found` and of all `rows`."""
        if not len(rows.time):
            return found
        more = rows.reference.search(queries, found.row.shape[1], found.radius)
        return found.merged(rows.numbered(more), self.labels)

    def completed(self, found: Neighbours, rows: TimedRows, queries: Points, time: Array) -> Neighbours:
        """From the neighbours before the first of the queries' rising times, those before each one's own."""
        rows = rows.between(time[0], time[-1])
        if not (n := len(rows.time)):
            return found
        if n * len(time) * (rows.reference.metric.width + PAIR_VALUES) <= MEASURED_VALUES:
            return found.merged(rows.numbered(_measured(rows, queries, time, found)), self.labels)
        rows = rows.load() if n <= self.room and not rows.loaded else rows
        changes = np.flatnonzero(np.diff(time)) + 1
        cut = changes[np.abs(2 * changes - len(time)).argmin()]
        first, second = slice(cut), slice(cut, None)
        early = self.completed(found.take(first), rows, queries.take(first), time[first])
        late = self.added(found.take(second), rows.between(time[0], time[cut]), queries.take(second))
        return stacked([early, self.completed(late, rows, queries.take(second), time[second])])


def stacked(parts: list[Neighbours]) -> Neighbours:
    """The queries of one part after those of another."""
    row, distance = np.concatenate([part.row for part in parts]), np.concatenate([part.distance for part in parts])
    return Neighbours(row, distance, vstack([part.ties for part in parts], format="csr"))


def _measured(rows: TimedRows, queries: Points, time: Array, found: Neighbours) -> Neighbours:
    """The earlier rows within the radius of `found`, from shortlists that hold them all."""
    reference, (m, depth) = rows.reference, found.row.shape
    points = reference.inputs.reference_points(reference.rows, reference.metric, reference.rows)
    barred = rows.time >= time[:, None]
    if reference.group is not None:
        barred |= reference.group == queries.group[:, None]
    keys, filled = np.argsort(barred, axis=1, kind="stable"), np.count_nonzero(~barred, axis=1).astype(np.int32)
    lists = Shortlist(keys, filled, np.full(m, np.inf, np.float32))
    row, distance = out = np.empty((m, depth), np.int32), np.empty((m, depth))
    measure = reference.metric.distances_from(queries, points)
    ranked = rank(lists, measure, np.zeros_like, found.radius, out, np.arange(m))
    if depth > SORTED_HERE:
        order = np.lexsort((row, distance))
        row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
    return Neighbours(row, distance, reference.labels.count(ranked.tie_query, ranked.tie_row, m))
