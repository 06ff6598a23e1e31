"""Rankings of the training rows by distance, which go as deep as each query turns out to need.

A ranking is made in one of three ways. A short one is an ordinary search. A long one measures every pair and sorts
them, or for wide rows sorts by a matrix product and measures only the pairs whose order that leaves in doubt.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from everyk.arrays import PIECE, Array
from everyk.execution.plans import Workload
from everyk.execution.splits import SplitSearch
from everyk.execution.steps import Cost
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search import full_ranking as product_ranking
from everyk.search.budget import Budget
from everyk.search.full_ranking import TILE_PAIRS, Ranking, measure_all, rank_all

T = TypeVar("T")

GROWTH = 4
"""A query whose ranking was too short gets one this many times as long."""
SEARCHED_FROM = 2048
SEARCHED_SHARE = 1 / 16
"""With fewer rows, or to rank a larger share of them, it is quicker to measure and sort them all."""
BATCH_PLACES = 1 << 19
"""The places in all the rankings of a batch. One that must read the training rows again takes all the room it can."""
PLACE_BYTES = {"searched": 64, "sorted": 12, "multiplied": 28}
SORTING = 500
"""This many operations take as long as sorting one row and using its place."""


def is_searched(depth: int, rows: int) -> bool:
    """Tell whether a ranking of that depth is made by an ordinary search."""
    return rows >= SEARCHED_FROM and depth <= SEARCHED_SHARE * rows


def sorting_operations(rows: int, width: int) -> float:
    """Return the operations that rank all rows for one query. Exact distances take float64 and no matrix product."""
    return rows * (SORTING + 8.0 * width)


@dataclass(frozen=True)
class Rankings:
    """The source of rankings for the queries of a split. It is small and picklable."""

    search: SplitSearch
    metric: FittedMetric
    rows: int
    """The number of training rows."""

    def offer(self, queries: Array, depth: int, use: Callable[[Array, Ranking], Array]) -> None:
        """Call `use(batch, ranking)`, which tells for whom the ranking was deep enough. The others get a deeper one."""
        while len(queries):
            batches = np.array_split(queries, math.ceil(len(queries) / self._batch_size(depth)))
            queries = np.concatenate([batch[~use(batch, self._rank(batch, depth))] for batch in batches])
            depth *= GROWTH

    def cost(self, queries: int, depth: int, work: Workload | None) -> Cost:
        """Return the cost of `offer`, in which some rankings may go to the last row. `work` describes any search."""
        batch, slab, width = min(queries, self._batch_size(self.rows)), self._slab, self.metric.width
        reading, points = 3 * min(PIECE, 8 * slab * width), slab * self._row_bytes
        memory = batch * self._query_bytes(self.rows) + 40 * self.rows + 24 * TILE_PAIRS + reading
        sorting = Cost(memory, 0, (("points", points),)) if slab == self.rows else Cost(memory + points)
        if work is None or not is_searched(depth, self.rows):
            return replace(sorting, operations=queries * sorting_operations(self.rows, width))
        work, batch = replace(work, size=replace(work.size, depth=depth)), min(queries, self._batch_size(depth))
        searching = work.search_cost(batch, self.rows, "index" if work.fits else None)
        return Cost(
            max(sorting.memory, searching.memory + batch * self._query_bytes(depth)),
            cached=sorting.cached + searching.cached,
            operations=work.operations(queries, self.rows) + queries * depth * SORTING,
        )

    def _rank(self, batch: Array, depth: int) -> Ranking:
        split = self.search.split
        queries = split.points(self.metric, batch)
        if is_searched(depth, self.rows):
            return Ranking.of(self.search.index(self.metric).search(queries, depth))
        group = np.require(split.training_groups() if split.apart else split.rows, np.int32, ["C", "W"])
        source, slab = split.inputs.rows("train"), self._slab

        def read(part: slice = slice(None)) -> Points:
            return source.reference_points(split.rows[part], self.metric, group[part])

        def keep(make: Callable[[], T]) -> T:
            return split.inputs.keep("points", make, slab * self._row_bytes)

        if self._multiplies:
            return keep(
                lambda: product_ranking.ProductRanking(self.metric, read(), self._budget.threads_per_process)
            ).rank(queries)
        distance = np.empty((len(batch), self.rows))
        for start in range(0, self.rows, slab):
            part = slice(start, start + slab)
            measure_all(self.metric, queries, keep(read) if slab == self.rows else read(part), distance[:, part])
        return rank_all(distance, queries.group, group)

    @property
    def _budget(self) -> Budget:
        return self.search.split.inputs.budget

    @property
    def _multiplies(self) -> bool:
        """Whether a matrix product ranks the rows, which needs them all in memory."""
        row_bytes = self._point_bytes + product_ranking.product_row_bytes(self.metric)
        return product_ranking.can_rank_by_products(self.metric) and self.rows * row_bytes <= self._budget.cache_bytes

    @property
    def _row_bytes(self) -> int:
        return self._point_bytes + self._multiplies * product_ranking.product_row_bytes(self.metric)

    @property
    def _point_bytes(self) -> int:
        return 12 + (0 if self.metric.by_number else self.metric.width * self.metric.dtype.itemsize)

    @property
    def _slab(self) -> int:
        """The number of training rows that are read at a time."""
        return self._budget.slab_rows(self.rows, self._row_bytes, shared=True)

    def _query_bytes(self, depth: int) -> int:
        if is_searched(depth, self.rows):
            places = depth * PLACE_BYTES["searched"]
        else:
            places = self.rows * PLACE_BYTES["multiplied" if self._multiplies else "sorted"]
        return places + 32 * self.metric.width + 512

    def _batch_size(self, depth: int) -> int:
        in_budget = max(1, self._budget.memory // 4 // self._query_bytes(depth))
        if self._slab < self.rows:
            return in_budget
        if is_searched(depth, self.rows):
            return min(in_budget, max(1024, BATCH_PLACES // depth))
        return min(in_budget, max(128 if self._multiplies else 32, BATCH_PLACES // self.rows))
