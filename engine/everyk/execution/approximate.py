"""The plan of an approximate graph, in which each query searches only the k-means cells that lie near it.

1. The reference rows are rounded to bytes, a part at a time. A sample of them gives the cells' centres.
2. Each row joins its nearest cell. The rows are then sorted by cell and cut into shards.
3. Some queries are searched exactly. They show what *reach*, or how far a query must probe, gives the recall.
4. A task probes every shard for its queries, and ranks their shortlists by exact distances.

A query that the rounded rows cannot serve is searched exactly. So are all, if no reach gives the recall in less time.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from everyk.arrays import PIECE, Array, concatenate_by_name
from everyk.errors import option
from everyk.execution.plans import Plan, Search, Workload, neighbours_key
from everyk.execution.splits import SplitSearch
from everyk.execution.steps import Cost, Step
from everyk.metrics.distances import Pairs, Points
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.int8 import Int8Products
from everyk.search.cells import (
    K_MEANS_ROUNDS,
    NEAR_CELLS,
    QUERIES_AT_ONCE,
    TILE_ROWS,
    RoundedRows,
    Tiles,
    candidates,
    fill_tiles,
    k_means,
    near_estimates,
    nearest_cells,
    probe,
)
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours, count_pairs
from everyk.search.recall import recall_of
from everyk.search.shortlist import Shortlist, trim_all

SAMPLED_PER_CELL = 32
"""k-means sees so many rows for each cell."""
VARIANCE_WEIGHT = 0.35
"""A wide cell holds fewer near rows, so this much of its variance is added to a query's estimate for it."""
MARGIN = 3.0
"""The sample's recall must exceed the one asked for by so many standard errors."""
MOST_PROBED = 0.75
"""The exact search is as fast as probing this share of all pairs."""
USUAL_DIMENSION = 26.0
"""The local dimension that a sample of text embeddings shows."""
MOST_QUERIES = 1 << 18
"""A task of more queries would save little reading, and show little progress."""
T = TypeVar("T", Points, RoundedRows, Tiles)
Saved = dict[str, Array]
Loader = Callable[[], Saved]


def cell_count(size: SearchSize) -> int:
    """Return the number of cells. More cells spare each query rows, and cost every row a longer search of centres."""
    return math.ceil(4 * math.sqrt(min(size.rows, size.queries)))


def sample_size(size: SearchSize, recall: float) -> int:
    """Return how many queries to search exactly. A higher recall leaves less room for the margin, and takes more."""
    return min(size.queries, max(1000, min(round(100 / (1 - recall)), size.queries // 20)))


def operations(size: SearchSize, recall: float, dimension: float = USUAL_DIMENSION) -> float:
    """Guess the time of an approximate search, in the units of `Backend.operations`, for rows of a local `dimension`.

    The share of the pairs that are probed is a fit to images, text and Gaussian rows, and is good to a factor of two.
    """
    cells = cell_count(size)
    pruning = 8 * math.exp(-dimension / 17) * (math.log(cells) / 7) ** 2 * ((1 - recall) / 0.05) ** (1 / 3)
    share = math.exp(-pruning) + NEAR_CELLS / cells
    pairs = (size.queries * share + sample_size(size, recall)) * size.rows
    pairs += cells * (size.rows + 2 * size.queries + K_MEANS_ROUNDS * min(size.rows, SAMPLED_PER_CELL * cells))
    ranking = 250 * size.queries * size.depth * (size.columns + 64)
    return pairs * Int8Products.operations(SearchSize(1, 1, size.columns + 32, 1)) + ranking


@dataclass(frozen=True)
class Approximate(Plan):
    """Finds at least the share `recall` of the neighbours. Unlike other plans, it is only taken if it is asked for."""

    name = "approximate"

    recall: float
    seed: int

    def suits(self) -> bool:
        return True

    @property
    def method(self) -> str:
        return f"k-means cells, {self.name}"

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        assert isinstance(search, SplitSearch)
        work, size, memory = self.work, self.work.size, self.work.budget.memory
        cells, sampled = cell_count(size), sample_size(size, self.recall)
        row_bytes = RoundedRows.row_bytes(size.columns)
        shards = math.ceil((size.rows + cells * TILE_ROWS) * row_bytes / (memory // 12))
        parts = max(shards, min(2 * work.budget.threads, math.ceil(size.rows / 8192)))
        part_bytes, shard_bytes = size.rows * row_bytes // parts, (size.rows + cells * TILE_ROWS) * row_bytes // shards
        tasks = _Tasks(search, size.depth, self.recall, self.seed, parts, shards, _keeps_points(work))
        steps: dict[str, Step] = {}

        def add(key: str, task: Any, cost: Cost, given: Sequence[str] = (), lazy: Sequence[str] = ()) -> str:
            kind, _, number = key.partition("-")
            key = f"{kind}-{name}-{number}"
            steps[key] = Step(task, cost, (*given, *needs), checkpoint=True, lazy=tuple(lazy))
            return key

        # A key says which rows it covers, since a resumed run may cut them otherwise.
        cost = Cost(4 * part_bytes + 4 * PIECE, part_bytes, operations=work.building_operations(size.rows // parts))
        rounded = [add(f"round-{a}-of-{parts}", partial(tasks.round, a), cost) for a in range(parts)]
        centre_bytes = cells * row_bytes
        cost = Cost(2 * part_bytes + (2 * SAMPLED_PER_CELL + 12) * centre_bytes, centre_bytes)
        centres = add("centres", partial(tasks.centres, cells), cost, lazy=rounded)
        cost = Cost(3 * part_bytes + 3 * centre_bytes, 4 * size.rows // parts)
        assigned = [add(f"assign-{a}-of-{parts}", tasks.assign, cost, (rounded[a], centres)) for a in range(parts)]
        cost = Cost(28 * size.rows, 8 * size.rows, cause=("sorting the rows by cell", f"leave out {option('recall')}"))
        order = add("order", tasks.order, cost, assigned)
        cost = Cost(3 * shard_bytes + 2 * part_bytes + 16 * size.rows, shard_bytes)
        packed = [add(f"pack-{a}-of-{shards}", partial(tasks.pack, a), cost, [order], rounded) for a in range(shards)]
        kept = index if work.fits else None
        sample = add("sample", partial(tasks.sample, sampled), work.search_cost(sampled, size.rows, kept))
        cost = _probing_cost(work, sampled, shard_bytes, cells // shards, kept)
        reach = add("reach", tasks.reach, replace(cost, result=8), (centres, order, sample), packed)
        # A task reads all the rows, so it takes several blocks.
        most = min(MOST_QUERIES, memory // 3 // _query_bytes(work)) // work.block
        together = max(1, min(most, work.blocks // (4 * work.budget.threads)))
        cost = _probing_cost(work, together * work.block, shard_bytes, cells // shards, kept)
        cost = replace(cost, operations=operations(size, self.recall) * together / work.blocks)
        for first in range(0, work.blocks, together):
            task = partial(tasks.search_blocks, first // together, together)
            found = add(f"probe-{first}-{together}", task, cost, (centres, reach), packed)
            for block in range(first, min(first + together, work.blocks)):
                taking = Cost(3 * cost.result, work.neighbour_bytes(work.block))
                steps[neighbours_key(name, block)] = Step(partial(tasks.take, first, block), taking, (found,))
        return steps


def _list_length(depth: int) -> int:
    return 3 * depth // 2 + 8


def _query_bytes(work: Workload) -> int:
    return 9 * work.size.columns + 24 * _list_length(work.size.depth) + 2 * work.neighbour_bytes(1)


def _point_bytes(row_bytes: int, backend: Any, columns: int) -> int:
    """Return the bytes that a row takes to be measured: those that it takes in an index, less the back end's."""
    return max(1, row_bytes - int(backend.row_bytes(columns)))


def _keeps_points(work: Workload) -> bool:
    """Return whether a process can keep all rows ready to be measured, beside the index for the exact search."""
    both = work.row_bytes + _point_bytes(work.row_bytes, work.backend, work.size.columns)
    return work.searches == 1 and work.size.rows * both <= work.budget.cache_bytes


def _probing_cost(work: Workload, queries: int, shard_bytes: int, cells: int, kept: str | None) -> Cost:
    """Return the cost of `_Tasks.search`, which probes, then measures, and then searches some queries exactly."""
    exact, batch = work.search_cost(min(queries, work.block), work.size.rows, kept), min(queries, QUERIES_AT_ONCE)
    points = work.size.rows * _point_bytes(work.row_bytes, work.backend, work.size.columns)
    cached = (*exact.cached, ((kept, "points"), points)) if _keeps_points(work) else exact.cached
    probing = 3 * shard_bytes + batch * (cells // 4 + 8 * TILE_ROWS)
    memory = queries * _query_bytes(work) + max(probing, exact.memory, min(points, work.budget.memory // 4) + 3 * PIECE)
    return Cost(memory, work.neighbour_bytes(queries), cached)


@dataclass(frozen=True)
class _Tasks:
    """The tasks of the plan, in their order. `needed` are the results of the plan's `needs`."""

    source: SplitSearch
    depth: int
    recall: float
    seed: int
    parts: int
    shards: int
    keeps_points: bool

    def round(self, part: int, *needed: Any) -> Saved:
        index = self.source.index(*needed)
        start, stop = (edge * len(index.rows) // self.parts for edge in (part, part + 1))
        pieces = _pieces(index, start, stop, PIECE // (8 * index.metric.width) + 1)
        return concatenate_by_name([RoundedRows.of(index.metric, points)._asdict() for _, points in pieces])

    def centres(self, cells: int, parts: list[Loader], *needed: Any) -> Saved:
        n, rng = len(self.source.split.rows), np.random.default_rng([self.seed, 0])
        chosen = np.sort(rng.choice(n, min(n, SAMPLED_PER_CELL * cells), replace=False))
        taken = (rows.take(chosen[at] - first)._asdict() for first, rows, at in _among_parts(parts, chosen))
        sample = RoundedRows(**concatenate_by_name(list(taken))).take(rng.permutation(len(chosen)))
        centres, variance = k_means(sample, cells)
        return centres._asdict() | {"probed": centres.square + (VARIANCE_WEIGHT * variance).astype(np.float32)}

    @staticmethod
    def assign(part: Saved, centres: Saved, *needed: Any) -> Saved:
        return {"cell": nearest_cells(RoundedRows(**part), _unpacked(RoundedRows, centres))}

    def order(self, *results: Any) -> Saved:
        """Return each row's cell, and the rows in the order of their cells."""
        cell = concatenate_by_name(results[: self.parts])["cell"]
        return {"cell": cell, "row": count_pairs(cell, np.arange(len(cell)), (cell.max() + 1, len(cell))).indices}

    def pack(self, shard: int, parts: list[Loader], order: Saved, *needed: Any) -> Saved:
        """Return a shard's tiles, its cells, and the first tile of each. A cell may go on in the next shard."""
        row = np.array_split(order["row"], self.shards)[shard]
        cell, first_row, size = np.unique(order["cell"][row], return_index=True, return_counts=True)
        start, rising = np.append(0, np.cumsum(-(-size // TILE_ROWS))), np.argsort(row)
        place = (np.arange(len(row)) + np.repeat(start[:-1] * TILE_ROWS - first_row, size))[rising]
        row, columns = row[rising].astype(np.int64), self.source.index(*needed).metric.width
        tiles = Tiles.empty(start[-1], columns)
        for first, rows, at in _among_parts(parts, row):
            fill_tiles(tiles, rows, row[at] - first, place[at], first)
        return tiles._asdict() | {"cell": cell, "start": start}

    def sample(self, count: int, *needed: Any) -> Saved:
        """Return some queries, drawn at random, and their exact neighbours."""
        index, every = self.source.index(*needed), replace(self.source.split, block=sys.maxsize).queries_in(0)
        chosen = np.sort(np.random.default_rng([self.seed, 1]).choice(every, min(count, len(every)), replace=False))
        queries = self.source.split.points(index.metric, chosen)
        return index.search(queries, self.depth).packed("exact-") | queries._asdict()

    def reach(self, shards: list[Loader], centres: Saved, order: Saved, sample: Saved, *needed: Any) -> Saved:
        """Return the least reach at which a search of the sample shows the recall, or infinity for the exact search."""
        index, exact = self.source.index(*needed), Neighbours.unpacked(sample, "exact-")
        queries, cells = _unpacked(Points, sample).take(slice(None)), _as_probed(centres)
        rounded = RoundedRows.of(index.metric, queries)
        # The reach at which each query probes the cell of each of its exact neighbours.
        estimates = np.column_stack([rounded.estimates(cells.take(order["cell"][row])) for row in exact.row.T])
        needs = (estimates / near_estimates(rounded, cells).clip(min=1e-30)[:, None] * (exact.row >= 0)).clip(1, 1e30)
        reaches = np.unique(needs) * (1 + 1e-5)
        # Rounding loses some neighbours in the cells that are probed. Then the probes must miss fewer.
        for aim in 1 - (1 - self.recall) * np.array([1, 0.9, 0.7, 0.4, 0.2]):
            at = bisect_left(reaches, aim, key=lambda reach: _least_recall((needs < reach).mean(axis=1)))
            if at == len(reaches):
                break
            found, share = self.search(index, queries, cells, shards, reaches[at])
            if share > MOST_PROBED:
                break
            if _least_recall(recall_of(found.distance, exact.distance)) >= self.recall:
                return {"reach": reaches[at : at + 1]}
        return {"reach": np.array([np.inf])}

    def search_blocks(
        self, number: int, blocks: int, shards: list[Loader], centres: Saved, reach: Saved, *needed: Any
    ) -> Saved:
        """Return the packed neighbours of the queries in a run of so many `blocks`."""
        index, split = self.source.index(*needed), self.source.split
        queries = split.points(index.metric, replace(split, block=blocks * split.block).queries_in(number))
        if not len(queries.values):
            return Neighbours.none(0, self.depth, index.labels.size).packed()
        if reach["reach"][0] == np.inf:
            return index.search(queries, self.depth).packed()
        return self.search(index, queries, _as_probed(centres), shards, reach["reach"][0])[0].packed()

    def take(self, first: int, block: int, found: Saved) -> Neighbours:
        """Return one block's neighbours, given those of the blocks from `first` on."""
        *before, count = (len(self.source.split.queries_in(each)) for each in range(first, block + 1))
        return Neighbours.unpacked(found).take(slice(sum(before), sum(before) + count))

    def search(
        self, index: Index, queries: Points, centres: RoundedRows, shards: list[Loader], reach: float
    ) -> tuple[Neighbours, float]:
        """Return the queries' neighbours, and the share of all pairs that were estimated."""
        m, depth, labels = len(queries.values), self.depth, index.labels
        row, pairs = self._shortlist(RoundedRows.of(index.metric, queries), centres, shards, reach)
        distance = self._measure(index, queries, row)
        order = np.argsort(distance, axis=1, kind="stable")  # The rows rise, so ties go by number.
        row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
        ties = labels.count_where(row[:, depth:], distance[:, depth:] == distance[:, depth - 1, None])
        row, distance = row[:, :depth].copy(), distance[:, :depth].copy()
        if len(unserved := np.flatnonzero(row[:, 0] < 0)):
            exact = index.search(queries.take(unserved), depth)
            row[unserved], distance[unserved] = exact.row, exact.distance
            ties = ties + count_pairs(unserved, np.arange(len(unserved)), (m, len(unserved))) @ exact.ties
        return Neighbours(row, distance, ties, exact=False), pairs / m / len(index.rows)

    def _shortlist(
        self, queries: RoundedRows, centres: RoundedRows, shards: list[Loader], reach: float
    ) -> tuple[Array, int]:
        near, length, pairs = near_estimates(queries, centres), _list_length(self.depth), 0
        lists = Shortlist.empty(np.full(len(near), np.inf), 2 * length)
        for load in shards:
            shard = load()
            tiles = _unpacked(Tiles, shard)
            pairs += probe(queries, near, reach, centres.take(shard["cell"]), shard["start"], tiles, lists)
        trim_all(lists, length)
        return candidates(queries, lists, self.depth), pairs

    def _measure(self, index: Index, queries: Points, row: Array) -> Array:
        """Return each query's exact distance to each of its rows. Rows that do not fit are read in slabs."""
        n, distance, batch = len(index.rows), np.full(row.shape, np.inf), PIECE // (64 * index.metric.width) + 1
        row_bytes = _point_bytes(index.row_bytes, index.backend, index.metric.width)
        slabs: Any = _pieces(index, 0, n, index.cache.budget.memory // 4 // row_bytes)
        if self.keeps_points:
            slabs = index.cache.keep(("points", index.key), lambda: list(_pieces(index, 0, n, n)), n * row_bytes)
        for start, slab in slabs:
            for at in (slice(first, first + batch) for first in range(0, len(row), batch)):
                inside = (row[at] >= start) & (row[at] < start + len(slab.values))
                pairs = Pairs(np.append(0, inside.sum(axis=1).cumsum()), row[at][inside] - start)
                distance[at][inside] = index.metric.distances_from(queries.take(at), slab)(pairs)
            del slab
        return distance


def _least_recall(sampled: Array) -> float:
    """Return a lower confidence bound on the mean recall, given that of some queries.

    One more query, which finds nothing, stands for the rare kinds that a sample can lack.
    """
    recall = np.append(sampled, 0)
    return float(recall.mean() - MARGIN * recall.std() / math.sqrt(len(recall)))


def _unpacked(kind: type[T], saved: Saved) -> T:
    return kind(*(saved[name] for name in kind._fields))


def _as_probed(centres: Saved) -> RoundedRows:
    """Return the centres with each cell's variance counted in, as queries see them."""
    return _unpacked(RoundedRows, centres)._replace(square=centres["probed"])


def _pieces(index: Index, start: int, stop: int, size: int) -> Iterator[tuple[int, Points]]:
    """Yield an index's rows from `start` to `stop`, so many at a time, each time after the position of the first."""
    for first in range(start, stop, size):
        at = slice(first, min(first + size, stop))
        yield (
            first,
            index.source.points(index.rows[at], index.metric, (index.rows if index.group is None else index.group)[at]),
        )


def _among_parts(parts: list[Loader], chosen: Array) -> Iterator[tuple[int, RoundedRows, slice]]:
    """Yield the position of each part's first row, its rows, and which of some rising positions fall into it."""
    first = 0
    for load in parts:
        rows = RoundedRows(**load())
        yield first, rows, slice(*np.searchsorted(chosen, [first, first + len(rows.step)]))
        first += len(rows.step)
