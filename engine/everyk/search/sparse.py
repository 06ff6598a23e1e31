"""The exact search of sparse rows: first those that share a column with the query, then the disjoint ones.

The inverted index finds only the first kind. How far a disjoint row lies follows from its size alone (`row_sizes`). So
rows of one size form a band, which is measured once and whose ties are counted as a whole, however many they are.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from everyk.arrays import Array, position_in
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, as_entries, sparse_values
from everyk.metrics.sparse_distances import Entries, SparseColumns, disjoint_range, merged_distance, row_sizes
from everyk.search.backends.backend import Backend
from everyk.search.backends.inverted_index import InvertedIndex, PostingLists, size_bucket
from everyk.search.neighbours import Neighbours, TieLabels, count_pairs
from everyk.search.searcher import Searcher
from everyk.search.shortlist import Shortlist
from everyk.simd.compiling import helper, kernel
from everyk.simd.lanes import WIDTH


def searcher_class(metric: FittedMetric) -> type[Searcher]:
    """Return the kind of searcher that a metric's rows need."""
    return SparseSearcher if isinstance(metric, SparseMetric) else Searcher


class _Bands(NamedTuple):
    """Runs of rows of nearly one size, in the inverted index's order of rows, which is by rising size."""

    start: Array
    """Band b has the places from `start[b]` to `start[b + 1]`, whose rows rise."""
    least_size: Array
    greatest_size: Array
    most_entries: int
    """The entries in the longest of all rows."""


class _Queries(NamedTuple):
    rows: Entries
    size: Array
    group: Array
    within: Array


class SparseSearcher(Searcher):
    """A searcher that adds the disjoint rows to those that its back end lists."""

    metric: SparseMetric
    backend: InvertedIndex

    def __init__(
        self, metric: FittedMetric, points: Points, labels: TieLabels, backend: type[Backend], threads: int = 1
    ) -> None:
        super().__init__(metric, points, labels, backend, threads)
        size, most_entries = self.backend.size, int(sparse_values(points).lengths.max())
        start = np.flatnonzero(np.diff(size_bucket(size), prepend=-1))
        least, greatest = np.minimum.reduceat(size, start), np.maximum.reduceat(size, start)
        self.bands = _Bands(np.append(start, len(size)), least, greatest, most_entries)

    def search(
        self, queries: Points, depth: int, within: Array | None = None, ready: Shortlist | None = None
    ) -> Neighbours:
        overlapping = super().search(queries, depth, within)
        columns, rows = self.metric.for_kernels, sparse_values(queries)
        within = np.full(len(rows), np.inf) if within is None else within.copy()
        prepared = _Queries(as_entries(rows), row_sizes(columns, as_entries(rows)), queries.group, within)
        in_reach = _nearest_disjoint(columns.metric, prepared, self.bands) <= np.minimum(within, overlapping.radius)
        if not in_reach.any():
            return overlapping

        pending = np.flatnonzero(in_reach)
        before = overlapping.take(pending)  # A copy, since the kernel inserts into `row` and `distance`.
        row, distance = overlapping.row, overlapping.distance
        slots, reference = position_in(self.backend.columns, rows.column), as_entries(sparse_values(self.points))
        inverted = self.backend.inverted
        tally = _add_disjoint(columns, prepared, slots, pending, reference, inverted, self.bands, row, distance)
        all_tie = self._all_tie(queries, prepared, distance[:, -1])[pending]
        new_ties = self._count_ties(before, row[pending], distance[pending], tally, queries.group[pending], all_tie)
        to_all_queries = count_pairs(pending, np.arange(len(pending)), (len(rows), len(pending)))
        ties = to_all_queries @ new_ties + csr_array(overlapping.ties.multiply(~in_reach[:, None]))
        return Neighbours(row, distance, ties, overlapping.exact)

    def _all_tie(self, queries: Points, prepared: _Queries, radius: Array) -> Array:
        """Return which queries get the label `rest`, since their last neighbour is as far as a training row can be."""
        if self.labels.rest is None:
            return np.zeros(len(radius), bool)
        metric = self.metric
        farthest = _farthest_possible(metric.for_kernels.metric, prepared, metric.largest_size, metric.most_entries)
        return np.asarray((radius >= farthest) & (radius < np.inf) & ~metric.meets_opposite_sign(queries))

    def _count_ties(
        self, before: Neighbours, row: Array, distance: Array, tally: Array, group: Array, all_tie: Array
    ) -> csr_array:
        """Count the labels of all rows that are as far as the last neighbour, less those of the listed rows.

        `before` holds the overlapping rows alone, and `tally` the disjoint ones, as `_add_disjoint` returns them.
        """
        m, n, bands, labels = len(row), len(self.points.group), len(self.bands.least_size), self.labels
        radius = np.where(all_tie, np.nan, distance[:, -1])  # No distance equals NaN, so `rest` stands alone.
        item_labels, part_keys = self._item_labels
        query, item, sign = tally[~all_tie[tally[:, 0]]].T
        # From each tied band, the part that lies in the query's exclusion group is taken away.
        is_band = item >= n
        part = position_in(part_keys, (group[query] + np.int64(1))[is_band] * bands + item[is_band] - n)
        excluded = count_pairs(query[is_band][part >= 0], n + bands + part[part >= 0], (m, item_labels.shape[0]))
        ties = (csr_array((sign, (query, item)), excluded.shape) - excluded) @ item_labels + before.ties_at(radius)
        ties += labels.count_where(before.row, before.distance == radius[:, None])
        ties -= labels.count_where(row, distance == radius[:, None])
        marked = np.flatnonzero(all_tie)
        return ties + count_pairs(marked, np.full(len(marked), labels.rest or 0), ties.shape)

    @cached_property
    def _item_labels(self) -> tuple[csr_array, Array]:
        """The counts of labels in each row, then in each band, then in each part; and the parts' rising keys.

        A part is what one exclusion group has of one band. Its key is (group + 1) * bands + band.
        """
        inverted, bands, count = self.backend.inverted, len(self.bands.least_size), self.labels.count
        band, rows = np.repeat(np.arange(bands), np.diff(self.bands.start)), np.arange(len(inverted.row))
        keys, part = np.unique((inverted.group + np.int64(1)) * bands + band, return_inverse=True)
        counts = count(rows, rows, len(rows)), count(band, inverted.row, bands), count(part, inverted.row, len(keys))
        return vstack(counts, format="csr"), keys


@kernel
def _nearest_disjoint(metric: int, queries: _Queries, bands: _Bands) -> Array:
    """Return a lower bound on each query's distance to a disjoint row."""
    least = np.empty(len(queries.size))
    for i in range(len(least)):
        least[i] = _band_range(metric, queries, i, bands, 0)[0]
    return least


@kernel
def _farthest_possible(metric: int, queries: _Queries, largest_size: float, most_entries: int) -> Array:
    """Bound each query's distance to any row whose signs agree with its own. Such rows are farthest when disjoint."""
    most, start = np.empty(len(queries.size)), queries.rows.start
    for i in range(len(most)):
        sizes = queries.size[i] + largest_size
        most[i] = disjoint_range(metric, sizes, sizes, start[i + 1] - start[i] + most_entries)[1]
    return most


@helper
def _band_range(metric: int, queries: _Queries, i: int, bands: _Bands, band: int) -> tuple[float, float]:
    """Return bounds on the distance from query i to a band's disjoint rows."""
    size, entries = queries.size[i], queries.rows.start[i + 1] - queries.rows.start[i]
    return disjoint_range(
        metric, size + bands.least_size[band], size + bands.greatest_size[band], entries + bands.most_entries
    )


@kernel
def _add_disjoint(
    columns: SparseColumns,
    queries: _Queries,
    slots: Array,
    pending: Array,
    reference: Entries,
    inverted: PostingLists,
    bands: _Bands,
    rows: Array,
    distances: Array,
) -> Array:
    """Insert the disjoint rows into the `rows` and `distances` of the `pending` queries, band by band.

    Return triples of a position in `pending`, an item and a sign. An item is a row, or n plus a band. With their signs,
    and less the query's exclusion group in each band, they add up to the disjoint rows as far as its last neighbour.
    """
    n, room = len(inverted.row), len(inverted.row) + len(bands.least_size)
    overlaps, cursor, lanes = np.full(n, -1, np.int32), np.empty(len(slots), np.int64), np.empty(WIDTH)
    item, sign, item_distance = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
    tally, tallied = np.empty((1024, 3), np.int32), 0
    for at in range(len(pending)):
        i, items = pending[at], 0
        entries, listed, distance = range(queries.rows.start[i], queries.rows.start[i + 1]), rows[i], distances[i]
        for entry in entries:
            cursor[entry] = inverted.start[max(slots[entry], 0)]
        for band in range(len(bands.least_size)):
            (low, high), stop = _band_range(columns.metric, queries, i, bands, band), bands.start[band + 1]
            if low > min(distance[-1], queries.within[i]):
                break
            # Mark the band's rows that overlap the query. A band of one distance counts as a whole, less those.
            for entry in entries:
                while cursor[entry] < inverted.start[slots[entry] + 1] and inverted.place[cursor[entry]] < stop:
                    place = inverted.place[cursor[entry]]
                    if low == high and overlaps[place] != at and inverted.group[place] != queries.group[i]:
                        item[items], sign[items], item_distance[items], items = inverted.row[place], -1, low, items + 1
                    overlaps[place] = at
                    cursor[entry] += 1
            if low == high:
                item[items], sign[items], item_distance[items], items = n + band, 1, low, items + 1
            for place in range(bands.start[band], stop):
                if overlaps[place] == at or inverted.group[place] == queries.group[i]:
                    continue
                row, exact = int(np.int64(inverted.row[place])), low
                if low < high:
                    exact = merged_distance(columns, queries.rows, i, reference, row, lanes)
                    item[items], sign[items], item_distance[items], items = row, 1, exact, items + 1
                if not (exact <= queries.within[i] and _insert(listed, distance, row, exact)) and low == high:
                    break  # The band's further rows are as far, and have higher numbers.
        if tallied + items > len(tally):
            tally = np.concatenate((tally, np.empty((len(tally) + items, 3), np.int32)))
        for j in range(items):
            if item_distance[j] == distance[-1]:
                tally[tallied, 0], tally[tallied, 1], tally[tallied, 2] = at, item[j], sign[j]
                tallied += 1
    return tally[:tallied]


@helper
def _insert(rows: Array, distances: Array, row: int, distance: float) -> bool:
    """Put a row into a list that is sorted by distance and number, and drop the last. Return whether it belonged."""
    low, high = 0, len(rows)
    while low < high:
        mid = (low + high) // 2
        ahead = rows[mid] >= 0 and (distances[mid] < distance or (distances[mid] == distance and rows[mid] < row))
        low, high = (mid + 1, high) if ahead else (low, mid)
    if low == len(rows):
        return False
    for place in range(len(rows) - 1 if rows[low] >= 0 else low, low, -1):
        rows[place], distances[place] = rows[place - 1], distances[place - 1]
    rows[low], distances[low] = row, distance
    return True
