"""Rows as kernels take them."""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array, frozen
from everyk.simd.compiling import inlined, kernel


class Points(NamedTuple):
    values: Array
    """(n, d) float32 or float64, read-only. The numeric columns come first; the rest hold codes of categories."""
    factor: Array
    """(n,) 1 / each row's length, for a metric of unit rows. Otherwise empty."""
    group: Array
    """(n,) int32 exclusion groups: two rows of one group are never neighbours. -1 is for queries, and excludes none."""

    def take(self, rows: Array | slice) -> "Points":
        factor = self.factor[rows] if len(self.factor) else self.factor
        return Points(frozen(self.values[rows]), factor, self.group[rows])


@inlined
def factor_of(points: Points, row: int) -> float:
    return points.factor[row] if len(points.factor) else 1.0


@kernel
def inverse_lengths(values: Array) -> Array:
    factor = np.empty(len(values))
    for i in range(len(values)):
        square = 0.0
        for c in range(values.shape[1]):
            square += np.float64(values[i, c]) * np.float64(values[i, c])
        factor[i] = 1.0 / np.sqrt(square)
        if not 1e-280 < square < np.inf:  # The squares left float64's range; `hypot` takes none.
            length = 0.0
            for c in range(values.shape[1]):
                length = np.hypot(length, np.float64(values[i, c]))
            factor[i] = 1.0 / length
    return factor
