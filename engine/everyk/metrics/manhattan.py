"""The summed absolute differences."""

from everyk.arrays import Array
from everyk.metrics.metric import Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import kernel


@kernel
def _measure(weight: Array, gaps: bool, a: Points, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(a.values)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            out[at] = rounded(summed_differences(weight, gaps, a, i, b, j, False, False, 1.0)[0])


METRIC = Metric(_measure, norm="l1")
