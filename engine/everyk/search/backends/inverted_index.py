"""Sparse rows, through an inverted index: a query meets only the rows with which it shares a column.

The sum of two rows' differences is the sum of their sizes, less their overlap in the columns that they share.
Tanimoto's distance rises with that sum over the summed sizes. Rows that share no column are on no shortlist;
`search/disjoint.py` adds them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, SparseRows, position_in
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, as_entries, sparse_values
from everyk.metrics.sparse_distances import MANHATTAN, TANIMOTO, row_sizes, sum_terms_by_row, weighted_entries
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.shortlist import Shortlist, key_estimate, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import quickselect
from everyk.simd.lanes import (
    WIDTH,
    aligned_empty,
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
"""A column that one row in so many has is also kept written out, and added in vectors."""
WALK_RATIO = 8
"""A query that meets fewer than one row in so many visits just those."""
COLUMNS_PER_PASS = 6
"""Written-out columns that are read side by side."""
MIN_MAGNITUDE, MAX_MAGNITUDE = 2.0**-60, 2.0**50
"""Values are kept within these, so that no product leaves float32's range. The reference's greatest is about 2^20."""


class PostingLists(NamedTuple):
    """The reference rows by rising size, which gives each its place; and the columns that they use, each in a slot."""

    row: Array
    """(n,) the row in each place."""
    group: Array
    size: Array
    """(n,) float32, padded to whole vectors."""
    start: Array
    """Slot s has the entries from `start[s]` to `start[s + 1]`, by rising place."""
    place: Array
    value: Array
    """float32."""
    written: Array
    """For each slot, its row in `common` counted from 1, with the sign that most of its values have; or 0."""
    common: Array
    """(some columns, padded places) the magnitudes."""


class SparseQueries(NamedTuple):
    """Queries, whose entries have slots, or -1 for a column that no reference row uses."""

    start: Array
    slot: Array
    value: Array
    size: Array
    group: Array


class InvertedIndex(Backend):
    name = "inverted index"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return isinstance(metric, SparseMetric)

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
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
        self.metric, columns, rows = metric, metric.for_kernels, sparse_values(reference)
        size = row_sizes(columns, as_entries(rows))
        order = np.argsort(size_bucket(size), kind="stable").astype(np.int32)
        self.size, self.columns = size[order], rows.used
        """By place, the exact sizes; and by slot, the columns."""
        greatest = np.abs(weighted_entries(columns, as_entries(rows))).max(initial=0)
        self.gain = 2.0 ** min(20 - math.frexp(greatest)[1], 1000)
        own = self.prepare(reference)
        by_slot = SparseRows(own.start, own.slot, own.value, len(self.columns))[order].csr().tocsc()
        padded = aligned_empty((-(-len(rows) // WIDTH) * WIDTH,))
        padded[: len(rows)], padded[len(rows) :] = own.size[order], 0
        postings = by_slot.indptr.astype(np.int64), by_slot.indices.astype(np.int32, copy=False), by_slot.data
        common = _dense_columns(*postings, len(padded), metric.width)
        self.inverted = PostingLists(order, reference.group[order], padded, *postings, *common)

    def prepare(self, queries: Points) -> SparseQueries:
        """The values are weighted, and multiplied by `gain`. A size that is out of float32's safe range is infinite."""
        columns, rows = self.metric.for_kernels, as_entries(sparse_values(queries))
        with np.errstate(over="ignore"):
            step = weighted_entries(columns, rows) * self.gain
        value, size = (
            np.copysign(np.abs(step).clip(MIN_MAGNITUDE, MAX_MAGNITUDE), step).astype(np.float32),
            sum_terms_by_row(columns, rows, step),
        )
        size = np.where(size < MAX_MAGNITUDE ** (1 if columns.metric == MANHATTAN else 2), size, np.inf).astype(
            np.float32
        )
        return SparseQueries(
            rows.start, position_in(self.columns, rows.column).astype(np.int32), value, size, queries.group
        )

    def shortlist(self, queries: SparseQueries, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(np.full(len(queries.group), np.inf) if limit is None else limit, capacity)
        work = aligned_empty((2, len(self.inverted.size) + WIDTH))
        work[0] = 0
        keep = depth + depth // 8 + 4 if limit is None else 0
        _fill_shortlists(self.metric.for_kernels.metric, self.inverted, queries, lists, keep, *work)
        return lists

    def error_bound(self, queries: SparseQueries, radius: Array) -> Array:
        """Estimates are lower bounds already."""
        metric = self.metric.for_kernels.metric
        with np.errstate(over="ignore", divide="ignore"):
            if metric == TANIMOTO:
                return np.asarray(radius.clip(max=2) / (2 - radius.clip(max=2)) * (1 + 1e-6))
            apart = self.metric.in_norm(radius) * self.gain
            return np.asarray(apart if metric == MANHATTAN else apart**2)


def size_bucket(size: Array) -> Array:
    """Equal for sizes that differ only by rounding, such as those of unit rows, but for a few at a bucket's edge."""
    return np.asarray(size.view(np.int64) + (1 << 9) >> 10)


def _dense_columns(start: Array, place: Array, value: Array, places: int, most: int) -> tuple[Array, Array]:
    """`written` and `common`. Magnitudes overstate an overlap where signs differ, so a column's must mostly agree."""
    counts, written = np.diff(start), np.zeros(len(start) - 1, np.int32)
    slots = np.flatnonzero(counts * DENSE_COLUMN_RATIO >= places)
    spans = {slot: slice(start[slot], start[slot + 1]) for slot in slots[np.argsort(-counts[slots])[:most]]}
    signs = {slot: round(sign) for slot, span in spans.items() if abs(sign := np.sign(value[span]).mean()) > 0.8}
    common = aligned_empty((len(signs), places))
    common[:] = 0
    for at, (slot, sign) in enumerate(signs.items()):
        written[slot], common[at, place[spans[slot]]] = sign * (at + 1), np.abs(value[spans[slot]])
    return written, common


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
    """Unless `keep` is 0, each list gets a limit that is likely to admit so many rows.

    `overlap` is all zeros between queries. Once a query has met a row, their overlap is not 0.
    """
    n, l1 = len(index.size), metric == MANHATTAN
    met = np.empty(n // WALK_RATIO + WIDTH, np.int32)
    value, offset = np.empty(len(index.common), np.float32), np.empty(len(index.common), np.int64)
    minima = np.empty(-(-4 * keep // WIDTH) * WIDTH, np.float32)
    keys = np.empty(len(minima), np.int64)
    for i in range(len(queries.group)):
        first, last, meetings, written = queries.start[i], queries.start[i + 1], 0, 0
        for slot in queries.slot[first:last]:
            meetings += index.start[slot + 1] - index.start[slot] if slot >= 0 else 0
        walks = meetings * WALK_RATIO < n
        for at in range(first, last):
            slot, own = queries.slot[at], queries.value[at]
            if slot >= 0 and not walks and index.written[slot] * own > 0:
                value[written], offset[written] = abs(own), (abs(index.written[slot]) - 1) * n
                written += 1
            elif slot >= 0 and l1:
                _add_postings(index, slot, own, overlap, True)
            elif slot >= 0:
                _add_postings(index, slot, own, overlap, False)
        bound = _LowerBound(*_rounding_allowances(queries.size[i], last - first), metric == TANIMOTO)
        if walks:
            count = _estimate_by_walk(index, queries.slot[first:last], bound, overlap, estimate, met)
        else:
            count = _estimate_by_scan(
                index, _DenseTerms(value[:written], offset[:written]), bound, l1, overlap, estimate
            )
        if keep and count >= lists.keys.shape[1]:
            lists.limit[i] = _guess_limit(estimate, count, keep, minima, keys)
        for c in range(0, count, WIDTH):
            mask = less_mask(load(estimate, c), broadcast(lists.limit[i]))
            while mask:
                at = c + lowest_bit(mask)
                place, mask = met[at] if walks else at, mask & mask - 1
                if index.group[place] != queries.group[i]:
                    offer(lists, i, estimate[at], index.row[place])


class _DenseTerms(NamedTuple):
    """A query's magnitudes in written-out columns, and where each of those begins in `common`."""

    value: Array
    offset: Array


class _LowerBound(NamedTuple):
    """A pair's sum of differences is at least `(own + its other size) * share - slack - 2 * overlap`."""

    own: np.float32
    share: np.float32
    slack: np.float32
    relative: bool
    """Whether the estimate is that over the summed sizes."""


@inlined
def _rounding_allowances(size: np.float32, entries: int) -> tuple[np.float32, np.float32, np.float32]:
    """Each entry adds a rounding of at most 2^-24 of the sizes. A query out of range gets the estimate 0 for all."""
    if size == np.inf or entries > 2**20:
        return np.float32(1), np.float32(0), np.float32(np.inf)
    return size, np.float32(1 - (entries + 8) * 2.0**-23), np.float32((entries + 1) * 4 * MIN_MAGNITUDE)


@inlined
def _add_postings(index: PostingLists, slot: int, own: np.float32, overlap: Array, l1: bool) -> None:
    zero, sign = np.float32(0), np.float32(math.copysign(1, own))
    for at in range(np.uint64(index.start[slot]), np.uint64(index.start[slot + 1])):
        place, other = np.uint32(index.place[at]), index.value[at]
        summed = overlap[place] + (max(min(own * sign, other * sign), zero) if l1 else own * other)
        overlap[place] = summed if summed != 0 else np.float32(MIN_MAGNITUDE * MIN_MAGNITUDE)


@helper
def _estimate_by_walk(
    index: PostingLists, slots: Array, bound: _LowerBound, overlap: Array, estimate: Array, met: Array
) -> int:
    """Write the places that the query has met and their estimates, padded to whole vectors. Returns their number."""
    count, zero = np.uint64(0), np.float32(0)
    for slot in slots:
        for at in range(np.uint64(index.start[max(slot, 0)]), np.uint64(index.start[slot + 1])):
            place = np.uint32(index.place[at])
            shared, both = overlap[place], bound.own + index.size[place]
            apart = max(both * bound.share - bound.slack - (shared + shared), zero)
            estimate[count] = apart / both if bound.relative and apart else apart
            met[count], overlap[place] = place, zero
            count += np.uint64(shared != 0)
    store(estimate, np.int64(count), broadcast(np.float32(np.inf)))
    return int(np.int64(count))


@helper
def _estimate_by_scan(
    index: PostingLists, terms: _DenseTerms, bound: _LowerBound, l1: bool, overlap: Array, estimate: Array
) -> int:
    """Write every place's estimate, which is infinite if the query has not met it. `terms` are not yet added."""
    n, zero, never = len(index.size), broadcast(np.float32(0)), broadcast(np.float32(np.inf))
    last_few = max(len(terms.value) - 1, 0) // COLUMNS_PER_PASS * COLUMNS_PER_PASS
    for first in range(0, n, 32 * WIDTH):  # So many places stay in the nearest cache.
        places = range(first, min(first + 32 * WIDTH, n), WIDTH)
        for start in range(0, last_few, COLUMNS_PER_PASS):
            for c in places:
                store(estimate, c, _add_dense_terms(index, terms, start, c, l1, load(estimate, c) if start else zero))
        for c in places:
            common = _add_dense_terms(index, terms, last_few, c, l1, load(estimate, c) if last_few else zero)
            rare, both = load(overlap, c), broadcast(bound.own) + load(index.size, c)
            apart = both * broadcast(bound.share) - broadcast(bound.slack) - (rare + common) * broadcast(np.float32(2))
            apart = maximum(apart / both if bound.relative else apart, zero)
            store(estimate, c, if_equal(abs(rare) + common, zero, never, apart))
            store(overlap, c, zero)
    return n


@inlined
def _add_dense_terms(index: PostingLists, terms: _DenseTerms, start: int, c: int, l1: bool, summed: Any) -> Any:
    """A vector of sums for the places from c on, with up to STREAMS terms from `start` on added."""
    for at in range(np.uint64(start), np.uint64(min(start + COLUMNS_PER_PASS, len(terms.value)))):
        own, other = broadcast(terms.value[at]), load(index.common, terms.offset[at] + c)
        summed = summed + minimum(own, other) if l1 else multiply_add(own, other, summed)
    return summed


@helper
def _guess_limit(estimate: Array, count: int, keep: int, minima: Array, keys: Array) -> float:
    """A limit that admits more than `keep` estimates, and not many more unless they tie."""
    for c in range(0, len(minima), WIDTH):
        least = broadcast(np.float32(np.inf))
        for at in range(c, count, len(minima)):
            least = minimum(least, load(estimate, at))
        store(minima, c, least)
    for at in range(len(minima)):
        keys[at] = np.int64(np.float32(minima[at]).view(np.int32)) << 32 | at
    quickselect(keys, len(keys), keep)
    return key_estimate(keys[keep]) * (1 + 2.0**-12) + MIN_MAGNITUDE
