"""The steps that find the exact neighbour graph of a study's examples, and reduce it a block at a time.

Most studies need no steps of their own: they write a `Reduction`, and hand it to `NeighbourGraph`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from everyk.arrays import Array, concatenate_by_name
from everyk.execution.approximate import Approximate
from everyk.execution.inputs import TaskInputs
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.splits import Split, SplitSearch
from everyk.execution.steps import Cost, Step, barrier
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import MINUTE, Budget
from everyk.search.index import index_row_bytes
from everyk.search.neighbours import MANY_LABELS, TIED_BYTES, Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import (
    approximate_speedup,
    backend_for,
    block_size,
    exact_operations,
    fit_step,
    relative_speed,
    tie_bytes,
    workload,
)
from everyk.studies.base.temporal import temporal_steps


class Reduction(Protocol):
    """What a study makes of a block's neighbours, such as votes. It is small and picklable."""

    @property
    def depth(self) -> int:
        """The number of neighbours that it must see."""

    @property
    def tie_labels(self) -> tuple[str, int]:
        """The vector of the training rows by which it wants ties counted, and the number of that vector's values."""

    @property
    def query_bytes(self) -> int:
        """The memory that it takes for each query, its results included."""

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        """Return each variable's values for the `queries`, which are positions in the split's source."""


@dataclass(frozen=True)
class NeighbourGraph:
    """The neighbours of the test rows; or without a test set, of each training row among the other rows or folds."""

    data: StudyData
    reduction: Reduction
    folds: int | None = None
    """The number of folds. The study's arrays must then hold `train_fold`."""
    refit: bool = False
    """Whether each fold needs a metric of its own, and therefore a search of its own."""
    reads_rest: bool = False
    """Whether the reduction understands the tie label `rest`, which says that all further rows tie."""
    recall: float | None = None
    """The share of the neighbours that an approximate graph must find. Give it only if `speedup` has an answer."""
    seed: int = 0

    def speedup(self, recall: float) -> float | None:
        """Return about how many times as fast an approximate graph would be, or None if there can be none."""
        return approximate_speedup(self.data, self._size, recall)

    @property
    def exact_minutes(self) -> float:
        """Roughly how long the exact search takes one usual core."""
        searches = self.folds if self.folds and self.refit else 1
        return searches * exact_operations(self._cpu_backend, self._size) / MINUTE

    def relative_speed(self) -> float:
        """Time how many times as fast as a usual core this machine's are."""
        return relative_speed(self.data, self._cpu_backend)

    def chunks(self, budget: Budget) -> dict[str, int]:
        size = replace(self._size, queries=len(self.data.evaluated))
        # If a process cannot keep the index, every block reads all rows again. Then shards occupy the threads.
        index_bytes = size.rows * index_row_bytes(None, self.data.metric, self._cpu_backend, consecutive=True)
        is_kept = index_bytes <= budget.cache_bytes
        per_thread = 0 if self.refit else 4 if size.symmetric else 2 if self.data.timed else 1 if is_kept else 0
        per_thread = 4 if self.recall else per_thread
        query_bytes = self.reduction.query_bytes + self._tie_bytes
        return {"example": block_size(self.data, budget, size, self._cpu_backend, query_bytes, per_thread)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, device = self.data, inputs.budget.device
        split = data.split(inputs, layout.chunks["example"])
        if self.folds and not data.copies_cross_folds:
            split = replace(split, apart=None if self.refit else "fold")
        backend = backend_for(data, self._size, device)
        search = SplitSearch(split, self.reduction.tie_labels, backend, data.many_duplicates, with_rest=self._with_rest)
        work = workload(data, search, self._size, searches=self.folds if self.folds and self.refit else 1)
        work = replace(work, tie_bytes=self._tie_bytes)
        plan = Approximate(work, self.recall, self.seed) if self.recall else plan_for(work)
        if self.folds and self.refit:
            splits = {f"fold{fold}": split.holding_out("train_fold", fold) for fold in range(self.folds)}
            searches = {name: replace(search, split=fold) for name, fold in splits.items()}
            steps = {f"metric-{name}": fit_step(data, fold) for name, fold in splits.items()}
            steps["metrics"] = barrier(list(steps))
            for name in searches:
                steps |= plan.steps(name, searches[name], (f"metric-{name}",), after=("metrics",))
        else:
            searches, fitted = {"all": search}, replace(search, metric=data.metric)
            steps = temporal_steps(data, fitted, self.reduction.depth) if data.timed else plan.steps("all", fitted)
        return steps | self._reduce_steps(searches, plan.work, layout)

    def _reduce_steps(self, searches: dict[str, SplitSearch], work: Workload, layout: Layout) -> dict[str, Step]:
        """Return a step for each block, which takes the block's neighbours from every search."""
        counts_rest = self._with_rest and not self.reads_rest
        reduce = partial(_reduce_block, self.reduction, tuple(searches.values()), counts_rest)
        copies = 2 if len(searches) > 1 or counts_rest else 1  # Joining the parts copies them.
        memory = layout.chunks["example"] * (work.neighbour_bytes(1) + copies * self.reduction.query_bytes)
        tied_text = self.reads_rest * len(self.data.evaluated) * self._tie_bytes // 4  # The layout's size omits it.
        cost = Cost(memory + counts_rest * TIED_BYTES, cached=(("tied", tied_text),))
        return {
            f"block-{block}": Step(
                partial(reduce, block),
                cost,
                needs=tuple(neighbours_key(name, block) for name in searches),
                writes=tuple(layout.chunk(name, example=block) for name in layout.computed),
            )
            for block in range(work.blocks)
        }

    @property
    def _size(self) -> SearchSize:
        """The size of each search."""
        data, depth, n = self.data, self.reduction.depth, len(self.data.train)
        if self.folds and self.refit:
            held_out = math.ceil(len(data.evaluated) / self.folds)
            return SearchSize(held_out, n - math.ceil(n / self.folds), data.width, depth)
        symmetric = not (data.test or data.timed) and data.positions is None
        return SearchSize(len(data.evaluated), n, data.width, depth, symmetric)

    @property
    def _cpu_backend(self) -> type[Backend]:
        return backend_for(self.data, self._size)

    @property
    def _with_rest(self) -> bool:
        """Whether the search may use the tie label `rest`. By time it may not, as that would count later rows too."""
        many_ties = self.data.sparse and self.reduction.tie_labels[1] > MANY_LABELS
        return self.reads_rest or (many_ties and not self.data.timed)

    @cached_property
    def _tie_bytes(self) -> int:
        return tie_bytes(self.data, self._size.depth, self._size.rows) if self._with_rest else 0


def _reduce_block(
    reduction: Reduction, searches: tuple[SplitSearch, ...], counts_rest: bool, block: int, *results: Neighbours
) -> dict[str, Array]:
    """Reduce a block's neighbours from each search, and put the values back in the order of the examples."""
    parts, positions = [], []
    for search, neighbours in zip(searches, results, strict=True):
        if len(neighbours.row):
            queries = search.split.queries_in(block)
            batches = search.count_rest(neighbours, queries) if counts_rest else [(slice(None), neighbours)]
            parts += [reduction(search.split, queries[batch], nearest) for batch, nearest in batches]
            positions.append(queries)
    if len(positions) == 1:
        return concatenate_by_name(parts)
    order = np.argsort(np.concatenate(positions))
    return {name: values[order] for name, values in concatenate_by_name(parts).items()}
