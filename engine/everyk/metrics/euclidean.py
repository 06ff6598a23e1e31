"""The root of the summed squared differences."""

import math

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import helper, kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            summed, _ = summed_differences(columns, queries, i, b, j, True, False, 1.0)
            out[at] = rounded(math.sqrt(summed) if summed >= 1e-280 else _tiny(columns.weight, queries, i, b, j))


@helper
def _tiny(weight: Array, queries: Array, i: int, b: Points, j: int) -> float:
    """The distance where squares may have underflowed. A power of two lifts them exactly."""
    summed = 0.0
    for c in range(len(weight)):
        step = (queries[i, c] - b.values[j, c]) * weight[c] * 2.0**600
        summed += step * step if step == step else 0.0  # A gap here has the weight 0.
    return math.sqrt(summed) * 2.0**-600


METRIC = Metric(_measure, norm="l2")
