"""The last resort of the back ends that keep no float32 copy of the rows."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.differences import Differences
from everyk.search.backends.exhaustive import Side
from everyk.search.backends.panels import Panel
from everyk.search.shortlist import Shortlist

SLAB_VALUES = 1 << 18


class StreamedDifferences(Differences):
    """Packs a slab of the reference rows at a time for each batch of queries, so it takes no memory of its own."""

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.points = metric, reference

    def shortlist(self, queries: Panel, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(np.full(len(queries.group), np.inf) if limit is None else limit, capacity)
        step = max(96, SLAB_VALUES // self.metric.n_columns)
        for start in range(0, len(self.points.values), step):
            slab = self.prepare(self.points.take(slice(start, start + step)))
            self.offer(Side(queries, lists, 0), Side(slab, lists, start), both=False)
        return lists
