"""The steps of a search in which only strictly earlier rows are neighbours.

The queries are sorted by time and cut into periods of a block's size. Consecutive periods form an era, and an ordinary
plan searches all rows before it. Each period then adds the rows since, and deals its neighbours out to the blocks.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.execution.earlier import EarlierSearch, TimedRows, stacked
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.reference import Reference
from everyk.execution.splits import BlockSearch
from everyk.execution.steps import Cost, Step
from everyk.metrics.points import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.neighbours import Neighbours
from everyk.studies.base.study_data import StudyData

ERAS = 16
"""Each builds an index of its own."""


def time_steps(data: StudyData, search: BlockSearch, depth: int, block: int) -> dict[str, Step]:
    """Steps of which `found("all", at)` returns the Neighbours of block `at`, as those of a plan do."""
    assert data.train.time is not None
    assert data.evaluated.time is not None
    order, inputs = np.argsort(data.evaluated.time, kind="stable"), search.training.inputs
    time, count = data.evaluated.time[order], math.ceil(len(order) / block)
    past = np.searchsorted(np.sort(data.train.time), time)
    periods, length, steps = _Periods(search, block, count), math.ceil(count / ERAS), dict[str, Step]()
    for first in range(0, count, length):
        members, rows = range(first, min(first + length, count)), int(past[first * block])
        size = SearchSize(min(len(members) * block, len(order) - first * block), rows, data.width, depth)
        backend = data.backend(size, device=inputs.budget.device)
        work = replace(
            data.workload(inputs, size, backend, len(members), block, math.ceil(count / length)), block=block
        )
        own = replace(search, training=replace(search.training, backend=backend))
        era = _Era(replace(periods, search=own), first, int(time[first * block]), shared=len(members) > 1)
        steps |= plan_for(work).steps(f"era{first}", era)
        for period in members:
            cost = _completing(work, past[period * block : (period + 1) * block] - rows)
            needs = (neighbours_key(f"era{first}", period - first),)
            steps[f"period-{period}"] = Step(
                partial(era.complete, period), cost, needs, method="earlier rows by halving"
            )
    return steps | _dealing(periods, order, work.found_bytes(1))


def _completing(work: Workload, since: Array) -> Cost:
    """Of a period whose queries have so many earlier rows since their era began."""
    cost, loaded = work.searching(len(since), max(1, int(since[-1]))), min(int(since[-1]), work.block)
    memory = cost.memory + 16 * loaded * work.size.columns + 4 * cost.result
    return replace(cost, memory=memory, operations=work.operations(len(since), max(1, int(since.mean()))))


def _dealing(periods: "_Periods", order: Array, query_bytes: int) -> dict[str, Step]:
    """The steps from periods to blocks. A block that draws on many periods lets their parts wait in the store."""
    steps, block, period_of = dict[str, Step](), periods.block, np.argsort(order) // periods.block
    for at in range(periods.count):
        sources, sizes = np.unique(period_of[at * block : (at + 1) * block], return_counts=True)
        names = tuple(f"part-{block}-{period}-{at}" for period in sources)
        for name, period, size in zip(names, sources.tolist(), sizes.tolist(), strict=True):
            cost = Cost((block + 2 * size) * query_bytes, size * query_bytes)
            steps[name] = Step(partial(periods.part, period, at), cost, (f"period-{period}",), saved=len(names) > 2)
        steps[neighbours_key("all", at)] = Step(_gathered, Cost(4 * block * query_bytes, block * query_bytes), names)
    return steps


@dataclass(frozen=True)
class _Periods:
    search: BlockSearch
    block: int
    count: int

    def examples(self, period: int) -> tuple[Array, Array, Array]:
        """Its examples' positions among all examples and in their matrix, and their rising times."""
        search, inputs = self.search, self.search.training.inputs

        def in_order() -> tuple[Array, Array, Array]:
            asked = np.concatenate([search.asked(at) for at in range(self.count)])
            time = inputs.vector(f"{search.source}_time")[asked]
            order = np.argsort(time, kind="stable")
            return order, asked[order], time[order]

        order, asked, time = inputs.keep("examples in order of time", in_order)
        own = slice(period * self.block, (period + 1) * self.block)
        return order[own], asked[own], time[own]

    def queries(self, period: int) -> Points:
        """In order of time."""
        search, asked = self.search, self.examples(period)[1]
        assert search.metric is not None
        rising = np.sort(asked)
        points = search.training.queries(search.metric, search.source, rising)
        if not search.training.exclusion:  # No row is earlier than itself.
            points = points._replace(group=np.full_like(points.group, -1))
        return points if np.array_equal(asked, rising) else points.take(np.searchsorted(rising, asked))

    def rows(self) -> TimedRows:
        reference = self.search.reference()
        return TimedRows(reference, self.search.training.vector("train_time"), reference.rows)

    def part(self, period: int, at: int, neighbours: Neighbours) -> dict[str, Array]:
        """Those of a period's neighbours that belong to block `at`."""
        example = self.examples(period)[0]
        own = np.flatnonzero(example // self.block == at)
        return neighbours.take(own).packed() | {"example": example[own]}


@dataclass(frozen=True)
class _Era:
    """For a plan, the search of the rows before an era. Its blocks are the era's periods."""

    periods: _Periods
    first: int
    start: int
    """The time of its first query."""
    shared: bool
    """Whether an index is worth keeping."""

    def reference(self, *needed: object) -> Reference:
        reference = self.periods.rows().between(0, self.start).reference
        return replace(reference, key=("era", self.first)) if self.shared else reference

    def queries(self, block: int, *needed: object) -> Points:
        return self.periods.queries(self.first + block)

    def complete(self, period: int, neighbours: Neighbours) -> Neighbours:
        rows, queries, time = self.periods.rows(), self.periods.queries(period), self.periods.examples(period)[2]
        search = EarlierSearch(rows.reference.labels, room=self.periods.block)
        rows = replace(rows, reference=replace(rows.reference, backend=None))  # Each size chooses its own.
        neighbours = rows.between(0, self.start).numbered(neighbours)
        neighbours = search.added(neighbours, rows.between(self.start, time[0]), queries)
        return search.completed(neighbours, rows, queries, time)


def _gathered(*parts: dict[str, Array]) -> Neighbours:
    order = np.argsort(np.concatenate([part["example"] for part in parts]))
    return stacked([Neighbours.unpacked(part) for part in parts]).take(order)
