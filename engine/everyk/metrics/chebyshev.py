"""The largest difference in any column."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded
from everyk.simd.compiling import inlined, kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    steps = np.empty(queries.shape[1])
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            out[at] = rounded(largest_difference(columns, queries[i], b.values[next_row(b, pairs, at)], steps))


@inlined
def largest_difference(columns: ColumnWeights, own: Array, other: Array, steps: Array) -> float:
    """Of two rows. It writes each column's difference into `steps`: weighted if numeric, 0 or 1 if not, 1 at a gap."""
    weight, importance = columns.weight, columns.importance
    largest = np.int64(0)  # Numbers from 0 up sort as their bits do, and a maximum of integers is found in vectors.
    for c in range(len(weight)):
        step = abs(own[c] - other[c]) * weight[c]
        steps[c] = step = step if step == step else importance[c] if len(importance) else 1.0
        largest = max(largest, np.float64(step).view(np.int64))
    for at in range(np.uint64(len(weight)), np.uint64(len(own))):
        steps[at] = step = 0.0 if own[at] == other[at] else importance[at] if len(importance) else 1.0
        largest = max(largest, np.float64(step).view(np.int64))
    return np.int64(largest).view(np.float64)


METRIC = Metric(_measure, norm="max")
