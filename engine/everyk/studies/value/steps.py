"""The Shapley value of every training row, and what removing the lowest does to rows that set no value."""

import math
from dataclasses import replace
from functools import cached_property, partial
from logging import WARNING

import numpy as np

from everyk.errors import EverykError
from everyk.execution.folds import stratified_folds
from everyk.execution.splits import TrainingRows
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import MINUTE, Budget
from everyk.store.layout import Layout
from everyk.studies.base.study_data import StudyData
from everyk.studies.value import Value
from everyk.studies.value.rankings import Rankings, is_searched, sorting_operations
from everyk.studies.value.tasks import DRAWS, REMOVED, ValueTasks, added

DEFAULT_K = 5
MOST_BLOCKS = 16
"""For each thread. A block's sums are as long as the training set, so their number must not grow with the examples."""
LEAST_OPERATIONS = 1e9
"""Less work is not worth a block."""
ADDED_AT_ONCE = 4
CHUNK_VALUES = 1 << 22


class ValueStudy:
    def __init__(self, data: StudyData, settings: Value) -> None:
        train, limit = data.train, len(data.train) - data.most_excluded()
        self.data, self.source, self.arrays = data, "test" if data.test else "train", data.arrays()
        self.k = _k_list(data, settings.k, limit)
        self.depth, self.folds = _depth(data, settings.depth, self.k[-1]), _folds(data, settings.folds)
        self.seed = settings.seed
        known = {"k": np.array(self.k), "train_row": train.row, "train_label": train.label, "train_id": train.id}
        computed: dict[str, type] = {"value": np.float64, "value_by_k": np.float64}
        if self.folds:
            self.arrays[f"{self.source}_fold"] = fold = stratified_folds(data.evaluated, self.folds, settings.seed)
            known |= {"fold": fold, "removed": np.array(REMOVED), "order": np.array(["lowest", "random"])}
            computed["credit"] = np.float32
        settings = settings.model_copy(update={"k": self.k, "depth": self.depth, "folds": self.folds})
        self.layout = data.layout(settings, "test" if data.test else "leave-one-out", known, computed)

    def chunks(self, budget: Budget) -> dict[str, int]:
        m, n = len(self.data.evaluated), len(self.data.train)
        operations = m * sorting_operations(n, self.data.width)
        if self.depth and self._backend and is_searched(self.depth, n):
            operations = self._backend.operations(self._size) + m * sorting_operations(self.depth, self.data.width)
        each = min(MOST_BLOCKS, max(2, math.ceil(4 * operations / MINUTE / budget.threads)))
        blocks = min(each * budget.threads, math.ceil(operations / LEAST_OPERATIONS))
        return {"example": min(m, budget.block or math.ceil(m / blocks)), "train_row": CHUNK_VALUES // len(self.k)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, block, m, n = self.data, layout.chunks["example"], len(self.data.evaluated), len(self.data.train)
        exclusion, blocks = "group" if data.grouped else None, range(math.ceil(m / block))
        device = inputs.budget.device
        backend = self._backend and (self._backend if device == "cpu" else data.backend(self._size, device=device))
        training = TrainingRows(inputs, backend, data.many_duplicates, ("train_label", data.classes), exclusion)
        rankings = Rankings(training, data.metric, self.source, n)
        tasks = ValueTasks(rankings, m, block, data.classes, self.k, self.depth, self.folds, self.seed)
        search = data.workload(inputs, self._size, backend, len(blocks), block, 1) if backend else None

        totals = 8 * n * (len(self.k) + self.folds)
        cost = rankings.cost(block, tasks.ranked, search)
        cost = replace(cost, memory=cost.memory + 3 * totals + 96 * n + 48 * block * (1 + self.folds), result=totals)
        searched = is_searched(tasks.ranked, n)
        if device == "cuda" and not searched:
            data.say("The CPU measures and sorts every pair. A GPU helps only with many rows and --depth.", WARNING)
        method = f"{backend.name}, direct" if backend and searched else "every pair, measured and sorted"
        steps = {f"sums-{at}": Step(partial(tasks.totals, at), cost, saved=True, method=method) for at in blocks}
        total = _added_up(steps, totals)

        rows = layout.chunk_shape("value")[0]
        for at, start in enumerate(range(0, n, rows)):
            writes = tuple(layout.chunk(name, train_row=at) for name in ("value", "value_by_k"))
            task = partial(tasks.values, slice(start, start + rows))
            steps[f"values-{at}"] = Step(task, Cost(totals + 24 * rows * len(self.k)), (total,), writes)
        if not self.folds:
            return steps

        lifetimes = n * self.folds * (1 + DRAWS)
        steps["removal"] = Step(tasks.lifetimes, Cost(totals + lifetimes + 48 * n, lifetimes), (total,))
        cost = rankings.cost(block, tasks.judged, search)
        cost = replace(cost, memory=cost.memory + lifetimes + 8 * block * len(REMOVED))
        for at in blocks:
            writes = (layout.chunk("credit", example=at),)
            steps[f"block-{at}"] = Step(partial(tasks.credit, at), cost, ("removal",), writes)
        return steps

    @property
    def _size(self) -> SearchSize:
        data = self.data
        deepest = self.depth if self.depth and is_searched(self.depth, len(data.train)) else 4 * self.k[-1]
        return SearchSize(len(data.evaluated), len(data.train), data.width, deepest)

    @cached_property
    def _backend(self) -> type[Backend] | None:
        """The CPU's; None if nothing is searched."""
        searches = bool(self.depth or self.folds) and is_searched(self._size.depth, self._size.rows)
        return self.data.backend(self._size) if searches else None


def _added_up(steps: dict[str, Step], size: int) -> str:
    """Add the steps that add up the results of all `steps`, each of `size` bytes. Returns the name of the last."""
    parts = list(steps)
    while len(parts) > 1:
        needs, name = tuple(parts[:ADDED_AT_ONCE]), f"total-{len(steps)}"
        steps[name] = Step(added, Cost((len(needs) + 2) * size, size), needs)
        parts = [*parts[ADDED_AT_ONCE:], name]
    return parts[0]


def _k_list(data: StudyData, asked: tuple[int, ...] | None, limit: int) -> tuple[int, ...]:
    if not asked and 0 < limit < DEFAULT_K:
        data.note(f"Only {limit} rows may vote for an example, so k is {limit}.")
    return data.k_within(asked or (min(DEFAULT_K, limit),), range(0), limit)


def _depth(data: StudyData, depth: int | None, k: int) -> int | None:
    """None if no row is cut off."""
    if depth and depth < k:
        raise EverykError(f"depth={depth} is less than k={k}. Raise it; the values are then within 1/depth of exact.")
    if depth and depth >= len(data.train) - (not data.test):
        data.note(f"depth={depth} reaches every row, so the values are exact.")
        return None
    return depth


def _folds(data: StudyData, folds: int) -> int:
    """As many as there are examples or groups to hold out, or none."""
    examples = data.evaluated
    units = len(examples) if examples.group is None else len(np.unique(examples.group))
    if folds <= units:
        return folds
    what, folds = "example" if examples.group is None else "group", units if units > 1 else 0
    judged = f"is judged on {folds} folds" if folds else "cannot be judged"
    data.note(f"With {units} {what}{'s' * (units > 1)}, removal {judged}.")
    return folds
