"""1 - cosine similarity, as half the squared distance of the unit rows, which cancels no digits."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import inlined, kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            summed, _ = summed_differences(columns, queries, i, b, j, True, True, 1.0)
            out[at] = rounded(summed / 2 if summed > _blur(len(columns.weight)) ** 2 else 0.0)


@inlined
def _blur(columns: int) -> float:
    """How far apart rounding can put the unit vectors of parallel rows, such as (3, 3) and (4, 4)."""
    return (columns + 8) * 2.0**-53


def _chord(distance: Array, columns: int, gaps: bool) -> Array:
    return np.asarray(np.sqrt(2 * distance) + _blur.py_func(columns))  # type: ignore[attr-defined]


METRIC = Metric(_measure, norm="l2", in_norm=_chord, unit_rows=True)
