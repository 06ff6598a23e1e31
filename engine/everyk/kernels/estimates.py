"""One tile of float32 estimates, from two tiles of a panel: column by row."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.kernels.space import Form
from everyk.simd.compiling import helper, inlined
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


@helper
def products(a: Array, b: Array, tile: Array) -> None:
    """Dot products, eight rows against WIDTH others at a time: sixteen of AVX-512's registers."""
    height, width = tile.shape
    zero = spread(np.float32(0))
    for j in range(0, width, WIDTH):
        for i in range(0, height, 8):
            upper = lower = (zero, zero, zero, zero)
            for c in range(len(a)):
                others = load(b, c * width + j)
                upper, lower = _add_products(upper, a, c, i, others), _add_products(lower, a, c, i + 4, others)
            for row in range(4):
                store(tile, (i + row) * width + j, upper[row])
                store(tile, (i + row + 4) * width + j, lower[row])


@inlined
def _add_products(sums: Any, a: Array, c: int, i: int, others: Any) -> Any:
    x0, x1, x2, x3 = _four(a, c, i)
    s0, s1, s2, s3 = sums
    return (
        multiply_add(x0, others, s0),
        multiply_add(x1, others, s1),
        multiply_add(x2, others, s2),
        multiply_add(x3, others, s3),
    )


@inlined
def _four(a: Array, c: int, i: int) -> Any:
    """Column c of four rows, each in every lane. Unsigned indices spare Numba's test for negative ones."""
    column, row, one = np.uint64(c), np.uint64(i), np.uint64(1)
    return (
        spread(a[column, row]),
        spread(a[column, row + one]),
        spread(a[column, row + one + one]),
        spread(a[column, row + one + one + one]),
    )


@helper
def differences(form: Form, a: Array, b: Array, tile: Array) -> None:
    """The sums of four rows against WIDTH others stay in registers while the columns go by."""
    d, p = len(a), form.n_numeric
    height, width = tile.shape
    zero, one = spread(np.float32(0)), spread(np.float32(form.gain * form.gain if form.squared else form.gain))
    if form.gower and form.gaps:
        _count_shared(a, b, tile)
    for j in range(0, width, WIDTH):
        for i in range(0, height, 4):
            sums = (zero, zero, zero, zero)
            if form.gower and form.gaps:
                sums = _add_columns(ABSOLUTE_IF_PRESENT, sums, one, a, i, b, j, 0, p)
                sums = _add_columns(OVERLAP_IF_PRESENT, sums, one, a, i, b, j, p, d)
                for row in range(4):
                    counts = load(tile, (i + row) * width + j)
                    store(tile, (i + row) * width + j, if_equal(counts, zero, one, sums[row] / counts))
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
def _add_columns(term: int, sums: Any, one: Any, a: Array, i: int, b: Array, j: int, start: int, stop: int) -> Any:
    s0, s1, s2, s3 = sums
    for c in range(start, stop):
        (x0, x1, x2, x3), others = _four(a, c, i), load(b, c * b.shape[1] + j)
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
