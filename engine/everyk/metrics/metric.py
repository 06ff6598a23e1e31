"""What a metric must say about itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NamedTuple

from everyk.arrays import Array
from everyk.metrics.points import Points

if TYPE_CHECKING:
    from everyk.metrics.fitted import FittedMetric
    from everyk.metrics.fitting import MetricOptions
    from everyk.metrics.moments import Extent

Pieces = Callable[[], Iterable[Array]]
"""Each call yields the training rows, a piece at a time."""


class Pairs(NamedTuple):
    """Query i is paired with the reference rows `row[start[i] : start[i + 1]]`."""

    start: Array
    row: Array


class ColumnWeights(NamedTuple):
    weight: Array
    """(p,) multiplies the difference in each numeric column."""
    weighted: bool
    """Whether any weight is not 1."""
    gaps: bool
    """Whether any value is NaN."""
    importance: Array
    """(d,) the user's weights, by which gaps and categories count. Empty if all are 1, or if `weight` says it all."""


@dataclass(frozen=True)
class Metric:
    measure: Callable[[ColumnWeights, Array, Points, Pairs, Array], None]
    """A kernel of (columns, queries, reference, pairs, out) that writes each pair's exact distance.

    The queries are (m, d) float64, and unit rows already if the metric has them.
    """
    norm: Literal["l1", "l2", "max", "power", "bits", "share of bits", "sphere", "given"]
    """What back ends estimate in its place, which decides who serves it. The first four are norms of differences."""
    in_norm: Callable[[Array, float, bool], Array] = lambda distance, columns, gaps: distance
    """Of (distances, columns, whether NaN occurs): the most that a pair at that distance can be apart in `norm`."""
    unit_rows: bool = False
    """Rows are divided by their lengths. They must then be numeric and not zero, and `scale=auto` leaves them alone."""
    skips_missing: bool = False
    """Missing values are not imputed: the norm is averaged over the columns that both rows have."""
    scale: str | None = None
    """The scaling that is part of its definition, whatever the option `scale` says."""
    takes: Literal["any columns", "numbers", "varied numbers", "bits", "places", "distances"] = "any columns"
    """The input that it accepts: a key of `studies.metric_input.SUITED`."""
    needs_all_columns: bool = False
    """Whether some of the columns give no distance, so that bagging cannot draw them."""
    fit: "Callable[[MetricOptions, Pieces, Extent | None], FittedMetric] | None" = None
    """Takes the place of the usual fitting, for a metric with a `FittedMetric` of its own."""

    @property
    def takes_weights(self) -> bool:
        """Whether it is made of the columns' scaled differences."""
        return self.scale != "none"


def metric_named(name: str) -> Metric:
    metric: Metric = import_module(f"everyk.metrics.{name}").METRIC
    return metric
