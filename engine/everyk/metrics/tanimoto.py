"""Tanimoto's or Jaccard's distance: of the columns in which either row is not 0, the share in which only one is.

Two rows of zeros are at 0, as in SciPy.
"""

from everyk.arrays import Array
from everyk.metrics.bits import BitMetric
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import count_bits


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            own, other, both, either = queries[i], b.values[next_row(b, pairs, at)], 0, 0
            for c in range(len(own)):
                both += count_bits(own[c] & other[c])
                either += count_bits(own[c] | other[c])
            out[at] = from_counts(both, either)


@inlined
def from_counts(both: int, either: int) -> float:
    """The distance of two rows, from the numbers of columns in which both and either of them are not 0."""
    return rounded((either - both) / max(either, 1))


METRIC = Metric(
    _measure,
    norm="share of bits",
    scale="none",
    takes="bits",
    fit=lambda options, pieces, extent: BitMetric.of(options.metric, options.n_columns),
)
