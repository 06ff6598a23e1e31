"""The exact search of sparse rows: those that share a column with the query, and then those that share none.

How far such a disjoint row lies follows from its size alone. So rows of one size form a band, which is measured once
and whose ties are counted as a whole, however many thousands they are.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from everyk.arrays import Array, position_in
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.metrics.sparse import SparseMetric, entries_of, rows_of
from everyk.metrics.sparse_sums import Entries, SparseColumns, disjoint_range, distance, sizes
from everyk.search.backends.backend import Backend
from everyk.search.backends.inverted_index import InvertedIndex, PostingLists, size_bucket
from everyk.search.neighbours import Neighbours, TieLabels, counted
from everyk.search.searcher import Searcher
from everyk.search.shortlist import Shortlist
from everyk.simd.compiling import helper, kernel
from everyk.simd.lanes import WIDTH


class Bands(NamedTuple):
    """Band b has the places from `start[b]` to `start[b + 1]`, whose rows rise."""

    start: Array
    least: Array
    greatest: Array
    """Of their sizes."""
    longest: int
    """The most entries in any row."""


class Queries(NamedTuple):
    rows: Entries
    size: Array
    group: Array
    within: Array


class SparseIndex(Searcher):
    metric: SparseMetric
    backend: InvertedIndex

    def __init__(
        self, metric: FittedMetric, points: Points, labels: TieLabels, backend: type[Backend], threads: int = 1
    ) -> None:
        super().__init__(metric, points, labels, backend, threads)
        size, longest = self.backend.size, int(rows_of(points).lengths.max())
        first = np.flatnonzero(np.diff(size_bucket(size), prepend=-1))
        extremes = np.minimum.reduceat(size, first), np.maximum.reduceat(size, first)
        self.bands = Bands(np.append(first, len(size)), *extremes, longest)

    def search(
        self, queries: Points, depth: int, within: Array | None = None, ready: Shortlist | None = None
    ) -> Neighbours:
        sharing, columns, rows = super().search(queries, depth, within), self.metric.for_kernels, rows_of(queries)
        within = np.full(len(rows), np.inf) if within is None else within.copy()
        asking = Queries(entries_of(rows), sizes(columns, entries_of(rows)), queries.group, within)
        reach = _nearest_disjoint(columns.metric, asking, self.bands) <= np.minimum(within, sharing.radius)
        if not len(some := np.flatnonzero(reach)):
            return sharing
        before, slot = sharing.take(some), position_in(self.backend.columns, rows.column)
        row, far, reference = sharing.row, sharing.distance, entries_of(rows_of(self.points))
        tally = _add_disjoint(columns, asking, slot, some, reference, self.backend.inverted, self.bands, row, far)
        ties = self._ties(
            before, row[some], far[some], tally, queries.group[some], self._all_tie(queries, asking, far[:, -1])[some]
        )
        spread = counted(some, np.arange(len(some)), (len(rows), len(some)))
        return Neighbours(row, far, spread @ ties + csr_array(sharing.ties.multiply(~reach[:, None])))

    def _all_tie(self, queries: Points, asking: Queries, radius: Array) -> Array:
        """Which queries have their last neighbour as far as any training row can be, if `rest` can say so."""
        if self.labels.rest is None:
            return np.zeros(len(radius), bool)
        farthest = _farthest(self.metric.for_kernels.metric, asking, self.metric.largest, self.metric.longest)
        return np.asarray((radius >= farthest) & (radius < np.inf) & ~self.metric.opposed(queries))

    def _ties(
        self, before: Neighbours, row: Array, far: Array, tally: Array, group: Array, all_tie: Array
    ) -> csr_array:
        """All the rows that are as far as the last neighbour, less those that are listed."""
        m, n, bands, labels = len(row), len(self.points.group), len(self.bands.least), self.labels
        radius, (of_item, parts) = np.where(all_tie, np.nan, far[:, -1]), self._items
        query, item, sign = tally[~all_tie[tally[:, 0]]].T
        part = position_in(parts, (group[query] + np.int64(1))[item >= n] * bands + item[item >= n] - n)
        excluded = counted(query[item >= n][part >= 0], n + bands + part[part >= 0], (m, of_item.shape[0]))
        ties = (csr_array((sign, (query, item)), excluded.shape) - excluded) @ of_item + before.ties_at(radius)
        ties += labels.count_where(before.row, before.distance == radius[:, None])
        ties -= labels.count_where(row, far == radius[:, None])
        whole = np.flatnonzero(all_tie)
        return ties + counted(whole, np.full(len(whole), labels.rest or 0), ties.shape)

    @cached_property
    def _items(self) -> tuple[csr_array, Array]:
        """The labels of each row, then of each band, then of each part of a band that one exclusion group has; and
        the parts' rising keys."""
        index, bands, count = self.backend.inverted, len(self.bands.least), self.labels.count
        band, every = np.repeat(np.arange(bands), np.diff(self.bands.start)), np.arange(len(index.row))
        parts, part = np.unique((index.group + np.int64(1)) * bands + band, return_inverse=True)
        of_items = count(every, every, len(every)), count(band, index.row, bands), count(part, index.row, len(parts))
        return vstack(of_items, format="csr"), parts


def index_for(metric: FittedMetric) -> type[Searcher]:
    return SparseIndex if isinstance(metric, SparseMetric) else Searcher


@kernel
def _nearest_disjoint(metric: int, queries: Queries, bands: Bands) -> Array:
    least = np.empty(len(queries.size))
    for i in range(len(least)):
        least[i] = _band_range(metric, queries, i, bands, 0)[0]
    return least


@kernel
def _farthest(metric: int, queries: Queries, largest: float, longest: int) -> Array:
    """Rows whose signs agree are farthest apart when they share no column."""
    most, start = np.empty(len(queries.size)), queries.rows.start
    for i in range(len(most)):
        both = queries.size[i] + largest
        most[i] = disjoint_range(metric, both, both, start[i + 1] - start[i] + longest)[1]
    return most


@helper
def _band_range(metric: int, queries: Queries, i: int, bands: Bands, band: int) -> tuple[float, float]:
    own, entries = queries.size[i], queries.rows.start[i + 1] - queries.rows.start[i]
    return disjoint_range(metric, own + bands.least[band], own + bands.greatest[band], entries + bands.longest)


@kernel
def _add_disjoint(
    columns: SparseColumns,
    queries: Queries,
    slots: Array,
    some: Array,
    reference: Entries,
    index: PostingLists,
    bands: Bands,
    rows: Array,
    distances: Array,
) -> Array:
    """Insert the disjoint rows into the neighbours of `some` queries, band by band.

    Returns triples of a position in `some`, an item and a sign. An item is a row, or n plus a band. With their signs,
    and less the query's exclusion group in each band, they add up to the disjoint rows as far as its last neighbour.
    """
    n, most = len(index.row), len(index.row) + len(bands.least)
    met, cursor, lanes = np.full(n, -1, np.int32), np.empty(len(slots), np.int64), np.empty(WIDTH)
    item, sign, apart = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most)
    tally, tallied = np.empty((1024, 3), np.int32), 0
    for at in range(len(some)):
        i, noted = some[at], 0
        own, near, far = range(queries.rows.start[i], queries.rows.start[i + 1]), rows[i], distances[i]
        for entry in own:
            cursor[entry] = index.start[max(slots[entry], 0)]
        for band in range(len(bands.least)):
            (low, high), stop = _band_range(columns.metric, queries, i, bands, band), bands.start[band + 1]
            if low > min(far[-1], queries.within[i]):
                break
            for entry in own:
                while cursor[entry] < index.start[slots[entry] + 1] and index.place[cursor[entry]] < stop:
                    place = index.place[cursor[entry]]
                    if low == high and met[place] != at and index.group[place] != queries.group[i]:
                        item[noted], sign[noted], apart[noted], noted = index.row[place], -1, low, noted + 1
                    met[place] = at
                    cursor[entry] += 1
            if low == high:
                item[noted], sign[noted], apart[noted], noted = n + band, 1, low, noted + 1
            for place in range(bands.start[band], stop):
                if met[place] == at or index.group[place] == queries.group[i]:
                    continue
                row, exact = int(np.int64(index.row[place])), low
                if low < high:
                    exact = distance(columns, queries.rows, i, reference, row, lanes)
                    item[noted], sign[noted], apart[noted], noted = row, 1, exact, noted + 1
                if not (exact <= queries.within[i] and _insert(near, far, row, exact)) and low == high:
                    break
        if tallied + noted > len(tally):
            tally = np.concatenate((tally, np.empty((len(tally) + noted, 3), np.int32)))
        for note in range(noted):
            if apart[note] == far[-1]:
                tally[tallied, 0], tally[tallied, 1], tally[tallied, 2] = at, item[note], sign[note]
                tallied += 1
    return tally[:tallied]


@helper
def _insert(near: Array, far: Array, row: int, apart: float) -> bool:
    """Put a row into a list that is sorted by distance and number, if it belongs there. The last one goes."""
    low, high = 0, len(near)
    while low < high:
        middle = (low + high) // 2
        ahead = near[middle] >= 0 and (far[middle] < apart or (far[middle] == apart and near[middle] < row))
        low, high = (middle + 1, high) if ahead else (low, middle)
    if low == len(near):
        return False
    for place in range(len(near) - 1 if near[low] >= 0 else low, low, -1):
        near[place], far[place] = near[place - 1], far[place - 1]
    near[low], far[low] = row, apart
    return True
