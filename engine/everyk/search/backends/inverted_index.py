"""The back end for sparse rows: an inverted index, in which a query meets only the rows that share a column with it.

A row's *size* is the sum of the squares of its weighted values, and the *overlap* of two rows is their dot product.
Under the Manhattan distance, the size adds up magnitudes, and the overlap adds the smaller magnitude of each column in
which both rows have the same sign. Either way, the sum of two rows' squared or absolute differences is

    size(x) + size(y) - 2 overlap(x, y)

The estimate is that sum, less an allowance for rounding, so it is a lower bound. Under Tanimoto's distance T, the
estimate is also divided by size(x) + size(y). That ratio equals T / (2 - T), which rises with T.

Rows that share no column with the query are on no shortlist. The searcher for sparse rows adds them afterwards.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, SparseRows, aligned_empty, position_in
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, as_entries, sparse_values
from everyk.metrics.sparse_distances import MANHATTAN, TANIMOTO, row_sizes, sum_terms_by_row, weighted_entries
from everyk.search.backends.backend import Backend, SearchSize, empty_shortlists
from everyk.search.shortlist import Shortlist, key_estimate, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import quickselect
from everyk.simd.lanes import (
    WIDTH,
    broadcast,
    if_equal,
    less_mask,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    store,
)

DENSE_COLUMN_RATIO = 16
"""A column that at least one row in this many uses is also stored densely, to be added a vector at a time."""
WALK_RATIO = 8
"""If a query's postings number under one for this many rows, it visits just those rows and does not scan them all."""
COLUMNS_PER_PASS = 6
"""The number of dense columns that are read side by side."""
MIN_MAGNITUDE, MAX_MAGNITUDE = 2.0**-60, 2.0**50
"""Values are clipped to these magnitudes, so that no product leaves float32's range.

The reference rows are scaled so that their largest value is about 2^20.
"""


class PostingLists(NamedTuple):
    """For each column, the reference rows that have a value in it.

    A row's *place* is its position when the rows are sorted by rising size. A column's *slot* is its position among the
    columns that some reference row uses.
    """

    row: Array
    """(n,) the number of the row in each place."""
    group: Array
    """(n,) the exclusion group of the row in each place."""
    size: Array
    """The size of the row in each place, as float32, padded to whole vectors."""
    start: Array
    """Slot s has the postings from `start[s]` to `start[s + 1]`, in order of rising place."""
    place: Array
    """The place of each posting's row."""
    value: Array
    """Each posting's weighted value, as float32."""
    dense_row: Array
    """For each slot, its row in `dense` counted from 1, with the sign of most of its values; 0 if it has none."""
    dense: Array
    """(dense columns, places with padding) the magnitudes in the most used columns."""


class SparseQueries(NamedTuple):
    """Queries in CSR form. An entry has its column's slot, or -1 if no reference row uses that column."""

    start: Array
    slot: Array
    value: Array
    size: Array
    group: Array


class InvertedIndex(Backend):
    """Estimates the distance of sparse rows from below, by their sizes and their overlap."""

    name = "inverted index"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return isinstance(metric, SparseMetric)

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 14 * columns + 48

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        return rows * (24 * columns + 32)

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return float(size.queries) * (size.rows * (8 + size.columns / 2) + 200 * size.depth * (size.columns + 8))

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        assert isinstance(metric, SparseMetric)
        self.metric, weights, rows = metric, metric.for_kernels, sparse_values(reference)
        size = row_sizes(weights, as_entries(rows))
        order = np.argsort(size_bucket(size), kind="stable").astype(np.int32)
        self.size = size[order]
        """The exact size of the row in each place."""
        self.columns = rows.used
        """The column in each slot."""
        greatest = np.abs(weighted_entries(weights, as_entries(rows))).max(initial=0)
        self.gain = 2.0 ** min(20 - math.frexp(greatest)[1], 1000)
        prepared = self.prepare(reference)
        by_slot = SparseRows(prepared.start, prepared.slot, prepared.value, len(self.columns))[order].csr().tocsc()
        padded = aligned_empty((-(-len(rows) // WIDTH) * WIDTH,))
        padded[: len(rows)], padded[len(rows) :] = prepared.size[order], 0
        postings = by_slot.indptr.astype(np.int64), by_slot.indices.astype(np.int32, copy=False), by_slot.data
        dense = _dense_columns(*postings, len(padded), metric.width)
        self.inverted = PostingLists(order, reference.group[order], padded, *postings, *dense)

    def prepare(self, queries: Points) -> SparseQueries:
        """Weight the values and multiply them by `gain`. A size beyond float32's safe range becomes infinite."""
        weights, rows = self.metric.for_kernels, as_entries(sparse_values(queries))
        with np.errstate(over="ignore"):
            weighted = weighted_entries(weights, rows) * self.gain
        value = np.copysign(np.abs(weighted).clip(MIN_MAGNITUDE, MAX_MAGNITUDE), weighted).astype(np.float32)
        size = sum_terms_by_row(weights, rows, weighted)
        size = np.where(size < MAX_MAGNITUDE ** (1 if weights.metric == MANHATTAN else 2), size, np.inf).astype(
            np.float32
        )
        return SparseQueries(
            rows.start, position_in(self.columns, rows.column).astype(np.int32), value, size, queries.group
        )

    def shortlist(self, queries: SparseQueries, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = empty_shortlists(len(queries.group), limit, capacity)
        work = aligned_empty((2, len(self.inverted.size) + WIDTH))
        work[0] = 0
        keep = depth + depth // 8 + 4 if limit is None else 0
        _fill_shortlists(self.metric.for_kernels.metric, self.inverted, queries, lists, keep, *work)
        return lists

    def error_bound(self, queries: SparseQueries, radius: Array) -> Array:
        """Convert the radius to the units of the estimates. Those are lower bounds already, so nothing is added."""
        metric = self.metric.for_kernels.metric
        with np.errstate(over="ignore", divide="ignore"):
            if metric == TANIMOTO:
                return np.asarray(radius.clip(max=2) / (2 - radius.clip(max=2)) * (1 + 1e-6))
            distance = self.metric.in_norm(radius) * self.gain
            return np.asarray(distance if metric == MANHATTAN else distance**2)


def size_bucket(size: Array) -> Array:
    """Return integers that are equal for sizes that differ only by rounding, such as the sizes of unit rows.

    A few such sizes fall on either side of a bucket's edge.
    """
    return np.asarray(size.view(np.int64) + (1 << 9) >> 10)


def _dense_columns(start: Array, place: Array, value: Array, n_places: int, max_columns: int) -> tuple[Array, Array]:
    """Return the fields `dense_row` and `dense` of `PostingLists`, for up to `max_columns` of the most used columns.

    Magnitudes overstate an overlap where signs differ. That keeps the estimate a lower bound but loosens it, so a
    column qualifies only if its signs mostly agree.
    """
    counts, dense_row = np.diff(start), np.zeros(len(start) - 1, np.int32)
    slots = np.flatnonzero(counts * DENSE_COLUMN_RATIO >= n_places)
    spans = {slot: slice(start[slot], start[slot + 1]) for slot in slots[np.argsort(-counts[slots])[:max_columns]]}
    mean_signs = {slot: np.sign(value[span]).mean() for slot, span in spans.items()}
    signs = {slot: round(mean) for slot, mean in mean_signs.items() if abs(mean) > 0.8}
    dense = aligned_empty((len(signs), n_places))
    dense[:] = 0
    for at, (slot, sign) in enumerate(signs.items()):
        dense_row[slot], dense[at, place[spans[slot]]] = sign * (at + 1), np.abs(value[spans[slot]])
    return dense_row, dense


class _DenseTerms(NamedTuple):
    """A query's magnitudes in the dense columns, and the offset of each of those columns in `PostingLists.dense`."""

    value: Array
    offset: Array


class _LowerBound(NamedTuple):
    """One query's terms of the estimate `(query_size + the row's size) * factor - slack - 2 * overlap`."""

    query_size: np.float32
    factor: np.float32
    slack: np.float32
    relative: bool
    """Whether the estimate is then divided by the sum of both sizes, as under Tanimoto's distance."""


@kernel
def _fill_shortlists(
    metric: int,
    index: PostingLists,
    queries: SparseQueries,
    lists: Shortlist,
    keep: int,
    overlap: Array,
    estimate: Array,
) -> None:
    """Add up each query's overlaps, turn them into estimates, and offer the rows that are below its limit.

    Unless `keep` is 0, each list first gets a limit that is likely to admit that many rows. `overlap` is all zeros
    between queries. Once a query has met a row, their overlap is never exactly 0, which marks the row as met.
    """
    n, l1 = len(index.size), metric == MANHATTAN
    visited = np.empty(n // WALK_RATIO + WIDTH, np.int32)
    value, offset = np.empty(len(index.dense), np.float32), np.empty(len(index.dense), np.int64)
    minima = np.empty(-(-4 * keep // WIDTH) * WIDTH, np.float32)
    keys = np.empty(len(minima), np.int64)
    for i in range(len(queries.group)):
        first, last, n_postings, n_dense = queries.start[i], queries.start[i + 1], 0, 0
        for slot in queries.slot[first:last]:
            n_postings += index.start[slot + 1] - index.start[slot] if slot >= 0 else 0
        walks = n_postings * WALK_RATIO < n
        for at in range(first, last):
            slot, query_value = queries.slot[at], queries.value[at]
            if slot >= 0 and not walks and index.dense_row[slot] * query_value > 0:
                value[n_dense], offset[n_dense] = abs(query_value), (abs(index.dense_row[slot]) - 1) * n
                n_dense += 1
            elif slot >= 0 and l1:
                _add_postings(index, slot, query_value, overlap, True)
            elif slot >= 0:
                _add_postings(index, slot, query_value, overlap, False)
        bound = _LowerBound(*_rounding_allowances(queries.size[i], last - first), metric == TANIMOTO)
        if walks:
            count = _estimate_by_walk(index, queries.slot[first:last], bound, overlap, estimate, visited)
        else:
            count = _estimate_by_scan(
                index, _DenseTerms(value[:n_dense], offset[:n_dense]), bound, l1, overlap, estimate
            )
        if keep and count >= lists.keys.shape[1]:
            lists.limit[i] = _guess_limit(estimate, count, keep, minima, keys)
        for c in range(0, count, WIDTH):
            mask = less_mask(load(estimate, c), broadcast(lists.limit[i]))
            while mask:
                at = c + lowest_bit(mask)
                place, mask = visited[at] if walks else at, mask & mask - 1
                if index.group[place] != queries.group[i]:
                    offer(lists, i, estimate[at], index.row[place])


@inlined
def _rounding_allowances(size: np.float32, entries: int) -> tuple[np.float32, np.float32, np.float32]:
    """Return the first three fields of `_LowerBound`, for a query of this size and number of entries.

    Each entry adds a rounding error of at most 2^-24 of the summed sizes, which `factor` covers. `slack` is an absolute
    allowance for the tiniest values. A query that is out of range gets the estimate 0 for every row.
    """
    if size == np.inf or entries > 2**20:
        return np.float32(1), np.float32(0), np.float32(np.inf)
    return size, np.float32(1 - (entries + 8) * 2.0**-23), np.float32((entries + 1) * 4 * MIN_MAGNITUDE)


@inlined
def _add_postings(index: PostingLists, slot: int, query_value: np.float32, overlap: Array, l1: bool) -> None:
    """Add one column of the query to its overlap with each row that has a posting in that column."""
    zero, sign = np.float32(0), np.float32(math.copysign(1, query_value))
    for at in range(np.uint64(index.start[slot]), np.uint64(index.start[slot + 1])):
        place, other = np.uint32(index.place[at]), index.value[at]
        summed = overlap[place] + (max(min(query_value * sign, other * sign), zero) if l1 else query_value * other)
        overlap[place] = summed if summed != 0 else np.float32(MIN_MAGNITUDE * MIN_MAGNITUDE)


@helper
def _estimate_by_walk(
    index: PostingLists, slots: Array, bound: _LowerBound, overlap: Array, estimate: Array, visited: Array
) -> int:
    """Walk the query's postings again, and write each place that it met, once, with its estimate.

    Return the number of those places. The estimates are padded with infinity to whole vectors, and `overlap` is
    cleared.
    """
    count, zero = np.uint64(0), np.float32(0)
    for slot in slots:
        for at in range(np.uint64(index.start[max(slot, 0)]), np.uint64(index.start[slot + 1])):
            place = np.uint32(index.place[at])
            shared, summed_sizes = overlap[place], bound.query_size + index.size[place]
            difference = max(summed_sizes * bound.factor - bound.slack - (shared + shared), zero)
            estimate[count] = difference / summed_sizes if bound.relative and difference else difference
            visited[count], overlap[place] = place, zero
            count += np.uint64(shared != 0)
    store(estimate, np.int64(count), broadcast(np.float32(np.inf)))
    return int(np.int64(count))


@helper
def _estimate_by_scan(
    index: PostingLists, terms: _DenseTerms, bound: _LowerBound, l1: bool, overlap: Array, estimate: Array
) -> int:
    """Add the dense columns to the overlaps, and write the estimate of every place. Return the number of places.

    A row that the query did not meet gets infinity. `overlap` is cleared.
    """
    n, zero, infinity = len(index.size), broadcast(np.float32(0)), broadcast(np.float32(np.inf))
    last_pass = max(len(terms.value) - 1, 0) // COLUMNS_PER_PASS * COLUMNS_PER_PASS
    for first in range(0, n, 32 * WIDTH):  # This many places stay in the L1 cache.
        places = range(first, min(first + 32 * WIDTH, n), WIDTH)
        for start in range(0, last_pass, COLUMNS_PER_PASS):
            for c in places:
                store(estimate, c, _add_dense_terms(index, terms, start, c, l1, load(estimate, c) if start else zero))
        for c in places:
            dense = _add_dense_terms(index, terms, last_pass, c, l1, load(estimate, c) if last_pass else zero)
            scattered, summed_sizes = load(overlap, c), broadcast(bound.query_size) + load(index.size, c)
            difference = (
                summed_sizes * broadcast(bound.factor)
                - broadcast(bound.slack)
                - (scattered + dense) * broadcast(np.float32(2))
            )
            difference = maximum(difference / summed_sizes if bound.relative else difference, zero)
            store(estimate, c, if_equal(abs(scattered) + dense, zero, infinity, difference))
            store(overlap, c, zero)
    return n


@inlined
def _add_dense_terms(index: PostingLists, terms: _DenseTerms, start: int, c: int, l1: bool, summed: Any) -> Any:
    """Add up to COLUMNS_PER_PASS dense columns, from `start` on, to the overlaps of the WIDTH places from c."""
    for at in range(np.uint64(start), np.uint64(min(start + COLUMNS_PER_PASS, len(terms.value)))):
        query_value, other = broadcast(terms.value[at]), load(index.dense, terms.offset[at] + c)
        summed = summed + minimum(query_value, other) if l1 else multiply_add(query_value, other, summed)
    return summed


@helper
def _guess_limit(estimate: Array, count: int, keep: int, minima: Array, keys: Array) -> float:
    """Return a limit that admits more than `keep` estimates, and not many more unless they tie.

    The estimates are dealt into about 4 * `keep` subsets. The limit lies just above `keep` + 1 of the subsets' minima.
    """
    for c in range(0, len(minima), WIDTH):
        least = broadcast(np.float32(np.inf))
        for at in range(c, count, len(minima)):
            least = minimum(least, load(estimate, at))
        store(minima, c, least)
    for at in range(len(minima)):
        keys[at] = np.int64(np.float32(minima[at]).view(np.int32)) << 32 | at
    quickselect(keys, len(keys), keep)
    return key_estimate(keys[keep]) * (1 + 2.0**-12) + MIN_MAGNITUDE
