"""A metric with the scaling and imputation that it has learnt from training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from everyk.arrays import Array, frozen
from everyk.metrics.metric import ColumnWeights, Metric, Pairs, metric_named
from everyk.metrics.points import Points, inverse_lengths
from everyk.metrics.quantiles import Ranks


@dataclass(frozen=True)
class FittedMetric:
    """Everything that the distance between two rows depends on, besides the rows. Of d columns, p are numeric."""

    name: str
    n_columns: int
    gaps: bool
    """Whether missing values remain, as NaN."""
    weight: Array
    """(p,) multiplies each column's difference. Scaling differences, not values, keeps equal gaps equal."""
    least: Array
    """(p,) each column's least value on the training rows."""
    centre: Array
    """(p,) back ends subtract it before they round. It never changes a result."""
    dtype: np.dtype[Any]
    gain: float = 1.0
    """Back ends multiply all differences by this, to stay well inside float32's range."""
    fill: Array | None = None
    """(d,) what a missing value becomes."""
    rescale: tuple[Array, Array] | None = None
    """Angles depend on the origin, so unit rows are made of values shifted by the first and scaled by the second."""
    columns: Array | None = None
    """The input's columns that count, rising; None for all."""
    keeps_empty: bool = False
    """Whether a row of zeros has the factor 0 in place of an infinite one, which searches refuse."""
    ranks: tuple[Ranks, ...] = ()
    """Under `scale=rank`, what takes the place of each numeric column's values once they are imputed."""
    importance: Array | None = None
    """(d,) the user's weights of the columns. `weight` or `rescale` includes them already."""
    by_number: ClassVar[bool] = False
    """Whether a reference row's `Points` hold its number in the input, in place of its values."""

    @property
    def definition(self) -> Metric:
        return metric_named(self.name)

    @property
    def n_numeric(self) -> int:
        return len(self.weight)

    @property
    def width(self) -> int:
        """The values that `Points` hold for a row."""
        return self.n_columns

    @property
    def plain(self) -> bool:
        """Whether rows are vectors of numbers, with no category and no gap."""
        return self.n_numeric == self.n_columns and not self.gaps

    def takes_as_it_is(self, raw: Array) -> bool:
        """Whether `points` needs no copy of these rows."""
        unchanged = self.fill is None and self.rescale is None and self.columns is None and not self.ranks
        return unchanged and raw.dtype == self.dtype and raw.flags.c_contiguous

    def points(self, raw: Array, group: Array | None = None) -> Points:
        """(n, columns of the input) as kernels take it. Without exclusion groups, no row is excluded."""
        return self.points_of(self.transformed(raw), group)

    def transformed(self, raw: Array) -> Array:
        """(n, d): the columns that count, imputed and rescaled, with no copy where none is needed."""
        values = np.ascontiguousarray(raw if self.columns is None else raw[:, self.columns], self.dtype)
        if self.fill is not None:
            values = np.where(np.isnan(values), self.fill, values)
        if self.ranks:
            numeric = [ranks(column) for ranks, column in zip(self.ranks, values.T, strict=False)]
            values = np.ascontiguousarray(np.vstack([*numeric, values.T[len(numeric) :]]).T)
        if self.rescale is not None:
            values = values - self.rescale[0]
            values *= self.rescale[1]
        return values

    def points_of(self, transformed: Array, group: Array | None) -> Points:
        values = frozen(transformed)
        factor = inverse_lengths(values) if self.definition.unit_rows else np.empty(0)
        if self.keeps_empty:
            factor[np.isinf(factor)] = 0
        group = np.full(len(values), -1, np.int32) if group is None else np.require(group, np.int32, ["C", "W"])
        return Points(values, factor, group)

    def distances_from(self, queries: Points, reference: Points) -> Callable[[Pairs], Array]:
        """A function that gives the exact distance of each pair, in the order of `pairs.row`."""
        is_in_weight = self.plain and not self.definition.skips_missing
        importance = np.empty(0) if self.importance is None or is_in_weight else self.importance
        columns = ColumnWeights(self.weight, bool((self.weight != 1).any()), self.gaps, importance)
        wide, measure = self.as_queries(queries), self.definition.measure

        def distances(pairs: Pairs) -> Array:
            out = np.empty(len(pairs.row))
            measure(columns, frozen(wide), reference, pairs, out)
            return out

        return distances

    def as_queries(self, points: Points) -> Array:
        """As the metric's `measure` takes them."""
        return self.numeric(points) if len(points.factor) else np.asarray(points.values, np.float64)

    def in_norm(self, distance: Array) -> Array:
        """The most that rows at an exact `distance` can be apart in the metric's norm, times `gain`.

        The constants cover the rounding of the distance, and underflow.
        """
        definition = self.definition
        columns = self.importance.sum() if self.importance is not None and definition.skips_missing else self.n_columns
        apart = definition.in_norm(distance, columns, self.gaps)
        return np.asarray((apart * (1 + 1e-9) + 1e-150) * self.gain)

    def centred(self, points: Points) -> Array:
        """(n, p) float64: the numeric columns, centred and weighted. What is missing or overflows is 0."""
        with np.errstate(invalid="ignore", over="ignore"):
            values: Array = (self.numeric(points) - self.centre) * self.weight
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0)

    def numeric(self, points: Points) -> Array:
        """(n, p) float64: the numeric columns, of unit rows if the metric has them."""
        values = points.values[:, : self.n_numeric]
        return np.asarray(values * points.factor[:, None] if len(points.factor) else values, np.float64)

    def weighted(self, importance: Array) -> Self:
        """The same metric with each of the d columns' differences multiplied by its `importance`."""
        if self.definition.skips_missing:  # A weighted mean, in which only the weights' ratios count.
            importance = importance / importance.max()
        numeric = importance[: self.n_numeric]
        if not self.definition.unit_rows:
            return replace(self, importance=importance, weight=np.minimum(self.weight, 1e302) * numeric)
        origin, factor = self.rescale or (np.zeros(len(numeric)), 1.0)
        return replace(self, importance=importance, rescale=(origin, factor * numeric), dtype=np.dtype(np.float64))

    def narrowed(self, columns: Array) -> "FittedMetric":
        """The same metric on some of its columns, given by rising positions."""
        numeric = columns[columns < self.n_numeric]
        return replace(
            self,
            n_columns=len(columns),
            weight=self.weight[numeric],
            least=self.least[numeric],
            centre=self.centre[numeric],
            fill=None if self.fill is None else self.fill[columns],
            rescale=None if self.rescale is None else (self.rescale[0][columns], self.rescale[1][columns]),
            ranks=tuple(self.ranks[column] for column in numeric) if self.ranks else (),
            importance=None if self.importance is None else self.importance[columns],
            columns=columns if self.columns is None else self.columns[columns],
        )
