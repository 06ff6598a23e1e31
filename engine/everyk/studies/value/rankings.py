"""Rankings of the training rows that go as deep as each query turns out to need, a batch at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import PIECE, Array
from everyk.execution.plans import Workload
from everyk.execution.splits import TrainingRows
from everyk.execution.steps import Cost
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search import product_ranking
from everyk.search.budget import Budget
from everyk.search.full_ranking import TILE_PAIRS, Ranking, measure_all, rank_all

GROWTH = 4
"""A query whose ranking was too short gets one so many times as long."""
SEARCHED_FROM = 2048
SEARCHED_SHARE = 1 / 16
"""With fewer rows, or for a larger share of them, it is quicker to measure and sort them all."""
PLACES = 1 << 19
"""In a batch, unless it has to read the training rows again, and so takes all the room that it can."""
PLACE_BYTES = {"searched": 64, "sorted": 12, "multiplied": 28}
SORTING = 500
"""The operations that take as long as sorting a row and using its place."""


def is_searched(depth: int, rows: int) -> bool:
    return rows >= SEARCHED_FROM and depth <= SEARCHED_SHARE * rows


def sorting_operations(rows: int, width: int) -> float:
    """Of one query. Exact distances take float64 and no matrix product, so each column counts for more."""
    return rows * (SORTING + 8.0 * width)


@dataclass(frozen=True)
class Rankings:
    """For the rows of the matrix `source`. It is small and picklable."""

    training: TrainingRows
    metric: FittedMetric
    source: str
    rows: int
    """How many training rows there are."""

    def offer(self, asked: Array, depth: int, use: Callable[[Array, Ranking], Array]) -> None:
        """Call `use(batch, ranking)` until it has been content with each query; it returns which those are."""
        while len(asked):
            batches = np.array_split(asked, math.ceil(len(asked) / self._batch(depth)))
            asked = np.concatenate([batch[~use(batch, self._ranking(batch, depth))] for batch in batches])
            depth *= GROWTH

    def cost(self, queries: int, depth: int, search: Workload | None) -> Cost:
        """Of offering them rankings, of which some may go to the last row. `search` is given if any is searched."""
        batch, slab = min(queries, self._batch(self.rows)), self._slab
        held, width = slab * self._row_bytes, self.metric.width
        memory = (
            batch * self._query_bytes(self.rows) + 40 * self.rows + 24 * TILE_PAIRS + 3 * min(PIECE, 8 * slab * width)
        )
        cost = Cost(memory, 0, (("points", held),)) if slab == self.rows else Cost(memory + held)
        if search is None or not is_searched(depth, self.rows):
            return replace(cost, operations=queries * sorting_operations(self.rows, width))
        search, batch = replace(search, size=replace(search.size, depth=depth)), min(queries, self._batch(depth))
        own = search.searching(batch, self.rows, "index" if search.fits else None)
        memory = max(cost.memory, own.memory + batch * self._query_bytes(depth))
        return Cost(
            memory, 0, cost.keeps + own.keeps, search.operations(queries, self.rows) + queries * depth * SORTING
        )

    def _ranking(self, batch: Array, depth: int) -> Ranking:
        queries = self.training.queries(self.metric, self.source, batch)
        if is_searched(depth, self.rows):
            return Ranking.of(self.training.reference(self.metric).search(queries, depth))
        return self._sorted(queries)

    def _sorted(self, queries: Points) -> Ranking:
        inputs, rows, slab = self.training.inputs, self.training.rows, self._slab
        group = inputs.vector(f"train_{self.training.exclusion}") if self.training.exclusion else rows
        group, size = np.require(group, np.int32, ["C", "W"]), slab * self._row_bytes
        if self._multiplies:

            def build() -> product_ranking.ProductRanking:
                points = inputs.reference_points(rows, self.metric, group)
                return product_ranking.ProductRanking(self.metric, points, inputs.budget.sharing)

            return inputs.keep("points", build, size).rank(queries)
        distance = np.empty((len(queries.group), self.rows))
        for part in (slice(start, start + slab) for start in range(0, self.rows, slab)):
            read = partial(inputs.reference_points, rows[part], self.metric, group[part])
            points = inputs.keep("points", read, size) if slab == self.rows else read()
            measure_all(self.metric, queries, points, distance[:, part])
            del points
        return rank_all(distance, queries.group, group)

    @property
    def _budget(self) -> Budget:
        return self.training.inputs.budget

    @property
    def _multiplies(self) -> bool:
        """Whether a matrix product ranks the rows, which needs them all at hand."""
        each = self._point_bytes + product_ranking.row_bytes(self.metric)
        return product_ranking.serves(self.metric) and self.rows * each <= self._budget.kept

    @property
    def _row_bytes(self) -> int:
        return self._point_bytes + self._multiplies * product_ranking.row_bytes(self.metric)

    @property
    def _point_bytes(self) -> int:
        return 12 + (0 if self.metric.by_number else self.metric.width * self.metric.dtype.itemsize)

    @property
    def _slab(self) -> int:
        return self._budget.slab_rows(self.rows, self._row_bytes, shared=True)

    def _query_bytes(self, depth: int) -> int:
        whole = self.rows * PLACE_BYTES["multiplied" if self._multiplies else "sorted"]
        places = depth * PLACE_BYTES["searched"] if is_searched(depth, self.rows) else whole
        return places + 32 * self.metric.width + 512

    def _batch(self, depth: int) -> int:
        fitting = max(1, self._budget.memory // 4 // self._query_bytes(depth))
        if self._slab < self.rows:
            return fitting
        if is_searched(depth, self.rows):
            return min(fitting, max(1024, PLACES // depth))
        return min(fitting, max(128 if self._multiplies else 32, PLACES // self.rows))
