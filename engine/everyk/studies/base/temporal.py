"""Evaluation by time, in which only strictly earlier rows are an example's neighbours, or shape its distances.

The queries are sorted by time and cut into eras, and those into periods of at most a block's size. An ordinary plan
searches all rows before an era. Each period then adds the rows since the era began, by `search/temporal.py`, and deals
its neighbours out to the blocks, which hold the examples in the order of the input.

If the metric learns from rows, each era has its own, and only the rows' times decide where an era begins.
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from everyk.arrays import Array, pieces
from everyk.errors import EverykError, option
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.splits import Split, SplitSearch, count_earlier
from everyk.execution.steps import Cost, Step
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.search.backends.backend import SearchSize
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours
from everyk.search.temporal import TemporalSearch, TimedIndex, stack_neighbours
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import backend_for, fit_cost, workload

ERAS = 16
"""The most eras that share one metric. Each builds an index of its own."""
GROWTH = 9 / 8
"""A metric is fitted again whenever the earlier rows have grown by this factor. Changing it changes results."""
LEARNS_FROM_EARLIER = {"learns_from": "earlier rows"}
"""The setting that a run by time records. Those of release 1.1.0 lack it, and are other runs."""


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
    data.note(f"Only {earlier} vote.")
    data.resolved = data.resolved | LEARNS_FROM_EARLIER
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
    split, order = search.split, np.argsort(data.evaluated.time, kind="stable")
    time, train_time, n = data.evaluated.time[order], np.sort(data.train.time), len(order)
    earlier_rows, block = np.searchsorted(train_time, time), split.block
    if learns := data.metric_options.learns:
        last_learnt = _last_times_learnt(train_time, earlier_rows)
        search, firsts = replace(search, metric=None), np.unique(last_learnt, return_index=True)[1].tolist()
    else:
        firsts = range(0, n, block * math.ceil(n / block / ERAS))
    steps, periods = dict[str, Step](), list[slice]()
    for first, stop in pairwise([*firsts, n]):
        before_era, blocks = int(earlier_rows[first]), math.ceil((stop - first) / block)
        size = SearchSize(stop - first, before_era, data.width, depth)
        era_search = replace(search, backend=backend_for(data, size, split.inputs.budget.device))
        work = replace(workload(data, era_search, size, len(firsts), blocks), block=min(block, stop - first))
        era, needs = _Era(era_search, first, stop, int(time[first])), (f"metric-era{first}",) * learns
        if learns:
            fit = partial(_fit_earlier, split, data.metric_options, int(last_learnt[first]), int(time[stop - 1]))
            steps[needs[0]] = Step(fit, fit_cost(data))
        steps |= plan_for(work).steps(f"era{first}", era, needs)
        for number, period in enumerate(map(era.period, range(blocks))):
            steps[f"period-{period.start}"] = era.complete_step(number, work, earlier_rows[period] - before_era, needs)
            periods.append(period)
    return steps | _deal_steps(split, periods, order, work.neighbour_bytes(1))


def _last_times_learnt(train_time: Array, earlier_rows: Array) -> Array:
    """Return, for queries with so many earlier rows, the last of the rising `train_time` that their metric learns from.

    A query that is later than all training rows learns from all, as any new row does.
    """
    counts = [1]
    while counts[-1] < len(train_time):
        counts.append(min(math.ceil(counts[-1] * GROWTH), len(train_time)))
    return np.asarray(train_time[np.array(counts)[np.searchsorted(counts, earlier_rows, "right") - 1] - 1])


def _fit_earlier(split: Split, options: MetricOptions, last_learnt: int, last_query: int) -> FittedMetric:
    """Fit a metric to the rows up to the time `last_learnt`, for a search of those before the time `last_query`."""
    time = split.vector("train_time")
    # Scaling by a few rows can make a zero vector of a sound row.
    metric = replace(split, training=np.flatnonzero(time <= last_learnt)).fit(replace(options, keeps_empty=True))
    return metric.covering(partial(pieces, split.inputs.matrix("train"), np.flatnonzero(time < last_query)))


def _examples_of(split: Split, period: slice) -> tuple[Array, Array, Array]:
    """Return a period's positions among the examples and in their matrix, and their rising times."""

    def sort_by_time() -> tuple[Array, Array, Array]:
        queries = replace(split, block=sys.maxsize).queries_in(0)
        time = split.of_queries("time", queries)
        order = np.argsort(time, kind="stable")
        return order, queries[order], time[order]

    order, queries, time = split.inputs.keep("examples in order of time", sort_by_time)
    return order[period], queries[period], time[period]


@dataclass(frozen=True)
class _Era:
    """The search of the rows before an era, in the form that a plan takes. Its blocks are the era's periods.

    `needed` holds the era's metric, if it has its own.
    """

    search: SplitSearch
    first: int
    stop: int
    """The era holds the examples from `first` to just before this, in order of time."""
    start: int
    """The time of its first query."""

    def period(self, block: int) -> slice:
        length = self.search.split.block
        return slice(self.first + block * length, min(self.first + (block + 1) * length, self.stop))

    def index(self, *needed: FittedMetric) -> Index:
        index = self._training_rows(*needed).between(0, self.start).index
        return replace(index, key=("era", self.first)) if self.period(0).stop < self.stop else index

    def queries(self, block: int, *needed: FittedMetric) -> Points:
        """Read a period's queries, in order of time."""
        split = replace(self.search.split, leaves_self_out=False)  # No row is earlier than itself.
        queries = _examples_of(split, self.period(block))[1]
        rising = np.sort(queries)
        points = split.points(self.search.metric or needed[0], rising)
        return points if np.array_equal(queries, rising) else points.take(np.searchsorted(rising, queries))

    def complete(self, block: int, before_era: Neighbours, *needed: FittedMetric) -> Neighbours:
        """Add the rows since the era began to a period's neighbours."""
        split, rows, queries = self.search.split, self._training_rows(*needed), self.queries(block, *needed)
        search, time = TemporalSearch(rows.index.labels, split.block), _examples_of(split, self.period(block))[2]
        rows = replace(rows, index=replace(rows.index, backend=None))  # Each size of search chooses its own.
        nearest = rows.between(0, self.start).renumber(before_era)
        nearest = search.add(nearest, rows.between(self.start, time[0]), queries)
        return search.complete(nearest, rows, queries, time)

    def complete_step(self, block: int, work: Workload, within_era: Array, needs: tuple[str, ...]) -> Step:
        """`within_era` counts the rows between the start of the era and each of the period's queries."""
        queries, most = len(within_era), int(within_era[-1])
        cost = work.search_cost(queries, max(1, most))
        memory = cost.memory + 16 * min(most, self.search.split.block) * work.size.columns + 4 * cost.result
        cost = replace(cost, memory=memory, operations=work.operations(queries, max(1, int(within_era.mean()))))
        needs = (neighbours_key(f"era{self.first}", block), *needs)
        return Step(partial(self.complete, block), cost, needs, method="earlier rows by halving")

    def _training_rows(self, *needed: FittedMetric) -> TimedIndex:
        index = self.search.index(*needed)
        return TimedIndex(index, self.search.split.vector("train_time"), index.rows)


def _deal_steps(split: Split, periods: list[slice], order: Array, query_bytes: int) -> dict[str, Step]:
    """Return the steps from periods to blocks. The parts of a block that draws on many rows wait in the store."""
    steps, length = dict[str, Step](), split.block
    lengths = np.array([period.stop - period.start for period in periods])
    period_of = np.arange(len(periods)).repeat(lengths)[np.argsort(order)]
    for block in range(math.ceil(len(order) / length)):
        numbers, sizes = np.unique(period_of[block * length : (block + 1) * length], return_counts=True)
        parts, waits = [], bool(lengths[numbers].sum() > 2 * length)
        for number, size in zip(numbers.tolist(), sizes.tolist(), strict=True):
            period, cost = periods[number], Cost((int(lengths[number]) + 2 * size) * query_bytes, size * query_bytes)
            parts.append(f"part-{length}-{period.start}-{block}")
            steps[parts[-1]] = Step(
                partial(_deal, split, period, block), cost, (f"period-{period.start}",), checkpoint=waits
            )
        cost = Cost(4 * length * query_bytes, length * query_bytes)
        steps[neighbours_key("all", block)] = Step(_join_parts, cost, tuple(parts))
    return steps


def _deal(split: Split, period: slice, block: int, neighbours: Neighbours) -> dict[str, Array]:
    """Return the part of a period's neighbours that belongs to one block."""
    example = _examples_of(split, period)[0]
    part = np.flatnonzero(example // split.block == block)
    return neighbours.take(part).packed() | {"example": example[part]}


def _join_parts(*parts: dict[str, Array]) -> Neighbours:
    order = np.argsort(np.concatenate([part["example"] for part in parts]))
    return stack_neighbours([Neighbours.unpacked(part) for part in parts]).take(order)
