"""The index that a model keeps, in segments of consecutive rows, so that an addition leaves most of it as it is.

Rows that are added become a new segment, which absorbs the segments before it that are no longer than itself. So there
are few segments, and a row is indexed again only when its segment has doubled. A segment's first few queries are
measured against all its rows, since that is quicker than building its index. Every way gives the same neighbours.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.metrics.distances import Pairs, Points
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours, TieLabels

SCANNED_QUERIES = 4
"""A segment answers this many queries without an index. Building one takes about as long as 10 to 100 would."""
LEAST_SEGMENT = 1024
"""A shorter segment is always absorbed."""
SCANNED_VALUES = 1 << 22
"""A scan transforms about this many values at a time."""


@dataclass(eq=False)
class Segment:
    """Some consecutive training rows. A model shares its segments with the models that are grown from it."""

    start: int
    stop: int
    labels: TieLabels
    """The rows' tie labels when the segment was made. Later labels may come between these."""
    searcher: Any = field(default=None, init=False)
    scanned: int = field(default=0, init=False)

    def prepare(self, index: Index, queries: int, may_scan: bool, build: Callable[[Index], Any]) -> None:
        """Build the searcher, unless there is one or so many more queries can do without."""
        if self.searcher is None:
            self.scanned += queries
            if not may_scan or self.scanned > SCANNED_QUERIES:
                self.searcher = build(replace(index.shard(self.start, self.stop, kept=True), labels=self.labels))

    def search(self, index: Index, queries: Points, depth: int) -> Neighbours:
        """Return the neighbours among these rows, with the positions and the tie labels of the whole `index`."""
        if self.searcher is None:
            return _scan(index, self.start, self.stop, queries, depth)
        found: Neighbours = self.searcher.search(queries, depth)
        found, labels = found.shifted(self.start) if self.start else found, index.labels
        if labels.size == self.labels.size:  # Labels are only ever added, so these are the same.
            return found
        ties, own = found.ties.tocoo(), self.labels
        label = labels.of_row[self.start + self._row_with_label[ties.col]] if ties.nnz else ties.col
        label = label if own.rest is None else np.where(ties.col == own.rest, labels.rest, label)
        return replace(found, ties=csr_array((ties.data, (ties.row, label)), (ties.shape[0], labels.size)))

    @cached_property
    def _row_with_label(self) -> Array:
        row = np.zeros(self.labels.size, np.int32)
        row[self.labels.of_row] = np.arange(self.stop - self.start)
        return row


def extended(segments: tuple[Segment, ...], index: Index) -> tuple[Segment, ...]:
    """Return segments for all rows of an index, given those of its first rows."""
    n, kept = len(index.rows), list(segments)
    if kept and kept[-1].stop == n:
        return segments
    while kept and kept[-1].stop - kept[-1].start <= max(n - kept[-1].stop, LEAST_SEGMENT):
        kept.pop()
    start = kept[-1].stop if kept else 0
    labels = replace(index.labels, of_row=index.labels.of_row[start:].copy())  # A view would keep old labels alive.
    return (*kept, Segment(start, n, labels))


def search_segments(segments: tuple[Segment, ...], index: Index, queries: Points, depth: int) -> Neighbours:
    """Return the neighbours among all rows. Each segment must have been prepared for these queries."""
    nearest = segments[0].search(index, queries, depth)
    for segment in segments[1:]:
        nearest = nearest.merged(segment.search(index, queries, depth), index.labels)
    return nearest


def _scan(index: Index, start: int, stop: int, queries: Points, depth: int) -> Neighbours:
    """Measure each query against each of some rows. No row is excluded, so the queries must have no groups."""
    m, metric, step = len(queries.group), index.metric, SCANNED_VALUES // index.metric.width + 1
    distance = np.empty((m, stop - start))
    for first in range(start, stop, step):
        rows = index.rows[first : min(first + step, stop)]
        pairs = Pairs(np.arange(m + 1) * len(rows), np.tile(np.arange(len(rows), dtype=np.int32), m))
        measured = metric.distances_from(queries, index.source.reference_points(rows, metric, rows))(pairs)
        distance[:, first - start : first - start + len(rows)] = measured.reshape(m, -1)
    nearest, last = Neighbours.none(m, depth, index.labels.size), min(depth, stop - start) - 1
    tied = []
    for query, own in enumerate(distance):
        near = np.flatnonzero(own <= np.partition(own, last)[last])
        near = near[np.argsort(own[near], kind="stable")]
        nearest.row[query, : last + 1], nearest.distance[query, : last + 1] = start + near[:depth], own[near[:depth]]
        tied.append(start + near[depth:])
    ties = index.labels.count(np.arange(m).repeat([*map(len, tied)]), np.concatenate(tied), m)
    return replace(nearest, ties=ties)
