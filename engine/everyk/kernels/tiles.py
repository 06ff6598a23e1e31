"""Shortlists by brute force: estimate a tile of distances, then scan it against each row's limit."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.kernels.compiling import helper, inlined, kernel
from everyk.kernels.lanes import (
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
from everyk.kernels.panels import Panel, aligned
from everyk.kernels.shortlist import Shortlist, offer
from everyk.kernels.space import Form

# What one column adds to a pair's sum.
SQUARE, ABSOLUTE, SQUARE_OR_ONE, ABSOLUTE_OR_ONE, ABSOLUTE_IF_PRESENT, OVERLAP, OVERLAP_IF_PRESENT, PRESENT = range(8)


def collect(form: Form, queries: Panel, reference: Panel, lists: Shortlist) -> None:
    """Offer every reference row to every query."""
    _walk(form, queries, reference, lists, lists, False, 0, 0)


def collect_both(
    form: Form, a: Panel, b: Panel, a_lists: Shortlist, b_lists: Shortlist, a_first: int, b_first: int
) -> None:
    """Offer two panels' rows to each other, numbered from `a_first` and `b_first`, from one set of tiles."""
    _walk(form, a, b, a_lists, b_lists, True, a_first, b_first)


def _walk(form: Form, a: Panel, b: Panel, *rest: Any) -> None:
    tile = aligned(a.tiles.shape[2], b.tiles.shape[2])
    (_by_products if form.product else _by_differences)(form, tile, a, b, *rest)


@kernel
def _by_products(
    form: Form,
    tile: Array,
    a: Panel,
    b: Panel,
    a_lists: Shortlist,
    b_lists: Shortlist,
    mirror: bool,
    a_first: int,
    b_first: int,
) -> None:
    diagonal = mirror and a_first == b_first
    for t in range(len(b.tiles)):
        for s in range(t + 1 if diagonal else len(a.tiles)):
            np.dot(a.tiles[s].T, b.tiles[t], tile)
            _scan(True, tile, a, s, b, t, a_lists, b_lists, mirror and not (diagonal and s == t), a_first, b_first)


@kernel
def _by_differences(
    form: Form,
    tile: Array,
    a: Panel,
    b: Panel,
    a_lists: Shortlist,
    b_lists: Shortlist,
    mirror: bool,
    a_first: int,
    b_first: int,
) -> None:
    diagonal = mirror and a_first == b_first
    for t in range(len(b.tiles)):
        for s in range(t + 1 if diagonal else len(a.tiles)):
            _differences(form, a.tiles[s], b.tiles[t], tile)
            _scan(False, tile, a, s, b, t, a_lists, b_lists, mirror and not (diagonal and s == t), a_first, b_first)


@inlined
def _scan(
    product: bool,
    tile: Array,
    a: Panel,
    s: int,
    b: Panel,
    t: int,
    a_lists: Shortlist,
    b_lists: Shortlist,
    mirror: bool,
    a_first: int,
    b_first: int,
) -> None:
    height, width = tile.shape
    top, left = s * height, t * width
    for i in range(top, min(top + height, len(a.length))):
        line = tile[i - top]
        square, limit = spread(a.square[i]), spread(a_lists.limit[i])
        for c in range(0, width, WIDTH):
            estimates = load(line, c)
            if product:
                estimates = multiply_add(estimates, spread(np.float32(-2)), square + load(b.square, left + c))
            mine = below(estimates, limit)
            theirs = below(estimates, load(b_lists.limit, left + c)) if mirror else 0
            if mine | theirs:
                store(line, c, estimates)
                while mine:
                    j = left + c + lowest_bit(mine)
                    mine &= mine - 1
                    if j < len(b.length) and a.circle[i] != b.circle[j]:
                        offer(a_lists, i, line[j - left], b_first + j)
                while theirs:
                    j = left + c + lowest_bit(theirs)
                    theirs &= theirs - 1
                    if a.circle[i] != b.circle[j]:
                        offer(b_lists, j, line[j - left], a_first + i)


@helper
def _differences(form: Form, a: Array, b: Array, tile: Array) -> None:
    """The sums of four rows against WIDTH others stay in registers while the columns go by."""
    d, p = len(a), form.n_numeric
    height, width = tile.shape
    zero, one = spread(np.float32(0)), spread(np.float32(form.gain * form.gain if form.squared else form.gain))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            sums = (zero, zero, zero, zero)
            if form.gower and form.gaps:
                sums = _add_columns(ABSOLUTE_IF_PRESENT, sums, one, a, i, b, j, 0, p)
                sums = _add_columns(OVERLAP_IF_PRESENT, sums, one, a, i, b, j, p, d)
                counts = _add_columns(PRESENT, (zero, zero, zero, zero), spread(np.float32(1)), a, i, b, j, 0, d)
                for row in range(4):
                    store(tile, (i + row) * width + j, if_equal(counts[row], zero, one, sums[row] / counts[row]))
                continue
            if form.gaps and form.squared:
                sums = _add_columns(SQUARE_OR_ONE, sums, one, a, i, b, j, 0, p)
            elif form.gaps:
                sums = _add_columns(ABSOLUTE_OR_ONE, sums, one, a, i, b, j, 0, p)
            elif form.squared:
                sums = _add_columns(SQUARE, sums, one, a, i, b, j, 0, p)
            else:
                sums = _add_columns(ABSOLUTE, sums, one, a, i, b, j, 0, p)
            sums = _add_columns(OVERLAP, sums, one, a, i, b, j, p, d)
            for row in range(4):
                store(tile, (i + row) * width + j, sums[row])


@inlined
def _add_columns(term: int, sums: Any, one: Any, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    s0, s1, s2, s3 = sums
    at = np.uint64(i)  # Unsigned indices spare Numba's test for negative ones.
    for c in range(np.uint64(start), np.uint64(stop)):
        others = load(b, np.int64(c) * b.shape[1] + j)
        s0 = _add(term, s0, one, spread(a[c, at]), others)
        s1 = _add(term, s1, one, spread(a[c, at + np.uint64(1)]), others)
        s2 = _add(term, s2, one, spread(a[c, at + np.uint64(2)]), others)
        s3 = _add(term, s3, one, spread(a[c, at + np.uint64(3)]), others)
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
    if term == OVERLAP_IF_PRESENT:
        return if_unequal(x, y, summed + one, summed)
    return if_present(x, y, summed + one, summed)
