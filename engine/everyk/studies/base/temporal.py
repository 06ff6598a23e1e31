"""Evaluation by time, in which only strictly earlier rows are an example's neighbours.

The queries are sorted by time and cut into periods of a block's size. Consecutive periods form an era, and an ordinary
plan searches all rows before the era. Each period then adds the rows since the era began, by `search/temporal.py`, and
deals its neighbours out to the blocks, which hold the examples in the order of the input.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.splits import SplitSearch, count_earlier
from everyk.execution.steps import Cost, Step
from everyk.metrics.distances import Points
from everyk.search.backends.backend import SearchSize
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours
from everyk.search.temporal import TemporalSearch, TimedIndex, stack_neighbours
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import backend_for, workload

ERAS = 16
"""The most eras, each of which builds an index of its own."""


def drop_earliest(data: StudyData, wanted: tuple[int, ...] | None, default: range) -> tuple[int, ...]:
    """Leave out the examples that have fewer earlier rows than the largest k, and return the values of k.

    Every k is thus judged on the same examples. The default values end early enough to keep three in four of the
    examples that have any earlier row.
    """
    voters, name = count_earlier(data.train, data.evaluated), data.train.name
    earlier = f"earlier rows{' of other groups' * data.grouped}"
    if not voters.any():
        raise EverykError(f"No example of {name} has {earlier} to vote for it. Is {option('time')} the right column?")
    if wanted and wanted[-1] > voters.max():
        raise EverykError(
            f"k={wanted[-1]} is too large: no example of {name} has more than {voters.max()} {earlier}. "
            "Ask for a smaller k."
        )
    k = wanted or tuple(k for k in default if k <= np.quantile(voters[voters > 0], 0.25, method="lower"))
    if not wanted and k[-1] < default[-1]:
        data.note(f"Many examples have few {earlier}, so k goes no higher than {k[-1]}.")
    data.note(f"Only {earlier} vote." + " Scaling and imputation learn from all rows." * data.metric_options.learns)
    if dropped := np.count_nonzero(voters < k[-1]):
        data.note(
            f"Left out {dropped:,} of the {len(voters):,} examples, with too little past: k={k[-1]} needs "
            f"that many {earlier}."
        )
        data.evaluate_only(np.flatnonzero(voters >= k[-1]))
    return k


def temporal_steps(data: StudyData, search: SplitSearch, depth: int) -> dict[str, Step]:
    """Return steps that give each block's neighbours, under the same names as the steps of a plan called `all`."""
    assert data.train.time is not None
    assert data.evaluated.time is not None
    order, block = np.argsort(data.evaluated.time, kind="stable"), search.split.block
    time, count = data.evaluated.time[order], math.ceil(len(order) / block)
    earlier_rows = np.searchsorted(np.sort(data.train.time), time)
    era_length, steps = math.ceil(count / ERAS), dict[str, Step]()
    for first in range(0, count, era_length):
        periods, before_era = range(first, min(first + era_length, count)), int(earlier_rows[first * block])
        size = SearchSize(min(len(periods) * block, len(order) - first * block), before_era, data.width, depth)
        era_search = replace(search, backend=backend_for(data, size, search.split.inputs.budget.device))
        work = replace(workload(data, era_search, size, math.ceil(count / era_length), len(periods)), block=block)
        era = _Era(_Periods(era_search, count), first, int(time[first * block]), shared=len(periods) > 1)
        steps |= plan_for(work).steps(f"era{first}", era)
        for period in periods:
            within_era = earlier_rows[period * block : (period + 1) * block] - before_era
            steps[f"period-{period}"] = era.complete_step(period, work, within_era)
    return steps | _Periods(search, count).deal_steps(order, work.neighbour_bytes(1))


@dataclass(frozen=True)
class _Periods:
    """The examples in order of time, cut into `count` periods."""

    search: SplitSearch
    count: int

    @property
    def length(self) -> int:
        return self.search.split.block

    def examples(self, period: int) -> tuple[Array, Array, Array]:
        """Return a period's positions among the examples and in their matrix, and their rising times."""
        split = self.search.split

        def sort_by_time() -> tuple[Array, Array, Array]:
            queries = np.concatenate([split.queries_in(block) for block in range(self.count)])
            time = split.of_queries("time", queries)
            order = np.argsort(time, kind="stable")
            return order, queries[order], time[order]

        order, queries, time = split.inputs.keep("examples in order of time", sort_by_time)
        span = slice(period * self.length, (period + 1) * self.length)
        return order[span], queries[span], time[span]

    def points(self, period: int) -> Points:
        """Read a period's queries, in order of time."""
        assert self.search.metric is not None
        queries = self.examples(period)[1]
        rising = np.sort(queries)
        split = replace(self.search.split, leaves_self_out=False)  # No row is earlier than itself.
        points = split.points(self.search.metric, rising)
        return points if np.array_equal(queries, rising) else points.take(np.searchsorted(rising, queries))

    def training_rows(self) -> TimedIndex:
        index = self.search.index()
        return TimedIndex(index, self.search.split.vector("train_time"), index.rows)

    def deal(self, period: int, block: int, neighbours: Neighbours) -> dict[str, Array]:
        """Return the part of a period's neighbours that belongs to one block."""
        example = self.examples(period)[0]
        part = np.flatnonzero(example // self.length == block)
        return neighbours.take(part).packed() | {"example": example[part]}

    def deal_steps(self, order: Array, query_bytes: int) -> dict[str, Step]:
        """Return the steps from periods to blocks. If a block draws on many periods, its parts wait in the store."""
        steps, length, period_of = dict[str, Step](), self.length, np.argsort(order) // self.length
        for block in range(self.count):
            periods, sizes = np.unique(period_of[block * length : (block + 1) * length], return_counts=True)
            parts = tuple(f"part-{length}-{period}-{block}" for period in periods)
            for name, period, size in zip(parts, periods.tolist(), sizes.tolist(), strict=True):
                cost = Cost((length + 2 * size) * query_bytes, size * query_bytes)
                steps[name] = Step(
                    partial(self.deal, period, block), cost, (f"period-{period}",), checkpoint=len(parts) > 2
                )
            steps[neighbours_key("all", block)] = Step(
                _join_parts, Cost(4 * length * query_bytes, length * query_bytes), parts
            )
        return steps


def _join_parts(*parts: dict[str, Array]) -> Neighbours:
    order = np.argsort(np.concatenate([part["example"] for part in parts]))
    return stack_neighbours([Neighbours.unpacked(part) for part in parts]).take(order)


@dataclass(frozen=True)
class _Era:
    """The search of the rows before an era, in the form that a plan takes. Its blocks are the era's periods."""

    periods: _Periods
    first: int
    """The number of its first period."""
    start: int
    """The time of its first query."""
    shared: bool
    """Whether it has several periods, so that its index is worth keeping."""

    def index(self, *needed: object) -> Index:
        index = self.periods.training_rows().between(0, self.start).index
        return replace(index, key=("era", self.first)) if self.shared else index

    def queries(self, block: int, *needed: object) -> Points:
        return self.periods.points(self.first + block)

    def complete(self, period: int, before_era: Neighbours) -> Neighbours:
        """Add the rows since the era began to a period's neighbours."""
        rows, queries, time = (
            self.periods.training_rows(),
            self.periods.points(period),
            self.periods.examples(period)[2],
        )
        search = TemporalSearch(rows.index.labels, most_loaded=self.periods.length)
        rows = replace(rows, index=replace(rows.index, backend=None))  # Each size of search chooses its own.
        nearest = rows.between(0, self.start).renumber(before_era)
        nearest = search.add(nearest, rows.between(self.start, time[0]), queries)
        return search.complete(nearest, rows, queries, time)

    def complete_step(self, period: int, work: Workload, within_era: Array) -> Step:
        """`within_era` counts the rows between the start of the era and each of the period's queries."""
        queries, most = len(within_era), int(within_era[-1])
        cost = work.search_cost(queries, max(1, most))
        memory = cost.memory + 16 * min(most, work.block) * work.size.columns + 4 * cost.result
        cost = replace(cost, memory=memory, operations=work.operations(queries, max(1, int(within_era.mean()))))
        needs = (neighbours_key(f"era{self.first}", period - self.first),)
        return Step(partial(self.complete, period), cost, needs, method="earlier rows by halving")
