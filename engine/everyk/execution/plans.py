"""Plans, which cut one search into steps. Every plan gives the same neighbours; they differ in time and memory.

A study describes its search as a `Workload`, takes `plan_for(workload).steps(...)`, and finds each block's neighbours
under `neighbours_key`. Each function that a task runs stands just below the code that declares its `Cost`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.sparse import vstack

from everyk.arrays import PIECE, Array
from everyk.execution.steps import Cost, Step, barrier
from everyk.metrics.distances import Points
from everyk.search.backends.backend import MIN_ROWS_TO_SAMPLE, Backend, Exhaustive, SearchSize
from everyk.search.budget import MINUTE, Budget
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours
from everyk.search.searcher import Searcher, batch_bytes, search_both, search_itself
from everyk.search.shortlist import Shortlist

MAX_SYMMETRIC_BLOCKS = 128
"""The pairs of more blocks would crowd the graph."""
MAX_PAIRED_SHARDS = 400
"""So would the pairs of more shards: these make 100,000 tasks. Beyond that, tasks grow longer than a minute."""
MIN_SHARD_ROWS = 2048
MIN_SHARD_OPERATIONS = 5e8
"""A smaller shard, or less work, is not worth a task."""
ROUND_GROWTH = 8
"""The shards searched so far grow by this factor with each round."""
MERGED_AT_ONCE = 8


class Search(Protocol):
    """How a task finds a search's rows. It is small and picklable. `needed` are the results of the plan's `needs`."""

    def index(self, *needed: Any) -> Index: ...

    def queries(self, block: int, *needed: Any) -> Points: ...


@dataclass(frozen=True)
class Workload:
    """The sizes of a search, and the back end and budget that it runs on."""

    size: SearchSize
    blocks: int
    block: int
    """The number of queries in a block."""
    backend: type[Backend]
    row_bytes: int
    """The bytes that an index takes for each reference row."""
    budget: Budget
    searches: int = 1
    """How many such searches the study runs side by side, each with reference rows of its own."""
    duplicates: bool = False
    """Whether the reference rows have many duplicates, which an index collapses."""
    tie_bytes: int = 0
    """The bytes that one query's ties take, if they are more than a few."""

    def operations(self, queries: int, rows: int) -> float:
        return self.backend.operations(replace(self.size, queries=queries, rows=rows))

    def building_operations(self, rows: int) -> float:
        return self.backend.building_operations(rows, self.size.columns)

    @property
    def capacity(self) -> int:
        """The length of a query's shortlist."""
        return self.backend.capacity(self.size.depth, self.size.columns)

    @property
    def fits(self) -> bool:
        """Whether a process can cache an index of all the rows."""
        return self.slab(self.size.rows) == self.size.rows

    def slab(self, rows: int) -> int:
        """Return how many of `rows` reference rows a task can index at a time."""
        return self.budget.slab_rows(rows, self.row_bytes, shared=self.searches == 1 and rows == self.size.rows)

    def neighbour_bytes(self, queries: int) -> int:
        """Return the bytes that the neighbours and ties of so many queries take."""
        return queries * (12 * self.size.depth + 48 + self.tie_bytes)

    def search_cost(self, queries: int, rows: int, kept: Any = None) -> Cost:
        """Return the cost of searching `rows` rows: in an index cached under the key `kept`, or in the task's own."""
        columns, indexed = self.size.columns, rows if kept else self.slab(rows)
        index = indexed * self.row_bytes
        finding_duplicates = self.duplicates * indexed * (4 * columns + 64)
        reading = 3 * min(PIECE, 8 * indexed * columns)
        building = max(self.backend.building_bytes(indexed, columns), finding_duplicates, reading)
        neighbours = self.neighbour_bytes(queries) * (4 if self.duplicates or indexed < rows else 1)
        searching = neighbours + batch_bytes(queries, self.capacity, columns)
        return Cost(
            memory=(0 if kept else index) + queries * (8 * columns + 32) + max(building, searching),
            result=self.neighbour_bytes(queries),
            cached=((kept, index),) if kept else (),
            operations=self.operations(queries, rows),
        )


def plan_for(work: Workload) -> "Plan":
    """Return the first of `PLANS` that suits the workload."""
    plans = (plan_type(work) for plan_type in PLANS)
    return next(plan for plan in plans if plan.suits())


def neighbours_key(name: str, block: int) -> str:
    """Return the key of the step that returns one block's `Neighbours` in the search called `name`."""
    return f"search-{name}-{block}"


@dataclass(frozen=True)
class Plan(ABC):
    """One way to cut a search into steps."""

    name: ClassVar[str]
    """What a dry run calls it."""

    work: Workload

    @property
    def method(self) -> str:
        return f"{self.work.backend.name}, {self.name}"

    @abstractmethod
    def suits(self) -> bool:
        """Return whether this plan is the one to use, unless a plan listed before it is."""

    @abstractmethod
    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]: ...

    def steps(
        self, name: str, search: Search, needs: tuple[str, ...] = (), index: str = "", after: tuple[str, ...] = ()
    ) -> dict[str, Step]:
        """Return the steps of the search called `name`. The results of the steps in `needs` are passed to `search`.

        Searches of the same reference rows give the same `index`, so that a dry run counts it once. No step begins
        before those in `after` are done: a study lists there the steps for which neighbours would wait in memory.
        """
        steps = self._steps(name, search, needs, index or name)
        if after:
            steps = {key: replace(step, after=step.after + after) for key, step in steps.items()}
        first = neighbours_key(name, 0)
        return steps | {first: replace(steps[first], method=self.method)}


class Direct(Plan):
    """One task for each block of queries, which searches all the reference rows."""

    name = "direct"

    def suits(self) -> bool:
        return True

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work = self.work
        cost = work.search_cost(work.block, work.size.rows, kept=index if work.fits else None)
        return {
            neighbours_key(name, block): Step(partial(_search_block, search, block, work.size.depth), cost, needs)
            for block in range(work.blocks)
        }


def _search_block(search: Search, block: int, depth: int, *needed: Any) -> Neighbours:
    index, queries = search.index(*needed), search.queries(block, *needed)
    return index.search(queries, depth) if len(queries.values) else Neighbours.none(0, depth, index.labels.size)


class Symmetric(Plan):
    """Leave-one-out in half the arithmetic, since the distances from block a to block b are those from b to a.

    Each block first estimates a distance limit for each of its queries. A task for each pair of blocks then shortlists
    the rows within those limits, and each block ranks its shortlists once. Every process caches all the rows.
    """

    name = "symmetric"

    def suits(self) -> bool:
        work = self.work
        # A process holds the index, each row packed as a query, and the shortlists that wait to be ranked.
        held = work.size.rows * (work.row_bytes + work.backend.row_bytes(work.size.columns) + 16 * work.capacity)
        fits = held <= work.budget.cache_bytes and 24 * work.block * work.capacity <= work.budget.memory // 2
        short_tasks = work.blocks <= MAX_SYMMETRIC_BLOCKS and work.operations(work.block, work.block) <= MINUTE
        return _symmetry_pays(work) and short_tasks and fits

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, blocks = self.work, range(self.work.blocks)
        packed_bytes = work.block * work.backend.row_bytes(work.size.columns)
        tasks = _SymmetricTasks(search, work.size.rows, work.block, work.size.depth, packed_bytes)
        searching = work.search_cost(work.block, work.size.rows, index)
        cached = (*searching.cached, ((index, "blocks"), packed_bytes * work.blocks))

        def pair_key(a: int, b: int) -> str:
            # A saved shortlist means nothing to another back end, which a resumed run may have chosen.
            return f"pair-{name}-{work.backend.__name__}-{min(a, b)}-{max(a, b)}"

        cost = tasks.limits_cost(searching, cached)
        steps = {f"limits-{name}-{a}": Step(partial(tasks.limits, a), cost, needs) for a in blocks}
        for b in blocks:
            for a in range(b + 1):
                cost, limits = tasks.shortlist_cost(work, a, b, cached), (f"limits-{name}-{a}", f"limits-{name}-{b}")
                steps[pair_key(a, b)] = Step(partial(tasks.shortlist, a, b), cost, (*limits, *needs), checkpoint=True)
        cost = tasks.rank_cost(work, searching)
        for a in blocks:
            pairs = tuple(pair_key(a, b) for b in blocks)
            steps[neighbours_key(name, a)] = Step(partial(tasks.rank, a, work.blocks), cost, (*pairs, *needs))
        return steps


def _symmetry_pays(work: Workload) -> bool:
    large = work.size.rows >= 4 * MIN_ROWS_TO_SAMPLE
    return work.size.symmetric and large and not work.duplicates and issubclass(work.backend, Exhaustive)


@dataclass(frozen=True)
class _SymmetricTasks:
    """The three kinds of task in the symmetric plan, each with its cost. `a` and `b` are the numbers of blocks."""

    search: Search
    rows: int
    block: int
    depth: int
    packed_bytes: int
    """The size of one block, packed for the back end."""

    def limits_cost(self, searching: Cost, cached: tuple[Any, ...]) -> Cost:
        return Cost(searching.memory, 4 * self.block, cached)

    def limits(self, a: int, *needed: Any) -> Array:
        return self._backend(needed).limits(self._packed_block(a, needed), self.depth)

    def shortlist_cost(self, work: Workload, a: int, b: int, cached: tuple[Any, ...]) -> Cost:
        sides, shortlists = 1 if a == b else 2, 8 * self.block * work.capacity
        result = sides * (shortlists // work.blocks + 8 * self.block)
        return Cost(sides * shortlists + result, result, cached, sides / 2 * work.operations(self.block, self.block))

    def shortlist(self, a: int, b: int, a_limits: Array, b_limits: Array, *needed: Any) -> dict[str, Array]:
        """Return each block's shortlists among the other's rows. An array's name ends in its block's number."""
        backend, first_rows = self._backend(needed), (a * self.block, b * self.block)
        blocks = self._packed_block(a, needed), self._packed_block(b, needed)
        shortlists = backend.shortlist_both(*blocks, first_rows, (a_limits, b_limits), self.depth)
        sides = dict(zip((a, b), shortlists, strict=True))
        return {f"{name}{side}": array for side in sides for name, array in sides[side].packed().items()}

    def rank_cost(self, work: Workload, searching: Cost) -> Cost:
        return replace(searching, memory=searching.memory + 4 * 8 * self.block * work.capacity, operations=0)

    def rank(self, a: int, blocks: int, *results: Any) -> Neighbours:
        """Return a block's exact neighbours, given its shortlists from each pair, and then the plan's `needs`."""
        parts = [{name: pair[f"{name}{a}"] for name in Shortlist._fields} for pair in results[:blocks]]
        searcher = self._searcher(results[blocks:])
        shortlists = Shortlist.joined(parts, 2 * searcher.backend.capacity(self.depth, searcher.metric.n_columns))
        return searcher.search(searcher.points.take(self._rows(a)), self.depth, ready=shortlists)

    def _rows(self, a: int) -> slice:
        return slice(a * self.block, (a + 1) * self.block)

    def _searcher(self, needed: tuple[Any, ...]) -> Searcher:
        searcher = self.search.index(*needed).searcher(self.rows, self.depth)
        assert isinstance(searcher, Searcher)
        return searcher

    def _backend(self, needed: tuple[Any, ...]) -> Exhaustive:
        backend = self._searcher(needed).backend
        assert isinstance(backend, Exhaustive)
        return backend

    def _packed_block(self, a: int, needed: tuple[Any, ...]) -> Any:
        index, searcher = self.search.index(*needed), self._searcher(needed)
        pack = partial(searcher.backend.prepare, searcher.points.take(self._rows(a)))
        return index.cache.keep(("block", index.key, a), pack, self.packed_bytes)


class Sharded(Plan):
    """One task for each block of queries and each shard of the reference rows, and further tasks that merge them.

    It suits too few blocks to keep the workers busy, tasks of over a minute, and indexes that are costly to build.
    Shards are searched in rounds that grow eightfold. A round is told each query's radius so far, and returns only the
    rows within it, so the partial results of a thousand shards take about as much room as those of twenty-five.
    """

    name = "sharded"

    def suits(self) -> bool:
        return self._shard_count > 1

    @property
    def _shards_at_once(self) -> int:
        """The shards that each block must search at once to keep all threads busy."""
        return math.ceil(self.work.budget.threads / (self.work.blocks * self.work.searches))

    @property
    def _shard_by_shard(self) -> bool:
        """Whether all blocks search a shard before any begins the next, so that each process indexes it only once."""
        work, rows = self.work, self.work.size.rows
        costly_index = work.building_operations(rows) > work.operations(work.block, rows) / 2
        return costly_index and not work.fits and work.searches == 1 and work.blocks >= 2 * work.budget.threads

    @property
    def _shard_count(self) -> int:
        work, rows = self.work, self.work.size.rows
        building = work.building_operations(rows)
        operations = work.operations(work.block, rows) + (0 if work.fits and work.blocks > 1 else building)
        for_time = round(max(operations, building) / MINUTE)
        for_threads = min(self._shards_at_once, rows // MIN_SHARD_ROWS, int(operations / MIN_SHARD_OPERATIONS))
        for_memory = math.ceil(rows * work.row_bytes / work.budget.cache_bytes) if self._shard_by_shard else 1
        return min(rows, max(for_time, for_threads, for_memory))

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, count, shard_by_shard = self.work, self._shard_count, self._shard_by_shard
        cached = shard_by_shard or (work.fits and work.blocks > 1)
        steps: dict[str, Step] = {}
        merges = [_MergeTree(work, steps, f"{name}-{block}", search, needs, work.block) for block in range(work.blocks)]
        after: tuple[str, ...] = ()
        for shards in _rounds(count, self._shards_at_once, ROUND_GROWTH):
            radii = [(merge.radius_key(),) if shards.start else () for merge in merges]
            for shard in shards:
                cost = _shard_cost(work, count, shards.start, (index, shard) if cached else None)
                # A key says which rows it covers, since a resumed run may cut them otherwise.
                keys = [f"shard-{name}-{block}-{shard}-of-{count}" for block in range(work.blocks)]
                for block, merge in enumerate(merges):
                    task = partial(_search_shard, search, block, work.size.depth, shard, count, cached, len(needs))
                    steps[keys[block]] = Step(task, cost, (*needs, *radii[block]), checkpoint=True, after=after)
                    merge.parts.append(_PartialResult(keys[block], ""))
                if shard_by_shard:
                    after = (f"turn-{name}-{shard}",)
                    steps[after[0]] = barrier(keys)
        for block, merge in enumerate(merges):
            steps[neighbours_key(name, block)] = merge.final_step(slice(None))
        return steps


def _shard_cost(work: Workload, count: int, searched_before: int, index_key: Any) -> Cost:
    """Return the cost of searching one of `count` shards. The more were searched before, the fewer rows it returns."""
    cost = work.search_cost(work.block, math.ceil(work.size.rows / count), index_key)
    return replace(cost, memory=cost.memory + cost.result, result=cost.result // max(1, searched_before))


def _search_shard(
    search: Search, block: int, depth: int, number: int, count: int, cached: bool, n_needs: int, *results: Any
) -> dict[str, Array]:
    """Return a block's packed neighbours in one shard. `results` are the plan's `needs`, and then any radius."""
    needed, radius = results[:n_needs], results[n_needs:]
    index, queries = search.index(*needed), search.queries(block, *needed)
    # The task works out the shard's edges, since a plan knows only roughly how many rows a fold has.
    start, stop = (edge * len(index.rows) // count for edge in (number, number + 1))
    shard = index.shard(start, stop, cached)
    if start == stop or not len(queries.values):
        return Neighbours.none(0, depth, shard.labels.size).packed()
    searcher = shard.searcher(len(queries.values), depth) if cached else shard
    return searcher.search(queries, depth, *radius).shifted(start).packed()


class ShardedSymmetric(Plan):
    """Leave-one-out on more rows than a process can cache: one task for each pair of shards, which serves both.

    A task holds one slab of each shard at a time. A shard is a single slab, unless that would make too many tasks.
    """

    name = "sharded and symmetric"

    def suits(self) -> bool:
        return _symmetry_pays(self.work) and MIN_SHARD_ROWS <= self._slab_rows <= self.work.size.rows / 2

    @property
    def _slab_rows(self) -> int:
        work = self.work
        for_memory = work.budget.memory * 3 // 4 // (2 * _shard_pair_row_bytes(work))
        for_time = math.sqrt(1.5 * MINUTE / work.operations(1, 1))
        for_threads = max(work.block, work.size.rows / (2 * work.budget.threads) ** 0.5 / 2)
        return int(min(for_memory, for_time, for_threads) / work.block) * work.block

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, slab = self.work, self._slab_rows
        mergeable = work.budget.memory // ((MERGED_AT_ONCE + 4) * work.neighbour_bytes(slab))
        size = slab * max(1, min(mergeable, math.ceil(work.size.rows / slab / MAX_PAIRED_SHARDS)))
        count, blocks_in_shard = math.ceil(work.size.rows / size), size // work.block
        steps: dict[str, Step] = {}
        merges = [_MergeTree(work, steps, f"{name}-{size}-{a}", search, needs, size) for a in range(count)]
        # The shards stand in a circle, and shard a is paired with the one `offset` places further on.
        for offsets in _rounds(count // 2 + 1, 1, ROUND_GROWTH // 2):
            radii = [merge.radius_key() for merge in merges] if offsets.start else []
            for offset in offsets:
                cost = _shard_pair_cost(work, size, slab, 2 if offset else 1, 2 * offsets.start - 1)
                for a in range(count // 2 if 2 * offset == count else count):  # Opposite shards are paired only once.
                    b = (a + offset) % count
                    key, pair_radii = f"pair-{name}-{size}-{a}-{b}", (radii[a], radii[b]) if offset else ()
                    task = partial(_search_shard_pair, search, work.size.depth, size, slab, a, b, len(needs))
                    steps[key] = Step(task, cost, (*needs, *pair_radii), checkpoint=True)
                    for side in {a, b}:
                        merges[side].parts.append(_PartialResult(key, f"{side}-"))
        for block in range(work.blocks):
            merge, first = merges[block // blocks_in_shard], block % blocks_in_shard * work.block
            merge.reduce_to(1)
            steps[neighbours_key(name, block)] = merge.final_step(slice(first, first + work.block))
        return steps


def _shard_pair_row_bytes(work: Workload) -> int:
    """Return the bytes of one row in a pair of slabs: its index, its shortlist, and two copies of its neighbours."""
    return work.row_bytes + 8 * work.capacity + 2 * work.neighbour_bytes(1)


def _shard_pair_cost(work: Workload, size: int, slab: int, sides: int, searched_before: int) -> Cost:
    memory = 2 * slab * _shard_pair_row_bytes(work) + batch_bytes(slab, work.capacity, work.size.columns)
    result = sides * (work.neighbour_bytes(size) // max(1, searched_before))
    operations = sides / 2 * work.operations(size, size)
    return Cost(memory + 2 * work.neighbour_bytes(size - slab), result, operations=operations)


def _search_shard_pair(
    search: Search, depth: int, size: int, slab: int, a: int, b: int, n_needs: int, *results: Any
) -> dict[str, Array]:
    """Return each shard's packed neighbours in the other. `results` are the plan's `needs`, and then any radii."""
    index, radii = search.index(*results[:n_needs]), zip((a, b), results[n_needs:], strict=False)
    slabs = {shard: range(shard * size, min((shard + 1) * size, len(index.rows)), slab) for shard in (a, b)}
    # A slab goes by its first row.
    within = {start: radius[start % size :][:slab] for shard, radius in radii for start in slabs[shard]}
    nearest: dict[int, Neighbours] = {}

    def searcher(start: int) -> Searcher:
        built = index.shard(start, start + slab, False).searcher(slab, depth)
        assert isinstance(built, Searcher)
        return built

    def add(start: int, found: Neighbours) -> None:
        nearest[start] = nearest[start].merged(found, index.labels) if start in nearest else found
        within[start] = np.minimum(within.get(start, np.inf), nearest[start].radius)

    def search_slab(one: int, ours: Searcher) -> None:
        if a == b:
            add(one, search_itself(ours, depth).shifted(one))
        for other in slabs[b] if a != b else range(a * size, one, slab):
            for_one, for_other = search_both(ours, searcher(other), depth, within[one], within[other])
            add(one, for_one.shifted(other))
            add(other, for_other.shifted(one))

    for start in slabs[a]:
        search_slab(start, searcher(start))
    packed = (_stacked([nearest.pop(start) for start in slabs[shard]]).packed(f"{shard}-") for shard in slabs)
    return {name: array for arrays in packed for name, array in arrays.items()}


def _stacked(parts: list[Neighbours]) -> Neighbours:
    """Return the neighbours of all the parts' queries, in order."""
    row, distance, ties, exact = zip(*((part.row, part.distance, part.ties, part.exact) for part in parts), strict=True)
    return Neighbours(np.concatenate(row), np.concatenate(distance), vstack(ties, format="csr"), all(exact))


def _rounds(count: int, first: int, growth: int) -> Iterator[range]:
    """Cut `range(count)` into rounds that end at `first`, `first * growth`, and so on."""
    start, stop = 0, first
    while start < count:
        yield range(start, min(stop, count))
        start, stop = stop, stop * growth


class _PartialResult(NamedTuple):
    """Where to find some queries' packed neighbours among a part of the reference rows."""

    step: str
    prefix: str
    """The start of their arrays' names in that step's result."""
    span: tuple[str, ...] = ()
    """If the step is a merge, the keys of the first and the last search that it covers."""


@dataclass
class _MergeTree:
    """Collects the partial results of one set of queries, and adds the steps that merge them to `steps`."""

    work: Workload
    steps: dict[str, Step]
    name: str
    search: Search
    needs: tuple[str, ...]
    queries: int
    parts: list[_PartialResult] = field(default_factory=list)

    def final_step(self, queries: slice) -> Step:
        """Return the step that gives the neighbours of a slice of the queries among all the parts."""
        self.reduce_to(MERGED_AT_ONCE)
        return self._merge_step(self.parts, queries)

    def reduce_to(self, count: int) -> None:
        """Merge the parts down to `count`, as a tree, so that a late round's many short lists meet each other first."""
        while len(parts := self.parts) > count:
            self.parts = [self._merged(parts[at : at + MERGED_AT_ONCE]) for at in range(0, len(parts), MERGED_AT_ONCE)]

    def _merged(self, parts: list[_PartialResult]) -> _PartialResult:
        if len(parts) == 1:
            return parts[0]
        searches = [key for part in parts for key in part.span or (part.step,)]
        # The key says which rows it covers, since a resumed run may group them otherwise.
        key = f"merge-{self.name}-from-{searches[0]}-to-{searches[-1]}"
        self.steps[key] = self._merge_step(parts, None)
        return _PartialResult(key, "", (searches[0], searches[-1]))

    def _merge_step(self, parts: list[_PartialResult], queries: slice | None) -> Step:
        keys, full_bytes = tuple(part.step for part in parts), self.work.neighbour_bytes(self.queries)
        given_bytes = sum(self.steps[key].cost.result for key in keys)
        cost = Cost(4 * full_bytes + given_bytes, min(full_bytes, given_bytes) if queries is None else full_bytes)
        task = partial(self._merge, self.search, tuple(part.prefix for part in parts), queries)
        return Step(task, cost, (*keys, *self.needs), checkpoint=queries is None)

    @staticmethod
    def _merge(
        search: Search, prefixes: tuple[str, ...], queries: slice | None, *results: Any
    ) -> Neighbours | dict[str, Array]:
        """Return the merged neighbours of a slice of the queries; or those of all, packed for a later merge."""
        labels = search.index(*results[len(prefixes) :]).labels
        merged = Neighbours.unpacked(results[0], prefixes[0])
        for part, prefix in zip(results[1:], prefixes[1:], strict=False):
            merged = merged.merged(Neighbours.unpacked(part, prefix), labels)
        return merged.packed() if queries is None else merged.take(queries)

    def radius_key(self) -> str:
        """Add a step that returns each query's radius among the parts so far, and return its key."""
        self.reduce_to(1)
        (part,) = self.parts
        key = f"radius-{part.prefix}{part.step}"
        cost = Cost(3 * self.work.neighbour_bytes(self.queries), 8 * self.queries)
        self.steps[key] = Step(partial(self._radius, part.prefix), cost, (part.step,))
        return key

    @staticmethod
    def _radius(prefix: str, part: dict[str, Array]) -> Array:
        return Neighbours.unpacked(part, prefix).radius


PLANS: list[type[Plan]] = [Symmetric, ShardedSymmetric, Sharded, Direct]
"""The plans in order of preference. The last suits every search."""
