"""The back end for precomputed distances, which only has to look them up.

A query's values are its distances to all training rows. A reference row's one value is its number among those.
"""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize, empty_shortlists
from everyk.search.backends.float32 import ROUNDOFF
from everyk.search.shortlist import Shortlist, offer
from everyk.simd.compiling import kernel

MAX_ESTIMATE = 1e38
"""Larger distances are clipped to this, so that their estimates are finite in float32."""


class PrecomputedLookup(Backend):
    """Takes the given distance, rounded to float32, as the estimate."""

    name = "precomputed distances"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "given"

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 12

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return 100.0 * size.queries * size.rows

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        return 100.0 * rows

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.reference = metric, reference

    def prepare(self, queries: Points) -> Points:
        return queries

    def shortlist(self, queries: Points, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = empty_shortlists(len(queries.group), limit, capacity)
        _fill_shortlists(queries, self.reference, lists)
        return lists

    def error_bound(self, queries: Points, radius: Array) -> Array:
        """Allow for one rounding to float32. The constant covers subnormals, and clipping only lowers an estimate."""
        return self.metric.in_norm(radius) * (1 + ROUNDOFF) + 2.0**-149


@kernel
def _fill_shortlists(queries: Points, reference: Points, lists: Shortlist) -> None:
    for i in range(len(queries.values)):
        distances, limit = queries.values[i], lists.limit[i]
        for row in range(len(reference.values)):
            estimate = np.float32(min(distances[np.uint64(reference.values[row, 0])], np.float32(MAX_ESTIMATE)))
            if estimate < limit and reference.group[row] != queries.group[i]:
                offer(lists, i, float(estimate), row)
                limit = lists.limit[i]
