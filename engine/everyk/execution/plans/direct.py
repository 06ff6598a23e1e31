"""One task for each block of queries."""

from functools import partial
from typing import Any

from everyk.execution.plans.plan import Plan, Search, found
from everyk.execution.steps import Step
from everyk.search.neighbours import Neighbours


class Direct(Plan):
    name = "direct"

    def suits(self) -> bool:
        return True

    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]:
        work = self.work
        cost = work.searching(work.block, work.size.rows, kept=index if work.fits else None)
        return {
            found(name, at): Step(partial(_search, search, at, work.size.depth), cost, needs)
            for at in range(work.blocks)
        }


def _search(search: Search, at: int, depth: int, *needed: Any) -> Neighbours:
    reference, queries = search.reference(*needed), search.queries(at, *needed)
    return reference.search(queries, depth) if len(queries.values) else Neighbours.none(0, depth, reference.labels.size)
