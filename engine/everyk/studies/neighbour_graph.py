"""The exact neighbour graph of a study's examples, reduced a block at a time."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from everyk.arrays import Array
from everyk.cluster.budget import Budget
from everyk.cluster.plans import plan_for
from everyk.cluster.plans.plan import found
from everyk.cluster.steps import Cost, Step, barrier
from everyk.cluster.task_inputs import TaskInputs
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.study_data import StudyData
from everyk.studies.time_search import time_steps
from everyk.studies.training_rows import BlockSearch, TrainingRows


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
    rest: int | None = None
    """The tie label that the reduction reads as all further rows, if it has one."""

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

    @cached_property
    def backend(self) -> type[Backend]:
        return self.data.backend(self.size)

    def chunks(self, budget: Budget) -> dict[str, int]:
        size = replace(self.size, queries=len(self.data.evaluated))
        each = 0 if self.refit else 4 if size.symmetric else 2 if self.data.timed else 1
        return {"example": self.data.block_rows(budget, size, self.backend, self.reduction.query_bytes, each)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, block, n = self.data, layout.chunks["example"], len(self.data.evaluated)
        exclusion = None if self.refit else "fold" if self.folds else "group" if data.grouped else None
        labels = self.reduction.tie_labels
        training = TrainingRows(
            inputs, self.backend, data.many_duplicates, labels, exclusion, rest=self.rest, timed=data.timed
        )
        tasks, blocks = (
            _Tasks(training, self.reduction, "test" if data.test else "train", n, block, data.asked is not None),
            math.ceil(n / block),
        )
        folds = range(self.folds or 0) if self.refit else range(0)
        plan = plan_for(data.workload(inputs, self.size, self.backend, blocks, block, max(1, len(folds))))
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
        cost = Cost(block * (plan.work.found_bytes(1) + self.reduction.query_bytes * (2 if folds else 1)))
        for at in range(blocks):
            needs = tuple(found(f"fold{fold}", at) for fold in folds) or (found("all", at),)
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

    def asked(self, at: int) -> Array:
        example = np.arange(at * self.block, min((at + 1) * self.block, self.n))
        return self.training.inputs.vector("asked")[example].astype(np.intp) if self.some else example

    def held_out(self, fold: int, at: int) -> Array:
        asked = self.asked(at)
        return asked.compress(self.training.inputs.vector("train_fold")[asked] == fold)

    def without(self, fold: int) -> TrainingRows:
        return replace(self.training, without=("train_fold", fold))

    def reduce(self, at: int, found: Neighbours) -> dict[str, Array]:
        return self.reduction(self.training, self.source, self.asked(at), found)

    def reduce_folds(self, at: int, *found: Neighbours) -> dict[str, Array]:
        asked = {fold: self.held_out(fold, at) for fold, own in enumerate(found) if len(own.row)}
        parts = [self.reduction(self.without(fold), "train", rows, found[fold]) for fold, rows in asked.items()]
        order = np.argsort(np.concatenate(list(asked.values())))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
