"""Leave-one-out in half the arithmetic: the distances from block a to block b are those from b to a.

A task for each pair of blocks makes shortlists, and each block ranks its own once. Every process keeps all the rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from everyk.arrays import Array
from everyk.execution.plans.plan import Plan, Search, Workload, found
from everyk.execution.steps import Cost, Step
from everyk.search.backends.backend import MIN_ROWS_TO_SAMPLE, Exhaustive
from everyk.search.budget import MINUTE
from everyk.search.neighbours import Neighbours
from everyk.search.searcher import Searcher
from everyk.search.shortlist import Shortlist

MOST_BLOCKS = 128
"""The pairs of more blocks would crowd the graph."""


def symmetry_pays(work: Workload) -> bool:
    large = work.size.rows >= 4 * MIN_ROWS_TO_SAMPLE
    return work.size.symmetric and large and not work.duplicates and issubclass(work.backend, Exhaustive)


class Symmetric(Plan):
    name = "symmetric"

    def suits(self) -> bool:
        """Whether the rows and their waiting shortlists fit, and a pair of blocks is a short task."""
        work = self.work
        held = work.size.rows * (work.row_bytes + work.backend.row_bytes(work.size.columns) + 16 * work.capacity)
        short = work.blocks <= MOST_BLOCKS and work.operations(work.block, work.block) <= MINUTE
        fits = held <= work.budget.kept and 24 * work.block * work.capacity <= work.budget.memory // 2
        return symmetry_pays(work) and short and fits

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work, blocks, lists = self.work, range(self.work.blocks), 8 * self.work.block * self.work.capacity
        packed = work.block * work.backend.row_bytes(work.size.columns)
        tasks = _PairTasks(search, work.size.rows, work.block, work.size.depth, packed)
        whole = work.searching(work.block, work.size.rows, index)
        keeps = (*whole.keeps, ((index, "blocks"), packed * work.blocks))

        def pair(a: int, b: int) -> str:
            # A saved shortlist means nothing to another back end, which a resumed run may have chosen.
            return f"pair-{name}-{work.backend.__name__}-{min(a, b)}-{max(a, b)}"

        limits = Cost(whole.memory, 4 * work.block, keeps)
        steps = {f"limits-{name}-{a}": Step(partial(tasks.limits, a), limits, needs) for a in blocks}
        for b in blocks:
            for a in range(b + 1):
                sides = 1 if a == b else 2
                result = sides * (lists // work.blocks + 8 * work.block)
                cost = Cost(sides * lists + result, result, keeps, sides / 2 * work.operations(work.block, work.block))
                both = (f"limits-{name}-{a}", f"limits-{name}-{b}")
                steps[pair(a, b)] = Step(partial(tasks.pair, a, b), cost, (*both, *needs), saved=True)
        ranking = replace(whole, memory=whole.memory + 4 * lists, operations=0)
        for a in blocks:
            pairs = tuple(pair(a, b) for b in blocks)
            steps[found(name, a)] = Step(partial(tasks.rank, a, work.blocks), ranking, (*pairs, *needs))
        return steps


@dataclass(frozen=True)
class _PairTasks:
    search: Search
    rows: int
    block: int
    depth: int
    packed_bytes: int

    def limits(self, a: int, *needed: Any) -> Array:
        return self._backend(needed).limits(self._prepared(a, needed), self.depth)

    def pair(self, a: int, b: int, a_limits: Array, b_limits: Array, *needed: Any) -> dict[str, Array]:
        backend, first = self._backend(needed), (a * self.block, b * self.block)
        rows = self._prepared(a, needed), self._prepared(b, needed)
        lists = backend.shortlist_both(*rows, first, (a_limits, b_limits), self.depth)
        sides = dict(zip((a, b), lists, strict=True))
        return {f"{field}{side}": array for side in sides for field, array in sides[side].packed().items()}

    def rank(self, a: int, blocks: int, *given: Any) -> Neighbours:
        halves = [{field: pair[f"{field}{a}"] for field in Shortlist._fields} for pair in given[:blocks]]
        index = self._index(given[blocks:])
        lists = Shortlist.joined(halves, 2 * index.backend.capacity(self.depth, index.metric.n_columns))
        return index.search(index.points.take(self._rows(a)), self.depth, ready=lists)

    def _rows(self, a: int) -> slice:
        return slice(a * self.block, (a + 1) * self.block)

    def _index(self, needed: tuple[Any, ...]) -> Searcher:
        index = self.search.reference(*needed).index(self.rows, self.depth)
        assert isinstance(index, Searcher)
        return index

    def _backend(self, needed: tuple[Any, ...]) -> Exhaustive:
        backend = self._index(needed).backend
        assert isinstance(backend, Exhaustive)
        return backend

    def _prepared(self, a: int, needed: tuple[Any, ...]) -> Any:
        reference, index = self.search.reference(*needed), self._index(needed)
        prepare = partial(index.backend.prepare, index.points.take(self._rows(a)))
        return reference.inputs.keep(("block", reference.key, a), prepare, self.packed_bytes)
