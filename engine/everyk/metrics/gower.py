"""Gower's distance: the mean difference over the columns that both rows have, each in units of its range."""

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
            summed, present = summed_differences(columns, queries, i, b, j, False, False, 0.0)
            out[at] = rounded(summed / present if present else 1.0)


def _in_norm(distance: Array, columns: float, gaps: bool) -> Array:
    """Back ends divide by the number of columns only where it differs from pair to pair.

    Weighted columns count by their weights. None of those is above 1, so a back end's plain count is never less.
    """
    return distance if gaps else distance * columns


METRIC = Metric(_measure, norm="l1", in_norm=_in_norm, skips_missing=True, scale="minmax")
