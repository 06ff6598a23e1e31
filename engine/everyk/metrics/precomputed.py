"""Distances that are given: column j of a query holds its distance to row j of the training input."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.metric import ColumnWeights, Metric, Pairs, Pieces
from everyk.metrics.moments import Extent
from everyk.metrics.points import Points
from everyk.metrics.sums import rounded
from everyk.simd.compiling import kernel


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            out[at] = rounded(abs(np.float64(queries[i, b.values[pairs.row[at], 0]])))  # -0.0 would sort first.


class Precomputed(FittedMetric):
    """Only queries are read from the matrix, so it need not fit in memory."""

    by_number = True

    @property
    def n_numeric(self) -> int:
        return self.n_columns

    def as_queries(self, points: Points) -> Array:
        return points.values

    def centred(self, points: Points) -> Array:
        return points.values.astype(np.float64)


def _fit(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    none, dtype = np.empty(0), np.dtype(np.float32 if options.compact else np.float64)
    return Precomputed(options.metric, options.n_columns, False, none, none, none, dtype)


METRIC = Metric(_measure, norm="given", scale="none", takes="distances", needs_all_columns=True, fit=_fit)
