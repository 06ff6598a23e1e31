"""Rows as numeric vectors of a limited length, for the predictors that do arithmetic on columns."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.types import MetaFeatures

WIDTH = 200
"""The most numeric columns that are kept, and the most categories."""


@dataclass(frozen=True)
class Basis:
    """Centred numeric columns, then a centred indicator for each category."""

    numeric: Array
    nominal: Array
    """The column of each indicator."""
    code: Array
    """The category of each indicator."""
    centre: Array | float = 0.0

    @classmethod
    def of(cls, rows: MetaFeatures) -> "Basis":
        """The columns and categories that vary most among `rows`. A category needs two rows."""
        tallies = [
            np.c_[np.full(len(codes), column), codes, counts]
            for column, (codes, counts) in enumerate(np.unique_counts(values) for values in rows.nominal.T)
        ]
        column, code, count = np.concatenate([np.empty((0, 3), np.int64), *tallies]).T
        kept = _greatest((count > 1) * count * (len(rows) - count))
        # The mean of equal numbers can round, which would give a constant column some variance.
        numeric = _greatest(rows.numeric.var(axis=0) * (np.ptp(rows.numeric, axis=0) > 0))
        return cls(numeric, column[kept], code[kept], cls(numeric, column[kept], code[kept])(rows).mean(axis=0))

    def __len__(self) -> int:
        return len(self.numeric) + len(self.code)

    def __call__(self, rows: MetaFeatures) -> Array:
        # Two categories then lie 1 apart, as under the overlap metric.
        indicators = (rows.nominal[:, self.nominal] == self.code) * np.sqrt(0.5)
        return np.ascontiguousarray(np.hstack([rows.numeric[:, self.numeric], indicators]) - self.centre)


def _greatest(spread: Array) -> Array:
    order = np.argsort(-spread, kind="stable")[:WIDTH]
    return np.sort(order[spread[order] > 0])


@kernel
def product(left: Array, right: Array) -> Array:
    """`left @ right` summed in a fixed order. The last bits of a BLAS product change with the number of rows."""
    out = np.zeros((left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for j in range(left.shape[1]):
            for column in range(right.shape[1]):
                out[i, column] += left[i, j] * right[j, column]
    return out
