"""The summed absolute differences."""

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            out[at] = rounded(summed_differences(columns, queries, i, b, j, False, False, 1.0)[0])


METRIC = Metric(_measure, norm="l1")
