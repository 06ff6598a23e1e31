"""1 - Pearson's correlation of two rows: the cosine distance, once each row has lost its own mean.

A constant row becomes a row of zeros, and is refused or kept as one.
"""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array, frozen
from everyk.metrics import cosine
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions, with_centre
from everyk.metrics.metric import Pieces
from everyk.metrics.moments import Extent
from everyk.simd.compiling import kernel


class Correlation(FittedMetric):
    def takes_as_it_is(self, raw: Array) -> bool:
        return False

    def transformed(self, raw: Array) -> Array:
        return _less_their_means(frozen(super().transformed(raw)))


@kernel
def _less_their_means(values: Array) -> Array:
    """The first value goes first, so that a constant row gives exact zeros. A second mean mends the first's error."""
    centred = np.empty(values.shape)
    for i in range(len(values)):
        row, own = values[i], centred[i]
        for c in range(len(row)):
            own[c] = row[c] - row[0]
        for _ in range(2):
            mean = own.sum() / len(own)
            for c in range(len(own)):
                own[c] -= mean
    return centred


def _fit(options: MetricOptions, pieces: Pieces, extent: Extent | None) -> FittedMetric:
    return with_centre(Correlation(**vars(replace(options, compact=False).scaled(pieces, extent))), pieces)


METRIC = replace(cosine.METRIC, takes="varied numbers", fit=_fit)
