"""What a split on each column would gain."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel

MIN_ROWS = 2
"""Two branches of a split need this many rows."""
GAP = 1e-5
"""No threshold falls between values that are closer than this."""
SMALL = 1e-6
"""Gains, ratios and thresholds that are closer than this are equal."""


@kernel
def gains(columns: Array, n_numeric: int, order: Array, label: Array, counts: Array, xlogx: Array) -> Array:
    """Each column's information gain (NaN if it cannot split), split information and best cut.

    `order` holds the node's rows sorted by each column, `counts` its classes, and `xlogx[n]` is n log2 n.
    """
    n = order.shape[1]
    entropy = float(xlogx[n])
    for count in counts:
        entropy -= xlogx[count]
    out = np.empty((3, len(columns)))
    for j in range(len(columns)):
        if j < n_numeric:
            gain, information, cut = _numeric(columns[j], order[j], label, counts, xlogx, entropy)
        else:
            gain, information, cut = _nominal(columns[j], order[j], label, counts, xlogx, entropy)
        out[0, j], out[1, j], out[2, j] = gain / n, information / n, cut
    return out


@kernel
def _numeric(
    values: Array, rows: Array, label: Array, counts: Array, xlogx: Array, entropy: float
) -> tuple[float, float, float]:
    """The cut of greatest gain, less the bits that it takes to name one cut among those tried (release 8's MDL)."""
    n = len(rows)
    least = min(max(0.1 * n / len(counts), MIN_ROWS), 25) - SMALL
    left = np.zeros(len(counts), np.int64)
    within, best, best_size, tried = xlogx[n] - entropy, 0.0, 1, 0
    for size in range(1, n):
        code = label[rows[size - 1]]
        below, above = left[code], counts[code] - left[code]
        within += xlogx[below + 1] - xlogx[below] + xlogx[above - 1] - xlogx[above]
        left[code] += 1
        if min(size, n - size) > least and values[rows[size - 1]] + GAP < values[rows[size]]:
            tried += 1
            gain = entropy - (xlogx[size] + xlogx[n - size] - within)
            if gain > best + SMALL * n:
                best, best_size = gain, size
    best -= np.log2(max(tried, 1))
    cut = (values[rows[best_size - 1]] + values[rows[best_size]]) / 2
    return best if best >= SMALL * n else np.nan, xlogx[n] - xlogx[best_size] - xlogx[n - best_size], cut


@kernel
def _nominal(
    values: Array, rows: Array, label: Array, counts: Array, xlogx: Array, entropy: float
) -> tuple[float, float, float]:
    n = len(rows)
    branch = np.zeros(len(counts), np.int64)
    gain, information, start, large = entropy, xlogx[n], 0, 0
    for stop in range(1, n + 1):
        branch[label[rows[stop - 1]]] += 1
        if stop == n or values[rows[stop]] != values[rows[start]]:
            gain -= xlogx[stop - start]
            information -= xlogx[stop - start]
            for code in range(len(branch)):
                gain += xlogx[branch[code]]
                branch[code] = 0
            large += stop - start >= MIN_ROWS
            start = stop
    return gain if large > 1 else np.nan, information, np.nan
