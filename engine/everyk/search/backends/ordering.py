"""Putting rows in an order in which neighbours lie close together."""

from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import WIDTH
from everyk.simd.selection import select
from everyk.simd.threads import on_threads

BRANCH = WIDTH * WIDTH
"""Rows in a branch, which is WIDTH leaves of WIDTH rows."""


def spatial_order(values: Array, columns: int, threads: int = 1) -> Array:
    """The positions of float32 rows, halved again and again at the median of the most varied of their first `columns`.

    No cut falls inside a leaf, nor inside a branch while there are several.
    """
    keys, parts = np.arange(len(values)), [(0, len(values))]
    while len(parts) < 2 * threads - 1 and len(values) >= 16 * BRANCH * len(parts):
        cuts = on_threads([partial(_halve, values, columns, keys, *part, False) for part in parts], threads)
        parts = [half for (start, stop), cut in zip(parts, cuts, strict=True) for half in ((start, cut), (cut, stop))]
    on_threads([partial(_halve, values, columns, keys, *part, True) for part in parts], threads)
    return keys.astype(np.int32)  # The low half of a key is its row.


@kernel
def _halve(values: Array, columns: int, keys: Array, start: int, stop: int, again: bool) -> int:
    """Returns the last cut, which is the only one unless the halves are halved `again`."""
    stack, height, cut, bits = np.empty((64, 2), np.int64), 1, stop, values.view(np.int32)
    stack[0, 0], stack[0, 1] = start, stop
    while height:
        height -= 1
        start, stop = stack[height, 0], stack[height, 1]
        if stop - start <= WIDTH:
            continue
        part, unit = keys[start:stop], BRANCH if stop - start > BRANCH else WIDTH
        column = np.uint64(_most_varied(values, columns, part))
        for at in range(len(part)):
            row = np.uint64(part[at] & 0xFFFFFFFF)
            value = np.int64(bits[row, column])
            part[at] = (value ^ (value >> 63 & 0x7FFFFFFF)) << 32 | np.int64(row)  # Negative floats sort backwards.
        cut = start + ((len(part) + unit - 1) // unit + 1) // 2 * unit
        select(part, len(part), cut - start)
        if again:
            stack[height, 0], stack[height, 1], stack[height + 1, 0], stack[height + 1, 1] = cut, stop, start, cut
            height += 2
    return cut


@inlined
def _most_varied(values: Array, columns: int, part: Array) -> int:
    step, best, most = max(1, len(part) // 48), 0, -1.0
    for c in range(columns):
        origin, count, summed, squares = values[part[0] & 0xFFFFFFFF, c], 0, 0.0, 0.0
        for at in range(0, len(part), step):
            value = np.float64(values[np.uint64(part[np.uint64(at)] & 0xFFFFFFFF), np.uint64(c)] - origin)
            count, summed, squares = count + 1, summed + value, squares + value * value
        if squares - summed * summed / count > most:
            best, most = c, squares - summed * summed / count
    return best
