"""Shortlists from float32 differences under the norms that are no plain sum: the largest difference, and powers."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.differences import Differences
from everyk.search.backends.exhaustive import Side
from everyk.search.backends.norms import Norm, added, norm_bound, norm_of
from everyk.search.backends.panels import Panel, Terms
from everyk.search.backends.tiles import four_rows, scan, tile_for, tiles_against
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH, if_equal, if_present, load, spread, store

NUMBER, NUMBER_OR_GAP, CATEGORY = range(3)


class LargestDifferences(Differences):
    name = "largest float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "max"

    def offer(self, a: Side, b: Side, both: bool) -> None:
        _offer(norm_of(self.metric), Terms.of(self.metric), a, b, both, *tile_for(a, b))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return norm_bound(self.metric, queries.length, radius)


class PoweredDifferences(LargestDifferences):
    name = "powers of float32 differences"

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "power"

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 8 * super().operations(size)


@kernel
def _offer(norm: Norm, terms: Terms, a: Side, b: Side, both: bool, tile: Array, hits: Array) -> None:
    for t in range(len(b.rows.tiles)):
        for s in range(tiles_against(a, b, t, both)):
            _estimate(norm, terms, a.rows.tiles[s], b.rows.tiles[t], tile)
            scan(False, a, s, b, t, both, tile, hits)


@helper
def _estimate(norm: Norm, terms: Terms, a: Array, b: Array, tile: Array) -> None:
    (height, width), p = tile.shape, terms.n_numeric
    zero = spread(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            four = (zero, zero, zero, zero)
            if terms.gaps:
                four = _add_columns(NUMBER_OR_GAP, norm, four, terms.unlike, a, i, b, j, 0, p)
            else:
                four = _add_columns(NUMBER, norm, four, terms.unlike, a, i, b, j, 0, p)
            four = _add_columns(CATEGORY, norm, four, terms.unlike, a, i, b, j, p, len(a))
            for row in range(4):
                store(tile, (i + row) * width + j, four[row])


@inlined
def _add_columns(
    kind: int, norm: Norm, four: Any, unlike: Array, a: Array, i: int, b: Array, j: int, start: int, stop: int
) -> Any:
    e0, e1, e2, e3 = four
    for c in range(start, stop):
        (x0, x1, x2, x3), y, one = four_rows(a, c, i), load(b, c * b.shape[1] + j), spread(unlike[c])
        e0, e1 = _add(kind, norm, e0, one, x0, y), _add(kind, norm, e1, one, x1, y)
        e2, e3 = _add(kind, norm, e2, one, x2, y), _add(kind, norm, e3, one, x3, y)
    return e0, e1, e2, e3


@inlined
def _add(kind: int, norm: Norm, estimate: Any, one: Any, x: Any, y: Any) -> Any:
    unlike = added(norm, estimate, one, spread(np.float32(0)))
    if kind == CATEGORY:
        return if_equal(x, y, estimate, unlike)
    numeric = added(norm, estimate, x, y)
    return numeric if kind == NUMBER else if_present(x, y, numeric, unlike)
