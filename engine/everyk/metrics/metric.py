"""What a metric must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Literal, NamedTuple

from everyk.arrays import Array
from everyk.metrics.points import Points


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


@dataclass(frozen=True)
class Metric:
    measure: Callable[[ColumnWeights, Array, Points, Pairs, Array], None]
    """A kernel of (columns, queries, reference, pairs, out) that writes each pair's exact distance.

    The queries are (m, d) float64, and unit rows already if the metric has them.
    """
    norm: Literal["l1", "l2"]
    """The norm of the weighted differences that back ends estimate in its place. It decides which of them serve it."""
    in_norm: Callable[[Array, int, bool], Array] = lambda distance, columns, gaps: distance
    """Of (distances, columns, whether NaN occurs): the most that a pair at that distance can be apart in `norm`."""
    unit_rows: bool = False
    """Rows are divided by their lengths. They must then be numeric and not zero, and `scale=auto` leaves them alone."""
    skips_missing: bool = False
    """Missing values are not imputed: the norm is averaged over the columns that both rows have."""
    scale: str | None = None
    """The scaling that is part of its definition, whatever the option `scale` says."""


def metric_named(name: str) -> Metric:
    metric: Metric = import_module(f"everyk.metrics.{name}").METRIC
    return metric
