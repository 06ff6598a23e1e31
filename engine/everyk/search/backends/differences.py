"""Shortlists from float32 differences, column by column. It serves every sum, with the tightest bound."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.exhaustive import Exhaustive, Side
from everyk.search.backends.panels import Panel, Terms, difference_bound
from everyk.search.backends.tiles import four_rows, scan, tile_for, tiles_against
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import (
    WIDTH,
    below,
    if_equal,
    if_present,
    if_unequal,
    load,
    lowest_bit,
    multiply_add,
    spread,
    store,
)

# What one column adds to a pair's sum.
SQUARE, ABSOLUTE, SQUARE_OR_ONE, ABSOLUTE_OR_ONE, ABSOLUTE_IF_PRESENT, OVERLAP, OVERLAP_IF_PRESENT = range(7)


class Differences(Exhaustive):
    name = "float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm in ("l1", "l2")

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return (4 * columns + 12) * 13 // 12  # With the sample.

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 2 * super().operations(size)

    def prepare(self, queries: Points, threads: int = 1) -> Panel:
        return Panel.of(self.metric, queries, threads=threads)

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer(Terms.of(self.metric), a, b, both, *tile_for(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)


@kernel
def _offer(terms: Terms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_against(a, b, t, both)):
            _differences(terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan(False, a, s, b, t, both, tile, hits)


@helper
def _differences(terms: Terms, a: Array, b: Array, tile: Array) -> None:
    """The sums of four rows against WIDTH others stay in registers while the columns go by."""
    d, p = len(a), terms.n_numeric
    height, width = tile.shape
    zero, one = spread(np.float32(0)), spread(np.float32(1))
    if terms.skips_missing and terms.gaps:
        _count_shared(a, b, tile)
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            sums = (zero, zero, zero, zero)
            if terms.skips_missing and terms.gaps:
                sums = _add_columns(ABSOLUTE_IF_PRESENT, sums, terms.unlike, a, i, b, j, 0, p)
                sums = _add_columns(OVERLAP_IF_PRESENT, sums, terms.unlike, a, i, b, j, p, d)
                for row in range(4):
                    counts = load(tile, (i + row) * width + j)
                    store(tile, (i + row) * width + j, if_equal(counts, zero, one, sums[row] / counts))
                continue
            if terms.gaps and terms.squared:
                sums = _add_columns(SQUARE_OR_ONE, sums, terms.unlike, a, i, b, j, 0, p)
            elif terms.gaps:
                sums = _add_columns(ABSOLUTE_OR_ONE, sums, terms.unlike, a, i, b, j, 0, p)
            elif terms.squared:
                sums = _add_columns(SQUARE, sums, terms.unlike, a, i, b, j, 0, p)
            else:
                sums = _add_columns(ABSOLUTE, sums, terms.unlike, a, i, b, j, 0, p)
            sums = _add_columns(OVERLAP, sums, terms.unlike, a, i, b, j, p, d)
            for row in range(4):
                store(tile, (i + row) * width + j, sums[row])


@helper
def _count_shared(a: Array, b: Array, tile: Array) -> None:
    """The columns in which both rows have a value: those of b's row, less a's gaps among them, which are few."""
    height, width = tile.shape
    zero, one = spread(np.float32(0)), spread(np.float32(1))
    for j in range(0, width, WIDTH):
        counts = zero
        for c in range(len(b)):
            counts = counts + _has(b, c * width + j)
        for i in range(height):
            store(tile, i * width + j, counts)
        for c in range(len(a)):
            has = _has(b, c * width + j)
            for i in range(0, height, WIDTH):
                gaps = below(_has(a, c * height + i), one)
                while gaps:
                    at = (i + lowest_bit(gaps)) * width + j
                    store(tile, at, load(tile, at) - has)
                    gaps &= gaps - 1


@inlined
def _has(tile: Array, at: int) -> Any:
    values = load(tile, at)
    return if_present(values, values, spread(np.float32(1)), spread(np.float32(0)))


@inlined
def _add_columns(term: int, sums: Any, unlike: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    s0, s1, s2, s3 = sums
    for c in range(start, stop):
        (x0, x1, x2, x3), others, one = four_rows(a, c, i), load(b, c * b.shape[1] + j), spread(unlike[c])
        s0, s1 = _add(term, s0, one, x0, others), _add(term, s1, one, x1, others)
        s2, s3 = _add(term, s2, one, x2, others), _add(term, s3, one, x3, others)
    return s0, s1, s2, s3


@inlined
def _add(term: int, summed: Any, one: Any, x: Any, y: Any) -> Any:
    step = x - y
    if term == SQUARE:
        return multiply_add(step, step, summed)
    if term == ABSOLUTE:
        return summed + abs(step)
    if term == SQUARE_OR_ONE:
        return summed + if_present(x, y, step * step, one)
    if term == ABSOLUTE_OR_ONE:
        return summed + if_present(x, y, abs(step), one)
    if term == ABSOLUTE_IF_PRESENT:
        return if_present(x, y, summed + abs(step), summed)
    if term == OVERLAP:
        return if_equal(x, y, summed, summed + one)
    return if_unequal(x, y, summed + one, summed)
