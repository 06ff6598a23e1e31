"""A neighbour graph that is at hand already, reduced a block at a time without a search."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.search.budget import Budget
from everyk.search.many_ties import in_batches
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.store.layout import Layout
from everyk.studies.base.neighbour_graph import Reduction, joined
from everyk.studies.neighbours.ties import TiedSets, estimate_tie_counts
from everyk.studies.sweep.graph_data import GraphData

SET_BYTES = 96
"""What `TiedSets` takes for each training row."""
OPERATIONS = 50
"""About what a reduction spends on one neighbour."""


@dataclass(frozen=True)
class GivenGraph:
    """It gives a reduction the very `Neighbours` that `NeighbourGraph` would find."""

    data: GraphData
    reduction: Reduction

    @property
    def query_bytes(self) -> int:
        return 48 * self.data.depth + self.reduction.query_bytes

    def chunks(self, budget: Budget) -> dict[str, int]:
        operations = OPERATIONS * self.reduction.depth
        return {"example": budget.block_rows(len(self.data.evaluated), self.query_bytes, operations, each=1)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, block, n = self.data, layout.chunks["example"], len(self.data.evaluated)
        training = TrainingRows(inputs, None, False, self.reduction.tie_labels, "group" if data.grouped else None)
        reduce = partial(_reduce, training, self.reduction, "test" if data.test else "train")
        keeps = (("tied sets", SET_BYTES * len(data.train)),)
        cost = Cost(block * self.query_bytes, keeps=keeps, operations=OPERATIONS * self.reduction.depth * block)
        return {
            f"block-{at}": Step(
                partial(reduce, slice(at * block, min((at + 1) * block, n))),
                cost,
                writes=tuple(layout.chunk(name, example=at) for name in layout.computed),
                method="none: the graph holds the neighbours",
            )
            for at in range(math.ceil(n / block))
        }


def _reduce(training: TrainingRows, reduction: Reduction, source: str, block: slice) -> dict[str, Array]:
    lists = [training.inputs.matrix(name)[block] for name in ("neighbour", "distance", "tied")]
    lists.append(np.arange(block.start, block.stop))
    parts = in_batches(estimate_tie_counts(lists[2], training.tie_labels[1]))
    return joined([_reduce_some(training, reduction, source, *(each[part] for each in lists)) for part in parts])


def _reduce_some(training: TrainingRows, reduction: Reduction, source: str, *lists: Array) -> dict[str, Array]:
    inputs, depth, (row, distance, tied, asked) = training.inputs, reduction.depth, lists
    labels = TieLabels(inputs.vector(training.tie_labels[0]), training.tie_labels[1])
    at_edge = distance[:, depth - 1 :] == distance[:, depth - 1 : depth]
    ties = labels.count_where(row[:, depth:], at_edge[:, 1:])
    if (tied := np.where(at_edge[:, -1], tied, "")).any():
        own = inputs.vector(f"{source}_group")[asked] if training.exclusion else asked if source == "train" else None
        sets = inputs.keep("tied sets", partial(_sets, training), SET_BYTES * len(training.rows))
        ties = ties + sets.further(tied, row, own)
    return reduction(training, source, asked, Neighbours(row[:, :depth], distance[:, :depth], ties))


def _sets(training: TrainingRows) -> TiedSets:
    (name, size), group = training.tie_labels, training.vector("train_group") if training.exclusion else training.rows
    return TiedSets.of(training.vector("train_first_copy"), training.vector(name), size, group)
