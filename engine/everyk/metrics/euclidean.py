"""The root of the summed squared differences."""

import math

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded, summed_differences
from everyk.simd.compiling import helper, kernel


@kernel
def _measure(weight: Array, gaps: bool, a: Points, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(a.values)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            j = next_row(b, pairs, at)
            summed, _ = summed_differences(weight, gaps, a, i, b, j, True, False, 1.0)
            out[at] = rounded(math.sqrt(summed) if summed >= 1e-280 else _tiny(weight, a, i, b, j))


@helper
def _tiny(weight: Array, a: Points, i: int, b: Points, j: int) -> float:
    """The distance where squares may have underflowed. A power of two lifts them exactly."""
    summed = 0.0
    for c in range(len(weight)):
        step = (np.float64(a.values[i, c]) - np.float64(b.values[j, c])) * weight[c] * 2.0**600
        summed += step * step
    return math.sqrt(summed) * 2.0**-600


METRIC = Metric(_measure, norm="l2")
