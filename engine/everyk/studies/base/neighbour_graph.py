"""The exact neighbour graph of a study's examples, reduced a block at a time."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from everyk.arrays import Array
from everyk.execution.plans import neighbours_key, plan_for
from everyk.execution.splits import BlockSearch, TrainingRows
from everyk.execution.steps import Cost, Step, barrier
from everyk.execution.task_inputs import TaskInputs
from everyk.execution.time_search import time_steps
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import Budget
from everyk.search.many_ties import MANY_LABELS, TIED_BYTES
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.study_data import StudyData


class Reduction(Protocol):
    """What is made of a block's neighbours, such as votes. It is small and picklable."""

    @property
    def depth(self) -> int:
        """The neighbours that it must see."""

    @property
    def tie_labels(self) -> tuple[str, int]:
        """The vector of the training rows by which it wants ties counted, and the number of its values."""

    @property
    def query_bytes(self) -> int:
        """The memory that it takes for each query, its results included."""

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        """Each variable's values for the rows `asked` of the matrix `source`."""


@dataclass(frozen=True)
class NeighbourGraph:
    """The test rows' neighbours; without a test set, each training row's among the others, or the other folds.

    If the data go by time, only strictly earlier rows are neighbours.
    """

    data: StudyData
    reduction: Reduction
    folds: int | None = None
    """The study's arrays then hold `train_fold`."""
    refit: bool = False
    """Whether each fold needs a metric, and so a search, of its own."""
    reads_rest: bool = False
    """Whether the reduction knows the tie label `rest`, which follows its own."""

    @cached_property
    def size(self) -> SearchSize:
        """Of each search."""
        data, depth = self.data, self.reduction.depth
        if self.refit and self.folds:
            held_out = math.ceil(len(data.train) / self.folds)
            return SearchSize(held_out, len(data.train) - held_out, data.width, depth)
        return SearchSize(
            len(data.evaluated), len(data.train), data.width, depth, symmetric=not (data.test or data.timed)
        )

    def backend(self, device: str = "cpu") -> type[Backend]:
        return self._on_cpu if device == "cpu" else self.data.backend(self.size, device=device)

    @cached_property
    def _on_cpu(self) -> type[Backend]:
        return self.data.backend(self.size)

    @property
    def with_rest(self) -> bool:
        """Not in a search of earlier rows, for which `rest` would stand for the later ones too."""
        many = self.data.sparse and self.reduction.tie_labels[1] > MANY_LABELS
        return self.reads_rest or (many and not self.data.timed)

    @cached_property
    def tie_bytes(self) -> int:
        return self.data.tie_bytes(self.size.depth, self.size.rows) if self.with_rest else 0

    def chunks(self, budget: Budget) -> dict[str, int]:
        size = replace(self.size, queries=len(self.data.evaluated))
        each = 0 if self.refit else 4 if size.symmetric else 2 if self.data.timed else 1
        query_bytes = self.reduction.query_bytes + self.tie_bytes
        return {"example": self.data.block_rows(budget, size, self.backend(), query_bytes, each)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, block, n = self.data, layout.chunks["example"], len(self.data.evaluated)
        exclusion = None if self.refit else "fold" if self.folds else "group" if data.grouped else None
        labels = self.reduction.tie_labels
        backend = self.backend(inputs.budget.device)
        training = TrainingRows(
            inputs, backend, data.many_duplicates, labels, exclusion, with_rest=self.with_rest, timed=data.timed
        )
        batched, blocks = self.with_rest and not self.reads_rest, math.ceil(n / block)
        tasks = _Tasks(
            training, self.reduction, "test" if data.test else "train", n, block, data.asked is not None, batched
        )
        folds = range(self.folds or 0) if self.refit else range(0)
        work = data.workload(inputs, self.size, backend, blocks, block, max(1, len(folds)))
        plan = plan_for(replace(work, tie_bytes=self.tie_bytes))
        search = BlockSearch(training, tasks.source, tasks.asked, data.metric)
        if data.timed:
            steps = time_steps(data, search, self.reduction.depth, block)
        else:
            steps = {} if folds else plan.steps("all", search)
        for fold in folds:
            search = BlockSearch(tasks.without(fold), "train", partial(tasks.held_out, fold))
            steps[f"metric-{fold}"] = Step(partial(search.training.fit, data.metric_options), data.fitting_cost(fold))
            steps |= plan.steps(f"fold{fold}", search, (f"metric-{fold}",), after=("metrics",))
        if folds:
            steps["metrics"] = barrier(f"metric-{fold}" for fold in folds)
        memory = block * (plan.work.found_bytes(1) + self.reduction.query_bytes * (2 if folds or batched else 1))
        # The ties that a graph keeps as text are not in the layout's size.
        cost = Cost(memory + batched * TIED_BYTES, keeps=(("tied", self.reads_rest * n * self.tie_bytes // 4),))
        for at in range(blocks):
            needs = tuple(neighbours_key(f"fold{fold}", at) for fold in folds) or (neighbours_key("all", at),)
            writes = tuple(layout.chunk(name, example=at) for name in layout.computed)
            steps[f"block-{at}"] = Step(partial(tasks.reduce_folds if folds else tasks.reduce, at), cost, needs, writes)
        return steps


@dataclass(frozen=True)
class _Tasks:
    training: TrainingRows
    reduction: Reduction
    source: str
    n: int
    block: int
    some: bool
    """Whether the examples are only those rows of `source` that the vector `asked` lists."""
    batched: bool
    """Whether the tie label `rest` must be counted out for the reduction."""

    def asked(self, at: int) -> Array:
        example = np.arange(at * self.block, min((at + 1) * self.block, self.n))
        return self.training.inputs.vector("asked")[example].astype(np.intp) if self.some else example

    def held_out(self, fold: int, at: int) -> Array:
        asked = self.asked(at)
        return asked.compress(self.training.inputs.vector("train_fold")[asked] == fold)

    def without(self, fold: int) -> TrainingRows:
        return replace(self.training, without=("train_fold", fold))

    def reduce(self, at: int, found: Neighbours) -> dict[str, Array]:
        return self._reduced(self.training, self.asked(at), found)

    def reduce_folds(self, at: int, *found: Neighbours) -> dict[str, Array]:
        asked = {fold: self.held_out(fold, at) for fold, own in enumerate(found) if len(own.row)}
        parts = [self._reduced(self.without(fold), rows, found[fold]) for fold, rows in asked.items()]
        order = np.argsort(np.concatenate(list(asked.values())))
        return {name: values[order] for name, values in joined(parts).items()}

    def _reduced(self, training: TrainingRows, asked: Array, found: Neighbours) -> dict[str, Array]:
        parts = training.with_rest_counted(found, self.source, asked) if self.batched else [(slice(None), found)]
        return joined([self.reduction(training, self.source, asked[part], some) for part, some in parts])


def joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """What a reduction made of several sets of queries, one after the other."""
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
