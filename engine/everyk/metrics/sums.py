"""The parts from which metrics build their exact distances."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Pairs
from everyk.metrics.points import Points
from everyk.simd.compiling import helper, inlined
from everyk.simd.lanes import WIDTH, broadcast, load, prefetch, sum_lanes, widen

_DROPPED = 52 - 32


@inlined
def summed_differences(
    columns: ColumnWeights, queries: Array, i: int, b: Points, j: int, squared: bool, unit: bool, missing: float
) -> tuple[float, float]:
    """The sum over the columns of query i and row j, and the number of columns that both have.

    A numeric column adds its weighted difference, squared or absolute, and a nominal one 0 or 1. A column with a gap
    adds `missing`. With `unit`, the row is multiplied by its factor. The sum is in float64, in an order that depends
    on the number of columns alone, so that every processor gives the same bits.
    """
    if len(columns.importance):
        return _by_importance(columns, queries[i], b.values[j], squared, missing)
    d, p, weight, factor = queries.shape[1], len(columns.weight), columns.weight, b.factor[j] if unit else 1.0
    first, second, summed, absent, start = np.uint64(i), np.uint64(j), 0.0, 0, 0  # Unsigned indices are not tested.
    if not columns.gaps and p >= WIDTH:
        sums = broadcast(0.0)
        start = p - p % WIDTH
        for c in range(0, start, WIDTH):
            steps = load(queries, i * d + c) - widen(load(b.values, j * d + c)) * broadcast(factor)
            if columns.weighted:
                steps = steps * load(weight, c)
            sums = sums + (steps * steps if squared else abs(steps))
        summed = sum_lanes(sums)
    if not columns.gaps and p == d:
        for at in range(np.uint64(start), np.uint64(p)):
            step = (queries[first, at] - b.values[second, at] * factor) * weight[at]
            summed += step * step if squared else abs(step)
        return summed, float(d)
    for c in range(np.uint64(start), np.uint64(p)):
        step = (queries[first, c] - b.values[second, c] * factor) * weight[c]
        step = step * step if squared else abs(step)
        summed += step if step == step else missing
        absent += step != step
    unequal = unknown = 0
    for c in range(np.uint64(p), np.uint64(d)):
        step = queries[first, c] - b.values[second, c]
        unequal += step != 0
        unknown += step != step
    return summed + (unequal - unknown + missing * unknown), float(d - absent - unknown)


@helper
def _by_importance(
    columns: ColumnWeights, own: Array, other: Array, squared: bool, missing: float
) -> tuple[float, float]:
    """The same where a gap, an unequal category and a shared column each count by the column's importance."""
    summed = present = 0.0
    for c in range(len(own)):
        step, importance = abs(own[c] - other[c]), columns.importance[c]
        if step == step:
            step = step * columns.weight[c] if c < len(columns.weight) else importance * (step != 0)
            present += importance
        else:
            step = missing * importance
        summed += step * step if squared else step
    return summed, present


@inlined
def rounded(value: float) -> float:
    """To the nearest number with 32 mantissa bits, halves to even, so that noise in the last bits breaks no tie.

    Every distance must be rounded so: the ranking uses the spare bits.
    """
    bits = np.float64(value).view(np.int64)
    bits += (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
    return np.int64(bits >> _DROPPED << _DROPPED).view(np.float64)


@inlined
def next_row(reference: Points, pairs: Pairs, at: int) -> int:
    """`pairs.row[at]`. It also starts to fetch a later pair's row from memory."""
    d, size = reference.values.shape[1], reference.values.itemsize
    later = pairs.row[np.uint64(min(at + (16 if d * size <= 64 else 8 if d * size <= 512 else 2), len(pairs.row) - 1))]
    if len(reference.factor):
        prefetch(reference.factor, later)
    prefetch(reference.values, later * d + d - 1)
    c = 0
    while c < min(d - 1, 1024):
        prefetch(reference.values, later * d + c)
        c += 64 // size
    return pairs.row[np.uint64(at)]  # type: ignore[no-any-return]
