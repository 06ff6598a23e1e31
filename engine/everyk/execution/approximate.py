"""The plan of an approximate graph, in which each query searches only the k-means cells that lie near it.

1. The reference rows are rounded to bytes, a part at a time. A sample of them gives the cells' centres.
2. Each row joins its nearest cell. The rows are then sorted by cell and cut into shards.
3. Some queries are searched exactly. They show what share of the neighbours lies within each *reach* of a query.
4. If the queries are the rows themselves, each probes the cells within a short reach, and is linked to what it finds.
5. The sample shows what reach gives the recall, and from how many of its best rows a query must follow the links.
6. A task probes and follows in every shard for its queries, and ranks their shortlists by exact distances.

A query that the rounded rows cannot serve is searched exactly. So are all, if no reach gives the recall in less time.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    NEAR_CELLS,
    QUERIES_AT_ONCE,
    TILE_ROWS,
    RoundedRows,
    Routes,
    Tiles,
    candidates,
    fill_tiles,
    k_means,
    probe,
)
from everyk.search.index import Index
from everyk.search.links import DEGREE, FOLLOWING_BYTES, Links, best_rows, follow
from everyk.search.neighbours import Neighbours, count_pairs
from everyk.search.shortlist import Shortlist, trim_all

K_MEANS_ROUNDS, SAMPLED_PER_CELL = 8, 32
"""Each round of k-means sees so many fresh rows for each cell, which makes better cells than one sample does."""
VARIANCE_WEIGHT = 0.35
"""A wide cell holds fewer near rows, so this much of its variance is added to a query's estimate for it."""
MARGIN = 3.0
"""The sample's recall must exceed the one asked for by so many standard errors."""
MOST_PROBED = 0.75
"""The exact search is as fast as probing this share of all pairs."""
FEWER_MISSES = 0.87
"""The cells within each reach that is tried miss this share of the neighbours that those within the one before do."""
MISSED_BEFORE_LINKS, PROBED_BEFORE_LINKS = 3.0, 3.0
"""The first probes may miss so many times what the graph may, as links find the rest even on flat rows. Elsewhere links
find far more, so those probes also stop at so many times the rows within the least reach."""
NARROW = 12
"""A query follows the links of its best rows, whose number is the *width*. Beyond this width, it does so a second time,
from those that are new among them. Below it a greater width is cheaper, as each time loads every shard."""
USUAL_DIMENSION = 26.0
"""The local dimension that a sample of text embeddings shows."""
SHARDS_IN_MEMORY = 6
"""So many shards would fill a thread's memory. A query pays for each that it visits, and making one takes three."""
MOST_QUERIES = 1 << 18
"""A task of more queries would save little reading, and show little progress."""
T = TypeVar("T", Points, RoundedRows, Tiles, Links)
Saved = dict[str, Array]
Loader = Callable[[], Saved]


def cell_count(size: SearchSize) -> int:
    """Return the number of cells. More cells spare each query rows, and cost every row a longer search of centres.

    With links a query probes fewer cells, so larger ones pay. A cell's number has 16 bits.
    """
    cells = 0.75 * size.rows**0.6 if size.symmetric else 4 * math.sqrt(min(size.rows, size.queries))
    return min(math.ceil(cells), 1 << 16)


def sample_size(size: SearchSize, recall: float) -> int:
    """Return how many queries to search exactly. A higher recall leaves less room for the margin, and takes more."""
    return min(size.queries, max(1000, min(round(100 / (1 - recall)), size.queries // 20)))


def operations(size: SearchSize, recall: float, dimension: float = USUAL_DIMENSION) -> float:
    """Guess the time of an approximate search, in the units of `Backend.operations`, for rows of a local `dimension`.

    The share of the pairs that are probed is a fit to images, text and Gaussian rows, and is good to a factor of two.
    """
    cells = cell_count(size)
    missed = (1 - recall) / 0.05 * (6 if size.symmetric else 1)  # Links let the probes miss more.
    pruning = 8 * math.exp(-dimension / 17) * (math.log(cells) / 7) ** 2 * missed ** (1 / 3)
    share = math.exp(-pruning) + NEAR_CELLS / cells
    pairs = (size.queries * share + sample_size(size, recall)) * size.rows
    pairs += cells * (size.rows + 2 * size.queries + K_MEANS_ROUNDS * min(size.rows, SAMPLED_PER_CELL * cells))
    ranking = 250 * size.depth * (size.columns + 64)
    following = 2600 * size.symmetric * min(1, dimension / USUAL_DIMENSION) ** 2 * (size.columns + 256)
    pair = Int8Products.operations(SearchSize(1, 1, size.columns + 32, 1))
    return pairs * pair + size.queries * (ranking + following)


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
        row_bytes, most_bytes = RoundedRows.row_bytes(size.columns), memory // SHARDS_IN_MEMORY
        shards = math.ceil((size.rows + cells * TILE_ROWS) * row_bytes / most_bytes)
        parts = max(2 * shards - 1, min(2 * work.budget.threads, math.ceil(size.rows / 8192)))
        part_bytes, shard_bytes = size.rows * row_bytes // parts, (size.rows + cells * TILE_ROWS) * row_bytes // shards
        linked_bytes = size.symmetric * size.rows * (row_bytes + 8 * DEGREE)
        links = math.ceil(linked_bytes / min(most_bytes, 1 << 32))  # A shard numbers its links in 32 bits.
        tasks = _Tasks(search, size.depth, self.recall, self.seed, parts, shards, links, _keeps_points(work))
        steps: dict[str, Step] = {}

        def add(key: str, task: Any, cost: Cost, given: Sequence[str] = (), lazy: Sequence[str] = ()) -> str:
            kind, _, number = key.partition("-")
            key = f"{kind}-{name}-{number}"
            steps[key] = Step(task, cost, (*given, *needs), checkpoint=True, lazy=tuple(lazy))
            return key

        # A key says which rows it covers, since a resumed run may cut them otherwise.
        cost = Cost(3 * part_bytes + 4 * PIECE, part_bytes, operations=work.building_operations(size.rows // parts))
        rounded = [add(f"round-{a}-of-{parts}", partial(tasks.round, a), cost) for a in range(parts)]
        centre_bytes = cells * row_bytes
        cost = Cost(2 * part_bytes + (2 * SAMPLED_PER_CELL + 28) * centre_bytes, centre_bytes)
        centres = add("centres", partial(tasks.centres, cells), cost, lazy=rounded)
        cost = Cost(3 * part_bytes + 3 * centre_bytes, 4 * size.rows // parts)
        assigned = [add(f"assign-{a}-of-{parts}", tasks.assign, cost, (rounded[a], centres)) for a in range(parts)]
        cost = Cost(28 * size.rows, 8 * size.rows, cause=("sorting the rows by cell", f"leave out {option('recall')}"))
        order = add("order", tasks.order, cost, assigned)
        cost = Cost(3 * shard_bytes + 2 * part_bytes + 16 * size.rows, shard_bytes)
        packed = [add(f"pack-{a}-of-{shards}", partial(tasks.pack, a), cost, [order], rounded) for a in range(shards)]
        kept = index if work.fits else None
        sample = add("sample", partial(tasks.sample, sampled), work.search_cost(sampled, size.rows, kept))
        cost = Cost(sampled * (_query_bytes(work) + 40 * size.depth) + 12_000 * cells + 10 * size.rows)
        reaches = add("reaches", tasks.reaches, cost, (centres, order, sample))
        # A task reads all the rows, so it takes several blocks.
        most = min(MOST_QUERIES, memory // 3 // _query_bytes(work)) // work.block
        together = max(1, min(most, work.blocks // (4 * work.budget.threads)))
        firsts, queries = range(0, work.blocks, together), together * work.block
        each = operations(size, self.recall) * together / work.blocks / (2 if links else 1)
        listed: dict[int, list[str]] = {first: [] for first in firsts}
        list_bytes = queries * (8 * _list_length(size.depth) + 4 * DEGREE + 8)
        if links:
            cost = Cost(queries * _query_bytes(work) + 2 * shard_bytes, list_bytes, operations=each)
            for first in firsts:
                task = partial(tasks.list_blocks, first // together, together)
                listed[first] = [add(f"list-{first}-{together}", task, cost, (centres, reaches), packed)]
            link_bytes, lists = linked_bytes // links + 4 * size.rows, [key for (key,) in listed.values()]
            counted = add("listings", tasks.listings, Cost(4 * list_bytes + 16 * size.rows, 4 * size.rows), (), lists)
            cost = Cost(3 * link_bytes + 4 * list_bytes + 24 * size.rows + 4 * PIECE, link_bytes)
            for a in range(links):
                packed.append(add(f"link-{a}-of-{links}", partial(tasks.link, a), cost, (order, counted), lists))
            shard_bytes = max(shard_bytes, link_bytes)
        cost = Cost(2 * shard_bytes + sampled * (2 * _query_bytes(work) + 4 * cells) + FOLLOWING_BYTES)
        effort = add("effort", tasks.effort, cost, (centres, reaches, sample), packed)
        cost = replace(_searching_cost(work, queries, shard_bytes, kept), operations=each)
        for first in firsts:
            task = partial(tasks.search_blocks, first // together, together)
            found = add(f"probe-{first}-{together}", task, cost, (centres, effort), packed + listed[first])
            for block in range(first, min(first + together, work.blocks)):
                taking = Cost(3 * cost.result, work.neighbour_bytes(work.block))
                steps[neighbours_key(name, block)] = Step(partial(tasks.take, first, block), taking, (found,))
        return steps


def steps_before_pause(steps: Iterable[str]) -> tuple[str, ...]:
    """Return the steps after which threads stand idle while the links are made, and so are free for other work."""
    return tuple(key for key in steps if key.startswith("list-"))


def _list_length(depth: int) -> int:
    return max(3 * depth // 2 + 8, DEGREE)


def _query_bytes(work: Workload) -> int:
    """Return the bytes of a query, which has masks of cells while it is shortlisted, and floats while it is ranked."""
    size, ranking = work.size, 8 * work.size.columns + 2 * work.neighbour_bytes(1)
    return size.columns + 28 * _list_length(size.depth) + max(cell_count(size) // 4, ranking)


def _point_bytes(row_bytes: int, backend: Any, columns: int) -> int:
    """Return the bytes that a row takes to be measured: those that it takes in an index, less the back end's."""
    return max(1, row_bytes - int(backend.row_bytes(columns)))


def _keeps_points(work: Workload) -> bool:
    """Return whether a process can keep all rows ready to be measured, beside the index for the exact search."""
    both = work.row_bytes + _point_bytes(work.row_bytes, work.backend, work.size.columns)
    return work.searches == 1 and work.size.rows * both <= work.budget.cache_bytes


def _searching_cost(work: Workload, queries: int, shard_bytes: int, kept: str | None) -> Cost:
    """Return the cost of `_Tasks.search_blocks`, which shortlists, measures, and then searches some queries exactly."""
    exact, batch = work.search_cost(min(queries, work.block), work.size.rows, kept), min(queries, QUERIES_AT_ONCE)
    points = work.size.rows * _point_bytes(work.row_bytes, work.backend, work.size.columns)
    cached = (*exact.cached, ((kept, "points"), points)) if _keeps_points(work) else exact.cached
    probing = 2 * shard_bytes + max(batch * (cell_count(work.size) // 8 + 8 * TILE_ROWS), FOLLOWING_BYTES)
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
    links: int
    """The number of shards of links, or 0 if the queries are not the rows. Their loaders follow those of the tiles."""
    keeps_points: bool

    def round(self, part: int, *needed: Any) -> Saved:
        index = self.source.index(*needed)
        return _rounded(index, *_span(len(index.rows), part, self.parts))

    def centres(self, cells: int, parts: list[Loader], *needed: Any) -> Saved:
        n, rng = len(self.source.split.rows), np.random.default_rng([self.seed, 0])

        def draw(count: int) -> RoundedRows:
            chosen = np.sort(rng.choice(n, min(n, count), replace=False))
            taken = (rows.take(chosen[at] - first)._asdict() for first, rows, at in _among_parts(parts, chosen))
            return RoundedRows(**concatenate_by_name(list(taken)))

        centres, variance = k_means(draw(cells), (draw(SAMPLED_PER_CELL * cells) for _ in range(K_MEANS_ROUNDS)))
        return centres._asdict() | {"probed": centres.square + (VARIANCE_WEIGHT * variance).astype(np.float32)}

    @staticmethod
    def assign(part: Saved, centres: Saved, *needed: Any) -> Saved:
        return {"cell": Routes.of(RoundedRows(**part), _unpacked(RoundedRows, centres)).home}

    def order(self, *results: Any) -> Saved:
        """Return each row's cell, and the rows in the order of their cells."""
        cell = concatenate_by_name(results[: self.parts])["cell"]
        return {"cell": cell, "row": count_pairs(cell, np.arange(len(cell)), (int(cell.max()) + 1, len(cell))).indices}

    def pack(self, shard: int, parts: list[Loader], order: Saved, *needed: Any) -> Saved:
        """Return a shard's tiles, and the first tile of each cell. A cell may go on in the next shard."""
        row = np.array_split(order["row"], self.shards)[shard]
        size = np.bincount(order["cell"][row])
        start, rising = np.append(0, np.cumsum(-(-size // TILE_ROWS))), np.argsort(row)
        place = (np.arange(len(row)) + np.repeat(start[:-1] * TILE_ROWS - size.cumsum() + size, size))[rising]
        row, columns = row[rising].astype(np.int64), self.source.index(*needed).metric.width
        tiles = Tiles.empty(start[-1], columns)
        for first, rows, at in _among_parts(parts, row):
            fill_tiles(tiles, rows, row[at] - first, place[at], first)
        return tiles._asdict() | {"start": start}

    def sample(self, count: int, *needed: Any) -> Saved:
        """Return some queries, drawn at random, and their exact neighbours."""
        index, every = self.source.index(*needed), replace(self.source.split, block=sys.maxsize).queries_in(0)
        chosen = np.sort(np.random.default_rng([self.seed, 1]).choice(every, min(count, len(every)), replace=False))
        queries = self.source.split.points(index.metric, chosen)
        return index.search(queries, self.depth).packed("exact-") | queries._asdict() | {"chosen": chosen}

    def reaches(self, centres: Saved, order: Saved, sample: Saved, *needed: Any) -> Saved:
        """Return the rising reaches that are worth trying, by the cells of the sample's exact neighbours.

        With links, the first is the reach of the lists. Without, it is the least that could show the recall.
        """
        queries, cells = self._sampled(sample, needed), _as_probed(centres)
        exact, near = Neighbours.unpacked(sample, "exact-").row, Routes.of(queries, cells).near
        # The reach at which each query probes the cell of each of its exact neighbours.
        estimates = np.column_stack([queries.estimates(cells.take(order["cell"][row])) for row in exact.T])
        needs = (estimates / near.clip(min=1e-30)[:, None] * (exact >= 0)).clip(1, 1e30)
        possible = np.unique(needs) * (1 + 1e-5)
        aims = 1 - (1 - self.recall) * FEWER_MISSES ** np.arange(-40 * bool(self.links), 12)
        least = [bisect_left(possible, aim, key=lambda at: _least_recall((needs < at).mean(axis=1))) for aim in aims]
        reaches, size = possible[[at for at in least if at < len(possible)]], np.bincount(order["cell"])
        masks = Routes.of(queries.take(slice(None, None, len(near) // 200 + 1)), cells, reaches).masks
        probed = np.unpackbits(masks.view(np.uint8), axis=2, count=len(size), bitorder="little").mean(axis=1) @ size
        missed = (1 - aims[: len(reaches)]) / (1 - self.recall)
        early = (missed >= MISSED_BEFORE_LINKS) & (probed <= PROBED_BEFORE_LINKS * probed[:1])
        worth = (np.arange(len(reaches)) >= early.sum() - 1) & (probed <= MOST_PROBED * size.sum())
        return {"reach": np.unique(reaches[worth])}

    def list_blocks(
        self, number: int, blocks: int, shards: list[Loader], centres: Saved, reaches: Saved, *needed: Any
    ) -> Saved:
        """Return the shortlists at the least reach of the queries in a run of so many `blocks`, and their best rows."""
        if not len(reaches["reach"]):
            return {}
        metric, split = self.source.index(*needed).metric, self.source.split
        queries = RoundedRows.of(metric, split.points(metric, self._queries_in(number, blocks)))
        routes, lists = Routes.of(queries, _as_probed(centres), reaches["reach"][:1]), self._empty_lists(queries)
        self._probe(queries, routes.home, routes.masks[0], shards, lists)
        return lists.packed() | {"best": best_rows(queries, lists, DEGREE)}

    def listings(self, lists: list[Loader], *needed: Any) -> Saved:
        """Return how often each row is among the best rows of others."""
        n = len(self.source.split.rows)
        counts = np.zeros(n + 1, np.int32)
        for load in lists:
            if not (listed := load()):
                return {}
            counts += np.bincount(listed["best"].ravel() + 1, minlength=n + 1)
        return {"listings": counts[1:]}

    def link(self, shard: int, lists: list[Loader], order: Saved, counted: Saved, *needed: Any) -> Saved:
        """Return some consecutive rows, and the links that lead to them."""
        if not counted:
            return {}
        start, stop = _span(len(order["cell"]), shard, self.links)
        links = Links.into(start, stop, (load()["best"] for load in lists), order["cell"], counted["listings"])
        return links._asdict() | _rounded(self.source.index(*needed), start, stop)

    def effort(self, shards: list[Loader], centres: Saved, reaches: Saved, sample: Saved, *needed: Any) -> Saved:
        """Return the least reach, and then the least width, at which a search of the sample shows the recall.

        If the lists were made at a shorter reach, that one comes first. No reach at all stands for the exact search.
        """
        queries, exact = self._sampled(sample, needed), Neighbours.unpacked(sample, "exact-").row
        routes, lists = Routes.of(queries, _as_probed(centres), reaches["reach"]), self._empty_lists(queries)
        widths = np.unique((_list_length(self.depth) * bool(self.links) * 0.85 ** np.arange(15)).astype(int))

        def suffices(masks: Array, width: int) -> bool:
            copied = Shortlist(*map(np.copy, lists))
            row = self._follow(queries, sample["chosen"], masks, shards, copied, width)
            apart = len(self.source.split.rows) * np.arange(len(row))[:, None]
            found = np.isin(exact + apart, (row + apart)[row >= 0]) | (row[:, :1] < 0)
            return _least_recall(found.mean(axis=1)) >= self.recall

        for at, masks in enumerate(routes.masks):
            self._probe(queries, routes.home, masks & ~routes.masks[at - 1] if at else masks, shards, lists)
            if suffices(masks, widths[-1]):
                width = widths[bisect_left(widths[:-1], True, key=partial(suffices, masks))]
                return {"reach": reaches["reach"][sorted({0, at}) if self.links else [at]], "width": np.array(width)}
        return {"reach": np.empty(0)}

    def search_blocks(
        self, number: int, blocks: int, shards: list[Loader], centres: Saved, effort: Saved, *needed: Any
    ) -> Saved:
        """Return the packed neighbours of the queries in a run of so many `blocks`. Any lists are loaded last."""
        index, positions = self.source.index(*needed), self._queries_in(number, blocks)
        read = partial(self.source.split.points, index.metric, positions)  # To keep them would leave room for fewer.
        if not len(positions):
            return Neighbours.none(0, self.depth, index.labels.size).packed()
        if not len(effort["reach"]):
            return index.search(read(), self.depth).packed()
        row = self._shortlist(RoundedRows.of(index.metric, read()), positions, shards, centres, effort)
        return self._rank(index, read(), row).packed()

    def take(self, first: int, block: int, found: Saved) -> Neighbours:
        """Return one block's neighbours, given those of the blocks from `first` on."""
        *before, count = (len(self.source.split.queries_in(each)) for each in range(first, block + 1))
        return Neighbours.unpacked(found).take(slice(sum(before), sum(before) + count))

    def _queries_in(self, number: int, blocks: int) -> Array:
        return replace(self.source.split, block=blocks * self.source.split.block).queries_in(number)

    def _sampled(self, sample: Saved, needed: tuple[Any, ...]) -> RoundedRows:
        return RoundedRows.of(self.source.index(*needed).metric, _unpacked(Points, sample).take(slice(None)))

    def _empty_lists(self, queries: RoundedRows) -> Shortlist:
        return Shortlist.empty(np.full(len(queries.step), np.inf), 2 * _list_length(self.depth))

    def _shortlist(
        self, queries: RoundedRows, positions: Array, shards: list[Loader], centres: Saved, effort: Saved
    ) -> Array:
        home, _, masks = Routes.of(queries, _as_probed(centres), effort["reach"])
        if not self.links:
            self._probe(queries, home, masks[0], shards, lists := self._empty_lists(queries))
        else:
            lists = Shortlist.joined([shards[-1]()], 2 * _list_length(self.depth))
        if len(masks) > 1:
            self._probe(queries, home, np.bitwise_xor(masks[0], masks[1], out=masks[0]), shards, lists)
        return self._follow(queries, positions, masks[-1], shards, lists, int(effort["width"]))

    def _probe(self, queries: RoundedRows, home: Array, masks: Array, shards: list[Loader], lists: Shortlist) -> None:
        for load in shards[: self.shards]:
            shard = load()
            probe(queries, home, masks, shard["start"], _unpacked(Tiles, shard), lists)
            del shard
        trim_all(lists, _list_length(self.depth))

    def _follow(
        self, queries: RoundedRows, own: Array, masks: Array, shards: list[Loader], lists: Shortlist, width: int
    ) -> Array:
        """Follow the links of each query's `own` row and of its `width` best rows, and return its `candidates`."""
        done = np.empty((len(own), 0), np.int32)
        for _ in range(2 if width > NARROW else min(width, 1)):
            best = np.column_stack([own.astype(np.int32), best_rows(queries, lists, width)])
            for load in shards[self.shards : self.shards + self.links]:
                shard = load()
                follow(queries, best, done, masks, _unpacked(Links, shard), _unpacked(RoundedRows, shard), lists)
                del shard
            trim_all(lists, _list_length(self.depth))
            done = best
        return candidates(queries, lists, self.depth)

    def _rank(self, index: Index, queries: Points, row: Array) -> Neighbours:
        """Return the nearest of each query's rows, or its exact neighbours if it has none."""
        m, depth, labels = len(queries.values), self.depth, index.labels
        distance = self._measure(index, queries, row)
        order = np.argsort(distance, axis=1, kind="stable")  # The rows rise, so ties go by number.
        row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
        ties = labels.count_where(row[:, depth:], distance[:, depth:] == distance[:, depth - 1, None])
        row, distance = row[:, :depth].copy(), distance[:, :depth].copy()
        if len(unserved := np.flatnonzero(row[:, 0] < 0)):
            exact = index.search(queries.take(unserved), depth)
            row[unserved], distance[unserved] = exact.row, exact.distance
            ties = ties + count_pairs(unserved, np.arange(len(unserved)), (m, len(unserved))) @ exact.ties
        return Neighbours(row, distance, ties, exact=False)

    def _measure(self, index: Index, queries: Points, row: Array) -> Array:
        """Return each query's exact distance to each of its rows. If not all rows fit, those are read in slabs."""
        n, distance, batch = len(index.rows), np.full(row.shape, np.inf), PIECE // (64 * index.metric.width) + 1
        row_bytes = _point_bytes(index.row_bytes, index.backend, index.metric.width)
        if self.keeps_points:
            slabs: Any = index.cache.keep(("points", index.key), lambda: list(_pieces(index, 0, n, n)), n * row_bytes)
        else:
            is_listed = np.zeros(n + 1, bool)
            is_listed[row] = True
            listed, row = index.take(is_listed[:n]), np.where(row < 0, row, is_listed.cumsum(dtype=np.int32)[row] - 1)
            slabs = _pieces(listed, 0, len(listed.rows), index.cache.budget.memory // 4 // row_bytes)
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


def _span(rows: int, number: int, count: int) -> tuple[int, int]:
    return number * rows // count, (number + 1) * rows // count


def _rounded(index: Index, start: int, stop: int) -> Saved:
    rounded = RoundedRows.empty(stop - start, index.metric.width)
    for first, points in _pieces(index, start, stop, PIECE // (8 * index.metric.width) + 1):
        rounded.take(slice(first - start, first - start + len(points.values))).fill(index.metric, points)
    return rounded._asdict()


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
