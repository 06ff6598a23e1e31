"""What the scales `rank` and `robust` learn from each column's sorted values. No order of the rows changes it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import Pieces

KNOTS = 1024
"""The most values of a column whose ranks are kept."""
SORTED_VALUES = 1 << 23
"""Values that are sorted at once. More columns take further passes over the rows."""


class Ranks(NamedTuple):
    """One column's ranks. Between two of its values they are interpolated, and beyond the last they stay level."""

    value: Array
    """Rising training values, with the least and the greatest."""
    rank: Array
    """Twice the mean rank of each value's rows, less that of the least. Whole numbers keep equal steps equal."""

    @classmethod
    def of(cls, column: Array) -> "Ranks":
        """From a column's sorted values."""
        value = np.unique(column) if len(column) else np.zeros(1)
        if len(value) > KNOTS:
            value = np.unique(column[np.arange(KNOTS) * (len(column) - 1) // (KNOTS - 1)])
        twice = np.searchsorted(column, value) + np.searchsorted(column, value, "right")
        return cls(value, (twice - twice[0]).astype(np.float64))

    def __call__(self, values: Array) -> Array:
        """The slope between two values that are 1e-300 apart overflows, hence the limit."""
        return np.asarray(np.minimum(np.interp(values, self.value, self.rank), self.rank[-1]))


def quartiles(column: Array) -> Array:
    """The three of a column's sorted values, interpolated as NumPy does."""
    return np.quantile(column, (0.25, 0.5, 0.75)) if len(column) else np.zeros(3)


def sorted_columns(pieces: Pieces, present: Array) -> Iterator[Array]:
    """The first columns' values as rising float64, without the gaps. `present` counts them."""
    step = max(1, SORTED_VALUES // int(present.max(initial=1)))
    for start in range(0, len(present), step):
        some = slice(start, min(start + step, len(present)))
        columns = np.concatenate([piece[:, some].T.copy() for piece in pieces()], axis=1)
        columns.sort(axis=1)  # NaN sorts last.
        for column, count in zip(columns, present[some], strict=True):
            yield column[:count].astype(np.float64)
