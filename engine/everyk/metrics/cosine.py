"""1 - cosine similarity, as half the squared distance of the unit rows, which cancels no digits.

A row of zeros, where it is accepted, is 1 away from every row. Back ends see it nearer, which their bounds allow.
"""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import inlined, kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        asks_empty = _is_empty(queries, i)
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            summed, _ = summed_differences(columns, queries, i, b, j, True, True, 1.0)
            out[at] = 1.0 if asks_empty or b.factor[j] == 0 else from_chord(summed, len(columns.weight))


@inlined
def from_chord(square: float, columns: int) -> float:
    """The distance of unit rows whose squared differences add up to `square`."""
    return rounded(square / 2 if square > _blur(columns) ** 2 else 0.0)


@inlined
def _is_empty(rows: Array, i: int) -> bool:
    c = 0
    while c < rows.shape[1] and rows[i, c] == 0:
        c += 1
    return bool(c == rows.shape[1])


@inlined
def _blur(columns: int) -> float:
    """How far apart rounding can put the unit vectors of parallel rows, such as (3, 3) and (4, 4)."""
    return (columns + 8) * 2.0**-53


def _chord(distance: Array, columns: float, gaps: bool) -> Array:
    return np.asarray(np.sqrt(2 * distance) + _blur.py_func(columns))  # type: ignore[attr-defined]


METRIC = Metric(_measure, norm="l2", in_norm=_chord, unit_rows=True, takes="numbers")
