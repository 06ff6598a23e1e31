"""The exact search of rows that are in memory: shortlist, rank, and search again where the proof fails."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.kernels import tiles
from everyk.kernels.copies import Copies, without_own
from everyk.kernels.neighbours import Neighbours, counted
from everyk.kernels.panels import Panel
from everyk.kernels.ranking import SORTED_HERE, rank
from everyk.kernels.shortlist import Shortlist, trim_all
from everyk.kernels.space import Points, Space
from everyk.kernels.tree import Tree, tree_pays

KEYS = 1 << 20
"""Places on the shortlists of one batch of queries."""
SAMPLED_FROM = 1536
"""With fewer rows, guessing limits from a sample costs more than it saves."""


def capacity_for(depth: int) -> int:
    """A full list keeps its better half, which must hold the neighbours and some room for ties."""
    return 5 * depth // 2 + 32


class Index:
    """Distinct enough rows, ready to be searched. `kinds_held` is row by kind, for the tails."""

    def __init__(self, space: Space, points: Points, kinds_held: csr_array) -> None:
        self.points, self.kinds_held = points, kinds_held
        self.n = n = len(points.values)
        self.tree = self.panel = self.sample = None
        if tree_pays(space.form, *points.values.shape):
            space = _by_differences(space)
            self.tree = Tree.of(Panel.of(space, points))
        else:
            self.panel = Panel.of(space, points)
            if n >= SAMPLED_FROM:
                chosen = np.random.default_rng(0).choice(n, max(min(n // 12, 2080), n // 64), replace=False)
                self.sample = Panel.of(space, points.take(chosen))
        self.space = space

    def limits(self, queries: Panel, depth: int) -> Array:
        """Limits that admit the nearest `depth` rows of all but a few queries in a thousand, in any order of rows."""
        unlimited = np.full(len(queries.length), np.inf, np.float32)
        if self.sample is None:
            return unlimited
        expected = depth * len(self.sample.length) / self.n
        keep = int(expected + 3 * math.sqrt(expected) + 1.5)
        lists = Shortlist.empty(unlimited, 2 * keep + 16)
        tiles.collect(self.space.form, queries, self.sample, lists)
        trim_all(lists, keep)
        return lists.limit

    def search(self, queries: Points, depth: int, ready: Shortlist | None = None) -> Neighbours:
        """The nearest `depth` rows of each query. `ready` replaces the first round of shortlisting."""
        m = len(queries.values)
        row, distance = np.empty((m, depth), np.int32), np.empty((m, depth))
        tails = []
        space, capacity, limit = self.space, capacity_for(depth), None
        pending = np.arange(m) if self.tree is None else self.tree.order(space.form, Panel.of(space, queries))
        while len(pending):
            capacity = min(capacity, self.n + 1)
            again = np.empty(m)
            batches = 1 if ready else min(math.ceil(len(pending) * capacity / KEYS), len(pending))
            for which in np.array_split(pending, batches):
                batch = queries.take(which)
                panel = Panel.of(space, batch)
                lists = ready or self._shortlist(space, panel, depth, capacity, None if limit is None else limit[which])
                again[which] = rank(
                    space.form, space.weight, batch, panel.length, self.points, lists, which, row, distance
                )
                if lists.filled.any():
                    start = np.append(0, np.cumsum(lists.filled))
                    tied = csr_array(
                        (np.ones(start[-1], np.int32), lists.packed()["keys"], start), (len(which), self.n)
                    )
                    tail = (tied @ self.kinds_held).tocoo()
                    tails.append((tail.data, which[tail.row], tail.col))
            pending = pending[~np.isnan(again[pending])]
            # Products blur rows that are far from the centre; differences do not. Their limits hold for both.
            space, capacity, ready = _by_differences(space), 8 * capacity, None
            with np.errstate(over="ignore", invalid="ignore"):
                limit = np.nextafter((again * (1 + 1e-6)).astype(np.float32), np.float32(np.inf))
        if depth > SORTED_HERE:
            order = np.lexsort((row, distance))
            row, distance = np.take_along_axis(row, order, axis=1), np.take_along_axis(distance, order, axis=1)
        shape = (m, self.kinds_held.shape[1])
        if not tails:
            return Neighbours(row, distance, csr_array(shape, dtype=np.int32))
        count, query, kind = map(np.concatenate, zip(*tails, strict=True))
        return Neighbours(row, distance, csr_array((count, (query, kind)), shape))

    def _shortlist(self, space: Space, queries: Panel, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(self.limits(queries, depth) if limit is None else limit, capacity)
        if self.tree is not None:
            self.tree.collect(space.form, queries, lists, depth)
        elif self.panel is not None:
            tiles.collect(space.form, queries, self.panel, lists)
        return lists


class Rows:
    """Reference rows of any sort, ready to be searched.

    Each has a `kind` below `kinds`, by which tails count it. With `alone`, each row is a circle of its own, and the
    circles rise.
    """

    def __init__(self, space: Space, points: Points, kind: Array, kinds: int, alone: bool, collapse: bool) -> None:
        n = len(kind)
        self.kind, self.alone, self.circle = kind, alone, points.circle
        self.copies = Copies.find(points, by_circle=not alone) if collapse and n >= SAMPLED_FROM else None
        if self.copies is None:
            self.index = Index(space, points, csr_array((np.ones(n, np.int32), kind, np.arange(n + 1)), (n, kinds)))
        else:
            distinct = self.copies.distinct
            self.index = Index(space, distinct, counted(self.copies.of_row, kind, (len(distinct.values), kinds)))

    def search(self, queries: Points, depth: int) -> Neighbours:
        if self.copies is None:
            return self.index.search(queries, depth)
        # Copies of a row differ only in which of them is barred as the query's own; so bar none, and drop it after.
        asking = queries._replace(circle=np.full_like(queries.circle, -1)) if self.alone else queries
        repeats = Copies.find(asking, by_circle=True)
        found = self.index.search(asking if repeats is None else repeats.distinct, depth + self.alone)
        found = self.copies.dealt(found, self.index.kinds_held, self.kind)
        if repeats is not None:
            found = found.take(repeats.of_row)
        if not self.alone:
            return found
        own = np.searchsorted(self.circle, queries.circle).clip(max=len(self.circle) - 1)
        return without_own(found, np.where(self.circle[own] == queries.circle, own, -1), self.kind)


def _by_differences(space: Space) -> Space:
    return replace(space, form=space.form._replace(product=False))
