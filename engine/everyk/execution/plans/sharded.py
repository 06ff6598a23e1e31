"""The reference cut into shards: each task finds exact neighbours in one shard, and later tasks merge them.

Shards are searched in rounds that grow eightfold. A round is told each query's radius so far, and returns only the rows
within it, so the partial results of a thousand shards take about as much room as those of twenty-five.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from everyk.arrays import Array
from everyk.execution.plans.plan import Plan, Search, Workload, found
from everyk.execution.plans.symmetric import symmetry_pays
from everyk.execution.steps import Cost, Step, barrier
from everyk.search.budget import MINUTE
from everyk.search.neighbours import Neighbours
from everyk.search.searcher import Searcher, batch_bytes
from everyk.search.symmetric import search_both, search_itself

GROWTH = 8
MERGED_AT_ONCE = 8
LEAST_ROWS = 2048
LEAST_OPERATIONS = 5e8
"""A smaller shard, or less work, is not worth a task."""


class Sharded(Plan):
    """For too few blocks to keep the workers busy, tasks of over a minute, or indexes that are dear to build."""

    name = "sharded"

    def suits(self) -> bool:
        return self._shards > 1

    @property
    def _width(self) -> int:
        """The shards that each block must search at once to keep all threads busy."""
        return math.ceil(self.work.budget.threads / (self.work.blocks * self.work.searches))

    @property
    def _in_turn(self) -> bool:
        """Whether all blocks search a shard before any begins the next, so that each process builds it only once."""
        work, rows = self.work, self.work.size.rows
        dear = work.building_operations(rows) > work.operations(work.block, rows) / 2
        return dear and not work.fits and work.searches == 1 and work.blocks >= 2 * work.budget.threads

    @property
    def _shards(self) -> int:
        work, rows = self.work, self.work.size.rows
        building = work.building_operations(rows)
        operations = work.operations(work.block, rows) + (0 if work.fits and work.blocks > 1 else building)
        for_time = round(max(operations, building) / MINUTE)
        for_threads = min(self._width, rows // LEAST_ROWS, int(operations / LEAST_OPERATIONS))
        for_memory = math.ceil(rows * work.row_bytes / work.budget.kept) if self._in_turn else 1
        return min(rows, max(for_time, for_threads, for_memory))

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, steps, in_turn = self.work, dict[str, Step](), self._in_turn
        count, kept = self._shards, in_turn or (work.fits and work.blocks > 1)
        merges = [_Merge(work, steps, f"{name}-{at}", search, needs, work.block) for at in range(work.blocks)]
        after: tuple[str, ...] = ()
        for number, members in enumerate(_rounds(count, self._width)):
            radii = [(merge.radius(),) if number else () for merge in merges]
            for shard in members:
                cost = work.searching(work.block, math.ceil(work.size.rows / count), (index, shard) if kept else None)
                cost = replace(cost, memory=cost.memory + cost.result, result=cost.result // max(1, members.start))
                # The names say which rows, as a resumed run may cut them otherwise.
                names = [f"shard-{name}-{at}-{shard}-of-{count}" for at in range(work.blocks)]
                for at, merge in enumerate(merges):
                    task = partial(_search_shard, search, at, work.size.depth, shard, count, kept, len(needs))
                    steps[names[at]] = Step(task, cost, (*needs, *radii[at]), saved=True, after=after)
                    merge.parts.append(_Part(names[at], ""))
                if in_turn:
                    after = (f"turn-{name}-{shard}",)
                    steps[after[0]] = barrier(names)
        for at, merge in enumerate(merges):
            steps[found(name, at)] = merge.last(slice(None))
        return steps


class ShardedSymmetric(Plan):
    """Leave-one-out on more rows than a process can keep: a task for each pair of shards, which serves both."""

    name = "sharded and symmetric"

    def suits(self) -> bool:
        size = self._blocks_in_shard * self.work.block
        return symmetry_pays(self.work) and LEAST_ROWS <= size <= self.work.size.rows / 2

    @property
    def _row_bytes(self) -> int:
        """Of a row in a task: its index, its shortlist, and its neighbours as found and as packed."""
        return self.work.row_bytes + 8 * self.work.capacity + 2 * self.work.found_bytes(1)

    @property
    def _blocks_in_shard(self) -> int:
        work = self.work
        for_memory = work.budget.memory * 3 // 4 // (2 * self._row_bytes)
        for_time = math.sqrt(1.5 * MINUTE / work.operations(1, 1))
        for_threads = max(work.block, work.size.rows / (2 * work.budget.threads) ** 0.5 / 2)
        return int(min(for_memory, for_time, for_threads) / work.block)

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, steps, blocks = self.work, dict[str, Step](), self._blocks_in_shard
        size, depth = blocks * work.block, work.size.depth
        count = math.ceil(work.size.rows / size)
        merges = [_Merge(work, steps, f"{name}-{size}-{a}", search, needs, size) for a in range(count)]
        memory = 2 * size * self._row_bytes + batch_bytes(size, work.capacity, work.size.columns)
        # Each pair of shards is a, and the one `gap` places on round a circle of them.
        for gaps in _rounds(count // 2 + 1, 1, GROWTH // 2):
            radii = [merge.radius() for merge in merges] if gaps.start else []
            for gap in gaps:
                for a in range(count // 2 if 2 * gap == count else count):
                    b, sides = (a + gap) % count, 2 if gap else 1
                    pair, result = f"pair-{name}-{size}-{a}-{b}", work.found_bytes(size) // max(1, 2 * gaps.start - 1)
                    cost = Cost(memory, sides * result, (), sides / 2 * work.operations(size, size))
                    task = partial(_search_pair, search, depth, size, a, b, len(needs))
                    steps[pair] = Step(task, cost, (*needs, *((radii[a], radii[b]) if gap else ())), saved=True)
                    for side in {a, b}:
                        merges[side].parts.append(_Part(pair, f"{side}-"))
        for at in range(work.blocks):
            merge, first = merges[at // blocks], at % blocks * work.block
            merge.down_to(1)
            steps[found(name, at)] = merge.last(slice(first, first + work.block))
        return steps


def _rounds(count: int, first: int, growth: int = GROWTH) -> Iterator[range]:
    start, stop = 0, first
    while start < count:
        yield range(start, min(stop, count))
        start, stop = stop, stop * growth


class _Part(NamedTuple):
    """Packed neighbours: the step that returns them, and the prefix of their arrays' names."""

    step: str
    prefix: str
    span: tuple[str, ...] = ()
    """Of a merge: the first and the last search that it covers."""


@dataclass
class _Merge:
    """Adds to `steps` those that merge the partial neighbours of some queries."""

    work: Workload
    steps: dict[str, Step]
    name: str
    search: Search
    needs: tuple[str, ...]
    queries: int
    parts: list[_Part] = field(default_factory=list)

    def radius(self) -> str:
        """The step that returns each query's radius among the parts so far."""
        self.down_to(1)
        (part,) = self.parts
        name = f"radius-{part.prefix}{part.step}"
        cost = Cost(3 * self.work.found_bytes(self.queries), 8 * self.queries)
        self.steps[name] = Step(partial(_radius, part.prefix), cost, (part.step,))
        return name

    def last(self, queries: slice) -> Step:
        self.down_to(MERGED_AT_ONCE)
        return self._step(self.parts, queries)

    def down_to(self, count: int) -> None:
        """As a tree, so that the many short lists of a late round meet each other before they meet the full one."""
        while len(parts := self.parts) > count:
            self.parts = [self._joined(parts[at : at + MERGED_AT_ONCE]) for at in range(0, len(parts), MERGED_AT_ONCE)]

    def _joined(self, parts: list[_Part]) -> _Part:
        if len(parts) == 1:
            return parts[0]
        searches = [name for part in parts for name in part.span or (part.step,)]
        # The name says which rows it covers, as a resumed run may group them otherwise.
        name = f"merge-{self.name}-from-{searches[0]}-to-{searches[-1]}"
        self.steps[name] = self._step(parts, None)
        return _Part(name, "", (searches[0], searches[-1]))

    def _step(self, parts: list[_Part], queries: slice | None) -> Step:
        names, size = tuple(part.step for part in parts), self.work.found_bytes(self.queries)
        given = sum(self.steps[name].cost.result for name in names)
        cost = Cost(4 * size + given, min(size, given) if queries is None else size)
        task = partial(_merge, self.search, tuple(part.prefix for part in parts), queries)
        return Step(task, cost, (*names, *self.needs), saved=queries is None)


def _search_shard(
    search: Search, at: int, depth: int, number: int, count: int, kept: bool, needs: int, *given: Any
) -> dict[str, Array]:
    needed, radius = given[:needs], given[needs:]
    reference, queries = search.reference(*needed), search.queries(at, *needed)
    # A plan knows only roughly how many rows a fold has.
    start, stop = (edge * len(reference.rows) // count for edge in (number, number + 1))
    shard = reference.shard(start, stop, kept)
    if start == stop or not len(queries.values):
        return Neighbours.none(0, depth, shard.labels.size).packed()
    searched = shard.index(len(queries.values), depth) if kept else shard
    return searched.search(queries, depth, *radius).shifted(start).packed()


def _search_pair(search: Search, depth: int, size: int, a: int, b: int, needs: int, *given: Any) -> dict[str, Array]:
    reference, radii = search.reference(*given[:needs]), given[needs:]

    def index(shard: int) -> Searcher:
        built = reference.shard(shard * size, (shard + 1) * size, kept=False).index(size, depth)
        assert isinstance(built, Searcher)
        return built

    if a == b:
        return search_itself(index(a), depth).shifted(a * size).packed(f"{a}-")
    of_a, of_b = search_both(index(a), index(b), depth, *radii)
    return of_a.shifted(b * size).packed(f"{a}-") | of_b.shifted(a * size).packed(f"{b}-")


def _radius(prefix: str, part: dict[str, Array]) -> Array:
    return Neighbours.unpacked(part, prefix).radius


def _merge(
    search: Search, prefixes: tuple[str, ...], queries: slice | None, *given: Any
) -> Neighbours | dict[str, Array]:
    """The neighbours of some `queries`; or those of all, packed for a later merge."""
    labels = search.reference(*given[len(prefixes) :]).labels
    merged = Neighbours.unpacked(given[0], prefixes[0])
    for part, prefix in zip(given[1:], prefixes[1:], strict=False):
        merged = merged.merged(Neighbours.unpacked(part, prefix), labels)
    return merged.packed() if queries is None else merged.take(queries)
