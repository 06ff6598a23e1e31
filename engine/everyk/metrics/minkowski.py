"""The p-th root of the summed p-th powers of the differences, for any p above 0."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.metrics.chebyshev import largest_difference
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions, with_centre
from everyk.metrics.metric import ColumnWeights, Metric, Pairs, Pieces
from everyk.metrics.moments import Extent
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded
from everyk.simd.compiling import kernel

NAMED = {1.0: "manhattan", 2.0: "euclidean"}
STEEPEST = 16
"""Higher powers leave float32's range. Back ends then estimate the largest difference, which is a lower bound."""


@kernel
def _measure(p: float, columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    steps, whole = np.empty(queries.shape[1]), int(min(p, STEEPEST))
    for i in range(len(queries)):
        for at in range(pairs.start[i], pairs.start[i + 1]):
            largest = largest_difference(columns, queries[i], b.values[next_row(b, pairs, at)], steps)
            # In units of the largest difference no power overflows, and those that underflow do not matter.
            unit, summed = largest if p > 1 and 0 < largest < np.inf else 1.0, 0.0
            for step in steps:
                summed += (step / unit) ** whole if whole == p else (step / unit) ** p
            out[at] = rounded(unit * summed ** (1 / p))


@dataclass(frozen=True, kw_only=True)
class Minkowski(FittedMetric):
    p: float

    @property
    def definition(self) -> Metric:
        return replace(METRIC, measure=partial(_measure, self.p), norm="power" if self.p <= STEEPEST else "max")


def _fit(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    p, d = float(options.p), options.n_columns
    if p in NAMED:
        return replace(options, metric=NAMED[p]).fit(pieces, extent)
    if p < (least := math.log10(d) / 100):
        raise EverykError(
            f"p={p:g} is too small for {d:,} columns: a distance could be over 1e100 times the largest difference. "
            f"Keep p at {math.ceil(least * 1000) / 1000:g} or more, or use hamming, which counts the unequal columns."
        )
    return with_centre(Minkowski(**vars(options.scaled(pieces, extent)), p=p), pieces)


METRIC = Metric(partial(_measure, 2.0), norm="power", fit=_fit)
