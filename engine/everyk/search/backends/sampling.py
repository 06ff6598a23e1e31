"""Judging from a sample of the rows how many pairs a bound would let through."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.centring import centre_row
from everyk.simd.compiling import kernel

QUERIES = 64


@dataclass(frozen=True)
class SampledPairs:
    """The first QUERIES of some sampled rows, each paired with all the others."""

    rows: Array
    """(n, d) float32, centred and scaled."""
    square: Array
    """(QUERIES, n - QUERIES) squared distances."""
    norms: Array
    """The products of both rows' norms."""
    radius: Array
    """(QUERIES, 1) about the squared distance of the last neighbour, or more."""
    within: float
    """The share of the sampled pairs that lie within `radius`, over the share that the whole search will find."""

    @classmethod
    def of(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> "SampledPairs":
        rows = centred_rows(metric, sample.take(np.random.default_rng(0).permutation(len(sample.values))))
        squares, others = np.einsum("ij,ij->i", rows, rows, dtype=float), len(rows) - QUERIES
        square = squares[:QUERIES, None] + squares[QUERIES:] - 2 * (rows[:QUERIES] @ rows[QUERIES:].T)
        nth = min(others - 1, round(size.depth * others / size.rows))
        radius, norms = np.partition(square, nth)[:, nth, None], np.sqrt(squares[:QUERIES, None] * squares[QUERIES:])
        return cls(rows, square, norms, radius, (nth + 1) / others / (size.depth / size.rows))

    def share_below(self, lower_bounds: Array, scaled: bool = True) -> float:
        """The share of all rows whose lower bound is within a query's radius. Unless `scaled`, a pessimistic one."""
        return float((lower_bounds <= self.radius).mean()) / (self.within if scaled else 1)


def centred_rows(metric: FittedMetric, points: Points) -> Array:
    """(n, d) float32, as back ends see them."""
    rows, weight = np.empty(points.values.shape, np.float32), metric.weight * metric.gain
    _centre(points, metric.centre, weight, rows.reshape(-1))
    return np.nan_to_num(rows, copy=False)


@kernel
def _centre(points: Points, centre: Array, weight: Array, out: Array) -> None:
    for i in range(len(points.values)):
        centre_row(points, i, centre, weight, out, i * len(centre))
