"""Two back ends for rows of bits, under the Hamming and Tanimoto distances.

Both count the set bits that two rows share. If the rows have a and b set bits and share s, they differ in a + b - 2s
bits, and a + b - s bits are set in either. Hamming's estimate is the first number, and Tanimoto's is the first divided
by the second.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, aligned_empty
from everyk.metrics.distances import Points
from everyk.metrics.fitted import BitMetric, FittedMetric
from everyk.search.backends.backend import SearchSize, Side
from everyk.search.backends.differences import Differences
from everyk.search.backends.float32 import ROUNDOFF, Panel, allocate_tile, load_four_rows, scan_tile, tiles_to_compare
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import MAX_COUNTED_WORDS, add_bytes, add_shared_bits, extract_byte, sum_counters
from everyk.simd.lanes import WIDTH, broadcast, load, lowest_bit, maximum, store

PACKED_TILE = 3 * WIDTH
"""The number of rows in a tile of `PackedBits`."""
LISTED_TILE = 4 * WIDTH
"""The number of rows in a tile of `ListedBits`: each lane of a vector has four byte counters."""
MAX_BITS_PER_WORD = 2
"""`ListedBits` pays if the rows have at most this many set bits in a 32-bit word, on average."""
MAX_LISTED_COLUMNS = 1 << 13
"""With more columns, an expanded tile of `ListedBits` would not stay in the L2 cache."""


class PackedBits(Differences):
    """Counts shared bits by a population count of the bitwise AND of 32-bit words."""

    name = "packed bits"
    metric: BitMetric

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return isinstance(metric, BitMetric)

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 1.5 * super().operations(size)

    def prepare(self, queries: Points, threads: int = 1) -> Panel:
        bits, n = queries.values[:, : self.metric.words], len(queries.values)
        height = min(PACKED_TILE, math.ceil(n / WIDTH) * WIDTH)
        tiles, full_tiles = aligned_empty((math.ceil(n / height), bits.shape[1], height), np.uint32), n // height
        tiles[:full_tiles] = bits[: full_tiles * height].reshape(full_tiles, height, bits.shape[1]).transpose(0, 2, 1)
        tiles[full_tiles:] = 0
        tiles[full_tiles:, :, : n % height] = bits[full_tiles * height :].T
        return Panel(tiles, *_bit_counts(bits, height), queries.group)

    @property
    def is_relative(self) -> bool:
        """Whether an estimate is divided by the number of bits that are set in either row."""
        return self.metric.definition.norm == "share of bits"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer_packed(self.is_relative, a, b, both, *allocate_tile(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        """Allow for one rounding, that of Tanimoto's division. Counts below 2^24 are exact in float32."""
        return self.metric.in_norm(radius) * (1 + ROUNDOFF)


class BitLists(NamedTuple):
    """Rows as lists of their set bits: row i has `column[start[i] : start[i + 1]]`. The rest is as in a `Panel`."""

    start: Array
    column: Array
    square: Array
    length: Array
    group: Array


class ListedBits(PackedBits):
    """Counts shared bits faster where few are set, as in molecular fingerprints.

    A tile of reference rows is expanded to a byte for each bit, so that one vector holds a column of the whole tile.
    Adding up the columns that a query has set then counts the bits that it shares with every row of the tile, in one
    step for each of the query's bits.
    """

    name = "lists of bits"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return super().supports(metric) and metric.n_columns <= MAX_LISTED_COLUMNS

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        assert isinstance(metric, BitMetric)
        few = np.bitwise_count(sample.values[:, : metric.words]).mean() <= MAX_BITS_PER_WORD
        return bool(few and metric.words >= 8 and size.queries >= 256)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (2 * MAX_BITS_PER_WORD * columns + 20) * 13 // 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(size) / 3

    def prepare(self, queries: Points, threads: int = 1) -> BitLists:  # type: ignore[override]
        words = self.metric.words
        square, length = _bit_counts(queries.values[:, :words], LISTED_TILE)
        start = np.append(0, length.cumsum()).astype(np.int64)
        return BitLists(start, _list_set_bits(queries.values, words, int(start[-1])), square, length, queries.group)

    def split_reference(self, parts: int) -> list[tuple[Any, int]]:
        return [(self.reference, 0)]  # These rows are no `Panel`.

    def offer(self, a: Side, b: Side, both: bool) -> None:
        expanded = aligned_empty((32 * self.metric.words, WIDTH), np.uint32)
        expanded[:] = 0
        _offer_listed(
            self.is_relative,
            a,
            b,
            both,
            expanded,
            aligned_empty((LISTED_TILE, LISTED_TILE)),
            np.empty((LISTED_TILE * 4 + 1, 2), np.int64),
        )


def _bit_counts(bits: Array, tile: int) -> tuple[Array, Array]:
    """Return each row's number of set bits twice: padded to whole tiles as a panel's `square`, and as its `length`."""
    length = np.bitwise_count(bits).sum(axis=1, dtype=float)
    return np.append(length, np.full(-len(bits) % tile, np.inf)).astype(np.float32), length


@inlined
def _estimates_from_counts(relative: bool, summed: Any, shared: Any) -> Any:
    """Return estimates, from the sum of both rows' numbers of set bits and the number that they share."""
    either = summed - shared
    return (either - shared) / maximum(either, broadcast(np.float32(1))) if relative else either - shared


@kernel
def _offer_packed(relative: bool, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    height, width = tile.shape
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_to_compare(a, b, t, both)):
            _estimate_packed(
                relative,
                a.rows.tiles[s],
                a.rows.square[s * height :],
                b.rows.tiles[t],
                b.rows.square[t * width :],
                tile,
            )
            scan_tile(False, a, s, b, t, both, tile, hits)


@helper
def _estimate_packed(relative: bool, a: Array, a_bits: Array, b: Array, b_bits: Array, tile: Array) -> None:
    """Write into `tile` the estimate for each pair of a row of tile `a` and a row of tile `b`."""
    height, width = tile.shape
    zero = broadcast(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            shared = (zero, zero, zero, zero)
            for start in range(0, len(a), MAX_COUNTED_WORDS):
                shared = _add_words(shared, a, i, b, j, start, min(start + MAX_COUNTED_WORDS, len(a)))
            for row in range(4):
                summed = load(b_bits, j) + broadcast(a_bits[np.uint64(i + row)])
                store(tile, (i + row) * width + j, _estimates_from_counts(relative, summed, shared[row]))


@inlined
def _add_words(shared: Any, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    """Add the bits that a's four rows from i share with b's WIDTH rows from j, in the words from `start` to `stop`."""
    c0 = c1 = c2 = c3 = broadcast(np.uint32(0))
    for word in range(start, stop):
        (x0, x1, x2, x3), y = load_four_rows(a, word, i), load(b, word * b.shape[1] + j)
        c0, c1, c2, c3 = (
            add_shared_bits(c0, x0, y),
            add_shared_bits(c1, x1, y),
            add_shared_bits(c2, x2, y),
            add_shared_bits(c3, x3, y),
        )
    return (
        shared[0] + sum_counters(c0),
        shared[1] + sum_counters(c1),
        shared[2] + sum_counters(c2),
        shared[3] + sum_counters(c3),
    )


@kernel
def _list_set_bits(bits: Array, words: int, count: int) -> Array:
    """Return the columns of all `count` set bits, row after row."""
    column, at = np.empty(count, np.uint16), 0
    for i in range(len(bits)):
        for c in range(words):
            word = np.int64(bits[i, c])
            while word:
                column[at], at, word = 32 * c + lowest_bit(word), at + 1, word & word - 1
    return column


@kernel
def _offer_listed(relative: bool, a: Side, b: Side, both: bool, expanded: Array, tile: Array, hits: Array) -> None:
    for t in range(math.ceil(len(b.rows.length) / LISTED_TILE)):
        _toggle_tile(b.rows, t * LISTED_TILE, expanded)
        for s in range(t + 1 if both and a.first == b.first else math.ceil(len(a.rows.length) / LISTED_TILE)):
            _estimate_listed(relative, a.rows, s * LISTED_TILE, expanded, b.rows.square[t * LISTED_TILE :], tile)
            scan_tile(False, a, s, b, t, both, tile, hits)
        _toggle_tile(b.rows, t * LISTED_TILE, expanded)


@helper
def _toggle_tile(rows: BitLists, first: int, expanded: Array) -> None:
    """Write the tile of rows from `first` into `expanded`. A second call clears it again.

    Row j of the tile has the byte j // WIDTH of the lane j % WIDTH.
    """
    for j in range(min(LISTED_TILE, len(rows.length) - first)):
        for column in rows.column[rows.start[first + j] : rows.start[first + j + 1]]:
            expanded[column, j % WIDTH] ^= 1 << 8 * (j // WIDTH)


@helper
def _estimate_listed(relative: bool, a: BitLists, first: int, expanded: Array, b_bits: Array, tile: Array) -> None:
    """Write into `tile` the estimates of a's rows from `first` against the expanded rows.

    The byte counters are emptied after every 255 bits, before they can overflow.
    """
    zero = broadcast(np.float32(0))
    for i in range(min(LISTED_TILE, len(a.length) - first)):
        start, end, shared = a.start[first + i], a.start[first + i + 1], (zero, zero, zero, zero)
        while start < end:
            counters, stop = broadcast(np.uint32(0)), min(start + 255, end)
            for at in range(np.uint64(start), np.uint64(stop)):
                counters = add_bytes(counters, load(expanded, a.column[at] * WIDTH))
            start, (s0, s1, s2, s3) = stop, shared
            shared = (
                s0 + extract_byte(counters, 0),
                s1 + extract_byte(counters, 1),
                s2 + extract_byte(counters, 2),
                s3 + extract_byte(counters, 3),
            )
        for part in range(4):
            summed = load(b_bits, part * WIDTH) + broadcast(a.square[first + i])
            store(tile, i * LISTED_TILE + part * WIDTH, _estimates_from_counts(relative, summed, shared[part]))
