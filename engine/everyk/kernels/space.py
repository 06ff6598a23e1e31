"""A metric with its fitted scaling, and rows made ready for it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel


class Form(NamedTuple):
    """What kernels need to know of a metric."""

    n_numeric: int
    """The numeric columns come first; the rest are nominal."""
    squared: bool
    """Differences are squared (euclidean, cosine) or absolute (manhattan, gower)."""
    cosine: bool
    gower: bool
    gaps: bool
    """Missing values remain, as NaN."""
    gain: float
    """Shortlists multiply all differences by this, to stay well inside float32's range."""
    product: bool
    """Shortlists come from matrix products, not from differences."""


class Points(NamedTuple):
    """Rows as kernels take them."""

    values: Array
    factor: Array
    """Multiplies the row: 1 / its length under cosine, else 1."""
    circle: Array
    """Two rows of one circle are never each other's neighbours. Reference rows have circles from 0."""

    def take(self, rows: Array | slice) -> "Points":
        return Points(frozen(self.values[rows]), self.factor[rows], self.circle[rows])


@dataclass(frozen=True)
class Space:
    """Everything that the distance between two rows depends on, besides the rows."""

    form: Form
    weight: Array
    """Multiplies each numeric column's difference. Scaling differences, not values, keeps equal gaps equal."""
    least: Array
    """Each numeric column's least value on the training rows."""
    centre: Array
    """Shortlists subtract it before they round to float32. It never changes a result."""
    dtype: np.dtype[np.floating]
    fill: Array | None = None
    """What a missing value becomes, for every column."""
    rescale: tuple[Array, Array] | None = None
    """Under cosine, angles depend on the origin, so the values are shifted by the first and scaled by the second."""
    columns: Array | None = None
    """The input's columns that count, rising; None for all."""

    def points(self, raw: Array, circle: Array) -> Points:
        """Rows of the input, with no copy where none is needed."""
        values = np.ascontiguousarray(raw if self.columns is None else raw[:, self.columns], self.dtype)
        if self.fill is not None:
            values = np.where(np.isnan(values), self.fill, values)
        if self.rescale is not None:
            values = (values - self.rescale[0]) * self.rescale[1]
        values = frozen(values)
        factor = _inverse_lengths(values) if self.form.cosine else np.ones(len(values))
        return Points(values, factor, np.ascontiguousarray(circle, np.int32))

    def narrowed(self, columns: Array) -> "Space":
        """The same metric on some of this space's columns, given by rising positions."""
        numeric = columns[columns < self.form.n_numeric]
        return replace(
            self,
            form=self.form._replace(n_numeric=len(numeric)),
            weight=self.weight[numeric],
            least=self.least[numeric],
            centre=self.centre[numeric],
            fill=None if self.fill is None else self.fill[columns],
            rescale=None if self.rescale is None else (self.rescale[0][columns], self.rescale[1][columns]),
            columns=columns if self.columns is None else self.columns[columns],
        )


def frozen(values: Array) -> Array:
    """A read-only view. Numba compiles for read-only and writable arrays apart, and users bring both."""
    view = values.view()
    view.flags.writeable = False
    return view


@kernel
def _inverse_lengths(values: Array) -> Array:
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
